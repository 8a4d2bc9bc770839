//! The shuffle worker and master, and the node-local shuffle services.
