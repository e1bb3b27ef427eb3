//! Turns any source into a tiled pyramidal TIFF, a few rows of tiles at a time.

mod encode;
mod writer;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use encode::Encoder;
use writer::Writer;

use crate::error::require;
use crate::source::resample::{Patch, resample};
use crate::source::{Pyramid, Reading, TileCache, zeroed};
use crate::texture::{Extent, Region, Shape, TextureDesc, blit};
use crate::{Result, TileSource, parallel};

const TILE: Extent = Extent::new(256, 256);
const CACHE_BYTES: u64 = 64 << 20;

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
    let pyramid = Pyramid::new(
        Arc::new(source),
        Arc::new(TileCache::new(CACHE_BYTES)),
        0,
        crate::Hints::empty(),
    )?;
    let desc = pyramid.desc();
    require!(desc.shape == Shape::Flat, "only flat textures can be baked, not layers or volumes");
    let encoder = Encoder::new(desc, options.compression)?;
    let mut writer = Writer::create(path.as_ref(), desc.levels())?;
    let mut bands: Vec<_> = (0..desc.levels()).map(|level| Band::new(&desc, level)).collect();
    let total = bands.iter().map(|band| band.grid.texels()).sum();
    let mut done = 0;
    // The coarsest level that can go on always does, which lets finer rows go the soonest.
    while let Some(level) = (0..bands.len()).rev().find(|&level| can_advance(&bands, level)) {
        let (band, finer) = (&bands[level], level.checked_sub(1).map(|finer| &bands[finer]));
        let mut tiles = vec![(Vec::new(), Vec::new()); band.grid.width as usize];
        parallel::try_for_each(tiles.iter_mut().enumerate(), |(column, (texels, encoded))| {
            let region = band.tile(column as u32, band.next_row);
            *texels = zeroed(desc.format.bytes_for(region.extent()))?;
            if let Some(finer) = finer {
                finer.reduce(&desc, Patch { level: band.extent, region, texels })?;
            } else {
                let (cancelled, scratch) = (&AtomicBool::new(false), &mut Vec::new());
                let mut reading = Reading { cancelled, keep: false, scratch };
                pyramid.read(0, &mut [(region, texels)], &mut reading)?;
            }
            *encoded = encoder.encode(region.extent(), texels)?;
            Ok(())
        })?;
        tiles.iter().try_for_each(|(_, encoded)| writer.add_tile(level, encoded))?;
        done += tiles.len() as u64;
        bands[level].rows.push_back(tiles.into_iter().map(|(texels, _)| texels).collect());
        bands[level].next_row += 1;
        if let [.., finer, band] = &mut bands[..=level] {
            let first_needed = band.needs(finer).y;
            while !finer.rows.is_empty() && finer.first_row() < first_needed {
                finer.rows.pop_front();
            }
        }
        if let Some(report) = &mut options.progress {
            report(done, total);
        }
    }
    writer.finish(|level| encoder.tags(level))
}

fn can_advance(bands: &[Band], level: usize) -> bool {
    let band = &bands[level];
    band.next_row < band.grid.height
        && (level == 0 || band.needs(&bands[level - 1]).end()[1] <= bands[level - 1].next_row)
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
            blit(desc.format.texel_bytes(), self.tile(column, row), tile, region, &mut texels);
        }
        resample(desc, Patch { level: self.extent, region, texels: &texels }, coarser);
        Ok(())
    }
}
