//! Celeborn's stock client and servers, steered by a test.

mod driver;
mod steered;

pub use driver::{Application, Driver, Shape, Shuffle};
pub use steered::{JavaError, Steered};
