//! `miptail info`: what a file holds.

mod check;
mod json;
mod lines;

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use miptail::{Address, Alpha, ColorSpace, Shape};

use crate::Result;
use crate::reading::{Opened, Reading};
use crate::work::Work;

#[derive(Args)]
pub struct Arguments {
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also read every stored tile of every picture, and name those that are damaged
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    work: Work,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { file, json, check, reading, work } = arguments;
    let opened = Opened::new(file, &reading.all_options()?)?;
    let report = check.then(|| check::run(&opened, file, reading, work)).transpose()?;
    let out = &mut std::io::stdout().lock();
    match &opened {
        _ if *json => writeln!(out, "{}", json::text(&opened, report.as_ref()))?,
        Opened::One(source) => lines::write(out, &**source)?,
        Opened::Set(set) => {
            for ([u, v], source) in set {
                let desc = source.info().desc();
                writeln!(out, "member  {u},{v}: {} {}", desc.extent(), desc.format())?;
            }
        }
    }
    let Some(check::Report { tiles, failures, errors }) = report else { return Ok(()) };
    if !json {
        errors.iter().try_for_each(|error| writeln!(out, "bad     {error}"))?;
        writeln!(out, "check   {} of {tiles} tiles are sound", tiles - failures)?;
    }
    if failures == 0 {
        Ok(())
    } else {
        Err(format!("{failures} of {tiles} tiles cannot be read").into())
    }
}

fn shape_name(shape: Shape) -> &'static str {
    match shape {
        Shape::Flat => "flat",
        Shape::Layered => "layered",
        Shape::Volume => "volume",
        _ => "other",
    }
}

fn alpha_name(alpha: Alpha) -> &'static str {
    match alpha {
        Alpha::Opaque => "opaque",
        Alpha::Straight => "straight",
        Alpha::Premultiplied => "premultiplied",
        Alpha::Data => "data",
        _ => "other",
    }
}

fn color_space_name(space: ColorSpace) -> &'static str {
    if space == ColorSpace::Srgb { "sRGB" } else { "linear" }
}

fn environment_name(kind: miptail::Environment) -> &'static str {
    if kind == miptail::Environment::Cube { "cube" } else { "latitude-longitude" }
}

fn wrap_name(mode: Address) -> String {
    format!("{mode:?}").to_lowercase()
}
