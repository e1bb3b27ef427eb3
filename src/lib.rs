//! Sample textures far larger than the memory you give them, from CUDA kernels, wgpu shaders or Rust.
//!
//! Samples that miss get a coarser colour and become requests. Worker threads decode those tiles, and
//! a [`Streamer`] gives them pages, which it takes back from tiles that nobody reads.
//!
//! ```
//! use std::time::Duration;
//! use miptail::{Config, Cpu, Lookup, Sampler, Streamer};
//!
//! let mut streamer = Streamer::new(Cpu::new(), Config::default().device_budget(16 << 20))?;
//! // Four terabytes of texels. For a file, use `miptail::open("earth.tif")?`.
//! let map = streamer.add(miptail::terrain(1 << 20), Sampler::trilinear())?;
//!
//! for is_loaded in [false, true] {
//!     let frame = streamer.begin_frame()?;
//!     assert_eq!(frame.sample(map, Lookup::level([0.25, 0.75], 0.0)).exact, is_loaded);
//!     frame.finish()?;
//!     // A viewer would not wait, but draw again.
//!     streamer.wait(Duration::from_secs(60))?;
//! }
//! # miptail::Result::<()>::Ok(())
//! ```
//!
//! On a GPU the backend is [`Cuda`], and kernels sample through [`HEADER`]; `examples/minimal` is the
//! whole of such a program. With the feature `wgpu-30`, `Wgpu` does the same for shaders on any GPU.

#![deny(unsafe_code)]

#[cfg(target_endian = "big")]
compile_error!("miptail runs on little-endian machines only, as CUDA does");

mod backend;
mod bake;
mod cache;
#[cfg(feature = "capi")]
mod capi;
mod codec;
pub mod cuda;
mod engine;
mod error;
mod filter;
mod loader;
mod open;
mod parallel;
mod region;
mod residency;
mod source;
mod streamer;
mod texture;

pub use backend::{AnyBackend, Backend, Cpu, Cuda, DeviceReader};
#[cfg(feature = "wgpu-30")]
pub use backend::{Drawing, Wgpu};
pub use bake::{BakeOptions, Compression, bake, bake_file};
pub use cache::{CacheOptions, CacheStats, CachedTexture, TextureCache};
pub use codec::{JpegColor, Predictor, TileCoding};
pub use cudarc;
pub use error::{Error, Result};
pub use open::{UdimMember, is_udim, open, open_udim, udim_files, udim_name};
pub use region::{Crop, PixelType, ReaderOptions, RegionReader};
pub use residency::Counts;
#[cfg(feature = "remote")]
pub use source::Remote;
pub use source::{
    Axis, AxisKind, Bands, ByteSource, Environment, Georeference, InMemory, Metadata, OpenOptions,
    Picture, PixelSize, Prefetched, Procedural, Role, SampleType, SourceInfo, StoredLevel,
    TileSource, Window, terrain,
};
pub use streamer::{
    AnyFrame, Config, Frame, FrameReport, Pinned, Stats, Streamer, Summary, TextureStats, Ticket,
    TicketStatus, Waited,
};
pub use texture::{
    Address, Alpha, Block, Channels, ColorSpace, Derivatives, Encoding, Extent, Filter, Format,
    Hints, Interpolation, Lookup, RayCone, Region, Sample, Sampler, Shape, TextureDesc, TextureId,
    Viewport,
};
#[cfg(feature = "wgpu-30")]
pub use wgpu;

#[cfg(all(doctest, feature = "wgpu-30"))]
#[doc = include_str!("../docs/wgpu.md")]
struct WgpuManual;

macro_rules! device_header {
    ($($part:ident),*) => {
        /// The text of `miptail.cuh`, with all its parts. For NVRTC, put it in front of a kernel's source in
        /// place of the `#include`.
        pub const HEADER: &str = concat!(
            "#ifndef MIPTAIL_CUH\n#define MIPTAIL_CUH\n",
            $(include_str!(concat!("../include/miptail/", stringify!($part), ".cuh")),)*
            "#undef MIPTAIL_FN\n#endif\n"
        );

        #[cfg(test)]
        const HEADER_PARTS: &[&str] = &[$(stringify!($part)),*];
    };
}

device_header!(
    types,
    tables,
    places,
    sparse,
    atlas,
    atlas_volumes,
    sampling,
    windows,
    environment,
    filters,
    cones
);
