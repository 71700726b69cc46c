//! Loads `[sandbox]`, `[programs.…]`, `[servers.…]` and `[tools.…]`. A key that a later file sets replaces the earlier one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;

use super::{Loader, parse_at, written};
use crate::capability::{Capabilities, Capability};
use crate::condition::Condition;
use crate::decision::Verdict;
use crate::error::PolicyError;
use crate::file::{Block, Filesystem, Network, Text};
use crate::layer::{Layer, Written};
use crate::rule::{Group, Rule, Standing};
use crate::scope::{CommandPattern, HostPattern, NamePattern, Scope};
use crate::server::{Location, Server};
use crate::settings::{Settings, Variable};
use crate::source::{Place, Source};

/// What a schema for a tool's arguments usually has at its top.
const KEYWORDS: &str = "type required properties additionalProperties patternProperties allOf anyOf oneOf";

impl Loader<'_> {
    pub(super) fn add_blocks(
        &mut self,
        sandbox: Option<Block>,
        programs: BTreeMap<Text, Block>,
        tools: BTreeMap<Text, Block>,
        source: &Arc<Source>,
        layer: &mut Layer,
    ) -> Result<(), PolicyError> {
        if let Some(block) = sandbox {
            if let Some(grant) = &block.grant {
                let message = "`grant` is for one tool or program; for all of them, use `allow`";
                return Err(PolicyError::at(&source.at(grant.span()), message));
            }
            refuse_tool_keys(&block, source)?;
            refuse_server_keys(&block, source)?;
            self.apply(block, source, &mut layer.sandbox)?;
        }
        for (name, block) in programs {
            refuse_tool_keys(&block, source)?;
            refuse_server_keys(&block, source)?;
            let pattern = parse_at(&name, source, |text| CommandPattern::parse(text, self.anchors))?;
            let earlier = layer.programs.iter().position(|(known, _)| *known == pattern);
            let mut settings = earlier.map_or_else(Settings::default, |at| layer.programs.remove(at).1);
            self.apply(block, source, &mut settings)?;
            layer.programs.push((pattern, settings));
        }
        for (name, block) in tools {
            let pattern = NamePattern::new(name.get_ref());
            let settings = layer.tools.entry(pattern.as_str().to_owned()).or_default();
            refuse_server_keys(&block, source)?;
            declare(&block, source, settings)?;
            self.apply(block, source, settings)?;
            if matches!(pattern, NamePattern::Glob(_)) && !layer.tool_globs.contains(&pattern) {
                layer.tool_globs.push(pattern);
            }
        }
        Ok(())
    }

    pub(super) fn add_servers(
        &mut self,
        servers: BTreeMap<Text, Block>,
        source: &Arc<Source>,
        layer: &mut Layer,
    ) -> Result<(), PolicyError> {
        for (name, block) in servers {
            refuse_tool_keys(&block, source)?;
            parse_at(&name, source, Server::check_name)?;
            let (location, settings) = layer.servers.entry(name.into_inner()).or_default();
            *location = locate(&block, source)?.or(location.take());
            if let (Some(shared), Some(Location::Url { .. })) = (&block.shared, location) {
                let message = "`shared` is for a server with a `command`; pinfold starts no process for a `url`";
                return Err(PolicyError::at(&source.at(shared.span()), message));
            }
            settings.is_shared = block.shared.as_ref().map(|shared| *shared.get_ref()).or(settings.is_shared);
            self.apply(block, source, settings)?;
        }
        Ok(())
    }

    /// Loads a text that is one block.
    pub(crate) fn settings(&mut self, source: &Arc<Source>) -> Result<Settings, PolicyError> {
        let mut settings = Settings::default();
        self.apply(crate::file::parse_as(source)?, source, &mut settings).map(|()| settings)
    }

    fn apply(&mut self, block: Block, source: &Arc<Source>, settings: &mut Settings) -> Result<(), PolicyError> {
        settings.executor = block.executor.or(settings.executor);
        if let Some(image) = &block.image {
            settings.image = Some(parse_at(image, source, image_name)?);
        }
        settings.timeout = block.timeout.map(|timeout| timeout.0).or(settings.timeout);
        settings.home = block.home.or(settings.home);
        settings.allow_subprocess = block.allow_subprocess.or(settings.allow_subprocess);
        settings.max_memory = block.max_memory.map(|size| size.0).or(settings.max_memory);
        settings.max_millicpus = block.max_cpus.map(|cpus| cpus.0).or(settings.max_millicpus);
        settings.max_processes = block.max_processes.map(u32::from).or(settings.max_processes);
        settings.max_file_size = block.max_file_size.map(|size| size.0).or(settings.max_file_size);
        settings.max_output = block.max_output.map(|size| size.0).or(settings.max_output);
        if let Some(names) = block.env {
            let variables = settings.env.get_or_insert_default();
            for name in &names {
                variables.push(parse_at(name, source, variable)?);
            }
        }
        if let Some(Written { value, place }) = block.allow_network.map(|value| written(value, source)) {
            let network = Capabilities::of(Capability::Network);
            let (denied, hosts) = match value {
                Network::All(all) => ((!all).then_some(network), Vec::new()),
                Network::Only(hosts) => (Some(network), hosts),
            };
            settings.network = Some(self.narrow("allow_network", place, Verdict::Deny, denied, &hosts)?);
            let endpoint = |host: &Text| host.get_ref().trim().parse::<HostPattern>().ok()?.endpoint();
            settings.hosts = hosts.iter().map(endpoint).collect::<Option<_>>().unwrap_or_default();
        }
        if let Some(Written { value, place }) = block.allow_filesystem.map(|value| written(value, source)) {
            let (denied, paths) = match value {
                Filesystem::All(all) => ((!all).then_some(Capabilities::FILE), Vec::new()),
                Filesystem::ReadOnly(_) => (Some(Capabilities::CHANGE), Vec::new()),
                Filesystem::Only(paths) => (Some(Capabilities::FILE), paths),
            };
            settings.filesystem = Some(self.narrow("allow_filesystem", place, Verdict::Deny, denied, &paths)?);
        }
        if let Some(Written { value, place }) = block.requires_approval.map(|value| written(value, source)) {
            let asked = value.then_some(Capabilities::of(Capability::Tool));
            settings.approval = Some(self.narrow("requires_approval", place, Verdict::Ask, asked, &[])?);
        }
        if let Some(entries) = block.grant {
            let group = self.new_group();
            settings.grants.push(group);
            for entry in entries.get_ref() {
                let rule = self.rule(entry, Verdict::Allow, source)?;
                self.push(Rule { standing: Standing::Grant, group, ..rule });
            }
        }
        Ok(())
    }

    /// The group for a narrowing setting. It holds one rule, or none if the setting takes nothing away.
    fn narrow(
        &mut self,
        key: &str,
        place: Place,
        verdict: Verdict,
        taken: Option<Capabilities>,
        except: &[Text],
    ) -> Result<Group, PolicyError> {
        let group = self.new_group();
        if let Some(capabilities) = taken {
            let mut rule = Rule::new(verdict, capabilities, Scope::Everywhere, Standing::Own);
            self.add_exceptions(&mut rule, except, &place.source)?;
            let text = format!("{key} = {}", place.text().split_whitespace().collect::<Vec<_>>().join(" "));
            self.push(Rule { text, place: Some(place), group, ..rule });
        }
        Ok(group)
    }
}

fn refuse_tool_keys(block: &Block, source: &Arc<Source>) -> Result<(), PolicyError> {
    let keys = [
        ("capabilities", block.capabilities.as_ref().map(Spanned::span)),
        ("arguments", block.arguments.as_ref().map(Spanned::span)),
        ("schema", block.schema.as_ref().map(Spanned::span)),
        ("require", block.require.as_ref().map(Spanned::span)),
    ];
    refuse(keys, "tools", source)
}

fn refuse_server_keys(block: &Block, source: &Arc<Source>) -> Result<(), PolicyError> {
    let keys = [
        ("command", block.command.as_ref().map(Spanned::span)),
        ("url", block.url.as_ref().map(Spanned::span)),
        ("headers", block.headers.as_ref().map(Spanned::span)),
        ("shared", block.shared.as_ref().map(Spanned::span)),
    ];
    refuse(keys, "servers", source)
}

fn refuse<const N: usize>(
    keys: [(&str, Option<Range<usize>>); N],
    table: &str,
    source: &Arc<Source>,
) -> Result<(), PolicyError> {
    match keys.into_iter().find_map(|(key, span)| Some((key, span?))) {
        Some((key, span)) => Err(PolicyError::at(&source.at(span), format!("`{key}` belongs under `[{table}.NAME]`"))),
        None => Ok(()),
    }
}

fn image_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    match is_plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.contains("..") {
        true => Ok(name.to_owned()),
        false => Err("this isn't an image's name, such as `python:3.11-slim`".to_owned()),
    }
}

/// Loads the keys that only a server has.
fn locate(block: &Block, source: &Arc<Source>) -> Result<Option<Location>, PolicyError> {
    let fail = |span, message: &str| Err(PolicyError::at(&source.at(span), message));
    match (&block.command, &block.url, &block.headers) {
        (Some(_), Some(url), _) => fail(url.span(), "a server has a `command` or a `url`, not both"),
        (_, None, Some(headers)) => fail(headers.span(), "`headers` go with a `url`"),
        (Some(command), ..) if command.get_ref().is_empty() => fail(command.span(), "name the server's program"),
        (Some(command), ..) => Ok(Some(Location::Command(command.get_ref().clone()))),
        (None, Some(url), headers) => {
            let headers = headers.iter().flat_map(|headers| headers.get_ref().clone()).collect();
            parse_at(url, source, |url| Location::url(url, headers)).map(Some)
        }
        (None, None, None) => Ok(None),
    }
}

/// Loads the keys that only a tool has.
fn declare(block: &Block, source: &Arc<Source>, settings: &mut Settings) -> Result<(), PolicyError> {
    if let Some(names) = &block.capabilities {
        let mut declared = Vec::new();
        for name in names.get_ref() {
            declared.extend(parse_at(name, source, |name| match name.trim().parse::<Capabilities>()? {
                set if set.iter().any(Capability::is_label) => {
                    Err(format!("`{name}` is for rules; it isn't a capability"))
                }
                set => Ok(set.iter()),
            })?);
        }
        settings.declaration.capabilities = Some(declared);
    }
    if let Some(arguments) = &block.arguments {
        let pointer = |text: &str| match text.starts_with('/') {
            true => Ok(text.to_owned()),
            false => Err(format!("an argument is named by a JSON Pointer; write `\"/{text}\"`")),
        };
        let roles = arguments.get_ref().iter().map(|(name, role)| Ok((parse_at(name, source, pointer)?, *role)));
        settings.declaration.arguments = Some(roles.collect::<Result<_, PolicyError>>()?);
    }
    if let Some(schema) = &block.schema {
        let place = source.at(schema.span());
        // JSON Schema ignores a keyword that it doesn't know, which would drop the check.
        for key in schema.get_ref().as_object().into_iter().flat_map(|keys| keys.keys()) {
            let near = |known: &&str| strsim::damerau_levenshtein(known, key) == 1;
            if let Some(known) =
                KEYWORDS.split(' ').find(near).filter(|_| !KEYWORDS.split(' ').any(|known| known == key))
            {
                return Err(PolicyError::at(&place, format!("JSON Schema has no `{key}`; did you mean `{known}`?")));
            }
        }
        let value = jsonschema::options()
            .should_validate_formats(true)
            .build(schema.get_ref())
            .map_err(|error| PolicyError::at(&place, format!("this isn't a valid JSON Schema: {error}")))?;
        settings.schema = Some(Written { value, place });
    }
    if let Some(text) = &block.require {
        let value = parse_at(text, source, Condition::parse)?;
        settings.require = Some(Written { value, place: source.at(text.span()) });
    }
    Ok(())
}

fn variable(text: &str) -> Result<Variable, String> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '*' && value.is_none();
    match (name.trim(), value) {
        (name, _) if name.is_empty() || !name.chars().all(fits) || text.contains('\0') => {
            Err(format!("`{text}` isn't `NAME`, `PREFIX_*` or `NAME=value`"))
        }
        (name, Some(value)) => Ok(Variable::Set(name.to_owned(), value.to_owned())),
        (name, None) => Ok(Variable::Pass(NamePattern::new(name))),
    }
}
