//! Answers readers.
//!
//! A reader opens a stream on a partition, and then asks for its chunks. For each chunk:
//!
//! 1. [`receive`] takes the stream's next turn and starts a task. A request thus waits only for
//!    those of its own stream, and a bad disk delays no other.
//! 2. A thread of the chunk's disk checks the chunk. If nobody is writing to the connection, that
//!    thread also sends what the socket takes, which is usually all.
//! 3. The task sends the rest, once the connection is free. Only a disk that fails between the
//!    check and the sending costs the whole connection.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use creel_model::events::worker::WorkerEvent;
use creel_net::{Identity, Reservation};
use creel_wire::celeborn::data::fetch::{
    FetchRequest, OpenStream, OpenStreams, OpenedStream, OpenedStreams, StreamHandle,
};
use creel_wire::celeborn::data::{ChunkSlice, Header, LocationId, ShuffleKey};
use parking_lot::Mutex;

use super::credit_streams::CreditStreams;
use super::outbox::{Reply, Responder};
use super::refusal::DataRefusal;
use super::streams::{Selection, Turn};
use super::writer::{DataFrame, Writer};
use crate::control::Rights;
use crate::worker::WorkerContext;
use crate::worker::store::{Location, Payload, Slot};

/// Keeps the reply to a request for many files in proportion to the request.
const MAX_EXPLAINED_FAILURES: usize = 100;

type Opened = (Arc<Location>, Option<Arc<Selection>>);

/// The client behind one request.
pub struct Reader {
    pub shared: Arc<WorkerContext>,
    pub peer: Identity,
}

/// A chunk that has passed its checks.
enum Checked {
    Begun(DataFrame),
    Unsent(Payload),
}

/// Never waits for a disk, so that the connection can read its next request.
pub async fn receive(
    reader: Reader,
    writer: &Writer,
    credit_streams: &mut CreditStreams,
    request_id: i64,
    body: Bytes,
    responder: Responder,
    reservation: Reservation,
) {
    match FetchRequest::decode(body) {
        Ok(FetchRequest::Open(open)) if is_of_map_partition(&reader.shared, &open) => {
            credit_streams.open(&reader.shared, &reader.peer, &open, request_id, responder);
        }
        Ok(FetchRequest::Open(open)) => {
            run(open.maps().is_some(), async move {
                let _reservation = reservation;
                responder.answer(request_id, reader.open(open).await.map(|it| it.to_bytes()));
            })
            .await;
        }
        Ok(FetchRequest::OpenMany(many)) => {
            run(many.end_maps.iter().any(|end| *end != i32::MAX), async move {
                let _reservation = reservation;
                responder.answer(request_id, reader.open_many(many).await);
            })
            .await;
        }
        Ok(FetchRequest::Chunk(slice)) => {
            let stream = reader.stream(slice.stream_id);
            let turn = reader.shared.streams.take_turn(slice.stream_id);
            let writer = writer.clone();
            tokio::spawn(async move {
                let _reservation = reservation;
                if let Err(error) = reader.send_chunk(writer, stream, slice, turn).await {
                    responder.send(Reply::Broken(error));
                }
            });
        }
        Ok(FetchRequest::Credit(credit)) => {
            credit_streams.grant(credit);
            responder.answer(request_id, Ok::<_, DataRefusal>(Bytes::new()));
        }
        Ok(FetchRequest::End { stream_id }) => {
            credit_streams.close(stream_id);
            if reader.stream(stream_id).is_ok() {
                reader.shared.streams.close(stream_id);
            }
        }
        Err(error) => responder.answer(request_id, Err(error)),
    }
}

/// Only the opening of a range of maps reads the disk. Any other is not worth a task of its own.
async fn run(reads_disk: bool, opening: impl Future<Output = ()> + Send + 'static) {
    if reads_disk { drop(tokio::spawn(opening)) } else { opening.await }
}

fn is_of_map_partition(shared: &WorkerContext, request: &OpenStream) -> bool {
    let shuffle = request.shuffle_key.parse().ok().and_then(|key| shared.store.shuffle(&key));
    shuffle.is_some_and(|shuffle| shuffle.identity.options.map_partitions)
}

impl Reader {
    async fn open(&self, request: OpenStream) -> Result<StreamHandle, DataRefusal> {
        let key: ShuffleKey = request.shuffle_key.parse()?;
        let (id, mode) = LocationId::from_file_name(&request.file_name)?;
        self.peer.must_own(key.application())?;
        if request.read_locally {
            return Err(DataRefusal::LocalRead);
        }
        let slot = Slot::new(id, mode);
        let location = self.shared.store.location(&key, slot);
        let location = location.ok_or(DataRefusal::NoSuchPartition(slot, key))?;
        if location.is_replicated() && request.picks_chunks() {
            return Err(DataRefusal::CopiesDiffer);
        }
        let failed = |error| failed(&self.shared, &location, &error);
        let (count, selection) = match request.maps() {
            None => (location.chunk_count().map_err(failed)?, None),
            Some(maps) => {
                let chunks = location.chunks_holding(maps.clone()).await.map_err(failed)?;
                (chunks.len(), Some(Selection { maps, chunks }))
            }
        };
        let chunks = count.try_into().map_err(|_| DataRefusal::TooManyChunks(slot))?;
        Ok(StreamHandle { stream_id: self.shared.streams.open(&location, selection), chunks })
    }

    async fn open_many(&self, request: OpenStreams) -> Result<Bytes, DataRefusal> {
        let (mut opened, mut failures) = (OpenedStreams::default(), 0);
        for open in request.into_each()? {
            let result = self.open(open).await;
            failures += usize::from(result.is_err());
            opened.streams.push(match result {
                Ok(handle) => OpenedStream::opened(handle),
                Err(_) if failures > MAX_EXPLAINED_FAILURES => OpenedStream::failed(String::new()),
                Err(refusal) => OpenedStream::failed(refusal.to_string()),
            });
        }
        Ok(opened.to_bytes())
    }

    /// An error is the connection's. It takes `writer`, since a connection can be handed over only
    /// when its last responder leaves no clone of it behind.
    async fn send_chunk(
        &self,
        writer: Writer,
        stream: Result<Opened, DataRefusal>,
        slice: ChunkSlice,
        mut turn: Turn,
    ) -> io::Result<()> {
        turn.wait().await;
        // A disk job that has hung may wake up after its request was refused. Whichever of the two
        // takes this first gives the only reply.
        let claim = Arc::new(Mutex::new(Some(writer.clone())));
        let frame = match self.read_chunk(stream, slice, claim.clone()).await {
            Ok(Checked::Begun(frame)) => frame,
            Ok(Checked::Unsent(payload)) => {
                writer.lock().await.begin(&Header::ChunkSuccess { slice }, payload)
            }
            Err(refusal) if claim.lock().take().is_none() => {
                writer.cut();
                return Err(io::Error::other(refusal.to_string()));
            }
            Err(refusal) => {
                let mut frame = Vec::new();
                Header::ChunkFailure { slice, error: refusal.to_string() }.encode(0, &mut frame);
                return writer.lock().await.send(vec![frame.into()]).await;
            }
        };
        // The next chunk is checked while this one is sent. It cannot overtake, since this one has
        // the connection.
        drop(turn);
        frame.finish(&self.shared.counters).await
    }

    async fn read_chunk(
        &self,
        stream: Result<Opened, DataRefusal>,
        slice: ChunkSlice,
        claim: Arc<Mutex<Option<Writer>>>,
    ) -> Result<Checked, DataRefusal> {
        let (location, selection) = stream?;
        let ChunkSlice { stream_id: stream, chunk_index: chunk, .. } = slice;
        let number = usize::try_from(chunk).ok().and_then(|number| match &selection {
            Some(selection) => selection.chunks.get(number).copied(),
            None => location.chunk_count().map_or(true, |count| number < count).then_some(number),
        });
        let number = number.ok_or(DataRefusal::NoSuchChunk { stream, chunk })?;
        let gap = self.shared.streams.gap(stream);
        if let Some(gap) = gap.filter(|gap| *gap < chunk) {
            return Err(DataRefusal::EarlierChunkFailed { stream, chunk: gap });
        }
        let maps = selection.map(|selection| selection.maps.clone());
        let account = self.shared.store.check_account.clone();
        let read = location.read_chunk(number, maps, account, move |payload, at_hand| {
            let is_whole = slice.offset == 0
                && usize::try_from(slice.length).is_ok_and(|length| length >= payload.bytes());
            if !is_whole {
                return Ok(None);
            }
            let mut unclaimed = claim.lock();
            let free = at_hand.zip(unclaimed.as_ref().and_then(Writer::try_lock));
            unclaimed.take_if(|_| free.is_some());
            drop(unclaimed);
            let Some((at_hand, guard)) = free else { return Ok(Some(Checked::Unsent(payload))) };
            let mut frame = guard.begin(&Header::ChunkSuccess { slice }, payload);
            frame.send_first(at_hand).map(|()| Some(Checked::Begun(frame)))
        });
        let read = read.await;
        if read.is_err() || gap == Some(chunk) {
            self.shared.streams.set_gap(stream, read.is_err().then_some(chunk));
        }
        let checked = read.map_err(|error| failed(&self.shared, &location, &error))?;
        checked.ok_or(DataRefusal::PartialChunk)
    }

    fn stream(&self, id: i64) -> Result<Opened, DataRefusal> {
        let stream = self.shared.streams.get(id).ok_or(DataRefusal::NoSuchStream(id))?;
        self.peer.must_own(stream.0.folder.shuffle.key.application())?;
        Ok(stream)
    }
}

/// Counts and announces a failed read.
pub fn failed(shared: &WorkerContext, location: &Location, error: &io::Error) -> DataRefusal {
    let event = WorkerEvent::ReadFailed {
        shuffle: location.folder.shuffle.key.to_string(),
        file: location.slot.to_string(),
        cause: format!("{error} (in {})", location.disk().config.path.display()),
    };
    shared.counters.failed_reads.add(1);
    location.disk().events.emit(event.clone());
    DataRefusal::ReadFailed(event.into())
}
