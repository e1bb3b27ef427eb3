//! The `miptail` command: bake, inspect and extract textures.

#![forbid(unsafe_code)]

mod extract;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use miptail::{BakeOptions, ColorSpace, Compression, OpenOptions, TileSource};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Bake, inspect and extract streamed textures.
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
        /// Treat 8-bit values as linear or as data, rather than as sRGB colour
        #[arg(long)]
        linear: bool,
    },
    /// Show a picture's size, format and levels
    Info {
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stream a region of a level, and write it as PNG, TIFF or EXR
    Extract(extract::Arguments),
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
        return "say bake, info or extract (see --help)".into();
    }
    let text = error.to_string();
    let lines: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    format!("{} (see --help)", lines.join(" ").trim_start_matches("error: "))
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Bake { input, output, compression, quality, linear } => {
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
            bake(open(&input, linear)?, &output, compression)
        }
        Command::Info { file, json } => info(&file, json),
        Command::Extract(arguments) => extract::run(&arguments),
    }
}

fn open(path: &Path, linear: bool) -> miptail::Result<Arc<dyn TileSource>> {
    if linear {
        OpenOptions::new().color_space(ColorSpace::Linear).open(path)
    } else {
        miptail::open(path)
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

fn info(file: &Path, json: bool) -> Result<()> {
    let info = miptail::open(file)?.info();
    let (desc, out) = (info.desc(), &mut std::io::stdout().lock());
    let alpha = format!("{:?}", desc.alpha()).to_lowercase();
    if json {
        let stored = info.stored_levels().iter().map(|level| {
            let tile = level.tile.map(|tile| [tile.width, tile.height]);
            serde_json::json!({ "width": level.extent.width, "height": level.extent.height, "tile": tile })
        });
        let all = serde_json::json!({
            "width": desc.extent().width,
            "height": desc.extent().height,
            "levels": desc.levels(),
            "format": desc.format().to_string(),
            "alpha": alpha,
            "bytes": desc.bytes(),
            "stored_levels": stored.collect::<Vec<_>>(),
        });
        return Ok(writeln!(out, "{all:#}")?);
    }
    writeln!(out, "size    {}\nformat  {}\nalpha   {alpha}", desc.extent(), desc.format())?;
    writeln!(
        out,
        "levels  {}, which decode to {:.1} MiB",
        desc.levels(),
        desc.bytes() as f64 / 1048576.0
    )?;
    for level in info.stored_levels() {
        let tiles = level
            .tile
            .filter(|&tile| tile != level.extent)
            .map(|tile| format!(" in tiles of {tile}"));
        writeln!(out, "stored  {}{}", level.extent, tiles.unwrap_or_default())?;
    }
    Ok(())
}
