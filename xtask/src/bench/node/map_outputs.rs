//! The files that map tasks leave on a node, and a reducer of MapReduce that fetches them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use creel_model::ApplicationId;
use creel_testkit::shuffle::{Connection, SparkExecutor};
use creel_wire::mapreduce::{JobKey, PROTOCOL_HEADERS, REQUEST_HASH_HEADER, Segment};
use creel_wire::spark::{Block, place};

pub const JOB_SECRET: &[u8] = b"the secret of a job";

static NOISE: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::iter::repeat_with(|| fastrand::u8(..)).take(2 << 20).collect());

#[derive(Clone, Copy)]
pub struct MapOutputs {
    pub first_map: u32,
    pub maps: u32,
    pub partitions: u32,
    pub block_bytes: u32,
}

impl MapOutputs {
    pub fn bytes(self) -> u64 {
        u64::from(self.maps * self.partitions) * u64::from(self.block_bytes)
    }

    pub fn map_ids(self) -> Range<u32> {
        self.first_map..self.first_map + self.maps
    }

    /// No two blocks are alike.
    pub fn block(self, map: u32, partition: u32) -> &'static [u8] {
        &NOISE[(map * self.partitions + partition) as usize..][..self.block_bytes as usize]
    }

    fn data(self, map: u32) -> Vec<u8> {
        Vec::from_iter((0..self.partitions).map(|partition| self.block(map, partition))).concat()
    }

    fn offsets(self) -> impl Iterator<Item = u64> {
        (0..=self.partitions).map(move |partition| u64::from(partition * self.block_bytes))
    }

    pub fn write_for_spark(self, executor_folder: &Path) -> Result<()> {
        let index = Vec::from_iter(self.offsets().flat_map(u64::to_be_bytes));
        let path =
            |name: String| executor_folder.join(place(&name, 1, SparkExecutor::SUBFOLDERS).1);
        self.map_ids().try_for_each(|map| {
            let block = Block::partition(0, map.into(), 0);
            write(path(block.companion_file("index")), &index)?;
            write(path(block.data_file()), &self.data(map))
        })
    }

    pub fn write_for_mapreduce(self, application_folder: &Path, job: ApplicationId) -> Result<()> {
        let records = self.offsets().take(self.partitions as usize);
        let records =
            records.flat_map(|offset| [offset, self.block_bytes.into(), self.block_bytes.into()]);
        let mut index = Vec::from_iter(records.flat_map(u64::to_be_bytes));
        index.extend(u64::from(crc32fast::hash(&index)).to_be_bytes());
        self.map_ids().try_for_each(|map| {
            let folder = application_folder.join("output").join(attempt(job, map));
            write(folder.join("file.out.index"), &index)?;
            write(folder.join("file.out"), &self.data(map))
        })
    }

    /// One request of a reducer, on a connection of its own as by default. Checks each byte.
    pub fn fetch_as_reducer(
        self,
        port: u16,
        job: ApplicationId,
        maps: Range<u32>,
        partition: u32,
    ) -> Result<()> {
        let attempts = Vec::from_iter(maps.clone().map(|map| attempt(job, map)));
        let name = job.to_string().replace("application", "job");
        let target = format!("/mapOutput?job={name}&reduce={partition}&map={}", attempts.join(","));
        let hash = JobKey::new(JOB_SECRET).sign(&format!("{port}{target}"));
        let headers = PROTOCOL_HEADERS.into_iter().chain([(REQUEST_HASH_HEADER, &*hash)]);
        let headers: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut socket = Connection::to(port).socket();
        socket.write_all(format!("GET {target} HTTP/1.1\r\n{headers}\r\n").as_bytes())?;

        let (mut reply, mut head) = (BufReader::new(socket), String::new());
        while !head.ends_with("\r\n\r\n") && reply.read_line(&mut head)? > 0 {}
        ensure!(head.starts_with("HTTP/1.1 200"), "{head}");
        let (stored_bytes, mut received) = (self.block_bytes.into(), Vec::new());
        let segment = Segment { offset: 0, uncompressed_bytes: stored_bytes, stored_bytes };
        for (map, attempt) in maps.zip(attempts) {
            for expected in [&segment.header(&attempt, partition), self.block(map, partition)] {
                received.resize(expected.len(), 0);
                reply.read_exact(&mut received)?;
                ensure!(received == expected, "partition {partition} of {attempt} has changed");
            }
        }
        Ok(())
    }
}

fn attempt(job: ApplicationId, map: u32) -> String {
    format!("{}_m_{map:06}_0", job.to_string().replace("application", "attempt"))
}

fn write(path: PathBuf, bytes: &[u8]) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(fs::write(path, bytes)?)
}
