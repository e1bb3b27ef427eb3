//! Frames on a GPU: bringing the device's tables up to date, fencing, and reading feedback.
//!
//! Each frame's launches run after all of the previous frame's, on whatever streams. That is what
//! lets the tables change in between without a kernel ever seeing them move.

use cudarc::driver::sys::CUdevice_attribute::*;

use super::atlas::{self, AtlasStore, Columns};
use super::reports::Reports;
use super::sparse::{SparseStore, TileShapes};
use super::{Backend, Connect, Connection, Costs, Front, Record, Setup, Store, Update, refuse};
use crate::cuda::{
    Context, Event, HostStream, Lookups, PinnedMemory, ReportRing, Stream, Tables, Textures,
};
use crate::loader::Staging;
use crate::texture::{
    Block, Channels, Extent, Hints, Lookup, PAGE_BYTES, Raster, Region, Sample, Shape, TextureDesc,
    TextureId,
};
use crate::{Error, Result};

/// A backend on a CUDA device, in the host application's own context.
#[derive(Clone, Debug)]
pub struct Cuda {
    context: Context,
    stream: Stream,
    is_atlas: bool,
}

impl Cuda {
    /// Maps pages into CUDA sparse arrays, which the hardware filters like any other texture.
    ///
    /// `stream` gives the context, and runs [`Streamer::sample`](crate::Streamer::sample) and
    /// [`Streamer::read`](crate::Streamer::read). Frames can be on any stream of that context.
    pub fn sparse(stream: impl Into<HostStream>) -> Result<Self> {
        let cuda = Self::new(stream.into(), false)?;
        cuda.context.require(CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED, "sparse arrays")?;
        Ok(cuda)
    }

    /// Keeps pages in dense arrays, behind a table. It streams several times as fast as
    /// [`sparse`](Self::sparse) and has no limit of size, but holds no volumes, lends no plain texture
    /// objects, and filters between pages and levels in software. `stream` is as for `sparse`.
    pub fn atlas(stream: impl Into<HostStream>) -> Result<Self> {
        let cuda = Self::new(stream.into(), true)?;
        cuda.context.require(
            CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
            "arrays with deferred mapping",
        )?;
        Ok(cuda)
    }

    fn new(stream: HostStream, is_atlas: bool) -> Result<Self> {
        let context = stream.context()?;
        context.require(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools")?;
        context.require(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, "mapped host memory")?;
        if context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? < 7 {
            return Err(Error::Unsupported("this device's compute capability is below 7.0".into()));
        }
        Ok(Self { stream: Stream::of_host(&context, stream)?, context, is_atlas })
    }
}

fn refuse_mapped(hints: Hints) -> Result<()> {
    refuse(hints & Hints::MAPPED_STAGING, "kernels cannot write to sparse arrays")
}

impl Backend for Cuda {}

impl Connect for Cuda {
    type Front = GpuFront;

    fn costs(&self, hints: Hints) -> Result<Costs> {
        let (own, slab_blocks) = if self.is_atlas {
            (atlas::fixed_bytes(&self.context, hints)?, atlas::SLAB_BLOCKS)
        } else {
            refuse_mapped(hints).map(|()| (0, 1))?
        };
        let per_record = 16 * u64::from(Tables::RECORD_UNITS);
        Ok(Costs { fixed: Tables::FIXED_BYTES + own, per_cell: 16, per_record, slab_blocks })
    }

    fn connect(self, setup: Setup) -> Result<Connection<GpuFront>> {
        let context = &self.context;
        // Room for every page to report twice over and for many misses, in up to an eighth of staging.
        let wanted = (2 * setup.device_budget / PAGE_BYTES as u64).max(1 << 18).next_power_of_two();
        let reports = wanted.min(1 << (setup.staging_budget / 64).ilog2()) as usize;
        let staging = (setup.staging_budget - ReportRing::bytes(reports)) as usize / Staging::BYTES
            * Staging::BYTES;
        let (staging, memory) = PinnedMemory::new(
            context,
            staging,
            setup.hints.contains(Hints::WRITE_COMBINED_STAGING),
        )?
        .split(Staging::BYTES);
        let tables = Tables::new(&Stream::new(context)?, reports, self.is_atlas)?;
        let reports = Reports::new(tables.ring().clone());
        let (columns, store): (_, Box<dyn Store>) = if self.is_atlas {
            let store = AtlasStore::new(memory, tables.pool(), reports)?;
            (Some(store.columns), Box::new(store))
        } else {
            (None, Box::new(SparseStore::new(context, reports)?))
        };
        let front = GpuFront {
            tables,
            columns,
            lookups: None,
            shapes: TileShapes::default(),
            ended: Event::new(context)?,
            link: Event::new(context)?,
            streams: Vec::new(),
            is_open: false,
            cuda: self,
        };
        Ok(Connection {
            front,
            store,
            staging: staging.into_iter().map(|slice| Box::new(slice) as _).collect(),
        })
    }
}

pub(crate) struct GpuFront {
    cuda: Cuda,
    tables: Tables,
    /// On `atlas`.
    columns: Option<Columns>,
    /// Loaded on first use.
    lookups: Option<Lookups>,
    shapes: TileShapes,
    /// After the last frame that was ended.
    ended: Event,
    link: Event,
    /// Those of the open frame, or else of the last. It begins and ends on the first.
    streams: Vec<Stream>,
    is_open: bool,
}

impl GpuFront {
    pub fn stream(&self, stream: HostStream) -> Result<Stream> {
        let stream = Stream::of_host(&self.cuda.context, stream)?;
        stream.check_usable().map(|()| stream)
    }

    pub fn begin_on(&mut self, stream: Stream, update: Update) -> Result<()> {
        if self.streams.first().is_some_and(|last| !last.is_same(&stream)) {
            stream.wait(&self.ended)?;
        }
        if let Some(size) = update.reset {
            self.tables.reset(&stream, size.records, size.cells)?;
        }
        let mut units = Vec::with_capacity(update.cells.len() + 5 * update.records.len());
        for (slot, record) in &update.records {
            let encoded =
                record.as_ref().map(|record| encode(record, self.columns)).unwrap_or_default();
            units.extend((slot.0 * Tables::RECORD_UNITS..).zip(encoded));
        }
        // Long enough ago that the tile reports its first use.
        let (first, stamp) =
            (self.tables.first_cell(), (update.frame as u32).wrapping_sub(1 << 30));
        units.extend(update.cells.iter().map(|(index, cell)| {
            (first + index, [cell.tile.0 as u32, (cell.tile.0 >> 32) as u32, cell.page.0, stamp])
        }));
        self.streams.clear();
        self.streams.push(stream);
        self.is_open = true;
        self.tables.begin_frame(&self.streams[0], update.frame, update.period, &units)
    }

    pub fn join(&mut self, stream: HostStream) -> Result<()> {
        let stream = self.stream(stream)?;
        if !self.streams.iter().any(|joined| joined.is_same(&stream)) {
            self.link.record(&self.streams[0])?;
            stream.wait(&self.link)?;
            self.streams.push(stream);
        }
        Ok(())
    }

    pub fn is_atlas(&self) -> bool {
        self.cuda.is_atlas
    }

    pub fn textures(&self) -> Textures<'_> {
        self.tables.textures()
    }
}

impl Front for GpuFront {
    fn name(&self) -> &'static str {
        if self.cuda.is_atlas { "atlas" } else { "sparse" }
    }

    fn holds_blocks(&self) -> bool {
        true
    }

    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<(Extent, u64)> {
        if self.cuda.is_atlas {
            return atlas::measure(desc);
        }
        refuse_mapped(hints)?;
        self.shapes.measure(&self.cuda.context, desc)
    }

    fn check_begin(&self) -> Result<()> {
        self.cuda.stream.check_usable()
    }

    fn begin(&mut self, update: Update) -> Result<()> {
        self.begin_on(self.cuda.stream.clone(), update)
    }

    fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        loaded(&mut self.lookups, &self.cuda.context)?.sample(
            &self.tables,
            &self.streams[0],
            id,
            lookups,
        )
    }

    fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>> {
        loaded(&mut self.lookups, &self.cuda.context)?.read(
            &self.tables,
            &self.streams[0],
            id,
            level,
            region,
        )
    }

    fn draw(&mut self, id: TextureId, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool> {
        loaded(&mut self.lookups, &self.cuda.context)?.draw(
            &self.tables,
            &self.streams[0],
            id,
            raster,
            pixels,
        )
    }

    fn is_open(&self) -> bool {
        self.is_open
    }

    fn end(&mut self) -> Result<()> {
        let (true, [first, others @ ..]) = (std::mem::take(&mut self.is_open), &self.streams[..])
        else {
            return Ok(());
        };
        let fence = || {
            self.streams.iter().try_for_each(Stream::check_usable)?;
            for other in others {
                self.link.record(other)?;
                first.wait(&self.link)?;
            }
            self.tables.end_frame(first)?;
            self.ended.record(first)
        };
        // With no fence, only this keeps the frame's kernels from outliving the tables.
        fence().inspect_err(|_| self.streams.iter().for_each(|stream| drop(stream.synchronize())))
    }

    fn drain(&mut self) {
        // If this fails the context is lost, and nothing is running either.
        let _ = self.ended.synchronize();
    }
}

fn loaded<'a>(lookups: &'a mut Option<Lookups>, context: &Context) -> Result<&'a Lookups> {
    match lookups {
        Some(lookups) => Ok(lookups),
        None => Ok(lookups.insert(Lookups::new(context)?)),
    }
}

/// A record as `miptail.cuh` reads it.
fn encode(
    Record { id, layout, sampler, binding, is_set }: &Record,
    columns: Option<Columns>,
) -> [[u32; 4]; Tables::RECORD_UNITS as usize] {
    let desc = layout.desc;
    let [x, y, z] = layout.tile.axes().map(u32::trailing_zeros);
    let [u, v, w] = sampler.address.map(|address| address as u32);
    // The header takes two channels for any without alpha, since the third is then 0.
    let channels = if desc.format.block().is_some_and(Block::is_rgb) {
        Channels::Rg
    } else {
        desc.format.channels()
    };
    let bits = x
        | y << 4
        | z << 8
        | layout.tail.map_or(desc.levels() - 1, |tail| tail.first_level) << 12
        | (sampler.filter as u32) << 17
        | sampler.anisotropy.ilog2() << 19
        | (u | v << 2 | w << 4) << 22
        | (channels as u32) << 28
        | if *is_set { 3 } else { desc.shape as u32 } << 30;
    let handle =
        columns.map_or(binding.filtered, |columns| columns.address(sampler.view(desc.format)));
    let per_layer = layout.tail.map_or(desc.shape == Shape::Layered, |tail| tail.per_layer);
    [
        [handle as u32, (handle >> 32) as u32, id.to_bits(), bits],
        [
            desc.extent.width,
            desc.extent.height,
            desc.extent.depth,
            (desc.levels() - 1) << 27 | layout.row_stride() << 1 | u32::from(per_layer),
        ],
        [
            desc.extent.width as f32,
            desc.extent.height as f32,
            1.0 / layout.tile.width as f32,
            1.0 / layout.tile.height as f32,
        ]
        .map(f32::to_bits),
        match columns {
            Some(_) => sampler.border_texel(desc.format).map(f32::to_bits),
            None => bytemuck::cast([binding.point, binding.one_level]),
        },
        sampler.fallback.map(f32::to_bits),
    ]
}
