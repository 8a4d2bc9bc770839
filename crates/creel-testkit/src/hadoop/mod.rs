//! Hadoop's Java daemons and commands.
