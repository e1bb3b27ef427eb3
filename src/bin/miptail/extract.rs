//! `miptail extract`: a region of a level, through a streamer, to a picture file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueEnum};
use image::{ExtendedColorType, ImageFormat};
use miptail::{
    Alpha, Backend, Config, Cpu, Cuda, Encoding, Region, Sampler, Streamer, TextureDesc, TextureId,
    TileSource,
};

use crate::Result;

const BUDGET: u64 = 128 << 20;
/// Rows are read in bands that end at multiples of this, as tiles do.
const BAND: u32 = 256;

#[derive(Args)]
pub struct Arguments {
    file: PathBuf,
    /// Level N is max(1, size >> N) on each side
    #[arg(long, value_name = "N", default_value_t = 0)]
    level: u32,
    /// In that level's texels [default: all of it]
    #[arg(long, value_name = "X,Y,W,H", value_parser = parse_region)]
    region: Option<Region>,
    /// `auto` takes sparse, or atlas if that cannot hold the picture, or without a GPU cpu
    #[arg(long, value_enum, value_name = "B", default_value_t = Choice::Auto)]
    backend: Choice,
    /// Write the stored values. Otherwise colour and alpha are converted to what the output expects
    #[arg(long)]
    raw: bool,
    /// A .png, .tif or .exr file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Choice {
    Auto,
    Sparse,
    Atlas,
    Cpu,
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
    let source = miptail::open(file)?;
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
    let mut picture = Picture::new(&desc, container, arguments.raw, region)?;
    let sampler = if arguments.raw || container != ImageFormat::OpenExr {
        Sampler::point().raw()
    } else {
        Sampler::point()
    };
    let on_gpu = (arguments.backend != Choice::Cpu).then(|| {
        let stream = miptail::cuda::open(0)?.default_stream();
        let sparse = || start(Cuda::sparse(&stream)?, &source, sampler);
        let atlas = || start(Cuda::atlas(&stream)?, &source, sampler);
        match arguments.backend {
            Choice::Sparse => sparse(),
            Choice::Atlas => atlas(),
            _ => sparse().or_else(|_| atlas()),
        }
    });
    match on_gpu {
        Some(Ok(started)) => picture.read(started, *level)?,
        Some(Err(error)) if arguments.backend != Choice::Auto => return Err(error.into()),
        _ => picture.read(start(Cpu::new(), &source, sampler)?, *level)?,
    }
    picture.save(output, container).map_err(|error| format!("{}: {error}", output.display()))?;
    Ok(writeln!(
        std::io::stdout(),
        "{}: {} through the {} backend",
        output.display(),
        region.extent(),
        picture.backend
    )?)
}

fn start<B: Backend>(
    backend: B,
    source: &Arc<dyn TileSource>,
    sampler: Sampler,
) -> miptail::Result<(Streamer<B>, TextureId)> {
    let mut streamer = Streamer::new(backend, Config::default().device_budget(BUDGET))?;
    let id = streamer.add(source.clone(), sampler)?;
    Ok((streamer, id))
}

/// The output, as deep as the source where its container allows.
struct Picture {
    region: Region,
    color: ExtendedColorType,
    to_srgb: bool,
    /// Colour is multiplied by alpha to this power, since only EXR is premultiplied.
    alpha_power: i32,
    /// Words, so that the bytes are aligned for any sample.
    words: Vec<u32>,
    len: usize,
    backend: &'static str,
}

impl Picture {
    fn new(desc: &TextureDesc, container: ImageFormat, raw: bool, region: Region) -> Result<Self> {
        use ExtendedColorType::*;
        let encoding = desc.format().encoding();
        let (is_float, is_opaque) =
            (matches!(encoding, Encoding::F16 | Encoding::F32), desc.alpha() == Alpha::Opaque);
        let color = match container {
            ImageFormat::OpenExr => Rgba32F,
            ImageFormat::Tiff if is_float => Rgba32F,
            _ if is_float || encoding == Encoding::Unorm16 => {
                [Rgba16, Rgb16][usize::from(is_opaque)]
            }
            _ => [Rgba8, Rgb8][usize::from(is_opaque)],
        };
        let bytes = region.extent().texels() * u64::from(color.bits_per_pixel() / 8);
        let (mut words, count) = (Vec::new(), bytes.div_ceil(4) as usize);
        words.try_reserve_exact(count).map_err(|_| {
            format!("no memory for {} MiB: choose a --region or a --level", bytes >> 20)
        })?;
        words.resize(count, 0);
        let to_srgb = is_float && container == ImageFormat::Png && !raw;
        let alpha_power = match (desc.alpha(), container == ImageFormat::OpenExr) {
            (Alpha::Straight, true) if !raw => 1,
            (Alpha::Premultiplied, false) if !raw => -1,
            _ => 0,
        };
        Ok(Self { region, color, to_srgb, alpha_power, words, len: bytes as usize, backend: "" })
    }

    fn read<B: Backend>(
        &mut self,
        (mut streamer, id): (Streamer<B>, TextureId),
        level: u32,
    ) -> Result<()> {
        self.backend = streamer.backend_name();
        let channels = usize::from(self.color.channel_count());
        let size = usize::from(self.color.bits_per_pixel()) / 8 / channels;
        let mut samples = bytemuck::cast_slice_mut::<_, u8>(&mut self.words).chunks_mut(size);
        let (mut y, bottom) = (self.region.y, self.region.y + self.region.height);
        while y < bottom {
            let height = (BAND - y % BAND).min(bottom - y);
            for mut color in streamer.read(id, level, Region { y, height, ..self.region })? {
                if self.alpha_power > 0 || self.alpha_power < 0 && color[3] > 0.0 {
                    let factor = color[3].powi(self.alpha_power);
                    color[..3].iter_mut().for_each(|value| *value *= factor);
                }
                if self.to_srgb {
                    let curve = |v: f32| {
                        if v <= 0.0031308 { 12.92 * v } else { 1.055 * v.powf(1.0 / 2.4) - 0.055 }
                    };
                    color[..3].iter_mut().for_each(|value| *value = curve(*value));
                }
                for (&value, sample) in color[..channels].iter().zip(&mut samples) {
                    match size {
                        1 => sample[0] = (value * 255.0 + 0.5) as u8,
                        2 => {
                            sample.copy_from_slice(&((value * 65535.0 + 0.5) as u16).to_ne_bytes())
                        }
                        _ => sample.copy_from_slice(&value.to_ne_bytes()),
                    }
                }
            }
            y += height;
        }
        Ok(())
    }

    /// Replaces `path` only with a complete file.
    fn save(&self, path: &Path, container: ImageFormat) -> Result<()> {
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let mut file = tempfile::Builder::new()
            .prefix(".miptail-")
            .make_in(folder, |path| File::create_new(path))?;
        let (mut writer, bytes) =
            (BufWriter::new(&mut file), &bytemuck::cast_slice(&self.words)[..self.len]);
        image::write_buffer_with_format(
            &mut writer,
            bytes,
            self.region.width,
            self.region.height,
            self.color,
            container,
        )?;
        writer.into_inner().map_err(|error| error.into_error())?;
        file.persist(path).map_err(|error| error.error)?;
        Ok(())
    }
}
