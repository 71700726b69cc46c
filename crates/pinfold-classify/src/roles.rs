//! From the model's chances to each argument's role. The model knows six roles; rules make them finer.

use pinfold_policy::Capability::{self, Exec, FileWrite, MessageDelete, MessageRead, MessageSend, Network};

use crate::capabilities::family;
use crate::classification::{Argument, Language, Role};
use crate::concept::Concepts as C;
use crate::infer::RoleChances;
use crate::paths;
use crate::reading::{Parameter, Reading};

/// The roles that the model tells apart, in the order of its outputs.
pub const ROLES: [&str; 6] = ["path", "url", "command", "code", "sql", "recipient"];

/// The chance from which a role is given, if the tool has a capability that goes with it.
const LIKELY_IF_FITTING: f32 = 0.15;

/// The same if it has none.
const LIKELY: f32 = 0.5;

/// Programs that tools wrap, taking only the words that follow.
const PROGRAMS: &str = "git gh kubectl helm docker podman npm npx yarn pnpm pip uv cargo gradle mvn bazel ffmpeg \
                        aws gcloud az terraform adb curl nmap brew dotnet xcodebuild";

pub(crate) fn assign(tool: &Reading, chances: &RoleChances, capabilities: &[Capability]) -> Vec<Argument> {
    let coarse: Vec<(&Parameter, Option<&str>)> =
        chances.iter().map(|(parameter, chances)| (*parameter, likeliest(chances, capabilities))).collect();
    let with = |role| coarse.iter().filter(move |(_, found)| *found == Some(role)).map(|(parameter, _)| *parameter);
    let paths: Vec<&Parameter> = with("path").collect();
    let context = Context {
        tool,
        capabilities,
        has_command: with("command").any(|parameter| !is_arguments(parameter)),
        has_path: !paths.is_empty(),
    };

    let mut arguments = paths::assign(tool, &paths, capabilities);
    for (parameter, role) in coarse.iter().filter(|(_, role)| *role != Some("path")) {
        arguments
            .extend(context.refine(parameter, *role).map(|role| Argument { pointer: pointer(parameter, role), role }));
    }
    if with("code").next().is_some() {
        let languages = tool.parameters.iter().filter(|parameter| names_language(parameter));
        for Parameter { leaf, .. } in languages {
            arguments.retain(|argument| argument.pointer != leaf.pointer);
            arguments.push(Argument { pointer: leaf.pointer.clone(), role: Role::Language });
        }
    }
    arguments.sort_by(|a, b| a.pointer.cmp(&b.pointer));
    arguments.dedup_by(|a, b| a.pointer == b.pointer);
    arguments
}

fn likeliest(chances: &[f32], capabilities: &[Capability]) -> Option<&'static str> {
    let (role, chance) = ROLES.into_iter().zip(chances).max_by(|a, b| a.1.total_cmp(b.1))?;
    let fits = |capability: &Capability| match role {
        "path" => family(*capability) == "file",
        "url" => *capability == Network && *chance > 2.0 * LIKELY_IF_FITTING,
        "command" | "code" => *capability == Exec,
        "sql" => family(*capability) == "db",
        _ => *capability == MessageSend,
    };
    (*chance >= if capabilities.iter().any(fits) { LIKELY_IF_FITTING } else { LIKELY }).then_some(role)
}

struct Context<'c> {
    tool: &'c Reading<'c>,
    capabilities: &'c [Capability],
    has_command: bool,
    has_path: bool,
}

impl Context<'_> {
    fn refine(&self, parameter: &Parameter, role: Option<&str>) -> Option<Role> {
        Some(match role {
            _ if self.has_command && is_arguments(parameter) => Role::CommandArguments(None),
            Some("command") if is_arguments(parameter) => {
                let program = PROGRAMS.split_whitespace().find(|program| self.tool.name.has_word(program));
                program.map_or(Role::Command, |program| Role::CommandArguments(Some(program)))
            }
            Some("command") => Role::Command,
            Some("url") => Role::Url,
            Some("code") => Role::Code(self.language(parameter)),
            Some("sql") => Role::Sql,
            Some(_) => Role::Recipient,
            None => self.scope(parameter)?,
        })
    }

    fn language(&self, code: &Parameter) -> Option<Language> {
        let said = self.tool.gist() | code.concepts();
        // A Playwright or Puppeteer script drives the page from outside, with the machine's files in reach.
        let mentions = |word| self.tool.summary.has_word(word) || code.description.has_word(word);
        let drives_page = mentions("playwright") || mentions("puppeteer");
        let is_in_page = said.intersects(C::BROWSER) || self.can(Network) && (mentions("page") || mentions("tab"));
        if !self.can(Exec) || is_in_page && !drives_page && !said.intersects(C::PYTHON) {
            return Some(Language::Embedded);
        }
        if self.tool.parameters.iter().any(names_language) || mentions("powershell") || said.intersects(C::LANGUAGE) {
            return None;
        }
        match (said.contains(C::PYTHON), said.contains(C::JAVASCRIPT)) {
            (true, false) => Some(Language::Python),
            (false, true) => Some(Language::JavaScript),
            (false, false) if said.contains(C::SHELL) => Some(Language::Shell),
            _ => None,
        }
    }

    /// The roles that give a capability its scope, which an argument's name tells once the capability is known.
    fn scope(&self, parameter: &Parameter) -> Option<Role> {
        let name = &parameter.name;
        let has = |wanted| self.capabilities.iter().any(|capability| family(*capability) == wanted);
        // `table`, `table_name` and `targetTableId` name a table; `table_format` does not.
        let named = name.iter().rposition(|word| !word.concepts.intersects(C::ID | C::NAME));
        let is =
            |words: &str| named.and_then(|at| name.get(at)).is_some_and(|word| words.split(' ').any(|w| word.is(w)));
        if has("db") && is("table collection index") {
            Some(Role::Table)
        } else if has("repo") && self.can(Network) && is("owner") {
            Some(Role::RepoOwner)
        } else if has("repo") && self.can(Network) && is("repo repository") {
            Some(Role::Repo)
        } else if [MessageRead, MessageSend, MessageDelete].iter().any(|c| self.can(*c))
            && is("channel channelid chat chatid room roomid jid conversationid subreddit")
        {
            Some(Role::Recipient)
        } else {
            let is_patch = name.head().contains(C::PATCH) || self.tool.name.has(C::PATCH) && is("input");
            (is_patch && self.can(FileWrite) && !self.has_path).then_some(Role::Patch)
        }
    }

    fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

fn is_arguments(parameter: &Parameter) -> bool {
    parameter.name.head().contains(C::ARGUMENTS)
}

fn names_language(parameter: &Parameter) -> bool {
    ["language", "lang", "runtime"].iter().any(|word| parameter.name.has_word(word))
}

/// The words of one command are one value, so the pointer is to their list. `commands` holds several.
fn pointer(parameter: &Parameter, role: Role) -> String {
    let pointer = parameter.leaf.pointer.as_str();
    let is_one_command = match role {
        Role::Command => is_arguments(parameter) || !parameter.leaf.name.ends_with('s'),
        _ => matches!(role, Role::CommandArguments(_)),
    };
    pointer.strip_suffix("/*").filter(|_| is_one_command).unwrap_or(pointer).into()
}
