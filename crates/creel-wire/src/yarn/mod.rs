//! YARN's records, tokens and node protocols.
