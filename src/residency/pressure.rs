//! Whether room is short, since when, and why.

use rustc_hash::FxHashMap;

use crate::texture::{FrameIndex, Tile};

/// Why the working set does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// A tile that a frame asked for found no page.
    NoPage,
    /// A tile in use lost its page to a coarser one.
    Displaced,
    /// The arrays of the textures in use do not all fit.
    NoRoomForArray,
    /// The device ran out of memory short of the budget.
    DeviceFull,
}

#[derive(Default)]
pub(super) struct Pressure {
    /// The last shortage, and the frame that had completed by then.
    shortage: Option<(Shortage, FrameIndex)>,
    /// The last frame that missed anything.
    last_miss: Option<FrameIndex>,
    /// The last frame, in the working set or not, with a miss that found no page.
    last_unmet: Option<FrameIndex>,
    /// The last frame whose misses were dropped because newer ones would fill the budget.
    last_crowded_out: Option<FrameIndex>,
    /// The frame after which no array could be closed to make room for the next.
    arrays_blocked: Option<FrameIndex>,
    /// Room has come free, and the misses that found none have yet to be queued again.
    is_relieved: bool,
    /// The tiles that have displaced one in use, or been displaced, since the view last changed. Each has
    /// the last frame that may be the first to miss it as a result.
    contested: FxHashMap<Tile, FrameIndex>,
}

impl Pressure {
    pub fn note(&mut self, shortage: Shortage, frame: FrameIndex) {
        self.shortage = Some((shortage, frame));
        if shortage == Shortage::NoRoomForArray {
            self.arrays_blocked = Some(frame);
        }
    }

    /// The last shortage, if it came in this frame or a later one.
    pub fn shortage_since(&self, frame: FrameIndex) -> Option<Shortage> {
        self.shortage.filter(|last| last.1 >= frame).map(|last| last.0)
    }

    pub fn is_short_since(&self, frame: FrameIndex) -> bool {
        self.shortage_since(frame).is_some()
    }

    pub fn note_miss(&mut self, frame: FrameIndex) {
        self.last_miss = Some(frame);
    }

    pub fn has_missed_since(&self, frame: FrameIndex) -> bool {
        self.last_miss >= Some(frame)
    }

    pub fn note_unmet(&mut self, frame: FrameIndex) {
        self.last_unmet = self.last_unmet.max(Some(frame));
    }

    pub fn note_crowded_out(&mut self, frame: FrameIndex) {
        self.last_crowded_out = Some(frame);
    }

    /// Whether this frame or a later one has missed a tile that will not load for lack of room.
    pub fn is_unmet_since(&self, frame: FrameIndex) -> bool {
        self.is_short_since(frame) || self.last_unmet.max(self.last_crowded_out) >= Some(frame)
    }

    pub fn are_arrays_blocked(&self, completed: FrameIndex) -> bool {
        self.arrays_blocked == Some(completed)
    }

    pub fn unblock_arrays(&mut self) {
        self.arrays_blocked = None;
    }

    /// Says that there may be room now for what found none.
    pub fn relieve(&mut self) {
        self.is_relieved |= self.shortage.take().is_some() | self.last_unmet.take().is_some();
    }

    pub fn is_relieved(&self) -> bool {
        self.is_relieved
    }

    pub fn take_relief(&mut self) -> bool {
        std::mem::take(&mut self.is_relieved)
    }

    pub fn is_contested(&self, tile: Tile) -> bool {
        self.contested.contains_key(&tile)
    }

    /// Notes that `winner` has taken the page of `loser`, which some frame up to `missed_by` will miss.
    pub fn note_contest(&mut self, winner: Tile, loser: Tile, missed_by: FrameIndex) {
        self.contested.extend([(winner, FrameIndex::default()), (loser, missed_by)]);
    }

    /// Lets tiles contend again, since the view has changed in this frame.
    pub fn reopen_contests(&mut self, frame: FrameIndex) {
        // A displaced tile that is yet to be missed would be taken for another change of view.
        self.contested.retain(|_, missed_by| *missed_by > frame);
    }
}
