//! Run it in examples/shop, with `cargo run -p pinfold --example guard`.

use pinfold::{Call, Error, Guard, Run};
use serde_json::json;

fn main() -> Result<(), Error> {
    let guard = Guard::builder().policy("pinfold.toml").build()?;

    let decision = guard.check(&Call::new("read_file", json!({ "path": "db/schema/customers.sql" })));
    println!("{}: {}", decision.verdict, decision.reason);

    // The kernel holds a command to the same rules.
    let outcome = guard.run(Run::new(["grep", "-r", "", "src", "db"]))?;
    print!("{}{}", String::from_utf8_lossy(&outcome.stdout), String::from_utf8_lossy(&outcome.stderr));
    Ok(())
}
