//! The order in which tiles were last read.

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::texture::{Hints, Tile};

/// A texture's place in the order of eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    SingleUse,
    Large,
    Normal,
    Reusable,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::SingleUse, Self::Large, Self::Normal, Self::Reusable];

    pub fn of(hints: Hints) -> Self {
        match () {
            () if hints.contains(Hints::SINGLE_USE) => Self::SingleUse,
            () if hints.contains(Hints::LARGE) => Self::Large,
            () if hints.contains(Hints::REUSABLE) => Self::Reusable,
            () => Self::Normal,
        }
    }
}

/// The last frame known to have read a tile, and the tile.
pub(super) type Aged = (u64, Tile);

type Lru<T> = LruCache<Tile, T, FxBuildHasher>;

/// The evictable tiles of each class and level.
pub(super) struct Recency {
    /// Each only as long as its coarsest level so far.
    classes: [Vec<Lru<u64>>; 4],
    tails: Lru<u64>,
    /// Tiles evicted lately.
    ghosts: Lru<()>,
}

fn empty<T>() -> Lru<T> {
    LruCache::unbounded_with_hasher(FxBuildHasher)
}

fn oldest(list: &Lru<u64>) -> Option<Aged> {
    list.peek_lru().map(|(&tile, &frame)| (frame, tile))
}

impl Default for Recency {
    fn default() -> Self {
        Self { classes: Default::default(), tails: empty(), ghosts: empty() }
    }
}

impl Recency {
    fn list(&mut self, class: Class, tile: Tile) -> &mut Lru<u64> {
        if tile.is_tail() {
            return &mut self.tails;
        }
        let (levels, level) = (&mut self.classes[class as usize], tile.level() as usize);
        levels.resize_with(levels.len().max(level + 1), empty);
        &mut levels[level]
    }

    pub fn insert(&mut self, class: Class, tile: Tile, frame: u64) {
        self.list(class, tile).put(tile, frame);
    }

    pub fn touch(&mut self, class: Class, tile: Tile, frame: u64) {
        if let Some(last) = self.list(class, tile).get_mut(&tile) {
            *last = frame.max(*last);
        }
    }

    pub fn remove(&mut self, class: Class, tile: Tile) {
        self.list(class, tile).pop(&tile);
    }

    /// Notes an eviction, among the last `memory`.
    pub fn bury(&mut self, tile: Tile, memory: usize) {
        self.ghosts.put(tile, ());
        while self.ghosts.len() > memory {
            self.ghosts.pop_lru();
        }
    }

    /// Whether the tile was evicted lately.
    pub fn is_ghost(&self, tile: Tile) -> bool {
        self.ghosts.contains(&tile)
    }

    pub fn revive(&mut self, tile: Tile) -> bool {
        !self.ghosts.is_empty() && self.ghosts.pop(&tile).is_some()
    }

    /// The least recently used tile of each level of these classes. Tails are not among them.
    pub fn oldest_by_level(&self, classes: &[Class]) -> impl Iterator<Item = Aged> {
        classes.iter().flat_map(|&class| &self.classes[class as usize]).filter_map(oldest)
    }

    pub fn oldest_tile(&self, classes: &[Class]) -> Option<Aged> {
        self.oldest_by_level(classes).min_by_key(|&(frame, _)| frame)
    }

    pub fn tails(&self) -> impl Iterator<Item = Aged> {
        self.tails.iter().map(|(&tile, &frame)| (frame, tile))
    }

    pub fn oldest_tail(&self) -> Option<Aged> {
        oldest(&self.tails)
    }
}
