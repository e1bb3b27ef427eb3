//! A streamer's budgets and limits.

use std::time::Duration;

use crate::error::require;
use crate::loader::Limits;
use crate::source::TileCache;
use crate::texture::{Hints, MemoryPolicy};
use crate::{Result, parallel};

const MIN_STAGING: u64 = 4 << 20;
/// Unless the workers are set, a source that mostly waits gets at least this many reads at once.
const READS_IN_FLIGHT: usize = 16;

/// The limits that a [`Streamer`](crate::Streamer) keeps to. Sizes are in bytes.
#[derive(Clone, Debug)]
pub struct Config {
    pub(super) device_budget: u64,
    staging_budget: Option<u64>,
    host_cache: Option<u64>,
    pub(super) hints: Hints,
    workers: Option<usize>,
    open_files: usize,
    read_timeout: Duration,
    pub(super) gpu_decoding: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            device_budget: 512 << 20,
            staging_budget: None,
            host_cache: None,
            hints: Hints::empty(),
            workers: None,
            open_files: 128,
            read_timeout: Duration::from_secs(30),
            gpu_decoding: true,
        }
    }
}

impl Config {
    /// Memory for pages and tables together, taken as it is needed. 512 MiB by default.
    ///
    /// Pages come in blocks of 2 MiB, so the least that works is about 3 MiB.
    pub fn device_budget(self, device_budget: u64) -> Self {
        Self { device_budget, ..self }
    }

    /// Host memory that tiles are decoded into, pinned for a GPU. 64 MiB by default, and at least 4.
    ///
    /// Each worker that is decoding needs 1 MiB of it. [`Stats::staged_workers`](crate::Stats::staged_workers)
    /// says how many it has room for.
    pub fn staging_budget(self, staging_budget: u64) -> Self {
        Self { staging_budget: Some(staging_budget), ..self }
    }

    /// Host memory for decoded tiles that may be needed again. 256 MiB by default, and at least 16.
    pub fn host_cache(self, host_cache: u64) -> Self {
        Self { host_cache: Some(host_cache), ..self }
    }

    /// Threads that read and decode. By default one a core, from 2 to 32.
    ///
    /// Reads that mostly wait, as from a server, and the decoding of whole pictures run on further threads,
    /// so that they hold up no other texture. One source gets this many reads at once, not counting any
    /// that have stalled. If this is not set, a source that mostly waits gets at least 16.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// How long one call of a source may take. 30 s by default, and `Duration::MAX` for no limit.
    ///
    /// A stored tile over 4 MiB is allowed a second more for each MiB. Past the limit, the tiles fail with
    /// [`Error::TimedOut`](crate::Error::TimedOut) and are tried again while they are wanted. If the call
    /// does return later, that source's limit doubles, up to four times.
    pub fn read_timeout(self, read_timeout: Duration) -> Self {
        Self { read_timeout, ..self }
    }

    /// Whether a GPU backend decodes the tiles that it can, rather than leave them all to the workers. It
    /// does by default. The texels are the same either way.
    ///
    /// From the first texture that has such tiles on, its decoders take a sixteenth of the device budget, up
    /// to 64 MiB. They give that up for good if a pin or a request would otherwise be refused.
    pub fn gpu_decoding(self, gpu_decoding: bool) -> Self {
        Self { gpu_decoding, ..self }
    }

    /// How many sources may hold a file open. 128 by default, and at least two more than the workers.
    pub fn open_files(self, open_files: usize) -> Self {
        Self { open_files, ..self }
    }

    /// How to use memory, and the hints of every texture that does not contradict them. None by default.
    pub fn hints(self, hints: Hints) -> Self {
        Self { hints, ..self }
    }

    /// The staging budget and the host cache.
    pub(super) fn host_budgets(&self) -> [u64; 2] {
        let is_low = MemoryPolicy::new(self.hints).is_frugal;
        [
            self.staging_budget.unwrap_or(if is_low { MIN_STAGING } else { 64 << 20 }),
            self.host_cache.unwrap_or(if is_low { TileCache::MIN_BUDGET } else { 256 << 20 }),
        ]
    }

    pub(super) fn limits(&self) -> Limits {
        let workers = self.workers.unwrap_or_else(|| parallel::cores().clamp(2, 32));
        Limits {
            workers,
            reads_per_waiting_source: self.workers.unwrap_or(workers.max(READS_IN_FLIGHT)),
            // One file may be the host cache's own.
            open_sources: self.open_files.saturating_sub(1),
            read_timeout: self.read_timeout,
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let (workers, open_files) = (self.limits().workers, self.open_files);
        let [staging_budget, host_cache] = self.host_budgets();
        require!(!self.read_timeout.is_zero(), "the read timeout is zero");
        self.hints.validate()?;
        require!(
            staging_budget >= MIN_STAGING,
            "the staging budget is {staging_budget} bytes, under 4 MiB"
        );
        require!(
            staging_budget <= 64 << 30,
            "the staging budget is {staging_budget} bytes, over 64 GiB"
        );
        require!(
            host_cache >= TileCache::MIN_BUDGET,
            "the host cache is {host_cache} bytes, under 16 MiB"
        );
        require!((1..=1024).contains(&workers), "there must be 1 to 1024 workers, not {workers}");
        require!(
            open_files >= workers + 2,
            "{workers} workers need a limit of at least {} open files, not {open_files}",
            workers + 2
        );
        Ok(())
    }
}
