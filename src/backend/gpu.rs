//! Frames on a GPU: bringing the device's tables up to date, fencing, and reading feedback.
//!
//! Each frame's launches run after all of the previous frame's, on whatever streams. That is what
//! lets the tables change in between without a kernel ever seeing them move.

use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::CUdevice_attribute::*;

use super::sparse::{SparseStore, TileShapes};
use super::{Backend, Connect, Connection, Costs, Front, Record, Setup, Update, refuse};
use crate::cuda::{Context, Event, FrameEnd, PinnedMemory, ReportRing, Stream, Tables, Textures};
use crate::loader::Staging;
use crate::residency::Feedback;
use crate::texture::{
    Extent, Hints, Lookup, PAGE_BYTES, Region, Report, Sample, Shape, TextureDesc, TextureId, Why,
};
use crate::{Error, Result};

/// A backend on a CUDA device, in the host application's own context.
#[derive(Clone, Debug)]
pub struct Cuda {
    context: Context,
    stream: Arc<CudaStream>,
}

impl Cuda {
    /// Maps pages into CUDA sparse arrays, which the hardware filters like any other texture.
    ///
    /// `stream` gives the context, and runs [`Streamer::sample`](crate::Streamer::sample) and
    /// [`Streamer::read`](crate::Streamer::read). Frames can be on any stream of that context.
    pub fn sparse(stream: &Arc<CudaStream>) -> Result<Self> {
        let context = Context::new(stream.context())?;
        context.require(CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED, "sparse arrays")?;
        context.require(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools")?;
        context.require(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, "mapped host memory")?;
        if context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? < 7 {
            return Err(Error::Unsupported("this device's compute capability is below 7.0".into()));
        }
        Ok(Self { context, stream: stream.clone() })
    }
}

fn refuse_mapped(hints: Hints) -> Result<()> {
    refuse(hints & Hints::MAPPED_STAGING, "kernels cannot write to sparse arrays")
}

impl Backend for Cuda {}

impl Connect for Cuda {
    type Front = GpuFront;

    fn costs(&self, hints: Hints) -> Result<Costs> {
        refuse_mapped(hints)?;
        let per_record = 16 * u64::from(Tables::RECORD_UNITS);
        Ok(Costs { fixed: Tables::FIXED_BYTES, per_cell: 16, per_record, slab_blocks: 1 })
    }

    fn connect(self, setup: Setup) -> Result<Connection<GpuFront>> {
        let context = &self.context;
        // Room for every page to report twice over and for many misses, in up to an eighth of staging.
        let wanted = (2 * setup.device_budget / PAGE_BYTES as u64).max(1 << 18).next_power_of_two();
        let reports = wanted.min(1 << (setup.staging_budget / 64).ilog2()) as usize;
        let staging = (setup.staging_budget - ReportRing::bytes(reports)) as usize / Staging::BYTES
            * Staging::BYTES;
        let staging = PinnedMemory::new(
            context,
            staging,
            setup.hints.contains(Hints::WRITE_COMBINED_STAGING),
        )?
        .split(Staging::BYTES);
        let tables = Tables::new(&Stream::new(context)?, reports)?;
        let store =
            SparseStore::new(context, Reports { ring: tables.ring().clone(), frame: 0, read: 0 })?;
        let front = GpuFront {
            tables,
            shapes: TileShapes::default(),
            ended: Event::new(context)?,
            link: Event::new(context)?,
            streams: Vec::new(),
            is_open: false,
            cuda: self,
        };
        Ok(Connection {
            front,
            store: Box::new(store),
            staging: staging.map(|slice| Box::new(slice) as _).collect(),
        })
    }
}

pub(crate) struct GpuFront {
    cuda: Cuda,
    tables: Tables,
    shapes: TileShapes,
    /// After the last frame that was ended.
    ended: Event,
    link: Event,
    /// Those of the open frame, or else of the last. It begins and ends on the first.
    streams: Vec<Stream>,
    is_open: bool,
}

impl GpuFront {
    pub fn stream(&self, stream: &Arc<CudaStream>) -> Result<Stream> {
        Stream::of_host(&self.cuda.context, stream)
    }

    pub fn begin_on(&mut self, stream: Stream, update: Update) -> Result<()> {
        if self.streams.first().is_some_and(|last| !last.is_same(&stream)) {
            stream.wait(&self.ended)?;
        }
        if let Some(size) = update.reset {
            self.tables.reset(&stream, size.records, size.cells)?;
        }
        let mut units = Vec::with_capacity(update.cells.len() + 4 * update.records.len());
        for (slot, record) in &update.records {
            let encoded = record.as_ref().map(encode).unwrap_or_default();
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

    pub fn join(&mut self, stream: &Arc<CudaStream>) -> Result<()> {
        let stream = self.stream(stream)?;
        if !self.streams.iter().any(|joined| joined.is_same(&stream)) {
            self.link.record(&self.streams[0])?;
            stream.wait(&self.link)?;
            self.streams.push(stream);
        }
        Ok(())
    }

    pub fn textures(&self) -> Textures<'_> {
        self.tables.textures()
    }
}

impl Front for GpuFront {
    fn name(&self) -> &'static str {
        "sparse"
    }

    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<(Extent, u64)> {
        refuse_mapped(hints)?;
        self.shapes.measure(&self.cuda.context, desc)
    }

    fn begin(&mut self, update: Update) -> Result<()> {
        self.begin_on(self.stream(&self.cuda.stream)?, update)
    }

    fn sample(&self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        self.tables.sample(&self.streams[0], id, lookups)
    }

    fn read(&self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>> {
        self.tables.read(&self.streams[0], id, level, region)
    }

    fn end(&mut self) -> Result<()> {
        let (true, [first, others @ ..]) = (std::mem::take(&mut self.is_open), &self.streams[..])
        else {
            return Ok(());
        };
        for other in others {
            self.link.record(other)?;
            first.wait(&self.link)?;
        }
        self.tables.end_frame(first)?;
        self.ended.record(first)
    }

    fn drain(&mut self) {
        // If this fails the context is lost, and nothing is running either.
        let _ = self.ended.synchronize();
    }
}

/// A record as `miptail.cuh` reads it.
fn encode(
    Record { id, layout, sampler, binding }: &Record,
) -> [[u32; 4]; Tables::RECORD_UNITS as usize] {
    let desc = layout.desc;
    let [x, y, z] = layout.tile.axes().map(u32::trailing_zeros);
    let [u, v, w] = sampler.address.map(|address| address as u32);
    let bits = x
        | y << 4
        | z << 8
        | layout.tail.map_or(desc.levels() - 1, |tail| tail.first_level) << 12
        | (sampler.filter as u32) << 17
        | sampler.anisotropy.ilog2() << 19
        | (u | v << 2 | w << 4) << 22
        | (desc.format.channels() as u32) << 28
        | (desc.shape as u32) << 30;
    let per_layer = layout.tail.map_or(desc.shape == Shape::Layered, |tail| tail.per_layer);
    [
        [binding.filtered as u32, (binding.filtered >> 32) as u32, id.to_bits(), bits],
        [
            desc.extent.width,
            desc.extent.height,
            desc.extent.depth,
            layout.row_stride() << 1 | u32::from(per_layer),
        ],
        [
            binding.point as u32,
            (binding.point >> 32) as u32,
            binding.one_level as u32,
            (binding.one_level >> 32) as u32,
        ],
        sampler.fallback.map(f32::to_bits),
    ]
}

/// The engine's side of the report ring.
pub(super) struct Reports {
    ring: Arc<ReportRing>,
    /// The last frame, and the number of reports, that have been read.
    frame: u64,
    read: u64,
}

impl Reports {
    pub fn frames_done(&self) -> u64 {
        self.ring.frames_done()
    }

    pub fn take(&mut self) -> Vec<Feedback> {
        let done = self.frames_done();
        let lapsed = done.saturating_sub(Feedback::PATIENCE);
        let frames = lapsed.max(self.frame + 1)..=done;
        self.frame = done;
        let feedback = frames.map(|frame| {
            let FrameEnd { reports: end, period } = self.ring.end_of(frame);
            let reports = self.ring.reports(self.read..end).map(Report);
            let reports =
                reports.filter(|report| frame > lapsed || report.why() == Why::Used).collect();
            self.read = self.read.max(end);
            Feedback { frame, period, reports }
        });
        feedback.collect()
    }
}
