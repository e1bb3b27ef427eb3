//! The decoded tiles that the host cache holds in memory, and the order in which they give way.
//!
//! Stored tiles have one shelf, and each made level another. Each shelf is in LRU order, and the fullest
//! gives way first. So a pass over a fine level cannot flush the coarse tiles, which cost far more to make
//! again. Stored tiles of textures that are kept apart have a shelf too, which gives way first once it
//! has a quarter of the room.

use std::sync::Arc;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::SourceId;
use super::cache::Key;
use super::planes::Plane;

/// Roughly what the bookkeeping of one tile takes.
pub(super) const ENTRY_BYTES: u64 = 256;
const APART_SHELF: usize = 1;

struct Shelf {
    tiles: LruCache<Key, Arc<Vec<u8>>, FxBuildHasher>,
    bytes: u64,
}

#[derive(Default)]
pub(super) struct Shelves {
    shelves: Vec<Shelf>,
    /// This lets one texture's tiles be dropped without a look at the others'.
    by_owner: FxHashMap<SourceId, FxHashSet<Key>>,
}

impl Shelves {
    pub fn bytes(&self) -> u64 {
        self.shelves.iter().map(|shelf| shelf.bytes).sum()
    }

    fn shelf(&mut self, key: &Key) -> &mut Shelf {
        let index = match key.plane {
            Plane::Stored(_) if key.is_apart => APART_SHELF,
            Plane::Stored(_) => 0,
            // Level 0 is never made.
            Plane::Made(level) => APART_SHELF + level as usize,
        };
        while self.shelves.len() <= index {
            let tiles = LruCache::unbounded_with_hasher(FxBuildHasher);
            self.shelves.push(Shelf { tiles, bytes: 0 });
        }
        &mut self.shelves[index]
    }

    pub fn get(&mut self, key: &Key) -> Option<Arc<Vec<u8>>> {
        self.shelf(key).tiles.get(key).cloned()
    }

    pub fn insert(&mut self, key: Key, texels: Arc<Vec<u8>>) {
        self.remove(&key);
        let shelf = self.shelf(&key);
        shelf.bytes += texels.len() as u64 + ENTRY_BYTES;
        shelf.tiles.put(key, texels);
        self.by_owner.entry(key.owner).or_default().insert(key);
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<Vec<u8>>> {
        let shelf = self.shelf(key);
        let texels = shelf.tiles.pop(key)?;
        shelf.bytes -= texels.len() as u64 + ENTRY_BYTES;
        let keys = self.by_owner.get_mut(&key.owner)?;
        keys.remove(key);
        if keys.is_empty() {
            self.by_owner.remove(&key.owner);
        }
        Some(texels)
    }

    pub fn forget(&mut self, owner: SourceId, is_stale: impl Fn(&Key) -> bool) {
        let keys = self.by_owner.get(&owner).into_iter().flatten().copied().filter(is_stale);
        for key in keys.collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    /// Evicts down to `limit` bytes. Returns the last evicted buffer that nobody else is reading.
    pub fn trim(&mut self, limit: u64) -> Option<Vec<u8>> {
        let mut spare = None;
        while self.bytes() > limit {
            let gives_way = |&(index, shelf): &(usize, &Shelf)| {
                (index == APART_SHELF && shelf.bytes > limit / 4, shelf.bytes)
            };
            let (_, shelf) = self.shelves.iter().enumerate().max_by_key(gives_way)?;
            let oldest = *shelf.tiles.peek_lru()?.0;
            spare = self.remove(&oldest).and_then(Arc::into_inner).or(spare);
        }
        spare
    }
}
