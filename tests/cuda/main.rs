//! The `cuda` module on its own. Validation runs anywhere; effects need compute capability 9.0.

mod launches;
mod pools;
mod regions;
mod textures;

use std::sync::Arc;

use miptail::cuda::{MemoryPool, PoolMemory};
use miptail::cudarc::driver::{CudaFunction, CudaModule, CudaStream, LaunchConfig};
use miptail::cudarc::nvrtc::Ptx;

const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

struct Gpu {
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
}

impl Gpu {
    fn new() -> Self {
        let context = miptail::cuda::open(0).unwrap();
        let module = context.load_module(Ptx::from_src(include_str!("kernels_sm90.ptx"))).unwrap();
        Self { stream: context.new_stream().unwrap(), module }
    }

    fn kernel(&self, name: &str) -> CudaFunction {
        self.module.load_function(name).unwrap()
    }

    /// Four zeroed words, and their address.
    fn words(&self) -> (PoolMemory, u64) {
        let pool = MemoryPool::new(self.stream.context(), &Default::default()).unwrap();
        let memory = pool.allocate(&self.stream, 16).unwrap();
        self.stream.synchronize().unwrap();
        let address = memory.address();
        (memory, address)
    }
}

fn read<T: bytemuck::Pod>(memory: &PoolMemory) -> [T; 4] {
    let mut words = [T::zeroed(); 4];
    memory.read(bytemuck::cast_slice_mut(&mut words)).unwrap();
    words
}

/// A default value, changed.
fn with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: miptail::Result<T>, mention: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(mention), "{error}");
}
