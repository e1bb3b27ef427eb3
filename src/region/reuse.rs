//! Whether it pays to cache the stored tiles that reads use only parts of.
//!
//! It does for a scan. Patches from all over a slide seldom meet a tile twice, and are quicker if only their
//! own parts of the tiles are decoded.

use std::num::NonZeroUsize;

use lru::LruCache;

use crate::source::Plane;
use crate::texture::Region;

/// The size of a usual decoded tile.
const TILE_BYTES: u64 = 256 << 10;
/// The share of repeats is a moving mean over about this many tiles.
const MEMORY: f32 = 128.0;
const ENOUGH_REPEATS: f32 = 0.3;

pub(super) struct Reuse {
    /// The tiles that the cache would hold, if it took all.
    recent: LruCache<(Plane, Region), ()>,
    repeats: f32,
}

impl Reuse {
    pub fn new(cache_bytes: u64) -> Self {
        let tiles =
            NonZeroUsize::new((cache_bytes / TILE_BYTES) as usize).unwrap_or(NonZeroUsize::MIN);
        Self { recent: LruCache::sparse(tiles), repeats: 1.0 }
    }

    /// Notes a use of a tile, and returns whether another is likely.
    pub fn note(&mut self, plane: Plane, tile: Region) -> bool {
        let is_repeat = self.recent.put((plane, tile), ()).is_some();
        self.repeats += (f32::from(is_repeat) - self.repeats) / MEMORY;
        self.repeats > ENOUGH_REPEATS
    }
}
