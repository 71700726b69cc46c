//! Bodies, and the answer to a request that fails.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::StatusCode;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use pinfold::{Decision, Error};
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use crate::MAX_MESSAGE;
use crate::buffer::{self, Buffer};

/// How long a body may take to come.
const BODY_TIME: Duration = Duration::from_mins(2);

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;
pub(crate) type Response = hyper::Response<Body>;

/// Why a request isn't served.
#[derive(Debug)]
pub(crate) struct Failure {
    status: StatusCode,
    message: String,
    /// For a budget that is spent: the seconds until it isn't, if waiting helps.
    wait: Option<Option<u64>>,
    /// What Anthropic's clients tell a cause by.
    code: Option<&'static str>,
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never: Infallible| match never {}).boxed_unsync()
}

pub(crate) fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

pub(crate) fn respond(status: StatusCode, headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// A response of pinfold's own, with a body of this type.
pub(crate) fn own(status: StatusCode, kind: &'static str, body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    respond(status, headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect(), body)
}

pub(crate) fn answer(value: &impl Serialize) -> Response {
    own(StatusCode::OK, "application/json", whole(serde_json::to_vec(value).unwrap_or_default()))
}

/// A request's whole body.
pub(crate) async fn read(mut body: Incoming) -> Result<Bytes, Failure> {
    let whole = async {
        if body.size_hint().lower() > MAX_MESSAGE as u64 {
            return Err(buffer::too_large());
        }
        let mut all = Buffer::default();
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            if let Some(only) = all.add(chunk, body.is_end_stream())? {
                return Ok(only);
            }
        }
        Ok(all.into())
    };
    let late =
        |_| Failure::new(StatusCode::REQUEST_TIMEOUT, format!("a body has {} seconds to come", BODY_TIME.as_secs()));
    timeout(BODY_TIME, whole).await.map_err(late)?.map_err(Failure::unread)
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), wait: None, code: None }
    }

    pub(crate) fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// For a request whose body can't be taken.
    pub(crate) fn unread(error: io::Error) -> Self {
        let status = match error.kind() {
            io::ErrorKind::FileTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            io::ErrorKind::OutOfMemory => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, format!("the request can't be read: {error}"))
    }

    /// The refusal of a request by a budget.
    pub(crate) fn spent(refusal: &Decision) -> Self {
        let wait = Some(refusal.retry_after_ms.map(|wait| wait.div_ceil(1000)));
        Self { wait, ..Self::new(StatusCode::TOO_MANY_REQUESTS, refusal.reason.replace("this call", "this request")) }
    }

    /// In a shape that the clients of all three model APIs read as an error.
    pub(crate) fn json(&self) -> String {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "api_error",
        };
        let message = format!("pinfold: {}", pinfold::printable(&self.message));
        let error = match self.code {
            Some(code) => json!({ "type": kind, "message": message, "details": { "error_code": code } }),
            None => json!({ "type": kind, "message": message }),
        };
        json!({ "type": "error", "error": error }).to_string()
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn response(&self) -> Response {
        let mut response = own(self.status, "application/json", whole(self.json()));
        let headers = response.headers_mut();
        if let Some(wait) = self.wait {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
            headers.extend(wait.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Input(_) => StatusCode::BAD_REQUEST,
            Error::State(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}
