//! Java object streams.
