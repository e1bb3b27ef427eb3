//! Texture streaming.
#![deny(unsafe_code)]
#![allow(dead_code, unused_imports)]

#[cfg(target_endian = "big")]
compile_error!("miptail runs on little-endian machines only, as CUDA does");

mod bake;
mod error;
mod parallel;
mod source;
mod texture;

pub use bake::{BakeOptions, Compression, bake};
pub use error::{Error, Result};
pub use source::{OpenOptions, Procedural, SourceInfo, StoredLevel, TileSource, open, terrain};
pub use texture::{
    Address, Alpha, Channels, ColorSpace, Encoding, Extent, Filter, Format, Lookup, Region, Sample,
    Sampler, Shape, TextureDesc, TextureId,
};
