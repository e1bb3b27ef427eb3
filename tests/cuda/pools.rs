//! Memory pools.

use miptail::cuda::{
    Allocation, Location, MemoryPool, PoolProperties, SecurityAttributes, Sharing,
};
use miptail::cudarc::driver::sys;
use miptail::{Config, Cuda, Region, Sampler, Streamer};

use crate::{Gpu, assert_refused, with};

const MIB: usize = 1 << 20;

fn pool(gpu: &Gpu, change: impl FnOnce(&mut PoolProperties)) -> MemoryPool {
    MemoryPool::new(gpu.stream.context(), &with(change)).unwrap()
}

#[test]
fn contradictory_pool_properties_are_refused() {
    let validate = |change: &dyn Fn(&mut PoolProperties)| with(change).validate();
    assert!(validate(&|_| {}).is_ok());
    assert_refused(validate(&|p| p.max_bytes = Some(0)), "maximum size");
    assert_refused(
        validate(&|p| (p.allocation, p.sharing) = (Allocation::Managed, Sharing::PosixDescriptor)),
        "managed",
    );
    // SAFETY: no pool is made with it.
    let win32 = Sharing::Win32(unsafe { SecurityAttributes::from_raw(std::ptr::null_mut()) });
    assert_refused(
        validate(&|p| {
            p.sharing = if cfg!(windows) { Sharing::PosixDescriptor } else { win32.clone() }
        }),
        "Windows",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_pool_keeps_memory_up_to_its_threshold_until_trimmed() {
    let gpu = Gpu::new();
    for (threshold, is_kept) in [(0, false), (u64::MAX, true)] {
        let pool = pool(&gpu, |p| p.release_threshold = threshold);
        let memory = pool.allocate(&gpu.stream, 100 * MIB).unwrap();
        assert_eq!(pool.usage().unwrap().used, 100 << 20);
        drop(memory);
        gpu.stream.synchronize().unwrap();
        let usage = pool.usage().unwrap();
        assert_eq!((usage.used, usage.peak_used, usage.reserved > 0), (0, 100 << 20, is_kept));
        pool.trim(0).unwrap();
        assert!(pool.usage().unwrap().reserved == 0 && usage.peak_reserved >= 100 << 20);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_pool_stops_at_its_maximum_size() {
    let gpu = Gpu::new();
    let pool = pool(&gpu, |p| p.max_bytes = Some(64 << 20));
    let _first = pool.allocate(&gpu.stream, 48 * MIB).unwrap();
    assert_refused(pool.allocate(&gpu.stream, 48 * MIB), "OUT_OF_MEMORY");
}

#[test]
#[ignore = "needs a GPU"]
fn host_and_managed_pools_give_memory_that_the_host_can_read() {
    let gpu = Gpu::new();
    for pool in [
        pool(&gpu, |p| p.location = Location::HostNuma(0)),
        pool(&gpu, |p| p.allocation = Allocation::Managed),
    ] {
        let memory = pool.allocate(&gpu.stream, 16).unwrap();
        memory.write(&[7; 16]).unwrap();
        // SAFETY: both kinds are mapped on the host at the same address, and the stream is idle.
        assert_eq!(unsafe { (memory.address() as *const [u8; 16]).read() }, [7; 16]);
        assert_refused(memory.write(&[0; 17]), "do not fit");
    }
}

/// Runs itself again as the second process, with the pool's descriptor as standard input.
#[cfg(unix)]
#[test]
#[ignore = "needs a GPU"]
fn a_second_process_reads_an_exported_allocation() {
    use std::os::fd::AsFd;
    const TOKEN: &str = "MIPTAIL_TEST_TOKEN";
    let gpu = Gpu::new();
    if let Some(path) = std::env::var_os(TOKEN) {
        let pool = MemoryPool::import(gpu.stream.context(), std::io::stdin().as_fd()).unwrap();
        let exported = bytemuck::pod_read_unaligned(&std::fs::read(path).unwrap());
        // SAFETY: the first process wrote the token, and keeps the memory until this one has ended.
        let memory = unsafe { pool.import_memory(&gpu.stream, &exported) }.unwrap();
        return memory
            .write(bytemuck::bytes_of(&crate::read::<u32>(&memory).map(|word| word * 10)))
            .unwrap();
    }
    assert!(pool(&gpu, |_| {}).export().is_err());
    let pool = pool(&gpu, |p| p.sharing = Sharing::PosixDescriptor);
    let (memory, token) =
        (pool.allocate(&gpu.stream, 16).unwrap(), tempfile::NamedTempFile::new().unwrap());
    memory.write(bytemuck::bytes_of(&[1u32, 2, 3, 4])).unwrap();
    let descriptor = pool.export().unwrap();
    std::fs::write(&token, bytemuck::bytes_of(&memory.export().unwrap())).unwrap();
    let mut second = std::process::Command::new(std::env::current_exe().unwrap());
    let output = second
        .args(["--ignored", "a_second_process"])
        .env(TOKEN, token.path())
        .stdin(descriptor)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert_eq!(crate::read::<u32>(&memory), [10, 20, 30, 40]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_streamer_never_touches_the_default_pool() {
    let gpu = Gpu::new();
    let mut streamer =
        Streamer::new(Cuda::sparse(&gpu.stream).unwrap(), Config::default()).unwrap();
    let id = streamer.add(miptail::terrain(1024), Sampler::point()).unwrap();
    streamer.read(id, 0, Region::new(0, 0, 300, 300)).unwrap();
    let (mut pool, mut peak) = (std::ptr::null_mut(), 1u64);
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
    // SAFETY: each call writes one value of the type given.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&mut pool, gpu.stream.context().cu_device())
            .result()
            .unwrap();
        sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut peak).cast()).result().unwrap();
    }
    assert_eq!(peak, 0);
}
