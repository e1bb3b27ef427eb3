//! Any rectangle of any level of a source, in the caller's memory, with no streamer and no backend.

mod coded;
mod crop;
mod cropped;
mod gather;
mod pixels;
mod resize;
mod reuse;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crop::Level;
pub use crop::{Crop, PixelType};
use gather::{Gatherer, Target};
use pixels::Pixels;
use resize::{Band, Scale};
use reuse::Reuse;

use crate::error::require;
use crate::parallel::{self, Helpers};
use crate::source::{Bands, Plane, Pyramid, Storage, TileCache, Watch, decompressed, zeroed};
use crate::texture::{Extent, Region};
use crate::{Metadata, Prefetched, Result, SourceInfo, TileSource};

/// A resized crop is made in bands that each take about this much of a level, and so many bytes at a time.
const BAND_BYTES: u64 = 2 << 20;
const ROUND_BYTES: u64 = 16 << 20;
/// A read from top to bottom fetches tiles that decode to this much at a time.
const AHEAD_BYTES: f64 = (96 << 20) as f64;
/// A stored level is not resampled by more than this. A level is made in between.
const MOST_REDUCTION: f64 = 4.0;
/// A crop's corner is at most this far from the picture's, so that floats hold its position exactly.
const FARTHEST: u64 = 1 << 40;

/// The settings of a [`RegionReader`].
#[derive(Clone, Copy, Debug)]
pub struct ReaderOptions {
    cache_bytes: u64,
    threads: Option<usize>,
    is_top_down: bool,
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self { cache_bytes: 64 << 20, threads: None, is_top_down: false }
    }
}

impl ReaderOptions {
    /// A cache of 64 MiB, and a thread for each core.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most memory that decoded tiles are kept in: at least 16 MiB, or 0 to keep no stored tiles. Even then,
    /// levels that must be made take up to 16 MiB, and an untiled picture goes to a temporary file.
    pub fn cache_budget(self, bytes: u64) -> Self {
        Self { cache_bytes: bytes, ..self }
    }

    /// How many threads work on one call, the caller's included. They last only as long as the call.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Promises that one crop will be read once, in [windows](Crop::window) from top to bottom. A remote file
    /// is then fetched ahead. One that can only be decoded in that order, as a PNG, needs no temporary copy, but
    /// any other read of it starts again from the top.
    pub fn top_down(self) -> Self {
        Self { is_top_down: true, ..self }
    }
}

/// Reads rectangles of a source into memory. Threads can share one, and clones share its cache.
///
/// ```
/// use miptail::{Crop, PixelType, RegionReader};
///
/// let reader = RegionReader::new(miptail::open("assets/bmng.jpg")?)?;
/// let crops = [Crop::new(2500, 900, 224, 224), Crop::new(0, 0, 448, 448).level(2).resized(224, 224)];
/// let mut patches = vec![0; 2 * 224 * 224 * 3];
/// reader.read_batch(&crops, PixelType::Rgb8, &mut patches)?;
/// # miptail::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct RegionReader {
    info: SourceInfo,
    texels: Arc<Pyramid>,
    /// Unless its texels are all that the source has.
    bands: Option<Arc<Pyramid>>,
    threads: usize,
    cache_bytes: u64,
    reuse: Arc<Mutex<Reuse>>,
    is_in_order: bool,
    /// Only if it is read from top to bottom.
    ahead: Option<Arc<Mutex<Ahead>>>,
    interruption: Option<Arc<AtomicBool>>,
}

/// The rows of a crop for which bytes have been fetched ahead.
#[derive(Default)]
struct Ahead {
    rows: Range<u32>,
    _held: Option<Prefetched>,
}

impl std::fmt::Debug for RegionReader {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("RegionReader").field(&self.info.desc()).finish()
    }
}

/// A crop that has been checked.
struct Placed {
    plane: Plane,
    layer: u32,
    /// Where its pixels lie in that plane.
    scales: [Scale; 2],
    /// The columns and rows of pixels that are within the picture.
    inside: [Range<u32>; 2],
}

impl Placed {
    /// The texels that some of its rows are made from.
    fn source(&self, rows: &Range<u32>) -> Region {
        let spans = [
            self.scales[0].span(&self.inside[0]),
            self.scales[1].span(rows),
            (self.layer, self.layer + 1),
        ];
        Region::from_spans(|axis| spans[axis])
    }

    fn is_unscaled(&self) -> bool {
        self.scales.iter().all(|scale| scale.step == 1.0 && scale.start.fract() == 0.0)
    }
}

impl RegionReader {
    /// A reader with the default settings.
    pub fn new(source: impl TileSource + 'static) -> Result<Self> {
        Self::with_options(source, ReaderOptions::new())
    }

    /// Nothing is read yet.
    pub fn with_options(source: impl TileSource + 'static, options: ReaderOptions) -> Result<Self> {
        let (ReaderOptions { cache_bytes, is_top_down, .. }, threads) =
            (options, options.threads.unwrap_or_else(parallel::cores));
        require!(
            cache_bytes == 0 || cache_bytes >= TileCache::MIN_BUDGET,
            "a reader's cache takes 0 bytes or at least 16 MiB, not {cache_bytes}"
        );
        require!((1..=1024).contains(&threads), "a reader takes 1 to 1024 threads, not {threads}");
        let source = decompressed(Arc::new(source), "to be read");
        let (cache, mut is_in_order) =
            (Arc::new(TileCache::new(cache_bytes.max(TileCache::MIN_BUDGET))), false);
        let mut pyramid = |storage| {
            let mut pyramid = Pyramid::holding(storage, source.clone(), cache.clone())?;
            is_in_order = is_top_down && pyramid.will_read_in_order();
            Ok::<_, crate::Error>(Arc::new(pyramid))
        };
        let (texels, bands) = (
            pyramid(Storage::texels(&*source))?,
            Storage::bands(&*source).map(pyramid).transpose()?,
        );
        Ok(Self {
            info: source.info(),
            texels,
            bands,
            threads,
            cache_bytes,
            reuse: Arc::new(Reuse::new(cache_bytes).into()),
            is_in_order,
            ahead: is_top_down.then(Arc::default),
            interruption: None,
        })
    }

    /// A clone whose reads fail soon after `flag` is set, as another thread or a signal's handler can do.
    pub fn interrupted_by(&self, flag: Arc<AtomicBool>) -> Self {
        Self { interruption: Some(flag), ..self.clone() }
    }

    /// The source, with any compressed blocks decoded.
    pub fn source(&self) -> &Arc<dyn TileSource> {
        self.texels.source()
    }

    /// The samples of one pixel of a type. For [`PixelType::Native`] they are the file's own.
    pub fn bands(&self, pixels: PixelType) -> Bands {
        self.converter(Some(pixels)).samples
    }

    /// How many bytes a crop takes.
    pub fn bytes_for(&self, crop: &Crop, pixels: PixelType) -> u64 {
        self.converter(Some(pixels)).bytes_for(crop)
    }

    /// Fills `out` with a crop: tightly packed, row by row. `out` needs no particular alignment.
    pub fn read(&self, crop: &Crop, pixels: PixelType, out: &mut [u8]) -> Result<()> {
        self.read_batch(std::slice::from_ref(crop), pixels, out)
    }

    /// Fills `out` with several crops, one after another. They are read in parallel, and a stored tile that
    /// several of them overlap is decoded once. If any tile cannot be read, the whole call fails.
    pub fn read_batch(&self, crops: &[Crop], pixels: PixelType, out: &mut [u8]) -> Result<()> {
        self.fill(crops, Some(pixels), out)
    }

    /// What is true of a crop: the source's metadata, with its texel size and georeference moved to the crop.
    pub fn metadata_of(&self, crop: &Crop) -> Result<Metadata> {
        let Placed { scales, .. } = self.place(crop, false)?;
        let in_level_0 = |axis: usize, texels: f64| {
            texels * f64::from(self.info.desc().extent.axes()[axis]) / f64::from(scales[axis].side)
        };
        let (corner, scale) = (
            [0, 1].map(|axis| in_level_0(axis, scales[axis].start)),
            [0, 1].map(|axis| in_level_0(axis, scales[axis].step)),
        );
        Ok(self.source().metadata().of_region(corner, scale))
    }

    /// Makes a crop a source of its own, which can be baked or streamed.
    pub fn into_source(self, crop: Crop) -> Result<Arc<dyn TileSource>> {
        Ok(Arc::new(cropped::Cropped::new(self, crop)?))
    }

    /// With no type of pixel, this gives the source's texels as they are.
    fn fill(&self, crops: &[Crop], pixels: Option<PixelType>, mut out: &mut [u8]) -> Result<()> {
        let (pyramid, converter) = (self.pyramid(pixels), self.converter(pixels));
        let placed = self.place_all(crops, &converter, out.len())?;
        let Self { threads, cache_bytes, is_in_order, .. } = self;
        let watch = &Arc::new(Watch::interrupted_by(self.interruption.clone()));
        watch.check()?;
        if let ([crop], Some(ahead)) = (crops, &self.ahead) {
            self.read_ahead(crop, pyramid, &mut ahead.lock())?;
        }
        let gatherer = Gatherer {
            pyramid,
            watch,
            threads: *threads,
            cache_bytes: *cache_bytes,
            reuse: self.ahead.is_none().then_some(&*self.reuse),
            is_in_order: *is_in_order,
        };
        let fills: Vec<_> = crops.iter().map(|crop| converter.fill(crop.fill)).collect();
        let (mut targets, mut bands) = (Vec::new(), Vec::new());
        for ((crop, placed), fill) in crops.iter().zip(placed).zip(&fills) {
            let own = out.split_off_mut(..converter.bytes_for(crop) as usize).unwrap_or_default();
            let rows = fill_margins(own, crop.size()[0], &placed.inside, fill);
            if rows.is_empty() {
                continue;
            } else if placed.is_unscaled() {
                let (region, conversion) =
                    (placed.source(&placed.inside[1]), Some((&converter, &fill[..])));
                targets.push(Target { plane: placed.plane, region, rows, conversion });
            } else {
                bands.extend(
                    cut_into_bands(&placed, rows, fill, pyramid.storage())
                        .map(|band| (placed.plane, band)),
                );
            }
        }
        gatherer.fill(targets)?;
        resample(&gatherer, &converter, bands)
    }

    /// Has a distant source fetch the rows that follow a window, if it has not done so for the window itself.
    fn read_ahead(&self, crop: &Crop, pyramid: &Pyramid, ahead: &mut Ahead) -> Result<()> {
        let Some(window) = crop.window.filter(|window| {
            !(ahead.rows.contains(&window.y) && window.end()[1] <= ahead.rows.end)
        }) else {
            return Ok(());
        };
        let Placed { scales: [across, down], .. } = self.place(crop, false)?;
        let row_bytes = across.step
            * down.step
            * f64::from(window.width)
            * pyramid.storage().unit_bytes() as f64;
        let height = ((AHEAD_BYTES / row_bytes) as u32 / window.height).max(1) * window.height;
        let rest = Region { height: height.min(crop.full_size[1] - window.y), ..window };
        let placed = self.place(&crop.window(rest), false)?;
        let is_inside = placed.inside.iter().all(|pixels| !pixels.is_empty());
        *ahead = Ahead { rows: rest.y..rest.end()[1], _held: None };
        let cells =
            is_inside.then(|| pyramid.cells(placed.plane, placed.source(&placed.inside[1])));
        ahead._held = cells.and_then(|cells| pyramid.prefetch_cells(placed.plane, cells));
        Ok(())
    }

    fn pyramid(&self, pixels: Option<PixelType>) -> &Pyramid {
        self.bands.as_ref().filter(|_| pixels == Some(PixelType::Native)).unwrap_or(&self.texels)
    }

    fn converter(&self, pixels: Option<PixelType>) -> Pixels {
        Pixels::new(pixels, self.pyramid(pixels).storage())
    }

    fn place_all(&self, crops: &[Crop], converter: &Pixels, len: usize) -> Result<Vec<Placed>> {
        let bytes = crops.iter().map(|crop| converter.bytes_for(crop)).fold(0, u64::saturating_add);
        require!(bytes == len as u64, "the crops take {bytes} bytes, not {len}");
        crops.iter().map(|crop| self.place(crop, converter.storage.is_nearest())).collect()
    }

    fn place(&self, crop: &Crop, is_nearest: bool) -> Result<Placed> {
        let (number, count, kind) = match crop.level {
            Level::Halved(level) => (level, self.info.desc().levels(), "level"),
            Level::Stored(index) => (index, self.info.stored_levels().len() as u32, "stored level"),
        };
        require!(number < count, "there is no {kind} {number}: the last is {}", count - 1);
        let asked = if let Level::Stored(index) = crop.level {
            Plane::Stored(index)
        } else {
            self.texels.plane(number)
        };
        let (extent, full) =
            (self.texels.extent(asked), Extent::new(crop.full_size[0], crop.full_size[1]));
        require!(
            crop.layer < extent.depth,
            "there is no layer {}: the last is {}",
            crop.layer,
            extent.depth - 1
        );
        let window = crop.window.unwrap_or(full.into());
        require!(
            !crop.source_size.contains(&0)
                && window.is_within(full)
                && crop.corner.iter().all(|at| at.unsigned_abs() <= FARTHEST),
            "a crop is empty, is over 2^40 texels away, or has a window that is not within it"
        );
        let steps =
            [0, 1].map(|axis| f64::from(crop.source_size[axis]) / f64::from(crop.full_size[axis]));
        let plane = self.plane_to_resample(asked, steps);
        let scales = [0, 1].map(|axis| {
            let side = self.texels.extent(plane).axes()[axis];
            let in_plane = |texels: f64| texels * f64::from(side) / f64::from(extent.axes()[axis]);
            let step = in_plane(crop.source_size[axis].into()) / f64::from(crop.full_size[axis]);
            Scale {
                start: in_plane(crop.corner[axis] as f64) + f64::from(window.start()[axis]) * step,
                step,
                side,
                is_nearest,
            }
        });
        Ok(Placed {
            plane,
            layer: crop.layer,
            scales,
            inside: [0, 1].map(|axis| scales[axis].inside(crop.size()[axis])),
        })
    }

    /// The coarsest level that has as much detail as pixels that span `steps` texels of `asked`.
    fn plane_to_resample(&self, asked: Plane, steps: [f64; 2]) -> Plane {
        let finest = self.texels.extent(asked);
        let wanted = [0, 1].map(|axis| f64::from(finest.axes()[axis]) / steps[axis]);
        // A level's size is rounded, so it may lack a texel.
        let suffices = |plane: &Plane| {
            let extent = self.texels.extent(*plane);
            extent.depth == finest.depth
                && extent.texels() < finest.texels()
                && (0..2).all(|axis| f64::from(extent.axes()[axis]) + 1.0 > wanted[axis])
        };
        let stored = (0..self.info.stored_levels().len() as u32)
            .map(Plane::Stored)
            .rfind(suffices)
            .unwrap_or(asked);
        let is_within = |plane: &Plane, factor: f64| {
            (0..2).any(|axis| {
                f64::from(self.texels.extent(*plane).axes()[axis]) <= factor * wanted[axis]
            })
        };
        // To resample a level by little blurs it, so one that must be made is either just right or well above.
        let halved =
            (0..self.info.desc().levels()).map(|level| self.texels.plane(level)).filter(suffices);
        let made = halved
            .clone()
            .find(|plane| is_within(plane, 1.0))
            .or_else(|| halved.clone().find(|plane| is_within(plane, MOST_REDUCTION)));
        made.filter(|_| !is_within(&stored, MOST_REDUCTION)).unwrap_or(stored)
    }
}

/// Fills the pixels of a crop that are outside the picture, and returns the rows of those that are inside.
fn fill_margins<'a>(
    out: &'a mut [u8],
    width: u32,
    [columns, lines]: &[Range<u32>; 2],
    fill: &[u8],
) -> Vec<&'a mut [u8]> {
    let paint = |pixels: &mut [u8]| {
        pixels.chunks_mut(fill.len()).for_each(|pixel| pixel.copy_from_slice(fill))
    };
    let mut rows = Vec::with_capacity(lines.len());
    for (y, row) in (0..).zip(out.chunks_mut(width as usize * fill.len())) {
        let kept = if lines.contains(&y) { columns.clone() } else { 0..0 };
        let (rest, right) = row.split_at_mut(kept.end as usize * fill.len());
        let (left, middle) = rest.split_at_mut(kept.start as usize * fill.len());
        [left, right].into_iter().for_each(paint);
        rows.extend((!middle.is_empty()).then_some(middle));
    }
    rows
}

fn cut_into_bands<'a>(
    placed: &Placed,
    rows: Vec<&'a mut [u8]>,
    fill: &'a [u8],
    storage: Storage,
) -> impl Iterator<Item = Band<'a>> {
    let [columns, lines] = placed.inside.clone();
    let bytes = storage.bytes_for(placed.source(&lines).extent());
    let (step, mut rows) =
        (lines.len().div_ceil(bytes.div_ceil(BAND_BYTES) as usize), rows.into_iter());
    lines.clone().step_by(step).map(move |top| {
        let own = top..lines.end.min(top.saturating_add(step as u32));
        let (source, rows) = (placed.source(&own), rows.by_ref().take(own.len()).collect());
        Band {
            scales: placed.scales,
            pixels: [columns.clone(), own],
            rows,
            fill,
            source,
            texels: Vec::new(),
        }
    })
}

/// Reads the texels of some bands at a time, and resamples them.
fn resample(gatherer: &Gatherer, converter: &Pixels, bands: Vec<(Plane, Band)>) -> Result<()> {
    let (storage, mut helpers) = (gatherer.pyramid.storage(), Helpers::new(Some(gatherer.threads)));
    let mut bands = bands.into_iter().peekable();
    while bands.peek().is_some() {
        let (mut round, mut bytes) = (Vec::new(), 0);
        while let Some((plane, mut band)) =
            bands.next_if(|_| bytes < ROUND_BYTES.max(BAND_BYTES * gatherer.threads as u64))
        {
            band.texels = zeroed(storage.bytes_for(band.source.extent()))?;
            bytes += band.texels.len() as u64;
            round.push((plane, band));
        }
        let targets = round.iter_mut().map(|(plane, Band { source, texels, .. })| {
            let rows = texels.chunks_mut(source.width as usize * storage.unit_bytes()).collect();
            Target { plane: *plane, region: *source, rows, conversion: None }
        });
        gatherer.fill(targets.collect())?;
        helpers.try_for_each(round.iter_mut(), |(_, band)| {
            band.resample(storage, converter);
            Ok(())
        })?;
    }
    Ok(())
}
