//! Decides which source's work runs next, and on which kind of thread. It is pure: time and costs are
//! passed in, so it can be tested in simulation.
//!
//! - **Sources share the cores fairly.** Each is charged for the processor time of its tasks, and the one
//!   that has had least goes next (start-time fair queueing). Sources within a quantum of each other go
//!   by [`Urgency`].
//! - **Waiting holds no core.** There are `workers` core threads. A source that mostly waits, for a
//!   network or a slow disk, runs on other threads. So does the decoding of a large tile.
//! - **A stall costs a bounded time.** A task that keeps a core thread too long has that thread replaced.
//!   One that goes silent is counted as stalled, and in the end it times out.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::pace::{Cost, Habit, Pace};
use crate::source::SourceId;
use crate::texture::Urgency;

/// Sources whose shares of processor time differ by less than this go by urgency.
const QUANTUM: Duration = Duration::from_millis(200);
/// Work that the host has favoured may run this far ahead of its fair share.
const HEAD_START: Duration = Duration::from_secs(1);
/// One of a source's turns in this many goes to a long job, if it has one.
const STEP_SHARE: u32 = 4;
/// Running tasks are looked at this often.
const REVIEW: Duration = Duration::from_millis(25);
/// A core thread is replaced when its task has taken this much longer than usual, or the second much
/// longer still if its source keeps answering.
const OVERDUE: Duration = Duration::from_millis(100);
const ANSWERING_GRACE: Duration = Duration::from_millis(200);
/// A task has stalled when its source has not answered for this much longer than usual.
const STALL: Duration = Duration::from_secs(1);
/// A task of a large tile is allowed these times, for each MiB, before it has stalled or timed out.
const STALL_PER_MIB: Duration = Duration::from_millis(100);
const TIMEOUT_PER_MIB: Duration = Duration::from_secs(1);
/// With this many threads stuck, each source may have only one. With the second many, only sources that
/// have been seen to answer get a thread at all.
const MANY_STUCK: usize = 256;
const MOST_STUCK: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The number of core threads.
    pub workers: usize,
    /// How many tasks of one source run at once, if it mostly waits.
    pub reads_per_waiting_source: usize,
    /// How many sources can have tasks at once.
    pub open_sources: usize,
    /// How long one call of a source may take.
    pub read_timeout: Duration,
}

/// What a source has to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offer {
    pub load: Option<Urgency>,
    /// The next step of its long jobs.
    pub step: Option<Urgency>,
    pub has_large_step: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Load,
    Step,
    LargeStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Core,
    /// On a thread of its own, since it will mostly wait.
    Waiting,
    /// On a thread of its own, since it will take long.
    Large,
    /// Too many of the source's reads are stuck, so the work must fail as timed out, without running.
    Nowhere,
}

/// What the caller has memory for.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// There is a staging buffer for a core thread to decode into.
    pub has_staging: bool,
    /// Texels that have no staging buffer are not piling up.
    pub has_heap: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub source: SourceId,
    pub work: Work,
    pub place: Place,
    /// How many tasks the source can run at once.
    pub width: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct TaskId(u64);

/// What the caller must do about a task that is taking long. Each comes at most once, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// If it has a core thread, start another, and have its own end with it.
    Replace,
    /// Let others have whatever was set aside for it.
    Stalled,
    /// Fail it. Its thread must still be reported when it ends.
    TimedOut,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Active(Place),
    /// It has lost its core thread, or its place among the large tasks.
    Replaced,
    Stalled,
    TimedOut,
}

struct Task {
    source: SourceId,
    standing: Standing,
    is_large: bool,
    mib: u32,
    /// When it began to run, and when its source last answered. `None` while it waits for a core thread.
    times: Option<(Duration, Duration)>,
}

/// The queues of sources that have work and may run more.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Computes,
    Waits,
    Unknown,
    Refused,
}

/// The smaller goes first.
type Rank = (i64, Urgency, SourceId);

#[derive(Default)]
struct Source {
    offer: Offer,
    is_serial: bool,
    is_removed: bool,
    pace: Pace,
    /// The processor time that it has been charged, on the scheduler's virtual clock.
    service: Duration,
    turns: u32,
    /// Its tasks: the short ones that are running or about to, then the others.
    active: usize,
    large: usize,
    stalled: usize,
    timed_out: usize,
    /// Its timeout has doubled this many times, since reads that had timed out did answer in the end.
    leniency: u32,
    listed: Option<(Line, Rank)>,
    is_listed_large: bool,
}

impl Source {
    /// Whether it counts against the limit of open sources. One whose reads have all stalled does not,
    /// or enough of those would keep every other source out.
    fn is_busy(&self) -> bool {
        self.active + self.large > 0
    }

    fn urgency(&self) -> Option<Urgency> {
        self.offer.load.into_iter().chain(self.offer.step).min()
    }

    fn tally(&mut self, task: &Task) -> &mut usize {
        match task.standing {
            Standing::TimedOut => &mut self.timed_out,
            Standing::Stalled => &mut self.stalled,
            _ if task.is_large => &mut self.large,
            _ => &mut self.active,
        }
    }
}

pub(crate) struct Scheduler {
    limits: Limits,
    sources: FxHashMap<SourceId, Source>,
    lines: [BTreeSet<Rank>; 4],
    /// The sources that have a large step, which take turns.
    large_line: VecDeque<SourceId>,
    tasks: FxHashMap<TaskId, Task>,
    last_task: u64,
    /// The tasks of the core threads, in order. The first `workers` are running.
    core: VecDeque<TaskId>,
    counts: Counts,
    /// The share that a source has been charged when it gets work after having none.
    virtual_time: Duration,
    /// What the first tasks of recent sources have cost, which is the guess for the next source.
    newcomers: Pace,
    next_review: Duration,
}

#[derive(Default)]
struct Counts {
    waiting: usize,
    large: usize,
    replaced: usize,
    stalled: usize,
    timed_out: usize,
    busy_sources: usize,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            sources: FxHashMap::default(),
            lines: Default::default(),
            large_line: VecDeque::new(),
            tasks: FxHashMap::default(),
            last_task: 0,
            core: VecDeque::new(),
            counts: Counts::default(),
            virtual_time: Duration::ZERO,
            newcomers: Pace::default(),
            next_review: Duration::ZERO,
        }
    }

    pub fn workers(&self) -> usize {
        self.limits.workers
    }

    /// Whether any core thread has a task.
    pub fn is_busy(&self) -> bool {
        !self.core.is_empty()
    }

    /// Whether tasks are waiting for a core thread.
    pub fn is_saturated(&self) -> bool {
        self.core.len() > self.limits.workers
    }

    /// Changes what a source has to do. One that `is_serial` runs one task at a time.
    pub fn offer(&mut self, id: SourceId, is_serial: bool, change: impl FnOnce(&mut Offer)) {
        let source = self.sources.entry(id).or_default();
        let before = source.offer;
        change(&mut source.offer);
        source.is_serial = is_serial;
        if before == Offer::default() {
            // A source cannot save up a share while it has nothing to do.
            source.service = source.service.max(self.virtual_time);
        }
        if source.offer != before {
            self.relist(id);
        }
    }

    /// Says that a source will offer nothing more. Its tasks must still be reported when they end.
    pub fn remove(&mut self, id: SourceId) {
        if let Some(source) = self.sources.get_mut(&id) {
            (source.offer, source.is_removed) = (Offer::default(), true);
            self.relist(id);
        }
    }

    /// Whose turn it is, if any can run now. The caller then [starts](Self::start) a task, or changes
    /// that source's offer.
    pub fn next(&mut self, room: Room) -> Option<Turn> {
        if let Some(turn) = self.next_large() {
            return Some(turn);
        }
        let lines = [Line::Computes, Line::Waits, Line::Unknown, Line::Refused];
        let firsts = lines.into_iter().filter_map(|line| {
            Some((*self.lines[line as usize].first()?, self.place_for(line, room)?))
        });
        let ((_, urgency, id), place) = firsts.min_by_key(|first| first.0)?;
        let source = &self.sources[&id];
        let is_steps_turn = source.turns % STEP_SHARE == STEP_SHARE - 1;
        let work = match source.offer {
            Offer { load: None, step: None, .. } => Work::LargeStep,
            Offer { step: Some(step), .. } if step == urgency || is_steps_turn => Work::Step,
            _ => Work::Load,
        };
        let width = match source.pace.habit() {
            _ if source.is_serial => 1,
            Habit::Waits => self.limits.reads_per_waiting_source,
            _ => self.limits.workers,
        };
        Some(Turn { source: id, work, place, width })
    }

    fn next_large(&mut self) -> Option<Turn> {
        // One fewer than the workers, since these run beside the core threads.
        if self.counts.large >= (self.limits.workers - 1).max(1) || !self.has_open_source() {
            return None;
        }
        loop {
            let id = *self.large_line.front()?;
            if self.sources.get(&id).is_some_and(|source| self.may_run_large(source)) {
                return Some(Turn {
                    source: id,
                    work: Work::LargeStep,
                    place: Place::Large,
                    width: 1,
                });
            }
            self.large_line.pop_front();
            self.sources.entry(id).and_modify(|source| source.is_listed_large = false);
        }
    }

    fn has_open_source(&self) -> bool {
        self.counts.busy_sources < self.limits.open_sources
    }

    /// Where the next task from a line would run, if there is room for it there.
    fn place_for(&self, line: Line, room: Room) -> Option<Place> {
        let workers = self.limits.workers;
        let waits = line == Line::Waits
            || (line == Line::Unknown && self.newcomers.habit() == Habit::Waits);
        if line == Line::Refused || (line == Line::Unknown && self.counts.stuck() >= MOST_STUCK) {
            Some(Place::Nowhere)
        } else if !self.has_open_source() {
            None
        } else if waits {
            let most = (2 * self.limits.reads_per_waiting_source).max(64);
            (room.has_heap && self.counts.waiting < most).then_some(Place::Waiting)
        } else if room.has_staging {
            // Each thread has a task in hand, so that it never waits for the next to be planned.
            (self.core.len() < 2 * workers).then_some(Place::Core)
        } else {
            // Tasks that are stuck may be holding the staging buffers.
            let stuck = self.counts.replaced + self.counts.stuck();
            (room.has_heap && self.core.len() < workers.min(stuck)).then_some(Place::Core)
        }
    }

    /// Starts the task of a turn. One call of its source may have to decode this many bytes.
    pub fn start(&mut self, turn: Turn, bytes: u64, now: Duration) -> TaskId {
        self.last_task += 1;
        let id = TaskId(self.last_task);
        let is_queued = turn.place == Place::Core && self.core.len() >= self.limits.workers;
        let task = Task {
            source: turn.source,
            standing: Standing::Active(turn.place),
            is_large: turn.place == Place::Large,
            mib: u32::try_from(bytes >> 20).unwrap_or(u32::MAX),
            times: (!is_queued).then_some((now, now)),
        };
        if self.tasks.is_empty() {
            self.next_review = now + REVIEW;
        }
        if let Some(source) = self.sources.get_mut(&turn.source) {
            source.turns = source.turns.wrapping_add(1);
            if task.is_large {
                self.large_line.pop_front();
                source.is_listed_large = false;
            } else {
                let is_favoured = source.urgency().is_some_and(Urgency::is_favoured);
                let start = source.service.saturating_sub(if is_favoured {
                    HEAD_START
                } else {
                    Duration::ZERO
                });
                self.virtual_time = self.virtual_time.max(start);
            }
        }
        self.enter(id, task);
        self.relist(turn.source);
        id
    }

    /// Says that a task has ended. It has no cost if it was cancelled before it read anything.
    pub fn finish(&mut self, id: TaskId, cost: Option<Cost>, now: Duration) {
        let Some(task) = self.leave(id, now) else { return };
        let rivals = self.lines.iter().map(BTreeSet::len).sum::<usize>() as u32 + 1;
        if let Some((source, cost)) = self.sources.get_mut(&task.source).zip(cost) {
            if task.standing == Standing::TimedOut {
                source.leniency = (source.leniency + 1).min(4);
            }
            if !task.is_large {
                if source.pace.habit() == Habit::Unknown {
                    self.newcomers.add(cost);
                }
                source.pace.add(cost);
                source.service += cost.cpu;
                // It moves even if every task is a new source's first, so that old sources get their turn.
                self.virtual_time += cost.cpu / (2 * rivals);
            }
        }
        self.relist(task.source);
    }

    /// When [`review`](Self::review) should next be called.
    pub fn next_review(&self) -> Option<Duration> {
        (self.tasks.len() > self.counts.timed_out).then_some(self.next_review)
    }

    /// Judges the tasks that are taking long. `has_progressed` says whether a task's source has answered
    /// since it was last asked that.
    pub fn review(
        &mut self,
        now: Duration,
        has_progressed: impl Fn(TaskId) -> bool,
    ) -> Vec<(TaskId, Verdict)> {
        let mut verdicts = Vec::new();
        if now < self.next_review {
            return verdicts;
        }
        self.next_review = now + REVIEW;
        let mut ids: Vec<_> = self.tasks.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            if let Some((_, heard)) = self.tasks.get_mut(&id).and_then(|task| task.times.as_mut()) {
                *heard = if has_progressed(id) { now } else { *heard };
            }
            while let Some(verdict) = self.judge(&self.tasks[&id], now) {
                self.carry_out(id, verdict, now);
                verdicts.push((id, verdict));
            }
        }
        verdicts
    }

    fn judge(&self, task: &Task, now: Duration) -> Option<Verdict> {
        let (began, heard) = task.times?;
        let (age, silence) = (now.saturating_sub(began), now.saturating_sub(heard));
        let source = self.sources.get(&task.source)?;
        let is_new = source.pace.habit() == Habit::Unknown;
        let usual = if is_new { self.newcomers.mean().cpu } else { source.pace.mean().cpu };
        let timeout = self.limits.read_timeout.saturating_add(TIMEOUT_PER_MIB * task.mib);
        let timeout = timeout.saturating_mul(1 << source.leniency);
        // More threads slow each other down, so each replacement makes the next less likely.
        let caution = (1 + self.counts.replaced / self.limits.workers).min(5) as u32;
        let stall = STALL + STALL_PER_MIB * task.mib + 4 * usual;
        match task.standing {
            Standing::TimedOut => None,
            Standing::Stalled => (silence > timeout).then_some(Verdict::TimedOut),
            Standing::Active(Place::Core) => {
                let allowed = (OVERDUE + 4 * usual) * caution;
                (silence > allowed.min(timeout) || age > allowed + ANSWERING_GRACE * caution)
                    .then_some(Verdict::Replace)
            }
            // Its decoding may be sound, so it goes on, but a few others can start beside it.
            Standing::Active(Place::Large) if age > STALL && self.counts.replaced < 4 => {
                Some(Verdict::Replace)
            }
            _ => (silence > stall.min(timeout)).then_some(Verdict::Stalled),
        }
    }

    fn carry_out(&mut self, id: TaskId, verdict: Verdict, now: Duration) {
        let Some(mut task) = self.leave(id, now) else { return };
        task.standing = match verdict {
            Verdict::Replace => Standing::Replaced,
            Verdict::Stalled => Standing::Stalled,
            Verdict::TimedOut => Standing::TimedOut,
        };
        let is_new = |source: &Source| source.pace.habit() == Habit::Unknown;
        if verdict == Verdict::Stalled
            && !task.is_large
            && self.sources.get(&task.source).is_some_and(is_new)
        {
            // The next new source may well be on the same server.
            self.newcomers.add(Cost { cpu: Duration::ZERO, wall: STALL });
        }
        let source = task.source;
        self.enter(id, task);
        self.relist(source);
    }

    fn enter(&mut self, id: TaskId, task: Task) {
        if let Some(source) = self.sources.get_mut(&task.source) {
            self.counts.busy_sources -= usize::from(source.is_busy());
            *source.tally(&task) += 1;
            self.counts.busy_sources += usize::from(source.is_busy());
        }
        match self.counts.of(task.standing) {
            Some(count) => *count += 1,
            None => self.core.push_back(id),
        }
        self.tasks.insert(id, task);
    }

    fn leave(&mut self, id: TaskId, now: Duration) -> Option<Task> {
        let task = self.tasks.remove(&id)?;
        if let Some(source) = self.sources.get_mut(&task.source) {
            self.counts.busy_sources -= usize::from(source.is_busy());
            *source.tally(&task) -= 1;
            self.counts.busy_sources += usize::from(source.is_busy());
        }
        match self.counts.of(task.standing) {
            Some(count) => *count -= 1,
            None => {
                self.core.retain(|&other| other != id);
                let promoted = self.core.get(self.limits.workers - 1);
                if let Some(next) = promoted.and_then(|next| self.tasks.get_mut(next)) {
                    next.times.get_or_insert((now, now));
                }
            }
        }
        Some(task)
    }

    /// How many of a source's tasks may be stalled or timed out before it gets no more.
    fn most_stuck(&self, source: &Source) -> usize {
        let is_crowded = self.counts.stuck() >= MANY_STUCK;
        if source.is_serial || is_crowded { 1 } else { (2 * self.limits.workers).max(16) }
    }

    fn is_jammed(&self, source: &Source) -> bool {
        source.stalled + source.timed_out >= self.most_stuck(source)
    }

    fn may_run_large(&self, source: &Source) -> bool {
        source.offer.has_large_step
            && !self.is_jammed(source)
            && !(source.is_serial && source.large > 0)
    }

    /// The line that a source belongs in, if it has work and may run more.
    fn line_for(&self, source: &Source) -> Option<Line> {
        if self.is_jammed(source) {
            let is_hopeless = source.timed_out > 0 && source.offer != Offer::default();
            return is_hopeless.then_some(Line::Refused);
        }
        let (line, most) = match source.pace.habit() {
            Habit::Computes => (Line::Computes, 2 * self.limits.workers),
            Habit::Waits => (Line::Waits, self.limits.reads_per_waiting_source),
            Habit::Unknown => (Line::Unknown, self.limits.workers),
        };
        let has_room = source.active < if source.is_serial { 1 } else { most };
        (has_room && source.urgency().is_some()).then_some(line)
    }

    /// Puts a source where it belongs in the lines, after anything about it has changed.
    fn relist(&mut self, id: SourceId) {
        let Some(source) = self.sources.get(&id) else { return };
        let urgency = source.urgency().unwrap_or(Urgency::Step);
        let head_start = if urgency.is_favoured() { HEAD_START } else { Duration::ZERO };
        let quanta = |time: Duration| (time.as_micros() / QUANTUM.as_micros()) as i64;
        let rank = (quanta(source.service) - quanta(head_start), urgency, id);
        let (listed, joins_large) =
            (self.line_for(source).map(|line| (line, rank)), self.may_run_large(source));

        let Some(source) = self.sources.get_mut(&id) else { return };
        let was_listed = std::mem::replace(&mut source.listed, listed);
        if was_listed != listed {
            was_listed.inspect(|(line, rank)| _ = self.lines[*line as usize].remove(rank));
            listed.inspect(|(line, rank)| _ = self.lines[*line as usize].insert(*rank));
        }
        if joins_large && !std::mem::replace(&mut source.is_listed_large, true) {
            self.large_line.push_back(id);
        }
        if source.is_removed && !source.is_busy() && source.stalled + source.timed_out == 0 {
            self.sources.remove(&id);
        }
    }
}

impl Counts {
    fn stuck(&self) -> usize {
        self.stalled + self.timed_out
    }

    /// The count of tasks with this standing. Those on core threads are listed instead.
    fn of(&mut self, standing: Standing) -> Option<&mut usize> {
        match standing {
            Standing::Active(Place::Core) => None,
            Standing::Active(Place::Waiting | Place::Nowhere) => Some(&mut self.waiting),
            Standing::Active(Place::Large) => Some(&mut self.large),
            Standing::Replaced => Some(&mut self.replaced),
            Standing::Stalled => Some(&mut self.stalled),
            Standing::TimedOut => Some(&mut self.timed_out),
        }
    }
}
