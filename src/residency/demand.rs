//! What frames and the host ask for, and when a request lapses.

use std::time::Duration;

use super::recency::Class;
use super::wants::Missed;
use super::{Array, Entry, Residency, State};
use crate::texture::{Feedback, Hints, Slot, Tile, Why};

/// A resident tile reports that it is read once in this many frames, unless room is short.
/// Reporting is what costs a kernel time; checking whether to is almost free.
const RELAXED_PERIOD: u32 = 16;

/// A miss that this many frames in a row do not repeat is dropped.
const PATIENCE: u64 = 4;

/// How far the requests so far have got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Busy,
    Done,
    NoRoom,
    Failed,
}

impl Residency {
    pub fn feedback(&mut self, Feedback { frame, period, mut reports }: Feedback, now: Duration) {
        let frame = frame.0;
        (self.completed, self.host_is_blocked) = (frame, false);
        self.unused_before = (frame + 1).saturating_sub(period.into());
        // In tile order, rows age together and so free consecutive pages.
        reports.sort_unstable_by_key(|report| report.0.rotate_left(2));
        reports.dedup_by_key(|report| report.tile());
        // Growing by doubling would touch twice the fresh memory, which costs more than all the rest.
        for reports in reports.chunk_by(|a, b| a.tile().slot() == b.tile().slot()) {
            let texture = self.texture_mut(reports[0].tile().slot());
            texture.into_iter().for_each(|t| {
                t.entries.reserve((reports.len() + 1).saturating_sub(t.entries.len()))
            });
        }
        let (mut missed, mut newly_needed, mut last_tail) =
            (Vec::with_capacity(reports.len()), Vec::new(), None);
        let mut is_new_view = false;
        for report in reports {
            let (named, why) = (report.tile(), report.why());
            let Some(texture) = self.texture_mut(named.slot()) else { continue };
            if frame < texture.first_frame || !texture.layout.contains(named) {
                continue;
            }
            texture.last_used = texture.last_used.max(frame);
            let (tile, tail) = (texture.layout.canonical(named), texture.layout.tail_of(named));
            let reads_ahead = texture.hints.contains(Hints::SEQUENTIAL);
            match why {
                Why::Used => self.count(tile.slot(), |counts| counts.hits += 1),
                Why::Asked => self.count(tile.slot(), |counts| counts.misses += 1),
                Why::Parent | Why::Ancestor => {}
            }
            if last_tail.replace(tail) != Some(tail) {
                // Reading any tile keeps the tail, and brings it back if it has gone.
                self.report(tail, Why::Asked, now, &mut missed);
            }
            if tile != tail {
                is_new_view = is_new_view
                    || why == Why::Asked
                        && self.entry(tile).is_none()
                        && !self.contested.contains_key(&tile);
                self.report(tile, why, now, &mut missed);
            }
            if reads_ahead
                && matches!(why, Why::Asked | Why::Used)
                && let Some(texture) =
                    self.texture_mut(tile.slot()).filter(|t| t.entries.contains_key(&tile))
            {
                let (since, last) = texture.needed.entry(tile).or_insert((frame, frame));
                *last = frame;
                newly_needed.extend((*since == frame).then_some(tile));
            }
        }
        if is_new_view {
            // A displaced tile that is yet to be missed would be taken for another new view.
            self.contested.retain(|_, missed_in| *missed_in > frame);
        }
        let mut ahead = self.predict(&newly_needed, now);
        if !(missed.is_empty() && ahead.is_empty()) {
            self.missed = Some(frame);
            self.sort_for_loading(&mut missed);
            self.sort_for_loading(&mut ahead);
            let urgent =
                missed.partition_point(|tile| self.hints(tile.slot()).contains(Hints::LOW_LATENCY));
            missed.extend(ahead);
            self.wants.frames.push_front(Missed { frame, tiles: missed, next: 0, urgent });
        }
        self.drop_lapsed();
        self.evict_idle();
    }

    fn report(&mut self, tile: Tile, why: Why, now: Duration, missed: &mut Vec<Tile>) {
        let (frame, class) = (self.completed, self.class(tile));
        let entry = if why == Why::Used { self.entry_mut(tile) } else { self.enter(tile, now) };
        match entry {
            Some(Entry { state: State::Resident(_), .. }) => self.recency.touch(class, tile, frame),
            Some(Entry { state: State::Failed, .. }) if why == Why::Asked => {
                self.note_failure(tile.slot())
            }
            Some(entry)
                if why != Why::Used && entry.state != State::Failed && entry.asked != frame =>
            {
                (entry.asked, entry.why, entry.repeats) =
                    (frame, why, entry.repeats.saturating_add(1));
                missed.push(tile);
            }
            _ => {}
        }
    }

    /// The tile's entry, which is new and in no queue if it had none.
    pub(super) fn enter(&mut self, tile: Tile, now: Duration) -> Option<&mut Entry> {
        Some(self.texture_mut(tile.slot())?.entries.entry(tile).or_insert(Entry {
            state: State::Queued,
            asked: 0,
            why: Why::Asked,
            repeats: 0,
            first_asked: now.as_micros() as u64,
            for_host: false,
            is_requested: false,
            is_predicted: false,
            pins: 0,
            failures: 0,
            held_for: 0,
        }))
    }

    /// Urgent textures first, then coarse levels, and tiles that are decoded together next to each other.
    fn sort_for_loading(&self, tiles: &mut [Tile]) {
        tiles.sort_by_cached_key(|&tile| {
            let bits = self.texture(tile.slot()).map_or(0, |texture| texture.grain(tile).row_bits);
            let can_wait = !self.hints(tile.slot()).contains(Hints::LOW_LATENCY);
            let fields = [
                (Tile::TAIL - tile.level(), 5),
                (tile.slot().0, 20),
                (tile.row() >> bits, 18 - bits),
                (tile.column(), 18),
                (tile.row() % (1 << bits), bits),
            ];
            fields
                .into_iter()
                .fold(u64::from(can_wait), |key, (field, bits)| key << bits | u64::from(field))
        });
    }

    pub(super) fn has_lapsed(&self, entry: &Entry) -> bool {
        !entry.for_host && entry.asked < self.oldest_wanted()
    }

    /// The first frame whose misses still stand.
    fn oldest_wanted(&self) -> u64 {
        (self.completed + 1).saturating_sub(PATIENCE).max(self.wanted_from).max(1)
    }

    /// Lets all that the frames begun so far have missed lapse at once.
    pub fn drop_misses(&mut self) {
        self.wanted_from = self.begun + 1;
        self.drop_lapsed();
    }

    fn drop_lapsed(&mut self) {
        let oldest = self.oldest_wanted();
        while let Some(old) = self.wants.frames.pop_back_if(|old| old.frame < oldest) {
            // The next view will want the tails too, which can take a pass over a file.
            let spares_tails = old.frame + PATIENCE > self.completed;
            for tile in old.tiles {
                let Some(entry) = self.entry(tile).filter(|entry| self.has_lapsed(entry)) else {
                    continue;
                };
                let is_unwanted =
                    |&tile: &Tile| self.entry(tile).is_none_or(|entry| self.has_lapsed(entry));
                match entry.state {
                    State::Queued | State::Parked => self.forget(tile),
                    State::Loading(_) if spares_tails && tile.is_tail() => {}
                    State::Loading(load) if self.loads[&load].iter().all(is_unwanted) => {
                        self.forget(tile)
                    }
                    _ => {}
                }
            }
        }
    }

    /// The tiles and their tails, each once.
    pub fn with_tails(&self, slot: Slot, tiles: impl Iterator<Item = Tile>) -> Vec<Tile> {
        let Some(layout) = self.layout(slot) else { return Vec::new() };
        let mut tiles: Vec<_> = tiles.collect();
        let mut tails: Vec<_> = tiles.iter().map(|&tile| layout.tail_of(tile)).collect();
        tails.dedup();
        tiles.extend(tails);
        self.sort_for_loading(&mut tiles);
        tiles.dedup();
        tiles
    }

    /// Loads tiles, and keeps them at least until a frame has been able to read them.
    pub fn request(&mut self, tiles: &[Tile], now: Duration) {
        self.want_for_host(tiles, true, now);
    }

    fn want_for_host(&mut self, tiles: &[Tile], is_request: bool, now: Duration) {
        let (begun, queued) = (self.begun, self.wants.host.len());
        for &tile in tiles {
            self.texture_mut(tile.slot()).into_iter().for_each(|texture| texture.last_used = begun);
            let Some(entry) = self.enter(tile, now) else { continue };
            let is_new = !std::mem::replace(&mut entry.for_host, true);
            entry.is_requested |= is_request;
            match entry.state {
                State::Resident(_) => {
                    entry.held_for = begun + 1;
                    self.recency.touch(self.class(tile), tile, begun);
                }
                State::Failed => self.note_failure(tile.slot()),
                State::Queued if is_new => self.wants.host.push_back(tile),
                _ => {}
            }
        }
        if tiles.first().is_some_and(|tile| self.hints(tile.slot()).contains(Hints::LOW_LATENCY)) {
            self.wants.host.rotate_right(self.wants.host.len() - queued);
        }
    }

    /// How many more pages would be pinned if these tiles were.
    pub fn pages_to_pin(&self, tiles: &[Tile]) -> u64 {
        let is_new = |tile: &&Tile| self.entry(**tile).is_none_or(|entry| entry.pins == 0);
        tiles.iter().filter(is_new).map(|&tile| u64::from(self.pages(tile))).sum()
    }

    /// Loads tiles and keeps them. Their texture's tail must be known, and they must fit.
    pub fn pin(&mut self, tiles: &[Tile], now: Duration) {
        self.pinned += self.pages_to_pin(tiles) as u32;
        self.want_for_host(tiles, false, now);
        for &tile in tiles {
            self.entry_mut(tile).into_iter().for_each(|entry| entry.pins += 1);
            self.recency.remove(self.class(tile), tile);
        }
    }

    pub fn unpin(&mut self, tiles: &[Tile]) {
        self.try_again();
        for &tile in tiles {
            let Some(entry) = self.entry_mut(tile) else { continue };
            entry.pins -= 1;
            if entry.pins == 0 {
                if matches!(entry.state, State::Resident(_)) {
                    entry.held_for = if entry.is_requested { entry.held_for } else { 0 };
                    self.recency.insert(self.class(tile), tile, self.begun);
                } else if !tile.is_tail() {
                    // The request goes with the pin, and lapses like a frame's.
                    entry.for_host = entry.is_requested;
                }
                self.pinned -= self.pages(tile);
            }
        }
    }

    /// There may be room now for what found none.
    pub(super) fn try_again(&mut self) {
        if let Some(newest) = self.wants.frames.front_mut().filter(|_| self.short.is_some()) {
            newest.next = 0;
        }
        (self.host_is_blocked, self.short) = (false, None);
    }

    pub(super) fn note_failure(&mut self, slot: Slot) {
        let failed = Some(self.completed);
        self.texture_mut(slot).into_iter().for_each(|texture| texture.failed = failed);
        self.failed = failed;
    }

    /// A texture's failures no longer count, though other textures' do.
    pub(super) fn forgive(&mut self, slot: Slot) {
        if self.texture_mut(slot).and_then(|texture| texture.failed.take()).is_some() {
            self.failed = self.textures.iter().flatten().filter_map(|texture| texture.failed).max();
        }
    }

    /// How many pages these tiles could have, beside what is pinned and the tails that are in use.
    pub fn room_for(&self, tiles: &[Tile]) -> u32 {
        let room = self.capacity() - self.pinned;
        if self.pages_to_pin(tiles) + u64::from(self.tail_pages) <= room.into() {
            return room;
        }
        let own: super::TileSet = tiles.iter().copied().filter(|tile| tile.is_tail()).collect();
        let in_use = self
            .recency
            .tails()
            .filter(|(frame, tail)| *frame >= self.unused_before && !own.contains(tail));
        room.saturating_sub(in_use.map(|(_, tail)| self.pages(tail)).sum())
    }

    /// How often resident tiles should report in the next frame.
    pub fn period(&self) -> u32 {
        let horizon = 2 * u64::from(RELAXED_PERIOD);
        let is_recent =
            |frame: Option<u64>| frame.is_some_and(|frame| frame + horizon > self.completed);
        let is_full = self.pool.spare() < self.promised + self.capacity() / 4;
        // Of the tiles that should give way first: others' being idle is no help.
        let oldest = Class::ALL.into_iter().find_map(|class| self.recency.oldest_tile(&[class]));
        let all_are_young = oldest.is_none_or(|(frame, _)| is_recent(Some(frame)));
        let is_pressed =
            is_recent(self.short) || is_recent(self.missed) && is_full && all_are_young;
        if is_pressed || self.is_offline { 1 } else { RELAXED_PERIOD }
    }

    /// Whether frames that reported fully have lately wanted more than fits.
    pub fn is_over_budget(&self) -> bool {
        self.unused_before == self.completed
            && self.short.is_some_and(|frame| frame + 1 >= self.completed)
    }

    /// Whether the last frame lacked room, and a frame that reported fully could make some.
    pub fn awaits_full_report(&self) -> bool {
        self.short == Some(self.completed) && self.unused_before != self.completed
    }

    pub fn progress(&self) -> Progress {
        let is_short = self.short == Some(self.completed) || self.host_is_blocked;
        let wants = &self.wants;
        let can_open = !self.opens_are_blocked();
        let is_busy = self.promised + self.filling > 0
            || wants.front(self.host_is_blocked).is_some()
            || !(wants.behind_slow_loads.is_empty() && wants.behind_retirement.is_empty())
            || !(wants.backing_off.is_empty() && wants.behind_own_load.is_empty())
            || self.is_opening
            || !self.opens.is_empty() && can_open;
        match () {
            () if is_busy => Progress::Busy,
            () if is_short || !can_open => Progress::NoRoom,
            () if self.failed == Some(self.completed) => Progress::Failed,
            () => Progress::Done,
        }
    }

    pub fn opens_are_blocked(&self) -> bool {
        self.opens_blocked == Some(self.completed)
    }

    /// Whether the texture's array has been tried for, and if so whether it was made.
    pub fn open_outcome(&self, slot: Slot) -> Option<bool> {
        let texture = self.texture(slot)?;
        let is_known = texture.layout.tail.is_some();
        (is_known || texture.array == Array::Failed).then_some(is_known)
    }
}
