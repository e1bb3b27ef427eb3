//! Which tile gives way when room is short.

use crate::residency::Residency;
use crate::residency::entries::Tally;
use crate::residency::pressure::Shortage;
use crate::residency::recency::{Aged, Group};
use crate::texture::{EvictionOrder, Tile, Why};

/// A texture that nobody has read for this many frames may lose its tail like any other tile.
const LONG_IDLE: u64 = 64;

/// Which tiles of the working set a tile may take its page from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Claim {
    None,
    /// Tiles on finer levels, which then fall back on it.
    Finer,
    /// Any tile that is not pinned, once a frame has been able to read it.
    Request,
    /// Any tile that is not pinned, and then any such tail.
    Pin,
}

impl Residency {
    /// Evicts until the pool keeps its promises, the last of which is to this tile. Returns whether it does.
    pub(super) fn make_room_for(&mut self, tile: Tile) -> bool {
        let (group, claim) = (self.textures[tile.slot()].group(), self.claim(tile));
        while !self.evict_unused(group.order) {
            let Some(victim) = self.victim_in_use(tile, group, claim) else { return false };
            self.evict(victim);
        }
        true
    }

    /// Evicts tiles outside the working set until the pool keeps its promises, for the sake of a texture
    /// with this place in the order. Returns whether it does.
    pub(super) fn evict_unused(&mut self, order: EvictionOrder) -> bool {
        while !self.pool.keeps_promises() {
            if self.free_a_slab() {
                continue;
            }
            let Some(victim) = self.unused_victim(order) else { return false };
            self.evict(victim);
        }
        true
    }

    fn claim(&self, tile: Tile) -> Claim {
        let Some(entry) = self.entries.get(tile) else { return Claim::None };
        let is_current = entry.demand.reported >= self.first_current();
        let is_guess = entry.demand.is_predicted && entry.demand.why == Why::Ancestor;
        let may_displace = tile.is_tail() || (!self.is_offline && self.knows_working_set());
        if entry.pins > 0 {
            Claim::Pin
        } else if entry.is_for_host() {
            Claim::Request
        } else if is_current && may_displace && !is_guess {
            Claim::Finer
        } else {
            Claim::None
        }
    }

    fn is_unused(&self, aged: &Aged) -> bool {
        aged.frame < self.unused_before()
    }

    fn is_long_idle(&self, aged: &Aged) -> bool {
        self.is_unused(aged) && self.completed().since(aged.frame) > LONG_IDLE
    }

    fn order_of(&self, tile: Tile) -> EvictionOrder {
        self.textures[tile.slot()].desc.policy.eviction
    }

    fn unused_victim(&self, claimant: EvictionOrder) -> Option<Tile> {
        use EvictionOrder::*;
        let own_kind: &[_] = if claimant == Large { &[Large] } else { &[] };
        let tile =
            [&[SingleUse][..], own_kind, &[Large, Normal], &[Reusable]].into_iter().find_map(
                |orders| self.recency.oldest_tile(orders).filter(|aged| self.is_unused(aged)),
            );
        let tail = self.recency.oldest_tail().filter(|tail| self.may_tail_go(tail, tile, claimant));
        tile.into_iter().chain(tail).min_by_key(|aged| aged.frame).map(|aged| aged.tile)
    }

    /// Whether the oldest tail may be evicted ahead of `tile`, the best victim among other tiles.
    fn may_tail_go(&self, tail: &Aged, tile: Option<Aged>, claimant: EvictionOrder) -> bool {
        use EvictionOrder::*;
        if !self.is_unused(tail) {
            return false;
        }
        // Tails outlive their tiles, so a parade of textures would otherwise leave room for no tile.
        let tails_crowd = self.tail_pages() > self.capacity() / 4;
        let Some(order) = tile.map(|aged| self.order_of(aged.tile)) else {
            let has_no_tiles = self.recency.oldest_tile(&EvictionOrder::ALL).is_none();
            return tails_crowd || self.is_offline || has_no_tiles || self.is_long_idle(tail);
        };
        let hints_spare_it = order == SingleUse
            || (order == Large && claimant == Large)
            || (self.order_of(tail.tile) == Reusable && order != Reusable);
        tails_crowd || (self.is_long_idle(tail) && !hints_spare_it)
    }

    fn victim_in_use(&mut self, tile: Tile, group: Group, claim: Claim) -> Option<Tile> {
        let has_had_its_frame = |aged: &Aged| {
            self.entries.get(aged.tile).is_some_and(|entry| entry.held_for <= self.completed())
        };
        // A page of another class is of use only with the rest of its slab, which only a tail is worth.
        let is_of_use =
            |other: Group| other.class == group.class || tile.is_tail() || claim != Claim::Finer;
        let candidates = self.recency.oldest_by_level(is_of_use);
        let oldest_tail = self.recency.oldest_tail();
        let victim = match claim {
            Claim::None => None,
            Claim::Pin => candidates.min_by_key(|aged| aged.frame).or(oldest_tail),
            Claim::Request => {
                let oldest = candidates.filter(has_had_its_frame).min_by_key(|aged| aged.frame);
                oldest.or(oldest_tail.filter(|tail| self.is_unused(tail)))
            }
            Claim::Finer => {
                // Neighbouring levels contend once for each view, or they could take turns for ever.
                let gap = 1 + u32::from(self.pressure.is_contested(tile));
                let finest =
                    candidates.filter(has_had_its_frame).min_by_key(|aged| aged.tile.level());
                finest.filter(|aged| aged.tile.level() + gap <= tile.level())
            }
        }?;
        if claim == Claim::Finer {
            self.pressure.note_contest(tile, victim.tile, self.clock.begun.plus(self.views.span()));
            self.pressure.note(Shortage::Displaced, self.completed());
        }
        Some(victim.tile)
    }

    fn evict(&mut self, tile: Tile) {
        let slot = tile.slot();
        let Some(entry) = self.forget(tile) else { return };
        self.count(slot, |counts| counts.evictions += 1);
        let memory = 8 * self.capacity() as usize;
        self.evicted.insert(tile, self.textures[slot].tenancy, entry.demand.reported, memory);
        if self.entries.count_of(slot, Tally::Holding) == 0 {
            self.close(slot);
        }
    }

    /// Evicts what has long been idle, if the streamer is to use little memory.
    pub(super) fn evict_idle(&mut self) {
        use EvictionOrder::*;
        while self.memory.is_frugal {
            let tile = self.recency.oldest_tile(&[SingleUse, Large, Normal]);
            let tail =
                self.recency.oldest_tail().filter(|tail| self.order_of(tail.tile) != Reusable);
            let Some(idle) = tile.into_iter().chain(tail).find(|aged| self.is_long_idle(aged))
            else {
                return;
            };
            self.evict(idle.tile);
        }
    }
}
