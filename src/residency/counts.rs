//! The tallies kept for each texture, and for all together.

use std::time::Duration;

/// What has happened to the tiles of one texture, or of all. A mip tail counts as one tile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Reports that a resident tile was read. A tile in steady use reports once in 16 frames, or
    /// in every frame when room is short.
    pub hits: u64,
    /// Tiles that a frame asked for and lacked, summed over frames.
    pub misses: u64,
    /// Tiles that became resident.
    pub loads: u64,
    /// Those among them that the GPU decoded from their stored bytes. Workers decoded the rest.
    pub decoded_on_gpu: u64,
    /// Those among them that needed no page of their own: they were of one colour that another tile had, or the
    /// whole of a tiny texture.
    pub shared: u64,
    /// Loads of tiles that had recently been evicted. Many of these mean too small a budget.
    pub reloads: u64,
    /// Tiles that lost their page to make room.
    pub evictions: u64,
    /// Tiles that could not be loaded.
    pub failures: u64,
    /// The bytes of the pages that were filled.
    pub bytes_loaded: u64,
    /// The longest time from a tile's first request to its becoming resident.
    pub max_latency: Duration,
    pub(super) total_latency: Duration,
    pub(super) resident_bytes: u64,
}

impl Counts {
    /// The bytes of the pages that are resident now. One that tiles share counts once.
    pub fn resident_bytes(&self) -> u64 {
        self.resident_bytes
    }

    /// The mean time from a tile's first request to its becoming resident.
    pub fn mean_latency(&self) -> Duration {
        self.total_latency.div_f64(self.loads.max(1) as f64)
    }
}
