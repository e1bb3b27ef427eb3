//! The fixed set of buffers that loads are decoded into. A buffer returns when it is dropped.

use std::ops::DerefMut;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::source::zeroed;

/// Pinned memory on the GPU backends, plain memory otherwise.
pub(crate) type Buffer = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

pub(super) struct StagingPool {
    /// A stack, so that the buffer most likely to be in a cache is used next.
    free: Arc<Mutex<Vec<Buffer>>>,
    len: usize,
}

pub(crate) struct Staging {
    buffer: Option<Buffer>,
    /// Stands in for the buffer for the rare tail that is larger.
    overflow: Vec<u8>,
    home: Arc<Mutex<Vec<Buffer>>>,
}

impl StagingPool {
    pub fn new(buffers: Vec<Buffer>) -> Self {
        Self { len: buffers.len(), free: Arc::new(Mutex::new(buffers)) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn has_free(&self) -> bool {
        !self.free.lock().is_empty()
    }

    pub fn take(&self) -> Option<Staging> {
        let buffer = self.free.lock().pop()?;
        Some(Staging { buffer: Some(buffer), overflow: Vec::new(), home: self.free.clone() })
    }
}

impl Staging {
    /// The size of every buffer: one load's worth of pages.
    pub const BYTES: usize = 1 << 20;

    pub(super) fn reserve(&mut self, bytes: usize) -> Result<&mut [u8]> {
        match self.buffer.as_mut().and_then(|buffer| buffer.get_mut(..bytes)) {
            Some(buffer) => Ok(buffer),
            None => {
                self.overflow = zeroed(bytes as u64)?;
                Ok(&mut self.overflow)
            }
        }
    }
}

impl AsRef<[u8]> for Staging {
    fn as_ref(&self) -> &[u8] {
        match &self.buffer {
            Some(buffer) if self.overflow.is_empty() => buffer,
            _ => &self.overflow,
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.home.lock().extend(self.buffer.take());
    }
}
