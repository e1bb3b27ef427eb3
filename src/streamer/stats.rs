//! What a streamer tells of itself.

use crate::residency::Counts;

/// The state of a whole streamer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The tallies of all textures together, removed ones included.
    pub tiles: Counts,
    /// The device budget.
    pub budget_bytes: u64,
    /// How much of it is taken: blocks of pages, whether full or not, and tables.
    pub device_bytes: u64,
    /// The most that has been.
    pub peak_device_bytes: u64,
    /// The bytes of decoded tiles in the host cache.
    pub host_cache_bytes: u64,
    /// Whether recent frames have wanted more than fits, and so stay blurred.
    pub over_budget: bool,
    /// The threads that read and decode.
    pub workers: usize,
    /// How many of those the [staging budget](crate::Config::staging_budget) lets decode at once.
    pub staged_workers: usize,
}

/// What is known as a frame is finished. A GPU is usually still running it, so this is about the
/// last frame whose feedback has arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameReport {
    /// The number of the frame just finished. They count from 1.
    pub frame: u64,
    /// The number of the frame that the rest is about, or 0 if there is none yet.
    pub reported_frame: u64,
    /// How many tiles that frame asked for and lacked.
    pub misses: u64,
    /// As [`Stats::over_budget`].
    pub over_budget: bool,
}

/// How a [`wait`](crate::Streamer::wait) ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waited {
    /// Everything asked for is resident. Only a tail that was not itself asked for, and takes a pass over
    /// more than 64 MiB of its source, may still be loading.
    Resident,
    /// The rest has no room, at least until another frame shows which tiles are no longer read.
    OverBudget,
    /// The rest could not be loaded. [`take_errors`](crate::Streamer::take_errors) says why.
    Failed,
    /// The time ran out. Loading goes on.
    TimedOut,
}
