//! A file that is read by position, and is only held open between a read and a release.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::{Error, Hints, Result};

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
            handle: Mutex::default(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.name
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::file(&self.name, reason)
    }

    /// A new handle. Offsets and sizes read earlier would be wrong in a file that has changed.
    fn open(&self) -> Result<File> {
        let io = |error| Error::io(&self.name, error);
        // Some file systems have no way past the cache.
        let uncached = self.is_uncached.load(Relaxed).then(|| open_uncached(&self.absolute).ok());
        let file = uncached.flatten().map_or_else(|| File::open(&self.absolute), Ok).map_err(io)?;
        let metadata = file.metadata().map_err(io)?;
        if (metadata.len(), metadata.modified().ok()) != (self.len, self.modified) {
            return Err(self.error("the file has changed since it was opened; open it again"));
        }
        Ok(file)
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(self.error(format!("truncated: {len} bytes at {offset} are past its end")));
        }
        let file = {
            let mut handle = self.handle.lock();
            match &*handle {
                Some(file) => file.clone(),
                None => handle.insert(self.open()?.into()).clone(),
            }
        };
        let io = |error| Error::io(&self.name, error);
        if !self.is_uncached.load(Relaxed) {
            let mut bytes = super::zeroed(len)?;
            return read_at(&file, offset, &mut bytes).map(|()| bytes).map_err(io);
        }
        let (lead, mut bytes) =
            (offset as usize % SECTOR, super::zeroed::<u8>(len + 3 * SECTOR as u64)?);
        let (start, needed) = (bytes.as_ptr().align_offset(SECTOR), lead + len as usize);
        let sectors = &mut bytes[start..][..needed.next_multiple_of(SECTOR)];
        until_done(needed, |done| {
            read_some(&file, offset - lead as u64 + done as u64, &mut sectors[done..])
        })
        .map_err(io)?;
        bytes.truncate(start + needed);
        bytes.drain(..start + lead);
        Ok(bytes)
    }

    /// For decoders that want a stream.
    pub fn reader(&self) -> io::BufReader<Reader<'_>> {
        io::BufReader::with_capacity(64 << 10, Reader { file: self, position: 0 })
    }

    pub fn advise(&self, hints: Hints) {
        // Never back: a read in progress may have the handle, and not know to align itself.
        if hints.contains(Hints::UNCACHED_READS) && !self.is_uncached.swap(true, Relaxed) {
            self.release();
        }
    }

    pub fn release(&self) {
        *self.handle.lock() = None;
    }
}

pub(crate) struct Reader<'a> {
    file: &'a LazyFile,
    position: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.file.len.saturating_sub(self.position).min(out.len().min(1 << 20) as u64);
        if len > 0 {
            let bytes = self.file.read(self.position, len).map_err(io::Error::other)?;
            out[..bytes.len()].copy_from_slice(&bytes);
        }
        self.position += len;
        Ok(len as usize)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.file.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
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

pub(super) fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    until_done(bytes.len(), |done| read_some(file, offset + done as u64, &mut bytes[done..]))
}

#[cfg(unix)]
fn read_some(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, bytes, offset)
}

#[cfg(unix)]
pub(super) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
fn read_some(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, bytes, offset)
}

#[cfg(windows)]
pub(super) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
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
