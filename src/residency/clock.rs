//! Time as residency knows it: frames, and the rounds that they make up.
//!
//! A host may draw its whole picture in one frame, or each of a hundred thumbnails in a frame of its own.
//! So how long ago a tile was asked for is counted in *rounds*, each of which is one redraw of
//! everything. A round ends when a frame mostly repeats what the round has already reported.

use std::collections::VecDeque;

use crate::texture::FrameIndex;

/// A miss that is not repeated for this many rounds lapses.
pub(super) const STANDING_ROUNDS: usize = 4;
const REMEMBERED_ROUNDS: usize = 8;
/// A resident tile reports that it is read once in this many frames, unless room is short. Reporting is
/// what costs a kernel time; checking whether to is almost free.
pub(super) const RELAXED_PERIOD: u32 = 16;

#[derive(Default)]
pub(super) struct Clock {
    /// The last frame that has begun. It cannot see what is published from now on.
    pub begun: FrameIndex,
    /// The last frame whose feedback is in.
    completed: FrameIndex,
    /// The reporting period of that frame.
    period: u32,
    /// The last frame in which some tiles may have been read without reporting it.
    last_partial: FrameIndex,
    /// The first frame of each recent round, newest first.
    round_starts: VecDeque<FrameIndex>,
    /// How many frames in a row have reported nothing.
    silent_frames: u32,
    /// The last frame that the host has waited for.
    waited_for: FrameIndex,
}

impl Clock {
    pub fn completed(&self) -> FrameIndex {
        self.completed
    }

    pub fn complete(&mut self, frame: FrameIndex, period: u32) {
        (self.completed, self.period) = (frame, period);
        if period > 1 {
            self.last_partial = frame;
        }
        if self.round_starts.is_empty() {
            self.round_starts.push_front(frame);
        }
    }

    /// Says how many tiles the completed frame reported, and how many of those the round had already.
    pub fn advance_round(&mut self, reported: u32, repeated: u32) {
        self.silent_frames = if reported == 0 { self.silent_frames + 1 } else { 0 };
        if 2 * repeated > reported || self.silent_frames == RELAXED_PERIOD {
            self.silent_frames = 0;
            self.round_starts.truncate(REMEMBERED_ROUNDS - 1);
            self.round_starts.push_front(self.completed);
        }
    }

    /// The first frame of the last `rounds` rounds.
    pub fn start_of_last(&self, rounds: usize) -> FrameIndex {
        let start = self.round_starts.get(rounds - 1).or(self.round_starts.back());
        start.copied().unwrap_or(FrameIndex(1))
    }

    /// Whether a frame lies within the rounds that are remembered.
    pub fn is_remembered(&self, frame: FrameIndex) -> bool {
        frame >= self.start_of_last(REMEMBERED_ROUNDS)
    }

    /// Whether each of the last `frames` frames reported every tile that it read.
    pub fn knows_all_of_last(&self, frames: u64) -> bool {
        self.completed.since(self.last_partial) >= frames.min(self.completed.0)
    }

    /// A tile last reported before this frame was read by none of the last `frames` frames.
    pub fn unread_before(&self, frames: u64) -> FrameIndex {
        self.completed.next().minus(u64::from(self.period) + frames - 1).min(self.completed)
    }

    /// The first frame whose outcome a `wait` reports: that of this round, but not one that an earlier
    /// `wait` has reported, unless it is the last.
    pub fn first_unreported(&self) -> FrameIndex {
        self.start_of_last(1).max(self.waited_for.next()).min(self.completed)
    }

    pub fn note_wait(&mut self) {
        self.waited_for = self.completed;
    }
}
