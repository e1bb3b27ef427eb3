//! Which tiles are wanted, loading, resident and evicted: events in, [`Change`]s out.
//!
//! No threads, clock, I/O or CUDA. A tile's life:
//!
//! ```text
//! Queued ⇄ Parked      Failed
//!    └──▶ Loading ──────┴──▶ Filling ──▶ Resident ──▶ retiring ──▶ gone
//!      next_load      place         filled      evicted       reclaim
//! ```
//!
//! Room is made when a load starts, so that nothing is decoded in vain, but pages are chosen when
//! it ends, so that neighbours decoded apart still get consecutive pages.

mod ahead;
mod counts;
mod demand;
mod evict;
mod pages;
mod recency;
mod schedule;
#[cfg(test)]
mod tests;
mod wants;

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

pub use counts::Counts;
pub(crate) use demand::Progress;

use pages::Pool;
use recency::{Class, Recency};
pub(crate) use schedule::{Load, LoadId, MAX_LOAD_TILES};
use wants::Wants;

use crate::texture::{Hints, Layout, Page, Region, Run, Slab, Slot, Tail, Tile, Why};

/// What the owner must do, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Let samples read the tile, from this page on.
    Publish(Tile, Page),
    Unpublish(Tile),
    /// Unmap these pages once every frame begun so far has ended, then [`Residency::reclaim`] them.
    Retire(Run),
    /// Likewise destroy the texture's array, then call [`Residency::closed`] with these bytes.
    Close(Slot, u64),
    Cancel(LoadId),
    /// Give a slab's memory back, then call [`Residency::released`].
    Release(usize),
}

/// How a level of a source is best read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grain {
    /// Tiles that are decoded together form a cell of 2ⁿ columns and 2ⁿ rows.
    pub column_bits: u8,
    pub row_bits: u8,
    /// A load may take a pass over the whole source.
    pub is_slow: bool,
}

/// A page is the tile's, or the first of a tail's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Queued,
    /// Waiting for its texture to open, its old page to retire, a worker, or its next attempt.
    Parked,
    Loading(LoadId),
    Filling(LoadId, Page),
    Resident(Page),
    Failed,
}

#[derive(Debug)]
struct Entry {
    state: State,
    /// The last frame that missed it, why, and how many have.
    asked: u64,
    why: Why,
    repeats: u8,
    /// In microseconds.
    first_asked: u64,
    /// The host asked for it, so the request does not lapse.
    for_host: bool,

    /// Other than by a pin, so that it outlasts one.
    is_requested: bool,
    /// It is wanted because a view is heading for it.
    is_predicted: bool,
    pins: u32,
    failures: u8,
    /// It is not evicted before this frame has had its chance to read it.
    held_for: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Array {
    Closed,
    Opening,
    Open,
    Failed,
}

struct Texture {
    layout: Layout,
    hints: Hints,
    /// By level; the last also stands for the tail.
    grains: Vec<Grain>,
    array: Array,
    /// What the open array takes, apart from pages.
    array_bytes: u64,
    /// Feedback from earlier frames is about the slot's previous texture.
    first_frame: u64,
    last_used: u64,
    entries: FxHashMap<Tile, Entry>,
    /// The pages of its tails.
    tails: FxHashMap<Tile, Vec<Run>>,
    /// For reading ahead: the first and last frames known to have needed each tile that has an entry.
    needed: FxHashMap<Tile, (u64, u64)>,
    /// How many entries have pages, or have been promised them.
    holding: u32,
    /// How many are loading, but for those that may take a pass over the source.
    loading: u32,
    /// Wanted before the array was open.
    parked: Vec<Tile>,
    /// The last frame that asked for a failed tile of it.
    failed: Option<u64>,
    counts: Counts,
}

impl Texture {
    fn runs(&self, tile: Tile, page: Page) -> impl Iterator<Item = Run> {
        let own = (!tile.is_tail()).then_some(Run { tile, part: 0, page, len: 1 });
        let tail = tile.is_tail().then(|| self.tails.get(&tile)).flatten();
        own.into_iter().chain(tail.into_iter().flatten().copied())
    }

    fn grain(&self, tile: Tile) -> Grain {
        self.grains[(tile.level() as usize).min(self.grains.len() - 1)]
    }
}

#[derive(Default)]
pub(crate) struct Residency {
    /// The streamer's own.
    hints: Hints,
    textures: Vec<Option<Texture>>,
    pool: Pool,
    recency: Recency,
    wants: Wants,
    loads: FxHashMap<LoadId, Vec<Tile>>,
    next_load: u64,
    opens: VecDeque<Slot>,
    is_opening: bool,
    /// The frame after which no array could be closed to make room for the next.
    opens_blocked: Option<u64>,
    /// The host's oldest request found no room when it was last tried.
    host_is_blocked: bool,
    /// Tiles whose old pages are still mapped, with how many runs each has left.
    retiring: FxHashMap<Tile, u32>,
    /// Pages promised to loads, being filled, pinned, and holding tails.
    promised: u32,
    filling: u32,
    pinned: u32,
    tail_pages: u32,
    /// What arrays may take, do take, and are about to give back.
    array_room: u64,
    array_bytes: u64,
    closing_bytes: u64,
    /// The last frame begun, and the last whose feedback is in.
    begun: u64,
    completed: u64,
    /// A tile last reported before this frame was not read by frame `completed`.
    unused_before: u64,
    /// Misses from before this frame have lapsed, however recent.
    wanted_from: u64,
    /// Only exact samples are of use, so nothing coarser is worth loading in a tile's place.
    is_offline: bool,
    /// The last frames that missed, that lacked room, and that asked for a failed tile.
    missed: Option<u64>,
    short: Option<u64>,
    failed: Option<u64>,
    /// The tiles that have displaced one in use, or been displaced, since the view last changed. Each has
    /// the first frame to miss it as a result, or 0.
    contested: FxHashMap<Tile, u64>,
    totals: Counts,
    changes: Vec<Change>,
}

impl Residency {
    /// A slab has at most `slab_blocks` blocks.
    pub fn new(slab_blocks: u32, hints: Hints) -> Self {
        Self {
            hints,
            pool: Pool::new(slab_blocks, hints.intersects(Hints::GIVE_BACK)),
            ..Self::default()
        }
    }

    /// Slabs to make, before any fill or release.
    pub fn take_slabs(&mut self) -> Vec<Slab> {
        std::mem::take(&mut self.pool.wanted)
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Tells of the last frame that has begun. It cannot see what is published from now on.
    pub fn set_begun(&mut self, frame: u64) {
        self.begun = frame;
    }

    pub fn set_offline(&mut self, is_offline: bool) {
        self.is_offline = is_offline;
    }

    pub fn add(
        &mut self,
        slot: Slot,
        layout: Layout,
        hints: Hints,
        grains: Vec<Grain>,
        array_bytes: u64,
    ) {
        if self.textures.len() <= slot.index() {
            self.textures.resize_with(slot.index() + 1, || None);
        }
        self.textures[slot.index()] = Some(Texture {
            layout,
            hints,
            grains,
            array: Array::Closed,
            array_bytes,
            first_frame: self.begun + 1,
            last_used: 0,
            entries: FxHashMap::default(),
            tails: FxHashMap::default(),
            needed: FxHashMap::default(),
            holding: 0,
            loading: 0,
            parked: Vec::new(),
            failed: None,
            counts: Counts::default(),
        });
    }

    pub fn remove(&mut self, slot: Slot) {
        self.tiles_of(slot, |_| true).into_iter().for_each(|tile| self.forget(tile));
        self.close(slot);
        self.forgive(slot);
        self.opens.retain(|&other| other != slot);
        self.wants.behind_own_load.remove(&slot);
        self.textures[slot.index()] = None;
        self.opens_blocked = None;
        self.try_again();
    }

    /// Drops whatever shows `region` of level 0. What the host asked for is loaded again.
    pub fn invalidate(&mut self, slot: Slot, region: Region) {
        self.forgive(slot);
        let Some(texture) = self.texture_mut(slot) else { return };
        if texture.array == Array::Failed {
            texture.array = Array::Closed;
        }
        let (layout, known) = (texture.layout, texture.entries.len() as u64);
        let reloads = texture.hints.contains(Hints::WRITE_HEAVY);
        let reach = |level| layout.desc.reach(region, layout.desc.level_extent(level));
        let mut stale: Vec<_> = if region.in_tiles(layout.tile).extent().texels() < known {
            let levels = 0..layout.desc.levels();
            // A tile may be known by its name from before the tail was.
            let names = levels.flat_map(|level| {
                let unopened = Layout { tail: None, ..layout }.tiles_in(slot, level, reach(level));
                unopened.flat_map(|tile| [tile, layout.tail_of(tile)])
            });
            names.filter(|&tile| self.entry(tile).is_some()).collect()
        } else {
            let shows = |(level, texels)| !reach(level).intersect(texels).is_empty();
            self.tiles_of(slot, |tile| layout.regions(tile, 1).any(shows))
        };
        stale.sort_unstable();
        stale.dedup();
        for tile in stale {
            if let Some(entry) =
                self.entry_mut(tile).filter(|e| reloads && e.state != State::Queued)
            {
                (entry.for_host, entry.held_for) = (true, u64::MAX);
            }
            self.restart(tile);
        }
    }

    /// Moves the limits. Tiles in the slabs that must go are evicted; tails and pins come back.
    pub fn resize(&mut self, blocks: u32, array_room: u64) {
        (self.array_room, self.opens_blocked, self.host_is_blocked) = (array_room, None, false);
        if blocks > self.pool.limit() {
            self.try_again();
        }
        self.limit_slabs(blocks);
        self.commit_if_pooled();
        self.shed_arrays();
    }

    /// The next texture whose array should be made.
    pub fn next_open(&mut self) -> Option<Slot> {
        let slot = *self.opens.front()?;
        let bytes = self.texture(slot)?.array_bytes;
        self.make_array_room(bytes);
        if self.array_bytes + bytes > self.array_room {
            return None;
        }
        self.array_bytes += bytes;
        self.is_opening = true;
        self.opens.pop_front()
    }

    /// The array that `next_open` asked for has this tail, or could not be made.
    pub fn opened(&mut self, slot: Slot, tail: Option<Tail>) {
        self.is_opening = false;
        let Some(texture) = self.texture_mut(slot) else { return };
        texture.array = if tail.is_some() { Array::Open } else { Array::Failed };
        texture.layout.tail = tail.or(texture.layout.tail);
        let (parked, bytes) = (std::mem::take(&mut texture.parked), texture.array_bytes);
        if tail.is_none() {
            self.array_bytes -= bytes;
        }
        parked.into_iter().for_each(|tile| self.unpark(tile));
    }

    /// The texture that `next_open` named was removed while its array, of `bytes`, was made.
    pub fn abandon_open(&mut self, bytes: u64) {
        self.is_opening = false;
        self.array_bytes -= bytes;
    }

    /// Has the texture's array made now, rather than at its first sample.
    pub fn want_open(&mut self, slot: Slot) {
        if let Some(texture) = self.texture_mut(slot).filter(|t| t.array == Array::Closed) {
            texture.array = Array::Opening;
            self.opens.push_back(slot);
        }
    }

    /// The array of a [`Change::Close`] is gone.
    pub fn closed(&mut self, bytes: u64) {
        self.array_bytes -= bytes;
        self.closing_bytes -= bytes;
    }

    /// The pages of one or more [`Change::Retire`]s are unmapped.
    pub fn reclaim(&mut self, run: Run) {
        self.changes.extend(self.pool.reclaim(run.page, run.len).map(Change::Release));

        for tile in (0..if run.tile.is_tail() { 1 } else { run.len }).map(|i| run.tile.plus(i)) {
            let Some(left) = self.retiring.get_mut(&tile) else { continue };
            *left -= 1;
            if *left == 0 {
                self.retiring.remove(&tile);
                if self.wants.behind_retirement.remove(&tile) {
                    self.unpark(tile);
                }
            }
        }
    }

    /// The slab of a [`Change::Release`] has been given back.
    pub fn released(&mut self, slab: usize) {
        self.pool.released(slab);
        self.commit_if_pooled();
    }

    fn commit_if_pooled(&mut self) {
        if self.hints.contains(Hints::POOLED_ALLOCATION) {
            self.pool.commit_all();
        }
    }

    pub fn layout(&self, slot: Slot) -> Option<Layout> {
        self.texture(slot).map(|texture| texture.layout)
    }

    pub fn counts(&self, slot: Slot) -> Counts {
        self.texture(slot).map(|texture| texture.counts).unwrap_or_default()
    }

    pub fn totals(&self) -> Counts {
        self.totals
    }

    pub fn committed_blocks(&self) -> u32 {
        self.pool.committed()
    }

    pub fn array_bytes(&self) -> u64 {
        self.array_bytes
    }

    pub fn capacity(&self) -> u32 {
        self.pool.capacity()
    }

    pub fn pinned_pages(&self) -> u32 {
        self.pinned
    }

    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// Whether all that [`resize`](Self::resize) asked for has been given back.
    pub fn is_within_limits(&self) -> bool {
        self.pool.committed() <= self.pool.limit() && self.array_bytes <= self.array_room
    }

    pub fn is_resident(&self, tile: Tile) -> bool {
        matches!(self.state(tile), Some(State::Resident(_)))
    }

    /// Whether every pinned tile is resident, or never will be.
    pub fn has_all_pins(&self) -> bool {
        let mut entries =
            self.textures.iter().flatten().flat_map(|texture| texture.entries.values());
        self.pinned == 0
            || entries.all(|entry| {
                entry.pins == 0 || matches!(entry.state, State::Resident(_) | State::Failed)
            })
    }

    pub fn has_failed(&self, tile: Tile) -> bool {
        self.state(tile) == Some(&State::Failed)
    }

    pub fn resident(&self, slot: Slot) -> Vec<Tile> {
        self.tiles_of(slot, |tile| self.is_resident(tile))
    }

    fn texture(&self, slot: Slot) -> Option<&Texture> {
        self.textures.get(slot.index())?.as_ref()
    }

    fn texture_mut(&mut self, slot: Slot) -> Option<&mut Texture> {
        self.textures.get_mut(slot.index())?.as_mut()
    }

    fn entry(&self, tile: Tile) -> Option<&Entry> {
        self.texture(tile.slot())?.entries.get(&tile)
    }

    fn entry_mut(&mut self, tile: Tile) -> Option<&mut Entry> {
        self.texture_mut(tile.slot())?.entries.get_mut(&tile)
    }

    fn state(&self, tile: Tile) -> Option<&State> {
        self.entry(tile).map(|entry| &entry.state)
    }

    fn hints(&self, slot: Slot) -> Hints {
        self.texture(slot).map(|texture| texture.hints).unwrap_or_default()
    }

    fn class(&self, tile: Tile) -> Class {
        Class::of(self.hints(tile.slot()))
    }

    fn pages(&self, tile: Tile) -> u32 {
        self.texture(tile.slot()).map_or(0, |texture| texture.layout.pages(tile))
    }

    /// In order, so that rows stay together.
    fn tiles_of(&self, slot: Slot, keep: impl Fn(Tile) -> bool) -> Vec<Tile> {
        let entries = self.texture(slot).into_iter().flat_map(|texture| texture.entries.keys());
        let mut tiles: Vec<_> = entries.copied().filter(|&tile| keep(tile)).collect();
        tiles.sort_unstable();
        tiles
    }

    fn count(&mut self, slot: Slot, add: impl Fn(&mut Counts)) {
        add(&mut self.totals);
        self.texture_mut(slot).into_iter().for_each(|texture| add(&mut texture.counts));
    }

    /// The one place where an entry changes state, so that all tallies follow. Returns the old one.
    fn transition(&mut self, tile: Tile, new: State) -> Option<State> {
        let texture = self.textures.get_mut(tile.slot().index())?.as_mut()?;
        let is_quick = !texture.grain(tile).is_slow;
        let (pages, entry) = (texture.layout.pages(tile), texture.entries.get_mut(&tile)?);
        let old = std::mem::replace(&mut entry.state, new);
        for (state, sign) in [(&old, -1), (&entry.state, 1)] {
            let add = |tally: &mut u32, amount: u32| {
                *tally = tally.wrapping_add_signed(sign * amount as i32)
            };
            match state {
                State::Loading(_) => {
                    add(&mut self.promised, pages);
                    add(&mut texture.loading, is_quick.into());
                }
                State::Filling(..) => add(&mut self.filling, pages),
                State::Resident(_) => {
                    add(&mut texture.counts.resident_pages, pages);
                    add(&mut self.totals.resident_pages, pages);
                    add(&mut self.tail_pages, if tile.is_tail() { pages } else { 0 });
                }
                State::Queued | State::Parked | State::Failed => continue,
            }
            add(&mut texture.holding, 1);
        }
        Some(old)
    }

    /// Takes away a tile's load or pages, and leaves it `Queued` but in no queue.
    fn strip(&mut self, tile: Tile) {
        if let Some(&State::Loading(load)) = self.state(tile) {
            self.cancel(load);
        }
        let page = match self.transition(tile, State::Queued) {
            Some(State::Resident(page)) => {
                self.recency.remove(self.class(tile), tile);
                self.changes.push(Change::Unpublish(tile));
                page
            }
            Some(State::Filling(_, page)) => page,
            _ => return,
        };
        let texture = self.textures[tile.slot().index()].as_ref();
        for run in texture.into_iter().flat_map(|texture| texture.runs(tile, page)) {
            self.pool.retire(run.page, run.len);
            *self.retiring.entry(tile).or_default() += 1;
            self.changes.push(Change::Retire(run));
        }
    }

    fn forget(&mut self, tile: Tile) {
        self.strip(tile);
        let entry = self.texture_mut(tile.slot()).and_then(|texture| {
            if texture.hints.contains(Hints::SEQUENTIAL) {
                texture.needed.remove(&tile);
            }
            texture.entries.remove(&tile)
        });
        if entry.is_some_and(|entry| entry.pins > 0) {
            self.pinned -= self.pages(tile);
        }
    }

    /// Drops a tile, and asks for it afresh if the host is counting on it.
    fn restart(&mut self, tile: Tile) {
        let completed = self.completed;
        let Some(entry) = self.entry_mut(tile) else { return };
        if entry.pins > 0
            || entry.for_host
                && !matches!(entry.state, State::Resident(_) if entry.held_for <= completed)
        {
            (entry.failures, entry.for_host) = (0, true);
            let is_pinned = entry.pins > 0;
            self.strip(tile);
            if is_pinned {
                self.wants.host.push_front(tile)
            } else {
                self.wants.host.push_back(tile)
            }
        } else {
            self.forget(tile);
        }
    }

    fn close(&mut self, slot: Slot) {
        if let Some(texture) = self.texture_mut(slot).filter(|t| t.array == Array::Open) {
            texture.array = Array::Closed;
            let bytes = texture.array_bytes;
            self.closing_bytes += bytes;
            self.changes.push(Change::Close(slot, bytes));
        }
    }
}

type TileSet = FxHashSet<Tile>;
