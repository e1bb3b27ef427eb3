//! The CPU backend's pages.
//!
//! They are atomic words, so the engine can fill one page while frames read its neighbours, with no
//! lock and no `unsafe`. Relaxed loads and stores compile to plain ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_channel::Receiver;
use memmap2::MmapMut;
use parking_lot::Mutex;
use self_cell::MutBorrow;
use zerocopy::FromBytes;

use crate::Result;
use crate::backend::{Array, CommitError, Fence, Payload, Polled, Store, downcast};
use crate::texture::{
    BLOCK_BYTES, Feedback, FrameIndex, Hints, Layout, PAGE_BYTES, Page, Piece, Region, Run, Shape,
    Slab, Tail,
};

type Words<'a> = &'a [AtomicU64];

self_cell::self_cell!(
    /// One block, mapped from the system as a huge page where that can be had. Touching it for the first
    /// time then costs an eighth of what it does in small pages.
    pub(super) struct Memory {
        owner: MutBorrow<MmapMut>,
        #[covariant]
        dependent: Words,
    }
);

impl Memory {
    fn map() -> std::io::Result<Self> {
        let map = MmapMut::map_anon(BLOCK_BYTES as usize)?;
        // It is only advice, which a system without huge pages refuses.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Self::try_new(MutBorrow::new(map), |map| {
            let words = <[AtomicU64]>::mut_from_bytes(map.borrow_mut());
            words
                .map(|words| &*words)
                .map_err(|_| std::io::Error::other("a mapping is not aligned"))
        })
    }
}

pub(super) type Block = Arc<Memory>;
/// A frame takes its own copy of this list, which keeps the blocks that it may read alive.
pub(super) type Blocks = Arc<Mutex<Arc<Vec<Option<Block>>>>>;

#[inline(always)]
pub(super) fn page_words(blocks: &[Option<Block>], page: Page) -> Option<&[AtomicU64]> {
    const WORDS: usize = PAGE_BYTES / 8;
    let (split, lot) = page.split_and_lot();
    let len = WORDS >> (2 * split);
    blocks
        .get(page.block())?
        .as_ref()?
        .borrow_dependent()
        .get(page.index() as usize * WORDS + lot as usize * len..)?
        .get(..len)
}

fn store(words: &[AtomicU64], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    words
        .iter()
        .zip(whole)
        .for_each(|(word, &bytes)| word.store(u64::from_le_bytes(bytes), Relaxed));
    if !rest.is_empty() {
        words[whole.len()]
            .store(rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
    }
}

struct CpuArray(Layout);

impl Array for CpuArray {}

pub(super) struct CpuStore {
    blocks: Blocks,
    feedback: Receiver<Feedback>,
    ended: Vec<Feedback>,
    frames_done: FrameIndex,
}

impl CpuStore {
    pub fn new(blocks: Blocks, feedback: Receiver<Feedback>) -> Self {
        Self { blocks, feedback, ended: Vec::new(), frames_done: FrameIndex::default() }
    }

    fn set_block(&self, index: usize, block: Option<Block>) {
        let mut blocks = self.blocks.lock();
        let blocks = Arc::make_mut(&mut blocks);
        blocks.resize(blocks.len().max(index + 1), None);
        blocks[index] = block;
    }

    fn receive(&mut self) {
        self.ended.extend(self.feedback.try_iter());
        self.frames_done = self.ended.last().map_or(self.frames_done, |last| last.frame);
    }
}

impl Store for CpuStore {
    fn open(&mut self, layout: &Layout, _: Hints) -> Result<(Arc<dyn Array>, Tail)> {
        let (levels, page) = (layout.desc.levels(), layout.tile.texels());
        let mut texels = 0;
        let fitting = (0..levels).rev().take_while(|&level| {
            texels += layout.tail_texels(level);
            texels <= page
        });
        let first_level = levels - fitting.count() as u32;
        let tail = Tail { first_level, pages: 1, per_layer: layout.desc.shape == Shape::Layered };
        Ok((Arc::new(CpuArray(Layout { tail: Some(tail), ..*layout })), tail))
    }

    fn commit(&mut self, slab: Slab) -> Result<(), CommitError> {
        let memory = Memory::map().map_err(|error| CommitError::OutOfMemory(error.into()))?;
        self.set_block(slab.index, Some(memory.into()));
        Ok(())
    }

    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], payloads: &[Payload]) -> Result<()> {
        let CpuArray(layout) = downcast(array)?;
        let blocks = self.blocks.lock().clone();
        let page_of = |tile| page_words(&blocks, Run::page_of(runs, tile)).unwrap_or_default();
        let size = layout.desc.format.unit_bytes();
        for payload in payloads {
            let Payload::Texels { pieces, bytes } = payload else {
                return Err(crate::Error::other("the cpu backend was given tiles to decode"));
            };
            let bytes = (**bytes).as_ref();
            if let Some(last) = pieces.last().filter(|piece| piece.tile.is_tail()) {
                store(page_of(last.tile), &bytes[..last.bytes.end]);
                continue;
            }
            for piece @ Piece { region, bytes: range, .. } in pieces {
                for (tile, part) in piece.parts(layout) {
                    let (page, whole) = (page_of(tile), Region::from(layout.tile));
                    for row @ [_, y, z] in part.rows() {
                        let from = &bytes[range.start + region.index_of(row) * size..];
                        let to = whole.index_of([0, y - part.y, z - part.z]) * size / 8;
                        store(&page[to..], &from[..part.width as usize * size]);
                    }
                }
            }
        }
        Ok(())
    }

    /// A fill has ended when it returns, so every fence is the first.
    fn fence(&mut self) -> Result<Fence> {
        Ok(Fence::default())
    }

    fn poll(&mut self) -> Result<Polled> {
        self.receive();
        Ok(Polled { frames_done: self.frames_done, ..Polled::default() })
    }

    fn unmap(&mut self, _: &Arc<dyn Array>, _: &[Run]) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn release(&mut self, slab: usize) {
        self.set_block(slab, None);
    }

    fn feedback(&mut self) -> Vec<Feedback> {
        self.receive();
        std::mem::take(&mut self.ended)
    }
}
