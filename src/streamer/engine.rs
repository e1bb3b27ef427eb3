//! The engine's thread: feedback in, loads out, and every slow driver call.
//!
//! Each turn of its loop does a little of everything, so that no stage starves another. A tile is
//! mapped, filled, fenced and then published; it is unpublished, fenced and then unmapped.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::MutexGuard;

use super::state::{Retired, Shared, State};
use crate::backend::{Capabilities, CommitError, Fence, Payload, Store};
use crate::loader::{self, Done, Job, Loader};
use crate::residency::{Load, LoadId};
use crate::texture::{Extent, PAGE_BYTES};
use crate::{Error, Result};

/// One fill takes loads until it has this many tiles or rows.
const FILL_TILES: usize = 128;
const FILL_ROWS: usize = 32;
/// A small fill waits this long for loads still running, since a row costs less to map than its parts.
const GATHER: Duration = Duration::from_micros(250);
const RETIRE_BATCH: usize = 32;
/// A device that is being waited for is polled without sleeping for this long, since the shortest
/// sleep takes longer than a fill.
const SPIN: Duration = Duration::from_millis(2);
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// While tiles are moving, feedback takes at most one part in this many of the thread's time.
const FEEDBACK_SHARE: u32 = 8;

pub(super) struct Engine {
    shared: Arc<Shared>,
    wakes: Receiver<()>,
    loader: Loader<Load>,
    store: Box<dyn Store>,
    capabilities: Capabilities,
    /// Decoded, and waiting for pages.
    ready: BTreeMap<LoadId, (Load, Payload)>,
    filling: VecDeque<(Fence, Vec<Load>)>,
    frames_done: u64,
    next_feedback: Instant,
    /// When `ready` was last empty.
    gathering_since: Instant,
    /// The last frame that is known to be out of date, and the last of which the host has been told so.
    outdated: Option<u64>,
    woken: Option<u64>,
}

impl Engine {
    pub fn new(
        shared: Arc<Shared>,
        wakes: Receiver<()>,
        loader: Loader<Load>,
        store: Box<dyn Store>,
        capabilities: Capabilities,
    ) -> Self {
        let (ready, filling) = Default::default();
        Self {
            shared,
            wakes,
            loader,
            store,
            capabilities,
            ready,
            filling,
            frames_done: 0,
            next_feedback: Instant::now(),
            gathering_since: Instant::now(),
            outdated: None,
            woken: None,
        }
    }

    /// It is handed back, since frames may still be reading what its store holds.
    pub fn run(mut self) -> Self {
        if catch_unwind(AssertUnwindSafe(|| self.work())).is_err() {
            self.stop(Error::other("the streamer's engine panicked, which is a bug in it"));
        }
        self.shared.state.lock().cancel_flags.values().for_each(|flag| flag.store(true, Relaxed));
        self
    }

    fn stop(&mut self, error: Error) {
        tracing::error!(%error, "streamer stopped");
        self.shared.fail(error);
        self.outdated = Some(u64::MAX);
        self.wake_host(u64::MAX);
    }

    fn work(&mut self) {
        let mut last_work = Instant::now();
        self.store.start();
        while self.shared.failure.get().is_none() {
            match self.step() {
                Ok(true) => last_work = Instant::now(),
                Ok(false) if self.rest(last_work.elapsed()) => last_work = Instant::now(),
                Ok(false) => {}
                Err(error) => self.stop(error),
            }
        }
    }

    /// `begun` is the host's last frame.
    fn wake_host(&mut self, begun: u64) {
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

    /// Returns whether it got anywhere.
    fn step(&mut self) -> Result<bool> {
        let shared = self.shared.clone();
        let polled = self.store.poll()?;
        let filled = polled.filled;
        self.frames_done = polled.frames_done.0;
        let mut state = shared.state.lock();
        let (before, errors) = (state.residency.progress(), state.errors.len());
        let has_news = self.publish(&mut state, filled)
            | self.take_feedback(&mut state)
            | self.collect(&mut state);
        let has_dispatched = self.dispatch(&mut state)?;
        self.announce(&state, has_news || before != state.residency.progress());
        let has_worked = self.retire(&mut state)? | self.fill(&mut state)? | self.open(&mut state);
        state.note_peak();
        self.announce(
            &state,
            has_worked && self.filling.is_empty() || before != state.residency.progress(),
        );
        let begun = shared.table.lock().begun().0;
        if std::mem::take(&mut state.is_edited)
            || state.errors.len() > errors
            || state.residency.completed() == begun && state.residency.awaits_full_report()
        {
            self.outdated = Some(begun);
        }
        drop(state);
        self.wake_host(begun);
        Ok(has_news || has_dispatched || has_worked)
    }

    fn announce(&self, state: &State, has_news: bool) {
        self.shared.period.store(state.residency.period(), Relaxed);
        if has_news {
            let is_over = state.residency.is_over_budget();
            if std::mem::replace(&mut self.shared.report.lock().over_budget, is_over) != is_over {
                tracing::info!(over_budget = is_over, "the working set crossed the budget");
            }
            self.shared.progressed.notify_all();
        }
    }

    /// Sleeps until there may be something to do. Returns whether somebody said that there is.
    fn rest(&self, idle: Duration) -> bool {
        let (retry, completed) = {
            let state = self.shared.state.lock();
            // A frame's feedback can come before the news that its pages are free.
            (state.residency.next_retry(), state.residency.completed().min(self.frames_done))
        };
        let mut limit = retry.map(|due| due.saturating_sub(self.shared.now()).max(SHORTEST_SLEEP));
        let has_tiles = !(self.filling.is_empty() && self.ready.is_empty());
        let is_behind = has_tiles || completed < self.shared.table.lock().begun().0;
        if self.capabilities.needs_polling {
            let is_awaited = has_tiles || self.shared.waiters.load(Relaxed) > 0;
            // Spinning would take a core from the workers, whose news will wake us anyway.
            let is_crowded = self.loader.is_saturated() && self.ready.is_empty();
            if is_awaited && idle < SPIN && !is_crowded {
                std::thread::yield_now();
                return self.wakes.try_recv().is_ok();
            }
            let poll = is_behind.then(|| (idle / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            limit = limit.into_iter().chain(poll).min();
        }
        limit.map_or_else(
            || self.wakes.recv().is_ok(),
            |limit| self.wakes.recv_timeout(limit).is_ok(),
        )
    }

    fn publish(&mut self, state: &mut State, filled: Fence) -> bool {
        let (now, mut any) = (self.shared.now(), false);
        while let Some((_, loads)) = self.filling.pop_front_if(|fill| fill.0 <= filled) {
            let mut table = self.shared.table.lock();
            state.residency.set_begun(table.begun().0);
            loads.iter().for_each(|load| state.residency.filled(load, now));
            state.apply(&mut table);
            tracing::trace!(
                tiles = loads.iter().map(|load| load.tiles.len()).sum::<usize>(),
                "tiles landed"
            );
            (self.outdated, any) = (Some(table.begun().0), true);
        }
        any
    }

    fn take_feedback(&mut self, state: &mut State) -> bool {
        let started = Instant::now();
        if started < self.next_feedback && !self.ready.is_empty() {
            return false;
        }
        let mut last = None;
        for feedback in self.store.feedback() {
            let (frame, misses) = (feedback.frame.0, state.residency.totals().misses);
            state.residency.feedback(feedback, self.shared.now());
            last = Some((frame, state.residency.totals().misses - misses));
        }
        let Some(last) = last else { return false };
        state.apply(&mut self.shared.table.lock());
        tracing::trace!(frame = last.0, misses = last.1, "feedback");
        let mut report = self.shared.report.lock();
        (report.reported_frame, report.misses) = last;
        self.next_feedback = started + started.elapsed() * FEEDBACK_SHARE;
        true
    }

    fn collect(&mut self, state: &mut State) -> bool {
        let mut any = false;
        if self.ready.is_empty() {
            self.gathering_since = Instant::now();
        }
        while let Some(Done { ticket: load, pieces, result, .. }) = self.loader.take_done() {
            any = true;
            state.cancel_flags.remove(&load.id);
            match result {
                Ok(staging) => drop(
                    self.ready.insert(load.id, (load, Payload::Texels { pieces, bytes: staging })),
                ),
                Err(error) if state.residency.load_failed(load.id, self.shared.now()) => {
                    state.note_error(load.tiles[0].slot(), Some(load.tiles[0]), error);
                }
                Err(error) => tracing::debug!(%error, "load failed or was cancelled"),
            }
        }
        self.ready.retain(|&id, _| state.residency.pages_for(id).is_some());
        any
    }

    fn dispatch(&mut self, state: &mut State) -> Result<bool> {
        let (now, mut any) = (self.shared.now(), false);
        while self.loader.can_take() {
            let next =
                state.residency.next_load(self.loader.workers(), self.loader.can_take_slow(), now);
            let Some(load) = next else { break };
            let slot = load.tiles[0].slot();
            let (Some(texture), Some(layout)) = (state.slot(slot), state.residency.layout(slot))
            else {
                break;
            };
            let is_worth_a_copy = |unit: &Extent| {
                !self.capabilities.charges_by_row || unit.texels() >= 4 * layout.tile.texels()
            };
            let unit = texture.pyramid.unit(load.tiles[0].level()).filter(is_worth_a_copy);
            let job = Job {
                pyramid: texture.pyramid.clone(),
                pieces: loader::pieces(&layout, &load.tiles, unit),
                is_slow: load.is_slow,
                keep: load.is_reload,
                cancelled: Arc::default(),
                ticket: load,
            };
            state.cancel_flags.insert(job.ticket.id, job.cancelled.clone());
            self.loader.submit(job)?;
            any = true;
        }
        if state.residency.has_changes() {
            state.apply(&mut self.shared.table.lock());
            any = true;
        }
        Ok(any)
    }

    /// Makes the slabs that have been counted on, for `loads`. Returns false if the device had no
    /// memory for one, and the streamer must do with what it has.
    fn commit(&mut self, state: &mut MutexGuard<State>, loads: &[Load]) -> Result<bool> {
        let (mut slabs, mut errors) = (state.residency.take_slabs(), Vec::new());
        if !slabs.is_empty() {
            let fails =
                |&slab: &_| self.store.commit(slab).map_err(|error| errors.push(error)).is_err();
            MutexGuard::unlocked(state, || slabs.retain(fails));
        }
        let Some(error) =
            errors.into_iter().min_by_key(|error| matches!(error, CommitError::OutOfMemory(_)))
        else {
            return Ok(true);
        };
        let error = match error {
            CommitError::OutOfMemory(error) if state.residency.lose_slabs(&slabs, loads) => error,
            CommitError::OutOfMemory(error) | CommitError::Fatal(error) => return Err(error),
        };
        tracing::warn!(%error, pages = state.residency.capacity(), "the device is full, short of the budget");
        state.keep_error(error);
        state.apply(&mut self.shared.table.lock());
        Ok(false)
    }

    fn retire(&mut self, state: &mut MutexGuard<State>) -> Result<bool> {
        let due: Vec<_> =
            std::iter::from_fn(|| state.next_due(self.frames_done)).take(RETIRE_BATCH).collect();
        // A slab must have been made before it is released.
        let releases = std::mem::take(&mut state.releases);
        let has_lost_slabs = !self.commit(state, &[])?;
        if due.is_empty() && releases.is_empty() {
            return Ok(has_lost_slabs);
        }
        let (mut unmapped, mut closed) = (Vec::new(), Vec::new());
        MutexGuard::unlocked(state, || {
            let mut mapped = Vec::new();
            for retired in due {
                match retired {
                    Retired::Pages(array, run) => {
                        mapped.extend(array.map(|array| (array, run)));
                        unmapped.push(run);
                    }
                    Retired::Objects(objects) => drop(objects),
                    Retired::Array(array, bytes) => closed.push((array, bytes)),
                }
            }
            for runs in mapped.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
                self.store.unmap(&runs[0].0, &runs.iter().map(|run| run.1).collect::<Vec<_>>())?;
            }
            if !(closed.is_empty() && releases.is_empty()) {
                self.store.flush()?;
            }
            closed.iter_mut().for_each(|(array, _)| *array = None);
            releases.iter().for_each(|&slab| self.store.release(slab));
            Result::<()>::Ok(())
        })?;
        unmapped.into_iter().for_each(|run| state.residency.reclaim(run));
        closed.into_iter().for_each(|(_, bytes)| state.residency.closed(bytes));
        releases.into_iter().for_each(|slab| state.residency.released(slab));
        state.apply(&mut self.shared.table.lock());
        Ok(true)
    }

    /// Starts to fill the pages of the oldest decoded loads.
    fn fill(&mut self, state: &mut MutexGuard<State>) -> Result<bool> {
        let is_small =
            self.ready.values().map(|(load, _)| load.tiles.len()).sum::<usize>() < FILL_TILES;
        if is_small
            && !self.ready.values().any(|(load, _)| load.is_urgent)
            && self.capabilities.charges_by_row
            && self.loader.is_busy()
            && self.gathering_since.elapsed() < GATHER
        {
            return Ok(false);
        }
        let (mut batch, mut pages, mut rows) = (Vec::new(), 0, 0);
        while let Some(next) =
            self.ready.first_entry().filter(|_| (pages as usize) < FILL_TILES && rows < FILL_ROWS)
        {
            match state.residency.pages_for(*next.key()) {
                None => drop(next.remove()),
                Some(needed) if pages + needed > state.residency.available_pages() => break,
                Some(needed) => {
                    let (load, decoded) = next.remove();
                    let is_free = load.tiles[0].is_tail() || !self.capabilities.charges_by_row;
                    (pages, rows) = (
                        pages + needed,
                        rows + if is_free {
                            1
                        } else {
                            let Payload::Texels { pieces, .. } = &decoded;
                            pieces.len()
                        },
                    );
                    batch.push((load, decoded));
                }
            }
        }
        if batch.is_empty() {
            return Ok(false);
        }
        batch.sort_by_key(|(load, _)| load.tiles[0].slot());
        let (loads, texels): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let (mut fills, mut rest) = (Vec::new(), &texels[..]);
        for loads in loads.chunk_by(|a, b| a.tiles[0].slot() == b.tiles[0].slot()) {
            let array =
                state.slot(loads[0].tiles[0].slot()).and_then(|texture| texture.array.clone());
            let array = array
                .ok_or_else(|| Error::other("tiles were loaded for a texture without an array"))?;
            let runs = state.residency.place(loads.iter().map(|load| load.id));
            fills.extend(rest.split_off(..loads.len()).map(|texels| (array, runs, texels)));
        }
        if !self.commit(state, &loads)? {
            return Ok(true);
        }
        let ticket = MutexGuard::unlocked(state, || {
            fills
                .iter()
                .try_for_each(|(array, runs, texels)| self.store.fill(array, runs, texels))?;
            self.store.fence()
        })?;
        self.filling.push_back((ticket, loads));
        Ok(true)
    }

    fn open(&mut self, state: &mut MutexGuard<State>) -> bool {
        let next = state.residency.next_open();
        let has_closed = state.residency.has_changes();
        if has_closed {
            state.apply(&mut self.shared.table.lock());
        }
        let Some((slot, (texture, layout))) =
            next.and_then(|slot| Some((slot, state.slot(slot).zip(state.residency.layout(slot))?)))
        else {
            return has_closed;
        };
        let (serial, hints, bytes) =
            (texture.pyramid.serial, texture.pyramid.hints, texture.array_bytes);
        let opened = MutexGuard::unlocked(state, || self.store.open(&layout, hints));
        let capacity = state.residency.capacity();
        let Some(texture) = state.slot_mut(slot).filter(|texture| texture.pyramid.serial == serial)
        else {
            state.residency.abandon_open(bytes);
            return true;
        };
        let bound = opened.and_then(|(array, tail)| {
            if tail.pages > capacity {
                let [needed, available] =
                    [tail.pages, capacity].map(|pages| u64::from(pages) * PAGE_BYTES as u64);
                return Err(Error::Budget { what: "the mip tail".into(), needed, available });
            }
            let bound = array.bind(&texture.sampler)?;
            texture.array = Some(array);
            Ok((bound, tail))
        });
        state.residency.opened(slot, bound.as_ref().ok().map(|&(_, tail)| tail));
        match bound {
            Ok((bound, _)) => state.rebind(slot, bound, &mut self.shared.table.lock()),
            Err(error) => state.note_error(slot, None, error),
        }
        true
    }
}
