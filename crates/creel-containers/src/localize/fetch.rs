//! Brings one resource into its folder of the cache, by the rules of Hadoop's `FSDownload`.

use std::fs::File;
use std::path::Path;

use regex_lite::Regex;

use super::archive::{Gunzip, untar, unzip};
use super::source::{self, Contents, Source};
use super::tree::{Tree, entry_path};
use crate::failure::Failure;
use crate::{LocalResource, ResourceKind, Visibility};

/// Ends a source folder that holds a link to itself.
const MAX_FOLDER_DEPTH: usize = 64;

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
            untar(Gunzip::new(contents), name, tree)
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

fn whole_name_pattern(pattern: &str) -> Result<Regex, Failure> {
    Regex::new(&format!("^(?:{pattern})$"))
        .map_err(|error| Failure::job(format!("its pattern `{pattern}` cannot be used: {error}")))
}

fn unreadable(error: std::io::Error) -> Failure {
    Failure::job(error.to_string())
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::ResourceUrl;
    use crate::localize::tree::Limits;

    /// This many folders, each within the last.
    struct Nest(usize);

    impl Source for Nest {
        fn stat(&self, _: &str) -> io::Result<source::Entry> {
            Ok(source::Entry { is_folder: true, modified_ms: 0, mode: 0o755 })
        }

        fn list(&self, path: &str) -> io::Result<Vec<String>> {
            Ok(Vec::from_iter((path.matches('/').count() < self.0).then(|| "d".to_owned())))
        }

        fn open(&self, _: &str) -> io::Result<Contents> {
            Err(io::ErrorKind::IsADirectory.into())
        }
    }

    #[test]
    fn folders_nest_at_most_64_deep() {
        let resource = LocalResource {
            url: ResourceUrl::file("/d"),
            timestamp_ms: 0,
            kind: ResourceKind::File,
            visibility: Visibility::Private,
        };
        let has_innermost = |depth| {
            let root = tempfile::tempdir().unwrap();
            let mut tree = Tree::new(root.path().into(), false, Limits { bytes: 0, entries: 100 });
            let fetched = fetch(&resource, &Nest(depth), &mut tree);
            fetched.map(|()| root.path().join("d/".repeat(depth)).is_dir())
        };
        assert_eq!(has_innermost(64), Ok(true));
        let refusal = Failure::job("its folders are nested more than 64 deep");
        assert_eq!(has_innermost(65), Err(refusal));
    }
}
