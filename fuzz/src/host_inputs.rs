//! What the kernel and the command line give creel. The first byte counts among [`CHECKS`].

// The program is no library, so its parser is compiled here once more.
#[path = "../../crates/creel/src/commands/up/spark_submit/arguments.rs"]
#[expect(dead_code, reason = "looking for a Python job reads the disk")]
mod arguments;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use creel_linux::fuzzing::{own_cgroups, read_figures};
use creel_linux::kerberos::Principal;

use self::arguments::Arguments;
use crate::marked;

type Check = fn(&[u8]) -> Option<()>;

/// Each with an input that it accepts.
const CHECKS: [(Check, &[u8]); 7] = [
    (cgroup_mounts, b"4:memory:/a/b\n0::/c\0 3 2 0:9 /a /my\\040cg rw - cgroup cgroup rw,memory"),
    (figures, b"total_cache 8\ntotal_rss 4\ntotal_shmem 2\ntotal_swap 1\n"),
    (figures, b"anon 4\nfile 8\nslab 1\nsock 2\nshmem 2\nswapcached 1\nRssAnon:\t 12 kB\n"),
    (figures, b"some avg10=1.50 avg60=0.00 total=2500999\nfull avg10=0.00 total=7\n"),
    (figures, b" 0: 0100007F:0001 0100007F:0002 01 0:0 00:0 0 1000 0 77 1"),
    (principal, b"nm/host.example@EXAMPLE"),
    (spark_arguments, b"--name=a\0-c\0k=v\0--properties-file\0a\0--extra-properties-file=b"),
];

pub fn check(input: &[u8]) -> Option<()> {
    let (number, input) = input.split_first()?;
    CHECKS.get(usize::from(*number))?.0(input)
}

pub fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(CHECKS).map(|(number, (_, seed))| marked(number, seed)).collect()
}

/// `/proc/self/cgroup`, a zero byte, and `mountinfo`. No cgroup is looked for above its mount.
fn cgroup_mounts(input: &[u8]) -> Option<()> {
    let (memberships, mounts) = str::from_utf8(input).ok()?.split_once('\0')?;
    let cgroups = own_cgroups(memberships, mounts.trim_start());
    assert!(cgroups.iter().all(|own| !own.starts_with("..")));
    cgroups.first().map(drop)
}

fn figures(text: &[u8]) -> Option<()> {
    read_figures(str::from_utf8(text).ok()?).then_some(())
}

fn principal(text: &[u8]) -> Option<()> {
    let text = str::from_utf8(text).ok()?;
    assert_eq!(Principal::parse(text)?.to_string(), text);
    Some(())
}

/// Words between zero bytes. Putting one properties file for all must change no other option.
fn spark_arguments(line: &[u8]) -> Option<()> {
    let (launcher, merged) = (Path::new("pyspark"), Path::new("/merged"));
    let words = line.split(|byte| *byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
    let before = Arguments::parse(launcher, words.collect());
    let after = Arguments::parse(launcher, before.with_properties_file(merged)?);
    assert_eq!(after.properties_files(), vec![merged; before.properties_files().len()]);
    assert_eq!(after.setting("k"), before.setting("k"));
    assert_eq!(after.reads_defaults(), before.reads_defaults());
    Some(())
}
