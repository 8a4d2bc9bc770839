//! The daemon's end of a localizer process. The process ends when its session is dropped.

use std::collections::HashMap;
use std::path::PathBuf;

use creel_helper::{Blame, Failure, Request, job_tokens};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc::error::SendError;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::localizer::{Download, Downloaded, LocalizerConfig};
use crate::disks::{Deadline, Disk};
use crate::helper::{Conversation, Helper, frames};

type Answer = oneshot::Sender<Result<u64, Failure>>;

pub struct Session {
    /// Unbounded, since it holds at most one download for each resource of an accepted container.
    queue: mpsc::UnboundedSender<(Download, Answer)>,
    /// The disks on which the helper has made the application's folders for this localizer.
    pub disks: Vec<Disk>,
    /// Fires when a thread of the localizer is stuck on a disk. Other downloads may be queued
    /// behind it.
    pub stalled: CancellationToken,
    pub tokens: Vec<u8>,
}

impl Session {
    pub fn start(
        helper: Helper,
        request: Request,
        (disks, deadline): (Vec<Disk>, Deadline),
        tokens: Vec<u8>,
        config: LocalizerConfig,
    ) -> Self {
        let (queue, mut downloads) = mpsc::unbounded_channel::<(Download, Answer)>();
        let file = job_tokens::in_memory(&tokens);
        let session =
            Self { queue, disks: disks.clone(), stalled: CancellationToken::new(), tokens };
        tokio::spawn(async move {
            let started = async {
                let tokens = file.map_err(|error| {
                    Failure::node(format!("cannot pass on the job's tokens: {error}"))
                })?;
                helper.converse(request, Some(tokens)).await?.hear(&disks, deadline).await
            };
            match started.await {
                Ok((_, Conversation(socket))) => converse(socket, &config, downloads).await,
                Err(failure) => {
                    downloads.close();
                    while let Some((_, answer)) = downloads.recv().await {
                        let _ = answer.send(Err(failure.clone()));
                    }
                }
            }
        });
        session
    }

    pub fn has_ended(&self) -> bool {
        self.queue.is_closed() || self.stalled.is_cancelled()
    }

    /// Resolves once the localizer no longer writes to the download's folder.
    pub fn download(
        &self,
        download: Download,
    ) -> impl Future<Output = Result<u64, Failure>> + use<> {
        let (answer, answered) = oneshot::channel();
        if let Err(SendError((_, answer))) = self.queue.send((download, answer)) {
            // It ended just after it was chosen, as when its start meets a hung disk. This blame
            // gets the download a new localizer.
            let _ = answer.send(Err(Failure::new(Blame::HungDisk, "its localizer had just ended")));
        }
        // The job's user can kill the localizer, so its death does not count against the node.
        async {
            answered
                .await
                .unwrap_or_else(|_| Err(Failure::job("the localizer ended before it had finished")))
        }
    }
}

async fn converse(
    mut socket: UnixStream,
    config: &LocalizerConfig,
    mut downloads: mpsc::UnboundedReceiver<(Download, Answer)>,
) {
    let (mut reader, mut writer) = socket.split();
    let pending = Mutex::new(HashMap::<PathBuf, Answer>::new());
    let ask = async {
        frames::send(&mut writer, config).await?;
        while let Some((download, answer)) = downloads.recv().await {
            pending.lock().insert(download.folder.clone(), answer);
            frames::send(&mut writer, &download).await?;
        }
        writer.shutdown().await
    };
    let mut listen = std::pin::pin!(async {
        while let Ok(Downloaded { folder, bytes }) = frames::receive(&mut reader).await {
            if let Some(answer) = pending.lock().remove(&folder) {
                let _ = answer.send(bytes);
            }
        }
    });
    tokio::select! {
        () = &mut listen => {}
        _ = ask => listen.await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::{LocalResource, ResourceKind, ResourceUrl, Visibility};

    #[tokio::test]
    async fn a_download_that_comes_too_late_for_its_localizer_is_not_the_jobs_failure() {
        let (queue, stalled) = (mpsc::unbounded_channel().0, CancellationToken::new());
        let session = Session { queue, disks: Vec::new(), stalled, tokens: Vec::new() };
        let resource = LocalResource {
            url: ResourceUrl::file("/job.jar"),
            timestamp_ms: 0,
            kind: ResourceKind::File,
            visibility: Visibility::Application,
        };
        let failure = session.download(Download { resource, folder: "/cache/1".into() }).await;
        assert_eq!(failure.unwrap_err().blame, Blame::HungDisk);
    }
}
