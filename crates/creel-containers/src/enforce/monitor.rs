//! The one thread that watches all of a node's containers.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use creel_linux::cgroup::{Cgroup, MemoryGauge};
use creel_model::events::enforcement::EnforcementEvent;
use creel_model::{ByteSize, Events};
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::container::Container;
use super::diagnostics::Cause;
use super::eviction;
use super::grant::DirectWarden;
use super::members::Members;

/// A container that writes files rings its alarm without pause, so each ring mutes it this long.
const ALARM_REST: Duration = Duration::from_millis(20);
/// The node is read as often as if its containers grew this fast.
const FASTEST_GROWTH_BYTES_PER_MILLI: u64 = 8 << 20;
const MIN_NODE_DELAY: Duration = Duration::from_millis(20);
/// A node that stays over its limit, as in observe mode, must not cost a whole core.
const REST_PER_EFFORT: u32 = 10;
const MAX_EVENTS: usize = 64;
const DOORBELL: u64 = u64::MAX;

/// The containers to watch, shared between the monitor and those who add to them.
pub(super) struct Roster {
    epoll: OwnedFd,
    doorbell: OwnedFd,
    is_closed: AtomicBool,
    /// A limit on the node's total that the budget sets for a while.
    confinement_bytes: AtomicU64,
    evicted_bytes: AtomicU64,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    next_key: u64,
    containers: BTreeMap<u64, Arc<Container>>,
    to_examine: Vec<u64>,
    /// Cgroups whose processes would not end, by name.
    leftovers: BTreeMap<String, Cgroup>,
}

impl Roster {
    pub(super) fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        // Edge-triggered, so that it never has to be read.
        epoll::add(
            &epoll,
            &doorbell,
            EventData::new_u64(DOORBELL),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Self {
            epoll,
            doorbell,
            is_closed: AtomicBool::new(false),
            confinement_bytes: AtomicU64::new(u64::MAX),
            evicted_bytes: AtomicU64::new(0),
            entries: Mutex::default(),
        })
    }

    pub(super) fn add(&self, container: Arc<Container>) -> u64 {
        let mut entries = self.entries.lock();
        let key = entries.next_key;
        entries.next_key += 1;
        entries.leftovers.remove(&container.name);
        entries.containers.insert(key, container);
        key
    }

    pub(super) fn remove(&self, key: u64) {
        self.entries.lock().containers.remove(&key);
    }

    pub(super) fn containers(&self) -> Vec<(u64, Arc<Container>)> {
        let entries = self.entries.lock();
        entries.containers.iter().map(|(key, container)| (*key, container.clone())).collect()
    }

    /// Has the monitor read this container now, and listen to its alarm.
    pub(super) fn examine_soon(&self, key: u64) {
        self.entries.lock().to_examine.push(key);
        self.ring();
    }

    pub(super) fn add_leftover(&self, name: String, cgroup: Cgroup) {
        self.entries.lock().leftovers.insert(name, cgroup);
    }

    /// Tries once more to remove each leftover that is not in use again.
    pub(super) fn sweep_leftovers(&self) {
        let Entries { containers, leftovers, .. } = &mut *self.entries.lock();
        leftovers.retain(|name, cgroup| {
            if containers.values().any(|container| container.name == *name) {
                return false;
            }
            Members::unsupervised(cgroup.clone(), Arc::new(DirectWarden)).kill_without_waiting();
            cgroup.remove().is_err()
        });
    }

    pub(super) fn confine(&self, bytes: Option<u64>) {
        let bytes = bytes.unwrap_or(u64::MAX);
        if self.confinement_bytes.swap(bytes, Ordering::Relaxed) > bytes {
            self.ring();
        }
    }

    pub(super) fn evicted_bytes(&self) -> u64 {
        self.evicted_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        self.ring();
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.doorbell, &1_u64.to_ne_bytes());
    }

    fn get(&self, key: u64) -> Option<Arc<Container>> {
        self.entries.lock().containers.get(&key).cloned()
    }

    /// Lets a container's alarm wake the monitor once.
    fn listen(&self, key: u64, container: &Container) {
        container.with_alarm(|alarm| {
            alarm.reset();
            let flags = EventFlags::from_bits_retain(alarm.poll_flags().bits().into());
            let (data, flags) = (EventData::new_u64(key), flags | EventFlags::ONESHOT);
            // Without its alarm, a container is still read on every tick.
            let _ = epoll::modify(&self.epoll, alarm, data, flags)
                .or_else(|_| epoll::add(&self.epoll, alarm, data, flags));
        });
    }
}

/// The limit on all containers together.
pub(super) struct NodeTotal {
    pub(super) limit_bytes: u64,
    pub(super) gauge: Option<MemoryGauge>,
    pub(super) events: Events,
}

pub(super) struct Monitor {
    roster: Arc<Roster>,
    interval: Duration,
    node: Option<NodeTotal>,
    /// Readings that cannot wait for the next tick.
    early: HashMap<u64, Appointment>,
    /// Files on tmpfs that belong to no container fill the node.
    is_clogged: bool,
    /// As it was at the last check of the node.
    confinement_bytes: u64,
}

#[derive(Clone, Copy)]
struct Appointment {
    at: Instant,
    /// The alarm is muted, and is to be listened to again then.
    unmute: bool,
}

impl Monitor {
    pub(super) fn new(roster: Arc<Roster>, interval: Duration, node: Option<NodeTotal>) -> Self {
        Self {
            roster,
            interval,
            node,
            early: HashMap::new(),
            is_clogged: false,
            confinement_bytes: u64::MAX,
        }
    }

    pub(super) fn run(mut self) {
        let (mut next_tick, mut next_node_check) = (Instant::now(), Instant::now());
        while !self.roster.is_closed.load(Ordering::Acquire) {
            let appointments = self.early.values().map(|appointment| appointment.at);
            let rung = self.wait(appointments.fold(next_tick.min(next_node_check), Instant::min));
            let now = Instant::now();
            for key in rung {
                self.early.insert(key, Appointment { at: now + ALARM_REST, unmute: true });
                self.roster.get(key).inspect(|container| self.examine(key, container, now));
            }
            for key in std::mem::take(&mut self.roster.entries.lock().to_examine) {
                self.early.insert(key, Appointment { at: now, unmute: true });
            }
            self.keep_appointments(now);
            if now >= next_tick {
                next_tick = now + self.interval;
                self.examine_all(now);
                self.roster.sweep_leftovers();
                next_node_check = now;
            }
            let confinement = self.roster.confinement_bytes.load(Ordering::Relaxed);
            let has_tightened =
                confinement < std::mem::replace(&mut self.confinement_bytes, confinement);
            if has_tightened || now >= next_node_check {
                next_node_check = now + self.check_node(now);
            }
        }
    }

    /// Returns the containers whose alarm rang.
    fn wait(&self, until: Instant) -> Vec<u64> {
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        let mut events = Vec::with_capacity(MAX_EVENTS);
        // An interruption only brings the next round forward.
        let _ = epoll::wait(&self.roster.epoll, spare_capacity(&mut events), timeout.as_ref());
        events.iter().map(|event| event.data.u64()).filter(|key| *key != DOORBELL).collect()
    }

    fn keep_appointments(&mut self, now: Instant) {
        let due: Vec<_> = self.early.extract_if(|_, appointment| appointment.at <= now).collect();
        for (key, appointment) in due {
            let Some(container) = self.roster.get(key) else { continue };
            if appointment.unmute {
                self.roster.listen(key, &container);
            }
            self.examine(key, &container, now);
        }
    }

    fn examine_all(&mut self, now: Instant) -> Vec<Arc<Container>> {
        let containers = self.roster.containers();
        for (key, container) in &containers {
            self.examine(*key, container, now);
        }
        containers.into_iter().map(|(_, container)| container).collect()
    }

    fn examine(&mut self, key: u64, container: &Container, now: Instant) {
        // A panic is reported by its hook, and must not leave the other containers unwatched.
        let patience = catch_unwind(AssertUnwindSafe(|| container.examine(now)));
        if let Some(patience) = patience.ok().filter(|patience| *patience < self.interval) {
            let at = now + patience;
            let appointment = self.early.entry(key).or_insert(Appointment { at, unmute: false });
            appointment.at = appointment.at.min(at);
        }
    }

    /// Evicts if the node is over its limit. Returns how long the next check can wait.
    fn check_node(&mut self, now: Instant) -> Duration {
        let Some(NodeTotal { limit_bytes, .. }) = self.node else { return self.interval };
        let limit_bytes = limit_bytes.min(self.confinement_bytes);
        let containers = || self.roster.containers();
        let summed = || containers().iter().map(|(_, it)| it.usage().memory_bytes).sum();
        let used_bytes = self.node_gauge_bytes().unwrap_or_else(summed);
        let has_gauge = self.node.as_ref().is_some_and(|node| node.gauge.is_some());
        if used_bytes > limit_bytes {
            self.relieve(limit_bytes, now);
        }
        if !has_gauge || self.roster.entries.lock().containers.is_empty() {
            return self.interval;
        }
        let room = limit_bytes.saturating_sub(used_bytes);
        let until_full = Duration::from_millis(room / FASTEST_GROWTH_BYTES_PER_MILLI);
        until_full.max(MIN_NODE_DELAY).max(now.elapsed() * REST_PER_EFFORT)
    }

    fn relieve(&mut self, limit_bytes: u64, now: Instant) {
        let containers = self.examine_all(now);
        let candidates: Vec<_> = containers.iter().filter_map(|it| it.candidate()).collect();
        let living: u64 = candidates.iter().map(|candidate| candidate.used_bytes).sum();
        let all: u64 = containers.iter().map(|container| container.usage().memory_bytes).sum();
        // The gauge also sees the tmpfs files of containers long gone. It is read last, so that
        // what the dying have freed meanwhile cannot cost another container its life.
        let dying = all.saturating_sub(living);
        let used_bytes = self.node_gauge_bytes().map_or(living, |all| all.saturating_sub(dying));
        let orphaned_bytes = used_bytes.saturating_sub(living);
        let was_clogged = std::mem::replace(&mut self.is_clogged, orphaned_bytes >= limit_bytes);
        if self.is_clogged {
            // Evicting every container would not be enough.
            if let Some(node) = self.node.as_ref().filter(|_| !was_clogged) {
                node.events.emit(EnforcementEvent::Clogged { orphaned: ByteSize(orphaned_bytes) });
            }
            return;
        }
        let ranking = eviction::choose(candidates, used_bytes.saturating_sub(limit_bytes));
        let cause = Cause::Evicted { used_bytes, limit_bytes, orphaned_bytes, ranking: &ranking };
        for victim in ranking.iter().filter(|entry| entry.evicted) {
            let container = containers.iter().find(|it| it.name == victim.candidate.name);
            container.inspect(|container| container.evict(cause, now));
            self.roster.evicted_bytes.fetch_add(victim.candidate.used_bytes, Ordering::Relaxed);
        }
    }

    fn node_gauge_bytes(&self) -> Option<u64> {
        Some(self.node.as_ref()?.gauge.as_ref()?.read().ok()?.used_bytes())
    }
}
