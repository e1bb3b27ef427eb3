//! Where a file's bytes come from: memory, local files and servers.

mod bytes;
mod file;
mod place;
#[cfg(feature = "remote")]
mod remote;

pub use bytes::ByteSource;
pub(crate) use bytes::{Input, Reader, unless_interrupted};
pub(crate) use file::{LazyFile, read_at, write_at};
#[cfg(feature = "zarr")]
pub(crate) use place::Part;
pub(crate) use place::Place;
#[cfg(feature = "remote")]
pub use remote::Remote;
