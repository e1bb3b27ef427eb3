//! Residency against a model of a device, under random events. A failure names its seed.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::model::{ARRAY_BYTES, Model, TAIL_LEVEL, grid, tail, tile};
use super::*;
use crate::Error;
use crate::texture::{Extent, Hints, Region, Urgency};

/// The model, with four workers that take the most urgent loads.
struct World {
    model: Model,
    hints: Vec<Hints>,
    classes: u32,
    offers: BTreeMap<Slot, Urgency>,
    loading: Vec<Load>,
    filling: VecDeque<Load>,
    attempts: HashMap<Tile, u32>,
    order: Vec<Tile>,
}

impl World {
    fn new(blocks: u32, textures: u32) -> Self {
        let hints = vec![Hints::empty(); textures as usize];
        Self::of(Model::new(blocks, 1, Hints::empty()), hints, 1)
    }

    fn of(model: Model, hints: Vec<Hints>, classes: u32) -> Self {
        let (offers, loading, filling, attempts, order) = Default::default();
        let mut world = Self { model, hints, classes, offers, loading, filling, attempts, order };
        (0..world.hints.len() as u32).for_each(|slot| world.add(slot));
        world
    }

    fn add(&mut self, slot: u32) {
        let tail_cost = if slot == 4 { TailCost::HugePass } else { TailCost::Read };
        self.offers.remove(&Slot(slot));
        self.model.add(
            slot,
            self.hints[slot as usize],
            PageClass((slot % self.classes) as u8),
            tail_cost,
        );
    }

    fn is_over_budget(&self) -> bool {
        self.model.core.shortage().is_some()
    }

    fn apply(&mut self) -> bool {
        let had_changes = self.model.apply();
        let cancelled = std::mem::take(&mut self.model.cancelled);
        self.loading.retain(|load| !cancelled.contains(&load.id));
        had_changes
    }

    /// One of the things that can happen next. Returns whether it could.
    fn step(&mut self, choice: u32, fails: impl Fn(Tile) -> bool) -> bool {
        self.model.now += Duration::from_millis(20);
        let happened = match choice {
            0 => self.model.end_frame(),
            1 => self.model.open(false),
            2 => self.loading.len() < 4 && self.start_load(),
            3 => self.finish_load(fails),
            4 => self.filling.pop_front().map(|load| self.model.fill(&load, None)).is_some(),
            _ => self.model.reclaim(),
        };
        self.apply() || happened
    }

    fn start_load(&mut self) -> bool {
        let Model { core, now, .. } = &mut self.model;
        core.advance(*now);
        let load = loop {
            while let Some((slot, urgency)) = core.next_changed(*now) {
                self.offers.remove(&slot);
                self.offers.extend(urgency.map(|urgency| (slot, urgency)));
            }
            let Some((&slot, _)) = self.offers.iter().min_by_key(|offer| offer.1) else {
                core.give_back_slabs();
                return false;
            };
            if let Some(load) = core.start_load(slot, 2, *now) {
                break load;
            }
        };
        self.apply();
        self.model.check_start(&load);
        for tile in &load.tiles {
            assert!(
                self.loading.iter().all(|other| !other.tiles.contains(tile)),
                "loaded twice at once"
            );
            *self.attempts.entry(*tile).or_default() += 1;
        }
        self.order.extend(&load.tiles);
        self.loading.push(load);
        true
    }

    fn finish_load(&mut self, fails: impl Fn(Tile) -> bool) -> bool {
        let Model { core, now, .. } = &mut self.model;
        let Some(load) = self.loading.first() else { return false };
        if load.tiles.iter().any(|&tile| fails(tile)) {
            let error = if load.tiles[0].column() % 2 == 0 {
                Error::other("bad")
            } else {
                Error::transient("busy")
            };
            core.load_failed(self.loading.remove(0).id, &error, Attempt::Ordinary, *now);
        } else if core.resume(load.id) {
            if !self.model.can_place(load) {
                self.loading.rotate_left(1);
                return false;
            }
            let load = self.loading.remove(0);
            self.filling.extend(self.model.place(&load).then_some(load));
        }
        true
    }

    fn settle_with(&mut self, fails: impl Fn(Tile) -> bool) -> Progress {
        for _ in 0..100_000 {
            let happened = (0..6).filter(|&choice| self.step(choice, &fails)).count();
            if happened == 0
                && self.loading.is_empty()
                && self.model.core.progress() != Progress::Busy
            {
                return self.model.core.progress();
            }
        }
        panic!("never settled");
    }

    /// Draws a view, loading all that it can after each frame. Returns what the last one missed.
    fn view(&mut self, tiles: &[Tile], frames: u32) -> usize {
        let draw = |_| {
            let missed = self.model.begin(tiles, 1);
            self.settle_with(|_| false);
            missed
        };
        (0..frames).map(draw).fold(0, |_, missed| missed)
    }
}

/// A host that does anything at any time.
struct Host {
    world: World,
    rng: Rng,
    pins: Vec<(Slot, Wanted)>,
    tickets: Vec<(TicketId, Vec<Tile>)>,
}

impl Host {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut hints = || {
            let mut sets =
                std::iter::repeat_with(|| Hints::from_bits_truncate(rng.u32(..) & rng.u32(..)));
            sets.find(|hints| hints.validate().is_ok())
                .filter(|_| seed % 2 == 1)
                .unwrap_or_default()
        };
        // Memory cannot be taken up front for pages that have classes.
        let (classes, own) =
            if seed % 3 == 2 { (3, hints() - Hints::POOLED_ALLOCATION) } else { (1, hints()) };
        let few_slabs = (seed % 6 > 3 && !own.contains(Hints::POOLED_ALLOCATION))
            .then_some(crate::texture::FewSlabs { count: 6, most_blocks: 3 });
        let mut model = Model::with_slabs(3, 4, few_slabs, own);
        model.shares = seed % 5 < 2;
        let world = World::of(model, (0..5).map(|_| hints()).collect(), classes);
        Self { world, rng, pins: Vec::new(), tickets: Vec::new() }
    }

    fn act(&mut self) {
        let Self { world, rng, pins, tickets } = self;
        let (slot, level) = (Slot(rng.u32(..5)), rng.u32(..=TAIL_LEVEL));
        let (x, y, side) = (rng.u32(..32 >> level), rng.u32(..32 >> level), 32 >> level);
        let region = Region::new(x, y, rng.u32(1..9), rng.u32(1..5))
            .intersect(Extent::new(side, side).into());
        let Model { core, now, slabs_left, .. } = &mut world.model;
        let layout = core.layout(slot).unwrap();
        let tiles: Vec<_> =
            grid(slot.0, level, region).into_iter().map(|tile| layout.canonical(tile)).collect();
        let wanted = core.with_tails(slot, tiles.iter().copied());
        let fits = core.pages_to_pin(&wanted) + u64::from(core.pinned_pages()) <= 24;
        match rng.u32(..120) {
            0..12 => drop(world.model.begin(&tiles, [1, 16][rng.usize(..2)])),
            12 if fits => core.request(&wanted, *now),
            13 if fits && layout.tail.is_some() => {
                core.pin(&wanted, *now);
                pins.push((slot, wanted));
            }
            14 => pins.pop().into_iter().for_each(|(_, wanted)| core.unpin(&wanted)),
            15 => core.invalidate(slot, Region::new(x * 128, y * 128, 100, 100)),
            16 => {
                let blocks = if rng.u32(..4) == 0 { rng.u32(16..40) } else { rng.u32(1..5) };
                core.resize(blocks, [30, 1000][rng.usize(..2)]);
                core.limit_sharing([32, 200][rng.usize(..2)]);
            }
            17 => {
                core.remove(slot);
                world.apply();
                pins.retain(|pin| pin.0 != slot);
                world.add(slot.0);
            }
            18 if fits => tickets.push((core.request_with_ticket(&wanted, *now), tiles)),
            19 => tickets.pop().into_iter().for_each(|(id, _)| core.close_ticket(id, rng.bool())),
            20 => core.set_offline(rng.u32(..3) == 0),
            21 if rng.u32(..4) == 0 => core.drop_misses(),
            22 => core.retry_failed(slot),
            23 => world.loading.last().into_iter().for_each(|load| core.note_stall(load.id)),
            24 => drop(world.model.open(true)),
            25 if core.committed_blocks() > 2 => *slabs_left = [0, u32::MAX][rng.usize(..2)],
            26 => drop(
                world
                    .filling
                    .pop_front()
                    .map(|load| core.fill_failed(&load, &Error::other("bad"), *now)),
            ),
            28 => world.filling.pop_front().iter().for_each(|load| core.leave_to_host(load)),
            27 => {
                let load = world.filling.pop_front_if(|load| load.tiles[0].is_tail());
                load.inspect(|load| world.model.fill(load, Some(&Error::other("a hole"))));
            }
            _ => {
                let pinned: Vec<_> = pins
                    .iter()
                    .flat_map(|pin| pin.1.tiles())
                    .filter(|&t| world.model.has(t))
                    .collect();
                let fails = rng.u32(..10) == 0;
                world.step(rng.u32(..6), |_| fails);
                let may_move = world.classes > 1 && world.model.core.pool.few_slabs().is_some();
                assert!(
                    may_move || pinned.into_iter().all(|tile| world.model.has(tile)),
                    "a pin was evicted"
                );
            }
        }
        world.apply();
    }
}

#[test]
fn random_events_keep_every_invariant_and_leak_nothing() {
    for seed in 0..600 {
        println!("seed {seed}");
        let mut host = Host::new(seed);
        (0..1500).for_each(|_| host.act());
        let Host { mut world, pins, tickets, .. } = host;

        // With room and no more faults, all that the host is waiting for arrives.
        world.model.slabs_left = u32::MAX;
        world.model.core.resize(400, 1000);
        (0..5).for_each(|slot| world.model.core.retry_failed(Slot(slot)));
        world.apply();
        world.view(&[], 2);
        for tile in pins.iter().flat_map(|pin| pin.1.tiles()) {
            assert!(world.model.has(tile), "{tile:?} is pinned but absent");
        }
        for (id, tiles) in tickets {
            let progress = world.model.core.ticket_progress(id);
            assert!(
                matches!(progress, TicketProgress::Done | TicketProgress::Void),
                "{progress:?}: {tiles:?}"
            );
        }

        (0..5).for_each(|slot| world.model.core.remove(Slot(slot)));
        world.offers.clear();
        world.apply();
        assert_eq!((world.view(&[], 1), world.model.core.progress()), (0, Progress::Done));
        let core = &world.model.core;
        assert!(world.model.is_empty() && core.mapped.is_empty() && core.needed.is_empty());
        assert_eq!(
            [core.pool.promised(), core.pinned_pages(), core.totals().resident_bytes() as u32],
            [0; 3]
        );
        assert_eq!((core.pool.spare(), core.array_bytes()), (core.capacity(), 0));
    }
}

#[test]
fn classes_of_page_take_memory_from_each_other_as_views_change() {
    let mut world = World::of(Model::new(4, 1, Hints::empty()), vec![Hints::empty(); 3], 3);
    for slot in [0, 1, 2, 0, 2] {
        assert_eq!(world.view(&grid(slot, 0, Region::new(0, 0, 10, 6)), 4), 0, "texture {slot}");
    }
    // All three at once do not fit, and settle with each having its tail.
    let all: Vec<_> = (0..3).flat_map(|slot| grid(slot, 0, Region::new(0, 0, 10, 6))).collect();
    world.view(&all, 20);
    let loads = world.model.core.totals().loads;
    assert!(world.view(&all, 10) > 0 && (0..3).all(|slot| world.model.has(tail(slot))));
    assert_eq!(world.model.core.totals().loads, loads);
}

#[test]
fn views_in_turn_that_do_not_fit_settle_together_and_one_alone_becomes_exact_again() {
    for count in [2, 3, 5, 16] {
        let mut world = World::new(4, 1);
        let height = 16 / count.min(8);
        let views: Vec<_> = (0..count)
            .map(|i| grid(0, 0, Region::new(i / 8 * 16, i % 8 * height, 12, height)))
            .collect();
        let mut redraw = |times| {
            (0..times).flat_map(|_| &views).for_each(|view| _ = world.view(view, 1));
            (world.model.core.totals().loads, world.is_over_budget())
        };
        let ((settled, _), (later, is_over)) = (redraw(20), redraw(20));
        assert!(settled == later && is_over, "{count} views: {settled} loads, then {later}");
        assert_eq!(world.view(&views[0], 12), 0, "{count} views");
        assert!(!world.is_over_budget());
    }
}

#[test]
fn a_camera_that_sweeps_to_and_fro_is_not_taken_for_several_views() {
    let mut world = World::new(2, 1);
    for x in (0..6).flat_map(|_| (0..20).chain((0..20).rev())) {
        let view = grid(0, 0, Region::new(x, 0, 6, 6));
        world.view(&view, 1);
        assert!(view.iter().all(|&tile| world.model.has(tile)), "at {x}");
    }
}

#[test]
fn failed_tiles_take_bounded_memory() {
    let mut world = World::new(64, 80);
    for slot in 0..80 {
        let tiles = grid(slot, 0, Region::new(0, 0, 32, 32));
        let wanted = world.model.core.with_tails(Slot(slot), tiles.into_iter());
        world.model.core.request(&wanted, Duration::ZERO);
        world.start_load();
        world.model.open(true);
        assert_eq!(world.settle_with(|_| false), Progress::Failed);
    }
    assert_eq!(world.model.core.entries.count(Tally::Failed), 1 << 16);
}

#[test]
fn any_view_over_the_budget_settles_and_a_view_that_fits_becomes_exact() {
    for seed in 0..30 {
        println!("seed {seed}");
        let (rng, mut world) = (&mut Rng::with_seed(seed), World::new(4, 2));
        let mut random = |count| {
            (0..count)
                .map(|_| tile(rng.u32(..2), 0, rng.u32(..32), rng.u32(..32)))
                .collect::<Vec<_>>()
        };
        let large = if seed % 2 == 0 { random(512) } else { grid(0, 0, Region::new(0, 0, 32, 16)) };
        world.view(&large, 40);
        let settled = world.model.core.totals();
        assert!(world.view(&large, 20) > 0 && world.is_over_budget());
        assert_eq!(world.model.core.totals().loads, settled.loads, "still thrashing");
        assert!(settled.reloads < 128, "{} reloads", settled.reloads);

        assert_eq!(world.view(&random(110), 20), 0);
        assert!(!world.is_over_budget());
    }
}

#[test]
fn a_view_over_the_budget_blurs_evenly() {
    let mut world = World::new(4, 1);
    world.view(&grid(0, 0, Region::new(0, 0, 20, 20)), 10);
    assert!(grid(0, 1, Region::new(0, 0, 10, 10)).iter().all(|tile| world.model.has(*tile)));
}

#[test]
fn small_changes_to_a_view_over_the_budget_leave_no_patch_far_coarser_than_the_rest() {
    let above = |t: &Tile, up: u32| tile(0, t.level() + up, t.column() >> up, t.row() >> up);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let mut world = World::new(rng.u32(1..4), 1);
        let mut sides = [(); 4].map(|()| rng.u32(6..14));
        for _ in 0..12 {
            sides[rng.usize(..4)] = rng.u32(6..14);
            let fine = grid(0, 0, Region::new(sides[0], sides[1], sides[2], sides[3]));
            let levels = 0..rng.u32(1..3);
            let view: Vec<_> =
                levels.flat_map(|up| fine.iter().map(move |tile| above(tile, up))).collect();
            world.view(&view, 16);
            let loads = world.model.core.totals().loads;
            world.view(&view, 2);
            assert_eq!(world.model.core.totals().loads, loads, "seed {seed} still thrashes");
            let shown = fine.iter().map(|tile| {
                (0..TAIL_LEVEL).take_while(|&up| !world.model.has(above(tile, up))).count()
            });
            assert!(shown.clone().max() <= shown.min().map(|finest| finest + 2), "seed {seed}");
        }
    }
}

#[test]
fn one_frame_of_a_view_that_outgrows_a_full_pool_is_enough_to_load_stand_ins() {
    let (mut world, view) = (World::new(1, 1), grid(0, 0, Region::new(0, 0, 8, 6)));
    // With the tail, these take every page.
    assert_eq!(world.view(&view[..31], 2), 0);
    let loads = world.model.core.totals().loads;
    world.view(&view, 1);
    // Otherwise nothing would wake a host that sleeps until tiles land.
    assert!(world.model.core.totals().loads > loads);
}

#[test]
fn the_tail_loads_first_then_coarse_tiles_and_no_ancestor_is_obliged() {
    let mut world = World::new(4, 1);
    let asked = [tile(0, 0, 9, 9), tile(0, 2, 0, 0), tile(0, 1, 15, 15)];
    assert_eq!(world.view(&asked, 2), 0);
    assert_eq!(world.order, [tail(0), asked[1], asked[2], asked[0]]);
}

#[test]
fn the_least_recently_used_tile_goes_first() {
    let mut world = World::new(1, 1);
    let row = |y, width| grid(0, 0, Region::new(0, y, width, 1));
    for tiles in [row(0, 10), row(1, 10), row(2, 11), row(0, 10), row(3, 10)] {
        assert_eq!(world.view(&tiles, 2), 0);
    }
    let rows: HashSet<_> = world
        .model
        .published
        .keys()
        .filter(|tile| !tile.is_tail())
        .map(|tile| tile.row())
        .collect();
    assert_eq!(rows, HashSet::from([0, 2, 3]));
}

#[test]
fn a_tail_outlasts_its_tiles_until_its_texture_is_long_idle() {
    let mut world = World::new(1, 2);
    world.view(&[tile(0, 0, 0, 0)], 2);
    let mut is_kept = Vec::new();
    for step in 0..64 {
        world.view(&grid(1, 0, Region::new(0, step % 32, 20, 1)), 2);
        is_kept.push(world.model.has(tail(0)));
    }
    assert!(is_kept[20] && !is_kept[63] && !world.model.has(tile(0, 0, 0, 0)));
    assert_eq!(world.model.core.array_bytes(), ARRAY_BYTES, "its array goes with it");
}

#[test]
fn feedback_from_before_a_slot_was_reused_is_dropped() {
    let mut world = World::new(1, 1);
    world.model.begin(&[tile(0, 0, 3, 3)], 1);
    world.model.core.remove(Slot(0));
    world.add(0);
    assert_eq!(world.settle_with(|_| false), Progress::Done);
    assert!(world.order.is_empty());
}

#[test]
fn a_bad_tile_is_tried_three_times_and_takes_no_neighbour_with_it() {
    let mut world = World::new(1, 1);
    let row = grid(0, 0, Region::new(0, 0, 8, 1));
    for _ in 0..50 {
        world.model.begin(&row, 1);
        assert_eq!(world.settle_with(|tile| tile == row[2]), Progress::Failed);
    }
    assert_eq!((world.attempts[&row[2]], world.model.begin(&row, 1)), (3, 1));
}

#[test]
fn a_hidden_lot_becomes_a_page_when_an_old_kernel_asks_for_its_tail() {
    let mut model = Model::new(1, 1, Hints::empty());
    model.core.hide_lots(true);
    (model.shares, model.tail_column) = (true, 1);
    let mut world = World::of(model, vec![Hints::empty()], 1);
    let state = |World { model, .. }: &World| {
        (model.has(tail(0)), model.has(tail(0).plus(1)), model.core.totals().resident_bytes())
    };
    world.view(&[tail(0)], 2);
    assert_eq!(state(&world), (false, true, 16 << 10));
    world.model.tail_column = 0;
    world.view(&[tail(0)], 2);
    assert_eq!(state(&world), (true, true, 64 << 10));
    world.model.core.remove(Slot(0));
    world.settle_with(|_| false);
    assert!(world.model.is_empty());
}
