//! Giving pages to the tiles of finished loads, publishing them, and taking the pages back.

use std::collections::hash_map::Entry::Occupied;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Load;
use crate::Error;
use crate::residency::entries::{Entry, Event, State};
use crate::residency::sharing::Purpose;
use crate::residency::{Change, LoadId, Residency};
use crate::texture::{PAGE_BYTES, Page, PageClass, Run, Slot, Tile, Uniform};

/// The pages that are mapped into arrays, beyond what a tile's state says.
#[derive(Default)]
pub(crate) struct Mapped {
    /// A tail can have several runs of pages.
    tails: FxHashMap<Tile, Vec<Run>>,
    retiring: FxHashMap<Tile, Retiring>,
}

/// A tile whose old pages are still mapped. It cannot be mapped again until they are not.
#[derive(Default)]
struct Retiring {
    runs: u32,
    is_awaited: bool,
}

impl Mapped {
    /// Returns whether a tile's old pages are still mapped. If so, it is queued again once they are not.
    pub(super) fn wait_if_retiring(&mut self, tile: Tile) -> bool {
        self.retiring.get_mut(&tile).map(|retiring| retiring.is_awaited = true).is_some()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.tails.is_empty() && self.retiring.is_empty()
    }
}

impl Residency {
    /// The pages that a load needs, or `None` if it has been cancelled.
    pub fn pages_for(&self, load: LoadId) -> Option<(PageClass, u32)> {
        let tiles = self.loads.tiles(load);
        let desc = &self.textures[tiles.first()?.slot()].desc;
        Some((desc.class, tiles.len() as u32 * desc.layout.pages(tiles[0])))
    }

    /// The pages of a class that can be had without waiting for frames to end.
    pub fn available_pages(&self, class: PageClass) -> u32 {
        self.pool.available(class)
    }

    /// Gives pages to the tiles of finished loads, and returns them in the order of tiles. None of the
    /// loads may be suspended, and that many pages must be available. `colors` has those of their tiles that may
    /// share a page with others of their colour.
    pub fn place(
        &mut self,
        loads: impl IntoIterator<Item = LoadId>,
        colors: &FxHashMap<Tile, Uniform>,
    ) -> Vec<Run> {
        let mut tiles = Vec::new();
        for started in loads.into_iter().filter_map(|load| self.loads.remove(load)) {
            debug_assert!(!started.is_suspended);
            tiles.extend(started.tiles);
        }
        tiles.sort_unstable();
        let mut runs = Vec::new();
        let has_color = |tile: &Tile| !colors.is_empty() && colors.contains_key(tile);
        for row in tiles
            .chunk_by(|left, right| left.precedes(*right) && !has_color(left) && !has_color(right))
        {
            let (first, desc) = (row[0], &self.textures[row[0].slot()].desc);
            let purpose = match first.is_tail() {
                true => (desc.tail_split > 0).then_some(Purpose::Lots(
                    desc.class,
                    desc.layout.desc.format,
                    desc.tail_split,
                )),
                false => colors.get(&first).map(|&color| Purpose::Color(first.slot(), color)),
            };
            match purpose.filter(|_| !self.sharing.is_full()) {
                Some(purpose) => runs.push(self.place_shared(first, purpose)),
                None => self.place_row(first, row.len() as u32, &mut runs),
            }
        }
        runs
    }

    fn note_place(&mut self, tile: Tile, page: Page, is_sharing: bool) {
        self.entries.update(tile, |entry| {
            entry.apply(Event::Place(page));
            entry.is_sharing = is_sharing;
        });
    }

    /// Places a tile or a tail in a page that others of its kind have, or else in one that they can join.
    fn place_shared(&mut self, tile: Tile, purpose: Purpose) -> Run {
        let (class, run) = (
            self.textures[tile.slot()].desc.class,
            Run { tile, part: 0, page: Page::default(), len: 1 },
        );
        let page = match self.sharing.with_room(purpose) {
            Some(page) => {
                self.pool.withdraw_promise(class, 1);
                self.count(tile.slot(), |counts| counts.shared += 1);
                self.note_room();
                page
            }
            None => self
                .pool
                .take_to_share(class, run)
                .expect("the caller saw that pages are available"),
        };
        let page = self.sharing.join(purpose, page, tile);
        self.note_place(tile, page, true);
        Run { page, ..run }
    }

    /// Places `count` neighbouring tiles, or one tail, in as few runs as it can.
    fn place_row(&mut self, first: Tile, count: u32, runs: &mut Vec<Run>) {
        let desc = &self.textures[first.slot()].desc;
        let (class, total) = (desc.class, count * desc.layout.pages(first));
        let (start, mut done) = (runs.len(), 0);
        while done < total {
            let (tile, part) = if first.is_tail() { (first, done) } else { (first.plus(done), 0) };
            let wanted = Run { tile, part, page: Page::default(), len: total - done };
            let run =
                self.pool.take(class, wanted).expect("the caller saw that pages are available");
            done += run.len;
            runs.push(run);
        }
        if first.is_tail() {
            self.note_place(first, runs[start].page, false);
            self.mapped.tails.insert(first, runs[start..].into());
            return;
        }
        for run in &runs[start..] {
            (0..run.len).for_each(|i| self.note_place(run.tile.plus(i), run.page.plus(i), false));
        }
    }

    /// Says that the pages of a placed load hold its texels. If it is a tail that was made around a
    /// `hole`, it stands in for finer levels but is never exact. Returns how many of its tiles were still wanted.
    pub fn filled(&mut self, load: &Load, hole: Option<&Error>, now: Duration) -> u64 {
        let texture = self.textures.get(load.slot());
        let Some((group, tenancy)) = texture.map(|texture| (texture.group(), texture.tenancy))
        else {
            return 0;
        };
        let (begun, mut landed) = (self.clock.begun, 0);
        for &tile in &load.tiles {
            let land = |entry: &mut Entry| {
                let State::Filling(own, page) = entry.state() else { return None };
                (own == load.id).then(|| entry.apply(Event::Land))?;
                entry.held_for = begun.next();
                entry.demand.patience = 0;
                let has_news = entry.failure.is_some() || entry.tickets > 0;
                Some((page, entry.pages, entry.pins, entry.first_asked, has_news))
            };
            let Some((page, pages, pins, first_asked, has_news)) =
                self.entries.update(tile, land).flatten()
            else {
                continue;
            };
            landed += 1;
            if pins == 0 {
                self.recency.insert(group, tile, begun);
            }
            self.publish(tile, page, hole.is_some());
            let is_reload = self.evicted.take(tile, tenancy).is_some();
            let latency = now.saturating_sub(Duration::from_micros(first_asked));
            self.count(tile.slot(), |counts| {
                counts.loads += 1;
                counts.reloads += u64::from(is_reload);
                counts.bytes_loaded += u64::from(pages) * PAGE_BYTES as u64;
                counts.total_latency += latency;
                counts.max_latency = counts.max_latency.max(latency);
            });
            match hole {
                Some(error) => self.record_failure(tile, error.clone()),
                None if has_news => self.note_success(tile),
                None => {}
            }
        }
        self.unblock_host();
        landed
    }

    pub fn note_decoded_on_gpu(&mut self, slot: Slot, tiles: u64) {
        if tiles > 0 {
            self.count(slot, |counts| counts.decoded_on_gpu += tiles);
        }
    }

    /// Tells the tickets of a tile that has landed, and ends its texture's outage if it was a probe.
    fn note_success(&mut self, tile: Tile) {
        self.tickets.release(tile);
        self.entries
            .update(tile, |entry| entry.is_requested |= std::mem::take(&mut entry.tickets) > 0);
        if self.clear_failure(tile) {
            self.end_outage(tile.slot());
        }
    }

    /// Takes a tile's pages, if it has any. They are unmapped once no frame can read them.
    pub(super) fn retire_pages(&mut self, tile: Tile) {
        let Some(entry) = self.entries.get(tile) else { return };
        let is_sharing = entry.is_sharing;
        let page = match entry.state() {
            State::Resident(page) => {
                let is_patched = entry.failure.is_some();
                self.recency.remove(self.textures[tile.slot()].group(), tile);
                self.unpublish(tile, page, is_patched);
                page
            }
            State::Filling(_, page) => page,
            _ => return,
        };
        let own = (is_sharing || !tile.is_tail()).then_some(Run { tile, part: 0, page, len: 1 });
        let of_tail = tile.is_tail().then(|| self.mapped.tails.remove(&tile)).flatten();
        for run in own.into_iter().chain(of_tail.into_iter().flatten()) {
            if !is_sharing || self.sharing.leave(tile, page) {
                self.pool.retire(Run { page: run.page.whole(), ..run });
            }
            self.mapped.retiring.entry(tile).or_default().runs += 1;
            self.changes.push(Change::Retire(run));
        }
    }

    /// Says that the pages of one or more [`Change::Retire`]s are unmapped.
    pub fn reclaim(&mut self, run: Run) {
        if self.sharing.is_empty() {
            self.changes.extend(self.pool.reclaim(run).map(Change::Release));
        } else {
            for page in
                (0..run.len).map(|i| run.page.plus(i)).filter(|&page| self.sharing.reclaim(page))
            {
                let one = Run { page: page.whole(), len: 1, ..run };
                self.changes.extend(self.pool.reclaim(one).map(Change::Release));
            }
        }
        for tile in (0..if run.tile.is_tail() { 1 } else { run.len }).map(|i| run.tile.plus(i)) {
            let Occupied(mut retiring) = self.mapped.retiring.entry(tile) else {
                continue;
            };
            retiring.get_mut().runs -= 1;
            if retiring.get().runs == 0 && retiring.remove().is_awaited {
                self.unpark(tile);
            }
        }
    }

    pub(super) fn unpark(&mut self, tile: Tile) {
        if self.entries.state(tile) == Some(State::Parked) {
            self.requeue(tile);
        }
    }

    /// Takes away a tile's load or pages. Its entry still has its old state.
    fn strip(&mut self, tile: Tile) {
        match self.entries.state(tile) {
            Some(State::Loading(load)) => self.cancel_except(load, Some(tile)),
            _ => self.retire_pages(tile),
        }
    }

    /// Drops a tile altogether, and returns what its entry was.
    pub(super) fn forget(&mut self, tile: Tile) -> Option<Entry> {
        self.strip(tile);
        let entry = self.entries.remove(tile)?;
        if entry.failure.is_some() {
            self.failures.remove(tile);
        }
        if entry.tickets > 0 {
            self.tickets.void(tile);
        }
        if !self.needed.is_empty() {
            self.needed.remove(&tile);
        }
        Some(entry)
    }

    /// Drops a tile's texels or its failure. It is asked for afresh if somebody is still waiting for it, or
    /// if it `must_return`.
    pub(super) fn restart(&mut self, tile: Tile, must_return: bool) {
        let Some(entry) = self.entries.get(tile) else { return };
        let is_resident = entry.state().is_resident();
        let has_had_its_frame = is_resident && entry.held_for <= self.completed();
        let is_requested = must_return || (entry.is_requested && !has_had_its_frame);
        let is_missed = !is_resident && self.standing.stands(&entry.demand, self.completed());
        let is_worthwhile = entry.state() != State::Deferred;
        if !(is_requested || entry.pins > 0 || entry.tickets > 0 || (is_missed && is_worthwhile)) {
            self.forget(tile);
            return;
        }
        self.strip(tile);
        self.clear_failure(tile);
        self.entries.update(tile, |entry| {
            entry.apply(Event::Defer);
            (entry.is_requested, entry.failed_attempts) = (is_requested, 0);
        });
        self.requeue(tile);
    }
}
