//! What a source holds: its texture, and the levels of it that are stored.

use super::resample::Reduction;
use super::{Bands, no_bands};
use crate::Result;
use crate::error::require;
use crate::texture::{Extent, Region, Shape, TextureDesc};

/// A compressed chain that stops at a level no wider than this lacks nothing that matters.
const SMALL_ENOUGH: u32 = 16;

/// One level as a source stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredLevel {
    /// Its size, which need not be a power-of-two fraction of level 0's.
    pub extent: Extent,
    /// The unit in which it is decoded, or `None` if any region is as cheap as any other.
    pub tile: Option<Extent>,
    /// See [`in_order`](Self::in_order).
    pub is_in_order: bool,
}

impl StoredLevel {
    /// A level of this size, in tiles or not.
    pub const fn new(extent: Extent, tile: Option<Extent>) -> Self {
        Self { extent, tile, is_in_order: false }
    }

    /// Says that its tiles are bands of whole rows, which are cheap only from top to bottom, as in a
    /// stream. A streamer then reads them all in one pass, and keeps the result.
    pub const fn in_order(self) -> Self {
        Self { is_in_order: true, ..self }
    }
}

/// The texture that a source describes, and the levels of it that the source stores.
///
/// The engine makes the other levels from the nearest stored one. A block-compressed source stays
/// compressed on a GPU if it stores every level down to 16 texels a side, and is otherwise decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceInfo {
    pub(crate) desc: TextureDesc,
    pub(super) levels: Vec<StoredLevel>,
    pub(crate) reduction: Reduction,
}

impl SourceInfo {
    /// The most that a stored tile, or an untiled picture, may decode to.
    pub const MAX_TILE_BYTES: u64 = 16 << 30;

    /// A source that has level 0 only, and can read any region of it.
    pub fn new(desc: TextureDesc) -> Self {
        Self::with_levels(desc, [StoredLevel::new(desc.extent, None)])
    }

    /// A source that can read any region of every level.
    pub fn mipmapped(desc: TextureDesc) -> Self {
        let level = |level| StoredLevel::new(desc.level_extent(level), None);
        Self::with_levels(desc, (0..desc.levels()).map(level))
    }

    /// A source that stores these levels, from level 0 to its coarsest.
    pub fn with_levels(desc: TextureDesc, levels: impl IntoIterator<Item = StoredLevel>) -> Self {
        let mut info = Self {
            desc: TextureDesc { last_level: None, ..desc },
            levels: levels.into_iter().collect(),
            reduction: Reduction::Mean,
        };
        if desc.format.block().is_some()
            && info.why_not_compressed().is_none()
            && (info.levels.len() as u32) < desc.full_levels()
        {
            info.desc.last_level = Some(info.levels.len() as u32 - 1);
        }
        info
    }

    /// If its blocks would have to be decoded on a GPU too, the end of a sentence that says why.
    pub(crate) fn why_not_compressed(&self) -> Option<&'static str> {
        let is_regular = (0..).zip(&self.levels).all(|(i, level)| {
            i < self.desc.full_levels() && level.extent == self.desc.level_extent(i)
        });
        let reaches_far = self
            .levels
            .last()
            .is_some_and(|last| last.extent.width.max(last.extent.height) <= SMALL_ENOUGH);
        match () {
            () if self.desc.shape == Shape::Volume => Some("since it is a volume"),
            () if is_regular && reaches_far => None,
            () => Some("since it lacks levels that must be made"),
        }
    }

    /// Says that every stored level is decoded in tiles of this size, which the engine then caches.
    pub fn tiled(mut self, tile: Extent) -> Self {
        self.levels.iter_mut().for_each(|level| level.tile = Some(tile));
        self
    }

    /// Says that the values are labels, so that a missing level takes the nearest texel and not the mean.
    pub fn labels(self) -> Self {
        Self { reduction: Reduction::Nearest, ..self }
    }

    /// The texture.
    pub fn desc(&self) -> TextureDesc {
        self.desc
    }

    /// The levels that the source stores, finest first.
    pub fn stored_levels(&self) -> &[StoredLevel] {
        &self.levels
    }

    pub(crate) fn validate(&self) -> Result<()> {
        self.desc.validate()?;
        let mut finer = self.desc.extent;
        require!(
            self.levels.first().is_some_and(|level| level.extent == finer),
            "a source's first stored level must have the texture's size, {finer}"
        );
        for (index, &StoredLevel { extent, tile, is_in_order }) in self.levels.iter().enumerate() {
            require!(
                Region::from(extent).is_within(finer)
                    && (self.desc.shape == Shape::Volume || extent.depth == finer.depth),
                "stored level {index}, of {extent}, cannot follow one of {finer}"
            );
            if let Some(tile) = tile {
                let bytes =
                    self.desc.format.bytes_for(Region::of_tile([0; 3], tile, extent).extent());
                require!(
                    (1..=Self::MAX_TILE_BYTES).contains(&bytes),
                    "stored level {index} has tiles of {tile}, which are empty or over 16 GiB"
                );
                let side = self.desc.format.block_side();
                require!(
                    (0..2).all(|i| tile.axes()[i].is_multiple_of(side)
                        || tile.axes()[i] >= extent.axes()[i]),
                    "stored level {index} has tiles of {tile}, which are not whole blocks"
                );
            }
            require!(
                !is_in_order
                    || extent.depth == 1 && tile.is_some_and(|tile| tile.width >= extent.width),
                "stored level {index} is read in order, so its tiles must be whole rows of a flat picture"
            );
            finer = extent;
        }
        Ok(())
    }

    /// Checks the arguments of a read, for this crate's own sources, which anyone can call.
    pub(super) fn check_read(&self, level: u32, region: Region, out: &[u8]) -> Result<()> {
        self.check_tile(level, region)?;
        let (len, bytes) = (out.len(), self.desc.format.bytes_for(region.extent()));
        require!(len as u64 == bytes, "{region} takes {bytes} bytes, not {len}");
        Ok(())
    }

    /// The same, for a read of bands.
    pub(super) fn check_bands(
        &self,
        bands: Option<Bands>,
        level: u32,
        region: Region,
        out: &[u8],
    ) -> Result<Bands> {
        let bands = bands.ok_or_else(no_bands)?;
        self.check_tile(level, region)?;
        let (len, bytes) =
            (out.len(), region.extent().texels().saturating_mul(bands.texel_bytes() as u64));
        require!(len as u64 == bytes, "the bands of {region} take {bytes} bytes, not {len}");
        Ok(bands)
    }

    pub(crate) fn check_tile(&self, level: u32, region: Region) -> Result<()> {
        let sound =
            self.levels.get(level as usize).is_some_and(|&StoredLevel { extent, tile, .. }| {
                let is_tile =
                    |tile| Region::of_tile(region.in_tiles(tile).start(), tile, extent) == region;
                region.is_within(extent)
                    && (region.x | region.y).is_multiple_of(self.desc.format.block_side())
                    && tile.is_none_or(is_tile)
            });
        require!(sound, "{region} is not a tile or region of stored level {level}");
        Ok(())
    }
}
