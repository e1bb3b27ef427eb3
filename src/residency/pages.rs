//! Hands out runs of consecutive pages, and empties the slabs of memory that must be given back.
//!
//! A slab is some blocks that are taken from the driver together. Its blocks are numbered from its own
//! number times the most that one can have.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::texture::{BLOCK_PAGES, Page, Slab};

#[derive(Clone, Copy, Default)]
struct Block {
    /// A bit for each free page.
    free: u32,
    retiring: u32,
}

#[derive(Clone, Copy, Default)]
struct SlabState {
    /// 0 if it is absent.
    blocks: u32,
    /// How many pages are not free.
    taken: u32,
    /// It hands out nothing more, and goes when it is empty.
    is_draining: bool,
}

#[derive(Default)]
pub(super) struct Pool {
    /// A slab has at most 2ⁿ blocks.
    slab_bits: u32,
    gives_back: bool,
    slabs: Vec<SlabState>,
    absent: Vec<usize>,
    /// With `gives_back`, those that were empty at some time.
    emptied: Vec<usize>,
    blocks: Vec<Block>,
    /// Blocks with free pages to hand out, by their longest run.
    by_run: BTreeSet<(u32, usize)>,
    /// In blocks.
    limit: u32,
    committed: u32,
    draining: u32,
    /// In pages, of slabs that are not draining.
    free: u32,
    retiring: u32,
    /// Slabs that have been counted on, and must be made before their pages are filled.
    pub wanted: Vec<Slab>,
}

fn longest_run(mut free: u32) -> u32 {
    let mut len = 0;
    while free != 0 {
        free &= free >> 1;
        len += 1;
    }
    len
}

fn mask(page: Page, len: u32) -> u32 {
    u32::MAX >> (BLOCK_PAGES - len) << page.index()
}

impl Pool {
    /// `slab_blocks` is a power of two. With `gives_back`, a slab goes whenever it is empty.
    pub fn new(slab_blocks: u32, gives_back: bool) -> Self {
        Self { slab_bits: slab_blocks.ilog2(), gives_back, ..Self::default() }
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// If this is below the number of live blocks, the caller must drain the difference.
    pub fn set_limit(&mut self, blocks: u32) {
        self.limit = blocks;
    }

    pub fn capacity(&self) -> u32 {
        self.limit * BLOCK_PAGES
    }

    pub fn committed(&self) -> u32 {
        self.committed
    }

    /// Pages that can be had now.
    pub fn available(&self) -> u32 {
        self.free + self.limit.saturating_sub(self.committed) * BLOCK_PAGES
    }

    /// Pages that can be had once the frames in flight have ended.
    pub fn spare(&self) -> u32 {
        self.free
            + self.retiring
            + self.limit.saturating_sub(self.committed - self.draining) * BLOCK_PAGES
    }

    pub fn slab_of(&self, page: Page) -> usize {
        page.block() >> self.slab_bits
    }

    pub fn is_full_size(&self, slab: Slab) -> bool {
        slab.blocks == 1 << self.slab_bits
    }

    /// The slabs that are not draining, with how many of their pages are taken.
    pub fn live(&self) -> impl Iterator<Item = (Slab, u32)> {
        let live = self.slabs.iter().enumerate().filter(|(_, s)| s.blocks > 0 && !s.is_draining);
        live.map(|(index, slab)| {
            (Slab { index, blocks: slab.blocks, class: Default::default() }, slab.taken)
        })
    }

    /// Takes `len` consecutive pages or, failing that, as many as are to be found together.
    pub fn take(&mut self, len: u32) -> Option<(Page, u32)> {
        let len = len.min(BLOCK_PAGES);
        let (longest, index) = match self.by_run.range((len, 0)..).next() {
            Some(&best_fit) => best_fit,
            None if self.committed < self.limit => (BLOCK_PAGES, self.commit()),
            None => *self.by_run.last()?,
        };
        let (len, free) = (len.min(longest), self.blocks[index].free);
        let starts = (1..len).fold(free, |starts, shift| starts & free >> shift);
        let page = Page(index as u32 * BLOCK_PAGES + starts.trailing_zeros());
        self.count(index, false);
        self.blocks[index].free &= !mask(page, len);
        self.count(index, true);
        self.slabs[index >> self.slab_bits].taken += len;
        Some((page, len))
    }

    pub fn retire(&mut self, page: Page, len: u32) {
        self.blocks[page.block()].retiring += len;
        if !self.slabs[self.slab_of(page)].is_draining {
            self.retiring += len;
        }
    }

    /// Frees retired pages. Returns their slab if it can now be given back.
    pub fn reclaim(&mut self, page: Page, len: u32) -> Option<usize> {
        let (index, slab) = (page.block(), self.slab_of(page));
        self.count(index, false);
        self.blocks[index].free |= mask(page, len);
        self.blocks[index].retiring -= len;
        self.count(index, true);
        self.slabs[slab].taken -= len;
        self.emptied.extend((self.gives_back && self.slabs[slab].taken == 0).then_some(slab));
        (self.slabs[slab].is_draining && self.slabs[slab].taken == 0).then_some(slab)
    }

    /// Drains a slab that has become empty and should not be kept, and returns it.
    pub fn give_back(&mut self) -> Option<usize> {
        let is_surplus = |slab: SlabState| slab.blocks > 0 && slab.taken == 0 && !slab.is_draining;
        let slab =
            std::iter::from_fn(|| self.emptied.pop()).find(|&slab| is_surplus(self.slabs[slab]))?;
        self.drain(slab)
    }

    /// Returns the slab if it can be given back at once.
    pub fn drain(&mut self, slab: usize) -> Option<usize> {
        self.blocks_of(slab).for_each(|index| self.count(index, false));
        self.slabs[slab].is_draining = true;
        self.draining += self.slabs[slab].blocks;
        (self.slabs[slab].taken == 0).then_some(slab)
    }

    pub fn released(&mut self, slab: usize) {
        let blocks = std::mem::take(&mut self.slabs[slab]).blocks;
        (self.committed, self.draining) = (self.committed - blocks, self.draining - blocks);
        self.absent.push(slab);
    }

    pub fn commit_all(&mut self) {
        while self.committed < self.limit {
            self.commit();
        }
    }

    /// Adds a slab of about an eighth of the limit, and returns its first block.
    fn commit(&mut self) -> usize {
        let blocks =
            (self.limit / 8).clamp(1, 1 << self.slab_bits).min(self.limit - self.committed);
        let index = self.absent.pop().unwrap_or_else(|| {
            self.slabs.push(SlabState::default());
            self.blocks.resize(self.slabs.len() << self.slab_bits, Block::default());
            self.slabs.len() - 1
        });
        self.slabs[index].blocks = blocks;
        self.committed += blocks;
        self.wanted.push(Slab { index, blocks, class: Default::default() });
        for block in self.blocks_of(index) {
            self.blocks[block].free = u32::MAX;
            self.count(block, true);
        }
        index << self.slab_bits
    }

    fn blocks_of(&self, slab: usize) -> Range<usize> {
        let first = slab << self.slab_bits;
        first..first + self.slabs[slab].blocks as usize
    }

    /// Puts a block into the tallies, or takes it out.
    fn count(&mut self, index: usize, is_in: bool) {
        let Block { free, retiring } = self.blocks[index];
        if self.slabs[index >> self.slab_bits].is_draining {
        } else if is_in {
            self.by_run.extend((free != 0).then(|| (longest_run(free), index)));
            (self.free, self.retiring) = (self.free + free.count_ones(), self.retiring + retiring);
        } else {
            self.by_run.remove(&(longest_run(free), index));
            (self.free, self.retiring) = (self.free - free.count_ones(), self.retiring - retiring);
        }
    }
}
