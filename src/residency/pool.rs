//! Pages: which are free, which have been promised to loads, and the slabs that they come from.
//!
//! A slab is some blocks that are taken from the driver together, all for one class of page. Its blocks
//! are numbered from its own number times the most that one can have.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::texture::{Allocation, BLOCK_PAGES, FewSlabs, Page, PageClass, Run, Slab, Tile};

const NO_TENANT: Tile = Tile(0);

#[derive(Clone, Copy, Default)]
struct Block {
    /// A bit for each free page.
    free: u32,
    /// How many of its pages have been taken from their tiles, but are still mapped.
    retiring: u32,
}

#[derive(Default)]
struct SlabState {
    /// 0 if it is absent.
    blocks: u32,
    class: PageClass,
    /// How many pages are not free.
    taken: u32,
    /// It hands out nothing more, and is given back when it is empty.
    is_draining: bool,
    /// The tile that each page holds.
    tenants: Vec<Tile>,
}

/// The pages of one class, in slabs that are not draining.
#[derive(Default)]
struct Class {
    /// Blocks with free pages, by their longest run.
    by_run: BTreeSet<(u32, usize)>,
    free: u32,
    retiring: u32,
    promised: u32,
}

impl Class {
    /// How many more blocks it needs to keep its promises, once retiring pages are free.
    fn blocks_lacking(&self, granule: u32) -> u32 {
        self.promised.saturating_sub(self.free + self.retiring).div_ceil(granule * BLOCK_PAGES)
            * granule
    }

    fn surplus(&self) -> u32 {
        (self.free + self.retiring).saturating_sub(self.promised)
    }
}

pub(super) struct Pool {
    /// A slab has at most 2ⁿ blocks.
    slab_bits: u32,
    few_slabs: Option<FewSlabs>,
    /// Blocks are committed in multiples of this. With few slabs, it is the size of each.
    granule: u32,
    allocation: Allocation,
    slabs: Vec<SlabState>,
    absent: Vec<usize>,
    /// With `Allocation::WhileInUse`, the slabs that have been empty at some time.
    emptied: Vec<usize>,
    blocks: Vec<Block>,
    classes: Vec<Class>,
    /// These three are in blocks. Draining ones are among the committed.
    limit: u32,
    committed: u32,
    draining: u32,
    /// Slabs that have been counted on, and must be made before their pages are filled.
    to_make: Vec<Slab>,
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
    /// `slab_blocks` is a power of two.
    pub fn new(slab_blocks: u32, few_slabs: Option<FewSlabs>, allocation: Allocation) -> Self {
        Self {
            slab_bits: slab_blocks.ilog2(),
            few_slabs,
            granule: 1,
            allocation,
            slabs: Vec::new(),
            absent: Vec::new(),
            emptied: Vec::new(),
            blocks: Vec::new(),
            classes: vec![Class::default()],
            limit: 0,
            committed: 0,
            draining: 0,
            to_make: Vec::new(),
        }
    }

    pub fn add_class(&mut self, class: PageClass) {
        self.classes.resize_with(self.classes.len().max(usize::from(class.0) + 1), Class::default);
    }

    fn class(&mut self, class: PageClass) -> &mut Class {
        &mut self.classes[usize::from(class.0)]
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// The caller must drain any live blocks past this, and any slabs past [`most_small`](Self::most_small).
    pub fn set_limit(&mut self, blocks: u32) {
        (self.granule, self.limit) = self.few_slabs.map_or((1, blocks), |few| few.divide(blocks));
    }

    /// Makes the live blocks the limit.
    pub fn stop_growing(&mut self) {
        self.limit = self.committed - self.draining;
    }

    /// How many slabs may stay that are not of the full size.
    pub fn most_small(&self) -> usize {
        if self.few_slabs.is_some() { 0 } else { Slab::MAX_SMALL }
    }

    pub fn few_slabs(&self) -> Option<FewSlabs> {
        self.few_slabs
    }

    /// Whether there are few slabs, and a class that has been promised pages has none of them.
    pub fn is_a_class_shut_out(&self) -> bool {
        let is_shut_out = |(index, class): (usize, &Class)| {
            class.promised > 0 && self.live().all(|(slab, _)| usize::from(slab.class.0) != index)
        };
        self.few_slabs.is_some() && self.classes.iter().enumerate().any(is_shut_out)
    }

    pub fn is_draining(&self) -> bool {
        self.draining > 0
    }

    /// In pages.
    pub fn capacity(&self) -> u32 {
        self.limit * BLOCK_PAGES
    }

    pub fn committed(&self) -> u32 {
        self.committed
    }

    pub fn take_slabs_to_make(&mut self) -> Vec<Slab> {
        std::mem::take(&mut self.to_make)
    }

    /// Sets pages aside for a load. The caller evicts until the pool [keeps](Self::keeps_promises) that.
    pub fn promise(&mut self, class: PageClass, pages: u32) {
        self.class(class).promised += pages;
    }

    pub fn withdraw_promise(&mut self, class: PageClass, pages: u32) {
        self.class(class).promised -= pages;
    }

    pub fn promised(&self) -> u32 {
        self.classes.iter().map(|class| class.promised).sum()
    }

    /// The blocks that can be committed once the draining slabs are gone.
    fn blocks_to_come(&self) -> u32 {
        self.limit.saturating_sub(self.committed - self.draining)
    }

    fn blocks_lacking(&self) -> u32 {
        self.classes.iter().map(|class| class.blocks_lacking(self.granule)).sum()
    }

    /// Whether every promised page can be had once the frames in flight have ended.
    pub fn keeps_promises(&self) -> bool {
        self.blocks_lacking() <= self.blocks_to_come()
    }

    /// How many pages could still be promised without evicting anything.
    pub fn spare(&self) -> u32 {
        let pages: u32 = self.classes.iter().map(|class| class.free + class.retiring).sum();
        (pages + self.blocks_to_come() * BLOCK_PAGES).saturating_sub(self.promised())
    }

    /// The blocks that one class can commit now, without taking those that others have been promised.
    fn blocks_open_to(&self, class: PageClass) -> u32 {
        let others =
            self.blocks_lacking() - self.classes[usize::from(class.0)].blocks_lacking(self.granule);
        let open = self
            .limit
            .saturating_sub(self.committed)
            .min(self.blocks_to_come().saturating_sub(others));
        // Slabs of an earlier size may still be draining, and hold their bindings meanwhile.
        let existing = (self.slabs.len() - self.absent.len()) as u32;
        self.few_slabs
            .map_or(open, |few| (open / self.granule).min(few.count - existing) * self.granule)
    }

    /// The pages of a class that can be had now.
    pub fn available(&self, class: PageClass) -> u32 {
        self.classes[usize::from(class.0)].free + self.blocks_open_to(class) * BLOCK_PAGES
    }

    pub fn is_full_size(&self, slab: Slab) -> bool {
        slab.blocks == self.few_slabs.map_or(1 << self.slab_bits, |_| self.granule)
    }

    /// The slabs that are not draining, with how many of their pages are taken.
    pub fn live(&self) -> impl Iterator<Item = (Slab, u32)> {
        let slabs = self.slabs.iter().enumerate();
        slabs.filter(|(_, slab)| slab.blocks > 0 && !slab.is_draining).map(|(index, slab)| {
            (Slab { index, blocks: slab.blocks, class: slab.class }, slab.taken)
        })
    }

    /// The slabs whose classes could do without them, emptiest first. Their memory could go to another
    /// class, if their tiles moved.
    pub fn surplus_slabs(&self) -> Vec<Slab> {
        if self.classes.len() == 1 {
            return Vec::new();
        }
        let is_surplus = |(slab, _): &(Slab, u32)| {
            self.classes[usize::from(slab.class.0)].surplus() >= slab.blocks * BLOCK_PAGES
        };
        let mut surplus: Vec<_> = self.live().filter(is_surplus).collect();
        surplus.sort_by_key(|&(_, taken)| taken);
        surplus.into_iter().map(|(slab, _)| slab).collect()
    }

    /// The tiles that have pages of their own in a slab. A tail can come more than once.
    pub fn tenants(&self, slab: usize) -> impl Iterator<Item = Tile> {
        self.slabs[slab].tenants.iter().copied().filter(|&tile| tile != NO_TENANT)
    }

    fn tenants_mut(&mut self, run: Run) -> &mut [Tile] {
        let slab = run.page.block() >> self.slab_bits;
        let first = run.page.0 as usize - (slab << self.slab_bits) * BLOCK_PAGES as usize;
        &mut self.slabs[slab].tenants[first..][..run.len as usize]
    }

    /// Takes promised pages for `wanted`, whose page is not yet set. If there are not that many
    /// consecutive ones, the run that it returns is shorter.
    pub fn take(&mut self, class: PageClass, wanted: Run) -> Option<Run> {
        let len = wanted.len.min(BLOCK_PAGES);
        let by_run = &self.classes[usize::from(class.0)].by_run;
        let (longest, block) = match by_run.range((len, 0)..).next() {
            Some(&best_fit) => best_fit,
            None if self.blocks_open_to(class) > 0 => (BLOCK_PAGES, self.commit(class)),
            None => *by_run.last()?,
        };
        let (len, free) = (len.min(longest), self.blocks[block].free);
        let starts = (1..len).fold(free, |starts, shift| starts & free >> shift);
        let run =
            Run { page: Page(block as u32 * BLOCK_PAGES + starts.trailing_zeros()), len, ..wanted };
        self.edit_block(block, |block| block.free &= !mask(run.page, len));
        self.slabs[block >> self.slab_bits].taken += len;
        self.withdraw_promise(class, len);
        for (index, tenant) in (0..).zip(self.tenants_mut(run)) {
            *tenant = if run.tile.is_tail() { run.tile } else { run.tile.plus(index) };
        }
        Some(run)
    }

    /// Takes one promised page, whose tenants somebody else keeps track of.
    pub fn take_to_share(&mut self, class: PageClass, wanted: Run) -> Option<Page> {
        let run = self.take(class, wanted)?;
        self.tenants_mut(run).fill(NO_TENANT);
        Some(run.page)
    }

    pub fn slab_of(&self, page: Page) -> usize {
        page.block() >> self.slab_bits
    }

    /// Takes pages from their tile. They are not free until they are [reclaimed](Self::reclaim).
    pub fn retire(&mut self, run: Run) {
        self.tenants_mut(run).fill(NO_TENANT);
        self.blocks[run.page.block()].retiring += run.len;
        let slab = &self.slabs[run.page.block() >> self.slab_bits];
        if !slab.is_draining {
            self.class(slab.class).retiring += run.len;
        }
    }

    /// Frees retired pages. Returns their slab if it can now be given back.
    pub fn reclaim(&mut self, Run { page, len, .. }: Run) -> Option<usize> {
        self.edit_block(page.block(), |block| {
            block.free |= mask(page, len);
            block.retiring -= len;
        });
        let index = page.block() >> self.slab_bits;
        let slab = &mut self.slabs[index];
        slab.taken -= len;
        if slab.taken == 0 && self.allocation == Allocation::WhileInUse {
            self.emptied.push(index);
        }
        (slab.is_draining && slab.taken == 0).then_some(index)
    }

    /// Drains a slab that has become empty and should not be kept, and returns it.
    pub fn give_back(&mut self) -> Option<usize> {
        if self.emptied.is_empty() || self.promised() > 0 {
            return None;
        }
        let is_empty = |slab: &SlabState| slab.blocks > 0 && slab.taken == 0 && !slab.is_draining;
        let slab = std::iter::from_fn(|| self.emptied.pop()).find(|&i| is_empty(&self.slabs[i]))?;
        self.drain(slab)
    }

    /// Has a slab hand out no more pages. Returns it if it can be given back at once.
    pub fn drain(&mut self, slab: usize) -> Option<usize> {
        self.blocks_of(slab).for_each(|block| self.uncount(block));
        self.slabs[slab].is_draining = true;
        self.draining += self.slabs[slab].blocks;
        (self.slabs[slab].taken == 0).then_some(slab)
    }

    pub fn released(&mut self, slab: usize) {
        let blocks = std::mem::take(&mut self.slabs[slab]).blocks;
        self.committed -= blocks;
        self.draining -= blocks;
        self.absent.push(slab);
    }

    /// Commits all that the limit allows, if memory is to be taken up front.
    pub fn top_up(&mut self) {
        while self.allocation == Allocation::UpFront
            && self.blocks_open_to(PageClass::default()) > 0
        {
            self.commit(PageClass::default());
        }
    }

    /// Adds a slab, and returns its first block.
    fn commit(&mut self, class: PageClass) -> usize {
        // Several classes need smaller slabs, so that each can have some.
        let share = if self.classes.len() == 1 { self.limit / 8 } else { self.limit.div_ceil(32) };
        let blocks = share.clamp(1, 1 << self.slab_bits).min(self.blocks_open_to(class));
        let blocks = self.few_slabs.map_or(blocks, |_| self.granule);
        let index = self.absent.pop().unwrap_or_else(|| {
            self.slabs.push(SlabState::default());
            self.blocks.resize(self.slabs.len() << self.slab_bits, Block::default());
            self.slabs.len() - 1
        });
        let tenants = vec![NO_TENANT; (blocks * BLOCK_PAGES) as usize];
        self.slabs[index] = SlabState { blocks, class, taken: 0, is_draining: false, tenants };
        self.committed += blocks;
        self.to_make.push(Slab { index, blocks, class });
        for block in self.blocks_of(index) {
            self.blocks[block].free = u32::MAX;
            self.count(block);
        }
        index << self.slab_bits
    }

    fn blocks_of(&self, slab: usize) -> Range<usize> {
        let first = slab << self.slab_bits;
        first..first + self.slabs[slab].blocks as usize
    }

    fn edit_block(&mut self, block: usize, edit: impl FnOnce(&mut Block)) {
        self.uncount(block);
        edit(&mut self.blocks[block]);
        self.count(block);
    }

    /// The class whose tallies a block counts in, unless its slab is draining.
    fn class_of_block(&mut self, block: usize) -> Option<&mut Class> {
        let SlabState { class, is_draining, .. } = self.slabs[block >> self.slab_bits];
        (!is_draining).then(|| self.class(class))
    }

    fn count(&mut self, block: usize) {
        let Block { free, retiring } = self.blocks[block];
        let Some(class) = self.class_of_block(block) else { return };
        class.by_run.extend((free != 0).then(|| (longest_run(free), block)));
        class.free += free.count_ones();
        class.retiring += retiring;
    }

    fn uncount(&mut self, block: usize) {
        let Block { free, retiring } = self.blocks[block];
        let Some(class) = self.class_of_block(block) else { return };
        class.by_run.remove(&(longest_run(free), block));
        class.free -= free.count_ones();
        class.retiring -= retiring;
    }
}
