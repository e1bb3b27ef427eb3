//! Start-up checks of hardware behaviour that NVIDIA does not document, and that a backend relies on.
//!
//! Each runs once for a device in a process. A device that fails one gets a slower path that is safe.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;
use parking_lot::Mutex;

use super::allocator::Allocator;
use super::kernel::{Kernel, argument};
use super::layers::{Direction, Layers};
use crate::cuda::{Array, Context, Sampling, Stream, TextureObject, TileMemory};
use crate::texture::{
    BLOCK_BYTES, BLOCK_PAGES, Channels, Encoding, Format, PAGE_BYTES, Sampler, TextureDesc,
};
use crate::{Error, Result};

const PTX: &str = concat!(include_str!("kernels/checks.ptx"), "\0");
/// The margin for hardware whose level of detail is as close to the header's as an H100's is.
pub(super) const USUAL_LEVEL_MARGIN: f32 = 0.25;
/// The check only samples the gradients, so other hardware gets this much on top of what was seen.
const LEVEL_MARGIN_SLACK: f32 = 0.1;
const GRADIENTS_TRIED: u32 = 1 << 16;

/// What one check has found on each device.
struct Findings<T>(Mutex<BTreeMap<CUdevice, T>>);

impl<T: Copy> Findings<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get_or_check(&self, context: &Context, check: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut findings = self.0.lock();
        if let Some(&found) = findings.get(&context.device()) {
            return Ok(found);
        }
        Ok(*findings.entry(context.device()).or_insert(check()?))
    }
}

/// Fails unless the device can allocate tile memory in the blocks that the pool counts.
pub(super) fn require_tile_memory(context: &Context) -> Result<()> {
    context.require(
        CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
        "virtual memory management",
    )?;
    match TileMemory::granularity(context)? {
        bytes if BLOCK_BYTES.is_multiple_of(bytes) => Ok(()),
        bytes => Err(Error::Unsupported(format!(
            "this device allocates tile memory in units of {bytes} bytes, which do not divide 2 MiB"
        ))),
    }
}

/// Whether arrays of all formats can lie over one slab, with the same layer of each in the same page.
pub(super) fn formats_can_share_pages(context: &Context) -> Result<bool> {
    static FINDINGS: Findings<bool> = Findings::new();
    FINDINGS.get_or_check(context, || match layers_coincide(context) {
        // That says nothing about the device, so it must not be remembered.
        Err(error) if super::is_out_of_memory(&error) => Err(error),
        Err(error) => {
            tracing::info!(%error, "the atlas keeps a pool of pages for each format");
            Ok(false)
        }
        found => found,
    })
}

/// Fills each page with its own number through one format, and reads it through every size of texel.
/// A page of one repeated byte reads the same however its texels are swizzled.
fn layers_coincide(context: &Context) -> Result<bool> {
    require_tile_memory(context)?;
    context.require(
        CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
        "arrays with deferred mapping",
    )?;
    let stream = Stream::new(context)?;
    let memory = Arc::new(TileMemory::in_context(context.clone(), BLOCK_BYTES)?);
    let array = |channels, encoding| {
        Layers::new(&stream, Some(&memory), Format::new(channels, encoding), BLOCK_PAGES)
    };
    let mut written = vec![0; BLOCK_BYTES as usize];
    for (page, bytes) in (1..).zip(written.chunks_mut(PAGE_BYTES)) {
        bytes.fill(page);
    }
    let first = array(Channels::Rgba, Encoding::Unorm8)?;
    first.copy(&stream, &mut written, Direction::ToArray)?;
    let mut read = vec![0; written.len()];
    for (channels, encoding) in [
        (Channels::Grey, Encoding::Unorm8),
        (Channels::Grey, Encoding::Unorm16),
        (Channels::Rgba, Encoding::F16),
        (Channels::Rgba, Encoding::F32),
    ] {
        read.fill(0);
        array(channels, encoding)?.copy(&stream, &mut read, Direction::ToHost)?;
        if read != written {
            return Ok(false);
        }
    }
    Ok(true)
}

/// How many levels either side of its own estimate the sparse sampler must find resident.
pub(super) fn level_margin(context: &Context, has_pools: bool) -> Result<f32> {
    static FINDINGS: Findings<f32> = Findings::new();
    margin_for(FINDINGS.get_or_check(context, || worst_level_error(context, has_pools))?)
}

fn margin_for(worst_error: f32) -> Result<f32> {
    if worst_error <= USUAL_LEVEL_MARGIN {
        Ok(USUAL_LEVEL_MARGIN)
    } else if worst_error + LEVEL_MARGIN_SLACK <= 1.0 {
        Ok(worst_error + LEVEL_MARGIN_SLACK)
    } else {
        Err(Error::Unsupported(format!(
            "this device's choice of mip level is up to {worst_error:.2} levels from the expected \
             one, so sparse arrays cannot be sampled safely: use the atlas backend"
        )))
    }
}

/// Samples, by random gradients, a texture whose every texel is its level's number, and returns the
/// largest difference between the result and the header's estimate of the level.
pub(super) fn worst_level_error(context: &Context, has_pools: bool) -> Result<f32> {
    let stream = Stream::new(context)?;
    let desc = TextureDesc::new(256, 256, Format::new(Channels::Grey, Encoding::F32));
    let array = Arc::new(Array::dense_in_context(context, desc)?);
    for level in 0..desc.levels() {
        let extent = desc.level_extent(level);
        let texels = vec![level as f32; extent.texels() as usize];
        array.write_on(&stream, level, extent.into(), bytemuck::cast_slice(&texels))?;
    }
    let [kernel] = Kernel::load(context, PTX, [c"worst_level_error"])?;
    let result = Allocator::new(context, has_pools)?.allocate(&stream, size_of::<f32>())?;
    let (address, side) = (result.address(), desc.extent.width as f32);
    for anisotropy_log2 in 0..=4_u32 {
        let sampler = Sampler { anisotropy: 1 << anisotropy_log2, ..Sampler::trilinear() };
        let texture = TextureObject::new(array.clone(), &Sampling::like(&sampler, desc.format))?;
        let handle = texture.handle();
        let arguments = &mut [
            argument(&handle),
            argument(&side),
            argument(&anisotropy_log2),
            argument(&address),
        ];
        // SAFETY: the arguments are the kernel's, and it writes only the one word of the result.
        unsafe { kernel.launch(&stream, GRADIENTS_TRIED, arguments) }?;
        stream.synchronize()?;
    }
    let mut worst = [0; 4];
    result.read(&mut worst).map(|()| f32::from_le_bytes(worst))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_margin_widens_with_the_hardwares_error_until_sparse_is_refused() {
        assert_eq!(margin_for(0.23).unwrap(), 0.25);
        assert_eq!(margin_for(0.5).unwrap(), 0.6);
        for error in [0.95, f32::NAN] {
            assert!(margin_for(error).unwrap_err().to_string().contains("use the atlas"));
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn this_device_passes_both_checks() {
        let context = Context::new(&crate::cuda::open(0).unwrap()).unwrap();
        let worst = worst_level_error(&context, true).unwrap();
        // No hardware agrees exactly, so 0 would mean that nothing was measured.
        assert!((0.05..=USUAL_LEVEL_MARGIN).contains(&worst), "{worst}");
        assert!(layers_coincide(&context).unwrap());
    }
}
