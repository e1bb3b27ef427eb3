//! The engine's thread, where the loader, residency and a backend's store meet.
//!
//! Each turn of its loop does a little of everything, so that no stage starves another: it publishes
//! filled tiles, takes in feedback, collects finished loads, starts new ones, and then makes the slow
//! driver calls.

mod dispatch;
mod errors;
mod shared;
mod shares;
#[cfg(test)]
mod simulation;
mod state;
mod transfer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

pub(crate) use dispatch::Dispatcher;
pub(crate) use errors::ErrorLog;
pub(crate) use shared::{HostWaker, LastFeedback, Shared};
pub(crate) use shares::{Needs, Shares};
pub(crate) use state::{State, Texture};
use transfer::Transfers;

use crate::backend::{Capabilities, Store};
use crate::texture::FrameIndex;
use crate::{Error, Result};

/// A device that is being waited for is polled without sleeping for this long, since the shortest
/// sleep takes longer than a fill.
const SPIN: Duration = Duration::from_millis(2);
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// A device that has done nothing for this long may be waiting for a host that sleeps, so it is polled seldom.
const DORMANT_AFTER: Duration = Duration::from_secs(1);
const DORMANT_SLEEP: Duration = Duration::from_millis(100);
/// While tiles are moving, feedback takes at most one part in this many of the thread's time.
const FEEDBACK_SHARE: u32 = 8;

pub(crate) struct Engine {
    shared: Arc<Shared>,
    wakes: Receiver<()>,
    dispatcher: Dispatcher,
    transfers: Transfers,
    needs_polling: bool,
    next_feedback: Instant,
    /// The last frame that is known to be out of date, and the last of which the host has been told so.
    outdated: Option<FrameIndex>,
    woken: Option<FrameIndex>,
}

impl Engine {
    pub fn new(
        shared: Arc<Shared>,
        wakes: Receiver<()>,
        dispatcher: Dispatcher,
        store: Box<dyn Store>,
        capabilities: Capabilities,
    ) -> Self {
        Self {
            transfers: Transfers::new(shared.clone(), store, capabilities.charges_by_row),
            shared,
            wakes,
            dispatcher,
            needs_polling: capabilities.needs_polling,
            next_feedback: Instant::now(),
            outdated: None,
            woken: None,
        }
    }

    /// Works until the streamer stops. The engine is handed back, since frames may still be reading what
    /// its store holds.
    pub fn run(mut self) -> Self {
        if catch_unwind(AssertUnwindSafe(|| self.work())).is_err() {
            self.stop(Error::other("the streamer's engine panicked, which is a bug in it"));
        }
        self.dispatcher.cancel_all();
        self
    }

    fn stop(&mut self, error: Error) {
        tracing::error!(%error, "streamer stopped");
        self.shared.fail(error);
        self.outdated = Some(FrameIndex::NEVER);
        self.wake_host(FrameIndex::NEVER);
    }

    fn work(&mut self) {
        let mut last_work = Instant::now();
        self.transfers.store.start();
        while self.shared.check().is_ok() {
            match self.step() {
                Ok(true) => last_work = Instant::now(),
                Ok(false) if self.rest(last_work.elapsed()) => last_work = Instant::now(),
                Ok(false) => {}
                Err(error) => self.stop(error),
            }
        }
    }

    /// Does a little of everything. Returns whether there was anything to do.
    fn step(&mut self) -> Result<bool> {
        let shared = self.shared.clone();
        let polled = self.transfers.poll()?;
        let mut state = shared.state.lock();
        let before = state.residency.progress();

        let published_after = self.transfers.publish(&mut state, polled);
        let has_feedback = self.take_feedback(&mut state);
        let has_collected = self.dispatcher.collect(&mut state, &mut self.transfers, shared.now());
        let has_news = published_after.is_some() || has_feedback || has_collected;
        let has_dispatched = self.dispatcher.dispatch(&mut state, &shared, &mut self.transfers);
        // Waiters hear of this before the slow calls.
        self.announce(&state, has_news || before != state.residency.progress());

        let has_retired =
            self.transfers.retire(&mut state)? | self.transfers.resize_scratch(&mut state)?;
        let has_filled = self.transfers.fill(&mut state, self.dispatcher.is_busy())?;
        let has_opened = self.transfers.open(&mut state);
        let has_worked = has_retired || has_filled || has_opened;
        state.note_peak();
        let has_settled = (has_worked || has_dispatched) && !self.transfers.has_tiles();
        self.announce(&state, has_settled || has_opened || before != state.residency.progress());

        let begun = shared.table.lock().begun();
        let wants_frame =
            state.residency.completed() == begun && state.residency.awaits_another_frame();
        self.outdated = self.outdated.max(published_after);
        if std::mem::take(&mut state.has_news_for_host) || wants_frame {
            self.outdated = Some(begun);
        }
        drop(state);
        self.wake_host(begun);
        Ok(has_news || has_dispatched || has_worked)
    }

    fn take_feedback(&mut self, state: &mut State) -> bool {
        let started = Instant::now();
        if started < self.next_feedback && self.transfers.has_decoded() {
            return false;
        }
        let mut last = None;
        for feedback in self.transfers.store.feedback() {
            let (frame, misses) = (feedback.frame, state.residency.totals().misses);
            state.residency.feedback(feedback, self.shared.now());
            last = Some((frame, state.residency.totals().misses - misses));
        }
        let Some((frame, misses)) = last else { return false };
        state.apply(&mut self.shared.table.lock());
        tracing::trace!(frame = frame.0, misses, "feedback");
        let mut feedback = self.shared.last_feedback.lock();
        (feedback.frame, feedback.misses) = (frame, misses);
        self.next_feedback = started + started.elapsed() * FEEDBACK_SHARE;
        true
    }

    /// Tells the next frame its reporting period and, if there is news, wakes the threads that wait.
    fn announce(&self, state: &State, has_news: bool) {
        self.shared.period.store(state.residency.period(), Relaxed);
        if has_news {
            let shortage = state.residency.shortage();
            let over_budget = shortage.is_some();
            if std::mem::replace(&mut self.shared.last_feedback.lock().over_budget, over_budget)
                != over_budget
            {
                tracing::info!(over_budget, ?shortage, "the working set crossed the budget");
            }
            self.shared.progressed.notify_all();
        }
    }

    /// Calls the host's waker, if it has not heard that its last frame, `begun`, is out of date.
    fn wake_host(&mut self, begun: FrameIndex) {
        let wake = self.shared.host_waker.lock().as_mut().and_then(|waker| {
            // An earlier waker's call may not have led to a frame.
            let is_owed = std::mem::take(&mut waker.is_new) && self.outdated == Some(begun);
            (is_owed || self.woken != self.outdated).then(|| waker.wake.clone())
        });
        if let Some(wake) = wake {
            self.woken = self.outdated;
            // One that panics has not done its job, which is no reason to stop ours.
            let _ = catch_unwind(AssertUnwindSafe(move || wake()));
        }
    }

    /// Sleeps until there may be something to do. Returns whether somebody said that there is.
    fn rest(&self, idle: Duration) -> bool {
        let (retry, completed) = {
            let state = self.shared.state.lock();
            // A frame's feedback can come before the news that its pages are free.
            (
                state.residency.next_retry(),
                state.residency.completed().min(self.transfers.frames_done()),
            )
        };
        let due = retry.into_iter().chain(self.dispatcher.next_review()).min();
        let mut limit = due.map(|due| due.saturating_sub(self.shared.now()).max(SHORTEST_SLEEP));
        if self.needs_polling {
            let has_tiles = self.transfers.has_tiles();
            let is_awaited = has_tiles || self.shared.waiters.load(Relaxed) > 0;
            // Spinning would take a core from the workers, whose news will wake us anyway.
            let is_crowded = self.dispatcher.is_saturated() && !self.transfers.has_decoded();
            if is_awaited && idle < SPIN && !is_crowded {
                std::thread::yield_now();
                return self.wakes.try_recv().is_ok();
            }
            let is_behind = has_tiles || completed < self.shared.table.lock().begun();
            let is_dormant = idle > DORMANT_AFTER && self.shared.waiters.load(Relaxed) == 0;
            let longest = if is_dormant { DORMANT_SLEEP } else { LONGEST_SLEEP };
            let poll = is_behind.then(|| (idle / 8).clamp(SHORTEST_SLEEP, longest));
            limit = limit.into_iter().chain(poll).min();
        }
        match limit {
            Some(limit) => self.wakes.recv_timeout(limit).is_ok(),
            None => self.wakes.recv().is_ok(),
        }
    }
}
