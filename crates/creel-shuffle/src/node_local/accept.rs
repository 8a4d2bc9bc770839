//! Serves the connections of one port, each in a task of its own.

use std::io;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// On each port. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: u64 = 50_000;
/// A connection holds up to two descriptors, so a port takes at most a quarter of them.
const DESCRIPTORS_PER_CONNECTION: u64 = 8;
/// Lets descriptors come free when `accept` fails.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// An error or a panic in `converse` ends that connection alone. Dropping the future ends all.
pub async fn accept<F>(
    listener: TcpListener,
    service: &'static str,
    converse: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let limit = MAX_CONNECTIONS.min(descriptors / DESCRIPTORS_PER_CONNECTION);
    let mut conversations = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = conversations.join_next() => continue,
            accepted = listener.accept(), if limit > conversations.len() as u64 => accepted,
        };
        let (conversation, peer) = match accepted {
            Ok((stream, peer)) => (converse(stream), peer),
            Err(error) => {
                tracing::warn!("{service} cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        conversations.spawn(async move {
            if let Some(error) = conversation.await.err().filter(|error| !is_hang_up(error)) {
                tracing::warn!("{service} closed the connection from {peer}: {error}");
            }
        });
    }
}

/// Executors and reducers are killed all the time.
fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe)
}
