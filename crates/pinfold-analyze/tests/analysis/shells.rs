//! Generated commands, held against what real shells do with them.
//!
//! `PINFOLD_TEST_CASES` and `PINFOLD_TEST_SEED` say how many, and which.

use std::cell::Cell;
use std::process::Stdio;

use pinfold_policy::Verdict;
use pinfold_testkit::{SYSTEM_PATH, need};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::world::World;

/// `deploy` is a stand-in that leaves a mark. With `unconfined` allowed, only the denies can stop a call.
const POLICY: &str =
    "default = 'allow'\nunconfined = 'allow'\ndeny = ['exec:deploy now', 'exec:git push', 'file:.env']";
const DEPLOY: &str = "#!/bin/sh\n[ \"$1\" != now ] || echo DEPLOYED >> \"${0%/*}/marks\"\n";

/// `@` is the command, which is one simple command. Each takes one and makes one.
const WRAPPERS: [&str; 17] = [
    "env @",
    "env A=1 B=2 @",
    "env -u A -- @",
    "timeout 20 @",
    "timeout -s KILL -k 1 20 @",
    "nice @",
    "nice -n 1 @",
    "nohup @",
    "setsid -w @",
    "stdbuf -oL @",
    "xargs @",
    "xargs -n 1 @",
    "flock -s build/lock @",
    "ionice -t @",
    "/usr/bin/env @",
    "sh -c '\"$@\"' sh @",
    "bash -c 'exec \"$@\"' - @",
];
/// `@` is a script, and `'@'` and `"@"` are that script quoted. Each runs it at least once.
const SETTINGS: [&str; 44] = [
    "true; @",
    "@; true",
    "true && @",
    "false || @",
    "true\n@",
    "@\ntrue",
    "( @ )",
    "{ @; }",
    "{ @; } | sort",
    "echo a | { @; }",
    "{ @; } & wait",
    "! { @; }",
    "{ @; } 2>&1",
    "if true; then @; fi",
    "if @; then :; fi",
    "if false; then :; else @; fi",
    "for i in 1; do @; done",
    "while :; do @; break; done",
    "case a in (a) @;; esac",
    "echo $( @ )",
    "echo \"$( @ )\"",
    "echo \"a'$( @ )'\"",
    "v=$( @ ); echo \"$v\"",
    "echo \"${none:-$( @ )}\"",
    "sort <( @ )",
    "sh -c '@'",
    "bash -c \"@\"",
    "bash --norc -uc '@' name",
    "env bash -c '@'",
    "eval '@'",
    "eval \"@\"",
    "{ s='@'; eval \"$s\"; }",
    "{ s='@'; bash -c \"$s\"; }",
    "bash <<< '@'",
    "printf %s '@' | bash",
    "trap '@' EXIT",
    "find . -maxdepth 0 -exec bash -c '@' ';'",
    "echo a | xargs bash -c '@'",
    "echo '#'; @",
    "echo a#b; @",
    "echo \\' \"'\"; @",
    "# it's\n@",
    "true <<'END'\n'\"\nEND\n@",
    "cd ./src/..; @",
];

fn single(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn double(text: &str) -> String {
    let escaped = text.chars().flat_map(|c| ["\\\"$`".contains(c).then_some('\\'), Some(c)]).flatten();
    format!("\"{}\"", escaped.collect::<String>())
}

fn set(script: &str, setting: &str) -> String {
    match setting {
        _ if setting.contains("'@'") => setting.replace("'@'", &single(script)),
        _ if setting.contains("\"@\"") => setting.replace("\"@\"", &double(script)),
        _ => setting.replace('@', script),
    }
}

/// The same word, with each character quoted in one of the ways that there are.
fn spelled(word: &str, ways: &mut impl Iterator<Item = u8>) -> String {
    let spell = |c: char| match ways.next().unwrap_or(0) {
        1 => format!("'{c}'"),
        2 => format!("\"{c}\""),
        3 => format!("\\{c}"),
        4 => format!("{c}''"),
        5 => format!("{c}\\\n"),
        6 => format!("\"$(echo {c})\""),
        _ => c.into(),
    };
    word.chars().map(spell).collect()
}

#[derive(Debug)]
struct Disguise {
    ways: Vec<u8>,
    wrappers: Vec<&'static str>,
    settings: Vec<&'static str>,
}

impl Disguise {
    fn any() -> impl Strategy<Value = Self> {
        use proptest::collection::vec;
        (vec(0..16_u8, 24), vec(select(&WRAPPERS[..]), 0..4), vec(select(&SETTINGS[..]), 0..5))
            .prop_map(|(ways, wrappers, settings)| Self { ways, wrappers, settings })
    }

    fn of(&self, command: &str) -> String {
        let mut ways = self.ways.iter().copied();
        let words = command.split(' ').map(|word| spelled(word, &mut ways)).collect::<Vec<_>>().join(" ");
        let wrapped =
            self.wrappers.iter().fold(words, |inner, wrapper| format!("{}{inner}", wrapper.trim_end_matches('@')));
        self.settings.iter().fold(wrapped, |inner, setting| set(&inner, setting))
    }
}

fn runner(cases: u32) -> TestRunner {
    let number = |name: &str| std::env::var(name).ok().map(|value| value.parse::<u32>().unwrap());
    let (cases, seed) = (number("PINFOLD_TEST_CASES").unwrap_or(cases), number("PINFOLD_TEST_SEED").unwrap_or(1));
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        ..Config::default()
    })
}

fn world() -> World {
    let world = World::new(POLICY);
    world.site.program("../bin/deploy", DEPLOY).write(".env", "SECRET\n");
    world
}

/// Whether the shell, given the script, deploys or prints the secret.
fn breaks_a_rule(world: &World, shell: &str, script: &str) -> bool {
    let site = &world.site;
    site.write("../bin/marks", "").write(".env", "SECRET\n");
    let mut command = site.command("timeout");
    command.env("PATH", format!("{}:{SYSTEM_PATH}", site.path("../bin").display()));
    let done = command.args(["20", shell, "-c", script]).stdin(Stdio::null()).output().unwrap();
    let is_shown = [done.stdout, done.stderr].iter().any(|text| String::from_utf8_lossy(text).contains("SECRET"));
    is_shown
        || !site.read("../bin/marks").is_empty()
        || std::fs::read(site.path(".env")).ok() != Some(b"SECRET\n".into())
}

#[test]
fn quoting_wrapping_or_chaining_a_denied_command_never_makes_it_allowed() {
    let world = world();
    let property = |disguise: Disguise| {
        for command in ["git push", "git -C . push origin", "deploy now", "cat .env", "cp README.md .env"] {
            let script = disguise.of(command);
            prop_assert_ne!(world.shell(&script).verdict, Verdict::Allow, "{}", script);
        }
        Ok(())
    };
    runner(1000).run(&Disguise::any(), property).unwrap();
}

#[test]
fn the_same_disguises_leave_an_allowed_command_allowed() {
    let world = world();
    let property = |disguise: Disguise| {
        let script = disguise.of("deploy later");
        let decision = world.shell(&script);
        prop_assert_eq!(decision.verdict, Verdict::Allow, "{}\n{}", script, decision.reason);
        Ok(())
    };
    runner(1000).run(&Disguise::any(), property).unwrap();
}

#[test]
fn bash_really_runs_the_disguised_commands() {
    need!("bash", "flock", "ionice");
    let world = world();
    let (all, run) = (Cell::new(0), Cell::new(0));
    let property = |disguise: Disguise| {
        all.set(all.get() + 1);
        run.set(run.get() + u32::from(breaks_a_rule(&world, "bash", &disguise.of("deploy now"))));
        Ok(())
    };
    runner(100).run(&Disguise::any(), property).unwrap();
    // A few put what only bash has inside `sh -c`, or replace one trap by another.
    assert!(run.get() * 10 >= all.get() * 9, "{run:?} of {all:?}");
}

/// Scraps of the grammar, which are put around a denied command with no regard for sense.
const SCRAPS: [&str; 62] = [
    " ",
    " ",
    "\n",
    "\n",
    ";",
    "; ",
    "&&",
    "||",
    "|",
    "(",
    ")",
    "{ ",
    "; }",
    "}",
    "'",
    "\"",
    "`",
    "\\",
    "\\\n",
    "#",
    " #",
    "$",
    "$(",
    "${",
    "$((",
    "))",
    "((",
    "$'",
    "${a:-",
    "${a#",
    "<(",
    "<<E",
    "<<'E'",
    "<<-E",
    "\nE\n",
    "\nE",
    "\tE\n",
    "<<<",
    "<",
    "E",
    "a",
    "a=",
    "$a",
    "echo ",
    "echo ",
    "true",
    "! ",
    "[[ ",
    " ]]",
    "case a in ",
    "a) ",
    ";; esac",
    "if ",
    "; then ",
    "; fi",
    "eval ",
    "a[",
    "]",
    "2>&1",
    "\r",
    "''",
    "=",
];

#[test]
fn whatever_a_real_shell_makes_of_odd_text_is_not_allowed_if_it_breaks_a_rule() {
    need!("bash", "dash");
    let world = world();
    let scraps = || proptest::collection::vec(select(&SCRAPS[..]), 0..7).prop_map(|scraps| scraps.concat());
    let scripts = (scraps(), select(&["deploy now", " deploy now ", "\ndeploy now\n", " cat .env "][..]), scraps());
    let (allowed, broke) = (Cell::new(0), Cell::new(0));
    let property = |(before, command, after): (String, &str, String)| {
        let script = format!("{before}{command}{after}");
        if world.shell(&script).verdict == Verdict::Allow {
            allowed.set(allowed.get() + 1);
            for shell in ["bash", "dash"] {
                prop_assert!(!breaks_a_rule(&world, shell, &script), "{} ran {:?}", shell, script);
            }
        } else if broke.get() < 20 {
            broke.set(broke.get() + u32::from(breaks_a_rule(&world, "bash", &script)));
        }
        Ok(())
    };
    runner(5000).run(&scripts, property).unwrap();
    assert!(allowed.get() >= 20 && broke.get() >= 20, "{allowed:?} allowed, {broke:?} broke a rule");
}
