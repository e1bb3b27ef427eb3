//! One reader for each format, and the choice among them, which goes by a file's first bytes.

#[cfg(feature = "dds")]
mod dds;
#[cfg(feature = "exr")]
mod exr;
#[cfg(feature = "ktx2")]
mod ktx2;
mod picture;
mod png;
#[cfg(any(feature = "dds", feature = "ktx2"))]
mod surfaces;
pub(crate) mod tiff;

use std::ops::Range;
use std::sync::Arc;

use image::metadata::Orientation;

use super::adapt::{decompressed, linearised, upright};
use super::{Input, Metadata, OpenOptions, Prefetched, SourceInfo, TileSource};
use crate::texture::{Channels, ColorSpace, Hints, Region};
use crate::{Error, Result, TileCoding};

/// The part of a reader that knows its format.
trait Decoder: Send + Sync {
    /// The arguments have been checked.
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()>;

    /// The bytes that a read will need, as far as they are known.
    fn ranges(&self, _level: usize, _region: Region) -> Vec<Range<u64>> {
        Vec::new()
    }

    /// As [`TileSource::coding`].
    fn coding(&self, _level: usize) -> Option<TileCoding> {
        None
    }

    /// As [`TileSource::read_coded`], for a level that has a coding. The tiles have been checked.
    fn read_coded(
        &self,
        _level: usize,
        _tiles: &[Region],
        _out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        Ok(None)
    }
}

struct Opened {
    decoder: Box<dyn Decoder>,
    info: SourceInfo,
    metadata: Metadata,
    orientation: Orientation,
}

impl Opened {
    fn new(decoder: impl Decoder + 'static, info: SourceInfo, metadata: Metadata) -> Self {
        Self { decoder: Box::new(decoder), info, metadata, orientation: Orientation::NoTransforms }
    }
}

struct FileSource(Arc<Input>, Opened);

impl TileSource for FileSource {
    fn info(&self) -> SourceInfo {
        self.1.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.1.info.check_read(level, region, out)?;
        let read = contained(&self.0, || self.1.decoder.read(level as usize, region, out));
        self.0.check_unchanged().and(read)
    }

    fn metadata(&self) -> Metadata {
        self.1.metadata.clone()
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        let extent = self.1.info.levels.get(level as usize)?.extent;
        let tiles = tiles.iter().filter(|tile| tile.is_within(extent));
        self.0.prefetch(tiles.flat_map(|&tile| self.1.decoder.ranges(level as usize, tile)))
    }

    /// A distant file is bound by its network, and the host cache spares it requests.
    fn coding(&self, level: u32) -> Option<TileCoding> {
        self.1.info.levels.get(level as usize).filter(|_| !self.0.is_distant())?;
        self.1.decoder.coding(level as usize)
    }

    fn read_coded(
        &self,
        level: u32,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        if self.coding(level).is_none() {
            return Ok(None);
        }
        tiles.iter().try_for_each(|&tile| self.1.info.check_tile(level, tile))?;
        let read = contained(&self.0, || self.1.decoder.read_coded(level as usize, tiles, out));
        self.0.check_unchanged().and(read)
    }

    fn advise(&self, hints: Hints) {
        self.0.advise(hints);
    }

    fn release(&self) {
        self.0.release();
    }
}

pub(crate) fn open(input: &Arc<Input>, options: &OpenOptions) -> Result<Arc<dyn TileSource>> {
    if options.channels.len() > 4 {
        return Err(input.error("at most four channels can be chosen"));
    }
    let mut opened = contained(input, || match &input.read(0, input.len().min(4))?[..] {
        b"II*\0" | b"II+\0" | b"MM\0*" | b"MM\0+" => tiff::open(input, options),
        b"\x89PNG" => png::open(input),
        #[cfg(feature = "exr")]
        b"v/1\x01" => exr::open(input, options),
        #[cfg(feature = "dds")]
        b"DDS " => dds::open(input),
        #[cfg(feature = "ktx2")]
        b"\xabKTX" => ktx2::open(input, options),
        _ => picture::open(input),
    })?;
    if !options.channels.is_empty() && opened.metadata.channels.is_empty() {
        return Err(input.error("channels can be chosen only from EXR, and grey or RGB TIFF"));
    }
    opened.metadata.name = input.path().display().to_string();
    opened.info.desc = options.apply(opened.info.desc);
    opened.info.validate().map_err(|error| input.error(error))?;
    for level in opened.info.stored_levels() {
        let tile = level.tile.map(|tile| Region::of_tile([0; 3], tile, level.extent).extent());
        input.check_expansion(tile.map_or(0, |tile| opened.info.desc.format.bytes_for(tile)))?;
    }
    input.release();

    let (orientation, why_plain) = (opened.orientation, opened.info.why_not_compressed());
    let mut source: Arc<dyn TileSource> = Arc::new(FileSource(input.clone(), opened));
    if let Some(why) = why_plain {
        source = decompressed(source, why);
    }
    if !options.is_as_stored {
        source = upright(source, orientation);
    }
    Ok(if options.color_space == Some(ColorSpace::Srgb) { linearised(source) } else { source })
}

/// Runs a decoder. They are other crates', so this catches their panics, and does not trust them to
/// pass on a read that failed for a moment.
fn contained<T>(input: &Input, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let decode = || std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    super::io::unless_interrupted(decode)?
        .unwrap_or_else(|_| Err(input.error("it is damaged in a way that made its decoder panic")))
}

fn needs_feature(input: &Input, what: &str, feature: &str) -> Error {
    input.error(format!("{what} needs miptail's feature `{feature}`"))
}

/// What holds this many samples a texel: grey, grey and alpha, or colour.
fn channels_for(samples: usize) -> Channels {
    [Channels::Grey, Channels::GreyAlpha, Channels::Rgba][samples.clamp(1, 3) - 1]
}
