//! Signals as a queue to read, in place of handlers.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Pid;
pub use rustix::process::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    pub signal: Signal,
    /// The kernel raised it, as for a terminal's Ctrl-C, which goes to a whole process group.
    pub from_kernel: bool,
    pub sender: Option<Pid>,
}

#[derive(Debug)]
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    /// Blocks `signals` in this thread and the threads it starts later, and queues them instead.
    pub fn block(signals: &[Signal]) -> io::Result<Self> {
        let set = signal_set(signals);
        // SAFETY: `set` is initialised, and the old mask may be null. A non-negative result of
        // `signalfd` is a new descriptor that nothing else owns.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            if signals.contains(&Signal::CHILD) {
                // If it were inherited as ignored, the kernel would discard exit statuses.
                libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            }
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor))),
            }
        }
    }

    /// The next signal, or `None` after the timeout or a spurious wake-up.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Received>> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        let read = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref())
            .and_then(|_| rustix::io::read(&self.0, &mut record));
        match read {
            Ok(_) => {}
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        }
        // The record begins with four 32-bit words: the signal, an errno, the origin and the sender.
        let word = |index: usize| i32::from_ne_bytes(record.as_chunks().0[index]);
        let (from_kernel, sender) = (word(2) == libc::SI_KERNEL, Pid::from_raw(word(3)));
        Ok(Signal::from_named_raw(word(0)).map(|signal| Received { signal, from_kernel, sender }))
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Safe to call between `fork` and `exec`.
pub(crate) fn unblock_all() {
    // SAFETY: the set is initialised, and the old mask may be null.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &signal_set(&[]), std::ptr::null_mut()) };
}

/// Undoes what `nohup` or a shell's `&` did to an ancestor: a script cannot trap a signal that it
/// inherits as ignored. Safe to call between `fork` and `exec`.
pub(crate) fn stop_ignoring() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: the default action needs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

fn signal_set(signals: &[Signal]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: the set is plain data, which `sigemptyset` initialises.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
        }
        set.assume_init()
    }
}
