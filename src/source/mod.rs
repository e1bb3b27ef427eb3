//! Where texels come from: the [`TileSource`] trait, the file readers, and the adapter that gives
//! any source the engine's tiles and a full chain of levels.

mod adapt;
mod bands;
mod contents;
pub(crate) mod formats;
mod georeference;
mod info;
pub(crate) mod io;
mod memory;
mod metadata;
mod options;
mod procedural;
pub(crate) mod pyramid;
mod terrain;
pub(crate) mod udim;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use adapt::{Relabelled, decompressed};
pub(crate) use bands::keep_leading;
pub use bands::{Bands, SampleType};
pub use contents::{Axis, AxisKind, Picture, Role};
pub(crate) use georeference::GeoKeys;
pub use georeference::Georeference;
pub use info::{SourceInfo, StoredLevel};
pub use io::ByteSource;
#[cfg(feature = "remote")]
pub use io::Remote;
pub(crate) use io::{Input, Place, read_at, write_at};
pub use memory::InMemory;
pub(crate) use metadata::stamp_note;
pub use metadata::{Environment, Metadata, PixelSize, Window};
pub use options::OpenOptions;
pub use procedural::Procedural;
pub(crate) use pyramid::{
    Inputs, Packing, Part, Pass, Plane, Pyramid, Reading, SourceId, StepId, Storage, TileCache,
    Watch, add_terms, resample,
};
pub use terrain::terrain;

use crate::texture::{Hints, Region};
use crate::{Result, TileCoding};

/// Whatever a source has fetched ahead, which it may count on until this is dropped.
pub type Prefetched = Box<dyn Send>;

/// Anything that can produce the texels of a texture.
///
/// Reads come from several worker threads at once, unless the texture has
/// [`Hints::SINGLE_THREADED`]. One that fails or panics is tried again twice. After that its tiles
/// count as failed, and samples there come from a coarser level. If the error
/// [is transient](crate::Error::is_transient), they are tried again for as long as they are wanted.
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
    /// one tile, clipped to the level. In a compressed format, `region` starts at the corner of a
    /// block, and `out` takes rows of blocks. `out` has no particular alignment and is not cleared.
    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()>;

    /// What its file says about it.
    fn metadata(&self) -> Metadata {
        Metadata::default()
    }

    /// What its file stores for each texel, if [`read_bands`](Self::read_bands) can give that. A texel has
    /// at most four channels, and few types. Without bands, the texels are taken for the stored values.
    /// The answer must not change.
    fn bands(&self) -> Option<Bands> {
        None
    }

    /// Like [`read`](Self::read), but writes each texel's stored samples, one after another.
    fn read_bands(&self, _level: u32, _region: Region, _out: &mut [u8]) -> Result<()> {
        Err(no_bands())
    }

    /// Says that these tiles of a stored level are about to be read, one after another. A source
    /// whose reads cost a round trip can fetch them together.
    fn prefetch(&self, _level: u32, _tiles: &[Region]) -> Option<Prefetched> {
        None
    }

    /// How the tiles of a stored level are compressed, if [`read_coded`](Self::read_coded) can hand them
    /// over as they are. A GPU backend then decodes them itself, which is many times as fast. The answer
    /// must not change.
    ///
    /// [`read`](Self::read) must give the same texels, since the streamer takes either way for any tile.
    /// It always uses `read` for tails, and for a tile that the GPU cannot decode.
    fn coding(&self, _level: u32) -> Option<TileCoding> {
        None
    }

    /// Writes the undecoded bytes of some tiles of a stored level to `out`, and returns where each one's
    /// are. It returns `None` if they do not fit, or if any tile is absent or must go through `read`.
    fn read_coded(
        &self,
        _level: u32,
        _tiles: &[Region],
        _out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        Ok(None)
    }

    /// Tells of the hints of a texture that is being added with this source, before it reads.
    fn advise(&self, _hints: Hints) {}

    /// Closes whatever the source holds open, until the next read. A streamer calls this on the
    /// sources that it read longest ago, to keep within its limit of open files.
    fn release(&self) {}
}

fn no_bands() -> crate::Error {
    crate::Error::Unsupported("this source has texels only, and no bands".into())
}

macro_rules! through {
    ($($pointer:ident),*) => {$(
        #[deny(clippy::missing_trait_methods)]
        impl<S: TileSource + ?Sized> TileSource for $pointer<S> {
            fn info(&self) -> SourceInfo {
                S::info(self)
            }

            fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
                S::read(self, level, region, out)
            }

            fn metadata(&self) -> Metadata {
                S::metadata(self)
            }

            fn bands(&self) -> Option<Bands> {
                S::bands(self)
            }

            fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
                S::read_bands(self, level, region, out)
            }

            fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
                S::prefetch(self, level, tiles)
            }

            fn coding(&self, level: u32) -> Option<TileCoding> {
                S::coding(self, level)
            }

            fn read_coded(&self, level: u32, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<Range<usize>>>> {
                S::read_coded(self, level, tiles, out)
            }

            fn advise(&self, hints: Hints) {
                S::advise(self, hints);
            }

            fn release(&self) {
                S::release(self);
            }
        }
    )*};
}
through!(Arc, Box);

impl std::fmt::Debug for dyn TileSource {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("TileSource").field(&self.info().desc()).finish()
    }
}

/// A zeroed buffer, or an error if there is no memory for it. The system provides its pages only as
/// they are written, so a file that promises more than it holds costs little.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(count: u64) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(usize::try_from(count).unwrap_or(usize::MAX)).map_err(
        |()| {
            let bytes = count.saturating_mul(size_of::<T>() as u64);
            crate::Error::other(format!("no memory for {bytes} bytes"))
        },
    )
}
