//! Turning a texture's wanted tiles into loads. The scheduler decides which texture's turn it is.

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::residency::arrays::ArrayState;
use crate::residency::entries::{Event, Obstacle, State, Tally};
use crate::residency::failures::QUICK_BACKOFF;
use crate::residency::pressure::Shortage;
use crate::residency::wants::Queue;
use crate::residency::{Change, LoadId, Residency};
use crate::texture::{Batching, FrameIndex, Slot, Tile, Urgency, Why};

pub(crate) const MAX_LOAD_TILES: usize = 16;

/// One tail, or some tiles of one level of one texture.
#[derive(Clone, Debug)]
pub(crate) struct Load {
    pub id: LoadId,
    /// In order. There is at least one.
    pub tiles: Vec<Tile>,
    /// These tiles have been evicted before, so they may well be again.
    pub is_reload: bool,
    /// It is the last attempt at a tail, which should now be made around whatever cannot be read.
    pub may_patch: bool,
    /// An earlier attempt at it has failed, so the device must not be the one to decode it.
    pub needs_host: bool,
}

impl Load {
    pub fn slot(&self) -> Slot {
        self.tiles[0].slot()
    }
}

pub(super) struct Started {
    pub tiles: Vec<Tile>,
    /// It may take long, so it has given up its promise of pages until it ends.
    pub is_suspended: bool,
}

/// The loads that have started, and have not yet been given pages.
#[derive(Default)]
pub(crate) struct Loads {
    started: FxHashMap<LoadId, Started>,
    next: LoadId,
    /// Roughly how many of the newest frame's misses, in all textures, are still to start.
    newest_backlog: usize,
}

impl Loads {
    pub(super) fn expect(&mut self, misses: usize) {
        self.newest_backlog = misses;
    }

    pub(super) fn tiles(&self, load: LoadId) -> &[Tile] {
        self.started.get(&load).map_or(&[], |started| &started.tiles)
    }

    pub(super) fn is_suspended(&self, load: LoadId) -> bool {
        self.started.get(&load).is_some_and(|started| started.is_suspended)
    }

    /// Returns false if it is gone, or was so already.
    fn set_suspended(&mut self, load: LoadId, is_suspended: bool) -> bool {
        let Some(started) = self.started.get_mut(&load) else { return false };
        std::mem::replace(&mut started.is_suspended, is_suspended) != is_suspended
    }

    pub(super) fn remove(&mut self, load: LoadId) -> Option<Started> {
        self.started.remove(&load)
    }

    pub(super) fn newest_with_promise(&self) -> Option<LoadId> {
        self.started.iter().filter(|(_, started)| !started.is_suspended).map(|(id, _)| *id).max()
    }
}

impl Residency {
    /// Does what has become due. Call it before looking for loads.
    pub fn advance(&mut self, now: Duration) {
        self.retry_due(now);
        if self.pressure.take_relief() {
            self.requeue_misses_since(self.clock.first_unreported().min(self.first_current()));
        }
    }

    /// Gives back the slabs that are empty, if the streamer is to keep none. Call it when no load can start.
    pub fn give_back_slabs(&mut self) {
        while let Some(slab) = self.pool.give_back() {
            self.changes.push(Change::Release(slab));
        }
    }

    /// A texture whose next load may have changed, and how urgent that is if it has one.
    pub fn next_changed(&mut self, now: Duration) -> Option<(Slot, Option<Urgency>)> {
        let slot = self.wants.take_changed()?;
        let next = self.next_tile(slot, now);
        Some((slot, next.map(|(queue, tile)| self.urgency(queue, tile))))
    }

    fn urgency(&self, queue: Queue, tile: Tile) -> Urgency {
        let slot = tile.slot();
        let Some(entry) = self.entries.get(tile) else { return Urgency::Ahead };
        if self.textures[slot].desc.policy.is_urgent {
            Urgency::LowLatency
        } else if queue.is_hosts() && !tile.is_tail() {
            Urgency::Host(self.wants.host_turn(slot))
        } else if entry.demand.is_predicted && entry.demand.why != Why::Asked && !queue.is_hosts() {
            Urgency::Ahead
        } else if tile.is_tail() {
            Urgency::Tail
        } else {
            Urgency::Miss(Reverse((entry.demand.reported, tile.level())))
        }
    }

    /// The next tile of a texture that can start to load, and its queue. Those before it that cannot are
    /// dealt with.
    fn next_tile(&mut self, slot: Slot, now: Duration) -> Option<(Queue, Tile)> {
        loop {
            let skip_host = self.entries.obstacle(slot) == Obstacle::Room;
            let (queue, tile) = self.wants.front(slot, skip_host)?;
            if self.entries.state(tile) == Some(State::Queued) {
                match self.arrays.state(slot) {
                    ArrayState::Open if self.mapped.wait_if_retiring(tile) => {
                        self.entries.apply(tile, Event::Park);
                    }
                    ArrayState::Open => return Some((queue, tile)),
                    ArrayState::Failed(error) => self.give_up(tile, error.clone(), now),
                    ArrayState::Closed | ArrayState::Opening => {
                        self.arrays.want_open(slot);
                        return None;
                    }
                }
            }
            self.pop(queue, tile);
        }
    }

    fn pop(&mut self, queue: Queue, tile: Tile) {
        self.wants.pop(tile.slot(), queue);
        if queue == Queue::Lasting {
            self.entries.update(tile, |entry| entry.demand.is_lasting = false);
        }
    }

    /// Starts a texture's most urgent load, and makes room for it. `workers` share the backlog.
    pub fn start_load(&mut self, slot: Slot, workers: usize, now: Duration) -> Option<Load> {
        let id = self.loads.next;
        let (mut tiles, mut share) = (Vec::new(), 0);
        self.wants.note_change(slot);
        while let Some((queue, tile)) = self.next_tile(slot, now) {
            if tiles.is_empty() {
                share = self.share_of_backlog(slot, queue, workers);
            } else if !self.can_join(&tiles, tile, share) {
                break;
            }
            // It is marked first, so that its texture is not closed to make room for it.
            self.entries.apply(tile, Event::Start(id));
            if self.promise_pages(tile, 1) {
                self.pop(queue, tile);
                tiles.push(tile);
                continue;
            }
            self.entries.apply(tile, Event::Queue);
            if self.lack_room(queue, tile) {
                break;
            }
        }
        let first = *tiles.first()?;
        tiles.sort_unstable();
        self.wants.note_load(slot);
        self.loads.next.0 += 1;
        self.loads.newest_backlog = self.loads.newest_backlog.saturating_sub(tiles.len());
        self.loads.started.insert(id, Started { tiles: tiles.clone(), is_suspended: false });
        let failed_attempts = self.entries.get(first).map_or(0, |entry| entry.failed_attempts);
        let needs_host = failed_attempts > 0
            || tiles.iter().any(|&t| self.entries.get(t).is_some_and(|e| e.needs_host));
        Some(Load {
            id,
            needs_host,
            tiles,
            is_reload: self.evicted.get(first, self.textures[slot].tenancy).is_some(),
            may_patch: first.is_tail() && usize::from(failed_attempts) >= QUICK_BACKOFF.len(),
        })
    }

    /// How many tiles a load should have, at most.
    fn share_of_backlog(&mut self, slot: Slot, queue: Queue, workers: usize) -> usize {
        match self.textures[slot].desc.policy.batching {
            Batching::Smallest => 0,
            Batching::Largest => MAX_LOAD_TILES,
            Batching::Even => {
                let elsewhere =
                    self.loads.newest_backlog.min(self.entries.count(Tally::Awaited) as usize)
                        + self.entries.count(Tally::QueuedForHost) as usize;
                let backlog = self.wants.backlog(slot, queue).max(elsewhere);
                // Loads shrink only near the end of a burst, where that evens out the workers.
                (backlog + (self.pool.promised() as usize).min(3 * backlog)).div_ceil(workers)
            }
        }
    }

    fn can_join(&self, tiles: &[Tile], tile: Tile, share: usize) -> bool {
        let (last, grain) = (tiles[tiles.len() - 1], self.textures[tile.slot()].grain(tile));
        let is_alike = tile.level() == last.level() && !tile.is_tail() && !grain.loads_singly;
        // A retry goes alone, so that a bad tile takes no others with it.
        let is_fresh =
            |tile| self.entries.get(tile).is_some_and(|entry| entry.failed_attempts == 0);
        let cell = |tile: Tile| (tile.column() >> grain.column_bits, tile.row() >> grain.row_bits);
        let cell_tiles = 1 << (grain.column_bits + grain.row_bits);
        let has_room_for_cell = tiles.len() < share && tiles.len() + cell_tiles <= MAX_LOAD_TILES;
        is_alike
            && tiles.len() < MAX_LOAD_TILES
            && (cell(tile) == cell(last) || has_room_for_cell)
            && is_fresh(tile)
            && (tiles.len() > 1 || is_fresh(last))
    }

    /// Promises pages to `count` tiles like this one, evicting what that takes. Returns whether it could.
    fn promise_pages(&mut self, tile: Tile, count: u32) -> bool {
        let desc = &self.textures[tile.slot()].desc;
        let (class, pages) = (desc.class, count * desc.layout.pages(tile));
        self.pool.promise(class, pages);
        let fits = self.pool.keeps_promises() || self.make_room_for(tile);
        if !fits {
            self.pool.withdraw_promise(class, pages);
        }
        fits
    }

    /// Deals with a queued tile that has found no room. Returns whether the queues have been reordered.
    fn lack_room(&mut self, queue: Queue, tile: Tile) -> bool {
        let Some(entry) = self.entries.get(tile) else { return false };
        let (reported, is_for_host) = (entry.demand.reported, entry.is_for_host());
        let is_asked = entry.demand.why == Why::Asked && reported != FrameIndex::default();
        if is_asked && reported >= self.first_current() {
            let was_pressed = self.is_pressed();
            self.pressure.note(Shortage::NoPage, self.completed());
            if !was_pressed && self.knows_working_set() && !self.is_offline {
                // Its stand-ins were passed over as not worth loading. Now they are, and they go first.
                self.requeue_misses_since(self.first_current());
                return true;
            }
        } else if is_asked {
            self.pressure.note_unmet(reported);
        }
        // A frame will ask again if it still cares. The host will not, so its tile keeps its place.
        if is_for_host {
            self.block_host(tile.slot());
        } else {
            self.entries.apply(tile, Event::Defer);
        }
        if !(is_for_host && queue.is_hosts()) {
            self.pop(queue, tile);
        }
        false
    }

    /// Lets other loads have the pages of one that may take long. It must [resume](Self::resume) before
    /// it is placed.
    pub fn suspend(&mut self, load: LoadId) {
        if !self.loads.set_suspended(load, true) {
            return;
        }
        let tiles = self.loads.tiles(load).to_vec();
        self.withdraw_promise(&tiles);
        tiles.into_iter().for_each(|tile| self.drop_if_unwanted(tile));
        self.unblock_host();
    }

    /// Says that a suspended load has stalled, so that what it kept out may fit after all.
    pub fn note_stall(&mut self, load: LoadId) {
        self.suspend(load);
        self.note_room();
    }

    /// Makes sure that a load whose texels are ready has room. Returns false if it has been cancelled,
    /// as it is if there is none.
    pub fn resume(&mut self, load: LoadId) -> bool {
        let tiles = self.loads.tiles(load);
        let (Some(&first), count) = (tiles.first(), tiles.len() as u32) else { return false };
        if !self.loads.is_suspended(load) {
            return true;
        }
        if !self.promise_pages(first, count) {
            self.cancel(load);
            return false;
        }
        self.loads.set_suspended(load, false)
    }

    fn withdraw_promise(&mut self, tiles: &[Tile]) {
        let desc = &self.textures[tiles[0].slot()].desc;
        self.pool.withdraw_promise(desc.class, tiles.len() as u32 * desc.layout.pages(tiles[0]));
    }

    /// Ends a load that will get no pages, and returns its tiles, which are still `Loading`.
    pub(super) fn end_load(&mut self, load: LoadId) -> Vec<Tile> {
        let Some(Started { tiles, is_suspended }) = self.loads.remove(load) else {
            return Vec::new();
        };
        if !is_suspended {
            self.withdraw_promise(&tiles);
            self.unblock_host();
        }
        tiles
    }

    /// Stops a load, and queues again those of its tiles that are still wanted.
    pub fn cancel(&mut self, load: LoadId) {
        self.cancel_except(load, None);
    }

    /// Likewise, but leaves one of its tiles to the caller.
    pub(super) fn cancel_except(&mut self, load: LoadId, spared: Option<Tile>) {
        let tiles = self.end_load(load);
        self.changes.extend((!tiles.is_empty()).then_some(Change::Cancel(load)));
        tiles.into_iter().filter(|&tile| Some(tile) != spared).for_each(|tile| self.requeue(tile));
    }
}
