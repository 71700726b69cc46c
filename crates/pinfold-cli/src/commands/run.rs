//! `run`, `setup` and `doctor`.

use std::io::{self, IsTerminal, Write};
use std::mem::ManuallyDrop;

use pinfold::entry::Entry;
use pinfold::entry::GuestRecipe;
use pinfold::{Builder, Code, Feature, Guard, Input, Outcome, Output};
use serde_json::json;

use super::Exit;
use crate::arguments::{Options, Run, Runtime};
use crate::{print, prompt};

pub(super) fn run(options: &Options, asked: &Run) -> Exit {
    let builder = asked.gateway.iter().fold(options.builder(), Builder::behind_gateway);
    // The process exits next, which frees it faster.
    let guard = ManuallyDrop::new(if prompt::is_possible() { builder.approver(prompt::ask) } else { builder }.build()?);
    print::if_observed(&guard);
    let run = match (asked.lang, asked.command.split_first()) {
        (Some(language), Some((file, arguments))) => {
            pinfold::Run::code(Code::read(language, file.as_ref())?, arguments)
        }
        (None, Some((shell, [flag, line]))) if asked.gateway.is_some() && shell == "bash" && flag == "-c" => {
            Entry(&guard).shell(&line.to_string_lossy(), None)?
        }
        _ => pinfold::Run::new(&asked.command),
    };
    let mut run = run.tool(&asked.tool).input(Input::Inherit).forward_signals();
    if let Some(arguments) = &asked.gateway_call {
        run = run.of_call(serde_json::from_str(arguments)?);
    }
    if let Some(executor) = asked.executor {
        run = run.executor(executor);
    }
    if asked.dry_run || asked.stage {
        run = if asked.dry_run { run.dry_run() } else { run.stage() };
    }
    if !options.json {
        run = run.output(Output::Inherit).on_violation(|violation| print::remark(&violation.reason));
    }
    let outcome = guard.run(run)?;
    if !options.json {
        return conclude(&outcome);
    }
    print::line(serde_json::to_string(&outcome)?)?;
    Ok(u8::try_from(outcome.exit_code)?)
}

/// Says what a run's own output hasn't.
pub(super) fn conclude(outcome: &Outcome) -> Exit {
    if let Some(diff) = outcome.staged.as_ref().and_then(|staged| staged.diff.as_ref()) {
        show_diff(diff)?;
    }
    let is_new = |reason: &&String| outcome.violations.iter().all(|violation| violation.reason != **reason);
    outcome.reason.iter().filter(is_new).for_each(|reason| print::remark(reason));
    let observed = outcome.decision.iter().filter(|decision| decision.observed.is_some());
    observed
        .filter(|decision| outcome.observed.iter().all(|seen| !decision.reason.starts_with(&seen.reason)))
        .for_each(|decision| print::remark(&decision.reason));
    outcome.hints.iter().for_each(|hint| print::remark(&pinfold::printable(hint)));
    Ok(u8::try_from(outcome.exit_code)?)
}

/// A file's text is to be read on a terminal, and to be patched from elsewhere.
fn show_diff(diff: &str) -> io::Result<()> {
    if diff.is_empty() {
        print::remark("it changes no file");
    }
    let inert = |line: &str| line.split('\t').map(pinfold::printable).collect::<Vec<_>>().join("\t");
    match io::stdout().is_terminal() {
        true => diff.lines().try_for_each(|line| print::line(inert(line))),
        false => io::stdout().write_all(diff.as_bytes()),
    }
}

pub(super) fn set_up(options: &Options, runtime: &Runtime) -> Exit {
    let Runtime::Microvm { kernel, modules, root, image, emulate } = runtime else {
        let path = pinfold::entry::set_up_wasm_python()?;
        let text = "Python for WASM is ready: pinfold run --executor wasm --lang python FILE";
        print::result(options.json, &json!({ "path": path.to_string_lossy() }), text)?;
        return Ok(0);
    };
    let [kernel, modules, root] = [kernel, modules, root].map(Clone::clone);
    let (path, launchers) = pinfold::entry::set_up_microvm(&GuestRecipe {
        kernel,
        modules,
        root,
        image: image.clone(),
        emulate: *emulate,
    })?;
    let working = launchers.iter().find(|launcher| launcher.works);
    let last = working.map_or(
        "No launcher can start this guest here. If there was an earlier one, that stays in use.".to_owned(),
        |launcher| format!("The guest is ready: pinfold run --executor {} -- COMMAND", launcher.name),
    );
    let about = json!({ "path": path.to_string_lossy(), "launchers": launchers });
    print::result(options.json, &about, format!("{}\n{last}", table(&launchers)))?;
    Ok(working.is_none().into())
}

fn table(features: &[Feature]) -> String {
    let line = |feature: &Feature| {
        let state = match (feature.works, feature.required) {
            (true, _) => "ok",
            (false, false) => "limited",
            (false, true) => "missing",
        };
        format!("{state:8} {:14} {}\n", feature.name, feature.detail)
    };
    features.iter().map(line).collect()
}

pub(super) fn doctor(options: &Options) -> Exit {
    let features = Guard::doctor()?;
    let can_run = features.iter().all(|feature| feature.works || !feature.required);
    let mut text = table(&features);
    text += if can_run {
        "\nThe native executor works here."
    } else {
        "\nThe native executor can't run here, so `pinfold run` will refuse."
    };
    print::result(options.json, &json!({ "can_run": can_run, "features": features }), text)?;
    Ok(u8::from(!can_run))
}
