//! Trains the classifier's weights, and measures them. `docs/classifier.md` says how to use it.

mod corpus;
mod network;
mod random;
mod score;
mod views;

use pinfold_classify::training::{Group, Model, Outputs, ROLES, Weights, outputs};

use corpus::{Labelled, Server, plain};
use network::{Sample, Settings, Target, knob};
use score::Score;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str =
    "usage: train write CORPUS | train validate CORPUS [--errors] | train test CORPUS OTHER... [--errors]";

const FOLDS: usize = 5;

fn arguments() -> Settings {
    Settings {
        members: knob("AM", 4.0) as usize,
        units: knob("AU", 0.0) as usize,
        epochs: knob("AE", 20.0) as usize,
        rate: knob("AR", 0.4),
        damping: knob("AG", 1.0),
        dropout: knob("AD", 0.3),
        decay: knob("AL", 1e-4),
        min_servers: 2,
    }
}
fn tools() -> Settings {
    Settings {
        members: knob("M", 4.0) as usize,
        units: knob("U", 32.0) as usize,
        epochs: knob("E", 16.0) as usize,
        rate: knob("R", 0.15),
        damping: knob("G", 3.0),
        dropout: knob("D", 0.45),
        decay: knob("L", 1e-4),
        min_servers: knob("S", 3.0) as usize,
    }
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let (flags, words): (Vec<&str>, Vec<&str>) = words.iter().map(String::as_str).partition(|word| *word == "--errors");
    let [command, corpus, others @ ..] = words.as_slice() else { return Err(USAGE.into()) };
    let (corpus, examples) = (corpus::read(corpus)?, corpus::examples()?);
    let everything: Vec<&Server> = corpus.iter().chain(&examples).collect();
    let report = |title: &str, score: &Score| {
        println!("{title}: {score}");
        score.errors().filter(|_| !flags.is_empty()).for_each(|line| println!("    {line}"));
    };
    match (*command, others) {
        ("write", []) => std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/data/weights.bin"), train(&everything)?)?,
        ("validate", []) => {
            let (mut defined, mut called) = (Score::default(), Score::default());
            for fold in 0..FOLDS {
                let part = |is_held: bool| {
                    corpus
                        .iter()
                        .zip(0..)
                        .filter(move |(_, n)| (n % FOLDS == fold) == is_held)
                        .map(|(server, _)| server)
                };
                let weights = train(&part(false).chain(&examples).collect::<Vec<_>>())?;
                for server in part(true) {
                    test(&weights, server, &mut defined)?;
                    server.iter().try_for_each(|tool| test(&weights, &[views::as_called(tool)], &mut called))?;
                }
            }
            report("cross-validated by server", &defined);
            println!("from names alone: {called}");
        }
        ("test", [_, ..]) => {
            let weights = train(&everything)?;
            for path in others {
                let mut score = Score::default();
                let servers = if *path == "examples" { examples.clone() } else { corpus::read(path)? };
                servers.iter().try_for_each(|server| test(&weights, server, &mut score))?;
                report(path, &score);
            }
        }
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

/// Fits the model of arguments, then that of tools, which sees the first one's answers.
fn train(servers: &[&Server]) -> Result<Vec<u8>> {
    let views = views::of(servers);
    let groups: Vec<Group> =
        views.iter().map(|view| Group::of(view.tools.iter().map(|(_, tool)| &tool.definition))).collect();

    let mut samples = Vec::new();
    for (view, group) in views.iter().zip(&groups) {
        for ((server, tool), arguments) in view.tools.iter().zip(group.argument_features()) {
            for (pointer, features) in arguments {
                let has = |role| tool.roles.get(plain(pointer)).is_some_and(|label| label.starts_with(role));
                let targets = ROLES.into_iter().enumerate().map(|(output, role)| (vec![output], has(role)));
                samples.push(Sample::new(&features, targets.collect(), view.weight, *server));
            }
        }
    }
    let first = network::fit(&samples, &arguments());
    let (model, _) = Model::read(&first).ok_or("the model of arguments is malformed")?;

    samples.clear();

    for (view, group) in views.iter().zip(&groups) {
        for ((server, tool), features) in view.tools.iter().zip(group.tool_features(&model)) {
            samples.push(Sample::new(&features, targets(tool), view.weight, *server));
        }
    }
    Ok([first.as_slice(), &network::fit(&samples, &tools())].concat())
}

/// Each family, and the actions within those that the tool touches.
fn targets(tool: &Labelled) -> Vec<Target> {
    let has = |of: &Outputs| tool.capabilities.iter().any(|label| label == of.capability.name());
    let touches = |family| outputs().any(|of| of.family == family && has(&of));
    let mut targets: Vec<Target> = outputs().map(|of| (vec![of.family], touches(of.family))).collect();
    targets.dedup();
    targets.extend(outputs().filter(|of| touches(of.family)).filter_map(|of| Some((of.action?.into(), has(&of)))));
    targets
}

fn test(weights: &[u8], tools: &[Labelled], score: &mut Score) -> Result<()> {
    let weights = Weights::read(weights).ok_or("the weights are malformed")?;
    let answers = Group::of(tools.iter().map(|tool| &tool.definition)).classify(&weights);
    score.0.extend(tools.iter().cloned().zip(answers));
    Ok(())
}
