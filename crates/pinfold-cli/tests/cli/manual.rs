//! Holds the README and the manual to the product.

use pinfold_testkit::{assert_has, need};

use crate::user::User;

/// The text of each block in `language`, from the README and every page of the manual.
fn blocks(language: &str) -> Vec<String> {
    let root = format!("{}/../..", env!("CARGO_MANIFEST_DIR"));
    let manual = User::new().shell(&format!("cat '{root}'/README.md '{root}'/docs/*.md"));
    let starts = manual.split(&format!("```{language}\n")).skip(1).map(str::to_owned).collect::<Vec<_>>();
    starts.iter().map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
fn each_policy_in_the_manual_is_valid_and_passes_its_own_tests() {
    let policies = blocks("toml");
    assert!(policies.len() > 15);
    for policy in policies {
        let ran = User::new().write("pinfold.toml", &policy).sh("pinfold validate");
        assert_eq!(ran.code, 0, "{policy}{}{}", ran.out, ran.err);
    }
}

#[test]
fn each_command_in_the_manual_is_one_that_pinfold_takes() {
    let (user, scripts) = (User::new(), blocks("sh").concat());
    let commands = Vec::from_iter(scripts.lines().filter(|line| line.starts_with("pinfold ")));
    assert!(commands.len() > 25);
    for line in commands {
        // An option or a value that it doesn't know is an error even with this after it.
        let own = [" #", " -- ", " &"].iter().fold(line, |line, end| line.split(end).next().unwrap());
        let asking = own.strip_suffix(" script.py").unwrap_or(own);
        assert_has!(user.sh(&format!("{asking} --help")).ok(), "Usage:");
    }
    user.sh("pinfold log --verdict maybe --help").exits(2);
}

/// It stops short of `install`'s agent, which the tests of the hooks drive.
#[test]
fn the_readmes_first_steps_work_for_any_user() {
    need!("git", "make");
    let steps = blocks("sh").into_iter().find(|block| block.contains("pinfold init")).unwrap();
    let is_quick =
        |line: &&str| line.starts_with("pinfold ") && !["mcp", "serve", "docker"].iter().any(|it| line.contains(it));
    for user in User::each() {
        user.program("../bin/npm", "#!/bin/sh\necho tested\n").write("Makefile", "all:\n\ttouch built\n");
        user.write("tools.json", r#"[{"name": "read_file", "description": "Read a file"}]"#).commit_all();
        for line in steps.lines().filter(is_quick) {
            user.sh(&line.replace(" --follow", "")).exits(line.contains("# deny").into());
        }
        assert!(user.has(".claude/settings.json") || user.has(".claude/settings.local.json"));
        assert!(!user.has("built") && user.records("outcome").len() == 2);
    }
}

#[test]
fn the_readmes_example_shows_the_main_job() {
    need!("curl");
    let Some(user) = User::with_sandbox() else { return };
    user.shell(&format!("cp -r '{}/../../examples/shop' ../shop", env!("CARGO_MANIFEST_DIR")));
    let ran = user.sh("pinfold run --policy ../shop/pinfold.toml -- sh ../shop/agent.sh 2>&1").ok();
    let readme = include_str!("../../../../README.md");
    let shown = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    // pinfold's own line may come before or after its neighbours.
    shown.lines().for_each(|line| assert_has!(ran, line));
    assert!(!ran.contains("CREATE TABLE"));
}

#[test]
fn each_test_that_the_security_model_names_exists() {
    let sources = User::new().shell(&format!(
        "cd '{}'; find .. ../../python/tests -name '*.rs' -o -name '*.py' | xargs cat",
        env!("CARGO_MANIFEST_DIR")
    ));
    let rows = include_str!("../../../../docs/security-model.md").lines().filter(|line| line.ends_with("` |"));
    let names: Vec<&str> =
        rows.flat_map(|row| row.rsplit(" | ").next().unwrap().split('`').skip(1).step_by(2)).collect();
    assert!(names.len() > 40);
    for name in names {
        assert!(["fn", "def"].iter().any(|word| sources.contains(&format!("{word} {name}("))), "{name}");
    }
}
