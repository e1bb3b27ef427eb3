//! The offline renderer's loop: passes over the items that are left, as many at a time as fit.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Streamer, Waited};
use crate::backend::Backend;
use crate::error::require;
use crate::texture::PAGE_BYTES;
use crate::{Error, Result};

/// The most items in one pass.
const MAX_BATCH: usize = 1 << 22;
/// The loop gives up after this many passes in a row that neither load a tile nor finish an item,
/// or after the second many in which one item alone lacks room.
const IDLE_PASSES: u32 = 3;
const CROWDED_PASSES: u32 = 64;

/// Which items are still to do.
pub(crate) struct Passes {
    /// Those that have been taken up, in order. The next pass has the first `batch` of them.
    open: Vec<u32>,
    fresh: std::ops::Range<u32>,
    batch: usize,
    loads: u64,
    idle: u32,
    crowded: u32,
}

impl Passes {
    pub fn new(items: u32) -> Self {
        Self { open: Vec::new(), fresh: 0..items, batch: MAX_BATCH, loads: 0, idle: 0, crowded: 0 }
    }

    /// The items of the next pass, until there are none.
    pub fn next_batch(&mut self) -> Option<&[u32]> {
        self.open.extend(self.fresh.by_ref().take(self.batch.saturating_sub(self.open.len())));
        self.batch = self.batch.min(self.open.len());
        Some(&self.open[..self.batch]).filter(|items| !items.is_empty())
    }
}

impl<B: Backend> Streamer<B> {
    /// Runs passes over `items` pixels, paths or whatever else, until each has had only exact samples.
    /// Returns how many it took.
    ///
    /// `pass` gets the numbers of some items, in order. It runs one frame over them, keeps the results
    /// of those whose samples were all exact, and returns the others, in any order. This then waits
    /// for their tiles. An exact sample is the same whatever else is resident, so the results do not
    /// depend on the budget or the workers. If the tiles do not fit, passes get smaller until they do.
    ///
    /// It fails with [`Error::Budget`] if one item's tiles do not fit, and with [`Error::Load`] if one
    /// cannot be read.
    ///
    /// ```
    /// use miptail::{Config, Cpu, Lookup, Sampler, Streamer};
    ///
    /// // The samples below read 64 MiB of tiles.
    /// let mut streamer = Streamer::new(Cpu::new(), Config::default().device_budget(8 << 20))?;
    /// let desc = miptail::TextureDesc::new(1 << 17, 128, miptail::Format::RGBA8);
    /// let white = streamer.add(miptail::Procedural::new(desc, |_, _| [1.0; 4]), Sampler::point())?;
    /// let mut pixels = vec![[0.0; 4]; 1024];
    /// streamer.until_exact(1024, |streamer, items| {
    ///     let (frame, mut missed) = (streamer.begin_frame()?, Vec::new());
    ///     for &item in items {
    ///         let sample = frame.sample(white, Lookup::level([item as f32 / 1024.0, 0.5], 0.0));
    ///         if sample.exact { pixels[item as usize] = sample.color } else { missed.push(item) }
    ///     }
    ///     frame.finish().map(|_| missed)
    /// })?;
    /// assert!(pixels.iter().all(|pixel| *pixel == [1.0; 4]));
    /// # miptail::Result::<()>::Ok(())
    /// ```
    pub fn until_exact<E: From<Error>>(
        &mut self,
        items: u32,
        mut pass: impl FnMut(&mut Self, &[u32]) -> Result<Vec<u32>, E>,
    ) -> Result<u64, E> {
        let (mut passes, mut count) = (Passes::new(items), 0);
        self.set_offline(true);
        let run = || {
            while let Some(items) = passes.next_batch() {
                let missed = pass(self, items)?;
                self.after_pass(&mut passes, missed)?;
                count += 1;
            }
            Ok(count)
        };
        let result = catch_unwind(AssertUnwindSafe(run));
        self.set_offline(false);
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    pub(crate) fn set_offline(&mut self, is_offline: bool) {
        let residency = &mut self.shared.state.lock().residency;
        residency.set_offline(is_offline);
        self.shared.period.store(residency.period(), Relaxed);
    }

    /// Waits for what a pass has missed, and sizes the next.
    pub(crate) fn after_pass(&mut self, passes: &mut Passes, mut missed: Vec<u32>) -> Result<()> {
        missed.sort_unstable();
        missed.dedup();
        let (batch, mut items) = (passes.batch, passes.open[..passes.batch].iter());
        for item in &missed {
            require!(
                items.any(|own| own == item),
                "a pass missed item {item}, which it was not given"
            );
        }
        let done = batch - missed.len();
        passes.open.splice(..batch, missed);
        let waited = self.wait(Duration::MAX)?;
        let state = self.shared.state.lock();
        let loads = state.residency.totals().loads;
        let has_loaded = std::mem::replace(&mut passes.loads, loads) != loads;
        let is_short = waited == Waited::OverBudget;
        tracing::debug!(items = batch, done, is_short, "pass");
        if done > 0 {
            (passes.idle, passes.crowded) = (0, 0);
        } else if is_short {
            passes.crowded += u32::from(batch == 1);
        }
        passes.idle =
            if done > 0 || has_loaded || is_short && batch > 1 { 0 } else { passes.idle + 1 };
        passes.batch = match is_short {
            true if done <= batch / 8 => batch.div_ceil(2),
            false if done > 0 => (batch + batch.div_ceil(4)).min(MAX_BATCH),
            _ => batch,
        };
        if passes.idle < IDLE_PASSES && passes.crowded < CROWDED_PASSES {
            return Ok(());
        }
        let (item, pages) = (passes.open[0], u64::from(state.residency.capacity()));
        Err(match state.last_load_error.clone().filter(|_| waited == Waited::Failed) {
            Some(error) => error,
            None if is_short => Error::Budget {
                what: format!("item {item} alone"),
                needed: (pages + self.shared.report.lock().misses) * PAGE_BYTES as u64,
                available: pages * PAGE_BYTES as u64,
            },
            None => Error::Invalid(format!(
                "item {item} keeps missing, but asks for no tile: it samples a texture that is not there, or not of that shape"
            )),
        })
    }
}
