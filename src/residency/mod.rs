//! Which tiles are wanted, loading, resident and evicted: events in, [`Change`]s out.
//!
//! It has no threads, no clock and no I/O, and knows no GPU API. Room is made when a load starts, so
//! that nothing is decoded in vain. Pages are chosen when it ends, so that neighbours that were decoded
//! apart still get consecutive pages.
//!
//! Each kind of fact belongs to one type, whose fields are its own:
//!
//! | type | owns |
//! |---|---|
//! | [`Clock`] | Frames, and the rounds that they make up |
//! | [`Views`] | How many frames the working set spans |
//! | [`Entries`] | Each tile's state machine |
//! | [`Wants`], [`Standing`] | The order in which wanted tiles load, and when a miss lapses |
//! | [`Pool`] | Pages, promises and slabs |
//! | [`Sharing`] | The pages that hold several tiles |
//! | [`Arrays`] | Which textures are open, and what that costs |
//! | [`Recency`], [`History`] | The order of eviction, and tiles that were dropped lately |
//! | [`Pressure`] | Whether room is short, and why |
//! | [`Failures`], [`Tickets`] | Failed tiles and their retries, and who is waiting for what |
//!
//! [`Residency`] holds one of each. The files in `events` carry each kind of event through them.

mod arrays;
mod clock;
mod counts;
mod entries;
mod events;
mod failures;
mod history;
mod lru;
#[cfg(test)]
pub(crate) mod model;
mod pool;
mod pressure;
mod recency;
mod runs;
mod sharing;
mod standing;
#[cfg(test)]
mod tests;
mod tickets;
mod views;
mod wants;

use rustc_hash::FxHashMap;

use arrays::Arrays;
use clock::Clock;
pub use counts::Counts;
use entries::{Entries, Role, Tally};
pub(crate) use events::{Attempt, Load, MAX_LOAD_TILES, Progress, TicketProgress, Wanted};
use failures::Failures;
use history::{History, Tenancy};
use pool::Pool;
use pressure::Pressure;
use recency::{Group, Recency};
use sharing::Sharing;
use standing::Standing;
pub(crate) use tickets::TicketId;
use tickets::Tickets;
use views::Views;
use wants::Wants;

use crate::texture::{
    BLOCK_PAGES, FewSlabs, FrameIndex, Layout, MemoryPolicy, PAGE_BYTES, Page, PageClass, Policy,
    Run, Slab, Slot, Slots, Tile,
};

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
    /// Stop this load. Its result is no longer wanted.
    Cancel(LoadId),
    /// Give a slab's memory back, then call [`Residency::released`].
    Release(usize),
}

/// Later loads have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LoadId(u64);

/// How a level of a source is best read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grain {
    /// Tiles that are decoded together form a cell of 2ⁿ columns and 2ⁿ rows.
    pub column_bits: u8,
    pub row_bits: u8,
    /// Each tile takes so long to make that it should not wait for another.
    pub loads_singly: bool,
}

/// What it takes to get a texture's tail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TailCost {
    /// One short load.
    Read,
    /// A pass over the source.
    Pass,
    /// A pass so long that a frame's misses should not be waited for along with it.
    LongPass,
    /// A pass so long that only a caller who has asked for the tail itself should wait for it.
    HugePass,
}

/// All that residency is told about a texture.
pub(crate) struct Description {
    pub layout: Layout,
    pub policy: Policy,
    pub class: PageClass,
    /// By level. The last also stands for the tail.
    pub grains: Vec<Grain>,
    pub tail_cost: TailCost,
    /// If its tail takes only a lot of a page, how often the page is halved each way for that.
    pub tail_split: u32,
}

struct Texture {
    desc: Description,
    tenancy: Tenancy,
    /// Feedback from earlier frames is about the slot's previous texture.
    first_frame: FrameIndex,
    counts: Counts,
}

impl Texture {
    fn grain(&self, tile: Tile) -> Grain {
        self.desc.grains[(tile.level() as usize).min(self.desc.grains.len() - 1)]
    }

    /// The role of its tail when nobody has asked for that itself, for one who will not wait for a tail
    /// that costs `too_much`.
    fn stand_in_role(&self, too_much: TailCost) -> Role {
        if self.desc.tail_cost >= too_much { Role::SlowStandIn } else { Role::StandIn }
    }

    fn group(&self) -> Group {
        Group { order: self.desc.policy.eviction, class: self.desc.class }
    }
}

pub(crate) struct Residency {
    memory: MemoryPolicy,
    /// Only exact samples are of use, so nothing coarser is worth loading in a tile's place.
    is_offline: bool,
    /// See `events::names`.
    hides_lots: bool,
    textures: Slots<Texture>,
    last_tenancy: Tenancy,
    clock: Clock,
    views: Views,
    entries: Entries,
    wants: Wants,
    standing: Standing,
    loads: events::Loads,
    mapped: events::Mapped,
    pool: Pool,
    sharing: Sharing,
    arrays: Arrays,
    recency: Recency,
    evicted: History,
    lapsed: History,
    pressure: Pressure,
    /// The textures whose next pin or request has found no room.
    blocked: Vec<Slot>,
    /// The last frame that missed a tile which the host had asked for too.
    missed_a_request: FrameIndex,
    failures: Failures,
    tickets: Tickets,
    /// For reading ahead: the first and last frames known to have needed each tile.
    needed: FxHashMap<Tile, (FrameIndex, FrameIndex)>,
    totals: Counts,
    changes: Vec<Change>,
}

impl Residency {
    /// A slab has at most `slab_blocks` blocks. There is no room until [`resize`](Self::resize).
    pub fn new(slab_blocks: u32, few_slabs: Option<FewSlabs>, memory: MemoryPolicy) -> Self {
        Self {
            memory,
            is_offline: false,
            hides_lots: false,
            textures: Slots::default(),
            last_tenancy: Tenancy::default(),
            clock: Clock::default(),
            views: Views::default(),
            entries: Entries::default(),
            wants: Wants::default(),
            standing: Standing::default(),
            loads: events::Loads::default(),
            mapped: events::Mapped::default(),
            pool: Pool::new(slab_blocks, few_slabs, memory.allocation),
            sharing: Sharing::default(),
            arrays: Arrays::default(),
            recency: Recency::default(),
            evicted: History::default(),
            lapsed: History::default(),
            pressure: Pressure::default(),
            blocked: Vec::new(),
            missed_a_request: FrameIndex::default(),
            failures: Failures::default(),
            tickets: Tickets::default(),
            needed: FxHashMap::default(),
            totals: Counts::default(),
            changes: Vec::new(),
        }
    }

    /// Slabs to make, before any fill or release.
    pub fn take_slabs(&mut self) -> Vec<Slab> {
        self.pool.take_slabs_to_make()
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Tells of the last frame that has begun. It cannot see what is published from now on.
    pub fn set_begun(&mut self, frame: FrameIndex) {
        self.clock.begun = frame;
    }

    pub fn set_offline(&mut self, is_offline: bool) {
        self.is_offline = is_offline;
        self.views.reset(&self.clock);
    }

    /// The last frame whose feedback is in.
    pub fn completed(&self) -> FrameIndex {
        self.clock.completed()
    }

    pub fn layout(&self, slot: Slot) -> Option<Layout> {
        self.textures.get(slot).map(|texture| texture.desc.layout)
    }

    pub fn counts(&self, slot: Slot) -> Counts {
        let counts = self.textures.get(slot).map(|texture| texture.counts).unwrap_or_default();
        let own = u64::from(self.entries.count_of(slot, Tally::ResidentPages)) * PAGE_BYTES as u64;
        Counts { resident_bytes: own + self.sharing.bytes(Some(slot)), ..counts }
    }

    pub fn totals(&self) -> Counts {
        let own = u64::from(self.entries.count(Tally::ResidentPages)) * PAGE_BYTES as u64;
        Counts { resident_bytes: own + self.sharing.bytes(None), ..self.totals }
    }

    pub fn committed_blocks(&self) -> u32 {
        self.pool.committed()
    }

    /// What the open arrays take, apart from pages.
    pub fn array_bytes(&self) -> u64 {
        self.arrays.taken()
    }

    pub fn array_bytes_of(&self, slot: Slot) -> u64 {
        self.arrays.bytes_of(slot)
    }

    /// In pages.
    pub fn capacity(&self) -> u32 {
        self.pool.capacity()
    }

    pub fn is_half_full(&self) -> bool {
        self.pool.spare() <= self.capacity() / 2
    }

    pub fn pinned_pages(&self) -> u32 {
        self.entries.count(Tally::PinnedPages)
    }

    /// How many pages the pins take under a limit of `blocks`. With few slabs, those of each class but `except`
    /// count as whole slabs.
    pub fn pinned_footprint(&self, blocks: u32, except: Option<PageClass>) -> u32 {
        let Some(few) = self.pool.few_slabs().filter(|_| self.pinned_pages() > 0) else {
            return self.pinned_pages();
        };
        let mut by_class = FxHashMap::<_, u32>::default();
        for (slot, texture) in self.textures.iter() {
            *by_class.entry(texture.desc.class).or_default() +=
                self.entries.count_of(slot, Tally::PinnedPages);
        }
        let slab_pages = few.divide(blocks).0 * BLOCK_PAGES;
        let kept = |(class, pages): (_, u32)| {
            if Some(class) == except { pages } else { pages.next_multiple_of(slab_pages) }
        };
        by_class.into_iter().map(kept).sum()
    }

    /// A texture's tiles that samples can take as exact.
    pub fn resident(&self, slot: Slot) -> Vec<Tile> {
        self.entries
            .tiles_of(slot, |_, entry| entry.state().is_resident() && entry.failure.is_none())
    }

    /// The pages that resident tails have, whole or in lots.
    fn tail_pages(&self) -> u32 {
        self.entries.count(Tally::TailPages) + self.sharing.split_pages()
    }

    fn count(&mut self, slot: Slot, add: impl Fn(&mut Counts)) {
        add(&mut self.totals);
        add(&mut self.textures[slot].counts);
    }

    /// A tile last read before this frame is not in the working set.
    fn unused_before(&self) -> FrameIndex {
        self.clock.unread_before(self.views.span())
    }

    /// The first frame of the working set.
    fn first_current(&self) -> FrameIndex {
        self.completed().next().minus(self.views.span())
    }

    /// Whether every frame of the working set reported all that it read.
    fn knows_working_set(&self) -> bool {
        self.clock.knows_all_of_last(self.views.span())
    }
}
