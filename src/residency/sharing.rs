//! Pages that hold several tiles: those of one colour, which all have the whole page, and the tails of tiny
//! textures, which each have a lot of it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::texture::{Format, PAGE_BYTES, Page, PageClass, Slot, Tile, Uniform};

/// What a page is shared for. Tiles with the same purpose can share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Color(Slot, Uniform),
    /// Formats lie differently in a page, so each has its own. The page is halved this often each way.
    Lots(PageClass, Format, u32),
}

struct SharedPage {
    purpose: Purpose,
    tenants: FxHashSet<Tile>,
    /// A bit for each lot that is taken, or that frames may still be reading.
    taken: u64,
    /// How many tenants have left, and are not yet unmapped.
    leaving: u32,
}

impl SharedPage {
    /// Returns the page or the lot that the tile has.
    fn admit(&mut self, page: Page, tile: Tile) -> Page {
        self.tenants.insert(tile);
        let Purpose::Lots(_, _, split) = self.purpose else { return page };
        let index = self.taken.trailing_ones();
        self.taken |= 1 << index;
        page.lot(split, index)
    }

    /// One whose last tenant has left is on its way back to the pool.
    fn has_room(&self) -> bool {
        let is_full = matches!(self.purpose, Purpose::Lots(_, _, split) if self.taken.count_ones() == 1 << (2 * split));
        !is_full && !self.tenants.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Sharing {
    pages: FxHashMap<Page, SharedPage>,
    with_room: FxHashMap<Purpose, BTreeSet<Page>>,
    tenants: u32,
    /// The table of resident tiles has cells for this many tenants.
    most_tenants: u32,
    /// Of the pages that have tenants: how many are split into lots, and the bytes that each texture has.
    split_pages: u32,
    bytes: FxHashMap<Slot, u64>,
    total_bytes: u64,
}

impl Sharing {
    pub fn set_most_tenants(&mut self, count: u32) {
        self.most_tenants = count;
    }

    pub fn is_full(&self) -> bool {
        self.tenants >= self.most_tenants
    }

    /// How many tenants must go, since the table has shrunk.
    pub fn excess(&self) -> u32 {
        self.tenants.saturating_sub(self.most_tenants)
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn split_pages(&self) -> u32 {
        self.split_pages
    }

    /// The bytes of one texture's shared pages and lots, or with `None` of all textures'.
    pub fn bytes(&self, slot: Option<Slot>) -> u64 {
        slot.map_or(self.total_bytes, |slot| self.bytes.get(&slot).copied().unwrap_or(0))
    }

    /// The tenants of some pages, in no order.
    pub fn tenants(&self, is_among: impl Fn(Page) -> bool) -> impl Iterator<Item = Tile> {
        let pages = self.pages.iter().filter(move |(page, _)| is_among(**page));
        pages.flat_map(|(_, shared)| shared.tenants.iter().copied())
    }

    /// A page that has room for a tile of this purpose.
    pub fn with_room(&self, purpose: Purpose) -> Option<Page> {
        self.with_room.get(&purpose)?.first().copied()
    }

    /// Adds a tile to a page that has room, or that is fresh from the pool. Returns its page or its lot.
    pub fn join(&mut self, purpose: Purpose, page: Page, tile: Tile) -> Page {
        let fresh = || SharedPage { purpose, tenants: FxHashSet::default(), taken: 0, leaving: 0 };
        let shared = self.pages.entry(page).or_insert_with(fresh);
        let (is_first, own) = (shared.tenants.is_empty(), shared.admit(page, tile));
        self.count(tile, own, is_first, 1);
        own
    }

    /// Takes a tile out of its page or its lot. Returns whether it was the last.
    pub fn leave(&mut self, tile: Tile, own: Page) -> bool {
        let Some(shared) = self.pages.get_mut(&own.whole()) else { return true };
        shared.tenants.remove(&tile);
        shared.leaving += 1;
        let is_last = shared.tenants.is_empty();
        self.count(tile, own, is_last, -1);
        is_last
    }

    /// Says that a tile has been unmapped from a page or a lot. Returns whether the page is now free, as
    /// one that is not shared always is.
    pub fn reclaim(&mut self, own: Page) -> bool {
        let page = own.whole();
        let Some(shared) = self.pages.get_mut(&page) else { return true };
        shared.leaving -= 1;
        shared.taken &= !(1 << own.split_and_lot().1);
        let is_free = shared.leaving == 0 && shared.tenants.is_empty();
        self.list(page);
        if is_free {
            self.pages.remove(&page);
        }
        is_free
    }

    /// Follows a tenant's coming or going. `is_alone` says that the page has no other.
    fn count(&mut self, tile: Tile, own: Page, is_alone: bool, sign: i32) {
        let split = own.split_and_lot().0;
        self.tenants = self.tenants.wrapping_add_signed(sign);
        self.split_pages =
            self.split_pages.wrapping_add_signed(sign * i32::from(is_alone && split > 0));
        if is_alone || split > 0 {
            let change = i64::from(sign) * (PAGE_BYTES as i64 >> (2 * split));
            self.total_bytes = self.total_bytes.wrapping_add_signed(change);
            let bytes = self.bytes.entry(tile.slot()).or_default();
            *bytes = bytes.wrapping_add_signed(change);
        }
        self.list(own.whole());
    }

    /// Keeps a page among those with room, if it has any.
    fn list(&mut self, page: Page) {
        let shared = &self.pages[&page];
        let listed = self.with_room.entry(shared.purpose).or_default();
        if shared.has_room() {
            listed.insert(page);
        } else {
            listed.remove(&page);
            if listed.is_empty() {
                self.with_room.remove(&shared.purpose);
            }
        }
    }
}
