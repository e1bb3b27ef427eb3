//! How a texture divides into tiles and a mip tail, and the pages that hold them.

use super::{Extent, Region, Shape, Slot, TextureDesc, Tile};
use crate::{Error, Result};

pub(crate) const PAGE_BYTES: usize = 64 << 10;
/// Memory is counted in blocks of this many pages, the least that the driver gives.
pub(crate) const BLOCK_PAGES: u32 = 32;
pub(crate) const BLOCK_BYTES: u64 = BLOCK_PAGES as u64 * PAGE_BYTES as u64;

/// The size of a staging buffer, which holds the texels of one load.
pub(crate) const STAGING_BYTES: usize = 1 << 20;

/// The memory for one tile, or a *lot* of that for the tail of a tiny texture. A page has 2, 4 or 8 lots each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Page(pub u32);

impl Page {
    /// From this bit up is the lot, if any: the number of lots in the page, plus its index among them.
    pub const LOT_AT: u32 = 25;

    /// One lot of this page, which is halved `split` times each way.
    pub const fn lot(self, split: u32, index: u32) -> Self {
        Self(self.0 | ((1 << (2 * split)) + index) << Self::LOT_AT)
    }

    /// The arguments of [`lot`](Self::lot) that make this. They are zeros for a whole page.
    pub const fn split_and_lot(self) -> (u32, u32) {
        match self.0 >> Self::LOT_AT {
            0 => (0, 0),
            lot => (lot.ilog2() / 2, lot - (1 << lot.ilog2())),
        }
    }

    pub const fn whole(self) -> Self {
        Self(self.0 % (1 << Self::LOT_AT))
    }

    pub const fn block(self) -> usize {
        (self.whole().0 / BLOCK_PAGES) as usize
    }

    /// The page's place in its block.
    pub const fn index(self) -> u32 {
        self.0 % BLOCK_PAGES
    }

    pub const fn plus(self, count: u32) -> Self {
        Self(self.0 + count)
    }
}

/// What every texel of a tile is, if all are the same. Within a texture, tiles with equal values can share a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Uniform {
    /// The bytes of a texel or a block.
    Texel([u8; 16]),
    /// The number of some stored bytes, which a device is to decode, and which are known to give one colour.
    Stored(u64),
}

/// Which textures can use a page. A backend whose pages suit every format has only the default class.
/// One that needs a pool for each format gives each a class, numbered densely from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PageClass(pub u8);

/// Blocks that are taken from the driver, and given back, together. All their pages are of one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slab {
    pub index: usize,
    pub blocks: u32,
    pub class: PageClass,
}

impl Slab {
    /// After a change of budget, at most this many slabs stay that are short of the full size.
    pub const MAX_SMALL: usize = 32;
}

/// The limits of a backend whose shaders can reach only a few slabs. These are then all of one size, so that
/// the memory of any can go to another class.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FewSlabs {
    pub count: u32,
    pub most_blocks: u32,
}

impl FewSlabs {
    /// The size of slab, in blocks, that makes the most of a limit, and how many blocks it makes usable.
    pub fn divide(self, limit: u32) -> (u32, u32) {
        let sizes = [limit.div_ceil(self.count), limit / self.count]
            .map(|size| size.clamp(1, self.most_blocks));
        let [larger, smaller] = sizes.map(|size| (size, (limit / size).min(self.count) * size));
        if larger.1 > smaller.1 { larger } else { smaller }
    }
}

/// Consecutive pages of one block, and what they hold: as many tiles of a row, from `tile` on, or
/// the pages of the tail `tile`, from its page `part` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub tile: Tile,
    pub part: u32,
    pub page: Page,
    pub len: u32,
}

impl Run {
    /// The first page of a tile, which one of these sorted runs holds.
    pub fn page_of(runs: &[Run], tile: Tile) -> Page {
        let run = runs[runs.partition_point(|run| run.tile <= tile) - 1];
        run.page.plus((tile.0 - run.tile.0) as u32)
    }

    /// Takes in `next` if it carries on both the row and the pages.
    pub fn absorb(&mut self, next: Run) -> bool {
        let joins = !self.tile.is_tail()
            && self.tile.plus(self.len - 1).precedes(next.tile)
            && self.page.plus(self.len) == next.page
            && next.page.index() != 0;
        if joins {
            self.len += next.len;
        }
        joins
    }
}

/// A box of tiles from `tile` on, or one level of a tail, tightly packed in a staging buffer.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub tile: Tile,
    pub level: u32,
    pub region: Region,
    pub bytes: std::ops::Range<usize>,
}

impl Piece {
    /// Each of its tiles, or its tail, with the texels of it that this holds.
    pub fn parts(&self, layout: &Layout) -> impl Iterator<Item = (Tile, Region)> {
        let extent = layout.desc.level_extent(self.level);
        self.region.in_tiles(layout.tile).positions().map(move |index| {
            let texels = Region::of_tile(index, layout.tile, extent);
            (layout.tile_at(self.tile.slot(), self.level, index), texels)
        })
    }
}

/// The coarse levels that are loaded and kept as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tail {
    pub first_level: u32,
    pub pages: u32,
    /// Whether each layer has a tail of its own.
    pub per_layer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub desc: TextureDesc,
    /// Each side is a power of two.
    pub tile: Extent,
    /// Unknown until the backend has opened the texture. Until then, every level counts as tiled.
    pub tail: Option<Tail>,
}

impl Layout {
    pub fn new(desc: TextureDesc, tile: Extent) -> Result<Self> {
        let grid = desc.extent.in_tiles(tile);
        let rows = u64::from(grid.height) * u64::from(grid.depth);
        if rows.max(grid.width.into()) > Tile::GRID.into() {
            return Err(Error::Unsupported(format!(
                "a texture of {} has more than {} rows or columns of {tile} tiles",
                desc.extent,
                Tile::GRID
            )));
        }
        Ok(Self { desc, tile, tail: None })
    }

    /// The squarest tile that fills a page.
    pub fn square_tile(desc: &TextureDesc) -> Extent {
        let bits =
            (PAGE_BYTES / desc.format.unit_bytes()).ilog2() + 2 * desc.format.block_side().ilog2();
        let depth = if desc.shape == Shape::Volume { bits / 3 } else { 0 };
        let height = (bits - depth) / 2;
        Extent::from_axes([bits - depth - height, height, depth].map(|bits| 1 << bits))
    }

    #[inline]
    pub fn in_tail(&self, level: u32) -> bool {
        level >= self.tail.map_or(Tile::TAIL, |tail| tail.first_level)
    }

    /// How often a page can be halved each way, and still have twice the texture's width and height.
    pub fn tail_split(&self) -> u32 {
        let fits = |split: &u32| {
            (0..2).all(|i| 2 * self.desc.extent.axes()[i] <= self.tile.axes()[i] >> split)
        };
        if self.desc.shape == Shape::Volume { 0 } else { (1..=3).take_while(fits).count() as u32 }
    }

    /// The texels of a level in one layer's tail.
    pub fn tail_texels(&self, level: u32) -> u64 {
        let extent = self.desc.level_extent(level);
        extent.texels() / if self.desc.shape == Shape::Layered { extent.depth.into() } else { 1 }
    }

    /// How many rows of tiles a layer or a slab of slices takes, on every level.
    #[inline]
    pub fn row_stride(&self) -> u32 {
        ((self.desc.extent.height - 1) >> self.tile.height.trailing_zeros()) + 1
    }

    /// The tile at a place in a level's grid, or the tail that holds it.
    #[inline]
    pub fn tile_at(&self, slot: Slot, level: u32, [x, y, z]: [u32; 3]) -> Tile {
        if self.in_tail(level) {
            self.tail_of_layer(slot, z)
        } else {
            Tile::new(slot, level, x, z * self.row_stride() + y)
        }
    }

    #[inline]
    fn tail_of_layer(&self, slot: Slot, layer: u32) -> Tile {
        let per_layer = self.tail.map_or(self.desc.shape == Shape::Layered, |tail| tail.per_layer);
        Tile::new(slot, Tile::TAIL, 0, if per_layer { layer } else { 0 })
    }

    /// A tile's place in its level's grid.
    pub fn index_of(&self, tile: Tile) -> [u32; 3] {
        let stride = if tile.is_tail() { 1 } else { self.row_stride() };
        if tile.row() < stride {
            return [tile.column(), tile.row(), 0];
        }
        [tile.column(), tile.row() % stride, tile.row() / stride]
    }

    /// The tail that samples of `tile` fall back on in the end.
    pub fn tail_of(&self, tile: Tile) -> Tile {
        self.tail_of_layer(tile.slot(), self.index_of(tile)[2])
    }

    /// The tile `steps` along an axis from this one on its level, if there is one.
    pub fn neighbour(&self, tile: Tile, axis: usize, steps: i32) -> Option<Tile> {
        let mut index = self.index_of(tile);
        index[axis] = index[axis].checked_add_signed(steps).filter(|_| !tile.is_tail())?;
        let grid = self.desc.level_extent(tile.level()).in_tiles(self.tile);
        (index[axis] < grid.axes()[axis]).then(|| self.tile_at(tile.slot(), tile.level(), index))
    }

    /// The right name for a tile that was named before the tail was known.
    pub fn canonical(&self, tile: Tile) -> Tile {
        if self.in_tail(tile.level()) { self.tail_of(tile) } else { tile }
    }

    /// Whether the texture has such a tile. Feedback comes from kernels, so it is checked.
    pub fn contains(&self, tile: Tile) -> bool {
        let level = if tile.is_tail() { 0 } else { tile.level() };
        let extent = self.desc.level_extent(level);
        level < self.desc.levels()
            && !Region::of_tile(self.index_of(tile), self.tile, extent).is_empty()
    }

    pub fn pages(&self, tile: Tile) -> u32 {
        self.tail.filter(|_| tile.is_tail()).map_or(1, |tail| tail.pages)
    }

    /// The tiles that hold a region of a level. A tail can come more than once.
    pub fn tiles_in(self, slot: Slot, level: u32, region: Region) -> impl Iterator<Item = Tile> {
        region.in_tiles(self.tile).positions().map(move |index| self.tile_at(slot, level, index))
    }

    /// The texels of `len` tiles of a row, clipped to their level.
    pub fn row_region(&self, first: Tile, len: u32) -> Region {
        let extent = self.desc.level_extent(first.level());
        let region = Region::of_tile(self.index_of(first), self.tile, extent);
        Region { width: (len * self.tile.width).min(extent.width - region.x), ..region }
    }

    /// The levels and texels of `len` tiles of a row, or of a tail.
    pub fn regions(&self, first: Tile, len: u32) -> impl Iterator<Item = (u32, Region)> {
        let tail = self.tail.filter(|_| first.is_tail());
        let levels = tail
            .map_or(first.level()..first.level() + 1, |tail| tail.first_level..self.desc.levels());
        levels.map(move |level| {
            let whole = Region::from(self.desc.level_extent(level));
            let region = match tail {
                Some(Tail { per_layer: true, .. }) => whole.with_depth(first.row(), 1),
                Some(_) => whole,
                None => self.row_region(first, len),
            };
            (level, region)
        })
    }
}
