//! Turns the audit log into a short policy that allows what has been done, and little else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pinfold_policy::{Caller, Capability, Effect, Objection, Target, Verdict, printable, shorten};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::guard::Guard;

/// From this many paths in a folder on, the folder is allowed instead.
const MANY: usize = 3;
/// From this many folders at the top on, the workspace is.
const MOST: usize = 8;
/// Programs whose first word says what they do.
const WITH_SUBCOMMANDS: &str = "git gh npm pnpm yarn cargo go pip pip3 uv poetry docker kubectl helm terraform";

/// A policy that is made from the log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Suggestion {
    /// How many calls it rests on.
    pub calls: u64,
    /// The text of a `pinfold.toml`.
    pub policy: String,
}

#[derive(Default)]
struct Needs {
    calls: u64,
    /// Calls of programs whose own effects nobody saw.
    blind: u64,
    effects: BTreeSet<String>,
    trees: BTreeSet<String>,
}

impl Needs {
    fn add(&mut self, record: &Value) {
        let list = |name| {
            record
                .get(name)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .map(str::to_owned)
        };
        if record.get("verdict").is_some_and(|verdict| verdict == "allow") {
            self.calls += 1;
            self.blind += u64::from(record.get("opaque").is_some());
            self.effects.extend(list("effects").filter(|effect| list("possible").all(|possible| possible != *effect)));
            self.trees.extend(list("trees"));
        } else if record.get("witnessed").is_some() {
            self.blind = self.blind.saturating_sub(u64::from(record.get("opaque").is_some()));
            self.trees.extend(list("seen").filter_map(|effect| Some(effect.strip_suffix("/**")?.to_owned())));
            self.effects.extend(list("seen").map(|effect| effect.trim_end_matches("/**").to_owned()));
        }
    }
}

impl Guard {
    /// Proposes a policy for the calls that have run in this workspace, or for one agent's. Nothing is changed.
    ///
    /// What the present policy denies by a rule stays denied.
    pub fn suggest(&self, agent: Option<&str>) -> Result<Suggestion, Error> {
        let mut needs = Needs::default();
        for record in self.records()? {
            let record = record?;
            if agent.is_none_or(|agent| record.get("agent").is_some_and(|its| its == agent)) {
                needs.add(&record);
            }
        }
        let judge = self.policy.judge(Caller::agent(agent.unwrap_or(&self.agent)));
        let (mut rules, mut left_out, mut files) =
            (BTreeSet::new(), BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for text in &needs.effects {
            let Ok(effect) = Effect::parse(text, self.workspace(), self.policy.machine()) else { continue };
            let is_denied =
                judge.objection_to(&effect) >= Some(Objection::Blanket) && judge.verdict(&effect) == Verdict::Deny;
            let is_in = |path: &Path, folder: &str| path.starts_with(self.workspace().join(folder));
            let is_setting = |path: &Path| {
                self.policy
                    .machine()
                    .home
                    .as_ref()
                    .and_then(|home| path.strip_prefix(home).ok())
                    .is_some_and(|rest| rest.to_string_lossy().starts_with('.'))
            };
            match &effect.target {
                _ if judge.is_baseline(&effect) => {}
                _ if is_denied => left_out.extend([text]),
                Target::File(path) if is_in(path.as_path(), ".git") => {
                    rules.extend(Some(quoted(if effect.capability == Capability::FileRead {
                        "repo.read:local"
                    } else {
                        "repo.write:local"
                    })))
                }
                Target::File(path) if is_setting(path.as_path()) && !is_in(path.as_path(), "") => {
                    left_out.extend([text])
                }
                Target::File(path)
                    if effect.capability == Capability::FileRead
                        && self.is_only_listed(path.as_path(), text, &needs) =>
                {
                    let folder = self.scope(path.as_path());
                    rules.insert(format!(
                        "{{ on = {}, except = [{}] }}",
                        quoted(&format!("file.read:{folder}")),
                        quoted(&format!("{}/*", folder.trim_end_matches('/')))
                    ));
                }
                Target::File(path) => files.entry(effect.capability).or_default().extend([path.as_path().to_owned()]),
                Target::Command(command) => rules.extend(command_rule(&command.words())),
                // To allow these would allow every file or command.
                Target::Unseen
                    if effect.capability == Capability::Exec || effect.capability.name().starts_with("file") =>
                {
                    left_out.extend([text])
                }
                _ if text.starts_with("python") => {}
                _ => rules.extend(Some(quoted(&if effect.capability == Capability::Network {
                    text.replace('*', "[*]")
                } else {
                    literal(text)
                }))),
            }
        }
        let scopes: BTreeMap<_, _> =
            files.iter().map(|(capability, paths)| (*capability, self.folders(paths, *capability))).collect();
        if scopes.get(&Capability::FileRead).is_some_and(|all| all.contains(self.workspace())) {
            rules.retain(|rule| !rule.starts_with("{ on = \"file.read:.\""));
        }
        for (capability, path) in
            scopes.iter().flat_map(|(capability, all)| all.iter().map(move |path| (capability, path)))
        {
            let is_whole = scopes.values().filter(|all| all.contains(path)).count() == 3;
            rules.insert(quoted(&format!(
                "{}:{}",
                if is_whole { "file" } else { capability.name() },
                self.scope(path)
            )));
        }
        Ok(Suggestion { calls: needs.calls, policy: self.render(&needs, &rules, &left_out) })
    }

    /// A rule on such a folder would open far more than was used.
    fn is_only_listed(&self, path: &Path, effect: &str, needs: &Needs) -> bool {
        path.is_dir()
            && !needs.trees.contains(effect)
            && (path == self.workspace() || !path.starts_with(self.workspace()))
    }

    /// A few paths that cover `paths`.
    fn folders(&self, paths: &BTreeSet<PathBuf>, capability: Capability) -> BTreeSet<PathBuf> {
        let workspace = self.workspace();
        let mut groups = BTreeMap::<PathBuf, Vec<&Path>>::new();
        for path in paths {
            let top = path.strip_prefix(workspace).map(|rest| workspace.iter().chain(rest.iter().take(1)).collect());
            let is_wide = |folder: &&Path| {
                folder.iter().count() <= 2
                    || workspace.starts_with(folder)
                    || self.policy.machine().home.as_deref() == Some(*folder)
            };
            groups
                .entry(
                    top.unwrap_or_else(|_| path.parent().filter(|folder| !is_wide(folder)).unwrap_or(path).to_owned()),
                )
                .or_default()
                .push(path);
        }
        let mut chosen = BTreeSet::new();
        for (top, paths) in &groups {
            // The next file to be written will have another name.
            let is_new_name = capability != Capability::FileRead && top.starts_with(workspace);
            let above = paths.iter().take(1).flat_map(|path| path.ancestors()).filter(|above| above.starts_with(top));
            let shared = above
                .filter(|above| paths.iter().all(|path| path.starts_with(above)))
                .find(|above| above.is_dir() || above == top);
            match shared.filter(|_| paths.len() >= MANY || is_new_name) {
                Some(folder) => chosen.extend(Some(folder.to_owned())),
                None => chosen.extend(paths.iter().map(|path| path.to_path_buf())),
            }
        }
        chosen.extend(
            (groups.keys().filter(|top| top.starts_with(workspace)).count() >= MOST).then(|| workspace.to_owned()),
        );
        chosen.iter().filter(|path| !path.ancestors().skip(1).any(|above| chosen.contains(above))).cloned().collect()
    }

    fn scope(&self, path: &Path) -> String {
        let text = literal(&shorten(path, self.workspace()).to_string_lossy());
        if text.starts_with('~') { format!("./{text}") } else { text }
    }

    fn render(&self, needs: &Needs, rules: &BTreeSet<String>, left_out: &BTreeSet<&String>) -> String {
        let list = |name: &str, items: &BTreeSet<String>| {
            format!("\n{name} = [\n{}]\n", items.iter().map(|item| format!("  {item},\n")).collect::<String>())
        };
        let mut text = format!(
            "# From {} calls in the audit log. Read it before you use it. It has no roles, limits or settings.\n",
            needs.calls
        );
        if needs.blind > 0 {
            text += &format!(
                "# {} of them started a program whose own files and hosts weren't seen. `mode = \"observe\"` shows those of `pinfold run`.\n",
                needs.blind
            );
        }
        text += "version = 1\nextends = [\"preset:secrets\"]\ndefault = \"deny\"\n";
        text += &list("allow", rules);
        let denies: BTreeSet<String> = self.policy.own_denies().map(str::to_owned).collect();
        text += &if denies.is_empty() { String::new() } else { list("deny", &denies) };
        if !left_out.is_empty() {
            text += "\n# Left out, as denied by a rule, unseen, or a setting or cache in the home folder:\n";
            text.extend(left_out.iter().take(20).map(|effect| format!("#   {}\n", printable(effect))));
            text +=
                &left_out.len().checked_sub(21).map(|more| format!("#   and {} more\n", more + 1)).unwrap_or_default();
        }
        text
    }
}

fn command_rule(words: &[String]) -> Option<String> {
    let is_plain =
        |word: &&String| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "./_+-".contains(c));
    let program = words.first().filter(is_plain)?;
    let subcommand = words
        .get(1)
        .filter(is_plain)
        .filter(|word| !word.starts_with('-') && WITH_SUBCOMMANDS.split(' ').any(|known| known == program));
    Some(quoted(&subcommand.iter().fold(format!("exec:{program}"), |rule, word| format!("{rule} {word}"))))
}

/// An agent's text, so that no character of it is a wildcard.
fn literal(text: &str) -> String {
    // No rule can spell these out.
    let text = text.chars().map(|c| {
        if c.is_control() || c == '\\' {
            "?".to_owned()
        } else if "*?[]{}".contains(c) {
            format!("[{c}]")
        } else {
            c.into()
        }
    });
    text.collect()
}

fn quoted(text: &str) -> String {
    let escaped = |c: char| {
        if c == '"' || c == '\\' {
            format!("\\{c}")
        } else if printable(&c.to_string()).chars().ne([c]) {
            format!("\\U{:08x}", u32::from(c))
        } else {
            c.into()
        }
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}
