//! The argument through which kernels reach a frame's tables.

use std::marker::PhantomData;

use super::{AccessWindow, CachePolicy};

/// One frame's view of all textures. Kernels take it by value, as `miptail::Textures`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Textures<'frame> {
    pub(crate) records: u64,
    pub(crate) cells: u64,
    pub(crate) seen: u64,
    pub(crate) count: u64,
    pub(crate) reports: u64,
    pub(crate) record_count: u32,
    pub(crate) cell_shift: u32,
    pub(crate) cell_mask: u32,
    pub(crate) report_mask: u32,
    pub(crate) frame: u32,
    pub(crate) period: u32,
    pub(crate) is_atlas: u32,
    /// How far the hardware's level of detail may be from the header's, on `sparse`.
    pub(crate) level_margin: f32,
    pub(crate) _frame: PhantomData<&'frame ()>,
}

impl Textures<'_> {
    /// A window that asks the L2 cache to keep the tables, for a launch that samples much. It has an
    /// effect only if the host has set some of that cache aside for persisting accesses.
    pub fn access_window(&self) -> AccessWindow {
        AccessWindow {
            address: self.records,
            bytes: self.cells - self.records + 16 * (u64::from(self.cell_mask) + 1),
            hit_ratio: 1.0,
            hit: CachePolicy::Persisting,
            miss: CachePolicy::Normal,
        }
    }
}

// SAFETY: plain data, laid out as the struct in `miptail.cuh`.
unsafe impl cudarc::driver::DeviceRepr for Textures<'_> {}
