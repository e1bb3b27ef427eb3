//! The errors that the host has yet to take, and what each texture has reported.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::Error;

/// With this many errors untaken, only a texture that has none among them can add one.
const CROWDED: usize = 4096;
/// Past this many, the oldest are dropped.
const MOST_KEPT: usize = 1 << 16;
/// A texture forgets which causes it has reported when it has this many.
const CAUSES_REMEMBERED: usize = 4096;

#[derive(Default)]
pub(crate) struct ErrorQueue {
    errors: VecDeque<Error>,
    /// How often the host has taken them.
    takings: u64,
}

/// What one texture has reported.
#[derive(Default)]
pub(crate) struct ErrorLog {
    pub first: Option<Error>,
    /// A hash of the text of each cause.
    causes: FxHashSet<u64>,
    /// The queue's takings when this last added to it.
    queued_at: Option<u64>,
}

impl ErrorQueue {
    pub fn take(&mut self) -> Vec<Error> {
        self.takings += 1;
        self.errors.drain(..).collect()
    }

    pub(super) fn push(&mut self, error: Error) {
        self.errors.push_back(error);
        self.errors.drain(..self.errors.len().saturating_sub(MOST_KEPT));
    }

    /// Adds a texture's error, unless that texture has reported its cause before. Returns whether it did.
    pub(super) fn report(&mut self, log: &mut ErrorLog, error: &Error, cause: &Error) -> bool {
        log.first.get_or_insert_with(|| error.clone());
        if self.errors.len() >= CROWDED && log.queued_at == Some(self.takings) {
            return false;
        }
        if log.causes.len() >= CAUSES_REMEMBERED {
            log.causes.clear();
        }
        let is_new = log.causes.insert(FxBuildHasher.hash_one(cause.to_string()));
        if is_new {
            log.queued_at = Some(self.takings);
            self.push(error.clone());
        }
        is_new
    }
}
