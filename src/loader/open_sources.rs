//! Keeps the number of sources that may be holding a file open within a limit.

use std::sync::{Arc, Weak};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::source::{Pyramid, SourceId};

pub(crate) struct OpenSources {
    limit: usize,
    state: Mutex<State>,
}

struct State {
    /// How many tasks each is running.
    busy: FxHashMap<SourceId, usize>,
    idle: LruCache<SourceId, Weak<Pyramid>>,
    /// How many are being released.
    closing: usize,
}

impl OpenSources {
    pub fn new(limit: usize) -> Self {
        let state = State { busy: FxHashMap::default(), idle: LruCache::unbounded(), closing: 0 };
        Self { limit, state: state.into() }
    }

    /// Makes room for a source that is about to be read, by releasing those that were read longest ago.
    pub fn begin(&self, pyramid: &Pyramid) {
        let mut state = self.state.lock();
        state.idle.pop(&pyramid.id);
        *state.busy.entry(pyramid.id).or_default() += 1;
        while state.busy.len() + state.idle.len() + state.closing > self.limit {
            let Some((_, oldest)) = state.idle.pop_lru() else { break };
            state.closing += 1;
            parking_lot::MutexGuard::unlocked(&mut state, || {
                oldest.upgrade().inspect(|oldest| oldest.release());
            });
            state.closing -= 1;
        }
    }

    pub fn end(&self, pyramid: &Arc<Pyramid>) {
        let mut state = self.state.lock();
        let Some(tasks) = state.busy.get_mut(&pyramid.id) else { return };
        *tasks -= 1;
        if *tasks == 0 {
            state.busy.remove(&pyramid.id);
            state.idle.put(pyramid.id, Arc::downgrade(pyramid));
        }
    }
}
