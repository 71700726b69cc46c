//! Finding and redacting secrets. Each one here is made up, and is put together so that no scanner takes it for real.

use pinfold_analyze::Secrets;
use pinfold_policy::SecretPattern;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

const BODY: &str = "A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8";

fn secrets() -> Secrets {
    Secrets::new(true, &[r"\bshop-[0-9]{6}\b", "(?i)pin: *[0-9]+"].map(|pattern| SecretPattern::new(pattern).unwrap()))
}

fn key(separator: &str) -> String {
    let lines =
        ["-----BEGIN OPENSSH PRIVATE", " KEY-----|", BODY, "|", BODY, "/+|Ab==|-----END OPENSSH PRIVATE KEY-----"];
    lines.concat().replace('|', separator)
}

/// Each text, and what is left of it.
fn samples() -> Vec<(String, String)> {
    let starts = ["ghp_", "github_pat_", "glpat-", "sk-", "sk_live_", "hf_", "npm_", "AIza", "ya29."];
    let mut samples: Vec<_> = starts.iter().map(|start| (format!("{start}{BODY}"), format!("{start}#"))).collect();
    samples.extend(
        ["\n", "\r\n", "\\n", "\n    12\t", "\n  "].map(|separator| (key(separator), "-----BEGIN#".to_owned())),
    );
    let lines = [&BODY.repeat(2)[..64]; 3].join("|");
    for prefix in ["\nkeys/id_rsa:12:", "\r\n^1a2b3c4 (Zoë 2026-01-01 7) ", "\\n\" +\n  \""] {
        for header in ["", "Proc-Type: 4,ENCRYPTED|DEK-Info: AES-128-CBC,0A||"] {
            let key =
                format!("-----BEGIN RSA PRIVATE{}KEY-----|{header}{lines}|Ab==|-----END RSA PRIVATE KEY-----", ' ');
            samples.push((key.replace('|', prefix), "-----BEGIN#".to_owned()));
        }
    }
    samples.extend(
        [
            (format!("aws_secret_access_key   = {BODY}/+9z"), "aws_secret_access_key#"),
            (format!("authorization: bearer {BODY}"), "authorization: bearer#"),
            (format!("Authorization: Basic {BODY}"), "Authorization:#"),
            (format!("ASIA{}", "ABCD2345".repeat(2)), "ASIA#"),
            (format!("sk-team-{BODY}"), "sk-#"),
            ("redis://:1234@db".to_owned(), "redis://#db"),
            (format!("{}\n{BODY}\nNext words", key("\n").lines().next().unwrap()), "-----BEGIN#\nNext words"),
            (format!("AKIA{}", "ABCD2345".repeat(2)), "AKIA#"),
            (format!("aws_secret_access_key = {BODY}/+9z"), "aws_secret_access_key#"),
            (format!("sk-ant-api03-{BODY}_x-y"), "sk-#"),
            (format!("xoxb-1234-{BODY}"), "xoxb-#"),
            (format!("\\nsk-{BODY}"), "\\nsk-#"),
            (format!("eyJ{BODY}.eyJ{BODY}.{BODY}"), "eyJ#"),
            (format!("Authorization: Bearer {BODY}"), "Authorization: Bearer#"),
            ("postgres://ann:hunter2@db/shop".to_owned(), "postgres://#db/shop"),
            ("é shop-123456, PIN: 12345".to_owned(), "é #, #"),
        ]
        .map(|(text, left)| (text, left.to_owned())),
    );
    samples
}

const PLAIN: [&str; 18] = [
    "OPENAI_API_KEY=sk-proj-your-key-goes-right-here",
    "http://localhost:3000?email=bob@example.com",
    "http://localhost:8080,alice@example.com,42",
    "sk-learn-GradientBoostingClassifier",
    "ASIAPACIFICREGION2024",
    "SG.SecurityGroupIngress.AuthorizeSecurityGroup",
    "task-0123456789abcdefghij0123",
    "sk-learn-is-a-library-with-a-long-name",
    "ghp_short",
    "npm_config_registry_mirror_address_for_the_team",
    "https://example.org:8080/a@b",
    "postgres://ann:${PASSWORD}@db",
    "Bearer authentication_is_what_this_calls_it",
    "shop-1234567 workshop-123456",
    "HEADER = '-----BEGIN PRIVATE KEY-----' if it is one",
    "-----BEGIN CERTIFICATE-----\nA1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8\n",
    "commit 0123456789abcdef0123456789abcdef01234567",
    "EURASIAN0123456789ABCDEF",
];

#[test]
fn each_form_is_redacted_and_what_is_around_it_stays() {
    for (text, left) in samples() {
        let left = left.replace('#', "[REDACTED]");
        assert_eq!(secrets().redact(&text), left);
        assert_eq!(secrets().redact(&format!("a=\"{text}\", {text}; z")), format!("a=\"{left}\", {left}; z"));
        assert_eq!(Secrets::new(false, &[]).redact(&text), text);
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    PLAIN.iter().for_each(|text| assert_eq!(secrets().redact(text), *text));
}

#[test]
fn a_stream_gives_the_same_however_it_is_cut() {
    let parts: Vec<String> = samples()
        .into_iter()
        .map(|(text, _)| text)
        .chain(PLAIN.map(String::from))
        .chain(["-eyJ".repeat(200)])
        .collect();
    let streams = (
        proptest::collection::vec(proptest::sample::select(parts), 1..6),
        proptest::collection::vec(1..40_usize, 1..20),
        proptest::sample::select(vec![secrets(), Secrets::new(true, &[]), Secrets::for_the_log(&[])]),
    );
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() });
    let property = |(parts, cuts, secrets): (Vec<String>, Vec<usize>, Secrets)| {
        let (text, mut redactor, mut clean) = (parts.join(" ; "), secrets.redactor(), Vec::new());
        let (mut rest, mut cuts) = (text.as_bytes(), cuts.iter().cycle());
        while let Some(chunk) =
            rest.split_off(..rest.len().min(*cuts.next().unwrap())).filter(|chunk| !chunk.is_empty())
        {
            clean.extend(redactor.pass(chunk, false));
        }
        clean.extend(redactor.pass(&[], true));
        prop_assert_eq!(String::from_utf8(clean).unwrap(), secrets.redact(&text));
        Ok(())
    };
    runner.run(&streams, property).unwrap();
}

#[test]
fn only_what_could_be_a_secret_is_held_back() {
    let mut redactor = Secrets::new(true, &[]).redactor();
    for text in ["Continue? [y/n] s", "k", "-"] {
        assert_eq!(redactor.pass(text.as_bytes(), false), text.as_bytes());
    }
    assert_eq!(redactor.pass(b"abc", false), b"");
    assert_eq!(redactor.pass(b" \xff", false), b"abc \xff");
}

#[test]
fn text_that_keeps_starting_a_secret_passes_whole() {
    let text = "-eyJ".repeat(100_000);
    assert!(secrets().redact(&text) == text);
}

#[test]
fn a_key_may_not_be_sent_and_a_login_may() {
    assert_eq!(secrets().find(&format!("https://example.org/?q=%67hp%5F{BODY}")), Some("a GitHub token"));
    assert_eq!(secrets().find(&format!("https://ann:ghp_{BODY}@example.org")), Some("a GitHub token"));
    assert_eq!(secrets().find("shop-123456"), Some("a secret"));
    assert_eq!(secrets().find(&format!("psql postgres://ann:hunter2@db; Bearer {BODY}")), None);
}

#[test]
fn a_percent_encoded_secret_is_redacted_and_other_escapes_stay() {
    assert_eq!(secrets().redact(&format!("/a%20b?t=ghp%5F{BODY}&é=1")), "/a%20b?t=[REDACTED]&é=1");
}
