//! The private parsers that `creel-fuzz` drives. Not for any other use.

pub use crate::node_local::mapreduce::http::Head as HttpHead;
pub use crate::node_local::spark::registry::{FORMAT as EXECUTOR_FORMAT, Record as ExecutorRecord};
pub use crate::worker::handover::{FORMAT as HANDOVER_FORMAT, HandoverState};

pub mod master_group {
    pub use crate::master::group::log::{FORMAT, Record};
    pub use crate::master::group::messages::Request;
    pub use crate::master::rulebook::Rulebook;
}

pub mod master_journal {
    pub use crate::master::journal::{Change, FORMAT};
}

pub mod spark_encryption {
    pub use crate::node_local::spark::encryption::{
        GcmLayer, SaslLayer, Scheme, SessionKeys, answer_key_exchange,
    };
}

pub mod worker_journal {
    pub use crate::worker::journal::{FORMAT, Fate, Record, replay};
}

pub mod worker_files {
    pub use crate::worker::layout::Chunk;
    pub use crate::worker::parse_folder_name;
}
