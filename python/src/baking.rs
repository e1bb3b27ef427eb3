//! Writing files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use miptail::{BakeOptions, Block, Compression};
use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::exception;
use crate::options::{Opening, address, choose};
use crate::waiting::Task;

/// `miptail._bake.Baking`.
#[derive(FromPyObject)]
pub struct Baking {
    compression: String,
    quality: u8,
    tile: Option<u32>,
    wrap: Option<[String; 2]>,
    threads: Option<usize>,
    force: bool,
}

impl Baking {
    fn options<'a>(&self) -> PyResult<BakeOptions<'a>> {
        use Compression::{Blocks, Deflate, Jpeg, Zstd};
        let methods = [
            ("none", Compression::None),
            ("deflate", Deflate),
            ("zstd", Zstd),
            ("jpeg", Jpeg(self.quality)),
            ("bc1", Blocks(Block::Bc1)),
            ("bc3", Blocks(Block::Bc3)),
            ("bc4", Blocks(Block::Bc4)),
            ("bc5", Blocks(Block::Bc5)),
            ("bc6h", Blocks(Block::Bc6h)),
            ("bc7", Blocks(Block::Bc7)),
        ];
        let mut options =
            BakeOptions::new().compression(choose("compression", &self.compression, &methods)?);
        options = self.tile.into_iter().fold(options, BakeOptions::tile);
        options = self.threads.into_iter().fold(options, BakeOptions::threads);
        if let Some([u, v]) = &self.wrap {
            options = options.wrap([address(u)?, address(v)?]);
        }
        Ok(if self.force { options.force() } else { options })
    }
}

/// Returns whether it wrote anything, and what the file lacks. `progress` is called on the caller's thread.
#[pyfunction]
pub fn bake(
    py: Python,
    input: PathBuf,
    opening: Opening,
    output: PathBuf,
    baking: Baking,
    progress: Option<Bound<PyAny>>,
) -> PyResult<(bool, Vec<String>)> {
    let (opening, latest) = (opening.options()?, Arc::new(Mutex::new(None)));
    let reported = latest.clone();
    // An interrupted bake that is waiting for a server is left to remove its temporary file later.
    let patience = if input.exists() { Duration::MAX } else { Duration::from_secs(1) };
    let task = Task::start(move |flag| {
        let mut notes = Vec::new();
        let options =
            baking.options()?.cancelled_by(&flag).notes(|note| notes.push(note.to_string()));
        let options = options.progress(|done, total| *reported.lock() = Some((done, total)));
        let is_written = miptail::bake_file(input, &opening, output, options).map_err(exception)?;
        Ok((is_written, notes))
    })?;
    let report = || {
        let counts = latest.lock().take();
        progress
            .as_ref()
            .zip(counts)
            .map_or(Ok(()), |(progress, counts)| progress.call1(counts).map(drop))
    };
    let outcome = task.finish(py, patience, report)?;
    report().map(|()| outcome)
}

/// A PNG of 8-bit RGBA pixels.
#[pyfunction]
pub fn encode_png(pixels: &[u8], width: u32, height: u32) -> PyResult<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgba);
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(pixels));
    written.map(|()| file).map_err(|error| PyValueError::new_err(error.to_string()))
}
