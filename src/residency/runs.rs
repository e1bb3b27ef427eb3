//! A map from tiles to values, kept in runs of neighbouring tiles.
//!
//! Feedback, loads and fills all go along rows. Here the tiles of a run lie together in memory and share
//! one search, which makes such a walk several times as fast as with a hash map of single tiles.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use crate::texture::Tile;

const RUN: usize = 8;

type Run<T> = [Option<T>; RUN];

pub(super) struct RunMap<T> {
    /// By the first tile of each run, its place in `runs`.
    places: FxHashMap<Tile, usize>,
    /// Each is boxed, so that growing moves little. An empty one is kept for reuse.
    runs: Vec<Box<Run<T>>>,
    unused: Vec<usize>,
    /// The run that was found last.
    last: Cell<Option<(Tile, usize)>>,
    len: usize,
}

impl<T> Default for RunMap<T> {
    fn default() -> Self {
        let (places, runs, unused, last) = Default::default();
        Self { places, runs, unused, last, len: 0 }
    }
}

/// The first tile of a tile's run, and its place in that.
fn split(tile: Tile) -> (Tile, usize) {
    let offset = tile.column() as usize % RUN;
    (Tile(tile.0 - offset as u64), offset)
}

impl<T> RunMap<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn place(&self, first: Tile) -> Option<usize> {
        match self.last.get() {
            Some((last, place)) if last == first => Some(place),
            _ => self
                .places
                .get(&first)
                .copied()
                .inspect(|&place| self.last.set(Some((first, place)))),
        }
    }

    #[inline]
    pub fn get(&self, tile: Tile) -> Option<&T> {
        let (first, offset) = split(tile);
        self.runs[self.place(first)?][offset].as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, tile: Tile) -> Option<&mut T> {
        let (first, offset) = split(tile);
        let place = self.place(first)?;
        self.runs[place][offset].as_mut()
    }

    pub fn insert(&mut self, tile: Tile, value: T) {
        let (first, offset) = split(tile);
        let place = self.place(first).unwrap_or_else(|| {
            let place = self.unused.pop().unwrap_or_else(|| {
                self.runs.push(Box::default());
                self.runs.len() - 1
            });
            self.places.insert(first, place);
            self.last.set(Some((first, place)));
            place
        });
        self.len += usize::from(self.runs[place][offset].replace(value).is_none());
    }

    pub fn remove(&mut self, tile: Tile) -> Option<T> {
        let (first, offset) = split(tile);
        let place = self.place(first)?;
        let value = self.runs[place][offset].take()?;
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        } else if self.runs[place].iter().all(Option::is_none) {
            self.places.remove(&first);
            self.unused.push(place);
            self.last.set(None);
        }
        Some(value)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Tile, &T)> {
        self.places.iter().flat_map(|(first, &place)| {
            let values = (0..).zip(self.runs[place].iter());
            values.filter_map(|(offset, value)| Some((first.plus(offset), value.as_ref()?)))
        })
    }
}
