//! The one error type. Every variant is plain data, so formatting one never calls the driver.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::texture::{Region, TextureId};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed, where, and with which values. The text of each is one complete line.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be opened, read or written.
    #[error("{}: {cause}", Printable(&path.to_string_lossy()))]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: Arc<std::io::Error>,
    },
    /// A file is damaged, or uses something that cannot be read.
    #[error("{}: {reason}", Printable(&path.to_string_lossy()))]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// An argument is out of range or contradicts another.
    #[error("{0}")]
    Invalid(String),
    /// The request is sound, but this backend or device cannot do it.
    #[error("{0}")]
    Unsupported(String),
    /// There is no CUDA driver or device to use.
    #[error("no usable GPU: {0}")]
    NoGpu(String),
    /// A CUDA driver call failed.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Driver {
        /// The driver function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The driver's name for that result.
        name: String,
    },
    /// Something does not fit in the device budget.
    #[error("{what} needs {needed} bytes, but the device budget leaves {available}")]
    #[non_exhaustive]
    Budget {
        /// What was asked for.
        what: String,
        /// The least that it takes.
        needed: u64,
        /// The bytes that it could have had.
        available: u64,
    },
    /// The texture was removed or never added, or is of the wrong kind: a UDIM set or a single texture.
    #[error("{0} is not in this streamer, or is of the wrong kind (UDIM set or single texture)")]
    UnknownTexture(TextureId),
    /// Part of a texture could not be loaded. Samples there come from a coarser level.
    #[error("{}level {level}, texels {region}: {cause}", culprit(*texture, name, cause))]
    #[non_exhaustive]
    Load {
        /// The texture.
        texture: TextureId,
        /// Its name, or nothing.
        name: String,
        /// The level that was being read.
        level: u32,
        /// The texels that were being read.
        region: Region,
        /// What the source or the backend said.
        cause: Box<Error>,
    },
    /// A time limit passed.
    #[error("timed out waiting for {0}")]
    TimedOut(&'static str),
    /// An error from a [`TileSource`](crate::TileSource) written outside this crate.
    #[error("{0}")]
    Other(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps any error or message, for use in a [`TileSource`](crate::TileSource).
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into().into())
    }

    /// Whether the failure may pass, so that the same read is worth trying again later.
    pub fn is_transient(&self) -> bool {
        use std::io::ErrorKind::*;
        let may_pass = |error: &std::io::Error| matches!(error.kind(), TimedOut | ConnectionReset);
        match self {
            Self::TimedOut(_) => true,
            Self::Io { cause, .. } => may_pass(cause),
            Self::Other(error) => error.downcast_ref().is_some_and(may_pass),
            _ => false,
        }
    }

    pub(crate) fn io(path: &Path, cause: std::io::Error) -> Self {
        Self::Io { path: path.into(), cause: cause.into() }
    }

    pub(crate) fn file(path: &Path, reason: impl ToString) -> Self {
        // Decoders' messages can span lines and quote the file's own bytes.
        let reason = reason.to_string().trim().replace('\n', " ");
        Self::File { path: path.into(), reason: Printable(&reason).to_string() }
    }
}

/// Names the texture of a failed load, unless the cause names its file.
fn culprit(texture: TextureId, name: &str, cause: &Error) -> String {
    match cause {
        Error::Io { .. } | Error::File { .. } => String::new(),
        _ if name.is_empty() => format!("{texture}, "),
        _ => format!("{}, ", Printable(name)),
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}

/// Text from outside, with whatever a terminal would obey, or show in another order, escaped.
pub(crate) struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                true => write!(f, "{}", c.escape_default()),
                false => write!(f, "{c}"),
            }
        })
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
