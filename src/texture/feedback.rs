//! Frame numbers, and what a frame reports about the tiles that it read and missed.

use super::Tile;

/// The number of a frame. Frames count from 1, so the default comes before all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FrameIndex(pub u64);

impl FrameIndex {
    /// Comes after every frame.
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn next(self) -> Self {
        self.plus(1)
    }

    pub const fn plus(self, frames: u64) -> Self {
        Self(self.0.saturating_add(frames))
    }

    pub const fn minus(self, frames: u64) -> Self {
        Self(self.0.saturating_sub(frames))
    }

    /// How many frames after `earlier` this one is.
    pub const fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// What one frame reported.
pub(crate) struct Feedback {
    pub frame: FrameIndex,
    /// A resident tile that the frame read is among the reports if it had not reported for this many
    /// frames. Misses are always reported.
    pub period: u32,
    pub reports: Vec<Report>,
}

/// Why a sample touched a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Why {
    /// It asked for the tile, and missed.
    Asked,
    /// It missed, and would have fallen back on this tile of the next level.
    Parent,
    /// It missed, and would have fallen back on this tile of a coarser level still.
    Ancestor,
    /// It read the tile.
    Used,
}

impl Why {
    /// Why a sample reads `level`, if it asked for levels up to `last`.
    pub fn for_level(level: u32, last: u32) -> Self {
        [Self::Asked, Self::Parent, Self::Ancestor][level.saturating_sub(last).min(2) as usize]
    }
}

/// One word of feedback: a tile, with [`Why`] in the top two bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Report(pub u64);

impl Report {
    pub const fn new(tile: Tile, why: Why) -> Self {
        Self(tile.0 | (why as u64) << 62)
    }

    pub const fn tile(self) -> Tile {
        Tile(self.0 << 2 >> 2)
    }

    pub const fn why(self) -> Why {
        match self.0 >> 62 {
            0 => Why::Asked,
            1 => Why::Parent,
            2 => Why::Ancestor,
            _ => Why::Used,
        }
    }
}
