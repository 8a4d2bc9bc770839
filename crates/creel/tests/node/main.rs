//! The real daemon's side of YARN's protocols, under a scripted ResourceManager.

mod draining;
mod heartbeats;
mod resizing;
mod tokens;
mod web;

use creel_testkit::scripted as support;
