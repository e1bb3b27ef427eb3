//! A file that is read by position, and is only held open between a read and a release.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::ByteSource;
use crate::texture::{Hints, Policy};
use crate::{Error, Result};

/// Reads that pass the cache must start and end on a multiple of this, in the file and in memory.
const SECTOR: usize = 4096;

pub(crate) struct LazyFile {
    /// As the caller gave it, for messages.
    name: PathBuf,
    /// Still right after the process changes its working directory.
    absolute: PathBuf,
    len: u64,
    modified: Option<SystemTime>,
    is_uncached: AtomicBool,
    keeps_handle: bool,
    handle: Mutex<Option<Arc<File>>>,
}

impl LazyFile {
    pub fn new(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(|error| Error::io(path, error))?;
        if !metadata.is_file() {
            return Err(Error::file(path, "not a regular file"));
        }
        Ok(Self {
            name: path.into(),
            absolute: std::path::absolute(path).map_err(|error| Error::io(path, error))?,
            len: metadata.len(),
            modified: metadata.modified().ok(),
            is_uncached: false.into(),
            keeps_handle: true,
            handle: Mutex::default(),
        })
    }

    pub fn opened_for_each_read(self) -> Self {
        Self { keeps_handle: false, ..self }
    }

    fn open(&self) -> Result<File> {
        // Some file systems have no way past the cache.
        let uncached = self.is_uncached.load(Relaxed).then(|| open_uncached(&self.absolute).ok());
        let file = uncached.flatten().map_or_else(|| File::open(&self.absolute), Ok);
        let file = file.map_err(|error| Error::io(&self.name, error))?;
        self.compare(&file).map(|()| file)
    }

    /// Offsets and sizes read earlier would be wrong in a file that has changed.
    fn compare(&self, file: &File) -> Result<()> {
        let metadata = file.metadata().map_err(|error| Error::io(&self.name, error))?;
        match (metadata.len(), metadata.modified().ok()) == (self.len, self.modified) {
            true => Ok(()),
            false => Err(Error::file(
                &self.name,
                "the file has changed since it was opened; open it again",
            )),
        }
    }
}

impl ByteSource for LazyFile {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let file = if !self.keeps_handle {
            self.open()?.into()
        } else {
            let mut handle = self.handle.lock();
            match &*handle {
                Some(file) => file.clone(),
                None => handle.insert(self.open()?.into()).clone(),
            }
        };
        let io = |error| Error::io(&self.name, error);
        if !self.is_uncached.load(Relaxed) {
            return read_at(&file, offset, out).map_err(io);
        }
        let (lead, mut bytes) = (
            offset as usize % SECTOR,
            crate::source::zeroed::<u8>((out.len() + 3 * SECTOR) as u64)?,
        );
        let (start, needed) = (bytes.as_ptr().align_offset(SECTOR), lead + out.len());
        let sectors = &mut bytes[start..][..needed.next_multiple_of(SECTOR)];
        until_done(needed, |done| {
            read_some(&file, offset - lead as u64 + done as u64, &mut sectors[done..])
        })
        .map_err(io)?;
        out.copy_from_slice(&sectors[lead..needed]);
        Ok(())
    }

    fn check_unchanged(&self) -> Result<()> {
        let file = self.handle.lock().clone();
        file.map_or_else(|| self.open().map(drop), |file| self.compare(&file))
    }

    fn advise(&self, hints: Hints) {
        // Never back: a read in progress may have the handle, and not know to align itself.
        if Policy::new(hints).reads_uncached && !self.is_uncached.swap(true, Relaxed) {
            self.release();
        }
    }

    fn release(&self) {
        *self.handle.lock() = None;
    }
}

fn open_uncached(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(target_os = "linux")]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_DIRECT);
    // FILE_FLAG_NO_BUFFERING
    #[cfg(windows)]
    std::os::windows::fs::OpenOptionsExt::custom_flags(&mut options, 0x2000_0000);
    options.read(true).open(path)
}

pub(crate) fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    until_done(bytes.len(), |done| read_some(file, offset + done as u64, &mut bytes[done..]))
}

#[cfg(unix)]
fn read_some(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, bytes, offset)
}

#[cfg(unix)]
pub(crate) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
fn read_some(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, bytes, offset)
}

#[cfg(windows)]
pub(crate) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    until_done(bytes.len(), |done| file.seek_write(&bytes[done..], offset + done as u64))
}

fn until_done(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match step(done) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(more) => done += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
