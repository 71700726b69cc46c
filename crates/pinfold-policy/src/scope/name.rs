//! A pattern for one name: a file's, a tool's, a table's or a word of a command.

use glob::Pattern;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum NamePattern {
    Literal(String),
    Glob(Pattern),
}

/// `TOOL`, from `SERVER/TOOL`.
pub(crate) fn own_name(tool: &str) -> Option<&str> {
    tool.split_once('/').map(|(_, own)| own)
}

impl NamePattern {
    pub(crate) fn new(text: &str) -> Self {
        if !text.contains(['*', '?', '[']) {
            return Self::Literal(text.to_owned());
        }
        let mut single = text.to_owned();
        while single.contains("**") {
            single = single.replace("**", "*");
        }
        // A bracket that opens no class, as in `notes[.txt`, is just a character.
        let glob = Pattern::new(&single).or_else(|_| Pattern::new(&single.replace('[', "[[]")));
        match glob {
            Ok(glob) if text.contains(['*', '?']) || glob.as_str() == text => Self::Glob(glob),
            _ => Self::Literal(text.to_owned()),
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Literal(name) => name,
            Self::Glob(glob) => glob.as_str(),
        }
    }

    /// A glob also matches its own text, so that a rule on a folder really named `[id]` holds.
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.as_str() == name || matches!(self, Self::Glob(glob) if glob.matches(name))
    }

    /// A pattern that names no server stands for that tool of every server.
    pub(crate) fn matches_tool(&self, tool: &str) -> bool {
        self.matches(tool) || own_name(tool).is_some_and(|own| self.matches(own))
    }

    pub(crate) fn is_any(&self) -> bool {
        self.as_str() == "*"
    }

    /// Whether every name that `other` matches surely matches this too.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match other {
            Self::Literal(name) => self.matches(name),
            Self::Glob(glob) => self == other || !self.as_str().contains(['?', '[']) && self.matches(glob.as_str()),
        }
    }

    /// The fixed text before the first wildcard and after the last.
    pub(crate) fn affixes(&self) -> (&str, &str) {
        let text = self.as_str();
        let wild = ['*', '?', '[', ']'];
        (text.split(wild).next().unwrap_or_default(), text.rsplit(wild).next().unwrap_or_default())
    }
}
