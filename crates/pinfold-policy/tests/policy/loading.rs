use pinfold_testkit::{Site, assert_has};

use crate::{decide, expect, load};

/// Each policy, the line at fault, and part of the cause.
const MISTAKES: &[(&str, usize, &str)] = &[
    ("version = 1\ndney = []", 2, "unknown key `dney`; did you mean `deny`?"),
    ("```toml\nversion = 1\n```", 1, "code fence"),
    ("version = 2", 1, "this pinfold reads `version = 1`"),
    ("default = 'alow'", 1, "did you mean `allow`?"),
    ("deny = 'network'", 1, "expected a list"),
    ("deny = [\n'network',\n'file.raed:a']", 3, "did you mean `file.read`?"),
    ("deny = ['db/schema']", 1, "did you mean `file:db/schema`?"),
    ("deny = ['file:']", 1, "the scope is empty"),
    ("deny = ['system.write:x']", 1, "take no scope"),
    ("allow = ['tool:x']", 1, "use `allow_tools`"),
    (r"deny = ['file:db\schema']", 1, "as in `db/schema`"),
    (r#"deny = ["file:db\schema"]"#, 1, "separate folders with `/`"),
    ("deny = ['file:$HOME/.ssh']", 1, "write `~`"),
    ("deny = ['file:**.env']", 1, "did you mean `**/*.env`?"),
    ("deny = [“network”]", 1, "use straight quotes"),
    ("allow = ['network:https://example.org/a']", 1, "write `example.org`"),
    ("allow = ['network:example.org:99999']", 1, "isn't a port"),
    ("deny = [{ on = 'exec', excpet = [] }]", 1, "did you mean `except`?"),
    ("deny = [{ on = 'exec', when = 'args.a >' }]", 1, "isn't valid CEL"),
    ("deny = [{ on = 'exec', when = 'arg.a > 1' }]", 1, "did you mean `args`?"),
    ("[sandbox]\ntimeout = 30", 2, "a duration with its unit"),
    ("[sandbox]\ntimeout = '30'", 2, "a duration with its unit"),
    ("[sandbox]\nmax_memory = '256'", 2, "a size with its unit"),
    ("[sandbox]\ndeny = []", 2, "move it above the first `[table]` line"),
    ("[sandbox]\ngrant = ['exec']", 2, "`grant` is for one tool or program"),
    ("[tools.a]\nschema = { type = 7 }", 2, "isn't a valid JSON Schema"),
    ("[tools.a]\narguments = { path = 'path' }", 2, "write `\"/path\"`"),
    ("[roles.a]\ninherits = ['b']\n[roles.b]\ninherits = ['a']", 4, "in a cycle: a → b → a"),
    ("[roles.reader]\n[agents]\nx = 'raeder'", 3, "unknown role `raeder`; did you mean `reader`?"),
    ("[roles.a]\ninherits = ['b']", 2, "unknown role `b`"),
    ("extends = ['preset:secret']", 1, "did you mean `preset:secrets`?"),
    ("extends = ['coding']", 1, "write `extends = [\"preset:coding\"]`"),
    ("allow = ['network:3000']", 1, "`listen:3000`"),
    ("[tools.a]\nschema = { requird = [] }", 2, "did you mean `required`?"),
    ("extends = ['absent.toml']", 1, "can't read the policy"),
    ("extends = ['pinfold.toml']", 1, "in a cycle"),
    ("[[tests]]\nexpect = 'deny'", 1, "a test needs an `effect`"),
];

#[test]
fn a_mistake_is_shown_with_its_line_and_its_cause() {
    let site = Site::default();
    for (text, line, cause) in MISTAKES {
        for text in [(*text).to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let error = site.load(&text).err().unwrap_or_else(|| panic!("this loads: {text}"));
            assert_eq!(error.location(), Some(("pinfold.toml", *line)), "{error}");
            assert_has!(error.message(), cause);
            assert_has!(error, text.lines().nth(line - 1).unwrap().trim_start_matches('\u{feff}'));
        }
    }
}

#[test]
fn a_server_that_cannot_be_reached_as_it_is_written_is_refused() {
    for (text, cause) in [
        ("servers.a = { command = ['x'], url = 'https://a.example' }", "not both"),
        ("servers.a = { command = ['x'], headers = {} }", "go with a `url`"),
        ("servers.a.command = []", "name the server's program"),
        ("servers.a.command = 'npx x'", "expected a list"),
        ("servers.a.url = 'a.example/mcp'", "starts with https://"),
        ("servers.'a/b' = {}", "can't name a server"),
        ("servers.a.require = 'true'", "belongs under `[tools.NAME]`"),
        ("tools.a.command = ['x']", "belongs under `[servers.NAME]`"),
    ] {
        assert_has!(Site::default().load(text).unwrap_err(), cause);
    }
}

#[test]
fn a_policy_saved_on_windows_works_like_any_other() {
    let site = Site::default();
    let policy =
        load(&site, "\u{feff}version = 1\r\ndefault = \"allow\"\r\ndeny = [\r\n  \"file:db/schema\",\r\n]\r\n");
    assert_has!(decide(&policy, "file.read:db/schema").reason, "denied by `file:db/schema` (pinfold.toml:4)");
    let utf16: Vec<u8> = "\u{feff}deny = []".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_has!(site.load(utf16).unwrap_err(), "it isn't UTF-8");
}

#[test]
fn accents_and_spaces_work_in_rules_and_in_the_workspaces_own_path() {
    let mut site = Site::default();
    site.workspace = site.path("../Mes [été] {a,b} *");
    expect(
        &load(&site, "allow = ['file:.']\ndeny = ['file:données privées']"),
        "
        deny  file.read:données privées/a
        deny  file.read:donne\u{301}es prive\u{301}es/a
        allow file.read:données/a
        deny  file.read:../Mes é a x/a",
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let site = Site::default();
    assert_has!(site.load("#".repeat(5 << 20)).unwrap_err(), "larger than 4 MiB");
    assert_has!(
        site.load(format!("deny = ['file:{}']", "{a,b}".repeat(40))).unwrap_err().message(),
        "more than 256 paths"
    );
    let nested = format!("{}true{}", "[".repeat(1000), "]".repeat(1000));
    assert_has!(
        site.load(format!("deny = [{{ on = 'exec', when = '{nested}' }}]")).unwrap_err().message(),
        "condition"
    );
    // The deepest that load are judged on an ordinary thread's stack.
    for (open, close) in [("(", ")"), ("!", ""), ("[", "][0]"), ("true == ", ""), ("[1].all(a, ", ")"), ("", ".a")] {
        let rule =
            |depth| format!("deny = [{{ on = 'exec', when = '{}args.a{}' }}]", open.repeat(depth), close.repeat(depth));
        let deepest = [1000, 500, 100, 24, 20, 10, 5].into_iter().find_map(|depth| site.load(rule(depth)).ok());
        expect(&deepest.unwrap(), "deny exec:true");
    }
}

#[test]
fn the_published_schema_is_current_and_fits_the_format() {
    let published = include_str!("../../../../schema/pinfold.schema.json");
    assert!(published == pinfold_policy::json_schema(), "run `pinfold schema > schema/pinfold.schema.json`");
    let schema = jsonschema::validator_for(&serde_json::from_str(published).unwrap()).unwrap();
    let fits = |text: &str| schema.is_valid(&toml::from_str(text).unwrap());
    let manual = [
        include_str!("../../../../docs/policy.md"),
        include_str!("../../../../docs/budgets.md"),
        include_str!("../../../../docs/approvals.md"),
        include_str!("../../../../docs/leaks.md"),
        include_str!("../../../../docs/log.md"),
        include_str!("../../../../docs/mcp.md"),
    ]
    .concat();
    let examples = manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    for text in examples.chain([
        include_str!("../../presets/limits.toml"),
        include_str!("../../presets/roles.toml"),
        include_str!("../../presets/secrets.toml"),
    ]) {
        load(&Site::default(), text);
        assert!(fits(text), "{text}");
    }
    for text in [
        "dney = []",
        "default = 'alow'",
        "sandbox.timeout = 30",
        "sandbox.max_memory = '256'",
        "sandbox.grant = []",
        "[providers.a]",
        "tools.a.url = 'https://a.example'",
        "rates.exec = 5",
        "trust.start = 2",
    ] {
        assert!(!fits(text), "{text}");
    }
}

#[test]
fn a_bad_limit_rate_trust_or_pattern_is_named() {
    for (text, message) in [
        ("limits.max_call = 1", "did you mean `max_calls`"),
        ("limits.max_calls = -1", "-1"),
        ("limits.max_time = 300", "a duration with its unit"),
        ("limits.max_bytes_written = '10'", "a size with its unit"),
        ("limits.per = 'sesion'", r#""session", or a duration"#),
        ("rates.network = 60", r#"such as "60/min""#),
        ("rates.network = '60/0s'", r#"such as "60/min""#),
        ("rates.file.write = '1/s'", "needs quotes"),
        ("rates.netwrok = '1/s'", "did you mean `network`"),
        ("trust.start = 50", "from 0 to 1"),
        ("trust.gain = 0.0000001", "six decimals"),
        ("secrets.patterns = ['a(']", "unclosed group"),
        ("secrets.patterns = ['a*']", "matches empty text"),
        ("deny = [{ on = 'network', after = 'customers/a' }]", "`file:customers/a`"),
        ("[[tests]]\neffect = 'exec'\nafter = ['exec']\nexpect = 'deny'", "no rule has"),
        ("mode = 'observer'", "did you mean `observe`"),
    ] {
        assert_has!(Site::default().load(text).unwrap_err(), message);
    }
}
