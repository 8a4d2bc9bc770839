//! Requests that any master takes, since their senders follow no redirect.

use std::time::Instant;

use creel_wire::celeborn::control::WorkerEvent;
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;
use super::rejection::Rejection;

/// What a worker is told to do, under Celeborn's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Order {
    Immediately,
    Decommission,
    DecommissionThenIdle,
    Graceful,
    Recommission,
}

impl From<Order> for WorkerEvent {
    fn from(order: Order) -> Self {
        match order {
            Order::Immediately => Self::Immediately,
            Order::Decommission => Self::Decommission,
            Order::DecommissionThenIdle => Self::DecommissionThenIdle,
            Order::Graceful => Self::Graceful,
            Order::Recommission => Self::Recommission,
        }
    }
}

/// An operator's request. A worker is named by its address with all four ports, or by its host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Exclude {
        add: Vec<String>,
        remove: Vec<String>,
    },
    /// Without an order, it withdraws the one that is pending.
    Order {
        order: Option<Order>,
        workers: Vec<String>,
    },
    ForgetLost {
        workers: Vec<String>,
    },
    EndApplications {
        applications: Vec<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    RegisterSecret { application: String, secret: String },
    LookUpSecret { application: String },
    Control(Control),
    ListWorkers,
}

/// What was asked for, or the text of a refusal.
pub type Outcome = Result<serde_json::Value, String>;

impl Errand {
    /// Running it twice does no harm.
    pub(super) fn run(&self, cluster: &mut Cluster, now: Instant) -> Outcome {
        let outcome = match self {
            Self::RegisterSecret { application, secret } => {
                cluster.register_secret(application, secret, now).map(Into::into)
            }
            Self::LookUpSecret { application } => (cluster.secret(application).map(Into::into))
                .ok_or_else(|| Rejection::Unregistered(application.clone())),
            Self::Control(control) => cluster.control(control, now).map(Into::into),
            Self::ListWorkers => Ok(serde_json::json!(cluster.status().workers)),
        };
        outcome.map_err(|rejection| rejection.to_string())
    }
}
