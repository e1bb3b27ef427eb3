//! The names under which samplers find tails.
//!
//! A kernel that was compiled before pages had lots would misread one. So on a backend that may meet such a kernel,
//! lots are *hidden*: every tail is published in column 1, where newer kernels look, and only one with a whole page
//! is also in column 0. A kernel that misses a tiny texture in column 0 is an old one, and the texture gets a page.

use crate::residency::{Change, Residency};
use crate::texture::{Page, Slot, Tile};

impl Residency {
    /// Call it before any texture is added.
    pub fn hide_lots(&mut self, hides_lots: bool) {
        self.hides_lots = hides_lots;
    }

    fn names(
        &self,
        tile: Tile,
        page: Page,
        is_patched: bool,
    ) -> impl Iterator<Item = Tile> + use<> {
        let (name, has_second) =
            (if is_patched { tile.patched() } else { tile }, self.hides_lots && tile.is_tail());
        let has_first = !has_second || page == page.whole();
        has_first.then_some(name).into_iter().chain(has_second.then(|| name.plus(1)))
    }

    pub(super) fn publish(&mut self, tile: Tile, page: Page, is_patched: bool) {
        let names = self.names(tile, page, is_patched);
        self.changes.extend(names.map(|name| Change::Publish(name, page)));
    }

    pub(super) fn unpublish(&mut self, tile: Tile, page: Page, is_patched: bool) {
        let names = self.names(tile, page, is_patched);
        self.changes.extend(names.map(Change::Unpublish));
    }

    /// The tile that a report names.
    pub(super) fn hear(&mut self, name: Tile) -> Tile {
        if !(self.hides_lots && name.is_tail()) {
            return name;
        } else if name.column() == 0 {
            self.give_up_lots(name.slot());
        }
        Tile::new(name.slot(), Tile::TAIL, 0, name.row())
    }

    fn give_up_lots(&mut self, slot: Slot) {
        if std::mem::take(&mut self.textures[slot].desc.tail_split) > 0 {
            for tail in self.entries.tiles_of(slot, |_, entry| entry.is_sharing) {
                self.restart(tail, true);
            }
        }
    }
}
