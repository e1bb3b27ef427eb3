//! A streamer's budgets, and how the device budget is divided.

use crate::backend::{Costs, TableSize};
use crate::error::require;
use crate::source::TileCache;
use crate::texture::{BLOCK_BYTES, Hints, PAGE_BYTES};
use crate::{Error, Result, parallel};

const MIN_STAGING: u64 = 4 << 20;
/// Keeps page and cell numbers well within 32 bits.
const MAX_DEVICE_BUDGET: u64 = 1 << 41;

/// The limits that a [`Streamer`](crate::Streamer) keeps to. Sizes are in bytes.
#[derive(Clone, Debug)]
pub struct Config {
    pub(super) device_budget: u64,
    staging_budget: Option<u64>,
    host_cache: Option<u64>,
    pub(super) hints: Hints,
    pub(super) workers: usize,
    pub(super) open_files: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            device_budget: 512 << 20,
            staging_budget: None,
            host_cache: None,
            hints: Hints::empty(),
            workers: parallel::cores().clamp(2, 32),
            open_files: 128,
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
    pub fn staging_budget(self, staging_budget: u64) -> Self {
        Self { staging_budget: Some(staging_budget), ..self }
    }

    /// Host memory for decoded tiles that may be needed again. 256 MiB by default, and at least 16.
    pub fn host_cache(self, host_cache: u64) -> Self {
        Self { host_cache: Some(host_cache), ..self }
    }

    /// Threads that read and decode. By default one a core, from 2 to 32.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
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
        let is_low = self.hints.contains(Hints::LOW_MEMORY);
        [
            self.staging_budget.unwrap_or(if is_low { MIN_STAGING } else { 64 << 20 }),
            self.host_cache.unwrap_or(if is_low { TileCache::MIN_BUDGET } else { 256 << 20 }),
        ]
    }

    pub(super) fn validate(&self) -> Result<()> {
        let (&Self { workers, open_files, .. }, [staging_budget, host_cache]) =
            (self, self.host_budgets());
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

/// What bookkeeping must have room for.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub slots: usize,
    /// Of all UDIM sets.
    pub members: usize,
    /// What the arrays of all textures would take, if all were open.
    pub array_bytes: u64,
}

/// What the device budget goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shares {
    pub budget: u64,
    pub table: TableSize,
    pub table_bytes: u64,
    /// For the driver's own bookkeeping of open arrays.
    pub array_room: u64,
    pub blocks: u32,
}

impl Shares {
    pub fn new(
        costs: Costs,
        budget: u64,
        Needs { slots, members, array_bytes }: Needs,
    ) -> Result<Self> {
        require!(budget <= MAX_DEVICE_BUDGET, "the device budget is {budget} bytes, over 2 TiB");
        // At most a third full, so that a search rarely goes past its first cell.
        let cells =
            (3 * (budget / PAGE_BYTES as u64 + members as u64) as u32).max(256).next_power_of_two();
        let table = TableSize { cells, records: (slots as u32).max(64).next_power_of_two() };
        let table_bytes = costs.table_bytes(table);
        // The floor has room for the largest array that there can be.
        let reserved = table_bytes + array_bytes.min((budget / 8).max(640 << 10));
        match budget.saturating_sub(reserved) / BLOCK_BYTES {
            0 => Err(Error::Budget {
                what: "one block of pages with its tables".into(),
                needed: reserved + BLOCK_BYTES,
                available: budget,
            }),
            blocks => {
                let array_room = budget - table_bytes - blocks * BLOCK_BYTES;
                Ok(Self { budget, table, table_bytes, array_room, blocks: blocks as u32 })
            }
        }
    }
}
