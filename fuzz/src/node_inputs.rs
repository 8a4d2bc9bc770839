//! The smaller parsers of a node. The first byte counts among [`CHECKS`].

use std::io::Write;

use creel_containers::fuzzing::judge_log_tails;
use creel_helper::docker::Mount;
use creel_linux::process::Stat;
use creel_shuffle::fuzzing::worker_files::{Chunk, parse_folder_name};
use creel_yarn::fuzzing::{Pieces, join_pieces};

use crate::{assert_is_file_name, marked};

type Check = fn(&[u8]) -> Option<()>;

/// Each with an input that it accepts.
const CHECKS: [(Check, &[u8]); 6] = [
    (upload_pieces, b"\0\x02ab\0\x01c\0\0"),
    (chunk_index, b"\x01\0\0\0\x10\0\0\0crc1\x02\0\0\0\x20\0\0\0crc2"),
    (shuffle_folder, b"application_17_0001-3.42"),
    (process_name, b"a) Z 1 (b\n"),
    (docker_mount, b"/data:/in/image:ro+rslave"),
    (log_tail, b"Exception in thread \"main\" java.lang.OutOfMemoryError: Java heap space\n"),
];

pub fn check(input: &[u8]) -> Option<()> {
    let (number, input) = input.split_first()?;
    CHECKS.get(usize::from(*number))?.0(input)
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(CHECKS).map(|(number, (_, seed))| marked(number, seed)).collect()
}

/// What the daemon sends an uploader is whole only with its end.
fn upload_pieces(input: &[u8]) -> Option<()> {
    let (mut sent, mut joined) = (Pieces(Vec::new()), Vec::new());
    sent.write_all(input).unwrap();
    join_pieces(&sent.0[..], &mut Vec::new()).unwrap_err();
    join_pieces(&[&sent.0[..], &[0, 0]].concat()[..], &mut joined).unwrap();
    assert_eq!(joined, input);
    join_pieces(input, &mut Vec::new()).ok()
}

/// Its batches lie end to end, and no other index passes for it.
fn chunk_index(index: &[u8]) -> Option<()> {
    let chunk = Chunk::new(false, 7, index);
    let batches = chunk.select(index, None).unwrap();
    let end =
        batches.iter().try_fold(7, |end, (place, _)| (place.start == end).then_some(place.end));
    assert_eq!(end, Some(chunk.data().end));
    let (first, rest) = index.split_first()?;
    assert_eq!(chunk.select(&[&[first ^ 1], rest].concat(), None), None);
    Some(())
}

fn shuffle_folder(name: &[u8]) -> Option<()> {
    let (key, incarnation) = parse_folder_name(str::from_utf8(name).ok()?)?;
    let written = format!("{key}.{incarnation}");
    assert_is_file_name(&written);
    assert_eq!(parse_folder_name(&written), Some((key, incarnation)));
    Some(())
}

/// A job chooses its process's name, which must change nothing else in `/proc/PID/stat`.
fn process_name(name: &[u8]) -> Option<()> {
    let name = String::from_utf8_lossy(name);
    let line = format!("9 ({name}) S 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24\n");
    let stat = Stat::parse(9, &line).unwrap();
    assert_eq!((&*stat.name, stat.parent_pid, stat.exited, stat.threads), (&*name, 4, false, 20));
    Some(())
}

fn docker_mount(text: &[u8]) -> Option<()> {
    let mount = Mount::parse(str::from_utf8(text).ok()?)?;
    assert!(mount.target.is_absolute() && text.starts_with(mount.source.to_str()?.as_bytes()));
    Some(())
}

fn log_tail(tail: &[u8]) -> Option<()> {
    let tails = [(String::from_utf8_lossy(tail).into_owned(), "stderr".to_owned())];
    let [master, task] =
        [true, false].map(|is_master| judge_log_tails(&tails, is_master, is_master));
    master.or(task).map(drop)
}
