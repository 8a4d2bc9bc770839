//! A real file system that a test may fill, throttle, freeze or break.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::execute;
use crate::sweeper::Sweeper;
use crate::{Enclosure, Scratch};

const SECTOR_BYTES: u64 = 512;
const SMALL: Model = Model { bytes: 64 << 20, format: &["-m0"], options: "loop" };

/// ext4 on a loop device, which goes away with the mount. Needs root.
///
/// A sweeper process thaws and unmounts it when its pipe closes: on drop, and also when the test is
/// killed. Nothing could end a process that waits for a frozen disk.
#[derive(Debug)]
pub struct LoopDisk {
    folder: PathBuf,
    image: PathBuf,
    model: Model,
    sweeper: Sweeper,
    _files: Scratch,
}

#[derive(Debug)]
struct Model {
    bytes: u64,
    format: &'static [&'static str],
    options: &'static str,
}

/// Every write to the disk hangs until this is dropped.
#[derive(Debug)]
pub struct Frozen<'a>(&'a LoopDisk);

impl LoopDisk {
    /// All of it can be filled.
    pub fn small() -> Self {
        Self::new(SMALL, None)
    }

    /// Its image lies on `outer`. Throttling that makes this device itself slow and busy, as a hard
    /// disk is, where a throttle of its own would hold requests back before they reach it.
    pub fn small_on(outer: &Self) -> Self {
        Self::new(SMALL, Some(outer))
    }

    /// Mounted `sync`, so that the page cache cannot hide its speed. It is sparse, and so large that
    /// free space decides nothing.
    pub fn synchronous() -> Self {
        let format = &["-O", "^has_journal", "-T", "largefile4"];
        Self::new(
            Model { bytes: 32 << 30, format, options: "loop,sync,nobarrier,noinit_itable" },
            None,
        )
    }

    /// Sparse, and so large that free space decides nothing.
    pub fn large() -> Self {
        let format = &["-T", "largefile"];
        Self::new(Model { bytes: 32 << 30, format, options: "loop,noinit_itable" }, None)
    }

    fn new(model: Model, outer: Option<&Self>) -> Self {
        // Given a folder that is no mount point, `fsfreeze` would act on the file system around it.
        const SWEEP: &str = r#"read -r _; mountpoint -q "$1" || exit; fsfreeze --unfreeze "$1"; umount --lazy "$1""#;
        let files = Scratch::new();
        let folder = files.folder("disk");
        let sweeper = Sweeper::start(SWEEP, &[&folder]);
        let image = outer.map_or(&*files, |outer| outer).join("image");
        let disk = Self { folder, image, model, sweeper, _files: files };
        disk.mount_new_image();
        disk
    }

    fn mount_new_image(&self) {
        let (Model { bytes, format, options }, image) = (&self.model, &self.image);
        File::create(image).and_then(|image| image.set_len(*bytes)).expect("make an image");
        execute(Command::new("mkfs.ext4").arg("-q").args(*format).arg(image));
        execute(Command::new("mount").args(["-o", options]).args([image, &self.folder]));
    }

    pub fn freeze(&self) -> Frozen<'_> {
        execute(Command::new("fsfreeze").arg("--freeze").arg(&self.folder));
        Frozen(self)
    }

    /// Has ext4 give up, as it does when its device fails. Every write fails from now on.
    pub fn fail(&self) {
        execute(Command::new("mount").args(["-o", "remount,abort"]).arg(&self.folder));
    }

    /// Puts an empty disk in its place.
    pub fn replace(&self) {
        execute(Command::new("umount").arg("--lazy").arg(&self.folder));
        fs::remove_file(&self.image).expect("remove the image");
        self.mount_new_image();
    }

    /// Has the kernel limit what the processes in `writers` write here, on cgroups v1 or v2.
    pub fn throttle(&self, writers: &Enclosure, bytes_per_second: u32) {
        self.limit(writers, ["blkio.throttle.write_bps_device", "wbps"], bytes_per_second);
    }

    /// The same for the number of their reads.
    pub fn throttle_reads(&self, readers: &Enclosure, reads_per_second: u32) {
        self.limit(readers, ["blkio.throttle.read_iops_device", "riops"], reads_per_second);
    }

    fn limit(&self, users: &Enclosure, [v1_file, v2_key]: [&str; 2], rate: u32) {
        let device = self.device();
        let forms = [
            (v1_file, format!("{device} {rate}")),
            ("io.max", format!("{device} {v2_key}={rate}")),
        ];
        let (file, limit) = users
            .groups()
            .iter()
            .flat_map(|group| forms.iter().map(|(name, limit)| (group.join(name), limit)))
            .find(|(file, _)| file.exists())
            .expect("a cgroup has the I/O controller");
        fs::write(&file, limit).unwrap_or_else(|error| panic!("write {file:?}: {error}"));
    }

    /// What has reached the device.
    pub fn written_bytes(&self) -> u64 {
        self.counter(6) * SECTOR_BYTES
    }

    /// The requests to read that the device has served.
    pub fn reads(&self) -> u64 {
        self.counter(0)
    }

    fn counter(&self, column: usize) -> u64 {
        let counters = fs::read_to_string(format!("/sys/dev/block/{}/stat", self.device()))
            .expect("read the device's counters");
        counters.split_whitespace().nth(column).and_then(|it| it.parse().ok()).expect("a count")
    }

    /// As `major:minor`.
    fn device(&self) -> String {
        let device = rustix::fs::stat(&self.folder).expect("look at the mount").st_dev;
        format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device))
    }
}

impl Deref for LoopDisk {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        drop(Command::new("fsfreeze").arg("--unfreeze").arg(&self.0.folder).status());
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        self.sweeper.sweep();
    }
}
