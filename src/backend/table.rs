//! The host's copy of the tables that samplers read, and what has changed since the last frame.
//!
//! Samplers see changes only when a frame begins, so the tables hold still while they are read.
//! Resident tiles are in one open-addressed hash table, whose size follows the budget rather than
//! the size of the textures.

use super::Binding;
use crate::texture::{FrameIndex, Layout, Page, Sampler, Slot, TextureId, Tile};

/// A resident tile and its first page, or nothing if the tile is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cell {
    pub tile: Tile,
    pub page: Page,
}

impl Cell {
    pub const EMPTY: Self = Self { tile: Tile(0), page: Page(0) };
}

/// All that a sampler needs to know about a texture.
#[derive(Clone)]
pub(crate) struct Record {
    pub id: TextureId,
    pub layout: Layout,
    pub sampler: Sampler,
    pub binding: Option<Binding>,
    /// It is a UDIM set. Its cells of level 0 hold its members' ids in place of pages.
    pub is_set: bool,
    /// How many of an environment map's finest levels have their outer texels on the very edges.
    pub edge_levels: u32,
}

/// How many cells and records there is room for. The first is a power of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TableSize {
    pub cells: u32,
    pub records: u32,
}

impl TableSize {
    /// The cell at which the search for a tile starts.
    #[inline]
    pub fn home(self, tile: Tile) -> usize {
        (tile.hash() >> (self.cells.leading_zeros() + 1)) as usize
    }

    #[inline]
    pub fn after(self, index: usize) -> usize {
        (index + 1) & (self.cells as usize - 1)
    }
}

/// What a sampler's tables need to become those of a new frame.
pub(crate) struct Update {
    pub frame: FrameIndex,
    pub period: u32,
    /// If set, start from empty tables of this size.
    pub reset: Option<TableSize>,
    pub cells: Vec<(u32, Cell)>,
    pub records: Vec<(Slot, Option<Record>)>,
}

/// Values, and which of them have changed.
struct Tracked<T> {
    values: Vec<(T, bool)>,
    changed: Vec<u32>,
}

impl<T: Clone> Tracked<T> {
    fn new(empty: T, len: u32) -> Self {
        Self { values: vec![(empty, false); len as usize], changed: Vec::new() }
    }

    fn get(&self, index: usize) -> T {
        self.values[index].0.clone()
    }

    fn set(&mut self, index: usize, value: T) {
        if !std::mem::replace(&mut self.values[index], (value, true)).1 {
            self.changed.push(index as u32);
        }
    }

    fn take_changes(&mut self) -> impl Iterator<Item = (u32, T)> {
        self.changed.drain(..).map(|index| {
            let (value, changed) = &mut self.values[index as usize];
            *changed = false;
            (index, value.clone())
        })
    }
}

pub(crate) struct Table {
    size: TableSize,
    is_reset: bool,
    cells: Tracked<Cell>,
    records: Tracked<Option<Record>>,
    /// The last frame that has begun. Frames count from 1.
    begun: FrameIndex,
}

impl Table {
    pub fn new(size: TableSize) -> Self {
        let (cells, records) =
            (Tracked::new(Cell::EMPTY, size.cells), Tracked::new(None, size.records));
        Self { size, is_reset: true, cells, records, begun: FrameIndex::default() }
    }

    #[cfg(test)]
    pub fn size(&self) -> TableSize {
        self.size
    }

    pub fn begun(&self) -> FrameIndex {
        self.begun
    }

    /// Everything in the table must fit, with cells to spare.
    pub fn resize(&mut self, size: TableSize) {
        if size == self.size {
            return;
        }
        let old = std::mem::replace(self, Self { begun: self.begun, ..Self::new(size) });
        for (cell, _) in old.cells.values.into_iter().filter(|(cell, _)| *cell != Cell::EMPTY) {
            self.insert(cell);
        }
        for record in old.records.values.into_iter().filter_map(|(record, _)| record) {
            self.set_record(record.id.slot(), Some(record));
        }
    }

    /// Whether a texture's v runs upward.
    pub fn flips_v(&self, slot: Slot) -> bool {
        self.records.get(slot.index()).is_some_and(|record| record.sampler.flips_v(record.is_set))
    }

    pub fn set_record(&mut self, slot: Slot, record: Option<Record>) {
        self.records.set(slot.index(), record);
    }

    /// The cell that holds the tile, or the empty one where it would go.
    fn find(&self, tile: Tile) -> usize {
        let mut index = self.size.home(tile);
        while ![tile, Cell::EMPTY.tile].contains(&self.cells.get(index).tile) {
            index = self.size.after(index);
        }
        index
    }

    pub fn insert(&mut self, cell: Cell) {
        self.cells.set(self.find(cell.tile), cell);
    }

    pub fn remove(&mut self, tile: Tile) {
        // Later cells of the cluster move up into the hole, so that no search ends early.
        let mut hole = self.find(tile);
        let mut index = self.size.after(hole);
        let mask = self.size.cells as usize - 1;
        while let cell = self.cells.get(index)
            && cell != Cell::EMPTY
        {
            if index.wrapping_sub(self.size.home(cell.tile)) & mask
                >= index.wrapping_sub(hole) & mask
            {
                self.cells.set(hole, cell);
                hole = index;
            }
            index = self.size.after(index);
        }
        self.cells.set(hole, Cell::EMPTY);
    }

    pub fn begin_frame(&mut self, period: u32) -> Update {
        self.begun = self.begun.next();
        Update {
            frame: self.begun,
            period,
            reset: std::mem::take(&mut self.is_reset).then_some(self.size),
            cells: self.cells.take_changes().collect(),
            records: self
                .records
                .take_changes()
                .map(|(slot, record)| (Slot(slot), record))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_copy_kept_by_updates_finds_exactly_what_a_map_holds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut table = Table::new(TableSize { cells: 256, records: 1 });
        let (mut model, mut copy) = (HashMap::new(), Vec::new());
        let tile = |i: u32| Tile::new(Slot(i % 3), i % 5, i % 7, i / 7);
        for round in 0..2000 {
            for _ in 0..rng.usize(..8) {
                let tile = tile(rng.u32(..240));
                if model.remove(&tile).is_some() {
                    table.remove(tile);
                } else {
                    model.insert(tile, Page(round));
                    table.insert(Cell { tile, page: Page(round) });
                }
            }
            if round % 100 == 0 {
                table.resize(TableSize { cells: 256 << rng.u32(..2), records: 1 });
            }
            let update = table.begin_frame(1);
            if let Some(size) = update.reset {
                copy = vec![Cell::EMPTY; size.cells as usize];
            }
            update.cells.iter().for_each(|&(index, cell)| copy[index as usize] = cell);
            for tile in (0..240).map(tile) {
                let probes = copy.iter().cycle().skip(table.size().home(tile));
                let found =
                    probes.take_while(|cell| **cell != Cell::EMPTY).find(|cell| cell.tile == tile);
                assert_eq!(found.map(|cell| cell.page), model.get(&tile).copied());
            }
        }
    }
}
