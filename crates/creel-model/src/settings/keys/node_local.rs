//! Keys of the shuffle services that serve a job's own files.

use crate::settings::{Megabytes, Seconds, settings};

settings! {
    /// The Java class that a service's name stands for, where the name does not tell. creel has
    /// its own `YarnShuffleService` and `ShuffleHandler`.
    SERVICE_CLASS: Option<String> = "yarn.nodemanager.aux-services.*.class";
    /// The port of one named service, for a node that runs several of a kind.
    SERVICE_PORT: Option<u16> = "creel.aux-services.*.port";
    /// Where Spark's external shuffle service listens.
    SPARK_PORT: u16 = "spark.shuffle.service.port", default "7337";
    /// Whether every client of Spark's service must authenticate. A job that brings a secret
    /// always must.
    SPARK_AUTHENTICATE: bool = "spark.authenticate", default "false";
    /// Where MapReduce's shuffle service listens.
    MAPREDUCE_PORT: u16 = "mapreduce.shuffle.port", default "13562";
    /// Whether reducers' connections stay open between requests even if they do not ask.
    MAPREDUCE_KEEP_ALIVE: bool = "mapreduce.shuffle.connection-keep-alive.enable", default "false";
    /// How long such a connection may be idle.
    MAPREDUCE_KEEP_ALIVE_TIME: Seconds = "mapreduce.shuffle.connection-keep-alive.timeout",
        default "5";
    /// The memory for the indexes of map outputs.
    MAPREDUCE_INDEX_CACHE: Megabytes = "mapreduce.reduce.shuffle.indexcache.mb", default "10",
        formerly "mapreduce.tasktracker.indexcache.mb";
}
