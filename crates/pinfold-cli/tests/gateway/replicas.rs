//! Gateways that share one PostgreSQL database, each with a folder and a state of its own.

use pinfold_testkit::postgres::Database;
use pinfold_testkit::user::User;
use pinfold_testkit::{Server, assert_has};
use serde_json::{Value, json};

use crate::api::reading;
use crate::gateway::{ASKING, Gateway, OPEN};
use crate::http::{Reply, response, send};
use crate::script::{Api, read};

fn replicas(database: &Database, policy: &str) -> [Gateway; 2] {
    let start = || Gateway::start(&format!("{policy}\n[store]\nurl = '{}'", database.url()));
    std::thread::scope(|scope| [scope.spawn(start), scope.spawn(start)].map(|started| started.join().unwrap()))
}

#[test]
fn two_replicas_grant_exactly_one_budget_between_them() {
    let Some(database) = Database::new() else { return };
    let both = replicas(&database, &format!("{OPEN}limits.max_calls = 50"));
    let token = both[0].token("default");
    let granted = |at: usize| {
        let gateway = &both[at % 2];
        let is_granted = |_: &usize| match at < 8 {
            true => {
                gateway.request("POST /v1/authorize", &token, reading("README.md")).is(200).json()["verdict"] == "allow"
            }
            false => Api::Chat.calls(&gateway.turn(Api::Chat, false, &[read("README.md")]).json()).len() == 1,
        };
        (0..10).filter(is_granted).count()
    };
    let counts = std::thread::scope(|scope| {
        Vec::from_iter((0..16).map(|at| scope.spawn(move || granted(at))))
            .into_iter()
            .map(|it| it.join().unwrap())
            .collect::<Vec<_>>()
    });
    assert_eq!(counts.iter().sum::<usize>(), 50);
    assert!([0, 1].iter().all(|replica| counts.iter().skip(*replica).step_by(2).sum::<usize>() > 0));
    for gateway in &both {
        assert_eq!((gateway.user.records("decision").len(), gateway.user.has("../state/state.db")), (160, false));
        assert_has!(gateway.user.sh("pinfold log verify").ok(), "is whole: 161 records");
    }
}

#[test]
fn a_call_that_one_holds_is_approved_through_the_other() {
    let Some(database) = Database::new() else { return };
    let [one, other] = replicas(&database, &format!("{ASKING}[trust]"));
    let sent = Api::Responses.reply(true, &[read("README.md")]);
    one.provider.will(Reply::new(&sent));
    let waiting = send(one.port, &Api::Responses.route(), &[], Api::Responses.request(true).to_string());
    other.answer("approve");
    assert_eq!(response(waiting).is(200).text(), sent);

    // Asked at one, approved on the command line, made at the other, and recorded at the first.
    let token = other.token("ann");
    let id = one.api("POST /v1/authorize", &token, reading("README.md"))["approval"].take();
    one.user.sh(&format!("pinfold approve {id}")).ok();
    let id = other.api("POST /v1/authorize", &token, reading("README.md"))["id"].take();
    one.api("POST /v1/record", &token, json!({ "id": id }));
    assert_eq!(other.api("GET /v1/status", &token, Value::Null)["trust"], 0.52);
    assert_eq!(one.api("GET /v1/tools", other.operator(), Value::Null)["tools"].as_array().unwrap().len(), 6);
}

#[test]
fn calls_are_denied_while_the_database_is_down() {
    let Some(mut database) = Database::new() else { return };
    let gateway = Gateway::start(&format!("{OPEN}[store]\nurl = '{}'", database.url()));
    let token = gateway.token("ann");
    let state = || {
        let reply = gateway.turn(Api::Chat, false, &[read("README.md")]).json();
        let authorized =
            gateway.request("POST /v1/authorize", &token, reading("README.md")).whole().text().contains("\"allow\"");
        (Api::Chat.calls(&reply).len(), authorized, gateway.request("GET /healthz", "", "").status())
    };
    assert_eq!(state(), (1, true, 200));
    database.stop();
    assert_eq!(state(), (0, false, 503));
    assert_has!(gateway.turn(Api::Chat, false, &[read("README.md")]).text(), "PostgreSQL at 127.0.0.1");
    database.start();
    assert_eq!(state(), (1, true, 200));
}

#[test]
fn a_policy_that_was_only_found_reaches_no_database() {
    let (user, listener) = (User::new(), Server::new(|_| String::new()));
    user.write(
        "pinfold.toml",
        format!("{ASKING}limits.max_calls = 1\nstore.url = 'postgres://a@127.0.0.1:{}/b'", listener.port),
    );
    user.sh("pinfold can file.read:README.md").exits(3);
    user.sh("pinfold validate && pinfold status").ok();
    assert_has!(user.sh("pinfold log").exits(2).err, "only after `pinfold adopt`");
    assert!(listener.heard().is_empty());
    user.sh("pinfold adopt && pinfold can file.read:README.md").exits(1);
    assert!(!listener.heard().is_empty());
}
