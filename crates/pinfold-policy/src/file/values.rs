//! The policy file's values that are more than a plain string or number.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::Text;
use crate::terms::{FULL_TRUST, Score, show_score};
use crate::text::suggest;

/// Where a process runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[schemars(!try_from)]
#[non_exhaustive]
pub enum ExecutorName {
    /// On this machine's Linux kernel, under Landlock and seccomp, and in namespaces where those can be made.
    #[default]
    Native,
    /// In a container, through Docker's or Podman's socket.
    Docker,
    /// As WebAssembly, inside pinfold's own process.
    Wasm,
    /// In a microVM of its own, on Firecracker.
    Firecracker,
    /// In the same microVM, on QEMU.
    Qemu,
}

impl FromStr for ExecutorName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "native" => Ok(Self::Native),
            "docker" => Ok(Self::Docker),
            "wasm" => Ok(Self::Wasm),
            "firecracker" => Ok(Self::Firecracker),
            "qemu" => Ok(Self::Qemu),
            _ => {
                let known = ["native", "docker", "wasm", "firecracker", "qemu"];
                Err(format!("unknown executor `{name}`; {}", suggest(name, known)))
            }
        }
    }
}

impl TryFrom<String> for ExecutorName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

/// How long a private home folder lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Home {
    /// A fresh one for each call.
    Call,
    /// One for all of a session's calls, which keeps what they install.
    Session,
}

/// What an argument's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ArgumentRole {
    /// A file or folder, used in every way that the tool's `file` capabilities name.
    Path,
    /// A file or folder that is read.
    #[serde(rename = "path:read")]
    PathRead,
    /// A file or folder that is written.
    #[serde(rename = "path:write")]
    PathWrite,
    /// A file or folder that is deleted.
    #[serde(rename = "path:delete")]
    PathDelete,
    /// A URL or host that is contacted.
    Url,
    /// A command line, or a program and its arguments.
    Command,
    /// Source code that is run.
    Code,
    /// SQL that is run.
    Sql,
    /// Who a message is sent to.
    Recipient,
}

/// A rule, or a table that says more about one.
#[derive(JsonSchema)]
#[serde(untagged)]
pub(crate) enum RuleEntry {
    /// `capability[:scope]`, such as `file.read:src` or `network:*.example.org`.
    Short(String),
    Long(RuleTable),
}

/// A rule with exceptions, a condition or a reason.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleTable {
    /// `capability[:scope]`.
    #[schemars(with = "String")]
    pub on: Text,
    /// Scopes that this rule leaves out.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub except: Vec<Text>,
    /// A CEL condition over `args`, `tool`, `agent`, `effect` and `sandboxed`.
    #[schemars(with = "Option<String>")]
    pub when: Option<Text>,
    /// An effect, as a rule spells it. The rule holds only once the agent has had that.
    #[schemars(with = "Option<String>")]
    pub after: Option<Text>,
    /// Shown with the verdict.
    pub reason: Option<String>,
}

/// One role or several.
#[derive(JsonSchema)]
#[serde(untagged)]
pub(crate) enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

/// `true`, `false` or hosts.
#[derive(JsonSchema)]
#[serde(untagged)]
pub(crate) enum Network {
    All(bool),
    Only(#[schemars(with = "Vec<String>")] Vec<Text>),
}

/// `true`, `false`, `"read-only"` or paths.
#[derive(JsonSchema)]
#[serde(untagged)]
pub(crate) enum Filesystem {
    All(bool),
    ReadOnly(ReadOnly),
    Only(#[schemars(with = "Vec<String>")] Vec<Text>),
}

#[derive(JsonSchema)]
pub(crate) enum ReadOnly {
    #[serde(rename = "read-only")]
    ReadOnly,
}

/// A number of bytes, written with its unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size(pub u64);

/// A duration with its unit, or `none`, which is the longest of all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeout(pub Duration);

/// A duration with its unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span(pub Duration);

/// A sliding window, or `session`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Per(pub Option<Duration>);

/// A number of calls in a window, such as `60/min` or `5/10s`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RateValue {
    pub calls: u64,
    pub per: Duration,
}

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fraction(pub Score);

fn duration(text: &str) -> Option<Duration> {
    // To the parser `5M` is five months, which nobody means.
    humantime::parse_duration(text.trim()).ok().filter(|duration| duration.as_millis() > 0 && !text.contains('M'))
}

/// A share of processor time, in thousandths of a CPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpus(pub u32);

/// Implements `Deserialize` for a value of several shapes. Untagged enums would lose the place and cause of an error.
macro_rules! shapes {
    ($type:ident, $expected:literal, { $($method:item)* }) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Shapes;
                impl<'de> Visitor<'de> for Shapes {
                    type Value = $type;
                    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                        f.write_str($expected)
                    }
                    $($method)*
                }
                deserializer.deserialize_any(Shapes)
            }
        }
    };
}

shapes!(RuleEntry, r#"a rule such as "file:db/schema", or a table such as { on = "…" }"#, {
    fn visit_str<E>(self, text: &str) -> Result<RuleEntry, E> {
        Ok(RuleEntry::Short(text.to_owned()))
    }
    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<RuleEntry, A::Error> {
        RuleTable::deserialize(MapAccessDeserializer::new(table)).map(RuleEntry::Long)
    }
});

shapes!(OneOrMany, "a role's name or a list of them", {
    fn visit_str<E>(self, name: &str) -> Result<OneOrMany, E> {
        Ok(OneOrMany::One(name.to_owned()))
    }
    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<OneOrMany, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(OneOrMany::Many)
    }
});

shapes!(Network, "true, false or a list of hosts", {
    fn visit_bool<E>(self, all: bool) -> Result<Network, E> {
        Ok(Network::All(all))
    }
    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Network, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Network::Only)
    }
});

shapes!(Filesystem, r#"true, false, "read-only" or a list of paths"#, {
    fn visit_bool<E>(self, all: bool) -> Result<Filesystem, E> {
        Ok(Filesystem::All(all))
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Filesystem, E> {
        match text {
            "read-only" => Ok(Filesystem::ReadOnly(ReadOnly::ReadOnly)),
            _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }
    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Filesystem, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Filesystem::Only)
    }
});

shapes!(Size, r#"a size with its unit in full, such as "256MiB" or "256MB""#, {
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Size, E> {
        // `256m` is mebibytes to Docker and megabytes to others, so the unit must be spelled out.
        let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|_| text.trim().ends_with(['B', 'b']));
        size.map(|size| Size(size.as_u64())).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
});

shapes!(Timeout, r#"a duration with its unit, such as "30s" or "5min", or "none""#, {
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timeout, E> {
        let limit = if text == "none" { Some(Duration::MAX) } else { duration(text) };
        limit.map(Timeout).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
});

shapes!(Span, r#"a duration with its unit, such as "30s" or "5min""#, {
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        duration(text).map(Span).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
});

shapes!(Per, r#""session", or a duration with its unit, such as "24h""#, {
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Per, E> {
        let per = if text.trim() == "session" { Some(None) } else { window(text).map(Some) };
        per.map(Per).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
});

/// A duration, or a unit alone for one of it.
fn window(text: &str) -> Option<Duration> {
    duration(text)
        .or_else(|| duration(&format!("1{}", text.trim())).filter(|_| text.trim().starts_with(char::is_alphabetic)))
}

shapes!(RateValue, r#"a number of calls and a window, such as "60/min" or "5/10s""#, {
    fn visit_str<E: de::Error>(self, text: &str) -> Result<RateValue, E> {
        let parts = text.split_once('/').and_then(|(calls, per)| calls.trim().parse().ok().zip(window(per)));
        let rate = parts.map(|(calls, per)| RateValue { calls, per });
        rate.ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
    fn visit_map<A: MapAccess<'de>>(self, _: A) -> Result<RateValue, A::Error> {
        Err(de::Error::custom(r#"a key with a dot needs quotes, as in "file.write" = "10/min""#))
    }
});

shapes!(Fraction, "a number from 0 to 1, with six decimals at most", {
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Fraction, E> {
        self.visit_f64(number as f64)
    }
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Fraction, E> {
        let score = (number * FULL_TRUST as f64).round() as Score;
        match (0..=FULL_TRUST).contains(&score) && show_score(score) == number {
            true => Ok(Fraction(score)),
            false => Err(E::invalid_value(de::Unexpected::Float(number), &self)),
        }
    }
});

shapes!(Cpus, "a number of CPUs from 0.01 to 4096", {
    fn visit_i64<E: de::Error>(self, cpus: i64) -> Result<Cpus, E> {
        self.visit_f64(cpus as f64)
    }
    fn visit_f64<E: de::Error>(self, cpus: f64) -> Result<Cpus, E> {
        match (0.01..=4096.0).contains(&cpus) {
            true => Ok(Cpus((cpus * 1000.0).round() as u32)),
            false => Err(E::invalid_value(de::Unexpected::Float(cpus), &self)),
        }
    }
});

macro_rules! schema {
    ($type:ident, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema!(Size, { "type": "string", "pattern": "^[0-9.]+ *([KMGTkmgt][iI]?)?[Bb]$" });
schema!(Timeout, { "type": "string", "pattern": "^(none|[0-9].*[a-z])$" });
schema!(Span, { "type": "string", "pattern": "^[0-9].*[a-z]$" });
schema!(Per, { "type": "string", "pattern": "[a-z]$" });
schema!(RateValue, { "type": "string", "pattern": "^ *[0-9]+ */.*[a-z]$" });
schema!(Fraction, { "type": "number", "minimum": 0, "maximum": 1 });
schema!(Cpus, { "type": "number", "minimum": 0.01, "maximum": 4096 });
