//! The gateway's tokens. Only a token's digest is stored, and it is random enough that this tells nothing.

use pinfold_store::{Time, digest, show_time};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Entry;
use crate::Error;

/// How every token starts.
pub const TOKEN_PREFIX: &str = "pinfold_";
const NOTE: &str = "token ";

/// What is stored of a token.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Token {
    /// What it is listed and revoked by.
    pub id: String,
    /// Whose it is. `None` is the operator.
    pub agent: Option<String>,
    /// When it was made.
    pub created: String,
}

impl Entry<'_> {
    /// Makes a token for an agent, or for the operator. Its text is given this once.
    pub fn create_token(self, agent: Option<&str>) -> Result<(String, Token), Error> {
        self.ensure_adopted()?;
        if let Some(agent) = agent.filter(|agent| agent.trim().is_empty() || !self.0.policy.lists_agent(agent)) {
            let listed = self.0.policy.agents().collect::<Vec<_>>().join(", ");
            let why = if listed.is_empty() { "is no name".to_owned() } else { format!("isn't in [agents]: {listed}") };
            return Err(Error::Input(format!("`{agent}` {why}")));
        }
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| Error::State(format!("there is no randomness: {error}")))?;
        let (text, now) = ([TOKEN_PREFIX, &digest([random])].concat(), self.0.memory.now());
        let hash = digest([&text]);
        let token =
            Token { id: hash.chars().take(10).collect(), agent: agent.map(Into::into), created: show_time(now) };
        let mut store = self.notes_of("")?;
        store.keep(&format!("{NOTE}{hash}"), &json!(token).to_string(), now, Time::MAX)?;
        self.log_token(&token, "created")?;
        Ok(store.commit().map(|()| (text, token))?)
    }

    /// The token with this text, unless it is unknown or revoked.
    pub fn find_token(self, text: &str) -> Result<Option<Token>, Error> {
        let note = self.notes_of("")?.note(&format!("{NOTE}{}", digest([text])), self.0.memory.now())?;
        Ok(note.and_then(|note| serde_json::from_str(&note).ok()))
    }

    fn stored_tokens(self) -> Result<Vec<(String, Token)>, Error> {
        let notes = self.notes_of("")?.notes(NOTE, self.0.memory.now())?.into_iter();
        Ok(notes.filter_map(|(hash, note)| Some((hash, serde_json::from_str(&note).ok()?))).collect())
    }

    /// This workspace's tokens, the oldest first.
    pub fn tokens(self) -> Result<Vec<Token>, Error> {
        let mut tokens: Vec<Token> = self.stored_tokens()?.into_iter().map(|(_, token)| token).collect();
        tokens.sort_by(|a, b| a.created.cmp(&b.created));
        Ok(tokens)
    }

    /// Revokes the token with this id or text, or all of this agent's. `None` is all of the operator's.
    pub fn revoke_tokens(self, which: Option<&str>) -> Result<Vec<Token>, Error> {
        let mut named = self.stored_tokens()?;
        named.retain(|(hash, token)| {
            token.agent.as_deref() == which || which.is_some_and(|which| token.id == which || digest([which]) == *hash)
        });
        let mut store = self.notes_of("")?;
        for (hash, token) in &named {
            store.keep(&format!("{NOTE}{hash}"), "", self.0.memory.now(), 0)?;
            self.log_token(token, "revoked")?;
        }
        Ok(store.commit().map(|()| named.into_iter().map(|(_, token)| token).collect())?)
    }

    fn log_token(self, token: &Token, status: &str) -> Result<(), Error> {
        Ok(self
            .0
            .log("token", json!({ "id": token.id, "agent": token.agent, "status": status, "by": self.0.operator() }))?)
    }
}
