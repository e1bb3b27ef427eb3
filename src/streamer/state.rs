//! What the host's thread and the engine's share, and the carrying out of residency's changes.
//!
//! There are two locks, taken in this order. `state` is never held across a slow call. `table` is
//! the only one that a frame takes, and is held only to copy changes in or out.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use super::config::Shares;
use super::{FrameReport, TextureStats};
use crate::backend::{Array, Binding, Cell, Record, Table};
use crate::residency::{Change, LoadId, Residency};
use crate::source::Pyramid;
use crate::texture::{BLOCK_BYTES, Layout, Run, Sampler, Slot, TextureId, Tile};
use crate::{Error, Result};

/// A texture reports at most this many different errors, and a streamer keeps this many untaken.
const ERRORS_PER_TEXTURE: usize = 16;
const ERRORS_KEPT: usize = 1024;

pub(super) struct Shared {
    pub state: Mutex<State>,
    pub table: Mutex<Table>,
    /// Signalled, while there are `waiters`, whenever the engine has got further.
    pub progressed: Condvar,
    pub waiters: AtomicUsize,
    /// The reporting period for the next frame.
    pub period: AtomicU32,
    pub report: Mutex<FrameReport>,
    /// Why the engine has stopped.
    pub failure: OnceLock<Error>,
    pub wake: Sender<()>,
    pub host_waker: Mutex<Option<HostWaker>>,
    pub started: Instant,
}

pub(super) struct HostWaker {
    pub wake: Arc<dyn Fn() + Send + Sync>,
    /// The engine has not seen it yet.
    pub is_new: bool,
}

pub(super) struct Texture {
    pub id: TextureId,
    pub name: String,
    pub pyramid: Arc<Pyramid>,
    pub sampler: Sampler,
    /// Its blocks have no alpha, even if they are decoded to texels that have.
    pub is_rgb: bool,
    pub array_bytes: u64,
    pub array: Option<Arc<dyn Array>>,
    pub bound: Option<Binding>,
    pub open_error: Option<Error>,
    pub tile_errors: FxHashMap<Tile, Error>,
    /// The text of each cause that the host has heard of, with the error that told it.
    pub reported: Vec<(String, Error)>,
}

/// Something that a frame in flight may still be reading.
pub(super) enum Retired {
    /// Pages, and the array that they are mapped into.
    Pages(Option<Arc<dyn Array>>, Run),
    Objects(Binding),
    Array(Option<Arc<dyn Array>>, u64),
}

pub(super) struct State {
    pub residency: Residency,
    pub shares: Shares,
    pub textures: Vec<Option<Texture>>,
    /// In order, each with the last frame that could read it.
    pub retired: VecDeque<(u64, Retired)>,
    pub releases: Vec<usize>,
    pub cancel_flags: FxHashMap<LoadId, Arc<AtomicBool>>,
    pub errors: VecDeque<Error>,
    pub last_load_error: Option<Error>,
    pub peak_bytes: u64,
    /// The host has changed what a frame would show.
    pub is_edited: bool,
}

impl Shared {
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn wake(&self) {
        // If the channel is full, the engine is about to wake anyway.
        let _ = self.wake.try_send(());
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops the engine, for good.
    pub fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
        let _state = self.state.lock();
        self.progressed.notify_all();
        self.wake();
    }

    /// Changes the state from the host's side.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.check()?;
        let mut state = self.state.lock();
        state.residency.set_begun(self.table.lock().begun().0);
        let result = edit(&mut state);
        state.apply(&mut self.table.lock());
        self.wake();
        result
    }

    /// Waits until `outcome` gives one. `None` if the time runs out first.
    pub fn wait_for<T>(
        &self,
        limit: Duration,
        outcome: impl Fn(&State) -> Option<T>,
    ) -> Result<Option<T>> {
        let deadline = Instant::now().checked_add(limit);
        let sleep = |state: &mut MutexGuard<State>| {
            self.waiters.fetch_add(1, Relaxed);
            self.wake();
            match deadline {
                Some(deadline) => drop(self.progressed.wait_until(state, deadline)),
                None => self.progressed.wait(state),
            }
            self.waiters.fetch_sub(1, Relaxed);
        };
        let mut state = self.state.lock();
        loop {
            self.check()?;
            let outcome = outcome(&state);
            if outcome.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(outcome);
            }
            sleep(&mut state);
        }
    }
}

impl State {
    pub fn new(shares: Shares, mut residency: Residency) -> Self {
        residency.resize(shares.blocks, shares.array_room);
        Self {
            residency,
            shares,
            textures: Vec::new(),
            retired: VecDeque::new(),
            releases: Vec::new(),
            cancel_flags: FxHashMap::default(),
            errors: VecDeque::new(),
            last_load_error: None,
            peak_bytes: shares.table_bytes,
            is_edited: false,
        }
    }

    pub fn slot(&self, slot: Slot) -> Option<&Texture> {
        self.textures.get(slot.index())?.as_ref()
    }

    pub fn slot_mut(&mut self, slot: Slot) -> Option<&mut Texture> {
        self.textures.get_mut(slot.index())?.as_mut()
    }

    pub fn texture(&self, id: TextureId) -> Result<&Texture> {
        self.slot(id.slot()).filter(|texture| texture.id == id).ok_or(Error::UnknownTexture(id))
    }

    pub fn texture_mut(&mut self, id: TextureId) -> Result<&mut Texture> {
        self.slot_mut(id.slot()).filter(|texture| texture.id == id).ok_or(Error::UnknownTexture(id))
    }

    pub fn layout(&self, id: TextureId) -> Result<Layout> {
        self.texture(id)?;
        self.residency.layout(id.slot()).ok_or(Error::UnknownTexture(id))
    }

    pub fn stats_of(&self, texture: &Texture) -> TextureStats {
        TextureStats {
            id: texture.id,
            name: texture.name.clone(),
            desc: texture.pyramid.desc(),
            tiles: self.residency.counts(texture.id.slot()),
            error: texture.reported.first().map(|(_, error)| error.clone()),
        }
    }

    pub fn device_bytes(&self) -> u64 {
        let pages = u64::from(self.residency.committed_blocks()) * BLOCK_BYTES;
        pages + self.shares.table_bytes + self.residency.array_bytes()
    }

    pub fn note_peak(&mut self) {
        self.peak_bytes = self.peak_bytes.max(self.device_bytes());
    }

    /// Shows the next frame what the slot holds now.
    pub fn publish_record(&self, slot: Slot, table: &mut Table) {
        let record =
            self.slot(slot).zip(self.residency.layout(slot)).map(|(texture, layout)| Record {
                id: texture.id,
                layout,
                sampler: if texture.is_rgb {
                    texture.sampler.opaque_border()
                } else {
                    texture.sampler
                },
                binding: texture.bound.clone(),
                is_set: false,
            });
        table.set_record(slot, record);
    }

    /// Swaps a texture's texture objects. The old ones outlast the frames that have begun.
    pub fn rebind(&mut self, slot: Slot, bound: Option<Binding>, table: &mut Table) {
        let old =
            self.slot_mut(slot).and_then(|texture| std::mem::replace(&mut texture.bound, bound));
        self.retired.extend(old.map(|objects| (table.begun().0, Retired::Objects(objects))));
        self.publish_record(slot, table);
    }

    pub fn apply(&mut self, table: &mut Table) {
        let fence = table.begun().0;
        for change in self.residency.take_changes() {
            match change {
                Change::Publish(tile, page) => table.insert(Cell { tile, page }),
                Change::Unpublish(tile) => table.remove(tile),
                Change::Retire(run) => self.retire(run, fence),
                Change::Close(slot, bytes) => {
                    self.rebind(slot, None, table);
                    let array = self.slot_mut(slot).and_then(|texture| texture.array.take());
                    self.retired.push_back((fence, Retired::Array(array, bytes)));
                }
                Change::Cancel(load) => {
                    self.cancel_flags.remove(&load).inspect(|flag| flag.store(true, Relaxed));
                }
                Change::Release(slab) => self.releases.push(slab),
            }
        }
    }

    /// The oldest retired thing, if no frame after `frames_done` can read it.
    pub fn next_due(&mut self, frames_done: u64) -> Option<Retired> {
        let (_, mut due) = self.retired.pop_front_if(|(frame, _)| *frame <= frames_done)?;
        if let Retired::Pages(mapped, run) = &mut due {
            // A closed array is about to be destroyed, so it need not be unmapped.
            let open = self.slot(run.tile.slot()).and_then(|texture| texture.array.as_ref());
            mapped.take_if(|mapped| open.is_none_or(|open| !Arc::ptr_eq(open, mapped)));
        }
        Some(due)
    }

    fn retire(&mut self, run: Run, fence: u64) {
        if let Some((frame, Retired::Pages(Some(_), last))) = self.retired.back_mut()
            && *frame == fence
            && last.absorb(run)
        {
            return;
        }
        let array = self.slot(run.tile.slot()).and_then(|texture| texture.array.clone());
        self.retired.push_back((fence, Retired::Pages(array, run)));
    }

    /// Notes why a tile, or with no tile a whole texture, is lost. The host hears of a cause once.
    pub fn note_error(&mut self, slot: Slot, tile: Option<Tile>, cause: Error) {
        let (Some(layout), Some(texture)) = (self.residency.layout(slot), self.slot_mut(slot))
        else {
            return;
        };
        let part = tile.and_then(|tile| layout.regions(tile, 1).next());
        let (level, region) = part.unwrap_or((0, layout.desc.extent.into()));
        let text = cause.to_string();
        let name = texture.name.clone();
        let error = Error::Load { texture: texture.id, name, level, region, cause: cause.into() };
        match tile {
            Some(tile) => drop(texture.tile_errors.insert(tile, error.clone())),
            None => texture.open_error = Some(error.clone()),
        }
        if texture.reported.len() < ERRORS_PER_TEXTURE
            && texture.reported.iter().all(|old| old.0 != text)
        {
            tracing::warn!(id = %texture.id, name = ?texture.name, %error, "load failed");
            texture.reported.push((text, error.clone()));
            self.keep_error(error.clone());
        }
        self.last_load_error = Some(error);
    }

    pub fn keep_error(&mut self, error: Error) {
        self.errors.push_back(error);
        self.errors.drain(..self.errors.len().saturating_sub(ERRORS_KEPT));
    }
}
