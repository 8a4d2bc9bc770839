//! The private parsers that `creel-fuzz` drives. Not for any other use.

pub use crate::handover::FORMAT as SOCKETS_FORMAT;
pub use crate::listeners::FORMAT as PORTS_FORMAT;
pub use crate::node::drain::FORMAT as DRAIN_FORMAT;
pub use crate::node::switches::{FORMAT as SWITCHES_FORMAT, Switches};
