//! News for the ResourceManager that is kept until a heartbeat has surely delivered it.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;

use creel_containers::{ApplicationLogs, LogAggregator};
use creel_wire::yarn::resource_tracker::{LogReport, LogUpload};
use parking_lot::Mutex;

/// While the ResourceManager is away, news beyond this is dropped. It only informs.
const MAX_ITEMS: usize = 10_000;

pub(super) struct Outbox<T>(Mutex<VecDeque<T>>);

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Outbox<T> {
    pub(super) fn push(&self, item: T) {
        let mut items = self.0.lock();
        if items.len() < MAX_ITEMS {
            items.push_back(item);
        }
    }

    pub(super) fn pending(&self) -> Vec<T> {
        self.0.lock().iter().cloned().collect()
    }

    /// Drops what an earlier call of `pending` returned.
    pub(super) fn delivered(&self, sent: &[T]) {
        self.0.lock().drain(..sent.len());
    }
}

/// Tells the ResourceManager how each upload of logs ended.
#[derive(Clone, Default)]
pub struct LogReports(pub(super) Arc<Outbox<LogReport>>);

impl LogReports {
    pub fn watch(&self, aggregator: Arc<dyn LogAggregator>) -> Arc<dyn LogAggregator> {
        Arc::new(Watched { aggregator, reports: self.clone() })
    }
}

struct Watched {
    aggregator: Arc<dyn LogAggregator>,
    reports: LogReports,
}

impl LogAggregator for Watched {
    fn aggregate(
        &self,
        logs: ApplicationLogs,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>> {
        let (application, reports) = (logs.application.into(), self.reports.clone());
        let upload = self.aggregator.aggregate(logs);
        Box::pin(async move {
            let uploaded = upload.await;
            let (outcome, diagnostics) = match &uploaded {
                Ok(()) => (LogUpload::Succeeded, String::new()),
                Err(reason) => (LogUpload::Failed, reason.clone()),
            };
            reports.0.push(LogReport { application, outcome: outcome.into(), diagnostics });
            uploaded
        })
    }
}
