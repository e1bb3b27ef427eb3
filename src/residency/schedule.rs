//! Turns wanted tiles into loads, and finished loads into pages.

use std::time::Duration;

use super::evict::Claim;
use super::wants::Queue;
use super::{Array, Change, Entry, Residency, State};
use crate::texture::{Hints, PAGE_BYTES, Run, Tile, Why};

pub(crate) const MAX_LOAD_TILES: usize = 16;
/// The wait before each further attempt at a tile that failed on its own.
const BACKOFF: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];
/// An ancestor is worth loading once this many frames have missed its descendants.
const ANCESTOR_REPEATS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct LoadId(u64);

/// One tail, or some tiles of one level of one texture.
#[derive(Clone, Debug)]
pub(crate) struct Load {
    pub id: LoadId,
    /// In order.
    pub tiles: Vec<Tile>,
    pub is_slow: bool,
    /// These tiles have been evicted before, so they may well be again.
    pub is_reload: bool,
    /// It should not wait for others to be filled with.
    pub is_urgent: bool,
}

impl Residency {
    /// The most urgent load for which there is room. `workers` share the backlog.
    pub fn next_load(&mut self, workers: usize, allow_slow: bool, now: Duration) -> Option<Load> {
        self.unpark_due(allow_slow, now);
        let id = LoadId(self.next_load);

        let (mut tiles, mut share, mut skip_host) = (Vec::new(), 0, false);
        // Parked tiles come back a few at a time, and all of those few may have lapsed.
        while let Some((queue, tile)) = self.wants.front(skip_host).or_else(|| {
            while tiles.is_empty()
                && self.wants.front(skip_host).is_none()
                && self.unpark_due(allow_slow, now)
            {}
            self.wants.front(skip_host)
        }) {
            if !self.is_ready(tile, tiles.first().copied(), allow_slow, now) {
                self.wants.pop(queue);
                continue;
            }
            if tiles.is_empty() {
                // Only now, past the ancestors that are not worth loading. Loads shrink only near the
                // end of a burst, where that evens out the workers.
                let backlog = self.wants.backlog();
                share = (backlog + (self.promised as usize).min(3 * backlog)).div_ceil(workers);
            } else if !self.can_join(&tiles, tile, share) {
                break;
            }
            // Marked first, so that its texture is not closed to make room for it.
            self.transition(tile, State::Loading(id));
            if self.pool.spare() >= self.promised
                || self.make_room(self.class(tile), self.claim(tile))
            {
                self.wants.pop(queue);
                tiles.push(tile);
                continue;
            }
            self.transition(tile, State::Queued);
            let Some(&Entry { for_host, asked, why, .. }) = self.entry(tile) else { continue };
            if asked == self.completed && why == Why::Asked {
                // Its stand-ins came first, and were passed over as not worth loading.
                if !self.is_pressed()
                    && self.unused_before == self.completed
                    && let Some(newest) = self.wants.frames.front_mut()
                {
                    (newest.next, self.short) = (0, Some(self.completed));
                    continue;
                }
                self.short = Some(self.completed);
            }
            // A frame will ask again if it still cares. The host will not.
            if queue == Queue::Host && for_host {
                skip_host = true;
            } else {
                self.wants.pop(queue);
            }
        }
        self.host_is_blocked = skip_host;
        while self.promised == 0
            && let Some(slab) = self.pool.give_back()
        {
            self.changes.push(Change::Release(slab));
        }
        let first = *tiles.first()?;
        tiles.sort_unstable();
        self.next_load += 1;
        self.loads.insert(id, tiles.clone());
        let is_slow = self.texture(first.slot())?.grain(first).is_slow;
        let is_urgent = self.hints(first.slot()).contains(Hints::LOW_LATENCY);
        Some(Load { id, tiles, is_slow, is_reload: self.recency.is_ghost(first), is_urgent })
    }

    fn is_pressed(&self) -> bool {
        self.short.is_some_and(|frame| frame + 2 >= self.completed)
    }

    /// Whether a tile at the head of a queue can load now, perhaps with `first`. If not, it is parked
    /// or dealt with.
    fn is_ready(
        &mut self,
        tile: Tile,
        first: Option<Tile>,
        allow_slow: bool,
        now: Duration,
    ) -> bool {
        let (Some(texture), Some(entry)) = (self.texture(tile.slot()), self.entry(tile)) else {
            return false;
        };
        let is_eager = !texture.hints.intersects(Hints::RANDOM | Hints::HOST_ONLY);
        let is_taken = texture.hints.contains(Hints::SINGLE_THREADED)
            && texture.loading > 0
            && !texture.grain(tile).is_slow
            && first.is_none_or(|first| first.slot() != tile.slot());
        let is_worthwhile = entry.for_host
            || entry.is_predicted
            || match entry.why {
                Why::Asked | Why::Used => true,
                _ if self.is_offline => false,
                Why::Parent => self.is_pressed(),
                Why::Ancestor => self.is_pressed() || is_eager && entry.repeats >= ANCESTOR_REPEATS,
            };
        if entry.state != State::Queued {
            return false;
        } else if self.has_lapsed(entry) {
            self.forget(tile);
            return false;
        } else if !is_worthwhile {
            return false;
        }
        let canonical = texture.layout.canonical(tile);
        match texture.array {
            Array::Failed => {
                self.give_up(tile);
                return false;
            }
            Array::Closed | Array::Opening => {
                self.want_open(tile.slot());
                self.texture_mut(tile.slot())
                    .into_iter()
                    .for_each(|texture| texture.parked.push(tile));
            }
            Array::Open if canonical != tile => {
                self.forget(tile);
                self.request(&[canonical], now);
                return false;
            }
            Array::Open if self.retiring.contains_key(&tile) => {
                self.wants.behind_retirement.insert(tile);
            }
            Array::Open if texture.grain(tile).is_slow && !allow_slow => {
                self.wants.behind_slow_loads.push_back(tile);
            }
            Array::Open if is_taken => {
                let queue = self.wants.behind_own_load.entry(tile.slot()).or_default();
                if tile.is_tail() { queue.push_front(tile) } else { queue.push_back(tile) }
            }
            Array::Open => return true,
        }
        self.transition(tile, State::Parked);
        false
    }

    fn can_join(&self, tiles: &[Tile], tile: Tile, share: usize) -> bool {
        let (Some(&last), Some(texture)) = (tiles.last(), self.texture(tile.slot())) else {
            return true;
        };
        // A retry goes alone, so that a bad tile takes no others with it.
        let is_fresh = |tile| self.entry(tile).is_some_and(|entry| entry.failures == 0);
        let grain = texture.grain(tile);
        let cell = |tile: Tile| (tile.column() >> grain.column_bits, tile.row() >> grain.row_bits);
        let share = match () {
            () if texture.hints.contains(Hints::LOW_LATENCY) => 0,
            () if texture.hints.intersects(Hints::HIGH_BANDWIDTH | Hints::SINGLE_THREADED) => {
                MAX_LOAD_TILES
            }
            () => share,
        };
        let cell_fits = tiles.len() + (1 << (grain.column_bits + grain.row_bits)) <= MAX_LOAD_TILES;
        (tile.slot(), tile.level()) == (last.slot(), last.level())
            && !tile.is_tail()
            && tiles.len() < MAX_LOAD_TILES
            && (cell(tile) == cell(last) || tiles.len() < share && cell_fits)
            && is_fresh(tile)
            && (tiles.len() > 1 || is_fresh(last))
    }

    fn claim(&self, tile: Tile) -> Claim {
        let Some(entry) = self.entry(tile) else { return Claim::Nothing };
        let is_current = entry.asked == self.completed;
        let may_displace = !self.is_offline && self.unused_before == self.completed;
        match () {
            () if entry.pins > 0 => Claim::Everything,
            () if entry.for_host => Claim::Anything,
            () if entry.is_predicted && entry.why == Why::Ancestor => Claim::Nothing,
            () if is_current && (tile.is_tail() || may_displace) => Claim::FinerThan(tile),
            () => Claim::Nothing,
        }
    }

    /// Returns whether any were.
    fn unpark_due(&mut self, allow_slow: bool, now: Duration) -> bool {
        let mut due: Vec<_> =
            self.wants.backing_off.extract_if(.., |due| due.0 <= now).map(|due| due.1).collect();
        if allow_slow && self.wants.unparked.is_empty() {
            let slow = &mut self.wants.behind_slow_loads;
            due.extend(slow.drain(..slow.len().min(MAX_LOAD_TILES)));
        }
        let textures = &self.textures;
        self.wants.behind_own_load.retain(|slot, queue| {
            if self.wants.unparked.is_empty()
                && textures[slot.index()].as_ref().is_none_or(|texture| texture.loading == 0)
            {
                due.extend(queue.drain(..queue.len().min(MAX_LOAD_TILES)));
            }
            !queue.is_empty()
        });
        due.iter().for_each(|&tile| self.unpark(tile));
        !due.is_empty()
    }

    pub(super) fn unpark(&mut self, tile: Tile) {
        if self.state(tile) == Some(&State::Parked) {
            self.requeue(tile);
        }
    }

    fn requeue(&mut self, tile: Tile) {
        self.transition(tile, State::Queued);
        let (for_host, pins) =
            self.entry(tile).map_or((false, 0), |entry| (entry.for_host, entry.pins));
        // A pin must not wait behind requests that have no room.
        let is_first =
            tile.is_tail() || pins > 0 || self.hints(tile.slot()).contains(Hints::LOW_LATENCY);
        let queue = if for_host { &mut self.wants.host } else { &mut self.wants.unparked };
        if is_first { queue.push_front(tile) } else { queue.push_back(tile) }
    }

    /// When the next retry is due.
    pub fn next_retry(&self) -> Option<Duration> {
        self.wants.backing_off.iter().map(|due| due.0).min()
    }

    pub(super) fn cancel(&mut self, load: LoadId) {
        self.loads.remove(&load).into_iter().flatten().for_each(|tile| self.requeue(tile));
        self.changes.push(Change::Cancel(load));
    }

    /// Returns whether this was the last attempt at a tile.
    pub fn load_failed(&mut self, load: LoadId, now: Duration) -> bool {
        let tiles = self.loads.remove(&load).unwrap_or_default();
        let mut is_final = false;
        for tile in tiles {
            let Some(entry) = self.entry_mut(tile) else { continue };
            entry.failures += 1;
            if let Some(&wait) = BACKOFF.get(usize::from(entry.failures) - 1) {
                self.transition(tile, State::Parked);
                self.wants.backing_off.push((now + wait, tile));
            } else {
                self.give_up(tile);
                is_final = true;
            }
        }
        is_final
    }

    fn give_up(&mut self, tile: Tile) {
        if self.entry(tile).is_some_and(|entry| entry.for_host || entry.why == Why::Asked) {
            self.note_failure(tile.slot());
        }
        self.transition(tile, State::Failed);
        self.count(tile.slot(), |counts| counts.failures += 1);
    }

    /// The pages that a load needs, or `None` if it has been cancelled.
    pub fn pages_for(&self, load: LoadId) -> Option<u32> {
        self.loads.get(&load).map(|tiles| tiles.len() as u32 * self.pages(tiles[0]))
    }

    pub fn available_pages(&self) -> u32 {
        self.pool.available()
    }

    /// Gives pages to the tiles of finished loads, in order. That many must be available.
    pub fn place(&mut self, loads: impl IntoIterator<Item = LoadId>) -> Vec<Run> {
        let mut tiles = Vec::new();
        for load in loads {
            tiles.extend(self.loads.remove(&load).into_iter().flatten().map(|tile| (tile, load)));
        }
        tiles.sort_unstable();
        let mut runs = Vec::new();
        for row in tiles.chunk_by(|left, right| left.0.precedes(right.0)) {
            let (first, load) = row[0];
            let (start, total, mut done) = (runs.len(), row.len() as u32 * self.pages(first), 0);
            while let Some((page, len)) =
                (done < total).then(|| self.pool.take(total - done)).flatten()
            {
                if first.is_tail() {
                    runs.push(Run { tile: first, part: done, page, len });
                } else {
                    runs.push(Run { tile: first.plus(done), part: 0, page, len });
                    for (i, &(tile, load)) in (0..len).zip(&row[done as usize..]) {
                        self.transition(tile, State::Filling(load, page.plus(i)));
                    }
                }
                done += len;
            }
            if first.is_tail() {
                self.transition(first, State::Filling(load, runs[start].page));
                self.texture_mut(first.slot())
                    .map(|texture| texture.tails.insert(first, runs[start..].into()));
            }
        }
        runs
    }

    /// The pages of a placed load hold its texels.
    pub fn filled(&mut self, load: &Load, now: Duration) {
        let begun = self.begun;
        for &tile in &load.tiles {
            let Some(entry) = self.entry_mut(tile) else { continue };
            let page = match entry.state {
                State::Filling(id, page) if id == load.id => page,
                _ => continue,
            };
            entry.held_for = begun + 1;
            entry.is_requested &= entry.pins > 0;
            let latency = now.saturating_sub(Duration::from_micros(entry.first_asked));
            if entry.pins == 0 {
                self.recency.insert(self.class(tile), tile, begun);
            }
            self.changes.push(Change::Publish(tile, page));
            self.transition(tile, State::Resident(page));
            let (is_reload, pages) = (self.recency.revive(tile), self.pages(tile));
            self.count(tile.slot(), |counts| {
                counts.loads += 1;
                counts.reloads += u64::from(is_reload);
                counts.bytes_loaded += u64::from(pages) * PAGE_BYTES as u64;
                counts.total_latency += latency;
                counts.max_latency = counts.max_latency.max(latency);
            });
        }
    }
}
