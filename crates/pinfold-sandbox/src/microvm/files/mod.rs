//! The files that a guest sees. Its root is a FUSE file system, which is served here.
//!
//! The warden judges each request, so nothing closed enters the guest, whatever has become of its kernel. What it
//! changes goes to a layer, and reaches the host as a change set. The guest knows a file by a number, and each name that
//! it gives is one step from such a file, so the host follows no link for it.

mod fuse;
mod layer;
mod names;
mod nodes;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use pinfold_policy::{Access, Environment, Reach, SafetyPolicy};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use self::layer::{Item, Layer};
use self::nodes::Nodes;
use super::guest::System;
use crate::executor::{ExecutorError, Job};
use crate::files::{Grounds, Listing, Warden};
use crate::native::broker::inet::proxy_variables;
use crate::native::furniture::{self, Places};
use crate::outcome::{Outcome, Staged, Status, Violation};
use crate::report::{Report, lock};
use crate::scratch::Scratch;
use crate::stage::{Changes, Stage};

const MAX_PATH: usize = 4096;
const GIT_IGNORE: &str = "/etc/pinfold-gitignore";

pub(crate) struct View {
    layer: Layer,
    nodes: Nodes,
    warden: Warden,
    policy: SafetyPolicy,
    report: Arc<Report>,
    /// Where the command starts, which it can reach though that is closed.
    folder: PathBuf,
    kept_home: Option<PathBuf>,
    /// The folders that are being listed.
    listings: HashMap<u64, Listing>,
    /// A file that the host has changed after this isn't overwritten.
    started: SystemTime,
    is_a_servers: bool,
}

impl View {
    /// Also gives the command's variables.
    pub(crate) fn new(
        (job, policy): (&Job, &SafetyPolicy),
        system: Option<&System>,
        scratch: Scratch,
        report: &Arc<Report>,
    ) -> std::result::Result<(Self, Environment), ExecutorError> {
        let ((survey, shares), has_the_hosts) = (crate::shares::find(job, policy)?, system.is_none());
        let kept_home = job.kept_home(policy)?;
        let own = kept_home.clone().map_or_else(|| scratch.folder("home"), Ok)?;
        furniture::fill_home(&own, policy, &survey, has_the_hosts)?;
        let shared = (!has_the_hosts).then(|| Vec::from_iter(shares.into_iter().map(|share| share.path)));
        let apart = system.zip(shared.clone()).map(|(it, shared)| (&*it.root, [shared, vec![own.clone()]].concat()));
        let grounds = Grounds { own: vec![own.clone()], commons: vec!["/tmp".into()], shared, copies: Vec::new() };
        let home = policy.real_home().filter(|home| !grounds.is_own(home)).map_or(own, Path::to_owned);
        let mut layer = Layer::new(scratch, apart)?;

        let mut environment = Environment::from([("PATH".into(), crate::docker::PATH.into())]);
        environment.extend(system.iter().flat_map(|it| it.environment.clone()).filter(|(name, _)| name != "HOME"));
        environment.extend(if has_the_hosts { policy.env.clone() } else { policy.portable_env() });
        environment.extend(
            (policy.allow_network.reach() == Reach::Listed).then(|| proxy_variables(None)).into_iter().flatten(),
        );
        let places = Places {
            home: &home,
            folder: &job.folder,
            tmp: pinfold_wire::TMP.as_ref(),
            git_ignore: GIT_IGNORE.as_ref(),
        };
        let ignored = places.announce((job, policy), &survey, &mut environment).map(|it| (GIT_IGNORE.into(), it));
        let stand_ins = furniture::stand_ins(policy, (&home, Reach::Listed), has_the_hosts).into_iter();
        for (path, content) in
            stand_ins.map(|(name, text)| (Path::new("/etc").join(name), text.into_bytes())).chain(ignored)
        {
            layer.fix(path, &content).map_err(std::io::Error::from)?;
        }
        let view = Self {
            layer,
            nodes: Nodes::new(),
            warden: Warden::new(policy, report, grounds),
            policy: policy.clone(),
            report: Arc::clone(report),
            folder: job.folder.clone(),
            kept_home,
            listings: HashMap::new(),
            started: SystemTime::now(),
            is_a_servers: job.channel.is_some(),
        };
        Ok((view, environment))
    }

    /// What is at an entry of a folder, as far as the guest may know.
    fn find(&self, folder: u64, name: &OsStr) -> Result<(PathBuf, Option<Item>)> {
        let (folder, is_a_name) = (
            self.nodes.path(folder)?,
            Path::new(name).file_name() == Some(name) && !name.as_encoded_bytes().contains(&b'/'),
        );
        let path = folder.join(is_a_name.then_some(name).ok_or(Errno::INVAL)?);
        (name.len() < 256 && path.as_os_str().len() < MAX_PATH).then_some(()).ok_or(Errno::NAMETOOLONG)?;
        let is_shown = |path: &Path| {
            !self.warden.access(path).is_empty()
                || self.warden.leads_on(path)
                || self.folder.starts_with(path)
                || self.layer.leads_to_a_fixture(path)
        };
        if !self.warden.access(folder).is_empty() || is_shown(&path) || path == Path::new("/tmp") {
            return self.layer.get(&path).map(|item| (path, item));
        }
        // Programs look for settings in closed folders as a matter of course, and a link there may lead to what is open.
        match self.layer.get(&path)? {
            _ if self.warden.is_singled_out(folder, Access::READ) => Err(Errno::ACCESS),
            Some(item) if item.kind() != FileType::Symlink => Err(Errno::ACCESS),
            item => Ok((path, item)),
        }
    }

    /// What a number stands for, which may have lost its name.
    fn item(&self, node: u64) -> Result<(PathBuf, Item)> {
        let node = self.nodes.get(node)?;
        let item = node.orphan.clone().map_or_else(|| self.layer.get(&node.path)?.ok_or(Errno::NOENT), Ok)?;
        Ok((node.path.to_path_buf(), item))
    }

    /// Judges a use of what is there, by the rules and by its mode.
    fn may_use(&self, path: &Path, item: &Item, wanted: Access) -> Result<()> {
        match self.layer.is_read_only(path) {
            true if wanted.intersects(Access::CHANGE) => return Err(Errno::ROFS),
            true if self.layer.is_a_fixture(path) && item.kind() != FileType::Directory => {}
            _ => self.warden.may_use(path, wanted)?,
        }
        self.layer.permits(path, item, wanted)
    }

    /// Checks what has been changed so far, and applies it or says why it has been dropped.
    pub(crate) fn apply(&mut self) -> std::result::Result<Staged, String> {
        let kept = self.kept_home.clone().map(|home| {
            let entries = self.layer.entries(|path| path.starts_with(&home));
            Changes::new(&[home], entries, SystemTime::now())
        });
        let started = if self.is_a_servers { self.layer.first_change.unwrap_or(self.started) } else { self.started };
        let applied = Changes::new(&["/".into()], self.layer.entries(|path| !self.warden.is_own(path)), started)
            .and_then(|mut changes| {
                changes.trees = vec![self.policy.workspace().to_owned()];
                let refusals = changes.refusals_but(&self.policy, &|path| self.warden.has_created(path));
                let why = refusals.first().map(|first| first.reason.clone());
                refusals.into_iter().for_each(|refusal| self.report.add(refusal));
                why.map_or_else(|| changes.apply(), Err)?;
                kept.map(|kept| kept?.apply()).transpose()?;
                Ok(Staged { applied: true, changes: changes.list(&self.policy), diff: None })
            });
        let (warden, home) = (&self.warden, self.kept_home.as_ref());
        self.layer.clear(|path| !warden.is_own(path) || home.is_some_and(|home| path.starts_with(home)));
        let dropped = |why: String| format!("its changes were dropped: {why}");
        applied
            .map_err(dropped)
            .inspect_err(|why| _ = self.is_a_servers.then(|| self.report.add(Violation::new("changes", why))))
    }

    /// Applies its changes if it has exited by itself, or hands them to the `stage`. The guest must be gone.
    pub(super) fn finish(&mut self, stage: Option<&Stage>, outcome: &mut Outcome) {
        self.warden.report_drafts();
        let is_the_users = |path: &Path| !self.warden.is_own(path);
        if let Some(stage) = stage {
            *lock(&stage.given) = (self.layer.entries(is_the_users), Some(Box::new(self.layer.clear(is_the_users))));
        } else if outcome.status != Status::Exited && !self.layer.entries(is_the_users).is_empty() {
            outcome.hints.push("it was cut short, so its changes were dropped".to_owned());
        }
        match (outcome.status == Status::Exited).then(|| self.apply()) {
            Some(Err(why)) => outcome.impose(Status::Denied, &why),
            applied => outcome.staged = applied.and_then(std::result::Result::ok),
        }
    }
}
