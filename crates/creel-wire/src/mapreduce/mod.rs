//! MapReduce's shuffle formats.
