//! How Spark names blocks, and where an executor's files lie.

use std::str::FromStr;

use super::DecodeError;
use crate::sasl;

/// An index file holds the offset of each partition, and then the data file's length.
pub const SHUFFLE_INDEX_ENTRY_BYTES: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    /// The partitions from `start` up to `end` of one map's output.
    Shuffle { shuffle: u32, map: i64, start: u32, end: u32 },
    /// A partition of an RDD that is cached on disk.
    Cached { rdd: u32, partition: u32 },
}

impl Block {
    pub const fn partition(shuffle: u32, map: i64, partition: u32) -> Self {
        Self::Shuffle { shuffle, map, start: partition, end: partition.saturating_add(1) }
    }

    pub fn data_file(self) -> String {
        match self {
            Self::Shuffle { shuffle, map, .. } => format!("shuffle_{shuffle}_{map}_0.data"),
            Self::Cached { rdd, partition } => format!("rdd_{rdd}_{partition}"),
        }
    }

    /// The name of a file that goes with a map's data, such as its `index`.
    pub fn companion_file(self, extension: &str) -> String {
        format!("{}.{extension}", self.data_file().trim_end_matches(".data"))
    }
}

/// Spark 2 asks for every block by name, and later ones for cached blocks.
impl FromStr for Block {
    type Err = DecodeError;

    fn from_str(name: &str) -> Result<Self, DecodeError> {
        let parse = || match name.splitn(5, '_').collect::<Vec<_>>()[..] {
            ["shuffle", shuffle, map, partition] => Some(Self::partition(
                shuffle.parse().ok()?,
                map.parse().ok()?,
                partition.parse().ok()?,
            )),
            ["rdd", rdd, partition] => {
                Some(Self::Cached { rdd: rdd.parse().ok()?, partition: partition.parse().ok()? })
            }
            _ => None,
        };
        parse().ok_or_else(|| DecodeError::UnknownName(name.to_owned()))
    }
}

/// Which folder holds `file`, and the path within it, as `DiskBlockManager` decides.
/// Panics if there are no folders or no subfolders.
pub fn place(file: &str, folders: usize, subfolders: u32) -> (usize, String) {
    let java_hash = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = file.encode_utf16().fold(0, java_hash).checked_abs().unwrap_or(0).unsigned_abs();
    let (folder, rest) = (hash as usize % folders, hash as usize / folders);
    (folder, format!("{:02x}/{file}", rest % subfolders as usize))
}

/// Netty's Base64, which `SparkSaslServer` uses, breaks lines, and the break is part of the password.
pub fn sasl_password(secret: &str) -> String {
    const BYTES_PER_LINE: usize = 57;
    secret.as_bytes().chunks(BYTES_PER_LINE).map(sasl::to_text).collect::<Vec<_>>().join("\n")
}
