//! The geometry of a pyramid: which levels are stored, what each missing level is made from, in which
//! units, and how much of the source that takes.

use super::Storage;
use crate::source::SourceInfo;
use crate::texture::{Extent, Layout, Region, Shape};

/// A stored tile over this size is decoded in a step of its own, and is cached whatever the hints.
pub(super) const LARGE_BYTES: u64 = 4 << 20;
/// One step of a pass reads about this much of the source.
const STEP_BYTES: u64 = 1 << 20;
/// Levels are made in bands from strips wider than this. Square tiles would need each strip many times.
const WIDE_STRIP: u32 = 2048;

/// A level that tiles can be had from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Plane {
    /// By its index in the source.
    Stored(u32),
    /// By its level number.
    Made(u32),
}

pub(super) struct Planes {
    pub info: SourceInfo,
    pub storage: Storage,
    /// By level number.
    levels: Vec<Level>,
}

#[derive(Clone, Copy)]
enum Level {
    Stored(u32),
    Made(Made),
}

#[derive(Clone, Copy)]
struct Made {
    basis: Plane,
    /// The index of the stored level that it comes from in the end.
    origin: u32,
    /// The unit in which it is made and cached.
    tile: Extent,
}

impl Planes {
    pub fn new(info: SourceInfo, storage: Storage) -> Self {
        let mut planes = Self { info, storage, levels: Vec::new() };
        for level in 0..planes.info.desc.levels() {
            let extent = planes.info.desc.level_extent(level);
            let stored = planes.info.levels.iter().position(|stored| stored.extent == extent);
            planes.levels.push(match stored {
                Some(index) => Level::Stored(index as u32),
                None => Level::Made(planes.plan(level)),
            });
        }
        planes
    }

    fn plan(&self, level: u32) -> Made {
        let basis = self.choose_basis(level);
        let origin = self.origin(basis);
        let square = Layout::square_tile(&self.info.desc);
        let width = self.info.desc.level_extent(level).width;
        let Some(strip) = self.wide_strip(origin).filter(|_| width > square.width) else {
            return Made { basis, origin, tile: square };
        };
        let row_bytes = self.storage.bytes_for(Extent::new(width, 1));
        let rows = 1 << (STEP_BYTES / 4 / row_bytes).clamp(1, square.height.into()).ilog2();
        // A band that uses up whole strips shares none with another worker.
        let least = if basis == Plane::Stored(origin) { strip.height / 2 } else { 0 };
        Made { basis, origin, tile: Extent::new(width, least.max(rows)) }
    }

    /// What a missing level is made from: the smallest level that has as much detail, give or take the
    /// texel that rounding may have cost.
    fn choose_basis(&self, level: u32) -> Plane {
        let (wanted, finer) = (self.info.desc.level_extent(level).axes(), self.plane(level - 1));
        let suffices = |extent: Extent| (0..3).all(|i| extent.axes()[i] + 1 >= wanted[i]);
        let stored = self.info.levels.iter().rposition(|stored| suffices(stored.extent));
        let is_smaller = |&plane: &Plane| self.extent(plane).texels() < self.extent(finer).texels();
        stored.map(|index| Plane::Stored(index as u32)).filter(is_smaller).unwrap_or(finer)
    }

    fn wide_strip(&self, index: u32) -> Option<Extent> {
        let plane = Plane::Stored(index);
        let width = self.extent(plane).width;
        let suits_bands =
            width > WIDE_STRIP && self.info.desc.shape != Shape::Volume && !self.is_large(plane);
        self.tile(plane).filter(|tile| suits_bands && tile.width >= width)
    }

    pub fn plane(&self, level: u32) -> Plane {
        match self.levels.get(level as usize) {
            Some(&Level::Stored(index)) => Plane::Stored(index),
            _ => Plane::Made(level),
        }
    }

    fn made(&self, plane: Plane) -> Option<Made> {
        let Plane::Made(level) = plane else { return None };
        match self.levels.get(level as usize)? {
            Level::Made(made) => Some(*made),
            Level::Stored(_) => None,
        }
    }

    /// The plane that this one is made from, and the part of that which `region` needs.
    pub fn basis(&self, plane: Plane, region: Region) -> Option<(Plane, Region)> {
        let basis = self.made(plane)?.basis;
        Some((basis, region.rescale(self.extent(plane), self.extent(basis))))
    }

    /// Whether the next level is made from this one.
    pub fn is_basis(&self, level: u32) -> bool {
        self.made(self.plane(level + 1)).is_some()
    }

    /// The index of the stored level that a plane is, or is made from in the end.
    pub fn origin(&self, plane: Plane) -> u32 {
        match plane {
            Plane::Stored(index) => index,
            Plane::Made(_) => self.made(plane).map_or(0, |made| made.origin),
        }
    }

    pub fn extent(&self, plane: Plane) -> Extent {
        match plane {
            Plane::Stored(index) => self.info.levels[index as usize].extent,
            Plane::Made(level) => self.info.desc.level_extent(level),
        }
    }

    /// The unit in which a plane is decoded or made, if it has one.
    pub fn tile(&self, plane: Plane) -> Option<Extent> {
        match plane {
            Plane::Stored(_) if self.rows_in_order(plane).is_some() => Some(self.extent(plane)),
            Plane::Stored(index) => self.info.levels[index as usize].tile,
            Plane::Made(_) => self.made(plane).map(|made| made.tile),
        }
    }

    /// The tiles of a plane that overlap `region`.
    pub fn tiles_in(&self, plane: Plane, region: Region) -> impl Iterator<Item = Region> + use<> {
        let extent = self.extent(plane);
        self.tile(plane).into_iter().flat_map(move |tile| {
            region.in_tiles(tile).positions().map(move |index| Region::of_tile(index, tile, extent))
        })
    }

    /// If a plane must be read from top to bottom, how many rows each call of the source gives.
    pub fn rows_in_order(&self, plane: Plane) -> Option<u32> {
        let Plane::Stored(index) = plane else { return None };
        let level = self.info.levels[index as usize];
        level.tile.filter(|_| level.is_in_order).map(|tile| tile.height)
    }

    pub fn bytes(&self, region: Region) -> u64 {
        self.storage.bytes_for(region.extent())
    }

    fn first_tile(&self, plane: Plane) -> Region {
        Region::of_tile([0; 3], self.tile(plane).unwrap_or(Extent::new(1, 1)), self.extent(plane))
    }

    /// Whether this is a stored plane with large tiles.
    pub fn is_large(&self, plane: Plane) -> bool {
        matches!(plane, Plane::Stored(_)) && self.bytes(self.first_tile(plane)) > LARGE_BYTES
    }

    /// How many bytes of the source must be decoded for one tile of a plane, with nothing cached.
    pub fn footprint(&self, plane: Plane) -> u64 {
        let origin = Plane::Stored(self.origin(plane));
        let beneath = self.first_tile(plane).rescale(self.extent(plane), self.extent(origin));
        self.bytes(beneath).max(self.bytes(self.first_tile(origin)))
    }

    /// Whether one step can get a tile of this plane from the source, with no other step before it.
    pub fn is_leaf(&self, plane: Plane) -> bool {
        let origin = Plane::Stored(self.origin(plane));
        let most = STEP_BYTES.max(self.footprint(origin));
        plane == origin || !self.is_large(origin) && self.footprint(plane) <= most
    }

    /// Whether a load can read this plane by itself, in a short time.
    pub fn is_direct(&self, plane: Plane) -> bool {
        let is_banded = self.made(plane).is_some_and(|made| made.tile.width > WIDE_STRIP / 2);
        self.is_leaf(plane) && !self.is_large(plane) && !is_banded
    }
}
