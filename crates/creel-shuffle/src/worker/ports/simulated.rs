//! Runs a real connection to a data port over a pair of Unix sockets, for the simulation.

use std::future::poll_fn;
use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::BytesMut;
use creel_net::{Accepted, Conn, ConnectionLimit, Handler, Session};
use creel_wire::celeborn::data::Frame;
use tokio::task::yield_now;

use super::{Port, PortKind};
use crate::worker::WorkerContext;

/// The whole replies to the frames that `application` has `sent`, and then why no more came.
pub async fn exchange(
    shared: &Arc<WorkerContext>,
    kind: PortKind,
    application: &str,
    sent: Vec<u8>,
) -> (Vec<Frame>, String) {
    let (socket, client) = UnixStream::pair().unwrap();
    client.shutdown(Shutdown::Write).and(client.set_nonblocking(true)).unwrap();
    // Or nearly every chunk would leave whole, in the job that checks it.
    if kind == PortKind::Fetch && fastrand::bool() {
        rustix::net::sockopt::set_socket_send_buffer_size(&socket, 1).unwrap();
    }
    // A chunk is written by a task or a disk job of its own, so only the socket tells of it.
    let client = tokio::net::UnixStream::from_std(client).unwrap();
    let accepted = Accepted {
        conn: Conn::adopt(socket).unwrap(),
        permit: Arc::new(ConnectionLimit::new("a simulated port", 1).try_acquire().unwrap()),
        peer: application.into(),
        admission: Ok(()),
        stop: Default::default(),
    };
    let (port, session) =
        (Port::new(shared, kind), Session { application: Some(application.into()), unread: sent });
    let (mut serving, mut received) = (pin!(port.serve(&accepted, session)), Vec::new());
    let ending = loop {
        // The runtime looks at its sockets when a task yields. Were this task to wait for them
        // instead, the simulation would take the process for idle. In the second pause, a writer
        // that had filled the socket fills it again.
        yield_now().await;
        yield_now().await;
        let ended = poll_fn(|context| {
            let (polled, before) = (serving.as_mut().poll(context), received.len());
            while client.poll_read_ready(context).is_ready()
                && !matches!(client.try_read_buf(&mut received), Ok(0))
            {}
            match polled {
                Poll::Pending if received.len() > before => Poll::Ready(None),
                polled => polled.map(Some),
            }
        });
        if let Some(ending) = ended.await {
            break ending;
        }
    };
    drop(client.into_std().unwrap().read_to_end(&mut received));
    let mut received = BytesMut::from(&received[..]);
    let replies = std::iter::from_fn(|| Frame::decode(&mut received, usize::MAX).unwrap());
    (replies.collect(), ending.map_or_else(|error| error.to_string(), |_| "it closed".into()))
}
