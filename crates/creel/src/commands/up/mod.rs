//! `creel up`.

mod caller;
mod celeborn_clients;
mod clients;
mod cluster;
mod conf_folder;
mod discovery;
mod environment;
mod epilogue;
mod job;
pub mod spark_submit;
mod user_files;
pub mod watchdog;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use creel_daemon::signals::Signals;
use creel_daemon::state_dir::{DaemonKind, StateDir};
use creel_daemon::web::Protection;
use creel_daemon::{Roles, admin, logging, preflight};
use creel_history::History;
use creel_model::settings::Source;
use creel_model::settings::keys::containers::ENV_WHITELIST;
use creel_model::settings::keys::daemon::LOG_LEVEL;
use creel_model::{ByteSize, Settings};
use creel_settings::Sources;

use self::caller::Caller;
use self::celeborn_clients::CelebornClients;
use self::clients::Directions;
use self::cluster::{Cluster, Layout, Share};
use self::environment::LOOPBACK_VARIABLES;
use self::job::Job;
use self::watchdog::{StartLock, Watchdog};
use super::arguments::DirArg;
use crate::output;

const MAX_AT_ONCE: u32 = 16;

/// Runs a whole cluster on this machine, for the user who starts it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  creel up -- spark-submit job.py
  creel up --celeborn-client celeborn-client-spark-3-shaded.jar -- pyspark
  creel up --dir ./cluster --nodes 3 -D yarn.nodemanager.resource.memory-mb=4g")]
pub struct Args {
    #[command(flatten)]
    dir: DirArg,
    /// How many nodes share the machine
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    nodes: u16,
    /// Celeborn's shaded client for Spark or Flink, which sends that engine's shuffle
    /// through creel. May repeat [default: one among Spark's jars]
    #[arg(long, value_name = "JAR")]
    celeborn_client: Vec<PathBuf>,
    #[command(flatten)]
    sources: Sources,
    /// Runs against the cluster, which then stops
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn execute(mut args: Args) -> Result<ExitCode> {
    let (path, earlier_clusters) = choose_dir(&args.dir)?;
    let mut settings = args.sources.load(&path)?;
    if earlier_clusters > 0 {
        output::remark(&format!(
            "another creel is running, so this one uses {} and the memory that is left",
            path.display()
        ));
    }
    if !args.command.is_empty() && !settings.is_set(&LOG_LEVEL) {
        // The terminal is the job's.
        settings.set(LOG_LEVEL.key(), "warn", Source::Derived);
    }
    logging::start(&settings)?;
    let roles = Roles { containers: true, shuffle: true };
    preflight::admit(&settings, roles)?;
    if let Some(key) = settings.keys().find(|key| Protection::is_asked_for_by(&settings, key)) {
        anyhow::bail!(settings.error(key, "creel up has no HTTPS or SPNEGO; creel node has both"));
    }
    let asks_for_tls = |key: &&str| {
        let is_on =
            |value: Option<String>| value.is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
        key.starts_with("celeborn.ssl.")
            && key.ends_with(".enabled")
            && settings.resolved(key).is_ok_and(is_on)
    };
    if let Some(key) = settings.keys().find(asks_for_tls) {
        anyhow::bail!(settings.error(key, "creel up has no TLS on the shuffle; creel node has"));
    }
    preflight::trust::admit(&settings, &path, roles, None)?;
    let clients = CelebornClients::sort(&args.celeborn_client, &settings)?;

    let conf = Layout::of(&path).conf;
    let caller = Caller::find(&mut args.command, &args.sources.conf, &conf)?;
    let clients =
        clients.or_found(caller.spark_home.as_deref().and_then(discovery::celeborn_client));
    serve_caller(&mut settings, &caller, &conf)?;

    let dir = StateDir::claim(path, DaemonKind::Node)?;
    preflight::trust::require_roots_state(&dir.path)?;
    let start_lock = StartLock::take(&conf)?;
    let history = History::new(&dir.path);
    creel_daemon::run(
        &history,
        run((args, earlier_clusters), &settings, (&caller, clients), (&dir, &start_lock), &history),
    )
}

/// A folder that was not asked for has numbered siblings, for when it is in use. Also returns how
/// many of them are.
fn choose_dir(dir: &DirArg) -> Result<(PathBuf, u32)> {
    let first = dir.path()?;
    let sibling = |number| {
        if number == 1 {
            first.clone()
        } else {
            PathBuf::from(format!("{}-{number}", first.display()))
        }
    };
    let family = (1..=MAX_AT_ONCE).map(sibling).filter(|_| !dir.is_given());
    let (used, free): (Vec<_>, Vec<_>) =
        family.partition(|it| StateDir::is_claimed(it, DaemonKind::Node));
    Ok((free.into_iter().next().unwrap_or(first), used.len().try_into()?))
}

/// Adds to the nodes' settings what the caller's jobs need of them.
fn serve_caller(settings: &mut Settings, caller: &Caller, conf: &Path) -> Result<()> {
    for (key, value) in clients::hadoop::name_services(&caller.hadoop)? {
        if settings.source(&key) == Source::Default {
            settings.set(&key, value, Source::Derived);
        }
    }
    let mut variables = caller.containers_variables(settings.environment())?;
    // Spark's launch commands name it, whether or not the user's shell does.
    variables.extend(discovery::java_home(&variables).map(|home| ("JAVA_HOME".into(), home)));
    variables.extend(LOOPBACK_VARIABLES.map(|(name, value)| (name.into(), value.into())));
    // A client that runs inside a container must not find another cluster either.
    variables.remove(environment::SPARK_REMOTE);
    for name in ["HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR"] {
        variables.insert(name.into(), conf.display().to_string());
    }
    variables.insert("FLINK_CONF_DIR".into(), conf.join("flink").display().to_string());
    environment::pass_to_containers(settings, variables)
}

async fn run(
    (args, earlier_clusters): (Args, u32),
    settings: &Settings,
    (caller, clients): (&Caller, CelebornClients),
    (dir, start_lock): (&StateDir, &StartLock),
    history: &History,
) -> Result<ExitCode> {
    let mut signals = Signals::catch_unless_nohup()?;
    let mut admin = admin::Server::listen(dir)?;
    let layout = Layout::of(&dir.path);
    let reloads_from = (args.sources.clone(), dir.path.clone());
    let cluster = Cluster::start(
        settings,
        &layout,
        Share { nodes: args.nodes, earlier_clusters },
        reloads_from,
        history,
    )
    .await?;

    let (mut watchdog, mut exit) = (None, None);
    let outcome = async {
        let watchdog = watchdog.insert(Watchdog::start(start_lock)?);
        cluster.leftovers(settings)?.iter().for_each(|leftover| watchdog.watch(leftover));
        let directions = directions(&cluster, layout, settings, clients, args.sources.definitions)?;
        let is_python = |word: &&OsString| word.as_encoded_bytes().ends_with(b".py");
        let python_job =
            args.command.iter().find(is_python).and_then(|it| fs::canonicalize(it).ok());
        let written = directions.write(caller, python_job)?;
        tokio::select! {
            ready = cluster.ready() => ready?,
            _ = signals.next() => return Ok(ExitCode::FAILURE),
        }
        announce(&cluster, &directions.clients);
        if args.command.is_empty() {
            output::print(&written.changes.commands())?;
            cluster.daemon.serve(&mut admin, signals.next()).await;
            return Ok(ExitCode::SUCCESS);
        }
        let job = match Job::start(&args.command, &dir.path, &written.changes, watchdog) {
            Ok(job) => job,
            Err(code) => return Ok(code),
        };
        let code = cluster.daemon.serve(&mut admin, job.finish(&mut signals)).await;
        exit = Some(code);
        if cluster.submitted().is_empty() {
            output::remark(
                "the command submitted nothing to this cluster. If it ran a job, it chose another \
                 place for it, as --master or .master() in its code does",
            );
        }
        Ok(code.into())
    };
    let outcome = outcome.await;
    drop(admin);
    let submitted = cluster.submitted();
    cluster.stop().await;
    watchdog.into_iter().for_each(Watchdog::dismiss);
    if let Some(Err(error)) = exit.map(|code| epilogue::tell(history, &dir.path, &submitted, code))
    {
        output::complain(&error);
    }
    outcome
}

fn directions(
    cluster: &Cluster,
    Layout { conf, scratch, .. }: Layout,
    settings: &Settings,
    clients: CelebornClients,
    definitions: Vec<(String, String)>,
) -> Result<Directions> {
    let mut celeborn = Vec::new();
    for key in settings.keys().filter(|key| key.starts_with("celeborn.client.")) {
        celeborn.extend(settings.resolved(key)?.map(|value| (key.to_owned(), value)));
    }
    let scheduler = cluster.scheduler_settings.iter();
    let mut inherited = environment::inheritable(settings.environment());
    let whitelist = settings.get(&ENV_WHITELIST)?;
    inherited.retain(|name, _| whitelist.contains(name));
    Ok(Directions {
        conf,
        scratch,
        scheduler: scheduler.map(|(key, value)| ((*key).to_owned(), value.clone())).collect(),
        shuffle_master: cluster.shuffle_master,
        spark_shuffle_port: cluster.spark_shuffle_port(),
        services: cluster.services(),
        clients,
        definitions,
        celeborn,
        inherited,
    })
}

fn announce(cluster: &Cluster, clients: &CelebornClients) {
    let status = cluster.daemon.status();
    let (memory, vcores) = (ByteSize::mb(status.totals.memory_mb), status.totals.vcores);
    let (page, shuffle) = (status.http, clients.summary());
    output::remark(&format!("ready with {memory} and {vcores} vcores at {page}; {shuffle}"));
    if clients.mapreduce.is_some() {
        output::remark(
            "Celeborn's MapReduce client can take a failed read for the end of the data, with any \
             worker. Compare each job's counts of records, or leave that jar out.",
        );
    }
}
