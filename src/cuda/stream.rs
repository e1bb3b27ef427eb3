//! Streams and events.
//!
//! The engine's own are made here rather than by cudarc, where a second stream switches on event
//! tracking for the host's whole context.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUresult};

use super::context::{Context, Handle, check, driver};
use crate::Result;

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub(super) context: Context,
    owner: Owner,
}

#[derive(Clone, Debug)]
enum Owner {
    Host(Arc<CudaStream>),
    Engine(Arc<OwnStream>),
}

#[derive(Debug)]
struct OwnStream {
    context: Context,
    raw: Handle<sys::CUstream_st>,
}

fn is_done(call: &'static str, result: CUresult) -> Result<bool> {
    if result == CUresult::CUDA_ERROR_NOT_READY {
        Ok(false)
    } else {
        check(call, result).map(|()| true)
    }
}

impl Stream {
    /// A stream that does not wait for the default one.
    pub fn new(context: &Context) -> Result<Self> {
        let (mut raw, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: writes one handle.
        unsafe { driver!(context, cuStreamCreate(&mut raw, flags)) }?;
        let own = OwnStream { context: context.clone(), raw: Handle(raw) };
        Ok(Self { context: context.clone(), owner: Owner::Engine(own.into()) })
    }

    pub fn of_host(context: &Context, stream: &Arc<CudaStream>) -> Result<Self> {
        context.check_same(stream.context())?;
        Ok(Self { context: context.clone(), owner: Owner::Host(stream.clone()) })
    }

    pub(super) fn raw(&self) -> sys::CUstream {
        match &self.owner {
            Owner::Host(stream) => stream.cu_stream(),
            Owner::Engine(stream) => stream.raw.0,
        }
    }

    /// Whether work on the two is sure to run in the order given. The per-thread handle names a
    /// different stream on each thread.
    pub fn is_same(&self, other: &Self) -> bool {
        const PER_THREAD: usize = 2;
        self.raw() == other.raw() && self.raw().addr() != PER_THREAD
    }

    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { driver!(self.context, cuStreamWaitEvent(self.raw(), event.raw.0, 0)) }
    }

    /// Also fails once any kernel of the context has faulted.
    pub fn is_done(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the handle is alive.
        is_done("cuStreamQuery", unsafe { sys::cuStreamQuery(self.raw()) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { driver!(self.context, cuStreamSynchronize(self.raw())) }
    }
}

impl Drop for OwnStream {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver lets queued work finish.
        let _ = unsafe { driver!(self.context, cuStreamDestroy_v2(self.raw.0)) };
    }
}

pub(crate) struct Event {
    context: Context,
    raw: Handle<sys::CUevent_st>,
}

impl Event {
    pub fn new(context: &Context) -> Result<Self> {
        let (mut raw, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: writes one handle.
        unsafe { driver!(context, cuEventCreate(&mut raw, flags)) }?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    pub fn record(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { driver!(self.context, cuEventRecord(self.raw.0, stream.raw())) }
    }

    pub fn is_done(&self) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the handle is alive.
        is_done("cuEventQuery", unsafe { sys::cuEventQuery(self.raw.0) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { driver!(self.context, cuEventSynchronize(self.raw.0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver keeps a pending event until it has passed.
        let _ = unsafe { driver!(self.context, cuEventDestroy_v2(self.raw.0)) };
    }
}
