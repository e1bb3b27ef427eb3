//! A source that is flipped or rotated, as its file's orientation says.

use std::sync::Arc;

use image::metadata::Orientation;

use super::{decompressed, rearranged};
use crate::source::{Metadata, PixelSize, Prefetched, SourceInfo, StoredLevel, TileSource};
use crate::{Extent, Region, Result};

struct Upright {
    inner: Arc<dyn TileSource>,
    stored: SourceInfo,
    info: SourceInfo,
    /// Rows are stored as columns.
    transposes: bool,
    /// Each stored axis runs backwards.
    flips: [bool; 2],
}

pub(crate) fn upright(inner: Arc<dyn TileSource>, orientation: Orientation) -> Arc<dyn TileSource> {
    let (transposes, flips) = match orientation {
        Orientation::NoTransforms => return inner,
        Orientation::FlipHorizontal => (false, [true, false]),
        Orientation::Rotate180 => (false, [true, true]),
        Orientation::FlipVertical => (false, [false, true]),
        Orientation::Rotate90FlipH => (true, [false, false]),
        Orientation::Rotate90 => (true, [false, true]),
        Orientation::Rotate270FlipH => (true, [true, true]),
        Orientation::Rotate270 => (true, [true, false]),
    };
    let inner = decompressed(inner, "since it must be turned");
    let turn =
        |e: Extent| if transposes { Extent { width: e.height, height: e.width, ..e } } else { e };
    let (stored, mut info) = (inner.info(), inner.info());
    info.desc.extent = turn(info.desc.extent);
    for level in &mut info.levels {
        let tile = if level.is_in_order { Some(level.extent) } else { level.tile };
        *level = StoredLevel::new(turn(level.extent), tile.map(turn));
    }
    Arc::new(Upright { inner, stored, info, transposes, flips })
}

impl Upright {
    /// Exchanges the axes if rows are stored as columns. Like `flip`, it is its own inverse.
    fn swap(&self, [x, y, z]: [u32; 3]) -> [u32; 3] {
        if self.transposes { [y, x, z] } else { [x, y, z] }
    }

    /// Reverses the stored axes that run backwards.
    fn flip(&self, level: usize, at: [u32; 3]) -> [u32; 3] {
        let size = self.stored.levels[level].extent.axes();
        std::array::from_fn(|i| if i < 2 && self.flips[i] { size[i] - 1 - at[i] } else { at[i] })
    }

    /// Where a region of the upright picture lies in the stored one.
    fn stored_region(&self, level: usize, region: Region) -> Region {
        let corners = [region.start(), region.end().map(|end| end - 1)];
        let [a, b] = corners.map(|corner| self.flip(level, self.swap(corner)));
        Region::from_spans(|i| (a[i].min(b[i]), a[i].max(b[i]) + 1))
    }

    /// Fills an upright region with texels of `size` bytes, which `read` gives as they are stored.
    fn turn(
        &self,
        level: usize,
        region: Region,
        size: usize,
        out: &mut [u8],
        read: impl Fn(Region, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let stored = (self.stored.levels[level], self.stored_region(level, region));
        let place = |at| region.index_of(self.swap(self.flip(level, at)));
        rearranged::scatter(stored, size, read, place, out)
    }
}

#[deny(clippy::missing_trait_methods)]
impl TileSource for Upright {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let size = self.info.desc.format.unit_bytes();
        self.turn(level as usize, region, size, out, |part, out| self.inner.read(level, part, out))
    }

    fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        let size = self.info.check_bands(self.bands(), level, region, out)?.texel_bytes();
        self.turn(level as usize, region, size, out, |part, out| {
            self.inner.read_bands(level, part, out)
        })
    }

    fn metadata(&self) -> Metadata {
        let mut metadata = self.inner.metadata();
        if let Some(PixelSize::Metres(size) | PixelSize::MapUnits(size)) = &mut metadata.pixel_size
            && self.transposes
        {
            size.reverse();
        }
        let size = self.stored.desc.extent.axes();
        let origin = [0, 1].map(|i| if self.flips[i] { f64::from(size[i]) } else { 0.0 });
        let [x, y] = self.flips.map(|flips| if flips { -1.0 } else { 1.0 });
        let [across, down] =
            if self.transposes { [[0.0, y], [x, 0.0]] } else { [[x, 0.0], [0.0, y]] };
        metadata.georeference = metadata.georeference.map(|map| map.moved(origin, across, down));
        metadata.notes.push("It is turned upright, as its orientation says.".into());
        metadata
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        let index = level as usize;
        let extent = self.info.levels.get(index)?.extent;
        let sound = tiles.iter().filter(|tile| tile.is_within(extent));
        let stored = sound.map(|&tile| self.stored_region(index, tile));
        self.inner.prefetch(level, &rearranged::all_parts(self.stored.levels[index], stored))
    }

    pass_on!(inner: bands, no_coding);
}
