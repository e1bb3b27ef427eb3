//! The contract between the engine and a backend: who calls what, on which thread, in which order, and
//! what may fail.
//!
//! A backend decides nothing. The residency core plans which tile goes into which page, and the backend
//! carries that out and says when it is done. Arguments have been validated above this layer, against
//! the backend's [`Capabilities`]. Nothing above it asks which backend it is.
//!
//! # The two halves
//!
//! [`Connect::connect`] gives two halves, which share only what the backend arranges between them.
//!
//! - The [`Front`] belongs to the thread that runs frames. Beginning and ending a frame must not wait for
//!   the device.
//! - The [`Store`] belongs to the engine's thread. It makes the slow calls, and the engine holds no lock
//!   meanwhile. It carries out work in the order given.
//!
//! # The life of a page
//!
//! 1. [`Store::commit`] makes its slab.
//! 2. [`Store::fill`] starts to put a tile into it, in an array from [`Store::open`]. [`Store::fence`]
//!    follows one or more fills.
//! 3. When [`Store::poll`] has reached that fence, the engine enters the tile in the table. Samples see
//!    it from the next [`Front::begin`] on, whose [`Update`] carries the change.
//! 4. To evict the tile, the engine takes it out of the table, and waits until `poll` says that every
//!    frame begun before then has ended.
//! 5. [`Store::unmap`] frees the page, which can then be filled again at once.
//! 6. When no page of a slab is in use, [`Store::flush`] and then [`Store::release`] may give it back.
//!
//! Tiles of one colour share a page. Each is filled and unmapped by itself, so a page that frames are reading
//! can be filled again with the same texels. Tails in lots of one page leave one another untouched.
//!
//! A tile that is dropped on its way in goes from step 2 to step 5, perhaps before its fence has passed.
//!
//! # Frames
//!
//! Frames are numbered from 1, and one is open at a time. All samples of a frame see the tables as its
//! `Update` left them, so a frame's work must run after all of the previous frame's. A sampler reads only
//! tiles that are in the table. It reports each tile that it misses, and each that it reads if that has
//! not reported for `Update::period` frames. [`Store::feedback`] hands those reports to the engine.
//!
//! # Failure
//!
//! | what fails | outcome |
//! |---|---|
//! | `capabilities`, `connect` | No streamer is made |
//! | `Front::measure`, `Store::open`, `Array::bind` | That texture is refused, or fails |
//! | `Store::commit`, for lack of memory | Streaming goes on in the slabs that there are |
//! | A load, as listed in [`Polled::failed`] | If it was encoded, it is read again and decoded on the host. Otherwise its tiles fail |
//! | `Front::check_begin`, `sample`, `derivatives`, `read`, `draw` | That call fails |
//! | Anything else | The streamer stops. Both halves are still dropped, the store after `Front::drain` |

use std::any::Any;
use std::ops::DerefMut;
use std::sync::Arc;

use super::table::{TableSize, Update};
use crate::codec::batch::Batch;
use crate::texture::{
    Derivatives, Extent, Feedback, FewSlabs, FrameIndex, Hints, Layout, Lookup, PageClass, Piece,
    Raster, Region, Run, Sample, Sampler, Slab, Tail, TextureDesc, TextureId, Tile,
};
use crate::{Error, Result};

/// What a [`Streamer`](crate::Streamer) runs on: [`Cuda`](crate::Cuda), [`Cpu`](crate::Cpu), `Wgpu`, or
/// [`AnyBackend`](crate::AnyBackend) for any of them. Other crates cannot implement it.
#[expect(private_bounds, reason = "the private supertrait is the seal")]
pub trait Backend: Connect {}

pub(crate) trait Connect: Sized {
    type Front: Front;

    /// What the backend can do, with these hints for the whole streamer. It fails if it cannot follow them.
    fn capabilities(&self, hints: Hints) -> Result<Capabilities>;

    fn connect(self, setup: Setup) -> Result<Connection<Self::Front>>;
}

/// What a backend can do and what that costs, as data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// As [`Streamer::backend_name`](crate::Streamer::backend_name) gives it.
    pub name: &'static str,
    /// It samples compressed blocks as they are. Otherwise workers decode them first.
    pub holds_blocks: bool,
    /// It takes [`Payload::Encoded`], given [scratch memory](Store::set_scratch).
    pub decodes: bool,
    /// It can put the tail of a tiny texture into a [lot](crate::texture::Page::lot) of a page.
    pub has_lots: bool,
    /// Its samplers may have been compiled against a header that knew no lots.
    pub hides_lots: bool,
    /// Fills and frames end without a call of [`Setup::wake`], so the engine must poll for them.
    pub needs_polling: bool,
    /// Each row of tiles costs driver calls, so the engine gathers long rows for a fill.
    pub charges_by_row: bool,
    pub costs: Costs,
}

/// The bytes that a backend takes out of the device budget, apart from pages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Costs {
    pub fixed: u64,
    pub per_cell: u64,
    pub per_record: u64,
    /// The most blocks that it takes from the driver at once. It is a power of two.
    pub slab_blocks: u32,
    pub few_slabs: Option<FewSlabs>,
}

impl Costs {
    pub fn table_bytes(&self, size: TableSize) -> u64 {
        self.fixed
            + self.per_cell * u64::from(size.cells)
            + self.per_record * u64::from(size.records)
    }
}

pub(crate) struct Setup {
    pub hints: Hints,
    pub device_budget: u64,
    pub staging_budget: u64,
    /// Whether the backend's decoders may be used.
    pub decodes: bool,
    /// Wakes the engine's thread.
    pub wake: Box<dyn Fn() + Send + Sync>,
}

pub(crate) struct Connection<F> {
    pub front: F,
    pub store: Box<dyn Store>,
    /// At least two buffers of `STAGING_BYTES` each, of the kind of memory that the store reads fastest.
    pub staging: Vec<Box<dyn DerefMut<Target = [u8]> + Send + Sync>>,
    pub on_wait: Option<WaitHook>,
}

/// Called on a host's thread with `true` before it waits for the engine, and with `false` after. It is for a
/// store whose work can only go on at such times and when a frame begins.
pub(crate) type WaitHook = Box<dyn Fn(bool) + Send + Sync>;

/// How a backend would hold one texture.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    /// The texels that fill one page.
    pub tile: Extent,
    pub class: PageClass,
    /// What its array takes out of the device budget while it is open, apart from pages.
    pub array_bytes: u64,
}

/// The half of a backend that runs frames.
pub(crate) trait Front: Send {
    /// Says how a texture would be held, or why it cannot be. It allocates nothing for the texture.
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<Placement>;

    /// Fails if [`begin`](Self::begin) cannot be called now.
    fn check_begin(&self) -> Result<()> {
        Ok(())
    }

    /// Begins a frame for [`sample`](Self::sample), [`read`](Self::read) or [`draw`](Self::draw).
    fn begin(&mut self, update: Update) -> Result<()>;

    /// Makes the lookups, of which there is at least one, and waits for their results.
    fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>>;

    /// The same, with the derivatives of each colour.
    fn derivatives(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Derivatives>>;

    /// Fetches each texel of a region, and waits for the results.
    fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>>;

    /// Draws at least one pixel, and returns whether every sample was exact.
    fn draw(&mut self, id: TextureId, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool>;

    /// Whether a frame has been begun and not ended.
    fn is_open(&self) -> bool;

    /// Ends the frame, if one is open.
    fn end(&mut self) -> Result<()>;

    /// Waits until no ended frame is still running.
    fn drain(&mut self);
}

/// One texture's place in a store. Dropping the last share destroys it.
pub(crate) trait Array: Any + Send + Sync {
    /// Makes whatever kernels need to read the array with this sampler, if they need anything.
    /// The thread that runs frames calls this too.
    fn bind(&self, _: &Sampler) -> Result<Option<Binding>> {
        Ok(None)
    }
}

/// A backend's own objects for one array and sampler. The engine passes it to the front in the texture's
/// record without looking inside, and keeps it until the frames that could use it have ended.
pub(crate) type Binding = Arc<dyn Any + Send + Sync>;

/// Bytes that stay unchanged for as long as a store keeps a share of them.
pub(crate) type Staged = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// What one load brings to its pages.
#[derive(Clone)]
pub(crate) enum Payload {
    /// Decoded texels. They are in one of the backend's staging buffers, unless they are a tail that is
    /// too large for one.
    Texels { pieces: Vec<Piece>, bytes: Staged },
    /// Stored tiles, in a staging buffer, for a backend that [decodes](Capabilities::decodes). The batch has
    /// a target for each page of the pieces, in order. It is never a tail.
    Encoded { pieces: Vec<Piece>, bytes: Staged, batch: Batch },
}

impl Payload {
    pub fn pieces(&self) -> &[Piece] {
        let (Self::Texels { pieces, .. } | Self::Encoded { pieces, .. }) = self;
        pieces
    }
}

/// A place in the order of a store's work. Later fences compare as greater or equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fence(pub u64);

/// How far a store has got.
#[derive(Default)]
pub(crate) struct Polled {
    /// Every fill before this fence has ended, or will have before the work of any frame that begins now.
    pub filled: Fence,
    /// Every launch of this frame, and of those before it, has ended.
    pub frames_done: FrameIndex,
    /// The loads that have failed on the device since the last poll, each named by one of its tiles.
    /// A load is listed no later than its fence is reached.
    pub failed: Vec<(Tile, Error)>,
}

/// Why a slab could not be made. Each kind has the error that the host is given.
pub(crate) enum CommitError {
    OutOfMemory(Error),
    Fatal(Error),
}

/// The half of a backend that holds the pages.
pub(crate) trait Store: Send {
    /// Called first, on the engine's thread.
    fn start(&mut self) {}

    /// Makes a texture's array, and says which of its levels form the tail. `layout` has no tail yet.
    fn open(&mut self, layout: &Layout, hints: Hints) -> Result<(Arc<dyn Array>, Tail)>;

    /// Takes a slab's memory from the driver.
    fn commit(&mut self, slab: Slab) -> Result<(), CommitError>;

    /// Gives the decoders this much of the budget, and waits for any that they had to be free.
    fn set_scratch(&mut self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    /// Starts to put the payloads into the pages of `runs`, which are sorted by tile. Only another fill
    /// or a fence can be the next call.
    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], payloads: &[Payload]) -> Result<()>;

    /// Returns a fence that [`poll`](Self::poll) will reach when all fills so far have ended.
    fn fence(&mut self) -> Result<Fence>;

    /// Says how far the store has got, without waiting.
    fn poll(&mut self) -> Result<Polled>;

    /// Takes pages out of an array. They may be given to other tiles as soon as this returns.
    fn unmap(&mut self, array: &Arc<dyn Array>, runs: &[Run]) -> Result<()>;

    /// Makes it safe to destroy arrays and release slabs, by waiting for all work so far if need be.
    fn flush(&mut self) -> Result<()>;

    /// Gives a slab's memory back to the driver. It may be one whose commit failed.
    fn release(&mut self, slab: usize);

    /// The reports of each frame that has ended since the last call, oldest first. A store that has
    /// fallen far behind may merge its oldest frames into one, and lose their oldest reports.
    fn feedback(&mut self) -> Vec<Feedback>;
}

/// Recovers a store's own type of array.
pub(super) fn downcast<A: Array>(array: &Arc<dyn Array>) -> Result<&A> {
    let array: &dyn Any = &**array;
    array.downcast_ref().ok_or_else(|| Error::other("an array is from another backend"))
}

/// Refuses, by name, hints that a backend cannot follow.
pub(super) fn refuse(hints: Hints, why: &str) -> Result<()> {
    match hints.is_empty() {
        true => Ok(()),
        false => Err(Error::Unsupported(format!("the hint {hints} cannot be followed: {why}"))),
    }
}
