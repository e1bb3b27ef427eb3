//! The calls of a backend's store. A tile is mapped, filled, fenced and then published. It is unpublished,
//! fenced and then unmapped. The state is unlocked during each slow call.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::state::Retired;
use super::{Shared, State};
use crate::backend::{CommitError, Fence, Payload, Polled, Staged, Store};
use crate::loader::{Buffer, Content, StagingPool};
use crate::residency::{Load, LoadId};
use crate::texture::{FrameIndex, PAGE_BYTES, STAGING_BYTES, Tile, Uniform};
use crate::{Error, Result};

/// One fill takes loads until it has this many tiles or rows.
const FILL_TILES: usize = 128;
const FILL_ROWS: usize = 32;
/// A device decodes many tiles in the time of one, so their fills are this many times as large.
const ENCODED_FILL_SCALE: usize = 4;
/// A small fill waits this long for loads still running, if the store charges by the row or by the launch.
const GATHER: Duration = Duration::from_micros(250);
const RETIRE_BATCH: usize = 32;

/// A load whose texels are ready, or are on their way to the device.
struct Loaded {
    load: Load,
    /// Why a part of it is zeros.
    hole: Option<Error>,
    /// The device decodes it.
    is_encoded: bool,
    /// Those of its tiles that are of one colour.
    colors: Vec<(Tile, Uniform)>,
}

pub(super) struct Transfers {
    shared: Arc<Shared>,
    pub store: Box<dyn Store>,
    charges_by_row: bool,
    /// Decoded into ordinary memory, and waiting for a staging buffer.
    unstaged: VecDeque<(Load, Content)>,
    /// Waiting for pages.
    ready: BTreeMap<LoadId, (Loaded, Payload)>,
    /// When the first of those came.
    gathering_since: Instant,
    filling: VecDeque<(Fence, Vec<Loaded>)>,
    frames_done: FrameIndex,
}

impl Transfers {
    pub fn new(shared: Arc<Shared>, store: Box<dyn Store>, charges_by_row: bool) -> Self {
        Self {
            shared,
            store,
            charges_by_row,
            unstaged: VecDeque::new(),
            ready: BTreeMap::new(),
            gathering_since: Instant::now(),
            filling: VecDeque::new(),
            frames_done: FrameIndex::default(),
        }
    }

    /// Every launch of this frame, and of those before it, has ended.
    pub fn frames_done(&self) -> FrameIndex {
        self.frames_done
    }

    pub fn unstaged(&self) -> usize {
        self.unstaged.len()
    }

    /// Whether any loads have been decoded, and are waiting to be filled.
    pub fn has_decoded(&self) -> bool {
        !(self.ready.is_empty() && self.unstaged.is_empty())
    }

    /// Whether any loads have been decoded, and are not yet published.
    pub fn has_tiles(&self) -> bool {
        self.has_decoded() || !self.filling.is_empty()
    }

    pub fn poll(&mut self) -> Result<Polled> {
        self.store.poll().inspect(|polled| self.frames_done = polled.frames_done)
    }

    pub fn push(&mut self, load: Load, content: Content) {
        let bytes: Staged = match content.buffer {
            Buffer::Staged(staging) => Arc::new(staging),
            // A store takes the rare tail that is larger than a staging buffer from anywhere.
            Buffer::Unstaged(texels) if texels.len() > STAGING_BYTES => Arc::new(texels),
            buffer => return self.unstaged.push_back((load, Content { buffer, ..content })),
        };
        if self.ready.is_empty() {
            self.gathering_since = Instant::now();
        }
        let Content { pieces, batch, hole, colors, .. } = content;
        let payload = match batch {
            Some(batch) => Payload::Encoded { pieces, bytes, batch },
            None => Payload::Texels { pieces, bytes },
        };
        self.ready
            .insert(load.id, (Loaded { load, hole, is_encoded: batch.is_some(), colors }, payload));
    }

    /// Copies loads out of ordinary memory, for as long as there are buffers. Returns whether it did any.
    pub fn stage(&mut self, pool: &StagingPool) -> bool {
        let mut any = false;
        while !self.unstaged.is_empty()
            && let Some(mut staging) = pool.take()
            && let Some((load, content)) = self.unstaged.pop_front()
        {
            if let Buffer::Unstaged(bytes) = &content.buffer {
                staging.as_mut()[..bytes.len()].copy_from_slice(bytes);
            }
            self.push(load, Content { buffer: Buffer::Staged(staging), ..content });
            any = true;
        }
        any
    }

    /// Gives the store the scratch memory that the budget has for it. Returns whether that has changed.
    pub fn resize_scratch(&mut self, state: &mut MutexGuard<State>) -> Result<bool> {
        let bytes = state.shares.scratch;
        if bytes == state.scratch_bytes {
            return Ok(false);
        }
        state.scratch_bytes = state.scratch_bytes.max(bytes);
        MutexGuard::unlocked(state, || self.store.set_scratch(bytes))?;
        state.scratch_bytes = bytes;
        Ok(true)
    }

    /// Deals with a load that has failed on the device. A tile that was dropped on its way in can be in
    /// two loads, and then both are taken to have failed.
    fn fail(&self, state: &mut State, tile: Tile, error: &Error) {
        let loads = self.filling.iter().flat_map(|fill| &fill.1);
        for Loaded { load, is_encoded, .. } in
            loads.filter(|loaded| loaded.load.tiles.contains(&tile))
        {
            if *is_encoded {
                // The host's decoder has the last word, and says what is wrong if anything is.
                tracing::debug!(%error, "a load is left to the host");
                if let Some(texture) = state.textures.get_mut(tile.slot()) {
                    texture.refusals += 1;
                }
                state.residency.leave_to_host(load);
            } else if let Some(tile) = state.residency.fill_failed(load, error, self.shared.now()) {
                state.note_error(tile.slot(), Some(tile), error.clone());
            }
        }
    }

    /// Enters the tiles whose fills have ended in the table. If there were any, returns the last frame
    /// that had begun without them.
    pub fn publish(&mut self, state: &mut State, polled: Polled) -> Option<FrameIndex> {
        let (now, mut outdated) = (self.shared.now(), None);
        polled.failed.iter().for_each(|(tile, error)| self.fail(state, *tile, error));
        while let Some((_, loads)) = self.filling.pop_front_if(|fill| fill.0 <= polled.filled) {
            let mut table = self.shared.table.lock();
            state.residency.set_begun(table.begun());
            for Loaded { load, hole, is_encoded, .. } in &loads {
                let landed = state.residency.filled(load, hole.as_ref(), now);
                state
                    .residency
                    .note_decoded_on_gpu(load.slot(), if *is_encoded { landed } else { 0 });
            }
            state.apply(&mut table);
            outdated = Some(table.begun());
            drop(table);
            tracing::trace!(
                tiles = loads.iter().map(|l| l.load.tiles.len()).sum::<usize>(),
                "tiles landed"
            );
            for Loaded { load, hole, .. } in loads {
                match hole.filter(|_| state.residency.failure_of(load.tiles[0]).is_some()) {
                    Some(error) => state.note_error(load.slot(), Some(load.tiles[0]), error),
                    None => state.note_load(load.slot()),
                }
            }
        }
        outdated
    }

    /// Makes the slabs that have been counted on, for `loads`. Returns false if the device had no memory
    /// for one, and the streamer must do with what it has.
    fn commit(&mut self, state: &mut MutexGuard<State>, loads: &[Loaded]) -> Result<bool> {
        let (mut slabs, mut errors) = (state.residency.take_slabs(), Vec::new());
        if !slabs.is_empty() {
            let fails =
                |&slab: &_| self.store.commit(slab).map_err(|error| errors.push(error)).is_err();
            MutexGuard::unlocked(state, || slabs.retain(fails));
        }
        let loads = loads.iter().map(|loaded| &loaded.load);
        let worst =
            errors.into_iter().min_by_key(|error| matches!(error, CommitError::OutOfMemory(_)));
        let error = match worst {
            None => return Ok(true),
            Some(CommitError::OutOfMemory(error)) if state.residency.lose_slabs(&slabs, loads) => {
                error
            }
            Some(CommitError::OutOfMemory(error) | CommitError::Fatal(error)) => return Err(error),
        };
        tracing::warn!(%error, pages = state.residency.capacity(), "the device is full, short of the budget");
        state.note_streamer_error(error);
        state.apply(&mut self.shared.table.lock());
        Ok(false)
    }

    /// Frees some of what no frame can read any more. Returns whether there was any.
    pub fn retire(&mut self, state: &mut MutexGuard<State>) -> Result<bool> {
        let due: Vec<_> =
            std::iter::from_fn(|| state.next_due(self.frames_done)).take(RETIRE_BATCH).collect();
        // A slab must have been made before it is released.
        let releases = std::mem::take(&mut state.releases);
        let has_lost_slabs = !self.commit(state, &[])?;
        if due.is_empty() && releases.is_empty() {
            return Ok(has_lost_slabs);
        }
        let (mut unmapped, mut closed) = (Vec::new(), Vec::new());
        MutexGuard::unlocked(state, || {
            let mut mapped = Vec::new();
            for retired in due {
                match retired {
                    Retired::Pages(array, run) => {
                        mapped.extend(array.map(|array| (array, run)));
                        unmapped.push(run);
                    }
                    Retired::Binding(binding) => drop(binding),
                    Retired::Array(array, bytes) => closed.push((array, bytes)),
                }
            }
            for runs in mapped.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
                self.store.unmap(&runs[0].0, &runs.iter().map(|run| run.1).collect::<Vec<_>>())?;
            }
            if !(closed.is_empty() && releases.is_empty()) {
                self.store.flush()?;
            }
            closed.iter_mut().for_each(|(array, _)| *array = None);
            releases.iter().for_each(|&slab| self.store.release(slab));
            Result::<()>::Ok(())
        })?;
        unmapped.into_iter().for_each(|run| state.residency.reclaim(run));
        closed.into_iter().for_each(|(_, bytes)| state.residency.closed(bytes));
        releases.into_iter().for_each(|slab| state.residency.released(slab));
        state.apply(&mut self.shared.table.lock());
        Ok(true)
    }

    /// Whether the loads that are ready are so few that they should wait a moment for their neighbours.
    fn should_gather(&self, state: &State) -> bool {
        let loads = || self.ready.values().map(|(loaded, _)| &loaded.load);
        let is_urgent = |load: &Load| {
            state.textures.get(load.slot()).is_some_and(|t| t.pyramid.policy.is_urgent)
        };
        self.charges_by_row
            && self.gathering_since.elapsed() < GATHER
            && loads().map(|load| load.tiles.len()).sum::<usize>() < FILL_TILES
            && !loads().any(is_urgent)
    }

    /// Whether encoded loads should wait for more to join them. A launch takes as long for one tile as for a
    /// hundred, so a fill waits a moment if the device is idle, and until it is full if the device is busy.
    fn should_wait_for_device(&self, expects_more: bool) -> bool {
        let tiles =
            || self.ready.values().map(|(loaded, _)| loaded.load.tiles.len()).sum::<usize>();
        let is_growing = || expects_more && tiles() < ENCODED_FILL_SCALE * FILL_TILES;
        self.ready.first_key_value().is_some_and(|(_, first)| first.0.is_encoded)
            && match self.filling.len() {
                0 => is_growing() && self.gathering_since.elapsed() < GATHER,
                1 => is_growing(),
                _ => true,
            }
    }

    /// The oldest loads that there are pages for now, as many as make one fill.
    fn take_batch(&mut self, state: &State) -> Vec<(Loaded, Payload)> {
        let (mut batch, mut pages, mut rows, mut first_class) = (Vec::new(), 0, 0, None);
        while let Some(next) = self.ready.first_entry()
            && let Some((class, needed)) = state.residency.pages_for(*next.key())
            // Classes can count on the same uncommitted blocks, so a fill has only one.
            && *first_class.get_or_insert(class) == class
            && pages + needed <= state.residency.available_pages(class)
            && let scale = if next.get().0.is_encoded { ENCODED_FILL_SCALE } else { 1 }
            && (pages as usize) < scale * FILL_TILES
            && rows < scale * FILL_ROWS
        {
            pages += needed;
            let (loaded, payload) = next.remove();
            rows += if self.charges_by_row && !loaded.load.tiles[0].is_tail() {
                payload.pieces().len()
            } else {
                1
            };
            batch.push((loaded, payload));
        }
        batch
    }

    /// Starts to fill the pages of the oldest decoded loads. `expects_more` says that others are running.
    /// Returns whether it did anything.
    pub fn fill(&mut self, state: &mut MutexGuard<State>, expects_more: bool) -> Result<bool> {
        let before = self.ready.len();
        self.ready.retain(|&id, _| state.residency.pages_for(id).is_some());
        let has_freed_buffers = self.ready.len() < before;
        let should_wait = self.should_wait_for_device(expects_more)
            || (expects_more && self.should_gather(state));
        let mut batch = if should_wait { Vec::new() } else { self.take_batch(state) };
        if batch.is_empty() {
            return Ok(has_freed_buffers);
        }
        batch.sort_by_key(|(loaded, _)| loaded.load.slot());
        let (loads, payloads): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        // Sharing breaks rows up, so a store that charges for each waits until memory starts to matter.
        let shares = !self.charges_by_row || state.residency.is_half_full();
        let colors = loads
            .iter()
            .filter(|_| shares)
            .flat_map(|loaded| loaded.colors.iter().copied())
            .collect();
        let (mut fills, mut rest) = (Vec::new(), &payloads[..]);
        for loads in loads.chunk_by(|a, b| a.load.slot() == b.load.slot()) {
            let array = state.textures[loads[0].load.slot()].array.clone();
            let array = array
                .ok_or_else(|| Error::other("tiles were loaded for a texture without an array"))?;
            let runs = state.residency.place(loads.iter().map(|loaded| loaded.load.id), &colors);
            fills.extend(rest.split_off(..loads.len()).map(|payloads| (array, runs, payloads)));
        }
        if self.commit(state, &loads)? {
            let fence = MutexGuard::unlocked(state, || {
                fills.iter().try_for_each(|(array, runs, payloads)| {
                    self.store.fill(array, runs, payloads)
                })?;
                self.store.fence()
            })?;
            self.filling.push_back((fence, loads));
        }
        Ok(true)
    }

    /// Makes the next texture's array. Returns whether it did anything.
    pub fn open(&mut self, state: &mut MutexGuard<State>) -> bool {
        let was_blocked = state.residency.are_arrays_blocked();
        let next = state.residency.next_open();
        let has_changes = state.residency.has_changes();
        if has_changes {
            state.apply(&mut self.shared.table.lock());
        }
        let Some((slot, layout)) =
            next.and_then(|slot| Some((slot, state.residency.layout(slot)?)))
        else {
            return has_changes || was_blocked != state.residency.are_arrays_blocked();
        };
        let (source, hints) =
            (state.textures[slot].pyramid.id, state.textures[slot].pyramid.policy.hints);
        let bytes = state.residency.array_bytes_of(slot);
        let opened = MutexGuard::unlocked(state, || self.store.open(&layout, hints));

        let capacity = state.residency.capacity();
        let Some(texture) =
            state.textures.get_mut(slot).filter(|texture| texture.pyramid.id == source)
        else {
            state.residency.open_abandoned(bytes);
            return true;
        };
        let bound = opened.and_then(|(array, tail)| {
            if tail.pages > capacity {
                let [needed, available] =
                    [tail.pages, capacity].map(|pages| u64::from(pages) * PAGE_BYTES as u64);
                return Err(Error::Budget { what: "the mip tail".into(), needed, available });
            }
            let binding = array.bind(&texture.sampler)?;
            texture.array = Some(array);
            Ok((binding, tail))
        });
        match bound {
            Ok((binding, tail)) => {
                let mut table = self.shared.table.lock();
                state.residency.set_begun(table.begun());
                state.residency.opened(slot, tail, self.shared.now());
                state.rebind(slot, binding, &mut table);
            }
            Err(error) => {
                state.residency.open_failed(slot, error.clone());
                state.note_error(slot, None, error);
            }
        }
        true
    }
}
