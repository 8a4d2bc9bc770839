//! Drivers, tasks and the master, which do what the stock ones may, at any moment.

use std::sync::Arc;

use bytes::Bytes;
use creel_simulation::{chance, note, pick, pick_weighted, reach};
use creel_wire::celeborn::control::{
    CommitFiles, Destroy, PartitionLocation, Place, ReserveSlots, SplitMode, Status, StorageMask,
    StorageType, WorkerAddress,
};
use creel_wire::celeborn::data::fetch::OpenStream;
use creel_wire::celeborn::data::{
    BatchHeader, Frame, Header, LocationId, Mode, Push, PushReply, ShuffleKey, Split, Target,
};

use super::location::{Batch, Harm, Location, LocationCopy};
use super::messages::{CopyId, Message, Purpose, Reply, Request};
use super::{DAY, World};
use crate::control::WorkerService;

pub const SHUFFLES: [(&str, i32); 3] = [("one", 0), ("one", 1), ("two", 0)];
const STRANGER: &str = "three";
const MAPS: u32 = 4;
/// The one map that has a winning attempt by the time of a commit.
const ENDED_MAP: u32 = 0;
const STREAMED_BYTES: usize = (1 << 20) + 100;
const ONLY_DISK: StorageMask = StorageMask(2);
const ONLY_HDFS: StorageMask = StorageMask(4);

fn key(shuffle: usize) -> ShuffleKey {
    ShuffleKey::new(SHUFFLES[shuffle].0, SHUFFLES[shuffle].1).unwrap()
}

impl World {
    /// Takes slots for a few new locations, and reserves them.
    pub fn allocate(&mut self) {
        let shuffle = pick_weighted(&[(4, 0), (1, 1), (1, 2)]);
        if self.has_ended[shuffle] {
            return;
        }
        let (first, primary) = (self.locations.len(), pick_weighted(&[(3, 0), (1, 1)]));
        let copies = if chance(50) { 2 } else { 1 };
        for partition in (first..).take(pick(&[1, 1, 2, 3])) {
            let copy = |index: usize| {
                let worker = (primary + index) % self.machines.len();
                let disk = fastrand::usize(..self.machines[worker].disks.len());
                LocationCopy {
                    worker,
                    disk: (disk, self.machines[worker].disks[disk].path.clone()),
                    mode: [Mode::Primary, Mode::Replica][index],
                    is_reserved: false,
                    is_commit_sent: false,
                    committed_bytes: None,
                    content: None,
                    harm: if self.troubled.contains(&(worker, disk)) {
                        Harm::Lasting
                    } else {
                        Harm::None
                    },
                }
            };
            self.locations.push(Location {
                shuffle,
                id: LocationId { partition: partition.try_into().unwrap(), epoch: 0 },
                may_stay_in_memory: chance(25),
                copies: (0..copies).map(copy).collect(),
                batches: Vec::new(),
                is_abandoned: false,
            });
        }
        for copy in 0..copies {
            self.reserve((first..self.locations.len()).map(|location| (location, copy)).collect());
        }
    }

    /// The copies that `wanted` allows, in groups that can share a request.
    pub fn groups(&self, wanted: impl Fn(&Location, &LocationCopy) -> bool) -> Vec<Vec<CopyId>> {
        let mut groups = vec![Vec::new(); SHUFFLES.len() * self.machines.len()];
        for (number, location) in self.locations.iter().enumerate() {
            for (index, copy) in location.copies.iter().enumerate() {
                if !location.is_abandoned && wanted(location, copy) {
                    groups[copy.worker * SHUFFLES.len() + location.shuffle].push((number, index));
                }
            }
        }
        groups.retain(|group| !group.is_empty());
        groups
    }

    pub fn reserve(&mut self, copies: Vec<CopyId>) {
        let (worker, shuffle) = self.address_of(copies[0]);
        let is_remote = !self.is_calm && chance(2);
        let describe = |&(location, index): &CopyId| {
            let Location { id, copies, may_stay_in_memory, .. } = &self.locations[location];
            let local = if *may_stay_in_memory { StorageMask::default() } else { ONLY_DISK };
            let place = |copy: &LocationCopy| Place {
                worker: Arc::new(WorkerAddress {
                    host: copy.worker.to_string(),
                    rpc_port: 0,
                    push_port: 0,
                    fetch_port: 0,
                    replicate_port: 0,
                }),
                mount_point: copy.disk.1.to_str().unwrap().into(),
                storage_type: StorageType::Hdd,
                storage_mask: if is_remote { ONLY_HDFS } else { local },
            };
            let (own, peer) = (&copies[index], copies.get(1 - index));
            PartitionLocation { id: *id, mode: own.mode, place: place(own), peer: peer.map(place) }
        };
        let request = ReserveSlots {
            application_id: SHUFFLES[shuffle].0.into(),
            shuffle_id: SHUFFLES[shuffle].1,
            split_threshold: self.split_threshold.unwrap_or(0),
            split_mode: pick(&[SplitMode::Soft, SplitMode::Hard]) as i32,
            range_read_filter: chance(20),
            push_timeout_ms: DAY.as_millis().try_into().unwrap(),
            ..ReserveSlots::default()
        };
        let request = Request::Reserve(Box::new(request), copies.iter().map(describe).collect());
        let purpose = if is_remote { Purpose::ReserveRemote } else { Purpose::Reserve(copies) };
        self.send(worker, purpose, request);
    }

    /// Pushes a batch to each of `copies`, which are first ones.
    pub fn push(&mut self, copies: &[CopyId]) {
        let (worker, shuffle) = self.address_of(copies[0]);
        let (map, is_trespass) = (fastrand::u32(..MAPS), !self.is_calm && chance(3));
        let (mut targets, mut body, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for &(number, _) in copies {
            let location = &mut self.locations[number];
            let sizes = [
                (300, 40),
                (200, 250),
                (150, 12 << 10),
                (25, 17 << 10),
                (15, 33 << 10),
                (1, STREAMED_BYTES),
            ];
            let bytes = batch(map, location.batches.len(), pick_weighted(&sizes));
            targets.push(Target { location: location.id, bytes: bytes.len() });
            body.extend_from_slice(&bytes);
            if !is_trespass {
                numbers.push((number, location.batches.len()));
                location.batches.push(Batch { map, bytes, is_acknowledged: false });
            }
        }
        let merged = targets.len() > 1;
        let push =
            Push { request_id: 0, mode: Mode::Primary, shuffle: key(shuffle), merged, targets };
        let mut frame = Frame::new(Header::Push(push), body).to_bytes();
        if !self.is_calm && chance(3) {
            reach("a task dies within a frame");
            frame.truncate(fastrand::usize(..frame.len()));
        }
        let application = if is_trespass { STRANGER } else { SHUFFLES[shuffle].0 }.into();
        let purpose = if is_trespass { Purpose::Trespass } else { Purpose::Push(numbers) };
        self.send(worker, purpose, Request::Push { application, frame });
    }

    pub fn commit(&mut self, copies: Vec<CopyId>) {
        let (worker, shuffle) = self.address_of(copies[0]);
        copies.iter().for_each(|&(at, copy)| self.locations[at].copies[copy].is_commit_sent = true);
        let [primary_ids, replica_ids] = self.ids_of(&copies);
        let request = CommitFiles {
            application_id: SHUFFLES[shuffle].0.into(),
            shuffle_id: SHUFFLES[shuffle].1,
            primary_ids,
            replica_ids,
            map_attempts: (0..MAPS).map(|map| if map == ENDED_MAP { 0 } else { -1 }).collect(),
            epoch: 0,
        };
        self.send(worker, Purpose::Commit(copies), Request::Commit(request));
    }

    pub fn read(&mut self, (number, copy): CopyId) {
        let ((worker, shuffle), location) =
            (self.address_of((number, copy)), &self.locations[number]);
        let start = fastrand::u32(..MAPS);
        let maps = if chance(70) {
            0..i32::MAX.cast_unsigned()
        } else {
            start..fastrand::u32(start..=MAPS)
        };
        let open = OpenStream {
            shuffle_key: key(shuffle).to_string(),
            file_name: location.id.file_name(location.copies[copy].mode),
            start_map: maps.start.cast_signed(),
            end_map: maps.end.cast_signed(),
            ..OpenStream::default()
        };
        let (application, purpose) = match !self.is_calm && chance(5) {
            true => (STRANGER, Purpose::Trespass),
            false => (SHUFFLES[shuffle].0, Purpose::Read((number, copy), maps)),
        };
        self.send(worker, purpose, Request::Read { application: application.into(), open });
    }

    pub fn destroy(&mut self, location: usize) {
        self.locations[location].is_abandoned = true;
        for copy in 0..self.locations[location].copies.len() {
            let (worker, shuffle) = self.address_of((location, copy));
            let [primary_ids, replica_ids] = self.ids_of(&[(location, copy)]);
            let request =
                Destroy { shuffle_key: key(shuffle).to_string(), primary_ids, replica_ids };
            self.send(worker, Purpose::Remove, Request::Destroy(request));
        }
    }

    pub fn end_shuffle(&mut self, shuffle: usize) {
        self.has_ended[shuffle] = true;
        self.locations.iter_mut().for_each(|it| it.is_abandoned |= it.shuffle == shuffle);
    }

    /// The master answers each worker's report with the shuffles in it that have ended.
    pub fn heartbeat(&mut self) {
        for worker in 0..self.machines.len() {
            let mut keys = self.machines[worker].worker.shared.report().shuffle_keys;
            keys.retain(|it| {
                (0..SHUFFLES.len()).any(|n| self.has_ended[n] && *it == key(n).to_string())
            });
            if !keys.is_empty() {
                self.send(worker, Purpose::Remove, Request::Expire(keys));
            }
        }
    }

    pub fn hear(&mut self, purpose: Purpose, reply: Reply) {
        match (purpose, reply) {
            (Purpose::Reserve(copies), Reply::Reserved(reply)) => {
                note(format_args!("  {:?}", reply.status()));
                for (number, copy) in copies {
                    let is_reserved = &mut self.locations[number].copies[copy].is_reserved;
                    *is_reserved |= reply.status() == Status::Success;
                    if !*is_reserved && !self.locations[number].is_abandoned {
                        reach("a reservation is refused");
                        self.destroy(number);
                    }
                }
            }
            (Purpose::ReserveRemote, Reply::Reserved(reply)) => {
                reach("storage that creel lacks is refused by name");
                assert!(reply.reason.contains("remote storage"), "rule 5: {reply:?}");
            }
            (Purpose::Push(batches), Reply::Pushed(reply)) => {
                self.hear_of_push(
                    &batches,
                    reply.map(|body| PushReply::decode(&body, batches.len()).unwrap()),
                );
            }
            (Purpose::Commit(copies), Reply::Committed(reply)) => {
                note(format_args!(
                    "  {:?}, failed: {:?}",
                    reply.status(),
                    [&reply.failed_primary_ids, &reply.failed_replica_ids]
                ));
                copies.iter().for_each(|&(at, copy)| self.locations[at].check_commit(copy, &reply));
            }
            (Purpose::Read((number, copy), maps), Reply::Read(Ok(chunks))) => {
                self.locations[number].check_read(copy, &maps, chunks);
            }
            (Purpose::Read((number, copy), _), Reply::Read(Err(error))) => {
                let location = &self.locations[number];
                let excuse = if self.is_calm { Harm::Lasting } else { Harm::Passing };
                let is_excused = location.is_abandoned || location.copies[copy].harm >= excuse;
                assert!(is_excused, "rule 2: {} was committed, but: {error}", location.name(copy));
                reach(if error.contains("checksum") {
                    "damage is detected"
                } else {
                    "a read fails"
                });
            }
            (Purpose::Trespass, Reply::Pushed(Err(_)) | Reply::Read(Err(_))) => {
                reach("another application is refused");
            }
            (Purpose::Trespass, _) => panic!("rule 6: another application's request was served"),
            (purpose, _) => unreachable!("{purpose:?} has another kind of reply"),
        }
    }

    fn hear_of_push(&mut self, batches: &[(usize, usize)], reply: Result<PushReply, String>) {
        note(format_args!("  {reply:?}"));
        for (index, &(number, batch)) in batches.iter().enumerate() {
            let location = &mut self.locations[number];
            let is_stored = match &reply {
                Ok(PushReply::Stored | PushReply::Congested(_)) => true,
                Ok(PushReply::Splits(splits)) => splits.get(&index) != Some(&Split::Hard),
                Ok(PushReply::MapEnded) => {
                    assert_eq!(
                        location.batches[batch].map, ENDED_MAP,
                        "rule 1: a live map is told to stop"
                    );
                    false
                }
                Err(error) => {
                    reach(if error.contains("_REPLICA") {
                        "a second copy fails a push"
                    } else {
                        "a push fails"
                    });
                    false
                }
            };
            let must_be_stored = self.is_calm && self.split_threshold.is_none();
            assert!(
                is_stored || !must_be_stored,
                "rule 3: {} refuses a push: {reply:?}",
                location.name(0)
            );
            if is_stored && location.copies.iter().any(|copy| copy.committed_bytes.is_some()) {
                reach("an acknowledgement comes after the commit");
            }
            location.batches[batch].is_acknowledged |= is_stored;
            location.check_acknowledged();
        }
    }

    fn send(&mut self, worker: usize, purpose: Purpose, request: Request) {
        self.network.send(Message::Request { worker, purpose, request });
    }

    /// A copy's worker and shuffle.
    fn address_of(&self, (location, copy): CopyId) -> (usize, usize) {
        (self.locations[location].copies[copy].worker, self.locations[location].shuffle)
    }

    fn ids_of(&self, copies: &[CopyId]) -> [Vec<String>; 2] {
        let mut ids = [Vec::new(), Vec::new()];
        copies.iter().for_each(|&(at, copy)| ids[copy].push(self.locations[at].id.to_string()));
        ids
    }
}

/// Its content is like no other batch's, and has a period that divides no buffer's size.
fn batch(map: u32, number: usize, bytes: usize) -> Bytes {
    let payload_bytes = (bytes - BatchHeader::BYTES).try_into().unwrap();
    let header = BatchHeader { map, attempt: 0, batch: number.try_into().unwrap(), payload_bytes };
    let pattern = &fastrand::u128(..).to_le_bytes()[..13];
    Bytes::from([&header.encode()[..], &pattern.repeat(bytes / 13)].concat()).slice(..bytes)
}
