//! A cube map that is stored as one picture, cut into six layers in the order and orientation of a DDS's.

use std::sync::Arc;

use super::rearranged;
use crate::source::{Environment, Metadata, Prefetched, SourceInfo, StoredLevel, TileSource};
use crate::{Extent, Region, Result, Shape, TextureDesc};

/// How the faces lie in the picture.
#[derive(Clone, Copy)]
pub(crate) enum Faces {
    /// OpenEXR's: one below another, each mirrored.
    Column,
    /// RenderMan's: the positive three above the negative three, each in the corner of a cell. A face of level 0
    /// has this side.
    Grid(u32),
}

impl Faces {
    /// `None` unless this is such a picture.
    pub fn of(info: &SourceInfo, metadata: &Metadata) -> Option<Self> {
        let [width, height, _] = info.desc.extent.axes().map(u64::from);
        if metadata.environment != Some(Environment::Cube) || info.desc.shape != Shape::Flat {
            return None;
        } else if height == 6 * width {
            return Some(Self::Column);
        }
        let cell = (width / 3).min(height / 2) as u32;
        let side = metadata.origin.face_side.filter(|side| (1..=cell).contains(side));
        side.or((2 * width == 3 * height).then_some(cell)).map(Self::Grid)
    }

    pub fn into_layers(self, inner: Arc<dyn TileSource>) -> Arc<dyn TileSource> {
        let (stored, mut levels) = (inner.info(), Vec::<StoredLevel>::new());
        for (index, level) in stored.levels.iter().enumerate() {
            let Extent { width, height, .. } = level.extent;
            let side = match self {
                Self::Column => width.min(height / 6),
                Self::Grid(side) if index == 0 => side,
                // Nothing says where the faces of a padded level end, so it is made afresh.
                Self::Grid(side) => Some(side.unbounded_shr(index as u32))
                    .filter(|side| [width, height] == [3 * side, 2 * side])
                    .unwrap_or(0),
            };
            if side == 0 || levels.last().is_some_and(|finer| finer.extent.width <= side) {
                break;
            }
            let tile = if level.is_in_order { Some(level.extent) } else { level.tile };
            let tile = tile.map(|tile| Extent::new(tile.width.min(side), tile.height.min(side)));
            levels.push(StoredLevel::new(Extent { depth: 6, ..Extent::new(side, side) }, tile));
        }
        let desc = TextureDesc { extent: levels[0].extent, ..stored.desc.layered(6) };
        let info =
            SourceInfo { reduction: stored.reduction, ..SourceInfo::with_levels(desc, levels) };
        Arc::new(Cube { inner, stored, info, faces: self })
    }
}

struct Cube {
    inner: Arc<dyn TileSource>,
    stored: SourceInfo,
    info: SourceInfo,
    faces: Faces,
}

impl Cube {
    /// Where a face starts in the picture.
    fn corner(&self, level: usize, face: u32) -> [u32; 2] {
        let Extent { width, height, .. } = self.stored.levels[level].extent;
        match self.faces {
            Faces::Column => [0, face * self.info.levels[level].extent.width],
            Faces::Grid(_) => [face / 2 * (width / 3), face % 2 * (height / 2)],
        }
    }

    /// Goes between a texel of a face as it is stored and as it is given, either way.
    fn mirror(&self, level: usize, [x, y, face]: [u32; 3]) -> [u32; 3] {
        let last = self.info.levels[level].extent.width - 1;
        match (self.faces, face) {
            (Faces::Grid(_), _) => [x, y, face],
            (Faces::Column, 2 | 3) => [x, last - y, face],
            (Faces::Column, _) => [last - x, y, face],
        }
    }

    /// Where the part of a region that is on one face lies in the picture.
    fn stored_region(&self, level: usize, region: Region, face: u32) -> Region {
        let [a, b] = [[region.x, region.y, face], [region.end()[0] - 1, region.end()[1] - 1, face]]
            .map(|texel| self.mirror(level, texel));
        let [left, top] = self.corner(level, face);
        Region::new(left + a[0].min(b[0]), top + a[1].min(b[1]), region.width, region.height)
    }

    fn cut(
        &self,
        level: usize,
        region: Region,
        size: usize,
        out: &mut [u8],
        read: impl Fn(Region, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        (region.z..region.end()[2]).try_for_each(|face| {
            let [left, top] = self.corner(level, face);
            let place = |[x, y, _]: [u32; 3]| {
                region.index_of(self.mirror(level, [x - left, y - top, face]))
            };
            let stored = (self.stored.levels[level], self.stored_region(level, region, face));
            rearranged::scatter(stored, size, &read, place, out)
        })
    }
}

#[deny(clippy::missing_trait_methods)]
impl TileSource for Cube {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let size = self.info.desc.format.unit_bytes();
        self.cut(level as usize, region, size, out, |part, out| self.inner.read(level, part, out))
    }

    fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        let size = self.info.check_bands(self.bands(), level, region, out)?.texel_bytes();
        self.cut(level as usize, region, size, out, |part, out| {
            self.inner.read_bands(level, part, out)
        })
    }

    fn metadata(&self) -> Metadata {
        let mut metadata = self.inner.metadata();
        metadata.origin.edge_levels =
            metadata.origin.edge_levels.min(self.info.levels.len() as u32);
        metadata.origin.variant += "faces;";
        metadata.notes.push("The six faces of its cube are layers.".into());
        metadata
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        let index = level as usize;
        let extent = self.info.levels.get(index)?.extent;
        let sound = tiles.iter().filter(|tile| tile.is_within(extent));
        let stored = sound.map(|&tile| self.stored_region(index, tile, tile.z));
        self.inner.prefetch(level, &rearranged::all_parts(self.stored.levels[index], stored))
    }

    pass_on!(inner: bands, no_coding);
}
