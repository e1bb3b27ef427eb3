//! The bounded cache of decoded tiles, shared by all of a streamer's sources.
//!
//! A tile is made once however many threads ask for it, and they share its failure too. One larger
//! than a quarter of the budget (an untiled picture, usually) goes to a temporary file, so that it is
//! never decoded again. So does a large one that has had to be decoded a second time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::{Condvar, Mutex};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::spill::{Spill, Spilled};
use crate::texture::{Format, Region};
use crate::{Error, Result};

/// Roughly what the bookkeeping of one tile takes.
const ENTRY_BYTES: u64 = 192;
pub(super) const LARGE_BYTES: u64 = 4 << 20;
/// How long a tile's first and second failures stand: just under the waits between a load's attempts.
/// The third stands for good.
const FAILURE_LIFE: [Duration; 2] = [Duration::from_millis(8), Duration::from_millis(80)];

struct Failure {
    error: Error,
    count: usize,
    at: Instant,
}

/// A level that tiles can be had from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Plane {
    /// By its index in the source.
    Stored(u32),
    /// By its level number.
    Made(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub owner: u64,
    pub plane: Plane,
    pub region: Region,
    /// Its texture is too large to be let in among the others.
    pub is_apart: bool,
}

#[derive(Clone)]
pub(super) enum Texels {
    Memory(Arc<Vec<u8>>),
    Spilled(Arc<Spilled>),
}

impl Texels {
    pub fn blit(&self, format: Format, from: Region, to: Region, dst: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory(texels) => format.blit(from, texels, to, dst),
            Self::Spilled(spilled) => spilled.blit(
                format.unit_bytes(),
                format.in_units(from),
                format.in_units(to),
                dst,
            )?,
        }
        Ok(())
    }
}

/// Stored tiles have one shelf and each made level another. The fullest gives way first, so that
/// a pass over a fine level cannot flush the coarse tiles, which cost far more to make again.
/// Stored tiles that are kept apart have one too, which gives way first once it has a quarter.
struct Shelf {
    tiles: LruCache<Key, Arc<Vec<u8>>, FxBuildHasher>,
    bytes: u64,
}

#[derive(Default)]
struct State {
    shelves: Vec<Shelf>,
    spilled: FxHashMap<Key, Arc<Spilled>>,
    /// Tiles being made, and whether the result will still be worth keeping.
    making: FxHashMap<Key, bool>,
    failures: FxHashMap<Key, Failure>,
    /// Large tiles that have been in memory.
    made_before: FxHashSet<Key>,
}

impl State {
    fn shelf(&mut self, key: &Key) -> &mut Shelf {
        let index = if let Plane::Made(level) = key.plane {
            level as usize + 1
        } else {
            usize::from(key.is_apart)
        };
        while self.shelves.len() <= index {
            self.shelves
                .push(Shelf { tiles: LruCache::unbounded_with_hasher(FxBuildHasher), bytes: 0 });
        }
        &mut self.shelves[index]
    }

    fn bytes(&self) -> u64 {
        self.shelves.iter().map(|shelf| shelf.bytes).sum()
    }

    fn find(&mut self, key: &Key) -> Option<Texels> {
        let memory = self.shelf(key).tiles.get(key).cloned().map(Texels::Memory);
        memory.or_else(|| self.spilled.get(key).cloned().map(Texels::Spilled))
    }

    /// Evicts down to `limit`, and returns the last buffer that nobody else is reading.
    fn trim(&mut self, limit: u64) -> Option<Vec<u8>> {
        let mut spare = None;
        while self.bytes() > limit {
            let rank = |&(index, ref shelf): &(usize, &mut Shelf)| {
                (index == 1 && shelf.bytes > limit / 4, shelf.bytes)
            };
            let (_, shelf) = self.shelves.iter_mut().enumerate().max_by_key(rank)?;
            let (_, texels) = shelf.tiles.pop_lru()?;
            shelf.bytes -= texels.len() as u64 + ENTRY_BYTES;
            spare = Arc::into_inner(texels).or(spare);
        }
        spare
    }
}

pub(crate) struct TileCache {
    budget: u64,
    state: Mutex<State>,
    made: Condvar,
    /// Held while a large tile is decoded, so that only one at a time is in memory.
    spill: Mutex<Option<Arc<Spill>>>,
}

impl TileCache {
    /// Below this, the tiles that a made level rests on would not stay long enough to be used.
    pub const MIN_BUDGET: u64 = 16 << 20;

    pub fn new(budget: u64) -> Self {
        Self { budget, state: Mutex::default(), made: Condvar::new(), spill: Mutex::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().bytes()
    }

    pub(super) fn find(&self, key: &Key) -> Option<Texels> {
        self.state.lock().find(key)
    }

    /// The cached tile, or else the one that `make` writes, `step` bytes at a time and in order.
    /// `make` must not unwind.
    pub(super) fn get_or_make(
        &self,
        key: Key,
        (bytes, step): (u64, u64),
        is_cancelled: impl Fn() -> bool,
        mut make: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Texels> {
        let mut state = self.state.lock();
        loop {
            if let Some(texels) = state.find(&key) {
                return Ok(texels);
            }
            if let Some(Failure { error, count, at }) = state.failures.get(&key)
                && FAILURE_LIFE.get(count - 1).is_none_or(|&life| at.elapsed() < life)
            {
                return Err(error.clone());
            }
            if !state.making.contains_key(&key) {
                break;
            }
            self.made.wait(&mut state);
        }
        state.making.insert(key, true);
        let is_large = bytes > self.budget / 4 || state.made_before.contains(&key);
        // Reusing a buffer spares the page faults of a new one, which cost as much as decoding.
        let spare = if is_large { None } else { state.trim(self.budget - bytes - ENTRY_BYTES) };
        drop(state);
        let result = if is_large {
            self.make_spilled(bytes, step, make)
        } else {
            let spare = spare.filter(|spare| spare.len() as u64 == bytes);
            spare.map_or_else(|| crate::source::zeroed(bytes), Ok).and_then(|mut texels| {
                texels.chunks_mut(step as usize).try_for_each(&mut make)?;
                Ok(Texels::Memory(texels.into()))
            })
        };
        let mut state = self.state.lock();
        match (state.making.remove(&key), &result) {
            (Some(true), Ok(Texels::Memory(texels))) => {
                state.trim(self.budget - bytes - ENTRY_BYTES);
                let shelf = state.shelf(&key);
                shelf.tiles.put(key, texels.clone());
                shelf.bytes += bytes + ENTRY_BYTES;
                state.made_before.extend((bytes > LARGE_BYTES).then_some(key));
                state.failures.remove(&key);
            }
            (Some(true), Err(error))
                if matches!(key.plane, Plane::Stored(_)) && !is_cancelled() =>
            {
                let count = state.failures.get(&key).map_or(1, |failure| failure.count + 1);
                state
                    .failures
                    .insert(key, Failure { error: error.clone(), count, at: Instant::now() });
            }
            (Some(true), Ok(Texels::Spilled(spilled))) => {
                state.spilled.insert(key, spilled.clone());
            }
            _ => {}
        }
        self.made.notify_all();
        result
    }

    fn make_spilled(
        &self,
        bytes: u64,
        step: u64,
        mut make: impl FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<Texels> {
        let mut spill = self.spill.lock();
        let spill = match &mut *spill {
            Some(spill) => spill,
            none => none.insert(Spill::new()?),
        };
        let (mut texels, spilled) = (crate::source::zeroed(step)?, spill.reserve(bytes));
        for offset in (0..bytes).step_by(step as usize) {
            let part = &mut texels[..step.min(bytes - offset) as usize];
            make(part)?;
            spilled.write(offset, part)?;
        }
        Ok(Texels::Spilled(spilled.into()))
    }

    /// Drops the tiles that are `stale`, and those among the ones being made.
    pub(super) fn forget(&self, stale: impl Fn(&Key) -> bool) {
        let mut state = self.state.lock();
        for shelf in &mut state.shelves {
            let keys: Vec<_> = shelf.tiles.iter().map(|(key, _)| *key).filter(&stale).collect();
            for texels in keys.iter().filter_map(|key| shelf.tiles.pop(key)) {
                shelf.bytes -= texels.len() as u64 + ENTRY_BYTES;
            }
        }
        state.spilled.retain(|key, _| !stale(key));
        state.failures.retain(|key, _| !stale(key));
        state.made_before.retain(|key| !stale(key));
        state.making.iter_mut().for_each(|(key, keep)| *keep &= !stale(key));
    }
}
