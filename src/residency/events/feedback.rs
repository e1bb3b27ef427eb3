//! A frame's reports: tiles that it read stay, and tiles that it missed are queued.

use std::time::Duration;

use crate::residency::entries::{Entry, Event, Role, State};
use crate::residency::standing::patience_for;
use crate::residency::views::Overlap;
use crate::residency::wants::{Missed, Queue};
use crate::residency::{Residency, TailCost};
use crate::texture::{Feedback, FrameIndex, Report, Slot, Tile, Why};

/// An ancestor is worth loading once this many frames have missed its descendants.
const ANCESTOR_MISSES: u8 = 3;
/// A tile that this many frames have missed joins the lasting misses.
const LASTING_MISSES: u8 = 4;

/// What has been found in one frame's reports so far.
#[derive(Default)]
struct Findings {
    missed: Vec<Tile>,
    /// How many of those are queued.
    queued: usize,
    lasting: Vec<Tile>,
    /// Tiles of textures that read ahead, which no earlier frame has needed.
    newly_needed: Vec<Tile>,
    overlap: Overlap,
}

impl Residency {
    pub fn feedback(&mut self, Feedback { frame, period, mut reports }: Feedback, now: Duration) {
        self.clock.complete(frame, period);
        self.failures.note_frame();
        self.unblock_host();
        // In the order of tiles, rows age together and so free consecutive pages. Of the reports of one
        // tile, the first has the strongest reason.
        reports.sort_unstable_by_key(|report| report.0.rotate_left(2));
        reports.dedup_by_key(|report| report.tile());

        let mut found =
            Findings { missed: Vec::with_capacity(reports.len()), ..Findings::default() };
        for reports in reports.chunk_by(|a, b| a.tile().slot() == b.tile().slot()) {
            let slot = reports[0].tile().slot();
            if self.textures.get(slot).is_some_and(|texture| frame >= texture.first_frame) {
                self.take_reports(slot, reports, now, &mut found);
            }
        }
        let Findings { missed, queued, mut lasting, newly_needed, overlap } = found;

        if overlap.is_new_view {
            self.pressure.reopen_contests(frame);
        }
        if !self.is_offline {
            let has_room = !self.pressure.is_short_since(frame.minus(4 * self.views.span()));
            self.views.update(&overlap, &self.clock, has_room);
        }
        self.clock.advance_round(overlap.reported, overlap.in_round);

        self.loads.expect(queued);
        let ahead = self.predict(&newly_needed, now);
        // The second goes in front of the first.
        for mut tiles in [ahead, missed].into_iter().filter(|tiles| !tiles.is_empty()) {
            self.sort_for_loading(&mut tiles);
            let missed = Missed { frame, tiles: tiles.into() };
            self.pressure.note_miss(frame);
            self.wants.push_missed(&missed);
            self.standing.push(missed);
        }
        self.sort_for_loading(&mut lasting);
        lasting.into_iter().for_each(|tile| self.wants.push(Queue::Lasting, tile));
        self.drop_lapsed();
        self.evict_idle();
    }

    /// Takes in one texture's reports.
    fn take_reports(
        &mut self,
        slot: Slot,
        reports: &[Report],
        now: Duration,
        found: &mut Findings,
    ) {
        let (layout, policy) = (self.textures[slot].desc.layout, self.textures[slot].desc.policy);
        self.arrays.touch(slot, self.completed());
        let (mut hits, mut misses, mut tails) = (0, 0, Vec::new());
        for report in reports {
            let (named, why) = (self.hear(report.tile()), report.why());
            // Feedback comes from kernels, so it is checked.
            if !layout.contains(named) {
                continue;
            }
            hits += u64::from(why == Why::Used);
            misses += u64::from(why == Why::Asked);
            let (tile, tail) = (layout.canonical(named), layout.tail_of(named));
            if tails.last() != Some(&tail) {
                tails.push(tail);
            }
            // Every view of a texture reads its tail, so that says which view this is only if it is all.
            let is_whole_view = why == Why::Used && reports.len() == 1;
            if tile != tail || why == Why::Asked || is_whole_view {
                self.take_report(tile, why, now, found);
            }
            if policy.reads_ahead && matches!(why, Why::Asked | Why::Used) {
                found.newly_needed.extend(self.note_needed(tile));
            }
        }
        tails.into_iter().for_each(|tail| self.want_stand_in(tail, now, found));
        self.count(slot, |counts| {
            counts.hits += hits;
            counts.misses += misses;
        });
    }

    fn take_report(&mut self, tile: Tile, why: Why, now: Duration, found: &mut Findings) {
        let frame = self.completed();
        let known = self.entries.get(tile).map(|entry| (entry.state(), entry.demand.reported));
        let previous = match known {
            Some((_, reported)) if reported == frame => return,
            Some((_, reported)) => reported,
            // It was evicted after the frame began.
            None if why == Why::Used => {
                let last_read = self.evicted.get(tile, self.textures[tile.slot()].tenancy);
                return self.views.compare(
                    &mut found.overlap,
                    last_read.unwrap_or_default(),
                    &self.clock,
                );
            }
            None => self.enter_miss(tile, why, now, &mut found.overlap),
        };
        if matches!(why, Why::Asked | Why::Used) {
            self.views.compare(&mut found.overlap, previous, &self.clock);
        }
        if known.is_some_and(|(state, _)| state.is_resident()) {
            self.note_read(tile);
        } else if why != Why::Used {
            self.note_miss(tile, why, found);
        }
        if why == Why::Asked {
            let has_failed = self.entries.update(tile, |entry| {
                entry.role = Role::Named;
                if entry.is_for_host() && entry.state().is_pending() {
                    self.missed_a_request = frame;
                }
                entry.failure.is_some()
            });
            match has_failed {
                Some(true) => self.failures.note_asked_by_frame(tile, frame),
                _ => found.overlap.is_inexact = true,
            }
        }
    }

    /// Makes an entry for a missed tile. Returns the last frame that is known to have reported it.
    fn enter_miss(
        &mut self,
        tile: Tile,
        why: Why,
        now: Duration,
        overlap: &mut Overlap,
    ) -> FrameIndex {
        self.insert_entry(tile, now);
        let tenancy = self.textures[tile.slot()].tenancy;
        let lapsed = self.lapsed.take(tile, tenancy);
        if let Some(last_missed) = lapsed {
            let patience = patience_for(self.completed().since(last_missed));
            self.entries.update(tile, |entry| entry.demand.patience = patience);
        }
        if why != Why::Asked {
            return FrameIndex::default();
        }
        let evicted = self.evicted.get(tile, tenancy);
        overlap.is_new_view |= !tile.is_tail() && !self.pressure.is_contested(tile);
        if let Some(last_read) = evicted {
            self.views.compare_lost(overlap, last_read, &self.clock);
        }
        lapsed.max(evicted).unwrap_or_default()
    }

    pub(super) fn insert_entry(&mut self, tile: Tile, now: Duration) {
        let pages = self.textures[tile.slot()].desc.layout.pages(tile);
        self.entries.insert(tile, Entry::new(pages, now.as_micros() as u64));
    }

    fn note_read(&mut self, tile: Tile) {
        let frame = self.completed();
        self.entries.update(tile, |entry| entry.demand.reported = frame);
        self.recency.touch(self.textures[tile.slot()].group(), tile, frame);
    }

    /// Renews the demand for a tile that is not resident, and queues it if it is worth loading.
    fn note_miss(&mut self, tile: Tile, why: Why, found: &mut Findings) {
        let (frame, worth) = (self.completed(), self.worth(tile.slot()));
        self.entries.update(tile, |entry| {
            // Another view may be asking for what this one only falls back on.
            let keeps_reason = entry.state().is_pending() && entry.demand.why == Why::Asked;
            let demand = &mut entry.demand;
            if demand.patience > 0 && demand.reported != FrameIndex::default() {
                demand.patience = demand.patience.max(patience_for(frame.since(demand.reported)));
            }
            demand.reported = frame;
            demand.why = if keeps_reason { Why::Asked } else { why };
            demand.misses = demand.misses.saturating_add(1);
            let lasts = demand.misses >= LASTING_MISSES || demand.patience > 0;

            if entry.state() == State::Deferred && worth.admits(entry) {
                entry.apply(Event::Queue);
            }
            let joins_lasting = lasts && why == Why::Asked && entry.state() == State::Queued;
            if joins_lasting && !std::mem::replace(&mut entry.demand.is_lasting, true) {
                found.lasting.push(tile);
            }
            found.queued += usize::from(entry.state() == State::Queued);
            found.missed.extend((entry.state() != State::Failed).then_some(tile));
        });
    }

    /// Reading or missing any tile keeps its tail, and brings that back if it has gone.
    fn want_stand_in(&mut self, tail: Tile, now: Duration, found: &mut Findings) {
        let (frame, role) =
            (self.completed(), self.textures[tail.slot()].stand_in_role(TailCost::LongPass));
        if self.entries.get(tail).is_none() {
            if self.is_offline && self.textures[tail.slot()].desc.tail_cost != TailCost::Read {
                return;
            }
            self.enter_miss(tail, Why::Asked, now, &mut Overlap::default());
            self.entries.update(tail, |entry| entry.role = role);
        }
        let Some(entry) = self.entries.get(tail).filter(|entry| entry.demand.reported != frame)
        else {
            return;
        };
        if entry.state().is_resident() {
            return self.note_read(tail);
        }
        if entry.failure.is_some() && entry.is_lost_as(role) && !self.is_offline {
            self.failures.note_asked_by_frame(tail, frame);
        }
        self.note_miss(tail, Why::Asked, found);
    }

    /// Which of a texture's misses are worth loading now.
    pub(super) fn worth(&self, slot: Slot) -> Worth {
        if self.is_offline {
            Worth::OnlyAsked
        } else if self.is_pressed() {
            Worth::All
        } else if self.textures[slot].desc.policy.loads_ancestors {
            Worth::LastingAncestors
        } else {
            Worth::OnlyAsked
        }
    }

    /// Whether room has been short within the working set, or just before it.
    pub(super) fn is_pressed(&self) -> bool {
        self.pressure.is_short_since(self.first_current().minus(2))
    }

    /// By texture, then coarse levels first, and with tiles that are decoded together next to each other.
    pub(super) fn sort_for_loading(&self, tiles: &mut [Tile]) {
        tiles.sort_by_cached_key(|&tile| {
            let row_bits = self.textures[tile.slot()].grain(tile).row_bits;
            let fields = [
                (tile.slot().0, 20),
                (Tile::TAIL - tile.level(), 5),
                (tile.row() >> row_bits, 18 - row_bits),
                (tile.column(), 18),
                (tile.row() % (1 << row_bits), row_bits),
            ];
            fields.into_iter().fold(0, |key, (field, bits)| key << bits | u64::from(field))
        });
    }
}

/// Which misses are worth loading. A miss does not oblige loading the coarser tiles that it fell through.
#[derive(Clone, Copy)]
pub(super) enum Worth {
    OnlyAsked,
    /// Also ancestors two or more levels up, once the miss has lasted.
    LastingAncestors,
    /// Room is short, so any of them may have to stand in for good.
    All,
}

impl Worth {
    pub fn admits(self, Entry { demand, .. }: &Entry) -> bool {
        let is_lasting_ancestor = demand.why == Why::Ancestor && demand.misses >= ANCESTOR_MISSES;
        match self {
            _ if demand.why == Why::Asked || demand.is_predicted => true,
            Self::OnlyAsked => false,
            Self::LastingAncestors => is_lasting_ancestor,
            Self::All => true,
        }
    }
}
