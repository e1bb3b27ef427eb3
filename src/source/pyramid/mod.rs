//! The adapter between a source and the engine: any region of any level of the full chain.
//!
//! It cuts regions out of the source's own tiles, and makes each level that the source lacks from
//! the nearest one, tile by tile, through the cache.

mod cache;
pub(crate) mod resample;
mod spill;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::FairMutex;

pub(crate) use cache::TileCache;
use cache::{Key, LARGE_BYTES, Plane};
use resample::{Patch, resample};

use super::{Prefetched, SourceInfo, TileSource, zeroed};
use crate::texture::{Extent, Hints, Layout, Region, TextureDesc};
use crate::{Error, Result};

/// A load that must read more than this to make its tile can take a long time.
const SLOW_BYTES: u64 = 8 << 20;

pub(crate) struct Pyramid {
    source: Arc<dyn TileSource>,
    info: SourceInfo,
    cache: Arc<TileCache>,
    /// Tells this pyramid's tiles from others in the cache.
    pub serial: u64,
    pub hints: Hints,
    /// Held across calls of a source that takes one at a time. Its successor in the texture shares it.
    pub turn: Arc<FairMutex<()>>,
    has_cached: AtomicBool,
}

/// What one caller brings to its reads.
pub(crate) struct Reading<'a> {
    pub cancelled: &'a AtomicBool,
    /// Whether to cache even the stored tiles that this read uses up.
    pub keep: bool,
    pub scratch: &'a mut Vec<u8>,
}

impl Pyramid {
    pub fn new(
        source: Arc<dyn TileSource>,
        cache: Arc<TileCache>,
        serial: u64,
        hints: Hints,
    ) -> Result<Self> {
        let mut info = source.info();
        info.validate()?;
        source.advise(hints);
        if hints.intersects(Hints::HOST_ONLY | Hints::REUSABLE) {
            // Only tiles can be cached.
            let tile = Layout::square_tile(&info.desc);
            info.levels.iter_mut().for_each(|level| level.tile = level.tile.or(Some(tile)));
        }
        Ok(Self {
            source,
            info,
            cache,
            serial,
            hints,
            turn: Arc::default(),
            has_cached: false.into(),
        })
    }

    pub fn desc(&self) -> TextureDesc {
        self.info.desc
    }

    pub fn source(&self) -> &Arc<dyn TileSource> {
        &self.source
    }

    /// Has the source close what it holds open.
    pub fn release(&self) {
        // A worker must outlive a caller's source that panics here too.
        let _ = self.call(|| {
            self.source.release();
            Ok(())
        });
    }

    fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = self.hints.contains(Hints::SINGLE_THREADED).then(|| self.turn.lock());
        catch_unwind(AssertUnwindSafe(call))
            .unwrap_or_else(|_| Err(Error::other("the source panicked")))
    }

    /// For a caller that goes through level 0 from top to bottom, which needs no pass of its own.
    pub fn will_read_in_order(&mut self) -> bool {
        std::mem::take(&mut self.info.levels[0].is_in_order)
    }

    /// The unit in which a level is decoded or made, if it has one.
    pub fn unit(&self, level: u32) -> Option<Extent> {
        self.tile(self.plane(level))
    }

    /// Whether a tile of this level can take a pass over much of the source.
    pub fn is_slow(&self, level: u32) -> bool {
        let mut plane = self.plane(level);
        let extent = self.extent(plane);
        let mut region =
            Region::of_tile([0; 3], self.tile(plane).unwrap_or(Extent::new(1, 1)), extent);
        while let Plane::Made(level) = plane {
            let finer = self.basis(level);
            region = region.rescale(self.extent(plane), self.extent(finer));
            plane = finer;
        }
        let unit = self
            .tile(plane)
            .map_or(region, |tile| Region::of_tile([0; 3], tile, self.extent(plane)));
        self.bytes(region).max(self.bytes(unit)) > SLOW_BYTES
    }

    /// Fills each buffer with its region of `level`. The regions must not overlap.
    pub fn read(
        &self,
        level: u32,
        parts: &mut [(Region, &mut [u8])],
        reading: &mut Reading,
    ) -> Result<()> {
        // Where the next level is made from this one, it is about to need the same tiles.
        let is_basis = matches!(self.plane(level + 1), Plane::Made(_));
        let keep =
            reading.keep || is_basis || self.hints.intersects(Hints::REUSABLE | Hints::HOST_ONLY);
        self.read_plane(self.plane(level), parts, keep, reading)
    }

    /// The same for level 0, when no other level will be asked for.
    pub fn read_stored(
        &self,
        parts: &mut [(Region, &mut [u8])],
        reading: &mut Reading,
    ) -> Result<()> {
        self.read_plane(Plane::Stored(0), parts, false, reading)
    }

    /// Forgets what was decoded or made from `region` of level 0.
    pub fn invalidate(&self, region: Region) {
        self.cache.forget(|key| {
            key.owner == self.serial
                && !self
                    .desc()
                    .reach(region, self.extent(key.plane))
                    .intersect(key.region)
                    .is_empty()
        });
    }

    fn plane(&self, level: u32) -> Plane {
        let extent = self.desc().level_extent(level);
        let stored = self.info.levels.iter().position(|stored| stored.extent == extent);
        stored.map_or(Plane::Made(level), |index| Plane::Stored(index as u32))
    }

    /// What a missing level is made from: the smallest that has as much detail, give or take the
    /// texel that rounding may have cost.
    fn basis(&self, level: u32) -> Plane {
        let wanted = self.desc().level_extent(level).axes();
        let finer = self.plane(level - 1);
        let suffices = |extent: Extent| (0..3).all(|i| extent.axes()[i] + 1 >= wanted[i]);
        match self.info.levels.iter().rposition(|stored| suffices(stored.extent)) {
            Some(index)
                if self.info.levels[index].extent.texels() < self.extent(finer).texels() =>
            {
                Plane::Stored(index as u32)
            }
            _ => finer,
        }
    }

    fn extent(&self, plane: Plane) -> Extent {
        match plane {
            Plane::Stored(index) => self.info.levels[index as usize].extent,
            Plane::Made(level) => self.desc().level_extent(level),
        }
    }

    fn tile(&self, plane: Plane) -> Option<Extent> {
        match plane {
            Plane::Stored(_) if self.band(plane).is_some() => Some(self.extent(plane)),
            Plane::Stored(index) => self.info.levels[index as usize].tile,
            Plane::Made(_) => Some(Layout::square_tile(&self.info.desc)),
        }
    }

    /// If a plane must be read in order, in bands of how many rows.
    fn band(&self, plane: Plane) -> Option<u32> {
        let Plane::Stored(index) = plane else { return None };
        let level = self.info.levels[index as usize];
        level.tile.filter(|_| level.is_in_order).map(|tile| tile.height)
    }

    fn bytes(&self, region: Region) -> u64 {
        self.desc().format.bytes_for(region.extent())
    }

    fn read_plane(
        &self,
        plane: Plane,
        parts: &mut [(Region, &mut [u8])],
        keep: bool,
        reading: &mut Reading,
    ) -> Result<()> {
        let Some(tile) = self.tile(plane) else {
            return parts
                .iter_mut()
                .try_for_each(|(region, out)| self.produce(plane, *region, out, reading));
        };
        let mut indices: Vec<_> =
            parts.iter().flat_map(|part| part.0.in_tiles(tile).positions()).collect();
        indices.sort_unstable_by_key(|&[x, y, z]| [z, y, x]);
        indices.dedup();
        let (format, is_apart) = (self.desc().format, self.hints.contains(Hints::LARGE));
        let mut missing = Vec::new();
        for region in
            indices.into_iter().map(|index| Region::of_tile(index, tile, self.extent(plane)))
        {
            match self.cache.find(&Key { owner: self.serial, plane, region, is_apart }) {
                Some(texels) => parts
                    .iter_mut()
                    .try_for_each(|(to, out)| texels.blit(format, region, *to, out))?,
                None => missing.push(region),
            }
        }
        let _prefetched = self.prefetch(plane, &missing);
        for region in missing {
            let used: u64 = parts.iter().map(|part| self.bytes(part.0.intersect(region))).sum();
            let (bytes, band) = (self.bytes(region), self.band(plane));
            // No hint has a whole picture, or a pass over one, repeated for each tile.
            let may_keep = !self.hints.intersects(Hints::SKIP_HOST_CACHE) || bytes > LARGE_BYTES;
            if may_keep && (keep || used < bytes)
                || band.is_some()
                || matches!(plane, Plane::Made(_))
            {
                self.has_cached.store(true, Relaxed);
                let (key, cancelled) =
                    (Key { owner: self.serial, plane, region, is_apart }, reading.cancelled);
                let mut next =
                    Region { height: band.unwrap_or(region.height).min(region.height), ..region };
                let sizes = (bytes, self.bytes(next));
                let texels = self.cache.get_or_make(
                    key,
                    sizes,
                    || cancelled.load(Relaxed),
                    |out| {
                        let part = next.intersect(region);
                        next.y += next.height;
                        match plane {
                            // A pass that has begun goes on, or every later load would start it again.
                            Plane::Stored(index) if part.y > region.y => {
                                self.call(|| self.source.read(index, part, out))
                            }
                            _ => self.produce(plane, part, out, reading),
                        }
                    },
                )?;
                parts.iter_mut().try_for_each(|(to, out)| texels.blit(format, region, *to, out))?;
            } else if let Some((_, out)) = parts.iter_mut().find(|part| part.0 == region) {
                self.produce(plane, region, out, reading)?;
            } else {
                let mut scratch = std::mem::take(reading.scratch);
                scratch.resize(bytes as usize, 0);
                self.produce(plane, region, &mut scratch, reading)?;
                parts.iter_mut().for_each(|(to, out)| format.blit(region, &scratch, *to, out));
                *reading.scratch = scratch;
            }
        }
        Ok(())
    }

    fn prefetch(&self, plane: Plane, tiles: &[Region]) -> Option<Prefetched> {
        let (Plane::Stored(index), 2..) = (plane, tiles.len()) else { return None };
        self.call(|| Ok(self.source.prefetch(index, tiles))).ok()?
    }

    fn produce(
        &self,
        plane: Plane,
        region: Region,
        out: &mut [u8],
        reading: &mut Reading,
    ) -> Result<()> {
        if reading.cancelled.load(Relaxed) {
            return Err(Error::other("the read was cancelled"));
        }
        match plane {
            Plane::Stored(index) => self.call(|| self.source.read(index, region, out)),
            Plane::Made(level) => {
                let basis = self.basis(level);
                let (from, to) = (self.extent(basis), self.extent(plane));
                let needed = region.rescale(to, from);
                let mut texels = zeroed(self.bytes(needed))?;
                self.read_plane(basis, &mut [(needed, &mut texels)], true, reading)?;
                let src = Patch { level: from, region: needed, texels: &texels[..] };
                resample(&self.info.desc, src, Patch { level: to, region, texels: out });
                Ok(())
            }
        }
    }
}

impl Drop for Pyramid {
    fn drop(&mut self) {
        if *self.has_cached.get_mut() {
            self.cache.forget(|key| key.owner == self.serial);
        }
    }
}
