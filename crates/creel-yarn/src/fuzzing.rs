//! The private parsers that `creel-fuzz` drives. Not for any other use.

pub use crate::aggregation::uploader::{Pieces, join_pieces};
pub use crate::node::keys::journal::FORMAT as KEY_FORMAT;
pub use crate::node::keys::{Change as KeyChange, Keychain};
pub use crate::node::sizing::own_size::{FORMAT as SIZE_FORMAT, OwnSize};
pub use crate::rpc::handshake::{Handshake, Step};
pub use crate::rpc::wrapping::{Wrapper, Wrapping};
pub use crate::security::service_policy::Network;
pub use crate::web::cookie::{CookieSigner, Session as WebSession};
