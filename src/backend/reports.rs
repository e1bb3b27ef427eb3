//! The engine's side of the ring that kernels report into.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Result;
use crate::cuda::{FrameEnd, ReportRing, Stream};
use crate::residency::Feedback;
use crate::texture::{Report, Why};

/// A kernel that faults never signals its frame's end, so a silent device is asked this often.
const HEALTH_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Reports {
    ring: Arc<ReportRing>,
    /// The last frame, and the number of reports, that have been read.
    frame: u64,
    read: u64,
    last_health_check: Instant,
}

impl Reports {
    pub fn new(ring: Arc<ReportRing>) -> Self {
        Self { ring, frame: 0, read: 0, last_health_check: Instant::now() }
    }

    pub fn frames_done(&mut self, any_stream: &Stream) -> Result<u64> {
        if self.last_health_check.elapsed() > HEALTH_INTERVAL {
            self.last_health_check = Instant::now();
            any_stream.is_done()?;
        }
        Ok(self.ring.frames_done())
    }

    pub fn take(&mut self) -> Vec<Feedback> {
        let done = self.ring.frames_done();
        let lapsed = done.saturating_sub(Feedback::PATIENCE);
        let frames = lapsed.max(self.frame + 1)..=done;
        self.frame = done;
        let feedback = frames.map(|frame| {
            let FrameEnd { reports, period } = self.ring.end_of(frame);
            let end = self
                .read
                .saturating_add_signed((reports.wrapping_sub(self.read as u32) as i32).into());
            let reports = self.ring.reports(self.read..end).map(Report);
            let reports =
                reports.filter(|report| frame > lapsed || report.why() == Why::Used).collect();
            self.read = self.read.max(end);
            Feedback { frame, period, reports }
        });
        feedback.collect()
    }
}
