//! Plain types that every other module shares: formats, geometry, samplers, ids and tile grids.

mod block;
mod cone;
mod desc;
mod feedback;
mod format;
mod geometry;
mod hints;
mod id;
mod layout;
mod lookup;
mod policy;
mod sampler;
mod slots;
pub(crate) mod srgb;
mod urgency;
mod viewport;

pub use block::Block;
pub use cone::RayCone;
#[cfg(feature = "capi")]
pub(crate) use cone::across;
pub use desc::{Alpha, Shape, TextureDesc};
pub(crate) use feedback::{Feedback, FrameIndex, Report, Why};
pub use format::{Channels, ColorSpace, Encoding, Format};
pub(crate) use geometry::blit;
pub use geometry::{Extent, Region};
pub use hints::Hints;
pub use id::TextureId;
pub(crate) use id::{Slot, Tile};
pub(crate) use layout::{
    BLOCK_BYTES, BLOCK_PAGES, FewSlabs, Layout, PAGE_BYTES, Page, PageClass, Piece, Run,
    STAGING_BYTES, Slab, Tail, Uniform,
};
pub(crate) use lookup::Detail;
pub use lookup::{Derivatives, Interpolation, Lookup, Sample};
pub(crate) use policy::{Allocation, Batching, Caching, EvictionOrder, MemoryPolicy, Policy};
pub use sampler::{Address, Filter, Sampler};
pub(crate) use slots::Slots;
pub(crate) use urgency::Urgency;
pub(crate) use viewport::Raster;
pub use viewport::Viewport;
