//! Keeps decoded tiles that are too large for the cache in one unnamed temporary file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::source::{read_at, write_at};
use crate::texture::Region;
use crate::{Error, Result};

pub(super) struct Spill {
    file: File,
    /// The start and end of each part in use.
    used: Mutex<BTreeMap<u64, u64>>,
}

/// One tile's part of the file, which is free again when this is dropped.
pub(crate) struct Spilled {
    spill: Arc<Spill>,
    start: u64,
}

fn error(cause: io::Error) -> Error {
    Error::io(std::env::temp_dir(), cause)
}

impl Spill {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self { file: tempfile::tempfile().map_err(error)?, used: Mutex::default() }))
    }

    pub fn reserve(self: &Arc<Self>, len: u64) -> Spilled {
        let mut start = 0;
        let mut used = self.used.lock();
        for (&next, &end) in used.iter() {
            if next - start >= len {
                break;
            }
            start = end;
        }
        used.insert(start, start + len);
        Spilled { spill: self.clone(), start }
    }
}

impl Spilled {
    pub fn write(&self, offset: u64, texels: &[u8]) -> Result<()> {
        write_at(&self.spill.file, self.start + offset, texels).map_err(error)
    }

    /// Like [`blit`](crate::texture::blit), from this tile.
    pub fn blit(&self, size: usize, from: Region, to: Region, dst: &mut [u8]) -> Result<()> {
        let common = from.intersect(to);
        common.rows().try_for_each(|row| {
            let dst = &mut dst[to.index_of(row) * size..][..common.width as usize * size];
            let offset = self.start + (from.index_of(row) * size) as u64;
            read_at(&self.spill.file, offset, dst).map_err(error)
        })
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        let mut used = self.spill.used.lock();
        used.remove(&self.start);
        // Only to give disk space back: a failure loses nothing.
        let _ = self.spill.file.set_len(used.last_key_value().map_or(0, |(_, &end)| end));
    }
}
