//! What [`Hints`] mean. They are translated here, once for each texture and once for each streamer, and
//! no other code acts on a hint's bit.

use super::Hints;

/// How one texture is loaded, cached and evicted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    /// The hints that this was made from. Sources are told of them, and errors name them.
    pub hints: Hints,
    pub eviction: EvictionOrder,
    pub batching: Batching,
    pub caching: Caching,
    /// Tiles are read ahead of a view that travels.
    pub reads_ahead: bool,
    /// A miss that lasts has its coarser ancestors loaded, to stand in for it.
    pub loads_ancestors: bool,
    /// Invalidated tiles load again at once, rather than when a frame misses them.
    pub reloads_invalidated: bool,
    /// The whole texture is pinned when it is added.
    pub is_pinned_whole: bool,
    /// Its loads go ahead of other textures', and are not held back to be filled with others.
    pub is_urgent: bool,
    /// Its source gets one call at a time.
    pub is_serial: bool,
    /// Its file is read past the operating system's cache.
    pub reads_uncached: bool,
    /// The device may not read staging memory in place. Only its copy engine may.
    pub copies_staging: bool,
    /// A GPU may decode its tiles. It would read staging memory in place, and leave the host cache empty.
    pub decodes_on_device: bool,
}

/// A texture's place in the order of eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EvictionOrder {
    /// Its idle tiles go before any others.
    SingleUse,
    /// It takes room from other large textures first, in the host cache too.
    Large,
    Normal,
    /// Its idle tiles go after all others.
    Reusable,
}

impl EvictionOrder {
    pub const ALL: [Self; 4] = [Self::SingleUse, Self::Large, Self::Normal, Self::Reusable];
}

/// How many tiles go into one load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Batching {
    /// Only tiles that are decoded together.
    Smallest,
    /// As many as leaves work for every worker.
    Even,
    Largest,
}

/// When a decoded tile of the source goes into the host cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    Never,
    /// When another load is likely to need it.
    WhenShared,
    Always,
}

impl Policy {
    pub fn new(hints: Hints) -> Self {
        let has = |any| hints.intersects(any);
        let eviction = if has(Hints::SINGLE_USE) {
            EvictionOrder::SingleUse
        } else if has(Hints::LARGE) {
            EvictionOrder::Large
        } else if has(Hints::REUSABLE) {
            EvictionOrder::Reusable
        } else {
            EvictionOrder::Normal
        };
        let batching = if has(Hints::LOW_LATENCY) {
            Batching::Smallest
        } else if has(Hints::HIGH_BANDWIDTH | Hints::SINGLE_THREADED) {
            Batching::Largest
        } else {
            Batching::Even
        };
        let caching = if has(Hints::SKIP_HOST_CACHE) {
            Caching::Never
        } else if has(Hints::REUSABLE | Hints::HOST_ONLY) {
            Caching::Always
        } else {
            Caching::WhenShared
        };
        Self {
            hints,
            eviction,
            batching,
            caching,
            reads_ahead: has(Hints::SEQUENTIAL),
            loads_ancestors: !has(Hints::RANDOM | Hints::HOST_ONLY),
            reloads_invalidated: has(Hints::WRITE_HEAVY),
            is_pinned_whole: has(Hints::SMALL),
            is_urgent: has(Hints::LOW_LATENCY),
            is_serial: has(Hints::SINGLE_THREADED),
            reads_uncached: has(Hints::UNCACHED_READS),
            copies_staging: has(Hints::PINNED_STAGING),
            decodes_on_device: !has(Hints::PINNED_STAGING) && caching != Caching::Always,
        }
    }
}

/// How a whole streamer uses memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryPolicy {
    pub allocation: Allocation,
    /// Idle tiles are evicted although there is room, and the host's budgets default to their least.
    pub is_frugal: bool,
    /// Staging memory is write-combined, so it is very slow to read.
    pub is_write_combined: bool,
}

/// When memory for pages is taken from the driver, and given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Allocation {
    /// The whole budget is taken at the start.
    UpFront,
    /// It is taken when needed, and kept.
    OnDemand,
    /// It is taken when needed, and given back as soon as it is empty.
    WhileInUse,
}

impl MemoryPolicy {
    pub fn new(hints: Hints) -> Self {
        let allocation = if hints.contains(Hints::POOLED_ALLOCATION) {
            Allocation::UpFront
        } else if hints.intersects(Hints::GIVE_BACK) {
            Allocation::WhileInUse
        } else {
            Allocation::OnDemand
        };
        Self {
            allocation,
            is_frugal: hints.contains(Hints::LOW_MEMORY),
            is_write_combined: hints.contains(Hints::WRITE_COMBINED_STAGING),
        }
    }
}
