//! An LRU list of tiles, linked through a [`RunMap`], so that a row of tiles is quick to touch.

use super::runs::RunMap;
use crate::texture::Tile;

/// It stands for the end of the list. No real tile is 0.
const END: Tile = Tile(0);

struct Node<T> {
    value: T,
    older: Tile,
    newer: Tile,
}

pub(super) struct Lru<T> {
    nodes: RunMap<Node<T>>,
    /// The oldest has its value with it, since every eviction looks at the oldest of many lists.
    oldest: Option<(Tile, T)>,
    newest: Tile,
}

impl<T> Default for Lru<T> {
    fn default() -> Self {
        Self { nodes: RunMap::default(), oldest: None, newest: END }
    }
}

impl<T: Copy> Lru<T> {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, tile: Tile) -> Option<T> {
        self.nodes.get(tile).map(|node| node.value)
    }

    pub fn oldest(&self) -> Option<(Tile, T)> {
        self.oldest
    }

    /// Newest first.
    pub fn iter(&self) -> impl Iterator<Item = (Tile, T)> {
        let mut next = self.newest;
        std::iter::from_fn(move || {
            let node = self.nodes.get(next)?;
            Some((std::mem::replace(&mut next, node.older), node.value))
        })
    }

    /// Makes a tile the newest, whether or not it is in the list.
    pub fn put(&mut self, tile: Tile, value: T) {
        self.unlink(tile);
        match self.nodes.get_mut(self.newest) {
            Some(node) => node.newer = tile,
            None => self.oldest = Some((tile, value)),
        }
        let older = std::mem::replace(&mut self.newest, tile);
        self.nodes.insert(tile, Node { value, older, newer: END });
    }

    pub fn remove(&mut self, tile: Tile) {
        self.unlink(tile);
        self.nodes.remove(tile);
    }

    fn unlink(&mut self, tile: Tile) {
        let Some(&Node { older, newer, .. }) = self.nodes.get(tile) else { return };
        let follower = self.nodes.get_mut(newer).map(|node| {
            node.older = older;
            (newer, node.value)
        });
        if follower.is_none() {
            self.newest = older;
        }
        if older == END {
            self.oldest = follower;
        } else if let Some(node) = self.nodes.get_mut(older) {
            node.newer = newer;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::texture::Slot;

    #[test]
    fn it_keeps_the_order_of_a_plain_list() {
        let (rng, mut lru, mut plain) =
            (&mut fastrand::Rng::with_seed(1), Lru::default(), Vec::new());
        for step in 0..20_000 {
            let tile = Tile::new(Slot(0), 0, rng.u32(..1 + step / 500), rng.u32(..2));
            plain.retain(|&(other, _)| other != tile);
            if rng.bool() {
                lru.put(tile, step);
                plain.insert(0, (tile, step));
            } else {
                lru.remove(tile);
            }
            assert_eq!(lru.iter().collect::<Vec<_>>(), plain);
            assert_eq!((lru.oldest(), lru.len()), (plain.last().copied(), plain.len()));
        }
    }
}
