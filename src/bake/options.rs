//! The settings of a bake.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::require;
use crate::texture::{Address, Block, Extent};
use crate::{Error, Result};

/// How the tiles of a baked file are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// Without loss, and readable everywhere.
    #[default]
    Deflate,
    /// Without loss, and quicker to read than deflate.
    Zstd,
    /// With loss, at a quality from 1 to 100. Only for opaque 8-bit grey or colour.
    Jpeg(u8),
    /// With loss, in blocks that a GPU samples as they are: BC1, BC3, BC4, BC5, BC6H or BC7, without signs.
    /// The file must be named `.dds` or `.ktx2`. It needs the feature `bake-blocks`.
    Blocks(Block),
}

type Notes<'a> = Box<dyn FnMut(&str) + 'a>;

/// The settings of a bake.
#[derive(Default)]
pub struct BakeOptions<'a> {
    pub(super) compression: Compression,
    pub(super) tile: Option<u32>,
    pub(super) wrap: Option<[Address; 2]>,
    progress: Option<Box<dyn FnMut(u64, u64) + 'a>>,
    notes: Option<Notes<'a>>,
    cancelled: Option<&'a AtomicBool>,
    pub(super) threads: Option<usize>,
    pub(super) is_single_level: bool,
    pub(super) is_native: bool,
    pub(super) is_forced: bool,
    pub(super) spares_other_files: bool,
    /// Identifies the input and the settings. It is written into the file.
    pub(super) stamp: Option<u64>,
    /// A file that is there by the end stays, and this bake is thrown away.
    pub(crate) yields: bool,
}

impl std::fmt::Debug for BakeOptions<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("BakeOptions")
            .field("compression", &self.compression)
            .finish_non_exhaustive()
    }
}

impl<'a> BakeOptions<'a> {
    /// Deflate, and no progress reports.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the compression.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Sets the side of a TIFF's tiles: a multiple of 16, up to 2048. It is 64 in a `.tx`, and else 256.
    pub fn tile(self, side: u32) -> Self {
        Self { tile: Some(side), ..self }
    }

    /// Records in a TIFF how it should be sampled beyond its edges, in u and v, in place of what the source says.
    pub fn wrap(self, modes: [Address; 2]) -> Self {
        Self { wrap: Some(modes), ..self }
    }

    /// Has [`bake_file`](crate::bake_file) write its output even if that is up to date.
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    /// Has [`bake_file`](crate::bake_file) fail rather than replace a file that it did not write, such as an
    /// original with the output's name. [`force`](Self::force) overrides this.
    pub fn spare_other_files(self) -> Self {
        Self { spares_other_files: true, ..self }
    }

    /// Calls `report(done, total)`, in tiles, as the bake goes on.
    pub fn progress(self, report: impl FnMut(u64, u64) + 'a) -> Self {
        Self { progress: Some(Box::new(report)), ..self }
    }

    /// Calls `report`, before the work starts, with a sentence on each thing in the source that the file will lack.
    pub fn notes(self, report: impl FnMut(&str) + 'a) -> Self {
        Self { notes: Some(Box::new(report)), ..self }
    }

    /// Has the bake fail soon after `flag` is set, and leave no file behind.
    pub fn cancelled_by(self, flag: &'a AtomicBool) -> Self {
        Self { cancelled: Some(flag), ..self }
    }

    /// How many threads work, the caller's included. Without this there is one for each core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads.min(1024)), ..self }
    }

    /// Writes level 0 alone, and for speed: it compresses less, and does not wait for the disk.
    pub fn single_level(self) -> Self {
        Self { is_single_level: true, ..self }
    }

    /// Writes the source's [bands](crate::TileSource::bands) even where they are palette indices or inks, which are
    /// otherwise converted to RGB.
    pub fn native(self) -> Self {
        Self { is_native: true, ..self }
    }

    /// Fails if these settings do not suit the kind of file.
    pub(super) fn validate(&self, container: Container) -> Result<()> {
        let holds_blocks = matches!(container, Container::Dds | Container::Ktx2);
        if matches!(self.compression, Compression::Blocks(_)) {
            require!(holds_blocks, "BC blocks are written to a file named .dds or .ktx2");
            require!(self.tile.is_none(), "a DDS or KTX2 has no tiles to set the size of");
            require!(self.wrap.is_none(), "a DDS or KTX2 cannot record wrap modes");
        } else {
            require!(
                !holds_blocks,
                "a DDS or KTX2 needs the compression bc1, bc3, bc4, bc5, bc6h or bc7: choose one, or name the file .tif"
            );
        }
        require!(
            !self.is_native || container == Container::Tiff,
            "only a plain TIFF can hold a source's own bands"
        );
        let side = self.tile_in(container).width;
        require!(
            side.is_multiple_of(16) && (16..=2048).contains(&side),
            "a tile's side is a multiple of 16 up to 2048, not {side}"
        );
        Ok(())
    }

    pub(super) fn tile_in(&self, container: Container) -> Extent {
        let side = self.tile.unwrap_or(if container == Container::Tx { 64 } else { 256 });
        Extent::new(side, side)
    }

    pub(super) fn report(&mut self, losses: &[String]) {
        self.notes.iter_mut().for_each(|report| losses.iter().for_each(|loss| report(loss)));
    }
}

/// The kind of file that a bake writes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Container {
    Tiff,
    /// A TIFF that is marked as a texture, as OpenImageIO's `maketx` writes.
    Tx,
    Dds,
    Ktx2,
}

impl Container {
    pub fn of(path: &Path) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().as_encoded_bytes() {
            b"tx" => Self::Tx,
            b"dds" => Self::Dds,
            b"ktx2" => Self::Ktx2,
            _ => Self::Tiff,
        }
    }
}

/// Tells the caller how far a bake has got, and ends it if the caller has cancelled it.
pub(super) struct Progress<'a, 'b> {
    options: &'a mut BakeOptions<'b>,
    path: &'a Path,
    done: u64,
    total: u64,
}

impl<'a, 'b> Progress<'a, 'b> {
    /// There are `sheets` planes and masks to write, each with levels of these extents.
    pub fn new(
        options: &'a mut BakeOptions<'b>,
        path: &'a Path,
        extents: &[Extent],
        sheets: u64,
    ) -> Self {
        let tile = options.tile_in(Container::of(path));
        let total = sheets * extents.iter().map(|level| level.in_tiles(tile).texels()).sum::<u64>();
        Self { options, path, done: 0, total }
    }

    pub fn advance(&mut self, tiles: usize) -> Result<()> {
        self.done += tiles as u64;
        self.options.progress.iter_mut().for_each(|report| report(self.done, self.total));
        match self.options.cancelled.is_some_and(|flag| flag.load(Relaxed)) {
            true => Err(Error::file(self.path, "it was cancelled, and nothing was written")),
            false => Ok(()),
        }
    }
}
