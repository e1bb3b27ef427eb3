//! Frames: the spans in which textures are sampled, and during which they hold still.

use std::sync::atomic::Ordering::Relaxed;

use super::{FrameReport, Streamer};
use crate::Result;
use crate::backend::{Backend, Cpu, Cuda, Front, Update};
use crate::cuda::{HostStream, Textures};
use crate::texture::{Lookup, Sample, TextureId, Viewport};

/// One frame. All of its samples see the same tiles, whatever lands meanwhile.
///
/// Dropping it finishes it.
#[derive(Debug)]
pub struct Frame<'a, B: Backend> {
    streamer: &'a mut Streamer<B>,
    number: u64,
}

impl<B: Backend> Streamer<B> {
    fn start_frame(
        &mut self,
        begin: impl FnOnce(&mut B::Front, Update) -> Result<()>,
    ) -> Result<Frame<'_, B>> {
        self.end_frame()?;
        let period =
            if std::mem::take(&mut self.has_waited) { 1 } else { self.shared.period.load(Relaxed) };
        let update = self.shared.table.lock().begin_frame(period);
        let number = update.frame.0;
        // After a failure the device's tables are in doubt, so nothing more may be sampled.
        begin(&mut self.front, update).inspect_err(|error| self.shared.fail(error.clone()))?;
        Ok(Frame { streamer: self, number })
    }

    /// Ends the open frame, if there is one: a `Frame` can be leaked.
    pub(super) fn end_frame(&mut self) -> Result<()> {
        if self.front.is_open() {
            self.front.end().inspect_err(|error| self.shared.fail(error.clone()))?;
        }
        self.shared.check()
    }

    pub(super) fn own_frame<T>(
        &mut self,
        work: impl FnOnce(&mut B::Front) -> Result<T>,
    ) -> Result<T> {
        self.front.check_begin()?;
        let frame = self.start_frame(B::Front::begin)?;
        let result = work(&mut frame.streamer.front)?;
        frame.finish()?;
        Ok(result)
    }

    /// Runs one frame that makes these lookups, on the GPU or on all cores, and waits for its
    /// results. It does not wait for the tiles that it misses. As in a kernel, an unknown id gives transparent black.
    pub fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        self.own_frame(
            |front| if lookups.is_empty() { Ok(Vec::new()) } else { front.sample(id, lookups) },
        )
    }

    /// Likewise runs one frame that draws a view of a texture, row by row, as opaque sRGB red, green,
    /// blue and alpha. Returns whether all of it was exact. A view that is over the budget, or has a failed
    /// tile, never will be: [`wait`](Self::wait) tells those from one that is loading.
    ///
    /// ```
    /// use miptail::{Config, Cpu, Sampler, Streamer, Viewport};
    ///
    /// let mut streamer = Streamer::new(Cpu::new(), Config::default())?;
    /// let map = streamer.add(miptail::terrain(1 << 20), Sampler::trilinear())?;
    /// let (wake, woken) = std::sync::mpsc::channel();
    /// streamer.set_waker(move || wake.send(()).unwrap_or_default());
    ///
    /// let (view, mut pixels) = (Viewport::new(320, 200).at([5e5, 5e5], 4.0), vec![[0; 4]; 320 * 200]);
    /// let is_exact = streamer.draw(map, &view, &mut pixels)?;
    /// assert!(!is_exact);
    /// // Show what there is, and sleep until there is input or a better picture.
    /// woken.recv().unwrap();
    /// streamer.draw(map, &view, &mut pixels)?;
    /// # miptail::Result::<()>::Ok(())
    /// ```
    pub fn draw(&mut self, id: TextureId, view: &Viewport, pixels: &mut [[u8; 4]]) -> Result<bool> {
        let raster = match self.mosaic(id) {
            Some((desc, grid)) => self
                .check_alpha(id, desc.alpha)
                .and_then(|()| view.raster(&desc, Some(grid), pixels.len())),
            None => view.raster(&self.desc(id)?, None, pixels.len()),
        }?;
        self.own_frame(
            |front| if pixels.is_empty() { Ok(true) } else { front.draw(id, &raster, pixels) },
        )
    }

    #[cfg(feature = "capi")]
    pub(crate) fn check_no_frame(&self) -> Result<()> {
        crate::error::require!(!self.front.is_open(), "this must wait until the frame is finished");
        Ok(())
    }

    /// The frame that was begun and then leaked, for callers that cannot hold a borrow.
    #[cfg(feature = "capi")]
    pub(crate) fn open_frame(&mut self) -> Result<std::mem::ManuallyDrop<Frame<'_, B>>> {
        crate::error::require!(self.front.is_open(), "no frame has been begun");
        let number = self.shared.table.lock().begun().0;
        Ok(std::mem::ManuallyDrop::new(Frame { streamer: self, number }))
    }
}

impl Streamer<Cuda> {
    /// Begins a frame on a stream. Its launches run after all of the previous frame's.
    pub fn begin_frame(&mut self, stream: impl Into<HostStream>) -> Result<Frame<'_, Cuda>> {
        let stream = self.front.stream(stream.into())?;
        self.start_frame(|front, update| front.begin_on(stream, update))
    }
}

impl Streamer<Cpu> {
    /// Begins a frame. Any number of threads can sample it.
    pub fn begin_frame(&mut self) -> Result<Frame<'_, Cpu>> {
        self.start_frame(Front::begin)
    }

    /// As [`Frame::sample`], within a frame that was leaked.
    #[cfg(feature = "capi")]
    pub(crate) fn sample_in_open_frame(&self, id: TextureId, lookup: &Lookup) -> Result<Sample> {
        crate::error::require!(self.front.is_open(), "no frame has been begun");
        Ok(self.front.view.sample(id, lookup))
    }
}

impl<B: Backend> Frame<'_, B> {
    /// Says that every launch of the frame has been queued. It does not wait for them.
    pub fn finish(self) -> Result<FrameReport> {
        self.streamer.end_frame()?;
        Ok(FrameReport { frame: self.number, ..*self.streamer.shared.report.lock() })
    }
}

impl<B: Backend> Drop for Frame<'_, B> {
    fn drop(&mut self) {
        // A failure has stopped the streamer, whose next call reports it.
        let _ = self.streamer.end_frame();
        self.streamer.shared.wake();
    }
}

impl Frame<'_, Cuda> {
    /// The kernel argument. Launch with it only before the frame is finished, and only on the frame's
    /// stream or one that has [joined](Self::join).
    pub fn textures(&self) -> Textures<'_> {
        self.streamer.front.textures()
    }

    /// Lends a texture's plain `cudaTextureObject_t` for this frame, or `None` if nothing of it has
    /// been asked for.
    ///
    /// Reading through it requests nothing and keeps nothing. It is right only in regions that were
    /// [requested](Streamer::request) or [pinned](Streamer::pin), and had loaded when the frame began.
    /// Reading elsewhere can fault the context, if the tile there is being mapped or unmapped.
    /// Only `sparse` has such objects.
    pub fn texture_object(&self, id: TextureId) -> Result<Option<u64>> {
        let state = self.streamer.shared.state.lock();
        self.streamer.front.texture_object(state.texture(id)?.bound.as_ref())
    }

    /// Lets another stream take part. It waits for what the frame's stream has queued so far, and
    /// that stream waits for it when the frame is finished.
    pub fn join(&mut self, stream: impl Into<HostStream>) -> Result<()> {
        self.streamer.front.join(stream.into())
    }
}

impl Frame<'_, Cpu> {
    /// A filtered colour, as `miptail::sample_level` and `sample_grad` give in a kernel.
    #[inline]
    pub fn sample(&self, id: TextureId, lookup: Lookup) -> Sample {
        self.streamer.front.view.sample(id, &lookup)
    }

    /// One texel of a level, unfiltered. A position outside the level means the nearest inside.
    #[inline]
    pub fn fetch(&self, id: TextureId, level: u32, texel: [u32; 3]) -> Sample {
        self.streamer.front.view.fetch(id, level, texel)
    }
}
