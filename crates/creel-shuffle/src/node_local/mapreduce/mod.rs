//! The shuffle service of MapReduce or Tez. It stores nothing: a restarted node is told each job's key
//! again.

mod deletion;
pub(crate) mod http;
mod outputs;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use creel_machine::ledger::{Account, Ledger};
use creel_model::auxiliary::{Application, AuxiliaryService, BadData};
use creel_model::{ApplicationId, Events};
use creel_wire::mapreduce::tez::Request;
use creel_wire::mapreduce::{
    Fetch, JobKey, PROTOCOL_HEADERS, REPLY_HASH_HEADER, REQUEST_HASH_HEADER,
};
use parking_lot::Mutex;

pub use self::deletion::Remover;
use self::http::{Head, HttpRefusal, Status};
use self::outputs::Outputs;
use super::NodeLocalConfig;
use super::connection::{Connection, Protocol, Traffic};
use super::job_files::{Disks, JobPath};
use super::served::Served;
use super::transfer::{Extent, MAX_BATCH, Sender, Slice};

/// How long a new connection may wait before its first request.
const OPENING_TIMEOUT: Duration = Duration::from_secs(120);
/// A request's headers are held in memory. These are 20 maps with some 3,000 partitions each.
const MAX_HEADER_BYTES: usize = 4 << 20;

pub enum Dialect {
    MapReduce,
    Tez { remover: Remover, accepts_unsigned_deletions: bool },
}

#[derive(Clone)]
struct Job {
    key: JobKey,
    folders: Vec<JobPath>,
    served: Arc<Served>,
}

pub struct MapReduceShuffle {
    pub traffic: Mutex<Traffic>,
    dialect: Dialect,
    jobs: Mutex<HashMap<ApplicationId, Job>>,
    disks: Arc<Disks>,
    outputs: Outputs,
    memory: Account,
    always_keep_alive: bool,
    keep_alive_time: Duration,
    events: Events,
}

/// All that is to be sent for one request.
struct Delivery {
    reply_hash: String,
    keep_alive: bool,
    served: Arc<Served>,
    parts: Vec<Part>,
}

/// A map's headers, and the reducer's bytes in its data file.
type Part = (Bytes, Slice);

impl MapReduceShuffle {
    pub fn new(
        dialect: Dialect,
        config: &NodeLocalConfig,
        disks: Arc<Disks>,
        ledger: &Ledger,
        events: Events,
    ) -> Self {
        Self {
            traffic: Mutex::default(),
            dialect,
            jobs: Mutex::default(),
            disks,
            outputs: Outputs::new(config.index_cache.as_usize(), ledger.account()),
            memory: ledger.account(),
            always_keep_alive: config.always_keep_alive,
            keep_alive_time: config.keep_alive_time,
            events,
        }
    }

    async fn prepare(&self, request: &Head, port: u16) -> Result<Delivery, HttpRefusal> {
        if PROTOCOL_HEADERS.iter().any(|&(name, value)| request.header(name) != Some(value)) {
            return Err(Status::BAD_REQUEST.because("incompatible shuffle request version"));
        }
        let asked = match self.dialect {
            Dialect::MapReduce => Fetch::parse(&request.target).map(Request::Fetch),
            Dialect::Tez { .. } => Request::parse(&request.target),
        };
        let asked = asked.map_err(|error| Status::BAD_REQUEST.because(error))?;
        let (id, needs_hash) = match &asked {
            Request::Fetch(fetch) => (fetch.job, true),
            Request::Delete(deletion) => (
                deletion.job,
                !matches!(self.dialect, Dialect::Tez { accepts_unsigned_deletions: true, .. }),
            ),
        };
        let hash = request.header(REQUEST_HASH_HEADER).unwrap_or_default();
        let job = self.jobs.lock().get(&id).cloned();
        let job =
            job.ok_or_else(|| Status::UNAUTHORIZED.because(format!("{id} is not known here")))?;
        let is_signed = job.key.signed(&format!("{port}{}", request.target), hash);
        if needs_hash && !is_signed {
            return Err(Status::UNAUTHORIZED.because(format!("the hash is not that of {id}")));
        }
        let (parts, keep_alive) = match asked {
            Request::Fetch(fetch) => {
                let parts = self.find_parts(&fetch, &job.folders).await?;
                (parts, fetch.keep_alive || self.always_keep_alive)
            }
            Request::Delete(deletion) => {
                if let Dialect::Tez { remover, .. } = &self.dialect {
                    deletion::delete(deletion, job.folders, remover).await;
                }
                (Vec::new(), false)
            }
        };
        // To sign a stranger's text would let it forge any request.
        let reply_hash = if is_signed { job.key.sign(hash) } else { String::new() };
        Ok(Delivery { reply_hash, keep_alive, served: job.served, parts })
    }

    async fn find_parts(
        &self,
        fetch: &Fetch,
        folders: &[JobPath],
    ) -> Result<Vec<Part>, HttpRefusal> {
        let (mut parts, mut header_bytes) = (Vec::new(), 0);
        for map in &fetch.maps {
            let found = self.outputs.find(fetch.job, folders, map, &fetch.folder_of(map)).await;
            let output = found.map_err(|error| Status::SERVER_ERROR.because(error))?;
            let answer = fetch.answer(map, &output.index);
            let (headers, (offset, length)) =
                answer.map_err(|error| Status::SERVER_ERROR.because(error))?;
            header_bytes += headers.len();
            if header_bytes > MAX_HEADER_BYTES {
                let reason =
                    format!("its partitions have over {MAX_HEADER_BYTES} bytes of headers");
                return Err(Status::BAD_REQUEST.because(reason));
            }
            let slice = Slice { path: output.data.clone(), extent: Extent::at(offset, length) };
            parts.push((headers.into(), slice));
        }
        Ok(parts)
    }

    async fn deliver(&self, delivery: Delivery, connection: &Connection) -> io::Result<()> {
        let Delivery { reply_hash, keep_alive, served, parts } = delivery;
        let sizes =
            parts.iter().flat_map(|(header, slice)| [header.len() as u64, slice.extent.length]);
        let length = sizes.fold(0, u64::saturating_add);
        let keep_alive = keep_alive.then_some(self.keep_alive_time);
        let mut head =
            http::head(Status::OK, length, keep_alive, &[(REPLY_HASH_HEADER, &reply_hash)]);
        if parts.is_empty() {
            return connection.send(head).await;
        }
        for batch in parts.chunks(MAX_BATCH) {
            let slices = batch.iter().map(|(_, slice)| slice.clone());
            let mut sender = Sender::new(&connection.conn, slices, &self.memory);
            sender.push(std::mem::take(&mut head));
            for (header, slice) in batch {
                if let Err(error) = sender.send_next(header.clone()).await? {
                    // The reducer still learns which map to blame.
                    sender.push(header.clone());
                    return sender.flush().await.and(Err(error));
                }
                self.traffic.lock().count_block(&served, slice.extent.length);
            }
            sender.flush().await?;
        }
        Ok(())
    }
}

impl Protocol for MapReduceShuffle {
    const NAME: &'static str = "MapReduce's shuffle service";

    fn traffic(&self) -> &Mutex<Traffic> {
        &self.traffic
    }

    async fn converse(&self, mut connection: Connection) -> io::Result<()> {
        let port = connection.conn.local_addr()?.port();
        let mut idle_timeout = OPENING_TIMEOUT;
        while connection.request_begins(idle_timeout).await? {
            let request = Head::read(&mut connection.reader).await?;
            let _busy = connection.permit.busy();
            let delivery = match self.prepare(&request, port).await {
                Ok(delivery) => delivery,
                Err(refusal) => {
                    self.traffic.lock().refused_requests += 1;
                    connection.send(refusal.response()).await?;
                    return Err(io::Error::other(refusal.reason));
                }
            };
            connection.permit.set_authenticated();
            let keep_alive = delivery.keep_alive;
            self.deliver(delivery, &connection).await?;
            if !keep_alive {
                break;
            }
            idle_timeout = self.keep_alive_time;
        }
        Ok(())
    }
}

/// The service under one of its names.
pub struct OnPort(pub Arc<MapReduceShuffle>, pub u16);

impl AuxiliaryService for OnPort {
    fn metadata(&self) -> Vec<u8> {
        i32::from(self.1).to_be_bytes().into()
    }

    fn start_application(&self, application: &Application, data: &[u8]) -> Result<(), BadData> {
        let key = JobKey::from_service_data(data)
            .map_err(|error| BadData(format!("the job's shuffle token is unreadable: {error}")))?;
        let mut jobs = self.0.jobs.lock();
        let known = jobs.remove(&application.id).map(|job| (job.folders, job.served));
        let (mut folders, served) =
            known.unwrap_or_else(|| (Vec::new(), Served::new(application.id, &self.0.events)));
        self.0.disks.add_folders(&mut folders, &application.folders);
        jobs.insert(application.id, Job { key, folders, served });
        Ok(())
    }

    fn stop_application(&self, application: ApplicationId) {
        self.0.jobs.lock().remove(&application);
    }
}
