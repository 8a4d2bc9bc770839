//! The types that a setting's text can be read as.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::time::Duration;

use crate::ByteSize;
use crate::units::{scale, split_number};

pub trait FromSetting: Sized {
    /// Whether empty text is a value, rather than a way to ask for the default.
    const MAY_BE_EMPTY: bool = false;

    /// Reads trimmed text. The error quotes it and says what was expected.
    fn from_setting(text: &str) -> Result<Self, String>;

    /// The value of a key that has no default and was not given.
    fn unset() -> Option<Self> {
        None
    }
}

impl FromSetting for String {
    fn from_setting(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl FromSetting for bool {
    fn from_setting(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| format!("{text:?} is not true or false"))
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl FromSetting for $integer {
            fn from_setting(text: &str) -> Result<Self, String> {
                match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
                    Some(digits) => Self::from_str_radix(digits, 16),
                    None => text.parse(),
                }
                .map_err(|_| {
                    format!("{text:?} is not a whole number from {} to {}", Self::MIN, Self::MAX)
                })
            }
        }
    )*};
}

integers!(u16, u32, u64, usize, i32, i64);

impl FromSetting for f64 {
    fn from_setting(text: &str) -> Result<Self, String> {
        // Java's parser takes the suffix of a float literal, and Hadoop's manual uses it.
        let number = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok();
        number.filter(|n: &f64| n.is_finite()).ok_or_else(|| format!("{text:?} is not a number"))
    }
}

/// A local path, which Hadoop also takes as a `file:` URL.
impl FromSetting for PathBuf {
    fn from_setting(text: &str) -> Result<Self, String> {
        if text.contains("${") {
            return Err(format!("{text:?} refers to a name that is not set"));
        }
        let path = text.strip_prefix("file://").or_else(|| text.strip_prefix("file:"));
        match path {
            Some(path) if path.starts_with('/') => Ok(path.into()),
            None if !text.contains("://") => Ok(text.into()),
            _ => Err(format!("{text:?} is not a path on this machine")),
        }
    }
}

/// A bare number counts bytes.
impl FromSetting for ByteSize {
    fn from_setting(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error: crate::InvalidSize| error.to_string())
    }
}

/// A size in megabytes, for keys in which a bare number counts those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Megabytes(pub u64);

impl FromSetting for Megabytes {
    fn from_setting(text: &str) -> Result<Self, String> {
        let size = ByteSize::parse_with_unit(text, ByteSize::mb(1));
        size.map(|size| Self(size.as_mb())).map_err(|error| error.to_string())
    }
}

/// A bare number counts milliseconds.
impl FromSetting for Duration {
    fn from_setting(text: &str) -> Result<Self, String> {
        duration(text, "ms")
    }
}

/// A duration, for keys in which a bare number counts seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seconds(pub Duration);

impl FromSetting for Seconds {
    fn from_setting(text: &str) -> Result<Self, String> {
        duration(text, "s").map(Self)
    }
}

fn duration(text: &str, bare_unit: &str) -> Result<Duration, String> {
    const SECOND: u64 = 1_000_000;
    let invalid = || format!("{text:?} is not a duration such as 500ms, 30s, 10min or 2h");
    let (number, suffix) = split_number(text);
    let suffix = if suffix.is_empty() { bare_unit } else { suffix };
    let microseconds = match suffix.to_ascii_lowercase().as_str() {
        "us" => 1,
        "ms" => 1000,
        "s" => SECOND,
        "m" | "min" => 60 * SECOND,
        "h" => 3600 * SECOND,
        "d" => 86400 * SECOND,
        _ => return Err(invalid()),
    };
    scale(number, microseconds).map(Duration::from_micros).ok_or_else(invalid)
}

/// `host`, `host:port` or `[v6]:port`. The reader supplies the port that goes without saying.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    /// Ready for `ToSocketAddrs`.
    pub fn or_port(&self, default: u16) -> (String, u16) {
        (self.host.clone(), self.port.unwrap_or(default))
    }
}

impl FromSetting for Address {
    fn from_setting(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not an address such as host or host:8031");
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                (host, Some(port.parse().map_err(|_| invalid())?))
            }
            _ => (text, None),
        };
        let host = host.strip_prefix('[').and_then(|v6| v6.strip_suffix(']')).unwrap_or(host);
        let is_name = host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
        if host.is_empty() || !(is_name || host.parse::<Ipv6Addr>().is_ok()) {
            return Err(invalid());
        }
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]", self.host)?;
        } else {
            f.write_str(&self.host)?;
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl<T: FromSetting> FromSetting for Option<T> {
    fn from_setting(text: &str) -> Result<Self, String> {
        T::from_setting(text).map(Some)
    }

    fn unset() -> Option<Self> {
        Some(None)
    }
}

/// Items between commas or line ends, each trimmed.
impl<T: FromSetting> FromSetting for Vec<T> {
    const MAY_BE_EMPTY: bool = true;

    fn from_setting(text: &str) -> Result<Self, String> {
        let items = text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
        items.map(T::from_setting).collect()
    }

    fn unset() -> Option<Self> {
        Some(Vec::new())
    }
}
