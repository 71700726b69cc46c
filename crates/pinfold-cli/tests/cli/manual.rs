//! Holds the README and the manual to the product.

use pinfold_testkit::{assert_has, need};

use crate::user::User;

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
