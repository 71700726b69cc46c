//! A running gateway, with its user and its provider.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{LazyLock, OnceLock};

use pinfold_testkit::user::{Background, User};
use pinfold_testkit::{eventually, once_there};
use serde_json::{Value, json};

use crate::http::{Message, Provider, Reply, request};
use crate::script::{Api, Call};

pub const OPEN: &str = "default = 'allow'\n";
pub const SCHEMA: &str = "default = 'allow'\ndeny = ['file:db/schema']\n";
pub const ASKING: &str = "default = 'allow'\nask = ['file.read:README.md']\n";
/// It has the form of a key, and is none.
pub const KEY: &str = concat!("ghp_", "Zq8Kx2Lm9Np4Rt7Vw1Yb5Cd3Fg6Hj0Sa2Ue4");

pub struct Gateway {
    pub process: Background,
    pub user: User,
    pub provider: Provider,
    pub port: u16,
    operator: OnceLock<String>,
}

impl Gateway {
    /// `policy` comes before the provider `model`, and what follows `+` in it goes under that.
    pub fn start(policy: &str) -> Self {
        Self::of(User::new(), policy, "")
    }

    pub fn of(user: User, policy: &str, options: &str) -> Self {
        let provider = Provider::new();
        user.policy(&with_provider(policy, &provider));
        let serve = format!("exec pinfold serve --json --listen 0 {options} 2> ../journal")
            .replace("--listen 0 --listen", "--listen");
        let mut process = Background(user.start(&serve).stdout(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(process.0.stdout.take().unwrap()).lines().next();
        let said: Value =
            serde_json::from_str(&said.unwrap_or_else(|| panic!("{}", user.read("../journal"))).unwrap()).unwrap();
        let port = said["url"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
        Self { process, user, provider, port, operator: OnceLock::new() }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn journal(&self) -> String {
        self.user.read("../journal")
    }

    /// Changes the policy, and waits until the gateway has said what it makes of that.
    pub fn change(&self, policy: &str) {
        let count = || self.journal().matches("the policy ").count();
        let before = count();
        self.user.write("pinfold.toml", with_provider(policy, &self.provider));
        eventually("the change is seen", || count() > before);
    }

    pub fn state_file(&self, name: &str) -> String {
        self.user.sh(&format!("find ~ $PINFOLD_STATE_DIR -name {name} | head -n 1")).ok().trim().to_owned()
    }

    pub fn token(&self, whose: &str) -> String {
        self.user.sh(&format!("pinfold token create {whose}")).ok().trim().to_owned()
    }

    pub fn operator(&self) -> &str {
        self.operator.get_or_init(|| self.token("--operator"))
    }

    pub fn request(&self, line: &str, token: &str, body: impl ToString) -> Message {
        let header = format!("authorization: Bearer {token}");
        request(self.port, line, &Vec::from_iter((!token.is_empty()).then_some(&*header)), body.to_string())
    }

    /// A request that succeeds. It and its answer are held to the OpenAPI document.
    #[track_caller]
    pub fn api(&self, line: &str, token: &str, body: Value) -> Value {
        let answer =
            self.request(line, token, if body.is_null() { String::new() } else { body.to_string() }).is(200).json();
        let (method, path) = line.split('?').next().unwrap().split_once(' ').unwrap();
        let path = path
            .strip_prefix("/v1/approvals/")
            .map_or(path.into(), |rest| format!("/v1/approvals/{{id}}/{}", rest.split('/').nth(1).unwrap()));
        let operation = &DOCUMENT["paths"][&path][method.to_lowercase()];
        let parts = [(&operation["responses"]["200"], &answer), (&operation["requestBody"], &body)];
        for (part, value) in parts.into_iter().filter(|(_, value)| !value.is_null()) {
            let schema = json!({ "allOf": [part["content"]["application/json"]["schema"]], "components": DOCUMENT["components"] });
            jsonschema::validator_for(&schema)
                .unwrap()
                .validate(value)
                .unwrap_or_else(|error| panic!("{line}: {error}"));
        }
        answer
    }

    /// Waits until a call is in the queue, and answers it. `how` is `approve` or `reject`.
    pub fn answer(&self, how: &str) {
        let waiting = || self.api("GET /v1/approvals", self.operator(), Value::Null)["approvals"][0]["id"].clone();
        let id = once_there("a call waits", || waiting().as_str().map(str::to_owned));
        self.api(&format!("POST /v1/approvals/{id}/{how}"), self.operator(), Value::Null);
    }

    /// What the client gets when the provider gives this reply.
    pub fn relay(&self, api: Api, reply: Reply) -> Message {
        let streams = reply.head.contains("event-stream");
        self.provider.will(reply);
        self.request(&api.route(), "", api.request(streams))
    }

    #[track_caller]
    pub fn turn(&self, api: Api, streams: bool, calls: &[Call]) -> Message {
        self.relay(api, Reply::new(api.reply(streams, calls))).is(200)
    }

    /// What the provider gets when the client sends this request.
    #[track_caller]
    pub fn forwarded(&self, api: Api, request: impl ToString) -> Message {
        self.request(&api.route(), "", request).is(200);
        self.provider.heard().pop().unwrap()
    }
}

fn with_provider(policy: &str, provider: &Provider) -> String {
    let (before, own) = policy.split_once('+').unwrap_or((policy, ""));
    format!("{before}\n[providers.model]\nurl = 'http://127.0.0.1:{}'\n{own}", provider.server.port)
}

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../pinfold-gateway/src/serve/api/openapi.json")).unwrap()
});
