//! Each known tile's state machine, and tallies of the states that always agree with it.
//!
//! ```text
//! Deferred ⇄ Queued ──▶ Loading ──▶ Filling ──▶ Resident
//!             ⇅ ▲          │           │
//!          Parked ◀────────┴───────────┤ a failure: Parked until the next attempt, or Failed
//!               └────── Failed ◀───────┘
//! ```

use super::LoadId;
use super::runs::RunMap;
use crate::Error;
use crate::texture::{FrameIndex, Page, Slot, Slots, Tile, Why};

/// A page is the tile's own, or the first of a tail's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It is in no queue: it is new, found no room, or is not yet worth loading.
    Deferred,
    Queued,
    /// It waits for its old page to be unmapped, or for its next attempt.
    Parked,
    Loading(LoadId),
    Filling(LoadId, Page),
    Resident(Page),
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Queue,
    Park,
    Start(LoadId),
    Place(Page),
    Land,
    Fail,
    /// It gives up its place in the queues, its load or its pages.
    Defer,
}

impl State {
    /// The state that follows an event, or `None` if that cannot happen in this one.
    fn after(self, event: Event) -> Option<Self> {
        use State::*;
        Some(match (self, event) {
            (_, Event::Defer) => Deferred,
            (Deferred | Queued | Parked | Loading(_) | Failed, Event::Queue) => Queued,
            (Queued | Loading(_) | Filling(..), Event::Park) => Parked,
            (Queued, Event::Start(load)) => Loading(load),
            (Loading(load), Event::Place(page)) => Filling(load, page),
            (Filling(_, page), Event::Land) => Resident(page),
            (Queued | Loading(_) | Filling(..), Event::Fail) => Failed,
            _ => return None,
        })
    }

    /// Whether the tile is on its way to being resident.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Queued | Self::Parked | Self::Loading(_) | Self::Filling(..))
    }

    pub fn is_resident(self) -> bool {
        matches!(self, Self::Resident(_))
    }
}

/// What frames have said about a tile.
#[derive(Debug)]
pub(super) struct Demand {
    /// The last frame that read or missed it, or the default if none has.
    pub reported: FrameIndex,
    /// Why it was last missed.
    pub why: Why,
    /// How many frames have missed it.
    pub misses: u8,
    /// The miss stands for this many frames, since it has lapsed before and come back.
    pub patience: u32,
    /// It is wanted because a view is heading for it.
    pub is_predicted: bool,
    /// It is in its texture's queue of lasting misses.
    pub is_lasting: bool,
}

/// What a tile is wanted for. Only a tail can be a stand-in. The first is the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// A sample or the host has asked for the tile itself.
    Named,
    /// It is wanted only for finer levels to fall back on.
    StandIn,
    /// Likewise, and it takes so long to make that no `wait` waits for it.
    SlowStandIn,
}

#[derive(Debug)]
pub(super) struct Entry {
    state: State,
    pub pages: u32,
    /// The page that it has, or had last, is a shared one.
    pub is_sharing: bool,
    pub demand: Demand,
    /// When it was first asked for, in microseconds.
    pub first_asked: u64,
    /// Set by `request`. The load goes on even if the tile is unpinned, or no frame asks for it.
    pub is_requested: bool,
    pub tickets: u32,
    pub pins: u32,
    /// Only a pin can evict it before this frame has had its chance to read it.
    pub held_for: FrameIndex,
    pub role: Role,
    pub failed_attempts: u8,
    /// The device could not decode it.
    pub needs_host: bool,
    /// Why it was given up. This stays while it is tried again in the background. On a resident tail, it
    /// is why the tail has holes.
    pub failure: Option<Box<Error>>,
}

impl Entry {
    pub fn new(pages: u32, first_asked: u64) -> Self {
        Self {
            state: State::Deferred,
            pages,
            is_sharing: false,
            demand: Demand {
                reported: FrameIndex::default(),
                why: Why::Ancestor,
                misses: 0,
                patience: 0,
                is_predicted: false,
                is_lasting: false,
            },
            first_asked,
            is_requested: false,
            tickets: 0,
            pins: 0,
            held_for: FrameIndex::default(),
            role: Role::Named,
            failed_attempts: 0,
            needs_host: false,
            failure: None,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn apply(&mut self, event: Event) {
        let next = self.state.after(event);
        debug_assert!(next.is_some(), "{event:?} cannot happen to a tile that is {:?}", self.state);
        self.state = next.unwrap_or(self.state);
    }

    /// Whether the host has asked for it, so that it does not lapse.
    pub fn is_for_host(&self) -> bool {
        self.is_requested || self.tickets > 0 || self.pins > 0
    }

    /// Whether it has failed those who want it. A tail with holes still does for a stand-in.
    pub fn is_lost(&self) -> bool {
        self.failure.is_some() && self.is_lost_as(self.role)
    }

    /// Whether its failure, if it has one, matters to somebody who wants it in this role.
    pub fn is_lost_as(&self, role: Role) -> bool {
        role == Role::Named || (role == Role::StandIn && !self.state.is_resident())
    }

    /// A bit for each tally that this counts in.
    fn tallies(&self, tile: Tile) -> u16 {
        let (state, is_pinned) = (self.state, self.pins > 0);
        let is_awaited =
            state.is_pending() && self.role != Role::SlowStandIn && self.failure.is_none();
        let holds_pages =
            matches!(state, State::Loading(_) | State::Filling(..) | State::Resident(_));
        let bit = |tally: Tally, is_in: bool| u16::from(is_in) << tally as u16;
        let has_own_pages = state.is_resident() && !self.is_sharing;
        bit(Tally::ResidentPages, has_own_pages)
            | bit(Tally::TailPages, has_own_pages && tile.is_tail())
            | bit(Tally::PinnedPages, is_pinned)
            | bit(Tally::Holding, holds_pages)
            | bit(Tally::Awaited, is_awaited)
            | bit(Tally::AwaitedByHost, is_awaited && self.is_for_host())
            | bit(Tally::QueuedForHost, is_awaited && self.is_for_host() && state == State::Queued)
            | bit(Tally::AwaitedPins, is_awaited && is_pinned)
            | bit(Tally::Failed, self.failure.is_some())
            | bit(Tally::FailedPins, is_pinned && self.is_lost())
    }
}

/// The first three count pages, and the others count tiles. Only the third counts shared pages, once for each
/// tile, since a pin may come to need its own.
#[derive(Clone, Copy)]
pub(super) enum Tally {
    ResidentPages,
    TailPages,
    PinnedPages,
    /// Tiles that have pages or are being loaded, and so need their texture's array.
    Holding,
    /// Pending tiles that a `wait` waits for.
    Awaited,
    AwaitedByHost,
    QueuedForHost,
    AwaitedPins,
    Failed,
    FailedPins,
}

const TALLIES: usize = Tally::FailedPins as usize + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Tallies([u32; TALLIES]);

impl Tallies {
    fn add(&mut self, (mut bits, pages): (u16, u32), sign: i32) {
        while bits != 0 {
            let index = bits.trailing_zeros() as usize;
            let amount = if index <= Tally::PinnedPages as usize { pages as i32 } else { 1 };
            self.0[index] = self.0[index].wrapping_add_signed(sign * amount);
            bits &= bits - 1;
        }
    }
}

/// What, if anything, holds up a texture's queued tiles. The totals are kept apart by this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Obstacle {
    None,
    /// Its array is not open.
    #[default]
    Array,
    /// The host's next pin or request has found no room.
    Room,
}

#[derive(Default)]
struct Texture {
    entries: RunMap<Entry>,
    tallies: Tallies,
    obstacle: Obstacle,
}

#[derive(Default)]
pub(super) struct Entries {
    textures: Slots<Texture>,
    /// By obstacle.
    totals: [Tallies; 3],
}

impl Entries {
    pub fn add_texture(&mut self, slot: Slot) {
        self.textures.insert(slot, Texture::default());
    }

    /// It must have no entries left.
    pub fn remove_texture(&mut self, slot: Slot) {
        let removed = self.textures.remove(slot);
        debug_assert!(removed.is_none_or(|texture| texture.tallies == Tallies::default()));
    }

    #[inline]
    pub fn get(&self, tile: Tile) -> Option<&Entry> {
        self.textures.get(tile.slot())?.entries.get(tile)
    }

    pub fn state(&self, tile: Tile) -> Option<State> {
        self.get(tile).map(Entry::state)
    }

    /// Adds an entry that counts in no tally yet.
    pub fn insert(&mut self, tile: Tile, entry: Entry) {
        debug_assert_eq!(entry.tallies(tile), 0);
        self.textures[tile.slot()].entries.insert(tile, entry);
    }

    /// The one way to change an entry, so that the tallies follow.
    #[inline]
    pub fn update<T>(&mut self, tile: Tile, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let texture = self.textures.get_mut(tile.slot())?;
        let entry = texture.entries.get_mut(tile)?;
        let before = (entry.tallies(tile), entry.pages);
        let result = change(entry);
        let after = (entry.tallies(tile), entry.pages);
        if before != after {
            let kept = if before.1 == after.1 { before.0 & after.0 } else { 0 };
            for tallies in [&mut texture.tallies, &mut self.totals[texture.obstacle as usize]] {
                tallies.add((before.0 & !kept, before.1), -1);
                tallies.add((after.0 & !kept, after.1), 1);
            }
        }
        Some(result)
    }

    pub fn apply(&mut self, tile: Tile, event: Event) {
        self.update(tile, |entry| entry.apply(event));
    }

    pub fn remove(&mut self, tile: Tile) -> Option<Entry> {
        let texture = self.textures.get_mut(tile.slot())?;
        let entry = texture.entries.remove(tile)?;
        for tallies in [&mut texture.tallies, &mut self.totals[texture.obstacle as usize]] {
            tallies.add((entry.tallies(tile), entry.pages), -1);
        }
        Some(entry)
    }

    pub fn len_of(&self, slot: Slot) -> usize {
        self.textures.get(slot).map_or(0, |texture| texture.entries.len())
    }

    /// Some of a texture's tiles, sorted so that rows stay together.
    pub fn tiles_of(&self, slot: Slot, keep: impl Fn(Tile, &Entry) -> bool) -> Vec<Tile> {
        let entries =
            self.textures.get(slot).into_iter().flat_map(|texture| texture.entries.iter());
        let mut tiles: Vec<_> =
            entries.filter(|(tile, entry)| keep(*tile, entry)).map(|(tile, _)| tile).collect();
        tiles.sort_unstable();
        tiles
    }

    pub fn obstacle(&self, slot: Slot) -> Obstacle {
        self.textures[slot].obstacle
    }

    pub fn set_obstacle(&mut self, slot: Slot, obstacle: Obstacle) {
        let texture = &mut self.textures[slot];
        for (index, count) in texture.tallies.0.into_iter().enumerate() {
            self.totals[texture.obstacle as usize].0[index] -= count;
            self.totals[obstacle as usize].0[index] += count;
        }
        texture.obstacle = obstacle;
    }

    pub fn count_of(&self, slot: Slot, tally: Tally) -> u32 {
        self.textures.get(slot).map_or(0, |texture| texture.tallies.0[tally as usize])
    }

    /// The total over the textures that have this obstacle.
    pub fn count_behind(&self, obstacle: Obstacle, tally: Tally) -> u32 {
        self.totals[obstacle as usize].0[tally as usize]
    }

    pub fn count(&self, tally: Tally) -> u32 {
        self.totals.iter().map(|totals| totals.0[tally as usize]).sum()
    }
}
