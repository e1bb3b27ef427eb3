//! Finding the driver, entering a context, and turning results into errors.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};

use crate::{Error, Result};

/// The first driver that has every function used here, and accepts the shipped PTX.
const OLDEST_DRIVER: i32 = 12_000;

/// Calls a driver function in a context. The caller supplies the `unsafe` and its reason.
macro_rules! driver {
    ($context:expr, $call:ident($($argument:expr),* $(,)?)) => {
        $context.enter().and_then(|_entered| {
            $crate::cuda::context::check(stringify!($call), cudarc::driver::sys::$call($($argument),*))
        })
    };
}
pub(super) use driver;

pub(super) fn check(call: &'static str, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(Error::Driver { call, code: result as u32, name: format!("{result:?}") }),
    }
}

impl From<DriverError> for Error {
    fn from(DriverError(result): DriverError) -> Self {
        Self::Driver {
            call: "a call through cudarc",
            code: result as u32,
            name: format!("{result:?}"),
        }
    }
}

/// The primary context of a device, like `CudaContext::new`, but [`Error::NoGpu`] instead of a panic
/// where there is no driver.
pub fn open(ordinal: usize) -> Result<Arc<CudaContext>> {
    let mut names = ["cuda", "nvcuda"].into_iter().flat_map(cudarc::get_lib_name_candidates);
    // SAFETY: these are the libraries that cudarc is about to load, initialisers and all.
    let library = names.find_map(|name| unsafe { libloading::Library::new(name) }.ok());
    let _library =
        library.ok_or_else(|| Error::NoGpu("the CUDA driver is not installed".into()))?;
    check_version()?;
    CudaContext::new(ordinal).map_err(|DriverError(result)| {
        Error::NoGpu(format!("opening device {ordinal} gave {result:?}"))
    })
}

fn check_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: the driver is present, and writes one integer.
    check("cuDriverGetVersion", unsafe { sys::cuDriverGetVersion(&mut version) })?;
    if version < OLDEST_DRIVER {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Error::NoGpu(format!(
            "the driver is for CUDA {major}.{minor}, not 12.0 or later"
        )));
    }
    Ok(version)
}

/// A context whose driver is known to be recent enough.
#[derive(Clone, Debug)]
pub(crate) struct Context(Arc<CudaContext>);

/// Restores the thread's context when dropped.
pub(crate) struct Entered {
    pushed: bool,
    _not_send: std::marker::PhantomData<*const ()>,
}

impl Context {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        check_version()?;
        Ok(Self(context.clone()))
    }

    pub fn cudarc(&self) -> &Arc<CudaContext> {
        &self.0
    }

    pub fn enter(&self) -> Result<Entered> {
        let mut current = std::ptr::null_mut();
        // SAFETY: writes one handle.
        check("cuCtxGetCurrent", unsafe { sys::cuCtxGetCurrent(&mut current) })?;
        let pushed = current != self.0.cu_ctx();
        if pushed {
            // SAFETY: `self` keeps the context alive.
            check("cuCtxPushCurrent", unsafe { sys::cuCtxPushCurrent_v2(self.0.cu_ctx()) })?;
        }
        Ok(Entered { pushed, _not_send: std::marker::PhantomData })
    }

    pub fn check_same(&self, other: &CudaContext) -> Result<()> {
        crate::error::require!(
            self.0.cu_ctx() == other.cu_ctx(),
            "the stream belongs to another CUDA context"
        );
        Ok(())
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: writes one integer.
        unsafe { driver!(self, cuDeviceGetAttribute(&mut value, attribute, self.0.cu_device())) }?;
        Ok(value as u32)
    }

    pub fn total_memory(&self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: writes one integer.
        unsafe { driver!(self, cuDeviceTotalMem_v2(&mut bytes, self.0.cu_device())) }?;
        Ok(bytes as u64)
    }

    pub fn require(&self, attribute: Attribute, capability: &str) -> Result<()> {
        match self.attribute(attribute)? {
            0 => Err(Error::Unsupported(format!("this device does not support {capability}"))),
            _ => Ok(()),
        }
    }

    /// `version` is as the driver gives it: 12020 for CUDA 12.2.
    pub(super) fn require_driver(&self, version: i32, capability: &str) -> Result<()> {
        if check_version()? >= version {
            return Ok(());
        }
        let (major, minor) = (version / 1000, version % 1000 / 10);
        Err(Error::Unsupported(format!(
            "this driver is older than CUDA {major}.{minor}, so it lacks {capability}"
        )))
    }

    /// This device, as a place for memory.
    pub(super) fn location(&self) -> sys::CUmemLocation {
        let words =
            [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32, self.0.cu_device()];
        // SAFETY: a type and an id in every version of the bindings, which name the id differently.
        unsafe { std::mem::transmute::<[i32; 2], sys::CUmemLocation>(words) }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: pops what `enter` pushed on this thread.
            unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
        }
    }
}

/// A driver handle, which any thread may use once it has entered the context.
#[derive(Debug)]
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the pointer is opaque, and the driver's functions are thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}
