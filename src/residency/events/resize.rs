//! Emptying slabs: when the budget shrinks, when the device is full, or for another class of page.

use std::cmp::Reverse;

use super::Load;
use crate::residency::entries::Tally;
use crate::residency::pressure::Shortage;
use crate::residency::{Change, Residency};
use crate::texture::{EvictionOrder, Slab, Tile};

impl Residency {
    /// Moves the limits. The tiles in the slabs that must go are evicted, but pins and tails load again,
    /// and so do all if the limit has grown. Returns those tails.
    pub fn resize(&mut self, blocks: u32, array_room: u64) -> Vec<Tile> {
        self.arrays.set_room(array_room);
        self.pressure.unblock_arrays();
        self.unblock_host();
        let grows = blocks > self.pool.limit();
        if grows {
            self.note_room();
        }
        self.pool.set_limit(blocks);
        let moved_tails = self.empty_slabs(&self.slabs_over_the_limit(), grows);
        self.keep_promises();
        self.pool.top_up();
        self.shed_arrays();
        moved_tails
    }

    /// The slabs to give up, so that those with the most pins and tails stay.
    fn slabs_over_the_limit(&self) -> Vec<Slab> {
        let mut live: Vec<_> = self.pool.live().collect();
        let (mut room, mut small_room) = (self.pool.limit(), self.pool.most_small());
        let small = live.iter().filter(|(slab, _)| !self.pool.is_full_size(*slab)).count();
        if live.iter().map(|(slab, _)| slab.blocks).sum::<u32>() <= room && small <= small_room {
            return Vec::new();
        }
        live.sort_by_cached_key(|&(slab, taken)| {
            let anchors = self.tenants(slab.index).filter(|&t| t.is_tail() || self.is_pinned(t));
            Reverse((anchors.count(), taken))
        });
        live.retain(|&(slab, _)| {
            let small = usize::from(!self.pool.is_full_size(slab));
            let stays = slab.blocks <= room && small <= small_room;
            if stays {
                (room, small_room) = (room - slab.blocks, small_room - small);
            }
            !stays
        });
        live.into_iter().map(|(slab, _)| slab).collect()
    }

    /// The tiles that have pages in a slab. A tail can come more than once.
    fn tenants(&self, slab: usize) -> impl Iterator<Item = Tile> {
        self.pool
            .tenants(slab)
            .chain(self.sharing.tenants(move |page| self.pool.slab_of(page) == slab))
    }

    /// Sets how many tiles the table has cells for beyond one a page, and evicts any that share pages past that.
    /// Pins stay, since there are never that many.
    pub fn limit_sharing(&mut self, most_tiles: u32) {
        self.sharing.set_most_tenants(most_tiles);
        if self.sharing.excess() == 0 {
            return;
        }
        let mut tiles: Vec<_> =
            self.sharing.tenants(|_| true).filter(|&tile| !self.is_pinned(tile)).collect();
        tiles.sort_unstable_by_key(|tile| (tile.is_tail(), *tile));
        tiles.truncate(self.sharing.excess() as usize);
        for tile in tiles {
            self.count(tile.slot(), |counts| counts.evictions += 1);
            self.restart(tile, false);
        }
    }

    fn is_pinned(&self, tile: Tile) -> bool {
        self.entries.get(tile).is_some_and(|entry| entry.pins > 0)
    }

    /// Drains slabs, and evicts their tiles. Returns the tails among those, which load again.
    fn empty_slabs(&mut self, slabs: &[Slab], must_all_return: bool) -> Vec<Tile> {
        let mut tiles: Vec<_> = slabs.iter().flat_map(|slab| self.tenants(slab.index)).collect();
        tiles.sort_unstable();
        tiles.dedup();
        for slab in slabs {
            self.changes.extend(self.pool.drain(slab.index).map(Change::Release));
        }
        for &tile in &tiles {
            self.count(tile.slot(), |counts| counts.evictions += 1);
            self.restart(tile, must_all_return || tile.is_tail());
        }
        tiles.retain(|tile| tile.is_tail());
        tiles
    }

    /// Empties a slab that its class can spare, so that another class can have the memory. Returns
    /// whether there was one. A slab with a pin stays, unless a class would otherwise have none at all.
    pub(super) fn free_a_slab(&mut self) -> bool {
        let has_no_pin = |slab: &Slab| !self.tenants(slab.index).any(|tile| self.is_pinned(tile));
        let surplus = self.pool.surplus_slabs();
        let last_resort = || surplus.first().copied().filter(|_| self.pool.is_a_class_shut_out());
        let slab = surplus.iter().copied().find(has_no_pin).or_else(last_resort);
        slab.inspect(|&slab| _ = self.empty_slabs(&[slab], false)).is_some()
    }

    /// Says that these slabs could not be made, so `loads` cannot be filled, and the limit is what there
    /// is. Returns whether that is enough to go on with.
    pub fn lose_slabs<'a>(
        &mut self,
        slabs: &[Slab],
        loads: impl Iterator<Item = &'a Load>,
    ) -> bool {
        let is_lost = |slab: &Slab| slabs.iter().any(|lost| lost.index == slab.index);
        let lost: Vec<_> = self.pool.live().map(|live| live.0).filter(is_lost).collect();
        for slab in lost {
            self.changes.extend(self.pool.drain(slab.index).map(Change::Release));
        }
        self.pool.stop_growing();
        for load in loads {
            self.still_filling(load).into_iter().for_each(|tile| self.restart(tile, false));
        }
        self.pressure.note(Shortage::DeviceFull, self.completed());
        self.keep_promises();
        self.capacity() > self.pinned_pages()
    }

    /// Cancels the newest loads, if they have been promised pages that no longer exist.
    fn keep_promises(&mut self) {
        while !self.evict_unused(EvictionOrder::Normal) {
            let Some(load) = self.loads.newest_with_promise() else { break };
            self.cancel(load);
        }
    }

    /// Says that the slab of a [`Change::Release`] has been given back.
    pub fn released(&mut self, slab: usize) {
        self.pool.released(slab);
        self.pool.top_up();
    }

    /// Whether any slab is being emptied, so that its pins and tails must load again.
    pub fn is_moving_tiles(&self) -> bool {
        self.pool.is_draining()
    }

    /// Whether all that [`resize`](Self::resize) asked for has been given back.
    pub fn is_within_limits(&self) -> bool {
        self.pool.committed() <= self.pool.limit() && self.arrays.taken() <= self.arrays.room()
    }

    /// Closes textures, in use or not, until the arrays fit in a smaller room. Pinned ones go last.
    fn shed_arrays(&mut self) {
        if self.arrays.will_fit(0) {
            return;
        }
        let mut open: Vec<_> = self.arrays.by_age().map(|(slot, _)| slot).collect();
        open.sort_by_key(|&slot| self.entries.count_of(slot, Tally::PinnedPages) > 0);
        for slot in open {
            if !self.arrays.will_fit(0) {
                self.evict_texture(slot);
            }
        }
    }
}
