//! Gives the workers what the scheduler chooses, and takes in their results.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::transfer::Transfers;
use super::{Shared, State};
use crate::loader::{
    Done, Job, Limits, LoadJob, Output, Place, Room, Scheduler, Seat, StagingPool, Task, TaskId,
    Turn, Verdict, Work, Workers,
};
use crate::residency::{Attempt, Load, LoadId};
use crate::source::{Inputs, Part, Pass, Pyramid, SourceId, StepId, Watch};
use crate::texture::{Extent, PAGE_BYTES, Slot, Urgency};
use crate::{Error, Result};

/// No more loads are decoded into ordinary memory while this many are waiting to be copied out of it.
const MOST_UNSTAGED: usize = 16;
/// The device decodes only tiles of which its scratch memory holds this many at once.
const LEAST_SLOTS: u64 = 8;
const REFUSALS_TOLERATED: u64 = 8;
const TIMED_OUT: Error = Error::TimedOut("the source to answer a read");

/// A task that a worker has, or is about to.
struct Running {
    source: SourceId,
    watch: Arc<Watch>,
    seat: Option<Seat>,
    has_staging: bool,
    /// `None` once it has timed out.
    purpose: Option<Purpose>,
}

enum Purpose {
    Load(Load),
    Step(StepId),
}

/// A load that has started, and has no result yet.
enum Pending {
    Running(TaskId),
    /// It is a goal of its source's pass.
    Blocked(SourceId, Load),
}

pub(crate) struct Dispatcher {
    scheduler: Scheduler,
    workers: Workers,
    staging: StagingPool,
    /// How many staging buffers the workers hold.
    lent: usize,
    running: FxHashMap<TaskId, Running>,
    pending: FxHashMap<LoadId, Pending>,
    passes: FxHashMap<SourceId, Pass<LoadId>>,
    /// The textures whose sources the scheduler knows.
    slots: FxHashMap<SourceId, Slot>,
    charges_by_row: bool,
}

impl Dispatcher {
    pub fn new(
        limits: Limits,
        workers: Workers,
        staging: StagingPool,
        charges_by_row: bool,
    ) -> Self {
        Self {
            scheduler: Scheduler::new(limits),
            workers,
            staging,
            lent: 0,
            running: FxHashMap::default(),
            pending: FxHashMap::default(),
            passes: FxHashMap::default(),
            slots: FxHashMap::default(),
            charges_by_row,
        }
    }

    /// Whether a result can be expected soon.
    pub(super) fn is_busy(&self) -> bool {
        self.scheduler.is_busy()
    }

    pub(super) fn is_saturated(&self) -> bool {
        self.scheduler.is_saturated()
    }

    pub(super) fn next_review(&self) -> Option<Duration> {
        self.scheduler.next_review()
    }

    pub(super) fn cancel_all(&self) {
        self.running.values().for_each(|running| running.watch.cancel());
    }

    /// Takes in the tasks that have ended, and deals with those that are taking long. Returns whether
    /// there were any.
    pub(super) fn collect(
        &mut self,
        state: &mut State,
        transfers: &mut Transfers,
        now: Duration,
    ) -> bool {
        self.follow_changes(state);
        let mut any = false;
        while let Some(Done { id, cost, result }) = self.workers.take_done() {
            any = true;
            let Some(running) = self.running.remove(&id) else { continue };
            // One that timed out while it waited for another task says nothing about its source.
            let is_telling = running.purpose.is_some() || running.watch.take_progress();
            self.scheduler.finish(id, cost.filter(|_| is_telling), now);
            self.lent -= usize::from(running.has_staging);
            match (running.purpose, result) {
                (Some(Purpose::Load(load)), Ok(Output::Load(content))) => {
                    self.pending.remove(&load.id);
                    if state.residency.resume(load.id) {
                        transfers.push(load, content);
                    }
                }
                (Some(Purpose::Step(step)), Ok(Output::Step(part))) => {
                    self.end_step(state, running.source, step, Ok(part), Attempt::Ordinary, now);
                }
                (Some(purpose), Err(error)) => {
                    self.fail(state, running.source, purpose, error, Attempt::Ordinary, now);
                }
                _ => {}
            }
        }
        let running = &self.running;
        let has_progressed =
            |id| running.get(&id).is_some_and(|running| running.watch.take_progress());
        for (id, verdict) in self.scheduler.review(now, has_progressed) {
            any = true;
            self.carry_out(state, id, verdict, now);
        }
        any
    }

    fn carry_out(&mut self, state: &mut State, id: TaskId, verdict: Verdict, now: Duration) {
        let Some(running) = self.running.get_mut(&id) else { return };
        match verdict {
            Verdict::Replace => {
                if let Some(Err(error)) = running.seat.take().map(|seat| self.workers.replace(seat))
                {
                    tracing::warn!(%error, "a worker that is stuck could not be replaced");
                }
            }
            Verdict::Stalled => {
                if let Some(Purpose::Load(load)) = &running.purpose {
                    state.residency.note_stall(load.id);
                }
            }
            Verdict::TimedOut => {
                running.watch.abandon();
                let source = running.source;
                if let Some(purpose) = running.purpose.take() {
                    self.fail(state, source, purpose, TIMED_OUT, Attempt::Last, now);
                }
            }
        }
    }

    fn fail(
        &mut self,
        state: &mut State,
        source: SourceId,
        purpose: Purpose,
        error: Error,
        attempt: Attempt,
        now: Duration,
    ) {
        match purpose {
            Purpose::Load(load) => self.fail_load(state, load.id, error, attempt, now),
            Purpose::Step(step) => self.end_step(state, source, step, Err(error), attempt, now),
        }
    }

    fn fail_load(
        &mut self,
        state: &mut State,
        load: LoadId,
        error: Error,
        attempt: Attempt,
        now: Duration,
    ) {
        self.pending.remove(&load);
        match state.residency.load_failed(load, &error, attempt, now) {
            Some(tile) => state.note_error(tile.slot(), Some(tile), error),
            None => tracing::debug!(%error, "load failed or was cancelled"),
        }
    }

    fn end_step(
        &mut self,
        state: &mut State,
        source: SourceId,
        step: StepId,
        result: Result<Part>,
        attempt: Attempt,
        now: Duration,
    ) {
        let pyramid = self.pyramid(state, source).cloned();
        let Some((pass, pyramid)) = self.passes.get_mut(&source).zip(pyramid) else { return };
        let may_pass =
            attempt == Attempt::Ordinary && result.as_ref().is_err_and(Error::is_transient);
        if !(may_pass && pass.retry(&pyramid, step)) {
            for (load, error) in pass.finish(step, result) {
                self.fail_load(state, load, error, attempt, now);
            }
        }
        self.offer_steps(state, source);
    }

    /// Stops what has been cancelled, invalidated or removed.
    fn follow_changes(&mut self, state: &mut State) {
        for source in std::mem::take(&mut state.removed) {
            self.scheduler.remove(source);
            self.slots.remove(&source);
            self.passes.remove(&source);
            let own = self.running.values().filter(|running| running.source == source);
            own.for_each(|running| running.watch.cancel());
        }
        for source in std::mem::take(&mut state.invalidated) {
            // Its tiles may be out of date. Its goals start again, from what the cache has kept.
            let goals: Vec<_> = self.passes.remove(&source).iter().flat_map(Pass::goals).collect();
            goals.into_iter().for_each(|load| state.residency.cancel(load));
            self.offer_steps(state, source);
        }
        for load in std::mem::take(&mut state.cancelled) {
            match self.pending.remove(&load) {
                Some(Pending::Running(id)) => {
                    self.running.get(&id).inspect(|running| running.watch.cancel());
                }
                Some(Pending::Blocked(source, _)) => {
                    self.passes.entry(source).and_modify(|pass| pass.remove_goal(load));
                    self.offer_steps(state, source);
                }
                None => {}
            }
        }
    }

    /// Tells the scheduler what a source's pass has to do.
    fn offer_steps(&mut self, state: &State, source: SourceId) {
        let Some(pyramid) = self.pyramid(state, source) else { return };
        if self.passes.get(&source).is_some_and(Pass::is_empty) {
            self.passes.remove(&source);
        }
        let (step, has_large_step) = self.passes.get_mut(&source).map_or((None, false), |pass| {
            pass.prepare(pyramid);
            let step = pass.has_step().then_some(Urgency::Step);
            (pass.has_reached().then_some(Urgency::Tail).or(step), pass.has_large_step())
        });
        self.scheduler.offer(source, pyramid.policy.is_serial, |offer| {
            (offer.step, offer.has_large_step) = (step, has_large_step);
        });
    }

    fn pyramid<'a>(&self, state: &'a State, source: SourceId) -> Option<&'a Arc<Pyramid>> {
        let texture = state.textures.get(*self.slots.get(&source)?)?;
        Some(&texture.pyramid).filter(|pyramid| pyramid.id == source)
    }

    /// Tells the scheduler of the textures whose next load has changed.
    fn offer_loads(&mut self, state: &mut State, now: Duration) {
        while let Some((slot, urgency)) = state.residency.next_changed(now) {
            let pyramid = &state.textures[slot].pyramid;
            self.slots.insert(pyramid.id, slot);
            self.scheduler
                .offer(pyramid.id, pyramid.policy.is_serial, |offer| offer.load = urgency);
        }
    }

    /// Starts as many tasks as there is room for. Returns whether anything changed.
    pub(super) fn dispatch(
        &mut self,
        state: &mut State,
        shared: &Shared,
        transfers: &mut Transfers,
    ) -> bool {
        let now = shared.now();
        // These go first, or new loads would take every buffer that comes free.
        let mut any = transfers.stage(&self.staging);
        state.residency.advance(now);
        loop {
            self.offer_loads(state, now);
            let room = Room {
                has_staging: self.lent < self.staging.lendable() && self.staging.has_free(),
                has_heap: transfers.unstaged() < MOST_UNSTAGED,
            };
            let Some(turn) = self.scheduler.next(room) else { break };
            any = true;
            match self.pyramid(state, turn.source).cloned() {
                Some(pyramid) if turn.work == Work::Load => {
                    self.start_load(state, pyramid, turn, now)
                }
                Some(pyramid) => self.continue_pass(state, pyramid, turn, now),
                None => self.scheduler.remove(turn.source),
            }
        }
        state.residency.give_back_slabs();
        if state.residency.has_changes() {
            state.apply(&mut shared.table.lock());
            any = true;
        }
        any
    }

    fn start_load(&mut self, state: &mut State, pyramid: Arc<Pyramid>, turn: Turn, now: Duration) {
        let slot = self.slots[&turn.source];
        let Some((load, layout)) =
            state.residency.start_load(slot, turn.width, now).zip(state.residency.layout(slot))
        else {
            return;
        };
        let regions = || load.tiles.iter().flat_map(|&tile| layout.regions(tile, 1));
        // Only a tail spans several levels.
        if layout.regions(load.tiles[0], 1).all(|(level, _)| pyramid.is_direct(level)) {
            return self.run_load(state, pyramid, turn, (load, Inputs::default()), now);
        }
        let pass = self.passes.entry(turn.source).or_insert_with(|| Pass::new(&pyramid));
        match pass.add_goal(&pyramid, load.id, regions(), load.may_patch) {
            Some(inputs) => self.run_load(state, pyramid, turn, (load, inputs), now),
            None => {
                state.residency.suspend(load.id);
                self.pending.insert(load.id, Pending::Blocked(turn.source, load));
            }
        }
        self.offer_steps(state, turn.source);
    }

    /// Runs a load that a pass has made all the inputs of, or else the pass's next step.
    fn continue_pass(
        &mut self,
        state: &mut State,
        pyramid: Arc<Pyramid>,
        turn: Turn,
        now: Duration,
    ) {
        let is_large = turn.work == Work::LargeStep;
        if let Some(pass) = self.passes.get_mut(&turn.source) {
            if !is_large && let Some((load, inputs)) = pass.take_reached() {
                if let Some(Pending::Blocked(_, load)) = self.pending.remove(&load) {
                    self.run_load(state, pyramid, turn, (load, inputs), now);
                }
            } else if let Some(step) = pass.take_step(&pyramid, is_large) {
                let work = (Job::Step(step.id), step.inputs, Purpose::Step(step.id));
                self.run(state, pyramid, turn, work, step.bytes, now);
            }
        }
        self.offer_steps(state, turn.source);
    }

    fn run_load(
        &mut self,
        state: &mut State,
        pyramid: Arc<Pyramid>,
        turn: Turn,
        (load, inputs): (Load, Inputs),
        now: Duration,
    ) {
        let Some(layout) = state.residency.layout(load.slot()) else { return };
        // Decoding a stored tile in place spares a copy, but breaks up the rows of tiles.
        let is_worth_it =
            |unit: &Extent| !self.charges_by_row || unit.texels() >= 4 * layout.tile.texels();
        let unit = pyramid.unit(load.tiles[0].level()).filter(is_worth_it);
        let may_borrow = turn.place == Place::Core && self.lent < self.staging.lendable();
        let job = Job::Load(LoadJob {
            layout,
            tiles: load.tiles.clone(),
            unit,
            staging: may_borrow.then(|| self.staging.take()).flatten(),
            keeps_all: load.is_reload,
            may_patch: load.may_patch,
            device_scratch: self
                .suits_device(state, &pyramid, &load)
                .then_some(state.shares.scratch / LEAST_SLOTS),
        });
        self.run(state, pyramid, turn, (job, inputs, Purpose::Load(load)), 0, now);
    }

    /// Whether the device would decode a load sooner than a worker. Both give the same texels.
    fn suits_device(&self, state: &State, pyramid: &Pyramid, load: &Load) -> bool {
        let (first, slot) = (load.tiles[0], load.slot());
        if first.is_tail() || load.needs_host || state.shares.scratch == 0 {
            return false;
        }
        let Some(coding) = pyramid.coding(first.level()) else { return false };
        // A block of threads takes longer over a large deflated tile than a core does.
        let pages_each = pyramid.footprint(first.level()) / PAGE_BYTES as u64;
        let has_worker_for_each =
            u64::from(state.residency.awaited()) <= pages_each * self.scheduler.workers() as u64;
        let is_quicker_on_host = coding.is_deflated() && pages_each > 1 && has_worker_for_each;
        // A file whose tiles the device keeps refusing is left to the host.
        let tolerated = REFUSALS_TOLERATED + state.residency.counts(slot).decoded_on_gpu / 256;
        !is_quicker_on_host && state.textures[slot].refusals < tolerated
    }

    /// Hands a job to a worker. One call of its source may have to decode this many bytes.
    fn run(
        &mut self,
        state: &mut State,
        pyramid: Arc<Pyramid>,
        turn: Turn,
        (job, inputs, purpose): (Job, Inputs, Purpose),
        bytes: u64,
        now: Duration,
    ) {
        if turn.place == Place::Nowhere {
            let error =
                Error::TimedOut("earlier reads, so many of which are stuck that no more start");
            return self.fail(state, turn.source, purpose, error, Attempt::Last, now);
        }
        let (id, watch) = (self.scheduler.start(turn, bytes, now), Arc::<Watch>::default());
        let has_staging = matches!(job, Job::Load(LoadJob { staging: Some(_), .. }));
        let task = Task { id, pyramid, watch: watch.clone(), inputs, job };
        let seat = match turn.place {
            Place::Core => Ok(Some(self.workers.run_on_core(task))),
            _ => self.workers.run_apart(task).map(|()| None),
        };
        let seat = match seat {
            Ok(seat) => seat,
            Err(error) => {
                self.scheduler.finish(id, None, now);
                return self.fail(state, turn.source, purpose, error, Attempt::Ordinary, now);
            }
        };
        if let Purpose::Load(load) = &purpose {
            self.pending.insert(load.id, Pending::Running(id));
        }
        self.lent += usize::from(has_staging);
        let running =
            Running { source: turn.source, watch, seat, has_staging, purpose: Some(purpose) };
        self.running.insert(id, running);
    }
}
