//! Who gives way when room is short.

use std::cmp::Reverse;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Array, Change, Residency, State};
use crate::texture::{Slot, Tile};

/// A texture that nobody has read for this many frames may lose its tail like any other tile.
const LONG_IDLE: u64 = 64;

/// The evictable tiles of each level, with the last frame known to have read each.
pub(super) struct Recency {
    levels: Vec<LruCache<Tile, u64, FxBuildHasher>>,
    /// A bit for each level that has any.
    occupied: u32,
    /// Tiles evicted lately.
    ghosts: LruCache<Tile, (), FxBuildHasher>,
}

impl Default for Recency {
    fn default() -> Self {
        Self {
            levels: (0..=Tile::TAIL)
                .map(|_| LruCache::unbounded_with_hasher(FxBuildHasher))
                .collect(),
            occupied: 0,
            ghosts: LruCache::unbounded_with_hasher(FxBuildHasher),
        }
    }
}

impl Recency {
    pub fn insert(&mut self, tile: Tile, frame: u64) {
        self.levels[tile.level() as usize].put(tile, frame);
        self.occupied |= 1 << tile.level();
    }

    pub fn touch(&mut self, tile: Tile, frame: u64) {
        if let Some(last) = self.levels[tile.level() as usize].get_mut(&tile) {
            *last = frame.max(*last);
        }
    }

    pub fn remove(&mut self, tile: Tile) {
        let level = &mut self.levels[tile.level() as usize];
        if level.pop(&tile).is_some() && level.is_empty() {
            self.occupied &= !(1 << tile.level());
        }
    }

    /// Whether the tile was evicted lately.
    pub fn is_ghost(&self, tile: Tile) -> bool {
        self.ghosts.contains(&tile)
    }

    pub fn revive(&mut self, tile: Tile) -> bool {
        self.ghosts.pop(&tile).is_some()
    }

    fn oldest(&self, level: u32) -> Option<(u64, Tile)> {
        self.levels[level as usize].peek_lru().map(|(&tile, &frame)| (frame, tile))
    }

    /// The least recently used tile of each level but the tails, finest first.
    fn oldest_by_level(&self) -> impl Iterator<Item = (u64, Tile)> {
        let count = u32::BITS - (self.occupied << 1 >> 1).leading_zeros();
        (0..count).filter_map(|level| self.oldest(level))
    }

    pub fn oldest_tile(&self) -> Option<(u64, Tile)> {
        self.oldest_by_level().min_by_key(|&(frame, _)| frame)
    }
}

/// What a tile may take its page from, beyond tiles that nobody reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Nothing,
    /// Tiles in use on finer levels than this, which then fall back on it.
    FinerThan(u32),
    /// Any tile that is not pinned.
    Anything,
}

impl Residency {
    pub(super) fn make_room(&mut self, pages: u32, claim: Claim) -> bool {
        while self.pool.spare() < self.promised + pages {
            let Some(victim) = self.unused_victim().or_else(|| self.used_victim(claim)) else {
                return false;
            };
            self.evict(victim);
        }
        true
    }

    fn unused_victim(&self) -> Option<Tile> {
        let is_unused = |&(frame, _): &(u64, Tile)| frame < self.unused_before;
        let (tile, tail) =
            (self.recency.oldest_tile(), self.recency.oldest(Tile::TAIL).filter(is_unused));
        // Tails outlive their tiles, so a parade of textures would otherwise leave room for no tile.
        let tails_crowd = self.tail_pages > self.capacity() / 4 || tile.is_none();
        let tail = tail.filter(|&(frame, _)| tails_crowd || frame + LONG_IDLE < self.completed);
        tile.filter(is_unused)
            .into_iter()
            .chain(tail)
            .min_by_key(|&(frame, _)| frame)
            .map(|(_, tile)| tile)
    }

    fn used_victim(&mut self, claim: Claim) -> Option<Tile> {
        let has_had_its_frame = |&(_, tile): &(u64, Tile)| {
            self.entry(tile).is_some_and(|entry| entry.held_for <= self.completed)
        };
        let mut candidates = self.recency.oldest_by_level().filter(has_had_its_frame);
        let (_, victim) = match claim {
            Claim::Nothing => None,
            Claim::FinerThan(level) => candidates.next().filter(|(_, tile)| tile.level() < level),
            Claim::Anything => candidates.min_by_key(|&(frame, _)| frame),
        }?;
        if claim != Claim::Anything {
            self.short = Some(self.completed);
        }
        Some(victim)
    }

    fn evict(&mut self, tile: Tile) {
        self.count(tile.slot(), |counts| counts.evictions += 1);
        self.forget(tile);
        self.recency.ghosts.put(tile, ());
        while self.recency.ghosts.len() > 8 * self.capacity() as usize {
            self.recency.ghosts.pop_lru();
        }
        if self.texture(tile.slot()).is_some_and(|texture| texture.holding == 0) {
            self.close(tile.slot());
        }
    }

    /// Closes idle textures until an array of `bytes` will fit.
    pub(super) fn make_array_room(&mut self, bytes: u64) {
        while self.array_bytes - self.closing_bytes + bytes > self.array_room {
            if self.opens_are_blocked() {
                return;
            }
            let idlest =
                self.open_textures().min().filter(|&(_, used, _)| used < self.unused_before);
            let Some((false, _, slot)) = idlest else {
                (self.short, self.opens_blocked) = (Some(self.completed), Some(self.completed));
                return;
            };
            self.tiles_of(slot, |_| true).into_iter().for_each(|tile| self.forget(tile));
            self.close(slot);
        }
    }

    /// Closes textures, in use or not, until the arrays fit in a smaller room. Pinned ones go last.
    pub(super) fn shed_arrays(&mut self) {
        if self.array_bytes - self.closing_bytes <= self.array_room {
            return;
        }
        let mut open: Vec<_> = self.open_textures().collect();
        open.sort_unstable();
        for (_, _, slot) in open {
            if self.array_bytes - self.closing_bytes > self.array_room {
                self.tiles_of(slot, |_| true).into_iter().for_each(|tile| self.restart(tile));
                self.close(slot);
            }
        }
    }

    /// Each with whether it has pins, and when it was last used.
    fn open_textures(&self) -> impl Iterator<Item = (bool, u64, Slot)> {
        (0..).zip(&self.textures).filter_map(|(slot, texture)| {
            let texture = texture.as_ref().filter(|texture| texture.array == Array::Open)?;
            Some((
                texture.entries.values().any(|entry| entry.pins > 0),
                texture.last_used,
                Slot(slot),
            ))
        })
    }

    pub(super) fn shrink(&mut self, blocks: u32) {
        self.pool.set_limit(blocks);
        let mut live: Vec<_> = self.pool.live().collect();
        if live.len() > blocks as usize {
            let mut tenants = FxHashMap::<usize, Vec<(Tile, bool)>>::default();
            for (&tile, entry) in
                self.textures.iter().flatten().flat_map(|texture| &texture.entries)
            {
                if let State::Resident(held) | State::Filling(_, held) = &entry.state {
                    let must_stay = tile.is_tail() || entry.pins > 0;
                    for run in held.runs(tile) {
                        tenants.entry(run.page.block()).or_default().push((tile, must_stay));
                    }
                }
            }
            let anchors =
                |block| tenants.get(&block).map_or(0, |all| all.iter().filter(|t| t.1).count());
            live.sort_by_cached_key(|&(block, used)| Reverse((anchors(block), used)));
            let mut displaced = Vec::new();
            for &(block, _) in &live[blocks as usize..] {
                self.changes.extend(self.pool.drain(block).map(Change::Release));
                displaced.extend(tenants.remove(&block).unwrap_or_default());
            }
            displaced.sort_unstable();
            displaced.dedup();
            for (tile, must_stay) in displaced {
                self.count(tile.slot(), |counts| counts.evictions += 1);
                if let Some(entry) = self.entry_mut(tile).filter(|_| must_stay) {
                    (entry.for_host, entry.held_for) = (true, u64::MAX);
                }
                self.restart(tile);
            }
        }
        // Loads in flight may have been promised pages that no longer exist.
        while !self.make_room(0, Claim::Nothing) {
            let Some(&load) = self.loads.keys().max() else { break };
            self.cancel(load);
        }
    }
}
