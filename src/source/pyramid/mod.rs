//! The adapter between a source and the engine: any region of any level of the full chain.
//!
//! It cuts regions out of the source's own tiles, and makes each level that the source lacks from
//! the nearest one, tile by tile, through the cache. Any read works by itself, however long it takes.
//! To keep reads short, the engine first runs a [`Pass`] that makes what they need.

mod blanks;
mod cache;
mod cells;
mod coded;
mod guarded;
mod pass;
mod planes;
mod reading;
pub(crate) mod resample;
mod shelves;
mod spill;
mod storage;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub(crate) use cache::TileCache;
use cache::{Key, Texels};
pub(crate) use coded::Packing;
use guarded::Guarded;
pub(crate) use pass::{Pass, StepId};
pub(crate) use planes::Plane;
use planes::Planes;
pub(crate) use reading::{Inputs, Part, Reading, Watch};
use resample::Patch;
pub(crate) use storage::{Storage, add_terms};

use super::{TileSource, zeroed};
use crate::texture::{Caching, EvictionOrder, Extent, Layout, Policy, Region, TextureDesc};
use crate::{Error, Result, TileCoding};

/// Tells one pyramid from all others that a streamer has had, even in the same slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SourceId(pub u64);

/// Regions that do not overlap, each with the buffer that it is read into.
type Targets<'a, 'b> = &'a mut [(Region, &'b mut [u8])];

/// Who a plane is being read for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// For the caller, who may expect to need the same stored tiles again.
    Caller { keeps_all: bool },
    /// To make a coarser level from.
    Basis,
}

pub(crate) struct Pyramid {
    pub id: SourceId,
    pub policy: Policy,
    source: Guarded,
    planes: Planes,
    /// For each stored level, how a GPU can decode it, if one can.
    codings: Vec<Option<TileCoding>>,
    blanks: blanks::Blanks,
    cache: Arc<TileCache>,
    invalidations: AtomicU64,
}

impl Pyramid {
    pub fn new(
        source: Arc<dyn TileSource>,
        cache: Arc<TileCache>,
        id: SourceId,
        policy: Policy,
    ) -> Result<Self> {
        let mut info = source.info();
        info.validate()?;
        source.advise(policy.hints);
        let storage = Storage::Texels(info.desc, info.reduction);
        let codings = coded::codings(&*source, &info, policy);
        if policy.caching == Caching::Always {
            // Only tiles can be cached.
            let tile = Layout::square_tile(&info.desc);
            info.levels.iter_mut().for_each(|level| level.tile = level.tile.or(Some(tile)));
        }
        let (source, planes) = (Guarded::new(source, policy.is_serial), Planes::new(info, storage));
        Ok(Self {
            id,
            policy,
            source,
            planes,
            codings,
            blanks: Default::default(),
            cache,
            invalidations: 0.into(),
        })
    }

    /// For a caller that is not a streamer, and that may want the source's bands in place of its texels.
    pub fn holding(
        storage: Storage,
        source: Arc<dyn TileSource>,
        cache: Arc<TileCache>,
    ) -> Result<Self> {
        let id = SourceId(matches!(storage, Storage::Bands(_)).into());
        let mut pyramid = Self::new(source, cache, id, Policy::new(crate::Hints::empty()))?;
        pyramid.planes = Planes::new(pyramid.planes.info.clone(), storage);
        Ok(pyramid)
    }

    pub fn storage(&self) -> Storage {
        self.planes.storage
    }

    pub fn desc(&self) -> TextureDesc {
        self.planes.info.desc
    }

    pub fn source(&self) -> &Arc<dyn TileSource> {
        self.source.source()
    }

    /// If both take one call at a time, has this source take turns with the one that it replaces.
    pub fn take_turns_with(&mut self, replaced: &Self) {
        self.source.turn.clone_from(&replaced.source.turn);
    }

    /// Has the source close what it holds open.
    pub fn release(&self) {
        self.source.release();
    }

    /// Says that the caller will go through level 0 from top to bottom, so that a source which must be
    /// read so need not be cached whole. Returns whether it is such a source.
    pub fn will_read_in_order(&mut self) -> bool {
        std::mem::take(&mut self.planes.info.levels[0].is_in_order)
    }

    /// The unit in which a level is best read, if it has one.
    pub fn unit(&self, level: u32) -> Option<Extent> {
        match self.planes.plane(level) {
            Plane::Made(_) => Some(Layout::square_tile(&self.desc())),
            stored => self.planes.tile(stored),
        }
    }

    /// Whether a read of this level is short even with nothing cached, so that it needs no [`Pass`].
    pub fn is_direct(&self, level: u32) -> bool {
        self.planes.is_direct(self.planes.plane(level))
    }

    /// How many bytes of the source one tile of a level can take to decode.
    pub fn footprint(&self, level: u32) -> u64 {
        self.planes.footprint(self.planes.plane(level))
    }

    /// Fills each buffer with its region of `level`.
    pub fn read(&self, level: u32, targets: Targets, reading: &mut Reading) -> Result<()> {
        // Where the next level is made from this one, it is about to need the same tiles.
        let keeps_all = reading.keeps_all
            || self.planes.is_basis(level)
            || self.policy.caching == Caching::Always;
        self.read_plane(self.planes.plane(level), targets, Purpose::Caller { keeps_all }, reading)
    }

    /// Reads a region of level 0, for a caller that will ask for no other level.
    pub fn read_stored(&self, region: Region, out: &mut [u8]) -> Result<()> {
        let (watch, scratch) = (&Arc::default(), &mut Vec::new());
        let (purpose, reading) =
            (Purpose::Caller { keeps_all: false }, &mut Reading::new(watch, scratch));
        self.read_plane(Plane::Stored(0), &mut [(region, out)], purpose, reading)
    }

    /// Decodes or makes the tile of one step of a pass. `reading` must have the step's inputs.
    pub fn run_step(&self, step: StepId, reading: &mut Reading) -> Result<Part> {
        reading.may_patch = true;
        match self.get_or_make(step.key, reading) {
            Ok(texels) if reading.coverage.hole.is_none() => Ok(Part::Whole(texels)),
            Ok(texels) => Ok(Part::Patched(texels, reading.coverage.clone())),
            Err(error) if is_damage(step.key.plane, &error, reading) => Ok(Part::Unreadable(error)),
            Err(error) => Err(error),
        }
    }

    /// Forgets what was decoded or made from `region` of level 0.
    pub fn invalidate(&self, region: Region) {
        // In this order, a tile that is being made either ignores its stale inputs or is not kept.
        self.invalidations.fetch_add(1, SeqCst);
        self.blanks.forget();
        self.cache.forget(self.id, |key| {
            let reach = self.desc().reach(region, self.planes.extent(key.plane));
            !reach.intersect(key.region).is_empty()
        });
    }

    /// Lets the stored tiles that have failed be read again.
    pub fn forget_failures(&self) {
        self.cache.forget_failures(self.id, |_| true);
    }

    fn invalidations(&self) -> u64 {
        self.invalidations.load(SeqCst)
    }

    fn key(&self, plane: Plane, region: Region) -> Key {
        let is_apart = self.policy.eviction == EvictionOrder::Large;
        Key { owner: self.id, plane, region, is_apart }
    }

    fn keys(&self, plane: Plane, region: Region) -> Vec<Key> {
        self.planes.tiles_in(plane, region).map(|tile| self.key(plane, tile)).collect()
    }

    /// The tiles that must be at hand for a read to be short.
    fn needs_of_read(&self, level: u32, region: Region) -> Vec<Key> {
        if self.is_direct(level) { Vec::new() } else { self.keys(self.planes.plane(level), region) }
    }

    /// The tiles that must be at hand for a step to be short.
    fn needs_of_step(&self, Key { plane, region, .. }: Key) -> Vec<Key> {
        match self.planes.basis(plane, region).filter(|_| !self.planes.is_leaf(plane)) {
            Some((basis @ Plane::Stored(_), _)) if !self.planes.is_large(basis) => Vec::new(),
            Some((basis, needed)) => self.keys(basis, needed),
            None => Vec::new(),
        }
    }

    fn read_plane(
        &self,
        plane: Plane,
        targets: Targets,
        purpose: Purpose,
        reading: &mut Reading,
    ) -> Result<()> {
        if self.planes.tile(plane).is_none() {
            return targets.iter_mut().try_for_each(|(region, out)| {
                self.produce(plane, *region, out, reading).or_else(|error| {
                    out.fill(0);
                    leave_hole(plane, purpose, error, reading)
                })
            });
        }
        let tiles = targets.iter().flat_map(|target| self.planes.tiles_in(plane, target.0));
        let mut tiles: Vec<_> = tiles.collect();
        tiles.sort_unstable_by_key(|tile| [tile.z, tile.y, tile.x]);
        tiles.dedup();

        let mut missing = Vec::new();
        for tile in tiles {
            match self.find(self.key(plane, tile), reading) {
                Some(Ok(texels)) => self.copy(&texels, tile, targets)?,
                Some(Err(error)) => leave_hole(plane, purpose, error, reading)?,
                None => missing.push(tile),
            }
        }
        let prefetched = match plane {
            Plane::Stored(index) if missing.len() > 1 => self.source.prefetch(index, &missing),
            _ => None,
        };
        let read = missing.into_iter().try_for_each(|tile| {
            self.read_tile(self.key(plane, tile), targets, purpose, reading)
                .or_else(|error| leave_hole(plane, purpose, error, reading))
        });
        read.and(prefetched.map_or(Ok(()), |prefetched| self.source.drop_prefetched(prefetched)))
    }

    /// Looks for a tile among the read's inputs, and then in the cache.
    fn find(&self, key: Key, reading: &mut Reading) -> Option<Result<Texels>> {
        let Reading { inputs, coverage, .. } = reading;
        let given = inputs.parts.get(&key).filter(|_| inputs.invalidations == self.invalidations());
        let texels = match given {
            Some(Part::Unreadable(error)) => return Some(Err(error.clone())),
            Some(Part::Patched(texels, own)) => {
                coverage.merge(own);
                return Some(Ok(texels.clone()));
            }
            Some(Part::Whole(texels)) => texels.clone(),
            None => self.cache.find(&key)?,
        };
        coverage.has_texels = true;
        Some(Ok(texels))
    }

    fn copy(&self, texels: &Texels, tile: Region, targets: Targets) -> Result<()> {
        targets
            .iter_mut()
            .try_for_each(|(region, out)| texels.blit(&self.planes.storage, tile, *region, out))
    }

    /// Decodes or makes one tile, and copies it to the targets that it overlaps.
    fn read_tile(
        &self,
        key: Key,
        targets: Targets,
        purpose: Purpose,
        reading: &mut Reading,
    ) -> Result<()> {
        let Key { plane, region: tile, .. } = key;
        if self.is_worth_caching(key, targets, purpose) {
            return self.copy(&self.get_or_make(key, reading)?, tile, targets);
        }
        if let Some((_, out)) = targets.iter_mut().find(|target| target.0 == tile) {
            return self.produce(plane, tile, out, reading).inspect_err(|_| out.fill(0));
        }
        let mut scratch = std::mem::take(reading.scratch);
        scratch.resize(self.planes.bytes(tile) as usize, 0);
        self.produce(plane, tile, &mut scratch, reading)?;
        for (region, out) in targets {
            self.planes.storage.blit(tile, &scratch, *region, out);
        }
        *reading.scratch = scratch;
        Ok(())
    }

    fn is_worth_caching(&self, key: Key, targets: Targets, purpose: Purpose) -> bool {
        let Key { plane, region: tile, .. } = key;
        // No hint has a whole picture, or a pass over one, repeated for each tile.
        if matches!(plane, Plane::Made(_)) || self.planes.rows_in_order(plane).is_some() {
            return true;
        }
        let used = targets.iter().map(|target| self.planes.bytes(target.0.intersect(tile)));
        let is_used_up = used.sum::<u64>() >= self.planes.bytes(tile);
        let is_needed_again = !is_used_up || purpose != Purpose::Caller { keeps_all: false };
        is_needed_again && (self.policy.caching != Caching::Never || self.planes.is_large(plane))
    }

    fn get_or_make(&self, key: Key, reading: &mut Reading) -> Result<Texels> {
        let Key { plane, region: tile, .. } = key;
        let rows = self.planes.rows_in_order(plane).unwrap_or(tile.height).min(tile.height);
        let mut band = Region { height: rows, ..tile };
        let sizes = cache::Sizes { tile: self.planes.bytes(tile), band: self.planes.bytes(band) };
        let earlier = std::mem::take(&mut reading.coverage);
        let result = self.cache.get_or_make(key, sizes, reading.watch, |out| {
            let part = band.intersect(tile);
            band.y += rows;
            match plane {
                // Once begun, it goes on even if cancelled, or every later load would start it again.
                Plane::Stored(index) if part.y > tile.y => {
                    self.call_source(index, part, out, reading)
                }
                _ => self.produce(plane, part, out, reading),
            }?;
            Ok(reading.coverage.hole.is_none())
        });
        reading.coverage.has_texels |= result.is_ok() && reading.coverage.hole.is_none();
        let own = std::mem::replace(&mut reading.coverage, earlier);
        reading.coverage.merge(&own);
        result
    }

    /// Decodes a region of a stored plane, or makes one of a missing plane.
    fn produce(
        &self,
        plane: Plane,
        region: Region,
        out: &mut [u8],
        reading: &mut Reading,
    ) -> Result<()> {
        reading.watch.check()?;
        let Some((basis, needed)) = self.planes.basis(plane, region) else {
            return self.call_source(self.planes.origin(plane), region, out, reading);
        };
        let mut texels = zeroed(self.planes.bytes(needed))?;
        self.read_plane(basis, &mut [(needed, &mut texels)], Purpose::Basis, reading)?;
        let from = Patch { level: self.planes.extent(basis), region: needed, texels: &texels[..] };
        self.planes
            .storage
            .reduce(from, Patch { level: self.planes.extent(plane), region, texels: out });
        Ok(())
    }

    fn call_source(
        &self,
        index: u32,
        region: Region,
        out: &mut [u8],
        reading: &mut Reading,
    ) -> Result<()> {
        let result = match self.planes.storage {
            Storage::Texels(..) => self.source.read(index, region, out),
            Storage::Bands(_) => self.source.read_bands(index, region, out),
        };
        reading.watch.note_progress();
        reading.coverage.has_texels |= result.is_ok();
        result
    }
}

/// Whether an error says that a stored tile cannot be read, now or later.
fn is_damage(plane: Plane, error: &Error, reading: &Reading) -> bool {
    matches!(plane, Plane::Stored(_)) && !error.is_transient() && !reading.watch.is_cancelled()
}

/// Passes an error on, unless a level may be made around the tile that has it.
fn leave_hole(plane: Plane, purpose: Purpose, error: Error, reading: &mut Reading) -> Result<()> {
    if purpose == Purpose::Basis && reading.may_patch && is_damage(plane, &error, reading) {
        reading.coverage.hole.get_or_insert(error);
        return Ok(());
    }
    Err(error)
}

impl Drop for Pyramid {
    fn drop(&mut self) {
        self.cache.remove_owner(self.id);
    }
}
