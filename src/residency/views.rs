//! Finds out how many frames the working set spans.
//!
//! Usually the last frame is the working set, and whatever it did not read may be evicted. Views that
//! take turns, a frame each, would then evict each other without end if they do not fit together. This
//! notices that, and widens the working set to all of their frames, so that they blur together instead.

use std::collections::VecDeque;

use super::clock::Clock;
use crate::texture::FrameIndex;

/// The working set spans at most this many frames.
const WIDEST: usize = 1024;
/// It is one frame again after this many in a row that show the same view, if it was wider than that.
const STILL_FRAMES: u64 = 8;

/// How one frame's reports compare with those of earlier frames.
#[derive(Default)]
pub(super) struct Overlap {
    /// Tiles that it read or asked for.
    pub reported: u32,
    /// Those among them that the current round had reported already.
    pub in_round: u32,
    /// Those that the previous frame reported.
    pub in_previous: u32,
    /// The most frames since any was last reported, among those that are within the working set.
    pub longest_gap: u64,
    /// The most frames since any was last reported, among those that another view has evicted.
    pub longest_lost_gap: u64,
    /// It missed a tile that may yet load.
    pub is_inexact: bool,
    /// It missed a tile that no frame has lately had or asked for.
    pub is_new_view: bool,
}

pub(super) struct Views {
    /// How many of the last frames make up the working set.
    span: u64,
    /// Whether each recent frame was inexact, newest first.
    inexact: VecDeque<(FrameIndex, bool)>,
    /// How many frames in a row have shown much the same view.
    still_frames: u64,
    /// The span is measured again over each stretch of frames that is twice as long.
    measured_from: FrameIndex,
    longest_gap: u64,
    is_unsure: bool,
}

impl Default for Views {
    fn default() -> Self {
        let (inexact, measured_from) = Default::default();
        Self { span: 1, inexact, still_frames: 0, measured_from, longest_gap: 0, is_unsure: false }
    }
}

impl Views {
    pub fn span(&self) -> u64 {
        self.span
    }

    /// Whether another frame might show that the other views are no longer drawn.
    pub fn is_unsure(&self) -> bool {
        self.span > 1 && self.is_unsure
    }

    /// Notes a report of a tile that was last reported in frame `previous`, if ever.
    pub fn compare(&self, overlap: &mut Overlap, previous: FrameIndex, clock: &Clock) {
        let gap = clock.completed().since(previous);
        let was_reported = previous != FrameIndex::default();
        overlap.reported += 1;
        overlap.in_round += u32::from(previous >= clock.start_of_last(1));
        overlap.in_previous += u32::from(was_reported && gap == 1);
        if was_reported && gap <= self.span {
            overlap.longest_gap = overlap.longest_gap.max(gap);
        }
    }

    /// Notes a miss of a tile that was evicted, and was last read in frame `last_read`.
    pub fn compare_lost(&self, overlap: &mut Overlap, last_read: FrameIndex, clock: &Clock) {
        // A host that finishes each view before it moves on is not drawing them in turn.
        if clock.is_remembered(last_read) && self.was_inexact(last_read) {
            let gap = clock.completed().since(last_read);
            overlap.longest_lost_gap = overlap.longest_lost_gap.max(gap.min(WIDEST as u64));
        }
    }

    fn was_inexact(&self, frame: FrameIndex) -> bool {
        let found = self.inexact.binary_search_by(|known| frame.cmp(&known.0));
        found.is_ok_and(|index| self.inexact[index].1)
    }

    /// Takes in the completed frame. `has_room` says that room has long been ample.
    pub fn update(&mut self, overlap: &Overlap, clock: &Clock, has_room: bool) {
        let frame = clock.completed();
        self.inexact.truncate(WIDEST - 1);
        self.inexact.push_front((frame, overlap.is_inexact));

        let is_other_view = 2 * overlap.in_previous < overlap.reported;
        self.still_frames = if is_other_view { 0 } else { self.still_frames + 1 };
        self.is_unsure = !is_other_view || overlap.is_new_view;
        self.longest_gap = self.longest_gap.max(overlap.longest_gap);

        if is_other_view && clock.knows_all_of_last(1) && overlap.longest_lost_gap > self.span {
            self.set_span(overlap.longest_lost_gap, frame);
        } else if has_room || self.still_frames >= self.span.min(STILL_FRAMES) {
            self.set_span(1, frame);
        } else if frame.since(self.measured_from) >= 2 * self.span {
            self.set_span(self.longest_gap.max(1), frame);
        }
    }

    /// Takes the working set to be one frame again.
    pub fn reset(&mut self, clock: &Clock) {
        self.set_span(1, clock.completed());
    }

    fn set_span(&mut self, span: u64, frame: FrameIndex) {
        (self.span, self.measured_from, self.longest_gap) = (span, frame, 0);
    }
}
