//! The command that stands in for an agent's own, and runs that in the sandbox.
//!
//! It is `pinfold hook CLIENT … --exec TOOL SESSION APPROVAL LINE`. It judges the line again before it runs it.

use std::io::Write;
use std::mem::ManuallyDrop;

use pinfold::entry::{Entry, LastFolder};
use pinfold::{Answer, Error, Guard, Input, Outcome, Output, Violation};

use super::{Client, Hook};

/// Stands for no approval. After either, this asks for the folder that the line ends in.
const NONE: &str = "-";
const TELL: &str = "+cd";
/// Around the command, these take the client's own shell to that folder.
const FOLLOW: (&str, &str) =
    ("{ pinfold_to=$(", " 3>&1 >&4 4>&-); pinfold_code=$?; } 4>&1; cd -- \"${pinfold_to:-.}\"; (exit $pinfold_code)");
/// The words that can change a shell's folder.
const MOVES: [&str; 6] = ["cd", "pushd", "popd", "source", ".", "eval"];
/// What may stand before them.
const LEADING: [&str; 11] = ["if", "then", "elif", "else", "while", "until", "do", "!", "time", "builtin", "command"];

pub(super) struct Wrapped<'a> {
    pub tool: &'a str,
    pub session: &'a str,
    /// What the client's user is asked. The command runs only if they say yes.
    pub approval: Option<&'a str>,
    pub line: &'a str,
}

/// One word for a POSIX shell, without backslashes, which keep Codex from matching its rule. Codex's model can choose
/// PowerShell, to which a curly quote ends a string too.
fn quote(word: &str) -> String {
    if !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./+=:@".contains(c))
        && !word.starts_with('=')
    {
        return word.to_owned();
    }
    let quotes = ['\'', '‘', '’', '‚', '‛'];
    let inner: String =
        word.chars().map(|c| if quotes.contains(&c) { format!("'\"{c}\"'") } else { c.into() }).collect();
    format!("'{inner}'")
}

pub(crate) fn join(words: &[String]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// Whether the line may end in another folder.
fn may_move(line: &str) -> bool {
    let is_program = |word: &&str| !word.contains('=') && !LEADING.contains(word);
    let mut commands = line.split([';', '&', '|', '\n', '{', '(', ')']);
    commands.any(|command| command.split_whitespace().find(is_program).is_some_and(|program| MOVES.contains(&program)))
}

impl Wrapped<'_> {
    /// `words` start the hook.
    pub(super) fn command(&self, mut words: Vec<String>, client: Client, guard: &Guard) -> Result<String, Error> {
        if client == Client::Codex {
            Entry(guard).announce(self.line)?;
        }
        // The others start each command afresh.
        let tells = matches!(client, Client::ClaudeCode | Client::Cursor) && may_move(self.line);
        let approval = [self.approval.unwrap_or(NONE), if tells { TELL } else { "" }].concat();
        words.extend(["--exec", self.tool, self.session, &approval, self.line].map(str::to_owned));
        let command = if tells { [FOLLOW.0, &join(&words), FOLLOW.1].concat() } else { join(&words) };
        match command.contains('\0') {
            true => Err(Error::Input("a command can't hold a NUL byte".to_owned())),
            false => Ok(command),
        }
    }
}

/// The line in `command`, if all of that is what [`Wrapped::command`] makes. Also says whether it claims no approval.
pub(super) fn unwrap(words: &[String], command: &str) -> Option<(String, bool)> {
    let inner = command.strip_prefix(FOLLOW.0).and_then(|rest| rest.strip_suffix(FOLLOW.1)).unwrap_or(command);
    let given = shlex::split(inner).filter(|given| join(given) == inner)?;
    let [flag, _, _, approval, line] = given.strip_prefix(words)? else { return None };
    (flag == "--exec").then(|| (line.clone(), approval.starts_with(NONE)))
}

impl Hook {
    /// Runs what follows `--exec`. `hear` is told of each violation.
    pub fn exec(&self, words: &[String], hear: fn(&Violation)) -> Result<Outcome, Error> {
        let [tool, session, approval, line] = words else {
            return Err(Error::Input("--exec takes what the hook has put after it, and nothing more".to_owned()));
        };
        // The process exits next, which frees it faster.
        let guard = ManuallyDrop::new(self.builder().session(session).build()?);
        let (entry, last) = (Entry(&guard), approval.ends_with(TELL).then(LastFolder::default));
        // Codex lets this command out of its sandbox in every project, whoever has written it.
        if self.client == Client::Codex && !entry.was_announced(line)? {
            return Err(Error::Input("no hook has seen this command, so it isn't run".to_owned()));
        }
        if self.client == Client::ClaudeCode && !approval.starts_with(NONE) {
            entry.answer_if_waiting(approval.trim_end_matches(TELL), Answer::Once)?;
        }
        let run = entry.shell(line, last.as_ref())?.tool(tool).input(Input::Inherit).output(Output::Inherit);
        let outcome = guard.run(run.forward_signals().on_violation(hear))?;
        // A folder of the sandbox's own is gone.
        if let Some(folder) = last.as_ref().and_then(LastFolder::get).filter(|folder| folder.is_dir()) {
            let told = std::fs::File::options().write(true).open("/dev/fd/3");
            told.and_then(|mut told| told.write_all(folder.as_os_str().as_encoded_bytes())).ok();
        }
        Ok(outcome)
    }
}
