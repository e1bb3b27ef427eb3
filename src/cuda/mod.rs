//! Typed, owning wrappers over the CUDA driver. The engine stands on them, and they serve without it.
//!
//! Every object keeps its context alive and frees itself. Every call works in that context and
//! leaves the thread's current one as it was. Nothing here synchronises the device.

#![allow(unsafe_code)]

pub(crate) mod array;
pub(crate) mod context;
mod kernel_argument;
pub(crate) mod launch;
pub(crate) mod mapping;
mod pool;
mod sampling;
mod stream;
pub(crate) mod texture;

pub use array::{Array, SparseProperties};
pub(crate) use context::Context;
pub use context::open;
pub use kernel_argument::Textures;
pub use launch::{
    AccessWindow, Attribute, CachePolicy, ClusterScheduling, Launch, SyncDomain, SyncPolicy,
    priority_range, set_sync_policy,
};
pub use mapping::{Mapping, Part, TileMemory};
pub use pool::{
    Allocation, ExportedMemory, Location, MemoryPool, PoolMemory, PoolProperties, PoolUsage,
    SecurityAttributes, Sharing,
};
pub use sampling::{ReadMode, Sampling, View};
pub use stream::HostStream;
pub(crate) use stream::{Event, Stream};
pub use texture::{Resource, TextureObject};

use crate::TextureId;

// SAFETY: a transparent `u32`, which kernels take as `miptail::TextureId`.
unsafe impl cudarc::driver::DeviceRepr for TextureId {}
// SAFETY: all zeroes is an id that names no texture.
unsafe impl cudarc::driver::ValidAsZeroBits for TextureId {}
