//! What `/metrics` shows. No label holds text of an agent's, so their number is bounded.

use std::time::Duration;

use hyper::StatusCode;
use pinfold::Verdict;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::{Response, own, whole};

type Label<T = &'static str> = (&'static str, T);

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<([Label; 1], [Label<u16>; 1]), Counter>,
    durations: Family<[Label; 1], Histogram, fn() -> Histogram>,
    decisions: Family<[Label; 2], Counter>,
    tokens: Family<[Label<String>; 1], Counter>,
    pub connections: Gauge,
    pub waiting: Gauge,
    pub reloads: Counter,
    pub is_policy_broken: Gauge,
}

/// Counts one of something until it is dropped.
pub(crate) struct Counted(Gauge);

impl Counted {
    pub(crate) fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut all = Self {
            registry: Registry::with_prefix("pinfold"),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 4.0, 11))),
            decisions: Family::default(),
            tokens: Family::default(),
            connections: Gauge::default(),
            waiting: Gauge::default(),
            reloads: Counter::default(),
            is_policy_broken: Gauge::default(),
        };
        let registry = &mut all.registry;
        registry.register("requests", "Requests, by route and status", all.requests.clone());
        registry.register("request_duration_seconds", "The time until a response starts", all.durations.clone());
        registry.register("decisions", "Decisions, by entry point and verdict", all.decisions.clone());
        registry.register("tokens", "Tokens that providers have reported", all.tokens.clone());
        registry.register("connections", "Open connections", all.connections.clone());
        registry.register("waiting_calls", "Calls of a model or the API that wait for approval", all.waiting.clone());
        registry.register("policy_reloads", "Changes of the policy that have been taken", all.reloads.clone());
        registry.register("policy_broken", "1 while the policy's files can't be loaded", all.is_policy_broken.clone());
        all
    }

    pub(super) fn served(&self, route: &'static str, status: u16, time: Duration) {
        self.requests.get_or_create(&([("route", route)], [("status", status)])).inc();
        self.durations.get_or_create(&[("route", route)]).observe(time.as_secs_f64());
    }

    pub(crate) fn decided(&self, entry: &'static str, verdict: Verdict) {
        let verdict = match verdict {
            Verdict::Allow => "allow",
            Verdict::Ask => "ask",
            Verdict::Deny => "deny",
        };
        self.decisions.get_or_create(&[("entry", entry), ("verdict", verdict)]).inc();
    }

    pub(crate) fn tokens_of(&self, provider: &str) -> Counter {
        self.tokens.get_or_create(&[("provider", provider.to_owned())]).clone()
    }

    pub(super) fn response(&self) -> Response {
        let mut text = String::new();
        encode(&mut text, &self.registry).ok();
        own(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", whole(text))
    }
}
