//! Opens what `extract` reads, and gives windows of the output as pixels.

use std::sync::Arc;

use miptail::{
    Alpha, AnyBackend, ColorSpace, Crop, Encoding, Metadata, PixelType, ReaderOptions, Region,
    RegionReader, Sampler, Shape, Streamer, TextureDesc, TextureId, TileSource, UdimMember,
};
use parking_lot::Mutex;

use super::output::Container;
use super::{Arguments, Cut};
use crate::Result;
use crate::range::{self, Range};
use crate::reading::{Opened, plane_names, usual_layer};

/// Enough for a row of the tiles of a wide slide.
const CACHE_BYTES: u64 = 48 << 20;
const DEVICE_BYTES: u64 = 128 << 20;

/// A member of a UDIM set, and where it lies in the output.
struct Member {
    source: Arc<dyn TileSource>,
    /// It has one, with its cache, only while the rows that are read cross it.
    reader: Mutex<Option<RegionReader>>,
    crop: Crop,
    corner: [i64; 2],
}

enum Pixels {
    Reader(Box<RegionReader>, Crop),
    Mosaic(Vec<Member>, ReaderOptions),
    Streamer(Box<Mutex<Streamer<AnyBackend>>>, TextureId, u32),
}

pub(super) struct Input {
    pixels: Pixels,
    pub cut: Cut,
    /// Of the source, or of a set's deepest member.
    pub desc: TextureDesc,
    /// Moved to the region.
    pub metadata: Metadata,
    pub range: Option<Range>,
    /// Whether some of the output has no picture under it.
    pub has_margins: bool,
    /// Whether its values are sRGB that has not been decoded.
    pub is_srgb: bool,
    /// Whether they are deep sRGB that has been decoded only to be resampled.
    pub is_recoded: bool,
    pub bands: Option<miptail::Bands>,
}

impl Input {
    pub fn open(arguments: &Arguments, container: Container) -> Result<Self> {
        let Arguments { file, reading, raw, native, work, .. } = arguments;
        let mut options = if *raw { reading.options()?.as_stored() } else { reading.options()? };
        let mut opened = Opened::new(file, &options)?;
        let (whole, mut slice) = (deepest_source(&opened), 0);
        let (desc, layer) =
            (whole.info().desc(), reading.layer.unwrap_or_else(|| usual_layer(&whole.metadata())));
        if desc.shape() == Shape::Volume {
            slice = layer;
        } else if desc.extent().depth > 1 || layer > 0 {
            options = options.layer(layer);
            opened = Opened::new(file, &options)?;
            if reading.layer.is_none() {
                let planes = plane_names(&deepest_source(&opened).metadata());
                work.note(format!(
                    "Of its {} layers, {planes} is written: see --plane and --layer.",
                    desc.extent().depth
                ));
            }
        }

        let mut source = deepest_source(&opened);
        let Metadata { pictures, picture, .. } = source.metadata();
        let scenes = pictures.iter().filter(|picture| picture.role == miptail::Role::Scene).count();
        if scenes > 1 && reading.picture.is_none() {
            work.note(format!(
                "Of its {scenes} scenes, picture {picture} is written: see --picture."
            ));
        }
        let shows_data =
            matches!(container, Container::Png | Container::Jpeg) && !raw && !reading.srgb;
        let range = match arguments.range {
            None if !shows_data => None,
            choice => range::find(&source, choice, reading.labels)?,
        };
        // Stored sRGB is handed on as it is, unless it is to become linear light.
        let (original, encoding) = (source.clone(), source.info().desc().format().encoding());
        let is_deep_srgb = encoding == Encoding::F16
            && source.metadata().color_space == Some(ColorSpace::Srgb)
            && !reading.srgb;
        let keeps_curve = !native && (*raw || container != Container::Exr || range.is_some());
        // Means are taken in linear light, and then encoded again.
        let is_stored = |level| {
            source
                .info()
                .stored_levels()
                .iter()
                .any(|stored| stored.extent == source.info().desc().level_extent(level))
        };
        let is_recoded = is_deep_srgb
            && keeps_curve
            && !raw
            && range.is_none()
            && (arguments.size.is_some()
                || (arguments.level < desc.levels() && !is_stored(arguments.level)));
        // A set's 8-bit members then keep their values beside its deep ones.
        let is_mixed = matches!(opened, Opened::Set(_)) && encoding == Encoding::Unorm16;
        let is_undecoded = keeps_curve
            && ((is_deep_srgb && !is_recoded)
                || is_mixed
                || (encoding == Encoding::Srgb8 && needs_floats(arguments, container, range)));
        if is_undecoded && !reading.apply_icc {
            opened = Opened::new(file, &options.color_space(ColorSpace::Linear))?;
            source = deepest_source(&opened);
        }

        let (pixels, cut, has_gaps) = match opened {
            Opened::One(source) => Self::of_one(source, slice, arguments)?,
            Opened::Set(members) => Self::of_set(members, arguments)?,
        };
        let metadata = match &pixels {
            Pixels::Mosaic(..) => Metadata::default(),
            _ => RegionReader::new(original.clone())?.metadata_of(&cut.crop())?,
        };
        let is_srgb = encoding == Encoding::Srgb8
            || (source.metadata().color_space == Some(ColorSpace::Srgb)
                && source.info().desc().format().encoding() == Encoding::Unorm16);
        let (has_margins, bands) = (has_gaps || cut.overhangs(), source.bands());
        Ok(Self {
            pixels,
            cut,
            desc: source.info().desc(),
            metadata,
            range,
            has_margins,
            is_srgb,
            is_recoded,
            bands,
        })
    }

    fn of_one(
        source: Arc<dyn TileSource>,
        slice: u32,
        arguments: &Arguments,
    ) -> Result<(Pixels, Cut, bool)> {
        let desc = source.info().desc();
        let cut = Cut::new(arguments, [desc.extent().width, desc.extent().height])?;
        let (last, depth) = (desc.levels() - 1, desc.level_extent(cut.level).depth);
        if cut.level > last {
            return Err(format!("there is no level {}: the last is {last}", cut.level).into());
        } else if slice >= depth {
            return Err(format!("there is no layer {slice}: the last is {}", depth - 1).into());
        }
        if !arguments.backend.is_a_gpu() {
            let reader = reader(source, &cut, arguments)?;
            return Ok((Pixels::Reader(reader.into(), cut.crop().layer(slice)), cut, false));
        } else if arguments.native || arguments.size.is_some() || cut.overhangs() {
            return Err(NOT_ON_A_GPU.into());
        }
        let config = crate::backend::config(DEVICE_BYTES, &arguments.work);
        let mut streamer = Streamer::new(arguments.backend.open()?, config)?;
        let id = streamer.add(source, Sampler::point())?;
        Ok((Pixels::Streamer(Box::new(streamer.into()), id, slice), cut, false))
    }

    /// The set is a mosaic in which each member has the size of the largest, and v runs upwards.
    fn of_set(members: Vec<UdimMember>, arguments: &Arguments) -> Result<(Pixels, Cut, bool)> {
        if arguments.native || arguments.backend.is_a_gpu() {
            return Err(if arguments.native {
                "--native takes one file, not a UDIM set"
            } else {
                NOT_ON_A_GPU
            }
            .into());
        }
        let size = |source: &Arc<dyn TileSource>| {
            [source.info().desc().extent().width, source.info().desc().extent().height]
        };
        let grid =
            [0, 1].map(|axis| members.iter().map(|(place, _)| place[axis] + 1).max().unwrap_or(1));
        let cell = [0, 1]
            .map(|axis| members.iter().map(|(_, source)| size(source)[axis]).max().unwrap_or(1));
        let cut = Cut::new(arguments, [0, 1].map(|axis| grid[axis].saturating_mul(cell[axis])))?;
        let edge = |axis: usize, index: u32| {
            let texel = f64::from(index) * f64::from(cut.extent[axis]) / f64::from(grid[axis])
                - cut.area.corner[axis] as f64;
            (texel * f64::from(cut.size[axis]) / f64::from(cut.area.size[axis])).round() as i64
        };
        let (has_gaps, mut placed) = (members.len() < (grid[0] * grid[1]) as usize, Vec::new());
        for ([u, v], source) in members {
            let (place, [width, height]) = ([u, grid[1] - 1 - v], size(&source));
            let [across, down] = [0, 1]
                .map(|axis| u32::try_from(edge(axis, place[axis] + 1) - edge(axis, place[axis])));
            let (crop, corner) = (
                Crop::new(0, 0, width, height).resized(across?, down?),
                [0, 1].map(|axis| edge(axis, place[axis])),
            );
            placed.push(Member { source, reader: Mutex::default(), crop, corner });
        }
        Ok((
            Pixels::Mosaic(placed, reader_options(arguments).cache_budget(16 << 20)),
            cut,
            has_gaps,
        ))
    }

    pub fn backend_name(&self) -> &'static str {
        match &self.pixels {
            Pixels::Streamer(streamer, ..) => streamer.lock().backend_name(),
            _ => "cpu",
        }
    }

    /// The region as a source with the file's own bands.
    pub fn into_native(self, fill: Option<f64>) -> Result<Arc<dyn TileSource>> {
        let Pixels::Reader(reader, crop) = self.pixels else { return Err(NOT_ON_A_GPU.into()) };
        Ok(reader.into_source(fill.map_or(crop, |fill| crop.fill([fill; 4])))?)
    }

    /// Fills `out` with a window of the output. Through a streamer, the pixels must be floats.
    pub fn read(
        &self,
        window: Region,
        kind: PixelType,
        fill: [f64; 4],
        out: &mut [u8],
    ) -> miptail::Result<()> {
        match &self.pixels {
            Pixels::Reader(reader, crop) => reader.read(&crop.window(window).fill(fill), kind, out),
            Pixels::Mosaic(members, options) => {
                read_mosaic(members, *options, window, kind, fill, out)
            }
            Pixels::Streamer(streamer, id, slice) => {
                let [x, y] = self.cut.area.corner.map(|texel| texel as u32);
                let region =
                    Region { x: x + window.x, y: y + window.y, ..window }.with_depth(*slice, 1);
                out.copy_from_slice(bytemuck::cast_slice(&streamer.lock().read(
                    *id,
                    self.cut.level,
                    region,
                )?));
                Ok(())
            }
        }
    }
}

const NOT_ON_A_GPU: &str = "a GPU backend takes no --size, --native, UDIM set or region past the edges: leave --backend out";

/// Whether 8-bit colour must pass through floats on its way to the output.
pub(super) fn needs_floats(
    arguments: &Arguments,
    container: Container,
    range: Option<Range>,
) -> bool {
    arguments.raw || range.is_some() || container == Container::Exr || arguments.backend.is_a_gpu()
}

/// A set's members can differ, so this is the one with the most bytes in a texel, and with alpha if any has.
fn deepest_source(opened: &Opened) -> Arc<dyn TileSource> {
    let depth = |source: &&Arc<dyn TileSource>| {
        let desc = source.info().desc();
        (desc.format().encoding() as u8, desc.alpha() != Alpha::Opaque)
    };
    match opened {
        Opened::One(source) => source.clone(),
        Opened::Set(members) => members
            .iter()
            .map(|member| &member.1)
            .max_by_key(depth)
            .unwrap_or(&members[0].1)
            .clone(),
    }
}

fn reader_options(arguments: &Arguments) -> ReaderOptions {
    ReaderOptions::new().threads(arguments.work.threads())
}

/// A reader that stops at Ctrl-C.
fn interruptible(
    source: Arc<dyn TileSource>,
    options: ReaderOptions,
) -> miptail::Result<RegionReader> {
    Ok(RegionReader::with_options(source, options)?
        .interrupted_by(crate::work::INTERRUPTED.clone()))
}

fn reader(source: Arc<dyn TileSource>, cut: &Cut, arguments: &Arguments) -> Result<RegionReader> {
    let options = reader_options(arguments).cache_budget(CACHE_BYTES);
    // A stream can be read with no copy kept only where no level must be made from it.
    let is_stream = source.info().stored_levels()[0].is_in_order;
    let is_top_down = !is_stream || (cut.level == 0 && cut.size == cut.area.size);
    Ok(interruptible(source, if is_top_down { options.top_down() } else { options })?)
}

fn read_mosaic(
    members: &[Member],
    options: ReaderOptions,
    window: Region,
    kind: PixelType,
    fill: [f64; 4],
    out: &mut [u8],
) -> miptail::Result<()> {
    let size = out.len() / window.extent().texels() as usize;
    // A crop that is wholly outside its picture is all fill.
    let outside = Crop::new(-i64::from(window.width), 0, window.width, window.height).fill(fill);
    RegionReader::new(members[0].source.clone())?.read(&outside, kind, out)?;
    for Member { source, reader, crop, corner } in members {
        let (start, len) =
            ([window.x, window.y].map(i64::from), [window.width, window.height].map(i64::from));
        let first = [0, 1].map(|axis| start[axis].max(corner[axis]));
        let [width, height] = [0, 1].map(|axis| {
            ((start[axis] + len[axis]).min(corner[axis] + i64::from(crop.size()[axis]))
                - first[axis])
                .max(0) as u32
        });
        let mut held = reader.lock();
        if width == 0 || height == 0 {
            held.take().inspect(|_| source.release());
            continue;
        }
        let reader = match &mut *held {
            Some(reader) => reader,
            none => none.insert(interruptible(source.clone(), options)?),
        };
        let part = crop.window(Region::new(
            (first[0] - corner[0]) as u32,
            (first[1] - corner[1]) as u32,
            width,
            height,
        ));
        let mut pixels = vec![0; reader.bytes_for(&part, kind) as usize];
        reader.read(&part.fill(fill), kind, &mut pixels)?;
        let lines =
            out.chunks_mut(window.width as usize * size).skip((first[1] - start[1]) as usize);
        for (line, row) in lines.zip(pixels.chunks(width as usize * size)) {
            line[(first[0] - start[0]) as usize * size..][..row.len()].copy_from_slice(row);
        }
    }
    Ok(())
}
