//! How soon a texture's next load is needed. Residency says so, and the scheduler compares.

use std::cmp::Reverse;

use super::FrameIndex;

/// The smaller of two is the more urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Any load of a texture that has asked for low latency.
    LowLatency,
    /// A mip tail, which is all that its texture has to show. Or the last part of a long job.
    Tail,
    /// A pin or a request. They are served in the order of their numbers.
    Host(u64),
    /// A miss. The newest frame goes first, and within it the coarsest level.
    Miss(Reverse<(FrameIndex, u32)>),
    /// A tile that a view is heading for.
    Ahead,
    /// One step of a long job.
    Step,
}

impl Urgency {
    /// Whether the host has asked, by a hint or a request, for this to go ahead of ordinary misses.
    pub fn is_favoured(self) -> bool {
        matches!(self, Self::LowLatency | Self::Host(_))
    }
}
