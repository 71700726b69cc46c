//! The effects of one call, by its entry in the table.

use pinfold_policy::Capability::{self, FileDelete, FileRead, FileWrite, Network};
use ruff_python_ast::{Expr, ExprCall};

use super::Reader;
use super::values::{Value, combinations, unknown};
use crate::files::{self, Selection};
use crate::programs::{self, Input, Language, Process, Rank};
use crate::{network, sql, text};

/// A call, or just a mention of its function, which could then be called with anything.
#[derive(Clone, Copy)]
pub(super) struct Site<'p> {
    pub call: Option<&'p ExprCall>,
    /// What a method is called on.
    pub owner: Option<&'p Expr>,
}

impl<'p> Reader<'_, '_, 'p> {
    pub(super) fn apply(&mut self, name: &str, entry: &str, site: Site<'p>) {
        for item in entry.split_ascii_whitespace() {
            match item.split_once('=') {
                Some(("program", words)) => self.as_program(words, site),
                Some((role, place)) => {
                    self.argument(place, site).iter().for_each(|value| self.use_as(role, value, site))
                }
                None => match item.trim_start_matches('+') {
                    "anything" => self.findings.anything(),
                    "hidden" => self.findings.hidden(),
                    "opaque" => self.findings.opaque(name),
                    // One that is made with a proxy or a base URL, or that isn't seen being made.
                    "object"
                        if site.call.is_none_or(|call| {
                            call.arguments
                                .keywords
                                .iter()
                                .any(|given| given.arg.as_ref().is_none_or(|name| name.as_str() != "timeout"))
                        }) =>
                    {
                        self.findings.unseen(Network);
                    }
                    capability => capability
                        .parse()
                        .into_iter()
                        .for_each(|capability: Capability| self.findings.unseen(capability)),
                },
            }
        }
    }

    /// A function that the table doesn't list, whose name says that it uses files. Its arguments may give those away.
    pub(super) fn guess(&mut self, name: &str, call: Option<&'p ExprCall>) {
        let name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
        let has = |parts: &str| parts.split(' ').any(|part| name.contains(part));
        let Some(call) =
            call.filter(|_| has("read load open save write dump export store copy file to_") && !has("loads dumps"))
        else {
            return;
        };
        // What a file object is given to write is no path.
        let given = call
            .arguments
            .args
            .iter()
            .take(usize::from(!name.starts_with("write")))
            .chain(call.arguments.keywords.iter().map(|given| &given.value));
        for value in given.flat_map(|argument| self.values(argument)).collect::<Vec<_>>() {
            let used = if has("save write dump export to_") { FileWrite } else { FileRead };
            self.findings.evidence(used, self.process.folder.as_deref(), &value.text());
        }
    }

    /// The values of `self`, or of `POSITION/KEYWORD[=DEFAULT]`. None if the call leaves it out.
    fn argument(&mut self, place: &str, site: Site<'p>) -> Vec<Value> {
        if place == "self" {
            return site.owner.map_or_else(unknown, |owner| self.values(owner));
        }
        let (place, default) = place.split_once('=').map_or((place, None), |(place, default)| (place, Some(default)));
        let (Some(call), Some((position, keyword))) = (site.call, place.split_once('/')) else { return unknown() };
        let position = position.parse().unwrap_or(usize::MAX);
        let arguments = &call.arguments;
        // Libraries differ on the keyword for their first argument.
        let is_path = |name: &str| {
            ["path", "file", "url", "name", "fp", "io", "buf", "writer", "command", "dir"]
                .iter()
                .any(|part| name.contains(part))
                && !name.ends_with("names")
                && !name.contains("ion")
        };
        let may_be_given = arguments.args.iter().any(Expr::is_starred_expr)
            || arguments
                .keywords
                .iter()
                .any(|given| given.arg.as_ref().is_none_or(|name| position == 0 && is_path(name)));
        match arguments.find_argument_value(keyword, position) {
            Some(Expr::NoneLiteral(_)) => Vec::new(),
            Some(value) => self.values(value),
            None if may_be_given => unknown(),
            None => default.map(|default| Value::Text(default.to_owned())).into_iter().collect(),
        }
    }

    fn has_keyword(site: Site<'_>, names: &str) -> bool {
        let mut keywords = site.call.iter().flat_map(|call| call.arguments.keywords.iter());
        keywords.any(|given| given.arg.as_ref().is_none_or(|name| text::is_among(name, names)))
    }

    /// The process, in each folder that the code may be in.
    fn processes(&self) -> Vec<Process> {
        self.folders.iter().map(|folder| Process { folder: folder.clone(), ..self.process.clone() }).collect()
    }

    fn path(&mut self, capability: Capability, path: &str, tree: Option<&Selection>) {
        for folder in self.folders.clone() {
            self.findings.path(capability, folder.as_deref(), path, tree);
        }
    }

    fn use_as(&mut self, role: &str, value: &Value, site: Site<'p>) {
        let is_stream = matches!(value, Value::Name(name) if name.starts_with("sys.std")) || *value == Value::Stream;
        let text =
            if Self::has_keyword(site, "dir_fd root_dir opener proxies proxy") && role != "command" && role != "url" {
                text::unknown()
            } else {
                value.text()
            };
        match role {
            _ if is_stream => {}
            "source" | "write" if text.contains("://") => {
                self.findings.url(&text, if role == "write" { FileWrite } else { FileRead })
            }
            "read" => self.path(FileRead, &text, None),
            "source" => self.path(FileRead, &text, Some(&Selection::default())),
            "unpack" => self.path(FileWrite, &text, Some(&Selection { is_uncertain: true, ..Selection::default() })),
            "make"
                if self
                    .folders
                    .iter()
                    .all(|folder| files::locate(folder.as_deref(), &text).is_some_and(|path| path.is_dir())) => {}
            "write" | "make" => self.path(FileWrite, &text, None),
            "delete" => self.path(FileDelete, &text, None),
            "maybe" => self.findings.evidence(FileRead, self.process.folder.as_deref(), &text),
            "names" => self.path(FileRead, &text, Some(&Selection { is_names_only: true, ..Selection::default() })),
            "glob" => {
                let owners = site.owner.map_or_else(|| vec![Value::Text(".".to_owned())], |owner| self.values(owner));
                let start = files::split_glob(&text).map_or(text.as_str(), |(start, _)| start);
                owners.iter().for_each(|owner| {
                    self.path(FileRead, &std::path::Path::new(&owner.text()).join(start).to_string_lossy(), None)
                });
            }
            "open" => {
                for mode in self
                    .argument(if site.owner.is_some() { "0/mode=r" } else { "1/mode=r" }, site)
                    .iter()
                    .map(Value::text)
                {
                    let letters = mode.split([':', '|']).next().unwrap_or_default();
                    let uses = [(FileRead, "r+"), (FileWrite, "wax+")]
                        .into_iter()
                        .filter(|(_, its)| letters.contains(|c| its.contains(c) || text::is_hole(c)));
                    uses.for_each(|(capability, _)| self.path(capability, &text, None));
                }
            }
            "database" => self.databases.extend(sql::database_file(&text).map(str::to_owned)),
            "folder" => {}
            "url" => {
                self.findings.url(&text, FileRead);
                if site.call.is_some_and(|call| {
                    ["proxies", "proxy"].iter().any(|name| call.arguments.find_keyword(name).is_some())
                }) {
                    self.findings.unseen(Network);
                }
            }
            "address" => match value {
                Value::List(parts) => combinations(parts)
                    .iter()
                    .for_each(|parts| self.findings.contact(network::endpoint(&parts.join(":")))),
                _ => self.findings.contact(None),
            },
            "sql" if text::is_known(&text) => drop(sql::read(self.findings, &text, self.process)),
            "sql" => sql::unseen(self.findings),
            "python" | "shell" => {
                let language = if role == "shell" { Language::Shell } else { Language::Python };
                self.processes()
                    .iter()
                    .for_each(|process| drop(programs::run_code(self.findings, &text, language, process)));
                // The code could use this module's names, and change them.
                if role == "python" && text.contains(|c: char| c.is_alphabetic()) {
                    self.findings.opaque("exec");
                }
            }
            "command" => self.command(value, site),
            "import" if text::is_known(&text) => self.import(&text),
            "attribute" => {
                let is_module = self
                    .argument("0/object", site)
                    .iter()
                    .any(|owner| matches!(owner, Value::Name(_) | Value::Path(_)));
                if is_module || !text::is_known(&text) || text.starts_with('_') || self.method(&text).is_some() {
                    self.findings.anything();
                }
            }
            _ => self.findings.anything(),
        }
    }

    /// `subprocess.run` and its like.
    fn command(&mut self, command: &Value, site: Site<'p>) {
        let shell = site.call.and_then(|call| call.arguments.find_keyword("shell")).map(|shell| &shell.value);
        let uses_shell = shell.is_some_and(|shell| !matches!(shell, Expr::BooleanLiteral(literal) if !literal.value));
        if Self::has_keyword(site, "executable preexec_fn")
            || site.call.is_some_and(|call| call.arguments.args.len() > 1)
        {
            self.findings.anything();
        } else if Self::has_keyword(site, "env") {
            self.findings.opaque("a program with an environment of its own");
        }
        let input = if Self::has_keyword(site, "input stdin") { Input::unknown() } else { Input::Inherited };
        let commands = if let Value::List(words) = command { combinations(words) } else { vec![vec![command.text()]] };
        for (process, folder) in self
            .processes()
            .iter()
            .flat_map(|process| self.argument("9/cwd=.", site).into_iter().map(move |folder| (process, folder)))
            .collect::<Vec<_>>()
        {
            let folder = if folder.text() == "." {
                process.folder.clone()
            } else {
                files::locate(process.folder.as_deref(), &folder.text())
            };
            let process = Process { folder, input: input.clone(), ..process.clone() };
            for words in &commands {
                match words.first().filter(|_| uses_shell) {
                    Some(script) => programs::run_code(self.findings, script, Language::Shell, &process),
                    None => programs::run(self.findings, words, &process, Rank::Main),
                };
            }
        }
    }

    /// A function that does to its paths what a program in the table does.
    fn as_program(&mut self, words: &str, site: Site<'p>) {
        let words: Vec<&str> = words.split(',').collect();
        // `str.replace` takes two arguments, and a table's `rename` takes keywords.
        if site.owner.is_some()
            && site
                .call
                .is_some_and(|call| call.arguments.args.len() != 1 && call.arguments.find_keyword("target").is_none())
        {
            return;
        }
        let is_table = self.names.modules.iter().any(|module| text::is_among(module, "pandas polars"));
        if site
            .owner
            .is_some_and(|owner| is_table && !self.values(owner).iter().any(|owner| matches!(owner, Value::Path(_))))
        {
            return;
        }
        let places: &[&str] = match (words.first(), site.owner) {
            (Some(&"rm"), _) => &["0/path"],
            (_, Some(_)) => &["self", "0/target"],
            _ => &["0/src", "1/dst"],
        };
        let paths: Vec<Vec<Value>> = places.iter().map(|place| self.argument(place, site)).collect();
        for (process, paths) in self
            .processes()
            .iter()
            .flat_map(|process| combinations(&paths).into_iter().map(move |paths| (process, paths)))
        {
            let words: Vec<String> = words.iter().chain(&["--"]).map(|word| (*word).to_owned()).chain(paths).collect();
            programs::imitate(self.findings, &words, process);
        }
    }
}
