//! Shows a person what they are waiting for.

use std::io::Write;

use indicatif::{ProgressBar, ProgressFinish};

/// Says `what` on standard error. The bar is drawn only on a terminal, and goes when it is dropped.
pub(crate) fn announce(what: &str, bar: ProgressBar) -> ProgressBar {
    writeln!(std::io::stderr(), "pinfold: {what}").ok();
    bar.with_finish(ProgressFinish::AndClear)
}
