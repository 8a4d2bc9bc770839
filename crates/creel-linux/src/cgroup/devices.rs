//! Which devices a v2 cgroup may open. BPF programs on the cgroup decide that.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use crate::error::Context;

const ATTACH: libc::c_int = 8;
const OPEN_BY_ID: libc::c_int = 13;
const QUERY: libc::c_int = 16;
const CGROUP_DEVICE: u32 = 6;
const ALLOW_MULTI: u32 = 2;
/// The kernel's limit for one cgroup.
const MAX_PROGRAMS: u32 = 64;

/// `union bpf_attr`, with room for the fields that later kernels write.
type Attributes = [u32; 32];

/// Holds the cgroup `to` to the rules of the cgroup `from` too.
pub(super) fn copy_rules(from: &Path, to: &Path) -> io::Result<()> {
    let (source, mut ids) =
        (File::open(from).context("open", from)?, [0_u32; MAX_PROGRAMS as usize]);
    let [low, high] = address(ids.as_mut_ptr());
    let mut query = attributes(&[number(&source), CGROUP_DEVICE, 0, 0, low, high, MAX_PROGRAMS]);
    // SAFETY: `ids` has room for that many programs.
    match unsafe { bpf(QUERY, &mut query) } {
        // A kernel without such programs keeps its rules in a v1 hierarchy.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EINVAL)) => {
            return Ok(());
        }
        outcome => outcome.context("read the rules for devices of", from)?,
    };
    for id in ids.into_iter().take(query[6] as usize) {
        // SAFETY: the call takes no pointer, and returns a new descriptor.
        let program = unsafe { OwnedFd::from_raw_fd(bpf(OPEN_BY_ID, &mut attributes(&[id]))?) };
        attach(&program, to)?;
    }
    Ok(())
}

fn attach(program: &OwnedFd, cgroup: &Path) -> io::Result<()> {
    let target = File::open(cgroup).context("open", cgroup)?;
    let mut request = attributes(&[number(&target), number(program), CGROUP_DEVICE, ALLOW_MULTI]);
    // SAFETY: the call takes no pointer.
    unsafe { bpf(ATTACH, &mut request) }.map(drop).context("set the rules for devices of", cgroup)
}

/// # Safety
/// Each address among the attributes must lead to what `command` expects there.
unsafe fn bpf(command: libc::c_int, attributes: &mut Attributes) -> io::Result<i32> {
    // SAFETY: the attributes are valid for their size, and the caller answers for the rest.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_mut_ptr(), size_of::<Attributes>())
    };
    i32::try_from(result).ok().filter(|it| *it >= 0).ok_or_else(io::Error::last_os_error)
}

fn attributes(first: &[u32]) -> Attributes {
    std::array::from_fn(|index| first.get(index).copied().unwrap_or(0))
}

fn number(descriptor: &impl AsRawFd) -> u32 {
    descriptor.as_raw_fd().unsigned_abs()
}

/// The two words of a 64-bit field, in the order of memory.
fn address<T>(pointer: *mut T) -> [u32; 2] {
    let [a, b, c, d, e, f, g, h] = (pointer.expose_provenance() as u64).to_ne_bytes();
    [u32::from_ne_bytes([a, b, c, d]), u32::from_ne_bytes([e, f, g, h])]
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use creel_testkit::{Enclosure, guard, needs_root};

    use super::*;

    fn program_that_forbids_every_device() -> OwnedFd {
        const LOAD: libc::c_int = 5;
        const DEVICE_PROGRAM: u32 = 15;
        let (mut return_zero, mut licence) = ([0xb7_u64.to_le(), 0x95_u64.to_le()], [0_u8]);
        let [[a, b], [c, d]] = [address(return_zero.as_mut_ptr()), address(licence.as_mut_ptr())];
        // SAFETY: there are two instructions and a C string, and the call returns a new descriptor.
        unsafe {
            OwnedFd::from_raw_fd(
                bpf(LOAD, &mut attributes(&[DEVICE_PROGRAM, 2, a, b, c, d])).unwrap(),
            )
        }
    }

    #[test]
    fn a_cgroup_takes_on_the_rules_of_another() {
        needs_root!();
        let [from, to] = [Enclosure::new(), Enclosure::new()];
        let v2 = |it: &Enclosure| {
            it.groups().iter().find(|it| it.join("cgroup.events").exists()).cloned()
        };
        let (Some(source), Some(target)) = (v2(&from), v2(&to)) else {
            return guard::missing("needs a cgroup v2 hierarchy");
        };
        let mut open = Command::new("sh");
        open.args(["-c", ": </dev/zero"]);
        let opens_device = || to.enclose(&open).output().unwrap().status.success();

        copy_rules(&source, &target).unwrap();
        assert!(opens_device());
        attach(&program_that_forbids_every_device(), &source).unwrap();
        copy_rules(&source, &target).unwrap();
        assert!(!opens_device());
    }
}
