//! Mapping and filling arrays. What a copy needs is kept alive until it is done.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::backend::{Fence, Staged};
use crate::cuda::array::{Address, Texels};
use crate::cuda::{Array, Context, Event, Mapping, Stream};
use crate::error::require;
use crate::texture::Region;

/// What some copies read and write.
#[derive(Default)]
struct Kept {
    arrays: Vec<Arc<Array>>,
    buffers: Vec<Staged>,
}

pub(super) struct Transfers {
    stream: Stream,
    /// For mappings, which so never queue behind a copy.
    idle: Stream,
    /// What the work since the last fence uses.
    current: Kept,
    fenced: VecDeque<(Event, Kept)>,
    spare_events: Vec<Event>,
    passed: u64,
}

impl Transfers {
    pub fn new(context: &Context) -> Result<Self> {
        let stream = Stream::new(context)?;
        Ok(Self {
            stream,
            idle: Stream::new(context)?,
            current: Kept::default(),
            fenced: VecDeque::new(),
            spare_events: Vec::new(),
            passed: 0,
        })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn idle(&self) -> &Stream {
        &self.idle
    }

    /// Keeps a buffer until the work queued before the next fence is done.
    pub fn keep(&mut self, buffer: &Staged) {
        self.current.buffers.push(buffer.clone());
    }

    /// Maps or unmaps parts of an array before it returns, without waiting for copies.
    pub fn map(&self, array: &Array, mappings: &[Mapping]) -> Result<()> {
        array.map_on_idle(&self.idle, mappings)
    }

    pub fn write(
        &mut self,
        array: &Arc<Array>,
        level: u32,
        region: Region,
        buffer: &Staged,
        bytes: Range<usize>,
    ) -> Result<()> {
        let whole = (**buffer).as_ref();
        require!(
            bytes.start <= bytes.end && bytes.end <= whole.len(),
            "a copy overruns its buffer"
        );
        self.current.arrays.push(array.clone());
        self.keep(buffer);
        // SAFETY: both are kept, and so cannot be changed, until a fence after this has passed.
        unsafe { array.start_write(&self.stream, level, region, Texels::OnHost(&whole[bytes])) }
    }

    /// # Safety
    /// The region's texels must be at `address` when this stream gets there.
    pub unsafe fn write_from(
        &mut self,
        array: &Arc<Array>,
        level: u32,
        region: Region,
        address: Address,
    ) -> Result<()> {
        self.current.arrays.push(array.clone());
        // SAFETY: as the caller promises, and the array is kept until a fence after this has passed.
        unsafe { array.start_write(&self.stream, level, region, Texels::At(address)) }
    }

    /// Records a fence after the copies so far.
    pub fn fence(&mut self) -> Result<Fence> {
        let event = self.spare_events.pop().map_or_else(|| Event::new(&self.stream.context), Ok)?;
        event.record(&self.stream)?;
        self.fenced.push_back((event, std::mem::take(&mut self.current)));
        Ok(Fence(self.passed + self.fenced.len() as u64))
    }

    /// The last fence that has passed. Asking also submits work that the driver has batched.
    pub fn passed(&mut self) -> Result<Fence> {
        while self.fenced.front().map_or(Ok(false), |(event, _)| event.is_done())? {
            self.spare_events.extend(self.fenced.pop_front().map(|(event, _)| event));
            self.passed += 1;
        }
        Ok(Fence(self.passed))
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        // If this fails the context is lost, and no copy is running either.
        let _ = self.stream.synchronize();
    }
}
