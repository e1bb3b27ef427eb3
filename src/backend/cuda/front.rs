//! Frames on a GPU: bringing the device's tables up to date, and fencing.
//!
//! Each frame's launches run after all of the previous frame's, on whatever streams. That is what
//! lets the tables change in between without a kernel ever seeing them move.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Paging;
use super::lookups::Lookups;
use super::reports::LastFrame;
use super::tables::Tables;
use crate::Result;
use crate::backend::{Binding, Front, Placement, Update, record};
use crate::cuda::{Context, Event, HostStream, Stream, Textures};
use crate::texture::{
    Derivatives, FrameIndex, Hints, Lookup, Raster, Region, Sample, TextureDesc, TextureId,
};

pub(crate) struct CudaFront {
    /// The stream that the backend was made with, for the frames that the streamer runs itself.
    own_stream: Stream,
    tables: Tables,
    paging: Box<dyn Paging>,
    /// Loaded on first use.
    lookups: Option<Lookups>,
    last_frame: Arc<LastFrame>,
    /// For making one stream wait for another.
    link: Event,
    /// The streams of the open frame, or else of the last. A frame begins and ends on the first.
    streams: Vec<Stream>,
    open_frame: Option<FrameIndex>,
}

impl CudaFront {
    pub(super) fn new(
        own_stream: Stream,
        tables: Tables,
        paging: Box<dyn Paging>,
        last_frame: Arc<LastFrame>,
    ) -> Result<Self> {
        Ok(Self {
            link: Event::new(&own_stream.context)?,
            own_stream,
            tables,
            paging,
            lookups: None,
            last_frame,
            streams: Vec::new(),
            open_frame: None,
        })
    }

    /// Checks that a frame can use one of the host's streams.
    pub fn stream(&self, stream: HostStream) -> Result<Stream> {
        let stream = Stream::of_host(&self.own_stream.context, stream)?;
        stream.check_usable().map(|()| stream)
    }

    pub fn begin_on(&mut self, stream: Stream, update: Update) -> Result<()> {
        if self.streams.first().is_some_and(|last| !last.is_same(&stream)) {
            stream.wait(&self.last_frame.event)?;
        }
        if let Some(size) = update.reset {
            self.tables.reset(&stream, size.records, size.cells)?;
        }
        let mut units = Vec::with_capacity(update.cells.len() + 5 * update.records.len());
        for (slot, record) in &update.records {
            let encode = |record| record::encode(record, self.paging.record_words(record));
            let encoded = record.as_ref().map(encode).unwrap_or_default();
            units.extend((slot.0 * record::UNITS..).zip(encoded));
        }
        // Long enough ago that the tile reports its first use.
        let (first, stamp) =
            (self.tables.first_cell(), (update.frame.0 as u32).wrapping_sub(1 << 30));
        units.extend(update.cells.iter().map(|(index, cell)| {
            (first + index, [cell.tile.0 as u32, (cell.tile.0 >> 32) as u32, cell.page.0, stamp])
        }));
        self.streams.clear();
        self.streams.push(stream);
        self.open_frame = Some(update.frame);
        self.tables.begin_frame(&self.streams[0], update.frame.0, update.period, &units)
    }

    pub fn join(&mut self, stream: HostStream) -> Result<()> {
        let stream = self.stream(stream)?;
        if !self.streams.iter().any(|joined| joined.is_same(&stream)) {
            self.link.record(&self.streams[0])?;
            stream.wait(&self.link)?;
            self.streams.push(stream);
        }
        Ok(())
    }

    pub fn texture_object(&self, binding: Option<&Binding>) -> Result<Option<u64>> {
        self.paging.texture_object(binding)
    }

    pub fn textures(&self) -> Textures<'_> {
        self.tables.textures()
    }
}

impl Front for CudaFront {
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<Placement> {
        self.paging.measure(desc, hints)
    }

    fn check_begin(&self) -> Result<()> {
        self.own_stream.check_usable()
    }

    fn begin(&mut self, update: Update) -> Result<()> {
        self.begin_on(self.own_stream.clone(), update)
    }

    fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        loaded(&mut self.lookups, &self.own_stream.context)?.sample(
            &self.tables,
            &self.streams[0],
            id,
            lookups,
        )
    }

    fn derivatives(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Derivatives>> {
        loaded(&mut self.lookups, &self.own_stream.context)?.derivatives(
            &self.tables,
            &self.streams[0],
            id,
            lookups,
        )
    }

    fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>> {
        loaded(&mut self.lookups, &self.own_stream.context)?.read(
            &self.tables,
            &self.streams[0],
            id,
            level,
            region,
        )
    }

    fn draw(&mut self, id: TextureId, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool> {
        loaded(&mut self.lookups, &self.own_stream.context)?.draw(
            &self.tables,
            &self.streams[0],
            id,
            raster,
            pixels,
        )
    }

    fn is_open(&self) -> bool {
        self.open_frame.is_some()
    }

    fn end(&mut self) -> Result<()> {
        let (Some(frame), [first, others @ ..]) = (self.open_frame.take(), &self.streams[..])
        else {
            return Ok(());
        };
        let fence = || {
            self.streams.iter().try_for_each(Stream::check_usable)?;
            for other in others {
                self.link.record(other)?;
                first.wait(&self.link)?;
            }
            self.tables.end_frame(first)?;
            self.last_frame.event.record(first)?;
            self.last_frame.number.store(frame.0, Relaxed);
            Ok(())
        };
        // With no fence, only this keeps the frame's kernels from outliving the tables.
        fence().inspect_err(|_| self.streams.iter().for_each(|stream| drop(stream.synchronize())))
    }

    fn drain(&mut self) {
        // If this fails the context is lost, and nothing is running either.
        let _ = self.last_frame.event.synchronize();
    }
}

fn loaded<'a>(lookups: &'a mut Option<Lookups>, context: &Context) -> Result<&'a Lookups> {
    match lookups {
        Some(lookups) => Ok(lookups),
        None => Ok(lookups.insert(Lookups::new(context)?)),
    }
}
