//! What must hold of creel's parsers, whatever they are given.
//!
//! A target is an ordinary function that panics when a property is broken. The tests run each over
//! its seeds and over fixed mutations of them, and `cargo xtask fuzz` runs it under libFuzzer.

mod access;
mod archives;
mod celeborn;
mod cookies;
mod hadoop_rpc;
mod helper;
mod history;
mod host_inputs;
mod hotspot;
mod java_streams;
mod keystores;
mod local_shuffle;
mod masters;
mod node_inputs;
mod sasl;
mod settings;
mod spark_encryption;
pub mod stored;
mod tokens;

use std::path::{Component, Path};
use std::sync::Once;
use std::{fs, panic};

/// What one input may cost beside its share per byte. A setting may expand to a megabyte.
const SPARE_BYTES: u64 = 16 << 20;
/// Two bytes of protobuf can stand for a structure of hundreds, of which a check holds a few copies.
const BYTES_PER_INPUT_BYTE: u64 = 2048;

pub struct Target {
    pub name: &'static str,
    /// Inputs that the parsers accept.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Gives `None` for an input that was refused.
    check: fn(&[u8]) -> Option<()>,
}

macro_rules! targets {
    ($($name:ident),+) => {
        &[$(Target { name: stringify!($name), seeds: $name::seeds, check: $name::check }),+]
    };
}

pub const TARGETS: &[Target] = targets![
    access,
    archives,
    celeborn,
    cookies,
    hadoop_rpc,
    helper,
    history,
    host_inputs,
    hotspot,
    java_streams,
    keystores,
    local_shuffle,
    masters,
    node_inputs,
    sasl,
    settings,
    spark_encryption,
    stored,
    tokens
];

impl Target {
    /// Returns whether `input` was accepted. Beside the target's own properties, memory must be in
    /// proportion to the bytes that arrived, whatever lengths they claim.
    pub fn run(&self, input: &[u8]) -> bool {
        static HOOK: Once = Once::new();
        HOOK.call_once(exempt_panic_reports);
        let mut outcome = None;
        let peak = allocation_counter::measure(|| outcome = (self.check)(input)).bytes_max;
        let length = input.len() as u64;
        assert!(peak <= SPARE_BYTES + BYTES_PER_INPUT_BYTE * length, "{length} bytes took {peak}");
        outcome.is_some()
    }
}

/// The symbols for a backtrace take tens of megabytes, also for a panic that a parser catches.
fn exempt_panic_reports() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| allocation_counter::opt_out(|| report(panic))));
}

/// A seed for a target that chooses its parser by the first byte.
fn marked(kind: u8, input: impl AsRef<[u8]>) -> Vec<u8> {
    [&[kind], input.as_ref()].concat()
}

/// The contents of the repository's files in `folder` with that extension, in order of their names.
fn files(folder: &str, extension: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// Joined to a folder, `name` must name something directly in it.
#[track_caller]
fn assert_is_file_name(name: &str) {
    let is_plain = !name.contains(['/', '\0']) && !matches!(name, "" | "." | "..");
    assert!(is_plain, "{name:?} is not a file's name");
}

#[track_caller]
fn assert_is_beneath(folder: &Path, path: &Path) {
    let steps: Vec<_> = path.strip_prefix(folder).into_iter().flat_map(Path::components).collect();
    let descends = steps.iter().all(|step| matches!(step, Component::Normal(_)));
    assert!(descends && !steps.is_empty(), "{path:?} is not beneath {folder:?}");
}

/// What creel writes of a message, it must read as the same message.
#[track_caller]
fn assert_survives_protobuf<M: prost::Message + Default>(message: &M) {
    let written = message.encode_to_vec();
    assert_eq!(M::decode(&written[..]).unwrap().encode_to_vec(), written);
}

/// The JSON that creel would write for what it reads in `json`, which it must then read as the same.
fn rewritten<T: serde::Serialize + serde::de::DeserializeOwned>(json: &[u8]) -> Option<Vec<u8>> {
    let rewrite = |json: &[u8]| serde_json::to_vec(&serde_json::from_slice::<T>(json)?);
    let written = rewrite(json).ok()?;
    assert_eq!(rewrite(&written).unwrap(), written);
    Some(written)
}
