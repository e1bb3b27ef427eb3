//! The engine's own kernels: loading their PTX, and launching them.

use std::ffi::{CStr, c_void};
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;

use cudarc::driver::{LaunchConfig, sys};

use crate::cuda::Stream;
use crate::cuda::context::{Context, Handle, driver};
use crate::cuda::launch::{Attribute, RawAttribute, launch};
use crate::{Error, Result};

struct Module {
    context: Context,
    raw: Handle<sys::CUmod_st>,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the owners of its kernels have waited for their launches.
        let _ = unsafe { driver!(self.context, cuModuleUnload(self.raw.0)) };
    }
}

/// Its owner must wait for its launches before dropping it.
pub(super) struct Kernel {
    _module: Arc<Module>,
    raw: Handle<sys::CUfunc_st>,
    /// The most urgent: the engine's work should not queue behind other streams' kernels.
    priority: RawAttribute,
}

pub(super) fn argument<T>(value: &T) -> *mut c_void {
    from_ref(value).cast_mut().cast()
}

impl Kernel {
    /// `ptx` ends in a nul.
    pub fn load<const N: usize>(
        context: &Context,
        ptx: &str,
        names: [&CStr; N],
    ) -> Result<[Self; N]> {
        let (ptx, mut raw) =
            (CStr::from_bytes_with_nul(ptx.as_bytes()).map_err(Error::other)?, null_mut());
        // SAFETY: reads the text, and writes one handle.
        unsafe { driver!(context, cuModuleLoadData(&mut raw, ptx.as_ptr().cast())) }?;
        let module = Arc::new(Module { context: context.clone(), raw: Handle(raw) });
        let priority = Attribute::Priority(*context.priorities()?.start()).raw();
        let mut kernels = [null_mut(); N];
        for (kernel, name) in kernels.iter_mut().zip(names) {
            // SAFETY: reads the name, and writes one handle, which the module owns.
            unsafe { driver!(context, cuModuleGetFunction(kernel, raw, name.as_ptr())) }?;
        }
        Ok(kernels.map(|raw| Self { _module: module.clone(), raw: Handle(raw), priority }))
    }

    /// Up to 256 threads run as exactly that many; more are rounded up to whole blocks.
    ///
    /// # Safety
    /// The arguments must be the kernel's, and sound for those threads.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        threads: u32,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let (grid_dim, block_dim) = ((threads.div_ceil(256), 1, 1), (threads.min(256), 1, 1));
        let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 };
        // SAFETY: as the caller promises.
        unsafe { launch(stream, self.raw.0, config, &mut [self.priority], arguments) }
    }
}
