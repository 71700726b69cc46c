//! Lists, pipelines, branches, loops and functions.

use std::rc::Rc;

use brush_parser::ast::{
    AndOr, AndOrList, CaseClauseCommand, Command, CompoundCommand, CompoundList, ExtendedTestExpr, ForClauseCommand,
    IfClauseCommand, Pipeline, RedirectList, SeparatorOperator,
};

use super::state::{Flow, State, States};
use super::word::Within;
use super::{Function, Shell, hides_code};
use crate::findings::{Findings, Mode};
use crate::programs::{self, Input};
use crate::text;

impl Shell<'_, '_> {
    pub(super) fn list(&mut self, list: &CompoundList, states: States) -> Flow {
        let (mut flow, mut last) = (Flow::either(states.clone()), states);
        for item in &list.0 {
            let reached = flow.all();
            last = if reached.is_empty() { last } else { reached.clone() };
            flow = self.reaching(reached.clone(), &last, |shell, states| shell.and_or(&item.0, states));
            if matches!(item.1, SeparatorOperator::Async) {
                flow = Flow::either(reached);
            }
        }
        flow.output.take_if(|_| list.0.len() != 1);
        flow
    }

    /// Reads in `states`. If there are none it reads all the same, in `instead`, and nothing comes of that.
    fn reaching(&mut self, states: States, instead: &States, read: impl FnOnce(&mut Self, States) -> Flow) -> Flow {
        if !states.is_empty() {
            return read(self, states);
        }
        self.inside(Mode::TENTATIVE, |shell| read(shell, instead.clone()));
        Flow::default()
    }

    fn and_or(&mut self, list: &AndOrList, states: States) -> Flow {
        if list.additional.is_empty() {
            return self.pipeline(&list.first, states);
        }
        let is_guarded = list.additional.iter().any(|next| matches!(next, AndOr::Or(_))) || is_test(&list.first);
        self.inside(if is_guarded { Mode::TENTATIVE } else { Mode::empty() }, |shell| {
            let mut flow = shell.pipeline(&list.first, states.clone());
            for next in &list.additional {
                let (pipeline, going_on, passed) = match next {
                    AndOr::And(pipeline) => (pipeline, flow.ok, Flow { failed: flow.failed, ..Flow::default() }),
                    AndOr::Or(pipeline) => (pipeline, flow.failed, Flow { ok: flow.ok, ..Flow::default() }),
                };
                flow = passed.or(shell.reaching(going_on, &states, |shell, states| shell.pipeline(pipeline, states)));
            }
            flow
        })
    }

    fn pipeline(&mut self, pipeline: &Pipeline, states: States) -> Flow {
        let flows = states.into_iter().map(|state| {
            let [first, rest @ ..] = pipeline.seq.as_slice() else { return Flow::either(state) };
            let mut flow = self.command(first, state.clone(), state.process.input.clone());
            for command in rest {
                flow = self.command(command, state.clone(), Input::Text(flow.output.unwrap_or_else(text::unknown)));
            }
            // zsh runs the last command in the shell itself.
            let output = flow.output.take();
            Flow { output, ..if rest.is_empty() { flow } else { Flow::either(flow.all().with([state])) } }
        });
        let flow = flows.reduce(Flow::or).unwrap_or_default();
        if pipeline.bang { Flow { ok: flow.failed, failed: flow.ok, ..flow } } else { flow }
    }

    fn command(&mut self, command: &Command, mut state: State, input: Input) -> Flow {
        if !self.findings.step() || !self.findings.spend(state.weight()) {
            return Flow::default();
        }
        match command {
            Command::Simple(simple) => self.simple(simple, state, input),
            Command::Compound(compound, redirects) => self.redirected(compound, redirects.as_ref(), state, input),
            Command::Function(definition) => {
                state.functions.insert(definition.fname.value.clone(), Some(self.functions.len()));
                let definition = Rc::new(definition.clone());
                self.functions.push(Function { definition, defined_in: state.clone(), is_accounted_for: false });
                Flow::either(state)
            }
            Command::ExtendedTest(test, redirects) => {
                redirects
                    .iter()
                    .flat_map(|list| &list.0)
                    .for_each(|redirect| drop(self.redirect(redirect, &mut state)));
                self.test(&test.expr, &mut state);
                Flow::either(state)
            }
        }
    }

    fn redirected(
        &mut self,
        body: &CompoundCommand,
        redirects: Option<&RedirectList>,
        mut state: State,
        mut input: Input,
    ) -> Flow {
        let (before, redirects) = (state.clone(), redirects.map_or(&[][..], |list| &list.0));
        for redirect in redirects {
            input = self.redirect(redirect, &mut state).unwrap_or(input);
        }
        state.process.input = input.shared();
        let is_changed = state.process.input != before.process.input;
        let flow = self.inside(Mode::empty(), |shell| shell.compound(body, state));
        let restore = |states: States| states.map(|state| state.process.input = before.process.input.clone());
        let flow = if is_changed { Flow { ok: restore(flow.ok), failed: restore(flow.failed), ..flow } } else { flow };
        // A redirection that fails keeps the body from running.
        if redirects.is_empty() { flow } else { flow.or(Flow { failed: before.into(), ..Flow::default() }) }
    }

    fn compound(&mut self, command: &CompoundCommand, mut state: State) -> Flow {
        match command {
            CompoundCommand::BraceGroup(group) => self.list(&group.list, state.into()),
            CompoundCommand::Subshell(subshell) => {
                let output = self.subshell(&subshell.list, &state, state.process.input.clone());
                Flow { output, ..Flow::either(state) }
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.command(&coprocess.body, state.clone(), Input::unknown());
                Flow::either(state)
            }
            CompoundCommand::Arithmetic(arithmetic) => {
                let expression = &arithmetic.expr.value;
                // To dash, and to bash if it isn't arithmetic, `((a b))` is a subshell in a subshell.
                if !is_surely_arithmetic(expression, self.findings) {
                    self.script(expression, state.clone());
                }
                self.arithmetic(expression, &mut state);
                Flow::either(state)
            }
            CompoundCommand::IfClause(clause) => self.inside(Mode::TENTATIVE, |shell| shell.branches(clause, state)),
            CompoundCommand::CaseClause(clause) => self.inside(Mode::TENTATIVE, |shell| shell.cases(clause, state)),
            CompoundCommand::ForClause(clause) => self.each(clause, state),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.repeat(state.into(), |shell, states| {
                    let tested = shell.list(&clause.0, states).all();
                    shell.list(&clause.1.list, tested.clone()).all().with(tested)
                })
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                clause.initializer.iter().for_each(|start| self.arithmetic(&start.value, &mut state));
                self.repeat(state.into(), |shell, states| {
                    let steps = [&clause.condition, &clause.updater].into_iter().flatten();
                    let states =
                        states.map(|state| steps.clone().for_each(|step| shell.arithmetic(&step.value, state)));
                    shell.list(&clause.body.list, states).all()
                })
            }
        }
    }

    fn branches(&mut self, clause: &IfClauseCommand, state: State) -> Flow {
        let others = clause.elses.iter().flatten().map(|other| (other.condition.as_ref(), &other.body));
        let start = States::from(state);
        let (mut left, mut done) = (start.clone(), States::default());
        for (condition, body) in [(Some(&clause.condition), &clause.then)].into_iter().chain(others) {
            let tested = match condition {
                Some(condition) => self.reaching(left, &start, |shell, states| shell.list(condition, states)),
                None => Flow { ok: left, ..Flow::default() },
            };
            done = done.with(self.reaching(tested.ok, &start, |shell, states| shell.list(body, states)).all());
            left = tested.failed;
        }
        Flow::either(done.with(left))
    }

    fn cases(&mut self, clause: &CaseClauseCommand, mut state: State) -> Flow {
        for word in [&clause.value].into_iter().chain(clause.cases.iter().flat_map(|case| &case.patterns)) {
            self.value(&word.value, Within::Word, &mut state);
        }
        // One case may fall through to the next.
        let bodies = clause.cases.iter().filter_map(|case| case.cmd.as_ref());
        Flow::either(
            bodies.fold(state.into(), |states: States, body| self.list(body, states.clone()).all().with(states)),
        )
    }

    fn each(&mut self, clause: &ForClauseCommand, mut state: State) -> Flow {
        let values: Vec<String> = match &clause.values {
            Some(words) => words.iter().flat_map(|word| self.arguments(&word.value, &mut state)).collect(),
            None => self.variable("@", &state),
        };
        let round = |shell: &mut Self, states: States, value: &str| {
            let states = states.map(|state| shell.assign(&clause.variable_name, value.to_owned(), state));
            shell.list(&clause.body.list, states).all()
        };
        let (mut states, mut values) = (States::from(state), values.as_slice());
        if values.is_empty() {
            round(self, states.clone(), "");
        }
        while let [value, later @ ..] = values {
            let (value, later) =
                if self.findings.has_time() { (value.clone(), later) } else { (text::unknown(), &[][..]) };
            // A hole stands for any number of values.
            let next = match text::is_known(&value) {
                true => self.escaping(|shell| &mut shell.loops, |shell| round(shell, states.clone(), &value)),
                false => self.repeat(states.clone(), |shell, states| round(shell, states, &value)).all(),
            };
            (states, values) = (if next.is_empty() { states } else { next }, later);
        }
        Flow::either(states)
    }

    /// Goes round a loop until its states hold all that another round could bring.
    fn repeat(&mut self, mut states: States, mut round: impl FnMut(&mut Self, States) -> States) -> Flow {
        self.inside(Mode::TENTATIVE, |shell| {
            for count in 0.. {
                let after = shell.escaping(|shell| &mut shell.loops, |shell| round(shell, states.clone()));
                let next = states.clone().with(after);
                let next = if count > 1 && next != states { next.merged() } else { next };
                if std::mem::replace(&mut states, next) == states {
                    break;
                }
            }
            Flow::either(states)
        })
    }

    /// Reads a loop's or a function's body, and adds the states in which it was left early.
    fn escaping(&mut self, count: fn(&mut Self) -> &mut usize, body: impl FnOnce(&mut Self) -> States) -> States {
        let earlier = self.escapes.len();
        *count(self) += 1;
        let states = body(self);
        *count(self) -= 1;
        // They are kept for the loops around this one, which `break 2` leaves too.
        let escaped: Vec<State> = States::default().with(self.escapes.split_off(earlier)).into_iter().collect();
        self.escapes.extend(escaped.iter().filter(|_| self.loops + self.calls > 0).cloned());
        states.with(escaped)
    }

    /// Reads a function's body, with its arguments if they are known.
    pub(super) fn call(&mut self, number: usize, arguments: Option<&[String]>, mut state: State) -> Flow {
        let Some(function) = self.functions.get_mut(number) else { return Flow::either(state) };
        function.is_accounted_for |= !state.exported.contains(&function.definition.fname.value);
        let (definition, before) = (Rc::clone(&function.definition), state.clone());
        // What a call of itself does depends on when the recursion ends.
        state.functions.insert(definition.fname.value.clone(), None);
        state.lists.insert("@".to_owned(), arguments.map_or_else(|| vec![text::unknown(); 2], <[String]>::to_vec));
        let (body, input) = (&definition.body, state.process.input.clone());
        let after = self
            .escaping(|shell| &mut shell.calls, |shell| shell.redirected(&body.0, body.1.as_ref(), state, input).all());
        Flow::either(after.map(|state| {
            // What it changed may have been local to it.
            let changed =
                state.process.variables.iter().filter(|(name, now)| before.process.variables.get(*name) != Some(now));
            changed.map(|(name, _)| name.clone()).collect::<Vec<_>>().iter().for_each(|name| state.forget(name));
            state.lists.retain(|name, list| before.lists.get(name) == Some(list));
            state.lists.extend(before.lists.get_key_value("@").map(|(name, list)| (name.clone(), list.clone())));
            state.functions.entry(definition.fname.value.clone()).and_modify(|now| *now = now.or(Some(number)));
        }))
    }

    fn test(&mut self, test: &ExtendedTestExpr, state: &mut State) {
        let (mut pending, mut words) = (vec![test], Vec::new());
        while let Some(test) = pending.pop() {
            match test {
                ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                    pending.extend([&**left, right])
                }
                ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => pending.push(inner),
                ExtendedTestExpr::UnaryTest(_, word) => words.push(word),
                ExtendedTestExpr::BinaryTest(_, left, right) => words.extend([left, right]),
            }
        }
        for word in words {
            // A regular expression holds operators, so it isn't a word in the usual sense.
            if hides_code(&self.value(&word.value, Within::Document, state)) || word.value.contains("<(") {
                self.findings.anything();
            }
        }
    }
}

fn is_test(pipeline: &Pipeline) -> bool {
    match pipeline.seq.first() {
        Some(Command::Simple(simple)) => {
            simple.word_or_name.as_ref().is_some_and(|name| text::is_among(&name.value, "[ test"))
        }
        first => matches!(first, Some(Command::ExtendedTest(..))),
    }
}

/// Whether it would start no program if it were taken for commands.
fn is_surely_arithmetic(expression: &str, findings: &Findings<'_>) -> bool {
    let is_program = |word: &str| programs::is_known(word) || findings.machine().find_program(word.as_ref()).is_some();
    let mut commands = expression.split(['&', '|', '(', '\n']).map(|command| command.trim_start_matches(['!', ' ']));
    !expression.contains(['\'', '"', '\\', '.'])
        && commands.all(|command| {
            let (first, rest) = command.split_at(command.find([' ', '<', '>', ')']).unwrap_or(command.len()));
            let is_assigned =
                ["=", "+=", "!="].iter().any(|sign| rest.trim_start().starts_with(sign)) && !rest.contains(['*', '?']);
            let words: Vec<&str> = command.split_whitespace().collect();
            let is_operand = |c: char| c.is_alphanumeric() || "_$}".contains(c);
            let takes_words = words
                .windows(2)
                .any(|pair| matches!(pair, [a, b] if a.ends_with(is_operand) && b.starts_with(is_operand)));
            !takes_words
                && !command.starts_with(['<', '>'])
                && (is_assigned || !is_program(first) && !first.contains('/'))
        })
}
