//! Which tiles each ticket is still waiting for.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::texture::Tile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TicketId(u64);

#[derive(Default)]
pub(super) struct Ticket {
    pub missing: FxHashSet<Tile>,
    /// Those among the missing that have been given up.
    pub failed: FxHashSet<Tile>,
    /// One of its tiles was dropped before it could load.
    pub is_void: bool,
}

#[derive(Default)]
pub(super) struct Tickets {
    tickets: FxHashMap<TicketId, Ticket>,
    waiting: FxHashMap<Tile, Vec<TicketId>>,
    issued: u64,
}

impl Tickets {
    pub fn issue(&mut self) -> TicketId {
        self.issued += 1;
        self.tickets.insert(TicketId(self.issued), Ticket::default());
        TicketId(self.issued)
    }

    pub fn get(&self, id: TicketId) -> Option<&Ticket> {
        self.tickets.get(&id)
    }

    /// Has a ticket wait for a tile. Returns false if it did already.
    pub fn wait_for(&mut self, id: TicketId, tile: Tile) -> bool {
        let is_new = self.tickets.get_mut(&id).is_some_and(|ticket| ticket.missing.insert(tile));
        if is_new {
            self.waiting.entry(tile).or_default().push(id);
        }
        is_new
    }

    pub fn set_failed(&mut self, tile: Tile, has_failed: bool) {
        for id in self.waiting.get(&tile).into_iter().flatten() {
            let Some(ticket) = self.tickets.get_mut(id) else { continue };
            if has_failed {
                ticket.failed.insert(tile)
            } else {
                ticket.failed.remove(&tile)
            };
        }
    }

    /// Has no ticket wait for a tile any longer. Returns those that did.
    pub fn release(&mut self, tile: Tile) -> Vec<TicketId> {
        let ids = self.waiting.remove(&tile).unwrap_or_default();
        for id in &ids {
            let Some(ticket) = self.tickets.get_mut(id) else { continue };
            ticket.missing.remove(&tile);
            ticket.failed.remove(&tile);
        }
        ids
    }

    /// Says that a tile will not come.
    pub fn void(&mut self, tile: Tile) {
        for id in self.release(tile) {
            self.tickets.entry(id).and_modify(|ticket| ticket.is_void = true);
        }
    }

    /// Drops a ticket, and returns the tiles that it was waiting for, in order.
    pub fn close(&mut self, id: TicketId) -> Vec<Tile> {
        let mut tiles: Vec<_> =
            self.tickets.remove(&id).unwrap_or_default().missing.into_iter().collect();
        tiles.sort_unstable();
        for tile in &tiles {
            let Some(ids) = self.waiting.get_mut(tile) else { continue };
            ids.retain(|&other| other != id);
            if ids.is_empty() {
                self.waiting.remove(tile);
            }
        }
        tiles
    }
}
