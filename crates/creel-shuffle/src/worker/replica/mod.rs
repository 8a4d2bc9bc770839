//! Sends second copies to other workers.
//!
//! Each application with pushes on their way to a peer has a connection to itself, so that it never
//! queues behind another's backlog. Connections therefore follow the load, not the applications.
//!
//! A worker that was paused or cut off finds all its peers silent or gone. If it said so, clients
//! would exclude them all and have too few left for two copies. So it first has the client move,
//! and blames a peer only when a push fails that was made after the master had answered again.

mod link;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use creel_net::BufferGauge;
use creel_wire::celeborn::data::{Header, Mode, Push, PushFailure, PushReply, Split};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::ports::Failure;
use crate::transport::Transport;

const MAX_SPARE_LINKS: usize = 8;
const NOT_IN_DOUBT: u64 = u64::MAX;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PeerAddress {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A peer, and its connections, last as long as a location refers to it.
pub struct Peers {
    known: Mutex<HashMap<PeerAddress, Weak<Peer>>>,
    dial: Dial,
    /// How often the master has answered.
    contacts: Arc<AtomicU64>,
}

/// Starts whatever carries a link's messages to its peer.
pub type Dial = Arc<dyn Fn(PeerAddress, mpsc::UnboundedReceiver<Outgoing>) + Send + Sync>;

impl Peers {
    pub fn over(transport: Transport, buffers: BufferGauge) -> Self {
        Self::new(Arc::new(move |address, outgoing| {
            drop(tokio::spawn(link::run(transport.clone(), buffers.clone(), address, outgoing)))
        }))
    }

    pub fn new(dial: Dial) -> Self {
        Self { known: Mutex::default(), dial, contacts: Arc::default() }
    }

    pub fn note_contact_with_master(&self) {
        self.contacts.fetch_add(1, Relaxed);
    }

    pub fn get(&self, address: PeerAddress) -> Arc<Peer> {
        let mut peers = self.known.lock();
        if let Some(peer) = peers.get(&address).and_then(Weak::upgrade) {
            return peer;
        }
        peers.retain(|_, peer| peer.strong_count() > 0);
        let peer = Arc::new(Peer {
            address: address.clone(),
            dial: self.dial.clone(),
            next_request: AtomicI64::new(0),
            contacts: self.contacts.clone(),
            in_doubt_since: AtomicU64::new(NOT_IN_DOUBT),
            busy: Mutex::default(),
            spare: Arc::default(),
        });
        peers.insert(address, Arc::downgrade(&peer));
        peer
    }
}

pub struct Peer {
    pub address: PeerAddress,
    dial: Dial,
    next_request: AtomicI64,
    contacts: Arc<AtomicU64>,
    /// The count of `contacts` when a push got no answer, if none has got one since.
    in_doubt_since: AtomicU64,
    /// By application. These carry pushes that are whole in memory.
    busy: Mutex<Vec<(String, Weak<Lane>)>>,
    spare: Arc<Mutex<Vec<Link>>>,
}

/// The queue is bounded by the ledger: each piece in it holds a lease.
type Link = mpsc::UnboundedSender<Outgoing>;
pub type Answer = Result<Bytes, Failure>;

pub struct Outgoing {
    pub pieces: Vec<Bytes>,
    pub awaited: Option<(i64, oneshot::Sender<Answer>)>,
}

/// A link in use. It is spare again when the last push on it is over.
struct Lane {
    link: Link,
    /// A link whose push was given up may be within a frame, or have a backlog, and is not used again.
    unanswered: AtomicUsize,
    /// After a cut, TCP may take as long again to resume, so further pushes get a new link.
    is_silent: AtomicBool,
    spare: Arc<Mutex<Vec<Link>>>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        let mut spare = self.spare.lock();
        if *self.unanswered.get_mut() == 0 && spare.len() < MAX_SPARE_LINKS {
            spare.push(self.link.clone());
        }
    }
}

/// A push that is on its way to the replica.
pub struct Forwarded {
    peer: Arc<Peer>,
    /// The peer is in doubt, and this worker has been shown to be connected since.
    is_retrial: bool,
    lane: Arc<Lane>,
    answer: oneshot::Receiver<Answer>,
    targets: usize,
}

impl Peer {
    /// `push` gets its mode and request id here.
    pub fn forward(self: &Arc<Self>, push: Push, body: Vec<Bytes>) -> Forwarded {
        self.send(self.lane_of(push.shuffle.application()), push, body)
    }

    /// Starts a push whose body follows through [`Forwarded::send_piece`]. Dropping it aborts it.
    /// It has a lane to itself, since its sender may stall.
    pub fn begin_stream(self: &Arc<Self>, push: Push) -> Forwarded {
        self.send(self.open_lane(), push, Vec::new())
    }

    fn lane_of(&self, application: &str) -> Arc<Lane> {
        let mut busy = self.busy.lock();
        let own = busy.iter().find(|(owner, _)| owner == application);
        let is_usable = |lane: &Arc<Lane>| !lane.link.is_closed() && !lane.is_silent.load(Relaxed);
        let lane = own.and_then(|(_, lane)| lane.upgrade()).filter(is_usable);
        lane.unwrap_or_else(|| {
            let lane = self.open_lane();
            busy.retain(|(owner, lane)| owner != application && lane.strong_count() > 0);
            busy.push((application.to_owned(), Arc::downgrade(&lane)));
            lane
        })
    }

    fn open_lane(&self) -> Arc<Lane> {
        let spare = std::iter::from_fn(|| self.spare.lock().pop()).find(|link| !link.is_closed());
        Arc::new(Lane {
            link: spare.unwrap_or_else(|| self.connect()),
            unanswered: AtomicUsize::new(0),
            is_silent: AtomicBool::new(false),
            spare: self.spare.clone(),
        })
    }

    fn send(
        self: &Arc<Self>,
        lane: Arc<Lane>,
        mut push: Push,
        mut pieces: Vec<Bytes>,
    ) -> Forwarded {
        (push.mode, push.request_id) = (Mode::Replica, self.next_request.fetch_add(1, Relaxed));
        let (request_id, targets) = (push.request_id, push.targets.len());
        let (body_bytes, mut head) =
            (push.targets.iter().map(|target| target.bytes).sum(), Vec::new());
        Header::Push(push).encode(body_bytes, &mut head);
        pieces.insert(0, head.into());
        let (sender, answer) = oneshot::channel();
        lane.unanswered.fetch_add(1, Relaxed);
        // If the link has just failed, the dropped sender says so.
        drop(lane.link.send(Outgoing { pieces, awaited: Some((request_id, sender)) }));
        let is_retrial = self.contacts.load(Relaxed) > self.in_doubt_since.load(Relaxed);
        Forwarded { peer: self.clone(), is_retrial, lane, answer, targets }
    }

    fn connect(&self) -> Link {
        let (link, outgoing) = mpsc::unbounded_channel();
        (self.dial)(self.address.clone(), outgoing);
        link
    }

    fn doubt(&self, cause: &Failure) {
        // They may have failed too, unnoticed.
        self.spare.lock().clear();
        if self.in_doubt_since.fetch_min(self.contacts.load(Relaxed), Relaxed) == NOT_IN_DOUBT {
            tracing::warn!("pushes move away from the replica worker {}: {cause}", self.address);
        }
    }
}

impl Forwarded {
    pub fn send_piece(&self, piece: Bytes) {
        drop(self.lane.link.send(Outgoing { pieces: vec![piece], awaited: None }));
    }

    async fn reply(self, limit: Duration, spent: Duration) -> Result<PushReply, Failure> {
        let Self { peer, is_retrial, lane, answer, targets } = self;
        let answer = match timeout(limit.saturating_sub(spent), answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| {
                Err(Failure::new(PushFailure::ReplicaDisconnected, "the connection failed"))
            }),
            Err(_) => {
                Err(Failure::new(PushFailure::ReplicaTimedOut, format!("no reply in {limit:?}")))
            }
        };
        let unanswered = [PushFailure::ReplicaTimedOut, PushFailure::ReplicaDisconnected];
        if let Some(failure) = answer.as_ref().err().filter(|it| unanswered.contains(&it.kind)) {
            lane.is_silent.store(true, Relaxed);
            peer.doubt(failure);
            if !is_retrial {
                return Ok(PushReply::Splits((0..targets).map(|it| (it, Split::Hard)).collect()));
            }
        } else {
            lane.unanswered.fetch_sub(1, Relaxed);
            peer.in_doubt_since.store(NOT_IN_DOUBT, Relaxed);
        }
        drop(lane);
        PushReply::decode(&answer?, targets)
            .map_err(|error| Failure::new(PushFailure::Other(Mode::Replica), error))
    }
}

/// Waits for the parts of one push, for `limit` in all.
pub async fn replies<T>(
    parts: Vec<(T, Forwarded)>,
    limit: Duration,
) -> Vec<(T, Result<PushReply, Failure>)> {
    let (began, mut replies) = (Instant::now(), Vec::with_capacity(parts.len()));
    for (part, forwarded) in parts {
        replies.push((part, forwarded.reply(limit, began.elapsed()).await));
    }
    replies
}

#[cfg(test)]
mod tests {
    use creel_wire::celeborn::data::Target;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(90);

    type Links = Arc<Mutex<Vec<mpsc::UnboundedReceiver<Outgoing>>>>;

    /// A peer that answers nothing by itself, and the far ends of its links.
    fn silent_peer() -> (Peers, Arc<Peer>, Links) {
        let links = Links::default();
        let dialed = links.clone();
        let peers = Peers::new(Arc::new(move |_, outgoing| dialed.lock().push(outgoing)));
        let peer = peers.get(PeerAddress { host: "hung".into(), port: 1 });
        (peers, peer, links)
    }

    fn forward(peer: &Arc<Peer>) -> Forwarded {
        let (mode, shuffle) = (Mode::Primary, "app-0".parse().unwrap());
        let targets = vec![Target { location: "0-0".parse().unwrap(), bytes: 16 }];
        peer.forward(Push { request_id: 0, mode, shuffle, merged: true, targets }, Vec::new())
    }

    fn moved() -> Result<PushReply, Failure> {
        Ok(PushReply::Splits([(0, Split::Hard)].into()))
    }

    #[tokio::test(start_paused = true)]
    async fn the_parts_of_a_push_to_a_hung_replica_share_one_timeout() {
        let (_, peer, _links) = silent_peer();
        let parts = (0..3).map(|part| (part, forward(&peer))).collect();

        let began = Instant::now();
        let replies = replies(parts, TIMEOUT).await;
        assert_eq!(began.elapsed().as_secs(), TIMEOUT.as_secs());
        assert_eq!(replies, [0, 1, 2].map(|part| (part, moved())));
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_is_blamed_only_once_this_worker_is_known_to_be_connected() {
        let (peers, peer, links) = silent_peer();
        let reply = |forwarded: Forwarded| forwarded.reply(TIMEOUT, Duration::ZERO);
        let [first, beside] = [(); 2].map(|()| forward(&peer));
        peers.note_contact_with_master();
        assert_eq!(reply(first).await, moved());
        let within_the_cut = forward(&peer);
        assert_eq!(links.lock().len(), 2, "a silent link is not used again");
        peers.note_contact_with_master();
        assert_eq!(reply(beside).await, moved());
        links.lock().clear();
        assert_eq!(reply(within_the_cut).await, moved());
        let late = Failure::new(PushFailure::ReplicaTimedOut, "no reply in 90s");
        assert_eq!(reply(forward(&peer)).await, Err(late));

        let answered = forward(&peer);
        let (_, waiter) = links.lock()[1].try_recv().unwrap().awaited.unwrap();
        waiter.send(Ok(PushReply::Stored.encode(true))).unwrap();
        assert_eq!(reply(answered).await, Ok(PushReply::Stored));
        assert_eq!(reply(forward(&peer)).await, moved());
    }
}
