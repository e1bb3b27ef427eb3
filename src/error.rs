//! The one error type. Every variant is plain data, so formatting one never calls the driver.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::texture::{Region, TextureId};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn StdError + Send + Sync>;

/// What failed, where, and with which values.
///
/// The text of each is one complete line, causes included. [`source`](std::error::Error::source) gives
/// the cause itself, for a caller that needs its type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be opened, read or written.
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: Arc<std::io::Error>,
    },
    /// A file is damaged, or uses something that cannot be read.
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
        /// Whether the file was only out of reach, as a server's can be. See [`Error::is_transient`].
        is_transient: bool,
        /// The HTTP status with which its server refused it, if that is the reason.
        status: Option<u16>,
    },
    /// An argument is out of range or contradicts another.
    Invalid(String),
    /// The request is sound, but this backend or device cannot do it.
    Unsupported(String),
    /// There is no driver or device to use.
    NoGpu(String),
    /// A CUDA driver call failed.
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
    UnknownTexture(TextureId),
    /// Part of a texture could not be loaded. Samples there come from a coarser level.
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
    TimedOut(&'static str),
    /// An error from a [`TileSource`](crate::TileSource) written outside this crate.
    Other(Arc<dyn std::error::Error + Send + Sync>),
    /// A call of wgpu failed.
    #[non_exhaustive]
    Graphics {
        /// What wgpu said.
        reason: String,
        /// Whether the device has been lost. The host must then make another, and a streamer on that.
        is_lost: bool,
    },
}

impl Error {
    /// Wraps any error or message, for use in a [`TileSource`](crate::TileSource).
    pub fn other(error: impl Into<Cause>) -> Self {
        Self::Other(error.into().into())
    }

    /// Marks a failure as one that may pass, such as a timeout or a busy server. A streamer tries such a
    /// read again, with backoff, for as long as its tiles are wanted.
    ///
    /// ```
    /// let error = miptail::Error::transient("the tile server answered 503");
    /// assert!(error.is_transient());
    /// assert_eq!(error.to_string(), "the tile server answered 503");
    /// ```
    pub fn transient(error: impl Into<Cause>) -> Self {
        match error.into().downcast::<Self>().map(|own| *own) {
            Ok(Self::File { path, reason, status, .. }) => {
                Self::File { path, reason, is_transient: true, status }
            }
            Ok(own) => Self::other(Transient(own.into())),
            Err(foreign) => Self::other(Transient(foreign)),
        }
    }

    /// Says that a file could not be opened, read or written.
    pub fn io(path: impl AsRef<Path>, cause: io::Error) -> Self {
        Self::Io { path: path.as_ref().into(), cause: cause.into() }
    }

    /// Says that a file is damaged, or uses something that cannot be read. The reason becomes one line,
    /// with its control characters escaped.
    pub fn file(path: impl AsRef<Path>, reason: impl ToString) -> Self {
        // Decoders' messages can span lines and quote the file's own bytes.
        let reason = Printable(&reason.to_string().trim().replace('\n', " ")).to_string();
        Self::File { path: path.as_ref().into(), reason, is_transient: false, status: None }
    }

    /// Whether the failure may pass, so that the same read is worth trying again later.
    ///
    /// That is so if this, or any of its causes, was made by [`transient`](Self::transient), is a time
    /// limit, or is an I/O error of the network or of a busy system, such as a reset connection.
    pub fn is_transient(&self) -> bool {
        let mut causes = std::iter::successors(Some(self as &dyn StdError), |&error| {
            // An I/O error's `source` skips the error that it wraps.
            let wrapped = error.downcast_ref().and_then(io::Error::get_ref);
            wrapped.map(|wrapped| wrapped as _).or_else(|| error.source())
        });
        causes.any(|error| {
            let own = error.downcast_ref();
            matches!(own, Some(Self::TimedOut(_) | Self::File { is_transient: true, .. }))
                || error.is::<Transient>()
                || error.downcast_ref().is_some_and(may_pass)
        })
    }
}

fn may_pass(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    // ENFILE and EMFILE have no kind of their own.
    let is_out_of_descriptors = cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24));
    is_out_of_descriptors
        || matches!(
            error.kind(),
            TimedOut
                | Interrupted
                | WouldBlock
                | ResourceBusy
                | ConnectionReset
                | ConnectionAborted
                | ConnectionRefused
                | NotConnected
                | BrokenPipe
                | HostUnreachable
                | NetworkUnreachable
                | NetworkDown
                | StaleNetworkFileHandle
        )
}

/// Marks its cause as a failure that may pass, and reads the same.
#[derive(Debug)]
struct Transient(Cause);

impl fmt::Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Transient {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Io { cause, .. } => Some(&**cause),
            Self::Load { cause, .. } => Some(&**cause),
            Self::Other(cause) => Some(&**cause),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Io { path, cause } => {
                write!(f, "{}: {cause}", Printable(&path.to_string_lossy()))
            }
            Self::File { path, reason, .. } => {
                write!(f, "{}: {reason}", Printable(&path.to_string_lossy()))
            }
            Self::Invalid(text) | Self::Unsupported(text) => f.write_str(text),
            Self::NoGpu(reason) => write!(f, "no usable GPU: {reason}"),
            Self::Driver { call, code, name } => write!(f, "{call} failed with {name} ({code})"),
            Self::Budget { what, needed, available } => {
                write!(f, "{what} needs {needed} bytes, but the device budget leaves {available}")
            }
            Self::UnknownTexture(id) => write!(
                f,
                "{id} is not in this streamer, or is of the wrong kind (UDIM set or single texture)"
            ),
            Self::Load { texture, name, level, region, cause } => {
                let culprit = culprit(*texture, name, cause);
                write!(f, "{culprit}level {level}, texels {region}: {cause}")
            }
            Self::Graphics { reason, .. } => write!(f, "wgpu failed: {reason}"),
            Self::TimedOut(what) => write!(f, "timed out waiting for {what}"),
            Self::Other(cause) => write!(f, "{cause}"),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_keeps_its_type_and_its_transience_through_every_wrapper() {
        let reset = || io::Error::from(io::ErrorKind::ConnectionReset);
        for error in [Error::io("a.tif", reset()), reset().into()] {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::ConnectionReset));
            assert!(error.is_transient() && Error::from(io::Error::other(error)).is_transient());
        }
        let busy = Error::transient(Error::file("a.tif", "503"));
        assert!(matches!(busy, Error::File { .. }) && busy.is_transient());
        assert!(Error::transient(Error::Invalid("busy".into())).is_transient());
        let missing = Error::io("a.tif", io::ErrorKind::NotFound.into());
        for damage in [Error::file("a.tif", "bad"), Error::other("bad"), missing] {
            assert!(!damage.is_transient());
        }
    }
}
