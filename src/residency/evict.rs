//! Who gives way when room is short.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::recency::{Aged, Class};
use super::{Array, Change, Load, Residency, State};
use crate::texture::{Hints, Slab, Slot, Tile};

/// A texture that nobody has read for this many frames may lose its tail like any other tile.
const LONG_IDLE: u64 = 64;

/// What a tile may take its page from, beyond tiles that nobody reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Nothing,
    /// Tiles in use on finer levels than this one, which then fall back on it.
    FinerThan(Tile),
    /// Any tile that is not pinned, and has had its frame.
    Anything,
    /// Any tile that is not pinned.
    Everything,
}

impl Residency {
    /// Evicts until all that has been promised fits, for the sake of a tile of `class`.
    pub(super) fn make_room(&mut self, class: Class, claim: Claim) -> bool {
        while self.pool.spare() < self.promised {
            let Some(victim) = self.unused_victim(class).or_else(|| self.used_victim(claim)) else {
                return false;
            };
            self.evict(victim);
        }
        true
    }

    fn unused_victim(&self, class: Class) -> Option<Tile> {
        use Class::*;
        let is_unused = |&(frame, _): &Aged| frame < self.unused_before;
        let own: &[_] = if class == Large { &[Large] } else { &[] };
        let tile = [&[SingleUse][..], own, &[Large, Normal], &[Reusable]]
            .into_iter()
            .find_map(|classes| self.recency.oldest_tile(classes).filter(is_unused));
        let tail = self.recency.oldest_tail().filter(is_unused).filter(|&(frame, tail)| {
            // Tails outlive their tiles, so a parade of textures would otherwise leave room for no tile.
            let tails_crowd = self.tail_pages > self.capacity() / 4
                || tile.is_none()
                    && (self.is_offline || self.recency.oldest_tile(&Class::ALL).is_none());
            let is_spared = tile.is_some_and(|(_, tile)| {
                let first = self.class(tile);
                first == SingleUse
                    || first == Large && class == Large
                    || self.class(tail) == Reusable && first != Reusable
            });
            tails_crowd || frame + LONG_IDLE < self.completed && !is_spared
        });
        tile.into_iter().chain(tail).min_by_key(|&(frame, _)| frame).map(|(_, tile)| tile)
    }

    fn used_victim(&mut self, claim: Claim) -> Option<Tile> {
        let has_had_its_frame = |&(_, tile): &Aged| {
            claim == Claim::Everything
                || self.entry(tile).is_some_and(|entry| entry.held_for <= self.completed)
        };
        let candidates = self.recency.oldest_by_level(&Class::ALL).filter(has_had_its_frame);
        let (_, victim) = match claim {
            Claim::Nothing => None,
            Claim::FinerThan(coarse) => {
                // Neighbouring levels contend once for each view, or they could take turns for ever.
                let gap = 1 + u32::from(self.contested.contains_key(&coarse));
                candidates
                    .min_by_key(|(_, tile)| tile.level())
                    .filter(|(_, tile)| tile.level() + gap <= coarse.level())
            }
            Claim::Anything | Claim::Everything => {
                candidates.min_by_key(|&(frame, _)| frame).or_else(|| {
                    self.recency.oldest_tail().filter(|&(frame, _)| frame < self.unused_before)
                })
            }
        }?;
        if let Claim::FinerThan(coarse) = claim {
            self.contested.extend([(coarse, 0), (victim, self.begun + 1)]);
            self.short = Some(self.completed);
        }
        Some(victim)
    }

    fn evict(&mut self, tile: Tile) {
        self.count(tile.slot(), |counts| counts.evictions += 1);
        self.forget(tile);
        self.recency.bury(tile, 8 * self.capacity() as usize);
        if self.texture(tile.slot()).is_some_and(|texture| texture.holding == 0) {
            self.close(tile.slot());
        }
    }

    /// Evicts what has long been idle, if the streamer is to use little memory.
    pub(super) fn evict_idle(&mut self) {
        if !self.hints.contains(Hints::LOW_MEMORY) {
            return;
        }
        let evictable = [Class::SingleUse, Class::Large, Class::Normal];
        while let Some((_, tile)) = (self.recency.oldest_tile(&evictable).into_iter())
            .chain(self.recency.oldest_tail().filter(|tail| self.class(tail.1) != Class::Reusable))
            .find(|&(frame, _)| frame + LONG_IDLE < self.completed)
        {
            self.evict(tile);
        }
    }

    /// Closes idle textures until an array of `bytes` will fit.
    pub(super) fn make_array_room(&mut self, bytes: u64) {
        while self.array_bytes - self.closing_bytes + bytes > self.array_room {
            if self.opens_are_blocked() {
                return;
            }
            let idlest =
                self.open_textures().min().filter(|&(_, used, _)| used < self.unused_before);
            let Some((false, _, slot)) = idlest else {
                (self.short, self.opens_blocked) = (Some(self.completed), Some(self.completed));
                return;
            };
            self.tiles_of(slot, |_| true).into_iter().for_each(|tile| self.forget(tile));
            self.close(slot);
        }
    }

    /// Closes textures, in use or not, until the arrays fit in a smaller room. Pinned ones go last.
    pub(super) fn shed_arrays(&mut self) {
        if self.array_bytes - self.closing_bytes <= self.array_room {
            return;
        }
        let mut open: Vec<_> = self.open_textures().collect();
        open.sort_unstable();
        for (_, _, slot) in open {
            if self.array_bytes - self.closing_bytes > self.array_room {
                self.tiles_of(slot, |_| true).into_iter().for_each(|tile| self.restart(tile));
                self.close(slot);
            }
        }
    }

    /// Each with whether it has pins, and when it was last used.
    fn open_textures(&self) -> impl Iterator<Item = (bool, u64, Slot)> {
        (0..).zip(&self.textures).filter_map(|(slot, texture)| {
            let texture = texture.as_ref().filter(|texture| texture.array == Array::Open)?;
            Some((
                texture.entries.values().any(|entry| entry.pins > 0),
                texture.last_used,
                Slot(slot),
            ))
        })
    }

    /// Moves the limit, and drains the slabs that no longer fit.
    pub(super) fn limit_slabs(&mut self, blocks: u32) {
        self.pool.set_limit(blocks);
        let mut live: Vec<_> = self.pool.live().collect();
        let (mut room, mut small_room) = (blocks, Slab::MAX_SMALL);
        let small = live.iter().filter(|(slab, _)| !self.pool.is_full_size(*slab)).count();
        if live.iter().map(|(slab, _)| slab.blocks).sum::<u32>() <= room && small <= small_room {
            return self.keep_promises();
        }
        let mut tenants = FxHashMap::<usize, Vec<(Tile, bool)>>::default();
        let textures = self.textures.iter().flatten();
        for (texture, (&tile, entry)) in
            textures.flat_map(|t| t.entries.iter().map(move |entry| (t, entry)))
        {
            if let State::Resident(page) | State::Filling(_, page) = entry.state {
                let must_stay = tile.is_tail() || entry.pins > 0;
                for run in texture.runs(tile, page) {
                    tenants.entry(self.pool.slab_of(run.page)).or_default().push((tile, must_stay));
                }
            }
        }
        let anchors = |slab| tenants.get(&slab).map_or(0, |all| all.iter().filter(|t| t.1).count());
        live.sort_by_cached_key(|&(slab, taken)| Reverse((anchors(slab.index), taken)));
        let mut displaced = Vec::new();
        for (slab, _) in live {
            let small = usize::from(!self.pool.is_full_size(slab));
            if slab.blocks <= room && small <= small_room {
                (room, small_room) = (room - slab.blocks, small_room - small);
            } else {
                self.changes.extend(self.pool.drain(slab.index).map(Change::Release));
                displaced.extend(tenants.remove(&slab.index).unwrap_or_default());
            }
        }
        displaced.sort_unstable();
        displaced.dedup();
        for (tile, must_stay) in displaced {
            self.count(tile.slot(), |counts| counts.evictions += 1);
            if let Some(entry) = self.entry_mut(tile).filter(|_| must_stay) {
                (entry.for_host, entry.held_for) = (true, u64::MAX);
            }
            self.restart(tile);
        }
        self.keep_promises();
    }

    /// These slabs could not be made, so `loads` cannot be filled, and the limit is what there is.
    /// Returns whether that is enough to go on with.
    pub fn lose_slabs(&mut self, slabs: &[Slab], loads: &[Load]) -> bool {
        let (lost, kept): (Vec<_>, Vec<_>) = self
            .pool
            .live()
            .map(|live| live.0)
            .partition(|slab| slabs.iter().any(|lost| lost.index == slab.index));
        self.pool.set_limit(kept.iter().map(|slab| slab.blocks).sum());
        lost.iter()
            .for_each(|slab| self.changes.extend(self.pool.drain(slab.index).map(Change::Release)));
        for (load, &tile) in
            loads.iter().flat_map(|load| load.tiles.iter().map(|tile| (load.id, tile)))
        {
            if matches!(self.state(tile), Some(&State::Filling(own, _)) if own == load) {
                self.restart(tile);
            }
        }
        self.short = Some(self.completed);
        self.keep_promises();
        self.capacity() > self.pinned
    }

    /// Loads in flight may have been promised pages that no longer exist.
    fn keep_promises(&mut self) {
        while !self.make_room(Class::Normal, Claim::Nothing) {
            let Some(&load) = self.loads.keys().max() else { break };
            self.cancel(load);
        }
    }
}
