//! Worker threads that read and decode loads into staging memory. They never call CUDA.
//!
//! Loads run in the order given. The caller keeps that order meaningful by submitting only a few
//! more than there are workers, which [`Loader::can_take`] tells it.

mod staging;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use lru::LruCache;
use parking_lot::Mutex;

use staging::StagingPool;
pub(crate) use staging::{Buffer, Staging};

use crate::source::{Pyramid, Reading};
use crate::texture::{Extent, Layout, Piece, Region, Tile};
use crate::{Error, Result};

/// How long a dropped loader waits for workers that are inside a source's read.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Job<T> {
    /// Comes back with the result.
    pub ticket: T,
    pub pyramid: Arc<Pyramid>,
    pub pieces: Vec<Piece>,
    pub is_slow: bool,
    /// Cache what is decoded, even if this load uses all of it.
    pub keep: bool,
    pub cancelled: Arc<AtomicBool>,
}

pub(crate) struct Done<T> {
    pub ticket: T,
    pub pieces: Vec<Piece>,
    is_slow: bool,
    pub result: Result<Arc<Staging>>,
}

/// Lays out sorted tiles of one level, or a tail, as pieces of one buffer.
///
/// Tiles that make up a whole `unit` of the source are a piece, which is then decoded in place.
pub(crate) fn pieces(layout: &Layout, tiles: &[Tile], unit: Option<Extent>) -> Vec<Piece> {
    let (mut pieces, mut end, mut loose) = (Vec::new(), 0, tiles.to_vec());
    let mut add = |tile, level, region: Region| {
        let start = end;
        end += layout.desc.format.bytes_for(region.extent()) as usize;
        pieces.push(Piece { tile, level, region, bytes: start..end });
    };
    let (slot, level) = (tiles[0].slot(), tiles[0].level());
    let is_of_tiles =
        |unit: &Extent| (0..3).all(|i| unit.axes()[i].is_multiple_of(layout.tile.axes()[i]));
    if let Some(unit) = unit.filter(|unit| !tiles[0].is_tail() && is_of_tiles(unit)) {
        for &tile in tiles {
            let index = layout.row_region(tile, 1).in_tiles(unit).start();
            let region = Region::of_tile(index, unit, layout.desc.level_extent(level));
            if layout.tiles_in(slot, level, region).all(|part| loose.contains(&part)) {
                layout
                    .tiles_in(slot, level, region)
                    .for_each(|part| loose.retain(|&tile| tile != part));
                add(tile, level, region);
            }
        }
    }
    for row in loose.chunk_by(|left, right| left.precedes(*right)) {
        layout
            .regions(row[0], row.len() as u32)
            .for_each(|(level, region)| add(row[0], level, region));
    }
    pieces
}

/// The sources read most recently, which may be holding a file open.
type OpenSources = Mutex<LruCache<u64, std::sync::Weak<Pyramid>>>;

pub(crate) struct Loader<T> {
    jobs: Option<Sender<(Job<T>, Staging)>>,
    done: Receiver<Done<T>>,
    /// Disconnects when the last worker ends.
    alive: Receiver<()>,
    threads: Vec<JoinHandle<()>>,
    staging: StagingPool,
    running: usize,
    running_slow: usize,
}

impl<T: Send + 'static> Loader<T> {
    /// Workers call `wake` after each job. With `is_write_only`, they never read a buffer.
    pub fn new(
        workers: usize,
        open_files: usize,
        buffers: Vec<Buffer>,
        is_write_only: bool,
        wake: impl Fn() + Clone + Send + 'static,
    ) -> Result<Self> {
        let ((jobs, queue), (finished, done)) = (unbounded::<(Job<T>, Staging)>(), unbounded());
        let (is_alive, alive) = bounded::<()>(0);
        // Each worker can have one more open while it reads, and one may be the cache's own.
        let kept =
            NonZeroUsize::new(open_files.saturating_sub(workers + 1)).unwrap_or(NonZeroUsize::MIN);
        let open: Arc<OpenSources> = Arc::new(Mutex::new(LruCache::sparse(kept)));
        let spawn = |index| {
            let (queue, finished, open) = (queue.clone(), finished.clone(), open.clone());
            let (wake, is_alive) = (wake.clone(), is_alive.clone());
            std::thread::Builder::new().name(format!("miptail-load-{index}")).spawn(move || {
                let (_is_alive, mut scratch) = (is_alive, Vec::new());
                let mut own = vec![0; if is_write_only { Staging::BYTES } else { 0 }];
                for (job, mut staging) in queue {
                    let len = job.pieces.last().map_or(0, |piece| piece.bytes.end);
                    let result = staging.reserve(len).and_then(|out| match own.get_mut(..len) {
                        Some(own) => job.run(own, &mut scratch).map(|()| out.copy_from_slice(own)),
                        None => job.run(out, &mut scratch),
                    });
                    let result = result.map(|()| Arc::new(staging));
                    note_open(&open, &job.pyramid);
                    let Job { ticket, pyramid, pieces, is_slow, .. } = job;
                    // Nobody listens once the loader is dropped.

                    let _ = finished.send(Done { ticket, pieces, is_slow, result });
                    wake();
                    // It may be the last of a caller's source, whose end can be slow, or panic.
                    let _ =
                        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(pyramid)));
                }
            })
        };
        Ok(Self {
            threads: (0..workers).map(spawn).collect::<Result<_, _>>()?,
            jobs: Some(jobs),
            done,
            alive,
            staging: StagingPool::new(buffers),
            running: 0,
            running_slow: 0,
        })
    }

    pub fn workers(&self) -> usize {
        self.threads.len()
    }

    pub fn is_busy(&self) -> bool {
        self.running > 0
    }

    /// Whether loads are waiting for a worker.
    pub fn is_saturated(&self) -> bool {
        self.running > self.workers()
    }

    pub fn can_take(&self) -> bool {
        self.running < 2 * self.workers() && self.staging.has_free()
    }

    /// One worker is kept from slow loads, so that a pass over a file never holds up the rest.
    pub fn can_take_slow(&self) -> bool {
        self.running_slow + 1 < self.workers().min(self.staging.len()).max(2)
    }

    /// Only after [`can_take`](Self::can_take).
    pub fn submit(&mut self, job: Job<T>) -> Result<()> {
        self.running += 1;
        self.running_slow += usize::from(job.is_slow);
        let sent = self
            .jobs
            .as_ref()
            .zip(self.staging.take())
            .map(|(jobs, staging)| jobs.send((job, staging)));
        sent.and_then(Result::ok).ok_or_else(|| Error::other("the loader's threads have ended"))
    }

    pub fn take_done(&mut self) -> Option<Done<T>> {
        let done = self.done.try_recv().ok()?;
        self.running -= 1;
        self.running_slow -= usize::from(done.is_slow);
        Some(done)
    }
}

impl<T> Drop for Loader<T> {
    fn drop(&mut self) {
        self.jobs = None;
        // A worker stuck in a source is left behind. It owns its buffer, which so stays alive.
        if self.alive.recv_timeout(SHUTDOWN_LIMIT).is_err_and(|error| error.is_disconnected()) {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}

impl<T> Job<T> {
    fn run(&self, mut rest: &mut [u8], scratch: &mut Vec<u8>) -> Result<()> {
        if self.cancelled.load(Relaxed) {
            return Err(Error::other("the read was cancelled"));
        }

        let mut reading = Reading { cancelled: &self.cancelled, keep: self.keep, scratch };
        for pieces in self.pieces.chunk_by(|a, b| a.level == b.level) {
            let mut parts = Vec::with_capacity(pieces.len());
            for piece in pieces {
                parts
                    .extend(rest.split_off_mut(..piece.bytes.len()).map(|out| (piece.region, out)));
            }
            self.pyramid.read(pieces[0].level, &mut parts, &mut reading)?;
        }
        Ok(())
    }
}

fn note_open(open: &OpenSources, pyramid: &Arc<Pyramid>) {
    let oldest = open.lock().push(pyramid.serial, Arc::downgrade(pyramid));
    let oldest = oldest.filter(|old| old.0 != pyramid.serial).and_then(|old| old.1.upgrade());
    oldest.inspect(|oldest| oldest.release());
}
