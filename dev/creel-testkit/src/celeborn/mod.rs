//! Celeborn's stock clients and servers, and creel's shuffle daemons, steered by a test.

mod cluster;
mod driver;
mod java_servers;
mod local_spark;
mod masters;
mod steered;
mod tls;

pub use cluster::{Cluster, start_worker};
pub use driver::{Application, Driver, Shape, Shuffle};
pub use java_servers::{JavaMasters, JavaServer, start_java_worker, start_java_worker_with};
pub use local_spark::{LocalSpark, Outcome, Phase};
pub use masters::Masters;
pub use steered::{ADDRESS_VARIABLES, JavaError, Steered, keep_on_loopback};
pub use tls::Tls;

/// Keys and values, as they stand in `celeborn-defaults.conf`.
pub type Conf<'a> = &'a [(&'a str, &'a str)];

/// What turns authentication on, for servers and clients alike.
pub const AUTHENTICATION: Conf<'static> =
    &[("celeborn.auth.enabled", "true"), ("celeborn.internal.port.enabled", "true")];

/// Where clients and workers find the masters.
#[derive(Clone, Debug)]
pub struct Endpoints {
    pub public: String,
    pub internal: String,
}

impl Endpoints {
    /// Each master has a public and an internal port.
    fn on_loopback(ports: &[[u16; 2]]) -> Self {
        let list = |which: usize| {
            Vec::from_iter(ports.iter().map(|pair| format!("127.0.0.1:{}", pair[which]))).join(",")
        };
        Self { public: list(0), internal: list(1) }
    }

    fn conf(&self) -> [(&str, &str); 2] {
        [
            ("celeborn.master.endpoints", &self.public),
            ("celeborn.master.internal.endpoints", &self.internal),
        ]
    }
}
