//! Between Python's values and pinfold's.

use pinfold::{Decision, Error, Outcome};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::Serialize;
use serde_json::Value;

/// How deep a call's arguments may nest, as in every other entry point.
const MAX_DEPTH: usize = 128;

pyo3::import_exception!(pinfold._errors, PinfoldError);
pyo3::import_exception!(pinfold._errors, PolicyError);
pyo3::import_exception!(pinfold._errors, SandboxError);

pub(crate) fn raised(error: Error) -> PyErr {
    match error {
        Error::Policy(_) | Error::NotAdopted(_) => PolicyError::new_err(error.to_string()),
        Error::Sandbox(why) => SandboxError::new_err(why),
        Error::Input(_) => pyo3::exceptions::PyValueError::new_err(error.to_string()),
        _ => PinfoldError::new_err(error.to_string()),
    }
}

/// A call's arguments as JSON. What isn't that already is made so by the package.
pub(crate) fn json_of(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    static PLAIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let inner = |item: Bound<'_, PyAny>| json_of(&item, depth + 1);
    if depth > MAX_DEPTH {
        Err(pyo3::exceptions::PyValueError::new_err(format!("they nest deeper than {MAX_DEPTH} levels")))
    } else if let Ok(text) = object.cast::<PyString>() {
        Ok(text.to_str()?.into())
    } else if let Ok(fields) = object.cast::<PyDict>() {
        // A copy, since making a value plain runs code that could change it.
        fields.copy()?.iter().map(|(name, field)| Ok((name.str()?.to_str()?.to_owned(), inner(field)?))).collect()
    } else if object.is_none() {
        Ok(Value::Null)
    } else if let Ok(truth) = object.cast::<PyBool>() {
        Ok(truth.is_true().into())
    } else if let Some(number) = object.cast::<PyInt>().ok().and_then(|number| number.extract::<i64>().ok()) {
        Ok(number.into())
    } else if object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>() {
        // JSON has no `NaN`. As text it fails each condition that compares it, as it must.
        let number: f64 = object.extract()?;
        Ok(if number.is_finite() { number.into() } else { number.to_string().into() })
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        object.try_iter()?.map(|item| inner(item?)).collect()
    } else {
        inner(PLAIN.import(object.py(), "pinfold._values", "plain")?.call1((object,))?)
    }
}

pub(crate) fn text_of(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(|error| PinfoldError::new_err(error.to_string()))
}

pub(crate) fn decision(py: Python<'_>, it: Decision) -> PyResult<Bound<'_, PyAny>> {
    static DECISION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static RULE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let rule = it.rule.map(|it| RULE.import(py, "pinfold._results", "Rule")?.call1((it.text, it.file, it.line)));
    let (verdict, effects) = (it.verdict.to_string(), PyTuple::new(py, it.effects)?);
    let observed = it.observed.map(|verdict| verdict.to_string());
    let fields = (verdict, it.reason, effects, rule.transpose()?, it.approval, it.retry_after_ms, observed);
    DECISION.import(py, "pinfold._results", "Decision")?.call1(fields)
}

/// An outcome's decision, its two streams, and the rest as JSON.
pub(crate) type Ran<'py> = (Bound<'py, PyAny>, Bound<'py, PyBytes>, Bound<'py, PyBytes>, String);

pub(crate) fn outcome(py: Python<'_>, mut it: Outcome) -> PyResult<Ran<'_>> {
    let [stdout, stderr] = [&mut it.stdout, &mut it.stderr].map(|bytes| PyBytes::new(py, &std::mem::take(bytes)));
    let made = it.decision.take().unwrap_or_else(|| Decision::refusal("it has not been judged"));
    Ok((decision(py, made)?, stdout, stderr, text_of(&it)?))
}
