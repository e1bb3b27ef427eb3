//! The core against a model of a device, under random events. A failure names its seed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::texture::{Extent, Feedback, Format, FrameIndex, Report, TextureDesc};

const TAIL_LEVEL: u32 = 4;
const ARRAY_BYTES: u64 = 10;

/// Does what a streamer and a device would, as late as it likes, and checks each step.
#[derive(Default)]
struct World {
    core: Residency,
    slab_blocks: u32,
    hints: Vec<Hints>,
    slabs: HashMap<usize, u32>,
    now: Duration,
    published: HashSet<Tile>,
    owners: HashMap<Page, Tile>,
    filled: HashSet<Tile>,
    loading: Vec<Load>,
    filling: VecDeque<Load>,
    retiring: VecDeque<(u64, Change)>,
    /// Frames in flight, with what they report.
    frames: VecDeque<Feedback>,
    begun: u64,
    attempts: HashMap<Tile, u32>,
    order: Vec<Tile>,
}

fn tile(slot: u32, level: u32, x: u32, y: u32) -> Tile {
    Tile::new(Slot(slot), level, x, y)
}

fn tail(slot: u32) -> Tile {
    tile(slot, Tile::TAIL, 0, 0)
}

fn grid(slot: u32, level: u32, region: Region) -> Vec<Tile> {
    region.positions().map(|[x, y, _]| tile(slot, level, x, y)).collect()
}

impl World {
    fn new(blocks: u32, textures: u32) -> Self {
        Self::hinted(blocks, 1, Hints::empty(), &vec![Hints::empty(); textures as usize])
    }

    fn hinted(blocks: u32, slab_blocks: u32, hints: Hints, textures: &[Hints]) -> Self {
        let core = Residency::new(slab_blocks, hints);
        let mut world = Self { core, slab_blocks, hints: textures.into(), ..Self::default() };
        world.core.resize(blocks, 1000);
        (0..textures.len() as u32).for_each(|slot| world.add(slot));
        world
    }

    fn add(&mut self, slot: u32) {
        let desc = TextureDesc::new(4096, 4096, Format::RGBA8);
        let layout = Layout::new(desc, Extent::new(128, 128)).unwrap();
        let grain =
            Grain { column_bits: slot as u8 % 2, row_bits: slot as u8 % 2, is_slow: slot % 3 == 2 };
        self.core.add(Slot(slot), layout, self.hints[slot as usize], vec![grain; 13], ARRAY_BYTES);
    }

    fn make_slabs(&mut self) {
        for Slab { index, blocks, .. } in self.core.take_slabs() {
            assert_eq!(self.slabs.insert(index, blocks), None);
        }
        assert_eq!(self.slabs.values().sum::<u32>(), self.core.committed_blocks());
    }

    fn apply(&mut self) {
        for change in self.core.take_changes() {
            match change {
                Change::Publish(tile, page) => {
                    assert_eq!(self.owners.get(&page), Some(&tile), "published on another's page");
                    assert!(self.filled.contains(&tile), "{tile:?} was published unfilled");
                    assert!(self.published.insert(tile), "{tile:?} was published twice");
                }
                Change::Unpublish(tile) => assert!(self.published.remove(&tile)),
                Change::Retire(run) => {
                    assert!(!self.published.contains(&run.tile), "retired while published");
                    self.retiring.push_back((self.begun, change));
                }
                Change::Close(slot, _) => {
                    assert!(self.published.iter().all(|tile| tile.slot() != slot));
                    self.retiring.push_back((self.begun, change));
                }
                Change::Cancel(id) => self.loading.retain(|load| load.id != id),
                Change::Release(slab) => {
                    assert!(
                        self.owners
                            .keys()
                            .all(|page| page.block() / self.slab_blocks as usize != slab)
                    );
                    self.make_slabs();
                    assert!(self.slabs.remove(&slab).is_some());
                    self.core.released(slab);
                }
            }
        }
        assert!(self.owners.len() as u32 <= self.core.committed_blocks() * 32);
    }

    /// Samples like a kernel: each tile, or else its ancestors.
    fn begin(&mut self, tiles: &[Tile]) -> usize {
        self.begun += 1;
        self.core.set_begun(self.begun);
        let mut reports = Vec::new();
        for &asked in tiles {
            for up in 0.. {
                let (slot, level) = (asked.slot().0, asked.level() + up);
                let coarser = tile(slot, level % 32, asked.column() >> up, asked.row() >> up);
                let tile = if level >= TAIL_LEVEL { tail(slot) } else { coarser };
                let is_resident = self.published.contains(&tile);
                let why = if tile.is_tail() { 0 } else { up.min(2) as usize };
                let why = if is_resident {
                    Why::Used
                } else {
                    [Why::Asked, Why::Parent, Why::Ancestor][why]
                };
                reports.push(Report::new(tile, why));
                if is_resident || tile.is_tail() {
                    break;
                }
            }
        }
        self.frames.push_back(Feedback { frame: FrameIndex(self.begun), period: 1, reports });
        tiles.iter().filter(|tile| !self.published.contains(tile)).count()
    }

    /// One of the things that can happen next. Returns whether it could.
    fn step(&mut self, choice: u32, fails: impl Fn(Tile) -> bool) -> bool {
        self.now += Duration::from_millis(20);
        let happened = match choice {
            0 => self.frames.pop_front().map(|frame| self.core.feedback(frame, self.now)),
            1 => self.core.next_open().map(|slot| {
                self.core.opened(
                    slot,
                    Some(Tail { first_level: TAIL_LEVEL, pages: 1 + slot.0 % 3, per_layer: false }),
                );
            }),
            2 => (self.loading.len() < 4)
                .then(|| {
                    self.core.next_load(2, !self.loading.iter().any(|load| load.is_slow), self.now)
                })
                .flatten()
                .map(|load| self.started(load)),
            3 => self.finish_load(fails),
            4 => self.filling.pop_front().map(|load| {
                self.filled.extend(&load.tiles);
                self.core.filled(&load, self.now);
            }),
            _ => {
                self.retiring.pop_front_if(|due| due.0 <= self.core.completed()).map(
                    |due| match due.1 {
                        Change::Retire(run) => {
                            (0..run.len).for_each(|i| {
                                assert_eq!(self.owners.remove(&run.page.plus(i)), Some(run.tile))
                            });
                            self.core.reclaim(run);
                        }
                        _ => self.core.closed(ARRAY_BYTES),
                    },
                )
            }
        };
        let has_changes = self.core.has_changes();
        self.apply();
        happened.is_some() || has_changes
    }

    fn started(&mut self, load: Load) {
        for tile in &load.tiles {
            assert!(
                self.loading.iter().all(|other| !other.tiles.contains(tile)),
                "loaded twice at once"
            );
            assert!(self.owners.values().all(|owner| owner != tile), "loaded while still mapped");
            *self.attempts.entry(*tile).or_default() += 1;
        }
        let slot = load.tiles[0].slot();
        assert!(
            !self.hints[slot.index()].contains(Hints::SINGLE_THREADED)
                || load.is_slow
                || self.loading.iter().all(|other| other.tiles[0].slot() != slot)
        );
        self.order.extend(&load.tiles);
        self.loading.push(load);
    }

    fn finish_load(&mut self, fails: impl Fn(Tile) -> bool) -> Option<()> {
        let fits =
            |load: &Load| self.core.pages_for(load.id).unwrap() <= self.core.available_pages();
        let load = self.loading.remove(self.loading.iter().position(fits)?);
        if load.tiles.iter().any(|&tile| fails(tile)) {
            self.core.load_failed(load.id, self.now);
            return Some(());
        }
        let (needed, committed) = (self.core.pages_for(load.id), self.core.committed_blocks());
        let runs = self.core.place([load.id]);
        assert_eq!(Some(runs.iter().map(|run| run.len).sum()), needed);
        assert!(
            self.core.committed_blocks() <= committed.max(self.core.capacity() / 32),
            "over budget"
        );
        self.make_slabs();
        for run in runs {
            let block = run.page.block() as u32;
            assert!(block % self.slab_blocks < self.slabs[&((block / self.slab_blocks) as usize)]);
            assert!(run.page.index() + run.len <= 32, "a run crosses blocks");
            for i in 0..run.len {
                let tile = if run.tile.is_tail() { run.tile } else { run.tile.plus(i) };
                assert_eq!(
                    self.owners.insert(run.page.plus(i), tile),
                    None,
                    "a page has two tenants"
                );
                self.filled.remove(&tile);
            }
        }
        self.filling.push_back(load);
        Some(())
    }

    fn settle_with(&mut self, fails: impl Fn(Tile) -> bool) -> Progress {
        for _ in 0..100_000 {
            let happened = (0..6).filter(|&choice| self.step(choice, &fails)).count();
            if happened == 0 && self.core.progress() != Progress::Busy {
                return self.core.progress();
            }
        }
        panic!("never settled");
    }

    /// Draws a view, loading all that it can after each frame. Returns what the last one missed.
    fn view(&mut self, tiles: &[Tile], frames: u32) -> usize {
        let draw = |_| {
            let missed = self.begin(tiles);
            self.settle_with(|_| false);
            missed
        };
        (0..frames).map(draw).fold(0, |_, missed| missed)
    }
}

#[test]
fn random_events_keep_every_invariant_and_leak_nothing() {
    for seed in 0..300 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let mut hints = || {
            let mut sets =
                std::iter::repeat_with(|| Hints::from_bits_truncate(rng.u32(..) & rng.u32(..)));
            sets.find(|hints| hints.validate().is_ok())
                .filter(|_| seed % 2 == 1)
                .unwrap_or_default()
        };
        let mut world = World::hinted(3, 4, hints(), &[(); 5].map(|()| hints()));
        let mut pins: Vec<Vec<Tile>> = Vec::new();
        for _ in 0..1500 {
            let (slot, level) = (rng.u32(..5), rng.u32(..TAIL_LEVEL));
            let (x, y) = (rng.u32(..32 >> level), rng.u32(..32 >> level));
            let side = Extent::new(32 >> level, 32 >> level);
            let tiles = grid(
                slot,
                level,
                Region::new(x, y, rng.u32(1..9), rng.u32(1..5)).intersect(side.into()),
            );
            let with_tail = world.core.with_tails(Slot(slot), tiles.iter().copied());
            let fits =
                world.core.pages_to_pin(&with_tail) + u64::from(world.core.pinned_pages()) <= 24;
            match rng.u32(..100) {
                0..12 => drop(world.begin(&tiles)),
                12 if fits => world.core.request(&with_tail, world.now),
                13 if fits && world.core.open_outcome(Slot(slot)) == Some(true) => {
                    world.core.pin(&with_tail, world.now);
                    pins.push(with_tail);
                }
                14 => pins.pop().into_iter().for_each(|tiles| world.core.unpin(&tiles)),
                15 => world.core.invalidate(Slot(slot), Region::new(x * 128, y * 128, 100, 100)),
                16 => world.core.resize(
                    [rng.u32(1..5), rng.u32(16..40)][usize::from(rng.u32(..4) == 0)],
                    [30, 1000][rng.usize(..2)],
                ),
                17 => {
                    world.core.remove(Slot(slot));
                    world.apply();
                    pins.retain(|tiles| tiles[0].slot() != Slot(slot));
                    world.add(slot);
                }
                _ => {
                    let (fails, pinned) = (rng.u32(..20) == 0, pins.concat());
                    let before: Vec<_> =
                        pinned.iter().filter(|tile| world.published.contains(tile)).collect();
                    world.step(rng.u32(..6), |tile| fails && !pinned.contains(&tile));
                    assert!(
                        before.iter().all(|tile| world.published.contains(tile)),
                        "a pin was evicted"
                    );
                }
            }
            world.apply();
        }
        world.core.resize(4, 1000);
        world.apply();
        world.view(&[], 8);
        for &tile in pins.iter().flatten() {
            assert!(
                world.published.contains(&tile) || world.core.has_failed(tile),
                "{tile:?} is pinned but absent"
            );
        }
        (0..5).for_each(|slot| world.core.remove(Slot(slot)));
        world.apply();
        world.view(&[], 1);
        let core = &world.core;
        assert!(world.owners.is_empty() && world.published.is_empty() && core.retiring.is_empty());
        assert_eq!(
            [core.promised, core.filling, core.pinned, core.tail_pages, core.totals.resident_pages],
            [0; 5]
        );
        assert_eq!((core.available_pages(), core.array_bytes()), (core.capacity(), 0));
    }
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
        let settled = world.core.totals();
        assert!(world.view(&large, 20) > 0 && world.core.is_over_budget());
        assert_eq!(world.core.totals().loads, settled.loads, "still thrashing");
        assert!(settled.reloads < 128, "{} reloads", settled.reloads);

        assert_eq!(world.view(&random(110), 20), 0);
        assert!(!world.core.is_over_budget());
    }
}

#[test]
fn a_view_over_the_budget_blurs_evenly() {
    let mut world = World::new(4, 1);
    world.view(&grid(0, 0, Region::new(0, 0, 20, 20)), 10);
    assert!(
        grid(0, 1, Region::new(0, 0, 10, 10)).iter().all(|tile| world.published.contains(tile))
    );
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
            let loads = world.core.totals().loads;
            world.view(&view, 2);
            assert_eq!(world.core.totals().loads, loads, "seed {seed} still thrashes");
            let shown = fine.iter().map(|tile| {
                (0..TAIL_LEVEL)
                    .take_while(|&up| !world.published.contains(&above(tile, up)))
                    .count()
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
    let loads = world.core.totals().loads;
    world.view(&view, 1);
    // Otherwise nothing would wake a host that sleeps until tiles land.
    assert!(world.core.totals().loads > loads);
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
    let rows: HashSet<_> =
        world.published.iter().filter(|tile| !tile.is_tail()).map(|tile| tile.row()).collect();
    assert_eq!(rows, HashSet::from([0, 2, 3]));
}

#[test]
fn a_tail_outlasts_its_tiles_until_its_texture_is_long_idle() {
    let mut world = World::new(1, 2);
    world.view(&[tile(0, 0, 0, 0)], 2);
    let mut is_kept = Vec::new();
    for step in 0..64 {
        world.view(&grid(1, 0, Region::new(0, step % 32, 20, 1)), 2);
        is_kept.push(world.published.contains(&tail(0)));
    }
    assert!(is_kept[20] && !is_kept[63] && !world.published.contains(&tile(0, 0, 0, 0)));
    assert_eq!(world.core.array_bytes(), ARRAY_BYTES, "its array goes with it");
}

#[test]
fn feedback_from_before_a_slot_was_reused_is_dropped() {
    let mut world = World::new(1, 1);
    world.begin(&[tile(0, 0, 3, 3)]);
    world.core.remove(Slot(0));
    world.add(0);
    assert_eq!(world.settle_with(|_| false), Progress::Done);
    assert!(world.order.is_empty());
}

#[test]
fn a_bad_tile_is_tried_three_times_and_takes_no_neighbour_with_it() {
    let mut world = World::new(1, 1);
    let row = grid(0, 0, Region::new(0, 0, 8, 1));
    for _ in 0..50 {
        world.begin(&row);
        assert_eq!(world.settle_with(|tile| tile == row[2]), Progress::Failed);
    }
    assert_eq!((world.attempts[&row[2]], world.begin(&row)), (3, 1));
}
