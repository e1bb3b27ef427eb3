//! The order in which the tiles that can be evicted were last read.

use super::lru::Lru;
use crate::texture::{EvictionOrder, FrameIndex, PageClass, Tile};

/// A tile, with the last frame known to have read it.
#[derive(Clone, Copy)]
pub(super) struct Aged {
    pub tile: Tile,
    pub frame: FrameIndex,
}

/// The textures whose tiles share LRU lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Group {
    pub order: EvictionOrder,
    pub class: PageClass,
}

#[derive(Default)]
pub(super) struct Recency {
    /// An LRU list for each level of each group. There are few groups.
    groups: Vec<(Group, Vec<Lru<FrameIndex>>)>,
    tails: Lru<FrameIndex>,
}

fn oldest(list: &Lru<FrameIndex>) -> Option<Aged> {
    list.oldest().map(|(tile, frame)| Aged { tile, frame })
}

impl Recency {
    fn list(&mut self, group: Group, tile: Tile) -> &mut Lru<FrameIndex> {
        if tile.is_tail() {
            return &mut self.tails;
        }
        let index = self.groups.iter().position(|known| known.0 == group).unwrap_or_else(|| {
            self.groups.push((group, Vec::new()));
            self.groups.len() - 1
        });
        let (levels, level) = (&mut self.groups[index].1, tile.level() as usize);
        levels.resize_with(levels.len().max(level + 1), Lru::default);
        &mut levels[level]
    }

    pub fn insert(&mut self, group: Group, tile: Tile, frame: FrameIndex) {
        self.list(group, tile).put(tile, frame);
    }

    pub fn touch(&mut self, group: Group, tile: Tile, frame: FrameIndex) {
        let list = self.list(group, tile);
        if let Some(last) = list.get(tile) {
            list.put(tile, frame.max(last));
        }
    }

    pub fn remove(&mut self, group: Group, tile: Tile) {
        self.list(group, tile).remove(tile);
    }

    /// The least recently used tile of each level of some groups. Tails are not among them.
    pub fn oldest_by_level(&self, is_among: impl Fn(Group) -> bool) -> impl Iterator<Item = Aged> {
        let groups = self.groups.iter().filter(move |(group, _)| is_among(*group));
        groups.flat_map(|(_, levels)| levels).filter_map(oldest)
    }

    pub fn oldest_tile(&self, orders: &[EvictionOrder]) -> Option<Aged> {
        self.oldest_by_level(|group| orders.contains(&group.order)).min_by_key(|aged| aged.frame)
    }

    /// Most recently used first.
    pub fn tails(&self) -> impl Iterator<Item = Aged> {
        self.tails.iter().map(|(tile, frame)| Aged { tile, frame })
    }

    pub fn oldest_tail(&self) -> Option<Aged> {
        oldest(&self.tails)
    }
}
