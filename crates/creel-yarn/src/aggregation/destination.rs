//! Where aggregated logs go, with the layout and modes of `LogAggregationFileController`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};

use creel_containers::hdfs::{FileSystems, Hdfs, split_url};
use creel_model::ApplicationId;
use creel_model::settings::keys::aggregation as keys;
use creel_model::settings::{SettingError, Settings};

const ROOT_MODE: u32 = 0o1777;
const FOLDER_MODE: u32 = 0o770;
const FILE_MODE: u32 = 0o640;
const BUCKETS: i32 = 10_000;

#[derive(Debug, Clone)]
pub struct Destination {
    file_systems: FileSystems,
    url: String,
    suffix: String,
    group: Option<String>,
}

/// The paths of one upload.
struct Paths<'a> {
    root: &'a str,
    folder: String,
    /// Readers pass over names that end in `.tmp`.
    partial: String,
    file: String,
}

impl Destination {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let (url, suffix) = (settings.get(&keys::REMOTE_DIR)?, settings.get(&keys::REMOTE_SUFFIX)?);
        Ok(Self {
            file_systems: FileSystems::from_settings(settings)?,
            url: settings.get(&keys::TFILE_REMOTE_DIR)?.unwrap_or(url),
            suffix: settings.get(&keys::TFILE_REMOTE_SUFFIX)?.unwrap_or(format!("{suffix}-tfile")),
            group: settings.get(&keys::REMOTE_GROUP)?,
        })
    }

    /// Has `fill` write the application's file `name`, which appears whole or not at all.
    pub fn write(
        &self,
        user: &str,
        application: ApplicationId,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let (scheme, authority, root) = split_url(&self.url);
        let root = root.trim_end_matches('/');
        let (suffix, bucket) = (&self.suffix, application.id % BUCKETS);
        let folder = format!("{root}/{user}/bucket-{suffix}/{bucket:04}/{application}");
        let file = format!("{folder}/{name}");
        let paths = Paths { root, folder, partial: format!("{file}.tmp"), file };
        let written = match self.file_systems.qualify(scheme, authority) {
            ("hdfs", authority) => self.write_to_hdfs(authority, user, &paths, fill),
            ("file", _) => write_locally(&paths, fill),
            (other, _) => {
                Err(io::Error::other(format!("the file system `{other}` is not supported")))
            }
        };
        written.map_err(|error| io::Error::other(format!("cannot write {}: {error}", paths.file)))
    }

    fn write_to_hdfs(
        &self,
        authority: &str,
        user: &str,
        paths: &Paths,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let hdfs = Hdfs::new(&self.file_systems, authority, Some(user))?;
        if hdfs.status(paths.root).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            // It is every user's, so it must not belong to the first job.
            let as_node = Hdfs::new(&self.file_systems, authority, None)?;
            as_node.create_folders(paths.root, ROOT_MODE)?;
            as_node.set_access(paths.root, ROOT_MODE, self.group.as_deref())?;
        }
        hdfs.create_folders(&paths.folder, FOLDER_MODE)?;
        let mut file = hdfs.create(&paths.partial, FILE_MODE)?;
        fill(&mut file)
            .and_then(|()| file.close())
            .and_then(|()| hdfs.rename(&paths.partial, &paths.file))
            .inspect_err(|_| drop(hdfs.remove_file(&paths.partial)))
    }
}

/// On a shared mount the files are the daemon's own, as they are under Hadoop.
fn write_locally(
    paths: &Paths,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if !fs::exists(paths.root)? {
        fs::create_dir_all(paths.root)?;
        fs::set_permissions(paths.root, Permissions::from_mode(ROOT_MODE))?;
    }
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&paths.folder)?;
    // What an interrupted upload left is removed, never opened: it could be a link.
    let _ = fs::remove_file(&paths.partial);
    let mut file =
        File::options().write(true).create_new(true).mode(FILE_MODE).open(&paths.partial)?;
    fill(&mut file)
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&paths.partial, &paths.file))
        .inspect_err(|_| drop(fs::remove_file(&paths.partial)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 5, id: 20_042 };

    fn destination(url: &str) -> Destination {
        Destination::from_settings(&Settings::default().with(keys::REMOTE_DIR.key(), url)).unwrap()
    }

    #[test]
    fn a_failed_upload_leaves_the_earlier_file_and_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let destination = destination(root.path().to_str().unwrap());
        destination.write("ann", APPLICATION, "host_1", |file| file.write_all(b"whole")).unwrap();

        let failing = |file: &mut dyn Write| file.write_all(b"ha").and(Err(io::Error::other("no")));
        destination.write("ann", APPLICATION, "host_1", failing).unwrap_err();

        let folder = root.path().join("ann/bucket-logs-tfile/0042/application_5_20042");
        assert_eq!(fs::read(folder.join("host_1")).unwrap(), b"whole");
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    }

    #[test]
    fn another_file_system_is_named() {
        let error = destination("s3a://logs/").write("ann", APPLICATION, "host_1", |_| Ok(()));
        assert!(error.unwrap_err().to_string().contains("`s3a` is not supported"));
    }
}
