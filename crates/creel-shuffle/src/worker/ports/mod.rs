//! The push, replicate and fetch ports.
//!
//! `connection` reads each request and hands it to `push`, `fetch`, or for Flink to `regions` and
//! `credit_streams`. They reply through the connection's `outbox`, and chunks straight through its
//! `writer`.

mod connection;
mod credit_streams;
mod duplex;
mod fetch;
mod outbox;
mod push;
mod refusal;
mod regions;
#[cfg(test)]
pub mod simulated;
mod streams;
mod tally;
mod writer;

use std::sync::Arc;

use creel_net::{FrameBudget, Incoming, Parked, READ_AHEAD_BYTES, Server};
use serde::{Deserialize, Serialize};

pub use streams::{SavedStream, Streams};
pub use tally::Failure;
pub use writer::SEND_TIMEOUT;

use super::WorkerContext;

/// Memory outside the ledger for long headers and requests. Each port has its own, or waiting
/// pushes could keep out the second copies that they wait for.
const FRAME_BUDGET_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortKind {
    Push,
    Replicate,
    Fetch,
}

struct Port {
    shared: Arc<WorkerContext>,
    kind: PortKind,
    budget: FrameBudget,
}

impl Port {
    fn new(shared: &Arc<WorkerContext>, kind: PortKind) -> Arc<Self> {
        let budget = FrameBudget::new(READ_AHEAD_BYTES, FRAME_BUDGET_BYTES, FRAME_BUDGET_BYTES);
        Arc::new(Self { shared: shared.clone(), kind, budget })
    }
}

/// Serves `incoming`, and continues the `adopted` connections of the process before this one.
pub fn open(
    shared: &Arc<WorkerContext>,
    kind: PortKind,
    incoming: Incoming,
    adopted: Vec<Parked>,
) -> Server {
    let incoming = incoming.counting_buffers_in(&shared.store.ledger.encryption_gauge());
    Server::start(incoming, shared.connections.clone(), Port::new(shared, kind), adopted)
}
