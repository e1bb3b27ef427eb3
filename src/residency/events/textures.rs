//! Adding, invalidating and removing textures, and opening and closing their arrays.

use std::time::Duration;

use super::host::Interest;
use crate::Error;
use crate::residency::arrays::ArrayState;
use crate::residency::entries::{Entry, Event, Obstacle, Role, State, Tally};
use crate::residency::pressure::Shortage;
use crate::residency::{Change, Counts, Description, Residency, Texture};
use crate::texture::{Layout, Region, Slot, Tail, Tile, Why};

impl Residency {
    /// Its array will take `array_bytes` of the budget while it is open.
    pub fn add(&mut self, slot: Slot, desc: Description, array_bytes: u64) {
        self.last_tenancy.0 += 1;
        self.pool.add_class(desc.class);
        let (tenancy, first_frame) = (self.last_tenancy, self.clock.begun.next());
        self.textures
            .insert(slot, Texture { desc, tenancy, first_frame, counts: Counts::default() });
        self.entries.add_texture(slot);
        self.wants.add_texture(slot);
        self.arrays.add(slot, array_bytes);
    }

    pub fn remove(&mut self, slot: Slot) {
        for tile in self.entries.tiles_of(slot, |_, _| true) {
            self.forget(tile);
        }
        self.close(slot);
        self.failures.end_outage(slot);
        self.arrays.remove(slot);
        self.wants.remove_texture(slot);
        self.entries.remove_texture(slot);
        self.textures.remove(slot);
        self.pressure.unblock_arrays();
        self.note_room();
    }

    /// Drops whatever shows `region` of level 0. What somebody is still waiting for is loaded again.
    pub fn invalidate(&mut self, slot: Slot, region: Region) {
        self.arrays.forget_failure(slot);
        let reloads = self.textures[slot].desc.policy.reloads_invalidated;
        for tile in self.tiles_showing(slot, region) {
            match self.entries.state(tile) {
                // These hold nothing yet. Misses that follow are new ones, not one that has lasted.
                None => {}
                Some(State::Deferred) => _ = self.entries.update(tile, |e| e.demand.misses = 0),
                Some(State::Queued) if self.failure_of(tile).is_none() => {}
                Some(_) => self.restart(tile, reloads),
            }
        }
    }

    /// The known tiles, on all levels, that show a region of level 0.
    fn tiles_showing(&self, slot: Slot, region: Region) -> Vec<Tile> {
        let layout = self.textures[slot].desc.layout;
        let reach = |level| layout.desc.reach(region, layout.desc.level_extent(level));
        // It goes through the texture's entries or through the region's tiles, whichever are fewer.
        if region.in_tiles(layout.tile).extent().texels() >= self.entries.len_of(slot) as u64 {
            let shows = |(level, texels)| !reach(level).intersect(texels).is_empty();
            return self.entries.tiles_of(slot, |tile, _| layout.regions(tile, 1).any(shows));
        }
        let untailed = Layout { tail: None, ..layout };
        let tiles = (0..layout.desc.levels())
            .flat_map(|level| untailed.tiles_in(slot, level, reach(level)));
        let names = tiles.flat_map(|tile| [tile, layout.tail_of(tile)]);
        let mut known: Vec<_> = names.filter(|&tile| self.entries.get(tile).is_some()).collect();
        known.sort_unstable();
        known.dedup();
        known
    }

    /// Has the texture's array made now, rather than at its first sample.
    pub fn want_open(&mut self, slot: Slot) {
        self.arrays.want_open(slot);
    }

    /// The next texture whose array should be made. The owner answers with [`opened`](Self::opened),
    /// [`open_failed`](Self::open_failed) or [`open_abandoned`](Self::open_abandoned).
    pub fn next_open(&mut self) -> Option<Slot> {
        let slot = self.arrays.next()?;
        self.make_array_room(self.arrays.bytes_of(slot));
        self.arrays.start_next()
    }

    /// Closes idle textures until an array of `bytes` will fit.
    fn make_array_room(&mut self, bytes: u64) {
        while !self.arrays.will_fit(bytes) && !self.are_arrays_blocked() {
            let idlest =
                self.arrays.by_age().next().filter(|(_, used)| *used < self.unused_before());
            let Some((slot, _)) = idlest else {
                return self.pressure.note(Shortage::NoRoomForArray, self.completed());
            };
            let held = [Tally::PinnedPages, Tally::AwaitedByHost];
            if held.into_iter().any(|tally| self.entries.count_of(slot, tally) > 0) {
                self.arrays.touch(slot, self.clock.begun);
            } else {
                self.evict_texture(slot);
            }
        }
    }

    pub fn are_arrays_blocked(&self) -> bool {
        self.pressure.are_arrays_blocked(self.completed())
    }

    pub fn opened(&mut self, slot: Slot, tail: Tail, now: Duration) {
        self.arrays.opened(slot, self.clock.begun);
        self.entries.set_obstacle(slot, Obstacle::None);
        self.wants.note_change(slot);
        let layout = &mut self.textures[slot].desc.layout;
        if layout.tail.replace(tail).is_some() {
            return;
        }
        // Until now, tiles were named as if no level were in the tail.
        let layout = *layout;
        for tile in self.entries.tiles_of(slot, |tile, _| layout.in_tail(tile.level())) {
            let tail_name = layout.tail_of(tile);
            if tile != tail_name {
                self.merge_into_tail(tile, tail_name, now);
            }
            self.entries.update(tail_name, |entry| entry.pages = tail.pages);
        }
    }

    /// Hands whatever wants a tile over to the tail that has turned out to hold it.
    fn merge_into_tail(&mut self, tile: Tile, tail: Tile, now: Duration) {
        for ticket in self.tickets.release(tile) {
            self.ask(tail, Interest::Ticket(ticket), Role::Named, now);
        }
        let Some(old) = self.forget(tile) else { return };
        if old.is_requested {
            self.ask(tail, Interest::Request, Role::Named, now);
        }
        if old.demand.why != Why::Asked {
            return;
        }
        if self.entries.get(tail).is_none() {
            self.insert_entry(tail, now);
        }
        let inherit = |entry: &mut Entry| {
            entry.role = Role::Named;
            entry.demand.why = Why::Asked;
            entry.demand.reported = entry.demand.reported.max(old.demand.reported);
            (entry.state() == State::Deferred).then(|| entry.apply(Event::Queue))
        };
        if self.entries.update(tail, inherit).flatten().is_some() {
            self.requeue(tail);
        }
    }

    pub fn open_failed(&mut self, slot: Slot, error: Error) {
        self.arrays.open_failed(slot, error);
        self.wants.note_change(slot);
    }

    /// Says that the texture was removed while its array, of `bytes`, was being made.
    pub fn open_abandoned(&mut self, bytes: u64) {
        self.arrays.open_abandoned(bytes);
    }

    /// Why a texture's array could not be made, if it has been tried and could not.
    pub fn open_error(&self, slot: Slot) -> Option<&Error> {
        match self.arrays.state(slot) {
            ArrayState::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// Takes all of a texture's pages and loads, and closes its array.
    pub(super) fn evict_texture(&mut self, slot: Slot) {
        let holds_array = |_, entry: &Entry| {
            matches!(entry.state(), State::Loading(_) | State::Filling(..) | State::Resident(_))
        };
        for tile in self.entries.tiles_of(slot, holds_array) {
            self.restart(tile, false);
        }
        self.close(slot);
    }

    pub(super) fn close(&mut self, slot: Slot) {
        if let Some(bytes) = self.arrays.close(slot) {
            self.entries.set_obstacle(slot, Obstacle::Array);
            self.wants.note_change(slot);
            self.changes.push(Change::Close(slot, bytes));
        }
    }

    /// Says that the array of a [`Change::Close`] is gone.
    pub fn closed(&mut self, bytes: u64) {
        self.arrays.closed(bytes);
    }
}
