//! Loads the tables about more than one call. A key that a later file sets replaces the earlier one.

use std::sync::Arc;

use toml::Spanned;

use super::{Loader, parse_at, written};
use crate::allowance::{Allowance, Key};
use crate::capability::{Capabilities, Capability};
use crate::decision::Verdict;
use crate::error::PolicyError;
use crate::file::{ApprovalTable, Limits, LogTable, Rates, SecretsTable, Text, TrustTable};
use crate::layer::{Layer, Written};
use crate::rule::{Rule, Standing};
use crate::scope::{HostPattern, Scope};
use crate::secret::SecretPattern;
use crate::source::Source;
use crate::terms::{Resource, Trust, show_score};
use crate::watch::Watch;

impl Loader<'_> {
    /// The number of the watch for `text`, which is a rule's `after` or a rate's key.
    pub(super) fn watch(&mut self, text: &Text, source: &Arc<Source>) -> Result<usize, PolicyError> {
        let rule = parse_at(text, source, |text| Rule::parse(text, Verdict::Deny, self.anchors))?;
        Ok(self.watches.iter().position(|known| known.text() == rule.text).unwrap_or_else(|| {
            self.watches.push(Watch::new(rule));
            self.watches.len() - 1
        }))
    }

    pub(super) fn allowance(
        &mut self,
        limits: Option<Limits>,
        rates: Rates,
        source: &Arc<Source>,
    ) -> Result<Allowance, PolicyError> {
        fn number<T>(value: Option<Spanned<T>>, of: impl Fn(T) -> u64) -> Option<Spanned<u64>> {
            value.map(|value| Spanned::new(value.span(), of(value.into_inner())))
        }
        let mut allowance = Allowance::default();
        if let Some(limits) = limits {
            allowance.per = limits.per.map(|per| per.0);
            let time = number(limits.max_time, |span| span.0.as_millis().try_into().unwrap_or(u64::MAX));
            let amounts = [
                (Key::Budget(Resource::Calls), "max_calls", limits.max_calls),
                (Key::Budget(Resource::Tokens), "max_tokens", limits.max_tokens),
                (Key::Budget(Resource::FilesCreated), "max_files_created", limits.max_files_created),
                (
                    Key::Budget(Resource::BytesWritten),
                    "max_bytes_written",
                    number(limits.max_bytes_written, |size| size.0),
                ),
                (Key::Budget(Resource::TimeMs), "max_time", time),
                (Key::FileSize, "max_file_size", number(limits.max_file_size, |size| size.0)),
                (Key::Memory, "max_memory", number(limits.max_memory, |size| size.0)),
                (Key::Output, "max_output", number(limits.max_output, |size| size.0)),
                (Key::OutputChars, "max_output_chars", limits.max_output_chars),
            ];
            for (key, name, amount) in amounts {
                let cited = |Written { value, place }: Written<u64>| {
                    (key, (value, place.cite(format!("{name} = {}", place.text()))))
                };
                allowance.amounts.extend(amount.map(|amount| cited(written(amount, source))));
            }
        }
        for (on, rate) in rates {
            let (watch, Written { value, place }) = (self.watch(&on, source)?, written(rate, source));
            allowance.rates.insert(watch, (value, place.cite(format!("\"{}\" = {}", on.get_ref(), place.text()))));
        }
        Ok(allowance)
    }

    pub(super) fn merge_trust(&self, table: Spanned<TrustTable>, source: &Arc<Source>, layer: &mut Layer) {
        let Written { value: table, place } = written(table, source);
        let earlier =
            layer.trust.take().map_or_else(|| Trust::usual(self.layers.len(), place.cite("[trust]")), |it| it.value);
        let value = Trust {
            start: table.start.map_or(earlier.start, |score| score.0),
            gain: table.gain.map_or(earlier.gain, |score| score.0),
            loss: table.loss.map_or(earlier.loss, |score| score.0),
            read_only_below: table.read_only_below.map_or(earlier.read_only_below, |score| score.0),
            no_delete_below: table.no_delete_below.map_or(earlier.no_delete_below, |score| score.0),
            lock_after: table.lock_after.map_or(earlier.lock_after, u64::from),
            lock_window: table.lock_window.map_or(earlier.lock_window, |span| span.0),
            count_errors: table.count_errors.unwrap_or(earlier.count_errors),
            layer: earlier.layer,
            written: place.cite("[trust]"),
        };
        layer.trust = Some(Written { value, place });
    }

    /// Low trust is a deny like any other, so that it holds for trees and in a sandbox too.
    pub(super) fn add_trust_rules(&mut self, layer: &mut Layer) {
        let Some(Written { value: trust, place }) = layer.trust.clone() else { return };
        let all =
            |is: fn(&str) -> bool| Capabilities::among(Capability::ALL.iter().copied().filter(|it| is(it.name())));
        let levels = [
            (trust.read_only_below, all(|name| !name.ends_with(".read") && name != "exec"), "only reading is allowed"),
            (
                trust.no_delete_below,
                all(|name| name.ends_with(".delete") || name == "system.write"),
                "deleting and changing the system aren't allowed",
            ),
        ];
        for (below, capabilities, meaning) in levels {
            let (group, reason) =
                (self.new_group(), format!("while this agent's trust is below {}, {meaning}", show_score(below)));
            let rule = Rule::new(Verdict::Deny, capabilities, Scope::Everywhere, Standing::Trust);
            self.push(Rule {
                text: "[trust]".to_owned(),
                place: Some(place.clone()),
                reason: Some(reason),
                group,
                ..rule
            });
            layer.distrust.push((below, group));
        }
    }
}

pub(super) fn merge_upkeep(
    approval: Option<ApprovalTable>,
    secrets: Option<SecretsTable>,
    log: Option<LogTable>,
    source: &Arc<Source>,
    layer: &mut Layer,
) -> Result<(), PolicyError> {
    let upkeep = &mut layer.upkeep;
    if let Some(table) = approval {
        upkeep.approval_timeout = table.timeout.map_or(upkeep.approval_timeout, |span| span.0);
        upkeep.approval_expires = table.expires.map_or(upkeep.approval_expires, |span| span.0);
        upkeep.prompts = table.prompt.unwrap_or(upkeep.prompts);
    }
    if let Some(table) = log {
        upkeep.log_size = table.max_size.map_or(upkeep.log_size, |size| size.0);
        upkeep.log_files = table.keep.map_or(upkeep.log_files, |keep| keep.get().into());
        upkeep.syncs_log = table.sync.unwrap_or(upkeep.syncs_log);
    }
    if let Some(table) = secrets {
        upkeep.finds_known_secrets = table.builtin.unwrap_or(upkeep.finds_known_secrets);
        for pattern in &table.patterns {
            upkeep.secrets.push(parse_at(pattern, source, SecretPattern::new)?);
        }
        for host in &table.send_to {
            layer.secrets_go_to.push(parse_at(host, source, |text| text.trim().parse::<HostPattern>())?);
        }
    }
    Ok(())
}
