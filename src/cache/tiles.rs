//! The decoded tiles of a texture cache: reading each once, and evicting them to keep to the budget.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use zerocopy::{FromZeros, IntoBytes};

use super::CacheStats;
use crate::filter::Words;
use crate::loader::OpenSources;
use crate::source::{Pyramid, Reading, SourceId, TileCache, decompressed, zeroed};
use crate::texture::{Block, Extent, Hints, Layout, Policy, Region, Shape, Tile};
use crate::{Error, Result, TileSource};

/// The tiles are spread over this many locks.
const SHARDS: usize = 32;
/// About what the bookkeeping of one tile takes.
const ENTRY_BYTES: u64 = 256;
/// A file's own tiles are kept as they are up to this size. Otherwise tiles are cut from them.
const LARGEST_TILE_BYTES: u64 = 256 << 10;
/// The waits between the attempts at a tile, if its failure may pass.
const BACKOFF: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(100)];
/// A failure that may pass stands for this long.
const OUTAGE: Duration = Duration::from_secs(1);

/// An edition of a source, and one of its tiles. No source has the default.
pub(super) type Key = (u64, u64);

/// Threads keep the tiles of all caches together, so no two sources in the process share an edition.
fn next_edition() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Bytes that count against a budget until this is dropped.
struct Charge {
    taken: Arc<AtomicU64>,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.bytes, Relaxed);
    }
}

/// Why a tile could not be read, and when.
type Failure = (Error, Instant);

/// One tile. The first thread that needs it reads it, and the others wait for that one.
pub(super) struct Loaded {
    outcome: OnceLock<Result<Box<Words>, Box<Failure>>>,
    _charge: Charge,
}

impl Loaded {
    /// It must have been read.
    #[inline(always)]
    pub fn words(&self) -> &Words {
        self.outcome.get().and_then(|outcome| outcome.as_deref().ok()).unwrap_or_default()
    }

    fn is_worth_retrying(&self) -> bool {
        let failure = self.outcome.get().and_then(|outcome| outcome.as_ref().err());
        failure.is_some_and(|failure| failure.0.is_transient() && failure.1.elapsed() > OUTAGE)
    }
}

type Shard = Mutex<LruCache<Key, Arc<Loaded>, FxBuildHasher>>;

pub(super) struct Tiles {
    budget: u64,
    shards: [Shard; SHARDS],
    /// The bytes of all tiles that exist, evicted ones that a thread still holds included.
    taken: Arc<AtomicU64>,
    /// The stored tiles that ours are cut from, and the levels that are made from them.
    workspace: Arc<TileCache>,
    open_sources: OpenSources,
    stats: Mutex<CacheStats>,
}

impl Tiles {
    pub fn new(budget: u64, open_files: usize) -> Self {
        Self {
            budget,
            shards: std::array::from_fn(|_| LruCache::unbounded_with_hasher(FxBuildHasher).into()),
            taken: Arc::default(),
            workspace: TileCache::new((budget / 4).max(TileCache::MIN_BUDGET))
                .spilling_pictures_over(LARGEST_TILE_BYTES)
                .into(),
            open_sources: OpenSources::new(open_files),
            stats: Mutex::default(),
        }
    }

    pub fn stats(&self) -> CacheStats {
        let (stats, bytes) =
            (*self.stats.lock(), self.taken.load(Relaxed) + self.workspace.bytes());
        CacheStats { bytes, peak_bytes: stats.peak_bytes.max(bytes), ..stats }
    }

    fn shard_of(key: Key) -> usize {
        // The map within a shard takes the hash's lowest and highest bits.
        (FxBuildHasher.hash_one(key) >> 32) as usize % SHARDS
    }

    /// Takes bytes out of the budget. It evicts the least recently used tiles of one shard for that, and
    /// then of the next. A thread sees only one shard at a time, so each stays about as full as the others.
    fn charge(&self, bytes: u64, mut shard: usize) -> Charge {
        let workspace = self.workspace.bytes();
        let room = self.budget.saturating_sub(workspace).max(self.budget / 4);
        let fits = |taken: u64| Some(taken + bytes).filter(|&total| total <= room);
        let (mut evictions, mut empty_shards) = (0, 0);
        while self.taken.fetch_update(Relaxed, Relaxed, fits).is_err() {
            let oldest = self.shards[shard].lock().pop_lru();
            match oldest.map(drop) {
                Some(()) => evictions += 1,
                None if empty_shards < SHARDS => {
                    (shard, empty_shards) = ((shard + 1) % SHARDS, empty_shards + 1)
                }
                None => {
                    self.taken.fetch_add(bytes, Relaxed);
                    break;
                }
            }
        }
        let mut stats = self.stats.lock();
        stats.evictions += evictions;
        stats.peak_bytes = stats.peak_bytes.max(self.taken.load(Relaxed) + workspace);
        Charge { taken: self.taken.clone(), bytes }
    }
}

/// One source of a cache.
pub(super) struct Owner {
    pub layout: Layout,
    /// Its blocks have no alpha, although they are decoded to texels that have.
    pub is_rgb: bool,
    pub edge_levels: u32,
    /// It changes with each invalidation, so that no thread finds the tiles from before.
    edition: AtomicU64,
    pyramid: Arc<Pyramid>,
    tiles: Arc<Tiles>,
}

/// The file's own tile if that will do, so that it is decoded in place. A small texture has small tiles.
fn tile_for(pyramid: &Pyramid) -> Extent {
    let desc = pyramid.desc();
    let fits = |tile: &Extent| {
        tile.axes().iter().all(|side| side.is_power_of_two())
            && tile.width.min(tile.height) >= 32
            && desc.format.bytes_for(*tile) <= LARGEST_TILE_BYTES
            && Layout::new(desc, *tile).is_ok()
    };
    let tile = match desc.shape {
        Shape::Volume => Extent { depth: 16, ..Extent::new(32, 32) },
        _ => pyramid
            .unit(0)
            .filter(|tile| tile.depth == 1)
            .filter(fits)
            .unwrap_or(Extent::new(64, 64)),
    };
    Extent::from_axes(std::array::from_fn(|i| {
        tile.axes()[i].min(desc.extent.axes()[i].next_power_of_two())
    }))
}

impl Owner {
    pub fn new(tiles: &Arc<Tiles>, source: Arc<dyn TileSource>) -> Result<Arc<Self>> {
        let id = SourceId(next_edition());
        let is_rgb = source.info().desc().format.block().is_some_and(Block::is_rgb);
        let edge_levels = source.metadata().origin.edge_levels;
        let (source, policy) = (decompressed(source, "for the CPU"), Policy::new(Hints::empty()));
        let pyramid = Arc::new(Pyramid::new(source, tiles.workspace.clone(), id, policy)?);
        let layout = Layout::new(pyramid.desc(), tile_for(&pyramid))?;
        Ok(Arc::new(Self {
            layout,
            is_rgb,
            edge_levels,
            edition: id.0.into(),
            pyramid,
            tiles: tiles.clone(),
        }))
    }

    #[inline(always)]
    pub fn edition(&self) -> u64 {
        self.edition.load(Acquire)
    }

    pub fn invalidate(&self) {
        self.pyramid.invalidate(self.layout.desc.extent.into());
        self.edition.store(next_edition(), Release);
    }

    /// A tile that has been read.
    pub fn get(&self, key: Key) -> Result<Arc<Loaded>> {
        let (tile, shard) = (Tile(key.1), Tiles::shard_of(key));
        let find = |tiles: &mut LruCache<_, Arc<Loaded>, _>| {
            tiles.get(&key).filter(|loaded| !loaded.is_worth_retrying()).cloned()
        };
        let found = find(&mut self.tiles.shards[shard].lock());
        let loaded = found.unwrap_or_else(|| {
            let bytes = self.layout.desc.format.bytes_for(self.padded(tile).extent());
            let _charge = self.tiles.charge(bytes + ENTRY_BYTES, shard);
            let mut tiles = self.tiles.shards[shard].lock();
            find(&mut tiles).unwrap_or_else(|| {
                let fresh = Arc::new(Loaded { outcome: OnceLock::new(), _charge });
                tiles.put(key, fresh.clone());
                fresh
            })
        });
        match loaded
            .outcome
            .get_or_init(|| self.load(tile).map_err(|error| (error, Instant::now()).into()))
        {
            Ok(_) => Ok(loaded),
            Err(failure) => Err(failure.0.clone()),
        }
    }

    /// The texels of a tile, with rows and slices as wide and as high as a whole tile's.
    fn padded(&self, tile: Tile) -> Region {
        let (region, whole) = (self.layout.row_region(tile, 1), self.layout.tile);
        Region {
            width: whole.width,
            height: if region.depth > 1 { whole.height } else { region.height },
            ..region
        }
    }

    fn load(&self, tile: Tile) -> Result<Box<Words>> {
        self.tiles.open_sources.begin(&self.pyramid);
        let mut result = self.read(tile);
        for wait in BACKOFF {
            result = result.or_else(|error| {
                if error.is_transient() {
                    std::thread::sleep(wait);
                }
                self.read(tile)
            });
        }
        self.tiles.open_sources.end(&self.pyramid);
        if let Err(error) = &result {
            tracing::warn!(%error, "load failed");
        }
        let mut stats = self.tiles.stats.lock();
        *(if result.is_ok() { &mut stats.loads } else { &mut stats.failures }) += 1;
        result
    }

    fn read(&self, tile: Tile) -> Result<Box<Words>> {
        let (region, padded, format) =
            (self.layout.row_region(tile, 1), self.padded(tile), self.layout.desc.format);
        let (watch, scratch) = (&Arc::default(), &mut Vec::new());
        let mut read = |out: &mut [u8]| {
            self.pyramid.read(tile.level(), &mut [(region, out)], &mut Reading::new(watch, scratch))
        };
        let len = format.bytes_for(padded.extent()) as usize;
        let mut words = Words::new_box_zeroed_with_elems(len.div_ceil(8))
            .map_err(|_| Error::other("there is no memory for a tile"))?;
        let bytes = &mut words.as_mut_bytes()[..len];
        if region == padded {
            read(bytes)?;
        } else {
            let mut texels = zeroed(format.bytes_for(region.extent()))?;
            read(&mut texels)?;
            format.blit(region, &texels, padded, bytes);
        }
        Ok(words)
    }
}
