//! What a caller knows about how textures will be used.

use std::fmt;

use crate::Result;
use crate::error::require;

bitflags::bitflags! {
    /// How a texture will be used, or how a streamer should use memory. They never change a texel.
    ///
    /// Give them to [`Config::hints`](crate::Config::hints) for all textures, or to
    /// [`Streamer::add_with`](crate::Streamer::add_with) for one, where they replace any of the
    /// streamer's that they contradict. Contradictions within one set are refused by name.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Hints: u32 {
        /// The view travels across the texture, or through its layers or slices: read two tiles ahead
        /// of it, into pages that nothing is using.
        const SEQUENTIAL = 1;
        /// Load only what is asked for: no read-ahead, and no coarser stand-ins unless room is short.
        const RANDOM = 1 << 1;
        /// Its idle tiles are evicted before any others, and skip the host cache.
        const SINGLE_USE = 1 << 2;
        /// Read often: its idle tiles are evicted after all others, and enter the host cache on their
        /// first load rather than their second.
        const REUSABLE = 1 << 3;
        /// Invalidated often: the tiles that were resident load again at once, rather than after a
        /// frame has missed them, so that a short `wait` has them back. They skip the host cache.
        const WRITE_HEAVY = 1 << 4;
        /// Load all of it when it is added, and pin it. Adding fails if that does not fit.
        const SMALL = 1 << 5;
        /// It takes room from its own kind first, so that it does not flush other textures out of the
        /// pages or the host cache.
        const LARGE = 1 << 6;
        /// Its misses load before other textures', each in a batch of its own.
        const LOW_LATENCY = 1 << 7;
        /// Its loads are as large as they can be, even if that leaves workers idle.
        const HIGH_BANDWIDTH = 1 << 8;
        /// Keep no decoded copy of its tiles on the host.
        const DEVICE_ONLY = 1 << 9;
        /// Keep every decoded tile in the host cache, and give none a page ahead of need.
        const HOST_ONLY = 1 << 10;
        /// Its source gets one call at a time.
        const SINGLE_THREADED = 1 << 11;
        /// Its source gets calls from all workers at once, even if the streamer's hint is otherwise.
        const CONCURRENT = 1 << 12;
        /// Its file is read past the operating system's cache, on Linux and Windows.
        const UNCACHED_READS = 1 << 13;
        /// The device reads staging memory in place, with a kernel. Only `atlas` can, and does unless
        /// the streamer has `PINNED_STAGING`.
        const MAPPED_STAGING = 1 << 14;

        /// For a streamer on a GPU: only the copy engine reads staging memory, so no kernel waits on
        /// the link. On `atlas` this takes 1 MiB of the device budget; `sparse` always works so.
        const PINNED_STAGING = 1 << 15;
        /// For a streamer on a GPU: staging memory bypasses the CPU's caches. Tiles are decoded
        /// elsewhere and copied in, since it is very slow to read.
        const WRITE_COMBINED_STAGING = 1 << 16;
        /// For a streamer: take the whole device budget from the driver at the start.
        const POOLED_ALLOCATION = 1 << 17;
        /// For a streamer: give memory back to the driver as soon as it holds no tile.
        const DIRECT_ALLOCATION = 1 << 18;
        /// For a streamer: evict tiles after 64 idle frames and give their memory back, and default
        /// to the least staging and host cache.
        const LOW_MEMORY = 1 << 19;
    }
}

/// No hint on the left can go with any on the right.
const CONTRADICTIONS: [(Hints, Hints); 10] = {
    const fn any<const N: usize>(hints: [Hints; N]) -> Hints {
        let (mut all, mut i) = (Hints::empty(), 0);
        while i < N {
            (all, i) = (all.union(hints[i]), i + 1);
        }
        all
    }
    [
        (Hints::SEQUENTIAL, Hints::RANDOM),
        (Hints::SINGLE_USE, any([Hints::REUSABLE, Hints::SMALL])),
        (Hints::LARGE, any([Hints::SMALL, Hints::REUSABLE])),
        (Hints::LOW_LATENCY, Hints::HIGH_BANDWIDTH),
        (Hints::HOST_ONLY, any([Hints::SEQUENTIAL, Hints::SMALL])),
        (Hints::HOST_ONLY, Hints::SKIP_HOST_CACHE),
        (Hints::SINGLE_THREADED, Hints::CONCURRENT),
        (Hints::PINNED_STAGING, Hints::MAPPED_STAGING),
        (Hints::POOLED_ALLOCATION, Hints::GIVE_BACK),
        (Hints::LOW_MEMORY, Hints::REUSABLE),
    ]
};

impl Hints {
    pub(super) const SKIP_HOST_CACHE: Self =
        Self::SINGLE_USE.union(Self::WRITE_HEAVY).union(Self::DEVICE_ONLY);
    pub(super) const GIVE_BACK: Self = Self::DIRECT_ALLOCATION.union(Self::LOW_MEMORY);
    pub(crate) const STAGING: Self =
        Self::PINNED_STAGING.union(Self::WRITE_COMBINED_STAGING).union(Self::MAPPED_STAGING);
    const FOR_STREAMERS: Self = Self::STAGING
        .difference(Self::MAPPED_STAGING)
        .union(Self::POOLED_ALLOCATION)
        .union(Self::GIVE_BACK);

    fn opposites(self) -> Self {
        let both_ways = CONTRADICTIONS.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        both_ways.filter(|(a, _)| self.intersects(*a)).map(|(_, b)| b).collect()
    }

    /// Checks that these can go together.
    pub fn validate(self) -> Result<()> {
        let unknown = self.difference(Self::all()).bits();
        require!(unknown == 0, "the bits {unknown:#x} are not hints");
        for hint in self {
            let against = hint.opposites() & self;
            require!(against.is_empty(), "the hint {hint} contradicts {against}");
        }
        Ok(())
    }

    /// A texture's hints, with those of its streamer that they leave standing.
    pub(crate) fn over(self, streamer: Self) -> Result<Self> {
        self.validate()?;
        let misplaced = self & Self::FOR_STREAMERS;
        require!(misplaced.is_empty(), "{misplaced} is for a whole streamer: use Config::hints");
        Ok(self | (streamer - self.opposites()))
    }
}

impl fmt::Display for Hints {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        bitflags::parser::to_writer(self, f)
    }
}
