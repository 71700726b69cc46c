//! `pinfold._native`: the engine, as the Python package uses it. It converts values and releases the GIL, and that is all.

mod engine;
mod values;

use pyo3::prelude::*;

#[pymodule(gil_used = false)]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::engine::{Control, Engine, Ticket};

    #[pyfunction]
    fn embed(command: Option<PathBuf>, parts: Vec<PathBuf>) {
        pinfold::entry::embed(command, parts);
    }

    #[pyfunction]
    fn stop_preparing(py: Python<'_>) {
        py.detach(pinfold::entry::stop_preparing);
    }

    #[pyfunction]
    fn before_fork(py: Python<'_>) {
        py.detach(pinfold::entry::before_fork);
    }

    #[pyfunction]
    fn after_fork(is_the_child: bool) {
        pinfold::entry::Work::resume(is_the_child);
    }

    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| pinfold_cli::main(&words))
    }
}
