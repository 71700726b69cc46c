//! What a released pinfold has stored opens, whole. `stored/N` is a state folder in format N, and never changes.

use pinfold::entry::Entry;
use pinfold::{Guard, Verdict};
use serde_json::json;

use crate::office::{Office, fetch, make, read};

/// The samples are of a workspace that every machine has. Its policy is the user's own.
const WORKSPACE: &str = "/dev";
/// It opens nothing but this sample.
const TOKEN: &str = concat!("pinfold_", "8ba3cb960bb521af4db8c754b4621455");
const POLICY: &str = "default = 'allow'
deny = ['tool:Task', { on = 'message.send', after = 'tool:TodoWrite' }]
limits = { max_calls = 10 }
rates = { network = '5/1h' }
trust = { lock_after = 1 }
";

fn guard(office: &Office) -> Guard {
    office.site.write("../home/.config/pinfold/pinfold.toml", POLICY);
    let at = || std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_800_000_000);
    Guard::builder().folder(WORKSPACE).environment(office.site.variables.clone()).clock(at).build().unwrap()
}

#[test]
fn format_1_opens_and_goes_on() {
    opens_and_goes_on(1, 16);
}

#[test]
fn format_2_opens_with_its_tokens() {
    let (_office, guard) = opens_and_goes_on(2, 17);
    let token = Entry(&guard).find_token(TOKEN).unwrap().unwrap();
    assert_eq!(token.agent.as_deref(), Some("ann"));
}

fn opens_and_goes_on(format: u32, records: u64) -> (Office, Guard) {
    let office = Office::new("");
    office.site.shell(&format!("cp -r '{}/tests/guard/stored/{format}' ../state", env!("CARGO_MANIFEST_DIR")));
    let guard = guard(&office);
    let standing = guard.status().unwrap();
    assert_eq!(
        json!([standing.budgets[0].used, standing.rates[0].used, standing.trust, standing.locks, standing.after]),
        json!([2, 1, 0.44, ["Task"], ["tool:TodoWrite"]])
    );
    assert_eq!(guard.approvals().unwrap()[0].asked, ["network:waiting.example:443"]);
    assert_eq!(make(&guard, &fetch("https://always.example/other")).verdict, Verdict::Allow);
    assert_eq!(make(&guard, &fetch("https://once.example")).verdict, Verdict::Allow);
    assert_eq!(make(&guard, &read("null")).verdict, Verdict::Allow);
    let found = guard.verify_log().unwrap();
    assert_eq!((found.valid, found.records, guard.records().unwrap().count() as u64), (true, records, records));
    (office, guard)
}
