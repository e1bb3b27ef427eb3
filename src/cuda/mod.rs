//! Typed, owning wrappers over the CUDA driver. The engine stands on them, and they serve without it.
//!
//! Every object keeps its context alive and frees itself. Every call works in that context and
//! leaves the thread's current one as it was. Nothing here synchronises the device.

#![allow(unsafe_code)]

mod array;
mod context;
mod fill;
mod launch;
mod layers;
mod lookups;
mod mapping;
mod memory;
mod module;
mod pool;
mod sampling;
mod stream;
mod tables;
mod texture;
mod transfers;

pub use array::{Array, SparseProperties};
pub(crate) use context::Context;
pub use context::open;
pub(crate) use fill::{PageCopy, PageWriter};
pub use launch::{
    AccessWindow, Attribute, CachePolicy, ClusterScheduling, Launch, SyncDomain, SyncPolicy,
    priority_range, set_sync_policy,
};
pub(crate) use layers::Layers;
pub(crate) use lookups::Lookups;
pub use mapping::{Mapping, Part, TileMemory};
pub(crate) use memory::PinnedMemory;
pub use pool::{
    Allocation, ExportedMemory, Location, MemoryPool, PoolMemory, PoolProperties, PoolUsage,
    SecurityAttributes, Sharing,
};
pub use sampling::{ReadMode, Sampling, View};
pub use stream::HostStream;
pub(crate) use stream::{Event, Stream};
pub use tables::Textures;
pub(crate) use tables::{FrameEnd, ReportRing, Tables};
pub use texture::{Resource, TextureObject};
pub(crate) use transfers::Transfers;

use crate::TextureId;

// SAFETY: a transparent `u32`, which kernels take as `miptail::TextureId`.
unsafe impl cudarc::driver::DeviceRepr for TextureId {}
// SAFETY: all zeroes is an id that names no texture.
unsafe impl cudarc::driver::ValidAsZeroBits for TextureId {}
