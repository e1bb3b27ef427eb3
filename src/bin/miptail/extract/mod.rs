//! `miptail extract`: a region of a level, written a band of rows at a time.
//!
//! `input` opens the picture and reads its pixels, `samples` turns those into what a container holds, and
//! `output` writes them.

mod input;
mod output;
mod samples;

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use miptail::{BakeOptions, Crop};

use input::Input;
use output::{Container, Destination};
use samples::Samples;

use crate::backend::Choice;
use crate::reading::Reading;
use crate::work::Work;
use crate::{Result, compression, range};

#[derive(Args)]
#[command(mut_arg("compression", |flag| {
    flag.hide_possible_values(true).help("Of a TIFF's tiles: none, deflate, zstd or jpeg [default: deflate]")
}))]
pub struct Arguments {
    /// A file, a folder, a UDIM pattern or an address
    file: PathBuf,
    /// A .tif, .png, .jpg or .exr file, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The output's container [default: by its name, or PNG for standard output]
    #[arg(long, value_enum, value_name = "F")]
    format: Option<Container>,
    /// Level N is max(1, size >> N) on each side
    #[arg(long, value_name = "N", default_value_t = 0)]
    level: u32,
    /// In that level's texels. It can reach past the edges [default: all of it]
    #[arg(long, value_name = "X,Y,W,H", value_parser = parse_region, allow_hyphen_values = true)]
    region: Option<Area>,
    /// Resample the region to WxH, or to Wx or xH with its proportions kept
    #[arg(long, value_name = "WxH", value_parser = parse_size)]
    size: Option<[Option<u32>; 2]>,
    /// The value of every sample past the edges, in the output's numbers [default: transparent, or nodata]
    #[arg(long, value_name = "V", allow_hyphen_values = true)]
    fill: Option<f64>,
    /// Write a TIFF with the file's own sample type, bands and nodata value
    #[arg(long, conflicts_with_all = ["range", "apply_icc"])]
    native: bool,
    /// Leave out orientation, masks, nodata and every conversion of colour or alpha. The output is still RGB, with whole numbers scaled: for the stored values, see --native
    #[arg(long, conflicts_with_all = ["srgb", "apply_icc"])]
    raw: bool,
    #[arg(long, value_name = "R", value_parser = range::parse, allow_hyphen_values = true, help = range::HELP)]
    range: Option<range::Choice>,
    /// `sparse`, `atlas` and `wgpu` read through a streamer on the GPU, and take no --size, --native or UDIM set
    #[arg(long, value_enum, value_name = "B", default_value_t = Choice::Auto)]
    backend: Choice,
    #[command(flatten)]
    encoding: compression::Encoding,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    work: Work,
}

/// A rectangle of a level.
#[derive(Clone, Copy)]
struct Area {
    corner: [i64; 2],
    size: [u32; 2],
}

fn parse_region(text: &str) -> std::result::Result<Area, String> {
    let parse = || match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [x, y, width, height] => Some(Area {
            corner: [x.parse::<i32>().ok()?.into(), y.parse::<i32>().ok()?.into()],
            size: [width.parse().ok()?, height.parse().ok()?],
        }),
        _ => None,
    };
    parse().ok_or_else(|| "expected four whole numbers, as in 0,0,512,256".into())
}

fn parse_size(text: &str) -> std::result::Result<[Option<u32>; 2], String> {
    let (width, height) = text.split_once(['x', ',']).unwrap_or((text, ""));
    let side = |side: &str| {
        if side.is_empty() {
            Some(None)
        } else {
            side.trim().parse().ok().filter(|&side| side > 0).map(Some)
        }
    };
    let size = side(width).zip(side(height)).map(<[_; 2]>::from).filter(|size| *size != [None; 2]);
    size.ok_or_else(|| {
        "expected a width and a height, or one of them, as in 512x256, 512x or x256".into()
    })
}

/// What is taken from the picture, and how large it is written.
#[derive(Clone, Copy)]
struct Cut {
    level: u32,
    /// The size of that level.
    extent: [u32; 2],
    area: Area,
    size: [u32; 2],
}

impl Cut {
    fn new(arguments: &Arguments, full: [u32; 2]) -> Result<Self> {
        let (level, last) = (arguments.level, full[0].max(full[1]).ilog2());
        if level > last {
            return Err(format!("there is no level {level}: the last is {last}").into());
        }
        let extent = full.map(|side| (side >> level).max(1));
        let area @ Area { corner, size: [width, height] } =
            arguments.region.unwrap_or(Area { corner: [0; 2], size: extent });
        if !(0..2).all(|axis| {
            corner[axis].max(0)
                < (corner[axis] + i64::from(area.size[axis])).min(extent[axis].into())
        }) {
            let ([x, y], [across, down]) = (corner, extent);
            return Err(format!("the region {width}x{height} at {x},{y} is empty or not inside level {level}, which is {across}x{down}").into());
        }
        let in_proportion = |side: u32, own: u32, other: u32| {
            ((f64::from(side) * f64::from(own) / f64::from(other)).round() as u32).max(1)
        };
        let size = match arguments.size.unwrap_or_default() {
            [Some(across), Some(down)] => [across, down],
            [Some(across), None] => [across, in_proportion(across, height, width)],
            [None, Some(down)] => [in_proportion(down, width, height), down],
            [None, None] => area.size,
        };
        match size.iter().all(|&side| side <= miptail::TextureDesc::MAX_SIDE) {
            true => Ok(Self { level, extent, area, size }),
            false => Err(format!(
                "the output can have at most {} texels a side",
                miptail::TextureDesc::MAX_SIDE
            )
            .into()),
        }
    }

    fn overhangs(&self) -> bool {
        let Area { corner, size } = self.area;
        (0..2).any(|axis| {
            corner[axis] < 0 || corner[axis] + i64::from(size[axis]) > self.extent[axis].into()
        })
    }

    fn crop(&self) -> Crop {
        let Area { corner: [x, y], size: [width, height] } = self.area;
        Crop::new(x, y, width, height).level(self.level).resized(self.size[0], self.size[1])
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { file, output, encoding, work, .. } = arguments;
    let container = Container::of(arguments)?;
    crate::check_distinct(file, output)?;
    let input = Input::open(arguments, container)?;
    let (cut, destination) = (input.cut, Destination::new(output));
    crate::work::catch_interruption()?;
    let tiff = || {
        Ok::<_, Box<dyn std::error::Error>>(
            BakeOptions::new().compression(encoding.of_tiff()?).single_level(),
        )
    };
    let backend = if arguments.native {
        let (source, options) =
            (input.into_native(arguments.fill)?, tiff()?.native().notes(|note| work.note(note)));
        destination
            .through_path(|path| Ok(miptail::bake(source, path, work.watch(options, "")?)?))?;
        "cpu"
    } else {
        let samples = Samples::new(input, container, arguments)?;
        let backend = samples.backend_name();
        match container {
            Container::Tiff => destination
                .through_path(|path| Ok(miptail::bake(samples, path, work.watch(tiff()?, "")?)?))?,
            Container::Png => destination.through_stream(|out| output::png(&samples, out, work))?,
            Container::Jpeg => destination.through_stream(|out| {
                output::jpeg(&samples, encoding.jpeg_quality()?, out, work)
            })?,
            Container::Exr => destination.through_file(|out| output::exr(&samples, out, work))?,
        }
        backend
    };
    if !(work.quiet || destination.is_standard_output()) {
        let [width, height] = cut.size;
        writeln!(
            std::io::stdout(),
            "{}: {width}x{height} through the {backend} backend",
            output.display()
        )?;
    }
    Ok(())
}
