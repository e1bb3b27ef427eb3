//! Where a file's bytes come from, and reading them in few requests.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;

use super::Place;
use crate::source::{Prefetched, zeroed};
use crate::{Error, Hints, Result};

/// From a distant file, small reads take a whole block of this size, and this many are kept.
const BLOCK: u64 = 64 << 10;
const BLOCKS_KEPT: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const SMALL_READ: u64 = 2048;
/// Ranges of a distant file that are this close become one request, of at most this size.
const MERGE_GAP: u64 = 64 << 10;
const MERGE_CAP: u64 = 4 << 20;
/// In a local file, it is quicker to read through a gap of this size than to read twice.
const LOCAL_GAP: u64 = 256;
/// One prefetch holds at most this much.
const PREFETCH_CAP: u64 = 32 << 20;
/// Deflate expands 1032 times at most, and a bit may then become a byte.
const MAX_EXPANSION: u64 = 16384;
const ANY_FILE_MAY_HOLD: u64 = 256 << 20;

/// The bytes of a file, wherever they are. [`OpenOptions::open_bytes`](crate::OpenOptions::open_bytes)
/// makes a texture of them. Reads come from several threads at once.
pub trait ByteSource: Send + Sync {
    /// How many bytes there are. The answer must not change.
    fn size(&self) -> u64;

    /// Fills all of `out` from `offset` on. The range is within the size.
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// Whether each read costs a round trip. If so, neighbouring ranges are merged, and small reads
    /// are served from a few cached blocks.
    fn is_distant(&self) -> bool {
        false
    }

    /// Fails if the bytes are no longer those that were opened. It is called after each tile is read.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    /// As [`TileSource::advise`](crate::TileSource::advise).
    fn advise(&self, _hints: Hints) {}

    /// As [`TileSource::release`](crate::TileSource::release).
    fn release(&self) {}
}

fn copy_from(bytes: &[u8], offset: u64, out: &mut [u8]) -> Result<()> {
    let part = usize::try_from(offset).ok().and_then(|start| bytes.get(start..)?.get(..out.len()));
    part.map(|part| out.copy_from_slice(part)).ok_or_else(|| Error::other("a read is past the end"))
}

macro_rules! in_memory {
    ($($bytes:ty),*) => {$(
        impl ByteSource for $bytes {
            fn size(&self) -> u64 {
                self.len() as u64
            }

            fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
                copy_from(self, offset, out)
            }
        }
    )*};
}
in_memory!(Vec<u8>, Arc<[u8]>, &'static [u8]);

thread_local! {
    /// The last transient failure of a read on this thread.
    static INTERRUPTION: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Runs `work`, but fails if one of its reads met a transient failure. A decoder would turn that into
/// text about a damaged file, or go on without the bytes.
pub(crate) fn unless_interrupted<T>(work: impl FnOnce() -> T) -> Result<T> {
    let outer = INTERRUPTION.take();
    let result = work();
    INTERRUPTION.replace(outer).map_or(Ok(result), Err)
}

/// Bytes that were read ahead, and where they start.
type Chunk = (u64, Vec<u8>);

/// A named file, as the readers use it.
pub(crate) struct Input {
    name: PathBuf,
    pub place: Place,
    bytes: Box<dyn ByteSource>,
    len: u64,
    is_distant: bool,
    blocks: Mutex<LruCache<u64, Arc<Vec<u8>>>>,
    /// Each lasts as long as whoever asked for it keeps it.
    prefetched: Mutex<Vec<Weak<Chunk>>>,
}

impl Input {
    pub fn new(name: &Path, place: Place, bytes: impl ByteSource + 'static) -> Arc<Self> {
        let (len, is_distant, blocks) = (
            bytes.size(),
            bytes.is_distant() || place.is_remote(),
            LruCache::sparse(BLOCKS_KEPT).into(),
        );
        Arc::new(Self {
            name: name.into(),
            place,
            bytes: Box::new(bytes),
            len,
            is_distant,
            blocks,
            prefetched: Mutex::default(),
        })
    }

    /// Stands for a folder, which has a name and a place but no bytes.
    pub fn folder(name: &Path, place: Place) -> Arc<Self> {
        Self::new(name, place, Vec::new())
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

    pub fn check(&self, offset: u64, len: u64) -> Result<()> {
        match offset.checked_add(len).is_some_and(|end| end <= self.len) {
            true => Ok(()),
            false => {
                Err(self.error(format!("truncated: {len} bytes at {offset} are past its end")))
            }
        }
    }

    /// Refuses to decode this much at once from a file that could hardly hold it.
    pub fn check_expansion(&self, bytes: u64) -> Result<()> {
        match bytes <= ANY_FILE_MAY_HOLD.max(self.len.saturating_mul(MAX_EXPANSION)) {
            true => Ok(()),
            false => Err(self.error(format!(
                "one piece of it claims {} MiB, over {MAX_EXPANSION} times the file's size: if it is sound, convert it to tiles",
                bytes >> 20
            ))),
        }
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        self.check(offset, len)?;
        let mut bytes = zeroed(len)?;
        self.read_into(offset, &mut bytes).map(|()| bytes)
    }

    pub fn read_into(&self, mut offset: u64, mut out: &mut [u8]) -> Result<()> {
        let len = out.len() as u64;
        self.check(offset, len)?;
        if !self.is_distant {
            return self.read_source(offset, out);
        }
        if let Some(chunk) = self.prefetched_chunk(offset, len) {
            return copy_from(&chunk.1, offset - chunk.0, out);
        } else if len > SMALL_READ {
            return self.read_source(offset, out);
        }
        while let Some(part) = out
            .split_off_mut(..out.len().min((BLOCK - offset % BLOCK) as usize))
            .filter(|part| !part.is_empty())
        {
            copy_from(&self.block(offset / BLOCK)?, offset % BLOCK, part)?;
            offset += part.len() as u64;
        }
        Ok(())
    }

    fn prefetched_chunk(&self, offset: u64, len: u64) -> Option<Arc<Chunk>> {
        let holds = |chunk: &Arc<Chunk>| {
            chunk.0 <= offset && offset + len <= chunk.0 + chunk.1.len() as u64
        };
        self.prefetched.lock().iter().filter_map(Weak::upgrade).find(holds)
    }

    fn read_source(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.bytes.read_at(offset, out).inspect_err(|error| {
            if error.is_transient() {
                INTERRUPTION.set(Some(error.clone()));
            }
        })
    }

    fn block(&self, index: u64) -> Result<Arc<Vec<u8>>> {
        if let Some(block) = self.blocks.lock().get(&index) {
            return Ok(block.clone());
        }
        let mut block = zeroed(BLOCK.min(self.len - index * BLOCK))?;
        self.read_source(index * BLOCK, &mut block)?;
        Ok(self.blocks.lock().get_or_insert(index, || block.into()).clone())
    }

    /// From a distant file, fetches ranges for reads of them to come: neighbours in one request, and all
    /// the requests at once.
    pub fn prefetch(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Option<Prefetched> {
        let is_sound = |range: &Range<u64>| !range.is_empty() && range.end <= self.len;
        let mut ranges: Vec<_> =
            self.is_distant.then(|| ranges.into_iter().filter(is_sound))?.collect();
        ranges.sort_unstable_by_key(|range| range.start);
        let is_held = |range: &Range<u64>| {
            self.prefetched_chunk(range.start, range.end - range.start).is_some()
        };
        ranges.retain(|range| !is_held(range));
        // One range is read as quickly when it is needed.
        let is_worthwhile = ranges.len() > 1;
        let mut merged = Vec::<Range<u64>>::new();
        for range in ranges.into_iter().filter(|_| is_worthwhile) {
            match merged.last_mut() {
                Some(last)
                    if range.start <= last.end + MERGE_GAP
                        && range.end - last.start <= MERGE_CAP =>
                {
                    last.end = last.end.max(range.end);
                }
                _ => merged.push(range),
            }
        }
        let mut room = Some(PREFETCH_CAP);
        merged.retain(|range| {
            room = room.and_then(|room| room.checked_sub(range.end - range.start));
            room.is_some()
        });
        // A failure is no loss yet: the reads that follow fetch their own bytes, or say why not.
        let chunks = crate::parallel::in_flight(merged, |range| {
            let bytes = unless_interrupted(|| self.read(range.start, range.end - range.start))
                .ok()?
                .ok()?;
            Some(Arc::new((range.start, bytes)))
        });
        let mut prefetched = self.prefetched.lock();
        prefetched.retain(|chunk| chunk.strong_count() > 0);
        prefetched.extend(chunks.iter().map(Arc::downgrade));
        Some(Box::new(chunks))
    }

    pub fn is_distant(&self) -> bool {
        self.is_distant
    }

    /// Reads ranges into `out`, with one read for each run of neighbours. Returns where each is there, or
    /// `None` if they do not fit or one is not in the file.
    pub fn gather(
        &self,
        ranges: &[Range<u64>],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        if ranges.iter().any(|range| range.is_empty() || range.end > self.len) {
            return Ok(None);
        }
        let mut order: Vec<_> = (0..ranges.len()).collect();
        order.sort_unstable_by_key(|&index| ranges[index].start);
        let follows = |&a: &usize, &b: &usize| {
            ranges[b].start.checked_sub(ranges[a].end).is_some_and(|gap| gap <= LOCAL_GAP)
        };
        let (mut places, mut used) = (vec![0..0; ranges.len()], 0);
        for run in order.chunk_by(follows) {
            let (start, end) = (ranges[run[0]].start, ranges[run[run.len() - 1]].end);
            let place = |offset: u64| used + (offset - start) as usize;
            let Some(part) = out.get_mut(used..place(end)) else { return Ok(None) };
            self.read_into(start, part)?;
            for &index in run {
                places[index] = place(ranges[index].start)..place(ranges[index].end);
            }
            used = place(end);
        }
        Ok(Some(places))
    }

    /// For decoders that want a stream, from `position` on.
    pub fn reader(self: &Arc<Self>, position: u64) -> Reader {
        let capacity = if self.is_distant { 1 << 20 } else { 64 << 10 };
        io::BufReader::with_capacity(capacity, Cursor { input: self.clone(), position })
    }

    pub fn check_unchanged(&self) -> Result<()> {
        self.bytes.check_unchanged()
    }

    pub fn advise(&self, hints: Hints) {
        self.bytes.advise(hints);
    }

    pub fn release(&self) {
        self.blocks.lock().clear();
        self.bytes.release();
    }
}

pub(crate) type Reader = io::BufReader<Cursor>;

pub(crate) struct Cursor {
    input: Arc<Input>,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.input.len.saturating_sub(self.position).min(out.len().min(4 << 20) as u64);
        if len > 0 {
            self.input
                .read_into(self.position, &mut out[..len as usize])
                .map_err(io::Error::other)?;
        }
        self.position += len;
        Ok(len as usize)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.input.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
