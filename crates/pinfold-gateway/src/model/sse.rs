//! Cuts a stream into whole events, which are the same wherever its chunks have ended.

use std::ops::Range;

use smallvec::SmallVec;

use crate::MAX_MESSAGE;
use crate::json::Object;

/// One event. A client reads from its text exactly the name and the data that are read here.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Event {
    text: String,
    name: Range<usize>,
    data: Range<usize>,
}

#[derive(Default)]
pub(super) struct Framer {
    buffer: Vec<u8>,
    /// Where the next event starts, where the line that is being read starts, and how far that has been searched.
    start: usize,
    line: usize,
    searched: usize,
}

/// Every other line is empty, and needs no search.
fn end_of_line(text: &[u8]) -> Option<usize> {
    if matches!(text.first()?, b'\r' | b'\n') { Some(0) } else { memchr::memchr2(b'\r', b'\n', text) }
}

impl Event {
    pub(super) fn new(name: &str, data: &str) -> Self {
        let head = if name.is_empty() { String::new() } else { format!("event: {name}\n") };
        // In valid JSON these can only be blank space.
        Self::read(format!("{head}data: {}\n\n", data.replace(['\r', '\n'], " ")))
    }

    fn read(text: String) -> Self {
        let (mut event, mut at, mut data, mut is_plain) = (Self::default(), 0, SmallVec::<[_; 1]>::new(), true);
        while let Some(length) = text.as_bytes().get(at..).and_then(end_of_line) {
            let (line, end) = (text.as_bytes().get(at..at + length).unwrap_or_default(), at + length);
            let value = |field: &[u8]| match line.strip_prefix(field)? {
                [b':', b' ', value @ ..] | [b':', value @ ..] | value @ [] => Some(end - value.len()..end),
                _ => None,
            };
            match (value(b"data"), value(b"event")) {
                (Some(value), _) => data.push(value),
                (_, Some(value)) => event.name = value,
                _ => is_plain &= [&b""[..], b"id", b"retry"].into_iter().any(|field| value(field).is_some()),
            }
            at = end + 1;
        }
        let part = |range: &Range<usize>| text.get(range.clone()).unwrap_or_default();
        match data.as_slice() {
            [] | [_] if is_plain => Self { data: data.pop().unwrap_or_default(), text, ..event },
            [] => Self::default(),
            // Some clients take each line for a message.
            lines => Self::new(part(&event.name), &lines.iter().map(part).collect::<Vec<_>>().join(" ")),
        }
    }

    pub(super) fn name(&self) -> &str {
        self.text.get(self.name.clone()).unwrap_or_default()
    }

    pub(super) fn data(&self) -> &str {
        self.text.get(self.data.clone()).unwrap_or_default()
    }

    /// What it is: its data's `type`, or else its name. Clients go by either.
    pub(super) fn kind(&self, data: &Object<'_>) -> String {
        data.text("type").map_or_else(|| self.name().to_owned(), Into::into)
    }

    /// The same event with other data, if that has changed.
    pub(super) fn revised(&self, data: &Object<'_>) -> Option<Self> {
        data.changed().map(|data| Self::new(self.name(), &data))
    }

    pub(super) fn into_text(self) -> String {
        self.text
    }
}

impl Framer {
    pub(super) fn push(&mut self, chunk: &[u8]) -> Result<(), String> {
        self.buffer.drain(..self.start);
        (self.line, self.searched, self.start) = (self.line - self.start, self.searched - self.start, 0);
        self.buffer.extend(chunk);
        let too_long = || format!("an event may be {} MiB at most", MAX_MESSAGE >> 20);
        if self.searched > MAX_MESSAGE { Err(too_long()) } else { Ok(()) }
    }

    /// How many bytes are of no event yet.
    pub(super) fn unread(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// The next whole event. If the stream `has_ended`, what is left is one.
    pub(super) fn next(&mut self, has_ended: bool) -> Option<Event> {
        loop {
            let rest = self.buffer.get(self.searched..)?;
            let found = end_of_line(rest);
            let end = self.searched + found.unwrap_or(rest.len());
            let next = match (self.buffer.get(end), self.buffer.get(end + 1)) {
                (Some(b'\r'), Some(b'\n')) => end + 2,
                (Some(b'\r'), None) | (None, _) if !has_ended => {
                    self.searched = end;
                    return None;
                }
                (Some(_), _) => end + 1,
                (None, _) => end,
            };
            let is_whole = end == self.line || found.is_none();
            (self.line, self.searched) = (next, next);
            if is_whole {
                let bytes = self.buffer.get(std::mem::replace(&mut self.start, next)..next)?;
                let text =
                    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
                let text = text.trim_start_matches('\u{feff}').to_owned();
                return (!bytes.is_empty()).then(|| Event::read(if found.is_some() { text } else { text + "\n\n" }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_known_by_its_whole_name() {
        let read = |text: &str| Event::read(text.to_owned());
        for (text, name, data) in [("event\ndata\n\n", "", ""), ("event:a\nretry: 1\nid\ndata:  b:c\n\n", "a", " b:c")]
        {
            let event = read(text);
            assert_eq!((event.name(), event.data(), event.text.as_str()), (name, data, text));
        }
        for odd in ["database: a", "data a", " data: a", "events: a", "idle: a"] {
            assert_eq!(read(&format!("{odd}\ndata: b\n\n")).text, "data: b\n\n");
        }
    }

    #[test]
    fn events_are_the_same_however_the_stream_is_cut() {
        let stream = "\u{feff}event: a\r\ndata: é😀\r\n\r\n: note\n\ndata:{\ndata: }\r\rjunk\n\nid: 1\ndata: last";
        for size in 1..=stream.len() {
            let (mut framer, mut events) = (Framer::default(), Vec::new());
            for chunk in stream.as_bytes().chunks(size) {
                framer.push(chunk).unwrap();
                events.extend(std::iter::from_fn(|| framer.next(false)));
            }
            events.extend(std::iter::from_fn(|| framer.next(true)));
            let read: Vec<_> = events.iter().map(|event| (event.name(), event.data())).collect();
            assert_eq!(read, [("a", "é😀"), ("", ""), ("", "{ }"), ("", ""), ("", "last")]);
            let text: String = events.into_iter().map(Event::into_text).collect();
            assert_eq!(text, "event: a\r\ndata: é😀\r\n\r\n: note\n\ndata: { }\n\nid: 1\ndata: last\n\n");
        }
    }
}
