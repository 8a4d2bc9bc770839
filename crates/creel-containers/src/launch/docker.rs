//! Reads what a job asks of Docker from its variables. The helper decides whether it may have it.

use std::path::{Path, PathBuf};

use creel_helper::Failure;
use creel_helper::docker::{DockerRequest, Mount};
use creel_model::settings::keys::docker as keys;
use creel_model::{SettingError, Settings};

use crate::request::{ContainerRequest, InvalidRequest};

const PREFIX: &str = "YARN_CONTAINER_RUNTIME_DOCKER_";
/// These run an image without the launch script, as the services framework does.
const UNSUPPORTED: [&str; 3] = ["SERVICE_MODE", "RUN_OVERRIDE_DISABLE", "YARN_SYSFS_ENABLE"];

/// The node's settings for runtimes.
#[derive(Debug, Clone)]
pub struct Runtimes {
    usual: String,
    allowed: Vec<String>,
    /// What a container gets that asks for nothing more.
    defaults: DockerRequest,
    networks: Vec<String>,
    engine_runtimes: Vec<String>,
    allows_privileged: bool,
    allows_host_pids: bool,
}

impl Runtimes {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let mut mounts = Vec::new();
        for (key, mode) in [(&keys::READ_ONLY_MOUNTS, "ro"), (&keys::WRITABLE_MOUNTS, "rw")] {
            for pair in settings.get(key)? {
                let invalid = || settings.invalid(key, format!("{pair:?} is not source:target"));
                mounts.push(Mount::parse(&format!("{pair}:{mode}")).ok_or_else(invalid)?);
            }
        }
        let mut capabilities = settings.get(&keys::CAPABILITIES)?;
        capabilities.retain(|name| !name.eq_ignore_ascii_case("none"));
        Ok(Self {
            usual: settings.get(&keys::DEFAULT_RUNTIME)?,
            allowed: settings.get(&keys::ALLOWED_RUNTIMES)?,
            defaults: DockerRequest {
                image: settings.get(&keys::IMAGE)?.unwrap_or_default(),
                always_pulls: settings.get(&keys::IMAGE_UPDATE)?,
                network: settings.get(&keys::NETWORK)?,
                tmpfs: settings.get(&keys::TMPFS_MOUNTS)?,
                capabilities,
                mounts,
                ..DockerRequest::default()
            },
            networks: settings.get(&keys::NETWORKS)?,
            engine_runtimes: settings.get(&keys::ENGINE_RUNTIMES)?,
            allows_privileged: settings.get(&keys::PRIVILEGED)?,
            allows_host_pids: settings.get(&keys::HOST_PIDS)?,
        })
    }

    /// Fails for a runtime that the node does not offer. A site that allows only Docker counts on
    /// no job running outside it.
    pub fn uses_docker(&self, request: &ContainerRequest) -> Result<bool, InvalidRequest> {
        let asked = request.environment.get("YARN_CONTAINER_RUNTIME_TYPE").unwrap_or(&self.usual);
        let asked = if asked.is_empty() { "default" } else { asked };
        let is_allowed = self.allowed.iter().any(|it| it.eq_ignore_ascii_case(asked))
            || (self.allowed.is_empty() && asked == "default");
        match asked {
            "default" | "docker" if is_allowed => Ok(asked == "docker"),
            _ => Err(InvalidRequest::Runtime(asked.to_owned())),
        }
    }

    /// `None` for a plain process. `links` are the container's resources.
    pub fn docker_request(
        &self,
        request: &ContainerRequest,
        links: &[(String, PathBuf)],
    ) -> Result<Option<DockerRequest>, Failure> {
        if !self.uses_docker(request).map_err(Failure::job)? {
            return Ok(None);
        }
        let variable = |name: &str| {
            let value = request.environment.get(&format!("{PREFIX}{name}"));
            value.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
        };
        let is_on = |name: &str| variable(name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let list = |name: &str| {
            let items = variable(name).unwrap_or_default();
            Vec::from_iter(items.split_terminator(',').map(|item| item.trim().to_owned()))
        };
        if let Some(name) = UNSUPPORTED.into_iter().find(|name| is_on(name)) {
            return Err(Failure::job(format!("{PREFIX}{name} is not supported")));
        }
        let mut docker = DockerRequest {
            runtime: variable("CONTAINER_RUNTIME"),
            hostname: variable("CONTAINER_HOSTNAME"),
            ports: list("PORTS_MAPPING"),
            is_privileged: is_on("RUN_PRIVILEGED_CONTAINER"),
            sees_host_pids: variable("CONTAINER_PID_NAMESPACE").is_some_and(|it| it == "host"),
            ..self.defaults.clone()
        };
        docker.image = variable("IMAGE").unwrap_or(docker.image);
        docker.network = variable("CONTAINER_NETWORK").unwrap_or(docker.network);
        docker.tmpfs.extend(list("TMPFS_MOUNTS"));
        for text in list("MOUNTS") {
            docker.mounts.push(job_mount(&text, links)?);
        }
        self.objection(&docker).map_or(Ok(Some(docker)), |why| Err(Failure::job(why)))
    }

    fn objection(&self, docker: &DockerRequest) -> Option<String> {
        if docker.image.is_empty() {
            Some(format!("it names no image in {PREFIX}IMAGE"))
        } else if !self.networks.contains(&docker.network) {
            Some(format!("the network {:?} is not in {}", docker.network, keys::NETWORKS.key()))
        } else if let Some(name) =
            docker.runtime.as_ref().filter(|it| !self.engine_runtimes.contains(it))
        {
            Some(format!("the runtime {name:?} is not in {}", keys::ENGINE_RUNTIMES.key()))
        } else if docker.is_privileged && !self.allows_privileged {
            Some(format!("it asks for privilege, and {} is false", keys::PRIVILEGED.key()))
        } else if docker.sees_host_pids && !self.allows_host_pids {
            Some(format!(
                "it asks to see the machine's processes, and {} is false",
                keys::HOST_PIDS.key()
            ))
        } else {
            None
        }
    }
}

/// A relative source names one of the container's resources, which is never writable.
fn job_mount(text: &str, links: &[(String, PathBuf)]) -> Result<Mount, Failure> {
    let mount = Mount::parse(text)
        .ok_or_else(|| Failure::job(format!("the mount {text:?} is not source:target[:mode]")))?;
    if mount.source.is_absolute() {
        return Ok(mount);
    }
    let resource = links.iter().find(|(name, _)| Path::new(name) == mount.source);
    let (_, source) = resource
        .ok_or_else(|| Failure::job(format!("the mount {text:?} names none of its resources")))?;
    Ok(Mount { source: source.clone(), is_writable: false, ..mount })
}
