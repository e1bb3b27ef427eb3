//! Dropping the misses that frames no longer repeat, and queueing others again.

use crate::residency::Residency;
use crate::residency::entries::{Entry, Event, Obstacle, State};
use crate::residency::standing::Lapse;
use crate::residency::wants::Queue;
use crate::texture::{FrameIndex, Slot, Tile, Why};

/// At least this many lapsed tiles are remembered, so that one that comes back is given patience.
const LAPSES_REMEMBERED: usize = 1 << 15;

impl Residency {
    /// Lets all that the frames begun so far have missed lapse at once.
    pub fn drop_misses(&mut self) {
        self.standing.drop_before(self.clock.begun.next());
        self.drop_lapsed();
        while let Some(tiles) = self.standing.take_expired(FrameIndex::NEVER) {
            tiles.into_iter().for_each(|tile| self.drop_if_unwanted(tile));
        }
        // A host that says when the camera jumps needs no guess about what may come back.
        self.lapsed = Default::default();
    }

    pub(super) fn drop_lapsed(&mut self) {
        while let Some((missed, lapse)) = self.standing.take_lapsed(&self.clock, self.capacity()) {
            for (slot, range) in missed.by_texture() {
                for &tile in &missed.tiles[range] {
                    self.lapse(tile, missed.frame, lapse);
                }
                self.wants.drop_missed(slot, missed.frame);
                self.compact_queues(slot);
            }
        }
        while let Some(tiles) = self.standing.take_expired(self.completed()) {
            tiles.into_iter().for_each(|tile| self.drop_if_unwanted(tile));
        }
    }

    /// Deals with a tile that was missed in `frame`, whose list of misses is being dropped.
    fn lapse(&mut self, tile: Tile, frame: FrameIndex, lapse: Lapse) {
        let Some(entry) = self.entries.get(tile) else { return };
        if entry.state().is_resident() || entry.demand.reported != frame {
            return;
        }
        match self.standing.end_of_patience(&entry.demand) {
            Some(end) if end >= self.completed() => {
                if entry.state() == State::Queued && !entry.demand.is_lasting {
                    self.wants.push(Queue::Returned, tile);
                }
                self.standing.expire_after(end, tile);
            }
            _ => {
                if lapse == Lapse::Crowding && entry.demand.why == Why::Asked {
                    self.pressure.note_crowded_out(frame);
                }
                self.drop_if_unwanted(tile);
            }
        }
    }

    pub(super) fn is_wanted(&self, entry: &Entry) -> bool {
        self.standing.is_wanted(entry, self.completed())
    }

    /// Forgets a tile that has no pages and that nobody wants, unless its load is worth finishing.
    pub(super) fn drop_if_unwanted(&mut self, tile: Tile) {
        let Some(entry) = self.entries.get(tile).filter(|entry| !self.is_wanted(entry)) else {
            return;
        };
        let is_dropped = match entry.state() {
            State::Deferred | State::Queued | State::Parked => true,
            // Any later view of the texture will want the tail too.
            State::Loading(load) if tile.is_tail() => self.loads.is_suspended(load),
            State::Loading(load) => {
                let mut entries =
                    self.loads.tiles(load).iter().filter_map(|&t| self.entries.get(t));
                !entries.any(|entry| self.is_wanted(entry))
            }
            // One that has failed is remembered, so that it is not read again, but only so many are.
            State::Failed => !self.failures.contains(tile),
            State::Filling(..) | State::Resident(_) => false,
        };
        if is_dropped {
            self.forget_as_lapsed(tile);
        }
    }

    pub(super) fn forget_as_lapsed(&mut self, tile: Tile) {
        // An ancestor is remembered only if work on it is thrown away.
        let is_worth_remembering = |entry: &Entry| {
            entry.demand.why == Why::Asked || matches!(entry.state(), State::Loading(_))
        };
        let Some(entry) = self.forget(tile).filter(is_worth_remembering) else { return };
        let tenancy = self.textures[tile.slot()].tenancy;
        self.lapsed.insert(tile, tenancy, entry.demand.reported, LAPSES_REMEMBERED);
    }

    /// Queues a tile that has had its turn once already, or forgets it if nobody wants it any more.
    pub(super) fn requeue(&mut self, tile: Tile) {
        let Some(entry) = self.entries.get(tile) else { return };
        let queue = if entry.pins > 0 {
            Queue::Pins
        } else if entry.is_for_host() {
            Queue::Requests
        } else if self.is_wanted(entry) {
            Queue::Returned
        } else {
            return self.forget_as_lapsed(tile);
        };
        self.enqueue(queue, tile);
    }

    pub(super) fn enqueue(&mut self, queue: Queue, tile: Tile) {
        self.entries.apply(tile, Event::Queue);
        self.wants.push(queue, tile);
        // A pin can take room that a request cannot.
        if queue.is_hosts() && self.entries.obstacle(tile.slot()) == Obstacle::Room {
            self.entries.set_obstacle(tile.slot(), Obstacle::None);
        }
    }

    /// Queues again what this frame and later ones missed, if it was deferred and is worth loading now.
    pub(super) fn requeue_misses_since(&mut self, frame: FrameIndex) {
        for missed in self.standing.frames_since(frame) {
            for (slot, range) in missed.by_texture() {
                if self.textures.get(slot).is_none() {
                    continue;
                }
                let worth = self.worth(slot);
                for &tile in &missed.tiles[range] {
                    self.entries.update(tile, |entry| {
                        let is_own = entry.demand.reported == missed.frame;
                        if is_own && entry.state() == State::Deferred && worth.admits(entry) {
                            entry.apply(Event::Queue);
                        }
                    });
                }
            }
            self.wants.push_missed(&missed);
        }
    }

    pub(super) fn compact_queues(&mut self, slot: Slot) {
        let entries = &self.entries;
        self.wants.compact(slot, entries.len_of(slot), |tile| entries.get(tile).is_some());
    }
}
