//! The tiles that have failed: who has asked for them since, and when they are tried again.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lru::Lru;
use crate::texture::{FrameIndex, Slot, Tile};

/// The wait before the second and the third attempt at a tile.
pub(super) const QUICK_BACKOFF: [Duration; 2] =
    [Duration::from_millis(10), Duration::from_millis(100)];
/// After that, a texture with transient failures is probed at intervals that double between these.
const FIRST_PROBE: Duration = Duration::from_millis(250);
const SLOWEST_PROBE: Duration = Duration::from_secs(4);
/// Each probe tries one in this many of those tiles, so that a server that is down is not flooded.
const PROBE_SHARE: usize = 8;
/// The failures of at most this many tiles are remembered.
const MOST_FAILED: usize = 1 << 16;

/// A texture's tiles whose failures may pass.
struct Outage {
    /// In the order in which they are tried. It can name tiles that have since been dropped.
    tiles: VecDeque<Tile>,
    interval: Duration,
    next_probe: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Failures {
    /// Every failed tile, in the order of failing.
    failed: Lru<()>,
    /// Those that frames have asked for, with the last frame that did.
    asked_by_frames: Lru<FrameIndex>,
    /// Those that the host has asked for since the last frame.
    asked_by_host: FxHashSet<Tile>,
    /// Those that it has requested, and that no `wait` has told it of.
    unheard: FxHashSet<Tile>,
    /// Tiles between their quick attempts, by the time of the next.
    backing_off: BTreeSet<(Duration, Tile)>,
    outages: FxHashMap<Slot, Outage>,
    probes: BTreeSet<(Duration, Slot)>,
}

impl Failures {
    /// Notes a failed tile. Returns the oldest, if there are now too many.
    pub fn insert(&mut self, tile: Tile) -> Option<Tile> {
        self.failed.put(tile, ());
        let (oldest, ()) = self.failed.oldest().filter(|_| self.failed.len() > MOST_FAILED)?;
        self.failed.remove(oldest);
        Some(oldest)
    }

    pub fn contains(&self, tile: Tile) -> bool {
        self.failed.get(tile).is_some()
    }

    pub fn remove(&mut self, tile: Tile) {
        self.failed.remove(tile);
        self.asked_by_frames.remove(tile);
        self.asked_by_host.remove(&tile);
        self.unheard.remove(&tile);
    }

    pub fn note_asked_by_frame(&mut self, tile: Tile, completed: FrameIndex) {
        self.asked_by_frames.put(tile, completed);
    }

    /// If `wait` is the host's only way to hear of it, it `must_be_heard`, however many frames come first.
    pub fn note_asked_by_host(&mut self, tile: Tile, must_be_heard: bool) {
        if must_be_heard { &mut self.unheard } else { &mut self.asked_by_host }.insert(tile);
    }

    /// The failed tile that was asked for last, if this frame or a later one did that.
    pub fn asked_since(&self, frame: FrameIndex) -> Option<Tile> {
        self.asked_by_frames.iter().next().filter(|last| last.1 >= frame).map(|last| last.0)
    }

    pub fn has_failed_host(&self) -> bool {
        !(self.asked_by_host.is_empty() && self.unheard.is_empty())
    }

    pub fn note_wait(&mut self) {
        self.asked_by_host.extend(self.unheard.drain());
    }

    pub fn note_frame(&mut self) {
        self.asked_by_host.clear();
    }

    pub fn back_off(&mut self, tile: Tile, until: Duration) {
        self.backing_off.insert((until, tile));
    }

    /// A tile whose next quick attempt is due.
    pub fn take_backed_off(&mut self, now: Duration) -> Option<Tile> {
        self.backing_off.first().filter(|first| first.0 <= now)?;
        self.backing_off.pop_first().map(|first| first.1)
    }

    /// Has a tile with a transient failure tried again later. One that has just been tried in that way
    /// goes behind the others.
    pub fn add_to_outage(&mut self, tile: Tile, was_probe: bool, now: Duration) {
        let fresh = || Outage { tiles: VecDeque::new(), interval: FIRST_PROBE, next_probe: None };
        let outage = self.outages.entry(tile.slot()).or_insert_with(fresh);
        if was_probe {
            outage.tiles.push_back(tile)
        } else {
            outage.tiles.push_front(tile)
        }
        if outage.next_probe.is_none() {
            outage.next_probe = Some(now + outage.interval);
            self.probes.insert((now + outage.interval, tile.slot()));
        }
    }

    /// The tiles of a probe that is due, and on top of its share those that are no longer wanted.
    pub fn take_probe(
        &mut self,
        now: Duration,
        is_wanted: impl Fn(Tile) -> bool,
    ) -> Option<Vec<Tile>> {
        self.probes.first().filter(|first| first.0 <= now)?;
        let slot = self.probes.pop_first()?.1;
        let outage = self.outages.get_mut(&slot)?;
        let (mut wanted, mut tiles): (Vec<_>, Vec<_>) =
            outage.tiles.drain(..).partition(|&tile| is_wanted(tile));
        tiles.extend(wanted.drain(..wanted.len().div_ceil(PROBE_SHARE)));
        outage.tiles = wanted.into();
        outage.interval = (2 * outage.interval).min(SLOWEST_PROBE);
        outage.next_probe = (!outage.tiles.is_empty()).then_some(now + outage.interval);
        self.probes.extend(outage.next_probe.map(|due| (due, slot)));
        Some(tiles)
    }

    /// Ends a texture's outage, and returns the tiles that were waiting for a probe.
    pub fn end_outage(&mut self, slot: Slot) -> VecDeque<Tile> {
        let Some(outage) = self.outages.remove(&slot) else { return VecDeque::new() };
        outage.next_probe.inspect(|&due| _ = self.probes.remove(&(due, slot)));
        outage.tiles
    }

    /// When the next attempt or probe is due.
    pub fn next_due(&self) -> Option<Duration> {
        let attempt = self.backing_off.first().map(|first| first.0);
        attempt.into_iter().chain(self.probes.first().map(|first| first.0)).min()
    }
}
