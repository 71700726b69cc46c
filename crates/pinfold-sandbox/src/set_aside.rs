//! Sets aside the settings files that a run creates, since an agent or git would obey them outside the sandbox.
//!
//! An absent file can't be masked without a placeholder, so this is done when the run is over.

use std::fs;
use std::path::{Path, PathBuf};

use pinfold_policy::{Access, SafetyPolicy};

use crate::outcome::Violation;
use crate::report::Report;

/// The guarded files that don't exist yet, in folders that a run may write.
#[derive(Default)]
pub(crate) struct Vacancies(Vec<PathBuf>);

impl Vacancies {
    pub(crate) fn find(policy: &SafetyPolicy) -> Self {
        let files = &policy.allow_filesystem;
        let reachable = |path: &&PathBuf| files.along(path).any(|at| at.access.contains(Access::WRITE));
        Self(files.obeyed().filter(|path| path.symlink_metadata().is_err()).filter(reachable).cloned().collect())
    }

    pub(crate) fn clear(&self, policy: &SafetyPolicy, report: &Report) {
        for path in &self.0 {
            let Some(entry) = occupant(path) else { continue };
            let names = (1..).map(|n| entry.with_added_extension(format!("set-aside-{n}")));
            let free = names.take(1000).find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
            let shown = policy.show(path);
            let fate = match rename(entry, &free) {
                Ok(()) => format!("it was set aside as {}", policy.show(&free)),
                Err(error) => format!("it couldn't be set aside ({error}), so look at it before anything reads it"),
            };
            let reason = format!("{shown} appeared during the run and would be obeyed outside the sandbox; {fate}");
            report.add(Violation::new(format!("file.write:{shown}"), &reason));
        }
    }
}

/// What fills the vacancy: the file, or a folder above it that was closed to hide whether the file is there.
fn occupant(path: &Path) -> Option<&Path> {
    match path.symlink_metadata() {
        // Through a symlinked folder the entry could be anyone's file, so the link is what moves.
        Ok(_) => path.parent().filter(|folder| folder.is_symlink()).or(Some(path)),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            path.parent().filter(|folder| folder.symlink_metadata().is_ok())
        }
        Err(_) => None,
    }
}

/// Renames within a folder, even if the run took the write permission from that folder.
fn rename(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::rename(from, to).or_else(|error| {
        let folder = from.parent().ok_or(error)?;
        let before = folder.metadata()?.permissions();
        #[cfg(unix)]
        fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        fs::rename(from, to).and(fs::set_permissions(folder, before))
    })
}
