//! The public face of the engine: [`Streamer`], its frames, requests and statistics.

mod budget;
mod config;
mod frame;
mod ids;
mod offline;
mod requests;
mod sets;
mod stats;
mod summary;
#[cfg(test)]
mod tests;
mod textures;
mod ticket;
#[cfg(feature = "wgpu-30")]
mod wgpu;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

pub use config::Config;
pub use frame::{AnyFrame, Frame};
use ids::Ids;
#[cfg(feature = "capi")]
pub(crate) use offline::Passes;
pub use requests::Pinned;
pub use stats::{FrameReport, Stats, Waited};
pub use summary::{Summary, TextureStats};
pub use ticket::{Ticket, TicketStatus};

use crate::backend::{
    AnyBackend, Backend, Capabilities, CommitError, Connection, Costs, Front, Setup, Store,
};
use crate::engine::{Dispatcher, Engine, HostWaker, Needs, Shared, Shares, State};
use crate::loader::{StagingPool, Workers};
use crate::residency::Residency;
use crate::source::{SourceId, TileCache};
use crate::texture::{Hints, MemoryPolicy, TextureId};
use crate::{Error, Result};

/// Streams textures into a fixed amount of memory, as frames sample them.
///
/// Loading goes on in the background. No method waits for disk, decoding or the GPU unless its
/// documentation says so. Dropping a streamer waits for its last frame, and up to 2 s for reads that
/// have begun.
///
/// Without a type argument, it is a streamer on [`AnyBackend`], which is chosen when the program runs.
pub struct Streamer<B: Backend = AnyBackend> {
    front: B::Front,
    shared: Arc<Shared>,
    engine: Option<JoinHandle<Engine>>,
    cache: Arc<TileCache>,
    ids: Ids,
    last_source: SourceId,
    needs: Needs,
    sets: rustc_hash::FxHashMap<TextureId, sets::Members>,
    capabilities: Capabilities,
    hints: Hints,
    workers: usize,
    /// How many of the workers have room to decode into staging memory at once.
    staged_workers: usize,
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
        let Config { device_budget, hints, .. } = config;
        let [staging_budget, host_cache] = config.host_budgets();
        let (limits, memory) = (config.limits(), MemoryPolicy::new(hints));
        let mut capabilities = backend.capabilities(hints)?;
        capabilities.decodes &= config.gpu_decoding;
        let shares = Shares::new(capabilities.costs, device_budget, Needs::default())?;
        let Costs { slab_blocks, few_slabs, .. } = capabilities.costs;
        let mut state = State::new(shares, Residency::new(slab_blocks, few_slabs, memory));
        state.residency.hide_lots(capabilities.hides_lots);

        let (waker, wakes) = crossbeam_channel::bounded(1);
        let own_waker = waker.clone();
        let wake = move || own_waker.try_send(()).unwrap_or_default();
        let setup = Setup {
            hints,
            device_budget,
            staging_budget,
            decodes: capabilities.decodes,
            wake: Box::new(wake.clone()),
        };
        let Connection { front, store, staging, on_wait } = backend.connect(setup)?;
        let mut store = wrap(store, &mut capabilities);
        for slab in state.residency.take_slabs() {
            store
                .commit(slab)
                .map_err(|(CommitError::OutOfMemory(error) | CommitError::Fatal(error))| error)?;
        }

        let staging = StagingPool::new(staging);
        let staged_workers = limits.workers.min(staging.lendable());
        let workers =
            Workers::new(limits.workers, limits.open_sources, memory.is_write_combined, wake)?;
        let dispatcher = Dispatcher::new(limits, workers, staging, capabilities.charges_by_row);
        let shared = Arc::new(Shared::new(state, waker, on_wait));
        let engine = Engine::new(shared.clone(), wakes, dispatcher, store, capabilities);
        let engine =
            std::thread::Builder::new().name("miptail-engine".into()).spawn(|| engine.run())?;
        tracing::info!(
            backend = capabilities.name,
            device_budget,
            workers = limits.workers,
            staged_workers,
            "streamer started"
        );
        Ok(Self {
            front,
            shared,
            engine: Some(engine),
            cache: Arc::new(TileCache::new(host_cache)),
            ids: Ids::default(),
            last_source: SourceId::default(),
            needs: Needs::default(),
            sets: Default::default(),
            capabilities,
            hints,
            workers: limits.workers,
            staged_workers,
            has_waited: false,
        })
    }

    /// `"sparse"`, `"atlas"`, `"wgpu"` or `"cpu"`.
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

    /// Tallies and memory use.
    pub fn stats(&self) -> Stats {
        let state = self.shared.state.lock();
        Stats {
            tiles: state.residency.totals(),
            budget_bytes: state.shares.budget,
            device_bytes: state.device_bytes(),
            peak_device_bytes: state.peak_bytes,
            host_cache_bytes: self.cache.bytes(),
            over_budget: state.residency.shortage().is_some(),
            workers: self.workers,
            staged_workers: self.staged_workers,
        }
    }

    /// The loads that have been given up since the last call, as [`Error::Load`]. A texture reports each
    /// cause once, however many tiles or samples it affects. If the error
    /// [is transient](Error::is_transient), the tiles are still being tried in the background.
    ///
    /// Once 4096 errors are untaken, only textures that have none among them add to them.
    ///
    /// An [`Error::Driver`] or [`Error::Graphics`] says that the device ran out of memory short of the budget. The streamer
    /// does with what it has, until the budget is set again.
    pub fn take_errors(&mut self) -> Vec<Error> {
        self.shared.state.lock().errors.take()
    }
}

impl<B: Backend> Drop for Streamer<B> {
    fn drop(&mut self) {
        let _waker = self.shared.host_waker.lock().take();
        let _ = self.front.end();
        self.front.drain();
        self.shared.is_dropped.store(true, SeqCst);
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
