//! Stand-ins for the files in `/etc` that programs need and that say more about the machine than they need.

use std::fs;
use std::path::Path;

use pinfold_policy::{Access, Reach};
use rustix::process::{getegid, geteuid};

use super::Planner;
use crate::native::step::{Need, Place, READ_ONLY};

impl Planner<'_> {
    pub(super) fn etc(&mut self, reach: Reach) {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        let named = self.policy.machine().variable("USER").and_then(|name| name.to_str());
        let name = name_of("/etc/passwd", user).or(named.map(str::to_owned)).unwrap_or_else(|| "user".to_owned());
        // With the home folder in HOME, since ssh and Java look here instead.
        let home = self.home_folder();
        self.stand_in("passwd", false, || format!("{name}:x:{user}:{group}::{}:/bin/sh\n", home.display()));
        self.stand_in("group", false, || {
            format!("{}:x:{group}:\n", name_of("/etc/group", group).unwrap_or(name.clone()))
        });
        if reach == Reach::Everything {
            self.stand_in("hosts", false, || fs::read_to_string("/etc/hosts").unwrap_or_default());
            self.stand_in("resolv.conf", false, || fs::read_to_string("/etc/resolv.conf").unwrap_or_default());
        } else {
            // Every other name must reach the sandbox's DNS, to be judged as a name.
            let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
            self.stand_in("hosts", true, || format!("127.0.0.1 localhost {machine}\n::1 localhost {machine}\n"));
            self.stand_in("resolv.conf", true, || "nameserver 127.0.0.1\n".to_owned());
        }
    }

    /// Mounts `content` over a file that the rules don't open, or over any if `always`, unless a deny names it.
    fn stand_in(&mut self, name: &str, always: bool, content: impl FnOnce() -> String) {
        let (path, files) = (Path::new("/etc").join(name), &self.policy.allow_filesystem);
        let is_open = || path.canonicalize().is_ok_and(|real| files.at(&real).access.contains(Access::READ));
        if !self.is_singled_out(&path) && (always || !is_open()) {
            // The rule goes on the stand-in itself, so the real file stays closed if the mount fails or comes off.
            let own = Place::stage(name);
            self.publish(&own, content().into_bytes());
            self.bind(own, Place::view(&path), READ_ONLY, Need::Optional);
        }
    }
}

/// The name that `/etc/passwd` or `/etc/group` gives an id.
fn name_of(table: &str, id: u32) -> Option<String> {
    let (table, id) = (fs::read_to_string(table).ok()?, id.to_string());
    table.lines().find(|line| line.split(':').nth(2) == Some(&id))?.split(':').next().map(str::to_owned)
}
