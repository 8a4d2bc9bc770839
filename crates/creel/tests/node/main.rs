//! The real daemon's side of YARN's protocols, under a scripted ResourceManager.

mod budget;
mod draining;
mod heartbeats;
mod resizing;
#[path = "../support/mod.rs"]
pub mod support;
mod tokens;
mod web;
