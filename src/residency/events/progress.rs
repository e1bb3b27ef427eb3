//! How far what has been asked for has got, and what the next frame should report.

use crate::residency::clock::RELAXED_PERIOD;
use crate::residency::entries::{Obstacle, State, Tally};
use crate::residency::pressure::Shortage;
use crate::residency::{Residency, TicketId};
use crate::texture::{EvictionOrder, Tile};

/// How far all that frames and the host have asked for has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Busy,
    Done,
    NoRoom,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TicketProgress {
    Busy,
    Done,
    NoRoom,
    /// This tile has been given up.
    Failed(Tile),
    /// Its texture has been removed or replaced.
    Void,
}

impl Residency {
    pub fn progress(&self) -> Progress {
        let behind = |obstacle, tally| self.entries.count_behind(obstacle, tally);
        let without_array = behind(Obstacle::Array, Tally::Awaited);
        let stuck = behind(Obstacle::Room, Tally::QueuedForHost)
            + if self.are_arrays_blocked() { without_array } else { 0 };
        let since = self.clock.first_unreported();
        if self.entries.count(Tally::Awaited) > stuck || self.pressure.is_relieved() {
            Progress::Busy
        } else if stuck > 0 || self.pressure.is_unmet_since(since) {
            Progress::NoRoom
        } else if self.last_failure().is_some()
            || self.failures.has_failed_host()
            || self.entries.count(Tally::FailedPins) > 0
        {
            Progress::Failed
        } else {
            Progress::Done
        }
    }

    /// The same, but without waiting for requests and pins, unless the last frame missed one of those.
    pub fn progress_of_misses(&self) -> Progress {
        let has_only_requests = self.entries.count(Tally::Awaited)
            == self.entries.count(Tally::AwaitedByHost)
            && self.missed_a_request != self.completed()
            && !self.pressure.is_relieved();
        // Requests that are loading may hold the pages that the misses lack.
        let lacks_room = self.pressure.is_unmet_since(self.clock.first_unreported());
        match self.progress() {
            Progress::Busy if has_only_requests && !lacks_room => {
                self.last_failure().map_or(Progress::Done, |_| Progress::Failed)
            }
            progress => progress,
        }
    }

    /// The failed tile that was asked for last, by the frames that a `wait` would report on.
    pub fn last_failure(&self) -> Option<Tile> {
        self.failures.asked_since(self.clock.first_unreported())
    }

    /// Says that a `wait` has told the host of the [`progress`](Self::progress).
    pub fn note_wait(&mut self) {
        self.clock.note_wait();
        self.failures.note_wait();
    }

    pub fn ticket_progress(&self, id: TicketId) -> TicketProgress {
        let Some(ticket) = self.tickets.get(id).filter(|ticket| !ticket.is_void) else {
            return TicketProgress::Void;
        };
        if let Some(&tile) = ticket.failed.iter().next() {
            return TicketProgress::Failed(tile);
        }
        let Some(&tile) = ticket.missing.iter().next() else { return TicketProgress::Done };
        let is_blocked = match self.entries.obstacle(tile.slot()) {
            Obstacle::None => false,
            Obstacle::Array => self.are_arrays_blocked(),
            Obstacle::Room => self.pool.promised() == 0,
        };
        let is_queued = |&tile: &Tile| self.entries.state(tile) == Some(State::Queued);
        // A frame in flight may yet show that some tile is no longer read.
        let is_final = self.completed() == self.clock.begun;
        if is_blocked && is_final && ticket.missing.iter().all(is_queued) {
            TicketProgress::NoRoom
        } else {
            TicketProgress::Busy
        }
    }

    /// Whether a tile is on its way to being resident, with nothing in its way.
    pub fn is_coming(&self, tile: Tile) -> bool {
        match self.entries.state(tile) {
            Some(State::Queued) => self.entries.obstacle(tile.slot()) != Obstacle::Room,
            state => state.is_some_and(State::is_pending),
        }
    }

    /// How many tiles are wanted and on their way.
    pub fn awaited(&self) -> u32 {
        self.entries.count(Tally::Awaited)
    }

    /// Whether every pinned tile is resident, or has failed.
    pub fn has_all_pins(&self) -> bool {
        self.entries.count(Tally::AwaitedPins) == 0
    }

    /// How often resident tiles should report in the next frame.
    pub fn period(&self) -> u32 {
        let recently = self.completed().next().minus(2 * u64::from(RELAXED_PERIOD));
        let is_full = self.pool.spare() < self.capacity() / 4;
        // Only the tiles that should give way first count. That others are idle is no help.
        let next_victim =
            EvictionOrder::ALL.into_iter().find_map(|order| self.recency.oldest_tile(&[order]));
        let has_no_idle_tile = next_victim.is_none_or(|aged| aged.frame >= recently);
        let may_run_short = self.pressure.has_missed_since(recently) && is_full && has_no_idle_tile;
        let needs_all = self.is_offline || self.views.span() > 1;
        if needs_all || may_run_short || self.pressure.is_short_since(recently) {
            1
        } else {
            RELAXED_PERIOD
        }
    }

    /// Why frames that reported fully have lately wanted more than fits, if they have.
    pub fn shortage(&self) -> Option<Shortage> {
        self.pressure
            .shortage_since(self.first_current().minus(1))
            .filter(|_| self.knows_working_set())
    }

    /// Whether the last frame lacked room, and another frame could show how to make some.
    pub fn awaits_another_frame(&self) -> bool {
        let is_unsure = !self.knows_working_set() || self.views.is_unsure();
        self.pressure.is_short_since(self.completed()) && is_unsure
    }
}
