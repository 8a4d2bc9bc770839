//! `creel master`.

use std::sync::Arc;

use anyhow::{Context, Result};
use creel_daemon::listeners::Listeners;
use creel_daemon::signals::Signals;
use creel_daemon::state_dir::{DaemonKind, StateDir};
use creel_daemon::{Daemon, Roles, admin, events, logging, preflight, privileges, web};
use creel_history::History;
use creel_model::Settings;
use creel_model::settings::keys::daemon::{MASTER_WEB_HOST, MASTER_WEB_PORT};
use creel_model::settings::keys::master::{HA_RAFT_PORT, INTERNAL_PORT, PORT};
use creel_settings::Sources;
use creel_shuffle::master::{Master, MasterConfig, MasterPorts};
use rustix::process::Signal;

use super::arguments::DirArg;

/// The master's subfolder, which keeps its state apart from that of a node in the same folder.
const STATE: &str = creel_store::folder::MASTER;

/// Runs the shuffle master, in place of Celeborn's
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel master --conf /etc/celeborn --dir /var/lib/creel")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    dir: DirArg,
}

pub fn execute(args: Args) -> Result<()> {
    let path = args.dir.path()?;
    let mut settings = args.sources.load(&path)?;
    logging::start(&settings)?;
    preflight::admit(&settings, Roles { containers: false, shuffle: true })?;
    let account = privileges::account(&mut settings, false)?;
    let no_folders = Roles { containers: false, shuffle: false };
    preflight::trust::admit(&settings, &path, no_folders, account.as_ref())?;
    let dir = StateDir::claim(path, DaemonKind::Master)?;
    privileges::assume(account.as_ref(), &dir)?;
    let history = History::new(&dir.path.join(STATE));
    creel_daemon::run(&history, run(&settings, &dir, &history))
}

async fn run(settings: &Settings, dir: &StateDir, history: &History) -> Result<()> {
    let mut signals = Signals::catch()?;
    let mut admin = admin::Server::listen(dir)?;
    let config = MasterConfig::from_settings(settings)?;
    let state = dir.path.join(STATE);

    std::fs::create_dir_all(&state).with_context(|| format!("cannot make {}", state.display()))?;
    let mut listeners = Listeners::open(&state)?;
    let mut bind = |key, port| listeners.bind(key, (config.host.clone(), port));
    let public = bind(PORT.key(), config.port)?;
    let internal = config.internal_port.map(|port| bind(INTERNAL_PORT.key(), port)).transpose()?;
    let raft = config.group.as_ref().map(|group| {
        let key = HA_RAFT_PORT.key().replace('*', &group.own.name);
        listeners.bind(&key, (group.own.raft_host.clone(), group.own.raft_port))
    });
    let ports = MasterPorts { public, internal, raft: raft.transpose()? };
    let keys = (&MASTER_WEB_HOST, &MASTER_WEB_PORT);
    let web = listeners.bind_celeborn_web(settings, keys, (&config.host, &config.host))?;
    listeners.remember()?;

    let master = Master::start(config, &state, ports, events(history))?;
    tracing::info!("the shuffle master listens on {}; its page is {}", master.address(), web.url);
    let daemon =
        Arc::new(Daemon { http: web.url, master: Some(master), ..Daemon::new(settings, history) });
    let _web = web::serve(web.listener, &daemon, None)?;

    daemon.serve(&mut admin, async { while signals.next().await == Signal::HUP {} }).await;
    drop(admin);
    if let Some(master) = &daemon.master {
        master.shutdown().await;
    }
    Ok(())
}
