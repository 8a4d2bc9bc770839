//! Two workers under a seeded storm, and then a calm in which all that is owed must be there.
//!
//! All from a data port's connection to the files is production code. The simulation stands in for
//! the network, the disks' threads and the clock, and plays the applications and the master.

mod applications;
mod location;
mod machine;
mod messages;
mod tests;

use std::time::Duration;

use creel_simulation::disk::{self, Outage, TempDir};
use creel_simulation::{Bag, chance, note, pick, pick_weighted, reach};
use creel_wire::celeborn::data::{Head, Header, Mode};
use tokio::sync::oneshot;

use self::applications::SHUFFLES;
use self::location::{Harm, Location, LocationCopy};
use self::machine::Machine;
use self::messages::{Message, Purpose, Reply, Request};
use super::ports::Failure;
use super::replica::Answer;

/// The unit of every timeout.
const DAY: Duration = Duration::from_secs(86_400);
const MAX_LOCATIONS: usize = 6;

struct World {
    machines: [Machine; 2],
    network: Bag<Message>,
    /// The second copies that have been sent, each with the way to answer it.
    forwarded: Vec<Option<oneshot::Sender<Answer>>>,
    locations: Vec<Location>,
    has_ended: [bool; SHUFFLES.len()],
    split_threshold: Option<i64>,
    /// The workers' disks that have ever had a fault.
    troubled: Vec<(usize, usize)>,
    is_calm: bool,
    _scratch: TempDir,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Allocate,
    RetryReservation,
    Push,
    Commit,
    Read,
    Destroy,
    EndShuffle,
    Pause,
    Rush,
    Squeeze,
    CutLinks,
    FailJob,
    ToggleOutage,
    Hang,
    HangSend,
    Damage,
    Crash,
    Park,
}

impl World {
    fn new() -> Self {
        let scratch = disk::scratch();
        let mut machines = [("a", 2), ("b", 1)]
            .map(|(name, disks)| Machine::new(&scratch.path().join(name), disks));
        machines.iter_mut().for_each(Machine::recover);
        Self {
            machines,
            network: Bag::unreliable(),
            forwarded: Vec::new(),
            locations: Vec::new(),
            has_ended: Default::default(),
            split_threshold: chance(20).then_some(300),
            troubled: Vec::new(),
            is_calm: false,
            _scratch: scratch,
        }
    }

    fn take(&mut self, step: Step) {
        let worker = pick_weighted(&[(2, 0), (1, 1)]);
        let disk = fastrand::usize(..self.machines[worker].disks.len());
        note(format_args!("{step:?} (worker {worker}, disk {disk})"));
        let any = |world: &Self, wanted: fn(&Location, &LocationCopy) -> bool| {
            let mut group = fastrand::choice(world.groups(wanted))?;
            fastrand::shuffle(&mut group);
            group.truncate(pick(&[1, 1, MAX_LOCATIONS]));
            Some(group)
        };
        match step {
            Step::Allocate if self.locations.len() < MAX_LOCATIONS => self.allocate(),
            Step::Allocate => {}
            Step::RetryReservation => {
                any(self, |_, copy| !copy.is_reserved).into_iter().for_each(|it| self.reserve(it));
            }
            Step::Push => any(self, takes_pushes).into_iter().for_each(|it| self.push(&it)),
            Step::Commit => {
                any(self, |_, copy| copy.is_reserved).into_iter().for_each(|it| self.commit(it));
            }
            Step::Read => any(self, has_data).into_iter().for_each(|it| self.read(it[0])),
            Step::Destroy => {
                any(self, |_, _| true).into_iter().for_each(|it| self.destroy(it[0].0))
            }
            Step::EndShuffle => {
                self.end_shuffle(fastrand::usize(..SHUFFLES.len()));
                self.heartbeat();
            }
            Step::Pause => self.pass(Duration::from_millis(pick(&[10, 1000]))),
            // The disks fall behind, so that requests overlap.
            Step::Rush => {
                while let Some(message) = self.network.receive() {
                    self.deliver(message);
                    self.collect();
                }
            }
            Step::Squeeze => {
                let worker = &mut self.machines[worker].worker;
                if worker.ballast.take().is_none() {
                    worker.squeeze();
                }
                self.pass(Duration::from_millis(10));
            }
            Step::CutLinks => self.cut_links(),
            Step::FailJob => {
                if let Some(disk) = self.machines[worker].work_badly() {
                    self.trouble(worker, disk, Harm::Passing);
                }
            }
            Step::ToggleOutage => {
                let drive = &mut self.machines[worker].disks[disk];
                if drive.outage.take().is_none() {
                    drive.outage = Some(Outage::of(&drive.path));
                }
                self.trouble(worker, disk, Harm::Passing);
                if chance(50) {
                    self.machines[worker].probe();
                }
            }
            Step::Hang => self.hang(worker, disk),
            Step::HangSend => {
                self.groups(has_data).into_iter().flatten().for_each(|copy| self.read(copy));
                let sender = |it: &Self| {
                    let all = it.machines.iter().enumerate();
                    let mut sending = all.flat_map(|(worker, machine)| {
                        let disks =
                            (0..machine.disks.len()).filter(|disk| machine.is_sending(*disk));
                        disks.map(move |disk| (worker, disk))
                    });
                    sending.next()
                };
                while sender(self).is_none() && self.progress() {}
                let (worker, disk) = sender(self).unwrap_or((worker, disk));
                self.hang(worker, disk);
            }
            // Damage between a chunk's check and its sending is not promised to be found.
            Step::Damage if self.machines[worker].is_sending(disk) => {}
            Step::Damage => {
                self.machines[worker].disks[disk].damage();
                self.trouble(worker, disk, Harm::Lasting);
            }
            Step::Crash => {
                if chance(50) {
                    self.take(Step::Rush);
                    self.machines[worker].tear_a_write();
                }
                self.crash(worker);
            }
            Step::Park => self.park(worker),
        }
    }

    /// Delivers a message or runs a job, unless there is none.
    fn progress(&mut self) -> bool {
        let first = fastrand::usize(..3);
        let has_moved = (first..first + 3).any(|source| match self.machines.get(source % 3) {
            Some(machine) => machine.work(|_| true, |_, job| job()).is_some(),
            None => self.network.receive().map(|message| self.deliver(message)).is_some(),
        });
        self.collect();
        has_moved
    }

    fn deliver(&mut self, message: Message) {
        match message {
            Message::Request { worker, purpose, request } => {
                note(format_args!("  worker {worker} gets {purpose:?}"));
                self.machines[worker].worker.receive(purpose, request);
            }
            Message::Reply(Purpose::Replicate(number), Reply::Pushed(answer)) => {
                note(format_args!("  the reply to Replicate({number}) is {answer:?}"));
                if let Some(waiter) = self.forwarded[number].take() {
                    drop(waiter.send(answer.map_err(|error| Failure::of_replica(&error))));
                    self.settle();
                }
            }
            Message::Reply(purpose, reply) => {
                note(format_args!("  the reply to {purpose:?} arrives"));
                self.hear(purpose, reply);
            }
        }
    }

    /// Puts what the workers have sent on the network.
    fn collect(&mut self) {
        for (number, Machine { worker, .. }) in self.machines.iter_mut().enumerate() {
            for (purpose, reply) in worker.take_replies() {
                if !matches!(reply, Reply::Removed) {
                    self.network.send(Message::Reply(purpose, reply));
                }
            }
            for (frame, waiter) in worker.take_forwarded() {
                let Ok(Some(Head { header: Header::Push(push), .. })) = Head::decode(&frame) else {
                    panic!("a worker sends its peer something other than a push");
                };
                let purpose = Purpose::Replicate(self.forwarded.len());
                self.forwarded.push(Some(waiter));
                let request =
                    Request::Push { application: push.shuffle.application().into(), frame };
                self.network.send(Message::Request { worker: 1 - number, purpose, request });
            }
            if worker.shared.store.ledger.usage().waiting > 0 {
                reach("a push waits for memory");
            }
        }
    }

    fn settle(&mut self) {
        self.machines.iter().for_each(|machine| machine.worker.process.settle());
        self.collect();
    }

    fn pass(&mut self, time: Duration) {
        for machine in &self.machines {
            machine.worker.process.spawn(tokio::time::advance(time));
            machine.worker.process.settle();
        }
        self.settle();
    }

    fn drain(&mut self) {
        while self.progress() {}
    }

    fn cut_links(&mut self) {
        self.machines.iter().for_each(|machine| machine.worker.cut_links());
        self.forwarded.fill_with(|| None);
        self.settle();
    }

    /// Notes a fault of a disk. A copy that another troubled disk turned away may be there too.
    fn trouble(&mut self, worker: usize, disk: usize, harm: Harm) {
        self.troubled.push((worker, disk));
        let troubled = self.troubled.clone();
        self.shake(harm, |copy| copy.worker == worker && troubled.contains(&(worker, copy.disk.0)));
    }

    fn shake(&mut self, harm: Harm, is_hit: impl Fn(&LocationCopy) -> bool) {
        for location in &mut self.locations {
            for copy in 0..location.copies.len() {
                if is_hit(&location.copies[copy]) {
                    location.shake(copy, harm);
                }
            }
        }
    }

    /// Lets timeouts run out while one disk does nothing, and the others keep up.
    fn hang(&mut self, worker: usize, hung: usize) {
        for (number, machine) in self.machines.iter().enumerate() {
            while machine.work(|disk| (number, disk) != (worker, hung), |_, job| job()).is_some() {}
        }
        if self.machines[worker].is_sending(hung) {
            reach("a disk hangs between a check and a send");
        }
        let time = pick(&[1, 3]) * DAY;
        if self.machines[worker].worker.stall(hung, time) {
            reach("a disk hangs");
            self.trouble(worker, hung, Harm::Passing);
        }
        self.pass(time);
    }

    fn crash(&mut self, worker: usize) {
        self.shake(Harm::None, |copy| copy.worker == worker);
        if !self
            .groups(|it, copy| {
                has_data(it, copy) && copy.worker == worker && copy.harm == Harm::None
            })
            .is_empty()
        {
            reach("committed data must outlive a crash");
        }
        self.restart(worker);
    }

    /// Stops in good order, but without waiting for requests, as after its patience has run out.
    fn park(&mut self, number: usize) {
        let machine = &mut self.machines[number];
        machine.worker.upkeep.abort_all();
        for (purpose, task) in machine.worker.requests.drain(..) {
            if matches!(purpose, Purpose::Push(_) | Purpose::Replicate(_) | Purpose::Read(..)) {
                task.abort();
            }
        }
        machine.worker.process.settle();
        let store = machine.worker.shared.store.clone();
        let parking = machine.worker.process.spawn(async move { store.park().await });
        machine.worker.process.settle();
        while !parking.is_finished() {
            let has_worked = machine.work(|_| true, |_, job| job()).is_some();
            assert!(has_worked, "rule 3: parking waits for something that will never happen");
        }
        let is_open = |it: &Location, copy: &LocationCopy| {
            !copy.is_commit_sent && it.batches.iter().any(|batch| batch.is_acknowledged)
        };
        if !self
            .groups(|it, copy| {
                is_open(it, copy) && copy.worker == number && copy.harm == Harm::None
            })
            .is_empty()
        {
            reach("open data must outlive a planned restart");
        }
        self.restart(number);
    }

    fn restart(&mut self, number: usize) {
        self.machines[number].replace_worker();
        self.network.lose(|it| matches!(it, Message::Request { worker, .. } if *worker == number));
        self.cut_links();
        self.machines[number].recover();
        // What a late disk holds is dropped if its shuffle has begun again on another meanwhile.
        for disk in 0..self.machines[number].disks.len() {
            if self.machines[number].disks[disk].outage.is_some() {
                reach("a disk is away at a start");
                self.trouble(number, disk, Harm::Lasting);
            }
        }
    }

    fn calm_down(&mut self) {
        note(format_args!("The faults end"));
        self.network.heal();
        for machine in &mut self.machines {
            machine.worker.ballast = None;
            machine.disks.iter_mut().for_each(|drive| drive.outage = None);
            machine.probe();
        }
        self.settle();
        // For the timeouts, then for the look at late disks, then for the verdict on them.
        for _ in 0..if self.troubled.is_empty() { 1 } else { 2 } {
            self.drain();
            self.pass(DAY);
        }
        self.drain();
        self.is_calm = true;
    }

    fn collect_what_is_owed(&mut self) {
        let is_unharmed = |copy: &LocationCopy| copy.harm == Harm::None && !copy.is_commit_sent;
        for group in
            self.groups(|it, copy| takes_pushes(it, copy) && it.copies.iter().all(is_unharmed))
        {
            self.push(&group);
        }
        self.drain();
        self.groups(|_, copy| copy.is_reserved).into_iter().for_each(|group| self.commit(group));
        self.drain();
        if chance(20) {
            self.crash(0);
        }
        self.groups(has_data).into_iter().flatten().for_each(|copy| self.read(copy));
        self.drain();
    }

    fn clean_up(&mut self) {
        (0..SHUFFLES.len()).for_each(|shuffle| self.end_shuffle(shuffle));
        self.heartbeat();
        self.drain();
        for machine in &self.machines {
            let waiting: Vec<_> = machine.worker.requests.iter().map(|(it, _)| it).collect();
            assert!(waiting.is_empty(), "rule 3: {waiting:?} never got an answer");
            machine.assert_foreign_files_are_intact();
            machine.assert_nothing_is_left();
        }
    }
}

fn takes_pushes(location: &Location, copy: &LocationCopy) -> bool {
    copy.mode == Mode::Primary && location.copies.iter().all(|copy| copy.is_reserved)
}

fn has_data(_: &Location, copy: &LocationCopy) -> bool {
    copy.committed_bytes > Some(0)
}
