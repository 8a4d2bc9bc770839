//! One budget of memory for containers and shuffle: overcommit, admission and the pressure ladder.
//!
//! `policy` decides, without I/O. This file runs it on a thread of its own, so that a busy runtime
//! cannot delay an answer to pressure.

mod admission;
mod config;
mod ladder;
mod overcommit;
mod policy;
mod sensors;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use creel_model::events::budget::{BudgetEvent, BudgetMode, Rung};
use creel_model::{Events, Resources};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use tokio::sync::oneshot;

pub use self::admission::Refusal;
pub use self::config::BudgetConfig;
use self::policy::{Decision, Policy, Reading};
use self::sensors::Sensors;
use crate::ledger::Ledger;

const TICK: Duration = Duration::from_millis(100);

/// The containers' side of the machine, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    /// The node's size without overcommit.
    pub own_size: Resources,
    pub granted: Resources,
    pub used_bytes: u64,
    /// Where evictions begin.
    pub limit_bytes: u64,
}

/// What the budget measures and steers, besides the ledger.
pub trait Steered: Send + 'static {
    fn load(&self) -> Load;

    /// Advertises `size`, or the node's own size again.
    fn offer(&self, size: Option<Resources>);
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BudgetStatus {
    pub mode: BudgetMode,
    pub advertised_percent: u32,
    pub rung: Option<Rung>,
    pub queued: usize,
    pub capacity_bytes: u64,
    pub container_bytes: u64,
    pub shuffle_bytes: u64,
}

#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    config: BudgetConfig,
    started: Instant,
    state: Mutex<State>,
    wake: Condvar,
}

struct State {
    policy: Policy,
    reading: Reading,
    next_ticket: u64,
    waiters: HashMap<u64, oneshot::Sender<Result<(), Refusal>>>,
    is_stopped: bool,
}

/// A container's place in the budget. Hold it until the container has ended.
pub struct Ticket {
    budget: Budget,
    number: u64,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.budget.0.state.lock();
        state.policy.admission.release(self.number);
        state.waiters.remove(&self.number);
    }
}

impl Budget {
    /// Containers can queue at once, but none is admitted before [`start`](Self::start).
    pub fn new(config: BudgetConfig) -> Self {
        let state = Mutex::new(State {
            policy: Policy::new(config),
            reading: Reading::default(),
            next_ticket: 0,
            waiters: HashMap::new(),
            is_stopped: false,
        });
        Self(Arc::new(Shared { config, started: Instant::now(), state, wake: Condvar::new() }))
    }

    pub fn start(
        &self,
        node: impl Steered,
        ledger: Option<Ledger>,
        events: Events,
    ) -> io::Result<()> {
        let shared = self.0.clone();
        let builder = thread::Builder::new().name("creel-budget".into());
        builder.spawn(move || shared.run(&node, ledger.as_ref(), &events)).map(drop)
    }

    /// Waits until there is room for a container. Dropping the future leaves the queue.
    pub async fn admit(&self, size: Resources, is_master: bool) -> Result<Ticket, Refusal> {
        let Shared { config, started, state, wake } = &*self.0;
        let (sender, answer) = oneshot::channel();
        let ticket = {
            let mut state = state.lock();
            if state.is_stopped {
                return Err(Refusal::Stopping);
            }
            let number = state.next_ticket;
            state.next_ticket += 1;
            let queued =
                state.policy.admission.request(config, started.elapsed(), number, size, is_master);
            if config.mode == BudgetMode::On {
                queued?;
                state.waiters.insert(number, sender);
            } else {
                let _ = sender.send(Ok(()));
            }
            Ticket { budget: self.clone(), number }
        };
        wake.notify_one();
        answer.await.unwrap_or(Err(Refusal::Stopping)).map(|()| ticket)
    }

    pub fn status(&self) -> BudgetStatus {
        let State { policy, reading, .. } = &*self.0.state.lock();
        BudgetStatus {
            mode: self.0.config.mode,
            advertised_percent: policy.overcommit.percent,
            rung: policy.ladder.rung(),
            queued: policy.admission.length(),
            capacity_bytes: reading.capacity_bytes,
            container_bytes: reading.container_bytes,
            shuffle_bytes: reading.shuffle_bytes,
        }
    }

    /// Ends the thread, and hands back the containers that still wait.
    pub fn shutdown(&self) {
        let mut state = self.0.state.lock();
        state.is_stopped = true;
        state.waiters.clear();
        self.0.wake.notify_one();
    }
}

impl Shared {
    fn run(&self, node: &impl Steered, ledger: Option<&Ledger>, events: &Events) {
        let own_shuffle_bytes = ledger.map_or(0, |ledger| ledger.usage().capacity_bytes as u64);
        let (mut sensors, mut offered) = (Sensors::new(), None);
        loop {
            let shuffle = ledger.map(Ledger::usage);
            let shuffle_bytes = shuffle.map_or(0, |usage| usage.used_bytes + usage.pooled_bytes);
            let reading = sensors.read(node.load(), shuffle_bytes as u64);
            let decision = self.decide(reading, own_shuffle_bytes);
            if self.config.mode == BudgetMode::On {
                if std::mem::replace(&mut offered, decision.offer) != decision.offer {
                    node.offer(decision.offer);
                }
                let capacity = decision.shuffle_capacity_bytes.try_into().unwrap_or(usize::MAX);
                ledger.inspect(|ledger| ledger.set_capacity(capacity));
                decision.log.into_iter().for_each(|event| events.emit(event));
            } else {
                for decision in decision.log.into_iter().map(Box::new) {
                    events.emit(BudgetEvent::Observed { decision });
                }
            }
            let mut state = self.state.lock();
            if state.is_stopped {
                return;
            }
            self.wake.wait_for(&mut state, TICK);
        }
    }

    fn decide(&self, reading: Reading, own_shuffle_bytes: u64) -> Decision {
        let mut state = self.state.lock();
        state.reading = reading;
        let decision = state.policy.handle(self.started.elapsed(), &reading, own_shuffle_bytes);
        for (ticket, answer) in &decision.answers {
            // A waiter that has just left releases its place through its ticket.
            let _ = state.waiters.remove(ticket).map(|waiter| waiter.send(*answer));
        }
        decision
    }
}
