//! Requests without a guest, among them some that no sound kernel would send.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::sync::Arc;

use pinfold_policy::{Caller, SafetyPolicy};
use pinfold_testkit::Site;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::executor::Job;
use crate::report::Report;
use crate::scratch::Scratch;

const POLICY: &str =
    "allow = ['file:.']\ndeny = ['file:db/schema', 'file.write:src', 'file.delete:src', 'file.read:key']";

fn ask(view: &mut View, operation: u32, node: u64, body: &[u8]) -> Result<Vec<u8>> {
    let reply =
        view.answer(&Record::default().u32s(&[0, operation]).u64s(&[1, node, 0, 0]).bytes(body).0).ok_or(Errno::IO)?;
    match Fields(&reply[4..]).u32().unwrap().cast_signed() {
        0 => Ok(reply[16..].to_vec()),
        error => Err(Errno::from_raw_os_error(-error)),
    }
}

fn look_up(view: &mut View, path: &Path) -> Result<u64> {
    let step =
        |node, name: &OsStr| Ok(Fields(&ask(view, LOOKUP, node, &[name.as_bytes(), b"\0"].concat())?).u64().unwrap());
    path.iter().skip(1).try_fold(1, step)
}

fn view_of(site: &Site) -> View {
    site.write("key", "SECRET").link("tables", "db/schema");
    let policy = SafetyPolicy::new(&Arc::new(site.load(POLICY).unwrap()), Caller::agent("default"));
    let (job, scratch) = (
        Job { folder: site.workspace.clone(), ..Job::default() },
        Scratch::new(policy.machine(), "v", |_| ()).unwrap(),
    );
    View::new((&job, &policy), None, scratch, &Arc::new(Report::default())).unwrap().0
}

#[test]
fn a_name_is_one_step_and_a_file_is_read_only_once_it_is_open() {
    let site = Site::default();
    let view = &mut view_of(&site);
    let top = look_up(view, &site.workspace).unwrap();
    for name in ["..", ".", "", "db/schema/users.sql", "/etc", "README.md/"] {
        assert_eq!(ask(view, LOOKUP, top, format!("{name}\0").as_bytes()), Err(Errno::INVAL));
    }
    assert_eq!(look_up(view, &site.path("tables/users.sql")), Err(Errno::NOENT));
    let read = Record::default().u64s(&[0, 0]).u32s(&[99]).0;
    for (name, expected) in [("README.md", Ok(b"readme\n".to_vec())), ("key", Err(Errno::BADF))] {
        let file = look_up(view, &site.path(name)).unwrap();
        assert_eq!(ask(view, READ, file, &read), Err(Errno::BADF));
        [OFlags::WRONLY, OFlags::RDONLY].iter().for_each(|how| drop(ask(view, OPEN, file, &how.bits().to_le_bytes())));
        assert_eq!(ask(view, READ, file, &read), expected);
    }
}

#[test]
fn times_change_only_with_the_file() {
    let site = Site::default();
    site.write("docs/old/a", "a").shell("touch -d 2020-01-01 docs/old docs/old/a db; sleep 0.02");
    let view = &mut view_of(&site);
    let [top, db, folder, file] = ["", "db", "docs/old", "docs/old/a"].map(|it| look_up(view, &site.path(it)).unwrap());
    let times =
        |view: &mut View| [db, folder, file].map(|node| ask(view, GETATTR, node, &[]).unwrap()[40..76].to_vec());
    let before = times(view);
    ask(view, RENAME, top, &Record::default().u64s(&[top]).bytes(b"docs\0manual\0").0).unwrap();
    ask(view, RMDIR, db, b"schema\0").unwrap_err();
    assert_eq!(times(view), before);
    ask(view, OPEN, file, &(OFlags::WRONLY | OFlags::TRUNC).bits().to_le_bytes()).unwrap();
    for parent in [db, folder] {
        ask(view, MKDIR, parent, &Record::default().u32s(&[0o755, 0]).bytes(b"new\0").0).unwrap();
    }
    assert!(times(view).iter().zip(&before).all(|(now, then)| now != then));
}

/// An operation, which of the known files it is on, and its arguments.
fn request() -> impl Strategy<Value = (u32, usize, Vec<u8>)> {
    let name =
        || select(&["a", "key", "db", "schema", "users.sql", "src", "main.py", "tables", "..", "../outside"][..]);
    let number = prop_oneof![6 => 0..16_u64, 1 => Just(u64::MAX), 1 => any::<u64>()];
    (
        select(Vec::from_iter((1..=18).chain([27, 28, 34, 35, 45]))),
        0..64_usize,
        [number.clone(), number],
        [name(), name()],
    )
        .prop_map(|(operation, node, [one, other], names)| {
            let count = match operation {
                LOOKUP | SYMLINK | UNLINK | RMDIR => 0,
                MKDIR | RENAME | LINK => 1,
                MKNOD | CREATE | RENAME2 => 2,
                _ => 11,
            };
            let numbers = Vec::from_iter([one, other, 99].into_iter().cycle().take(count));
            (operation, node, Record::default().u64s(&numbers).bytes(format!("{}\0", names.join("\0")).as_bytes()).0)
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_requests_read_what_is_closed_or_change_it(requests in proptest::collection::vec(request(), 1500)) {
        let site = Site::default();
        let (view, look) = (&mut view_of(&site), "find db/schema src ../outside -printf '%p %m %s\\n' | sort");
        let known = ["", "db", "db/schema", "key", "src", "src/main.py", "tables"].map(|name| look_up(view, &site.path(name)));
        let (mut nodes, before) = (Vec::from_iter(known.into_iter().flatten()), site.shell(look));
        for (operation, node, body) in requests {
            let Ok(reply) = ask(view, operation, nodes[node % nodes.len()], &body) else { continue };
            prop_assert!(!reply.windows(6).any(|it| it == b"SECRET"));
            nodes.extend(Fields(&reply).u64().filter(|node| [LOOKUP, CREATE, MKDIR, LINK].contains(&operation) && !nodes.contains(node)));
        }
        view.apply().ok();
        prop_assert_eq!(site.shell(look), before);
        prop_assert_eq!(site.shell("grep -rl SECRET . | grep -vx -e ./key -e ./db/schema/users.sql || true"), "");
    }
}
