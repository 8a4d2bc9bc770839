//! Every key that creel honours, by area. `creel check` and the manual are made from these lists.

pub mod aggregation;
pub mod budget;
pub mod containers;
pub mod daemon;
pub mod docker;
pub mod enforcement;
pub mod master;
pub mod node;
pub mod node_local;
pub mod scheduler;
pub mod security;
pub mod shuffle_tls;
pub mod web;
pub mod worker;

use super::Declaration;

/// Each area's title in the manual, with its keys.
pub const AREAS: &[(&str, &[Declaration])] = &[
    ("The daemon", daemon::ALL),
    ("The node and its ResourceManager", node::ALL),
    ("Kerberos and access lists", security::ALL),
    ("Containers", containers::ALL),
    ("Docker", docker::ALL),
    ("Memory and CPU", enforcement::ALL),
    ("The machine's budget", budget::ALL),
    ("HDFS and log aggregation", aggregation::ALL),
    ("Spark's and MapReduce's own shuffle", node_local::ALL),
    ("HTTPS and the web port's login", web::ALL),
    ("Shuffle worker", worker::ALL),
    ("Shuffle master", master::ALL),
    ("TLS for the shuffle", shuffle_tls::ALL),
    ("Embedded scheduler", scheduler::ALL),
];

pub fn all() -> impl Iterator<Item = &'static Declaration> {
    AREAS.iter().flat_map(|(_, declarations)| *declarations)
}

pub fn find(key: &str) -> Option<&'static Declaration> {
    all().find(|declared| declared.key == key).or_else(|| all().find(|d| d.matches(key)))
}

pub fn current_name(key: &str) -> &str {
    all().find(|declared| declared.formerly.contains(&key)).map_or(key, |declared| declared.key)
}
