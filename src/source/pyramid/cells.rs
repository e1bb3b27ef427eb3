//! Reading a pyramid in cells, for a caller that spreads one read over several threads.
//!
//! A cell is what one thread decodes: a tile, or part of one that is so large that it is cached whole.

use std::cell::RefCell;
use std::sync::Arc;

use super::cache::Texels;
use super::{Plane, Purpose, Pyramid, Reading, Watch};
use crate::Result;
use crate::source::Prefetched;
use crate::texture::{Extent, Region};

/// For a level that has no tiles of a useful size.
const CELL: Extent = Extent::new(512, 256);

/// One prefetch looks at no more cells of a level than this.
const MOST_PREFETCHED: usize = 1 << 14;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::default();
}

impl Pyramid {
    pub fn plane(&self, level: u32) -> Plane {
        self.planes.plane(level)
    }

    pub fn extent(&self, plane: Plane) -> Extent {
        self.planes.extent(plane)
    }

    fn small_tile(&self, plane: Plane) -> Option<Extent> {
        self.planes.tile(plane).filter(|_| !self.planes.is_large(plane))
    }

    /// The cells that a region overlaps, row by row.
    pub fn cells(&self, plane: Plane, region: Region) -> impl Iterator<Item = Region> + use<> {
        let (cell, extent) = (self.small_tile(plane).unwrap_or(CELL), self.extent(plane));
        region.in_tiles(cell).positions().map(move |index| Region::of_tile(index, cell, extent))
    }

    /// Whether all the cells of a region are cached.
    pub fn has_cells(&self, plane: Plane, region: Region) -> bool {
        self.cells(plane, region).all(|cell| self.cache.find(&self.key(plane, cell)).is_some())
    }

    /// Has a distant source fetch those of some cells that are not cached, or what they must be made from.
    pub fn prefetch_cells(
        &self,
        plane: Plane,
        cells: impl Iterator<Item = Region>,
    ) -> Option<Prefetched> {
        let is_missing = |&cell: &Region| self.cache.find(&self.key(plane, cell)).is_none();
        let is_worthwhile = self.planes.tile(plane).is_none() || self.small_tile(plane).is_some();
        let missing: Vec<_> =
            cells.take(MOST_PREFETCHED).filter(|cell| is_worthwhile && is_missing(cell)).collect();
        if let Plane::Stored(index) = plane {
            return self.source.prefetch(index, &missing);
        }
        let (basis, _) = self.planes.basis(plane, *missing.first()?)?;
        let needed = missing.iter().filter_map(|&cell| self.planes.basis(plane, cell));
        let mut finer: Vec<_> = needed
            .flat_map(|(_, region)| self.cells(basis, region))
            .take(MOST_PREFETCHED)
            .collect();
        finer.sort_unstable_by_key(|cell| [cell.z, cell.y, cell.x]);
        finer.dedup();
        self.prefetch_cells(basis, finer.into_iter())
    }

    /// How many bytes of the source a cell can take to decode.
    pub fn cost_of(&self, plane: Plane, cell: Region) -> u64 {
        let origin = self.extent(Plane::Stored(self.planes.origin(plane)));
        self.planes.bytes(cell.rescale(self.extent(plane), origin))
    }

    /// Calls `visit` with a stored JPEG tile in which only `needed` has been decoded. Returns false, without
    /// that, if the tile is cached or of any other kind.
    pub fn with_part_of_cell(
        &self,
        plane: Plane,
        (cell, needed): (Region, Region),
        visit: impl FnOnce(Region, &[u8]),
    ) -> bool {
        let Some((coding, tile)) =
            self.coding_of(plane).filter(|coding| coding.is_jpeg()).zip(self.small_tile(plane))
        else {
            return false;
        };
        if self.cache.find(&self.key(plane, cell)).is_some() {
            return false;
        }
        let (size, whole, mut buffer) = (
            self.storage().unit_bytes(),
            Region { width: tile.width, height: tile.height, ..cell },
            SCRATCH.take(),
        );
        buffer.resize(2 * self.planes.bytes(whole) as usize, 0);
        let (stored, texels) = buffer.split_at_mut(self.planes.bytes(whole) as usize);
        let part = Region { x: needed.x - cell.x, y: needed.y - cell.y, ..needed };
        // After any failure, the usual path reads the tile again, and says what is wrong.
        let ranges =
            self.source.read_coded(self.planes.origin(plane), &[cell], stored).ok().flatten();
        let data = ranges.and_then(|ranges| stored.get(ranges.first()?.clone()));
        let is_decoded =
            data.is_some_and(|data| coding.decode_jpeg_part(data, tile, part, size, texels));
        if is_decoded {
            visit(whole, texels);
        }
        SCRATCH.set(buffer);
        is_decoded
    }

    /// Calls `visit` with a region that holds `needed`, which is within a cell, and with its texels. A stored
    /// tile is cached only if `keeps` says so.
    pub fn with_cell(
        &self,
        plane: Plane,
        (cell, needed): (Region, Region),
        keeps: bool,
        watch: &Arc<Watch>,
        visit: impl FnOnce(Region, &[u8]),
    ) -> Result<()> {
        let (spare, key) = (&mut Vec::new(), self.key(plane, cell));
        let reading = &mut Reading::new(watch, spare);
        let is_tile = self.small_tile(plane).is_some();
        let must_cache = is_tile
            && (keeps
                || matches!(plane, Plane::Made(_))
                || self.planes.rows_in_order(plane).is_some());
        let cached = if must_cache {
            Some(self.get_or_make(key, reading)?)
        } else {
            self.cache.find(&key).filter(|_| is_tile)
        };
        if let Some(Texels::Memory(texels)) = cached {
            visit(cell, &texels);
            return Ok(());
        }
        // It is taken, not borrowed, since a source may itself read through a pyramid.
        let (region, mut texels) = (if is_tile { cell } else { needed }, SCRATCH.take());
        texels.resize(self.planes.bytes(region) as usize, 0);
        self.read_plane(
            plane,
            &mut [(region, &mut texels)],
            Purpose::Caller { keeps_all: false },
            reading,
        )?;
        visit(region, &texels);
        SCRATCH.set(texels);
        Ok(())
    }

    /// The finest made level, and its region, that `region` is made from and that takes at most `bytes`.
    /// Making that first lets many threads share the work of a few coarse tiles.
    pub fn finest_basis(
        &self,
        plane: Plane,
        region: Region,
        bytes: u64,
    ) -> Option<(Plane, Region)> {
        let bases = std::iter::successors(self.planes.basis(plane, region), |&(plane, region)| {
            self.planes.basis(plane, region)
        });
        bases
            .take_while(|&(plane, region)| {
                matches!(plane, Plane::Made(_)) && self.planes.bytes(region) <= bytes
            })
            .last()
    }
}
