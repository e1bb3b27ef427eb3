//! The two backends on CUDA. They share frames, tables and feedback, and differ in where pages live.
//!
//! | part | job |
//! |---|---|
//! | `front`, `tables`, `reports`, `lookups` | Frames, for both |
//! | `sparse` | Pages mapped into sparse arrays |
//! | `atlas`, `layers`, `fill` | Pages as the layers of dense arrays |
//! | `checks` | What this device really does |
//! | `allocator`, `kernel`, `pinned`, `transfers` | Memory, launches and copies |

#![allow(unsafe_code)]

mod allocator;
mod atlas;
mod checks;
mod decode;
mod fill;
mod front;
mod kernel;
mod layers;
mod lookups;
mod pinned;
mod reports;
mod sparse;
mod tables;
mod transfers;

pub use decode::DeviceReader;

use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUresult;

use allocator::Allocator;
use atlas::Atlas;
use decode::Decoder;
pub(crate) use front::CudaFront;
use pinned::PinnedMemory;
use reports::{LastFrame, Reports};
use sparse::Sparse;
use tables::{ReportRing, SamplingPath, Tables};

use super::record::{self, BackendWords};
use super::{
    Backend, Binding, Capabilities, CommitError, Connect, Connection, Costs, Placement, Record,
    Setup, Store,
};
use crate::cuda::{Context, Event, HostStream, Stream};
use crate::texture::{Hints, MemoryPolicy, PAGE_BYTES, STAGING_BYTES, TextureDesc};
use crate::{Error, Result};

/// A backend on a CUDA device, in the host application's own context.
#[derive(Clone, Debug)]
pub struct Cuda {
    stream: Stream,
    has_pools: bool,
    scheme: Scheme,
}

/// Where pages live.
#[derive(Clone, Copy, Debug)]
enum Scheme {
    Sparse(Sparse),
    Atlas(Atlas),
}

/// What the shared front needs from a scheme.
trait Paging: Send + Sync {
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<Placement>;

    /// The words of a texture's record through which kernels reach its pages.
    fn record_words(&self, record: &Record) -> BackendWords;

    /// The texture object for a whole texture, if the texture has an array.
    fn texture_object(&self, binding: Option<&Binding>) -> Result<Option<u64>>;
}

/// What a scheme's store is built from.
struct StoreParts {
    staging: Arc<PinnedMemory>,
    allocator: Allocator,
    reports: Reports,
    decoder: Decoder,
}

type Halves = (Box<dyn Paging>, Box<dyn Store>);

impl Cuda {
    /// Maps pages into CUDA sparse arrays, which the hardware filters like any other texture.
    ///
    /// `stream` gives the context, and runs [`Streamer::sample`](crate::Streamer::sample) and
    /// [`Streamer::read`](crate::Streamer::read). Frames can be on any stream of that context.
    /// The first call for a device runs a short check on it.
    pub fn sparse(stream: impl Into<HostStream>) -> Result<Self> {
        Self::new(stream.into(), |context, has_pools| {
            Sparse::new(context, has_pools).map(Scheme::Sparse)
        })
    }

    /// Keeps pages in dense arrays, behind a table. It streams several times as fast as
    /// [`sparse`](Self::sparse), has no limit of size, and needs no virtual memory management. But it
    /// lends no plain texture objects, and filters between pages and levels in
    /// software. `stream` is as for `sparse`.
    pub fn atlas(stream: impl Into<HostStream>) -> Result<Self> {
        Self::new(stream.into(), |context, _| Atlas::new(context).map(Scheme::Atlas))
    }

    fn new(
        stream: HostStream,
        scheme: impl FnOnce(&Context, bool) -> Result<Scheme>,
    ) -> Result<Self> {
        let context = stream.context()?;
        context.require(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, "mapped host memory")?;
        if context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? < 7 {
            return Err(Error::Unsupported("this device's compute capability is below 7.0".into()));
        }
        let has_pools = Allocator::is_pool_supported(&context)?;
        let stream = Stream::of_host(&context, stream)?;
        Ok(Self { scheme: scheme(&context, has_pools)?, has_pools, stream })
    }

    /// The same backend as it would be on a device that has no memory pools, and fails its check.
    #[cfg(test)]
    pub(crate) fn on_the_safe_path(self) -> Self {
        let scheme = match self.scheme {
            Scheme::Sparse(_) => Scheme::Sparse(Sparse { level_margin: 1.0 }),
            Scheme::Atlas(_) => Scheme::Atlas(Atlas::PagesByFormat),
        };
        Self { scheme, has_pools: false, ..self }
    }
}

impl Backend for Cuda {}

impl Connect for Cuda {
    type Front = CudaFront;

    fn capabilities(&self, hints: Hints) -> Result<Capabilities> {
        let tables = Costs {
            fixed: Tables::FIXED_BYTES,
            per_cell: 16,
            per_record: 16 * u64::from(record::UNITS),
            slab_blocks: 1,
            few_slabs: None,
        };
        match self.scheme {
            Scheme::Sparse(sparse) => sparse.capabilities(tables, hints),
            Scheme::Atlas(atlas) => atlas.capabilities(&self.stream.context, tables, hints),
        }
    }

    fn connect(self, setup: Setup) -> Result<Connection<CudaFront>> {
        let context = &self.stream.context;
        // Room for every tile that fits to report and for many misses, in up to an eighth of staging.
        let wanted = (8 * setup.device_budget / PAGE_BYTES as u64).max(1 << 18).next_power_of_two();
        let report_capacity = wanted.min(1 << (setup.staging_budget / 64).ilog2()) as usize;
        let buffers =
            (setup.staging_budget - ReportRing::bytes(report_capacity)) as usize / STAGING_BYTES;
        // Some of what is decoded for sparse arrays comes back through pinned memory.
        let has_host_area = setup.decodes && matches!(self.scheme, Scheme::Sparse(_));
        let host_area = if has_host_area { buffers.div_ceil(4) } else { 0 };
        let buffers = buffers - host_area;
        let host_area = has_host_area
            .then(|| PinnedMemory::new(context, host_area * STAGING_BYTES, false))
            .transpose()?;
        let is_write_combined = MemoryPolicy::new(setup.hints).is_write_combined;
        let (buffers, staging) =
            PinnedMemory::new(context, buffers * STAGING_BYTES, is_write_combined)?
                .split(STAGING_BYTES);

        let allocator = Allocator::new(context, self.has_pools)?;
        let sampling = match self.scheme {
            Scheme::Sparse(Sparse { level_margin }) => SamplingPath::Sparse { level_margin },
            Scheme::Atlas(_) => SamplingPath::Atlas,
        };
        let tables =
            Tables::new(&Stream::new(context)?, allocator.clone(), report_capacity, sampling)?;
        let last_frame = Arc::new(LastFrame { event: Event::new(context)?, number: 0.into() });
        let reports = Reports::new(tables.ring().clone(), last_frame.clone());
        let decoder = Decoder::new(staging.clone(), allocator.clone(), host_area, setup.decodes)?;
        let parts = StoreParts { staging, allocator, reports, decoder };
        let (paging, store) = match self.scheme {
            Scheme::Sparse(sparse) => sparse.connect(parts),
            Scheme::Atlas(atlas) => atlas.connect(parts),
        }?;
        Ok(Connection {
            front: CudaFront::new(self.stream, tables, paging, last_frame)?,
            store,
            staging: buffers.into_iter().map(|buffer| Box::new(buffer) as _).collect(),
            on_wait: None,
        })
    }
}

fn is_out_of_memory(error: &Error) -> bool {
    const CODE: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
    matches!(error, Error::Driver { code: CODE, .. })
}

/// Tells the engine whether it can go on without the slab that could not be made.
fn commit_error(error: Error) -> CommitError {
    if is_out_of_memory(&error) {
        CommitError::OutOfMemory(error)
    } else {
        CommitError::Fatal(error)
    }
}
