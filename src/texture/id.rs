//! Names for textures and tiles. `miptail.cuh` packs the same bits.

use std::fmt;

/// A texture of one streamer. Kernels take it by value, as `miptail::TextureId`.
///
/// It carries a generation, so the id of a removed texture never names a later one. While the
/// texture exists, no other streamer in the process has one with the same id.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable,
)]
#[repr(transparent)]
pub struct TextureId(u32);

/// A texture's place in the tables. A later texture can take it over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Slot(pub u32);

impl Slot {
    pub const COUNT: u32 = 1 << 20;

    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl TextureId {
    /// How many generations a slot has. They start at 1, so that zeroed memory names no texture.
    pub(crate) const GENERATIONS: u32 = u32::MAX / Slot::COUNT;

    /// The generation is taken modulo their number.
    pub(crate) const fn new(slot: Slot, generation: u64) -> Self {
        Self((1 + (generation % Self::GENERATIONS as u64) as u32) * Slot::COUNT + slot.0)
    }

    pub(crate) const fn slot(self) -> Slot {
        Slot(self.0 % Slot::COUNT)
    }

    /// The id as kernels see it, for storing in the host's own material tables.
    pub const fn to_bits(self) -> u32 {
        self.0
    }

    /// The inverse of [`to_bits`](Self::to_bits). Any other number names no texture.
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

impl fmt::Display for TextureId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "texture {}.{}", self.slot().0, self.0 / Slot::COUNT)
    }
}

/// One tile, or one mip tail, of one texture. Tiles of a row are consecutive numbers.
///
/// From the low bits up: column (18), row (18), level (5), slot (20), and a 1, so that no tile is
/// 0. Rows run on through layers and slices; a tail's row is its layer.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Tile(pub u64);

impl Tile {
    /// The most columns or rows that a level can have.
    pub const GRID: u32 = 1 << 18;
    /// The level number that stands for a whole mip tail.
    pub const TAIL: u32 = 31;
    /// The level number under which a tail that was made around unreadable tiles is published. Samples
    /// fall back on such a tail, but never take it for exact.
    pub const PATCHED_TAIL: u32 = 30;

    #[inline]
    pub const fn new(slot: Slot, level: u32, column: u32, row: u32) -> Self {
        Self(
            1 << 61
                | (slot.0 as u64) << 41
                | (level as u64) << 36
                | (row as u64) << 18
                | column as u64,
        )
    }

    pub const fn column(self) -> u32 {
        self.0 as u32 % Self::GRID
    }

    pub const fn row(self) -> u32 {
        (self.0 >> 18) as u32 % Self::GRID
    }

    pub const fn level(self) -> u32 {
        (self.0 >> 36) as u32 % 32
    }

    pub const fn slot(self) -> Slot {
        Slot((self.0 >> 41) as u32 % Slot::COUNT)
    }

    pub const fn is_tail(self) -> bool {
        self.level() == Self::TAIL
    }

    /// The name under which this tail is published if it has holes.
    pub const fn patched(self) -> Self {
        Self::new(self.slot(), Self::PATCHED_TAIL, self.column(), self.row())
    }

    /// The tile `count` columns to the right.
    pub const fn plus(self, count: u32) -> Self {
        Self(self.0 + count as u64)
    }

    /// Whether `next` is this tile's right-hand neighbour.
    pub const fn precedes(self, next: Self) -> bool {
        self.0 + 1 == next.0 && next.column() != 0
    }

    /// Use the high bits. The first two factors spread any patch of a level almost evenly.
    #[inline]
    pub const fn hash(self) -> u32 {
        let plane = (self.0 >> 36) as u32;
        (self.column().wrapping_mul(0xc13f_a9a9))
            .wrapping_add(self.row().wrapping_mul(0x91e1_0da5))
            .wrapping_add(plane.wrapping_mul(0x9e37_79b1))
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}/{},{}", self.slot().0, self.level(), self.column(), self.row())
    }
}
