//! URLs and hosts, as calls spell them.

use std::path::Path;

use pinfold_policy::{Capability, Effect, Endpoint, Target};
use url::Url;

use crate::findings::Findings;
use crate::text;

/// The schemes that reach a host, with the port of those that the URL standard doesn't know.
const SCHEMES: &[(&str, Option<u16>)] = &[
    ("http", None),
    ("https", None),
    ("ws", None),
    ("wss", None),
    ("ftp", None),
    ("ftps", Some(990)),
    ("ssh", Some(22)),
    ("sftp", Some(22)),
    ("scp", Some(22)),
    ("git", Some(9418)),
    ("rsync", Some(873)),
    ("smtp", Some(25)),
    ("telnet", Some(23)),
    ("postgres", Some(5432)),
    ("postgresql", Some(5432)),
    ("mysql", Some(3306)),
    ("redis", Some(6379)),
    ("rediss", Some(6379)),
    ("mongodb", Some(27017)),
];
/// What a browser shows without a connection.
const INERT: [&str; 3] = ["about:", "data:", "blob:"];

impl Findings<'_> {
    /// A URL, or a host with or without a path after it. A `file:` URL is `file_use` of that file.
    pub(crate) fn url(&mut self, text: &str, file_use: Capability) {
        let text = text.trim().trim_start_matches("view-source:");
        let is_inert = INERT.iter().any(|scheme| text.starts_with(scheme)) && !text.contains('@');
        match local_file(text) {
            Some(path) => self.file(file_use, Some(Path::new("/")), &path),
            // Clients expand these to files that the text doesn't name, or look on another host.
            None if is_file_url(text) => self.unseen(file_use),
            None if is_inert || text.is_empty() => {}
            None => self.contact(endpoint(text)),
        }
    }

    pub(crate) fn contact(&mut self, endpoint: Option<Endpoint>) {
        self.add(Effect::network(endpoint.map_or(Target::Unseen, Target::Endpoint)));
    }
}

fn is_file_url(text: &str) -> bool {
    text.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"))
}

pub(crate) fn local_file(text: &str) -> Option<String> {
    let is_plain = is_file_url(text) && text::is_known(text) && !text.contains(['{', '[']);
    Url::parse(is_plain.then_some(text)?).ok()?.to_file_path().ok()?.into_os_string().into_string().ok()
}

/// Whether all of `text` is a URL that reaches a host.
pub(crate) fn is_url(text: &str) -> bool {
    let scheme = text.split_once("://").map(|(scheme, _)| own_scheme(scheme));
    scheme.is_some_and(|scheme| SCHEMES.iter().any(|(known, _)| *known == scheme))
        && !text.contains(char::is_whitespace)
}

/// `https` for `git+https`, and `postgresql` for `postgresql+psycopg`.
fn own_scheme(scheme: &str) -> String {
    let scheme = scheme.to_ascii_lowercase();
    scheme.split('+').rfind(|part| SCHEMES.iter().any(|(known, _)| known == part)).unwrap_or(&scheme).to_owned()
}

/// Where a URL or `[user@]host[:port][/path]` leads. `None` where that isn't known, or parsers disagree on it.
pub(crate) fn endpoint(text: &str) -> Option<Endpoint> {
    let (scheme, rest) = text.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '.'])).unzip();
    let authority = rest.unwrap_or(text).split(['/', '?', '#']).next()?;
    let is_doubtful = |c: char| text::is_hole(c) || c.is_whitespace() || "\\{},*".contains(c);
    if authority.contains(is_doubtful) || authority.matches('@').count() > 1 || !text::is_known(scheme.unwrap_or("")) {
        return None;
    }
    let Some(scheme) = scheme.map(own_scheme) else { return authority.rsplit('@').next()?.parse().ok() };
    let endpoint: Endpoint = format!("{scheme}://{authority}").parse().ok()?;
    let usual = SCHEMES.iter().find(|(known, _)| *known == scheme).and_then(|(_, port)| *port);
    Some(Endpoint { port: endpoint.port.or(usual), ..endpoint })
}

/// The host and the path of `[user@]host:path`, as `scp`, `rsync` and `git` take it.
pub(crate) fn remote_path(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(host, path)| !host.is_empty() && !host.contains('/') && !path.starts_with("//"))
}
