//! Mapping and filling arrays. What a copy needs is kept alive until it is done.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Array, Context, Event, Mapping, Stream};
use crate::Result;
use crate::error::require;
use crate::texture::Region;

type Kept = Vec<Arc<dyn Send + Sync>>;

pub(crate) struct Transfers {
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
            current: Vec::new(),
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

    /// Keeps something until the work queued before the next fence is done.
    pub(super) fn keep(&mut self, kept: Arc<dyn Send + Sync>) {
        self.current.push(kept);
    }

    /// Done when it returns. It does not wait for copies.
    pub fn map(&self, array: &Array, mappings: &[Mapping]) -> Result<()> {
        array.map_on_idle(&self.idle, mappings)
    }

    pub fn write<B: AsRef<[u8]> + Send + Sync + 'static>(
        &mut self,
        array: &Arc<Array>,
        level: u32,
        region: Region,
        buffer: &Arc<B>,
        bytes: Range<usize>,
    ) -> Result<()> {
        let whole = B::as_ref(buffer);
        require!(
            bytes.start <= bytes.end && bytes.end <= whole.len(),
            "a copy overruns its buffer"
        );
        self.current.extend([array.clone() as _, buffer.clone() as _]);
        // SAFETY: both are kept, and so cannot be changed, until a fence after this has passed.
        unsafe { array.start_write(&self.stream, level, region, &whole[bytes]) }
    }

    /// Returns the fence's number. They count from 1.
    pub fn fence(&mut self) -> Result<u64> {
        let event = self.spare_events.pop().map_or_else(|| Event::new(&self.stream.context), Ok)?;
        event.record(&self.stream)?;
        self.fenced.push_back((event, std::mem::take(&mut self.current)));
        Ok(self.passed + self.fenced.len() as u64)
    }

    /// The number of the last fence that has passed.
    pub fn passed(&mut self) -> Result<u64> {
        while self.fenced.front().map_or(Ok(false), |(event, _)| event.is_done())? {
            self.spare_events.extend(self.fenced.pop_front().map(|(event, _)| event));
            self.passed += 1;
        }
        Ok(self.passed)
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        // If this fails the context is lost, and no copy is running either.
        let _ = self.stream.synchronize();
    }
}
