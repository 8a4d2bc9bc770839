//! Quotas and worker tags for each tenant and user, from Celeborn's dynamic settings file.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use creel_model::settings::Source;
use creel_model::settings::keys::master as keys;
use creel_model::{SettingError, Settings};
use creel_wire::celeborn::control::{UserIdentifier, WorkerAddress};
use parking_lot::Mutex;
use yaml_rust2::parser::Parser;
use yaml_rust2::{Event, Yaml, YamlLoader};

use super::quota::Limit;
use super::rejection::Rejection;
use super::workers::is_named;
use crate::control::positive;

const PREFIXES: [&str; 2] = ["celeborn.quota.", "celeborn.tags."];
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {problem}", path.display())]
pub struct RulebookError {
    path: PathBuf,
    problem: String,
}

/// What holds at one level of the file, which inherits from the level above.
#[derive(Debug)]
pub(super) struct Rules {
    pub user: Limit,
    pub tenant: Limit,
    pub cluster: Limit,
    /// `None` if the application chooses.
    tags: Option<Vec<String>>,
}

impl Rules {
    fn from_settings(settings: &Settings, has_file: bool) -> Result<Self, SettingError> {
        let tags = if !settings.get(&keys::TAGS_ENABLED)? {
            Some(Vec::new())
        } else if has_file && !settings.get(&keys::PREFERS_CLIENT_TAGS)? {
            Some(settings.get(&keys::TAGS)?)
        } else {
            None
        };
        let limit = |level| Limit::from_settings(settings, level);
        Ok(Self {
            user: limit("user")?,
            tenant: limit("tenant")?,
            cluster: limit("cluster")?,
            tags,
        })
    }
}

#[derive(Debug)]
pub struct Rulebook {
    pub(super) system: Rules,
    /// A tenant's own rules are under the user `None`.
    tenants: HashMap<(String, Option<String>), Rules>,
    /// The names of the workers that have each tag.
    tags: HashMap<String, Vec<String>>,
}

impl Rulebook {
    pub fn parse(text: &str, base: &Settings) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        check_shape(text)?;
        let documents = YamlLoader::load_from_str(text).map_err(|error| error.to_string())?;
        let levels =
            documents.iter().map(|it| list(it, "the file")).collect::<Result<Vec<_>, _>>()?;
        let (tenants, systems): (Vec<_>, Vec<_>) =
            levels.into_iter().flatten().partition(|level| !level["tenantId"].is_badvalue());
        let rules =
            |settings: &Settings| Rules::from_settings(settings, true).map_err(|it| it.to_string());

        let (mut system, mut tags) = (base.clone(), HashMap::new());
        for level in systems {
            if level["level"].as_str() != Some("SYSTEM") {
                return Err("each entry needs `level: SYSTEM` or a `tenantId`".into());
            }
            system = overridden(&system, level)?;
            for (tag, workers) in entries(&level["tags"], "`tags`")? {
                let workers =
                    list(workers, "a tag's workers")?.iter().map(|it| scalar(it, "a worker"));
                tags.insert(tag, workers.collect::<Result<_, _>>()?);
            }
        }
        let mut book = Self { system: rules(&system)?, tenants: HashMap::new(), tags };
        for level in tenants {
            let (id, tenant) =
                (scalar(&level["tenantId"], "`tenantId`")?, overridden(&system, level)?);
            for user in list(&level["users"], "`users`")? {
                let key = (id.clone(), Some(scalar(&user["name"], "a user's `name`")?));
                book.tenants.insert(key, rules(&overridden(&tenant, user)?)?);
            }
            book.tenants.insert((id, None), rules(&tenant)?);
        }
        Ok(book)
    }

    pub(super) fn of(&self, tenant: &str, user: Option<&str>) -> &Rules {
        let rules = |user: Option<&str>| self.tenants.get(&(tenant.into(), user.map(Into::into)));
        rules(user).or_else(|| rules(None)).unwrap_or(&self.system)
    }

    /// Tells the workers that may get slots of `user`, whose application asks for the tags `asked`.
    pub(super) fn tag_filter(
        &self,
        user: &UserIdentifier,
        asked: &str,
    ) -> Result<impl Fn(&WorkerAddress) -> bool, Rejection> {
        let tags = match &self.of(&user.tenant, Some(&user.name)).tags {
            Some(tags) => Vec::from_iter(tags.iter().map(String::as_str)),
            None => asked.split(',').map(str::trim).filter(|tag| !tag.is_empty()).collect(),
        };
        let holders =
            |tag: &str| self.tags.get(tag).ok_or_else(|| Rejection::UnknownTag(tag.into()));
        let holders = tags.into_iter().map(holders).collect::<Result<Vec<_>, _>>()?;
        Ok(move |worker: &WorkerAddress| {
            holders.iter().all(|names| names.iter().any(|name| is_named(worker, name)))
        })
    }
}

/// The loader would follow nesting and aliases until the stack or the memory ends.
fn check_shape(text: &str) -> Result<(), String> {
    let (mut parser, mut open) = (Parser::new_from_str(text), Vec::new());
    let (mut sizes, mut total) = (HashMap::new(), 0u64);
    loop {
        match parser.next_token().map_err(|error| error.to_string())?.0 {
            Event::StreamEnd => return Ok(()),
            Event::Scalar(text, _, anchor, _) => {
                let size = (text.len() + size_of::<Yaml>()) as u64;
                sizes.insert(anchor, size);
                total += size;
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, total));
                total += size_of::<Yaml>() as u64;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                sizes.extend(open.pop().map(|(anchor, before)| (anchor, total - before)));
            }
            Event::Alias(anchor) => total += sizes.get(&anchor).unwrap_or(&0),
            _ => {}
        }
        if open.len() > MAX_DEPTH || total > 8 * MAX_FILE_BYTES {
            return Err("it is nested too deeply, or repeats too much".into());
        }
    }
}

fn overridden(inherited: &Settings, level: &Yaml) -> Result<Settings, String> {
    entries(&level["config"], "`config`")?
        .into_iter()
        .try_fold(inherited.clone(), |all, (key, value)| Ok(all.with(&key, scalar(value, &key)?)))
}

fn list<'a>(value: &'a Yaml, name: &str) -> Result<&'a [Yaml], String> {
    match value {
        Yaml::Array(items) => Ok(items),
        Yaml::Null | Yaml::BadValue => Ok(&[]),
        _ => Err(format!("{name} must be a list")),
    }
}

fn entries<'a>(value: &'a Yaml, name: &str) -> Result<Vec<(String, &'a Yaml)>, String> {
    match value {
        Yaml::Hash(map) => {
            map.iter().map(|(key, value)| Ok((scalar(key, "a key")?, value))).collect()
        }
        Yaml::Null | Yaml::BadValue => Ok(Vec::new()),
        _ => Err(format!("{name} must be a map")),
    }
}

fn scalar(value: &Yaml, name: &str) -> Result<String, String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Ok(text.clone()),
        Yaml::Integer(number) => Ok(number.to_string()),
        Yaml::Boolean(truth) => Ok(truth.to_string()),
        _ => Err(format!("{name} must be one value")),
    }
}

/// The rulebook as last read. Its clones share it.
#[derive(Clone, Debug)]
pub(super) struct LiveRulebook {
    current: Arc<Mutex<Arc<Rulebook>>>,
    base: Arc<Settings>,
    file: Option<PathBuf>,
    interval: Duration,
}

impl LiveRulebook {
    /// Opens no file, since root reads settings.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let has_file =
            settings.get(&keys::DYNAMIC_BACKEND)?.is_some_and(|it| it.eq_ignore_ascii_case("FS"));
        let file = match (
            settings.get(&keys::DYNAMIC_FILE)?,
            settings.source(keys::DYNAMIC_BACKEND.key()),
        ) {
            _ if !has_file => None,
            (None, Source::File { path, .. }) => {
                Some(PathBuf::from(path).with_file_name("dynamicConfig.yaml"))
            }
            _ => Some(settings.require(&keys::DYNAMIC_FILE)?),
        };
        let mut base = Settings::default();
        for key in settings.keys().filter(|key| PREFIXES.iter().any(|it| key.starts_with(it))) {
            base.set(key, settings.resolved(key)?.unwrap_or_default(), settings.source(key));
        }
        let system = Rules::from_settings(settings, has_file)?;
        let book = Rulebook { system, tenants: HashMap::new(), tags: HashMap::new() };
        let interval = positive(settings, &keys::DYNAMIC_INTERVAL)?;
        Ok(Self { current: Arc::new(Arc::new(book).into()), base: base.into(), file, interval })
    }

    pub fn get(&self) -> Arc<Rulebook> {
        self.current.lock().clone()
    }

    /// A file that is missing leaves the rules as they are, as in Celeborn.
    pub fn read(&self) -> Result<(), RulebookError> {
        let Some(path) = &self.file else { return Ok(()) };
        let text = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                tracing::warn!(
                    "{} is missing, so tags and quotas stay as they are",
                    path.display()
                );
                return Ok(());
            }
            Ok(found) if found.len() > MAX_FILE_BYTES => {
                Err(format!("it is over {MAX_FILE_BYTES} bytes"))
            }
            _ => fs::read_to_string(path).map_err(|error| error.to_string()),
        };
        let book = text.and_then(|text| Rulebook::parse(&text, &self.base));
        *self.current.lock() =
            book.map_err(|problem| RulebookError { path: path.clone(), problem })?.into();
        Ok(())
    }

    pub async fn follow(self) {
        while self.file.is_some() {
            tokio::time::sleep(self.interval).await;
            let live = self.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || live.read()).await {
                tracing::warn!("tags and quotas stay as they are: {error}");
            }
        }
    }
}
