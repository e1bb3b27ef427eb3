//! Each texture's queues of wanted tiles, in the order in which they load.
//!
//! A queue only names tiles. Their entries say what became of them, so a name may be out of date.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::texture::{FrameIndex, Slot, Slots, Tile};

/// One load in this many is of the misses that have lasted longest, so that new ones cannot starve them.
const LASTING_SHARE: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    Pins,
    /// Misses that have had their turn once already.
    Returned,
    Requests,
    /// What frames have missed, newest frame first.
    Frames,
    /// Misses that have lasted, oldest first.
    Lasting,
}

impl Queue {
    const IN_ORDER: [Self; 5] =
        [Self::Pins, Self::Returned, Self::Requests, Self::Frames, Self::Lasting];

    pub fn is_hosts(self) -> bool {
        matches!(self, Self::Pins | Self::Requests)
    }
}

/// What one frame missed, sorted by texture and then in the order of loading.
#[derive(Clone)]
pub(super) struct Missed {
    pub frame: FrameIndex,
    pub tiles: Arc<[Tile]>,
}

impl Missed {
    /// Each texture's part.
    pub fn by_texture(&self) -> impl Iterator<Item = (Slot, Range<usize>)> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let slot = self.tiles.get(start)?.slot();
            let end = start + self.tiles[start..].partition_point(|tile| tile.slot() == slot);
            Some((slot, std::mem::replace(&mut start, end)..end))
        })
    }
}

#[derive(Default)]
struct Lane {
    pins: VecDeque<Tile>,
    returned: VecDeque<Tile>,
    requests: VecDeque<Tile>,
    lasting: VecDeque<Tile>,
    /// The part of each frame's misses that is still to do. None is empty.
    frames: VecDeque<(Missed, Range<usize>)>,
    loads_started: u8,
    /// Its place among the textures that the host has asked for.
    host_turn: u64,
    is_changed: bool,
}

impl Lane {
    fn names(&mut self, queue: Queue) -> Option<&mut VecDeque<Tile>> {
        match queue {
            Queue::Pins => Some(&mut self.pins),
            Queue::Returned => Some(&mut self.returned),
            Queue::Requests => Some(&mut self.requests),
            Queue::Lasting => Some(&mut self.lasting),
            Queue::Frames => None,
        }
    }

    fn front(&mut self, queue: Queue) -> Option<Tile> {
        match self.names(queue) {
            Some(names) => names.front().copied(),
            None => self.frames.front().map(|(missed, rest)| missed.tiles[rest.start]),
        }
    }
}

#[derive(Default)]
pub(super) struct Wants {
    lanes: Slots<Lane>,
    /// The textures whose next load may have changed.
    changed: Vec<Slot>,
    host_turns: u64,
}

impl Wants {
    pub fn add_texture(&mut self, slot: Slot) {
        self.lanes.insert(slot, Lane::default());
    }

    pub fn remove_texture(&mut self, slot: Slot) {
        self.lanes.remove(slot);
    }

    pub fn note_change(&mut self, slot: Slot) {
        if self
            .lanes
            .get_mut(slot)
            .is_some_and(|lane| !std::mem::replace(&mut lane.is_changed, true))
        {
            self.changed.push(slot);
        }
    }

    pub fn take_changed(&mut self) -> Option<Slot> {
        loop {
            let slot = self.changed.pop()?;
            if self.lanes.get_mut(slot).is_some_and(|lane| std::mem::take(&mut lane.is_changed)) {
                return Some(slot);
            }
        }
    }

    /// Adds a tile to the back of a queue, or a tail to the front.
    pub fn push(&mut self, queue: Queue, tile: Tile) {
        let lane = &mut self.lanes[tile.slot()];
        if queue.is_hosts() && lane.pins.is_empty() && lane.requests.is_empty() {
            self.host_turns += 1;
            lane.host_turn = self.host_turns;
        }
        match lane.names(queue) {
            Some(names) if tile.is_tail() => names.push_front(tile),
            Some(names) => names.push_back(tile),
            None => debug_assert!(false, "frames' misses are pushed whole"),
        }
        self.note_change(tile.slot());
    }

    /// Puts a frame's misses ahead of those of earlier frames.
    pub fn push_missed(&mut self, missed: &Missed) {
        for (slot, range) in missed.by_texture() {
            if let Some(lane) = self.lanes.get_mut(slot) {
                lane.frames.push_front((missed.clone(), range));
                self.note_change(slot);
            }
        }
    }

    /// Drops what a texture has left of the misses of this frame and of earlier ones.
    pub fn drop_missed(&mut self, slot: Slot, frame: FrameIndex) {
        let Some(lane) = self.lanes.get_mut(slot) else { return };
        while lane.frames.pop_back_if(|(missed, _)| missed.frame <= frame).is_some() {}
        self.note_change(slot);
    }

    /// The queue whose turn it is, and the name at its front.
    pub fn front(&mut self, slot: Slot, skip_host: bool) -> Option<(Queue, Tile)> {
        let lane = &mut self.lanes[slot];
        if [&lane.pins, &lane.returned, &lane.requests, &lane.lasting].iter().all(|q| q.is_empty())
        {
            return Some((Queue::Frames, lane.front(Queue::Frames)?));
        }
        let is_lastings_turn = lane.loads_started % LASTING_SHARE == LASTING_SHARE - 1;
        let mut first = None;
        for queue in Queue::IN_ORDER.into_iter().filter(|queue| !(skip_host && queue.is_hosts())) {
            let Some(tile) = lane.front(queue) else { continue };
            if tile.is_tail() {
                return Some((queue, tile));
            }
            if first.is_none() || queue == Queue::Lasting && is_lastings_turn {
                first = Some((queue, tile));
            }
        }
        first
    }

    pub fn pop(&mut self, slot: Slot, queue: Queue) {
        let lane = &mut self.lanes[slot];
        if let Some(names) = lane.names(queue) {
            names.pop_front();
        } else if let Some((_, rest)) = lane.frames.front_mut() {
            rest.start += 1;
            lane.frames.pop_front_if(|(_, rest)| rest.start == rest.end);
        }
    }

    pub fn note_load(&mut self, slot: Slot) {
        let lane = &mut self.lanes[slot];
        lane.loads_started = lane.loads_started.wrapping_add(1);
        self.note_change(slot);
    }

    pub fn host_turn(&self, slot: Slot) -> u64 {
        self.lanes[slot].host_turn
    }

    /// How many names are left in a queue, or in the part of it that one frame missed.
    pub fn backlog(&mut self, slot: Slot, queue: Queue) -> usize {
        let lane = &mut self.lanes[slot];
        let in_frame = lane.frames.front().map_or(0, |(_, rest)| rest.len());
        lane.names(queue).map_or(in_frame, |names| names.len())
    }

    /// Drops the names that are out of date, if there must be many. A texture whose source has stalled
    /// would otherwise collect them without end. It has `entries` entries.
    pub fn compact(&mut self, slot: Slot, entries: usize, is_current: impl Fn(Tile) -> bool) {
        let Some(lane) = self.lanes.get_mut(slot) else { return };
        for queue in Queue::IN_ORDER {
            if let Some(names) = lane.names(queue).filter(|names| names.len() > 2 * entries + 64) {
                let mut seen = FxHashSet::default();
                names.retain(|&tile| is_current(tile) && seen.insert(tile));
            }
        }
    }
}
