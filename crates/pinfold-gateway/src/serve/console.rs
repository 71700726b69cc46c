//! The console's files. They hold no data: the page asks the API for that, with the operator's token.

use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue, REFERRER_POLICY};

use super::{Response, own, whole};

/// Nothing inline runs, no string can become markup, and no other site can frame the buttons.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 7] = [
    ("", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../../console/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../console/icon.svg")),
    ("/main.js", SCRIPT, include_str!("../../console/main.js")),
    ("/dom.js", SCRIPT, include_str!("../../console/dom.js")),
    ("/chart.js", SCRIPT, include_str!("../../console/chart.js")),
    ("/views.js", SCRIPT, include_str!("../../console/views.js")),
];

pub(super) fn file(path: &str) -> Option<Response> {
    let (_, kind, text) = FILES.iter().find(|(its, ..)| *its == path)?;
    let mut response = own(StatusCode::OK, kind, whole(*text));
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    Some(response)
}
