//! One layer of an array, or one slice of a volume, as a flat source.

use std::sync::Arc;

use crate::source::{
    Bands, Metadata, Prefetched, SourceInfo, StoredLevel, TileSource, no_bands, zeroed,
};
use crate::{Extent, Region, Result, Shape, TextureDesc};

struct OneLayer {
    inner: Arc<dyn TileSource>,
    /// The inner source's.
    levels: Vec<StoredLevel>,
    info: SourceInfo,
    layer: u32,
}

pub(crate) fn one_layer(inner: Arc<dyn TileSource>, layer: u32) -> Arc<dyn TileSource> {
    let SourceInfo { desc, mut levels, reduction } = inner.info();
    // A volume's coarser levels mix its slices.
    levels.retain(|level| level.extent.depth == desc.extent.depth);
    let flatten = |extent: Extent| Extent { depth: 1, ..extent };
    let flat = TextureDesc { shape: Shape::Flat, extent: flatten(desc.extent), ..desc };
    let stored =
        levels.iter().map(|level| StoredLevel::new(flatten(level.extent), level.tile.map(flatten)));
    let info = SourceInfo { reduction, ..SourceInfo::with_levels(flat, stored) };
    Arc::new(OneLayer { inner, levels, info, layer })
}

impl OneLayer {
    /// The region of the inner source that holds one of this layer.
    fn stored_region(&self, level: u32, region: Region) -> Option<Region> {
        let StoredLevel { extent, tile, .. } = *self.levels.get(level as usize)?;
        let depth = tile.map_or(1, |tile| tile.depth);
        let first = self.layer - self.layer % depth;
        Some(region.with_depth(first, depth.min(extent.depth - first)))
    }
}

#[deny(clippy::missing_trait_methods)]
impl TileSource for OneLayer {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let (wanted, format) = (region.with_depth(self.layer, 1), self.info.desc.format);
        let Some(stored) = self.stored_region(level, region).filter(|stored| *stored != wanted)
        else {
            return self.inner.read(level, wanted, out);
        };
        let mut texels = zeroed(format.bytes_for(stored.extent()))?;
        self.inner.read(level, stored, &mut texels)?;
        format.blit(stored, &texels, wanted, out);
        Ok(())
    }

    fn metadata(&self) -> Metadata {
        self.inner.metadata()
    }

    /// The formats that have bands choose their planes themselves.
    fn bands(&self) -> Option<Bands> {
        None
    }

    fn read_bands(&self, _: u32, _: Region, _: &mut [u8]) -> Result<()> {
        Err(no_bands())
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        let stored: Option<Vec<_>> =
            tiles.iter().map(|&tile| self.stored_region(level, tile)).collect();
        self.inner.prefetch(level, &stored?)
    }

    pass_on!(inner: no_coding);
}
