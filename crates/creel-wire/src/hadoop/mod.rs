//! Hadoop's RPC framing, Writables and credentials.
