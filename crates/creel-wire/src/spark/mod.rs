//! The protocol of Spark's external shuffle service.
