//! A file that is read by position, and is only held open between a read and a release.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::{Error, Result};

pub(crate) struct LazyFile {
    /// As the caller gave it, for messages.
    name: PathBuf,
    /// Still right after the process changes its working directory.
    absolute: PathBuf,
    len: u64,
    modified: Option<SystemTime>,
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
    pub fn open(&self) -> Result<File> {
        let io = |error| Error::io(&self.name, error);
        let file = File::open(&self.absolute).map_err(io)?;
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
        let mut bytes = super::zeroed(len)?;
        read_at(&file, offset, &mut bytes).map_err(|error| Error::io(&self.name, error))?;
        Ok(bytes)
    }

    pub fn release(&self) {
        *self.handle.lock() = None;
    }
}

#[cfg(unix)]
pub(super) fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(unix)]
pub(super) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub(super) fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    until_done(bytes.len(), |done| file.seek_read(&mut bytes[done..], offset + done as u64))
}

#[cfg(windows)]
pub(super) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    until_done(bytes.len(), |done| file.seek_write(&bytes[done..], offset + done as u64))
}

#[cfg(windows)]
fn until_done(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match step(done)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => done += more,
        }
    }
    Ok(())
}
