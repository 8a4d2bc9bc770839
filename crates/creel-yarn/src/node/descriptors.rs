//! The node's label and attributes, from its settings or from the operator's scripts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use creel_containers::SiteScript;
use creel_model::settings::Setting;
use creel_model::settings::keys::node as keys;
use creel_model::{SettingError, Settings};
use creel_wire::yarn::resource_tracker::{
    AttributeKey, NodeAttribute, NodeAttributes, NodeLabel, NodeLabels,
};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::context::NodeContext;

/// The prefix of attributes that nodes report themselves.
const PREFIX: &str = "nm.yarn.io";
const MAX_NAME_BYTES: usize = 255;
const LEAST_INTERVAL: Duration = Duration::from_millis(10);
/// How long the first registration waits for the scripts. Running containers are lost if it waits long.
const FIRST_RUN_TIMEOUT: Duration = Duration::from_secs(30);

/// What is absent is left as the ResourceManager has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Descriptors {
    pub labels: Option<NodeLabels>,
    pub attributes: Option<NodeAttributes>,
}

#[derive(Clone, Debug)]
pub(super) struct Providers {
    configured: Descriptors,
    labels: Option<SiteScript>,
    attributes: Option<SiteScript>,
}

impl Providers {
    pub(super) fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let mut all = Self { configured: Descriptors::default(), labels: None, attributes: None };
        match is_script(settings, &keys::LABELS_PROVIDER)? {
            Some(true) => {
                let times = (&keys::LABELS_INTERVAL, &keys::LABELS_TIMEOUT);
                all.labels =
                    Some(script(settings, &keys::LABELS_SCRIPT, &keys::LABELS_ARGUMENTS, times)?);
            }
            Some(false) => all.configured.labels = Some(labels(settings.get(&keys::PARTITION)?)),
            None => {}
        }
        match is_script(settings, &keys::ATTRIBUTES_PROVIDER)? {
            Some(true) => {
                let times = (&keys::ATTRIBUTES_INTERVAL, &keys::ATTRIBUTES_TIMEOUT);
                let (path, arguments) = (&keys::ATTRIBUTES_SCRIPT, &keys::ATTRIBUTES_ARGUMENTS);
                all.attributes = Some(script(settings, path, arguments, times)?);
            }
            Some(false) => {
                let given = settings.get(&keys::ATTRIBUTES)?.unwrap_or_default();
                let given = attributes(given.split_terminator(':'));
                all.configured.attributes =
                    Some(given.map_err(|why| settings.invalid(&keys::ATTRIBUTES, why))?);
            }
            None => {}
        }
        Ok(all)
    }
}

fn is_script(
    settings: &Settings,
    key: &Setting<Option<String>>,
) -> Result<Option<bool>, SettingError> {
    match settings.get(key)?.map(|it| it.to_lowercase()).as_deref() {
        None => Ok(None),
        Some(kind @ ("config" | "script")) => Ok(Some(kind == "script")),
        Some(_) => Err(settings.invalid(key, "only `config` and `script` are supported")),
    }
}

fn script(
    settings: &Settings,
    path: &Setting<Option<PathBuf>>,
    arguments: &Setting<Vec<String>>,
    (interval, timeout): (&Setting<i64>, &Setting<Duration>),
) -> Result<SiteScript, SettingError> {
    let interval = settings.get(interval)?.try_into().map_or(Duration::MAX, Duration::from_millis);
    Ok(SiteScript {
        path: settings.require(path)?,
        arguments: settings.get(arguments)?,
        environment: settings.environment().clone(),
        interval: interval.max(LEAST_INTERVAL),
        timeout: settings.get(timeout)?,
    })
}

fn labels(partition: Option<String>) -> NodeLabels {
    NodeLabels { labels: partition.into_iter().map(|name| NodeLabel { name }).collect() }
}

/// Reads `name,STRING,value` from each item.
fn attributes<'a>(items: impl Iterator<Item = &'a str>) -> Result<NodeAttributes, String> {
    let mut attributes = Vec::<NodeAttribute>::new();
    for item in items {
        let [name, "STRING", value] = Vec::from_iter(item.split(',').map(str::trim))[..] else {
            return Err(format!("{item:?} is not name,STRING,value"));
        };
        require_word(name).and(require_word(value))?;
        if attributes.iter().any(|earlier| earlier.key.name == name) {
            return Err(format!("{name} is given twice"));
        }
        let key = AttributeKey { prefix: PREFIX.to_owned(), name: name.to_owned() };
        attributes.push(NodeAttribute {
            key,
            kind: NodeAttribute::STRING,
            value: value.to_owned(),
        });
    }
    Ok(NodeAttributes { attributes })
}

fn require_word(word: &str) -> Result<(), String> {
    let is_valid = word.len() <= MAX_NAME_BYTES
        && word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let rule = "must start with a letter or a digit, and may go on with those, `-`, `_` and `.`";
    is_valid.then_some(()).ok_or_else(|| format!("{word:?} {rule}"))
}

fn marked<'a>(output: &'a str, mark: &'a str) -> impl Iterator<Item = &'a str> {
    output.lines().filter_map(move |line| line.trim().strip_prefix(mark))
}

fn read_label(output: &str, known: &mut Descriptors) -> Result<(), String> {
    let partition =
        marked(output, "NODE_PARTITION:").last().map(str::trim).filter(|it| !it.is_empty());
    partition.map(require_word).transpose()?;
    known.labels = Some(labels(partition.map(str::to_owned)));
    Ok(())
}

fn read_attributes(output: &str, known: &mut Descriptors) -> Result<(), String> {
    known.attributes = Some(attributes(marked(output, "NODE_ATTRIBUTE:"))?);
    Ok(())
}

/// The node's descriptors, and how many scripts have yet to end their first run.
pub(super) struct Known(watch::Sender<(Descriptors, usize)>);

impl Known {
    pub(super) fn new(providers: &Providers) -> Self {
        let scripts = providers.labels.iter().chain(&providers.attributes).count();
        Self(watch::Sender::new((providers.configured.clone(), scripts)))
    }

    pub(super) fn now(&self) -> Descriptors {
        self.0.borrow().0.clone()
    }

    /// A node that registered without its label would be given containers of the wrong partition.
    pub(super) async fn await_first_runs(&self) {
        let _ =
            timeout(FIRST_RUN_TIMEOUT, self.0.subscribe().wait_for(|(_, left)| *left == 0)).await;
    }

    /// After a failure, what the script said before still holds.
    async fn repeat(
        &self,
        script: Option<&SiteScript>,
        read: fn(&str, &mut Descriptors) -> Result<(), String>,
    ) {
        let Some(script) = script else { return };
        let mut is_first = true;
        loop {
            let output = script.run().await.map_err(|error| error.to_string());
            self.0.send_modify(|(known, left)| {
                if let Err(why) = output.and_then(|output| read(&output, known)) {
                    tracing::warn!("the script {} is ignored: {why}", script.path.display());
                }
                *left -= usize::from(std::mem::take(&mut is_first));
            });
            sleep(script.interval).await;
        }
    }
}

pub(super) async fn run_scripts(node: Arc<NodeContext>) {
    let (known, Providers { labels, attributes, .. }) = (&node.descriptors, &node.config.providers);
    tokio::join!(
        known.repeat(labels.as_ref(), read_label),
        known.repeat(attributes.as_ref(), read_attributes)
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_mistake_changes_nothing() {
        let mut known = Descriptors::default();
        read_label("noise\nNODE_PARTITION:old\n  NODE_PARTITION:fast\r\n", &mut known).unwrap();
        read_attributes("NODE_ATTRIBUTE:os,STRING,el9\nnoise", &mut known).unwrap();
        let before = known.clone();
        assert_eq!(known.labels, Some(labels(Some("fast".into()))));

        assert!(read_label("NODE_PARTITION:two words", &mut known).is_err());
        for item in
            ["os,el9", "os,INT,9", "a/os,STRING,el9", "a,STRING,b\nNODE_ATTRIBUTE:a,STRING,c"]
        {
            assert!(
                read_attributes(&format!("NODE_ATTRIBUTE:{item}"), &mut known).is_err(),
                "{item}"
            );
        }
        assert_eq!(known, before);
        read_label("", &mut known).unwrap();
        assert_eq!(known.labels, Some(labels(None)));
    }
}
