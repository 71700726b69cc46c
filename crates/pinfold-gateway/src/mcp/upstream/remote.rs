//! A remote server, over Streamable HTTP or, if it knows only that, the earlier HTTP+SSE.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use pinfold::Error;
use pinfold::entry::{Entry, Location, Served};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde_json::Value;
use sse_stream::{Sse, SseByteStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::headers::{self, SESSION, VERSION};
use super::{Ear, Event, Upstream, system};
use crate::mcp::lines::TooLong;
use crate::mcp::message::{self, CANCELLED, INITIALIZED};
use crate::{MAX_MESSAGE, client, json, remark};

/// How long a message that gets no answer may take. A request has only its `timeout`.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long to wait before a stream is opened again, unless the server says.
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Remote(Option<UnboundedSender<Outgoing>>);

#[derive(Clone)]
struct Outgoing {
    text: String,
    body: Value,
    headers: HeaderMap,
}

struct Connection {
    http: Client,
    url: Url,
    ear: Ear,
    session: Mutex<Session>,
    /// Held while a session that the server has forgotten is replaced.
    renewal: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Session {
    /// Its id and its revision.
    headers: HeaderMap,
    /// The `initialize` that started it.
    hello: Option<Outgoing>,
    /// Under HTTP+SSE, where messages are posted.
    endpoint: Option<Url>,
    /// The stream of what the server says unasked.
    listener: Option<AbortHandle>,
    /// The requests that are under way.
    open: HashMap<String, AbortHandle>,
}

impl Remote {
    pub(super) fn connect(served: &Served, ear: Ear) -> Result<Self, Error> {
        let location = &served.server().location;
        let Location::Url { url, headers, .. } = location else { return Err(Error::Input("it has no URL".to_owned())) };
        let url = Url::parse(url).map_err(|error| Error::Input(format!("the server's URL is invalid: {error}")))?;
        // The policy has judged this host and no other.
        let origin = url.origin();
        let redirects = redirect::Policy::custom(move |next| {
            let is_same = next.url().origin() == origin && next.previous().len() < 5;
            if is_same && matches!(next.status().as_u16(), 307 | 308) { next.follow() } else { next.stop() }
        });
        let own = client::configured(headers, Entry(served.guard()).machine())?;
        client::cryptography().install_default().ok();
        let http = Client::builder().default_headers(own).redirect(redirects).connect_timeout(client::CONNECT_TIME);
        let http = if location.far_host().is_some() { http } else { http.no_proxy() };
        let http = http.user_agent(concat!("pinfold/", env!("CARGO_PKG_VERSION"))).build();
        let http = http.map_err(|error| Error::Input(cause(error)))?;
        let connection =
            Arc::new(Connection { http, url, ear, session: Mutex::default(), renewal: Default::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(system)?;
        let (queue, outgoing) = unbounded_channel();
        std::thread::Builder::new().spawn(move || runtime.block_on(connection.serve(outgoing))).map_err(system)?;
        Ok(Self(Some(queue)))
    }
}

impl Upstream for Remote {
    fn send(&mut self, text: String, schema: Option<&Value>) {
        let body = serde_json::from_str(&text).unwrap_or_default();
        self.0.as_ref().map(|queue| queue.send(Outgoing { headers: headers::mirrored(&body, schema), text, body }));
    }

    fn close(&mut self) {
        self.0 = None;
    }
}

/// Without the URL, which may hold a key.
fn cause(error: reqwest::Error) -> String {
    format!("the server can't be reached: {}", client::root_cause(&error.without_url()))
}

fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"))
}

/// Its events, until it ends, fails or has one past the limit.
fn events(response: Response) -> impl Stream<Item = Sse> + Unpin {
    let size = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&size);
    let chunks = response.bytes_stream().take_while(move |chunk| {
        std::future::ready(counted.fetch_add(chunk.as_ref().map_or(0, |chunk| chunk.len()), Relaxed) <= MAX_MESSAGE)
    });
    Box::pin(SseByteStream::new(chunks).scan((), move |(), event| {
        size.store(0, Relaxed);
        std::future::ready(event.ok())
    }))
}

async fn body(mut response: Response) -> Result<String, String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cause)? {
        bytes.extend(chunk);
        if bytes.len() > MAX_MESSAGE {
            return Err(TooLong.to_string());
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Outgoing {
    fn method(&self) -> &str {
        json::text(&self.body, "/method").unwrap_or_default()
    }

    /// Its id, if it is a request.
    fn id(&self) -> Option<&Value> {
        self.body.get("id").filter(|_| !self.method().is_empty())
    }
}

impl Connection {
    fn session(&self) -> MutexGuard<'_, Session> {
        crate::lock(&self.session)
    }

    async fn serve(self: Arc<Self>, mut outgoing: UnboundedReceiver<Outgoing>) {
        while let Some(message) = outgoing.recv().await {
            match message.id().map(message::key) {
                // What follows it needs the session.
                Some(_) if message.method() == "initialize" => Arc::clone(&self).request(message).await,
                Some(key) => {
                    let task = tokio::spawn(Arc::clone(&self).request(message));
                    self.session().open.insert(key, task.abort_handle());
                }
                None => self.tell(&message).await,
            }
        }
        if self.session().headers.contains_key(SESSION) {
            timeout(RETRY, self.start(Method::DELETE).send()).await.ok();
        }
        (self.ear)(Event::Ended { why: "the session is over", failed_with: None });
    }

    fn start(&self, method: Method) -> RequestBuilder {
        let session = self.session();
        let url = session.endpoint.as_ref().filter(|_| method == Method::POST).unwrap_or(&self.url);
        let kinds = if method == Method::GET { "text/event-stream" } else { "application/json, text/event-stream" };
        self.http.request(method, url.clone()).headers(session.headers.clone()).header(ACCEPT, kinds)
    }

    async fn post(&self, message: &Outgoing) -> Result<Response, String> {
        let request =
            self.start(Method::POST).headers(message.headers.clone()).header(CONTENT_TYPE, "application/json");
        request.body(message.text.clone()).send().await.map_err(cause)
    }

    /// Sends a notification or a response.
    async fn tell(self: &Arc<Self>, message: &Outgoing) {
        let cancelled = message.body.pointer("/params/requestId").filter(|_| message.method() == CANCELLED);
        let task = cancelled.and_then(|id| self.session().open.remove(&message::key(id)));
        // Without a session, to close a request's stream is what cancels it.
        if cancelled.is_none() || self.session().hello.is_some() {
            let sent =
                timeout(PATIENCE, self.post(message)).await.unwrap_or(Err("the server doesn't answer".to_owned()));
            sent.err().inspect(|why| remark(why));
        }
        task.inspect(AbortHandle::abort);
        if message.method() == INITIALIZED && self.session().endpoint.is_none() {
            let listener = tokio::spawn(Arc::clone(self).listen());
            self.session().listener.replace(listener.abort_handle()).inspect(AbortHandle::abort);
        }
    }

    async fn request(self: Arc<Self>, message: Outgoing) {
        let id = message.id().cloned().unwrap_or_default();
        if let Err(why) = self.exchange(&message, &id).await {
            (self.ear)(Event::Failed(&id, &why));
        }
        self.session().open.remove(&message::key(&id));
    }

    async fn exchange(self: &Arc<Self>, message: &Outgoing, id: &Value) -> Result<(), String> {
        if message.method() == "initialize" {
            return self.initialize(message, id).await;
        }
        let session = self.session().headers.get(SESSION).cloned();
        let mut response = self.post(message).await?;
        // The server has forgotten the session, and so hasn't acted on the request.
        if matches!(response.status().as_u16(), 400 | 404) && session.is_some() {
            let alone = self.renewal.lock().await;
            let is_renewed = self.session().headers.get(SESSION) != session.as_ref();
            let hello = self.session().hello.clone().filter(|_| !is_renewed);
            if let Some(hello) = hello {
                // Should this fail, the next request finds the old session forgotten again.
                let old = self.session().headers.clone();
                self.initialize(&hello, hello.id().unwrap_or(id))
                    .await
                    .inspect_err(|_| self.session().headers = old)?;
                let text = message::initialized();
                let body = serde_json::from_str(&text).unwrap_or_default();
                self.tell(&Outgoing { text, body, headers: HeaderMap::new() }).await;
            }
            drop(alone);
            response = self.post(message).await?;
        }
        self.read(response, id).await
    }

    async fn initialize(self: &Arc<Self>, hello: &Outgoing, id: &Value) -> Result<(), String> {
        self.session().headers.clear();
        let mut response = self.post(hello).await?;
        if matches!(response.status().as_u16(), 400 | 404 | 405) && self.fall_back().await.is_some() {
            response = self.post(hello).await?;
        }
        if response.status().is_success() {
            let mut session = self.session();
            session.headers.extend(
                response
                    .headers()
                    .get(SESSION)
                    .map(|id| (reqwest::header::HeaderName::from_static(SESSION), id.clone())),
            );
            session.hello = Some(hello.clone());
        }
        self.read(response, id).await
    }

    /// Passes on all that comes in answer to the request `id`.
    async fn read(&self, mut response: Response, id: &Value) -> Result<(), String> {
        let status = response.status();
        if status.is_success() && self.session().endpoint.is_some() {
            return Ok(());
        }
        let mut place = (None, RETRY);
        while is_stream(&response) {
            if self.relay(response, Some(id), &mut place).await {
                return Ok(());
            }
            let lost = "the server closed the connection before it answered";
            let last = place.0.clone().filter(|_| self.session().hello.is_some()).ok_or(lost)?;
            sleep(place.1).await;
            response = self.reopen(Some(last)).await.ok_or(lost)?;
        }
        let text = body(response).await?;
        // A refusal of the whole HTTP request has no id.
        let is_refusal = !status.is_success()
            && json::fields(&text).is_some_and(|it| json::value(&it, "error").get("code").is_some());
        let text = is_refusal.then(|| json::with(&text, &["id"], Some(&id.to_string()))).flatten().unwrap_or(text);
        match status {
            StatusCode::UNAUTHORIZED => {
                Err(format!("the server answered {status}; give it a token under `headers` or by --header"))
            }
            _ if (status.is_success() || is_refusal) && self.pass(&text, Some(id)) => Ok(()),
            _ => Err(format!("the server answered {status}, with no answer to the request")),
        }
    }

    /// Passes a message on, and says whether it answers the request `id`.
    fn pass(&self, text: &str, id: Option<&Value>) -> bool {
        let members = json::items(text).unwrap_or(vec![text]);
        let mut responses =
            members.into_iter().filter_map(json::fields).filter(|fields| !fields.contains_key("method"));
        let answer = responses.find(|fields| Some(message::key(&json::value(fields, "id"))) == id.map(message::key));
        if let Some(answer) = answer.as_ref().filter(|_| self.session().hello.as_ref().is_some_and(|it| it.id() == id))
        {
            let version = json::text(&json::value(answer, "result"), "/protocolVersion").and_then(|it| it.parse().ok());
            version.map(|version| self.session().headers.insert(VERSION, version));
        }
        if !text.trim().is_empty() {
            (self.ear)(Event::Message(text.replace(['\r', '\n'], " ").trim()));
        }
        answer.is_some()
    }

    /// Passes a stream on until it ends or has answered `id`. `place` gets its last event's id, and the wait that it asks for.
    async fn relay(&self, response: Response, id: Option<&Value>, place: &mut (Option<String>, Duration)) -> bool {
        let mut events = events(response);
        while let Some(event) = events.next().await {
            *place = (event.id.or(place.0.take()), event.retry.map_or(place.1, Duration::from_millis));
            let is_message = event.event.as_deref().is_none_or(|kind| kind == "message");
            if event.data.filter(|_| is_message).is_some_and(|data| self.pass(&data, id)) {
                return true;
            }
        }
        false
    }

    /// Opens the server's own stream, or goes on with another after the event `last`.
    async fn reopen(&self, last: Option<String>) -> Option<Response> {
        let request =
            last.into_iter().fold(self.start(Method::GET), |request, last| request.header("last-event-id", last));
        request.send().await.ok().filter(is_stream)
    }

    async fn listen(self: Arc<Self>) {
        let mut place = (None, RETRY);
        while let Some(response) = self.reopen(place.0.clone()).await {
            self.relay(response, None, &mut place).await;
            sleep(place.1).await;
        }
    }

    /// Connects by HTTP+SSE, where one stream has all answers and its first event says where to post.
    async fn fall_back(self: &Arc<Self>) -> Option<()> {
        let mut events = events(timeout(PATIENCE, self.reopen(None)).await.ok()??);
        let first =
            timeout(PATIENCE, events.next()).await.ok()?.filter(|it| it.event.as_deref() == Some("endpoint"))?;
        let endpoint = self.url.join(first.data?.trim()).ok().filter(|it| it.origin() == self.url.origin())?;
        self.session().endpoint = Some(endpoint);
        let connection = Arc::clone(self);
        tokio::spawn(async move {
            while let Some(event) = events.next().await {
                event.data.map(|data| connection.pass(&data, None));
            }
            (connection.ear)(Event::Lost("the server closed the connection"));
        });
        Some(())
    }
}
