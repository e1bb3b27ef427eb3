//! The fixed set of buffers that a backend copies tiles from. A buffer returns when it is dropped.

use std::ops::DerefMut;
use std::sync::Arc;

use parking_lot::Mutex;

/// Pinned memory on the GPU backends, and plain memory otherwise.
type Buffer = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

pub(crate) struct StagingPool {
    /// A stack, so that the buffer most likely to be in a processor's cache is used next.
    free: Arc<Mutex<Vec<Buffer>>>,
    len: usize,
}

pub(crate) struct Staging {
    /// It is `None` only while this is being dropped.
    buffer: Option<Buffer>,
    home: Arc<Mutex<Vec<Buffer>>>,
}

impl StagingPool {
    pub fn new(buffers: Vec<Buffer>) -> Self {
        Self { len: buffers.len(), free: Arc::new(Mutex::new(buffers)) }
    }

    /// How many buffers workers may hold. One is kept back, so that reads which are stuck cannot stop
    /// others' texels from reaching the device.
    pub fn lendable(&self) -> usize {
        self.len - 1
    }

    pub fn has_free(&self) -> bool {
        !self.free.lock().is_empty()
    }

    pub fn take(&self) -> Option<Staging> {
        let buffer = self.free.lock().pop()?;
        Some(Staging { buffer: Some(buffer), home: self.free.clone() })
    }
}

impl AsRef<[u8]> for Staging {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_deref().map_or(&[], |buffer| buffer)
    }
}

impl AsMut<[u8]> for Staging {
    fn as_mut(&mut self) -> &mut [u8] {
        self.buffer.as_deref_mut().map_or(&mut [], |buffer| buffer)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.home.lock().extend(self.buffer.take());
    }
}
