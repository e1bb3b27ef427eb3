//! Makes, encodes and writes all the levels of one plane, a row of tiles of each at a time.

use std::collections::VecDeque;

use super::TILE;
use super::encode::Encoder;
use super::feed::Feed;
use super::writer::{Tiles, Writer};
use crate::Result;
use crate::parallel::Helpers;
use crate::source::resample::Patch;
use crate::source::{Prefetched, Pyramid, Storage, zeroed};
use crate::texture::{Extent, Region};

/// A distant source fetches tiles that decode to this much at a time.
const AHEAD_BYTES: u64 = 96 << 20;

/// One layer of a pyramid, and how it is written.
pub(super) struct Sheet<'a> {
    pub pyramid: &'a Pyramid,
    pub layer: u32,
    /// Whether the source must be read from top to bottom.
    pub is_in_order: bool,
    pub encoder: &'a Encoder,
    /// The size of each level.
    pub extents: &'a [Extent],
}

impl Sheet<'_> {
    /// Returns where each level's tiles are. `advance` is told of tiles as they are written, and can end the work.
    pub fn write(
        &self,
        writer: &mut Writer,
        helpers: &mut Helpers,
        advance: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<Vec<Tiles>> {
        let mut feed = Feed::new(self.pyramid, self.is_in_order);
        let mut bands: Vec<_> = self.extents.iter().copied().map(Band::new).collect();
        let (mut fetched_rows, mut _fetched) = (0, None);
        // Each turn, every level that can makes a row of tiles, while the next rows of the source are read.
        while bands.iter().any(|band| band.next_row < band.grid.height) {
            if bands[0].next_row >= fetched_rows {
                _fetched = None;
                (fetched_rows, _fetched) = self.fetch_ahead(&bands[0]);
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
                Task::Read(region, texels) => self.read(region, texels),
                Task::Make(tile) => self.make(tile, &bands, rows),
            })?;
            for row in tiles.chunk_by_mut(|a, b| a.level == b.level) {
                let band = &mut bands[row[0].level];
                row.iter()
                    .try_for_each(|tile| writer.add_tile(&mut band.written, &tile.encoded))?;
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
            advance(tiles.len() as u64)?;
        }
        Ok(bands.into_iter().map(|band| band.written).collect())
    }

    /// Has a distant source fetch the next rows of tiles of level 0. Returns the row after them too.
    fn fetch_ahead(&self, band: &Band) -> (u32, Option<Prefetched>) {
        let row_bytes =
            self.pyramid.storage().bytes_for(Extent::new(band.extent.width, TILE.height));
        let rows = (AHEAD_BYTES / row_bytes).clamp(1, band.grid.height.into()) as u32;
        let region =
            Region::new(0, band.next_row * TILE.height, band.extent.width, rows * TILE.height);
        let (region, plane) =
            (region.intersect(band.extent.into()).with_depth(self.layer, 1), self.pyramid.plane(0));
        let cells = (!region.is_empty()).then(|| self.pyramid.cells(plane, region));
        (band.next_row + rows, cells.and_then(|cells| self.pyramid.prefetch_cells(plane, cells)))
    }

    fn read(&self, region: Region, texels: &mut [u8]) -> Result<()> {
        self.pyramid.read_stored(region.with_depth(self.layer, 1), texels)
    }

    fn make(
        &self,
        Made { level, column, texels, encoded }: &mut Made,
        bands: &[Band],
        rows: super::feed::Rows,
    ) -> Result<()> {
        let (band, storage) = (&bands[*level], self.pyramid.storage());
        let region = band.tile(*column, band.next_row);
        *texels = zeroed(storage.bytes_for(region.extent()))?;
        match (level.checked_sub(1), rows) {
            (Some(finer), _) => {
                bands[finer].reduce(&storage, Patch { level: band.extent, region, texels })?
            }
            (None, Some((from, rows))) => storage.blit(from, rows, region, texels),
            (None, None) => self.read(region, texels)?,
        }
        self.encoder.encode(region.extent(), texels).map(|bytes| *encoded = bytes)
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
    grid: Extent,
    rows: VecDeque<Vec<Vec<u8>>>,
    next_row: u32,
    written: Tiles,
}

impl Band {
    fn new(extent: Extent) -> Self {
        Self {
            extent,
            grid: extent.in_tiles(TILE),
            rows: VecDeque::new(),
            next_row: 0,
            written: Tiles::default(),
        }
    }

    fn first_row(&self) -> u32 {
        self.next_row - self.rows.len() as u32
    }

    fn tile(&self, column: u32, row: u32) -> Region {
        Region::of_tile([column, row, 0], TILE, self.extent)
    }

    /// The tiles of `finer` that the start of this level's next row is made from.
    fn needs(&self, finer: &Band) -> Region {
        self.tile(0, self.next_row).rescale(self.extent, finer.extent).in_tiles(TILE)
    }

    fn reduce(&self, storage: &Storage, coarser: Patch<&mut [u8]>) -> Result<()> {
        let region = coarser.region.rescale(coarser.level, self.extent);
        let mut texels = zeroed(storage.bytes_for(region.extent()))?;
        for [column, row, _] in region.in_tiles(TILE).positions() {
            let tile = &self.rows[(row - self.first_row()) as usize][column as usize];
            storage.blit(self.tile(column, row), tile, region, &mut texels);
        }
        storage.reduce(Patch { level: self.extent, region, texels: &texels }, coarser);
        Ok(())
    }
}
