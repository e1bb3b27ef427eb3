//! The device record: what a shader needs to know about one texture, as 32-bit words.
//!
//! This file is the one definition of its layout. `miptail.cuh` repeats the numbers, and a test holds
//! it to them. The WGSL module is given them.
//!
//! | unit | words |
//! |---|---|
//! | 0 | The backend's handle (two words), the texture's id, and the `bits` fields |
//! | 1 | The width, height and depth, and the `rows` fields |
//! | 2 | As floats: the width and height, and the inverses of a tile's |
//! | 3 | Four words that are the backend's own |
//! | 4 | The fallback colour |

use super::Record;
use crate::texture::{Block, Channels, Shape};

/// Changes whenever a kernel that was compiled for the old layout would misread the new one.
pub(super) const VERSION: u32 = 1;
/// A record is this many units of 16 bytes. A cell of the hash table is one.
pub(super) const UNITS: u32 = 5;
pub(super) type Units = [[u32; 4]; UNITS as usize];

/// A bit field. One that has a value for each axis is repeated upward.
#[derive(Clone, Copy)]
struct Field {
    at: u32,
    bits: u32,
}

// In the `bits` word.
const TILE_SHIFT: Field = Field { at: 0, bits: 4 };
const TAIL_LEVEL: Field = Field { at: 12, bits: 5 };
const FILTER: Field = Field { at: 17, bits: 2 };
const ANISOTROPY: Field = Field { at: 19, bits: 3 };
const ADDRESS: Field = Field { at: 22, bits: 2 };
const CHANNELS: Field = Field { at: 28, bits: 2 };
const SHAPE: Field = Field { at: 30, bits: 2 };
// In the `rows` word.
const TAIL_PER_LAYER: Field = Field { at: 0, bits: 1 };
const ROW_STRIDE: Field = Field { at: 1, bits: 19 };
const FLIPS_V: Field = Field { at: 20, bits: 1 };
const EDGE_LEVELS: Field = Field { at: 21, bits: 5 };
const LAST_LEVEL: Field = Field { at: 27, bits: 5 };

/// The value of `SHAPE` for a UDIM set.
const UDIM_SET: u32 = 3;

impl Field {
    fn with(self, value: u32) -> u32 {
        debug_assert!(value >> self.bits == 0, "{value} does not fit in {} bits", self.bits);
        value << self.at
    }

    fn with_axes(self, values: [u32; 3]) -> u32 {
        (0..).zip(values).map(|(axis, value)| self.with(value) << (axis * self.bits)).sum()
    }
}

/// The words of a record whose meaning is up to the backend.
#[derive(Clone, Copy, Default)]
pub(super) struct BackendWords {
    pub handle: u64,
    pub own: [u32; 4],
}

pub(super) fn encode(record: &Record, BackendWords { handle, own }: BackendWords) -> Units {
    let Record { id, layout, sampler, is_set, edge_levels, .. } = record;
    let (desc, last_level) = (layout.desc, layout.desc.levels() - 1);
    // Shaders treat any format without alpha as two channels, since the third is then 0 or stored.
    let is_rgb = desc.format.block().is_some_and(Block::is_rgb);
    let channels = if is_rgb { Channels::Rg } else { desc.format.channels() };
    let bits = TILE_SHIFT.with_axes(layout.tile.axes().map(u32::trailing_zeros))
        | TAIL_LEVEL.with(layout.tail.map_or(last_level, |tail| tail.first_level))
        | FILTER.with(sampler.filter as u32)
        | ANISOTROPY.with(sampler.anisotropy.ilog2())
        | ADDRESS.with_axes(sampler.address.map(|address| address as u32))
        | CHANNELS.with(channels as u32)
        | SHAPE.with(if *is_set { UDIM_SET } else { desc.shape as u32 });
    let per_layer = layout.tail.map_or(desc.shape == Shape::Layered, |tail| tail.per_layer);
    let rows = TAIL_PER_LAYER.with(per_layer.into())
        | ROW_STRIDE.with(layout.row_stride())
        | FLIPS_V.with(sampler.flips_v(*is_set).into())
        | EDGE_LEVELS.with(*edge_levels)
        | LAST_LEVEL.with(last_level);
    let ([width, height, depth], tile) = (desc.extent.axes(), layout.tile);
    let floats = [width as f32, height as f32, 1.0 / tile.width as f32, 1.0 / tile.height as f32];
    [
        [handle as u32, (handle >> 32) as u32, id.to_bits(), bits],
        [width, height, depth, rows],
        floats.map(f32::to_bits),
        own,
        sampler.fallback.map(f32::to_bits),
    ]
}

/// The numbers that shaders need, by the names that they have there.
#[cfg(any(test, feature = "wgpu-30"))]
pub(super) fn constants() -> impl Iterator<Item = (String, u32)> {
    use crate::texture::{Address, Filter, Page, Slot, Tile, Why};
    let fields = [
        ("TILE_SHIFT", TILE_SHIFT),
        ("TAIL_LEVEL", TAIL_LEVEL),
        ("FILTER", FILTER),
        ("ANISOTROPY", ANISOTROPY),
        ("ADDRESS", ADDRESS),
        ("CHANNELS", CHANNELS),
        ("SHAPE", SHAPE),
        ("TAIL_PER_LAYER", TAIL_PER_LAYER),
        ("ROW_STRIDE", ROW_STRIDE),
        ("FLIPS_V", FLIPS_V),
        ("EDGE_LEVELS", EDGE_LEVELS),
        ("LAST_LEVEL", LAST_LEVEL),
    ];
    let values = [
        ("RECORD_VERSION", VERSION),
        ("RECORD_UNITS", UNITS),
        ("SLOT_BITS", Slot::COUNT.ilog2()),
        ("LOT_AT", Page::LOT_AT),
        ("TAIL", Tile::TAIL),
        ("PATCHED_TAIL", Tile::PATCHED_TAIL),
        ("FLAT", Shape::Flat as u32),
        ("LAYERED", Shape::Layered as u32),
        ("VOLUME", Shape::Volume as u32),
        ("UDIM_SET", UDIM_SET),
        ("POINT", Filter::Point as u32),
        ("BILINEAR", Filter::Bilinear as u32),
        ("TRILINEAR", Filter::Trilinear as u32),
        ("WRAP", Address::Wrap as u32),
        ("CLAMP", Address::Clamp as u32),
        ("MIRROR", Address::Mirror as u32),
        ("BORDER", Address::Border as u32),
        ("GREY", Channels::Grey as u32),
        ("GREY_ALPHA", Channels::GreyAlpha as u32),
        ("RGB", Channels::Rg as u32),
        ("RGBA", Channels::Rgba as u32),
        ("ASKED", Why::Asked as u32),
        ("PARENT", Why::Parent as u32),
        ("ANCESTOR", Why::Ancestor as u32),
        ("USED", Why::Used as u32),
    ];
    let parts = |(name, field): (&str, Field)| {
        [(format!("{name}_AT"), field.at), (format!("{name}_BITS"), field.bits)]
    };
    fields.into_iter().flat_map(parts).chain(values.map(|(name, value)| (name.into(), value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value that the header gives a constant, in the form `NAME = 12`.
    fn in_header(name: &str) -> u32 {
        let (_, rest) = crate::HEADER.split_once(&format!(" {name} = ")).expect(name);
        rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    }

    #[test]
    fn the_string_for_nvrtc_has_every_part_of_the_header_in_order() {
        let lines = include_str!("../../include/miptail.cuh").lines();
        let included = lines.filter(|line| line.starts_with("#include"));
        let listed =
            crate::HEADER_PARTS.iter().map(|part| format!("#include \"miptail/{part}.cuh\""));
        assert_eq!(included.collect::<Vec<_>>(), listed.collect::<Vec<_>>());
    }

    #[test]
    fn the_cuda_header_has_the_same_layout() {
        for (name, value) in constants() {
            assert_eq!(in_header(&name), value, "{name}");
        }
        assert_eq!(in_header("TEXTURES_BYTES") as usize, size_of::<crate::cuda::Textures>());
    }
}
