//! What residency does about each kind of event.

mod ahead;
mod evict;
mod feedback;
mod host;
mod lapse;
mod loads;
mod names;
mod pages;
mod progress;
mod resize;
mod retry;
mod textures;

pub(crate) use host::Wanted;
pub(super) use loads::Loads;
pub(crate) use loads::{Load, MAX_LOAD_TILES};
pub(super) use pages::Mapped;
pub(crate) use progress::{Progress, TicketProgress};
pub(crate) use retry::Attempt;
