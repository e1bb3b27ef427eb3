//! Writing files that stream well.

use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::opening::{all_options, miptail_choice, miptail_remote};
use super::sources::miptail_source;
use super::types::{ADDRESSES, check_reserved, choose, miptail_open_options};
use super::{Out, given, guard, miptail_status, text};
use crate::{BakeOptions, Compression, Error, Format, Result};

/// Hears that `done` of `total` tiles are written, on the caller's thread. Any result but 0 cancels the bake.
pub type miptail_progress_fn =
    Option<unsafe extern "C" fn(user: *mut c_void, done: u64, total: u64) -> i32>;

#[repr(C)]
pub struct miptail_bake_options {
    /// "deflate", "zstd", "none" or "jpeg" for a TIFF or a .tx. "bc1", "bc3", "bc4", "bc5", "bc6h" or "bc7" for
    /// a .dds or a .ktx2.
    pub compression: *const c_char,
    /// Of JPEG, from 1 to 100. 85 by default.
    pub quality: u32,
    /// The side of a TIFF's tiles.
    pub tile: u32,
    pub threads: u32,
    /// If `has_wrap` is not 0, the MIPTAIL_ADDRESS_ that a TIFF records for u and for v.
    pub wrap: [u32; 2],
    pub has_wrap: u32,
    /// If not 0, miptail_bake_file writes even what is up to date.
    pub is_forced: u32,
    pub progress: miptail_progress_fn,
    pub user: *mut c_void,
    pub reserved: [u64; 4],
}

/// # Safety
/// Its text is null or ends in a nul, and its function can be called with its pointer.
unsafe fn bake_options<'a>(
    given: Option<&'a miptail_bake_options>,
    is_cancelled: &'a AtomicBool,
) -> Result<BakeOptions<'a>> {
    let Some(own) = given else { return Ok(BakeOptions::new()) };
    check_reserved(own.reserved)?;
    // SAFETY: as the caller promises.
    let compression = match unsafe { text(own.compression) }?.unwrap_or("deflate") {
        "none" => Compression::None,
        "deflate" => Compression::Deflate,
        "zstd" => Compression::Zstd,
        "jpeg" => Compression::Jpeg(if own.quality == 0 { 85 } else { own.quality.min(255) as u8 }),
        name => {
            let block = name.parse().ok().and_then(Format::block);
            Compression::Blocks(
                block.ok_or_else(|| Error::Invalid(format!("there is no compression {name:?}")))?,
            )
        }
    };
    let mut options = BakeOptions::new().compression(compression).cancelled_by(is_cancelled);
    options = if own.tile > 0 { options.tile(own.tile) } else { options };
    options = if own.threads > 0 { options.threads(own.threads as usize) } else { options };
    options = if own.is_forced != 0 { options.force() } else { options };
    if own.has_wrap != 0 {
        let [u, v] = own.wrap.map(|mode| choose(&ADDRESSES, mode, "address mode"));
        options = options.wrap([u?, v?]);
    }
    let notes = |note: &str| tracing::info!(note, "a baked file will lack something");
    Ok(options.notes(notes).progress(|done, total| {
        // SAFETY: as the caller promises.
        is_cancelled.fetch_or(
            own.progress.is_some_and(|hear| unsafe { hear(own.user, done, total) } != 0),
            Relaxed,
        );
    }))
}

/// Writes a source with all its levels, as the ending of `path` says: .tx, .dds, .ktx2, or else a tiled TIFF.
/// `options` can be null. The path is replaced only by a complete file. An event tells of each thing that it lacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_bake(
    source: Option<&miptail_source>,
    path: *const c_char,
    options: Option<&miptail_bake_options>,
) -> miptail_status {
    guard(|| {
        let is_cancelled = AtomicBool::new(false);
        // SAFETY: the header's contract.
        let (path, options) = unsafe { (text(path)?, bake_options(options, &is_cancelled)?) };
        crate::bake(given(source, "source")?.0.clone(), given(path, "path")?, options)
    })
}

/// Opens `input` as miptail_source_open_with does and bakes it, unless `output` is up to date. `written`, which can be
/// null like the settings, gets 1 if it wrote anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn miptail_bake_file(
    input: *const c_char,
    reading: Option<&miptail_open_options>,
    choice: Option<&miptail_choice>,
    remote: Option<&miptail_remote>,
    output: *const c_char,
    options: Option<&miptail_bake_options>,
    written: *mut u32,
) -> miptail_status {
    guard(|| {
        let is_cancelled = AtomicBool::new(false);
        // SAFETY: the header's contract.
        let (input, reading, output, options, out) = unsafe {
            (
                text(input)?,
                all_options(reading, choice, remote)?,
                text(output)?,
                bake_options(options, &is_cancelled)?,
                Out::new(written, "written").ok(),
            )
        };
        let is_written =
            crate::bake_file(given(input, "input")?, &reading, given(output, "output")?, options)?;
        out.into_iter().for_each(|out| out.set(is_written.into()));
        Ok(())
    })
}
