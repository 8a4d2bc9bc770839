/// The numbers of Celeborn's `StatusCode` that a control port sends. Java throws on a number it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Status {
    Success = 0,
    PartialSuccess = 1,
    ShuffleUnregistered = 4,
    ReserveSlotsFailed = 5,
    SlotNotAvailable = 6,
    WorkerShutdown = 25,
    NoAvailableWorkingDir = 26,
    WorkerExcluded = 27,
}
