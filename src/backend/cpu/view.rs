//! The tables as a frame on the CPU sees them: finding a tile's page, and reporting.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::pages::{Block, page_words};
use crate::backend::{Cell, Costs, Record, TableSize, Update};
use crate::filter::Texture;
use crate::texture::{Feedback, FrameIndex, Report, TextureId, Tile, Why};

const RECENT_BITS: u32 = 12;
/// Past this many misses in a frame, more can wait for a later one.
const MAX_MISSES: usize = 1 << 16;

struct StampedCell {
    cell: Cell,
    /// The frame in which the tile last reported.
    stamp: AtomicU32,
}

pub(super) struct Entry {
    id: TextureId,
    pub is_set: bool,
    pub texture: Texture,
}

pub(crate) struct View {
    size: TableSize,
    cells: Vec<StampedCell>,
    textures: Vec<Option<Box<Entry>>>,
    blocks: Arc<Vec<Option<Block>>>,
    frame: FrameIndex,
    period: u32,
    /// Misses reported lately, which spares most samples the lock.
    recent: Vec<AtomicU64>,
    misses: Mutex<FxHashSet<Report>>,
    uses: Mutex<Vec<Report>>,
}

impl View {
    pub(super) const COSTS: Costs = Costs {
        fixed: 8 << RECENT_BITS,
        per_cell: size_of::<StampedCell>() as u64,
        per_record: 8 + size_of::<Entry>() as u64,
        slab_blocks: 1,
        few_slabs: None,
    };

    pub(super) fn new() -> Self {
        Self {
            size: TableSize::default(),
            cells: Vec::new(),
            textures: Vec::new(),
            blocks: Arc::default(),
            frame: FrameIndex::default(),
            period: 1,
            recent: (0..1 << RECENT_BITS).map(|_| AtomicU64::new(0)).collect(),
            misses: Mutex::default(),
            uses: Mutex::default(),
        }
    }

    pub(super) fn begin(&mut self, update: Update, blocks: Arc<Vec<Option<Block>>>) {
        (self.frame, self.period, self.blocks) = (update.frame, update.period, blocks);
        // Long enough ago that the tile reports its first use.
        let stamped = |cell| StampedCell {
            cell,
            stamp: (update.frame.0 as u32).wrapping_sub(1 << 30).into(),
        };
        if let Some(size) = update.reset {
            self.size = size;
            self.cells = (0..size.cells).map(|_| stamped(Cell::EMPTY)).collect();
            self.textures = (0..size.records).map(|_| None).collect();
        }
        for &(index, cell) in &update.cells {
            self.cells[index as usize] = stamped(cell);
        }
        for (slot, record) in update.records {
            self.textures[slot.index()] =
                record.map(|Record { id, layout, sampler, is_set, edge_levels, .. }| {
                    Box::new(Entry {
                        id,
                        is_set,
                        texture: Texture::new(slot, layout, sampler, edge_levels),
                    })
                });
        }
    }

    pub(super) fn end(&mut self) -> Feedback {
        self.blocks = Arc::default();
        let mut reports = std::mem::take(self.uses.get_mut());
        if !self.misses.get_mut().is_empty() {
            reports.extend(self.misses.get_mut().drain());
            self.recent.iter_mut().for_each(|report| *report.get_mut() = 0);
        }
        Feedback { frame: self.frame, period: self.period, reports }
    }

    #[inline]
    pub(super) fn entry(&self, id: TextureId) -> Option<&Entry> {
        self.textures.get(id.slot().index())?.as_deref().filter(|entry| entry.id == id)
    }

    /// `None` for a UDIM set too.
    #[inline]
    pub(super) fn texture(&self, id: TextureId) -> Option<&Texture> {
        self.entry(id).filter(|entry| !entry.is_set).map(|entry| &entry.texture)
    }

    pub(super) fn member(&self, set: TextureId, [u, v]: [u32; 2]) -> Option<TextureId> {
        self.find(Tile::new(set.slot(), 0, u, v))
            .map(|found| TextureId::from_bits(found.cell.page.0))
    }

    /// A resident tile's page. Reports the tile if it has none, or if its use is due to be heard of.
    #[inline(always)]
    pub(super) fn visit(&self, tile: Tile, why: Why) -> Option<&[AtomicU64]> {
        let Some(StampedCell { cell, stamp }) = self.find(tile) else {
            self.miss(Report::new(tile, why));
            return None;
        };
        let frame = self.frame.0 as u32;
        if frame.wrapping_sub(stamp.load(Relaxed)) >= self.period
            && stamp.swap(frame, Relaxed) != frame
        {
            self.note_use(tile);
        }
        page_words(&self.blocks, cell.page)
    }

    /// The page of a tail that was made around unreadable tiles, if this tail is such a one.
    pub(super) fn patched_tail(&self, tail: Tile) -> Option<&[AtomicU64]> {
        page_words(&self.blocks, self.find(tail.patched())?.cell.page)
    }

    #[inline(always)]
    fn find(&self, tile: Tile) -> Option<&StampedCell> {
        let mut index = self.size.home(tile);
        while self.cells[index].cell.tile != tile {
            index = (self.cells[index].cell != Cell::EMPTY).then(|| self.size.after(index))?;
        }
        Some(&self.cells[index])
    }

    #[cold]
    fn note_use(&self, tile: Tile) {
        self.uses.lock().push(Report::new(tile, Why::Used));
    }

    #[cold]
    fn miss(&self, report: Report) {
        let hash = report.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let recent = &self.recent[(hash >> (64 - RECENT_BITS)) as usize];
        if recent.load(Relaxed) != report.0 {
            recent.store(report.0, Relaxed);
            let mut misses = self.misses.lock();
            if misses.len() < MAX_MISSES {
                misses.insert(report);
            }
        }
    }
}
