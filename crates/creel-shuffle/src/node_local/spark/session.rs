//! One client's connection. Requests are answered in order, so a slow reader slows only itself.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use creel_net::{FrameBudget, FrameReader, Identity, malformed, unless_stalled};
use creel_wire::spark::{
    self, Answer, Block, Call, ChunkId, CorruptionCause, FRAME_LENGTH_BYTES, Fetch, Request,
    Response, frame_length,
};
use tokio::sync::OwnedSemaphorePermit;

use super::gate::Gate;
use super::registry::Executor;
use super::{MAX_OPEN_BLOCKS, SparkRefusal, SparkShuffle, at_most, blocks};
use crate::node_local::connection::Connection;
use crate::node_local::transfer::{MAX_BATCH, STALL_TIMEOUT, Sender, Slice};

const MAX_FRAME_BYTES: usize = 4 << 20;
/// Frames up to this size never wait for the ledger, so executors register even when it is full.
const UNBUDGETED_FRAME_BYTES: usize = 16 << 10;
const MAX_OPEN_BLOCKS_PER_CONNECTION: usize = MAX_OPEN_BLOCKS / 8;
/// Longer than clients keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const NO_MERGING: SparkRefusal = SparkRefusal::Unsupported("merge pushed blocks");

/// Large frames are counted in the ledger. This limits only how much of the ledger unauthenticated
/// peers can hold, who may never finish a frame.
pub fn frame_budget() -> FrameBudget {
    FrameBudget::new(UNBUDGETED_FRAME_BYTES, usize::MAX, 2 * MAX_FRAME_BYTES)
}

type Located = Result<(Arc<Executor>, Slice), SparkRefusal>;

struct Stream {
    executor: Arc<Executor>,
    blocks: Vec<Block>,
    _counted: OwnedSemaphorePermit,
}

pub struct Session<'a> {
    service: &'a SparkShuffle,
    connection: Connection,
    gate: Gate,
    streams: HashMap<i64, Stream>,
    last_stream: i64,
    open_blocks: usize,
}

impl<'a> Session<'a> {
    pub fn new(service: &'a SparkShuffle, mut connection: Connection) -> Self {
        connection.reader = connection.reader.with_budget(&service.frames, &connection.permit);
        Self {
            service,
            gate: Gate::new(Identity::Unauthenticated, connection.conn.has_layer()),
            connection,
            streams: HashMap::new(),
            last_stream: 0,
            open_blocks: 0,
        }
    }

    pub async fn run(mut self) -> io::Result<()> {
        while let Some(length) = self.next_frame_length().await? {
            let _arriving =
                self.connection.permit.is_authenticated().then(|| self.connection.permit.busy());
            let reservation = self.connection.reader.reserve(length).await?;
            let lease = match length > UNBUDGETED_FRAME_BYTES {
                true => Some(self.service.memory.reserve(length).await),
                false => None,
            };
            let mut frame = vec![0; length];
            unless_stalled(Some(STALL_TIMEOUT), self.connection.reader.read_exact(&mut frame))
                .await?;
            drop(reservation);
            let _busy = self.connection.permit.busy();
            match Request::decode(&frame).map_err(malformed)? {
                Request::Chunk(id) => self.send_chunks(id).await?,
                Request::Call { id, body } => {
                    let call = Call::decode(body);
                    drop((frame, lease));
                    let answer = async { self.call(call?).await }.await;
                    if answer.is_ok() && !self.gate.is_midway() {
                        self.connection.permit.set_authenticated();
                    }
                    self.reply(id, answer).await?;
                }
                Request::Merge { id, trailing_bytes } => {
                    let bytes = trailing_bytes.try_into().unwrap_or(usize::MAX);
                    unless_stalled(Some(STALL_TIMEOUT), self.connection.reader.discard(bytes))
                        .await?;
                    self.reply(id, Err(NO_MERGING)).await?;
                }
                Request::Notice => {}
            }
        }
        Ok(())
    }

    /// `None` once the client has gone or fallen silent between requests.
    async fn next_frame_length(&mut self) -> io::Result<Option<usize>> {
        if !self.connection.request_begins(IDLE_TIMEOUT).await? {
            return Ok(None);
        }
        let begin = self.gate.begin_encryption(self.service, &mut self.connection.reader);
        unless_stalled(Some(STALL_TIMEOUT), begin).await?;
        let mut prefix = [0; FRAME_LENGTH_BYTES];
        unless_stalled(Some(STALL_TIMEOUT), self.connection.reader.read_exact(&mut prefix)).await?;
        frame_length(prefix, MAX_FRAME_BYTES).map(Some).map_err(malformed)
    }

    async fn reply(&self, id: i64, answer: Result<Answer, SparkRefusal>) -> io::Result<()> {
        let response = match answer {
            Ok(answer) => Response::Answer { id, body: &answer.encode() }.encode(),
            Err(refusal) => Response::CallFailure { id, reason: &self.refuse(&refusal) }.encode(),
        };
        self.connection.send(response).await
    }

    fn refuse(&self, refusal: &SparkRefusal) -> String {
        self.service.traffic.lock().refused_requests += 1;
        match refusal {
            // A job with push-based shuffle meets this for every block, and carries on.
            SparkRefusal::Unsupported(_) => {
                tracing::debug!("Refused a request from Spark: {refusal}")
            }
            _ => tracing::warn!("Refused a request from Spark: {refusal}"),
        }
        refusal.to_string()
    }

    async fn call(&mut self, call: Call) -> Result<Answer, SparkRefusal> {
        let (service, registry) = (self.service, &self.service.registry);
        Ok(match call {
            Call::Sasl { application, token } => {
                Answer::Sasl(self.gate.step(service, &application, &token).await?)
            }
            Call::KeyExchange(offer) => {
                Answer::KeyExchange(self.gate.exchange_keys(service, &offer)?)
            }
            Call::OldKeyExchange => {
                return Err(self.gate.refuse_key_exchange(SparkRefusal::OldKeyExchange));
            }
            Call::Register(executor, folders) => {
                let job = self.gate.admit(service, &executor.application)?;
                registry.register(job, executor.id, folders).await?;
                Answer::Registered
            }
            Call::Fetch(fetch) => self.open_stream(fetch)?,
            Call::Remove { executor, files } => {
                let removed = blocks::remove(&*self.executor(&executor)?, &files).await;
                service.removed_files.fetch_add(removed, Relaxed);
                Answer::Removed(removed)
            }
            Call::LookUpFolders { application, mut executors } => {
                let job = self.gate.admit(service, &application)?;
                service.folder_lookups.fetch_add(1, Relaxed);
                executors.sort();
                executors.dedup();
                let folders = executors.into_iter().map(|id| {
                    registry.executor(job, &id).map(|found| (id, found.folder_names.clone()))
                });
                Answer::Folders(folders.collect::<Result<_, _>>()?)
            }
            Call::Diagnose { executor, shuffle, map, partition, checksum, algorithm } => {
                let (executor, block) =
                    (self.executor(&executor)?, Block::partition(shuffle, map, partition));
                let cause =
                    blocks::diagnose(&executor, block, &algorithm, checksum, &service.memory);
                Answer::Cause(cause.await.unwrap_or(CorruptionCause::Unknown))
            }
            Call::Merge => return Err(NO_MERGING),
        })
    }

    fn executor(&self, named: &spark::Executor) -> Result<Arc<Executor>, SparkRefusal> {
        let job = self.gate.admit(self.service, &named.application)?;
        self.service.registry.executor(job, &named.id)
    }

    fn open_stream(&mut self, Fetch { executor, blocks }: Fetch) -> Result<Answer, SparkRefusal> {
        let (executor, chunks) = (self.executor(&executor)?, blocks.len());
        let open = self.open_blocks + chunks;
        at_most(open, MAX_OPEN_BLOCKS_PER_CONNECTION, "unfetched blocks on one connection")?;
        let acquire = |count| self.service.open_blocks.clone().try_acquire_many_owned(count).ok();
        let full = SparkRefusal::OverLimit(MAX_OPEN_BLOCKS, "unfetched blocks on all connections");
        let _counted = u32::try_from(chunks).ok().and_then(acquire).ok_or(full)?;
        self.last_stream += 1;
        if chunks > 0 {
            self.open_blocks += chunks;
            self.streams.insert(self.last_stream, Stream { executor, blocks, _counted });
        }
        Ok(Answer::Opened { stream: self.last_stream, chunks })
    }

    /// Answers `first`, and with it the requests for chunks that have arrived behind it.
    async fn send_chunks(&mut self, first: ChunkId) -> io::Result<()> {
        let later = std::iter::from_fn(|| take_chunk_request(&mut self.connection.reader));
        let ids = Vec::from_iter([first].into_iter().chain(later).take(MAX_BATCH));
        let asked = Vec::from_iter(ids.into_iter().map(|id| (id, self.block_of(id))));
        let known =
            asked.iter().flat_map(|(_, block)| block).map(|(owner, block)| (&**owner, *block));
        let (mut located, mut ready) = (blocks::locate(known), Vec::new());
        for (id, block) in asked {
            // What is ready does not wait for an index on a slow disk.
            if block.is_ok() && !ready.is_empty() && !located.is_prompt().await {
                self.send_located(std::mem::take(&mut ready)).await?;
            }
            let found = async {
                let (executor, _) = block?;
                Ok((executor, located.next().await.expect("each known block is looked for")?))
            };
            ready.push((id, found.await));
        }
        self.send_located(ready).await
    }

    async fn send_located(&self, chunks: Vec<(ChunkId, Located)>) -> io::Result<()> {
        let slices = chunks.iter().flat_map(|(_, found)| found).map(|(_, slice)| slice.clone());
        let mut sender = Sender::new(&self.connection.conn, slices, &self.service.memory);
        for (id, found) in chunks {
            let sent = match found {
                Ok((executor, Slice { extent, .. })) => {
                    let length = extent.length;
                    let head = Response::Chunk { id, length }.encode();
                    let sent = sender.send_next(head.into()).await?;
                    let count =
                        |()| self.service.traffic.lock().count_block(&executor.served, length);
                    sent.map(count).map_err(SparkRefusal::from)
                }
                Err(refusal) => Err(refusal),
            };
            if let Err(refusal) = sent {
                sender.push(Response::ChunkFailure { id, reason: &self.refuse(&refusal) }.encode());
            }
        }
        sender.flush().await
    }

    /// Clients ask for every chunk in order, so the last one closes its stream.
    fn block_of(&mut self, id: ChunkId) -> Result<(Arc<Executor>, Block), SparkRefusal> {
        let stream =
            self.streams.get(&id.stream).ok_or(SparkRefusal::Invalid("no such stream is open"))?;
        let (index, chunks) = (id.index as usize, stream.blocks.len());
        let block =
            *stream.blocks.get(index).ok_or(SparkRefusal::Invalid("the stream is shorter"))?;
        let executor = Arc::clone(&stream.executor);
        if index + 1 == chunks {
            self.streams.remove(&id.stream);
            self.open_blocks -= chunks;
        }
        Ok((executor, block))
    }
}

/// The next request, if it is for a chunk and all of it has been read ahead.
fn take_chunk_request(reader: &mut FrameReader) -> Option<ChunkId> {
    let (prefix, rest) = reader.unread().split_first_chunk()?;
    let length = frame_length(*prefix, rest.len()).ok()?;
    let Ok(Request::Chunk(id)) = Request::decode(&rest[..length]) else { return None };
    reader.consume(FRAME_LENGTH_BYTES + length);
    Some(id)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::node_local::tests::{APPLICATION, Node, connection};

    fn open(session: &mut Session, blocks: usize) -> Result<(), String> {
        let executor = spark::Executor { application: APPLICATION.into(), id: "1".into() };
        let fetch = Fetch { executor, blocks: vec![Block::partition(0, 0, 0); blocks] };
        session.open_stream(fetch).map(drop).map_err(|refusal| refusal.to_string())
    }

    #[tokio::test]
    async fn open_blocks_are_bounded_on_each_connection_and_on_all() {
        let root = TempDir::new().unwrap();
        let node = Node::start(&root, true);
        node.executor().await.register(&root).await;
        let mut full = Vec::new();
        for _ in 0..8 {
            let mut session = Session::new(&node.services.spark, connection().await.0);
            open(&mut session, 524_288).unwrap();
            let refusal = open(&mut session, 1).unwrap_err();
            assert_eq!(refusal, "the limit is 524288 unfetched blocks on one connection");
            full.push(session);
        }
        let mut late = Session::new(&node.services.spark, connection().await.0);
        let refusal = open(&mut late, 1).unwrap_err();
        assert_eq!(refusal, "the limit is 4194304 unfetched blocks on all connections");
        full.pop();
        open(&mut late, 524_288).unwrap();
    }
}
