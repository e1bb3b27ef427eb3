//! Where pages live and how they are sampled. [`contract`] states what a backend must do.

mod any;
mod contract;
mod cpu;
mod cuda;
mod record;
mod table;

pub use any::AnyBackend;
pub(crate) use any::AnyFront;
pub use contract::Backend;
pub(crate) use contract::{
    Array, Binding, Capabilities, CommitError, Connect, Connection, Costs, Fence, Front, Payload,
    Placement, Polled, Setup, Staged, Store,
};
use contract::{downcast, refuse};
pub use cpu::Cpu;
pub use cuda::{Cuda, DeviceReader};
pub(crate) use table::{Cell, Record, Table, TableSize, Update};
