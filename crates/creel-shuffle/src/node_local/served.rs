//! What a service has sent for one application.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use creel_model::events::worker::WorkerEvent;
use creel_model::{ApplicationId, Events};

/// Announces its total when the application and its last transfer have ended.
pub struct Served {
    application: ApplicationId,
    bytes: AtomicU64,
    events: Events,
}

impl Served {
    pub fn new(application: ApplicationId, events: &Events) -> Arc<Self> {
        Arc::new(Self { application, bytes: AtomicU64::new(0), events: events.clone() })
    }

    pub fn add(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let (application, bytes) = (self.application, *self.bytes.get_mut());
        if bytes > 0 {
            self.events.emit(WorkerEvent::ServedLocally { application, bytes });
        }
    }
}
