//! Pages as the layers of dense arrays, filled by a kernel.
//!
//! Each slab has an array for every format in use, all over the same memory. On a device that cannot
//! do that, a slab has one array, and the engine keeps a pool for each format. Kernels find a slab's
//! texture objects in a table, where each format has a column.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::decode::{Decoder, Layer, Output};
use super::fill::{PageCopy, PageWriter};
use super::layers::Layers;
use super::reports::Reports;
use super::transfers::Transfers;
use super::{Halves, Paging, StoreParts, checks, commit_error};
use crate::backend::dense::{corner_in_page, lot_in_page, one_page_tail};
use crate::backend::record::BackendWords;
use crate::backend::{
    Array, Binding, Capabilities, CommitError, Costs, Fence, Payload, Placement, Polled, Record,
    Staged, Store, downcast, refuse,
};
use crate::codec::batch::Batch;
use crate::cuda::{Context, PoolMemory, TileMemory};
use crate::texture::{
    BLOCK_BYTES, BLOCK_PAGES, Block, Channels, ColorSpace, Encoding, Feedback, Format, Hints,
    Layout, Page, PageClass, Piece, Policy, Region, Run, Slab, Tail, TextureDesc,
};
use crate::{Error, Result};

/// An array has at most 2048 layers.
const SLAB_BLOCKS: u32 = 64;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Atlas {
    /// Any page can hold a tile of any format.
    SharedPages,
    /// Each slab is an ordinary array of one format. This needs no virtual memory management.
    PagesByFormat,
}

impl Atlas {
    pub fn new(context: &Context) -> Result<Self> {
        let can_share = checks::formats_can_share_pages(context)?;
        Ok(if can_share { Self::SharedPages } else { Self::PagesByFormat })
    }

    pub fn capabilities(
        self,
        context: &Context,
        tables: Costs,
        hints: Hints,
    ) -> Result<Capabilities> {
        if self == Self::PagesByFormat {
            let why = "this device needs to know a page's format before it allocates the page";
            refuse(hints & Hints::POOLED_ALLOCATION, why)?;
        }
        let bounce = if Policy::new(hints).copies_staging { PageWriter::BOUNCE_BYTES } else { 0 };
        let fixed = tables.fixed + (COLUMNS * max_slabs(context)? * ENTRY_BYTES + bounce) as u64;
        Ok(Capabilities {
            name: "atlas",
            holds_blocks: true,
            decodes: true,
            has_lots: true,
            hides_lots: true,
            needs_polling: true,
            charges_by_row: false,
            costs: Costs { fixed, slab_blocks: SLAB_BLOCKS, ..tables },
        })
    }

    pub fn connect(self, parts: StoreParts) -> Result<Halves> {
        let store = AtlasStore::new(self, parts)?;
        Ok((Box::new(AtlasPaging { atlas: self, columns: store.columns }), Box::new(store)))
    }

    fn class(self, format: Format) -> PageClass {
        match self {
            Self::SharedPages => PageClass::default(),
            Self::PagesByFormat => PageClass(column(storage(format)) as u8),
        }
    }
}

struct AtlasPaging {
    atlas: Atlas,
    columns: Columns,
}

impl Paging for AtlasPaging {
    fn measure(&mut self, desc: &TextureDesc, _: Hints) -> Result<Placement> {
        let class = self.atlas.class(desc.format);
        Ok(Placement { tile: Layout::square_tile(desc), class, array_bytes: 0 })
    }

    fn record_words(&self, Record { layout, sampler, .. }: &Record) -> BackendWords {
        BackendWords {
            handle: self.columns.address(sampler.view(layout.desc.format)),
            own: sampler.border_texel(layout.desc.format).map(f32::to_bits),
        }
    }

    fn texture_object(&self, _: Option<&Binding>) -> Result<Option<u64>> {
        Err(Error::Unsupported(
            "the atlas backend has no texture object for a whole texture".into(),
        ))
    }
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
struct Columns {
    address: u64,
    slabs: usize,
}

impl Columns {
    /// Where kernels find a format's column. They may read it before any of it is filled in.
    fn address(self, format: Format) -> u64 {
        self.address + self.offset(format, 0) as u64
    }

    fn offset(self, format: Format, slab: usize) -> usize {
        (column(format) * self.slabs + slab) * ENTRY_BYTES
    }
}

fn column(format: Format) -> usize {
    match format.block() {
        Some(block) => {
            PLAIN_COLUMNS + 2 * block as usize + usize::from(format.encoding() == Encoding::Srgb8)
        }
        None => 3 * format.encoding() as usize + format.channels().count() / 2,
    }
}

struct AtlasArray {
    layout: Layout,
    is_read_in_place: bool,
}

impl Array for AtlasArray {}

struct SlabArrays {
    /// What its arrays lie over, unless its one array has memory of its own.
    shared_memory: Option<Arc<TileMemory>>,
    class: PageClass,
    pages: u32,
    by_storage: FxHashMap<Format, Layers>,
}

struct AtlasStore {
    /// First, so that dropping it waits for the kernels that use the rest.
    transfers: Transfers,
    writer: PageWriter,
    decoder: Decoder,
    atlas: Atlas,
    context: Context,
    slabs: Vec<Option<SlabArrays>>,
    /// The storage formats in use. A slab has an array for each of these that is of its class.
    formats: Vec<Format>,
    table: PoolMemory,
    columns: Columns,
    reports: Reports,
}

impl AtlasStore {
    fn new(
        atlas: Atlas,
        StoreParts { staging, allocator, reports, decoder }: StoreParts,
    ) -> Result<Self> {
        let context = staging.context().clone();
        let (transfers, slabs) = (Transfers::new(&context)?, max_slabs(&context)?);
        let table = allocator.allocate(transfers.idle(), COLUMNS * slabs * ENTRY_BYTES)?;
        transfers.idle().synchronize()?;
        Ok(Self {
            transfers,
            writer: PageWriter::new(staging, allocator)?,
            decoder,
            atlas,
            context,
            slabs: Vec::new(),
            formats: Vec::new(),
            columns: Columns { address: table.address(), slabs },
            table,
            reports,
        })
    }

    fn add_slab(&mut self, Slab { index, blocks, class }: Slab) -> Result<()> {
        if index >= self.columns.slabs {
            return Err(Error::Unsupported(
                "the device budget is more than the device's memory".into(),
            ));
        }
        let allocate =
            || TileMemory::in_context(self.context.clone(), u64::from(blocks) * BLOCK_BYTES);
        let memory = (self.atlas == Atlas::SharedPages).then(allocate).transpose()?;
        self.slabs.resize_with(self.slabs.len().max(index + 1), || None);
        self.slabs[index] = Some(SlabArrays {
            shared_memory: memory.map(Arc::new),
            class,
            pages: blocks * BLOCK_PAGES,
            by_storage: FxHashMap::default(),
        });
        self.formats.clone().into_iter().try_for_each(|format| self.add_array(index, format))
    }

    /// Gives a slab an array of a storage format, if it needs one and has none.
    fn add_array(&mut self, index: usize, format: Format) -> Result<()> {
        let Some(slab) = &mut self.slabs[index] else { return Ok(()) };
        if slab.class != self.atlas.class(format) || slab.by_storage.contains_key(&format) {
            return Ok(());
        }
        let mut layers =
            Layers::new(self.transfers.idle(), slab.shared_memory.as_ref(), format, slab.pages)?;
        let srgb = Some(format.with_color_space(ColorSpace::Srgb)).filter(|srgb| *srgb != format);
        for view in srgb.into_iter().chain([format]) {
            let handles = layers.textures(view)?;
            self.table
                .write_at(self.columns.offset(view, index), bytemuck::cast_slice(&handles))?;
        }
        slab.by_storage.insert(format, layers);
        Ok(())
    }

    fn copy(
        &mut self,
        array: &AtlasArray,
        runs: &[Run],
        pieces: &[Piece],
        bytes: &Staged,
    ) -> Result<()> {
        let &AtlasArray { layout, is_read_in_place } = array;
        let (format, size) = (storage(layout.desc.format), layout.desc.format.unit_bytes());
        let mut copies = Vec::new();
        for piece @ &Piece { level, region, .. } in pieces {
            let units = format.in_units(region);
            for (tile, part) in piece.parts(&layout) {
                let page = Run::page_of(runs, tile);
                let (layers, layer) = find_page(&self.slabs, format, page.whole())?;
                let [[x, y], _] = lot_in_page(page, [layout.tile.width, layout.tile.height]);
                for slice in 0..part.depth {
                    let first = format.in_units(part.with_depth(part.z + slice, 1)).start();
                    let [left, top] = corner_in_page(&layout, page, level, slice);
                    copies.push(PageCopy {
                        offset: piece.bytes.start + units.index_of(first) * size,
                        pitch: units.width as usize * size,
                        layers,
                        to: Region::new(x + left, y + top, part.width, part.height)
                            .with_depth(layer, 1),
                    });
                }
            }
        }
        let len = pieces.last().map_or(0, |piece| piece.bytes.end);
        self.writer.write(&mut self.transfers, bytes, len, is_read_in_place, copies.into_iter())
    }

    fn decode(
        &mut self,
        array: &AtlasArray,
        runs: &[Run],
        load: (&[Piece], &Staged, Batch),
    ) -> Result<()> {
        let format = storage(array.layout.desc.format);
        let layer_of = |(tile, _)| {
            let (layers, layer) = find_page(&self.slabs, format, Run::page_of(runs, tile))?;
            Ok(Layer { surface: u32::try_from(layers.surface).map_err(Error::other)?, layer })
        };
        let parts = load.0.iter().flat_map(|piece| piece.parts(&array.layout));
        let layers = parts.map(layer_of).collect::<Result<Vec<_>>>()?;
        if self.decoder.is_full(load.0, Output::Layers(&layers)) {
            self.decoder.submit(&self.transfers)?;
        }
        self.decoder.add(&mut self.transfers, load, Output::Layers(&layers));
        Ok(())
    }
}

/// The array through which a page is written in a storage format, and its layer there.
fn find_page(slabs: &[Option<SlabArrays>], format: Format, page: Page) -> Result<(&Layers, u32)> {
    let slab = slabs.get((page.0 / SLAB_PAGES) as usize).and_then(Option::as_ref);
    let layers = slab.and_then(|slab| slab.by_storage.get(&format));
    let layers =
        layers.ok_or_else(|| Error::other("a page was filled before its slab was made"))?;
    Ok((layers, page.0 % SLAB_PAGES))
}

impl Store for AtlasStore {
    fn start(&mut self) {
        self.context.ignore_captures();
    }

    fn open(&mut self, layout: &Layout, hints: Hints) -> Result<(Arc<dyn Array>, Tail)> {
        let format = storage(layout.desc.format);
        if !self.formats.contains(&format) {
            (0..self.slabs.len()).try_for_each(|slab| self.add_array(slab, format))?;
            self.formats.push(format);
        }
        let tail = one_page_tail(layout);
        let array = AtlasArray {
            layout: Layout { tail: Some(tail), ..*layout },
            is_read_in_place: !Policy::new(hints).copies_staging,
        };
        Ok((Arc::new(array), tail))
    }

    fn commit(&mut self, slab: Slab) -> Result<(), CommitError> {
        self.add_slab(slab).map_err(commit_error)
    }

    fn set_scratch(&mut self, bytes: u64) -> Result<()> {
        self.decoder.set_scratch(&self.transfers, bytes)
    }

    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], payloads: &[Payload]) -> Result<()> {
        let array = downcast(array)?;
        payloads.iter().try_for_each(|payload| match payload {
            Payload::Texels { pieces, bytes } => self.copy(array, runs, pieces, bytes),
            Payload::Encoded { pieces, bytes, batch } => {
                self.decode(array, runs, (pieces, bytes, *batch))
            }
        })
    }

    fn fence(&mut self) -> Result<Fence> {
        self.writer.submit(&self.transfers)?;
        self.decoder.submit(&self.transfers)?;
        self.transfers.fence().inspect(|&fence| self.decoder.note_fence(fence))
    }

    fn poll(&mut self) -> Result<Polled> {
        let (frames_done, filled) = (self.reports.frames_done()?, self.transfers.passed()?);
        Ok(Polled { filled, frames_done, failed: self.decoder.take_refused(filled) })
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

    fn feedback(&mut self) -> Vec<Feedback> {
        self.reports.take()
    }
}
