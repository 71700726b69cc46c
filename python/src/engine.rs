//! A guard. It never changes, so that any thread may use it; what would change it gives another.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pinfold::entry::{Body, Entry, Say};
use pinfold::{Answer, Authorization, Call, Code, Error, Guard, Input, Report, Run, Tool};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use serde_json::json;

use crate::values::{Ran, decision, json_of, outcome, raised, text_of};

#[pyclass(frozen, module = "pinfold._native")]
pub(crate) struct Engine(Guard);

#[pyclass(frozen, module = "pinfold._native")]
pub(crate) struct Control(pinfold::Control);

/// An allowed call, until its outcome is recorded.
#[pyclass(frozen, module = "pinfold._native")]
pub(crate) struct Ticket(Mutex<Option<Authorization>>);

/// An objection, whether the caller asks a person itself, and a control.
type Said<'py> = (Option<String>, bool, Bound<'py, Control>);

fn say((objection, asks, control): Said<'_>) -> Say {
    Say { objection, asks, control: Some(control.get().0.clone()) }
}

/// Arguments that can't be judged are an objection to the call.
fn call_of(tool: String, arguments: &Bound<'_, PyAny>, say: &mut Say) -> PyResult<Call> {
    let arguments = match json_of(arguments, 0) {
        Err(error) if error.is_instance_of::<PyException>(arguments.py()) => {
            say.objection = Some(format!("its arguments can't be read: {}", error.value(arguments.py())));
            json!({})
        }
        read => read?,
    };
    Ok(Call::new(tool, arguments))
}

#[pymethods]
impl Control {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self(pinfold::Control::new()?))
    }

    fn cancel(&self) -> PyResult<()> {
        Ok(self.0.cancel()?)
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(
        py: Python<'_>,
        policy: Option<PathBuf>,
        who: (String, String, PathBuf),
        interpreter: (Vec<PathBuf>, Vec<PathBuf>),
        prepares: bool,
    ) -> PyResult<Self> {
        let ((agent, session, folder), (prefixes, packages)) = (who, interpreter);
        let builder = Guard::builder().agent(agent).session(session).folder(folder).prepare_ahead(prepares);
        let builder = policy.into_iter().fold(builder, pinfold::Builder::policy);
        py.detach(|| Ok(Self(Entry(&builder.build()?).with_interpreter(&prefixes, &packages)))).map_err(raised)
    }

    fn with_tools(&self, py: Python<'_>, definitions: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (text, mut guard) = (json_of(definitions, 0)?.to_string(), self.0.clone());
        py.detach(|| Tool::parse_all(&text).map(|tools| guard.define(&tools))).map_err(raised)?;
        Ok(Self(guard))
    }

    fn with_constraints(&self, tool: &str, limits: &Bound<'_, PyAny>) -> PyResult<Self> {
        Entry(&self.0).with_constraints(tool, &json_of(limits, 0)?).map(Self).map_err(raised)
    }

    fn can<'py>(&self, py: Python<'py>, effect: &str) -> PyResult<Bound<'py, PyAny>> {
        decision(py, py.detach(|| self.0.can(effect)).map_err(raised)?)
    }

    fn check<'py>(
        &self,
        tool: String,
        arguments: &Bound<'py, PyAny>,
        objection: Option<String>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut say) = (arguments.py(), Say { objection, ..Say::default() });
        let call = call_of(tool, arguments, &mut say)?;
        decision(py, py.detach(|| Entry(&self.0).check(&call, &say)))
    }

    fn authorize<'py>(
        &self,
        tool: String,
        arguments: &Bound<'py, PyAny>,
        said: Said<'_>,
    ) -> PyResult<(Bound<'py, PyAny>, Ticket)> {
        let (py, mut say) = (arguments.py(), say(said));
        let call = call_of(tool, arguments, &mut say)?;
        let authorization = py.detach(|| Entry(&self.0).authorize(&call, &say));
        Ok((decision(py, authorization.decision.clone())?, Ticket(Some(authorization).into())))
    }

    fn record(&self, py: Python<'_>, ticket: &Ticket, output: String, is_error: bool, tokens: u64) -> PyResult<String> {
        let authorization = ticket.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let authorization =
            authorization.ok_or_else(|| PyValueError::new_err("this call has been recorded already"))?;
        let report = if is_error { Report::error(output) } else { Report::success(output) };
        py.detach(|| self.0.record(authorization, if tokens > 0 { report.tokens(tokens) } else { report }))
            .map_err(raised)
    }

    /// Valid JSON as the model may see it; why it may see none of it, if that is so; and how much it may see.
    fn screen(&self, py: Python<'_>, tool: &str, json: &str) -> (String, Option<String>, Option<usize>) {
        py.detach(|| {
            let screen = Entry(&self.0).screen(Some(tool));
            let (clean, excess) = pinfold_gateway::screen_json(json, &screen);
            (clean.into_owned(), excess, screen.limit())
        })
    }

    fn run<'py>(
        &self,
        tool: String,
        program: (Option<(String, String)>, Vec<OsString>),
        input: Option<Vec<u8>>,
        said: Said<'py>,
    ) -> PyResult<Ran<'py>> {
        let (code, words) = program;
        let code = code.map(|(language, text)| Ok::<_, Error>(Code::new(language.parse()?, &text)));
        let run = match code.transpose().map_err(raised)? {
            Some(code) => Run::code(code, words),
            None => Run::new(words),
        };
        let py = said.2.py();
        let run = say(said).on(run.tool(tool).input(input.map_or(Input::Nothing, Input::Bytes)));
        outcome(py, py.detach(|| self.0.run(run)).map_err(raised)?)
    }

    fn call<'py>(
        &self,
        tool: String,
        arguments: &Bound<'py, PyAny>,
        body: (Vec<OsString>, OsString, Vec<u8>),
        said: Said<'_>,
    ) -> PyResult<Ran<'py>> {
        let (py, mut say) = (arguments.py(), say(said));
        let (command, interpreter, request) = body;
        let (call, body) = (call_of(tool, arguments, &mut say)?, Body { command, interpreter, request });
        outcome(py, py.detach(|| Entry(&self.0).call(call, body, say)).map_err(raised)?)
    }

    /// For how many seconds a person may be asked, if the policy lets one be asked outside the queue.
    fn patience(&self) -> Option<f64> {
        Entry(&self.0).may_prompt().then(|| Entry(&self.0).patience().as_secs_f64())
    }

    fn waiting(&self, py: Python<'_>, id: &str) -> PyResult<String> {
        text_of(&py.detach(|| Entry(&self.0).waiting(id)).map_err(raised)?)
    }

    fn answer(&self, py: Python<'_>, id: &str, is_approved: bool, is_for_always: bool) -> PyResult<()> {
        let answer = match (is_approved, is_for_always) {
            (false, _) => Answer::Reject,
            (true, false) => Answer::Once,
            (true, true) => Answer::Always,
        };
        py.detach(|| Entry(&self.0).answer_if_waiting(id, answer)).map_err(raised)
    }

    fn charge_tokens(&self, py: Python<'_>, count: u64) -> PyResult<()> {
        py.detach(|| self.0.charge_tokens(count)).map_err(raised)
    }

    fn status(&self, py: Python<'_>) -> PyResult<String> {
        text_of(&py.detach(|| self.0.status()).map_err(raised)?)
    }
}
