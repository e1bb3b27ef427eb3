//! `miptail bake`: pictures as files that stream well.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use miptail::{Address, BakeOptions, Compression};

use crate::Result;
use crate::compression::Encoding;
use crate::reading::Reading;
use crate::work::{self, Work};

/// The endings of other kinds of picture, beyond those that the `image` crate knows.
const OTHER_ENDINGS: [&str; 10] =
    ["ktx", "basis", "zarr", "dcm", "jp2", "j2k", "jxl", "heic", "psd", "dzi"];

#[derive(Args)]
pub struct Arguments {
    /// IN and OUT, which can both be UDIM patterns. OUT is a .tif, .tx, .dds or .ktx2. With --into, only inputs
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Bake each input into this folder, under its own name
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
    /// What --into writes [default: tif, or ktx2 for BC blocks]
    #[arg(long, value_name = "F", requires = "into", value_parser = ["tif", "tx", "dds", "ktx2"])]
    format: Option<String>,
    #[command(flatten)]
    encoding: Encoding,
    /// The side of a TIFF's tiles, a multiple of 16 [default: 256, or 64 in a .tx]
    #[arg(long, value_name = "N")]
    tile: Option<u32>,
    /// How a TIFF asks to be sampled beyond its edges: one mode, or one each for u and v
    #[arg(long, value_enum, value_name = "U,V", value_delimiter = ',')]
    wrap: Vec<Wrap>,
    /// Bake even what is up to date, and let --into replace files that miptail did not bake
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    work: Work,
}

#[derive(Clone, Copy, ValueEnum)]
enum Wrap {
    Periodic,
    Clamp,
    Mirror,
    Black,
}

impl Wrap {
    fn address(self) -> Address {
        match self {
            Self::Periodic => Address::Wrap,
            Self::Clamp => Address::Clamp,
            Self::Mirror => Address::Mirror,
            Self::Black => Address::Border,
        }
    }
}

/// An input, and its output.
type Job = (PathBuf, PathBuf);

impl Arguments {
    fn options(&self) -> Result<BakeOptions<'_>> {
        let options = BakeOptions::new().compression(self.encoding.compression()?);
        let options = self.tile.into_iter().fold(options, BakeOptions::tile);
        let options = if self.force { options.force() } else { options };
        let options = if self.into.is_some() { options.spare_other_files() } else { options };
        Ok(match self.wrap[..] {
            [] => options,
            [both] => options.wrap([both.address(); 2]),
            [u, v] => options.wrap([u.address(), v.address()]),
            _ => return Err("--wrap takes one mode or two".into()),
        })
    }

    fn jobs(&self) -> Result<Vec<Job>> {
        let Some(folder) = &self.into else {
            return match &self.files[..] {
                [input, output] => jobs_for(input, output),
                _ => Err("give an input and an output, or any inputs and --into FOLDER".into()),
            };
        };
        let has_blocks = matches!(self.encoding.compression()?, Compression::Blocks(_));
        let ending = self.format.as_deref().unwrap_or(if has_blocks { "ktx2" } else { "tif" });
        let mut jobs = Vec::new();
        for name in &self.files {
            // A pattern that matches nothing fails in its turn, as a missing file does.
            let inputs = match miptail::is_udim(name).then(|| miptail::udim_files(name)) {
                Some(Ok(members)) => members.into_iter().map(|member| member.1).collect(),
                _ => vec![name.clone()],
            };
            for input in inputs {
                let output = folder.join(own_name(&input)?).with_extension(ending);
                jobs.push((input, output));
            }
        }
        Ok(jobs)
    }

    /// Returns whether it wrote anything. Among several, a note names its file.
    fn bake(&self, (input, output): &Job, is_alone: bool) -> Result<bool> {
        let name = if is_alone { String::new() } else { format!("{}: ", output.display()) };
        let options = self.options()?.notes(|note| self.work.note(format!("{name}{note}")));
        let options = self.work.watch(options, &name)?;
        Ok(miptail::bake_file(input, &self.reading.all_options()?, output, options)?)
    }
}

/// The last part of an input's name. An address loses its query, which may be a secret.
fn own_name(input: &Path) -> Result<PathBuf> {
    let text = input.to_string_lossy();
    let path = text.split_once("://").and_then(|(_, rest)| rest.split(['?', '#']).next());
    let name = path.map_or(input, |path| Path::new(path.split_once('/').unwrap_or_default().1));
    Ok(name.file_name().ok_or("an input has no name for its output to take")?.into())
}

fn jobs_for(input: &Path, output: &Path) -> Result<Vec<Job>> {
    if miptail::is_udim(input) {
        let job = |(place, member)| Ok((member, miptail::udim_name(output, place)?));
        miptail::udim_files(input)?.into_iter().map(job).collect()
    } else {
        Ok(vec![(input.into(), output.into())])
    }
}

fn check_name(output: &Path) -> Result<()> {
    let ending = output.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_other_format = OTHER_ENDINGS.contains(&ending.as_str())
        || image::ImageFormat::from_extension(&ending)
            .is_some_and(|named| named != image::ImageFormat::Tiff && ending != "dds");
    if output == "-" {
        Err("a pyramid cannot be written to standard output: name a .tif file".into())
    } else if is_other_format {
        Err(format!("{}: name the output .tif, .tx, .dds or .ktx2", output.display()).into())
    } else {
        Ok(())
    }
}

/// Fails if an output would replace another or any input, or is named as a format that cannot be written.
fn check_outputs(jobs: &[Job]) -> Result<()> {
    let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    let mut taken: HashMap<_, _> = jobs.iter().map(|job| (real(&job.0), "the input")).collect();
    for (_, output) in jobs {
        if let Some(other) = taken.insert(real(output), "that of another input with the same name")
        {
            return Err(format!("{}: the output would replace {other}", output.display()).into());
        }
        check_name(output)?;
    }
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (jobs, work) = (arguments.jobs()?, arguments.work);
    arguments.options()?;
    check_outputs(&jobs)?;
    if let Some(folder) = &arguments.into {
        std::fs::create_dir_all(folder).map_err(|error| miptail::Error::io(folder, error))?;
    }
    work::catch_interruption()?;
    if let [job] = &jobs[..] {
        if !arguments.bake(job, true)? {
            work.note(format!("{} is up to date. --force bakes it again.", job.1.display()));
        }
        return Ok(());
    }
    // One bad input does not hold up the rest.
    let (mut baked, mut failed) = (0, 0);
    for job in &jobs {
        match arguments.bake(job, false) {
            Ok(is_written) => baked += usize::from(is_written),
            Err(error) if work::is_interrupted() => return Err(error),
            Err(error) => {
                eprintln!(
                    "miptail: {} was not baked: {error}",
                    crate::text::escaped(&job.1.to_string_lossy())
                );
                failed += 1;
            }
        }
    }
    work.note(format!("{baked} baked, and {} up to date.", jobs.len() - baked - failed));
    if failed > 0 {
        Err(format!("{failed} of {} inputs failed", jobs.len()).into())
    } else {
        Ok(())
    }
}
