//! Turns any source into a file that streams well, a few rows of tiles at a time.

#[cfg(feature = "bake-blocks")]
mod blocks;
mod coverage;
mod description;
mod destination;
mod encode;
mod feed;
mod jpeg;
mod levels;
mod options;
mod plan;
mod tiff;
mod writer;

use std::path::Path;
use std::sync::Arc;

use options::Container;
pub use options::{BakeOptions, Compression};
use plan::Plan;
pub(crate) use plan::needs_bands;

use crate::source::decompressed;
use crate::{Block, ColorSpace, Error, OpenOptions, Result, TileSource};

/// Writes `source` to `path` with all its levels, on all cores. `path` is replaced only by a complete file.
///
/// Every level is made afresh from level 0, in linear light and weighted by straight alpha. The ending of
/// the name decides what is written:
///
/// | name | file |
/// |---|---|
/// | `.dds`, `.ktx2` | [Compressed blocks](Compression::Blocks). Layers become an array |
/// | `.tx` | A TIFF of one plane's texels, which OpenImageIO takes for a texture of its own |
/// | Any other | A tiled pyramidal TIFF, or BigTIFF past 4 GiB |
///
/// That last keeps the source's bands and their type, its nodata, georeference, texel size, ICC profile and
/// wrap modes. Layers, or the slices of a volume, become the planes of an OME-TIFF.
pub fn bake(
    source: impl TileSource + 'static,
    path: impl AsRef<Path>,
    options: BakeOptions,
) -> Result<()> {
    let path = path.as_ref();
    let plan = Plan::new(&source, Container::of(path), &options)?;
    let source = decompressed(Arc::new(source), "to be baked");
    match options.compression {
        #[cfg(feature = "bake-blocks")]
        Compression::Blocks(block) => blocks::write(source, &plan, block, path, options),
        #[cfg(not(feature = "bake-blocks"))]
        Compression::Blocks(_) => Err(Error::Unsupported(
            "writing BC blocks needs miptail's feature `bake-blocks`".into(),
        )),
        _ => tiff::write(source, &plan, path, options),
    }
}

/// Opens `input` and [bakes](bake) it, unless `output` is up to date. Returns whether it wrote anything.
///
/// The output is up to date if this version baked it, with the same settings, from a file of this path, size
/// and time. It never is if the input is remote, or is read from several files.
///
/// BC4 and BC5 hold data, so for them the input is opened as linear unless `reading` says otherwise.
pub fn bake_file(
    input: impl AsRef<Path>,
    reading: &OpenOptions,
    output: impl AsRef<Path>,
    mut options: BakeOptions,
) -> Result<bool> {
    let (input, output, mut reading) = (input.as_ref(), output.as_ref(), reading.clone());
    if input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|own| own == input)) {
        return Err(Error::file(output, "the output would replace the input"));
    }
    options.validate(Container::of(output))?;
    if matches!(options.compression, Compression::Blocks(Block::Bc4 | Block::Bc5))
        && !reading.applies_icc_profile
    {
        reading.color_space.get_or_insert(ColorSpace::Linear);
    }
    // It is taken first, so that a change to the input during the bake shows the next time.
    let stamp = stamp(input, &reading, Container::of(output), &options);
    let source = reading.open(input)?;
    let stamp = stamp.filter(|_| !source.metadata().origin.has_companions);
    if !options.is_forced && output.is_file() {
        let old = crate::open(output).ok().and_then(|old| old.metadata().origin.stamp);
        if old.is_none() && options.spares_other_files {
            return Err(Error::file(
                output,
                "it was not baked by miptail, and is replaced only by force",
            ));
        } else if old.is_some() && old == stamp {
            return Ok(false);
        }
    }
    // An input that has no stamp gets one that matches none.
    options.stamp = Some(stamp.unwrap_or(0));
    bake(source, output, options).map(|()| true)
}

/// A hash of all that decides what is baked from a local file. If it differs for another reason, such as
/// another compiler, the file is only baked once more.
fn stamp(
    input: &Path,
    reading: &OpenOptions,
    container: Container,
    options: &BakeOptions,
) -> Option<u64> {
    use std::hash::{Hash, Hasher};
    let (file, mut hasher) = (input.metadata().ok()?, siphasher::sip::SipHasher13::new());
    let BakeOptions { compression, tile, wrap, is_single_level, is_native, .. } = options;
    (env!("CARGO_PKG_VERSION"), input.canonicalize().ok()?, file.len(), file.modified().ok()?)
        .hash(&mut hasher);
    (container, compression, tile, wrap, is_single_level, is_native).hash(&mut hasher);
    reading.hash_meaning(&mut hasher);
    Some(hasher.finish())
}
