//! Puts a staged run's overlays or copies in the place of its trees. That is done in the hidden copy of the host's
//! tree, from which all else is mounted, so no mount that the run can write leads to the real files.

use super::Planner;
use crate::executor::ExecutorError;
use crate::native::step::{Entry, Need, Place, WRITABLE};

impl Planner<'_> {
    pub(super) fn stage(&mut self) -> Result<(), ExecutorError> {
        let Some(stage) = &self.job.stage else { return Ok(()) };
        if stage.is_copied() {
            for (tree, copy) in stage.copies()? {
                self.bind(Place::host(copy), Place::host(tree), WRITABLE, Need::Always);
            }
            return Ok(());
        }
        for (at, (tree, layers)) in stage.overlays()?.into_iter().enumerate() {
            let name = format!("changes{at}");
            self.make(&Place::stage(&name), Entry::Folder(0o700), Need::Always);
            self.bind(Place::host(layers), Place::stage(&name), WRITABLE, Need::Always);
            self.overlay(tree, &name, Place::host(tree), Need::Always);
        }
        Ok(())
    }
}
