//! The other places that a tool may take a path for. Tools tidy what a model writes, each in its own way.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use pinfold_policy::{ResolvedPath, normalize};

const MAX_SPELLINGS: usize = 64;

/// Where `value` leads after any of those changes, in any order, if that is elsewhere. `None` if there are too many.
///
/// `own` is where it leads as it is, and `plain` gives a path as the system takes it.
pub(super) fn of(
    value: &str,
    (folder, own): (&Path, Option<PathBuf>),
    plain: impl Fn(&str) -> String,
) -> Option<Vec<PathBuf>> {
    let is_ordinary = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    let leads_plainly = own.as_ref().is_none_or(|own| !own.as_os_str().as_encoded_bytes().contains(&b'%'));
    if value.bytes().all(is_ordinary) && !value.contains("..") && leads_plainly {
        return Some(Vec::new());
    }
    let place = |spelling: &str| folder.join(plain(spelling));
    let real = |spelling: &str| Some(ResolvedPath::resolve(folder, &place(spelling)).ok()?.as_path().to_owned());
    let (mut all, mut places) = (vec![value.to_owned()], Vec::new());
    for at in 0..=MAX_SPELLINGS {
        let Some(last) = all.get(at).cloned() else { return Some(places) };
        let leads = if at == 0 { own.clone() } else { real(&last) };
        places.extend(Some(place(&last)).filter(|place| leads != own && !places.contains(place)));
        // A mention, as in `@src/main.rs`, unless there is a folder such as `@types`.
        let mentioned =
            last.strip_prefix('@').filter(|_| !folder.join(last.split('/').next().unwrap_or_default()).exists());
        let changed = [
            Some(
                last.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}').trim_matches(['"', '\'']).to_owned(),
            ),
            Some(last.replace('\\', "/").replace('\0', "")),
            mentioned.map(|rest| rest.trim_start_matches('/').to_owned()),
            Some(percent_decode_str(&last).decode_utf8_lossy().into_owned()),
            // Node.js takes `..` out before it follows any link.
            last.contains("..").then(|| normalize(&place(&last)).to_string_lossy().into_owned()),
            // Gemini CLI decodes again where a link has led.
            leads.and_then(|real| real.into_os_string().into_string().ok()).filter(|real| is_encoded(real, folder)),
        ];
        for spelling in changed.into_iter().flatten() {
            all.extend(Some(spelling).filter(|spelling| !all.contains(spelling)));
        }
    }
    None
}

/// The workspace's own path doesn't count, or every call in it would lead outside.
fn is_encoded(real: &str, folder: &Path) -> bool {
    real.contains('%') && !folder.to_string_lossy().contains('%')
}
