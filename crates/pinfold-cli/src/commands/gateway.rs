//! `serve` and `token`.

use pinfold::entry::{self, Entry};
use pinfold::printable;
use pinfold_gateway::serve::{self, TOKEN_TIME};
use serde_json::json;

use super::Exit;
use crate::arguments::{Options, Serve, Token};
use crate::print;

pub(super) fn serve(options: &Options, asked: &Serve) -> Exit {
    let announce = |address| {
        let url = format!("http://{address}");
        print::result(options.json, &json!({ "url": url }), format_args!("pinfold is serving at {url}")).ok();
    };
    serve::serve(options.builder(), serve::Options { listen: asked.listen, hosts: asked.host.clone() }, announce)?;
    Ok(0)
}

fn describe(token: &entry::Token) -> String {
    format!("{}  {}  {}", token.id, token.created, token.agent.as_deref().map_or("(operator)".into(), printable))
}

pub(super) fn token(options: &Options, asked: &Token) -> Exit {
    let guard = options.builder().build()?;
    match asked {
        Token::Create { name, .. } => {
            let (text, token) = Entry(&guard).create_token(name.as_deref())?;
            print::result(options.json, &json!({ "token": text, "id": token.id, "agent": token.agent }), &text)?;
        }
        Token::List => {
            Entry(&guard).tokens()?.iter().try_for_each(|token| print::result(options.json, token, describe(token)))?;
        }
        Token::Revoke { which, .. } => {
            let revoked = Entry(&guard).revoke_tokens(which.as_deref().map(str::trim))?;
            if revoked.is_empty() {
                return Err("there is no such token; `pinfold token list` shows those that there are".into());
            }
            // Then no gateway still takes it.
            std::thread::sleep(TOKEN_TIME);
            revoked
                .iter()
                .try_for_each(|it| print::result(options.json, it, format_args!("Revoked {}", describe(it))))?;
        }
    }
    Ok(0)
}
