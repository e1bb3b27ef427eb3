//! `miptail bake`: any picture as a tiled pyramidal TIFF.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use miptail::{BakeOptions, Compression, TileSource};

use crate::Result;
use crate::reading::Reading;
use crate::work::{INTERRUPTED, Work};

const DEFAULT_QUALITY: u8 = 85;

#[derive(Args)]
pub struct Arguments {
    #[arg(value_name = "IN")]
    input: PathBuf,
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    encoding: Encoding,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    work: Work,
}

#[derive(Args)]
pub struct Encoding {
    /// Of a TIFF's tiles [default: deflate]
    #[arg(long, value_enum)]
    pub compression: Option<Method>,
    /// JPEG quality, from 1 to 100 [default: 85]
    #[arg(long, value_name = "Q")]
    pub quality: Option<u8>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Method {
    None,
    Deflate,
    Zstd,
    Jpeg,
}

impl Encoding {
    pub fn jpeg_quality(&self) -> Result<u8> {
        match self.quality.unwrap_or(DEFAULT_QUALITY) {
            quality @ 1..=100 => Ok(quality),
            quality => Err(format!("JPEG quality is 1 to 100, not {quality}").into()),
        }
    }

    pub fn of_tiff(&self) -> Result<Compression> {
        Ok(match (self.compression, self.quality) {
            (Some(Method::Jpeg), _) => Compression::Jpeg(self.jpeg_quality()?),
            (_, Some(_)) => return Err("--quality needs --compression jpeg".into()),
            (Some(Method::None), _) => Compression::None,
            (Some(Method::Deflate) | None, _) => Compression::Deflate,
            (Some(Method::Zstd), _) => Compression::Zstd,
        })
    }
}

pub fn run(Arguments { input, output, encoding, reading, work }: &Arguments) -> Result<()> {
    let compression = encoding.of_tiff()?;
    crate::check_distinct(input, output)?;
    let ending = output
        .extension()
        .map(|ending| ending.to_string_lossy().to_lowercase())
        .unwrap_or_default();
    let is_other_format = image::ImageFormat::from_extension(&ending)
        .is_some_and(|named| named != image::ImageFormat::Tiff)
        || ["ktx", "ktx2", "basis", "zarr", "dcm", "jp2", "j2k", "jxl", "heic", "psd", "dzi"]
            .contains(&ending.as_str());
    if output == "-" {
        return Err("a pyramid cannot be written to standard output: name a .tif file".into());
    } else if is_other_format {
        return Err(format!("{}: the output is a TIFF, so name it .tif", output.display()).into());
    }
    let source = reading.all_options()?.open(input)?;
    crate::work::catch_interruption()?;
    write_tiff(
        source,
        output,
        BakeOptions::new().compression(compression).notes(|note| work.note(note)),
        work,
    )
}

/// Bakes with the command's threads and progress bar.
pub fn write_tiff(
    source: impl TileSource + 'static,
    output: &Path,
    options: BakeOptions,
    work: &Work,
) -> Result<()> {
    let bar = work.progress("tiles")?;
    let options =
        options.threads(work.threads()).cancelled_by(&INTERRUPTED).progress(move |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        });
    Ok(miptail::bake(source, output, options)?)
}
