//! Pages as the layers of dense arrays, filled by a kernel.
//!
//! Each slab has an array for every format in use, all over the same memory. Kernels find a slab's
//! texture objects in a table, where each format has a column.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::reports::Reports;
use super::{Array, Store, downcast};
use crate::cuda::{
    Context, Layers, MemoryPool, PageCopy, PageWriter, PinnedMemory, PoolMemory, TileMemory,
    Transfers,
};
use crate::loader::{Decoded, Piece};
use crate::residency::Feedback;
use crate::texture::{
    BLOCK_BYTES, BLOCK_PAGES, Block, Channels, ColorSpace, Encoding, Extent, Format, Hints, Layout,
    Region, Run, Shape, Slab, Tail, TextureDesc,
};
use crate::{Error, Result};

/// An array has at most 2048 layers.
pub(super) const SLAB_BLOCKS: u32 = 64;
const SLAB_PAGES: u32 = SLAB_BLOCKS * BLOCK_PAGES;
/// One for each encoding of one, two and four channels, and two for each kind of block.
const PLAIN_COLUMNS: usize = 15;
const COLUMNS: usize = PLAIN_COLUMNS + 2 * (Block::Bc7 as usize + 1);
/// A linear and a point texture object.
const ENTRY_BYTES: usize = 8;

/// Enough for all of the device's memory, and the small slabs that changes of budget leave.
fn max_slabs(context: &Context) -> Result<usize> {
    Ok((context.total_memory()? / (u64::from(SLAB_BLOCKS) * BLOCK_BYTES)) as usize
        + 2 * Slab::MAX_SMALL)
}

/// What the atlas takes out of the device budget, beside pages and the tables of every backend.
pub(super) fn fixed_bytes(context: &Context, hints: Hints) -> Result<u64> {
    let bounce = if hints.contains(Hints::PINNED_STAGING) { PageWriter::BOUNCE_BYTES } else { 0 };
    Ok((COLUMNS * max_slabs(context)? * ENTRY_BYTES + bounce) as u64)
}

pub(super) fn measure(desc: &TextureDesc) -> Result<(Extent, u64)> {
    if desc.shape == Shape::Volume {
        return Err(Error::Unsupported(
            "the atlas backend holds no volumes: use sparse or cpu".into(),
        ));
    }
    Ok((Layout::square_tile(desc), 0))
}

/// The one format for all that are stored like this one.
fn storage(format: Format) -> Format {
    let channels =
        if format.channels() == Channels::Rg { Channels::GreyAlpha } else { format.channels() };
    format
        .block()
        .map_or(Format::new(channels, format.encoding()), Format::compressed)
        .with_color_space(ColorSpace::Linear)
}

/// The table of texture objects.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    address: u64,
    slabs: usize,
}

impl Columns {
    /// Where kernels find a format's column. They may read it before any of it is filled in.
    pub fn address(self, format: Format) -> u64 {
        self.address + self.offset(format, 0) as u64
    }

    fn offset(self, format: Format, slab: usize) -> usize {
        let column = match format.block() {
            Some(block) => {
                PLAIN_COLUMNS
                    + 2 * block as usize
                    + usize::from(format.encoding() == Encoding::Srgb8)
            }
            None => 3 * format.encoding() as usize + format.channels().count() / 2,
        };
        (column * self.slabs + slab) * ENTRY_BYTES
    }
}

struct AtlasArray {
    layout: Layout,
    is_read_in_place: bool,
}

impl Array for AtlasArray {}

struct SlabArrays {
    memory: Arc<TileMemory>,
    pages: u32,
    by_storage: FxHashMap<Format, Layers>,
}

pub(super) struct AtlasStore {
    /// First, so that dropping it waits for the kernels that use the rest.
    transfers: Transfers,
    writer: PageWriter,
    context: Context,
    slabs: Vec<Option<SlabArrays>>,
    /// Every slab has an array for each of these.
    formats: Vec<Format>,
    table: PoolMemory,
    pub columns: Columns,
    reports: Reports,
}

impl AtlasStore {
    pub fn new(staging: Arc<PinnedMemory>, pool: &MemoryPool, reports: Reports) -> Result<Self> {
        let context = staging.context().clone();
        let (transfers, slabs) = (Transfers::new(&context)?, max_slabs(&context)?);
        let table = pool.allocate_on(transfers.idle().clone(), COLUMNS * slabs * ENTRY_BYTES)?;
        transfers.idle().synchronize()?;
        Ok(Self {
            transfers,
            writer: PageWriter::new(staging, pool.clone())?,
            context,
            slabs: Vec::new(),
            formats: Vec::new(),
            columns: Columns { address: table.address(), slabs },
            table,
            reports,
        })
    }

    fn add_array(&mut self, index: usize, format: Format) -> Result<()> {
        let Some(slab) =
            self.slabs[index].as_mut().filter(|slab| !slab.by_storage.contains_key(&format))
        else {
            return Ok(());
        };
        let tile = Layout::square_tile(&TextureDesc::new(1, 1, format));
        let desc = TextureDesc::new(tile.width, tile.height, format).layered(slab.pages);
        let mut layers = Layers::new(self.transfers.idle(), &slab.memory, desc)?;
        let srgb = Some(format.with_color_space(ColorSpace::Srgb)).filter(|srgb| *srgb != format);
        for view in srgb.into_iter().chain([format]) {
            let handles = layers.textures(view)?;
            self.table
                .write_at(self.columns.offset(view, index), bytemuck::cast_slice(&handles))?;
        }
        slab.by_storage.insert(format, layers);
        Ok(())
    }
}

impl Store for AtlasStore {
    fn start(&mut self) {
        self.context.ignore_captures();
    }

    fn needs_polling(&self) -> bool {
        true
    }

    fn open(&mut self, layout: &Layout, hints: Hints) -> Result<(Arc<dyn Array>, Tail)> {
        let (desc, format) = (layout.desc, storage(layout.desc.format));
        if !self.formats.contains(&format) {
            (0..self.slabs.len()).try_for_each(|slab| self.add_array(slab, format))?;
            self.formats.push(format);
        }
        let fits = |&level: &u32| {
            let extent = desc.level_extent(level);
            2 * extent.width <= layout.tile.width && 2 * extent.height <= layout.tile.height
        };
        let first_level = (0..desc.levels()).find(fits).unwrap_or_default();
        let tail = Tail { first_level, pages: 1, per_layer: desc.shape == Shape::Layered };
        let array = AtlasArray {
            layout: Layout { tail: Some(tail), ..*layout },
            is_read_in_place: !hints.contains(Hints::PINNED_STAGING),
        };
        Ok((Arc::new(array), tail))
    }

    fn commit(&mut self, Slab { index, blocks }: Slab) -> Result<()> {
        if index >= self.columns.slabs {
            return Err(Error::Unsupported(
                "the device budget is more than the device's memory".into(),
            ));
        }
        let memory =
            TileMemory::in_context(self.context.clone(), u64::from(blocks) * BLOCK_BYTES)?.into();
        self.slabs.resize_with(self.slabs.len().max(index + 1), || None);
        self.slabs[index] = Some(SlabArrays {
            memory,
            pages: blocks * BLOCK_PAGES,
            by_storage: FxHashMap::default(),
        });
        self.formats.clone().into_iter().try_for_each(|format| self.add_array(index, format))
    }

    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], texels: &[Decoded]) -> Result<()> {
        let &AtlasArray { layout, is_read_in_place } = downcast(array)?;
        let (format, size) = (storage(layout.desc.format), layout.desc.format.unit_bytes());
        let mut copies = Vec::new();
        for Decoded { pieces, staging } in texels {
            for piece @ &Piece { level, region, .. } in pieces {
                // As `miptail.cuh` has it.
                let in_tail = layout.tail.and_then(|tail| level.checked_sub(tail.first_level));
                let (left, top) = match in_tail.unwrap_or(0) {
                    nth @ ..2 => (nth * layout.tile.width / 2, 0),
                    nth => ((nth - 2) * layout.tile.width / 8, layout.tile.height / 2),
                };
                let units = format.in_units(region);
                for (tile, part) in piece.parts(&layout) {
                    let page = Run::page_of(runs, tile).0;
                    let slab =
                        self.slabs.get((page / SLAB_PAGES) as usize).and_then(Option::as_ref);
                    let layers = slab.and_then(|slab| slab.by_storage.get(&format));

                    copies.push(PageCopy {
                        offset: piece.bytes.start
                            + units.index_of(format.in_units(part).start()) * size,
                        pitch: units.width as usize * size,
                        layers: layers.ok_or_else(|| {
                            Error::other("a page was filled before its slab was made")
                        })?,
                        to: Region::new(left, top, part.width, part.height)
                            .with_depth(page % SLAB_PAGES, 1),
                    });
                }
            }
            let len = pieces.last().map_or(0, |piece| piece.bytes.end);
            self.writer.write(
                &mut self.transfers,
                staging,
                len,
                is_read_in_place,
                copies.drain(..),
            )?;
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<u64> {
        self.writer.submit(&self.transfers)?;
        self.transfers.fence()
    }

    fn filled(&mut self) -> Result<u64> {
        self.transfers.passed()
    }

    fn unmap(&mut self, _: &Arc<dyn Array>, _: &[Run]) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.transfers.stream().synchronize()
    }

    fn release(&mut self, slab: usize) {
        self.slabs.get_mut(slab).map(Option::take);
    }

    fn frames_done(&mut self) -> Result<u64> {
        self.reports.frames_done(self.transfers.idle())
    }

    fn feedback(&mut self) -> Vec<Feedback> {
        self.reports.take()
    }
}
