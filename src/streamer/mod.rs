//! [`Streamer`] and [`Frame`]: the only place where sources, residency, loader and backend meet.

mod config;
mod engine;
mod frame;
mod offline;
mod requests;
mod sets;
mod state;
mod stats;
mod summary;
#[cfg(test)]
mod tests;
mod textures;

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use config::Config;
use config::{Needs, Shares};
use engine::Engine;
pub use frame::Frame;
#[cfg(feature = "capi")]
pub(crate) use offline::Passes;
pub use requests::Pinned;
use state::{HostWaker, Shared, State};
pub use stats::{FrameReport, Stats, Waited};
pub use summary::{Summary, TextureStats};

use crate::backend::{Backend, Capabilities, CommitError, Connection, Front, Setup, Store, Table};
use crate::loader::Loader;
use crate::residency::{Progress, Residency};
use crate::source::TileCache;
use crate::texture::{BLOCK_PAGES, Hints, PAGE_BYTES, TextureId};
use crate::{Error, Result};

/// How long shrinking waits for the frames in flight and for pins, and how long for displaced tails.
const SHRINK_LIMIT: Duration = Duration::from_secs(60);
const RELOAD_LIMIT: Duration = Duration::from_secs(2);

/// Streams textures into a fixed amount of memory, as frames sample them.
///
/// Loading goes on in the background. No method waits for disk, decoding or the GPU unless its
/// documentation says so. Dropping a streamer waits for its last frame, and up to 2 s for reads that
/// have begun.
pub struct Streamer<B: Backend> {
    front: B::Front,
    shared: Arc<Shared>,
    engine: Option<JoinHandle<Engine>>,
    cache: Arc<TileCache>,
    /// Ids for the slots of removed textures, oldest first.
    free_ids: VecDeque<TextureId>,
    next_serial: u64,
    needs: Needs,
    sets: rustc_hash::FxHashMap<TextureId, sets::Members>,
    capabilities: Capabilities,
    hints: Hints,
    shares: Shares,
    /// Whether the caller has waited since the last frame, and so cares more for a true picture of
    /// what is in use than for the last microseconds.
    has_waited: bool,
}

impl<B: Backend> Streamer<B> {
    /// Starts the engine and its workers.
    pub fn new(backend: B, config: Config) -> Result<Self> {
        Self::with_store(backend, config, |store, _| store)
    }

    fn with_store(
        backend: B,
        config: Config,
        wrap: impl FnOnce(Box<dyn Store>, &mut Capabilities) -> Box<dyn Store>,
    ) -> Result<Self> {
        config.validate()?;
        let (&Config { device_budget, hints, .. }, [staging_budget, host_cache]) =
            (&config, config.host_budgets());
        let mut capabilities = backend.capabilities(hints)?;
        let costs = capabilities.costs;
        let shares = Shares::new(costs, device_budget, Needs::default())?;
        let (waker, wakes) = crossbeam_channel::bounded(1);
        let shared = Arc::new(Shared {
            state: State::new(shares, Residency::new(costs.slab_blocks, hints)).into(),
            table: Table::new(shares.table).into(),
            progressed: Default::default(),
            waiters: 0.into(),
            period: 1.into(),
            report: Default::default(),
            failure: Default::default(),
            wake: waker.clone(),
            host_waker: Default::default(),
            started: Instant::now(),
        });
        let wake = move || waker.try_send(()).unwrap_or_default();

        let setup = Setup { hints, device_budget, staging_budget, wake: Box::new(wake.clone()) };
        let Connection { front, store, staging } = backend.connect(setup)?;
        let mut store = wrap(store, &mut capabilities);
        shared
            .state
            .lock()
            .residency
            .take_slabs()
            .into_iter()
            .try_for_each(|slab| store.commit(slab))
            .map_err(|(CommitError::OutOfMemory(error) | CommitError::Fatal(error))| error)?;
        let is_write_only = hints.contains(Hints::WRITE_COMBINED_STAGING);
        let loader = Loader::new(config.workers, config.open_files, staging, is_write_only, wake)?;
        tracing::info!(
            backend = capabilities.name,
            device_budget,
            workers = config.workers,
            "streamer started"
        );
        let engine = Engine::new(shared.clone(), wakes, loader, store, capabilities);
        Ok(Self {
            engine: Some(
                std::thread::Builder::new().name("miptail-engine".into()).spawn(|| engine.run())?,
            ),
            front,
            shared,
            cache: Arc::new(TileCache::new(host_cache)),
            free_ids: VecDeque::new(),
            next_serial: 0,
            needs: Needs::default(),
            sets: Default::default(),
            capabilities,
            hints,
            shares,
            has_waited: false,
        })
    }

    /// `"sparse"`, `"atlas"` or `"cpu"`.
    pub fn backend_name(&self) -> &'static str {
        self.capabilities.name
    }

    /// Has `wake` called when another frame would show more than the last one, a texture has been
    /// changed, or there is an error to take. So a viewer can sleep until then.
    ///
    /// Once called, it need not be called again until after the next frame. It runs on a thread of the
    /// streamer's, and should only signal: all streaming waits for it. A call of an earlier one can still
    /// be on its way. One that is set after a fault has stopped the streamer is never called, so draw a
    /// frame before sleeping.
    pub fn set_waker(&mut self, wake: impl Fn() + Send + Sync + 'static) {
        let waker = HostWaker { wake: Arc::new(wake), is_new: true };
        let _old = self.shared.host_waker.lock().replace(waker);
        self.shared.wake();
    }

    /// Stops the waker's calls, but for one that is on its way. The next waker hears of what happened
    /// meanwhile.
    pub fn clear_waker(&mut self) {
        let _old = self.shared.host_waker.lock().take();
    }

    /// Changes the device budget. It is refused if the pinned tiles would not fit.
    ///
    /// If memory must be given back, this waits for the frames in flight, until every pinned tile
    /// is resident, and up to 2 s for the tails that had to move.
    pub fn set_device_budget(&mut self, bytes: u64) -> Result<()> {
        self.share_out(Shares::new(self.capabilities.costs, bytes, self.needs)?)
    }

    fn share_out(&mut self, shares: Shares) -> Result<()> {
        self.end_frame()?;
        let must_release = self.shared.edit(|state| {
            let pages = [state.residency.pinned_pages(), shares.blocks * BLOCK_PAGES];
            let [needed, available] = pages.map(|pages| u64::from(pages) * PAGE_BYTES as u64);
            if needed > available {
                return Err(Error::Budget { what: "what is pinned".into(), needed, available });
            }
            // Nothing may grow yet, or the engine could fill more pages than the table has cells.
            let (blocks, array_room) = (
                shares.blocks.min(state.shares.blocks),
                shares.array_room.min(state.shares.array_room),
            );
            state.residency.resize(blocks, array_room);
            Ok(state.residency.committed_blocks() > shares.blocks
                || state.residency.array_bytes() > shares.array_room)
        })?;
        self.shares = shares;
        let fits = |state: &State| state.residency.is_within_limits().then_some(());
        let released = self.shared.wait_for(SHRINK_LIMIT, fits)?;
        // Only now can the tables and arrays have what the pages gave up.
        self.shared.edit(|state| {
            state.shares = shares;
            state.residency.resize(shares.blocks, shares.array_room);
            state.note_peak();
            self.shared.table.lock().resize(shares.table);
            Ok(())
        })?;
        released.ok_or(Error::TimedOut("frames to end, so that memory could be given back"))?;
        if must_release {
            let is_quiet =
                |state: &State| (state.residency.progress() != Progress::Busy).then_some(());
            self.shared.wait_for(RELOAD_LIMIT, is_quiet)?;
            let has_pins = |state: &State| state.residency.has_all_pins().then_some(());
            self.shared
                .wait_for(SHRINK_LIMIT, has_pins)?
                .ok_or(Error::TimedOut("pinned tiles to load again"))?;
        }
        Ok(())
    }

    /// Tallies and memory use.
    pub fn stats(&self) -> Stats {
        let state = self.shared.state.lock();
        Stats {
            tiles: state.residency.totals(),
            budget_bytes: state.shares.budget,
            device_bytes: state.device_bytes(),
            peak_device_bytes: state.peak_bytes,
            host_cache_bytes: self.cache.bytes(),
            over_budget: state.residency.is_over_budget(),
        }
    }

    /// The loads that have failed for good since the last call, as [`Error::Load`]. A texture reports
    /// each cause once, however many tiles or samples it affects.
    ///
    /// An [`Error::Driver`] says that the device ran out of memory short of the budget. The streamer
    /// does with what it has, until the budget is set again.
    pub fn take_errors(&mut self) -> Vec<Error> {
        self.shared.state.lock().errors.drain(..).collect()
    }
}

impl<B: Backend> Drop for Streamer<B> {
    fn drop(&mut self) {
        let _waker = self.shared.host_waker.lock().take();
        let _ = self.front.end();
        self.front.drain();
        self.shared.fail(Error::other("the streamer has been dropped"));
        self.engine.take().map(JoinHandle::join);
    }
}

impl<B: Backend> std::fmt::Debug for Streamer<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Streamer")
            .field("backend", &self.backend_name())
            .field("stats", &self.stats())
            .finish()
    }
}
