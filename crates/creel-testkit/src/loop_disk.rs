//! A real file system that a test may fill, throttle or freeze.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Enclosure, Run, Scratch};

const SECTOR_BYTES: u64 = 512;

/// ext4 on a loop device, which goes away with the mount. Needs root.
#[derive(Debug)]
pub struct LoopDisk {
    folder: PathBuf,
    _files: Scratch,
}

/// Every write to the disk hangs until this is dropped.
#[derive(Debug)]
pub struct Frozen<'a>(&'a LoopDisk);

impl LoopDisk {
    /// All of it can be filled.
    pub fn small() -> Self {
        Self::mount(64 << 20, &["-m0"], "loop")
    }

    /// Mounted `sync`, so that the page cache cannot hide its speed. It is sparse, and so large that
    /// free space decides nothing.
    pub fn synchronous() -> Self {
        let format = ["-O", "^has_journal", "-T", "largefile4"];
        Self::mount(32 << 30, &format, "loop,sync,nobarrier,noinit_itable")
    }

    fn mount(bytes: u64, format: &[&str], options: &str) -> Self {
        let files = Scratch::new();
        let (image, folder) = (files.join("image"), files.folder("disk"));
        File::create(&image).and_then(|image| image.set_len(bytes)).expect("make an image");
        Command::new("mkfs.ext4").arg("-q").args(format).arg(&image).run().success();
        Command::new("mount").args(["-o", options]).args([&image, &folder]).run().success();
        Self { folder, _files: files }
    }

    pub fn freeze(&self) -> Frozen<'_> {
        Command::new("fsfreeze").arg("--freeze").arg(&self.folder).run().success();
        Frozen(self)
    }

    /// Has the kernel limit what the processes in `writers` write here, on cgroups v1 or v2.
    pub fn throttle(&self, writers: &Enclosure, bytes_per_second: u32) {
        let device = self.device();
        let forms = [
            ("blkio.throttle.write_bps_device", format!("{device} {bytes_per_second}")),
            ("io.max", format!("{device} wbps={bytes_per_second}")),
        ];
        let (file, limit) = writers
            .groups()
            .iter()
            .flat_map(|group| forms.iter().map(|(name, limit)| (group.join(name), limit)))
            .find(|(file, _)| file.exists())
            .expect("a cgroup has the I/O controller");
        fs::write(&file, limit).unwrap_or_else(|error| panic!("write {file:?}: {error}"));
    }

    /// What has reached the device.
    pub fn written_bytes(&self) -> u64 {
        let counters = fs::read_to_string(format!("/sys/dev/block/{}/stat", self.device()))
            .expect("read the device's counters");
        let sectors =
            counters.split_whitespace().nth(6).and_then(|count| count.parse::<u64>().ok());
        sectors.expect("a count of written sectors") * SECTOR_BYTES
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
        drop(Command::new("umount").arg("--lazy").arg(&self.folder).status());
    }
}
