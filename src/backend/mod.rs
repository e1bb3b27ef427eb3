//! Where pages live and how they are sampled. [`contract`] states what a backend must do.

mod any;
mod arguments;
mod contract;
mod cpu;
mod cuda;
mod dense;
mod record;
mod table;
#[cfg(feature = "wgpu-30")]
mod wgpu;

pub use any::AnyBackend;
pub(crate) use any::AnyFront;
pub use contract::Backend;
pub(crate) use contract::{
    Array, Binding, Capabilities, CommitError, Connect, Connection, Costs, Fence, Front, Payload,
    Placement, Polled, Setup, Staged, Store, WaitHook,
};
use contract::{downcast, refuse};
pub use cpu::Cpu;
#[cfg(feature = "capi")]
pub(crate) use cpu::View;
pub use cuda::{Cuda, DeviceReader};
pub(crate) use table::{Cell, Record, Table, TableSize, Update};
#[cfg(feature = "wgpu-30")]
pub(crate) use wgpu::WgpuFront;
#[cfg(feature = "wgpu-30")]
pub use wgpu::{Drawing, Wgpu};
