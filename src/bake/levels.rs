//! Makes and encodes all the levels of one plane, a row of tiles of each at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Plan;
use super::feed::{Feed, Rows};
use crate::parallel::Helpers;
use crate::source::resample::Patch;
use crate::source::{Prefetched, Pyramid, Storage, TileCache, zeroed};
use crate::texture::{Extent, Region};
use crate::{Result, TileSource};

const CACHE_BYTES: u64 = 48 << 20;
/// A distant source fetches tiles that decode to this much at a time.
const AHEAD_BYTES: u64 = 96 << 20;

/// Compresses the texels of a tile of this size.
type Encode<'a> = &'a (dyn Fn(Extent, &[u8]) -> Result<Vec<u8>> + Sync);

/// Reads level 0 of a source, and makes the others from it.
pub(super) struct Reducer {
    pyramid: Pyramid,
    /// Whether the source must be read from top to bottom.
    is_in_order: bool,
    /// The size of each level.
    extents: Vec<Extent>,
    tile: Extent,
}

impl Reducer {
    pub fn new(source: Arc<dyn TileSource>, storage: Storage, plan: &Plan) -> Result<Self> {
        let mut pyramid = Pyramid::holding(storage, source, TileCache::new(CACHE_BYTES).into())?;
        let is_in_order = pyramid.will_read_in_order();
        Ok(Self { pyramid, is_in_order, extents: plan.extents(), tile: plan.tile })
    }

    /// Calls `keep` with a level, the number of its next row of tiles, and those tiles encoded.
    pub fn run(
        &self,
        layer: u32,
        helpers: &mut Helpers,
        encode: Encode,
        mut keep: impl FnMut(usize, u32, Vec<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let mut feed = Feed::new(&self.pyramid, self.tile.height, self.is_in_order);
        let mut bands: Vec<_> =
            self.extents.iter().map(|&extent| Band::new(extent, self.tile)).collect();
        let (mut fetched_rows, mut _fetched) = (0, None);
        // Each turn, every level that can makes a row of tiles, while the next rows of the source are read.
        while bands.iter().any(|band| band.next_row < band.grid.height) {
            if bands[0].next_row >= fetched_rows {
                _fetched = None;
                (fetched_rows, _fetched) = self.fetch_ahead(layer, &bands[0]);
            }
            let ready = (0..bands.len()).filter(|&level| match level {
                0 => feed.has(bands[0].next_row),
                _ => can_advance(&bands, level),
            });
            let places = ready
                .flat_map(|level| (0..bands[level].grid.width).map(move |column| (level, column)));
            let mut tiles: Vec<_> = places
                .map(|(level, column)| Made {
                    level,
                    column,
                    texels: Vec::new(),
                    encoded: Vec::new(),
                })
                .collect();
            let (mut tasks, rows) = feed.advance(Task::Read)?;
            tasks.extend(tiles.iter_mut().map(Task::Make));
            helpers.try_for_each(tasks.into_iter(), |task| match task {
                Task::Read(region, texels) => self.read(layer, region, texels),
                Task::Make(tile) => self.make(layer, tile, &bands, rows, encode),
            })?;
            for row in tiles.chunk_by_mut(|a, b| a.level == b.level) {
                let band = &mut bands[row[0].level];
                let encoded =
                    row.iter_mut().map(|tile| std::mem::take(&mut tile.encoded)).collect();
                keep(row[0].level, band.next_row, encoded)?;
                band.rows.push_back(
                    row.iter_mut().map(|tile| std::mem::take(&mut tile.texels)).collect(),
                );
                band.next_row += 1;
            }
            for level in 0..bands.len() {
                let first_needed =
                    bands.get(level + 1).map_or(u32::MAX, |coarser| coarser.needs(&bands[level]).y);
                let band = &mut bands[level];
                while !band.rows.is_empty() && band.first_row() < first_needed {
                    band.rows.pop_front();
                }
            }
        }
        Ok(())
    }

    /// Has a distant source fetch the next rows of tiles of level 0. Returns the row after them too.
    fn fetch_ahead(&self, layer: u32, band: &Band) -> (u32, Option<Prefetched>) {
        let row_bytes =
            self.pyramid.storage().bytes_for(Extent::new(band.extent.width, self.tile.height));
        let rows = (AHEAD_BYTES / row_bytes).clamp(1, band.grid.height.into()) as u32;
        let region = Region::new(
            0,
            band.next_row * self.tile.height,
            band.extent.width,
            rows * self.tile.height,
        );
        let (region, plane) =
            (region.intersect(band.extent.into()).with_depth(layer, 1), self.pyramid.plane(0));
        let cells = (!region.is_empty()).then(|| self.pyramid.cells(plane, region));
        (band.next_row + rows, cells.and_then(|cells| self.pyramid.prefetch_cells(plane, cells)))
    }

    fn read(&self, layer: u32, region: Region, texels: &mut [u8]) -> Result<()> {
        self.pyramid.read_stored(region.with_depth(layer, 1), texels)
    }

    fn make(
        &self,
        layer: u32,
        Made { level, column, texels, encoded }: &mut Made,
        bands: &[Band],
        rows: Rows,
        encode: Encode,
    ) -> Result<()> {
        let (band, storage) = (&bands[*level], self.pyramid.storage());
        let region = band.tile(*column, band.next_row);
        *texels = zeroed(storage.bytes_for(region.extent()))?;
        match (level.checked_sub(1), rows) {
            (Some(finer), _) => {
                bands[finer].reduce(&storage, Patch { level: band.extent, region, texels })?
            }
            (None, Some((from, rows))) => storage.blit(from, rows, region, texels),
            (None, None) => self.read(layer, region, texels)?,
        }
        encode(region.extent(), texels).map(|bytes| *encoded = bytes)
    }
}

/// One tile of the output.
struct Made {
    level: usize,
    column: u32,
    texels: Vec<u8>,
    encoded: Vec<u8>,
}

enum Task<'a> {
    Read(Region, &'a mut [u8]),
    Make(&'a mut Made),
}

fn can_advance(bands: &[Band], level: usize) -> bool {
    let band = &bands[level];
    band.next_row < band.grid.height
        && band.needs(&bands[level - 1]).end()[1] <= bands[level - 1].next_row
}

/// The latest rows of tiles of one level.
struct Band {
    extent: Extent,
    tile: Extent,
    grid: Extent,
    rows: VecDeque<Vec<Vec<u8>>>,
    next_row: u32,
}

impl Band {
    fn new(extent: Extent, tile: Extent) -> Self {
        Self { extent, tile, grid: extent.in_tiles(tile), rows: VecDeque::new(), next_row: 0 }
    }

    fn first_row(&self) -> u32 {
        self.next_row - self.rows.len() as u32
    }

    fn tile(&self, column: u32, row: u32) -> Region {
        Region::of_tile([column, row, 0], self.tile, self.extent)
    }

    /// The tiles of `finer` that the start of this level's next row is made from.
    fn needs(&self, finer: &Band) -> Region {
        self.tile(0, self.next_row).rescale(self.extent, finer.extent).in_tiles(self.tile)
    }

    fn reduce(&self, storage: &Storage, coarser: Patch<&mut [u8]>) -> Result<()> {
        let region = coarser.region.rescale(coarser.level, self.extent);
        let mut texels = zeroed(storage.bytes_for(region.extent()))?;
        for [column, row, _] in region.in_tiles(self.tile).positions() {
            let tile = &self.rows[(row - self.first_row()) as usize][column as usize];
            storage.blit(self.tile(column, row), tile, region, &mut texels);
        }
        storage.reduce(Patch { level: self.extent, region, texels: &texels }, coarser);
        Ok(())
    }
}
