//! Filling the atlas's pages: the launches of `kernels/fill.cu`, each for many pages.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::allocator::Allocator;
use super::kernel::{Kernel, argument};
use super::layers::Layers;
use super::pinned::PinnedMemory;
use super::transfers::Transfers;
use crate::Result;
use crate::backend::Staged;
use crate::cuda::PoolMemory;
use crate::cuda::context::driver;
use crate::error::require;
use crate::texture::Region;

const PTX: &str = concat!(include_str!("kernels/fill.ptx"), "\0");
const COPIES_PER_LAUNCH: usize = 160;
/// Enough to keep the link full, and few enough to leave the device to the host's kernels.
const MAX_BLOCKS: u32 = 64;

/// Texels in a staging buffer, and where they go.
pub(super) struct PageCopy<'a> {
    /// Of the first texel or block, in bytes.
    pub offset: usize,
    pub pitch: usize,
    pub layers: &'a Layers,
    /// Its `z` is the layer.
    pub to: Region,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawCopy {
    from: u64,
    surface: u32,
    pitch: u16,
    top: u16,
    layer: u16,
    /// In bytes, like `width`.
    left: u16,
    width: u16,
    height: u16,
}

/// Its owner must wait for the transfers' stream before dropping this, or any `Layers` that it wrote.
pub(super) struct PageWriter {
    kernel: Kernel,
    staging: Arc<PinnedMemory>,
    allocator: Allocator,
    /// Device memory for buffers that the kernel is not to read in place, or cannot.
    bounce: Option<PoolMemory>,
    pending: Vec<RawCopy>,
}

impl PageWriter {
    pub const BOUNCE_BYTES: usize = 1 << 20;

    pub fn new(staging: Arc<PinnedMemory>, allocator: Allocator) -> Result<Self> {
        let [kernel] = Kernel::load(staging.context(), PTX, [c"fill_pages"])?;
        Ok(Self { kernel, staging, allocator, bounce: None, pending: Vec::new() })
    }

    /// Queues copies out of the first `len` bytes of a buffer. They have started after `submit`.
    pub fn write<'a>(
        &mut self,
        transfers: &mut Transfers,
        buffer: &Staged,
        len: usize,
        in_place: bool,
        copies: impl Iterator<Item = PageCopy<'a>>,
    ) -> Result<()> {
        let bytes = (**buffer)
            .as_ref()
            .get(..len)
            .filter(|_| len <= Self::BOUNCE_BYTES)
            .unwrap_or_default();
        transfers.keep(buffer);
        let start = match self.staging.device_address(bytes).filter(|_| in_place) {
            Some(start) => start,
            None => self.copy_to_device(transfers, bytes)?,
        };
        for PageCopy { offset, pitch, layers, to } in copies {
            let (format, is_inside) = (layers.desc.format, to.is_within(layers.desc.extent));
            let (size, to) = (format.unit_bytes(), format.in_units(to));
            let (left, width) = (to.x as usize * size, to.width as usize * size);
            require!(
                is_inside
                    && pitch <= u16::MAX.into()
                    && offset + (to.height as usize - 1) * pitch + width <= bytes.len(),
                "a copy overruns its buffer or its page"
            );
            if self.pending.len() == COPIES_PER_LAUNCH {
                self.submit(transfers)?;
            }
            self.pending.push(RawCopy {
                from: start + offset as u64,
                surface: u32::try_from(layers.surface).map_err(crate::Error::other)?,
                pitch: pitch as u16,
                top: to.y as u16,
                layer: to.z as u16,
                left: left as u16,
                width: width as u16,
                height: to.height as u16,
            });
        }
        Ok(())
    }

    fn copy_to_device(&mut self, transfers: &Transfers, bytes: &[u8]) -> Result<u64> {
        // What is pending may be about to read the last buffer from here.
        self.submit(transfers)?;
        let stream = transfers.stream();
        let address = match &self.bounce {
            Some(bounce) => bounce.address(),
            None => {
                self.bounce.insert(self.allocator.allocate(stream, Self::BOUNCE_BYTES)?).address()
            }
        };
        // SAFETY: the bytes fit, and the transfers keep them until the copy is done.
        unsafe {
            driver!(
                stream.context,
                cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), stream.raw())
            )
        }?;
        Ok(address)
    }

    pub fn submit(&mut self, transfers: &Transfers) -> Result<()> {
        let (count, mut copies) =
            (self.pending.len() as u32, [RawCopy::zeroed(); COPIES_PER_LAUNCH]);
        if count == 0 {
            return Ok(());
        }
        copies.iter_mut().zip(self.pending.drain(..)).for_each(|(slot, copy)| *slot = copy);
        let threads = 256 * (4 * count).min(MAX_BLOCKS);
        // SAFETY: the arguments are the kernel's, and `write` checked both sides of each copy.
        unsafe {
            self.kernel.launch(
                transfers.stream(),
                threads,
                &mut [argument(&copies), argument(&count)],
            )
        }
    }
}
