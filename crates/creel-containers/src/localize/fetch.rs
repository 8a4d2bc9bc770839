//! Brings one resource into its folder of the cache, by the rules of Hadoop's `FSDownload`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use flate2::read::MultiGzDecoder;
use regex_lite::Regex;
use tar::EntryType;

use super::source::{self, Contents, Source};
use super::tree::{Tree, entry_path};
use crate::failure::Failure;
use crate::{LocalResource, ResourceKind, Visibility};

/// Ends a source folder that holds a link to itself.
const MAX_FOLDER_DEPTH: usize = 64;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// The name that a resource has inside its folder.
pub fn local_name(resource: &LocalResource) -> Result<&Path, Failure> {
    let name =
        Path::new(&resource.url.path).file_name().filter(|_| resource.url.path.starts_with('/'));
    name.map(Path::new).ok_or_else(|| Failure::job("its path is not absolute, or names no file"))
}

pub fn fetch(
    resource: &LocalResource,
    source: &dyn Source,
    tree: &mut Tree,
) -> Result<(), Failure> {
    let (path, name) = (resource.url.path.as_str(), local_name(resource)?);
    let public = resource.visibility == Visibility::Public;
    let entry = source.stat(path).map_err(unreadable)?;
    if entry.modified_ms != resource.timestamp_ms {
        return Err(Failure::job(format!(
            "it changed on its source file system: the job expects the timestamp {}, and it is {}",
            resource.timestamp_ms, entry.modified_ms
        )));
    }
    if public {
        source::require_public(source, path).map_err(unreadable)?;
    }
    if entry.is_folder {
        return copy_folder(source, path, name, public, tree);
    }

    let contents = source.open(path).map_err(unreadable)?;
    let has_suffix = |suffix: &str| path.to_lowercase().ends_with(suffix);
    match &resource.kind {
        ResourceKind::File => copy(contents, name, tree).map(drop),
        ResourceKind::Pattern(pattern) if has_suffix(".jar") => {
            let pattern = pattern.as_deref().map(whole_name_pattern).transpose()?;
            let jar = copy(contents, &name.join(name), tree)?;
            unzip(&jar, name, tree, |entry| {
                pattern.as_ref().is_none_or(|pattern| pattern.is_match(entry))
            })
        }
        _ if has_suffix(".jar") || has_suffix(".zip") => match contents {
            Contents::File(file) => unzip(&file, name, tree, |_| true),
            // A zip's index is at its end, so a stream goes to disk first.
            stream => {
                let spool = name.with_extension("spool");
                let file = tree.file(&spool, stream)?;
                tree.remove(&spool, tree.bytes())?;
                unzip(&file, name, tree, |_| true)
            }
        },
        _ if has_suffix(".tar.gz") || has_suffix(".tgz") => {
            untar(MultiGzDecoder::new(contents), name, tree)
        }
        _ if has_suffix(".tar") => untar(contents, name, tree),
        _ => copy(contents, name, tree).map(drop),
    }
}

fn copy(contents: Contents, name: &Path, tree: &mut Tree) -> Result<File, Failure> {
    match contents {
        Contents::File(file) => tree.file(name, file),
        Contents::Stream(stream) => tree.file(name, stream),
    }
}

fn copy_folder(
    source: &dyn Source,
    path: &str,
    name: &Path,
    public: bool,
    tree: &mut Tree,
) -> Result<(), Failure> {
    if name.components().count() > MAX_FOLDER_DEPTH {
        return Err(Failure::job(format!(
            "its folders are nested more than {MAX_FOLDER_DEPTH} deep"
        )));
    }
    tree.folder(name)?;
    for child in source.list(path).map_err(|error| unreadable(error).within(path))? {
        let (path, name) = (format!("{path}/{child}"), entry_path(name, Path::new(&child))?);
        let unreadable = |error| unreadable(error).within(&path);
        let entry = source.stat(&path).map_err(unreadable)?;
        if public {
            source::require_readable(&path, &entry).map_err(unreadable)?;
        }
        if entry.is_folder {
            copy_folder(source, &path, &name, public, tree)?;
        } else {
            copy(source.open(&path).map_err(unreadable)?, &name, tree)?;
        }
    }
    Ok(())
}

fn unzip(
    file: &File,
    folder: &Path,
    tree: &mut Tree,
    wanted: impl Fn(&str) -> bool,
) -> Result<(), Failure> {
    let mut archive =
        zip::ZipArchive::new(BufReader::with_capacity(READ_BUFFER_BYTES, file)).map_err(damaged)?;
    tree.folder(folder)?;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged)?;
        let name = entry.name().map_err(damaged)?.into_owned();
        if wanted(&name) {
            let path = entry_path(folder, Path::new(&name))?;
            if entry.is_dir() { tree.folder(&path)? } else { drop(tree.file(&path, entry)?) }
        }
    }
    Ok(())
}

fn untar(stream: impl Read, folder: &Path, tree: &mut Tree) -> Result<(), Failure> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(READ_BUFFER_BYTES, stream));
    tree.folder(folder)?;
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let path = entry_path(folder, &entry.path().map_err(damaged)?)?;
        let target = entry.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => tree.folder(&path)?,
            EntryType::Symlink => tree.symbolic_link(&path, &target)?,
            EntryType::Link => tree.hard_link(&path, &entry_path(folder, &target)?)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let before = tree.bytes();
                let file = tree.file(&path, &mut entry)?;
                if tree.bytes() - before != entry.size() {
                    return Err(damaged(format_args!("it ends inside {path:?}")));
                }
                // Python recompiles every module whose time differs from the one in its cached bytecode.
                let seconds = Duration::from_secs(entry.header().mtime().unwrap_or(0));
                file.set_modified(UNIX_EPOCH.checked_add(seconds).unwrap_or(UNIX_EPOCH))
                    .map_err(|error| Failure::in_job_folder("set the time of", &path, error))?;
            }
            EntryType::XGlobalHeader => {}
            other => {
                return Err(Failure::job(format!(
                    "the entry {path:?} is a {other:?}, which is not unpacked"
                )));
            }
        }
    }
    // A gzip stream has its checksum after the last entry.
    std::io::copy(
        &mut archive.into_inner().take(READ_BUFFER_BYTES as u64 * 16),
        &mut std::io::sink(),
    )
    .map(drop)
    .map_err(damaged)
}

fn whole_name_pattern(pattern: &str) -> Result<Regex, Failure> {
    Regex::new(&format!("^(?:{pattern})$"))
        .map_err(|error| Failure::job(format!("its pattern `{pattern}` cannot be used: {error}")))
}

fn unreadable(error: std::io::Error) -> Failure {
    Failure::job(error.to_string())
}

fn damaged(error: impl std::fmt::Display) -> Failure {
    Failure::job(format!("the archive is damaged: {error}"))
}
