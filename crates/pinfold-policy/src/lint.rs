//! Finds rules that can never match, that another shadows, or that open more than they seem to.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use crate::capability::{Capabilities, Family};
use crate::decision::Verdict;
use crate::error::Warning;
use crate::judge::Caller;
use crate::path::{ResolvedPath, shorten};
use crate::policy::Policy;
use crate::rule::{Group, Rule, Standing};
use crate::scope::{CommandPattern, HostPattern, Hosts, NamePattern, Scope};

/// How many entries are searched for a name that a rule misses.
const MAX_SEARCHED: usize = 20_000;

/// Domains under which anyone can get a name, or that run a service which fetches other sites on request.
const SHARED_DOMAINS: &str = "amazonaws.com appspot.com azureedge.net azurewebsites.net cloudflare.com \
    cloudfront.net cloudfunctions.net co.uk com.au deno.dev duckdns.org fastly.net firebaseapp.com fly.dev \
    github.io githubusercontent.com gitlab.io google.com googleapis.com googleusercontent.com herokuapp.com \
    netlify.app ngrok-free.app ngrok.app ngrok.io nip.io onrender.com pages.dev run.app sslip.io \
    translate.goog trycloudflare.com vercel.app web.app windows.net workers.dev";

impl Policy {
    /// What loads but is unlikely to do what its author meant. Presets are left alone.
    pub fn warnings(&self) -> Vec<Warning> {
        let observed = self.layers.iter().filter_map(|layer| layer.observed.as_ref());
        let mut warnings: Vec<_> = observed
            .map(|place| Warning::at(place, "this policy is only observed: none of it is enforced".to_owned()))
            .collect();
        for (id, rule) in self.rules.iter().enumerate() {
            let Some(place) =
                rule.place.as_ref().filter(|place| !place.source.is_preset && rule.standing != Standing::Trust)
            else {
                continue;
            };
            let problem = self
                .never_matches(rule)
                .map(|why| format!("can never match: {why}"))
                .or_else(|| self.shadow(id, rule))
                .or_else(|| self.misplaced(rule))
                .or_else(|| self.near_miss(rule))
                .or_else(|| too_broad(rule));
            warnings.extend(problem.map(|problem| Warning::at(place, format!("`{}` {problem}", rule.text))));
        }
        for (at, layer) in self.layers.iter().enumerate() {
            let opens = |rule: &Rule| rule.layer == Some(at) && rule.verdict != Verdict::Deny;
            if layer.default.is_none() && !self.rules.iter().any(opens) {
                let fix = "to deny only what it names, add `default = \"allow\"`";
                warnings.push(Warning::new(format!(
                    "{} allows nothing, since `default` is `deny` if left out; {fix}",
                    layer.name
                )));
            }
            let agents = || layer.agents.iter().flat_map(|agents| agents.value.values());
            for (name, role) in layer.roles.iter().filter(|(_, role)| !role.place.source.is_preset) {
                if !agents().any(|agent| agent.groups.contains(&role.group)) {
                    let message =
                        format!("the rules of `{name}` can never match: no entry of `[agents]` has this role");
                    warnings.push(Warning::at(&role.place, message));
                }
            }
        }
        warnings
    }

    fn never_matches(&self, rule: &Rule) -> Option<String> {
        let constant = rule.when.as_ref().filter(|when| when.is_constant);
        if constant.is_some_and(|when| !when.evaluate(&Caller::agent(""), "").unwrap_or(!rule.allows())) {
            return Some("its condition never holds".to_owned());
        }
        if rule.except.iter().any(|except| except.covers(&rule.scope, rule.capabilities.family(), Verdict::Deny)) {
            return Some("`except` takes out all of it".to_owned());
        }
        match &rule.scope {
            Scope::Paths(patterns) if patterns.is_empty() => Some("the variable that it needs isn't set".to_owned()),
            Scope::Paths(patterns) if rule.allows() && rule.capabilities.family() == Some(Family::File) => {
                let (fixed, _) = patterns.first()?.split();
                let real = ResolvedPath::resolve(Path::new("/"), &fixed).ok()?;
                let shown = shorten(real.as_path(), &self.workspace).display();
                (real.as_path() != fixed)
                    .then(|| format!("an allow goes by where a path leads, and this leads to {shown}"))
            }
            Scope::Command(CommandPattern { program: NamePattern::Literal(name), file: None, .. }) if rule.allows() => {
                self.machine.find_program(name.as_ref()).is_none().then(|| format!("`{name}` isn't on PATH"))
            }
            _ => None,
        }
    }

    fn shadow(&self, id: usize, rule: &Rule) -> Option<String> {
        let covers = |wide: &Rule, narrow: &Rule| {
            let liftable = matches!(wide.standing, Standing::Preset | Standing::GitControl);
            // Repeating what a preset denies keeps a grant from lifting it, and a grant is there to lift it.
            let pointless = match narrow.standing {
                Standing::Grant => !liftable && !wide.allows(),
                _ => !liftable || narrow.allows(),
            };
            pointless
                && (wide.layer == narrow.layer || wide.verdict > narrow.verdict)
                && !matches!(wide.standing, Standing::Baseline | Standing::GitFolder)
                && (wide.group == Group::ALWAYS || wide.group == narrow.group)
                && wide.when.is_none()
                && wide.after.is_none()
                && wide.except.iter().all(|except| misses(except, &narrow.scope))
                && wide.verdict >= narrow.verdict
                && wide.capabilities.covers(narrow.capabilities)
                && wide.scope.covers(&narrow.scope, narrow.capabilities.family(), wide.verdict)
        };
        // Of two rules that say the same, only the later is reported.
        let shadows =
            |(other, wide): &(usize, &Rule)| *other != id && covers(wide, rule) && (*other < id || !covers(rule, wide));
        let (_, wide) = self.rules.iter().enumerate().filter(shadows).max_by_key(|(_, wide)| wide.verdict)?;
        let name = wide.cite().map_or_else(|| format!("the guard on {}", wide.text), |rule| rule.to_string());
        if wide.verdict > rule.verdict {
            let remedy = match wide.standing {
                Standing::Preset | Standing::GitControl => "a `grant` can open it to one program or tool",
                Standing::Sealed => "nothing opens it",
                _ => "`except` makes a hole in a rule",
            };
            Some(format!("is shadowed by {name}: {} beats {}; {remedy}", wide.verdict, rule.verdict))
        } else {
            rule.reason.is_none().then(|| format!("is shadowed by {name}, which already covers it"))
        }
    }

    /// A scope that matches nothing here, and would if it were read as `.gitignore` reads it, or as two rules.
    fn misplaced(&self, rule: &Rule) -> Option<String> {
        let (capability, scope) =
            rule.text.split_once(':').filter(|_| rule.capabilities.family() == Some(Family::File))?;
        let scope = scope.trim().trim_end_matches('/');
        let is_rule =
            |part: &str| part.split(':').next().is_some_and(|name| name.trim().parse::<Capabilities>().is_ok());
        if !scope.contains('{') && scope.split(',').skip(1).any(is_rule) {
            return Some("is one rule, with a comma in its path; give each rule its own quotes".to_owned());
        }
        if let Some(inside) = scope.strip_prefix('/') {
            let is_meant = !Path::new(scope).exists() && self.workspace.join(inside).exists();
            return is_meant.then(|| {
                format!("starts at the root of the disk; for the workspace's, write `{capability}:{inside}`")
            });
        }
        if scope.contains(['/', '{']) || ["", ".", "..", "~", "**"].contains(&scope) || rule.allows() {
            return None;
        }
        let found =
            self.shallowest(&NamePattern::new(scope)).filter(|found| found.parent() != Some(&self.workspace))?;
        let found = shorten(&found, &self.workspace).display();
        Some(format!(
            "matches only at the top of the workspace, so not {found}; for any depth, write `{capability}:**/{scope}`"
        ))
    }

    /// The entry nearest the top of the workspace that has such a name.
    fn shallowest(&self, name: &NamePattern) -> Option<PathBuf> {
        let (mut pending, mut seen) = (VecDeque::from([self.workspace.clone()]), 0);
        while let Some(folder) = pending.pop_front().filter(|_| seen < MAX_SEARCHED) {
            for entry in folder.read_dir().into_iter().flatten().flatten().filter(|entry| entry.file_name() != ".git") {
                if name.matches(&entry.file_name().to_string_lossy()) {
                    return Some(entry.path());
                }
                pending.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
                seen += 1;
            }
        }
        None
    }

    /// A path that doesn't exist, beside one that differs only in case or by one letter.
    fn near_miss(&self, rule: &Rule) -> Option<String> {
        let (fixed, _) = rule.scope.paths().first()?.split();
        if rule.scope.paths().iter().any(|pattern| pattern.split().0.symlink_metadata().is_ok()) {
            return None;
        }
        let missing = fixed.ancestors().take_while(|path| path.symlink_metadata().is_err()).last()?;
        let name = missing.file_name()?.to_str()?.to_lowercase();
        let slips = if name.len() > 4 { 1 } else { 0 };
        let alike = missing.parent()?.read_dir().ok()?.flatten().find(|entry| {
            strsim::damerau_levenshtein(&entry.file_name().to_string_lossy().to_lowercase(), &name) <= slips
        })?;
        let (missing, alike) = (shorten(missing, &self.workspace), alike.path());
        let alike = shorten(&alike, &self.workspace);
        Some(format!("matches nothing: there is no {}, but there is {}", missing.display(), alike.display()))
    }
}

/// Whether an exception surely leaves all of `scope` in, which is known only for single files.
fn misses(except: &Scope, scope: &Scope) -> bool {
    let (Scope::Paths(holes), Scope::Paths(patterns)) = (except, scope) else { return false };
    patterns.iter().all(|pattern| {
        let (file, rest) = pattern.split();
        rest.is_empty() && !file.is_dir() && !holes.iter().any(|hole| hole.covers(pattern) || pattern.covers(hole))
    })
}

fn too_broad(rule: &Rule) -> Option<String> {
    let Scope::Host(HostPattern { hosts: Hosts::Subdomains(suffix), .. }) = &rule.scope else { return None };
    let domain = suffix.trim_start_matches('.');
    let local = ["localhost", "internal", "local", "test"].contains(&domain);
    let shared = !domain.contains('.') && !local || SHARED_DOMAINS.split_whitespace().any(|shared| shared == domain);
    (shared && rule.allows()).then(|| {
        "is broad enough to cover hosts that anyone can run, or that relay to other sites; \
         name the hosts that you need, or deny the relays, since a deny beats it"
            .to_owned()
    })
}
