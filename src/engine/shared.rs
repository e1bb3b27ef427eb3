//! What the host's threads and the engine's share.
//!
//! There are two locks, taken in this order. `state` is never held across a slow call. `table` is
//! the only one that a frame takes, and is held only to copy changes in or out.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::{Condvar, Mutex};

use super::State;
use crate::backend::{Table, WaitHook};
use crate::texture::FrameIndex;
use crate::{Error, Result};

pub(crate) struct Shared {
    pub state: Mutex<State>,
    pub table: Mutex<Table>,
    /// The reporting period for the next frame.
    pub period: AtomicU32,
    pub last_feedback: Mutex<LastFeedback>,
    pub host_waker: Mutex<Option<HostWaker>>,
    /// Signalled whenever the engine has got further.
    pub(super) progressed: Condvar,
    pub(super) waiters: AtomicUsize,
    /// Why the engine has stopped.
    failure: OnceLock<Error>,
    /// The streamer has been dropped, and only tickets and pins are left.
    pub is_dropped: AtomicBool,
    wake: Sender<()>,
    on_wait: Option<WaitHook>,
    started: Instant,
}

/// What is known of the last frame whose feedback has arrived.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastFeedback {
    pub frame: FrameIndex,
    pub misses: u64,
    pub over_budget: bool,
}

pub(crate) struct HostWaker {
    pub wake: Arc<dyn Fn() + Send + Sync>,
    /// The engine has not seen it yet.
    pub is_new: bool,
}

impl Shared {
    /// A message on `wake` wakes the engine.
    pub fn new(state: State, wake: Sender<()>, on_wait: Option<WaitHook>) -> Self {
        Self {
            table: Table::new(state.shares.table).into(),
            state: state.into(),
            period: 1.into(),
            last_feedback: Mutex::default(),
            host_waker: Mutex::default(),
            progressed: Condvar::new(),
            waiters: 0.into(),
            failure: OnceLock::new(),
            is_dropped: false.into(),
            wake,
            on_wait,
            started: Instant::now(),
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn wake(&self) {
        // If the channel is full, the engine is about to wake anyway.
        let _ = self.wake.try_send(());
    }

    /// Fails if the engine has stopped.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops the engine, for good.
    pub fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
        let _state = self.state.lock();
        self.progressed.notify_all();
        self.wake();
    }

    /// Changes the state from the host's side.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.check()?;
        let mut state = self.state.lock();
        state.residency.set_begun(self.table.lock().begun());
        let result = edit(&mut state);
        state.apply(&mut self.table.lock());
        // Another thread may be waiting on a ticket that this has settled.
        self.progressed.notify_all();
        self.wake();
        result
    }

    /// Waits until `outcome` gives one. Returns `None` if the time runs out first.
    pub fn wait_for<T>(
        &self,
        limit: Duration,
        outcome: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        self.on_wait.iter().for_each(|hook| hook(true));
        let result = self.sleep_until(limit, outcome);
        self.on_wait.iter().for_each(|hook| hook(false));
        result
    }

    fn sleep_until<T>(
        &self,
        limit: Duration,
        mut outcome: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<Option<T>> {
        let deadline = Instant::now().checked_add(limit);
        let mut state = self.state.lock();
        loop {
            self.check()?;
            state.residency.set_begun(self.table.lock().begun());
            let outcome = outcome(&mut state);
            if outcome.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(outcome);
            }
            self.waiters.fetch_add(1, Relaxed);
            self.wake();
            match deadline {
                Some(deadline) => drop(self.progressed.wait_until(&mut state, deadline)),
                None => self.progressed.wait(&mut state),
            }
            self.waiters.fetch_sub(1, Relaxed);
        }
    }
}
