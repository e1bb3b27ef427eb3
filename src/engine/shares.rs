//! How the device budget is divided between pages and their bookkeeping.

use crate::backend::{Costs, TableSize};
use crate::error::require;
use crate::texture::{BLOCK_BYTES, PAGE_BYTES};
use crate::{Error, Result};

/// Keeps page and cell numbers well within 32 bits.
const MAX_DEVICE_BUDGET: u64 = 1 << 41;

/// The decoders get one part in this many of the budget, in whole blocks, up to this much.
const SCRATCH_SHARE: u64 = 16;
const MOST_SCRATCH: u64 = 64 << 20;

/// Past this many tiles that share pages, the table has room for two for each page instead of six.
const MOST_SHARING_TILES: u32 = 6 << 14;

/// What bookkeeping must have room for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    pub slots: usize,
    /// Of all UDIM sets.
    pub members: usize,
    /// What the arrays of all textures would take, if all were open.
    pub array_bytes: u64,
    /// The device is to decode some texture's tiles.
    pub decodes: bool,
}

/// What the device budget goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shares {
    pub budget: u64,
    pub table: TableSize,
    pub table_bytes: u64,
    /// For the driver's own bookkeeping of open arrays.
    pub array_room: u64,
    /// For the device's decoders to work in.
    pub scratch: u64,
    pub blocks: u32,
    /// How many tiles that share pages the table has room for.
    pub sharing_tiles: u32,
}

impl Shares {
    pub fn new(
        costs: Costs,
        budget: u64,
        Needs { slots, members, array_bytes, decodes }: Needs,
    ) -> Result<Self> {
        require!(budget <= MAX_DEVICE_BUDGET, "the device budget is {budget} bytes, over 2 TiB");
        let most_bytes = costs
            .few_slabs
            .map_or(budget, |few| u64::from(few.count * few.most_blocks) * BLOCK_BYTES);
        // Tiles never fill more than half of it, so that a search rarely goes past its first cell. (The second
        // names of tails can add a sixth.) Tiles that share pages have some for each page, and one for each texture.
        let pages = (budget.min(most_bytes) / PAGE_BYTES as u64) as u32;
        let sharing = (6 * pages).min(MOST_SHARING_TILES).max(2 * pages) + slots as u32;
        let cells = (2 * (pages + members as u32 + sharing)).max(256).next_power_of_two();
        let sharing_tiles = cells / 2 - pages - members as u32;
        let table = TableSize { cells, records: (slots as u32).max(64).next_power_of_two() };
        let table_bytes = costs.table_bytes(table);
        let share = (budget / SCRATCH_SHARE).min(MOST_SCRATCH) / BLOCK_BYTES * BLOCK_BYTES;
        let scratch = if decodes { share } else { 0 };
        // The floor has room for the largest array that there can be.
        let reserved = table_bytes + scratch + array_bytes.min((budget / 8).max(640 << 10));
        let blocks = (budget.saturating_sub(reserved) / BLOCK_BYTES) as u32;
        match u64::from(costs.few_slabs.map_or(blocks, |few| few.divide(blocks).1)) {
            0 => Err(Error::Budget {
                what: "one block of pages with its tables".into(),
                needed: reserved + BLOCK_BYTES,
                available: budget,
            }),
            blocks => {
                let array_room = budget - table_bytes - scratch - blocks * BLOCK_BYTES;
                Ok(Self {
                    budget,
                    table,
                    table_bytes,
                    array_room,
                    scratch,
                    blocks: blocks as u32,
                    sharing_tiles,
                })
            }
        }
    }
}
