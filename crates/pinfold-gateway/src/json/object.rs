//! An object or a list whose members stay as text, so that to change one leaves the others as they were written.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::parts::parts;

/// More members than this are not held against each other one by one.
const FEW: usize = 32;

type Key<'a> = Cow<'a, str>;

#[derive(Default)]
pub(crate) struct Object<'a> {
    members: Vec<(Key<'a>, Cow<'a, str>)>,
    is_changed: bool,
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The string that `json`, which must be one valid value, is.
pub(crate) fn string(json: &str) -> Option<Cow<'_, str>> {
    let plain = json.strip_prefix('"')?.strip_suffix('"').filter(|inside| !inside.contains('\\'));
    plain.map(Cow::Borrowed).or_else(|| serde_json::from_str(json).ok().map(|Text(text)| text))
}

/// `text` as JSON.
pub(crate) fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

pub(crate) fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut all = items.into_iter().fold("[".to_owned(), |all, item| all + item.as_ref() + ",");
    all.truncate(all.trim_end_matches(',').len());
    all + "]"
}

/// What becomes of one item of a list.
pub(crate) enum Fate {
    Stays,
    Goes,
    Becomes(String),
}

impl From<Option<String>> for Fate {
    fn from(new: Option<String>) -> Self {
        new.map_or(Self::Stays, Self::Becomes)
    }
}

/// The list of `items` after their `fates`, unless they all stay.
pub(crate) fn revise(items: &[&str], fates: Vec<Fate>) -> Option<String> {
    fates.iter().any(|fate| !matches!(fate, Fate::Stays)).then(|| {
        list(items.iter().zip(fates).filter_map(|(item, fate)| match fate {
            Fate::Stays => Some(Cow::Borrowed(*item)),
            Fate::Goes => None,
            Fate::Becomes(new) => Some(new.into()),
        }))
    })
}

/// The list `valid` with each object in it passed through `decide`. `None` if that changes nothing, or it is no list.
pub(crate) fn map_objects(valid: &str, mut decide: impl FnMut(Object<'_>) -> Fate) -> Option<String> {
    let items = super::inner_items(valid)?;
    revise(&items, items.iter().map(|item| Object::inner(item).map_or(Fate::Stays, &mut decide)).collect())
}

impl<'a> Object<'a> {
    /// Refuses one that has a key twice, since parsers differ on which one counts.
    pub(crate) fn read(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// The same, for one that may be mostly text which has been read before. `known` is given a member's key and all
    /// from the start of its value, and says how long that value is if it knows it. `None` if `read` must say what is
    /// wrong.
    pub(crate) fn read_knowing(json: &'a str, mut known: impl FnMut(&str, &str) -> Option<usize>) -> Option<Self> {
        fn next<'a, T: Deserialize<'a>>(text: &'a str) -> Option<(T, &'a str)> {
            let mut values = serde_json::Deserializer::from_str(text).into_iter();
            Some((values.next()?.ok()?, skip(text.get(values.byte_offset()..)?)))
        }
        fn skip(text: &str) -> &str {
            text.trim_start_matches([' ', '\t', '\r', '\n'])
        }
        let (mut object, mut rest) = (Self::default(), skip(json).strip_prefix('{')?);
        while object.members.len() < FEW {
            let (Text(key), after) = next(rest).filter(|(Text(key), _)| object.members().all(|(it, _)| it != key))?;
            let start = skip(after.strip_prefix(':')?);
            let (value, after) = match known(&key, start) {
                Some(length) => start.split_at_checked(length)?,
                None => next(start).map(|(value, after): (&RawValue, _)| (value.get(), after))?,
            };
            object.members.push((key, value.into()));
            match skip(after).split_at_checked(1)? {
                (",", more) => rest = more,
                (end, more) => return (end == "}" && skip(more).is_empty()).then_some(object),
            }
        }
        None
    }

    pub(crate) fn parse(json: &'a str) -> Option<Self> {
        Self::read(json).ok()
    }

    /// The same, for a member or an item of what has been read, which is known to be valid.
    pub(crate) fn inner(valid: &'a str) -> Option<Self> {
        let (mut parts, mut object, mut many) = (parts(valid, '{')?, Self::default(), None);
        object.members.reserve(8);
        while let Some((key, json)) = parts.next().zip(parts.next()) {
            object.add(string(key)?, json, &mut many).ok()?;
        }
        Some(object)
    }

    /// Gives back a key that it has already. `many` has the keys after the first few.
    fn add(&mut self, key: Key<'a>, json: &'a str, many: &mut Option<HashSet<Key<'a>>>) -> Result<(), Key<'a>> {
        let is_among_the_first = self.members.iter().take(FEW).any(|(known, _)| *known == key);
        if is_among_the_first || self.members.len() >= FEW && !many.get_or_insert_default().insert(key.clone()) {
            return Err(key);
        }
        self.members.push((key, json.into()));
        Ok(())
    }

    /// A member's text, unless it is null.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.members.iter().find(|(its, _)| its == key).map(|(_, json)| &**json).filter(|json| *json != "null")
    }

    pub(crate) fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        string(self.get(key)?)
    }

    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    pub(crate) fn object(&self, key: &str) -> Option<Object<'_>> {
        Object::inner(self.get(key)?)
    }

    /// Its `type`.
    pub(crate) fn kind(&self) -> Cow<'_, str> {
        self.text("type").unwrap_or_default()
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &str)> {
        self.members.iter().map(|(key, json)| (&**key, &**json))
    }

    pub(crate) fn set(&mut self, key: &str, json: impl Into<Cow<'a, str>>) {
        match self.members.iter_mut().find(|(its, _)| its == key) {
            Some((_, old)) => *old = json.into(),
            None => self.members.push((key.to_owned().into(), json.into())),
        }
        self.is_changed = true;
    }

    pub(crate) fn remove(&mut self, key: &str) {
        let count = self.members.len();
        self.members.retain(|(its, _)| its != key);
        self.is_changed |= self.members.len() < count;
    }

    /// Replaces a member, if it is there and `change` gives another.
    pub(crate) fn update(&mut self, key: &str, change: impl FnOnce(&str) -> Option<String>) {
        if let Some(new) = self.get(key).and_then(change) {
            self.set(key, new);
        }
    }

    /// The same, for a member that is an object.
    pub(crate) fn edit(&mut self, key: &str, change: impl FnOnce(&mut Object<'_>)) {
        self.update(key, |json| {
            let mut inner = Object::inner(json)?;
            change(&mut inner);
            inner.changed()
        });
    }

    /// Its text, if that is no longer what was read.
    pub(crate) fn changed(&self) -> Option<String> {
        self.is_changed.then(|| self.json())
    }

    pub(crate) fn json(&self) -> String {
        let mut json = String::with_capacity(self.members().map(|(key, json)| key.len() + json.len() + 5).sum());
        json.push('{');
        for (key, member) in self.members() {
            let comma = if json.len() > 1 { "," } else { "" };
            match key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                true => json.extend([comma, "\"", key, "\":", member]),
                false => json.extend([comma, &quote(key), ":", member]),
            }
        }
        json + "}"
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let (mut many, twice) = (None, |key| A::Error::custom(format!("the key `{key:.80}` is there twice")));
        self.members.reserve(8);
        while let Some((Text(key), json)) = entries.next_entry::<_, &RawValue>()? {
            self.add(key, json.get(), &mut many).map_err(twice)?;
        }
        Ok(self)
    }
}
