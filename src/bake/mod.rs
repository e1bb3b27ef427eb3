//! Turns any source into a tiled pyramidal TIFF, a few rows of tiles at a time.

mod encode;
mod feed;
mod jpeg;
mod writer;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use encode::Encoder;
use feed::Feed;
use writer::Writer;

use crate::error::require;
use crate::source::resample::{Patch, resample};
use crate::source::{Pyramid, SourceId, TileCache, decompressed, zeroed};
use crate::texture::{Extent, Hints, Policy, Region, Shape, TextureDesc, blit};
use crate::{Result, TileSource, parallel};

const TILE: Extent = Extent::new(256, 256);
const CACHE_BYTES: u64 = 48 << 20;

/// How the tiles of a baked file are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// Without loss, and readable everywhere.
    #[default]
    Deflate,
    /// Without loss, and quicker to read than deflate.
    Zstd,
    /// With loss, at a quality from 1 to 100. Only for opaque 8-bit grey or colour.
    Jpeg(u8),
}

/// The settings of a bake.
#[derive(Default)]
pub struct BakeOptions<'a> {
    compression: Compression,
    progress: Option<Box<dyn FnMut(u64, u64) + 'a>>,
    /// A file that is there by the end stays, and this bake is thrown away.
    pub(crate) yields: bool,
}

impl std::fmt::Debug for BakeOptions<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("BakeOptions")
            .field("compression", &self.compression)
            .finish_non_exhaustive()
    }
}

impl<'a> BakeOptions<'a> {
    /// Deflate, and no progress reports.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the compression.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Calls `report(done, total)`, in tiles, as the bake goes on.
    pub fn progress(self, report: impl FnMut(u64, u64) + 'a) -> Self {
        Self { progress: Some(Box::new(report)), ..self }
    }
}

/// Writes `source` to `path` as a tiled pyramidal TIFF (BigTIFF past 4 GiB), on all cores.
///
/// Every level is made afresh from level 0, in linear light and weighted by straight alpha.
/// `path` is replaced only by a complete file.
pub fn bake(
    source: impl TileSource + 'static,
    path: impl AsRef<Path>,
    mut options: BakeOptions,
) -> Result<()> {
    let (source, cache) =
        (decompressed(Arc::new(source), "to be baked"), TileCache::new(CACHE_BYTES));
    let mut pyramid =
        Pyramid::new(source, cache.into(), SourceId::default(), Policy::new(Hints::empty()))?;
    let desc = TextureDesc { last_level: None, ..pyramid.desc() };
    require!(desc.shape == Shape::Flat, "only flat textures can be baked, not layers or volumes");
    let mut feed = Feed::new(&mut pyramid);
    let encoder = Encoder::new(desc, options.compression)?;
    let mut writer = Writer::create(path.as_ref(), desc.levels())?;
    let mut bands: Vec<_> = (0..desc.levels()).map(|level| Band::new(&desc, level)).collect();
    let total = bands.iter().map(|band| band.grid.texels()).sum();
    let (mut done, mut helpers) = (0, parallel::Helpers::default());
    // Each turn, every level that can makes a row of tiles, while the next rows of the source are read.
    while done < total {
        let ready = (0..bands.len()).filter(|&level| match level {
            0 => feed.has(bands[0].next_row),
            _ => can_advance(&bands, level),
        });
        let places =
            ready.flat_map(|level| (0..bands[level].grid.width).map(move |column| (level, column)));
        let mut tiles: Vec<_> = places
            .map(|(level, column)| Made { level, column, texels: Vec::new(), encoded: Vec::new() })
            .collect();
        let (mut tasks, rows) = feed.advance(Task::Read)?;
        tasks.extend(tiles.iter_mut().map(Task::Make));
        helpers.try_for_each(tasks.into_iter(), |task| match task {
            Task::Read(region, texels) => pyramid.read_stored(region, texels),
            Task::Make(Made { level, column, texels, encoded }) => {
                let band = &bands[*level];
                let region = band.tile(*column, band.next_row);
                *texels = zeroed(desc.format.bytes_for(region.extent()))?;
                match (level.checked_sub(1), rows) {
                    (Some(finer), _) => {
                        bands[finer].reduce(&desc, Patch { level: band.extent, region, texels })?
                    }
                    (None, Some((from, rows))) => desc.format.blit(from, rows, region, texels),
                    (None, None) => pyramid.read_stored(region, texels)?,
                }
                encoder.encode(region.extent(), texels).map(|bytes| *encoded = bytes)
            }
        })?;
        done += tiles.len() as u64;
        for row in tiles.chunk_by_mut(|a, b| a.level == b.level) {
            row.iter().try_for_each(|tile| writer.add_tile(tile.level, &tile.encoded))?;
            let band = &mut bands[row[0].level];
            band.rows
                .push_back(row.iter_mut().map(|tile| std::mem::take(&mut tile.texels)).collect());
            band.next_row += 1;
        }
        for level in 1..bands.len() {
            let (first_needed, finer) =
                (bands[level].needs(&bands[level - 1]).y, &mut bands[level - 1]);
            while !finer.rows.is_empty() && finer.first_row() < first_needed {
                finer.rows.pop_front();
            }
        }
        if let Some(report) = &mut options.progress {
            report(done, total);
        }
    }
    writer.yields = options.yields;
    let metadata = pyramid.source().metadata();
    writer.finish(|level| {
        let mut tags = encoder.tags(level);
        tags.extend((level == 0).then(|| encode::inherited_tags(&metadata)).into_iter().flatten());
        tags
    })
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
}

impl Band {
    fn new(desc: &TextureDesc, level: u32) -> Self {
        let extent = desc.level_extent(level);
        Self { extent, grid: extent.in_tiles(TILE), rows: VecDeque::new(), next_row: 0 }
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

    fn reduce(&self, desc: &TextureDesc, coarser: Patch<&mut [u8]>) -> Result<()> {
        let region = coarser.region.rescale(coarser.level, self.extent);
        let mut texels = zeroed(desc.format.bytes_for(region.extent()))?;
        for [column, row, _] in region.in_tiles(TILE).positions() {
            let tile = &self.rows[(row - self.first_row()) as usize][column as usize];
            blit(desc.format.unit_bytes(), self.tile(column, row), tile, region, &mut texels);
        }
        resample(desc, Patch { level: self.extent, region, texels: &texels }, coarser);
        Ok(())
    }
}
