//! The daemon's end of a localizer process. The process ends when its session is dropped.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use super::localizer::{Download, Downloaded, LocalizerConfig};
use crate::failure::Failure;
use crate::frames;
use crate::helper::{Helper, Order};

type Answer = oneshot::Sender<Result<u64, Failure>>;

/// The queue holds at most one download for each resource of an accepted container.
pub struct Session(mpsc::UnboundedSender<(Download, Answer)>);

impl Session {
    pub fn start(helper: Helper, order: Order, tokens: Vec<u8>, config: LocalizerConfig) -> Self {
        let (queue, mut downloads) = mpsc::unbounded_channel::<(Download, Answer)>();
        tokio::spawn(async move {
            let started = match in_memory(&tokens) {
                Ok(tokens) => helper.converse(order, tokens).await,
                Err(error) => {
                    Err(Failure::node(format!("cannot pass on the job's tokens: {error}")))
                }
            };
            match started {
                Ok((_, socket)) => converse(socket, &config, downloads).await,
                Err(failure) => {
                    downloads.close();
                    while let Some((_, answer)) = downloads.recv().await {
                        let _ = answer.send(Err(failure.clone()));
                    }
                }
            }
        });
        Self(queue)
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_closed()
    }

    /// Resolves once the localizer no longer writes to the download's folder.
    pub fn download(
        &self,
        download: Download,
    ) -> impl Future<Output = Result<u64, Failure>> + use<> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((download, answer));
        // The job's user can kill it, so its death does not count against the node.
        async {
            answered
                .await
                .unwrap_or_else(|_| Err(Failure::job("the localizer ended before it had finished")))
        }
    }
}

fn in_memory(contents: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("tokens", MemfdFlags::CLOEXEC)?);
    file.write_all(contents).map(|()| file)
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
