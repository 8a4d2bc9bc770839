//! The helper's side. It may be root, so it trusts only its config, and checks every request.

mod processes;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use creel_linux::cgroup::Placement;
use creel_linux::files;
use creel_model::{ApplicationId, ByteSize};
use parking_lot::Mutex;
use rustix::fs::{Mode, fstat, fstatfs};
use rustix::net::{RecvFlags, recv};
use rustix::process;

use crate::bounds::not_ours;
use crate::config::{HelperConfig, Switching};
use crate::failure::Failure;
use crate::fork_server::{Supervisor, Supervisors};
use crate::job::Job;
use crate::requests::{Launch, LaunchStage, Reply, Request};
use crate::supervisor::Plan;
use crate::{descriptors, docker, frames, job_tokens, jvm, layout, roots, subcommand};

/// The file system types of cgroup v1 and v2.
const CGROUP_MAGICS: [rustix::fs::FsWord; 2] = [0x0027_e0eb, 0x6367_7270];
const WITHOUT_FILE: &str = "the request came without its file";

pub struct Server {
    config: HelperConfig,
    /// The accounts that have passed the rules, so that a stop does not depend on a directory service.
    approved_uids: Mutex<HashSet<u32>>,
    supervisors: Supervisors,
}

/// The root helper's `main`. The control socket is its standard input, and the socket for signals
/// its standard output.
pub fn run(config: HelperConfig) -> io::Result<()> {
    // Inherited by every container: the daemon's group may read a job's files, and nobody else.
    process::umask(Mode::from_raw_mode(0o027));
    // Containers inherit the raised limit, as they do from a JVM. A failure is not reported here,
    // since the daemon makes the same call and reports it.
    let _ = creel_linux::machine::raise_descriptor_limit();
    let server = Arc::new(Server::new(config));
    server.start_signaller(io::stdout().as_fd().try_clone_to_owned()?)?;
    serve(io::stdin(), &server)
}

/// Returns when the daemon closes the control socket.
pub fn serve(control: impl AsFd, server: &Arc<Server>) -> io::Result<()> {
    while let Some(attached) = descriptors::receive(&control)? {
        let mut attached = attached.into_iter();
        let Some(stream) = attached.next() else { continue };
        let (server, file) = (server.clone(), attached.next().map(File::from));
        // Without a thread the stream closes, which the daemon takes as this request's failure.
        let _ = std::thread::Builder::new()
            .name("request".into())
            .spawn(move || server.answer(stream.into(), file));
    }
    Ok(())
}

impl Server {
    pub fn new(config: HelperConfig) -> Self {
        Self { config, approved_uids: Mutex::default(), supervisors: Supervisors::default() }
    }

    fn answer(&self, stream: UnixStream, file: Option<File>) -> io::Result<()> {
        let done = |outcome: Result<(), Failure>| outcome.map(|()| Reply::Done);
        let request = frames::read(&stream)?;
        if let Err(refusal) = self.config.bounds.check(&request) {
            return frames::write(&stream, &Reply::Failed(refusal));
        }
        let reply = match request {
            Request::Launch(launch) => match self.launch(*launch, &stream, file) {
                Ok(supervisor) => {
                    // The supervisor carries on the conversation.
                    drop(stream);
                    return supervisor.wait();
                }
                Err(failure) => Err(failure),
            },
            Request::Localize { user, application, local_dirs, public } => {
                return self.hand_on(
                    self.prepare_localizer(&user, application, &local_dirs, public),
                    stream,
                    file,
                );
            }
            request @ (Request::SignalGroup { .. } | Request::Kill { .. }) => {
                done(self.deliver(&request))
            }
            Request::FindWait { user, process } => {
                self.require_job_process(&user, process).map(|()| Reply::Wait(process.waits_in()))
            }
            Request::OpenCounters { user, process } => {
                return hand_over(self.reach_jvm(&user, process, jvm::open_counters), &stream);
            }
            Request::Attach { user, process } => {
                return hand_over(self.reach_jvm(&user, process, jvm::attach), &stream);
            }
            Request::RemoveAttachSocket { user, process } => {
                done(self.reach_jvm(&user, process, jvm::remove_socket))
            }
            Request::Hold { user, processes } => done(self.hold(&user, &processes, &stream)),
            Request::MeasureIo { device, supervisors } => {
                let measure =
                    |(user, supervisor): &(String, _)| self.measure_io(user, *supervisor, device);
                Ok(Reply::Io(supervisors.iter().map(measure).collect()))
            }
            Request::TrimLogs { user, container, log_dir, keep_bytes } => {
                done(self.job(&user).and_then(|job| job.trim_logs(&log_dir, container, keep_bytes)))
            }
            Request::RemoveClosedLog { user, container, log_dir, name, version } => done(
                self.job(&user)
                    .and_then(|job| job.remove_closed_log(&log_dir, container, &name, version)),
            ),
            Request::NoteInLogs { user, container, log_dir, text } => {
                let note = layout::container_logs(&log_dir, container).join(layout::NOTE);
                done(self.job(&user).and_then(|job| job.write_log(&note, &text)))
            }
            Request::ShareLogs { user, application, log_dir } => {
                done(self.job(&user).and_then(|job| job.share_logs(&log_dir, application)))
            }
            Request::Remove(path) => done(self.remove(&path)),
            Request::Measure(paths) => {
                Ok(Reply::Sizes(paths.iter().map(|path| self.measure(path)).collect()))
            }
        };
        frames::write(&stream, &reply.unwrap_or_else(Reply::Failed))
    }

    /// Starts a process that carries on the conversation, and stays to reap it.
    fn hand_on(
        &self,
        command: Result<Command, Failure>,
        stream: UnixStream,
        file: Option<File>,
    ) -> io::Result<()> {
        let spawn = |mut command: Command| {
            let file = file.ok_or_else(|| io::Error::other(WITHOUT_FILE))?;
            command.stdin(file).stdout(OwnedFd::from(stream.try_clone()?)).spawn()
        };
        match command.and_then(|command| spawn(command).map_err(|error| self.cannot_start(&error)))
        {
            Err(failure) => frames::write(&stream, &Reply::Failed(failure)),
            Ok(mut child) => {
                drop(stream);
                child.wait().map(drop)
            }
        }
    }

    fn launch(
        &self,
        launch: Launch,
        daemon: &UnixStream,
        status_file: Option<File>,
    ) -> Result<Supervisor, Failure> {
        let status_file = status_file.ok_or_else(|| Failure::node(WITHOUT_FILE))?;
        self.require_own_cgroups(&launch.supervisor_placement)?;
        // The supervisor is started first, so that it gets ready while the folders are made.
        let supervisor = (self.supervisors)
            .start(&self.config.program, &launch.supervisor_placement, status_file, daemon)
            .map_err(|error| self.cannot_start(&error))?;
        self.require_own_cgroups(&launch.placement)?;
        let job = self.job_to_run(&launch.user)?;
        let given_up = || Failure::node("the daemon has given the launch up");
        for stage in LaunchStage::ALL {
            for step in launch.steps(stage) {
                if is_given_up(daemon) {
                    return Err(given_up());
                }
                job.take(&launch, &step)?;
            }
            let confirmed =
                frames::write(daemon, &Reply::Done).and_then(|()| frames::read::<()>(daemon));
            confirmed.map_err(|_| given_up())?;
        }
        let script = launch.script_path();
        let docker = docker::plan(&self.config, &launch, &job)?;
        let Launch { placement, kill_grace, .. } = launch;
        let plan = Plan { account: job.account, script, placement, kill_grace, docker };
        supervisor.send_plan(&plan).map_err(|error| self.cannot_start(&error))?;
        Ok(supervisor)
    }

    fn prepare_localizer(
        &self,
        user: &str,
        application: ApplicationId,
        local_dirs: &[PathBuf],
        public: bool,
    ) -> Result<Command, Failure> {
        let job = self.job_to_run(user)?;
        for local_dir in local_dirs {
            // A failure is ignored here. It then fails only the downloads that go to this disk.
            let _ = job.prepare_application(local_dir, application);
        }
        let account =
            if public { job.daemon.map(|daemon| &daemon.user) } else { job.account.as_ref() };
        let mut command =
            subcommand::command(&self.config.program, subcommand::LOCALIZER, &account)
                .map_err(|error| self.cannot_start(&error))?;
        job_tokens::act_for(user, &mut command).process_group(0);
        if let Some(file) = self.config.krb5_config.as_ref().filter(|_| public) {
            command.env("KRB5_CONFIG", file);
        }
        Ok(command)
    }

    fn remove(&self, path: &Path) -> Result<(), Failure> {
        let daemon = self.config.switching.as_ref().map(|with| &with.daemon);
        self.within_folders("remove", path, roots::removal(path, daemon))
    }

    fn measure(&self, path: &Path) -> ByteSize {
        ByteSize(
            self.within_folders("measure", path, |tree| Ok(files::tree_usage(tree))).unwrap_or(0),
        )
    }

    fn within_folders<T: Default>(
        &self,
        operation: &str,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, Failure> {
        let (root, relative) = self.config.bounds.locate(path)?;
        let daemon = self.config.switching.as_ref().map(|with| &with.daemon);
        roots::reach(root, &relative, daemon, work)
            .map_err(|error| Failure::disk(operation, path, error))
    }

    fn job<'a>(&'a self, user: &'a str) -> Result<Job<'a>, Failure> {
        let switching = self.config.switching.as_ref();
        let account =
            switching.map(|with| with.rules.account_for(user, &with.daemon)).transpose()?;
        self.approved_uids.lock().extend(account.as_ref().map(|account| account.uid));
        Ok(Job { user, account, daemon: switching.map(|with| &with.daemon) })
    }

    /// A job for which a process is about to start.
    fn job_to_run<'a>(&'a self, user: &'a str) -> Result<Job<'a>, Failure> {
        let job = self.job(user)?;
        if let Some((with, account)) = self.config.switching.as_ref().zip(job.account.as_ref()) {
            with.rules.require_closed_keytab(account)?;
        }
        Ok(job)
    }

    /// The supervisor writes into these folders as root.
    fn require_own_cgroups(&self, placement: &Placement) -> Result<(), Failure> {
        let Some(Switching { daemon, .. }) = &self.config.switching else { return Ok(()) };
        // Type, owner and path are read from one descriptor, so that no link can be swapped in
        // between.
        let is_own = |folder: &Path| -> io::Result<bool> {
            let opened = roots::open(folder, None)?;
            Ok(CGROUP_MAGICS.contains(&fstatfs(&opened)?.f_type)
                && fstat(&opened)?.st_uid == daemon.uid
                && files::pinned(&opened).read_link()? == folder)
        };
        placement
            .folders()
            .find(|folder| !is_own(folder).unwrap_or(false))
            .map_or(Ok(()), |folder| Err(not_ours(folder)))
    }

    fn cannot_start(&self, error: &io::Error) -> Failure {
        Failure::node(format!("cannot run {}: {error}", self.config.program.display()))
    }
}

fn hand_over(opened: Result<OwnedFd, Failure>, daemon: &UnixStream) -> io::Result<()> {
    match opened {
        Ok(descriptor) => {
            frames::write(daemon, &Reply::Done)?;
            descriptors::send(daemon, &[descriptor.as_fd()])
        }
        Err(failure) => frames::write(daemon, &Reply::Failed(failure)),
    }
}

/// Whether the daemon has hung up. It sends nothing while a stage is under way.
fn is_given_up(daemon: &UnixStream) -> bool {
    matches!(recv(daemon, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((_, 0)))
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use creel_linux::process::ProcessId;
    use creel_linux::user::User;
    use creel_model::Settings;

    use super::*;
    use crate::{Bounds, DaemonAccount, Signal, UserRules};

    fn server(root: &Path) -> Server {
        let bounds =
            Bounds { local_dirs: vec![root.join("local")], log_dirs: vec![root.join("logs")] };
        let rules = UserRules::from_settings(&Settings::default()).unwrap();
        let daemon = User {
            name: "creel".into(),
            uid: 1500,
            gid: 1500,
            groups: Vec::new(),
            home: "/".into(),
        };
        let daemon = DaemonAccount { user: daemon, named_by_others: Default::default() };
        let switching = Some(Switching { daemon, rules });
        let program = "/proc/self/exe".into();
        Server::new(HelperConfig { program, bounds, switching, krb5_config: None, docker: None })
    }

    #[test]
    fn it_removes_only_what_is_beneath_its_folders() {
        let root = tempfile::tempdir().unwrap();
        let (local, precious) = (root.path().join("local"), root.path().join("outside/precious"));
        std::fs::create_dir_all(&precious).unwrap();
        std::fs::create_dir_all(local.join("own")).unwrap();
        std::os::unix::fs::symlink("../outside", local.join("door")).unwrap();
        let server = server(root.path());
        for path in [
            "outside/precious",
            "local/../outside/precious",
            "local/door/precious",
            "local",
            "local/.",
        ] {
            assert!(server.remove(&root.path().join(path)).is_err(), "{path}");
        }
        assert_eq!(
            server.remove(&local.join("own")).and(server.remove(&local.join("door"))),
            Ok(())
        );
        assert!(precious.exists() && local.read_dir().unwrap().count() == 0);
    }

    #[test]
    fn it_refuses_other_folders_cgroups_and_processes() {
        let root = tempfile::tempdir().unwrap();
        let (server, application) =
            (server(root.path()), ApplicationId { cluster_timestamp: 1, id: 1 });
        for (user, local_dirs) in [("alice", vec![root.path().to_owned()]), ("..", Vec::new())] {
            let request =
                Request::Localize { user: user.into(), application, local_dirs, public: false };
            let (ours, theirs) = UnixStream::pair().unwrap();
            frames::write(&ours, &request).unwrap();
            server.answer(theirs, None).unwrap();
            let refusal = Reply::Failed(server.config.bounds.check(&request).unwrap_err());
            assert_eq!(frames::read::<Reply>(&ours).unwrap(), refusal);
        }
        let placement = serde_json::from_value(serde_json::json!({ "v1": [root.path()] })).unwrap();
        assert!(server.require_own_cgroups(&placement).is_err());

        let mut bystander =
            Command::new("cat").stdin(Stdio::piped()).process_group(0).spawn().unwrap();
        let process = ProcessId::of(bystander.id().cast_signed()).unwrap();
        assert!(server.kill("alice", &[process]).is_err());
        assert!(server.signal_group("alice", process, Signal::Kill).is_err());
        assert!(bystander.wait().unwrap().success());
    }
}
