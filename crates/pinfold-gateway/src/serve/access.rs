//! Who a request is from. Only a token says so, and a web page on another site gets nowhere.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::uri::Authority;
use hyper::{StatusCode, Uri};
use pinfold::Guard;
use pinfold::entry::{Entry, TOKEN_PREFIX};

use super::Failure;
use crate::{blocking, lock};

/// How long a token that has been found isn't looked up again. `token revoke` waits this long.
pub const TOKEN_TIME: Duration = Duration::from_millis(500);
/// The first is pinfold's own. The others are where a client puts the one key that it has.
const CARRIERS: [HeaderName; 4] = [
    HeaderName::from_static("x-pinfold-token"),
    header::AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("api-key"),
];
/// What a proxy adds.
static FORWARDING: [HeaderName; 3] =
    [header::FORWARDED, HeaderName::from_static("x-forwarded-for"), HeaderName::from_static("x-real-ip")];

#[derive(Clone)]
pub(crate) enum Identity {
    Agent(Arc<str>),
    /// With the token's id.
    Operator(Arc<str>),
}

pub(super) struct Access {
    pub is_loopback: bool,
    /// The names that the gateway is reached by, besides `localhost` and addresses.
    pub hosts: Vec<String>,
    pub known: Mutex<HashMap<String, (Identity, Instant)>>,
}

fn forbidden(why: impl Into<String>) -> Failure {
    Failure::new(StatusCode::FORBIDDEN, why)
}

pub(super) fn no_token() -> Failure {
    let why = "this needs a token from `pinfold token create`, as `Authorization: Bearer TOKEN` or `X-Pinfold-Token`";
    Failure::new(StatusCode::UNAUTHORIZED, why)
}

/// Takes every token of pinfold's out of the headers, so that none is passed on, and gives the first.
pub(super) fn take_token(headers: &mut HeaderMap) -> Option<String> {
    let mut take = |(at, name): (usize, &HeaderName)| {
        let value = String::from_utf8_lossy(headers.get(name)?.as_bytes());
        let token =
            value.split_whitespace().next_back().filter(|it| at == 0 || it.starts_with(TOKEN_PREFIX))?.to_owned();
        headers.remove(name).map(|_| token)
    };
    CARRIERS.iter().enumerate().map(&mut take).fold(None, Option::or)
}

impl Access {
    /// Refuses a name that a stranger may have pointed at this address, and a request from another site's page.
    pub(super) fn check_site(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Failure> {
        let given = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = uri.authority().or(given.as_ref()).ok_or_else(|| forbidden("the request has no valid `Host`"))?;
        let is_named = |name: &str| self.hosts.iter().any(|known| known.eq_ignore_ascii_case(name));
        let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>().ok();
        let is_own = address.is_some_and(|address| !self.is_loopback || address.is_loopback());
        if !is_own && !host.host().eq_ignore_ascii_case("localhost") && !is_named(host.host()) {
            return Err(forbidden(format!(
                "the gateway isn't known as `{:.100}`; `--host NAME` adds a name",
                host.host()
            )));
        }
        let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
        let origin =
            Uri::try_from(origin.as_bytes()).ok().filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        match origin.as_ref().and_then(Uri::authority) {
            // A proxy in front may have replaced the `Host`.
            Some(origin) if origin == host || is_named(origin.host()) => Ok(()),
            _ => Err(forbidden("a page from another `Origin` may not use the gateway")),
        }
    }

    /// Whether the request is from this machine, and not through a proxy that runs on it.
    pub(super) fn is_local(&self, headers: &HeaderMap) -> bool {
        let is_forwarded = headers.keys().any(|name| FORWARDING.contains(name));
        self.is_loopback && self.hosts.is_empty() && !is_forwarded
    }

    pub(super) fn identify(&self, token: &str, guard: &Guard) -> Result<Identity, Failure> {
        if let Some((identity, _)) = lock(&self.known).get(token).filter(|(_, found)| found.elapsed() < TOKEN_TIME) {
            return Ok(identity.clone());
        }
        let (asked, found) = (Instant::now(), blocking(|| Entry(guard).find_token(token))?);
        let found = found
            .ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "this token is unknown, or has been revoked"))?;
        let identity = found.agent.map_or(Identity::Operator(found.id.into()), |agent| Identity::Agent(agent.into()));
        lock(&self.known).insert(token.to_owned(), (identity.clone(), asked));
        Ok(identity)
    }
}

impl Identity {
    /// The agent, for what only an agent does.
    pub(crate) fn agent(&self) -> Result<&Arc<str>, Failure> {
        match self {
            Self::Agent(name) => Ok(name),
            Self::Operator(_) => Err(forbidden("this needs an agent's token, which says whose call it is")),
        }
    }

    /// The guard for what only the operator does.
    pub(super) fn operator(&self, guard: &Guard) -> Result<Guard, Failure> {
        match self {
            Self::Operator(id) => Ok(Entry(guard).for_operator(format!("token {id}"))),
            Self::Agent(_) => Err(forbidden("this needs the operator's token, from `pinfold token create --operator`")),
        }
    }

    /// The guard of the agent that a request is about. The operator may name any, and an agent only itself.
    pub(super) fn about(&self, named: Option<&str>, guard: &Guard) -> Result<Guard, Failure> {
        match self {
            Self::Agent(own) if named.is_some_and(|named| named != &**own) => {
                Err(forbidden(format!("this token is `{own}`'s, and can't speak for another agent")))
            }
            Self::Agent(own) => Ok(Entry(guard).for_agent(own)),
            Self::Operator(_) => Ok(Entry(guard).for_agent(named.unwrap_or(Entry(guard).agent()))),
        }
    }
}
