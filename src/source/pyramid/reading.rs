//! What one read of a pyramid brings with it, and what it reports back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::cache::{Key, Texels};
use crate::{Error, Result};

/// The link between a read on a worker and the thread that is waiting for its result.
#[derive(Default)]
pub(crate) struct Watch {
    is_cancelled: AtomicBool,
    /// The caller's own way to cancel.
    interruption: Option<Arc<AtomicBool>>,
    is_abandoned: AtomicBool,
    has_progressed: AtomicBool,
    micros_queued: AtomicU64,
}

impl Watch {
    pub fn interrupted_by(interruption: Option<Arc<AtomicBool>>) -> Self {
        Self { interruption, ..Self::default() }
    }

    /// Has the read stop before its next call of the source.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Cancels a read that seems stuck, and lets others take over the tile that it is decoding.
    pub fn abandon(&self) {
        self.cancel();
        self.is_abandoned.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
            || self.interruption.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    /// Whether a call of the source has returned since this was last asked.
    pub fn take_progress(&self) -> bool {
        self.has_progressed.swap(false, Relaxed)
    }

    /// How long the read has waited for other workers, rather than for its source.
    pub fn time_queued(&self) -> Duration {
        Duration::from_micros(self.micros_queued.load(Relaxed))
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }

    pub(super) fn note_progress(&self) {
        self.has_progressed.store(true, Relaxed);
    }

    pub(super) fn note_queued(&self, time: Duration) {
        self.micros_queued.fetch_add(time.as_micros() as u64, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::other("the read was cancelled")) } else { Ok(()) }
    }
}

/// How much of what some texels were made from could be read.
#[derive(Clone, Default)]
pub(crate) struct Coverage {
    /// At least one part of the source was read.
    pub has_texels: bool,
    /// Why the first part that was left as zeros could not be read.
    pub hole: Option<Error>,
}

impl Coverage {
    pub(super) fn merge(&mut self, other: &Self) {
        self.has_texels |= other.has_texels;
        self.hole = self.hole.take().or_else(|| other.hole.clone());
    }
}

/// A tile that one step of a pass has decoded or made.
#[derive(Clone)]
pub(crate) enum Part {
    Whole(Texels),
    /// It was made around holes, so it is in no cache.
    Patched(Texels, Coverage),
    /// It is a stored tile that is damaged.
    Unreadable(Error),
}

/// Tiles that a read is handed, so that it does not depend on the cache having kept them.
#[derive(Default)]
pub(crate) struct Inputs {
    pub(super) parts: FxHashMap<Key, Part>,
    /// They are out of date once the pyramid has been invalidated more often than this.
    pub(super) invalidations: u64,
}

/// One read, on one thread.
pub(crate) struct Reading<'a> {
    pub watch: &'a Arc<Watch>,
    pub scratch: &'a mut Vec<u8>,
    pub inputs: Inputs,
    /// Cache even the stored tiles that this read uses up.
    pub keeps_all: bool,
    /// Make levels around damaged tiles, rather than fail.
    pub may_patch: bool,
    pub coverage: Coverage,
}

impl<'a> Reading<'a> {
    pub fn new(watch: &'a Arc<Watch>, scratch: &'a mut Vec<u8>) -> Self {
        let (inputs, coverage) = Default::default();
        Self { watch, scratch, inputs, keeps_all: false, may_patch: false, coverage }
    }
}
