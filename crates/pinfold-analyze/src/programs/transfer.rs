//! Programs that make files of other files or of downloads: where each new one lands.

use std::path::{Path, PathBuf};

use pinfold_policy::Capability::{FileDelete, FileRead, FileWrite};
use pinfold_policy::{Effect, Objection};

use super::roles::Use;
use super::vocabulary::{Role, Traits};
use crate::files::{self, Selection};
use crate::{network, text};

pub(super) fn apply(command: &mut Use<'_, '_>) {
    let invocation = command.invocation;
    let target = invocation.last(Role::Target).or(invocation.has(Traits::NEARBY).then_some("."));
    for source in invocation.all(Role::Source) {
        copy(command, source, target);
    }
    invocation.all(Role::Pack).for_each(|path| pack(command, path));
    let into = invocation.last(Role::Into);
    for url in invocation.all(Role::Url).filter(|_| invocation.has(Traits::SAVES)) {
        let path = url.split_once("://").map_or(url, |(_, rest)| rest).split(['?', '#']).next().unwrap_or(url);
        let name = path.split_once('/').and_then(|(_, path)| path.rsplit('/').next()).filter(|name| !name.is_empty());
        let name = if url.contains(text::is_open) { url } else { name.unwrap_or("index.html") };
        command.file(FileWrite, &format!("{}/{name}", into.unwrap_or(".")));
    }
    if invocation.has(Traits::UNPACKS) {
        let tree = Selection { is_uncertain: true, ..Selection::default() };
        command.findings.path(FileWrite, command.base.as_deref(), into.unwrap_or("."), Some(&tree));
    }
}

/// Whether `path` is on another machine, which is then contacted.
fn is_remote(command: &mut Use<'_, '_>, path: &str) -> bool {
    if !command.invocation.has(Traits::REMOTE) {
        return false;
    }
    let is_url = path.contains("://");
    match network::remote_path(path) {
        // A container's name, or a bucket's.
        _ if command.invocation.has(Traits::OPAQUE) => return is_url || network::remote_path(path).is_some(),
        _ if is_url => command.findings.url(path, FileRead),
        Some((host, _)) => command.host(host),
        None if path.contains(text::is_open) => command.findings.contact(None),
        None => {}
    }
    is_url || network::remote_path(path).is_some()
}

fn copy(command: &mut Use<'_, '_>, source: &str, target: Option<&str>) {
    // Nothing shows whether a target on the agent's machine is a folder.
    let as_folder = target.filter(|target| command.findings.policy.is_remote() && !target.ends_with('/'));
    if let Some(folder) = as_folder.filter(|target| network::remote_path(target).is_none()) {
        let inside = place(command, source, &format!("{folder}/")).unwrap_or_else(|| Path::new(folder).join("*"));
        let inside = files::locate(command.process.folder.as_deref(), &inside.to_string_lossy());
        inside.into_iter().for_each(|inside| command.findings.if_named(FileWrite, &inside));
    }
    let (invocation, folder) = (command.invocation, command.process.folder.clone());
    let is_fetched = is_remote(command, source);
    let target = target.filter(|target| !is_remote(command, target));
    let place = target.and_then(|target| place(command, source, target));
    if invocation.has(Traits::LINKS) {
        // A symlink's text starts at its own folder, and a hard link's at the working folder. Neither is read yet.
        for start in [folder.as_deref(), place.as_deref().and_then(Path::parent)] {
            let pointed =
                files::locate(start, source).and_then(|path| Effect::file(FileRead, Path::new("/"), &path).ok());
            pointed.into_iter().for_each(|effect| command.findings.add_if(Objection::Named, effect));
        }
        // Writing to a hard link changes the file itself.
        if invocation.has(Traits::DEEP) {
            [FileRead, FileWrite].into_iter().for_each(|capability| command.path(capability, source));
        }
    } else if invocation.has(Traits::MOVES)
        && files::locate(folder.as_deref(), source).is_some_and(|path| path.is_symlink())
    {
        // Only the link moves.
    } else if !is_fetched {
        command.path(FileRead, source);
    }
    let from = files::locate(folder.as_deref(), source).filter(|_| !is_fetched);
    match (target, &place) {
        (None, _) => {}
        (Some(target), None) => {
            let tree = Selection { is_uncertain: true, ..Selection::default() };
            command.findings.path(FileWrite, folder.as_deref(), target, Some(&tree));
        }
        (_, Some(place)) => land(command, from.as_deref(), place),
    }
    // To save by renaming one's own temporary file deletes nothing that was there.
    if invocation.has(Traits::MOVES) && !is_fetched && !from.is_some_and(|from| command.findings.has_created(&from)) {
        command.path(FileDelete, source);
    }
}

/// Where the copy of `source` lands. `None` if its name or the target isn't known.
fn place(command: &Use<'_, '_>, source: &str, target: &str) -> Option<PathBuf> {
    let invocation = command.invocation;
    let path = files::locate(command.process.folder.as_deref(), target)?;
    let is_folder = target.ends_with('/')
        || path.is_dir()
        || command.findings.disk.is_folder(&path)
        || invocation.all(Role::Source).nth(1).is_some();
    let is_contents =
        source.ends_with("/.") || source == "." || invocation.has(Traits::CONTENTS) && source.ends_with('/');
    if invocation.has(Traits::EXACT) || !is_folder || is_contents {
        return Some(path);
    }
    let source =
        network::remote_path(source).filter(|_| invocation.has(Traits::REMOTE)).map_or(source, |(_, path)| path);
    Path::new(source)
        .file_name()
        .filter(|_| !source.contains(text::is_open) && !source.contains('*'))
        .map(|name| path.join(name))
}

fn land(command: &mut Use<'_, '_>, source: Option<&Path>, place: &Path) {
    let invocation = command.invocation;
    command.findings.file(FileWrite, None, &place.to_string_lossy());
    let unknown = Selection { is_uncertain: true, ..Selection::default() };
    match (source, &command.tree) {
        (Some(source), Some(tree)) if source.exists() => command.findings.walk(FileWrite, source, place, tree),
        // What it holds is made by the call, or comes from elsewhere.
        (_, Some(_)) => command.findings.walk(FileWrite, place, place, &unknown),
        _ => {}
    }
    if invocation.has(Traits::MOVES) {
        command.findings.disk.move_to(place);
    }
    if invocation.has(Traits::MIRRORS) {
        command.findings.path(FileDelete, None, &place.to_string_lossy(), Some(&unknown));
    }
    if invocation.has(Traits::LINKS | Traits::DEEP) {
        command.findings.disk.place(place, source.filter(|_| !invocation.has(Traits::LINKS)).map(Path::to_owned));
    }
}

fn pack(command: &mut Use<'_, '_>, path: &str) {
    let invocation = command.invocation;
    let made = match path.rsplit_once('.') {
        _ if path == "-" => return,
        // What `find` picks gets its new name beside the old.
        _ if !text::is_known(path) || invocation.has(Traits::DEEP) => path.to_owned(),
        Some((stem, "tgz")) if invocation.has(Traits::EXPANDS) => format!("{stem}.tar"),
        Some((stem, _)) if invocation.has(Traits::EXPANDS) => stem.to_owned(),
        _ => format!("{path}{}", invocation.last(Role::Suffix).unwrap_or_default()),
    };
    command.path(FileRead, path);
    command.path(FileWrite, &made);
    if !invocation.has(Traits::KEEPS) {
        command.path(FileDelete, path);
    }
}
