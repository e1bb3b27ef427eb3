//! Sizes and boxes of texels.

use std::fmt;

/// A size in texels. `depth` counts layers or slices, and is 1 for a plain picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    /// Texels in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Layers or slices.
    pub depth: u32,
}

impl Extent {
    /// A flat size.
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height, depth: 1 }
    }

    /// The number of texels.
    pub const fn texels(self) -> u64 {
        (self.width as u64 * self.height as u64).saturating_mul(self.depth as u64)
    }

    pub(crate) const fn axes(self) -> [u32; 3] {
        [self.width, self.height, self.depth]
    }

    pub(crate) const fn from_axes([width, height, depth]: [u32; 3]) -> Self {
        Self { width, height, depth }
    }

    /// How many tiles it takes to cover this size.
    pub(crate) fn in_tiles(self, tile: Self) -> Self {
        Self::from_axes(std::array::from_fn(|i| self.axes()[i].div_ceil(tile.axes()[i])))
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)?;
        if self.depth != 1 {
            write!(f, "x{}", self.depth)?;
        }
        Ok(())
    }
}

/// A box of texels within one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The first column.
    pub x: u32,
    /// The first row.
    pub y: u32,
    /// The first layer or slice.
    pub z: u32,
    /// Columns.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Layers or slices.
    pub depth: u32,
}

impl Region {
    /// A rectangle of a plain picture, or of its first layer or slice.
    pub const fn new(x: u32, y: u32, width: u32, height: u32) -> Self {
        Self { x, y, z: 0, width, height, depth: 1 }
    }

    /// The same rectangle in `depth` layers or slices, from `z` on.
    pub const fn with_depth(self, z: u32, depth: u32) -> Self {
        Self { z, depth, ..self }
    }

    /// The size of the box.
    pub const fn extent(self) -> Extent {
        Extent { width: self.width, height: self.height, depth: self.depth }
    }

    /// Every `[x, y, z]` in the box, in storage order: along rows, then down, then through layers.
    pub fn positions(self) -> impl Iterator<Item = [u32; 3]> {
        let [right, bottom, back] = self.end();
        (self.z..back).flat_map(move |z| {
            (self.y..bottom).flat_map(move |y| (self.x..right).map(move |x| [x, y, z]))
        })
    }

    pub(crate) const fn start(self) -> [u32; 3] {
        [self.x, self.y, self.z]
    }

    pub(crate) fn end(self) -> [u32; 3] {
        std::array::from_fn(|i| self.start()[i].saturating_add(self.extent().axes()[i]))
    }

    /// Builds a box from each axis's start and end.
    pub(crate) fn from_spans(span: impl Fn(usize) -> (u32, u32)) -> Self {
        let [(x, right), (y, bottom), (z, back)] = std::array::from_fn(span);
        let (width, height) = (right.saturating_sub(x), bottom.saturating_sub(y));
        Self { x, y, z, width, height, depth: back.saturating_sub(z) }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.extent().texels() == 0
    }

    pub(crate) fn is_within(self, extent: Extent) -> bool {
        !self.is_empty() && self.intersect(extent.into()) == self
    }

    /// The texels that are in both regions. It is empty if there are none.
    pub fn intersect(self, other: Self) -> Self {
        let (end, other_end) = (self.end(), other.end());
        Self::from_spans(|i| (self.start()[i].max(other.start()[i]), end[i].min(other_end[i])))
    }

    /// The tiles that this box touches, as a box of tile indices.
    pub(crate) fn in_tiles(self, tile: Extent) -> Self {
        let (end, tile) = (self.end(), tile.axes());
        Self::from_spans(|i| (self.start()[i] / tile[i], end[i].div_ceil(tile[i])))
    }

    /// The texels of the tile at `index`, clipped to its level.
    pub(crate) fn of_tile(index: [u32; 3], tile: Extent, level: Extent) -> Self {
        Self::from_spans(|i| {
            let start = index[i].saturating_mul(tile.axes()[i]);
            (start, start.saturating_add(tile.axes()[i]).min(level.axes()[i]))
        })
    }

    /// The smallest box of a level of size `to` that covers this box of a level of size `from`.
    pub(crate) fn rescale(self, from: Extent, to: Extent) -> Self {
        Self::from_spans(|i| {
            let (from, to) = (u64::from(from.axes()[i]), u64::from(to.axes()[i]));
            let (start, end) = (u64::from(self.start()[i]), u64::from(self.end()[i]));
            ((start * to / from) as u32, (end * to).div_ceil(from) as u32)
        })
    }

    /// Where the texel at `[x, y, z]` is among this box's tightly packed texels.
    pub(crate) fn index_of(self, [x, y, z]: [u32; 3]) -> usize {
        let row = (z - self.z) as usize * self.height as usize + (y - self.y) as usize;
        row * self.width as usize + (x - self.x) as usize
    }

    /// The first texel of each row.
    pub(crate) fn rows(self) -> impl Iterator<Item = [u32; 3]> {
        Self { width: self.width.min(1), ..self }.positions()
    }
}

impl From<Extent> for Region {
    fn from(extent: Extent) -> Self {
        Self::new(0, 0, extent.width, extent.height).with_depth(0, extent.depth)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at {},{}", self.extent(), self.x, self.y)?;
        if self.z != 0 {
            write!(f, ",{}", self.z)?;
        }
        Ok(())
    }
}

/// Copies what two tightly packed boxes have in common. A texel is `size` items.
pub(crate) fn blit<T: Copy>(size: usize, from: Region, src: &[T], to: Region, dst: &mut [T]) {
    let common = from.intersect(to);
    let len = common.width as usize * size;
    for row in common.rows() {
        dst[to.index_of(row) * size..][..len]
            .copy_from_slice(&src[from.index_of(row) * size..][..len]);
    }
}
