//! Mounts the sandbox's furniture: its home, which is writable so that package managers have a cache, and `/etc`.

use std::path::{Path, PathBuf};

use pinfold_policy::{Access, Reach};

use super::{Planner, Shield};
use crate::executor::ExecutorError;
use crate::native::furniture::{self, Furniture};
use crate::native::step::{Entry, Need, Place, READ_ONLY, WRITABLE};

const PRIVATE_HOME: &str = "/dev/shm/home";
const GIT_IGNORE: &str = "/dev/pinfold-gitignore";

impl Planner<'_> {
    fn home_folder(&self) -> PathBuf {
        self.policy.real_home().unwrap_or(Path::new(PRIVATE_HOME)).to_owned()
    }

    pub(super) fn etc(&mut self, reach: Reach) {
        for (name, content) in furniture::stand_ins(self.policy, (&self.home_folder(), reach), true) {
            // The rule goes on the stand-in itself, so the real file stays closed if the mount fails or comes off.
            let own = Place::stage(name);
            self.publish(&own, content.into_bytes());
            self.bind(own, Place::view("/etc").join(name), READ_ONLY, Need::Optional);
        }
    }

    pub(super) fn home(&mut self, reach: Reach) -> Result<(), ExecutorError> {
        let folder = self.home_folder();
        self.set("HOME", &folder);
        self.set("PWD", &self.job.folder);
        furniture::keep_packages(self.job, self.policy, &folder, &mut self.plan.environment);
        let masked = self.plan.shields.iter().filter(|(_, shield)| *shield == Shield::Mask).map(|(path, _)| path);
        if let Some(patterns) =
            furniture::git_ignore(self.policy, masked, (&mut self.plan.environment, GIT_IGNORE.as_ref()))
        {
            self.publish(&Place::stage(GIT_IGNORE), patterns);
        }
        if folder != Path::new(PRIVATE_HOME) {
            return Ok(());
        }
        let own = Place::stage("shm/home");
        self.make(&own, Entry::Folder(0o700), Need::Always);
        let session = self.job.kept_home(self.policy)?;
        session.iter().for_each(|session| self.bind(Place::host(session), own.clone(), WRITABLE, Need::Always));

        let mut furniture = Furniture::new(own.clone(), self.policy);
        furniture.add_toolchains(self.policy, reach);
        furniture.add_links(self.policy, self.root);
        self.plan.steps.append(&mut furniture.steps);
        for (real, name) in furniture::written_caches(self.policy, reach).filter(|_| session.is_none()) {
            // An overlay doesn't see the masks in its lower layer.
            let is_whole = self.root.find(real).is_none_or(|node| node.children.is_empty());
            if is_whole && self.policy.allow_filesystem.at(real).access.contains(Access::READ) {
                self.overlay_cache(real, own.join(name));
            }
        }
        Ok(())
    }

    /// Lets a package manager add to the user's cache, without the additions outliving the call.
    fn overlay_cache(&mut self, real: &Path, to: Place) {
        self.covers += 1;
        let layers = format!("cache{}", self.covers);
        for folder in ["", "/upper", "/work"] {
            self.make(&Place::stage(format!("{layers}{folder}")), Entry::Folder(0o755), Need::Always);
        }
        self.overlay(real, &layers, to, Need::Optional);
    }
}
