//! The `miptail` command: bake, inspect, extract and view textures.

#![forbid(unsafe_code)]

mod backend;
mod bake;
mod compression;
mod extract;
mod info;
mod range;
mod reading;
mod text;
#[cfg(feature = "view")]
mod view;
mod work;

use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Bake, inspect, extract and view streamed textures.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Write pictures with all their levels, so that they stream well: as tiled TIFF, .tx, DDS or KTX2
    Bake(bake::Arguments),
    /// Show a file's pictures, planes, levels and metadata, or the members of a UDIM set
    Info(info::Arguments),
    /// Write a region of a level as TIFF, PNG, JPEG or EXR
    Extract(extract::Arguments),
    /// Pan and zoom a picture of any size in a window
    #[cfg(feature = "view")]
    View(view::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::try_parse() {
        Ok(command) => run(command),
        Err(help) if !help.use_stderr() => help.print().map_err(Into::into),
        Err(error) => Err(one_line(&error).into()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if work::INTERRUPTED.load(Relaxed) {
        eprintln!("miptail: interrupted, and nothing was written");
        return work::INTERRUPTED_STATUS.into();
    }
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
        Command::Bake(arguments) => bake::run(&arguments),
        Command::Info(arguments) => info::run(&arguments),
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
