//! One connection to a data port.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use creel_net::{Accepted, Busy, FrameReader, Handler, Permit, Session, malformed};
use creel_wire::celeborn::data::{Head, Header, Mode};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::credit_streams::CreditStreams;
use super::outbox::{Reply, Responder, send_replies};
use super::refusal::DataRefusal;
use super::writer::Writer;
use super::{Port, PortKind, duplex, fetch, push, regions};
use crate::control::Gate;
use crate::frames::read_head;
use crate::worker::WorkerContext;

const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_PUSHES_IN_PROGRESS: usize = 1024;
const MAX_FETCHES_IN_PROGRESS: usize = 64;
/// After this much the connection lets its replies, and other connections, have a turn.
const TURN_BYTES: usize = 512 << 10;
/// How often a busy connection checks whether it still is, which spares each request the count.
const REST_CHECK_INTERVAL: Duration = Duration::from_secs(1);

struct Requests<'a> {
    shared: &'a Arc<WorkerContext>,
    kind: PortKind,
    reader: FrameReader,
    writer: &'a Writer,
    gate: Gate,
    credit_streams: CreditStreams,
    permit: &'a Permit,
    busy: Option<Busy>,
}

impl Handler for Port {
    const REFUSES_WHEN_BUSY: bool = true;

    /// Once the port stops, it answers the requests that it has begun and returns the session.
    async fn serve(
        self: &Arc<Self>,
        Accepted { conn, permit, stop, .. }: &Accepted,
        session: Session,
    ) -> io::Result<Option<Session>> {
        let (shared, kind) = (&self.shared, self.kind);
        // Celeborn's workers do not authenticate to each other.
        let authenticator = shared.authenticator.clone().filter(|_| kind != PortKind::Replicate);
        let gate = Gate::new(authenticator, session.application);
        let reader = FrameReader::new(conn.clone(), session.unread)
            .with_stall_timeout(shared.stall_timeout)
            .with_budget(&self.budget, permit);
        let writer = Writer::new(conn.clone());
        let requests = Requests {
            shared,
            kind,
            reader,
            writer: &writer,
            gate,
            credit_streams: CreditStreams::default(),
            permit,
            busy: None,
        };
        let (replies, queued) = mpsc::channel(if kind == PortKind::Fetch {
            MAX_FETCHES_IN_PROGRESS
        } else {
            MAX_PUSHES_IN_PROGRESS
        });
        let sending = pin!(send_replies(&writer, &shared.counters, queued));
        duplex::run(pin!(requests.read(replies, stop)), sending).await
    }
}

impl Requests<'_> {
    async fn read(
        mut self,
        replies: mpsc::Sender<Box<Reply>>,
        stop: &CancellationToken,
    ) -> io::Result<Option<Session>> {
        let (mut stopped, mut turn_bytes) = (pin!(stop.cancelled()), 0);
        let mut rest_check = interval(REST_CHECK_INTERVAL);
        rest_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = &mut stopped => break,
                more = self.reader.has_more() => if !more? { return Ok(None) },
                _ = rest_check.tick(), if self.busy.is_some() => {
                    self.rest_if_done(&replies);
                    continue;
                }
            }
            // Boxed, so that an idle connection does not carry the state of a request.
            Box::pin(self.read_burst(&replies, stop, &mut turn_bytes)).await?;
            if turn_bytes >= TURN_BYTES {
                turn_bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        if self.credit_streams.any_unfinished() {
            // No successor could go on with them, and only a closed connection tells their readers.
            return Ok(None);
        }
        let application = self.gate.identity().application().map(str::to_owned);
        Ok(Some(Session { application, unread: self.reader.into_unread() }))
    }

    /// Called for each whole header of a push, and each other whole request.
    fn note_request(&mut self) {
        if self.busy.is_none() && self.gate.is_open() {
            self.permit.set_authenticated();
            self.busy = Some(self.permit.busy());
        }
    }

    /// Every request in progress, and every stream of Flink's, holds a sender of `replies`.
    fn rest_if_done(&mut self, replies: &mpsc::Sender<Box<Reply>>) {
        let is_empty = replies.capacity() == replies.max_capacity();
        if replies.strong_count() == 1 && is_empty && !self.writer.is_locked() {
            self.busy = None;
        }
    }

    /// Reads requests for as long as the next has begun to arrive, and the turn lasts.
    async fn read_burst(
        &mut self,
        replies: &mpsc::Sender<Box<Reply>>,
        stop: &CancellationToken,
        turn_bytes: &mut usize,
    ) -> io::Result<()> {
        loop {
            let place = replies.clone().reserve_owned().await;
            *turn_bytes +=
                self.read_request(Responder(place.or(Err(io::ErrorKind::BrokenPipe))?)).await?;
            if *turn_bytes >= TURN_BYTES || !self.reader.has_unread() || stop.is_cancelled() {
                return Ok(());
            }
        }
    }

    /// Returns the length of the body.
    async fn read_request(&mut self, responder: Responder) -> io::Result<usize> {
        let (Head { header, body_bytes, .. }, reservation) =
            read_head(&mut self.reader, usize::MAX).await?;
        match header {
            Header::Push(push)
                if self.kind == PortKind::Push
                    || (self.kind == PortKind::Replicate && push.mode == Mode::Replica) =>
            {
                self.note_request();
                push::receive(self.shared, &mut self.reader, self.gate.identity(), push, responder)
                    .await?;
            }
            Header::RpcRequest { request_id } if body_bytes <= MAX_REQUEST_BYTES => {
                drop(reservation);
                let (body, reservation) = self.reader.read(body_bytes).await?;
                self.note_request();
                match self.kind {
                    _ if !self.gate.is_open() => {
                        responder.answer(request_id, self.gate.handle(body.into()).await)
                    }
                    PortKind::Fetch => {
                        let peer = self.gate.identity().clone();
                        let reader = fetch::Reader { shared: self.shared.clone(), peer };
                        let (writer, streams, body) =
                            (self.writer, &mut self.credit_streams, body.into());
                        fetch::receive(
                            reader,
                            writer,
                            streams,
                            request_id,
                            body,
                            responder,
                            reservation,
                        )
                        .await
                    }
                    PortKind::Push => responder.answer(
                        request_id,
                        regions::answer(self.shared, self.gate.identity(), body.into()),
                    ),
                    PortKind::Replicate => {
                        responder.answer(request_id, Err(DataRefusal::NotAReplica))
                    }
                }
            }
            Header::RpcRequest { .. } => {
                return Err(malformed(format!(
                    "a request of {body_bytes} bytes is over the limit of {MAX_REQUEST_BYTES}"
                )));
            }
            Header::Heartbeat if body_bytes == 0 => {
                responder.send(Reply::Frame(Header::Heartbeat, Bytes::new()))
            }
            _ => return Err(malformed("it sent a kind of frame that this port does not take")),
        }
        Ok(body_bytes)
    }
}
