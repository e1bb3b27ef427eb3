//! A model of the engine and a device, for tests. It carries out residency's changes as late as its caller
//! likes, and checks every step against the invariants.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use super::{Change, Description, Grain, Load, LoadId, Residency, TailCost};
use crate::Error;
use crate::texture::{
    BLOCK_PAGES, Extent, Feedback, FewSlabs, Format, FrameIndex, Hints, Layout, MemoryPolicy, Page,
    PageClass, Policy, Region, Report, Run, Slab, Slot, Tail, TextureDesc, Tile, Uniform, Why,
};

/// Every texture is 32 tiles a side on level 0, and its tail begins at this level.
pub(crate) const TAIL_LEVEL: u32 = 4;
pub(crate) const ARRAY_BYTES: u64 = 10;

pub(crate) fn tile(slot: u32, level: u32, x: u32, y: u32) -> Tile {
    Tile::new(Slot(slot), level, x, y)
}

pub(crate) fn tail(slot: u32) -> Tile {
    tile(slot, Tile::TAIL, 0, 0)
}

pub(crate) fn grid(slot: u32, level: u32, region: Region) -> Vec<Tile> {
    region.positions().map(|[x, y, _]| tile(slot, level, x, y)).collect()
}

pub(crate) struct Model {
    pub core: Residency,
    pub now: Duration,
    /// What samples can read, with the last frame in which each has reported.
    pub published: HashMap<Tile, Option<FrameIndex>>,
    /// The loads that residency has cancelled since the caller last looked.
    pub cancelled: Vec<LoadId>,
    /// How many more slabs the device has memory for.
    pub slabs_left: u32,
    /// Whether some tiles are of one colour, and some tails take lots. Set it before adding textures.
    pub shares: bool,
    /// The column in which frames look for tails: 1 for a kernel that knows of hidden lots.
    pub tail_column: u32,
    slab_blocks: u32,
    few_slabs: Option<FewSlabs>,
    slabs: HashMap<usize, Slab>,
    classes: HashMap<Slot, PageClass>,
    /// By page or by lot.
    tenants: HashMap<Page, Vec<Tile>>,
    mapped: HashMap<Tile, u32>,
    filled: HashSet<Tile>,
    retiring: VecDeque<(FrameIndex, Change)>,
    /// Frames in flight, with what they report.
    frames: VecDeque<Feedback>,
    begun: FrameIndex,
}

impl Model {
    pub fn new(blocks: u32, slab_blocks: u32, hints: Hints) -> Self {
        Self::with_slabs(blocks, slab_blocks, None, hints)
    }

    pub fn with_slabs(
        blocks: u32,
        slab_blocks: u32,
        few_slabs: Option<FewSlabs>,
        hints: Hints,
    ) -> Self {
        let mut core = Residency::new(slab_blocks, few_slabs, MemoryPolicy::new(hints));
        core.resize(blocks, 1000);
        core.limit_sharing(2 * blocks * BLOCK_PAGES);
        let mut model = Self {
            core,
            now: Duration::ZERO,
            published: HashMap::new(),
            cancelled: Vec::new(),
            slabs_left: u32::MAX,
            shares: false,
            tail_column: 0,
            slab_blocks,
            few_slabs,
            slabs: HashMap::new(),
            classes: HashMap::new(),
            tenants: HashMap::new(),
            mapped: HashMap::new(),
            filled: HashSet::new(),
            retiring: VecDeque::new(),
            frames: VecDeque::new(),
            begun: FrameIndex::default(),
        };
        model.make_slabs(&[]);
        model
    }

    pub fn add(&mut self, slot: u32, hints: Hints, class: PageClass, tail_cost: TailCost) {
        let desc = TextureDesc::new(4096, 4096, Format::RGBA8);
        let layout = Layout::new(desc, Extent::new(128, 128)).unwrap();
        let grain =
            Grain { column_bits: slot as u8 % 2, row_bits: slot as u8 % 2, loads_singly: false };
        let (policy, grains) = (Policy::new(hints), vec![grain; 13]);
        // Their tails have one page.
        let tail_split = u32::from(self.shares && slot.is_multiple_of(3));
        self.core.add(
            Slot(slot),
            Description { layout, policy, class, grains, tail_cost, tail_split },
            ARRAY_BYTES,
        );
        self.classes.insert(Slot(slot), class);
    }

    pub fn has(&self, tile: Tile) -> bool {
        self.published.contains_key(&tile)
    }

    pub fn is_empty(&self) -> bool {
        self.tenants.is_empty()
            && self.published.is_empty()
            && self.core.totals().resident_bytes() == 0
    }

    /// Makes the slabs that have been counted on. Returns false if the device had no memory for one.
    fn make_slabs(&mut self, loads: &[Load]) -> bool {
        let slabs = self.core.take_slabs();
        for &slab in &slabs {
            assert_eq!(self.slabs.insert(slab.index, slab), None);
            assert!(self.few_slabs.is_none_or(
                |few| slab.index < few.count as usize && slab.blocks <= few.most_blocks
            ));
        }
        assert_eq!(
            self.slabs.values().map(|slab| slab.blocks).sum::<u32>(),
            self.core.committed_blocks()
        );
        let lost = &slabs[slabs.len().min(self.slabs_left as usize)..];
        self.slabs_left -= (slabs.len() - lost.len()) as u32;
        if !lost.is_empty() {
            self.core.lose_slabs(lost, loads.iter());
        }
        lost.is_empty()
    }

    /// Carries out the changes, or notes them for later. Returns whether there were any.
    pub fn apply(&mut self) -> bool {
        let had_changes = self.core.has_changes();
        while self.core.has_changes() {
            self.core.take_changes().into_iter().for_each(|change| self.carry_out(change));
        }
        let pages: HashSet<_> = self.tenants.keys().map(|page| page.whole()).collect();
        assert!(pages.len() as u32 <= self.core.committed_blocks() * BLOCK_PAGES);
        had_changes
    }

    fn carry_out(&mut self, change: Change) {
        match change {
            Change::Publish(name, page) => {
                let tile =
                    if name.level() >= Tile::PATCHED_TAIL { tail(name.slot().0) } else { name };
                let unpatched = tile.plus(name.column() - tile.column());
                assert!(self.tenants[&page].contains(&tile), "published on another's page");
                assert!(self.filled.contains(&tile), "{tile:?} was published unfilled");
                assert!(!self.has(unpatched) && !self.has(name), "{tile:?} was published twice");
                self.published.insert(name, None);
            }
            Change::Unpublish(tile) => assert!(self.published.remove(&tile).is_some()),
            Change::Retire(run) => {
                let is_patched = run.tile.is_tail() && self.has(run.tile.patched());
                assert!(!self.has(run.tile) && !is_patched, "retired while published");
                self.retiring.push_back((self.begun, change));
            }
            Change::Close(slot, _) => {
                assert!(self.published.keys().all(|tile| tile.slot() != slot));
                self.retiring.push_back((self.begun, change));
            }
            Change::Cancel(load) => self.cancelled.push(load),
            Change::Release(slab) => {
                assert!(
                    self.tenants
                        .keys()
                        .all(|page| page.block() / self.slab_blocks as usize != slab)
                );
                self.make_slabs(&[]);
                assert!(self.slabs.remove(&slab).is_some());
                self.core.released(slab);
            }
        }
    }

    /// Samples like a kernel: each tile, or else its ancestors. Returns how many were missing.
    pub fn begin(&mut self, tiles: &[Tile], period: u32) -> usize {
        self.begun = self.begun.next();
        self.core.set_begun(self.begun);
        let mut reports = Vec::new();
        for &asked in tiles {
            for up in 0.. {
                let (slot, level) = (asked.slot().0, asked.level() + up);
                let coarser = || tile(slot, level, asked.column() >> up, asked.row() >> up);
                let tile =
                    if level >= TAIL_LEVEL { tail(slot).plus(self.tail_column) } else { coarser() };
                if let Some(reported) = self.published.get_mut(&tile) {
                    if reported.is_none_or(|last| self.begun.since(last) >= period.into()) {
                        *reported = Some(self.begun);
                        reports.push(Report::new(tile, Why::Used));
                    }
                    break;
                }
                reports.push(Report::new(
                    tile,
                    [Why::Asked, Why::Parent, Why::Ancestor][up.min(2) as usize],
                ));
                if tile.is_tail() {
                    break;
                }
            }
        }
        self.frames.push_back(Feedback { frame: self.begun, period, reports });
        tiles.iter().filter(|&&tile| !self.has(tile)).count()
    }

    /// Ends the oldest frame in flight. Returns whether there was one.
    pub fn end_frame(&mut self) -> bool {
        self.frames.pop_front().map(|frame| self.core.feedback(frame, self.now)).is_some()
    }

    /// Opens the next array, or fails to. Returns whether one was wanted.
    pub fn open(&mut self, fails: bool) -> bool {
        let Some(slot) = self.core.next_open() else { return false };
        let tail = Tail { first_level: TAIL_LEVEL, pages: 1 + slot.0 % 3, per_layer: false };
        match fails {
            true => self.core.open_failed(slot, Error::other("no array")),
            false => self.core.opened(slot, tail, self.now),
        }
        true
    }

    pub fn check_start(&self, load: &Load) {
        assert!(
            load.tiles.iter().all(|tile| !self.mapped.contains_key(tile)),
            "loaded while still mapped"
        );
    }

    /// Whether there are pages now for a load that has been resumed.
    pub fn can_place(&self, load: &Load) -> bool {
        self.core
            .pages_for(load.id)
            .is_some_and(|(class, pages)| pages <= self.core.available_pages(class))
    }

    /// Gives a load its pages. Returns false if the device had no memory for them.
    pub fn place(&mut self, load: &Load) -> bool {
        let (needed, committed) =
            (self.core.pages_for(load.id).unwrap().1, self.core.committed_blocks());
        let colors =
            load.tiles.iter().filter_map(|&tile| Some((tile, self.color_of(tile)?))).collect();
        let runs = self.core.place([load.id], &colors);
        assert_eq!(runs.iter().map(|run| run.len).sum::<u32>(), needed);
        assert!(
            self.core.committed_blocks() <= committed.max(self.core.capacity() / BLOCK_PAGES),
            "over budget"
        );
        let has_memory = self.make_slabs(std::slice::from_ref(load));
        runs.into_iter().for_each(|run| self.map(run));
        has_memory
    }

    fn color_of(&self, tile: Tile) -> Option<Uniform> {
        let is_uniform =
            self.shares && !tile.is_tail() && !(tile.column() + tile.row()).is_multiple_of(3);
        is_uniform.then_some(Uniform::Stored((tile.row() % 2).into()))
    }

    fn map(&mut self, run: Run) {
        let block = run.page.block() as u32;
        let slab = self.slabs[&((block / self.slab_blocks) as usize)];
        assert!(block % self.slab_blocks < slab.blocks);
        assert_eq!(slab.class, self.classes[&run.tile.slot()], "a page of another class");
        assert!(run.page.index() + run.len <= BLOCK_PAGES, "a run crosses blocks");
        for i in 0..run.len {
            let tile = if run.tile.is_tail() { run.tile } else { run.tile.plus(i) };
            let (page, color) = (run.page.plus(i), self.color_of(tile));
            let is_alike = |other: &Tile| {
                color.is_some() && (other.slot(), self.color_of(*other)) == (tile.slot(), color)
            };
            assert!(
                self.tenants.get(&page).into_iter().flatten().all(is_alike),
                "a page has two tenants"
            );
            let is_split = page != page.whole();
            let mut others =
                [page.whole()].into_iter().chain((0..4).map(|lot| page.whole().lot(1, lot)));
            assert!(
                others.all(|other| !self.tenants.contains_key(&other)
                    || is_split == (other != page.whole())),
                "a page is used whole and in lots"
            );
            self.tenants.entry(page).or_default().push(tile);
            *self.mapped.entry(tile).or_default() += 1;
            self.filled.remove(&tile);
        }
    }

    pub fn fill(&mut self, load: &Load, hole: Option<&Error>) {
        self.filled.extend(&load.tiles);
        self.core.filled(load, hole, self.now);
    }

    /// Frees the oldest thing that no frame can read. Returns whether there was one.
    pub fn reclaim(&mut self) -> bool {
        match self.retiring.pop_front_if(|due| due.0 <= self.core.completed()) {
            None => return false,
            Some((_, Change::Retire(run))) => {
                for page in (0..run.len).map(|i| run.page.plus(i)) {
                    let mut tenants = self.tenants.remove(&page).unwrap();
                    tenants.remove(tenants.iter().position(|&tile| tile == run.tile).unwrap());
                    self.tenants.extend((!tenants.is_empty()).then_some((page, tenants)));
                }
                let left = self.mapped.remove(&run.tile).unwrap() - run.len;
                self.mapped.extend((left > 0).then_some((run.tile, left)));
                self.core.reclaim(run);
            }
            Some(_) => self.core.closed(ARRAY_BYTES),
        }
        true
    }
}
