//! Streams and events.
//!
//! The engine's own are made here rather than by cudarc, where a second stream switches on event
//! tracking for the host's whole context.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::thread::ThreadId;

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUresult};

use super::context::{Context, Handle, check, driver};
use crate::Result;

/// One of the host application's streams: cudarc's, or a raw handle from any other binding.
#[derive(Clone, Debug)]
pub struct HostStream(Owner);

impl HostStream {
    /// A `CUstream` or `cudaStream_t`. The default streams mean those of the thread's current context.
    ///
    /// # Safety
    /// It must be a stream. It and its context must outlive a streamer that is made with it, and the
    /// context any read of a source that was stuck when that was dropped. One that is given to a
    /// frame must last until that frame is finished.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(Owner::Foreign(Handle(stream.cast())))
    }

    pub(crate) fn context(&self) -> Result<Context> {
        match &self.0 {
            Owner::Host(stream) => Context::new(stream.context()),
            // SAFETY: as `from_raw`'s caller promised.
            owner => unsafe { Context::of_stream(owner.raw()) },
        }
    }
}

impl From<&Arc<CudaStream>> for HostStream {
    fn from(stream: &Arc<CudaStream>) -> Self {
        Self(Owner::Host(stream.clone()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub(crate) context: Context,
    owner: Owner,
    /// For the per-thread handle, which names a different stream on each thread.
    thread: Option<ThreadId>,
}

#[derive(Clone, Debug)]
enum Owner {
    Host(Arc<CudaStream>),
    Foreign(Handle<sys::CUstream_st>),
    Engine(Arc<OwnStream>),
}

impl Owner {
    fn raw(&self) -> sys::CUstream {
        match self {
            Self::Host(stream) => stream.cu_stream(),
            Self::Foreign(stream) => stream.0,
            Self::Engine(stream) => stream.raw.0,
        }
    }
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
        Ok(Self { context: context.clone(), owner: Owner::Engine(own.into()), thread: None })
    }

    pub fn of_host(context: &Context, stream: impl Into<HostStream>) -> Result<Self> {
        let (HostStream(owner), mut own) = (stream.into(), null_mut());
        match &owner {
            Owner::Host(stream) => own = stream.context().cu_ctx(),
            // SAFETY: the handle is alive, and this writes one.
            owner => unsafe { driver!(context, cuStreamGetCtx(owner.raw(), &mut own)) }?,
        }
        crate::error::require!(own == context.raw(), "the stream belongs to another CUDA context");
        const PER_THREAD: usize = 2;
        let thread = (owner.raw().addr() == PER_THREAD).then(|| std::thread::current().id());
        Ok(Self { context: context.clone(), owner, thread })
    }

    pub(crate) fn raw(&self) -> sys::CUstream {
        self.owner.raw()
    }

    /// Whether work on the two is sure to run in the order given. A raw handle may have been destroyed
    /// and made again.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.raw(), self.thread) == (other.raw(), other.thread)
            && !matches!(self.owner, Owner::Foreign(_))
    }

    pub(crate) fn is_per_thread(&self) -> bool {
        self.thread.is_some()
    }

    /// Whether work would run in order, and now: in a graph it could run when what it touches is gone.
    pub fn check_usable(&self) -> Result<()> {
        crate::error::require!(
            self.thread.is_none_or(|own| own == std::thread::current().id()),
            "a per-thread stream has moved to another thread"
        );
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the handle is alive, and this writes one value.
        unsafe { driver!(self.context, cuStreamIsCapturing(self.raw(), &mut status)) }?;
        crate::error::require!(status as u32 == 0, "this cannot be captured into a CUDA graph");
        Ok(())
    }

    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { driver!(self.context, cuStreamWaitEvent(self.raw(), event.raw.0, 0)) }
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
