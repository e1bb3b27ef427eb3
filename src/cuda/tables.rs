//! The memory behind `miptail::Textures`, and the launches of `kernels/engine.cu`.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use bytemuck::{Pod, Zeroable};
use cudarc::driver::{LaunchConfig, sys};

use super::context::{Context, Handle, driver};
use super::launch::{Attribute, RawAttribute, launch, priority_range};
use super::memory::SharedWords;
use super::pool::{MemoryPool, PoolMemory, PoolProperties};
use super::stream::Stream;
use crate::Result;
use crate::error::require;
use crate::texture::{Detail, Lookup, Region, Sample, TextureId};

const PTX: &str = concat!(include_str!("../kernels/engine.ptx"), "\0");
const WRITES_PER_LAUNCH: usize = 192;
const SEEN_BYTES: usize = 8 << 16;
/// How many frames' ends are remembered. The host needs only the last few.
const ENDS: usize = 1024;

/// One frame's view of all textures. Kernels take it by value, as `miptail::Textures`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Textures<'frame> {
    records: u64,
    cells: u64,
    seen: u64,
    count: u64,
    reports: u64,
    record_count: u32,
    cell_shift: u32,
    cell_mask: u32,
    report_mask: u32,
    frame: u32,
    period: u32,
    _frame: PhantomData<&'frame ()>,
}

// SAFETY: plain data, laid out as the struct in `miptail.cuh`.
unsafe impl cudarc::driver::DeviceRepr for Textures<'_> {}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Writes {
    index: [u32; WRITES_PER_LAUNCH],
    value: [[u32; 4]; WRITES_PER_LAUNCH],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawLookup {
    position: [f32; 3],
    gradients: [[f32; 3]; 2],
    level: f32,
    layer: u32,
    has_gradients: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawSample {
    color: [f32; 4],
    exact: u32,
}

/// Host memory that kernels report into: the last frame done, each frame's end, then the reports.
pub(crate) struct ReportRing(SharedWords);

pub(crate) struct FrameEnd {
    /// How many reports there had been, in all.
    pub reports: u64,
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
        FrameEnd { reports: word >> 8, period: (word & 255) as u32 }
    }

    /// Of more than the ring holds, only the last are left.
    pub fn reports(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        let ring = &self.0[Self::HEADER..];
        let start = range.start.max(range.end.saturating_sub(ring.len() as u64));
        (start..range.end).map(|index| ring[index as usize & (ring.len() - 1)].load(Relaxed))
    }
}

struct Module {
    context: Context,
    raw: Handle<sys::CUmod_st>,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the owner of the tables has waited for their launches.
        let _ = unsafe { driver!(self.context, cuModuleUnload(self.raw.0)) };
    }
}

/// The owner must wait for the streams that it has used before it drops this.
pub(crate) struct Tables {
    _module: Module,
    write_tables: Handle<sys::CUfunc_st>,
    end_frame: Handle<sys::CUfunc_st>,
    sample_lookups: Handle<sys::CUfunc_st>,
    read_region: Handle<sys::CUfunc_st>,
    ring: Arc<ReportRing>,
    /// The engine's own, so that the host's default pool is never touched.
    pool: MemoryPool,
    /// The most urgent: a frame's start and end should not queue behind other streams' kernels.
    priority: RawAttribute,
    _feedback: PoolMemory,
    /// Records, then cells, in units of 16 bytes.
    tables: Option<PoolMemory>,
    units: u32,
    view: Textures<'static>,
    frame: u64,
}

fn argument<T>(value: &T) -> *mut c_void {
    from_ref(value).cast_mut().cast()
}

impl Tables {
    pub const FIXED_BYTES: u64 = SEEN_BYTES as u64 + 8;
    /// A record is this many units.
    pub const RECORD_UNITS: u32 = 4;

    /// `report_capacity` is a power of two.
    pub fn new(stream: &Stream, report_capacity: usize) -> Result<Self> {
        let (context, mut raw) = (&stream.context, null_mut());
        // SAFETY: the PTX ends in a nul, and the driver writes one handle.
        unsafe { driver!(context, cuModuleLoadData(&mut raw, PTX.as_ptr().cast())) }?;
        let module = Module { context: context.clone(), raw: Handle(raw) };
        let kernel = |name: &CStr| {
            let mut kernel = null_mut();
            // SAFETY: reads the name, and writes one handle, which the module owns.
            unsafe { driver!(context, cuModuleGetFunction(&mut kernel, raw, name.as_ptr())) }
                .map(|()| Handle(kernel))
        };
        let ring = ReportRing(SharedWords::new(context, ReportRing::HEADER + report_capacity)?);
        let pool = MemoryPool::new(context.cudarc(), &PoolProperties::default())?;
        let feedback = pool.allocate_on(stream.clone(), Self::FIXED_BYTES as usize)?;
        stream.synchronize()?;
        Ok(Self {
            write_tables: kernel(c"write_tables")?,
            end_frame: kernel(c"end_frame")?,
            sample_lookups: kernel(c"sample_lookups")?,
            read_region: kernel(c"read_region")?,
            _module: module,
            view: Textures {
                seen: feedback.address(),
                count: feedback.address() + SEEN_BYTES as u64,
                reports: ring.0.address + 8 * ReportRing::HEADER as u64,
                report_mask: report_capacity as u32 - 1,
                ..Textures::default()
            },
            ring: Arc::new(ring),
            pool,
            priority: Attribute::Priority(*priority_range(context.cudarc())?.start()).raw(),
            _feedback: feedback,
            tables: None,
            units: 0,
            frame: 0,
        })
    }

    pub fn ring(&self) -> &Arc<ReportRing> {
        &self.ring
    }

    pub fn textures(&self) -> Textures<'_> {
        self.view
    }

    /// The unit at which the cells start.
    pub fn first_cell(&self) -> u32 {
        self.view.record_count * Self::RECORD_UNITS
    }

    /// Replaces the tables with empty ones. `stream` must be behind every launch that reads them.
    pub fn reset(&mut self, stream: &Stream, records: u32, cells: u32) -> Result<()> {
        self.units = 0;
        if let Some(mut old) = self.tables.take() {
            old.move_to(stream.clone());
        }
        let first_cell = records * Self::RECORD_UNITS;
        let address = self
            .tables
            .insert(self.pool.allocate_on(stream.clone(), 16 * (first_cell + cells) as usize)?)
            .address();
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
            unsafe { self.launch(stream, &self.write_tables, units.len() as u32, arguments) }?;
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
        unsafe { self.launch(stream, &self.end_frame, 1, arguments) }
    }

    /// Within a frame. Waits for `stream`.
    pub fn sample(
        &self,
        stream: &Stream,
        id: TextureId,
        lookups: &[Lookup],
    ) -> Result<Vec<Sample>> {
        let raw = lookups.iter().map(|&Lookup { position, layer, detail }| match detail {
            Detail::Level(level) => RawLookup { position, layer, level, ..RawLookup::zeroed() },
            Detail::Gradients(x, y) => {
                RawLookup { position, layer, gradients: [x, y], level: 0.0, has_gradients: 1 }
            }
        });
        let raw: Vec<_> = raw.collect();
        let input = self.pool.allocate_on(stream.clone(), size_of_val(&raw[..]))?;
        input.write(bytemuck::cast_slice(&raw))?;
        let address = input.address();
        // SAFETY: the kernel takes these, and reads one lookup for each sample.
        unsafe {
            self.gather(
                stream,
                &self.sample_lookups,
                &[argument(&id), argument(&address)],
                raw.len(),
            )
        }
    }

    /// Within a frame. Waits for `stream`.
    pub fn read(
        &self,
        stream: &Stream,
        id: TextureId,
        level: u32,
        region: Region,
    ) -> Result<Vec<Sample>> {
        let (start, extent) = (region.start(), region.extent().axes());
        let arguments = [argument(&id), argument(&level), argument(&start), argument(&extent)];
        // SAFETY: the kernel takes these.
        unsafe {
            self.gather(stream, &self.read_region, &arguments, region.extent().texels() as usize)
        }
    }

    /// # Safety
    /// The kernel must take the textures, `arguments`, and then where to write how many samples.
    unsafe fn gather(
        &self,
        stream: &Stream,
        kernel: &Handle<sys::CUfunc_st>,
        arguments: &[*mut c_void],
        len: usize,
    ) -> Result<Vec<Sample>> {
        let count = u32::try_from(len).map_err(crate::Error::other)?;
        let mut raw = vec![RawSample::zeroed(); len];
        let output = self.pool.allocate_on(stream.clone(), size_of_val(&raw[..]))?;
        let address = output.address();
        let mut all =
            [&[argument(&self.view)], arguments, &[argument(&address), argument(&count)]].concat();
        // SAFETY: as the caller promises; the output has room for `count` samples.
        unsafe { self.launch(stream, kernel, count, &mut all) }?;
        output.read(bytemuck::cast_slice_mut(&mut raw))?;
        Ok(raw.iter().map(|raw| Sample { color: raw.color, exact: raw.exact != 0 }).collect())
    }

    /// Up to 256 threads run as exactly that many; more are rounded up to whole blocks.
    ///
    /// # Safety
    /// The arguments must be the kernel's, and sound for those threads.
    unsafe fn launch(
        &self,
        stream: &Stream,
        kernel: &Handle<sys::CUfunc_st>,
        threads: u32,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let (grid_dim, block_dim) = ((threads.div_ceil(256), 1, 1), (threads.min(256), 1, 1));
        let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 };
        // SAFETY: as the caller promises.
        unsafe { launch(stream, kernel.0, config, &mut [self.priority], arguments) }
    }
}
