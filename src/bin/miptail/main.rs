//! The `miptail` command: bake, inspect, extract and view textures.

#![forbid(unsafe_code)]

mod backend;
mod extract;
mod info;
mod output;
#[cfg(feature = "view")]
mod view;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use miptail::{Alpha, BakeOptions, ColorSpace, Compression, OpenOptions, TileSource};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Bake, inspect, extract and view streamed textures.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Write any picture as a tiled pyramidal TIFF, which streams tile by tile
    Bake {
        #[arg(value_name = "IN")]
        input: PathBuf,
        #[arg(value_name = "OUT")]
        output: PathBuf,
        #[arg(long, value_enum, default_value_t = Method::Deflate)]
        compression: Method,
        /// JPEG quality, from 1 to 100 [default: 85]
        #[arg(long, value_name = "Q")]
        quality: Option<u8>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show a picture's size, format and levels, or the members of a UDIM set
    Info {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        reading: Reading,
    },
    /// Stream a region of a level, and write it as PNG, TIFF or EXR
    Extract(extract::Arguments),
    /// Pan and zoom a picture of any size in a window
    #[cfg(feature = "view")]
    View(view::Arguments),
}

/// What overrides the file's own word.
#[derive(Args)]
struct Reading {
    /// Treat 8-bit values as linear or as data, rather than as sRGB colour
    #[arg(long)]
    linear: bool,
    /// Treat values of any depth as sRGB colour
    #[arg(long, conflicts_with = "linear")]
    srgb: bool,
    /// What the alpha channel means
    #[arg(long, value_enum, value_name = "A")]
    alpha: Option<Meaning>,
    /// One to four channels: of an EXR by name, or of a TIFF by number from 0
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    channels: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Meaning {
    Straight,
    Premultiplied,
    Data,
}

impl Reading {
    fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::new().channels(&self.channels);
        if self.linear || self.srgb {
            options =
                options.color_space(if self.srgb { ColorSpace::Srgb } else { ColorSpace::Linear });
        }
        match self.alpha {
            None => options,
            Some(Meaning::Straight) => options.alpha(Alpha::Straight),
            Some(Meaning::Premultiplied) => options.alpha(Alpha::Premultiplied),
            Some(Meaning::Data) => options.alpha(Alpha::Data),
        }
    }
}

/// What a name on the command line stands for.
enum Opened {
    One(Arc<dyn TileSource>),
    Set(Vec<miptail::UdimMember>),
}

impl Opened {
    fn new(name: &Path, options: &OpenOptions) -> miptail::Result<Self> {
        if miptail::is_udim(name) {
            options.open_udim(name).map(Self::Set)
        } else {
            options.open(name).map(Self::One)
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    None,
    Deflate,
    Zstd,
    Jpeg,
}

fn main() -> ExitCode {
    let result = match Command::try_parse() {
        Ok(command) => run(command),
        Err(help) if !help.use_stderr() => help.print().map_err(Into::into),
        Err(error) => Err(one_line(&error).into()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("miptail: {error}");
    ExitCode::FAILURE
}

/// The first paragraph of a usage error.
fn one_line(error: &clap::Error) -> String {
    if error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return "say bake, info, extract or view (see --help)".into();
    }
    let text = error.to_string();
    let lines: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    format!("{} (see --help)", lines.join(" ").trim_start_matches("error: "))
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Bake { input, output, compression, quality, reading } => {
            let compression = match (compression, quality) {
                (Method::Jpeg, quality) => Compression::Jpeg(quality.unwrap_or(85)),
                (_, Some(_)) => return Err("--quality needs --compression jpeg".into()),
                (Method::None, _) => Compression::None,
                (Method::Deflate, _) => Compression::Deflate,
                (Method::Zstd, _) => Compression::Zstd,
            };
            check_distinct(&input, &output)?;
            if image::ImageFormat::from_path(&output)
                .is_ok_and(|named| named != image::ImageFormat::Tiff)
            {
                return Err(
                    format!("{}: the output is a TIFF, so name it .tif", output.display()).into()
                );
            }
            bake(reading.options().open(&input)?, &output, compression)
        }
        Command::Info { file, json, reading } => {
            info::run(&Opened::new(&file, &reading.options())?, json)
        }
        Command::Extract(arguments) => extract::run(&arguments),
        #[cfg(feature = "view")]
        Command::View(arguments) => view::run(&arguments),
    }
}

fn check_distinct(input: &Path, output: &Path) -> Result<()> {
    match (input.canonicalize(), output.canonicalize()) {
        (Ok(a), Ok(b)) if a == b => {
            Err(format!("{}: the output would replace the input", output.display()).into())
        }
        _ => Ok(()),
    }
}

fn bake(source: Arc<dyn TileSource>, output: &Path, compression: Compression) -> Result<()> {
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} tiles, {eta} left")?);
    let options = BakeOptions::new().compression(compression).progress(|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    });
    let result = miptail::bake(source, output, options);
    bar.finish_and_clear();
    Ok(result?)
}
