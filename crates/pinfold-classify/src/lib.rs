//! What a tool can do, and which of its arguments name what it touches, from its definition alone.
//!
//! Classifying is offline and deterministic, and no table is read before its first use. `docs/classifier.md` says
//! how it works and how well.
//!
//! This crate is internal to pinfold. The stable API is the `pinfold` crate.

#![forbid(unsafe_code)]

mod builtin;
mod classification;
mod classifier;
mod definition;
mod document;
mod table;

pub use builtin::builtin;
pub use classification::{Argument, Classification, Language, PathUse, Role};
pub use classifier::Classifier;
pub use definition::{Definition, DefinitionError};
pub use document::read_definitions;
