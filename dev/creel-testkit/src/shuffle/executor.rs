//! A bare client of Spark's external shuffle service.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::Path;

use creel_model::ApplicationId;

use super::Connection;

const CHUNK_REQUEST: u8 = 0;
const CHUNK: u8 = 1;
const CALL: u8 = 3;
const ANSWER: u8 = 4;
const OPEN_BLOCKS: u8 = 0;
const REGISTER: u8 = 2;
const FETCH_SHUFFLE_BLOCKS: u8 = 9;
const SHUFFLE_MANAGER: &[u8] = b"org.apache.spark.shuffle.sort.SortShuffleManager";
/// A reply's type, and the id of its call or chunk with a length or an index.
const REPLY_HEAD_BYTES: usize = 13;

/// Executor 1 of an application that has no secret. Its errors are the service's refusals.
#[derive(Debug)]
pub struct SparkExecutor {
    socket: TcpStream,
    application: String,
}

impl SparkExecutor {
    pub const SUBFOLDERS: u32 = 64;

    pub fn connect(port: u16, application: ApplicationId) -> Self {
        Self { socket: Connection::to(port).socket(), application: application.to_string() }
    }

    pub fn register(&mut self, folders: &[&Path]) -> Result<(), String> {
        let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        let rest = [Self::SUBFOLDERS.to_be_bytes().to_vec(), sized(SHUFFLE_MANAGER)].concat();
        self.call(REGISTER, &folders, &rest).map(drop)
    }

    pub fn fetch(&mut self, block: &str) -> Result<Vec<u8>, String> {
        let stream = self.call(OPEN_BLOCKS, &[block.to_owned()], &[])?;
        self.exchange(&[&[CHUNK_REQUEST], &stream[1..9], &[0; 4]].concat(), CHUNK)
    }

    /// Fetches one partition of each of `maps` in shuffle 0. As the stock client does, it asks for
    /// all chunks at once, each in a write of its own.
    pub fn fetch_from_maps(
        &mut self,
        maps: Range<u32>,
        partition: u32,
    ) -> Vec<Result<Vec<u8>, String>> {
        let ids = Vec::from_iter(maps.map(|map| i64::from(map).to_be_bytes()));
        let partitions = [1, partition].map(u32::to_be_bytes).concat().repeat(ids.len());
        let (shuffle, is_batch) = ([0; 4], [0]);
        let fields =
            [&shuffle, &length(&ids), ids.as_flattened(), &length(&ids), &partitions, &is_batch];
        let stream = self.call_with(FETCH_SHUFFLE_BLOCKS, &fields.concat()).expect("a stream");
        for (chunk, _) in (0_u32..).zip(&ids) {
            self.send(&[&[CHUNK_REQUEST], &stream[1..9], &chunk.to_be_bytes()].concat());
        }
        ids.iter().map(|_| self.receive(CHUNK)).collect()
    }

    fn call(&mut self, kind: u8, list: &[String], rest: &[u8]) -> Result<Vec<u8>, String> {
        let items = Vec::from_iter(list.iter().flat_map(|item| sized(item.as_bytes())));
        self.call_with(kind, &[&length(list)[..], &items, rest].concat())
    }

    fn call_with(&mut self, kind: u8, fields: &[u8]) -> Result<Vec<u8>, String> {
        let body =
            [&[kind][..], &sized(self.application.as_bytes()), &sized(b"1"), fields].concat();
        self.exchange(&[&[CALL][..], &[0; 8], &sized(&body)].concat(), ANSWER)
    }

    fn exchange(&mut self, frame: &[u8], success: u8) -> Result<Vec<u8>, String> {
        self.send(frame);
        self.receive(success)
    }

    fn send(&mut self, frame: &[u8]) {
        let prefix = (frame.len() as u64 + 8).to_be_bytes();
        self.socket.write_all(&[&prefix, frame].concat()).expect("send a request");
    }

    fn receive(&mut self, success: u8) -> Result<Vec<u8>, String> {
        let mut head = [0; 8 + REPLY_HEAD_BYTES];
        self.socket.read_exact(&mut head).expect("a reply");
        let (prefix, fields) = head.split_first_chunk().expect("a length");
        let bytes = usize::try_from(u64::from_be_bytes(*prefix)).expect("a length") - head.len();
        let mut body = vec![0; bytes];
        self.socket.read_exact(&mut body).expect("a whole reply");
        if fields[0] == success { Ok(body) } else { Err(String::from_utf8_lossy(&body).into()) }
    }
}

fn length<T>(items: &[T]) -> [u8; 4] {
    u32::try_from(items.len()).expect("a length").to_be_bytes()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&length(bytes), bytes].concat()
}
