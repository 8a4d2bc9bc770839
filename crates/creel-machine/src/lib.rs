//! What containers and shuffle share: the memory ledger and the disks.
