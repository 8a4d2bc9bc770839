//! Hadoop RPC over TCP.
