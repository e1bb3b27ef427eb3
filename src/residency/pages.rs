//! Hands out runs of consecutive pages from blocks, and empties blocks that must be given back.

use std::collections::BTreeSet;

use crate::texture::{BLOCK_PAGES, Page};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Absent,
    Live,
    /// Hands out nothing more, and goes when it is empty.
    Draining,
}

#[derive(Clone, Copy)]
struct Block {
    life: Life,
    /// A bit for each free page.
    free: u32,
    retiring: u32,
}

#[derive(Default)]
pub(super) struct Pool {
    blocks: Vec<Block>,
    absent: Vec<usize>,
    /// Live blocks with free pages, by their longest run.
    by_run: BTreeSet<(u32, usize)>,
    limit: u32,
    /// Of live blocks only.
    free: u32,
    retiring: u32,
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
        (self.blocks.len() - self.absent.len()) as u32
    }

    /// Pages that can be had now.
    pub fn available(&self) -> u32 {
        self.free + self.limit.saturating_sub(self.committed()) * BLOCK_PAGES
    }

    /// Pages that can be had once the frames in flight have ended.
    pub fn spare(&self) -> u32 {
        self.available() + self.retiring
    }

    /// Live blocks, with how many of their pages hold something.
    pub fn live(&self) -> impl Iterator<Item = (usize, u32)> {
        let live = self.blocks.iter().enumerate().filter(|(_, block)| block.life == Life::Live);
        live.map(|(index, block)| (index, block.free.count_zeros() - block.retiring))
    }

    /// Takes `len` consecutive pages or, failing that, as many as are to be found together.
    pub fn take(&mut self, len: u32) -> Option<(Page, u32)> {
        let len = len.min(BLOCK_PAGES);
        let (longest, index) = match self.by_run.range((len, 0)..).next() {
            Some(&best_fit) => best_fit,
            None if self.committed() < self.limit => (BLOCK_PAGES, self.commit()),
            None => *self.by_run.last()?,
        };
        let (len, free) = (len.min(longest), self.blocks[index].free);
        let starts = (1..len).fold(free, |starts, shift| starts & free >> shift);
        let page = Page(index as u32 * BLOCK_PAGES + starts.trailing_zeros());
        self.update(index, |block| block.free &= !mask(page, len));
        Some((page, len))
    }

    pub fn retire(&mut self, page: Page, len: u32) {
        let block = &mut self.blocks[page.block()];
        block.retiring += len;
        if block.life == Life::Live {
            self.retiring += len;
        }
    }

    /// Frees retired pages. Returns their block if it can now be given back.
    pub fn reclaim(&mut self, page: Page, len: u32) -> Option<usize> {
        self.update(page.block(), |block| {
            block.free |= mask(page, len);
            block.retiring -= len;
        })
    }

    /// Returns the block if it can be given back at once.
    pub fn drain(&mut self, index: usize) -> Option<usize> {
        self.update(index, |block| block.life = Life::Draining)
    }

    pub fn released(&mut self, index: usize) {
        self.blocks[index].life = Life::Absent;
        self.absent.push(index);
    }

    fn commit(&mut self) -> usize {
        let index = self.absent.pop().unwrap_or_else(|| {
            self.blocks.push(Block { life: Life::Absent, free: u32::MAX, retiring: 0 });
            self.blocks.len() - 1
        });
        self.update(index, |block| block.life = Life::Live);
        index
    }

    fn update(&mut self, index: usize, change: impl FnOnce(&mut Block)) -> Option<usize> {
        let block = &mut self.blocks[index];
        if block.life == Life::Live {
            self.by_run.remove(&(longest_run(block.free), index));
            self.free -= block.free.count_ones();
            self.retiring -= block.retiring;
        }
        change(block);
        if block.life == Life::Live {
            self.by_run.extend((block.free != 0).then(|| (longest_run(block.free), index)));
            self.free += block.free.count_ones();
            self.retiring += block.retiring;
        }
        (block.life == Life::Draining && block.free == u32::MAX).then_some(index)
    }
}
