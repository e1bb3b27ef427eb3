//! Frames: the spans in which textures are sampled, and during which they hold still.

use std::sync::atomic::Ordering::Relaxed;

use super::{FrameReport, Streamer};
use crate::backend::{AnyBackend, AnyFront, Backend, Cpu, Cuda, Front, Update};
use crate::cuda::{HostStream, Textures};
use crate::engine::{LastFeedback, Shared};
use crate::texture::{Derivatives, Lookup, Raster, Sample, TextureId, Viewport};
use crate::{Error, Result};

/// One frame. All of its samples see the same tiles, whatever lands meanwhile.
///
/// Dropping it finishes it.
pub struct Frame<'a, B: Backend> {
    pub(super) front: &'a mut B::Front,
    shared: &'a Shared,
    number: u64,
}

/// A frame of a streamer whose backend was chosen when the program ran.
///
/// ```
/// use miptail::{AnyBackend, AnyFrame, Config, Lookup, Sampler, Streamer};
///
/// let mut streamer: Streamer = Streamer::new(AnyBackend::auto(), Config::default())?;
/// let map = streamer.add(miptail::terrain(1 << 20), Sampler::trilinear())?;
/// let frame = streamer.begin_frame()?;
/// match &frame {
///     AnyFrame::Cpu(frame) => _ = frame.sample(map, Lookup::level([0.25, 0.75], 0.0)),
///     AnyFrame::Cuda(frame) => _ = frame.textures(), // The argument of the host's kernels.
///     _ => {}
/// }
/// frame.finish()?;
/// # miptail::Result::<()>::Ok(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum AnyFrame<'a> {
    /// It is sampled from Rust.
    Cpu(Frame<'a, Cpu>),
    /// It is sampled by kernels.
    Cuda(Frame<'a, Cuda>),
    /// It is sampled by shaders.
    #[cfg(feature = "wgpu-30")]
    Wgpu(Frame<'a, crate::Wgpu>),
}

impl<B: Backend> Streamer<B> {
    /// Begins a frame, and returns its number.
    pub(super) fn start_frame(
        &mut self,
        begin: impl FnOnce(&mut B::Front, Update) -> Result<()>,
    ) -> Result<u64> {
        self.end_frame()?;
        let period =
            if std::mem::take(&mut self.has_waited) { 1 } else { self.shared.period.load(Relaxed) };
        let update = self.shared.table.lock().begin_frame(period);
        let number = update.frame.0;
        // After a failure the device's tables are in doubt, so nothing more may be sampled.
        begin(&mut self.front, update).inspect_err(|error| self.shared.fail(error.clone()))?;
        Ok(number)
    }

    pub(super) fn frame(&mut self, number: u64) -> Frame<'_, B> {
        Frame { front: &mut self.front, shared: &self.shared, number }
    }

    /// Ends the open frame, if there is one: a `Frame` can be leaked.
    pub(super) fn end_frame(&mut self) -> Result<()> {
        end_frame(&mut self.front, &self.shared)
    }

    /// Runs a frame of the streamer's own.
    pub(super) fn own_frame<T>(
        &mut self,
        work: impl FnOnce(&mut B::Front) -> Result<T>,
    ) -> Result<T> {
        self.front.check_begin()?;
        let number = self.start_frame(B::Front::begin)?;
        let frame = self.frame(number);
        let result = work(frame.front)?;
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

    /// Like [`sample`](Self::sample), with the derivatives of each colour.
    pub fn derivatives(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Derivatives>> {
        self.own_frame(|front| {
            if lookups.is_empty() { Ok(Vec::new()) } else { front.derivatives(id, lookups) }
        })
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
        let raster = self.raster(id, view, pixels.len())?;
        self.own_frame(
            |front| if pixels.is_empty() { Ok(true) } else { front.draw(id, &raster, pixels) },
        )
    }

    pub(super) fn raster(&self, id: TextureId, view: &Viewport, pixels: usize) -> Result<Raster> {
        let (desc, grid) = match self.mosaic(id) {
            Some((desc, grid)) => self.check_alpha(id, desc.alpha).map(|()| (desc, Some(grid)))?,
            None => (self.desc(id)?, None),
        };
        view.raster(&desc, grid, self.shared.table.lock().flips_v(id.slot()), pixels)
    }
}

fn end_frame(front: &mut impl Front, shared: &Shared) -> Result<()> {
    if front.is_open() {
        front.end().inspect_err(|error| shared.fail(error.clone()))?;
    }
    shared.check()
}

impl Streamer<Cuda> {
    /// Begins a frame on a stream. Its launches run after all of the previous frame's.
    pub fn begin_frame(&mut self, stream: impl Into<HostStream>) -> Result<Frame<'_, Cuda>> {
        let stream = self.front.stream(stream.into())?;
        let number = self.start_frame(|front, update| front.begin_on(stream, update))?;
        Ok(self.frame(number))
    }
}

impl Streamer<Cpu> {
    /// Begins a frame. Any number of threads can sample it.
    pub fn begin_frame(&mut self) -> Result<Frame<'_, Cpu>> {
        let number = self.start_frame(Front::begin)?;
        Ok(self.frame(number))
    }
}

impl Streamer<AnyBackend> {
    /// Begins a frame. On CUDA, it is on the stream that the backend was made with.
    pub fn begin_frame(&mut self) -> Result<AnyFrame<'_>> {
        self.front.check_begin()?;
        let number = self.start_frame(Front::begin)?;
        Ok(self.any_frame(number))
    }

    /// Begins a frame on a CUDA stream. It fails if the backend is not on CUDA.
    pub fn begin_frame_on(&mut self, stream: impl Into<HostStream>) -> Result<Frame<'_, Cuda>> {
        let name = self.backend_name();
        let no_streams = || Error::Unsupported(format!("the {name} backend has no streams"));
        let stream = self.front.on_cuda().ok_or_else(no_streams)?.stream(stream.into())?;
        let begin = |front: &mut AnyFront, update| {
            front.on_cuda().ok_or_else(no_streams)?.begin_on(stream, update)
        };
        let number = self.start_frame(begin)?;
        Ok(Frame {
            front: self.front.on_cuda().ok_or_else(no_streams)?,
            shared: &self.shared,
            number,
        })
    }

    fn any_frame(&mut self, number: u64) -> AnyFrame<'_> {
        let shared = &*self.shared;
        match &mut self.front {
            AnyFront::Cpu(front) => AnyFrame::Cpu(Frame { front, shared, number }),
            AnyFront::Cuda(front) => AnyFrame::Cuda(Frame { front, shared, number }),
            #[cfg(feature = "wgpu-30")]
            AnyFront::Wgpu(front) => AnyFrame::Wgpu(Frame { front, shared, number }),
        }
    }
}

/// C cannot hold a borrow, so it leaks each frame, and takes it up again with these.
#[cfg(feature = "capi")]
impl Streamer<AnyBackend> {
    pub(crate) fn has_open_frame(&self) -> bool {
        self.front.is_open()
    }

    pub(crate) fn has_streams(&self) -> bool {
        matches!(self.front, AnyFront::Cuda(_))
    }

    pub(crate) fn open_frame(&mut self) -> Result<std::mem::ManuallyDrop<AnyFrame<'_>>> {
        crate::error::require!(self.front.is_open(), "no frame has been begun");
        let number = self.shared.table.lock().begun().0;
        Ok(std::mem::ManuallyDrop::new(self.any_frame(number)))
    }

    /// What samples within the open frame, as [`Frame::sample`] does.
    pub(crate) fn open_frame_view(&self) -> Result<&crate::backend::View> {
        let AnyFront::Cpu(front) = &self.front else {
            return Err(Error::Unsupported(
                "only kernels can sample within a frame on a GPU".into(),
            ));
        };
        crate::error::require!(front.is_open(), "no frame has been begun");
        Ok(&front.view)
    }
}

impl<B: Backend> Frame<'_, B> {
    /// Says that every launch or pass of the frame has been queued or submitted. It does not wait for them.
    pub fn finish(self) -> Result<FrameReport> {
        end_frame(self.front, self.shared)?;
        let LastFeedback { frame, misses, over_budget } = *self.shared.last_feedback.lock();
        Ok(FrameReport { frame: self.number, reported_frame: frame.0, misses, over_budget })
    }
}

impl AnyFrame<'_> {
    /// As [`Frame::finish`].
    pub fn finish(self) -> Result<FrameReport> {
        match self {
            Self::Cpu(frame) => frame.finish(),
            Self::Cuda(frame) => frame.finish(),
            #[cfg(feature = "wgpu-30")]
            Self::Wgpu(frame) => frame.finish(),
        }
    }
}

impl<B: Backend> Drop for Frame<'_, B> {
    fn drop(&mut self) {
        // A failure has stopped the streamer, whose next call reports it.
        let _ = end_frame(self.front, self.shared);
        self.shared.wake();
    }
}

impl<B: Backend> std::fmt::Debug for Frame<'_, B> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Frame").field("number", &self.number).finish_non_exhaustive()
    }
}

impl Frame<'_, Cuda> {
    /// The kernel argument. Launch with it only before the frame is finished, and only on the frame's
    /// stream or one that has [joined](Self::join).
    pub fn textures(&self) -> Textures<'_> {
        self.front.textures()
    }

    /// Lends a texture's plain `cudaTextureObject_t` for this frame, or `None` if nothing of it has
    /// been asked for.
    ///
    /// Reading through it requests nothing and keeps nothing. It is right only in regions that were
    /// [requested](Streamer::request) or [pinned](Streamer::pin), and had loaded when the frame began.
    /// Reading elsewhere can fault the context, if the tile there is being mapped or unmapped.
    /// Only `sparse` has such objects.
    pub fn texture_object(&self, id: TextureId) -> Result<Option<u64>> {
        let state = self.shared.state.lock();
        self.front.texture_object(state.texture(id)?.binding.as_ref())
    }

    /// Lets another stream take part. It waits for what the frame's stream has queued so far, and
    /// that stream waits for it when the frame is finished.
    pub fn join(&mut self, stream: impl Into<HostStream>) -> Result<()> {
        self.front.join(stream.into())
    }
}

impl Frame<'_, Cpu> {
    /// A filtered colour, as `miptail::sample_level` and `sample_grad` give in a kernel.
    #[inline]
    pub fn sample(&self, id: TextureId, lookup: Lookup) -> Sample {
        self.front.view.sample(id, &lookup)
    }

    /// A filtered colour and its derivatives, as `miptail::sample_derivatives` gives in a kernel.
    #[inline]
    pub fn derivatives(&self, id: TextureId, lookup: Lookup) -> Derivatives {
        self.front.view.derivatives(id, &lookup)
    }

    /// One texel of a level, unfiltered. A position outside the level means the nearest inside.
    #[inline]
    pub fn fetch(&self, id: TextureId, level: u32, texel: [u32; 3]) -> Sample {
        self.front.view.fetch(id, level, texel)
    }
}
