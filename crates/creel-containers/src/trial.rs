//! One real container, for `creel check --launch`.

use std::path::PathBuf;

use creel_linux::files;
use creel_linux::user::User;
use creel_model::{ApplicationId, Events, ExitStatus, Resources};

use crate::enforce::Enforcer;
use crate::{
    Collaborators, ContainerRequest, Containers, ContainersConfig, Helper, NodeAddress, Phase,
    Shutdown,
};

/// An account that every Linux has, and that Hadoop's default rules allow.
const USER: &str = "nobody";
const GRANT: Resources = Resources::new(512, 1);
const COMMAND: &str = "exec 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr; \
    test -n '{{JAVA_HOME}}' || exit 78; id -un; '{{JAVA_HOME}}/bin/java' -Xmx32m -version";
const NO_JAVA_HOME: ExitStatus = ExitStatus(78);

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Runs `java -version` as a job would, and says what ran or why it did not.
///
/// It works in folders of its own inside the first local and log dir, so a node may be running
/// there. `enforcer` must have a name that no node has. Call it outside any runtime.
pub fn launch_trial(mut config: ContainersConfig, enforcer: &Enforcer) -> Result<String, String> {
    let own = |dirs: &[PathBuf], kind: &str| {
        dirs[0].join(format!("creel-check-{}-{kind}", std::process::id()))
    };
    let folders = [own(&config.local_dirs, "local"), own(&config.log_dirs, "logs")];
    (config.local_dirs, config.log_dirs) = (vec![folders[0].clone()], vec![folders[1].clone()]);
    config.health_scripts.clear();
    let outcome = run(config, enforcer).map_err(|error| error.to_string());
    folders
        .iter()
        .try_for_each(|folder| files::remove_tree(folder))
        .map_err(|error| error.to_string())?;
    outcome
}

fn run(config: ContainersConfig, enforcer: &Enforcer) -> Result<String, Error> {
    let helper = match config.users.daemon_account()? {
        None => Helper::unprivileged(&config)?,
        // This process stays root, to be able to remove its folders.
        Some(daemon) => Helper::privileged(&config, &User { uid: 0, ..daemon })?,
    };
    let collaborators = Collaborators {
        helper,
        enforcer: enforcer.clone(),
        budget: None,
        events: Events::discard(),
        state_dir: config.local_dirs[0].join("state"),
        node: NodeAddress { host: "localhost".to_owned(), port: 0, http_port: 0 },
        services: Default::default(),
        aggregator: None,
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let containers = Containers::start(config, collaborators).await?;
        let outcome = run_java(&containers).await;
        containers.shutdown(Shutdown::RemoveAll).await;
        outcome
    })
}

async fn run_java(containers: &Containers) -> Result<String, Error> {
    let id = ApplicationId { cluster_timestamp: 0, id: 1 }.attempt(1).container(1);
    let mut changes = containers.changes();
    containers.launch(ContainerRequest::new(id, USER, GRANT, COMMAND)).await?;
    let status = loop {
        match containers.status(id).filter(|status| status.phase == Phase::CleanedUp) {
            Some(status) => break status,
            None => changes.changed().await?,
        }
    };
    let first_line = |name| {
        let log =
            containers.logs(id).and_then(|logs| logs.tail(name, 4096).ok()).unwrap_or_default();
        log.lines().next().unwrap_or_default().to_owned()
    };
    match status.exit_status {
        Some(ExitStatus::SUCCESS) => {
            Ok(format!("a container ran as {}: {}", first_line("stdout"), first_line("stderr")))
        }
        Some(NO_JAVA_HOME) => {
            Err("JAVA_HOME is not set in containers: export it in hadoop-env.sh, \
            and keep it in yarn.nodemanager.env-whitelist"
                .into())
        }
        _ => Err(status.diagnostics.into()),
    }
}
