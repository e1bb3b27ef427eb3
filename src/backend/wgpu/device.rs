//! Calls of wgpu that fail with an error. Left to itself, wgpu would panic, or call the host's handler.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};

use crate::backend::CommitError;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

fn lost() -> Error {
    Error::Graphics { reason: "the device has been lost".into(), is_lost: true }
}

impl Gpu {
    /// Makes calls, and tells a lack of memory from other failures.
    pub fn allocating<T>(&self, calls: impl FnOnce() -> T) -> Result<T, CommitError> {
        let scopes = [Validation, Internal, OutOfMemory].map(|of| self.device.push_error_scope(of));
        // Submitting and polling panic if the driver has lost the device.
        let result = catch_unwind(AssertUnwindSafe(calls));
        // Outside a browser, these futures are ready at once.
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        let Some(error) = errors.first() else {
            return result.map_err(|_| CommitError::Fatal(lost()));
        };
        let reason = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Err(match error {
            wgpu::Error::OutOfMemory { .. } => {
                CommitError::OutOfMemory(Error::Graphics { reason, is_lost: false })
            }
            _ if self.is_lost() => CommitError::Fatal(lost()),
            _ => CommitError::Fatal(Error::Graphics { reason, is_lost: false }),
        })
    }

    pub fn checked<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        self.allocating(calls)
            .map_err(|(CommitError::OutOfMemory(error) | CommitError::Fatal(error))| error)
    }

    pub fn check_present(&self) -> Result<()> {
        if self.is_lost() { Err(lost()) } else { Ok(()) }
    }

    /// wgpu tells only the host's one callback of a loss. Otherwise it shows in objects that are invalid
    /// from the start.
    fn is_lost(&self) -> bool {
        let _ignored = self.device.push_error_scope(Validation);
        self.mapped_buffer("miptail probe", 8).get_mapped_range_mut(..).is_err()
    }

    pub fn buffer(&self, label: &str, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        let label = Some(label);
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label,
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    /// A buffer to upload from, which can be written at once.
    pub fn mapped_buffer(&self, label: &str, size: u64) -> wgpu::Buffer {
        let (label, usage) =
            (Some(label), wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC);
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label,
            size,
            usage,
            mapped_at_creation: true,
        })
    }

    /// A buffer that will hold these bytes by the next submission.
    pub fn filled_buffer(
        &self,
        label: &str,
        bytes: &[u8],
        usage: wgpu::BufferUsages,
    ) -> wgpu::Buffer {
        let buffer = self.buffer(label, bytes.len() as u64, usage | wgpu::BufferUsages::COPY_DST);
        self.queue.write_buffer(&buffer, 0, bytes);
        buffer
    }

    pub fn readback_buffer(&self, size: u64) -> wgpu::Buffer {
        self.buffer(
            "miptail readback",
            size,
            wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
        )
    }

    pub fn encoder(&self, label: &str) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor { label: Some(label) })
    }

    /// Lets the mappings of finished submissions complete, without waiting.
    pub fn poll(&self) -> Result<()> {
        self.checked(|| self.device.poll(wgpu::PollType::Poll))?.map(drop).map_err(|_| lost())
    }

    pub fn wait_for(&self, submission: wgpu::SubmissionIndex) -> Result<()> {
        let wait = wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
        self.checked(|| self.device.poll(wait))?.map(drop).map_err(|_| lost())
    }
}

/// A buffer that is mapped once the device has done with it.
#[derive(Debug)]
pub(super) struct Mapping {
    pub buffer: wgpu::Buffer,
    has_succeeded: Arc<OnceLock<bool>>,
}

impl Mapping {
    pub fn after(
        encoder: &wgpu::CommandEncoder,
        buffer: wgpu::Buffer,
        mode: wgpu::MapMode,
    ) -> Self {
        let has_succeeded = Arc::new(OnceLock::new());
        let outcome = has_succeeded.clone();
        encoder
            .map_buffer_on_submit(&buffer, mode, .., move |result| _ = outcome.set(result.is_ok()));
        Self { buffer, has_succeeded }
    }

    pub fn is_ready(&self) -> Result<bool> {
        match self.has_succeeded.get() {
            Some(false) => Err(lost()),
            outcome => Ok(outcome.is_some()),
        }
    }

    /// Its submission must have ended. Another thread's poll may still be about to report that.
    pub fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let view = self.has_succeeded.wait().then(|| self.buffer.get_mapped_range(..).ok());
        view.flatten().map(|bytes| read(&bytes)).ok_or_else(lost)
    }
}

/// The whole of a mapped buffer, for writing.
pub(super) fn writable(buffer: &wgpu::Buffer) -> Result<wgpu::BufferViewMut> {
    buffer.get_mapped_range_mut(..).map_err(|_| lost())
}
