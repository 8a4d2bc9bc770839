//! The process that writes one [`RemoteFile`] with its job's tokens or the site's Hadoop client, and
//! the daemon's end of it.
//!
//! The daemon sends the file's description, and hears what the uploader finds there. It then sends
//! the contents in pieces, each after its length, and hears the outcome. Only a length of zero
//! completes the file, so a daemon that fails leaves no part of one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use creel_fs::{FileSystems, Fill, Identity, needs_java, split_url};
use creel_helper::{frames, job_tokens};
use creel_linux::user::{User, own_name};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::remote_file::{Finding, RemoteFile, exists};

/// Lengths are 16 bits.
const MAX_PIECE_BYTES: usize = u16::MAX as usize;
/// An object store may receive the whole file only when it is closed, and then copies it to rename it.
const MAX_SILENCE: Duration = Duration::from_secs(30 * 60);

/// The daemon's first message. All but an upload act as the node, and have only an outcome.
#[derive(Serialize, Deserialize)]
enum Errand {
    Upload(RemoteFile),
    CreateRoot(RemoteFile, Option<String>),
    Reach(FileSystems, String),
}

/// Returns once the uploader has ended.
pub fn write(
    file: &RemoteFile,
    tokens: &[u8],
    root_group: Option<&str>,
    fill: Fill<'_>,
) -> io::Result<()> {
    with_uploader(&file.user, tokens, None, |socket| converse(socket, file, root_group, fill))
}

pub fn create_root(file: &RemoteFile, group: Option<&str>) -> io::Result<()> {
    match file.create_root(group) {
        Err(error) if needs_java(&error) => {
            as_node(&Errand::CreateRoot(file.clone(), group.map(str::to_owned)), None)
        }
        outcome => outcome,
    }
}

/// Asks the file system about `url` as the node would, which need not exist. A caller that is root
/// gives the daemon's `account`.
pub fn reach(file_systems: &FileSystems, url: &str, account: Option<&User>) -> io::Result<()> {
    as_node(&Errand::Reach(file_systems.clone(), url.to_owned()), account)
}

fn as_node(errand: &Errand, account: Option<&User>) -> io::Result<()> {
    let name = account.map_or_else(own_name, |account| account.name.clone());
    with_uploader(&name, &[], account, |socket| {
        frames::write(&socket, errand).and_then(|()| hear(&socket))
    })
}

fn with_uploader(
    user: &str,
    tokens: &[u8],
    account: Option<&User>,
    talk: impl FnOnce(UnixStream) -> io::Result<()>,
) -> io::Result<()> {
    let (socket, theirs) = UnixStream::pair()?;
    socket.set_read_timeout(Some(MAX_SILENCE))?;
    socket.set_write_timeout(Some(MAX_SILENCE))?;
    let mut uploader = job_tokens::start_uploader(user, tokens, theirs.into(), account)?;
    let outcome = match talk(socket) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            uploader.kill()?;
            Err(io::Error::other(format!("the file system was silent for {MAX_SILENCE:?}")))
        }
        outcome => outcome,
    };
    uploader.wait().and(outcome)
}

fn converse(
    socket: UnixStream,
    file: &RemoteFile,
    root_group: Option<&str>,
    fill: Fill<'_>,
) -> io::Result<()> {
    frames::write(&socket, &Errand::Upload(file.clone()))?;
    match hear(&socket)? {
        Finding::AlreadyUploaded => return Ok(()),
        Finding::NoRoot => create_root(file, root_group)?,
        Finding::Room => {}
    }
    match fill(&mut Pieces(&socket)).and_then(|()| (&socket).write_all(&0u16.to_be_bytes())) {
        // An uploader that has hung up has said why.
        Err(error)
            if !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
        {
            Err(error)
        }
        _ => hear(&socket),
    }
}

fn hear<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<T> {
    let answer: Result<T, String> = frames::read(socket).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => error,
        _ => io::Error::other("the uploader ended without a word"),
    })?;
    answer.map_err(io::Error::other)
}

pub struct Pieces<W>(pub W);

impl<W: Write> Write for Pieces<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
        if length > 0 {
            self.0.write_all(&length.to_be_bytes())?;
            self.0.write_all(&bytes[..length.into()])?;
        }
        Ok(length.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// The uploader's `main`. Standard output is a socket to the daemon.
pub fn run() -> io::Result<()> {
    let daemon = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let errand = frames::read(&daemon)?;
    let (Errand::Upload(RemoteFile { file_systems, .. })
    | Errand::CreateRoot(RemoteFile { file_systems, .. }, _)
    | Errand::Reach(file_systems, _)) = &errand;
    file_systems.host_java_client();
    let outcome = match &errand {
        Errand::Upload(file) => upload(file, &daemon),
        Errand::CreateRoot(file, group) => file.create_root(group.as_deref()),
        Errand::Reach(_, url) => {
            let (scheme, authority, path) = split_url(url);
            let remote = file_systems.connect(scheme, authority, Identity::Node);
            remote.and_then(|remote| exists(remote.as_ref(), path)).map(drop)
        }
    };
    // A daemon that has hung up has a reason of its own.
    let _ = frames::write(&daemon, &outcome.map_err(|error| error.to_string()));
    creel_fs::end_java_client();
    Ok(())
}

fn upload(file: &RemoteFile, daemon: &File) -> io::Result<()> {
    let remote = file.connect_as_user()?;
    frames::write(daemon, &Ok::<_, String>(file.look(remote.as_ref())?))?;
    // The first piece says that the root is there.
    let mut pieces = BufReader::new(daemon);
    if pieces.fill_buf()?.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    file.write(remote.as_ref(), Box::new(|out| join_pieces(pieces, out)))
}

pub fn join_pieces(mut pieces: impl Read, out: &mut dyn Write) -> io::Result<()> {
    let (mut length, mut buffer) = ([0; 2], vec![0; MAX_PIECE_BYTES]);
    loop {
        pieces.read_exact(&mut length)?;
        let piece = &mut buffer[..u16::from_be_bytes(length).into()];
        if piece.is_empty() {
            return Ok(());
        }
        pieces.read_exact(piece)?;
        out.write_all(piece)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_make_a_whole_only_with_their_end() {
        let contents: Vec<_> = (0..=u8::MAX).cycle().take(3 * MAX_PIECE_BYTES + 1).collect();
        let mut sent = Pieces(Vec::new());
        sent.write_all(&contents).unwrap();
        assert!(join_pieces(&sent.0[..], &mut Vec::new()).is_err());

        let mut joined = Vec::new();
        join_pieces(sent.0.as_slice().chain(&[0, 0][..]), &mut joined).unwrap();
        assert!(joined == contents);
    }
}
