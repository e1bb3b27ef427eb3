//! Where pages live and how they are sampled.
//!
//! A backend has two halves. Its [`Front`] belongs to the thread that runs frames, and must never
//! block it. Its [`Store`] belongs to the engine's thread, and makes the slow calls. Neither decides
//! anything: they carry out what the residency core plans, and say when it is done.

mod atlas;
mod cpu;
mod gpu;
mod reports;
mod sparse;
mod table;

use std::any::Any;
use std::sync::Arc;

pub use cpu::Cpu;
pub use gpu::Cuda;
pub(crate) use table::{Binding, Cell, Record, Table, TableSize, Update};

use crate::Result;
use crate::loader::{Buffer, Decoded};
use crate::residency::Feedback;
use crate::texture::{
    Extent, Hints, Layout, Lookup, Raster, Region, Run, Sample, Sampler, Slab, Tail, TextureDesc,
    TextureId,
};

/// What a [`Streamer`](crate::Streamer) runs on: [`Cuda`] or [`Cpu`]. Others cannot implement it.
#[expect(private_bounds, reason = "the private supertrait is the seal")]
pub trait Backend: Connect {}

pub(crate) trait Connect: Sized {
    type Front: Front;

    /// An error if the backend cannot follow the hints.
    fn costs(&self, hints: Hints) -> Result<Costs>;

    fn connect(self, setup: Setup) -> Result<Connection<Self::Front>>;
}

/// What a backend takes out of the device budget, apart from pages.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    pub fixed: u64,
    pub per_cell: u64,
    pub per_record: u64,
    /// The most blocks that it takes from the driver at once. A power of two.
    pub slab_blocks: u32,
}

impl Costs {
    pub fn table_bytes(&self, size: TableSize) -> u64 {
        self.fixed
            + self.per_cell * u64::from(size.cells)
            + self.per_record * u64::from(size.records)
    }
}

/// Refuses hints that a backend cannot follow, by name.
fn refuse(hints: Hints, why: &str) -> Result<()> {
    match hints.is_empty() {
        true => Ok(()),
        false => {
            Err(crate::Error::Unsupported(format!("the hint {hints} cannot be followed: {why}")))
        }
    }
}

pub(crate) struct Setup {
    pub hints: Hints,
    pub device_budget: u64,
    pub staging_budget: u64,
    /// Rouses the engine's thread.
    pub wake: Box<dyn Fn() + Send + Sync>,
}

pub(crate) struct Connection<F> {
    pub front: F,
    pub store: Box<dyn Store>,
    pub staging: Vec<Buffer>,
}

pub(crate) trait Front: Send {
    fn name(&self) -> &'static str;

    /// Whether it samples compressed blocks as they are.
    fn holds_blocks(&self) -> bool;

    /// A texture's tile, and what its array will take apart from pages. An error if it cannot be held.
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<(Extent, u64)>;

    /// Whether [`begin`](Self::begin) can be called now.
    fn check_begin(&self) -> Result<()> {
        Ok(())
    }

    /// Begins a frame for [`sample`](Self::sample) and [`read`](Self::read).
    fn begin(&mut self, update: Update) -> Result<()>;

    /// `lookups` is not empty.
    fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>>;

    fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>>;

    /// `pixels` is not empty. Returns whether all were exact.
    fn draw(&mut self, id: TextureId, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool>;

    fn is_open(&self) -> bool;

    /// Ends the frame, if one is open.
    fn end(&mut self) -> Result<()>;

    /// Waits until no ended frame is still running.
    fn drain(&mut self);
}

/// One texture's place in a store. Dropping the last share destroys it.
pub(crate) trait Array: Any + Send + Sync {
    /// Texture objects for a sampler, which last as long as the box. Only `sparse` has any.
    fn bind(&self, _: &Sampler) -> Result<(Binding, Box<dyn Send>)> {
        Ok((Binding::default(), Box::new(())))
    }
}

/// Work is carried out in the order given.
pub(crate) trait Store: Send {
    /// Called first, on the engine's thread.
    fn start(&mut self) {}

    /// Whether fills and frames end without anybody calling `wake`.
    fn needs_polling(&self) -> bool;

    /// Whether each row of tiles costs driver calls, so that long rows are worth waiting for.
    fn charges_by_row(&self) -> bool {
        false
    }

    /// `layout` has no tail yet.
    fn open(&mut self, layout: &Layout, hints: Hints) -> Result<(Arc<dyn Array>, Tail)>;

    fn commit(&mut self, slab: Slab) -> Result<()>;

    /// Starts to put `texels` into the pages of `runs`, which are in order.
    /// A fence must follow before any other call but a fill.
    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], texels: &[Decoded]) -> Result<()>;

    /// A number that [`filled`](Self::filled) will reach when all fills so far are in.
    fn fence(&mut self) -> Result<u64>;

    fn filled(&mut self) -> Result<u64>;

    /// The pages may be given to other tiles as soon as this returns.
    fn unmap(&mut self, array: &Arc<dyn Array>, runs: &[Run]) -> Result<()>;

    /// Waits for all work so far, and lets go of the arrays that it used.
    fn flush(&mut self) -> Result<()>;

    fn release(&mut self, slab: usize);

    /// The last frame whose every launch has ended.
    fn frames_done(&mut self) -> Result<u64>;

    /// The reports of frames that have ended since the last call. Of any but the last few, only
    /// uses matter, and they may be merged.
    fn feedback(&mut self) -> Vec<Feedback>;
}

/// A store's own type of array.
fn downcast<A: Array>(array: &Arc<dyn Array>) -> Result<&A> {
    let array: &dyn Any = &**array;
    array.downcast_ref().ok_or_else(|| crate::Error::other("an array is from another backend"))
}
