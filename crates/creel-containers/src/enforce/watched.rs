//! One container as the enforcer knows it: its limits, its readings and its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use creel_linux::cgroup::{Cgroup, Controller, MemoryAlarm, MemoryUse, Version};
use creel_linux::process::ProcessId;
use creel_model::events::enforcement::{EnforcementEvent, MemoryMode};
use creel_model::settings::keys::enforcement as keys;
use creel_model::{ByteSize, Events, Resources};
use parking_lot::Mutex;

use super::config::EnforcerConfig;
use super::diagnostics::{Case, KillReason};
use super::eviction::Candidate;
use super::grant::{Grant, KillHandler, Outcome, Usage};
use super::history::History;
use super::limits::{CpuPolicy, headroom, kernel_limit};
use super::members::Members;
use super::meter::{self, Meter, Reading};
use crate::ending::Ending;

const MIN_CGROUP_DELAY: Duration = Duration::from_millis(10);
const MIN_PROCESS_TREE_DELAY: Duration = Duration::from_millis(100);

static NEXT_KEY: AtomicU64 = AtomicU64::new(0);

pub(super) struct WatchedContainer {
    /// Names it to the monitor. Unlike its name, this is never used again.
    pub(super) key: u64,
    pub(super) name: String,
    pub(super) cgroup: Cgroup,
    config: Arc<EnforcerConfig>,
    events: Events,
    state: Mutex<State>,
    /// The figures that heartbeats read. This lock is never held over a call to the kernel, which
    /// may wait for the container.
    published: Mutex<Published>,
}

#[derive(Clone, Copy)]
struct Published {
    usage: Usage,
    read_at: Instant,
    size: Resources,
}

struct State {
    grant: Grant,
    history: History,
    watch: Option<Watch>,
    /// Why the container is killed. In observe mode this is only noted, and nothing is killed.
    verdict: Option<Ending>,
    is_only_noted: bool,
    /// The kernel's counts for the container's whole life, as observe mode last saw them.
    excused_oom_kills: u64,
    excused_processes: u64,
    killer: Option<JoinHandle<()>>,
    is_unreadable: bool,
}

struct Watch {
    meter: Meter,
    alarm: Option<MemoryAlarm>,
    members: Members,
}

impl WatchedContainer {
    pub(super) fn new(
        grant: Grant,
        cgroup: Cgroup,
        config: Arc<EnforcerConfig>,
        events: Events,
    ) -> Self {
        let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
        let name = grant.name.clone();
        let history = History::new(Instant::now());
        let size = Resources::new(ByteSize(grant.memory_bytes).as_mb(), grant.vcores);
        let published =
            Mutex::new(Published { usage: history.usage, read_at: Instant::now(), size });
        let state = State {
            grant,
            history,
            watch: None,
            verdict: None,
            is_only_noted: false,
            excused_oom_kills: 0,
            excused_processes: 0,
            killer: None,
            is_unreadable: false,
        };
        Self { key, name, cgroup, config, events, state: Mutex::new(state), published }
    }

    pub(super) fn usage(&self) -> Usage {
        self.published.lock().usage
    }

    /// Falls back on the last reading rather than wait for one that is under way.
    pub(super) fn glance(&self) -> (u64, Duration) {
        let fresh = self.state.try_lock().and_then(|state| state.watch.as_ref()?.meter.glance());
        fresh.unwrap_or_else(|| {
            let Published { usage, read_at, .. } = *self.published.lock();
            // CPU time that stood still between readings would make a busy container look idle.
            let since = read_at.elapsed().mul_f64(usage.cpu_cores);
            (usage.memory_bytes, Duration::from_secs_f64(usage.cpu_seconds) + since)
        })
    }

    pub(super) fn size(&self) -> Resources {
        self.published.lock().size
    }

    pub(super) fn set_size(&self, memory_bytes: u64, vcores: u32) {
        let grant = &mut self.state.lock().grant;
        (grant.memory_bytes, grant.vcores) = (memory_bytes, vcores);
        self.published.lock().size = Resources::new(ByteSize(memory_bytes).as_mb(), vcores);
    }

    pub(super) fn limit_cpu(&self, policy: &CpuPolicy) -> io::Result<()> {
        let vcores = self.size().vcores;
        self.cgroup.set_cpu_weight(vcores)?;
        self.cgroup.set_cpu_cap(policy.container_cap(vcores))
    }

    pub(super) fn limit_memory(&self) -> io::Result<()> {
        let Some(version) = self.cgroup.version(Controller::Memory) else { return Ok(()) };
        let limit = self.held_grant().map(|bytes| kernel_limit(bytes, version));
        match self.cgroup.set_memory_limit(limit) {
            // The container already uses more than its new, lower grant. The next reading will say
            // so.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            other => other?,
        }
        self.cgroup.set_die_together(self.config.mode() != MemoryMode::Observe)
    }

    /// What observe mode only noted is judged anew.
    pub(super) fn follow_mode(&self) -> io::Result<()> {
        let is_watched = {
            let state = &mut *self.state.lock();
            if std::mem::take(&mut state.is_only_noted) {
                state.verdict = None;
            }
            state.watch.is_some()
        };
        self.limit_memory()?;
        if is_watched { self.set_alarm() } else { Ok(()) }
    }

    /// A lone command has neither a limit on processes nor neighbours to share the disks with.
    pub(super) fn limit_processes_and_io(&self) -> io::Result<()> {
        let Some(node) = &self.config.node else { return Ok(()) };
        self.cgroup.set_process_limit(node.processes.container)?;
        self.cgroup.set_io_weight(self.size().vcores)
    }

    pub(super) fn watch(
        &self,
        supervisor: ProcessId,
        kill_handler: Arc<dyn KillHandler>,
    ) -> io::Result<()> {
        let EnforcerConfig { interval, virtual_ratio, .. } = *self.config;
        let meter = Meter::open(&self.cgroup, supervisor, interval, virtual_ratio.is_some())?;
        let members =
            Members { cgroup: self.cgroup.clone(), supervisor: Some(supervisor), kill_handler };
        let mut state = self.state.lock();
        state.history = History::new(Instant::now());
        state.watch = Some(Watch { meter, alarm: None, members });
        Ok(())
    }

    /// Sets the kernel's alarm for the present grant. That takes a while, so it holds no lock.
    pub(super) fn set_alarm(&self) -> io::Result<()> {
        let Some(gauge) = self.cgroup.memory_gauge()? else { return Ok(()) };
        let alarm = gauge.alarm(self.held_grant())?;
        if let Some(watch) = &mut self.state.lock().watch {
            watch.alarm = Some(alarm);
        }
        Ok(())
    }

    pub(super) fn with_alarm(&self, action: impl FnOnce(&MemoryAlarm)) {
        self.state.lock().watch.as_ref().and_then(|watch| watch.alarm.as_ref()).map(action);
    }

    /// Takes a reading and acts on it. Returns how long the next one can wait.
    pub(super) fn examine(&self, now: Instant) -> Duration {
        let mut state = self.state.lock();
        let Some(reading) = self.read(&mut state, now) else { return Duration::MAX };
        let granted = state.grant.memory_bytes;
        self.publish(&state, now);
        if state.verdict.is_some() {
            return Duration::MAX;
        }
        if let Some(cause) = self.overrun(&reading, granted) {
            self.condemn(&mut state, cause, now);
        } else if state.history.listing_is_stale(granted) {
            state.list_processes(false);
        }
        let version = self.cgroup.version(Controller::Memory);
        let is_limit_polled =
            version == Some(Version::V1) && self.config.mode() == MemoryMode::Strict;
        let floor = if version.is_some() { MIN_CGROUP_DELAY } else { MIN_PROCESS_TREE_DELAY };
        state.history.reading_delay(granted, is_limit_polled).max(floor)
    }

    /// The container as a candidate for eviction. `None` if it has not started, or is condemned
    /// already.
    pub(super) fn candidate(&self) -> Option<Candidate> {
        let state = self.state.lock();
        (state.watch.is_some() && state.verdict.is_none()).then(|| Candidate {
            name: self.name.clone(),
            role: state.grant.role,
            used_bytes: state.history.usage.memory_bytes,
            granted_bytes: state.grant.memory_bytes,
            cpu: Duration::from_secs_f64(state.history.usage.cpu_seconds),
        })
    }

    pub(super) fn evict(&self, cause: KillReason<'_>, now: Instant) {
        let mut state = self.state.lock();
        if state.watch.is_some() && state.verdict.is_none() {
            self.condemn(&mut state, cause, now);
        }
    }

    pub(super) fn members(&self) -> Members {
        match &self.state.lock().watch {
            Some(watch) => watch.members.clone(),
            None => Members::unsupervised(self.cgroup.clone()),
        }
    }

    /// Takes the last reading and stops watching. A new verdict can now come only from what the
    /// kernel did.
    pub(super) fn close(&self) -> Outcome {
        let now = Instant::now();
        let mut state = self.state.lock();
        if let Some(reading) = self.read(&mut state, now) {
            self.judge_refusals(&mut state, &reading, now);
        }
        self.read_stalls(&mut state);
        self.publish(&state, now);
        state.watch = None;
        let verdict = state.verdict.clone().filter(|_| !state.is_only_noted);
        let (usage, killer) = (state.history.usage, state.killer.take());
        drop(state);
        if let Some(killer) = killer {
            let _ = killer.join();
        }
        Outcome { verdict, usage, survivors: Vec::new() }
    }

    pub(super) fn report_trouble(&self, problem: impl fmt::Display) {
        let (container, problem) = (self.name.clone(), problem.to_string());
        self.events.emit(EnforcementEvent::Trouble { container, problem });
    }

    fn publish(&self, state: &State, now: Instant) {
        let mut published = self.published.lock();
        published.usage = state.history.usage;
        published.read_at = now;
    }

    /// The grant, if passing it is fatal.
    fn held_grant(&self) -> Option<u64> {
        (self.config.mode() == MemoryMode::Strict).then(|| self.state.lock().grant.memory_bytes)
    }

    /// Takes a reading, and adds it to the history.
    fn read(&self, state: &mut State, now: Instant) -> Option<Reading> {
        let reading = state.watch.as_mut()?.meter.read(state.grant.memory_bytes, now);
        let was_unreadable = std::mem::replace(&mut state.is_unreadable, reading.is_err());
        if let (Err(error), false) = (&reading, was_unreadable) {
            self.report_trouble(format_args!("its use cannot be measured: {error}"));
        }
        if state.history.claim_stall_reading(now) {
            self.read_stalls(state);
        }
        let mut reading = reading.ok()?;
        if self.config.mode() == MemoryMode::Observe {
            (state.excused_oom_kills, state.excused_processes) =
                (reading.oom_kills, reading.processes.peak);
        } else if reading.processes.peak <= state.excused_processes {
            reading.processes.peak = reading.processes.current;
        }
        // The kernel's kill is judged before the reading is kept, which shows only the remains.
        self.judge_kernel_kill(state, &reading, now);
        state.history.record(&reading, state.grant.memory_bytes, now);
        Some(reading)
    }

    fn read_stalls(&self, state: &mut State) {
        let stalls = &mut state.history.usage.stalls;
        *stalls = self.cgroup.stalls().unwrap_or(*stalls);
    }

    fn overrun(&self, reading: &Reading, granted_bytes: u64) -> Option<KillReason<'static>> {
        if self.config.mode() != MemoryMode::Elastic && reading.physical.exceeds(granted_bytes) {
            return Some(KillReason::OverGrant);
        }
        let cause = self.too_many_processes(reading);
        if let Some(cause) = cause.or_else(|| self.too_many_sockets(reading, granted_bytes)) {
            return Some(cause);
        }
        #[expect(clippy::cast_possible_truncation, reason = "a fraction of a byte")]
        let limit_bytes = (granted_bytes as f64 * self.config.virtual_ratio?) as u64;
        let exceeded = reading.address_space.exceeds(limit_bytes);
        exceeded.then_some(KillReason::OverAddressSpace { limit_bytes })
    }

    fn too_many_processes(&self, reading: &Reading) -> Option<KillReason<'static>> {
        let (count, limit) =
            (reading.processes.peak, self.config.node.as_ref()?.processes.container);
        (count >= limit).then_some(KillReason::OverProcesses { count, limit })
    }

    /// The kernel only slows a container whose socket buffers fill its limit, and never ends it.
    fn too_many_sockets(
        &self,
        reading: &Reading,
        granted_bytes: u64,
    ) -> Option<KillReason<'static>> {
        let socket_bytes = reading.memory.socket_bytes;
        // A healthy container close to its grant must not die of the few buffers that it needs.
        let is_over_grant = socket_bytes > headroom(granted_bytes)
            && reading.memory.used_bytes() + socket_bytes > granted_bytes;
        if is_over_grant && self.config.mode() != MemoryMode::Elastic {
            return Some(KillReason::SocketsOverGrant);
        }
        let limit_bytes = self.config.node.as_ref()?.socket_limit_bytes;
        (socket_bytes > limit_bytes).then_some(KillReason::SocketsOverMachine { limit_bytes })
    }

    /// Many programs end at once when they are refused a thread, before any reading sees the count.
    fn judge_refusals(&self, state: &mut State, reading: &Reading, now: Instant) {
        let Some(node) = self.config.node.as_ref().filter(|_| state.verdict.is_none()) else {
            return;
        };
        if let Some(cause) = self.too_many_processes(reading) {
            self.condemn(state, cause, now);
        } else if let Some(refusals @ 1..) = self.cgroup.refused_processes() {
            self.report_trouble(format_args!(
                "the kernel refused it a process or thread {refusals} times; the limits are {} ({}) \
                 and, for all containers, {} ({})",
                node.processes.container,
                keys::MAX_PROCESSES.key(),
                node.processes.node,
                keys::NODE_MAX_PROCESSES.key(),
            ));
        }
    }

    fn judge_kernel_kill(&self, state: &mut State, reading: &Reading, now: Instant) {
        let mode = self.config.mode();
        if reading.oom_kills <= state.excused_oom_kills
            || state.verdict.is_some()
            || mode == MemoryMode::Observe
        {
            return;
        }
        let granted = state.grant.memory_bytes;
        let held = |memory: MemoryUse| memory.used_bytes() + memory.kernel_bytes;
        if held(reading.memory) > held(state.history.usage.breakdown) {
            // The victim still holds its memory.
            state.history.record(reading, granted, now);
        }
        if mode == MemoryMode::Strict && state.watch.as_mut().is_some_and(Watch::ran_out_itself) {
            let peak = &mut state.history.usage.peak_memory_bytes;
            *peak = granted.max(*peak);
            self.condemn(state, KillReason::KernelAtGrant, now);
        } else {
            self.condemn(state, KillReason::KernelAbove, now);
        }
    }

    fn condemn(&self, state: &mut State, cause: KillReason<'_>, now: Instant) {
        let mode = self.config.mode();
        // A reload may have changed the mode since the reading was judged.
        let is_overrun = matches!(cause, KillReason::OverGrant | KillReason::SocketsOverGrant);
        if is_overrun && mode == MemoryMode::Elastic {
            return;
        }
        state.list_processes(matches!(cause, KillReason::OverAddressSpace { .. }));
        let is_lone_command = self.config.node.is_none();
        let case = Case { grant: &state.grant, history: &state.history, is_lone_command, now };
        let verdict = case.verdict(cause);
        let (container, Ending { exit_status, diagnostics, .. }) =
            (self.name.clone(), verdict.clone());
        state.verdict = Some(verdict.clone());
        state.is_only_noted = mode == MemoryMode::Observe;
        if state.is_only_noted {
            let event = EnforcementEvent::WouldHaveKilled { container, exit_status, diagnostics };
            return self.events.emit(event);
        }
        let Some(members) = state.watch.as_ref().map(|watch| watch.members.clone()) else { return };
        members.kill_handler.before_kill(&verdict);
        let (fallback, events) = (members.clone(), self.events.clone());
        // Killing thousands of processes takes a while, and the other containers must not wait.
        let killer = thread::Builder::new().name("creel-kill".into()).spawn(move || {
            if let Err(error) = members.kill() {
                events.emit(EnforcementEvent::Trouble { container, problem: error.to_string() });
            }
        });
        state.killer = killer.inspect_err(|_| drop(fallback.kill_round())).ok();
        let container = self.name.clone();
        self.events.emit(EnforcementEvent::Killed { container, exit_status, diagnostics });
    }
}

impl State {
    fn list_processes(&mut self, by_address_space: bool) {
        let Some(watch) = &self.watch else { return };
        let largest = meter::largest(&watch.members.list(), by_address_space);
        if by_address_space {
            self.history.largest = largest;
        } else {
            self.history.list(largest);
        }
    }
}

impl Watch {
    fn ran_out_itself(&mut self) -> bool {
        let heard = self.alarm.as_mut().and_then(MemoryAlarm::ran_out_itself);
        heard.or_else(|| self.meter.memory.as_ref()?.reached_own_limit().ok()).unwrap_or(false)
    }
}
