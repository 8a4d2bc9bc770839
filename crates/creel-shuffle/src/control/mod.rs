//! Celeborn's control RPC over TCP.
