//! Which textures have an open array in the backend, and what those take out of the budget.

use std::collections::VecDeque;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::Error;
use crate::texture::{FrameIndex, Slot, Slots};

#[derive(Clone, Debug)]
pub(super) enum ArrayState {
    Closed,
    /// It is waiting its turn, or being made.
    Opening,
    Open,
    Failed(Error),
}

struct Array {
    state: ArrayState,
    bytes: u64,
}

pub(super) struct Arrays {
    arrays: Slots<Array>,
    /// It can name textures that have since been removed.
    queue: VecDeque<Slot>,
    /// The open ones, each with the last frame that used it.
    open: LruCache<Slot, FrameIndex, FxBuildHasher>,
    /// The bytes that arrays may take, do take, and are about to give back.
    room: u64,
    taken: u64,
    closing: u64,
}

impl Default for Arrays {
    fn default() -> Self {
        let (arrays, queue) = Default::default();
        Self {
            arrays,
            queue,
            open: LruCache::unbounded_with_hasher(FxBuildHasher),
            room: 0,
            taken: 0,
            closing: 0,
        }
    }
}

impl Arrays {
    pub fn add(&mut self, slot: Slot, bytes: u64) {
        self.arrays.insert(slot, Array { state: ArrayState::Closed, bytes });
    }

    /// Its array must not be open.
    pub fn remove(&mut self, slot: Slot) {
        self.arrays.remove(slot);
    }

    pub fn state(&self, slot: Slot) -> &ArrayState {
        &self.arrays[slot].state
    }

    pub fn bytes_of(&self, slot: Slot) -> u64 {
        self.arrays[slot].bytes
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn room(&self) -> u64 {
        self.room
    }

    pub fn set_room(&mut self, bytes: u64) {
        self.room = bytes;
    }

    /// Whether this many more bytes will fit once the arrays that are closing are gone.
    pub fn will_fit(&self, bytes: u64) -> bool {
        self.taken - self.closing + bytes <= self.room
    }

    pub fn want_open(&mut self, slot: Slot) {
        let state = &mut self.arrays[slot].state;
        if matches!(state, ArrayState::Closed) {
            *state = ArrayState::Opening;
            self.queue.push_back(slot);
        }
    }

    /// The texture whose turn it is to be opened.
    pub fn next(&mut self) -> Option<Slot> {
        let is_opening = |array: &Array| matches!(array.state, ArrayState::Opening);
        while self
            .queue
            .pop_front_if(|slot| !self.arrays.get(*slot).is_some_and(is_opening))
            .is_some()
        {}
        self.queue.front().copied()
    }

    /// Takes the bytes for the [`next`](Self::next) texture's array, if they are there now.
    pub fn start_next(&mut self) -> Option<Slot> {
        let slot =
            self.queue.pop_front_if(|slot| self.taken + self.arrays[*slot].bytes <= self.room)?;
        self.taken += self.arrays[slot].bytes;
        Some(slot)
    }

    pub fn opened(&mut self, slot: Slot, frame: FrameIndex) {
        self.arrays[slot].state = ArrayState::Open;
        self.open.put(slot, frame);
    }

    pub fn open_failed(&mut self, slot: Slot, error: Error) {
        self.arrays[slot].state = ArrayState::Failed(error);
        self.taken -= self.arrays[slot].bytes;
    }

    /// Gives back the bytes of an array whose texture was removed while it was being made.
    pub fn open_abandoned(&mut self, bytes: u64) {
        self.taken -= bytes;
    }

    /// Lets an array that could not be made be tried again.
    pub fn forget_failure(&mut self, slot: Slot) {
        let state = &mut self.arrays[slot].state;
        if matches!(state, ArrayState::Failed(_)) {
            *state = ArrayState::Closed;
        }
    }

    pub fn touch(&mut self, slot: Slot, frame: FrameIndex) {
        if let Some(last) = self.open.get_mut(&slot) {
            *last = frame.max(*last);
        }
    }

    /// The open arrays with the last frame that used each, least recent first.
    pub fn by_age(&self) -> impl Iterator<Item = (Slot, FrameIndex)> {
        self.open.iter().rev().map(|(slot, frame)| (*slot, *frame))
    }

    /// Starts to close an array, if it is open. Returns the bytes to pass to [`closed`](Self::closed).
    pub fn close(&mut self, slot: Slot) -> Option<u64> {
        self.open.pop(&slot)?;
        let array = &mut self.arrays[slot];
        array.state = ArrayState::Closed;
        self.closing += array.bytes;
        Some(array.bytes)
    }

    pub fn closed(&mut self, bytes: u64) {
        self.taken -= bytes;
        self.closing -= bytes;
    }
}
