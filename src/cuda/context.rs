//! Finding the driver, entering a context, and turning results into errors.

use std::ptr::null_mut;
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
pub(crate) use driver;

pub(crate) fn check(call: &'static str, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(Error::Driver { call, code: result as u32, name: name_of(result) }),
    }
}

/// From the driver, which can be newer than the bindings.
fn name_of(result: CUresult) -> String {
    let mut name = std::ptr::null();
    // SAFETY: the driver gave the result, and so is there. It writes a static text, or null.
    let name = unsafe {
        let _ = sys::cuGetErrorName(result, &mut name);
        (!name.is_null()).then(|| std::ffi::CStr::from_ptr(name))
    };
    name.map_or("an unknown error".into(), |name| name.to_string_lossy().into())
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

/// The primary context of a device, like `CudaContext::new`. But where there is no driver it gives
/// [`Error::NoGpu`] instead of a panic, and the thread's current context stays as it is.
pub fn open(ordinal: usize) -> Result<Arc<CudaContext>> {
    probe()?;
    let mut current = null_mut();
    // SAFETY: writes one handle, or fails if the driver has not been initialised, when there is none.
    let _ = unsafe { sys::cuCtxGetCurrent(&mut current) };
    let opened = CudaContext::new(ordinal).map_err(|DriverError(result)| {
        Error::NoGpu(format!("opening device {ordinal} gave {}", name_of(result)))
    })?;
    // SAFETY: this undoes the same call of cudarc's, with a handle that was current just now.
    check("cuCtxSetCurrent", unsafe { sys::cuCtxSetCurrent(current) })?;
    Ok(opened)
}

/// Whether there is a driver that cudarc can call without a panic.
fn probe() -> Result<()> {
    let mut names = ["cuda", "nvcuda"].into_iter().flat_map(cudarc::get_lib_name_candidates);
    // SAFETY: these are the libraries that cudarc is about to load, initialisers and all.
    let library = names.find_map(|name| unsafe { libloading::Library::new(name) }.ok());
    let _library =
        library.ok_or_else(|| Error::NoGpu("the CUDA driver is not installed".into()))?;
    check_version().map(drop)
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
pub(crate) struct Context {
    raw: Handle<sys::CUctx_st>,
    device: sys::CUdevice,
    /// Without one, the host has promised to keep it alive.
    _owner: Option<Arc<CudaContext>>,
}

/// Restores the thread's context when dropped.
pub(crate) struct Entered {
    pushed: bool,
    _not_send: std::marker::PhantomData<*const ()>,
}

impl Context {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self> {
        check_version()?;
        Ok(Self {
            raw: Handle(context.cu_ctx()),
            device: context.cu_device(),
            _owner: Some(context.clone()),
        })
    }

    /// # Safety
    /// `stream` must be one, and its context must outlive the result.
    pub(crate) unsafe fn of_stream(stream: sys::CUstream) -> Result<Self> {
        probe()?;
        let mut raw = null_mut();
        // SAFETY: the caller vouches for the stream, and this writes one handle.
        let found = unsafe { sys::cuStreamGetCtx(stream, &mut raw) };
        if found != CUresult::CUDA_SUCCESS || raw.is_null() {
            return Err(Error::NoGpu(format!(
                "the stream has no context ({}): call cudaSetDevice first",
                name_of(found)
            )));
        }
        let (context, mut device) = (Self { raw: Handle(raw), device: 0, _owner: None }, 0);
        // SAFETY: writes one integer.
        unsafe { driver!(context, cuCtxGetDevice(&mut device)) }?;
        Ok(Self { device, ..context })
    }

    pub(crate) fn raw(&self) -> sys::CUcontext {
        self.raw.0
    }

    pub(crate) fn device(&self) -> sys::CUdevice {
        self.device
    }

    /// From the most urgent.
    pub(crate) fn priorities(&self) -> Result<std::ops::RangeInclusive<i32>> {
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: writes two integers.
        unsafe { driver!(self, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        Ok(greatest..=least)
    }

    pub fn enter(&self) -> Result<Entered> {
        let mut current = null_mut();
        // SAFETY: writes one handle.
        check("cuCtxGetCurrent", unsafe { sys::cuCtxGetCurrent(&mut current) })?;
        let pushed = current != self.raw.0;
        if pushed {
            // SAFETY: `self` keeps the context alive.
            check("cuCtxPushCurrent", unsafe { sys::cuCtxPushCurrent_v2(self.raw.0) })?;
        }
        Ok(Entered { pushed, _not_send: std::marker::PhantomData })
    }

    /// Lets this thread go on while another captures a graph, without spoiling that capture.
    pub fn ignore_captures(&self) {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: swaps one value. If it fails, so will the thread's next call, which is reported.
        let _ = unsafe { driver!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) };
    }

    pub fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: writes one integer.
        unsafe { driver!(self, cuDeviceGetAttribute(&mut value, attribute, self.device)) }?;
        Ok(value as u32)
    }

    pub fn total_memory(&self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: writes one integer.
        unsafe { driver!(self, cuDeviceTotalMem_v2(&mut bytes, self.device)) }?;
        Ok(bytes as u64)
    }

    pub fn require(&self, attribute: Attribute, capability: &str) -> Result<()> {
        match self.attribute(attribute)? {
            0 => Err(Error::Unsupported(format!("this device does not support {capability}"))),
            _ => Ok(()),
        }
    }

    /// `version` is as the driver gives it: 12020 for CUDA 12.2.
    pub(crate) fn require_driver(&self, version: i32, capability: &str) -> Result<()> {
        if check_version()? >= version {
            return Ok(());
        }
        let (major, minor) = (version / 1000, version % 1000 / 10);
        Err(Error::Unsupported(format!(
            "this driver is older than CUDA {major}.{minor}, so it lacks {capability}"
        )))
    }

    /// This device, as a place for memory.
    pub(crate) fn location(&self) -> sys::CUmemLocation {
        let words = [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32, self.device];
        // SAFETY: a type and an id in every version of the bindings, which name the id differently.
        unsafe { std::mem::transmute::<[i32; 2], sys::CUmemLocation>(words) }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: pops what `enter` pushed on this thread.
            unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}

/// A driver handle, which any thread may use once it has entered the context.
#[derive(Debug)]
pub(crate) struct Handle<T>(pub *mut T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

// SAFETY: the pointer is opaque, and the driver's functions are thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}
