//! The engine's side of the ring that kernels report into.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::tables::{ENDS, ReportRing};
use crate::Result;
use crate::cuda::Event;
use crate::texture::{Feedback, FrameIndex, Report, Why};

/// A kernel that faults never signals its frame's end, so a silent device is asked this often.
const HEALTH_INTERVAL: Duration = Duration::from_millis(50);
/// The newest frames are handed over one by one: at least this many, and more while they have no more
/// than that many reports together. Older ones are merged, so that the engine can catch up.
const SEPARATE_FRAMES: u64 = 4;
const SEPARATE_REPORTS: u64 = 4096;
/// Merged frames keep the misses among their last this many reports.
const MERGED_REPORTS: u64 = 1 << 16;

/// The end of the last frame that the host has finished.
pub(super) struct LastFrame {
    /// Recorded after all of its work.
    pub event: Event,
    pub number: AtomicU64,
}

pub(super) struct Reports {
    ring: Arc<ReportRing>,
    last_frame: Arc<LastFrame>,
    /// The last frame whose reports have been taken, and how many reports have been.
    taken_frame: u64,
    taken_reports: u64,
    /// The last frame that the driver has been made to submit, and when it was last asked.
    submitted_frame: u64,
    last_query: Instant,
}

impl Reports {
    pub fn new(ring: Arc<ReportRing>, last_frame: Arc<LastFrame>) -> Self {
        let last_query = Instant::now();
        Self { ring, last_frame, taken_frame: 0, taken_reports: 0, submitted_frame: 0, last_query }
    }

    /// The last frame whose launches have all ended.
    ///
    /// The ring says so without a driver call. But under WDDM and WSL2 the driver holds launches back
    /// until someone asks about them, so a frame that has not ended is asked about once.
    pub fn frames_done(&mut self) -> Result<FrameIndex> {
        let (finished, done) = (self.last_frame.number.load(Relaxed), self.ring.frames_done());
        let may_be_held_back = finished > done.max(self.submitted_frame);
        if may_be_held_back || self.last_query.elapsed() > HEALTH_INTERVAL {
            (self.submitted_frame, self.last_query) = (finished, Instant::now());
            self.last_frame.event.is_done()?;
        }
        Ok(FrameIndex(done))
    }

    /// The reports of the frames that have ended since the last call, oldest first.
    pub fn take(&mut self) -> Vec<Feedback> {
        let done = self.ring.frames_done();
        let newest_end = self.end_of(done);
        let is_separate = |frame: u64| {
            let reports = newest_end.saturating_sub(self.end_of(frame - 1));
            let age = done - frame;
            age < SEPARATE_FRAMES || (reports <= SEPARATE_REPORTS && age < ENDS as u64 / 2)
        };
        let unread = self.taken_frame + 1..=done;
        let merged = unread.clone().rev().find(|&frame| !is_separate(frame));
        self.taken_frame = done;
        let frames = merged.unwrap_or(*unread.start())..=done;
        frames.map(|frame| self.take_through(frame, Some(frame) == merged)).collect()
    }

    /// How many reports there had been at the end of a recent frame. The ring counts modulo 2³².
    fn end_of(&self, frame: u64) -> u64 {
        let ahead = self.ring.end_of(frame).reports.wrapping_sub(self.taken_reports as u32) as i32;
        self.taken_reports.saturating_add_signed(ahead.into())
    }

    fn take_through(&mut self, frame: u64, is_merged: bool) -> Feedback {
        let range = self.taken_reports..self.end_of(frame);
        self.taken_reports = self.taken_reports.max(range.end);
        let reports = match is_merged {
            true => self.merge(range),
            false => self.ring.reports(range).map(Report).collect(),
        };
        Feedback { frame: FrameIndex(frame), period: self.ring.end_of(frame).period, reports }
    }

    /// Every use in a range of reports, and its recent misses, each once.
    fn merge(&self, range: Range<u64>) -> Vec<Report> {
        let recent = range.start.max(range.end.saturating_sub(MERGED_REPORTS));
        let old = self.ring.reports(range.start..recent).map(Report);
        let uses = old.filter(|report| report.why() == Why::Used);
        let distinct: FxHashSet<_> = self.ring.reports(recent..range.end).map(Report).collect();
        uses.chain(distinct).collect()
    }
}
