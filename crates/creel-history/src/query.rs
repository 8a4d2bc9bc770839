//! What can be asked of the history, and the records that answer.

use std::ops::RangeInclusive;

use creel_model::events::Event;
use creel_model::events::scheduler::SchedulerEvent;
use creel_model::{ApplicationId, ContainerId};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Entry;
use super::story::Id;

pub enum Query {
    About(Id),
    /// In milliseconds since the epoch.
    During(RangeInclusive<u64>),
}

impl Query {
    /// Compares ids as text, since parsing the id of every record would slow a search.
    pub fn matcher(&self) -> impl Fn(Record) -> bool {
        let id = if let Self::About(id) = self { id.to_string() } else { String::new() };
        move |record| match self {
            Self::About(_) => record.ids().any(|it| it == id),
            Self::During(span) => span.contains(&record.at_ms),
        }
    }
}

/// An entry that has not been parsed. Each method parses only what it returns.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub at_ms: u64,
    pub json: &'a str,
}

/// The part of [`Fact::Event`](super::Fact::Event) that holds the event itself.
#[derive(Deserialize)]
pub struct EventData {
    pub data: Event,
}

impl<'a> Record<'a> {
    /// `None` for an entry that this release cannot read.
    pub fn entry(self) -> Option<Entry> {
        serde_json::from_str(self.json).ok()
    }

    /// `None` also for an event that this release does not know.
    pub fn event(self) -> Option<Event> {
        self.event_as().map(|EventData { data }| data)
    }

    /// Only those about an application as a whole. Most records are passed over without parsing.
    pub fn scheduler_event(self) -> Option<SchedulerEvent> {
        let may_be_one =
            self.id(r#""container":""#).is_none() && self.json.contains(r#"{"scheduler":"#);
        match may_be_one.then(|| self.event())?? {
            Event::Scheduler(event) => Some(event),
            _ => None,
        }
    }

    pub fn application(self) -> Option<ApplicationId> {
        self.id(r#""application":""#)?.parse().ok()
    }

    pub fn is_warning(self) -> bool {
        #[derive(Deserialize)]
        struct Flag {
            is_warning: bool,
        }
        self.event_as().is_some_and(|Flag { is_warning }| is_warning)
    }

    pub fn container(self) -> Option<ContainerId> {
        self.id(r#""container":""#)?.parse().ok()
    }

    /// The ids of its application and its container, as text.
    pub fn ids(self) -> impl Iterator<Item = &'a str> {
        [r#""application":""#, r#""container":""#].into_iter().filter_map(move |key| self.id(key))
    }

    /// Indexing reads the ids of every record, so no JSON parser runs here. An entry's ids come
    /// before its fact, which is its first nested value, and no job's text comes before that.
    fn id(self, key: &str) -> Option<&'a str> {
        let fields = self.json.strip_prefix('{')?.split('{').next()?;
        Some(fields.split_once(key)?.1.split_once('"')?.0)
    }

    fn event_as<T: DeserializeOwned>(self) -> Option<T> {
        #[derive(Deserialize)]
        struct Fields<T> {
            event: Option<T>,
        }
        serde_json::from_str::<Fields<T>>(self.json).ok()?.event
    }
}
