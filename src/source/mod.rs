//! Where texels come from: the [`TileSource`] trait, the file readers, and the adapter that gives
//! any source the engine's tiles and a full chain of levels.

mod cache;
mod file;
mod open;
mod picture;
mod procedural;
mod pyramid;
pub(crate) mod resample;
mod spill;
mod terrain;
pub(crate) mod tiff;

use std::sync::Arc;

pub(crate) use cache::TileCache;
pub use open::{OpenOptions, open};
pub use procedural::Procedural;
pub(crate) use pyramid::{Pyramid, Reading};
pub use terrain::terrain;

use crate::Result;
use crate::error::require;
use crate::texture::{Extent, Hints, Region, Shape, TextureDesc};

/// Anything that can produce the texels of a texture.
///
/// Reads come from several worker threads at once, unless the texture has
/// [`Hints::SINGLE_THREADED`]. One that fails or panics is tried again twice;
/// after that its tiles count as failed, and samples there come from a coarser level.
///
/// ```
/// use miptail::{Format, Region, Result, SourceInfo, TextureDesc, TileSource};
///
/// struct Stripes;
///
/// impl TileSource for Stripes {
///     fn info(&self) -> SourceInfo {
///         SourceInfo::new(TextureDesc::new(4096, 4096, Format::RGBA8))
///     }
///
///     fn read(&self, _level: u32, region: Region, out: &mut [u8]) -> Result<()> {
///         for ([x, _, _], texel) in region.positions().zip(out.chunks_mut(4)) {
///             texel.fill(if x % 16 < 8 { 255 } else { 0 });
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait TileSource: Send + Sync {
    /// What the source holds. The answer must not change.
    fn info(&self) -> SourceInfo;

    /// Writes `region` of the stored level `level` to all of `out`: tightly packed, row by row.
    ///
    /// `level` indexes [`SourceInfo::stored_levels`]. If that level is tiled, `region` is exactly
    /// one tile, clipped to the level. `out` has no particular alignment and is not cleared.
    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()>;

    /// Tells of the hints of a texture that is being added with this source, before it reads.
    fn advise(&self, _hints: Hints) {}

    /// Closes whatever the source holds open, until the next read. A streamer calls this on the
    /// sources that it read longest ago, to keep within its limit of open files.
    fn release(&self) {}
}

impl<S: TileSource + ?Sized> TileSource for Arc<S> {
    fn info(&self) -> SourceInfo {
        S::info(self)
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        S::read(self, level, region, out)
    }

    fn advise(&self, hints: Hints) {
        S::advise(self, hints);
    }

    fn release(&self) {
        S::release(self);
    }
}

/// One level as a source stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredLevel {
    /// Its size, which need not be a power-of-two fraction of level 0's.
    pub extent: Extent,
    /// The unit in which it is decoded, or `None` if any region is as cheap as any other.
    pub tile: Option<Extent>,
}

impl StoredLevel {
    /// A level of this size, in tiles or not.
    pub const fn new(extent: Extent, tile: Option<Extent>) -> Self {
        Self { extent, tile }
    }
}

/// The texture that a source describes, and the levels of it that the source stores.
///
/// The engine makes the other levels from the nearest stored one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceInfo {
    desc: TextureDesc,
    levels: Vec<StoredLevel>,
}

impl SourceInfo {
    /// The most that a stored tile, or an untiled picture, may decode to.
    pub const MAX_TILE_BYTES: u64 = 16 << 30;

    /// A source that has level 0 only, and can read any region of it.
    pub fn new(desc: TextureDesc) -> Self {
        Self { desc, levels: vec![StoredLevel::new(desc.extent, None)] }
    }

    /// A source that can read any region of every level.
    pub fn mipmapped(desc: TextureDesc) -> Self {
        let level = |level| StoredLevel::new(desc.level_extent(level), None);
        Self::with_levels(desc, (0..desc.levels()).map(level))
    }

    /// A source that stores these levels, from level 0 to its coarsest.
    pub fn with_levels(desc: TextureDesc, levels: impl IntoIterator<Item = StoredLevel>) -> Self {
        Self { desc, levels: levels.into_iter().collect() }
    }

    /// Says that every stored level is decoded in tiles of this size, which the engine then caches.
    pub fn tiled(mut self, tile: Extent) -> Self {
        self.levels.iter_mut().for_each(|level| level.tile = Some(tile));
        self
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
        for (index, &StoredLevel { extent, tile }) in self.levels.iter().enumerate() {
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
            }
            finer = extent;
        }
        Ok(())
    }

    /// Checks the arguments of a read, for this crate's own sources, which anyone can call.
    fn check_read(&self, level: u32, region: Region, out: &[u8]) -> Result<()> {
        let sound = self.levels.get(level as usize).is_some_and(|&StoredLevel { extent, tile }| {
            let is_tile =
                |tile| Region::of_tile(region.in_tiles(tile).start(), tile, extent) == region;
            region.is_within(extent) && tile.is_none_or(is_tile)
        });
        require!(sound, "{region} is not a tile or region of stored level {level}");
        let (len, bytes) = (out.len(), self.desc.format.bytes_for(region.extent()));
        require!(len as u64 == bytes, "{region} takes {bytes} bytes, not {len}");
        Ok(())
    }
}

/// A zeroed buffer, or an error if there is no memory for it.
pub(crate) fn zeroed<T: Copy + Default>(count: u64) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>() as u64);
    let mut buffer = Vec::new();
    let len = usize::try_from(count).unwrap_or(usize::MAX);
    buffer
        .try_reserve_exact(len)
        .map_err(|_| crate::Error::other(format!("no memory for {bytes} bytes")))?;
    buffer.resize(len, T::default());
    Ok(buffer)
}
