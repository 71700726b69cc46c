//! Source code, and the command that runs it.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use pinfold_analyze::MAX_SOURCE;

use crate::error::Error;

/// The most that Linux passes in one argument.
pub(crate) const MAX_ARGUMENT: usize = (128 << 10) - 1;

/// A language that pinfold reads and runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// Run by `python3`.
    Python,
    /// Run by `sh`.
    Shell,
    /// Run by `node`.
    JavaScript,
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_lowercase().as_str() {
            "python" | "python3" | "py" => Ok(Self::Python),
            "sh" | "shell" => Ok(Self::Shell),
            "javascript" | "js" | "node" => Ok(Self::JavaScript),
            _ => {
                Err(Error::Input(format!("unknown language `{name:.40}`; the languages are python, sh and javascript")))
            }
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Python => "python",
            Self::Shell => "sh",
            Self::JavaScript => "javascript",
        })
    }
}

impl From<Language> for pinfold_analyze::Language {
    fn from(language: Language) -> Self {
        match language {
            Language::Python => Self::Python,
            Language::Shell => Self::Shell,
            Language::JavaScript => Self::JavaScript,
        }
    }
}

/// Source code to run.
#[derive(Clone, Debug)]
pub struct Code {
    pub(crate) language: Language,
    pub(crate) text: String,
    /// The file that it was read from.
    pub(crate) file: Option<PathBuf>,
    /// Whether the interpreter would make the same of that file.
    is_same: bool,
}

impl Code {
    /// Code that is in no file.
    pub fn new(language: Language, text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        // The other two take a carriage return as they should.
        let text = if language == Language::Shell { text.replace("\r\n", "\n") } else { text.to_owned() };
        Self { language, text, file: None, is_same: false }
    }

    /// The code in a file, or on standard input if the path is `-`.
    pub fn read(language: Language, path: &Path) -> Result<Self, Error> {
        let (mut bytes, is_input, limit) = (Vec::new(), path == Path::new("-"), MAX_SOURCE as u64 + 1);
        let read = match is_input {
            true => std::io::stdin().take(limit).read_to_end(&mut bytes),
            false => File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)),
        };
        let name = if is_input { Path::new("standard input") } else { path };
        let invalid = |why: String| Error::Input(format!("{}: {why}", name.display()));
        if read.map_err(Error::file(name))? > MAX_SOURCE {
            return Err(invalid(format!("code may be {} MiB at most", MAX_SOURCE >> 20)));
        }
        let text = String::from_utf8(bytes).map_err(|error| invalid(format!("save it as UTF-8 ({error})")))?;
        let code = Self::new(language, &text);
        let is_same = (code.text == text || language != Language::Shell) && path.is_file();
        Ok(Self { file: std::path::absolute(path).ok().filter(|_| !is_input), is_same, ..code })
    }

    pub(crate) fn interpreter(&self) -> &'static str {
        match self.language {
            Language::Python => "python3",
            Language::Shell => "sh",
            Language::JavaScript => "node",
        }
    }

    /// The words that come before the code's own arguments, and whether the code is to be the standard input.
    ///
    /// A file that the sandbox can read is run where it is, so that it finds its neighbours.
    pub(crate) fn command(&self, is_readable: impl Fn(&Path) -> bool) -> (Vec<OsString>, bool) {
        let (interpreter, text) = (self.interpreter(), self.text.as_str());
        if let Some(file) = self
            .file
            .as_ref()
            .and_then(|file| file.canonicalize().ok())
            .filter(|file| self.is_same && is_readable(file))
        {
            return (vec![interpreter.into(), file.into()], false);
        }
        let is_fed = text.len() + "--eval=".len() > MAX_ARGUMENT;
        let evaluated = format!("--eval={text}");
        let words: &[&str] = match (self.language, is_fed) {
            (Language::Python, false) => &["-c", text],
            (Language::Shell, false) => &["-c", "--", text, "sh"],
            (Language::JavaScript, false) if !text.is_empty() => &[&evaluated, "--", "-"],
            (Language::JavaScript, false) => &["--eval=;", "--", "-"],
            (Language::Shell, true) => &["-c", "eval \"$(cat)\"", "sh"],
            (_, true) => &["-"],
        };
        ([interpreter].iter().chain(words).map(OsString::from).collect(), is_fed)
    }
}
