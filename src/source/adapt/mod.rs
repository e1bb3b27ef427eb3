//! Sources made of another: decoded from blocks, converted in colour, turned upright, cut into the faces of a
//! cube or to one layer, or only relabelled.
//!
//! Each must implement every method of `TileSource`, or a default would hide the inner source's. A lint
//! holds them to that.

/// Implements the methods that an adapter passes on to a field as they are. An adapter that changes texels
/// says `no_coding`, since it cannot let a GPU decode the inner source's tiles.
macro_rules! pass_on {
    ($inner:tt: $($method:ident),*) => {
        $(pass_on!(@$method $inner);)*

        fn advise(&self, hints: crate::Hints) {
            self.$inner.advise(hints);
        }

        fn release(&self) {
            self.$inner.release();
        }
    };
    (@bands $inner:tt) => {
        fn bands(&self) -> Option<crate::Bands> {
            self.$inner.bands()
        }
    };
    (@read_bands $inner:tt) => {
        fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
            self.$inner.read_bands(level, region, out)
        }
    };
    (@prefetch $inner:tt) => {
        fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<crate::Prefetched> {
            self.$inner.prefetch(level, tiles)
        }
    };
    (@read_coded $inner:tt) => {
        fn read_coded(&self, level: u32, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<std::ops::Range<usize>>>> {
            self.$inner.read_coded(level, tiles, out)
        }
    };
    (@no_coding $inner:tt) => {
        fn coding(&self, _: u32) -> Option<crate::TileCoding> {
            None
        }

        fn read_coded(&self, _: u32, _: &[Region], _: &mut [u8]) -> Result<Option<Vec<std::ops::Range<usize>>>> {
            Ok(None)
        }
    };
}

mod blocks;
mod color;
mod cube;
mod layer;
mod rearranged;
mod upright;

use std::sync::Arc;

pub(crate) use blocks::decompressed;
pub(super) use color::{linearised, remultiplied, through_profile};
pub(super) use cube::Faces;
pub(super) use layer::one_layer;
pub(super) use upright::upright;

use super::{Metadata, SourceInfo, TileSource};
use crate::{Region, Result, TileCoding};

pub(crate) struct Relabelled(pub Arc<dyn TileSource>, pub Metadata);

#[deny(clippy::missing_trait_methods)]
impl TileSource for Relabelled {
    fn info(&self) -> SourceInfo {
        self.0.info()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.0.read(level, region, out)
    }

    fn metadata(&self) -> Metadata {
        self.1.clone()
    }

    fn coding(&self, level: u32) -> Option<TileCoding> {
        self.0.coding(level)
    }

    pass_on!(0: bands, read_bands, prefetch, read_coded);
}
