//! The `[docker]` section of root's `container-executor.cfg`, and the engine's options for a request
//! that passes it.

use std::path::PathBuf;

use creel_linux::user::{User, group_id};
use creel_model::settings::Source;
use creel_model::settings::keys::docker as keys;
use creel_model::{AccessList, SettingError, Settings};
use serde::{Deserialize, Serialize};

use super::{DockerPlan, DockerRequest, mounts};
use crate::config::HelperConfig;
use crate::failure::Failure;
use crate::job::Job;
use crate::layout;
use crate::requests::Launch;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DockerRules {
    client: PathBuf,
    staging_dir: PathBuf,
    registries: Vec<String>,
    capabilities: Vec<String>,
    networks: Vec<String>,
    runtimes: Vec<String>,
    pub(super) read_only: Vec<PathBuf>,
    pub(super) writable: Vec<PathBuf>,
    /// Where these rules stand.
    pub(super) file: Option<PathBuf>,
    allows_privileged: bool,
    privileged_registries: Vec<String>,
    privileged_users: AccessList,
    allows_host_pids: bool,
    no_new_privileges: bool,
}

impl DockerRules {
    /// `None` unless root has enabled Docker.
    pub fn from_settings(all: &Settings) -> Result<Option<Self>, SettingError> {
        let settings = all.authorship().map_or(all, |it| &it.by_root);
        if !settings.get(&keys::ENABLED)? {
            return Ok(None);
        }
        let privileged_users = all.resolved(keys::PRIVILEGED_ACL.key())?.unwrap_or_default();
        Ok(Some(Self {
            client: settings.get(&keys::BINARY)?,
            staging_dir: settings.get(&keys::STAGING_DIR)?,
            registries: settings.get(&keys::TRUSTED_REGISTRIES)?,
            capabilities: settings.get(&keys::ALLOWED_CAPABILITIES)?,
            networks: settings.get(&keys::ALLOWED_NETWORKS)?,
            runtimes: settings.get(&keys::ALLOWED_ENGINE_RUNTIMES)?,
            read_only: settings.get(&keys::ALLOWED_READ_ONLY)?,
            writable: settings.get(&keys::ALLOWED_WRITABLE)?,
            file: match settings.source(keys::ENABLED.key()) {
                Source::File { path, .. } => std::fs::canonicalize(path).ok(),
                _ => None,
            },
            allows_privileged: settings.get(&keys::PRIVILEGED_ENABLED)?,
            privileged_registries: settings.get(&keys::PRIVILEGED_REGISTRIES)?,
            privileged_users: AccessList::parse(&privileged_users),
            allows_host_pids: settings.get(&keys::HOST_PIDS_ENABLED)?,
            no_new_privileges: settings.get(&keys::NO_NEW_PRIVILEGES)?,
        }))
    }

    fn check(&self, request: &DockerRequest, account: &User) -> Result<(), String> {
        let require = |holds: bool, objection: String| if holds { Ok(()) } else { Err(objection) };
        let image = &request.image;
        let is_name = image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
        require(is_name, format!("{image:?} is not an image's name"))?;
        let key = keys::TRUSTED_REGISTRIES.key();
        require(
            is_from(image, &self.registries),
            format!("the image {image} is not from one of {key}"),
        )?;
        for (asked, allowed, kind, key) in [
            (
                std::slice::from_ref(&request.network),
                &self.networks,
                "network",
                keys::ALLOWED_NETWORKS,
            ),
            (
                &request.capabilities[..],
                &self.capabilities,
                "capability",
                keys::ALLOWED_CAPABILITIES,
            ),
            (request.runtime.as_slice(), &self.runtimes, "runtime", keys::ALLOWED_ENGINE_RUNTIMES),
        ] {
            for name in asked {
                require(
                    allowed.contains(name),
                    format!("the {kind} {name:?} is not in {}", key.key()),
                )?;
            }
        }
        for path in &request.tmpfs {
            require(
                path.starts_with('/') && !path.contains(':'),
                format!("{path:?} is no place for a tmpfs"),
            )?;
        }
        for ports in &request.ports {
            let is_mapping = ports.chars().all(|c| c.is_ascii_digit() || ".:".contains(c));
            require(is_mapping, format!("{ports:?} is not a mapping of ports"))?;
        }
        let key = keys::HOST_PIDS_ENABLED.key();
        require(
            self.allows_host_pids || !request.sees_host_pids,
            format!("it asks to see the machine's processes, and {key} is false"),
        )?;
        match self.objection_to_privilege(image, account).filter(|_| request.is_privileged) {
            Some(objection) => Err(format!("it asks for privilege, and {objection}")),
            None => Ok(()),
        }
    }

    /// A privileged container is root on the machine, so it is only for those who could be that anyway.
    fn objection_to_privilege(&self, image: &str, account: &User) -> Option<String> {
        let is_in =
            |group: &str| group_id(group).ok().flatten().is_some_and(|it| account.is_in_group(it));
        let (name, users) = (&account.name, &self.privileged_users);
        if !self.allows_privileged {
            Some(format!("{} is false", keys::PRIVILEGED_ENABLED.key()))
        } else if !self.privileged_registries.is_empty()
            && !is_from(image, &self.privileged_registries)
        {
            Some(format!("its image is not from one of {}", keys::PRIVILEGED_REGISTRIES.key()))
        } else if !users.names(name) && !users.groups.iter().any(|group| is_in(group)) {
            Some(format!("{name} is not in {}", keys::PRIVILEGED_ACL.key()))
        } else if !is_in("root") && !is_in("docker") {
            Some(format!("{name} is in neither of the groups root and docker"))
        } else {
            None
        }
    }

    /// Each value stands after a `=`, so that none can become an option.
    fn options(&self, request: &DockerRequest, account: &User) -> Vec<String> {
        let mut options =
            vec!["--cap-drop=ALL".to_owned(), format!("--network={}", request.network)];
        for (name, values) in [
            ("cap-add", &request.capabilities[..]),
            ("runtime", request.runtime.as_slice()),
            ("hostname", request.hostname.as_slice()),
            ("publish", &request.ports),
            ("tmpfs", &request.tmpfs),
        ] {
            options.extend(values.iter().map(|value| format!("--{name}={value}")));
        }
        options.extend(request.always_pulls.then(|| "--pull=always".to_owned()));
        options.extend(request.sees_host_pids.then(|| "--pid=host".to_owned()));
        if request.is_privileged {
            options.push("--privileged".to_owned());
        } else {
            options.push(format!("--user={}:{}", account.uid, account.gid));
            options.extend(account.groups.iter().map(|gid| format!("--group-add={gid}")));
            options.extend(
                self.no_new_privileges.then(|| "--security-opt=no-new-privileges".to_owned()),
            );
        }
        options
    }
}

fn is_from(image: &str, registries: &[String]) -> bool {
    registries.iter().map(|it| it.trim_end_matches('/')).any(|registry| {
        image.strip_prefix(registry).is_some_and(|rest| rest.starts_with('/'))
            || (registry == "library" && !image.contains('/'))
    })
}

/// `None` for a plain process. The container's folders must exist.
pub fn plan(
    config: &HelperConfig,
    launch: &Launch,
    job: &Job<'_>,
) -> Result<Option<DockerPlan>, Failure> {
    let Some(request) = &launch.docker else { return Ok(None) };
    let refused = |why: &str| Failure::job(format!("it may not run in Docker: {why}"));
    let rules = (config.docker.as_ref()).ok_or_else(|| {
        refused("root's container-executor.cfg has no module.enabled=true in [docker]")
    })?;
    if !rustix::process::geteuid().is_root() || launch.placement.folders().next().is_none() {
        return Err(refused("that needs a node that is started as root, and has cgroups"));
    }
    let account = job.account.clone().or_else(|| User::by_uid(0).ok()?);
    let account = account.ok_or_else(|| Failure::node("cannot look up root"))?;
    rules.check(request, &account).map_err(|why| refused(&why))?;
    let mounts = mounts::resolve(rules, &config.bounds, launch, &request.mounts)
        .map_err(|why| refused(&why))?;

    let mut options = rules.options(request, &account);
    let folder = layout::working_folder(&launch.home.local_dir, &launch.user, launch.container);
    options.push(format!("--workdir={}", folder.display()));
    // A JVM finds its limits by its cgroup's path, which must not lie outside its namespace.
    options.extend(launch.placement.is_v2_alone().then(|| "--cgroupns=host".to_owned()));
    Ok(Some(DockerPlan {
        program: config.program.clone(),
        client: rules.client.clone(),
        name: launch.container.to_string(),
        options,
        image: request.image.clone(),
        mounts,
        staging_dir: rules.staging_dir.clone(),
        error_log: layout::container_logs(&launch.home.log_dir, launch.container)
            .join(layout::PRELAUNCH_ERR),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn privilege_needs_roots_switch_the_access_list_and_a_group_that_is_root_anyway() {
        let mut settings = Settings::default()
            .with("docker.module.enabled", true)
            .with("docker.trusted.registries", "library,own/")
            .with("docker.allowed.networks", "host");
        let request = DockerRequest {
            image: "own/tools:1".into(),
            network: "host".into(),
            is_privileged: true,
            ..DockerRequest::default()
        };
        let rules = |settings: &Settings| DockerRules::from_settings(settings).unwrap().unwrap();
        let mut ann =
            User { name: "ann".into(), uid: 1500, gid: 1500, groups: vec![], home: "/".into() };
        settings = settings.with(keys::PRIVILEGED_REGISTRIES.key(), "other");
        for (key, value) in [
            (keys::PRIVILEGED_ENABLED.key(), "true"),
            (keys::PRIVILEGED_REGISTRIES.key(), "own"),
            (keys::PRIVILEGED_ACL.key(), "ann"),
        ] {
            assert!(rules(&settings).check(&request, &ann).unwrap_err().contains(key), "{key}");
            settings = settings.with(key, value);
        }
        assert!(rules(&settings).check(&request, &ann).unwrap_err().contains("root and docker"));
        ann.groups.push(0);
        assert_eq!(rules(&settings).check(&request, &ann), Ok(()));
        assert_eq!(rules(&settings).options(&request, &ann).last().unwrap(), "--privileged");

        let registries = rules(&settings).registries;
        assert!(is_from("debian:12", &registries) && !is_from("own.evil/tools", &registries));
    }
}
