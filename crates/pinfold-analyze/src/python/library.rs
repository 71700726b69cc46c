//! Reads the table of Python's modules and functions.

use std::collections::HashMap;
use std::sync::LazyLock;

static ENTRIES: LazyLock<HashMap<&'static str, &'static str>> = LazyLock::new(|| {
    let lines = include_str!("library.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(':'));
    lines.flat_map(|(names, body)| names.split(' ').map(move |name| (name, body.trim()))).collect()
});

/// The built-in names that only compute. So do the exceptions, which start with a capital.
const PLAIN_BUILTINS: &str = "abs aiter all anext any ascii bin bool bytearray bytes callable chr classmethod complex dict \
    dir divmod enumerate exit filter float format frozenset hasattr hash hex id input int isinstance issubclass iter len list \
    map max memoryview min next object oct ord pow print property quit range repr reversed round set slice sorted \
    staticmethod str sum super tuple type zip __name__ __file__ __doc__ __debug__";

/// What the table says of a dotted name, or else of the nearest name above it. `true` if it is of the name itself.
pub(super) fn entry(name: &str) -> Option<(&'static str, bool)> {
    prefixes(name).rev().find_map(|prefix| Some((*ENTRIES.get(prefix)?, prefix == name)))
}

/// What a method does, in code that imports `module`.
pub(super) fn method(module: &str, name: &str) -> Option<&'static str> {
    ENTRIES.get(format!("{module}>.{name}").as_str()).copied()
}

pub(super) fn is_plain_builtin(name: &str) -> bool {
    let is_exception = ["Error", "Exception", "Warning", "Exit", "Interrupt", "Iteration", "Implemented"]
        .iter()
        .any(|end| name.ends_with(end));
    crate::text::is_among(name, PLAIN_BUILTINS) || is_exception
}

/// `os`, then `os.path`, then `os.path.join`.
pub(super) fn prefixes(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.match_indices('.').filter_map(|(at, _)| name.get(..at)).chain([name])
}
