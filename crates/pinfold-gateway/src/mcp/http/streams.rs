//! Which of a session's open HTTP responses each message of the proxy's goes to.

use std::collections::VecDeque;

use indexmap::IndexMap;
use serde_json::Value;
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::json::{self, Object};
use crate::mcp::message::{self, SUBSCRIPTION};

/// How many messages may wait for a client. One that falls further behind misses notifications.
const MAX_UNREAD: usize = 1024;

pub(super) struct Part {
    pub text: String,
    /// Whether it answers the request.
    pub is_last: bool,
}

/// A request, or a batch, that is still to be answered.
pub(super) struct Post {
    /// The `id` and the `progressToken` that the client knows, if the server has been given others.
    pub own: Option<(Value, Option<Value>)>,
    /// The key of the `progressToken` that the server has.
    pub progress: Option<String>,
    pub is_subscription: bool,
}

#[derive(Default)]
pub(super) struct Streams {
    /// By the key of each request's id.
    posts: IndexMap<String, (Sender<Part>, Post)>,
    /// The stream of what the server says unasked, and what has been said while there was none.
    listener: Option<Sender<Part>>,
    backlog: VecDeque<String>,
    /// Whether the requests may be of several clients.
    pub is_shared: bool,
}

fn key_of(json: &str) -> Option<String> {
    serde_json::from_str(json).ok().map(|id| message::key(&id))
}

impl Streams {
    pub(super) fn is_idle(&self) -> bool {
        self.posts.is_empty() && self.listener.as_ref().is_none_or(Sender::is_closed)
    }

    /// `None` if one of the requests has the id of another that is open.
    pub(super) fn open(&mut self, requests: Vec<(String, Post)>) -> Option<Receiver<Part>> {
        let (sender, receiver) = channel(MAX_UNREAD);
        let is_free = requests.iter().all(|(key, _)| !self.posts.contains_key(key));
        self.posts.extend(requests.into_iter().filter(|_| is_free).map(|(key, post)| (key, (sender.clone(), post))));
        is_free.then_some(receiver)
    }

    /// Says whether it was still open.
    pub(super) fn close(&mut self, key: &str) -> bool {
        self.posts.shift_remove(key).is_some()
    }

    pub(super) fn close_all(&mut self) {
        (self.posts, self.listener) = Default::default();
    }

    /// A new listener takes the place of the old.
    pub(super) fn listen(&mut self) -> Receiver<Part> {
        let (sender, receiver) = channel(MAX_UNREAD);
        self.backlog.drain(..).for_each(|text| drop(sender.try_send(Part { text, is_last: false })));
        self.listener = Some(sender);
        receiver
    }

    pub(super) fn deliver(&mut self, text: String) {
        let members: Vec<_> = json::items(&text).unwrap_or(vec![&text]).into_iter().filter_map(Object::parse).collect();
        if members.iter().any(|member| member.get("method").is_some()) {
            return self.tell(text);
        }
        let keys = members.iter().filter_map(|member| key_of(member.get("id")?));
        if let Some((sender, post)) = keys.filter_map(|key| self.posts.shift_remove(&key)).last() {
            let restored = post.own.and_then(|(id, _)| json::with(&text, &["id"], Some(&id.to_string())));
            sender.try_send(Part { text: restored.unwrap_or(text), is_last: true }).ok();
        }
    }

    /// A request or a notification of the server's.
    fn tell(&mut self, mut text: String) {
        let message = Object::parse(&text).unwrap_or_default();
        let params = message.object("params").unwrap_or_default();
        let token = params.get("progressToken").and_then(key_of);
        let subscription = params.object("_meta").and_then(|meta| key_of(meta.get(SUBSCRIPTION.last()?)?));
        let is_its = |(key, (_, post)): &(&String, &(_, Post))| {
            token.is_some() && post.progress == token || subscription.as_ref() == Some(*key)
        };
        let mut calls = self.posts.iter().filter(|(_, (_, post))| !post.is_subscription);
        let has_listener = self.listener.as_ref().is_some_and(|listener| !listener.is_closed());
        let likely = match self.is_shared {
            // Among several, it could go to a client that it isn't meant for.
            true => calls.next().filter(|_| calls.next().is_none() && token.is_none() && subscription.is_none()),
            false => calls.next_back().filter(|_| message.get("id").is_some() || !has_listener),
        };
        let Some((_, (sender, post))) = self.posts.iter().find(is_its).or(likely) else {
            match &self.listener {
                Some(listener) if has_listener => drop(listener.try_send(Part { text, is_last: false })),
                _ if self.is_shared || self.backlog.len() == MAX_UNREAD => {}
                _ => self.backlog.push_back(text),
            }
            return;
        };
        let restored =
            post.own.as_ref().and_then(|(id, own)| match (own.as_ref().filter(|_| token.is_some()), subscription) {
                (Some(own), _) => json::with(&text, &["params", "progressToken"], Some(&own.to_string())),
                (_, Some(_)) => json::with(&text, &SUBSCRIPTION, Some(&id.to_string())),
                _ => None,
            });
        text = restored.unwrap_or(text);
        // The last place is kept for the answer.
        if sender.capacity() > 1 {
            sender.try_send(Part { text, is_last: false }).ok();
        }
    }
}
