//! A site with a policy and a clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use pinfold::{Builder, Call, Decision, Guard, Report, Verdict};
use pinfold_testkit::Site;
use serde_json::{Value, json};

pub struct Office {
    pub site: Site,
    milliseconds: Arc<AtomicU64>,
}

impl Office {
    /// With `default = "allow"`.
    pub fn new(policy: &str) -> Self {
        Self::with(&format!("default = 'allow'\n{policy}"))
    }

    pub fn with(policy: &str) -> Self {
        let site = Site::default();
        site.write("pinfold.toml", policy);
        Self { site, milliseconds: Arc::new(1_800_000_000_000.into()) }
    }

    pub fn builder(&self) -> Builder {
        let now = Arc::clone(&self.milliseconds);
        let builder = Guard::builder().policy(self.site.path("pinfold.toml")).folder(&self.site.workspace);
        builder
            .environment(self.site.variables.clone())
            .clock(move || SystemTime::UNIX_EPOCH + Duration::from_millis(now.load(Ordering::SeqCst)))
    }

    pub fn guard(&self) -> Guard {
        self.builder().build().unwrap_or_else(|error| panic!("{error}"))
    }

    pub fn pass(&self, milliseconds: u64) {
        self.milliseconds.fetch_add(milliseconds, Ordering::SeqCst);
    }

    /// Authorizes a call and, if it is allowed, records a success.
    pub fn make(&self, call: &Call) -> Decision {
        make(&self.guard(), call)
    }

    #[track_caller]
    pub fn allows(&self, call: &Call) {
        let decision = self.make(call);
        assert_eq!(decision.verdict, Verdict::Allow, "{}", decision.reason);
    }

    /// Gives the reason.
    #[track_caller]
    pub fn denies(&self, call: &Call) -> String {
        let decision = self.make(call);
        assert_eq!(decision.verdict, Verdict::Deny, "{}", decision.reason);
        decision.reason
    }

    pub fn used(&self) -> Vec<u64> {
        let standing = self.guard().status().unwrap();
        standing.budgets.iter().chain(&standing.rates).map(|gauge| gauge.used).collect()
    }

    pub fn records(&self) -> Vec<Value> {
        self.guard().records().unwrap().map(Result::unwrap).collect()
    }
}

pub fn make(guard: &Guard, call: &Call) -> Decision {
    let authorization = guard.authorize(call);
    let decision = authorization.decision.clone();
    if authorization.is_allowed() {
        guard.record(authorization, Report::success("")).unwrap();
    }
    decision
}

pub fn read(path: &str) -> Call {
    Call::new("Read", json!({ "file_path": path }))
}

pub fn write(path: &str, content: &str) -> Call {
    Call::new("Write", json!({ "file_path": path, "content": content }))
}

pub fn fetch(url: &str) -> Call {
    Call::new("WebFetch", json!({ "url": url }))
}

pub fn shell(command: &str) -> Call {
    Call::new("Bash", json!({ "command": command }))
}

/// A made-up token, put together so that no scanner takes it for real.
pub fn token() -> String {
    format!("ghp_{}", "a1B2".repeat(9))
}
