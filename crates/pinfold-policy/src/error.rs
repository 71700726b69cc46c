//! Errors and warnings that show the line of the policy that they are about.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

use crate::source::Place;
use crate::text::printable;

/// Why a policy can't be loaded. Its `Display` shows the offending line.
#[derive(Debug)]
pub struct PolicyError {
    message: String,
    place: Option<Place>,
}

impl PolicyError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None }
    }

    pub(crate) fn at(place: &Place, message: impl Into<String>) -> Self {
        Self { message: message.into(), place: Some(place.clone()) }
    }

    /// The cause, without the source text.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The file at fault and the line, counted from 1.
    pub fn location(&self) -> Option<(&str, usize)> {
        self.place.as_ref().map(|place| (place.source.name.as_str(), place.line()))
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render(&self.message, self.place.as_ref()))
    }
}

impl std::error::Error for PolicyError {}

/// Something in a policy that loads but is unlikely to do what its author meant.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// What is wrong and what to do.
    pub message: String,
    /// The policy file.
    pub file: Option<String>,
    /// The line, counted from 1.
    pub line: Option<usize>,
    #[serde(skip)]
    place: Option<Place>,
}

impl Warning {
    /// A warning about no line in particular.
    #[doc(hidden)]
    pub fn new(message: String) -> Self {
        Self { message, file: None, line: None, place: None }
    }

    pub(crate) fn at(place: &Place, message: String) -> Self {
        Self { message, file: Some(place.source.name.clone()), line: Some(place.line()), place: Some(place.clone()) }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&render(&self.message, self.place.as_ref()))
    }
}

fn render(message: &str, place: Option<&Place>) -> String {
    let message = printable(message);
    let Some(Place { source, span }) = place else { return message.into_owned() };
    let span = source.text.floor_char_boundary(span.start)..source.text.ceil_char_boundary(span.end);
    let snippet =
        Snippet::source(&source.text).path(printable(&source.name)).annotation(AnnotationKind::Primary.span(span));
    Renderer::plain().render(&[Level::ERROR.no_name().primary_title(message).element(snippet)])
}
