//! Reads git's configuration files, as far as pinfold needs them.

use std::path::{Path, PathBuf};

use super::{MAX_DEPTH, read};
use crate::machine::Machine;

/// The one-line settings of a git configuration file and of the files that it includes.
#[derive(Debug, Default)]
pub struct GitConfig {
    /// Section and key in lower case, and the value as written.
    pub entries: Vec<(String, String, String)>,
    pub(super) included: Vec<PathBuf>,
}

impl GitConfig {
    /// Reads `path`. A missing file holds no settings.
    pub fn read(path: &Path, machine: &Machine) -> Self {
        let mut config = Self::default();
        config.add(path, machine, 0);
        config
    }

    fn add(&mut self, path: &Path, machine: &Machine, depth: usize) {
        let mut section = String::new();
        for mut line in read(path).unwrap_or_default().lines().map(str::trim) {
            if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
                (section, line) = (header.trim().to_lowercase(), rest.trim());
            }
            let setting = line.split_once('=').filter(|_| !line.starts_with(['#', ';']) && !line.ends_with('\\'));
            let Some((key, value)) = setting else { continue };
            let (key, value) = (key.trim().to_lowercase(), value.trim());
            if section.starts_with("include") && key == "path" && depth < MAX_DEPTH {
                let file = path.with_file_name("").join(machine.expand_home(Path::new(value.trim_matches('"'))));
                if !self.included.contains(&file) {
                    self.included.push(file.clone());
                    if section == "include" {
                        self.add(&file, machine, depth + 1);
                    }
                }
            }
            self.entries.push((section.clone(), key, value.to_owned()));
        }
    }

    /// The last value of a setting, without its quotes.
    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        let found = self.entries.iter().rev().find(|entry| entry.0 == section && entry.1 == key);
        found.map(|entry| entry.2.trim_matches('"'))
    }
}
