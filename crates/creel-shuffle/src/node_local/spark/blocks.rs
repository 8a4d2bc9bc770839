//! Finds, removes and checks an executor's blocks.
//!
//! Indexes are not cached. A read from the page cache costs little, and is never stale.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use creel_machine::ledger::Account;
use creel_net::malformed;
use creel_wire::spark::{Block, CorruptionCause, SHUFFLE_INDEX_ENTRY_BYTES};

use super::registry::Executor;
use crate::node_local::reads::{Read, Reads};
use crate::node_local::transfer::{Extent, Slice, on_disk};

const CHECK_BUFFER_BYTES: usize = 256 << 10;

static CRC32C: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

/// Finds where each of `blocks` lies.
pub fn locate<'a>(blocks: impl IntoIterator<Item = (&'a Executor, Block)>) -> Reads<Slice> {
    Reads::start(blocks.into_iter().map(|(executor, block)| {
        let path = executor.file(&block.data_file());
        let guide = match block {
            Block::Cached { .. } => path.clone(),
            Block::Shuffle { .. } => executor.file(&block.companion_file("index")),
        };
        let read =
            move |file: File, size| Ok(Slice { path, extent: extent_of(block, &file, size)? });
        (guide, Box::new(read) as Read<_>)
    }))
}

/// `file` is the block's index, or a cached block itself.
fn extent_of(block: Block, file: &File, size: u64) -> io::Result<Extent> {
    let Block::Shuffle { start, end, .. } = block else {
        return Ok(Extent { offset: 0, length: size, is_whole_file: true });
    };
    let [from, to] = match end.checked_sub(start) {
        Some(1) => entries(file, start)?,
        _ => [entries::<1>(file, start)?[0], entries::<1>(file, end)?[0]],
    };
    Ok(Extent::at(from, to.checked_sub(from).ok_or_else(|| malformed("its offsets fall"))?))
}

/// Indexes and checksum files both hold one number per partition. Reads `N` from `first` on.
fn entries<const N: usize>(file: &File, first: u32) -> io::Result<[u64; N]> {
    let (mut bytes, first) = ([[0; 8]; N], u64::from(first));
    let read = file.read_exact_at(bytes.as_flattened_mut(), first * SHUFFLE_INDEX_ENTRY_BYTES);
    read.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            malformed(format!("it has no entry {}", first + N as u64 - 1))
        }
        _ => error,
    })?;
    Ok(bytes.map(u64::from_be_bytes))
}

/// Returns how many of `files` were removed.
pub async fn remove(executor: &Executor, files: &[String]) -> usize {
    let is_block = |name: &&String| {
        (name.starts_with("shuffle_") || name.starts_with("rdd_")) && !name.contains('/')
    };
    let mut removed = 0;
    for name in files.iter().filter(is_block) {
        removed += usize::from(executor.file(name).remove().await.is_ok());
    }
    removed
}

/// Compares what the writer recorded, what the file now holds and what the reader received.
pub async fn diagnose(
    executor: &Executor,
    block: Block,
    algorithm: &str,
    received: u64,
    memory: &Account,
) -> io::Result<CorruptionCause> {
    let (Some(checksum), Block::Shuffle { start, .. }) = (Checksum::named(algorithm), block) else {
        return Ok(CorruptionCause::UnsupportedAlgorithm);
    };
    let checksums = executor.file(&block.companion_file(&format!("checksum.{algorithm}")));
    let [written] = checksums.read(move |file, _| entries(&file, start)).await?;
    let slice = locate([(executor, block)]).next().await.ok_or(io::ErrorKind::NotFound)??;
    let stored = checksum.of(slice, memory).await?;
    Ok(if written != u64::from(stored) {
        CorruptionCause::Disk
    } else if written != received {
        CorruptionCause::Network
    } else {
        CorruptionCause::NoCorruption
    })
}

enum Checksum {
    Adler32(adler2::Adler32),
    Crc32(crc32fast::Hasher),
    Crc32c(crc::Digest<'static, u32>),
}

impl Checksum {
    fn named(algorithm: &str) -> Option<Self> {
        match algorithm {
            "ADLER32" => Some(Self::Adler32(adler2::Adler32::new())),
            "CRC32" => Some(Self::Crc32(crc32fast::Hasher::new())),
            "CRC32C" => Some(Self::Crc32c(CRC32C.digest())),
            _ => None,
        }
    }

    /// Takes one turn on the disk per buffer, since a block may hold gigabytes.
    async fn of(mut self, Slice { path, mut extent }: Slice, memory: &Account) -> io::Result<u32> {
        let mut file = path.read(move |file, size| extent.check(size).map(|()| file)).await?;
        while extent.length > 0 {
            let length = extent.length.try_into().unwrap_or(usize::MAX);
            let mut buffer = memory.buffer(length.min(CHECK_BUFFER_BYTES)).await;
            (self, file, extent) = on_disk(path.threads(), move || {
                file.read_exact_at(&mut buffer, extent.offset)?;
                extent.offset += buffer.len() as u64;
                extent.length -= buffer.len() as u64;
                match &mut self {
                    Self::Adler32(sum) => sum.write_slice(&buffer),
                    Self::Crc32(sum) => sum.update(&buffer),
                    Self::Crc32c(sum) => sum.update(&buffer),
                }
                Ok((self, file, extent))
            })
            .await?;
        }
        Ok(match self {
            Self::Adler32(sum) => sum.checksum(),
            Self::Crc32(sum) => sum.finalize(),
            Self::Crc32c(sum) => sum.finalize(),
        })
    }
}
