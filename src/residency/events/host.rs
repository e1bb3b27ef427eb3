//! What the host asks for by name: requests, tickets and pins.

use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::residency::entries::{Entry, Obstacle, Role, State};
use crate::residency::wants::Queue;
use crate::residency::{Residency, TailCost, TicketId};
use crate::texture::{FrameIndex, Slot, Tile};

/// How the host is asking for a tile.
#[derive(Clone, Copy)]
pub(super) enum Interest {
    Request,
    Ticket(TicketId),
    Pin,
}

/// Tiles of one texture that the host has named, and the tails that it has not.
#[derive(Debug)]
pub(crate) struct Wanted {
    slot: Slot,
    named: Vec<Tile>,
    stand_ins: Vec<Tile>,
}

impl Wanted {
    /// In the order of loading.
    pub fn tiles(&self) -> impl Iterator<Item = Tile> + Clone {
        self.stand_ins.iter().chain(&self.named).copied()
    }
}

impl Residency {
    /// Lists some tiles of a texture and their tails, each once.
    pub fn with_tails(&self, slot: Slot, tiles: impl Iterator<Item = Tile>) -> Wanted {
        let layout = self.textures[slot].desc.layout;
        let mut named: Vec<_> = tiles.collect();
        self.sort_for_loading(&mut named);
        named.dedup();
        let named_tails = &named[..named.partition_point(|tile| tile.is_tail())];
        let mut stand_ins: Vec<_> = named.iter().map(|&tile| layout.tail_of(tile)).collect();
        stand_ins.sort_unstable();
        stand_ins.dedup();
        stand_ins.retain(|tail| named_tails.binary_search(tail).is_err());
        Wanted { slot, named, stand_ins }
    }

    /// Loads tiles, and keeps them at least until a frame has been able to read them.
    pub fn request(&mut self, wanted: &Wanted, now: Duration) {
        self.ask_for_all(wanted, Interest::Request, Some(Interest::Request), now);
    }

    /// Likewise, with a ticket that waits for the tiles that were named.
    pub fn request_with_ticket(&mut self, wanted: &Wanted, now: Duration) -> TicketId {
        let ticket = self.tickets.issue();
        // A long pass for the tail would go on after the ticket was cancelled.
        let is_short = self.textures[wanted.slot].desc.tail_cost < TailCost::LongPass;
        self.ask_for_all(
            wanted,
            Interest::Ticket(ticket),
            is_short.then_some(Interest::Request),
            now,
        );
        ticket
    }

    /// Loads tiles and keeps them. Their texture's tail must be known, and they must fit.
    pub fn pin(&mut self, wanted: &Wanted, now: Duration) {
        self.ask_for_all(wanted, Interest::Pin, Some(Interest::Pin), now);
    }

    fn ask_for_all(
        &mut self,
        wanted: &Wanted,
        named: Interest,
        stand_ins: Option<Interest>,
        now: Duration,
    ) {
        let role = self.textures[wanted.slot].stand_in_role(TailCost::HugePass);
        self.arrays.touch(wanted.slot, self.clock.begun);
        self.compact_queues(wanted.slot);
        if let Some(interest) = stand_ins {
            wanted.stand_ins.iter().for_each(|&tail| self.ask(tail, interest, role, now));
        }
        wanted.named.iter().for_each(|&tile| self.ask(tile, named, Role::Named, now));
    }

    pub(super) fn ask(&mut self, tile: Tile, interest: Interest, role: Role, now: Duration) {
        if self.entries.get(tile).is_none() {
            self.insert_entry(tile, now);
            self.entries.update(tile, |entry| entry.role = role);
        }
        let Some(entry) = self.entries.get(tile) else { return };
        let (state, has_failed) = (entry.state(), entry.failure.is_some());
        let (queue, is_in_queue) = match interest {
            Interest::Pin => (Queue::Pins, entry.pins > 0),
            _ => (Queue::Requests, entry.is_for_host()),
        };
        let is_lost = has_failed && entry.is_lost_as(role);
        let is_there = state.is_resident() && !has_failed;
        let has_new_ticket = match interest {
            Interest::Ticket(ticket) if !is_there => self.tickets.wait_for(ticket, tile),
            _ => false,
        };
        let begun = self.clock.begun;
        self.entries.update(tile, |entry| {
            entry.role = entry.role.min(role);
            entry.tickets += u32::from(has_new_ticket);
            match interest {
                Interest::Pin => entry.pins += 1,
                Interest::Ticket(_) if !is_there => {}
                Interest::Ticket(_) | Interest::Request => {
                    (entry.is_requested, entry.held_for) = (true, begun.next());
                }
            }
        });

        let group = self.textures[tile.slot()].group();
        match (state, interest) {
            (State::Resident(_), Interest::Pin) => self.recency.remove(group, tile),
            (State::Resident(_), _) => self.recency.touch(group, tile, begun),
            (State::Deferred, _) => self.enqueue(queue, tile),
            (State::Queued, _) if !is_in_queue => self.enqueue(queue, tile),
            _ => {}
        }
        if is_lost {
            let must_be_heard = matches!(interest, Interest::Request) && role == Role::Named;
            self.failures.note_asked_by_host(tile, must_be_heard);
            self.tickets.set_failed(tile, true);
        }
    }

    /// Drops a ticket. Its request goes on, unless it `is_cancelled`.
    pub fn close_ticket(&mut self, ticket: TicketId, is_cancelled: bool) {
        let tiles = self.tickets.close(ticket);
        for &tile in &tiles {
            self.entries.update(tile, |entry| {
                entry.tickets -= 1;
                entry.is_requested |= !is_cancelled;
            });
        }
        if is_cancelled {
            tiles.into_iter().for_each(|tile| self.drop_if_unwanted(tile));
        }
    }

    pub fn unpin(&mut self, wanted: &Wanted) {
        self.note_room();
        let group = self.textures[wanted.slot].group();
        for tile in wanted.tiles() {
            let unpin = |entry: &mut Entry| {
                entry.pins -= 1;
                if entry.pins == 0 && !entry.is_requested {
                    entry.held_for = FrameIndex::default();
                }
                (entry.pins == 0).then_some(entry.state())
            };
            match self.entries.update(tile, unpin).flatten() {
                Some(State::Resident(_)) => self.recency.insert(group, tile, self.clock.begun),
                // A host that moves a pin may drop the old one first. It would never see a load end.
                Some(State::Loading(load)) if !self.loads.is_suspended(load) => {}
                Some(_) => self.drop_if_unwanted(tile),
                None => {}
            }
        }
    }

    /// How many more pages would be pinned if these tiles were.
    pub fn pages_to_pin(&self, wanted: &Wanted) -> u64 {
        let layout = self.textures[wanted.slot].desc.layout;
        let is_new = |tile: &Tile| self.entries.get(*tile).is_none_or(|entry| entry.pins == 0);
        wanted.tiles().filter(is_new).map(|tile| u64::from(layout.pages(tile))).sum()
    }

    /// How many pages these tiles could have, beside what is pinned and the tails that are in use.
    pub fn room_for(&self, wanted: &Wanted) -> u32 {
        let class = self.textures[wanted.slot].desc.class;
        let room =
            self.capacity().saturating_sub(self.pinned_footprint(self.pool.limit(), Some(class)));
        let tail_pages = self.tail_pages();
        if self.pages_to_pin(wanted) + u64::from(tail_pages) <= room.into() {
            return room;
        }
        let own: FxHashSet<_> = wanted.tiles().filter(|tile| tile.is_tail()).collect();
        let in_use = self.recency.tails().filter(|tail| tail.frame >= self.unused_before());
        let others = in_use.filter(|tail| !own.contains(&tail.tile));
        let pages = |entry: &Entry| if entry.is_sharing { 0 } else { entry.pages };
        let others: u32 = others.filter_map(|tail| self.entries.get(tail.tile)).map(pages).sum();
        room.saturating_sub(others + self.sharing.split_pages())
    }

    /// Says that there may be room now for what found none.
    pub(super) fn note_room(&mut self) {
        self.pressure.relieve();
        self.unblock_host();
    }

    /// Has a texture's pins and requests wait until something changes.
    pub(super) fn block_host(&mut self, slot: Slot) {
        if self.entries.obstacle(slot) == Obstacle::None {
            self.entries.set_obstacle(slot, Obstacle::Room);
            self.blocked.push(slot);
        }
    }

    pub(super) fn unblock_host(&mut self) {
        while let Some(slot) = self.blocked.pop() {
            if self.textures.get(slot).is_some() && self.entries.obstacle(slot) == Obstacle::Room {
                self.entries.set_obstacle(slot, Obstacle::None);
                self.wants.note_change(slot);
            }
        }
    }
}
