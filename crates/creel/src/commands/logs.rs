//! `creel logs`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use creel_containers::ContainerLogs;
use creel_daemon::admin::{self, Request};
use creel_daemon::log_reader::{self, Piece};
use creel_history::story::{Id, Story};
use creel_model::ContainerId;
use creel_model::settings::keys::containers::LOG_DIRS;
use creel_settings::Sources;
use creel_store::folder::UP_LOGS;
use serde_json::json;

use super::arguments::DirArg;
use super::finder::{self, Wanted};
use crate::fleet::{self, Fleet};
use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Prints the logs of a container, or of all of a job's
///
/// It reads those on this machine, also with no daemon. With --conf, logs that are elsewhere or
/// have been aggregated come through that cluster's own `yarn logs`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel logs -f container_1700000000000_0001_01_000002 stderr")]
pub struct Args {
    /// A container's or an application's id, a job_ id or a job's name [default: the last job]
    #[arg(value_name = "ID")]
    wanted: Option<Wanted>,
    /// Which logs [default: all whose names begin with stdout, stderr or syslog]
    files: Vec<String>,
    /// Goes on printing until the container ends
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    dir: DirArg,
    #[command(flatten)]
    sources: Sources,
    /// Prints each piece as a line of JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<()> {
    let (dir, is_of_cluster) = (args.dir.path()?, fleet::is_named(&args.sources));
    let settings = args.sources.load(&dir)?;
    let id = match &args.wanted {
        Some(Wanted::Id(id)) => *id,
        wanted if is_of_cluster => fleet::block_on(async {
            finder::in_cluster(&Fleet::list(&settings).await?, wanted.as_ref()).await
        })?,
        wanted => finder::in_history(&finder::history(&dir), wanted.as_ref())?,
    };
    let containers = match id {
        Id::Container(container) => vec![container],
        // This machine may have run only some of them.
        Id::Application(_) if is_of_cluster => Vec::new(),
        Id::Application(_) => {
            Story::read(&mut finder::history(&dir), id)?.containers.into_keys().collect()
        }
    };
    ensure!(!args.follow || matches!(id, Id::Container(_)), "--follow needs a container's id");
    let of_up = fs::read_dir(dir.join(UP_LOGS)).into_iter().flatten().flatten().map(|it| it.path());
    let log_dirs = Vec::from_iter(of_up.chain(settings.get(&LOG_DIRS).into_iter().flatten()));
    let mut has_found = false;
    for container in containers {
        let logs = ContainerLogs::left_in(log_dirs.clone(), container);
        match print(&args, &dir, &logs, matches!(id, Id::Application(_))) {
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) =>
            {
                return Ok(());
            }
            printed => has_found |= printed?,
        }
    }
    ensure!(
        has_found || is_of_cluster,
        "{id} has no logs here, or only its daemon's account can reach them; for a cluster or a stopped node, give --conf"
    );
    if has_found { Ok(()) } else { ask_yarn(&args, id) }
}

/// Returns whether the daemon or the disk had the container.
fn print(args: &Args, dir: &Path, on_disk: &ContainerLogs, is_one_of_many: bool) -> Result<bool> {
    let container = on_disk.id;
    let from_daemon = |files: &[String], offsets: &BTreeMap<String, u64>| {
        admin::ask_with_bytes::<Piece>(
            dir,
            &Request::Log { container, files: files.to_vec(), offsets: offsets.clone() },
        )
    };
    let is_known = from_daemon(&[], &BTreeMap::new()).is_ok();
    if !is_known && on_disk.files().is_empty() {
        return Ok(false);
    }
    let (mut offsets, mut shown) = (BTreeMap::new(), None);
    loop {
        let next = if is_known {
            from_daemon(&args.files, &offsets)
        } else {
            log_reader::next(on_disk, &args.files, &offsets)
        };
        let (Piece { file, has_ended }, bytes) = match next {
            Err(error) if is_one_of_many => {
                output::remark(&output::harmless(&format!("{container}: {error:#}")));
                return Ok(true);
            }
            next => next?,
        };
        let Some(file) = file else {
            if has_ended || !args.follow {
                return Ok(true);
            }
            std::thread::sleep(POLL_INTERVAL);
            continue;
        };
        *offsets.entry(file.clone()).or_default() += bytes.len() as u64;
        let is_new = shown.replace(file.clone()).as_ref() != Some(&file);
        write(args, is_one_of_many.then_some(container), &file, is_new, &bytes)?;
    }
}

/// The site's own reader knows every format, codec and file system that its nodes write.
fn ask_yarn(args: &Args, id: Id) -> Result<()> {
    ensure!(
        !args.json && !args.follow,
        "the logs of {id} are not here, and --json and --follow work only on those that are"
    );
    let home = ["HADOOP_YARN_HOME", "HADOOP_HOME"].into_iter().find_map(env::var_os);
    let program = home.map_or("yarn".into(), |home| Path::new(&home).join("bin/yarn"));
    let mut yarn = Command::new(&program);
    yarn.args(["logs", "-applicationId", &id.application().to_string()]);
    if let Id::Container(container) = id {
        yarn.args(["-containerId", &container.to_string()]);
    }
    if !args.files.is_empty() {
        yarn.arg("-log_files").args(&args.files);
    }
    let conf = args.sources.conf.iter().rfind(|it| it.join("yarn-site.xml").exists());
    yarn.envs(conf.iter().flat_map(|it| [("HADOOP_CONF_DIR", it), ("YARN_CONF_DIR", it)]));
    Err(yarn.exec()).with_context(|| {
        format!(
            "the logs of {id} are not here, and {} does not run; set HADOOP_HOME",
            program.display()
        )
    })
}

fn write(
    args: &Args,
    container: Option<ContainerId>,
    file: &str,
    is_new: bool,
    bytes: &[u8],
) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if args.json {
        let mut piece = json!({ "file": file, "text": String::from_utf8_lossy(bytes) });
        container.inspect(|container| piece["container"] = json!(container));
        return writeln!(stdout, "{piece}");
    }
    if is_new && (args.files.len() != 1 || container.is_some()) {
        let folder = container.map(|it| format!("{it}/")).unwrap_or_default();
        writeln!(stdout, "==> {folder}{} <==", output::harmless(file))?;
    }
    match stdout.is_terminal() {
        true => stdout.write_all(output::harmless(&String::from_utf8_lossy(bytes)).as_bytes())?,
        false => stdout.write_all(bytes)?,
    }
    stdout.flush()
}
