//! What a caller asks for.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use creel_fs::FileSystems;
use creel_helper::{job_tokens, layout};
use creel_model::{ContainerId, Resources};
use serde::{Deserialize, Serialize};

use crate::authorization::Authorization;

/// Everything needed to run one container. The caller has already verified who is asking.
#[derive(Clone, Serialize, Deserialize)]
pub struct ContainerRequest {
    pub id: ContainerId,
    /// The job's user. The Unix account that runs it may be another, as the settings decide.
    pub user: String,
    pub resource: Resources,
    pub priority: i32,
    pub is_application_master: bool,
    /// Joined with spaces and run by bash, after the expansions that YARN defines.
    pub commands: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Files to fetch, by the name of their link in the working folder.
    pub resources: BTreeMap<String, LocalResource>,
    /// Hadoop's serialised credentials, or nothing.
    #[serde(with = "creel_helper::base64_text")]
    pub credentials: Vec<u8>,
    /// What to hand each auxiliary service, by its name.
    pub service_data: BTreeMap<String, Vec<u8>>,
    #[serde(rename = "attachment")]
    pub authorization: Arc<Authorization>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetryPolicy>,
}

/// When a command that has failed is run again, in the same container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetryPolicy {
    /// `None` stands for every exit code.
    pub exit_codes: Option<Vec<i32>>,
    /// `None` is without end.
    pub max_retries: Option<u32>,
    pub interval: Duration,
    /// Retries that lie further back do not count.
    pub window: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRequest {
    #[error(transparent)]
    Name(#[from] layout::InvalidName),
    #[error("the container runtime `{0}` is not allowed on this node")]
    Runtime(String),
    #[error("the link name {0:?} leads through another resource")]
    NestedLink(PathBuf),
}

impl ContainerRequest {
    /// A request with no resources, environment or credentials.
    pub fn new(id: ContainerId, user: &str, resource: Resources, command: &str) -> Self {
        Self {
            id,
            user: user.to_owned(),
            resource,
            priority: 0,
            is_application_master: false,
            commands: vec![command.to_owned()],
            environment: BTreeMap::new(),
            resources: BTreeMap::new(),
            credentials: Vec::new(),
            service_data: BTreeMap::new(),
            authorization: Arc::default(),
            retry: None,
        }
    }

    /// Checks the names that become paths on the node.
    pub(crate) fn validate(&self) -> Result<(), InvalidRequest> {
        layout::check_user_name(&self.user)?;
        let links = self.link_names().map(|name| layout::link(&name));
        let links = links.collect::<Result<HashSet<_>, _>>()?;
        match links.iter().find(|link| link.ancestors().skip(1).any(|above| links.contains(above)))
        {
            Some(link) => Err(InvalidRequest::NestedLink(link.clone())),
            None => Ok(()),
        }
    }

    /// The public cache is filled as the daemon. Object stores call every file public, and a job must
    /// not choose which of the site's Java classes runs with the daemon's rights.
    pub(crate) fn keep_private_unless_native(&mut self, file_systems: &FileSystems) {
        for LocalResource { url, visibility, .. } in self.resources.values_mut() {
            let path = url.normalized_path().unwrap_or_default();
            if *visibility == Visibility::Public
                && !file_systems.is_native(&url.scheme, &url.authority, &path.to_string_lossy())
            {
                *visibility = Visibility::Private;
            }
        }
    }

    /// Where each resource is linked within the working folder, in the order of `resources`.
    /// A name that would leave the folder is given as it is.
    pub(crate) fn link_names(&self) -> impl Iterator<Item = String> {
        self.resources.iter().map(|(name, resource)| {
            let Some(mut link) = layout::normalized(Path::new(name)) else {
                return name.clone();
            };
            // Hadoop runs `ln -sf`, which puts the link inside a folder that already exists.
            if link == Path::new("tmp") {
                link.extend(resource.url.normalized_path().as_deref().and_then(Path::file_name));
            }
            link.to_string_lossy().into_owned()
        })
    }

    /// The contents of `container_tokens`, which Hadoop's clients parse even when it holds no token.
    pub(crate) fn token_file(&self) -> &[u8] {
        if self.credentials.is_empty() { job_tokens::NO_TOKENS } else { &self.credentials }
    }
}

/// A file or folder that a container needs on the node before it starts.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocalResource {
    pub url: ResourceUrl,
    /// The source's modification time, which must match exactly.
    pub timestamp_ms: i64,
    pub kind: ResourceKind,
    pub visibility: Visibility,
}

/// Where a resource comes from. The path is not percent-encoded.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResourceUrl {
    /// Empty for the cluster's default file system.
    pub scheme: String,
    /// `host`, `host:port`, a name service, or empty.
    pub authority: String,
    pub path: String,
}

impl ResourceUrl {
    pub fn file(path: impl Into<String>) -> Self {
        Self { scheme: "file".to_owned(), authority: String::new(), path: path.into() }
    }

    /// The path as Hadoop's `Path` reads it, if it is absolute.
    pub(crate) fn normalized_path(&self) -> Option<PathBuf> {
        let relative = Path::new(&self.path).strip_prefix("/").ok()?;
        Some(Path::new("/").join(layout::normalized(relative)?))
    }
}

impl std::fmt::Display for ResourceUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.scheme.as_str(), self.authority.as_str()) {
            ("", _) => f.write_str(&self.path),
            (scheme, "") => write!(f, "{scheme}:{}", self.path),
            (scheme, authority) => write!(f, "{scheme}://{authority}{}", self.path),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ResourceKind {
    /// Copied as it is.
    File,
    /// Unpacked, if the source's suffix names a known format.
    Archive,
    /// A jar that is kept whole, beside those of its entries that match a regular expression.
    Pattern(Option<String>),
}

/// Who may share the downloaded copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Visibility {
    Public,
    Private,
    Application,
}
