//! The budget for buffers. Memory is reserved before it is used, and a reservation is a guard.
//!
//! An account may hold at most four times what is still free. So one account alone gets most of
//! the budget, accounts that all want more get equal parts, and a newcomer always finds room,
//! without the ledger having to know who is active.

mod pool;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

pub use pool::Buffer;
use pool::Pool;

/// The capacity never falls below this, so that a reservation of a few megabytes can always be met.
pub const MIN_CAPACITY_BYTES: usize = 8 << 20;
/// What a small copy costs beside its bytes: its allocations, its handle, and its place in a list.
pub const COPY_OVERHEAD_BYTES: usize = 160;
const HELD_PER_FREE_BYTE: usize = 4;
/// One part in this many is kept for privileged accounts.
const RESERVE_DIVISOR: usize = 8;
const MIN_RESERVE_BYTES: usize = 3 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerUsage {
    pub capacity_bytes: usize,
    /// Reserved buffers, and those of encrypted connections.
    pub used_bytes: usize,
    pub peak_used_bytes: usize,
    /// Free buffers kept for reuse. They are not used memory, and never make anyone wait.
    pub pooled_bytes: usize,
    /// Reservations that wait for room.
    pub waiting: usize,
}

#[derive(Clone)]
pub struct Ledger(Arc<LedgerState>);

struct LedgerState {
    state: Mutex<State>,
    reclaim_hooks: RwLock<Vec<Box<dyn Fn() + Send + Sync>>>,
}

#[derive(Default)]
struct State {
    capacity: usize,
    used: usize,
    /// See [`Ledger::encryption_gauge`].
    encryption: Arc<AtomicUsize>,
    peak_used: usize,
    pool: Pool,
    queues: Vec<Queue>,
}

/// One account's waiting reservations, oldest first. Never empty.
struct Queue {
    account: Account,
    waiters: VecDeque<(usize, oneshot::Sender<Lease>)>,
}

impl Ledger {
    pub fn new(capacity_bytes: usize) -> Self {
        let state = State { capacity: capacity_bytes.max(MIN_CAPACITY_BYTES), ..State::default() };
        Self(Arc::new(LedgerState { state: Mutex::new(state), reclaim_hooks: RwLock::default() }))
    }

    /// Takes effect at once for new reservations. Memory in use comes back through the reclaim hooks.
    pub fn set_capacity(&self, capacity_bytes: usize) {
        let mut state = self.0.state.lock();
        let capacity = capacity_bytes.max(MIN_CAPACITY_BYTES);
        let shrunk = capacity < std::mem::replace(&mut state.capacity, capacity);
        state.trim_pool();
        serve_waiters(state);
        if shrunk {
            self.reclaim();
        }
    }

    /// `hook` is called when a reservation has to wait and when the capacity shrinks.
    /// It must not block: it should only wake whatever writes buffers out.
    pub fn on_reclaim(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.0.reclaim_hooks.write().push(Box::new(hook));
    }

    /// Opens an account, the unit of fairness.
    pub fn account(&self) -> Account {
        self.open(false)
    }

    /// Opens the one account that may also use the reserve. It is for work that others wait on while
    /// they hold memory, such as storing replicas, and which could otherwise deadlock.
    pub fn privileged_account(&self) -> Account {
        self.open(true)
    }

    /// Where encrypted connections count their buffers, which leaves less room for reservations.
    /// They cannot reserve these: a connection must decrypt a request to learn what it needs.
    pub fn encryption_gauge(&self) -> Arc<AtomicUsize> {
        self.0.state.lock().encryption.clone()
    }

    pub fn usage(&self) -> LedgerUsage {
        let mut state = self.0.state.lock();
        let used_bytes = state.note_peak();
        LedgerUsage {
            capacity_bytes: state.capacity,
            used_bytes,
            peak_used_bytes: state.peak_used,
            pooled_bytes: state.pool.bytes(),
            waiting: state.queues.iter().map(|queue| queue.waiters.len()).sum(),
        }
    }

    /// Gives the free buffers back to the allocator.
    pub fn empty_pool(&self) {
        let pool = std::mem::take(&mut self.0.state.lock().pool);
        drop(pool);
    }

    fn open(&self, privileged: bool) -> Account {
        Account(Arc::new(Holder { ledger: self.clone(), privileged, held: AtomicUsize::new(0) }))
    }

    fn reclaim(&self) {
        self.0.reclaim_hooks.read().iter().for_each(|hook| hook());
    }
}

impl State {
    fn admits(&self, account: &Account, bytes: usize) -> bool {
        let reserve = (self.capacity / RESERVE_DIVISOR).max(MIN_RESERVE_BYTES);
        // The reserve stays available even while others hold more than a capacity that has shrunk.
        if account.0.privileged && account.held_bytes() + bytes <= reserve {
            return true;
        }
        let reserve = if account.0.privileged { 0 } else { reserve };
        // Connections that wait here keep their buffers, so those must never take all the room.
        let encryption =
            self.encryption.load(Relaxed).min((self.capacity - MIN_CAPACITY_BYTES) / 2);
        let free_after = (self.capacity - reserve).checked_sub(self.used + encryption + bytes);
        free_after
            .is_some_and(|free| account.held_bytes() <= free.saturating_mul(HELD_PER_FREE_BYTE))
    }

    /// Returns the bytes in use.
    fn note_peak(&mut self) -> usize {
        let used = self.used + self.encryption.load(Relaxed);
        self.peak_used = self.peak_used.max(used);
        used
    }

    fn grant(&mut self, account: &Account, bytes: usize) -> Lease {
        self.used += bytes;
        self.note_peak();
        account.0.held.fetch_add(bytes, Relaxed);
        Lease { account: account.clone(), bytes }
    }

    fn grant_at_once(&mut self, account: &Account, bytes: usize) -> Option<Lease> {
        (self.queues.is_empty() && self.admits(account, bytes)).then(|| self.grant(account, bytes))
    }

    /// The queue to serve next. Within each class the account that holds least goes first, and
    /// the others wait behind it, or small reservations could starve a large one.
    fn next_queue(&self) -> Option<usize> {
        [true, false].into_iter().find_map(|privileged| {
            let queues = self.queues.iter().enumerate();
            let class = queues.filter(|(_, queue)| queue.account.0.privileged == privileged);
            let (index, queue) = class.min_by_key(|(_, queue)| queue.account.held_bytes())?;
            let (bytes, waiter) = queue.waiters.front()?;
            (waiter.is_closed() || self.admits(&queue.account, *bytes)).then_some(index)
        })
    }

    fn trim_pool(&mut self) {
        self.pool.shrink_to(self.capacity.saturating_sub(self.used));
    }
}

fn serve_waiters(mut state: MutexGuard<'_, State>) {
    let mut granted = Vec::new();
    while let Some(index) = state.next_queue() {
        let mut queue = state.queues.remove(index);
        if let Some((bytes, waiter)) =
            queue.waiters.pop_front().filter(|(_, waiter)| !waiter.is_closed())
        {
            granted.push((waiter, state.grant(&queue.account, bytes)));
        }
        if !queue.waiters.is_empty() {
            state.queues.push(queue);
        }
    }
    // A waiter that has just gone drops its lease here, which takes the lock.
    drop(state);
    for (waiter, lease) in granted {
        drop(waiter.send(lease));
    }
}

/// A place in a queue. If it is given up, those behind it move on.
struct Place<'a> {
    ledger: &'a Ledger,
    granted: oneshot::Receiver<Lease>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if !self.granted.is_terminated() {
            self.granted.close();
            serve_waiters(self.ledger.0.state.lock());
        }
    }
}

#[derive(Clone)]
pub struct Account(Arc<Holder>);

struct Holder {
    ledger: Ledger,
    privileged: bool,
    /// Changes only under the ledger's lock.
    held: AtomicUsize,
}

impl Account {
    /// Waits for room. `bytes` should be at most 4 MB, which every capacity can meet. Safe to cancel.
    pub async fn reserve(&self, bytes: usize) -> Lease {
        let ledger = &self.0.ledger;
        let mut granted = {
            let mut state = ledger.0.state.lock();
            if let Some(lease) = state.grant_at_once(self, bytes) {
                return lease;
            }
            let (waiter, granted) = oneshot::channel();
            match state.queues.iter_mut().find(|queue| Arc::ptr_eq(&queue.account.0, &self.0)) {
                Some(queue) => queue.waiters.push_back((bytes, waiter)),
                None => state
                    .queues
                    .push(Queue { account: self.clone(), waiters: [(bytes, waiter)].into() }),
            }
            serve_waiters(state);
            granted
        };
        if let Ok(lease) = granted.try_recv() {
            return lease;
        }
        ledger.reclaim();
        let mut place = Place { ledger, granted };
        (&mut place.granted)
            .await
            .expect("the ledger outlives its accounts and answers every waiter")
    }

    /// Reserves a pooled buffer of `length` bytes.
    pub async fn buffer(&self, length: usize) -> Buffer {
        self.reserve(Buffer::cost(length)).await.buffer(length)
    }

    /// A buffer for work that can do without, and that a hung disk or a slow peer may hold up. It
    /// makes nobody wait, and leaves this account with at most a sixteenth of the capacity.
    pub fn optional_buffer(&self, length: usize) -> Option<Buffer> {
        let (mut state, cost) = (self.0.ledger.0.state.lock(), Buffer::cost(length));
        let is_modest = self.held_bytes() + cost <= state.capacity / 16;
        let mut lease = is_modest.then(|| state.grant_at_once(self, cost))??;
        drop(state);
        Some(lease.buffer(length))
    }

    pub fn held_bytes(&self) -> usize {
        self.0.held.load(Relaxed)
    }
}

/// Reserved bytes, which return to the ledger when this is dropped.
#[must_use]
pub struct Lease {
    account: Account,
    bytes: usize,
}

impl Lease {
    /// Panics if this lease has fewer.
    fn split(&mut self, bytes: usize) -> Self {
        self.bytes = self.bytes.checked_sub(bytes).expect("a lease covers what is spent from it");
        Self { account: self.account.clone(), bytes }
    }

    /// Spends the length of `bytes`, and [`COPY_OVERHEAD_BYTES`], on a copy of exactly that size.
    pub fn copy(&mut self, bytes: &[u8]) -> Bytes {
        let _lease = self.split(bytes.len() + COPY_OVERHEAD_BYTES);
        Bytes::from_owner(PaidCopy { bytes: bytes.into(), _lease })
    }

    /// Spends [`Buffer::cost`] of this lease on a buffer, whose content is arbitrary.
    pub fn buffer(&mut self, length: usize) -> Buffer {
        let lease = self.split(Buffer::cost(length));
        let mut state = self.account.0.ledger.0.state.lock();
        let recycled = state.pool.take(lease.bytes);
        state.trim_pool();
        drop(state);
        Buffer { storage: recycled.unwrap_or_else(|| vec![0; lease.bytes].into()), length, lease }
    }

    /// A buffer beyond this lease, if its account can have one without waiting or making others wait.
    pub fn spare_buffer(&self, length: usize) -> Option<Buffer> {
        let mut state = self.account.0.ledger.0.state.lock();
        let mut lease = state.grant_at_once(&self.account, Buffer::cost(length))?;
        drop(state);
        Some(lease.buffer(length))
    }

    fn release(&mut self, recycled: Option<Box<[u8]>>) {
        let bytes = std::mem::take(&mut self.bytes);
        if bytes == 0 {
            return;
        }
        let mut state = self.account.0.ledger.0.state.lock();
        state.used -= bytes;
        self.account.0.held.fetch_sub(bytes, Relaxed);
        if let Some(storage) = recycled {
            state.pool.put(storage);
            state.trim_pool();
        }
        serve_waiters(state);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release(None);
    }
}

struct PaidCopy {
    bytes: Box<[u8]>,
    _lease: Lease,
}

impl AsRef<[u8]> for PaidCopy {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
