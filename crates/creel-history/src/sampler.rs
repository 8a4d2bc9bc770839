//! Chooses which readings are kept.

use std::collections::{BTreeMap, VecDeque};

use creel_containers::ContainerStatus;
use creel_model::{ContainerId, Heap, Stalls};
use serde::{Deserialize, Serialize};

use super::Fact;

/// The gap between a container's samples is its age divided by this. A day so takes about 300.
const AGE_PER_GAP: u64 = 40;
const SAMPLES_PER_ENTRY: usize = 20;
const LOAD_GAP_MS: u64 = 5000;
const MAX_LOADS: usize = 720;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub at_ms: u64,
    /// The highest reading since the sample before, so that thinning hides no spike.
    pub memory_bytes: u64,
    pub cpu_cores: f64,
    /// Since the container started.
    pub throttled_seconds: f64,
    /// Since the container started.
    #[serde(skip_serializing_if = "Stalls::is_negligible")]
    pub stalls: Stalls,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heap: Option<Heap>,
}

impl Sample {
    /// One sample in place of several consecutive ones. `samples` must not be empty.
    pub(super) fn merged(samples: &[Self]) -> Self {
        let highest = samples.iter().map(|sample| sample.memory_bytes).fold(0, u64::max);
        let heap = samples.iter().filter_map(|sample| sample.heap).reduce(Heap::highest);
        Self { memory_bytes: highest, heap, ..samples[samples.len() - 1] }
    }
}

/// All the containers of the machine at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub at_ms: u64,
    pub containers: usize,
    pub advertised_bytes: u64,
    pub granted_bytes: u64,
    pub used_bytes: u64,
    pub cpu_cores: f64,
}

#[derive(Default)]
pub struct Sampler {
    tracks: BTreeMap<ContainerId, Track>,
    loads: VecDeque<Load>,
    latest: Option<Load>,
}

#[derive(Default)]
struct Track {
    due_ms: u64,
    /// The readings since the last sample, merged.
    skipped: Option<Sample>,
    unwritten: Vec<Sample>,
    /// The machine when the container last held about its most. A later reading may show only remains.
    load: Option<Load>,
    last_bytes: u64,
    has_stopped: bool,
}

impl Sampler {
    /// Returns the batches of samples that are ready to be written.
    pub(super) fn take(
        &mut self,
        load: Load,
        running: &[ContainerStatus],
    ) -> Vec<(ContainerId, Vec<Sample>)> {
        let at_ms = load.at_ms;
        self.latest = Some(load);
        if self.loads.back().is_none_or(|last| at_ms.abs_diff(last.at_ms) >= LOAD_GAP_MS) {
            self.loads.push_back(load);
            self.loads.drain(..self.loads.len().saturating_sub(MAX_LOADS));
        }
        let mut ready = Vec::new();
        let mut earlier = std::mem::take(&mut self.tracks);
        for ContainerStatus { id, usage, heap, started_ms, .. } in running {
            let mut track = earlier.remove(id).unwrap_or_default();
            let sample = Sample {
                at_ms,
                memory_bytes: usage.memory_bytes,
                cpu_cores: (usage.cpu_cores * 100.0).round() / 100.0,
                throttled_seconds: (usage.throttled_seconds * 10.0).round() / 10.0,
                stalls: usage.stalls,
                heap: *heap,
            };
            if usage.memory_bytes >= track.last_bytes / 2 {
                (track.load, track.last_bytes) = (Some(load), usage.memory_bytes);
            }
            track.offer(sample, started_ms.unwrap_or(at_ms));
            if track.unwritten.len() >= SAMPLES_PER_ENTRY {
                ready.push((*id, std::mem::take(&mut track.unwritten)));
            }
            self.tracks.insert(*id, track);
        }
        ready.extend(unwritten(&mut earlier));
        // A container stops running a moment before its end is recorded.
        earlier.retain(|_, it| !std::mem::replace(&mut it.has_stopped, true));
        self.tracks.extend(earlier);
        ready
    }

    /// The container's unwritten samples and the machine's load, to be stored beside its end.
    pub(super) fn finish(&mut self, container: ContainerId) -> Vec<Fact> {
        let track = self.tracks.remove(&container);
        let load = track.as_ref().and_then(|it| it.load).or(self.latest);
        let samples =
            track.map(|it| Fact::Samples(it.unwritten.into_iter().chain(it.skipped).collect()));
        samples.into_iter().chain(load.map(Fact::Load)).collect()
    }

    pub(super) fn drain(&mut self) -> Vec<(ContainerId, Vec<Sample>)> {
        unwritten(&mut self.tracks).collect()
    }

    pub(super) fn recent_load(&self) -> Vec<Load> {
        let newer = self.latest.filter(|latest| self.loads.back() != Some(latest));
        self.loads.iter().copied().chain(newer).collect()
    }
}

fn unwritten(
    tracks: &mut BTreeMap<ContainerId, Track>,
) -> impl Iterator<Item = (ContainerId, Vec<Sample>)> {
    let batches = tracks.iter_mut().map(|(id, track)| (*id, std::mem::take(&mut track.unwritten)));
    batches.filter(|(_, samples)| !samples.is_empty())
}

impl Track {
    fn offer(&mut self, reading: Sample, started_ms: u64) {
        let merged = self.skipped.map_or(reading, |earlier| Sample::merged(&[earlier, reading]));
        self.skipped = Some(merged);
        if reading.at_ms >= self.due_ms {
            self.due_ms = reading.at_ms + reading.at_ms.saturating_sub(started_ms) / AGE_PER_GAP;
            self.unwritten.extend(self.skipped.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_readings_thins_to_a_few_hundred_and_keeps_its_spike() {
        let mut track = Track::default();
        for second in 0..86_400 {
            let memory_bytes = if second == 50_001 { 900 } else { 100 };
            track.offer(Sample { at_ms: second * 1000, memory_bytes, ..Sample::default() }, 0);
        }
        assert!((200..400).contains(&track.unwritten.len()), "{}", track.unwritten.len());
        assert_eq!(track.unwritten.iter().map(|sample| sample.memory_bytes).max(), Some(900));
    }
}
