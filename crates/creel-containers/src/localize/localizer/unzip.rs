//! Unpacks zip and jar files into the trees that Hadoop's `FileUtil.unZip` and `RunJar.unJar` make.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{Local, NaiveDate, NaiveDateTime, TimeDelta};
use creel_helper::{Failure, layout};
use zip::read::{ZipFile, read_zipfile_from_stream_with_compressed_size};
use zip::{ExtraField, ZipArchive};

use super::tree::{READ_BUFFER_BYTES, Tree, damaged, escapes};

/// NTFS counts from the year 1601.
const NTFS_EPOCH_TO_UNIX: Duration = Duration::from_secs(11_644_473_600);
/// What Java's lenient calendar makes of the date that some tools leave as zeros.
const ZERO_DATE: NaiveDate = NaiveDate::from_ymd_opt(1979, 11, 30).expect("a valid date");

/// Hadoop reads a zip with Commons Compress, and a jar with the JDK's `JarInputStream`.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Zip,
    Jar,
}

pub fn unzip(
    file: &File,
    format: Format,
    folder: &Path,
    tree: &mut Tree,
    wanted: impl Fn(&str) -> Result<bool, Failure>,
) -> Result<(), Failure> {
    let mut archive =
        ZipArchive::new(BufReader::with_capacity(READ_BUFFER_BYTES, file)).map_err(damaged)?;
    tree.folder(folder)?;
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).map_err(damaged)?;
        entries.push((entry.header_start(), index, entry_name(entry.name_raw(), format)));
    }
    // Java reads from front to back, whatever the order of the index.
    entries.sort_unstable();
    let mut entries = entries.into_iter().peekable();
    if format == Format::Jar {
        for swallowed in ["META-INF/", "META-INF/MANIFEST.MF"] {
            entries.next_if(|(_, _, name)| name.eq_ignore_ascii_case(swallowed));
        }
    }
    for (_, index, name) in entries {
        // Java makes only the folders that hold a file.
        if name.ends_with('/') || !wanted(&name)? {
            continue;
        }
        let inside = layout::normalized(Path::new(name.trim_start_matches('/')));
        let inside = inside.filter(|path| path.file_name().is_some());
        let path = folder.join(inside.ok_or_else(|| escapes(Path::new(&name)))?);
        let entry = archive.by_index(index).map_err(|error| damaged(error).within(&name))?;
        let time = exact_time(file, &entry).unwrap_or_else(|| dos_time(entry.last_modified()));
        // The zip crate's decoder for shrink panics on some damaged entries.
        catch_unwind(AssertUnwindSafe(|| tree.file(&path, entry)))
            .unwrap_or_else(|_| Err(damaged("it cannot be decompressed").within(&name)))?;
        tree.set_time(&path, time)?;
    }
    Ok(())
}

/// Commons Compress reads a byte that is not UTF-8 as `?`. It takes backslashes for separators in
/// a name that has no slash, as PowerShell's `Compress-Archive` writes them.
fn entry_name(raw: &[u8], format: Format) -> String {
    let mut name = String::new();
    for chunk in raw.utf8_chunks() {
        name.push_str(chunk.valid());
        name.extend((!chunk.invalid().is_empty()).then_some('?'));
    }
    if format == Format::Zip && !name.contains('/') { name.replace('\\', "/") } else { name }
}

/// The time in an extra field of the header before the entry's data. Java never reads the index,
/// in which 7-Zip and others put fields that the header lacks.
fn exact_time(file: &File, entry: &ZipFile<'_, impl Read>) -> Option<SystemTime> {
    let mut header = vec![0; (entry.data_start()? - entry.header_start()).try_into().ok()?];
    file.read_exact_at(&mut header, entry.header_start()).ok()?;
    let mut header = &header[..];
    let local = read_zipfile_from_stream_with_compressed_size(&mut header, 0).ok()??;
    let ntfs = local.extra_data_fields().find_map(|field| match field {
        ExtraField::Ntfs(times) => (UNIX_EPOCH - NTFS_EPOCH_TO_UNIX)
            .checked_add(Duration::from_millis(times.mtime() / 10_000)),
        _ => None,
    });
    ntfs.or(local.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => {
            Some(UNIX_EPOCH + Duration::from_secs(times.mod_time()?.into()))
        }
        _ => None,
    }))
}

/// A zip's own time has no zone, so it is read in the node's.
fn dos_time(time: Option<zip::DateTime>) -> SystemTime {
    let local = time.and_then(|time| {
        NaiveDate::from_ymd_opt(time.year().into(), time.month().into(), time.day().into())?
            .and_hms_opt(time.hour().into(), time.minute().into(), time.second().into())
    });
    let local = local.unwrap_or(ZERO_DATE.into());
    let in_zone = |time: NaiveDateTime| time.and_local_timezone(Local).latest();
    // A time that the change to summer time skips counts as the one an hour later.
    let zoned = in_zone(local).or_else(|| in_zone(local + TimeDelta::hours(1)));
    zoned.map_or(local.and_utc().into(), SystemTime::from)
}
