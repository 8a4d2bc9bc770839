//! Keeps sockets open across a planned restart, so that no client sees a connection cut.
//!
//! The stopping daemon gives them to a socket holder, which is this binary run again. Its successor
//! in the same folder takes them from there. If none comes in time, the holder lets them close.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use creel_net::Handover;
use creel_store::Format;
use rustix::event::{PollFd, PollFlags, poll};

use super::state_dir::SocketPath;

pub const FORMAT: Format = Format::new(b"CRHO", 1);
const SOCKET_NAME: &str = "handover";

/// Leaves `handover` in `dir` for up to `grace`.
pub fn leave(dir: &Path, mut handover: Handover, grace: Duration) -> Result<()> {
    let path = SocketPath::of(SOCKET_NAME, dir)?;
    // Bound here, so that it exists before this daemon lets go of the folder.
    handover.sockets.push(path.listen()?.into());
    let (ours, theirs) = UnixStream::pair()?;
    Command::new("/proc/self/exe")
        .arg0("creel")
        .args(["keep-sockets", &grace.as_millis().to_string()])
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot start the socket holder")?;
    send(&ours, handover)
}

/// What a predecessor left in `dir`, if anything.
pub fn take(dir: &Path) -> Result<Option<Handover>> {
    let path = SocketPath::of(SOCKET_NAME, dir)?;
    let connected = UnixStream::connect(path.as_path());
    path.remove();
    connected.ok().map(|holder| receive(&holder)).transpose()
}

/// The socket holder's whole life.
pub fn hold(grace: Duration) -> Result<()> {
    // Otherwise systemd's log would call it `exe`, after `/proc/self/exe`.
    let _ = std::fs::write("/proc/self/comm", "creel-keeper");
    let predecessor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut handover = receive(&predecessor)?;
    let listener = UnixListener::from(handover.sockets.pop().context("no listener was passed")?);
    if poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&grace.try_into()?))? > 0 {
        send(&listener.accept()?.0, handover)?;
    }
    Ok(())
}

fn send(stream: &UnixStream, handover: Handover) -> Result<()> {
    Ok(Handover { state: FORMAT.seal(&handover.state), ..handover }.send(stream)?)
}

fn receive(stream: &UnixStream) -> Result<Handover> {
    let sealed = Handover::receive(stream)?;
    Ok(Handover { state: FORMAT.open(&sealed.state)?.payload.to_vec(), ..sealed })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_sample_is_taken_and_a_newer_parcel_is_refused() {
        let receive_state = |record: &[u8]| {
            let (mut sender, receiver) = UnixStream::pair().unwrap();
            sender.write_all(&[b"E", record].concat()).unwrap();
            sender.shutdown(std::net::Shutdown::Write).unwrap();
            receive(&receiver).map(|handover| handover.state)
        };
        let sample = include_bytes!("../../../fuzz/samples/handover-1.bin");
        assert_eq!(
            receive_state(sample).unwrap(),
            include_bytes!("../../../fuzz/samples/sessions-1.bin")
        );
        let newer = Format { version: FORMAT.version + 1, ..FORMAT }.seal(b"");
        assert!(receive_state(&newer).unwrap_err().to_string().contains("a newer creel"));
    }
}
