//! Decoding stored tiles on the device: the launches of `kernels/jpeg.cu` and `kernels/lossless.cu`.
//!
//! Kernels read batches straight from pinned memory. They write either to the atlas's pages, or to linear
//! memory from which sparse arrays are filled by copies.

mod launch;
mod regions;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;

use launch::Launch;
pub(super) use launch::Layer;
pub use regions::DeviceReader;

use super::allocator::Allocator;
use super::is_out_of_memory;
use super::kernel::{Kernel, argument};
use super::pinned::{PinnedMemory, SharedWords};
use super::transfers::Transfers;
use crate::backend::{Fence, Staged};
use crate::codec::batch::Batch;
use crate::cuda::array::Address;
use crate::cuda::{Context, PoolMemory, Stream};
use crate::texture::{Piece, Tile};
use crate::{Error, Result};

const JPEG_PTX: &str = concat!(include_str!("../kernels/jpeg.ptx"), "\0");
const LOSSLESS_PTX: &str = concat!(include_str!("../kernels/lossless.ptx"), "\0");
const THREADS: u32 = 256;
/// As many blocks of each kernel as a multiprocessor holds.
const BLOCKS_PER_MULTIPROCESSOR: [u32; 2] = [3, 2];
/// Far more than the loads that can be on their way at once.
const STATUS_WORDS: usize = 4096;
const LINEAR_ALIGNMENT: usize = 512;

/// Where a batch's texels go.
#[derive(Clone, Copy)]
pub(super) enum Output<'a> {
    Layers(&'a [Layer]),
    /// To the first half of the scratch memory. The kernels work in what that leaves.
    Device,
    /// To the decoder's area of pinned memory.
    Host,
}

/// The kernel for lossless tiles and the one for JPEG, each with the most blocks that it is launched with.
struct Kernels([(Kernel, u32); 2]);

impl Kernels {
    fn new(context: &Context) -> Result<Self> {
        let [lossless] = Kernel::load(context, LOSSLESS_PTX, [c"decode_lossless"])?;
        let [jpeg] = Kernel::load(context, JPEG_PTX, [c"decode_jpeg"])?;
        let multiprocessors = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let [a, b] = BLOCKS_PER_MULTIPROCESSOR.map(|blocks| blocks * multiprocessors);
        Ok(Self([(lossless, a), (jpeg, b)]))
    }

    /// Starts and empties both launches, which work in the scratch memory from `first_slot` on.
    ///
    /// # Safety
    /// Their batches, and the memory that those are decoded to, must last until the kernels end.
    unsafe fn launch(
        &self,
        launches: &mut [Launch; 2],
        stream: &Stream,
        scratch: &PoolMemory,
        first_slot: usize,
        refusals: &SharedWords,
    ) -> Result<()> {
        for ((kernel, most_blocks), launch) in self.0.iter().zip(launches) {
            let taken = launch.take(
                scratch.address(),
                first_slot..scratch.size(),
                refusals.address,
                *most_blocks,
            );
            let Some((arguments, blocks)) = taken else { continue };
            // SAFETY: the argument is the kernel's. Each block's slot is within the scratch memory, and as
            // large as its batch asked for.
            unsafe { kernel.launch(stream, blocks * THREADS, &mut [argument(&arguments)]) }?;
        }
        Ok(())
    }
}

/// Its owner must wait for the transfers' stream before dropping this.
pub(super) struct Decoder {
    /// Unless decoding is turned off.
    kernels: Option<Kernels>,
    launches: [Launch; 2],
    staging: Arc<PinnedMemory>,
    allocator: Allocator,
    scratch: Option<PoolMemory>,
    host_area: Option<PinnedMemory>,
    /// How much of each of those two the next launches' texels will take.
    device_bytes: usize,
    host_bytes: usize,
    refusals: SharedWords,
    next_status: usize,
    /// The loads whose outcome has not been looked at: the fence that follows each, once there is one,
    /// its word among the refusals, and one of its tiles.
    started: VecDeque<(Option<Fence>, usize, Tile)>,
}

impl Decoder {
    pub fn new(
        staging: Arc<PinnedMemory>,
        allocator: Allocator,
        host_area: Option<PinnedMemory>,
        is_wanted: bool,
    ) -> Result<Self> {
        let context = staging.context();
        Ok(Self {
            kernels: is_wanted.then(|| Kernels::new(context)).transpose()?,
            launches: Default::default(),
            refusals: SharedWords::new(context, STATUS_WORDS)?,
            staging,
            allocator,
            scratch: None,
            host_area,
            device_bytes: 0,
            host_bytes: 0,
            next_status: 0,
            started: VecDeque::new(),
        })
    }

    /// If the device has no memory for it, every load is refused.
    pub fn set_scratch(&mut self, transfers: &Transfers, bytes: u64) -> Result<()> {
        if self.scratch.take().is_some() {
            transfers.stream().synchronize()?;
        }
        if bytes > 0 && self.kernels.is_some() {
            self.scratch = match self.allocator.allocate(transfers.stream(), bytes as usize) {
                Err(error) if is_out_of_memory(&error) => None,
                scratch => Some(scratch?),
            };
        }
        Ok(())
    }

    fn half_of_scratch(&self) -> usize {
        self.scratch.as_ref().map_or(0, |scratch| scratch.size() / 2)
    }

    /// Whether the loads so far must be [submitted](Self::submit) before another can be added.
    pub fn is_full(&self, pieces: &[Piece], output: Output) -> bool {
        let lacks_room = match output {
            Output::Layers(_) => false,
            Output::Device => self.device_bytes + texel_bytes(pieces) > self.half_of_scratch(),
            Output::Host => {
                self.host_bytes + texel_bytes(pieces)
                    > self.host_area.as_ref().map_or(0, PinnedMemory::size)
            }
        };
        lacks_room || self.launches.iter().any(Launch::is_full)
    }

    /// Queues a batch. For linear output, it returns the address at which the pieces will be, from the next
    /// [`submit`](Self::submit) until the one after. It returns `None` if the batch is refused.
    pub fn add(
        &mut self,
        transfers: &mut Transfers,
        (pieces, bytes, batch): (&[Piece], &Staged, Batch),
        output: Output,
    ) -> Option<Address> {
        let status = self.next_status;
        self.next_status = (status + 1) % STATUS_WORDS;
        self.started.push_back((None, status, pieces[0].tile));

        let buffer = (**bytes)
            .as_ref()
            .get(..batch.len)
            .and_then(|bytes| self.staging.device_address(bytes));
        let fits = batch.scratch_bytes <= self.half_of_scratch() && !self.is_full(pieces, output);
        let buffer = buffer.filter(|_| fits);
        self.refusals[status].store(buffer.is_none().into(), Relaxed);
        let (buffer, launch) = (buffer?, &mut self.launches[usize::from(batch.is_jpeg)]);
        transfers.keep(bytes);

        let take = |used: &mut usize| std::mem::replace(used, *used + texel_bytes(pieces)) as u64;
        let (layers, linear, address) = match output {
            Output::Layers(layers) => (layers, 0, None),
            Output::Device => {
                let linear = self.scratch.as_ref()?.address() + take(&mut self.device_bytes);
                (&[][..], linear, Some(Address::Device(linear)))
            }
            Output::Host => {
                let (offset, [on_host, on_device]) =
                    (take(&mut self.host_bytes), self.host_area.as_ref()?.addresses());
                (&[][..], on_device + offset, Some(Address::Host(on_host + offset)))
            }
        };
        launch.add(batch, buffer, status as u32, linear, layers);
        address
    }

    /// Launches the kernels for the batches that have been added.
    pub fn submit(&mut self, transfers: &Transfers) -> Result<()> {
        let Some((kernels, scratch)) = self.kernels.as_ref().zip(self.scratch.as_ref()) else {
            return Ok(());
        };
        self.host_bytes = 0;
        let first_slot = std::mem::take(&mut self.device_bytes);
        // SAFETY: the transfers keep the batches until the next fence has passed.
        unsafe {
            kernels.launch(
                &mut self.launches,
                transfers.stream(),
                scratch,
                first_slot,
                &self.refusals,
            )
        }
    }

    /// Says that a fence follows all that has been submitted.
    pub fn note_fence(&mut self, fence: Fence) {
        let unfenced = self.started.iter_mut().rev().take_while(|load| load.0.is_none());
        unfenced.for_each(|load| load.0 = Some(fence));
    }

    /// The loads before a fence that has passed which could not be decoded.
    pub fn take_refused(&mut self, passed: Fence) -> Vec<(Tile, Error)> {
        let has_ended =
            |load: &mut (Option<Fence>, _, _)| load.0.is_some_and(|fence| fence <= passed);
        let ended = std::iter::from_fn(|| self.started.pop_front_if(has_ended));
        let refused = ended.filter(|&(_, status, _)| self.refusals[status].load(Relaxed) != 0);
        refused
            .map(|(_, _, tile)| (tile, Error::other("the GPU could not decode a tile")))
            .collect()
    }
}

fn texel_bytes(pieces: &[Piece]) -> usize {
    pieces.last().map_or(0, |piece| piece.bytes.end).next_multiple_of(LINEAR_ALIGNMENT)
}
