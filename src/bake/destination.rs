//! A file that is written beside its destination, and renamed into place when it is whole.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::BakeOptions;
use crate::{Error, Result};

pub(super) struct Destination {
    path: PathBuf,
    file: BufWriter<NamedTempFile>,
    position: u64,
    /// Whether the file is on the disk before it takes its name.
    is_synced: bool,
    /// Whether a file that is there by the end stays, so that this one is thrown away.
    yields: bool,
}

impl Destination {
    pub fn create(path: &Path, options: &BakeOptions) -> Result<Self> {
        // Renaming over a device or a pipe would replace it, rather than write to it.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::file(path, "not a regular file"));
        }
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        // Made by hand, because a temporary file would otherwise be readable by its owner only.
        let file = tempfile::Builder::new()
            .prefix(".miptail-")
            .make_in(folder, |path| std::fs::File::create_new(path))
            .map_err(|error| Error::io(path, error))?;
        Ok(Self {
            path: path.into(),
            file: BufWriter::with_capacity(1 << 20, file),
            position: 0,
            is_synced: !options.is_single_level,
            yields: options.yields,
        })
    }

    /// Where the last write ended.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut write = || {
            if offset != self.position {
                self.file.seek(SeekFrom::Start(offset))?;
            }
            self.position = offset + bytes.len() as u64;
            self.file.write_all(bytes)
        };
        write().map_err(|error| Error::io(&self.path, error))
    }

    pub fn finish(self) -> Result<()> {
        let Self { path, file, is_synced, yields, .. } = self;
        let commit = || -> io::Result<()> {
            let file = file.into_inner()?;
            if is_synced {
                file.as_file().sync_all()?;
            }
            match if yields { file.persist_noclobber(&path) } else { file.persist(&path) } {
                Err(failure) if !(yields && path.exists()) => Err(failure.error),
                _ => Ok(()),
            }
        };
        commit().map_err(|error| Error::io(&path, error))
    }
}
