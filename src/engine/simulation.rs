//! The rules of progress in `docs/streaming.md`, tested on the scheduler and residency together.
//!
//! Time is virtual. Each seed makes a host and some sources, with random latency, outages, stalls and
//! damage. A failure names its seed, and replays.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::Error;
use crate::loader::{Cost, Limits, Place, Room, Scheduler, TaskId, Turn, Verdict};
use crate::residency::model::{Model, grid};
use crate::residency::{Attempt, Load, Progress, TailCost};
use crate::source::SourceId;
use crate::texture::{Hints, PageClass, Region, Slot, Tile};

const READ_TIMEOUT: Duration = Duration::from_secs(5);
const NEVER: Duration = Duration::MAX;

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

#[derive(Clone, Debug, PartialEq)]
enum Fault {
    None,
    /// Reads that start in this time fail, with an error that may pass.
    Outage(Range<Duration>),
    /// Reads that start in this time answer only at its end.
    Stall(Range<Duration>),
    Damage(Tile),
}

#[derive(Debug)]
struct Source {
    /// What each load waits for, and what each of its tiles takes of a core.
    latency: Duration,
    cpu: Duration,
    fault: Fault,
    /// What the host looks at, in a frame of its own, once in so many redraws.
    view: Vec<Tile>,
    every: u32,
}

impl Source {
    fn random(rng: &mut Rng, slot: u32) -> Self {
        let level = rng.u32(..3);
        let view = grid(slot, level, Region::new(0, 0, rng.u32(1..7), rng.u32(1..7)));
        let start = ms(rng.u64(..200)) * rng.u32(..2);
        let span = start..start + ms(rng.u64(100..20_000));
        let fault = match rng.u32(..10) {
            0 | 1 => Fault::Outage(span),
            2 | 3 => Fault::Stall(span),
            4 => Fault::Stall(start..NEVER),
            5 => Fault::Damage(view[rng.usize(..view.len())]),
            _ => Fault::None,
        };
        Self {
            latency: if rng.bool() { Duration::ZERO } else { ms(rng.u64(5..800)) },
            cpu: Duration::from_micros(rng.u64(20..3000)),
            fault,
            view,
            every: if rng.u32(..4) == 0 { rng.u32(2..30) } else { 1 },
        }
    }

    /// When it works for good, if it ever does.
    fn healthy_from(&self) -> Duration {
        match &self.fault {
            Fault::Outage(span) | Fault::Stall(span) => span.end,
            Fault::None | Fault::Damage(_) => Duration::ZERO,
        }
    }

    /// When a load that starts now ends, and how.
    fn answer(&self, load: &Load, now: Duration) -> (Duration, Option<Error>) {
        let usual = self.latency + self.cpu * load.tiles.len() as u32;
        match &self.fault {
            Fault::Outage(span) if span.contains(&now) => {
                (now + self.latency, Some(Error::transient("503")))
            }
            Fault::Stall(span) if span.contains(&now) => (span.end.saturating_add(usual), None),
            Fault::Damage(tile) if load.tiles.contains(tile) => {
                (now + usual, Some(Error::other("bad checksum")))
            }
            _ => (now + usual, None),
        }
    }
}

struct Task {
    load: Load,
    /// When it began and when it will end, once it has a thread.
    times: Option<Range<Duration>>,
    error: Option<Error>,
    has_timed_out: bool,
}

/// The engine's loop, with workers and a device that only keep time.
struct Simulation {
    model: Model,
    scheduler: Scheduler,
    workers: usize,
    sources: Vec<Source>,
    tasks: BTreeMap<TaskId, Task>,
    core_queue: VecDeque<TaskId>,
    /// Loads that are waiting for pages.
    decoded: Vec<Load>,
    /// How often each tile has been read, and how often that was in vain although it worked.
    reads: HashMap<Tile, u32>,
    wasted: HashMap<Tile, u32>,
}

impl Simulation {
    fn new(sources: Vec<Source>, workers: usize, blocks: u32) -> Self {
        let mut model = Model::new(blocks, 1, Hints::empty());
        for slot in 0..sources.len() as u32 {
            model.add(slot, Hints::empty(), PageClass::default(), TailCost::Read);
        }
        let scheduler = Scheduler::new(Limits {
            workers,
            reads_per_waiting_source: workers.max(4),
            open_sources: 127,
            read_timeout: READ_TIMEOUT,
        });
        let (tasks, core_queue, decoded, reads, wasted) = Default::default();
        Self { model, scheduler, workers, sources, tasks, core_queue, decoded, reads, wasted }
    }

    /// Runs the engine until this time.
    fn run_until(&mut self, end: Duration) {
        loop {
            while self.step() {}
            let ends = self.tasks.values().filter_map(|task| Some(task.times.as_ref()?.end));
            let due = ends.chain(self.scheduler.next_review()).chain(self.model.core.next_retry());
            let next = due.min().unwrap_or(NEVER).max(self.model.now);
            self.model.now = next.min(end);
            if next > end {
                return;
            }
        }
    }

    /// Does all that is due. Returns whether there was anything.
    fn step(&mut self) -> bool {
        let model = &mut self.model;
        let has_events = model.end_frame() | model.open(false) | model.reclaim();
        has_events
            | self.collect()
            | self.review()
            | self.dispatch()
            | self.fill()
            | self.model.apply()
    }

    fn collect(&mut self) -> bool {
        let now = self.model.now;
        let has_ended =
            |_: &TaskId, task: &mut Task| task.times.as_ref().is_some_and(|t| t.end <= now);
        let ended: Vec<_> = self.tasks.extract_if(.., has_ended).collect();
        for (id, Task { load, times, error, has_timed_out }) in &ended {
            let cpu = self.sources[load.slot().index()].cpu * load.tiles.len() as u32;
            let cost = times.as_ref().map(|times| Cost { cpu, wall: times.end - times.start });
            self.scheduler.finish(*id, cost, now);
            self.core_queue.retain(|other| other != id);
            match error {
                _ if *has_timed_out => {}
                Some(error) => {
                    _ = self.model.core.load_failed(load.id, error, Attempt::Ordinary, now)
                }
                None if self.model.core.resume(load.id) => self.decoded.push(load.clone()),
                None => load.tiles.iter().for_each(|&t| *self.wasted.entry(t).or_default() += 1),
            }
        }
        !ended.is_empty()
    }

    fn review(&mut self) -> bool {
        let verdicts = self.scheduler.review(self.model.now, |_| false);
        for (id, verdict) in &verdicts {
            let task = self.tasks.get_mut(id).unwrap();
            let load = task.load.id;
            match verdict {
                Verdict::Replace => self.core_queue.retain(|other| other != id),
                Verdict::Stalled => self.model.core.note_stall(load),
                Verdict::TimedOut => {
                    task.has_timed_out = true;
                    let Model { core, now, .. } = &mut self.model;
                    core.load_failed(load, &Error::TimedOut("a read"), Attempt::Last, *now);
                }
            }
        }
        !verdicts.is_empty()
    }

    fn dispatch(&mut self) -> bool {
        let (now, mut any) = (self.model.now, false);
        self.model.core.advance(now);
        loop {
            while let Some((slot, urgency)) = self.model.core.next_changed(now) {
                self.scheduler.offer(SourceId(slot.0.into()), false, |offer| offer.load = urgency);
            }
            let Some(turn) = self.scheduler.next(Room { has_staging: true, has_heap: true }) else {
                break;
            };
            any = true;
            self.start(turn);
        }
        for id in self.core_queue.iter().take(self.workers).copied().collect::<Vec<_>>() {
            self.give_thread(id);
        }
        any
    }

    fn start(&mut self, turn: Turn) {
        let Model { core, now, .. } = &mut self.model;
        let Some(load) = core.start_load(Slot(turn.source.0 as u32), turn.width, *now) else {
            return;
        };
        if turn.place == Place::Nowhere {
            core.load_failed(load.id, &Error::TimedOut("a read"), Attempt::Last, *now);
            return;
        }
        let id = self.scheduler.start(turn, 0, *now);
        self.tasks.insert(id, Task { load, times: None, error: None, has_timed_out: false });
        if turn.place == Place::Core { self.core_queue.push_back(id) } else { self.give_thread(id) }
    }

    fn give_thread(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.times.is_none()) else {
            return;
        };
        let (end, error) =
            self.sources[task.load.slot().index()].answer(&task.load, self.model.now);
        (task.times, task.error) = (Some(self.model.now..end), error);
        task.load.tiles.iter().for_each(|&tile| *self.reads.entry(tile).or_default() += 1);
    }

    fn fill(&mut self) -> bool {
        self.model.apply();
        self.decoded.retain(|load| self.model.core.pages_for(load.id).is_some());
        let Some(index) = self.decoded.iter().position(|load| self.model.can_place(load)) else {
            return false;
        };
        let load = self.decoded.remove(index);
        assert!(self.model.place(&load));
        self.model.fill(&load, None);
        true
    }

    /// Draws one frame, and lets some time pass. Returns the tiles that it missed.
    fn draw(&mut self, view: &[Tile], interval: Duration) -> Vec<Tile> {
        let missed = view.iter().copied().filter(|&tile| !self.model.has(tile)).collect();
        self.model.begin(view, self.model.core.period());
        self.run_until(self.model.now + interval);
        missed
    }
}

/// Redraws until each view that can be exact is, and checks the rules on the way.
fn check_history(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let sources: Vec<_> = (0..rng.u32(1..10)).map(|slot| Source::random(rng, slot)).collect();
    let interval = ms([2, 16, 100][rng.usize(..3)]);
    let round = interval * sources.len() as u32;
    // Half of the histories have hardly more room than their views and those views' ancestors take.
    let tiles = sources.iter().map(|source| 3 * source.view.len() as u32 / 2 + 6).sum::<u32>();
    let blocks = if rng.bool() { 64 } else { tiles.div_ceil(32) };
    let mut sim = Simulation::new(sources, rng.usize(1..9), blocks);
    let mut waiting: Vec<_> = (0..sim.sources.len()).collect();

    for redraw in 0.. {
        for index in 0..sim.sources.len() {
            let source = &sim.sources[index];
            let view = if redraw % source.every == 0 { source.view.clone() } else { Vec::new() };
            let missed = sim.draw(&view, interval);
            let (source, now) = (&sim.sources[index], sim.model.now);
            if sim.model.core.progress() == Progress::Done {
                let absent = view.iter().find(|&&tile| !sim.model.has(tile));
                assert_eq!(absent, None, "seed {seed}: rule 5, done at {now:?}");
            }
            if view.is_empty() {
                continue;
            }
            if missed.iter().all(|&tile| source.fault == Fault::Damage(tile)) {
                waiting.retain(|&other| other != index);
            } else {
                let (deadline, count) = (deadline(&sim, source, round), missed.len());
                assert!(now <= deadline, "seed {seed}: {count} missing at {now:?} of {source:?}");
            }
        }
        if waiting.iter().all(|&index| sim.sources[index].healthy_from() == NEVER) {
            break;
        }
    }
    for (tile, &wasted) in &sim.wasted {
        assert!(wasted <= 2, "seed {seed}: rule 2, {tile:?} was read in vain {wasted} times");
    }
    for source in &sim.sources {
        check_retries(&sim, source, seed);
    }
}

/// Rules 1, 3 and 4: when a view must be exact. Other sources' faults and latencies are no part of it.
fn deadline(sim: &Simulation, source: &Source, round: Duration) -> Duration {
    let all_decoding: Duration = sim.sources.iter().map(|s| s.cpu * 2 * s.view.len() as u32).sum();
    // Each other source may hold the core threads once, before it is known to wait.
    let first_contact = ms(300) * sim.sources.len() as u32;
    let own = source.latency * (8 + source.view.len() as u32 / 2) + 4 * round * source.every;
    let probing = if source.healthy_from().is_zero() { Duration::ZERO } else { ms(8000) };
    source.healthy_from().saturating_add(all_decoding + first_contact + own + probing)
}

/// Rule 4: damage is read three times, and a source that is down is not flooded.
fn check_retries(sim: &Simulation, source: &Source, seed: u64) {
    let reads = |tile| sim.reads.get(tile).copied().unwrap_or(0);
    match &source.fault {
        Fault::Damage(tile) if source.every == 1 => {
            assert!(reads(tile) <= 3, "seed {seed}: damage was read {} times", reads(tile));
        }
        Fault::Outage(span) if source.every == 1 => {
            let most = source.view.iter().map(reads).max().unwrap_or(0);
            let allowed = 9 + (span.end - span.start).as_secs() as u32 / 4;
            assert!(most <= allowed, "seed {seed}: a tile was read {most} times in {span:?}");
        }
        _ => {}
    }
}

#[test]
fn what_is_asked_for_steadily_arrives_whatever_the_other_sources_do() {
    let seeds = std::env::var("MIPTAIL_HISTORIES").map_or(1000, |count| count.parse().unwrap());
    (0..seeds).for_each(check_history);
}

#[test]
fn a_camera_that_never_rests_does_not_starve_the_tiles_that_it_keeps_in_view() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let latency = ms(rng.u64(20..400));
        let source = Source { latency, fault: Fault::None, ..Source::random(rng, 0) };
        let mut sim = Simulation::new(vec![source], rng.usize(1..5), 8);
        let kept = grid(0, 0, Region::new(0, 30, 8, 2));
        let has_loaded = (0..2000).any(|_| {
            // The passing tiles are coarser, and so go first.
            let passing = grid(0, 1, Region::new(rng.u32(..12), rng.u32(..10), 4, 4));
            let missed = sim.draw(&[passing, kept.clone()].concat(), ms(16));
            missed.iter().all(|tile| tile.level() == 1)
        });
        assert!(has_loaded, "seed {seed}");
    }
}

#[test]
fn sources_that_both_have_a_backlog_share_the_cores_evenly() {
    let source = |slot, cpu| Source {
        latency: Duration::ZERO,
        cpu: ms(cpu),
        fault: Fault::None,
        view: grid(slot, 0, Region::new(0, 0, 32, 32)),
        every: 1,
    };
    let mut sim = Simulation::new(vec![source(0, 40), source(1, 8)], 2, 128);
    let view = [sim.sources[0].view.clone(), sim.sources[1].view.clone()].concat();
    (0..60).for_each(|_| drop(sim.draw(&view, ms(100))));
    let spent = [0, 1]
        .map(|slot| sim.sources[slot].cpu * sim.model.core.counts(Slot(slot as u32)).loads as u32);
    assert!(spent[0] < 2 * spent[1] && spent[1] < 2 * spent[0], "{spent:?}");
}

#[test]
fn a_call_on_one_texture_gives_the_scheduler_no_other_to_look_at() {
    let rng = &mut Rng::with_seed(0);
    let stalled = |slot| Source { fault: Fault::Stall(ms(0)..NEVER), ..Source::random(rng, slot) };
    let mut sim = Simulation::new((0..90).map(stalled).collect(), 4, 256);
    let all: Vec<_> = sim.sources.iter().flat_map(|source| source.view.clone()).collect();
    sim.draw(&all, ms(10));
    let (Model { core, now, .. }, slot) = (&mut sim.model, Slot(7));
    core.request(&core.with_tails(slot, sim.sources[7].view.iter().copied()), *now);
    core.invalidate(slot, Region::new(0, 0, 4096, 4096));
    core.retry_failed(slot);
    core.remove(Slot(8));
    core.advance(*now);
    let changed: Vec<_> = std::iter::from_fn(|| core.next_changed(*now)).collect();
    assert!(matches!(changed[..], [(Slot(7), _)]), "{} textures", changed.len());
}
