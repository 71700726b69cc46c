//! The hosts, tables, repositories and recipients that a call's arguments name.

use pinfold_classify::Role;
use pinfold_policy::Capability::{self, FileRead, Network};

use super::Reading;
use crate::text;

impl Reading<'_, '_> {
    /// Hosts, tables, repositories and recipients.
    pub(super) fn names(&mut self) {
        let prose = self.texts(|role| role == Role::UrlsInText);
        let words = prose.iter().flat_map(|prose| prose.split(|c: char| c.is_whitespace() || "<>\"'(),".contains(c)));
        let in_prose: Vec<String> = words
            .filter(|word| word.contains("://"))
            .map(|url| url.trim_end_matches(['.', ';', '!']).to_owned())
            .collect();
        for url in self
            .texts(|role| role == Role::Url)
            .iter()
            .chain(&in_prose)
            .filter(|url| !url.is_empty() && !url.starts_with('/'))
        {
            self.covered.push(Network);
            self.findings.url(url, FileRead);
        }
        let owners = self.texts(|role| role == Role::RepoOwner);
        let with_owner = |name: String| match owners.first() {
            _ if name.contains('/') => name
                .trim_end_matches(".git")
                .rsplitn(3, ['/', ':'])
                .take(2)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .collect::<Vec<_>>()
                .join("/"),
            owner => format!("{}/{name}", owner.cloned().unwrap_or_else(text::unknown)),
        };
        let repositories = self.texts(|role| role == Role::Repo).into_iter().map(with_owner).collect();
        let recipients = self
            .texts(|role| role == Role::Recipient)
            .iter()
            .flat_map(|list| list.split([',', ';']).flat_map(addresses))
            .collect();
        let tables = self.texts(|role| role == Role::Table);
        for (family, names) in [("repo", repositories), ("message", recipients), ("db", tables)] {
            let names: Vec<String> = names.into_iter().filter(|name| !name.is_empty()).collect();
            let mut capabilities = self.of_family(family);
            capabilities.extend(
                (family == "message" && capabilities.is_empty() && self.tool.confidence >= 1.0)
                    .then_some(Capability::MessageSend),
            );
            for capability in capabilities.into_iter().filter(|_| !names.is_empty()) {
                names.iter().for_each(|name| self.findings.named(capability, name));
                self.covered.push(capability);
            }
        }
    }
}

/// `a@example.org`, from `A <a@example.org>`. Several with only spaces between are each one.
fn addresses(recipient: &str) -> Vec<String> {
    if recipient.matches('@').count() > 1 {
        let words = recipient.split(|c: char| c.is_whitespace() || "<>".contains(c)).filter(|word| word.contains('@'));
        return words
            .map(|word| if word.matches('@').count() > 1 { text::unknown() } else { word.to_owned() })
            .collect();
    }
    let bracketed = recipient.rsplit_once('<').and_then(|(_, rest)| rest.trim().strip_suffix('>'));
    vec![bracketed.filter(|address| address.find('@').is_some_and(|at| at > 0)).unwrap_or(recipient).trim().to_owned()]
}
