//! Reads a shell script by following it: every branch, in every state that the shell may be in by then.
//!
//! A command that might run is judged as if it does, and so is one that can never be reached.

mod brace;
mod builtins;
mod control;
mod expand;
mod simple;
mod state;
mod syntax;
mod tokens;
mod word;

use std::rc::Rc;

use brush_parser::ast::{CompoundList, FunctionDefinition};

use self::state::{Flow, State, States};
pub(crate) use self::word::unescape;
use crate::findings::{Findings, Mode};
use crate::programs::{Input, Process};
use crate::text;

struct Shell<'f, 'a> {
    findings: &'f mut Findings<'a>,
    functions: Vec<Function>,
    /// What `trap` has left to run later.
    traps: Vec<String>,
    /// The states in which `break`, `continue` and `return` left the loops and functions that are being read.
    escapes: Vec<State>,
    /// The states in which `exit` ended the shell.
    exits: States,
    loops: usize,
    calls: usize,
}

struct Function {
    definition: Rc<FunctionDefinition>,
    defined_in: State,
    /// Whether all of its calls are in this script.
    is_accounted_for: bool,
}

/// Reads a script that a new shell runs with these `$1`, `$2`…, and gives what it prints.
pub(crate) fn read(
    findings: &mut Findings<'_>,
    script: &str,
    parameters: &[String],
    process: &Process,
) -> Option<String> {
    // A name that `find` puts in could be code too, but making such a file is no easier than writing a script.
    if script.contains(text::UNKNOWN) {
        findings.anything();
    }
    let (functions, traps, escapes) = (Vec::new(), Vec::new(), Vec::new());
    let mut shell = Shell { findings, functions, traps, escapes, exits: States::default(), loops: 0, calls: 0 };
    let mut state = State::new(process);
    state.lists.insert("@".to_owned(), parameters.to_vec());
    let mut flow = shell.script(script, state);
    let output = flow.output.take();
    shell.finish(flow.all());
    output
}

/// Whether `value` holds a command in a subscript, which bash runs wherever it takes the value for a variable.
fn hides_code(value: &str) -> bool {
    value.split('[').skip(1).any(|after| {
        let subscript = after.split(']').next().unwrap_or(after);
        subscript.contains("$(") || subscript.contains('`') && after.contains(']') && !value.contains('\n')
    })
}

impl Shell<'_, '_> {
    /// Reads `script` in the current shell.
    fn script(&mut self, script: &str, state: State) -> Flow {
        let list = match syntax::parse(self.findings, script) {
            Ok(list) => list,
            Err(cause) => {
                self.unreadable(&cause);
                return Flow::either(state);
            }
        };

        let flow = self.inside(Mode::PROGRAM, |shell| shell.list(&list, state.into()));
        syntax::release(list);
        flow
    }

    /// Reads `list` in a copy of the shell, and gives what it prints.
    fn subshell(&mut self, list: &CompoundList, state: &State, input: Input) -> Option<String> {
        let mut state = state.clone();
        state.process.input = input.shared();
        self.inside(Mode::empty(), |shell| shell.list(list, state.into())).output
    }

    fn inside(&mut self, mode: Mode, read: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let Some(outer) = self.findings.enter(mode) else { return Flow::default() };
        let flow = crate::limits::with_room(0, 0, || read(self));
        self.findings.leave(outer);
        flow
    }

    fn unreadable(&mut self, cause: &str) {
        self.findings.inside(Mode::PROGRAM, |findings| {
            findings.unread(format!("The command can't be read: {cause}"));
            findings.anything();
        });
    }

    /// Reads what the script leaves for later: traps, and functions that a later call to the same shell could use.
    fn finish(&mut self, last: States) {
        let last = last.with(std::mem::take(&mut self.exits));
        for trap in std::mem::take(&mut self.traps) {
            for state in last.clone() {
                self.inside(Mode::TENTATIVE, |shell| shell.script(&trap, state));
            }
        }
        while let Some(number) = self.functions.iter().position(|function| !function.is_accounted_for) {
            let Some(state) = self.functions.get(number).map(|function| function.defined_in.clone()) else { break };
            self.inside(Mode::TENTATIVE, |shell| shell.call(number, None, state));
            self.functions.get_mut(number).into_iter().for_each(|function| function.is_accounted_for = true);
            if !self.findings.step() {
                break;
            }
        }
    }
}
