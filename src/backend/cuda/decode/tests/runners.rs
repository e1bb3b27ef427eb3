//! Running a kernel on one batch, with one slot of exactly the size that the batch asks for.

use std::sync::atomic::Ordering::Relaxed;

use super::super::launch::Launch;
use super::super::{JPEG_PTX, LOSSLESS_PTX, THREADS};
use crate::backend::cuda::kernel::{Kernel, argument};
use crate::backend::cuda::pinned::{PinnedMemory, PinnedSlice, SharedWords};
use crate::codec::batch::Batch;
use crate::cuda::{Context, PoolMemory, Stream};
use crate::texture::STAGING_BYTES;

pub(super) trait Runner {
    /// The first `len` bytes of linear memory, unless the kernel refuses the batch.
    fn decode(&mut self, packed: &[u8], batch: Batch, len: usize) -> Option<Vec<u8>>;
}

pub(super) struct Device {
    stream: Stream,
    kernels: [Kernel; 2],
    staging: PinnedSlice,
    staging_address: u64,
    refusal: SharedWords,
}

impl Device {
    pub fn new() -> Self {
        let context = Context::new(&crate::cuda::open(0).unwrap()).unwrap();
        let load = |ptx, name| Kernel::load(&context, ptx, [name]).map(|[kernel]| kernel).unwrap();
        let (mut slices, memory) =
            PinnedMemory::new(&context, STAGING_BYTES, false).unwrap().split(STAGING_BYTES);
        Self {
            stream: Stream::new(&context).unwrap(),
            kernels: [load(LOSSLESS_PTX, c"decode_lossless"), load(JPEG_PTX, c"decode_jpeg")],
            staging_address: memory.device_address(&slices[0]).unwrap(),
            staging: slices.remove(0),
            refusal: SharedWords::new(&context, 1).unwrap(),
        }
    }
}

impl Runner for Device {
    fn decode(&mut self, packed: &[u8], batch: Batch, len: usize) -> Option<Vec<u8>> {
        // The slot ends an allocation of its own, so that compute-sanitizer sees any step past it.
        let slot = len.next_multiple_of(512)..len.next_multiple_of(512) + batch.scratch_bytes;
        let scratch = PoolMemory::unpooled(self.stream.clone(), slot.end).unwrap();
        self.staging[..packed.len()].copy_from_slice(packed);
        self.refusal[0].store(0, Relaxed);
        let mut launch = Launch::default();
        launch.add(batch, self.staging_address, 0, scratch.address(), &[]);
        let (arguments, _) = launch.take(scratch.address(), slot, self.refusal.address, 1).unwrap();
        let kernel = &self.kernels[usize::from(batch.is_jpeg)];
        // SAFETY: as in `Decoder::submit`, and reading waits for the kernel.
        unsafe { kernel.launch(&self.stream, THREADS, &mut [argument(&arguments)]) }.unwrap();
        let mut texels = vec![0; len];
        scratch.read(&mut texels).unwrap();
        (self.refusal[0].load(Relaxed) == 0).then_some(texels)
    }
}

#[cfg(target_os = "linux")]
pub(super) struct Emulator([libloading::Library; 2]);

#[cfg(target_os = "linux")]
impl Emulator {
    /// Each has libraries of its own, since a kernel's shared memory is static.
    pub fn new() -> Self {
        let (folder, cuda) = (
            tempfile::tempdir().unwrap(),
            concat!(env!("CARGO_MANIFEST_DIR"), "/src/backend/cuda"),
        );
        Self(["lossless", "jpeg"].map(|name| {
            let library = folder.path().join(name);
            let mut compiler = std::process::Command::new("c++");
            compiler.args(["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-w"]);
            compiler.args(["-fsanitize=alignment,bounds,shift-exponent", "-fno-sanitize-recover"]);
            compiler
                .arg(format!("-DKERNEL_FILE=\"{cuda}/kernels/{name}.cu\""))
                .arg(format!("-DKERNEL=decode_{name}"));
            compiler.arg(format!("{cuda}/decode/tests/emulator.cpp")).arg("-o").arg(&library);
            assert!(compiler.status().unwrap().success());
            // SAFETY: it has just been built, and runs nothing when it is loaded.
            unsafe { libloading::Library::new(&library) }.unwrap()
        }))
    }
}

#[cfg(target_os = "linux")]
impl Runner for Emulator {
    fn decode(&mut self, packed: &[u8], batch: Batch, len: usize) -> Option<Vec<u8>> {
        const GUARD: u128 = u128::MAX / 3;
        let slot = len.next_multiple_of(512)..len.next_multiple_of(512) + batch.scratch_bytes;
        let (mut scratch, mut refusal) = (vec![GUARD; slot.end / 16 + 4096], 0_u64);
        let staging: Vec<u128> = bytemuck::pod_collect_to_vec(packed);
        let mut launch = Launch::default();
        let addresses = [scratch.as_mut_ptr() as u64, &raw mut refusal as u64];
        launch.add(batch, staging.as_ptr() as u64, 0, addresses[0], &[]);
        let (arguments, _) = launch.take(addresses[0], slot.clone(), addresses[1], 1).unwrap();
        // SAFETY: that is the function's type, and the buffers that the argument names outlive the call.
        unsafe {
            let library = &self.0[usize::from(batch.is_jpeg)];
            library.get::<unsafe extern "C" fn(*mut std::ffi::c_void, u32)>("emulate").unwrap()(
                argument(&arguments),
                1,
            );
        }
        assert!(
            scratch[slot.end / 16..].iter().all(|&unit| unit == GUARD),
            "a write overran the slot"
        );
        (refusal == 0).then(|| bytemuck::cast_slice(&scratch)[..len].to_vec())
    }
}
