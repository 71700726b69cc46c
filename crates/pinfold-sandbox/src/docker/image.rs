//! Finds an image, and pulls it if it is missing.

use std::collections::HashMap;

use indicatif::{ProgressBar, ProgressStyle};
use pinfold_policy::Environment;
use serde_json::Value;

use super::engine::{Engine, failure};
use crate::executor::ExecutorError;

pub(super) struct Image {
    pub id: String,
    pub environment: Environment,
}

impl Engine {
    /// If it `shows` a pull, that is on standard error.
    pub(super) fn image(&self, name: &str, shows: bool) -> Result<Image, ExecutorError> {
        let inspect = || self.request("GET", &format!("/images/{name}/json"), None);
        let about = match inspect()? {
            missing if missing.status == 404 => self.pull(name, shows).and_then(|()| inspect())?,
            found => found,
        };
        let about = about.checked(&format!("find the image {name}"))?.json();
        let variables = about.pointer("/Config/Env").and_then(Value::as_array).into_iter().flatten();
        let variables =
            variables.filter_map(|it| it.as_str()?.split_once('=')).map(|(name, value)| (name.into(), value.into()));
        Ok(Image {
            id: about.get("Id").and_then(Value::as_str).unwrap_or(name).to_owned(),
            environment: variables.collect(),
        })
    }

    fn pull(&self, name: &str, shows: bool) -> Result<(), ExecutorError> {
        let what = format!("pull the image {name} (for one that needs a login, run `docker pull` first)");
        // Without a tag the engine would pull every one.
        let tag =
            if name.rsplit('/').next().is_some_and(|last| last.contains([':', '@'])) { "" } else { "&tag=latest" };
        let bar = if shows {
            crate::progress::announce(&format!("pulling {name}"), ProgressBar::new(0))
        } else {
            ProgressBar::hidden()
        };
        bar.set_style(
            ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}").unwrap_or(ProgressStyle::default_bar()),
        );
        let events = self.request("POST", &format!("/images/create?fromImage={name}{tag}"), None)?.checked(&what)?.body;
        let mut layers = HashMap::new();
        for event in serde_json::Deserializer::from_reader(events).into_iter::<Value>() {
            let event = event.unwrap_or_else(|error| serde_json::json!({ "error": error.to_string() }));
            if let Some(error) = event.get("error") {
                return Err(failure(&what, Some(error)));
            }
            let [done, total] = ["current", "total"].map(|key| event.get("progressDetail")?.get(key)?.as_u64());
            if let Some(sizes) = done.zip(total).filter(|_| event.get("status").is_some_and(|it| it == "Downloading")) {
                layers.insert(event.get("id").map(Value::to_string), sizes);
                bar.set_length(layers.values().map(|(_, total)| total).sum());
                bar.set_position(layers.values().map(|(done, _)| done).sum());
            }
        }
        Ok(())
    }
}

/// Has `unpack` read an image's files as a tar archive. Gives the image's variables.
#[cfg(feature = "microvm")]
pub(crate) fn export(
    name: &str,
    machine: &pinfold_policy::Machine,
    unpack: impl FnOnce(&mut dyn std::io::Read) -> std::io::Result<()>,
) -> Result<Environment, ExecutorError> {
    let engine = Engine::connect(None, machine)?;
    let image = engine.image(name, true)?;
    let settings = serde_json::json!({ "Image": image.id, "Cmd": ["never-started"] });
    let made = engine.request("POST", "/containers/create", Some(&settings))?.checked("create a container")?.json();
    let container = format!("/containers/{}", made.get("Id").and_then(Value::as_str).unwrap_or_default());
    let exported =
        engine.request("GET", &format!("{container}/export"), None).and_then(|it| it.checked("export the image"));
    let unpacked = exported.and_then(|mut response| Ok(unpack(&mut response.body)?));
    engine.request("DELETE", &format!("{container}?v=1"), None).and(unpacked).map(|()| image.environment)
}
