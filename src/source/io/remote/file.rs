//! A remote file as a source of bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lru::LruCache;
use parking_lot::MutexGuard;

use super::connections::Connections;
use super::{Address, Failure, Part, Reply, Version};
use crate::{ByteSource, Error, Result};

/// The first request takes this much, which tells the size and usually holds the headers.
const FIRST_REQUEST: u64 = 64 << 10;
/// A longer read is split, so that each request can finish within its time limit.
const LONGEST_REQUEST: usize = 8 << 20;
/// The largest file that opens from a server that ignores ranges.
const LARGEST_WHOLE_FILE: u64 = 64 << 20;
const STARTS_BUDGET: usize = 128 << 20;

/// What the first request for each file gave, so that it is not downloaded again. One LRU cache serves
/// all files, which bounds its memory however many are open.
pub(super) struct Starts {
    by_file: LruCache<u64, Arc<Vec<u8>>>,
    bytes: usize,
}

impl Starts {
    pub fn new() -> Self {
        Self { by_file: LruCache::unbounded(), bytes: 0 }
    }

    /// Those of this process, unless it can make no connections.
    fn lock() -> Option<MutexGuard<'static, Self>> {
        Connections::of_this_process().ok().map(|own| own.starts.lock())
    }

    fn insert(&mut self, file: u64, start: Vec<u8>) {
        self.remove(file);
        self.bytes += start.len();
        self.by_file.put(file, start.into());
        while self.bytes > STARTS_BUDGET
            && let Some((_, oldest)) = self.by_file.pop_lru()
        {
            self.bytes -= oldest.len();
        }
    }

    fn remove(&mut self, file: u64) {
        self.bytes -= self.by_file.pop(&file).map_or(0, |start| start.len());
    }
}

pub(crate) struct RemoteFile {
    address: Address,
    /// Its key in [`Starts`].
    id: u64,
    /// As it was opened.
    version: Version,
}

impl RemoteFile {
    pub fn open(address: &Address) -> Result<Self> {
        Self::request(address).map_err(|failure| address.error(failure))
    }

    /// Opens a file that may well not exist. A bucket that may not be listed then answers 403, and so does
    /// a server that checks the signature of an address.
    pub fn find(address: &Address) -> Result<Option<Self>> {
        match Self::request(address) {
            Err(failure @ Failure::Status(_)) if !failure.may_pass() => Ok(None),
            outcome => outcome.map(Some).map_err(|failure| address.error(failure)),
        }
    }

    fn request(address: &Address) -> Result<Self, Failure> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let Reply { start, bytes, version } =
            address.request(&Part::Range(0..FIRST_REQUEST), LARGEST_WHOLE_FILE)?;
        let id = NEXT_ID.fetch_add(1, Relaxed);
        if start == 0
            && let Some(mut starts) = Starts::lock()
        {
            starts.insert(id, bytes);
        }
        Ok(Self { address: address.clone(), id, version })
    }

    /// Fills the front of `out`, and returns how many bytes that took.
    fn read_some(&self, offset: u64, out: &mut [u8]) -> Result<usize> {
        let start = Starts::lock().and_then(|mut starts| starts.by_file.get(&self.id).cloned());
        if let Some(len) = start.and_then(|start| copy_some(&start, offset, out)) {
            return Ok(len);
        }
        let part = Part::Range(offset..offset + out.len().min(LONGEST_REQUEST) as u64);
        let reply = self.address.request(&part, LARGEST_WHOLE_FILE);
        let Reply { start, bytes, version } =
            reply.map_err(|failure| self.address.error(failure))?;
        let error = |reason| Error::file(self.address.name(), reason);
        if !version.matches(&self.version) {
            return Err(error("the file has changed since it was opened; open it again"));
        }
        let len = offset.checked_sub(start).and_then(|skip| copy_some(&bytes, skip, out));
        if bytes.len() as u64 == version.size
            && let Some(mut starts) = Starts::lock()
        {
            starts.insert(self.id, bytes);
        }
        len.ok_or_else(|| error("the server sent less than was asked for"))
    }
}

/// Copies what `bytes` hold from `skip` on to the front of `out`, unless that is nothing.
fn copy_some(bytes: &[u8], skip: u64, out: &mut [u8]) -> Option<usize> {
    let rest = bytes.get(usize::try_from(skip).ok()?..).filter(|rest| !rest.is_empty())?;
    let len = rest.len().min(out.len());
    out[..len].copy_from_slice(&rest[..len]);
    Some(len)
}

impl Drop for RemoteFile {
    fn drop(&mut self) {
        if let Some(mut starts) = Starts::lock() {
            starts.remove(self.id);
        }
    }
}

impl ByteSource for RemoteFile {
    fn size(&self) -> u64 {
        self.version.size
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let mut done = 0;
        while done < out.len() {
            done += self.read_some(offset + done as u64, &mut out[done..])?;
        }
        Ok(())
    }

    fn is_distant(&self) -> bool {
        true
    }
}
