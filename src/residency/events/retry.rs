//! Loads that fail. A tile gets three quick attempts. If its failure may pass, it is then tried again in
//! the background for as long as it is wanted.

use std::time::Duration;

use super::Load;
use crate::Error;
use crate::residency::entries::{Event, Role, State, Tally};
use crate::residency::failures::QUICK_BACKOFF;
use crate::residency::{LoadId, Residency};
use crate::texture::{Slot, Tile, Why};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// It counts as one of the three.
    Ordinary,
    /// It has taken so long that nobody should wait for another.
    Last,
}

impl Residency {
    /// Says that a load's source has failed. Returns the first tile that is now given up, if any is.
    pub fn load_failed(
        &mut self,
        load: LoadId,
        error: &Error,
        attempt: Attempt,
        now: Duration,
    ) -> Option<Tile> {
        let tiles = self.end_load(load);
        self.fail_all(tiles, error, attempt, now)
    }

    /// Says that the device could not fill the pages of a placed load. It returns likewise.
    pub fn fill_failed(&mut self, load: &Load, error: &Error, now: Duration) -> Option<Tile> {
        let tiles = self.still_filling(load);
        tiles.iter().for_each(|&tile| self.retire_pages(tile));
        self.unblock_host();
        self.fail_all(tiles, error, Attempt::Ordinary, now)
    }

    /// Says that the device could not decode a placed load. It is read again, at no cost to its attempts.
    pub fn leave_to_host(&mut self, load: &Load) {
        for tile in self.still_filling(load) {
            self.restart(tile, false);
            self.entries.update(tile, |entry| entry.needs_host = true);
        }
        self.unblock_host();
    }

    /// The tiles of a placed load that have not been dropped since.
    pub(super) fn still_filling(&self, load: &Load) -> Vec<Tile> {
        let is_own = |tile: &Tile| matches!(self.entries.state(*tile), Some(State::Filling(id, _)) if id == load.id);
        load.tiles.iter().copied().filter(is_own).collect()
    }

    fn fail_all(
        &mut self,
        tiles: Vec<Tile>,
        error: &Error,
        attempt: Attempt,
        now: Duration,
    ) -> Option<Tile> {
        let mut given_up = None;
        for tile in tiles {
            let backoff = self.entries.update(tile, |entry| {
                let backoff = QUICK_BACKOFF.get(usize::from(entry.failed_attempts));
                entry.failed_attempts = entry.failed_attempts.saturating_add(1);
                let may_retry = attempt == Attempt::Ordinary && entry.failure.is_none();
                backoff.filter(|_| may_retry).inspect(|_| entry.apply(Event::Park))
            });
            if let Some(&wait) = backoff.flatten() {
                self.failures.back_off(tile, now + wait);
            } else {
                self.give_up(tile, error.clone(), now);
                given_up = given_up.or(Some(tile));
            }
        }
        given_up
    }

    pub(super) fn give_up(&mut self, tile: Tile, error: Error, now: Duration) {
        let was_probe = self.entries.update(tile, |entry| {
            entry.apply(Event::Fail);
            entry.failure.is_some()
        });
        if error.is_transient() {
            self.failures.add_to_outage(tile, was_probe == Some(true), now);
        }
        self.record_failure(tile, error);
    }

    /// Keeps the reason why a tile has failed or has holes, and tells whoever is waiting for it.
    pub(super) fn record_failure(&mut self, tile: Tile, error: Error) {
        let is_new =
            self.entries.update(tile, |entry| entry.failure.replace(error.into()).is_none());
        let Some(entry) = self.entries.get(tile).filter(|_| is_new == Some(true)) else { return };
        if entry.is_lost() && entry.is_for_host() {
            self.failures.note_asked_by_host(tile, entry.is_requested && entry.role == Role::Named);
        }
        let is_sampled = entry.role == Role::Named || !self.is_offline;
        if entry.is_lost() && is_sampled && entry.demand.why == Why::Asked {
            self.failures.note_asked_by_frame(tile, self.completed());
        }
        self.tickets.set_failed(tile, true);
        self.count(tile.slot(), |counts| counts.failures += 1);
        if let Some(oldest) = self.failures.insert(tile) {
            self.entries.update(oldest, |entry| entry.is_requested = false);
            self.drop_if_unwanted(oldest);
        }
    }

    /// Returns whether the tile had failed.
    pub(super) fn clear_failure(&mut self, tile: Tile) -> bool {
        let had_failed =
            self.entries.update(tile, |entry| entry.failure.take()).flatten().is_some();
        if had_failed {
            self.failures.remove(tile);
            self.tickets.set_failed(tile, false);
        }
        had_failed
    }

    pub(super) fn retry_due(&mut self, now: Duration) {
        while let Some(tile) = self.failures.take_backed_off(now) {
            self.unpark(tile);
        }
        let completed = self.completed();
        while let Some(tiles) = self.failures.take_probe(now, |tile| {
            self.entries.get(tile).is_some_and(|entry| self.standing.is_wanted(entry, completed))
        }) {
            tiles.into_iter().for_each(|tile| self.retry_in_background(tile));
        }
    }

    /// Tries all that a texture's outage has held up, since one of its tiles has loaded again.
    pub(super) fn end_outage(&mut self, slot: Slot) {
        self.failures.end_outage(slot).into_iter().for_each(|tile| self.retry_in_background(tile));
    }

    fn retry_in_background(&mut self, tile: Tile) {
        let is_waiting = self.entries.state(tile) == Some(State::Failed);
        if is_waiting && self.failure_of(tile).is_some_and(Error::is_transient) {
            self.requeue(tile);
        }
    }

    /// When [`advance`](Self::advance) next has a retry to start.
    pub fn next_retry(&self) -> Option<Duration> {
        self.failures.next_due()
    }

    /// Forgets a texture's failures. The tiles that are still wanted get three new attempts.
    pub fn retry_failed(&mut self, slot: Slot) {
        self.arrays.forget_failure(slot);
        self.failures.end_outage(slot);
        for tile in self.entries.tiles_of(slot, |_, entry| entry.failure.is_some()) {
            let is_patched = self.entries.state(tile).is_some_and(State::is_resident);
            self.restart(tile, is_patched);
        }
    }

    pub fn failure_of(&self, tile: Tile) -> Option<&Error> {
        self.entries.get(tile)?.failure.as_deref()
    }

    pub fn has_failures(&self, slot: Slot) -> bool {
        self.entries.count_of(slot, Tally::Failed) > 0
    }
}
