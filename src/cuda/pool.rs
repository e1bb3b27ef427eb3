//! Stream-ordered memory pools, apart from the device's default one.

use std::ffi::c_void;
use std::ptr::{from_mut, from_ref, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUmemPool_attribute::*};
use cudarc::driver::{CudaContext, CudaStream};

use super::context::{Context, Handle, driver};
use super::stream::Stream;
use crate::error::require;
use crate::{Error, Result};

/// What kind of memory a pool hands out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Allocation {
    /// Memory that stays where it is put.
    #[default]
    Pinned,
    /// Memory that migrates between host and device. Needs a driver for CUDA 13.0.
    Managed,
}

/// Where a pool's memory is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// On the context's device.
    #[default]
    Device,
    /// On this NUMA node of the host, and open to the device. Needs a driver for CUDA 12.2.
    HostNuma(u16),
}

/// How a pool can be shared with other processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharing {
    /// It cannot.
    #[default]
    None,
    /// By a file descriptor.
    PosixDescriptor,
    /// By a Windows handle, which these attributes guard.
    Win32(SecurityAttributes),
}

/// The address of a Windows `SECURITY_ATTRIBUTES`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecurityAttributes(usize);

impl SecurityAttributes {
    /// # Safety
    /// `attributes` must be a valid `LPSECURITY_ATTRIBUTES` whenever a pool is made with this.
    pub unsafe fn from_raw(attributes: *mut c_void) -> Self {
        Self(attributes.expose_provenance())
    }
}

/// What a pool is made with. The default is private device memory, without limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolProperties {
    /// The kind of memory.
    pub allocation: Allocation,
    /// Where it is.
    pub location: Location,
    /// How it can be shared.
    pub sharing: Sharing,
    /// The most that the pool may reserve, which the driver rounds up. Needs a driver for CUDA 12.2.
    pub max_bytes: Option<u64>,
    /// How much the pool keeps, used or not, when a stream is synchronised.
    pub release_threshold: u64,
}

impl PoolProperties {
    /// Checks what can be checked without a device.
    pub fn validate(&self) -> Result<()> {
        require!(self.max_bytes != Some(0), "a pool's maximum size is 0; for no limit, use None");
        require!(
            self.allocation == Allocation::Pinned
                || (self.sharing == Sharing::None && self.max_bytes.is_none()),
            "a pool of managed memory can be neither shared nor limited in size"
        );
        match self.sharing {
            Sharing::Win32(_) if !cfg!(windows) => {
                Err(Error::Unsupported("Win32 handles exist only on Windows".into()))
            }
            Sharing::PosixDescriptor if !cfg!(unix) => {
                Err(Error::Unsupported("POSIX descriptors do not exist on Windows".into()))
            }
            _ => Ok(()),
        }
    }
}

/// `CUmemPoolProps`, whose fields the bindings name differently in each version.
#[repr(C)]
struct RawProperties {
    allocation: u32,
    handle_types: u32,
    location: [i32; 2],
    security_attributes: *mut c_void,
    max_size: u64,
    reserved: [u8; 56],
}

const _: () = assert!(size_of::<RawProperties>() == size_of::<sys::CUmemPoolProps>());

/// A pool's bytes now, and the most that there have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolUsage {
    /// Taken from the driver.
    pub reserved: u64,
    /// The most that has been.
    pub peak_reserved: u64,
    /// In allocations.
    pub used: u64,
    /// The most that has been.
    pub peak_used: u64,
}

#[derive(Debug)]
struct RawPool {
    context: Context,
    raw: Handle<sys::CUmemPoolHandle_st>,
}

impl Drop for RawPool {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver waits for frees that are still queued.
        let _ = unsafe { driver!(self.context, cuMemPoolDestroy(self.raw.0)) };
    }
}

/// A memory pool. It lasts until its clones and its allocations have all gone.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<RawPool>);

impl MemoryPool {
    /// Makes a pool. The device's default pool is left as it is.
    pub fn new(context: &Arc<CudaContext>, properties: &PoolProperties) -> Result<Self> {
        Self::in_context(Context::new(context)?, properties)
    }

    pub(crate) fn in_context(context: Context, properties: &PoolProperties) -> Result<Self> {
        properties.validate()?;
        context.require(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "memory pools")?;
        let (handle_types, attributes, name) = match properties.sharing {
            Sharing::None => (0, 0, ""),
            Sharing::PosixDescriptor => (1, 0, "POSIX descriptors"),
            Sharing::Win32(SecurityAttributes(address)) => (2, address, "Win32 handles"),
        };
        if handle_types & !context.attribute(CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES)?
            != 0
        {
            return Err(Error::Unsupported(format!(
                "this device cannot share memory pools by {name}"
            )));
        }
        let is_managed = properties.allocation == Allocation::Managed;
        context.require_driver(if is_managed { 13_000 } else { 0 }, "pools of managed memory")?;
        context
            .require_driver(properties.max_bytes.map_or(0, |_| 12_020), "a pool's maximum size")?;
        let location = match properties.location {
            Location::Device => [1, context.device()],
            Location::HostNuma(node) => {
                context.require_driver(12_020, "pools of host memory").map(|()| [3, node.into()])?
            }
        };
        let raw_properties = RawProperties {
            allocation: if is_managed { 2 } else { 1 },
            handle_types,
            location,
            security_attributes: std::ptr::with_exposed_provenance_mut(attributes),
            max_size: properties.max_bytes.unwrap_or(0),
            reserved: [0; 56],
        };
        let mut raw = null_mut();
        // SAFETY: the properties are laid out as the driver's, and it writes one handle.
        unsafe { driver!(context, cuMemPoolCreate(&mut raw, from_ref(&raw_properties).cast())) }?;
        let pool = Self(Arc::new(RawPool { context, raw: Handle(raw) }));
        pool.set_release_threshold(properties.release_threshold)?;
        if properties.location != Location::Device && !is_managed {
            pool.open_to_device()?;
        }
        Ok(pool)
    }

    fn open_to_device(&self) -> Result<()> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: self.0.context.location(), flags };
        // SAFETY: reads one descriptor.
        unsafe { driver!(self.0.context, cuMemPoolSetAccess(self.0.raw.0, &access, 1)) }
    }

    /// Changes [`PoolProperties::release_threshold`].
    pub fn set_release_threshold(&self, mut bytes: u64) -> Result<()> {
        let value = from_mut(&mut bytes).cast();
        // SAFETY: this attribute is a 64-bit integer.
        unsafe {
            driver!(
                self.0.context,
                cuMemPoolSetAttribute(self.0.raw.0, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, value)
            )
        }
    }

    /// Gives unused memory back to the driver, down to `keep` reserved bytes.
    pub fn trim(&self, keep: usize) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { driver!(self.0.context, cuMemPoolTrimTo(self.0.raw.0, keep)) }
    }

    /// The driver's figures.
    pub fn usage(&self) -> Result<PoolUsage> {
        let get = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: each of these attributes is a 64-bit integer.
            unsafe {
                driver!(
                    self.0.context,
                    cuMemPoolGetAttribute(self.0.raw.0, attribute, from_mut(&mut bytes).cast())
                )
            }?;
            Result::<u64>::Ok(bytes)
        };
        Ok(PoolUsage {
            reserved: get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            peak_reserved: get(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)?,
            used: get(CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            peak_used: get(CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
        })
    }

    /// Zeroed memory, which belongs to `stream`: it is allocated, copied and freed in that order.
    pub fn allocate(&self, stream: &Arc<CudaStream>, len: usize) -> Result<PoolMemory> {
        self.allocate_on(self.owner(stream)?, len)
    }

    fn owner(&self, stream: &Arc<CudaStream>) -> Result<Stream> {
        let stream = Stream::of_host(&self.0.context, stream)?;
        require!(
            !stream.is_per_thread(),
            "memory can move between threads, so the per-thread stream cannot own it"
        );
        Ok(stream)
    }

    pub(crate) fn allocate_on(&self, stream: Stream, len: usize) -> Result<PoolMemory> {
        require!(len > 0, "an allocation cannot be empty");
        stream.check_usable()?;
        let mut address = 0;
        // SAFETY: writes one address.
        unsafe {
            driver!(
                self.0.context,
                cuMemAllocFromPoolAsync(&mut address, len, self.0.raw.0, stream.raw())
            )
        }?;
        PoolMemory { address, len, stream, pool: Some(self.clone()) }.zeroed()
    }

    /// Another process's allocation from this pool, which was [imported](Self::import) from it.
    ///
    /// # Safety
    /// `exported` must be what [`PoolMemory::export`] gave, and that memory must outlive this.
    pub unsafe fn import_memory(
        &self,
        stream: &Arc<CudaStream>,
        exported: &ExportedMemory,
    ) -> Result<PoolMemory> {
        let stream = self.owner(stream)?;
        let (mut data, mut address) = (sys::CUmemPoolPtrExportData { reserved: exported.token }, 0);
        // SAFETY: reads the token, and writes one address.
        unsafe {
            driver!(self.0.context, cuMemPoolImportPointer(&mut address, self.0.raw.0, &mut data))
        }?;
        Ok(PoolMemory { address, len: exported.len as usize, stream, pool: Some(self.clone()) })
    }
}

#[cfg(unix)]
impl MemoryPool {
    const DESCRIPTOR: sys::CUmemAllocationHandleType =
        sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

    /// A descriptor for another process. The pool must have [`Sharing::PosixDescriptor`].
    pub fn export(&self) -> Result<std::os::fd::OwnedFd> {
        let mut descriptor = -1;
        let out = from_mut(&mut descriptor).cast();
        // SAFETY: the driver writes one new descriptor, which is then ours to close.
        unsafe {
            driver!(
                self.0.context,
                cuMemPoolExportToShareableHandle(out, self.0.raw.0, Self::DESCRIPTOR, 0)
            )?;
            Ok(std::os::fd::FromRawFd::from_raw_fd(descriptor))
        }
    }

    /// Another process's pool. It cannot allocate, only [import memory](Self::import_memory).
    pub fn import(context: &Arc<CudaContext>, descriptor: std::os::fd::BorrowedFd) -> Result<Self> {
        let (context, mut raw) = (Context::new(context)?, null_mut());
        // A duplicate is never 0, which the driver would take for a null pointer.
        let duplicate = descriptor.try_clone_to_owned()?;
        let descriptor =
            std::ptr::without_provenance_mut(std::os::fd::AsRawFd::as_raw_fd(&duplicate) as usize);
        // SAFETY: the driver takes the descriptor's number in place of a pointer, and writes one handle.
        unsafe {
            driver!(
                context,
                cuMemPoolImportFromShareableHandle(&mut raw, descriptor, Self::DESCRIPTOR, 0)
            )
        }?;
        let pool = Self(Arc::new(RawPool { context, raw: Handle(raw) }));
        pool.open_to_device()?;
        Ok(pool)
    }
}

/// What another process needs, with the pool, to reach an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct ExportedMemory {
    /// The driver's name for it.
    pub token: [u8; 64],
    /// Its size.
    pub len: u64,
}

/// An allocation from a pool. Dropping it frees it after the work now in its stream.
#[derive(Debug)]
pub struct PoolMemory {
    address: sys::CUdeviceptr,
    len: usize,
    stream: Stream,
    /// `None` only for the engine's own allocations on a device that has no memory pools.
    pool: Option<MemoryPool>,
}

impl PoolMemory {
    /// A plain, zeroed allocation, for devices without memory pools. Dropping it waits for its stream.
    pub(crate) fn unpooled(stream: Stream, len: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: writes one address.
        unsafe { driver!(stream.context, cuMemAlloc_v2(&mut address, len)) }?;
        Self { address, len, stream, pool: None }.zeroed()
    }

    fn zeroed(self) -> Result<Self> {
        let Self { address, len, ref stream, .. } = self;
        // SAFETY: these bytes are ours, and were allocated in this stream or before all streams.
        unsafe { driver!(stream.context, cuMemsetD8Async(address, 0, len, stream.raw())) }?;
        Ok(self)
    }

    /// The value that kernels take as a pointer.
    pub fn address(&self) -> u64 {
        self.address
    }

    pub(crate) fn size(&self) -> usize {
        self.len
    }

    /// Hands it to another stream, which must be behind all work that uses it by the time that it is dropped.
    pub(crate) fn move_to(&mut self, stream: Stream) {
        self.stream = stream;
    }

    /// Copies to its start, and waits for its stream.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.write_at(0, bytes)
    }

    pub(crate) fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (len, stream) = (bytes.len(), &self.stream);
        require!(
            offset + len <= self.len,
            "{len} bytes do not fit in an allocation of {}",
            self.len
        );
        stream.check_usable()?;
        // SAFETY: both sides have `len` bytes, and the stream is drained before `bytes` can go.
        unsafe {
            driver!(
                stream.context,
                cuMemcpyAsync(
                    self.address + offset as u64,
                    bytes.as_ptr() as u64,
                    len,
                    stream.raw()
                )
            )
        }?;
        stream.synchronize()
    }

    /// Copies from its start, and waits for its stream.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let (len, stream) = (bytes.len(), &self.stream);
        require!(len <= self.len, "an allocation of {} bytes cannot fill {len}", self.len);
        stream.check_usable()?;
        // SAFETY: both sides have `len` bytes, and the stream is drained before `bytes` is seen.
        unsafe {
            driver!(
                stream.context,
                cuMemcpyAsync(bytes.as_mut_ptr() as u64, self.address, len, stream.raw())
            )
        }?;
        stream.synchronize()
    }

    /// Names it for another process, once its stream has done all that it has queued.
    pub fn export(&self) -> Result<ExportedMemory> {
        let mut data = sys::CUmemPoolPtrExportData { reserved: [0; 64] };
        self.stream.synchronize()?;
        // SAFETY: writes one token.
        unsafe { driver!(self.stream.context, cuMemPoolExportPointer(&mut data, self.address)) }?;
        Ok(ExportedMemory { token: data.reserved, len: self.len as u64 })
    }
}

impl Drop for PoolMemory {
    fn drop(&mut self) {
        let Self { address, ref stream, .. } = *self;
        // SAFETY: the address is ours, and all work that uses it is ahead of this in the stream.
        let _ = unsafe {
            match self.pool {
                Some(_) => driver!(stream.context, cuMemFreeAsync(address, stream.raw())),
                None => stream
                    .synchronize()
                    .and_then(|()| driver!(stream.context, cuMemFree_v2(address))),
            }
        };
    }
}
