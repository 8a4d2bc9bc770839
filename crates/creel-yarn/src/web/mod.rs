//! The node's log pages and REST routes.
