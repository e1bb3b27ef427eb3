//! Device memory for the backend's own tables and scratch buffers.

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;

use crate::Result;
use crate::cuda::{Context, MemoryPool, PoolMemory, PoolProperties, Stream};

#[derive(Clone)]
pub(super) enum Allocator {
    /// A pool of the backend's own, so that the host's default pool is never touched.
    Pool(MemoryPool),
    /// Plain allocations, whose release waits for their stream.
    Plain,
}

impl Allocator {
    pub fn is_pool_supported(context: &Context) -> Result<bool> {
        Ok(context.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0)
    }

    pub fn new(context: &Context, has_pools: bool) -> Result<Self> {
        if !has_pools {
            return Ok(Self::Plain);
        }
        MemoryPool::in_context(context.clone(), &PoolProperties::default()).map(Self::Pool)
    }

    /// Allocates zeroed memory, for work in `stream`.
    pub fn allocate(&self, stream: &Stream, len: usize) -> Result<PoolMemory> {
        match self {
            Self::Pool(pool) => pool.allocate_on(stream.clone(), len),
            Self::Plain => PoolMemory::unpooled(stream.clone(), len),
        }
    }
}
