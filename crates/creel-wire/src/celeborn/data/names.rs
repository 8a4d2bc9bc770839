//! The names of shuffles and partition locations.
//!
//! Names become paths on a worker, so they are parsed once, here, into values that are safe as such.

use std::fmt;
use std::str::FromStr;

/// Leaves room for a shuffle's number within a file name's 255 bytes.
const MAX_APPLICATION_BYTES: usize = 200;
const MAX_NUMBER_DIGITS: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not {expected}")]
pub struct NameError {
    name: String,
    expected: &'static str,
}

impl NameError {
    fn new(name: &str, expected: &'static str) -> Self {
        Self { name: name.chars().take(MAX_APPLICATION_BYTES).collect(), expected }
    }
}

/// One shuffle of one application, written `application-shuffle`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShuffleKey {
    application: Box<str>,
    shuffle: u32,
}

impl ShuffleKey {
    /// Refuses an application id that could not be a single, ordinary file name.
    pub fn new(application: &str, shuffle: i32) -> Result<Self, NameError> {
        let unsafe_name = application.is_empty()
            || application.len() > MAX_APPLICATION_BYTES
            || application.starts_with('.')
            || application.contains(|c: char| c == '/' || c.is_control());
        if unsafe_name {
            let expected = "an application id: 1 to 200 bytes, without a leading dot, slash or control character";
            return Err(NameError::new(application, expected));
        }
        let shuffle = u32::try_from(shuffle)
            .map_err(|_| NameError::new(&shuffle.to_string(), "a shuffle id"))?;
        Ok(Self { application: application.into(), shuffle })
    }

    pub fn application(&self) -> &str {
        &self.application
    }

    pub fn shuffle(&self) -> u32 {
        self.shuffle
    }
}

impl FromStr for ShuffleKey {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (application, shuffle) = text
            .rsplit_once('-')
            .filter(|(_, shuffle)| shuffle.len() <= MAX_NUMBER_DIGITS)
            .and_then(|(application, shuffle)| Some((application, shuffle.parse().ok()?)))
            .ok_or_else(|| NameError::new(text, "a shuffle key"))?;
        Self::new(application, shuffle)
    }
}

impl fmt::Display for ShuffleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.application, self.shuffle)
    }
}

/// Which of a location's two copies is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Primary = 0,
    Replica = 1,
}

impl Mode {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Primary, Self::Replica].get(usize::from(number)).copied()
    }
}

/// One incarnation of a partition, written `partition-epoch`. Each split or revive starts a new epoch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocationId {
    pub partition: u32,
    pub epoch: u32,
}

impl LocationId {
    /// The name that readers ask for.
    pub fn file_name(self, mode: Mode) -> String {
        format!("{self}-{}", mode as u8)
    }

    pub fn from_file_name(name: &str) -> Result<(Self, Mode), NameError> {
        name.rsplit_once('-')
            .and_then(|(id, mode)| Some((id.parse().ok()?, Mode::from_number(mode.parse().ok()?)?)))
            .ok_or_else(|| NameError::new(name, "a partition's file name"))
    }
}

impl FromStr for LocationId {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        text.split_once('-')
            .and_then(|(partition, epoch)| {
                Some(Self { partition: partition.parse().ok()?, epoch: epoch.parse().ok()? })
            })
            .ok_or_else(|| NameError::new(text, "a partition location id"))
    }
}

impl fmt::Display for LocationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.partition, self.epoch)
    }
}
