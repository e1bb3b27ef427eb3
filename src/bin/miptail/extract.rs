//! `miptail extract`: a region of a level, through a streamer, to a picture file.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use image::ImageFormat;
use miptail::{Backend, Region, Sampler, Streamer, TextureId, TileSource};

use crate::backend::{Choice, Job};
use crate::output::Output;
use crate::{Reading, Result};

const BUDGET: u64 = 128 << 20;
/// Rows are read in bands that end at multiples of this, as tiles do, or of less in a wide picture.
const BAND: u32 = 256;
const BAND_TEXELS: u32 = 8 << 20;

#[derive(Args)]
pub struct Arguments {
    file: PathBuf,
    /// Level N is max(1, size >> N) on each side
    #[arg(long, value_name = "N", default_value_t = 0)]
    level: u32,
    /// In that level's texels [default: all of it]
    #[arg(long, value_name = "X,Y,W,H", value_parser = parse_region)]
    region: Option<Region>,
    /// Of an array or a cube, or the slice of a volume
    #[arg(long, value_name = "N", default_value_t = 0)]
    layer: u32,
    /// `auto` takes sparse, or atlas if that cannot hold the picture, or without a GPU cpu
    #[arg(long, value_enum, value_name = "B", default_value_t = Choice::Auto)]
    backend: Choice,
    /// Write the stored values, with no orientation, mask or nodata. Otherwise colour and alpha are converted to what the output expects
    #[arg(long, conflicts_with = "srgb")]
    raw: bool,
    /// A .png, .tif or .exr file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

fn parse_region(text: &str) -> std::result::Result<Region, String> {
    match text.split(',').map(|part| part.trim().parse()).collect::<Vec<_>>()[..] {
        [Ok(x), Ok(y), Ok(width), Ok(height)] => Ok(Region::new(x, y, width, height)),
        _ => Err("expected four whole numbers, as in 0,0,512,256".into()),
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { file, level, output, .. } = arguments;
    let container = match ImageFormat::from_path(output) {
        Ok(format @ (ImageFormat::Png | ImageFormat::Tiff | ImageFormat::OpenExr)) => format,
        _ => {
            return Err(
                format!("{}: the output must end in .png, .tif or .exr", output.display()).into()
            );
        }
    };
    crate::check_distinct(file, output)?;
    let options = arguments.reading.options();
    let source = if arguments.raw { options.as_stored() } else { options }.open(file)?;
    let desc = source.info().desc();
    let (last, extent) = (desc.levels() - 1, desc.level_extent(*level));
    let region = arguments.region.unwrap_or(Region::new(0, 0, extent.width, extent.height));
    let fits = |start: u32, len: u32, side: u32| len > 0 && start < side && len <= side - start;
    if *level > last {
        return Err(format!("there is no level {level}: the last is {last}").into());
    } else if !(fits(region.x, region.width, extent.width)
        && fits(region.y, region.height, extent.height))
    {
        return Err(format!(
            "the region {region} is empty or not inside level {level}, which is {extent}"
        )
        .into());
    }
    if arguments.layer >= extent.depth {
        return Err(format!(
            "there is no layer {}: the last is {}",
            arguments.layer,
            extent.depth - 1
        )
        .into());
    }
    let (region, picture) = (
        region.with_depth(arguments.layer, 1),
        Output::new(&desc, container, arguments.raw, region.extent()),
    );
    let sampler = if arguments.raw || container != ImageFormat::OpenExr {
        Sampler::point().raw()
    } else {
        Sampler::point()
    };
    arguments.backend.run(BUDGET, Extract { source, sampler, picture, region, arguments })
}

struct Extract<'a> {
    source: Arc<dyn TileSource>,
    sampler: Sampler,
    picture: Output,
    region: Region,
    arguments: &'a Arguments,
}

impl Job for Extract<'_> {
    fn add<B: Backend>(&self, streamer: &mut Streamer<B>) -> miptail::Result<TextureId> {
        streamer.add(self.source.clone(), self.sampler)
    }

    fn run<B: Backend>(self, mut streamer: Streamer<B>, id: TextureId) -> Result<()> {
        let (region, Arguments { output, level, .. }) = (self.region, self.arguments);
        let (mut y, bottom) = (region.y, region.y + region.height);
        let band = (BAND_TEXELS / region.width).clamp(1, BAND).next_power_of_two();
        self.picture.save(output, &mut || {
            let rows = Region { y, height: (band - y % band).min(bottom - y), ..region };
            y += rows.height;
            streamer.read(id, *level, rows)
        })?;
        let (size, backend) = (region.extent(), streamer.backend_name());
        Ok(writeln!(
            std::io::stdout(),
            "{}: {size} through the {backend} backend",
            output.display()
        )?)
    }
}
