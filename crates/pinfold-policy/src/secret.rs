//! A regular expression for a secret, which can be matched as text arrives.

use std::sync::Arc;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::util::syntax;
use regex_automata::{MatchKind, nfa::thompson};

/// Matches bytes. Its classes, and ignoring case, are ASCII's.
#[derive(Clone, Debug)]
pub struct SecretPattern(Arc<DFA>);

impl SecretPattern {
    /// Compiles `text`, or says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        let syntax = syntax::Config::new().unicode(false).utf8(false);
        let invalid = |cause: &dyn std::fmt::Display| {
            format!(
                "this isn't a regular expression that pinfold takes: {}",
                cause.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
            )
        };
        let tree = syntax::parse_with(text, &syntax).map_err(|error| invalid(&error))?;
        if tree.properties().minimum_len() == Some(0) {
            return Err("this matches empty text, so everything would be a secret".to_owned());
        }
        let config = thompson::Config::new()
            .utf8(false)
            .nfa_size_limit(Some(1 << 20))
            .which_captures(thompson::WhichCaptures::None);
        let automaton =
            thompson::Compiler::new().configure(config).build_from_hir(&tree).map_err(|error| invalid(&error))?;
        // The longest match, so that none of a secret is left.
        let built = DFA::builder().configure(DFA::config().match_kind(MatchKind::All)).build_from_nfa(automaton);
        built.map(|dfa| Self(dfa.into())).map_err(|error| invalid(&error))
    }

    /// The automaton.
    pub fn dfa(&self) -> &DFA {
        &self.0
    }
}
