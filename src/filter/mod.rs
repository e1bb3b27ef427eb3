//! Filtering in software, over tiles in host memory. The `cpu` backend and the texture cache share it.
//!
//! A lookup first becomes a [`Plan`], which names its levels and taps. A [`Reader`] then carries that out, and
//! gets each tile that it needs from some [`Pages`].

mod environment;
mod line;
mod plan;
mod reader;
mod texels;
mod window;

pub(crate) use plan::Plan;
pub(crate) use reader::Reader;
use texels::Texels;
pub(crate) use texels::{Texel, Words, mix};

use crate::texture::{Filter, Format, Layout, Lookup, Sampler, Shape, Slot, Tile};

/// Where a filter gets its tiles. A page has a tile's texels row by row, in rows of the whole tile's width. A
/// tail's page has its levels one after another, each tightly packed.
pub(crate) trait Pages {
    /// `None` if it is missing. It reads as zeros, and the implementation remembers that.
    fn page(&mut self, tile: Tile) -> Option<&Words>;
}

/// All that the filters need to know about a texture.
pub(crate) struct Texture {
    pub slot: Slot,
    pub layout: Layout,
    pub sampler: Sampler,
    pub format: Format,
    pub last_level: u32,
    /// How many of an environment map's finest levels have their outer texels on the very edges.
    edge_levels: u32,
    border: Texel,
    tile_bits: [u32; 3],
    /// Linear within a level, on two axes.
    is_bilinear: bool,
    texels: Texels,
}

impl Texture {
    pub fn new(slot: Slot, layout: Layout, sampler: Sampler, edge_levels: u32) -> Self {
        let format = sampler.view(layout.desc.format);
        Self {
            slot,
            layout,
            sampler,
            format,
            last_level: layout.desc.levels() - 1,
            edge_levels,
            border: sampler.border_texel(layout.desc.format),
            tile_bits: layout.tile.axes().map(u32::trailing_zeros),
            is_bilinear: sampler.filter != Filter::Point && layout.desc.shape != Shape::Volume,
            texels: Texels::new(format),
        }
    }

    #[inline(always)]
    pub fn reader<P: Pages>(&self, pages: P) -> Reader<'_, P> {
        Reader { texture: self, pages }
    }
}

/// The place of the member of a UDIM set that a lookup falls in, and the lookup within that member.
#[inline]
pub(crate) fn enter_set(lookup: &Lookup) -> Option<([u32; 2], Lookup)> {
    let [u, v, _] = lookup.position;
    let within = Lookup { position: [u.fract(), v.fract(), 0.0], ..*lookup };
    (u >= 0.0 && v >= 0.0 && u + v < Tile::GRID as f32).then_some(([u as u32, v as u32], within))
}

/// `floor` is a library call on plain x86-64.
#[inline(always)]
fn floor(x: f64) -> i64 {
    let truncated = x as i64;
    truncated - i64::from(truncated as f64 > x)
}

#[inline(always)]
fn add(sum: &mut Texel, texel: Texel, weight: f32) {
    *sum = std::array::from_fn(|c| sum[c] + texel[c] * weight);
}
