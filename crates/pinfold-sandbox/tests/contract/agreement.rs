//! Holds the decision against what the kernel really lets a program do, over random trees and policies.
//!
//! The seed is fixed, and each executor and user draws other cases from it. `PINFOLD_TEST_SEED` and
//! `PINFOLD_TEST_CASES` try others, and more.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::thread;

use pinfold_policy::{Access, Caller, Capability, Effect, ResolvedPath, Verdict};
use pinfold_sandbox::ExecutorError;
use pinfold_testkit::is_root;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

use crate::subject::{Subject, Text, Tier};

const FOLDERS: &[&str] = &["a", "b", "c d"];
const FILES: &[&str] = &["x.txt", "y.key", ".env"];
const GLOBS: &[&str] = &["*", "**", "*.txt", "*.key", "?", "{a,b}"];

#[derive(Clone, Debug)]
struct Case {
    files: Vec<String>,
    /// Each link's path, and which of the files, or of their folders, it leads to.
    links: Vec<(String, usize, bool)>,
    policy: String,
}

fn path(last: &'static [&'static str]) -> impl Strategy<Value = String> {
    (vec(select(FOLDERS), 0..3), select(last)).prop_map(|(folders, last)| [folders, vec![last]].concat().join("/"))
}

fn scope() -> impl Strategy<Value = String> {
    let name = prop_oneof![4 => select(FOLDERS), 2 => select(GLOBS)];
    let last = prop_oneof![3 => select(FOLDERS), 3 => select(FILES), 3 => select(GLOBS), 1 => Just("link")];
    let top = prop_oneof![7 => Just(""), 1 => Just("../outside/")];
    let spell = |(top, names, last): (&str, _, _)| top.to_owned() + &[names, vec![last]].concat().join("/");
    prop_oneof![1 => Just(".".to_owned()), 6 => (top, vec(name, 0..3), last).prop_map(spell)]
}

fn rules(most: usize) -> impl Strategy<Value = String> {
    let capability = select(&["file", "file", "file.read", "file.write"][..]);
    let rule = (capability, scope(), proptest::option::weighted(0.25, scope())).prop_map(|(capability, on, except)| {
        match except {
            Some(except) => format!("{{ on = '{capability}:{on}', except = ['{except}'] }}"),
            None => format!("'{capability}:{on}'"),
        }
    });
    vec(rule, 0..=most).prop_map(|rules| rules.join(", "))
}

fn case() -> impl Strategy<Value = Case> {
    let base = select(&[("allow", ""), ("deny", ""), ("deny", "'file:.',"), ("ask", "'file.read:.',")][..]);
    let policy = (base, rules(3), rules(1), rules(3)).prop_map(|((default, first), allow, ask, deny)| {
        format!("default = '{default}'\nallow = [{first} {allow}]\nask = [{ask}]\ndeny = [{deny}]")
    });
    let links = vec((path(&["link"]), 0..100_usize, any::<bool>()), 0..3);
    (vec(path(FILES), 3..12), links, policy).prop_map(|(files, links, policy)| Case { files, links, policy })
}

pub fn the_kernel_agrees_with_the_decision(s: Subject) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let cases = number("PINFOLD_TEST_CASES", if matches!(s.tier, Tier::Docker | Tier::MicroVm) { 20 } else { 50 });
    let seed = (number("PINFOLD_TEST_SEED", 1), thread::current().name().map(str::to_owned), s.tier as u8, is_root());
    let rng_seed = RngSeed::Fixed(BuildHasherDefault::<DefaultHasher>::new().hash_one(seed));
    let tally = Tally::default();
    let mut runner = TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() });
    runner.run(&case(), |case| compare(&s.afresh(), &case, &tally)).unwrap_or_else(|failure| panic!("{failure}"));
    // The test must have had something to compare, on both sides.
    println!("{tally:?}");
    assert!(
        tally.refused_runs.get() < cases / 2 && tally.permitted.get() > cases && tally.blocked.get() > cases,
        "{tally:?}"
    );
}

#[derive(Debug, Default)]
struct Tally {
    refused_runs: Cell<u32>,
    permitted: Cell<u32>,
    blocked: Cell<u32>,
    /// Allowed by the rules, and listed in the outcome as closed.
    narrowed: Cell<u32>,
}

fn compare(s: &Subject, case: &Case, tally: &Tally) -> Result<(), TestCaseError> {
    for file in &case.files {
        s.write(file, "text");
    }
    for (link, target, to_folder) in &case.links {
        let target = s.path(&case.files[target % case.files.len()]);
        if !s.has(link) {
            s.link(link, if *to_folder { target.parent().unwrap() } else { &target });
        }
    }
    let policy = s.load(&case.policy).map_err(|error| TestCaseError::reject(error.to_string()))?;
    let safety = s.safety(&case.policy);

    let mut attempts = Vec::new();
    for path in
        s.listing().into_iter().chain([s.workspace.clone(), s.path("../outside"), s.path("../outside/notes.txt")])
    {
        // What a folder holds or could hold, which for a link is another spelling of it.
        let inner = FILES.iter().map(|name| path.join(name)).filter(|inner| path.is_symlink() && inner.exists());
        let new =
            FILES.iter().map(|name| path.join(name)).filter(|new| path.is_dir() && !path.is_symlink() && !new.exists());
        attempts.extend(new.map(|new| (Capability::FileWrite, new)));
        for path in inner.collect::<Vec<_>>().into_iter().chain([path]) {
            attempts.extend(path.is_file().then(|| (Capability::FileWrite, path.clone())));
            attempts.push((Capability::FileRead, path));
        }
    }
    // A container has a folder of its own on the way to each mount, which lists only what is mounted.
    attempts.retain(|attempt| s.tier != Tier::Docker || *attempt != (Capability::FileRead, s.path("../outside")));
    let judge = policy.judge(Caller::agent("default"));
    let can = |capability, path: &Path| {
        judge.verdict(&Effect::file(capability, Path::new("/"), path).unwrap()) == Verdict::Allow
    };
    let real = |path: &Path| ResolvedPath::resolve(Path::new("/"), path).unwrap().as_path().to_owned();
    let spellings = |path: &Path| [path.to_owned(), real(path)];
    let is_behind_a_closed_folder = |path: &Path| {
        path.ancestors().any(|link| link.is_symlink() && !can(Capability::FileRead, link.parent().unwrap()))
    };
    let is_by_a_masked_link = |path: &Path| {
        let is_masked = |link: &Path| safety.allow_filesystem.at(link).forbidden.contains(Access::READ);
        path.ancestors()
            .any(|link| link.is_symlink() && is_masked(&real(link.parent().unwrap()).join(link.file_name().unwrap())))
    };
    let verdicts: Vec<(bool, bool)> =
        attempts.iter().map(|(how, path)| (can(*how, path), can(*how, &real(path)))).collect();

    let line = |(capability, path): &(Capability, std::path::PathBuf)| {
        let redirect = if *capability == Capability::FileRead { "<" } else { ">>" };
        format!("true {redirect} '{}' && printf 1 || printf 0\n", path.display())
    };
    let outcome = match s.executor.run(&s.job(&["sh", "-c", &attempts.iter().map(line).collect::<String>()]), &safety) {
        Err(ExecutorError::Unenforceable(cause)) if cause.contains("(pinfold.toml:") => {
            tally.refused_runs.update(|count| count + 1);
            return Ok(());
        }
        result => result.map_err(|error| TestCaseError::fail(error.to_string()))?,
    };
    prop_assert_eq!(outcome.stdout.len(), attempts.len(), "{:?} {}", &outcome.reason, outcome.err());
    let narrowed = &outcome.enforced.as_ref().unwrap().narrowed;
    for (((capability, path), (can_as_spelled, can_as_it_leads)), worked) in
        attempts.iter().zip(verdicts).zip(&outcome.stdout)
    {
        // Only a way through a masked link, or a name that doesn't exist, may be refused with a note.
        let is_listed = (real(path) != *path || !path.exists())
            && narrowed
                .iter()
                .any(|listed| spellings(path).iter().any(|path| path.starts_with(s.workspace.join(listed))));
        let count = match (*worked == b'1', can_as_spelled) {
            // The kernel guards files. It can't always refuse one spelling of a file that is open under another.
            (true, _) if can_as_it_leads => &tally.permitted,
            (false, false) => &tally.blocked,
            // Nor does it always follow a link that lies in a closed folder.
            (false, true) if is_listed || is_behind_a_closed_folder(path) => &tally.narrowed,
            // A link that can't be read isn't followed, even to write. The native sandbox lists such links.
            (false, true)
                if s.tier != Tier::Native && *capability == Capability::FileWrite && is_by_a_masked_link(path) =>
            {
                &tally.narrowed
            }
            (worked, _) => {
                return Err(TestCaseError::fail(format!("{capability} {path:?}: worked is {worked}; {narrowed:?}")));
            }
        };
        count.update(|count| count + 1);
    }
    Ok(())
}
