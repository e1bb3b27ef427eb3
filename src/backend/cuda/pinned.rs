//! Pinned memory on the host.

use std::ops::{Deref, DerefMut, Range};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cudarc::driver::sys;

use crate::Result;
use crate::cuda::context::{Context, Handle, driver};

/// Zeroed host memory that the device can copy from at the link's rate, and address directly.
pub(super) struct PinnedMemory {
    context: Context,
    start: Handle<u8>,
    len: usize,
    /// Where kernels find it.
    address: sys::CUdeviceptr,
}

/// Exclusive use of a part of some pinned memory.
pub(super) struct PinnedSlice {
    memory: Arc<PinnedMemory>,
    range: Range<usize>,
}

/// Pinned words that kernels write while the host reads.
pub(super) struct SharedWords {
    memory: PinnedMemory,
    pub address: sys::CUdeviceptr,
}

impl PinnedMemory {
    pub fn new(context: &Context, len: usize, is_write_combined: bool) -> Result<Self> {
        let mut start = null_mut();
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP
            | if is_write_combined { sys::CU_MEMHOSTALLOC_WRITECOMBINED } else { 0 };
        // SAFETY: writes one pointer, to `len` bytes that are then initialised.
        unsafe {
            driver!(context, cuMemHostAlloc(&mut start, len, flags))?;
            start.cast::<u8>().write_bytes(0, len);
        }
        let mut memory =
            Self { context: context.clone(), start: Handle(start.cast()), len, address: 0 };
        // SAFETY: the memory was allocated as mapped; this writes one address.
        unsafe { driver!(context, cuMemHostGetDevicePointer_v2(&mut memory.address, start, 0)) }?;
        Ok(memory)
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn size(&self) -> usize {
        self.len
    }

    /// Where it starts for the host, and for kernels.
    pub fn addresses(&self) -> [u64; 2] {
        [self.start.0.expose_provenance() as u64, self.address]
    }

    /// Where kernels find these bytes, if they are part of this memory.
    pub(super) fn device_address(&self, bytes: &[u8]) -> Option<sys::CUdeviceptr> {
        let offset = bytes.as_ptr().addr().checked_sub(self.start.0.addr())?;
        (offset + bytes.len() <= self.len).then(|| self.address + offset as u64)
    }

    /// Slices of `size` bytes, and the memory itself, through which no byte can be reached.
    pub fn split(self, size: usize) -> (Vec<PinnedSlice>, Arc<Self>) {
        let memory = Arc::new(self);
        let slice = |i| PinnedSlice { memory: memory.clone(), range: i * size..(i + 1) * size };
        ((0..memory.len / size).map(slice).collect(), memory)
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and whatever copies from it or writes to it owns a share.
        let _ = unsafe { driver!(self.context, cuMemFreeHost(self.start.0.cast())) };
    }
}

impl Deref for PinnedSlice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `split` gave this initialised range to this slice alone.
        unsafe {
            std::slice::from_raw_parts(self.memory.start.0.add(self.range.start), self.range.len())
        }
    }
}

impl DerefMut for PinnedSlice {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.start.0.add(self.range.start),
                self.range.len(),
            )
        }
    }
}

impl SharedWords {
    pub fn new(context: &Context, words: usize) -> Result<Self> {
        let memory = PinnedMemory::new(context, 8 * words, false)?;
        Ok(Self { address: memory.address, memory })
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the memory is page-aligned and initialised, and is only ever written in whole words.
        unsafe { std::slice::from_raw_parts(self.memory.start.0.cast(), self.memory.len / 8) }
    }
}
