//! A bounded memory of tiles that were dropped, and of when each was last reported.

use super::runs::RunMap;
use crate::texture::{FrameIndex, Tile};

/// Tells a texture from earlier ones in the same slot, whose tiles have the same names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tenancy(pub u64);

/// It keeps two generations, and drops the older as a whole, which is cheaper than an LRU list.
#[derive(Default)]
pub(super) struct History {
    newer: RunMap<(Tenancy, FrameIndex)>,
    older: RunMap<(Tenancy, FrameIndex)>,
}

impl History {
    /// Remembers a tile, among at least the last `memory`.
    pub fn insert(&mut self, tile: Tile, tenancy: Tenancy, reported: FrameIndex, memory: usize) {
        if self.newer.len() >= memory {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(tile, (tenancy, reported));
    }

    pub fn get(&self, tile: Tile, tenancy: Tenancy) -> Option<FrameIndex> {
        let found = self.newer.get(tile).or_else(|| self.older.get(tile))?;
        (found.0 == tenancy).then_some(found.1)
    }

    pub fn take(&mut self, tile: Tile, tenancy: Tenancy) -> Option<FrameIndex> {
        let reported = self.get(tile, tenancy)?;
        self.newer.remove(tile);
        self.older.remove(tile);
        Some(reported)
    }
}
