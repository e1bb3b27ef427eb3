//! The queues of wanted tiles, in the order in which they load.
//!
//! A queue only names tiles. Their entries say what became of them, so a name may be out of date.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::TileSet;
use crate::texture::{Slot, Tile};

/// What one frame missed, coarsest first.
pub(super) struct Missed {
    pub frame: u64,
    pub tiles: Vec<Tile>,
    pub next: usize,
    /// This many, at the front, go before any others.
    pub urgent: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    Unparked,
    Host,
    Frame(usize),
}

#[derive(Default)]
pub(super) struct Wants {
    /// These have had their turn once already.
    pub unparked: VecDeque<Tile>,
    pub host: VecDeque<Tile>,
    /// Newest first.
    pub frames: VecDeque<Missed>,
    pub behind_slow_loads: VecDeque<Tile>,
    /// Of textures that take one load at a time.
    pub behind_own_load: BTreeMap<Slot, VecDeque<Tile>>,
    pub behind_retirement: TileSet,
    /// With the time of the next attempt.
    pub backing_off: Vec<(Duration, Tile)>,
}

impl Wants {
    pub fn front(&self, skip_host: bool) -> Option<(Queue, Tile)> {
        let unparked = self.unparked.front().map(|&tile| (Queue::Unparked, tile));
        let host = self.host.front().filter(|_| !skip_host).map(|&tile| (Queue::Host, tile));
        let frame = || {
            let mut frames = self.frames.iter().enumerate();
            frames.find_map(|(i, missed)| Some((Queue::Frame(i), *missed.tiles.get(missed.next)?)))
        };
        if let Some(newest) = self.frames.front().filter(|newest| newest.next < newest.urgent) {
            return Some((Queue::Frame(0), newest.tiles[newest.next]));
        }
        match unparked.or(host) {
            // A tail is never kept waiting, since it is all that its texture has to show.
            Some(first) if !first.1.is_tail() => {
                frame().filter(|other| other.1.is_tail()).or(Some(first))
            }
            first => first.or_else(frame),
        }
    }

    pub fn pop(&mut self, queue: Queue) {
        match queue {
            Queue::Unparked => drop(self.unparked.pop_front()),
            Queue::Host => drop(self.host.pop_front()),
            Queue::Frame(index) => self.frames[index].next += 1,
        }
    }

    pub fn backlog(&self) -> usize {
        let newest = self.frames.front().map_or(0, |missed| missed.tiles.len() - missed.next);
        self.unparked.len() + self.host.len() + newest
    }
}
