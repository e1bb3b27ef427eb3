//! The frames' misses that still stand, and the rule by which they lapse.
//!
//! A miss stands for four rounds. A tile that lapses and is then missed again is being asked for at
//! longer intervals than that, so it is given *patience*: it stands for twice its interval.

use std::collections::{BTreeMap, VecDeque};

use super::clock::{Clock, STANDING_ROUNDS};
use super::entries::{Demand, Entry};
use super::wants::Missed;
use crate::texture::{FrameIndex, Tile};

#[derive(Default)]
pub(super) struct Standing {
    /// Newest first.
    frames: VecDeque<Missed>,
    /// How many names those hold.
    names: usize,
    /// Misses from before this frame have lapsed, unless they have patience.
    first_standing: FrameIndex,
    /// Misses from before this frame have lapsed even if they have.
    first_patient: FrameIndex,
    /// Tiles that have outlasted their frame's list, by the last frame of their patience.
    expiries: BTreeMap<FrameIndex, Vec<Tile>>,
}

/// Why a frame's misses lapse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lapse {
    Age,
    /// Newer misses would fill the budget twice over.
    Crowding,
}

/// The patience of a tile that is asked for once in this many frames.
pub(super) fn patience_for(interval: u64) -> u32 {
    u32::try_from(2 * interval + STANDING_ROUNDS as u64).unwrap_or(u32::MAX)
}

impl Standing {
    pub fn push(&mut self, missed: Missed) {
        self.names += missed.tiles.len();
        self.frames.push_front(missed);
    }

    /// Oldest first.
    pub fn frames_since(&self, frame: FrameIndex) -> Vec<Missed> {
        let count = self.frames.partition_point(|missed| missed.frame >= frame);
        self.frames.range(..count).rev().cloned().collect()
    }

    /// Whether a frame's demand for a tile still stands.
    pub fn stands(&self, demand: &Demand, completed: FrameIndex) -> bool {
        demand.reported >= self.first_standing.max(FrameIndex(1))
            || self.end_of_patience(demand).is_some_and(|end| end >= completed)
    }

    /// Whether the host or a frame still wants a tile.
    pub fn is_wanted(&self, entry: &Entry, completed: FrameIndex) -> bool {
        entry.is_for_host() || self.stands(&entry.demand, completed)
    }

    pub fn end_of_patience(&self, demand: &Demand) -> Option<FrameIndex> {
        let is_patient = demand.patience > 0 && demand.reported >= self.first_patient;
        is_patient.then(|| demand.reported.plus(demand.patience.into()))
    }

    /// Has all misses from before this frame lapse.
    pub fn drop_before(&mut self, frame: FrameIndex) {
        (self.first_standing, self.first_patient) = (frame, frame);
    }

    /// The oldest frame's misses, if they have lapsed. The budget has `capacity` pages.
    pub fn take_lapsed(&mut self, clock: &Clock, capacity: u32) -> Option<(Missed, Lapse)> {
        self.first_standing = self.first_standing.max(clock.start_of_last(STANDING_ROUNDS));
        let oldest = self.frames.back()?;
        let is_recent = clock.completed().since(oldest.frame) < STANDING_ROUNDS as u64;
        let newer_names = self.names - oldest.tiles.len();
        let lapse = if oldest.frame < self.first_standing {
            Lapse::Age
        } else if !is_recent && newer_names > (2 * capacity as usize).max(4096) {
            self.first_standing = oldest.frame.next();
            Lapse::Crowding
        } else {
            return None;
        };
        self.names = newer_names;
        self.frames.pop_back().map(|missed| (missed, lapse))
    }

    pub fn expire_after(&mut self, frame: FrameIndex, tile: Tile) {
        self.expiries.entry(frame).or_default().push(tile);
    }

    /// Tiles whose patience ended before this frame.
    pub fn take_expired(&mut self, frame: FrameIndex) -> Option<Vec<Tile>> {
        Some(self.expiries.first_entry().filter(|first| *first.key() < frame)?.remove())
    }
}
