//! The memory behind `miptail::Textures`, and the launches of `kernels/engine.cu`.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use bytemuck::{Pod, Zeroable};

use super::allocator::Allocator;
use super::kernel::{Kernel, argument};
use super::pinned::SharedWords;
use crate::Result;
use crate::backend::record;
use crate::cuda::{PoolMemory, Stream, Textures};
use crate::error::require;

const PTX: &str = concat!(include_str!("kernels/engine.ptx"), "\0");
const WRITES_PER_LAUNCH: usize = 192;
const SEEN_BYTES: usize = 8 << 16;
/// The ring remembers where this many frames' reports end.
pub(super) const ENDS: usize = 1024;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Writes {
    index: [u32; WRITES_PER_LAUNCH],
    value: [[u32; 4]; WRITES_PER_LAUNCH],
}

/// Host memory that kernels report into: the last frame done, each frame's end, then the reports.
pub(super) struct ReportRing(SharedWords);

pub(super) struct FrameEnd {
    /// How many reports there had been in all, counted modulo 2³².
    pub reports: u32,
    pub period: u32,
}

impl ReportRing {
    const HEADER: usize = 1 + ENDS;

    pub const fn bytes(capacity: usize) -> u64 {
        8 * (Self::HEADER + capacity) as u64
    }

    pub fn frames_done(&self) -> u64 {
        self.0[0].load(Acquire)
    }

    pub fn end_of(&self, frame: u64) -> FrameEnd {
        let word = self.0[1 + frame as usize % ENDS].load(Relaxed);
        FrameEnd { reports: (word >> 8) as u32, period: (word & 255) as u32 }
    }

    /// Of more than the ring holds, only the last are left.
    pub fn reports(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        let ring = &self.0[Self::HEADER..];
        let start = range.start.max(range.end.saturating_sub(ring.len() as u64));
        (start..range.end).map(|index| ring[index as usize & (ring.len() - 1)].load(Relaxed))
    }
}

/// Which of the header's two samplers kernels take.
#[derive(Clone, Copy, Debug)]
pub(super) enum SamplingPath {
    Sparse { level_margin: f32 },
    Atlas,
}

/// The tables on the device. The owner must wait for the streams that it has used before it drops this.
pub(super) struct Tables {
    write_tables: Kernel,
    end_frame: Kernel,
    ring: Arc<ReportRing>,
    allocator: Allocator,
    stream: Stream,
    _feedback: PoolMemory,
    /// Records, then cells, in units of 16 bytes.
    tables: Option<PoolMemory>,
    units: u32,
    view: Textures<'static>,
    frame: u64,
}

impl Tables {
    /// The set of misses seen, the count of reports, and the version of the records.
    pub const FIXED_BYTES: u64 = SEEN_BYTES as u64 + 8;

    /// `report_capacity` is a power of two.
    pub fn new(
        stream: &Stream,
        allocator: Allocator,
        report_capacity: usize,
        sampling: SamplingPath,
    ) -> Result<Self> {
        let context = &stream.context;
        let [write_tables, end_frame] =
            Kernel::load(context, PTX, [c"write_tables", c"end_frame"])?;
        let ring = ReportRing(SharedWords::new(context, ReportRing::HEADER + report_capacity)?);
        let feedback = allocator.allocate(stream, Self::FIXED_BYTES as usize)?;
        feedback.write_at(SEEN_BYTES + 4, &record::VERSION.to_le_bytes())?;
        let (is_atlas, level_margin) = match sampling {
            SamplingPath::Sparse { level_margin } => (0, level_margin),
            SamplingPath::Atlas => (1, 0.0),
        };
        Ok(Self {
            write_tables,
            end_frame,
            view: Textures {
                seen: feedback.address(),
                count: feedback.address() + SEEN_BYTES as u64,
                reports: ring.0.address + 8 * ReportRing::HEADER as u64,
                report_mask: report_capacity as u32 - 1,
                is_atlas,
                level_margin,
                records: 0,
                cells: 0,
                record_count: 0,
                cell_shift: 0,
                cell_mask: 0,
                frame: 0,
                period: 0,
                _frame: PhantomData,
            },
            ring: Arc::new(ring),
            allocator,
            stream: stream.clone(),
            _feedback: feedback,
            tables: None,
            units: 0,
            frame: 0,
        })
    }

    pub fn ring(&self) -> &Arc<ReportRing> {
        &self.ring
    }

    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    pub fn textures(&self) -> Textures<'_> {
        self.view
    }

    /// The unit at which the cells start.
    pub fn first_cell(&self) -> u32 {
        self.view.record_count * record::UNITS
    }

    /// Replaces the tables with empty ones. `stream` must be behind every launch that reads them.
    pub fn reset(&mut self, stream: &Stream, records: u32, cells: u32) -> Result<()> {
        self.units = 0;
        if let Some(mut old) = self.tables.take() {
            old.move_to(stream.clone());
        }
        let first_cell = records * record::UNITS;
        let mut tables = self.allocator.allocate(stream, 16 * (first_cell + cells) as usize)?;
        // The frame's stream may be gone before this is.
        tables.move_to(self.stream.clone());
        let address = self.tables.insert(tables).address();
        self.units = first_cell + cells;
        self.view = Textures {
            records: address,
            cells: address + 16 * u64::from(first_cell),
            record_count: records,
            cell_shift: cells.leading_zeros() + 1,
            cell_mask: cells - 1,
            ..self.view
        };
        Ok(())
    }

    /// Starts a frame by writing units of the tables, each at most once.
    pub fn begin_frame(
        &mut self,
        stream: &Stream,
        frame: u64,
        period: u32,
        units: &[(u32, [u32; 4])],
    ) -> Result<()> {
        require!(
            self.units > 0 && units.iter().all(|unit| unit.0 < self.units),
            "a write overruns the tables"
        );
        (self.frame, self.view.frame, self.view.period) = (frame, frame as u32, period);
        for units in units.chunks(WRITES_PER_LAUNCH) {
            let mut writes = Writes::zeroed();
            for (i, &unit) in units.iter().enumerate() {
                (writes.index[i], writes.value[i]) = unit;
            }
            let arguments = &mut [argument(&self.view.records), argument(&writes)];
            // SAFETY: the arguments are the kernel's, and each thread's index was checked above.
            unsafe { self.write_tables.launch(stream, units.len() as u32, arguments) }?;
        }
        Ok(())
    }

    /// Tells the host of the frame's end, once `stream` has got this far.
    pub fn end_frame(&self, stream: &Stream) -> Result<()> {
        let (done, frame) = (self.ring.0.address, self.frame);
        let end = done + 8 * (1 + frame % ENDS as u64);
        let arguments =
            &mut [argument(&self.view), argument(&end), argument(&done), argument(&frame)];
        // SAFETY: the arguments are the kernel's, and both words are in the ring's header.
        unsafe { self.end_frame.launch(stream, 1, arguments) }
    }
}
