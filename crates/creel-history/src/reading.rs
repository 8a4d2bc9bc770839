//! Reads a story from the history, in memory that does not grow with what the story leaves out.
//!
//! A first pass outlines an application's containers, and chooses those to list. A second reads
//! their entries, and a third the warnings from just before each kill.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use creel_model::ContainerId;

use super::outline::Outline;
use super::query::Query;
use super::store::Journals;
use super::story::{ContainerStory, Id, MAX_CONTAINERS, Moment, Omitted, Story};

/// Listed containers keep their samples, events and diagnostics while those fit in this much history.
const MAX_DETAIL_BYTES: usize = 3 << 20;
/// This many containers keep their details whatever their size, since `explain` shows them.
const MIN_DETAILED: usize = super::explanation::MAX_TOLD_IN_FULL;
/// How long before a container's end the machine's other troubles count as related.
const MEANWHILE_MS: u64 = 60_000;
const MAX_MEANWHILE: usize = 10;
/// Only this many of the first kills get a list of the machine's other troubles.
const MAX_KILLS_WITH_MEANWHILE: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Listing {
    InFull,
    Briefly,
}

impl Story {
    /// What the history holds about `id`. Blocks.
    pub fn read(journals: &mut Journals, id: Id) -> Result<Self> {
        let query = Query::About(id);
        let mut omitted = Omitted::default();
        let listed = match id {
            Id::Container(container) => [(container, Listing::InFull)].into(),
            Id::Application(_) => choose(journals, &query, &mut omitted)?,
        };

        let (mut story, mut origin) = (Self::default(), None);
        journals.each(&query, |record| {
            origin.get_or_insert_with(|| crc32fast::hash(record.json.as_bytes()));
            let Some(id) = record.container() else {
                record.scheduler_event().into_iter().for_each(|event| story.heading.add(event));
                return record.entry().iter().for_each(|entry| story.add(entry, &mut omitted));
            };
            if let Some(listing) = listed.get(&id)
                && let Some(entry) = record.entry()
            {
                let container = story.containers.entry(id).or_default();
                container.add(entry);
                if *listing == Listing::Briefly {
                    container.drop_details();
                }
            }
        })?;
        story.is_partial = matches!(id, Id::Container(_));
        story.omitted.extend(origin.filter(|_| !omitted.is_empty()).map(|it| (it, omitted)));
        add_meanwhile(journals, &mut story.containers)?;
        Ok(story)
    }
}

/// Chooses the containers that matter most, and sums up the others in `omitted`.
fn choose(
    journals: &mut Journals,
    query: &Query,
    omitted: &mut Omitted,
) -> Result<BTreeMap<ContainerId, Listing>> {
    let mut outlines: BTreeMap<ContainerId, (Outline, usize)> = BTreeMap::new();
    journals.each(query, |record| {
        if let Some(id) = record.container() {
            let (outline, bytes) = outlines.entry(id).or_default();
            outline.add(record);
            *bytes += record.json.len();
        }
    })?;

    let mut first = BTreeSet::new();
    for (id, (outline, _)) in &outlines {
        first.insert((outline.rank(), *id));
        if first.len() > MAX_CONTAINERS
            && let Some((_, last)) = first.pop_last()
        {
            omitted.add(&outlines[&last].0);
        }
    }
    let mut detail_bytes = 0;
    let list = |(place, (_, id))| {
        detail_bytes += outlines[&id].1;
        let fits = place < MIN_DETAILED || detail_bytes <= MAX_DETAIL_BYTES;
        (id, if fits { Listing::InFull } else { Listing::Briefly })
    };
    Ok(first.into_iter().enumerate().map(list).collect())
}

/// Gives killed containers the last warnings about anything else from just before their end.
fn add_meanwhile(
    journals: &mut Journals,
    containers: &mut BTreeMap<ContainerId, ContainerStory>,
) -> Result<()> {
    let mut kills: Vec<_> =
        containers.iter_mut().filter_map(|(id, it)| Some((it.killed_ms()?, *id, it))).collect();
    kills.sort_by_key(|(end, id, _)| (*end, *id));
    kills.truncate(MAX_KILLS_WITH_MEANWHILE);
    let (Some((first, ..)), Some((last, ..))) = (kills.first(), kills.last()) else {
        return Ok(());
    };
    journals.each(&Query::During(first.saturating_sub(MEANWHILE_MS)..=*last), |record| {
        let precedes = |end: u64| (end.saturating_sub(MEANWHILE_MS)..=end).contains(&record.at_ms);
        if !kills.iter().any(|(end, ..)| precedes(*end)) || !record.is_warning() {
            return;
        }
        let Some(entry) = record.entry() else { return };
        for (end, id, ContainerStory { meanwhile, .. }) in &mut kills {
            if precedes(*end) && entry.container != Some(*id) {
                meanwhile.extend(Moment::of(&entry));
                meanwhile.drain(..meanwhile.len().saturating_sub(MAX_MEANWHILE));
            }
        }
    })
}
