//! Turns any source into a tiled pyramidal TIFF, a few rows of tiles at a time.

mod coverage;
mod description;
mod encode;
mod feed;
mod jpeg;
mod levels;
mod plan;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use encode::Encoder;
use levels::Sheet;
use plan::Plan;
pub(crate) use plan::needs_bands;
use writer::{Page, Writer};

use crate::parallel::Helpers;
use crate::source::{Pyramid, Storage, TileCache, decompressed};
use crate::texture::Extent;
use crate::{Error, Result, TileSource};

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

type Notes<'a> = Box<dyn FnMut(&str) + 'a>;

/// The settings of a bake.
#[derive(Default)]
pub struct BakeOptions<'a> {
    compression: Compression,
    progress: Option<Box<dyn FnMut(u64, u64) + 'a>>,
    notes: Option<Notes<'a>>,
    cancelled: Option<&'a AtomicBool>,
    threads: Option<usize>,
    is_single_level: bool,
    is_native: bool,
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

    /// Calls `report`, before the work starts, with a sentence on each thing in the source that the file will lack.
    pub fn notes(self, report: impl FnMut(&str) + 'a) -> Self {
        Self { notes: Some(Box::new(report)), ..self }
    }

    /// Has the bake fail soon after `flag` is set, and leave no file behind.
    pub fn cancelled_by(self, flag: &'a AtomicBool) -> Self {
        Self { cancelled: Some(flag), ..self }
    }

    /// How many threads work, the caller's included. Without this there is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads.min(1024)), ..self }
    }

    /// Writes level 0 alone, and for speed: it compresses less, and does not wait for the disk.
    pub fn single_level(self) -> Self {
        Self { is_single_level: true, ..self }
    }

    /// Writes the source's [bands](TileSource::bands) even where they are palette indices or inks, which are
    /// otherwise converted to RGB.
    pub fn native(self) -> Self {
        Self { is_native: true, ..self }
    }
}

/// Writes `source` to `path` as a tiled pyramidal TIFF (BigTIFF past 4 GiB), on all cores.
///
/// Every level is made afresh from level 0, in linear light and weighted by straight alpha. The file keeps
/// the source's bands and their type, its nodata, georeference, texel size, ICC profile and wrap modes. Layers,
/// or the slices of a volume, become the planes of an OME-TIFF. `path` is replaced only by a complete file.
pub fn bake(
    source: impl TileSource + 'static,
    path: impl AsRef<Path>,
    mut options: BakeOptions,
) -> Result<()> {
    let plan = Plan::new(&source, &options)?;
    if let Some(report) = &mut options.notes {
        plan.losses().iter().for_each(|loss| report(loss));
    }
    let source = decompressed(Arc::new(source), "to be baked");
    let storage = plan.storage(&*source);
    let mut parts =
        vec![Part::new(source.clone(), storage, Encoder::new(plan.samples, storage, &options))?];
    if plan.has_mask {
        let mask: Arc<dyn TileSource> = Arc::new(coverage::Coverage::new(source));
        let storage = Storage::texels(&*mask);
        parts.push(Part::new(mask, storage, Encoder::for_mask(storage))?);
    }

    let mut writer = Writer::create(path.as_ref())?;
    writer.is_synced = !options.is_single_level;
    let (extents, layers) = (plan.extents(), plan.desc.extent.depth);
    let total = extents.iter().map(|extent| extent.in_tiles(TILE).texels()).sum::<u64>()
        * u64::from(layers)
        * parts.len() as u64;
    let (mut done, mut helpers, mut pages) = (0, Helpers::new(options.threads), Vec::new());
    let mut advance = |tiles| {
        done += tiles;
        options.progress.iter_mut().for_each(|report| report(done, total));
        match options.cancelled.is_some_and(|flag| flag.load(Relaxed)) {
            true => Err(Error::file(&path, "it was cancelled, and nothing was written")),
            false => Ok(()),
        }
    };
    for layer in 0..layers {
        for (index, Part { pyramid, is_in_order, encoder }) in parts.iter().enumerate() {
            let sheet =
                Sheet { pyramid, layer, is_in_order: *is_in_order, encoder, extents: &extents };
            let levels =
                sheet.write(&mut writer, &mut helpers, &mut advance)?.into_iter().enumerate();
            let mut levels = levels.map(|(level, tiles)| {
                let mut tags = encoder.tags(level, extents[level]);
                tags.extend(
                    (index == 0)
                        .then(|| description::tags(&plan, level, layer))
                        .into_iter()
                        .flatten(),
                );
                Page { tags, tiles, children: Vec::new() }
            });
            // A plane of a stack keeps its levels in sub-directories, as OME-TIFF asks.
            match levels.next() {
                Some(first) if layers > 1 => {
                    pages.push(Page { children: levels.collect(), ..first })
                }
                first => pages.extend(first.into_iter().chain(levels)),
            }
        }
    }
    writer.finish(pages, options.yields)
}

/// The picture, or its mask.
struct Part {
    pyramid: Pyramid,
    is_in_order: bool,
    encoder: Encoder,
}

impl Part {
    fn new(source: Arc<dyn TileSource>, storage: Storage, encoder: Encoder) -> Result<Self> {
        let mut pyramid = Pyramid::holding(storage, source, TileCache::new(CACHE_BYTES).into())?;
        Ok(Self { is_in_order: pyramid.will_read_in_order(), pyramid, encoder })
    }
}
