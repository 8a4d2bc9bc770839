//! Where aggregated logs go, in the layout of `LogAggregationFileController`.

use std::io::{self, Write};

use creel_fs::{FileSystems, needs_java, split_url};
use creel_model::ApplicationId;
use creel_model::settings::keys::aggregation::{self as keys, LogLayout};
use creel_model::settings::{SettingError, Settings};

use super::format::Format;
use super::remote_file::{Finding, Naming, RemoteFile};
use super::uploader;

const BUCKETS: i32 = 10_000;
const DEFAULT_MAX_FILES: usize = 30;

#[derive(Debug, Clone)]
pub struct Destination {
    pub format: Format,
    max_files: Option<usize>,
    file_systems: FileSystems,
    /// For the plain layout, whose readers of TFile ignore that format's own keys.
    plain: Place,
    per_format: Place,
    group: Option<String>,
}

#[derive(Debug, Clone)]
struct Place {
    url: String,
    suffix: String,
}

impl Destination {
    /// `name` is the cluster's for the format.
    pub fn from_settings(
        settings: &Settings,
        name: &str,
        format: Format,
    ) -> Result<Self, SettingError> {
        let common = Place {
            url: settings.get(&keys::REMOTE_DIR)?,
            suffix: settings.get(&keys::REMOTE_SUFFIX)?,
        };
        let own_url = settings.get_for(&keys::FORMAT_REMOTE_DIR, name)?;
        let own_suffix = settings.get_for(&keys::FORMAT_REMOTE_SUFFIX, name)?;
        let own_place = |ending: &str| Place {
            url: own_url.clone().unwrap_or_else(|| common.url.clone()),
            suffix: own_suffix.clone().unwrap_or_else(|| format!("{}-{ending}", common.suffix)),
        };
        let per_format = own_place(&name.to_lowercase());
        let plain = if format == Format::TFile { common.clone() } else { own_place("ifile") };
        // Hadoop takes a number that is not positive as its default.
        let max_files = usize::try_from(settings.get(&keys::MAX_FILES)?).ok().filter(|it| *it > 0);
        Ok(Self {
            format,
            // Hadoop's node keeps all cycles of the indexed format.
            max_files: (format == Format::TFile).then_some(max_files.unwrap_or(DEFAULT_MAX_FILES)),
            file_systems: FileSystems::of_daemon(settings)?,
            plain,
            per_format,
            group: settings.get(&keys::REMOTE_GROUP)?,
        })
    }

    pub fn urls(&self) -> [&str; 2] {
        [&self.plain.url, &self.per_format.url]
    }

    /// Has `fill` write a file of the application, which appears whole or not at all.
    pub fn write(
        &self,
        layout: LogLayout,
        (user, tokens): (&str, &[u8]),
        application: ApplicationId,
        (node, naming): (&str, Naming),
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let Place { url, suffix } =
            if layout == LogLayout::Plain { &self.plain } else { &self.per_format };
        let (scheme, authority, root) = split_url(url);
        let root = root.trim_end_matches('/');
        let parent = match layout {
            LogLayout::Plain | LogLayout::PerFormat => suffix.clone(),
            LogLayout::Bucketed => format!("bucket-{suffix}/{:04}", application.id % BUCKETS),
        };
        let file = RemoteFile {
            file_systems: self.file_systems.clone(),
            scheme: scheme.to_owned(),
            authority: authority.to_owned(),
            user: user.to_owned(),
            root: root.to_owned(),
            folder: format!("{root}/{user}/{parent}/{application}"),
            node: node.to_owned(),
            naming,
            max_files: self.max_files,
        };
        let (group, mut fill) = (self.group.as_deref(), Some(fill));
        // An attempt that needs the Java client fails before it asks for the contents.
        let mut fill = |out: &mut dyn Write| fill.take().ok_or(io::ErrorKind::Other)?(out);
        let mut write_here = || {
            let remote = file.connect_as_user()?;
            match file.look(remote.as_ref())? {
                Finding::AlreadyUploaded => return Ok(()),
                Finding::NoRoot => uploader::create_root(&file, group)?,
                Finding::Room => {}
            }
            file.write(remote.as_ref(), Box::new(&mut fill))
        };
        let here = (!self.file_systems.needs_tokens(scheme)).then(&mut write_here);
        here.filter(|outcome| !outcome.as_ref().is_err_and(needs_java))
            .unwrap_or_else(|| uploader::write(&file, tokens, group, Box::new(fill)))
            .map_err(|error| io::Error::other(format!("cannot write {}: {error}", file.path())))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 5, id: 20_042 };

    fn write(url: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let settings = Settings::default().with(keys::REMOTE_DIR.key(), url.display());
        let destination = Destination::from_settings(&settings, "TFile", Format::TFile).unwrap();
        destination.write(
            LogLayout::Bucketed,
            ("ann", &[]),
            APPLICATION,
            ("host_1", Naming::Last { follows_cycles: false }),
            fill,
        )
    }

    #[test]
    fn no_upload_replaces_an_earlier_one_and_a_failed_one_leaves_nothing() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("ann/bucket-logs-tfile/0042/application_5_20042");
        write(root.path(), |file| file.write_all(b"whole")).unwrap();

        write(root.path(), |file| file.write_all(b"ha").and(Err(io::Error::other("no"))))
            .unwrap_err();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

        write(root.path(), |file| file.write_all(b"later")).unwrap();
        assert_eq!(fs::read(folder.join("host_1")).unwrap(), b"whole");
        assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
    }
}
