//! The offline renderer's loop: passes over the items that are left, as many at a time as fit.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Streamer, Waited};
use crate::backend::Backend;
use crate::engine::State;
use crate::error::require;
use crate::residency::Residency;
use crate::texture::PAGE_BYTES;
use crate::{Error, Result};

/// The most items in one pass.
const MAX_BATCH: usize = 1 << 22;
/// The loop gives up after this many passes in a row that neither load a tile nor finish an item,
/// or after the second many in which one item alone lacks room.
const IDLE_PASSES: u32 = 3;
const CROWDED_PASSES: u32 = 64;
/// It waits this long for a failure that may pass, and runs a pass at this interval meanwhile.
const OUTAGE_LIMIT: Duration = Duration::from_secs(10);
const OUTAGE_INTERVAL: Duration = Duration::from_millis(250);

/// Which items are still to do.
pub(crate) struct Passes {
    /// Those that have been taken up, in order. The next pass has the first `batch` of them.
    open: Vec<u32>,
    fresh: std::ops::Range<u32>,
    batch: usize,
    /// How many tiles had loaded after the last pass.
    loads: u64,
    /// The passes in a row that have got nowhere, and those in which one item has lacked room.
    idle: u32,
    crowded: u32,
    /// When a pass first got nowhere because of a transient failure.
    outage_began: Option<Instant>,
}

impl Passes {
    pub fn new(items: u32) -> Self {
        Self {
            open: Vec::new(),
            fresh: 0..items,
            batch: MAX_BATCH,
            loads: 0,
            idle: 0,
            crowded: 0,
            outage_began: None,
        }
    }

    /// The items of the next pass, until there are none.
    pub fn next_batch(&mut self) -> Option<&[u32]> {
        self.open.extend(self.fresh.by_ref().take(self.batch.saturating_sub(self.open.len())));
        self.batch = self.batch.min(self.open.len());
        Some(&self.open[..self.batch]).filter(|items| !items.is_empty())
    }

    /// Keeps the missed items of the last batch, and returns how many are done.
    fn keep(&mut self, mut missed: Vec<u32>) -> Result<usize> {
        missed.sort_unstable();
        missed.dedup();
        let mut items = self.open[..self.batch].iter();
        for item in &missed {
            require!(
                items.any(|own| own == item),
                "a pass missed item {item}, which it was not given"
            );
        }
        let done = self.batch - missed.len();
        self.open.splice(..self.batch, missed);
        Ok(done)
    }

    /// Notes how a pass went, and sizes the next. Returns whether it is worth running.
    fn adapt(&mut self, done: usize, has_loaded: bool, is_short: bool) -> bool {
        let batch = self.batch;
        if done > 0 {
            (self.crowded, self.outage_began) = (0, None);
        } else if is_short && batch == 1 {
            self.crowded += 1;
        }
        let has_advanced = done > 0 || has_loaded || (is_short && batch > 1);
        self.idle = if has_advanced { 0 } else { self.idle + 1 };
        self.batch = match is_short {
            true if done <= batch / 8 => batch.div_ceil(2),
            false if done > 0 => (batch + batch.div_ceil(4)).min(MAX_BATCH),
            _ => batch,
        };
        self.idle < IDLE_PASSES && self.crowded < CROWDED_PASSES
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
    /// cannot be read. If that failure [is transient](Error::is_transient), it first goes on trying for 10 s.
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
    pub(crate) fn after_pass(&mut self, passes: &mut Passes, missed: Vec<u32>) -> Result<()> {
        let (items, done) = (passes.batch, passes.keep(missed)?);
        if done == items {
            // Nothing that is still loading is this loop's concern.
            passes.adapt(done, true, false);
            return Ok(());
        }
        let look = |state: &State| {
            let failure = state.residency.last_failure().and_then(|tile| state.error_of(tile));
            (state.residency.totals().loads, u64::from(state.residency.capacity()), failure)
        };
        let outcome = self.wait_and(Duration::MAX, Residency::progress_of_misses, look)?;
        let (waited, (loads, pages, failure)) = outcome.ok_or(Error::TimedOut("a pass's tiles"))?;
        let has_loaded = std::mem::replace(&mut passes.loads, loads) != loads;
        let is_short = waited == Waited::OverBudget;
        tracing::debug!(items, done, is_short, "pass");
        if passes.adapt(done, has_loaded, is_short) {
            return Ok(());
        }
        if failure.as_ref().is_some_and(Error::is_transient)
            && passes.outage_began.get_or_insert_with(Instant::now).elapsed() < OUTAGE_LIMIT
        {
            let has_healed =
                |state: &mut State| (state.residency.totals().loads != loads).then_some(());
            return self.shared.wait_for(OUTAGE_INTERVAL, has_healed).map(drop);
        }
        let item = passes.open[0];
        Err(match failure.filter(|_| !is_short) {
            Some(error) => error,
            None if is_short => Error::Budget {
                what: format!("item {item} alone"),
                needed: (pages + self.shared.last_feedback.lock().misses) * PAGE_BYTES as u64,
                available: pages * PAGE_BYTES as u64,
            },
            None => Error::Invalid(format!(
                "item {item} keeps missing, but asks for no tile: it samples a texture that is not there, or not of that shape"
            )),
        })
    }
}
