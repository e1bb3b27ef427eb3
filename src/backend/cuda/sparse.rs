//! Pages mapped into CUDA sparse arrays.

use std::collections::VecDeque;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED;
use rustc_hash::FxHashMap;

use super::decode::{Decoder, Output};
use super::reports::Reports;
use super::transfers::Transfers;
use super::{Halves, Paging, StoreParts, checks, commit_error};
use crate::backend::record::BackendWords;
use crate::backend::{
    Array, Binding, Capabilities, CommitError, Costs, Fence, Payload, Placement, Polled, Record,
    Staged, Store, downcast, refuse,
};
use crate::codec::batch::Batch;
use crate::cuda::{self, Context, Mapping, Part, Sampling, TextureObject, TileMemory};
use crate::texture::{
    Address, BLOCK_BYTES, Extent, Feedback, Filter, Format, Hints, Layout, PAGE_BYTES, PageClass,
    Piece, Run, Sampler, Shape, Slab, Tail, TextureDesc,
};
use crate::{Error, Result};

/// A mapping call holds up other threads' launches, so each is kept to about this many microseconds.
const CALL_MICROS: u32 = 150;
const ENTRY_MICROS: u32 = 24;
const PAGE_MICROS: u32 = 3;
/// The driver's page tables take about a byte for this many of an array's (measured: 7400).
const ARRAY_OVERHEAD: u64 = 7000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sparse {
    /// How many levels either side of its own estimate a sample by gradients must find resident.
    pub level_margin: f32,
}

impl Sparse {
    pub fn new(context: &Context, has_pools: bool) -> Result<Self> {
        context.require(CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED, "sparse arrays")?;
        checks::require_tile_memory(context)?;
        Ok(Self { level_margin: checks::level_margin(context, has_pools)? })
    }

    pub fn capabilities(self, costs: Costs, hints: Hints) -> Result<Capabilities> {
        refuse_mapped_staging(hints)?;
        Ok(Capabilities {
            name: "sparse",
            holds_blocks: true,
            decodes: true,
            has_lots: false,
            hides_lots: false,
            needs_polling: true,
            charges_by_row: true,
            costs,
        })
    }

    pub fn connect(self, parts: StoreParts) -> Result<Halves> {
        let context = parts.staging.context();
        let paging = SparsePaging { context: context.clone(), tiles: FxHashMap::default() };
        Ok((Box::new(paging), Box::new(SparseStore::new(context, parts.reports, parts.decoder)?)))
    }
}

fn refuse_mapped_staging(hints: Hints) -> Result<()> {
    refuse(hints & Hints::MAPPED_STAGING, "kernels cannot write to sparse arrays")
}

struct SparsePaging {
    context: Context,
    /// The tile of each kind of texture. The driver is asked once, so that kernels can name tiles
    /// before their texture has an array.
    tiles: FxHashMap<(Format, Shape), Extent>,
}

impl Paging for SparsePaging {
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<Placement> {
        refuse_mapped_staging(hints)?;
        let context = &self.context;
        let way_out = |error| match error {
            Error::Unsupported(text) if desc.shape != Shape::Volume => {
                Error::Unsupported(text + ": use the atlas backend")
            }
            other => other,
        };
        cuda::Array::check_sides(context, desc).map_err(way_out)?;
        let kind = (desc.format, desc.shape);
        let tile = match self.tiles.get(&kind) {
            Some(&tile) => tile,
            None => {
                let depth = if desc.shape == Shape::Flat { 1 } else { 2 };
                let small = TextureDesc {
                    extent: Extent { width: 2, height: 2, depth },
                    last_level: None,
                    ..*desc
                };
                let (_, tile, _) = create(context, small)?;
                *self.tiles.entry(kind).or_insert(tile)
            }
        };
        cuda::Array::check_sparse_size(desc, tile).map_err(way_out)?;
        let array_bytes = desc.bytes().div_ceil(ARRAY_OVERHEAD);
        Ok(Placement { tile, class: PageClass::default(), array_bytes })
    }

    fn record_words(&self, record: &Record) -> BackendWords {
        let Some(objects) = objects(record.binding.as_ref()) else { return Default::default() };
        let one_level = objects.one_level.as_ref().map_or(0, TextureObject::handle);
        let own = bytemuck::cast([objects.point.handle(), one_level]);
        BackendWords { handle: objects.filtered.handle(), own }
    }

    fn texture_object(&self, binding: Option<&Binding>) -> Result<Option<u64>> {
        Ok(objects(binding).map(|objects| objects.filtered.handle()))
    }
}

/// The texture objects through which kernels read one array.
struct Objects {
    /// As the texture's sampler says.
    filtered: TextureObject,
    /// For fetching single texels.
    point: TextureObject,
    /// If `filtered` blends levels, the same without that.
    one_level: Option<TextureObject>,
}

fn objects(binding: Option<&Binding>) -> Option<&Objects> {
    binding?.downcast_ref()
}

fn create(context: &Context, desc: TextureDesc) -> Result<(cuda::Array, Extent, Tail)> {
    let array = cuda::Array::sparse_in_context(context.clone(), desc)?;
    let is_usable = |found: &cuda::SparseProperties| {
        desc.format.bytes_for(found.tile) == PAGE_BYTES as u64
            && found.first_tail_level < desc.levels()
    };
    let Some(found) = array.sparse_properties().filter(is_usable) else {
        return Err(Error::Unsupported(
            "this device's sparse arrays lack 64 KiB tiles or a mip tail".into(),
        ));
    };
    let tail = Tail {
        first_level: found.first_tail_level,
        pages: found.tail_bytes.div_ceil(PAGE_BYTES as u64) as u32,
        per_layer: desc.shape == Shape::Layered && !found.single_tail,
    };
    Ok((array, found.tile, tail))
}

struct SparseArray {
    array: Arc<cuda::Array>,
    layout: Layout,
}

impl Array for SparseArray {
    fn bind(&self, sampler: &Sampler) -> Result<Option<Binding>> {
        let point =
            Sampler { filter: Filter::Point, anisotropy: 1, ..sampler.address(Address::Clamp) };
        let object = |sampling| TextureObject::new(self.array.clone(), &sampling);
        let [filtered, point] = [sampler, &point].map(|sampler| Sampling {
            max_level: (self.layout.desc.levels() - 1) as f32,
            ..Sampling::like(sampler, self.layout.desc.format)
        });
        let one_level =
            filtered.blend_levels.then(|| object(Sampling { blend_levels: false, ..filtered }));
        let (filtered, point, one_level) =
            (object(filtered)?, object(point)?, one_level.transpose()?);
        Ok(Some(Arc::new(Objects { filtered, point, one_level })))
    }
}

struct SparseStore {
    context: Context,
    /// Before the rest, so that dropping it waits for the work that uses them.
    transfers: Transfers,
    decoder: Decoder,
    /// The pieces that the decoder's next launches will make, each with its array and its address.
    decoded: Vec<(Arc<cuda::Array>, Piece, cuda::array::Address)>,
    blocks: Vec<Option<TileMemory>>,
    /// The pages that copies may still be writing, by fence.
    filling: VecDeque<(Fence, Vec<Run>)>,
    unfenced: Vec<Run>,
    reports: Reports,
}

impl SparseStore {
    fn new(context: &Context, reports: Reports, decoder: Decoder) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            transfers: Transfers::new(context)?,
            decoder,
            decoded: Vec::new(),
            blocks: Vec::new(),
            filling: VecDeque::new(),
            unfenced: Vec::new(),
            reports,
        })
    }

    fn decode(&mut self, array: &SparseArray, load: (&[Piece], &Staged, Batch)) -> Result<()> {
        // Driver 580 copies from device memory to the wrong place in a sparse level, with no error, unless
        // it and the finer levels are whole numbers of tiles wide. It copies rightly from the host.
        let (layout, level) = (array.layout, load.0[0].level);
        let is_whole =
            |level| layout.desc.level_extent(level).width.is_multiple_of(layout.tile.width);
        let output = if (0..=level).all(is_whole) { Output::Device } else { Output::Host };
        if self.decoder.is_full(load.0, output) {
            self.submit_decoding()?;
        }
        if let Some(start) = self.decoder.add(&mut self.transfers, load, output) {
            let place =
                |piece: &Piece| (array.array.clone(), piece.clone(), start.plus(piece.bytes.start));
            self.decoded.extend(load.0.iter().map(place));
        }
        Ok(())
    }

    /// Kernels cannot write to sparse arrays, so what they decode is copied there.
    fn submit_decoding(&mut self) -> Result<()> {
        let _entered = self.context.enter()?;
        self.decoder.submit(&self.transfers)?;
        self.decoded.drain(..).try_for_each(|(array, piece, address)| {
            // SAFETY: the decoder has set aside the piece's bytes there. Later launches come after this copy.
            unsafe { self.transfers.write_from(&array, piece.level, piece.region, address) }
        })
    }

    fn map(&self, array: &SparseArray, mut runs: &[Run], is_map: bool) -> Result<()> {
        let bytes = |pages: u32| u64::from(pages) * PAGE_BYTES as u64;
        let mapping = |run: &Run| Mapping {
            part: if run.tile.is_tail() {
                Part::Tail {
                    layer: run.tile.row(),
                    bytes: bytes(run.part)..bytes(run.part + run.len),
                }
            } else {
                Part::Tiles {
                    level: run.tile.level(),
                    region: array.layout.row_region(run.tile, run.len),
                }
            },
            to: self
                .blocks
                .get(run.page.block())
                .and_then(Option::as_ref)
                .filter(|_| is_map)
                .map(|block| (block, bytes(run.page.index()))),
        };
        while !runs.is_empty() {
            let mut micros = 0;
            let fits = runs.iter().take_while(|run| {
                micros += ENTRY_MICROS + PAGE_MICROS * run.len;
                micros <= CALL_MICROS
            });
            let (call, rest) = runs.split_at(fits.count().max(1));
            self.transfers.map(&array.array, &call.iter().map(mapping).collect::<Vec<_>>())?;
            runs = rest;
        }
        Ok(())
    }
}

impl Store for SparseStore {
    fn start(&mut self) {
        self.context.ignore_captures();
    }

    fn open(&mut self, layout: &Layout, _: Hints) -> Result<(Arc<dyn Array>, Tail)> {
        let (array, tile, tail) = create(&self.context, layout.desc)?;
        if tile != layout.tile {
            let expected = layout.tile;
            return Err(Error::Unsupported(format!(
                "this array has tiles of {tile}, unlike others of its format, {expected}"
            )));
        }
        Ok((
            Arc::new(SparseArray {
                array: array.into(),
                layout: Layout { tail: Some(tail), ..*layout },
            }),
            tail,
        ))
    }

    fn commit(&mut self, Slab { index, .. }: Slab) -> Result<(), CommitError> {
        let memory = TileMemory::in_context(self.context.clone(), BLOCK_BYTES);
        self.blocks.resize_with(self.blocks.len().max(index + 1), || None);
        self.blocks[index] = Some(memory.map_err(commit_error)?);
        Ok(())
    }

    fn set_scratch(&mut self, bytes: u64) -> Result<()> {
        self.decoder.set_scratch(&self.transfers, bytes)
    }

    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], payloads: &[Payload]) -> Result<()> {
        let (array, _entered) = (downcast::<SparseArray>(array)?, self.context.enter()?);
        self.map(array, runs, true)?;
        for payload in payloads {
            match payload {
                Payload::Texels { pieces, bytes } => pieces.iter().try_for_each(|piece| {
                    self.transfers.write(
                        &array.array,
                        piece.level,
                        piece.region,
                        bytes,
                        piece.bytes.clone(),
                    )
                }),
                Payload::Encoded { pieces, bytes, batch } => {
                    self.decode(array, (pieces, bytes, *batch))
                }
            }?;
        }
        self.unfenced.extend(runs);
        Ok(())
    }

    fn fence(&mut self) -> Result<Fence> {
        self.submit_decoding()?;
        let fence = self.transfers.fence()?;
        self.decoder.note_fence(fence);
        self.filling.push_back((fence, std::mem::take(&mut self.unfenced)));
        Ok(fence)
    }

    fn poll(&mut self) -> Result<Polled> {
        let (frames_done, filled) = (self.reports.frames_done()?, self.transfers.passed()?);
        self.filling.retain(|(fence, _)| *fence > filled);
        Ok(Polled { filled, frames_done, failed: self.decoder.take_refused(filled) })
    }

    fn unmap(&mut self, array: &Arc<dyn Array>, runs: &[Run]) -> Result<()> {
        let overlap = |a: &Run, b: &Run| a.page < b.page.plus(b.len) && b.page < a.page.plus(a.len);
        let mut filling = self.filling.iter().flat_map(|(_, runs)| runs);
        // This happens only to a tile that was dropped on its way in.
        if filling.any(|filling| runs.iter().any(|run| overlap(run, filling))) {
            self.flush()?;
        }
        self.map(downcast(array)?, runs, false)
    }

    fn flush(&mut self) -> Result<()> {
        self.transfers.stream().synchronize()?;
        self.filling.clear();
        self.transfers.passed().map(drop)
    }

    fn release(&mut self, slab: usize) {
        self.blocks.get_mut(slab).map(Option::take);
    }

    fn feedback(&mut self) -> Vec<Feedback> {
        self.reports.take()
    }
}
