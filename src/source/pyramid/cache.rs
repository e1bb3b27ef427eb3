//! The bounded cache of decoded tiles, shared by all of a streamer's sources.
//!
//! A tile is made once however many threads ask for it, and they share its failure too. One larger
//! than a quarter of the budget (an untiled picture, usually) goes to a temporary file, so that it is
//! never decoded again. So does a large one that has had to be decoded a second time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use super::planes::{LARGE_BYTES, Plane};
use super::shelves::{ENTRY_BYTES, Shelves};
use super::spill::{Spill, Spilled};
use super::{SourceId, Storage, Watch};
use crate::source::zeroed;
use crate::texture::Region;
use crate::{Error, Result};

/// How long a tile's first and second failures are shared: just under the waits between a load's attempts.
/// The third stands until the tile is invalidated, unless it is transient.
const FAILURE_LIFE: [Duration; 2] = [Duration::from_millis(8), Duration::from_millis(80)];
/// A source's failures are forgotten when it has this many.
const MOST_FAILURES: usize = 4096;
/// A thread that waits for another checks this often whether either has been given up.
const RECHECK: Duration = Duration::from_millis(50);
/// A decoder that is slower than this, in bytes a second, is taken to have stalled.
const SLOWEST_DECODER: f64 = 10e6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub owner: SourceId,
    pub plane: Plane,
    pub region: Region,
    /// Its texture is too large to be let in among the others.
    pub is_apart: bool,
}

/// The bytes of a tile, and of each of the bands in which it is written.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub tile: u64,
    pub band: u64,
}

#[derive(Clone)]
pub(crate) enum Texels {
    Memory(Arc<Vec<u8>>),
    Spilled(Arc<Spilled>),
}

impl Texels {
    pub(super) fn blit(
        &self,
        storage: &Storage,
        from: Region,
        to: Region,
        dst: &mut [u8],
    ) -> Result<()> {
        match self {
            Self::Memory(texels) => storage.blit(from, texels, to, dst),
            Self::Spilled(spilled) => spilled.blit(
                storage.unit_bytes(),
                storage.in_units(from),
                storage.in_units(to),
                dst,
            )?,
        }
        Ok(())
    }
}

struct Failure {
    error: Error,
    attempts: usize,
    at: Instant,
}

impl Failure {
    fn still_stands(&self) -> bool {
        match FAILURE_LIFE.get(self.attempts - 1) {
            Some(&life) => self.at.elapsed() < life,
            None => !self.error.is_transient() || self.at.elapsed() < FAILURE_LIFE[1],
        }
    }
}

/// A thread's claim to make a tile.
struct Maker {
    watch: Arc<Watch>,
    /// The tile has been invalidated since, so the result must not be kept.
    is_stale: bool,
}

/// What is known of one source's tiles, apart from those on the shelves.
#[derive(Default)]
struct Owned {
    spilled: FxHashMap<Key, Arc<Spilled>>,
    makers: FxHashMap<Key, Maker>,
    failures: FxHashMap<Key, Failure>,
    /// Large tiles that have been in memory.
    made_before: FxHashSet<Key>,
}

#[derive(Default)]
struct State {
    shelves: Shelves,
    owners: FxHashMap<SourceId, Owned>,
    spill: Option<Arc<Spill>>,
    /// A tile that is too large for the cache is being decoded, and should be done by this time.
    /// Others wait for it, so that only one such tile is in memory.
    oversized_until: Option<Instant>,
}

impl State {
    fn find(&mut self, key: &Key) -> Option<Texels> {
        let spilled =
            || Some(Texels::Spilled(self.owners.get(&key.owner)?.spilled.get(key)?.clone()));
        self.shelves.get(key).map(Texels::Memory).or_else(spilled)
    }

    fn owned(&mut self, key: &Key) -> &mut Owned {
        self.owners.entry(key.owner).or_default()
    }
}

pub(crate) struct TileCache {
    budget: u64,
    /// A whole picture past this size is spilled when it has to be decoded again, as any large tile is.
    most_remade_bytes: u64,
    state: Mutex<State>,
    made: Condvar,
}

impl TileCache {
    /// Below this, the tiles that a made level rests on would not stay long enough to be used.
    pub const MIN_BUDGET: u64 = 16 << 20;

    pub fn new(budget: u64) -> Self {
        Self {
            budget,
            most_remade_bytes: LARGE_BYTES,
            state: Mutex::default(),
            made: Condvar::new(),
        }
    }

    /// For a caller that reads a little of many pictures in turn, and would decode each again and again.
    pub fn spilling_pictures_over(self, most_remade_bytes: u64) -> Self {
        Self { most_remade_bytes, ..self }
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().shelves.bytes()
    }

    pub(super) fn find(&self, key: &Key) -> Option<Texels> {
        self.state.lock().find(key)
    }

    /// Returns the cached tile, or else the one that `make` writes, band by band and in order. `make`
    /// returns whether the tile is fit to be kept, and must not unwind.
    pub(super) fn get_or_make(
        &self,
        key: Key,
        sizes: Sizes,
        watch: &Arc<Watch>,
        mut make: impl FnMut(&mut [u8]) -> Result<bool>,
    ) -> Result<Texels> {
        let mut state = self.state.lock();
        if let Some(texels) = self.wait_for_others(&mut state, &key, watch)? {
            return Ok(texels);
        }
        let owned = state.owned(&key);
        owned.makers.insert(key, Maker { watch: watch.clone(), is_stale: false });
        let must_spill = sizes.tile > self.budget / 4 || owned.made_before.contains(&key);

        let mut is_fit = true;
        let make = |band: &mut [u8]| make(band).map(|fit| is_fit &= fit);
        let result = match must_spill {
            true => self.make_spilled(&mut state, sizes, watch, make),
            false => self.make_in_memory(&mut state, sizes, make),
        };

        let makers = &mut state.owned(&key).makers;
        let is_own = makers.get(&key).is_some_and(|maker| Arc::ptr_eq(&maker.watch, watch));
        if is_own && makers.remove(&key).is_some_and(|maker| !maker.is_stale) {
            match &result {
                Ok(texels) if is_fit => self.keep(&mut state, key, texels),
                Err(error) if !watch.is_cancelled() => note_failure(state.owned(&key), key, error),
                _ => {}
            }
        }
        self.made.notify_all();
        result
    }

    /// Returns the tile or its failure if another thread has got there first, or `None` if it is the
    /// caller's to make.
    fn wait_for_others(
        &self,
        state: &mut MutexGuard<State>,
        key: &Key,
        watch: &Watch,
    ) -> Result<Option<Texels>> {
        loop {
            if let Some(texels) = state.find(key) {
                return Ok(Some(texels));
            }
            let Owned { failures, makers, .. } = state.owned(key);
            if let Some(failure) = failures.get(key).filter(|failure| failure.still_stands()) {
                return Err(failure.error.clone());
            }
            if makers.get(key).is_none_or(|maker| maker.watch.is_abandoned()) {
                return Ok(None);
            }
            self.pause(state, watch)?;
        }
    }

    fn pause(&self, state: &mut MutexGuard<State>, watch: &Watch) -> Result<()> {
        watch.check()?;
        let started = Instant::now();
        self.made.wait_for(state, RECHECK);
        watch.note_queued(started.elapsed());
        Ok(())
    }

    fn make_in_memory(
        &self,
        state: &mut MutexGuard<State>,
        sizes: Sizes,
        make: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Texels> {
        // Reusing a buffer spares the page faults of a new one, which cost as much as decoding.
        let spare = state.shelves.trim(self.budget - sizes.tile - ENTRY_BYTES);
        MutexGuard::unlocked(state, || {
            let spare = spare.filter(|spare| spare.len() as u64 == sizes.tile);
            let mut texels = spare.map_or_else(|| zeroed(sizes.tile), Ok)?;
            texels.chunks_mut(sizes.band as usize).try_for_each(make)?;
            Ok(Texels::Memory(texels.into()))
        })
    }

    fn make_spilled(
        &self,
        state: &mut MutexGuard<State>,
        sizes: Sizes,
        watch: &Watch,
        mut make: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Texels> {
        let spill = match &state.spill {
            Some(spill) => spill.clone(),
            None => state.spill.insert(Spill::new()?).clone(),
        };
        let mut own_turn = None;
        if sizes.band > LARGE_BYTES {
            while state.oversized_until.is_some_and(|until| Instant::now() < until) {
                self.pause(state, watch)?;
                watch.note_progress();
            }
            let allowed = Duration::from_secs_f64(sizes.tile as f64 / SLOWEST_DECODER);
            own_turn = Some(Instant::now() + allowed);
            state.oversized_until = own_turn;
        }
        let result = MutexGuard::unlocked(state, || {
            let (mut texels, spilled) = (zeroed(sizes.band)?, spill.reserve(sizes.tile));
            for offset in (0..sizes.tile).step_by(sizes.band as usize) {
                let band = &mut texels[..sizes.band.min(sizes.tile - offset) as usize];
                make(band)?;
                spilled.write(offset, band)?;
            }
            Ok(Texels::Spilled(spilled.into()))
        });
        state.oversized_until.take_if(|until| Some(*until) == own_turn);
        result
    }

    fn keep(&self, state: &mut State, key: Key, texels: &Texels) {
        let owned = state.owned(&key);
        owned.failures.remove(&key);
        match texels {
            Texels::Spilled(spilled) => drop(owned.spilled.insert(key, spilled.clone())),
            Texels::Memory(texels) => {
                let bytes = texels.len() as u64;
                let is_first = key.region.x == 0 && key.region.y == 0;
                let most = if is_first { self.most_remade_bytes } else { LARGE_BYTES };
                owned.made_before.extend((bytes > most).then_some(key));
                state.shelves.trim(self.budget - bytes - ENTRY_BYTES);
                state.shelves.insert(key, texels.clone());
            }
        }
    }

    /// Drops one source's stale tiles, and sees that those which are being made will not be kept.
    pub(super) fn forget(&self, owner: SourceId, is_stale: impl Fn(&Key) -> bool) {
        let mut state = self.state.lock();
        state.shelves.forget(owner, &is_stale);
        let Some(owned) = state.owners.get_mut(&owner) else { return };
        owned.spilled.retain(|key, _| !is_stale(key));
        owned.failures.retain(|key, _| !is_stale(key));
        owned.made_before.retain(|key| !is_stale(key));
        owned.makers.iter_mut().for_each(|(key, maker)| maker.is_stale |= is_stale(key));
    }

    /// Lets those of one source's failed tiles be read again whose errors are of some kind.
    pub(super) fn forget_failures(&self, owner: SourceId, is_of_kind: fn(&Error) -> bool) {
        if let Some(owned) = self.state.lock().owners.get_mut(&owner) {
            owned.failures.retain(|_, failure| !is_of_kind(&failure.error));
        }
    }

    pub(super) fn remove_owner(&self, owner: SourceId) {
        let mut state = self.state.lock();
        state.shelves.forget(owner, |_| true);
        state.owners.remove(&owner);
    }
}

/// A made tile's failure is that of a stored one, so only stored tiles' are shared.
fn note_failure(Owned { failures, .. }: &mut Owned, key: Key, error: &Error) {
    if matches!(key.plane, Plane::Made(_)) {
        return;
    }
    if failures.len() >= MOST_FAILURES {
        failures.clear();
    }
    let attempts = failures.get(&key).map_or(1, |failure| failure.attempts + 1);
    failures.insert(key, Failure { error: error.clone(), attempts, at: Instant::now() });
}
