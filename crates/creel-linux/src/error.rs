use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// Travels inside an [`io::Error`], so that callers can still match on the kind.
#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {path}: {cause}")]
struct PathError {
    operation: String,
    path: PathBuf,
    cause: io::Error,
}

pub(crate) trait Context<T> {
    /// Names what was being done, and to which path.
    fn context(self, operation: impl Display, path: impl AsRef<Path>) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, operation: impl Display, path: impl AsRef<Path>) -> io::Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let (operation, path) = (operation.to_string(), path.as_ref().to_owned());
            io::Error::new(cause.kind(), PathError { operation, path, cause })
        })
    }
}

pub(crate) fn malformed(path: impl AsRef<Path>) -> io::Error {
    let message = format!("cannot understand the contents of {}", path.as_ref().display());
    io::Error::new(io::ErrorKind::InvalidData, message)
}

/// Turns "no such file" into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
