//! Puts a hook into a client's settings, and takes it out.

use std::path::{Path, PathBuf};

use pinfold::entry::{Entry, Machine, digest};
use pinfold::{Error, Guard};
use serde::Serialize;
use serde_json::{Value, json};

use super::settings::{self, Settings, failed};
use super::{Client, Hook, TIMEOUT, wrapper};

/// What installing or uninstalling has done.
#[derive(Debug, Serialize)]
pub struct Change {
    /// The client's settings file.
    pub settings: PathBuf,
    /// Whether any file has been changed.
    pub changed: bool,
    /// What is left for the user to do or to know.
    pub notes: Vec<String>,
}

impl Client {
    /// Whether the hook goes into the user's own settings. Codex reads a project's hooks only once it trusts the project,
    /// and Gemini CLI only if it is started in that very folder. Neither says when it hasn't.
    fn is_for_the_user(self) -> bool {
        matches!(self, Self::Codex | Self::Gemini)
    }

    fn settings_file(self, workspace: &Path, machine: &Machine) -> Result<PathBuf, Error> {
        let homeless = || Error::Input("there is no home folder; set HOME".to_owned());
        Ok(match self {
            // The hook names paths of this machine, so it isn't for the settings that a team shares.
            Self::ClaudeCode => workspace.join(".claude/settings.local.json"),
            Self::Codex => machine.folder_or("CODEX_HOME", ".codex").ok_or_else(homeless)?.join("hooks.json"),
            Self::Gemini => {
                machine.folder_or("GEMINI_CLI_HOME", "").ok_or_else(homeless)?.join(".gemini/settings.json")
            }
            Self::Cursor => workspace.join(".cursor/hooks.json"),
        })
    }

    fn events(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &["PreToolUse", "PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PreToolUse", "PostToolUse"],
            Self::Gemini => &["BeforeTool", "AfterTool"],
            Self::Cursor => &["preToolUse", "postToolUse", "postToolUseFailure"],
        }
    }

    /// A hook for every tool, which blocks the call if it fails.
    fn entry(self, command: &str) -> Value {
        let seconds = TIMEOUT.as_secs();
        match self {
            Self::ClaudeCode | Self::Codex => {
                json!({ "hooks": [{ "type": "command", "command": command, "timeout": seconds, "onFailure": "block" }] })
            }
            // It has no such switch, and blocks only on this code.
            Self::Gemini => {
                let command = format!("{command} || {{ echo 'pinfold has failed' >&2; exit 2; }}");
                json!({ "hooks": [{ "name": "pinfold", "type": "command", "command": command, "timeout": seconds * 1000 }] })
            }
            Self::Cursor => json!({ "command": command, "timeout": seconds, "failClosed": true }),
        }
    }

    /// Why it couldn't read these settings, if it couldn't. It would then run without the hook.
    fn ensure_readable(self, text: &str, path: &Path) -> Result<(), Error> {
        let plain = match self {
            Self::ClaudeCode => text.trim_start_matches('\u{feff}'),
            Self::Codex => text,
            Self::Gemini | Self::Cursor => return Ok(()),
        };
        serde_json::from_str::<Value>(plain).map(drop).map_err(|why| {
            Error::Input(format!(
                "{} is left as it is: {self} reads only plain JSON, without comments ({why})",
                path.display()
            ))
        })
    }

    /// Whether `command` is pinfold's hook for this workspace.
    fn owns(self, workspace: &Path, command: &str) -> bool {
        let words = shlex::split(command).unwrap_or_default();
        let [program, verb, client, options @ ..] = words.as_slice() else { return false };
        let is_pinfold = program.rsplit('/').next().is_some_and(|name| name.starts_with("pinfold"))
            || pinfold::entry::own_program().is_ok_and(|own| own == Path::new(program));
        let within = options.iter().skip_while(|word| *word != "--within").nth(1);
        let is_here = !self.is_for_the_user() || within.is_some_and(|folder| workspace == Path::new(folder));
        is_pinfold && verb == "hook" && *client == self.to_string() && is_here
    }

    fn notes(self, settings: &Value, workspace: &Path) -> Vec<String> {
        let is_off = settings.get("disableAllHooks") == Some(&true.into())
            || settings.pointer("/hooksConfig/enabled") == Some(&false.into());
        let off = is_off.then_some("These settings turn all hooks off, so nothing is guarded until you change that.");
        let (start, more) = match self {
            Self::ClaudeCode => (
                "Claude Code",
                "When it asks about `pinfold hook …`, allow that for good, and only the policy's questions are left.",
            ),
            Self::Codex => ("Codex", "Nothing is guarded until you trust the hook, under /hooks."),
            Self::Gemini => ("Gemini CLI", "It runs hooks only if it trusts the folder."),
            Self::Cursor => ("Cursor", "It runs the hook only if it trusts the folder."),
        };
        off.map(str::to_owned)
            .into_iter()
            .chain([format!("Start {start} in {}. {more}", workspace.display())])
            .collect()
    }
}

/// Where Codex is told to let the hook's command out of its own sandbox, inside which pinfold's can't start.
fn rules_file(hooks: &Path, workspace: &Path) -> PathBuf {
    hooks
        .with_file_name("rules")
        .join(format!("pinfold-{:.12}.rules", digest([workspace.as_os_str().as_encoded_bytes()])))
}

impl Hook {
    /// Has the client call this hook, under the guard's policy. To do it again changes nothing.
    pub fn install(&self, guard: &Guard) -> Result<Change, Error> {
        let (client, workspace, machine) = (self.client, guard.workspace(), Entry(guard).machine());
        let state = machine.variable("PINFOLD_STATE_DIR").and(machine.state.clone());
        let start = Self { state, ..self.clone() }.words(guard)?;
        let session = self.session.iter().map(|session| format!("--session={session}"));
        let within = client.is_for_the_user().then(|| ["--within".to_owned(), workspace.display().to_string()]);
        let words: Vec<String> = start.iter().cloned().chain(session).chain(within.into_iter().flatten()).collect();

        let path = client.settings_file(workspace, machine)?;
        let settings = Settings::read(&path)?;
        if client == Client::Cursor {
            settings.set_if_absent("version", &1.into())?;
        }
        for event in client.events() {
            settings.put(event, &client.entry(&wrapper::join(&words)), &|command| client.owns(workspace, command))?;
        }
        client.ensure_readable(&settings.text(), &path)?;
        let mut changed = settings.save()?;
        if client == Client::Codex {
            let (file, pattern) = (rules_file(&path, workspace), json!([start, vec!["--exec".to_owned()]].concat()));
            let rule = format!(
                "# This command makes a sandbox of its own.\nprefix_rule(pattern = {pattern}, decision = \"allow\")\n"
            );
            if std::fs::read_to_string(&file).ok().as_ref() != Some(&rule) {
                changed = settings::save(&file, &rule).map(|()| true).map_err(failed(&file))?;
            }
        }
        Ok(Change { notes: client.notes(&settings.value(), workspace), settings: path, changed })
    }

    /// Undoes that. It needs no policy that loads, or a broken one would leave the client blocked.
    pub fn uninstall(&self) -> Result<Change, Error> {
        let (client, machine) = (self.client, Machine::new(std::env::vars_os()));
        let named = self.policy.clone().or_else(|| machine.variable("PINFOLD_POLICY").map(PathBuf::from));
        let start = named
            .map_or_else(std::env::current_dir, |file| std::path::absolute(file)?.with_file_name("").canonicalize());
        let start = start.map_err(failed(self.policy.as_deref().unwrap_or(Path::new("."))))?;
        let workspace = start.ancestors().find(|folder| self.policy.is_some() || folder.join("pinfold.toml").exists());
        let workspace = workspace.unwrap_or(&start);
        let path = client.settings_file(workspace, &machine)?;
        let settings = Settings::read(&path)?;
        settings.take_out(&|command| client.owns(workspace, command));
        let rules = Some(rules_file(&path, workspace)).filter(|file| client == Client::Codex && file.exists());
        let removed = rules.map(|file| settings::remove(&file).map_err(failed(&file))).transpose()?;
        Ok(Change { changed: settings.save()? || removed.is_some(), settings: path, notes: Vec::new() })
    }
}
