//! The argument of one launch of a decoding kernel, as `kernels/decode.cuh` declares it.

use bytemuck::{Pod, Zeroable};

use crate::codec::batch::{Batch, MAX_TARGETS};

const MAX_LOADS: usize = 60;
const MAX_SURFACES: usize = 32;
const LAYER_BITS: u32 = 11;

/// A page of the atlas.
#[derive(Clone, Copy)]
pub(in crate::backend::cuda) struct Layer {
    pub surface: u32,
    pub layer: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Load {
    buffer: u64,
    linear: u64,
    directory: u32,
    end_tile: u32,
    status: u32,
    _padding: u32,
    pages: [u16; MAX_TARGETS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Arguments {
    scratch: u64,
    refusals: u64,
    first_slot: u32,
    slot_bytes: u32,
    tiles: u32,
    has_surfaces: u32,
    surfaces: [u32; MAX_SURFACES],
    loads: [Load; MAX_LOADS],
}

/// The loads that one kernel is about to be launched for.
#[derive(Default)]
pub(super) struct Launch {
    loads: Vec<Load>,
    surfaces: Vec<u32>,
    slot_bytes: usize,
}

impl Launch {
    pub fn is_full(&self) -> bool {
        self.loads.len() == MAX_LOADS || self.surfaces.len() + MAX_TARGETS > MAX_SURFACES
    }

    /// Adds a batch that kernels find at `buffer`. Its texels go to `layers` or, if there are none, to the
    /// address `linear`. The launch must not be full.
    pub fn add(&mut self, batch: Batch, buffer: u64, status: u32, linear: u64, layers: &[Layer]) {
        let mut pages = [0; MAX_TARGETS];
        for (page, &Layer { surface, layer }) in pages.iter_mut().zip(layers) {
            let index =
                self.surfaces.iter().position(|&known| known == surface).unwrap_or_else(|| {
                    self.surfaces.push(surface);
                    self.surfaces.len() - 1
                });
            *page = (index << LAYER_BITS) as u16 | layer as u16;
        }
        let end_tile = self.loads.last().map_or(0, |last| last.end_tile) + batch.tiles;
        let directory = batch.directory as u32;
        self.loads.push(Load { buffer, directory, end_tile, status, linear, _padding: 0, pages });
        self.slot_bytes = self.slot_bytes.max(batch.scratch_bytes);
    }

    /// Empties the launch. Returns its argument and its number of blocks, unless it had no load.
    ///
    /// Each block works in a slot of its own, among the `slots` bytes of the scratch memory at `scratch`.
    pub fn take(
        &mut self,
        scratch: u64,
        slots: std::ops::Range<usize>,
        refusals: u64,
        most_blocks: u32,
    ) -> Option<(Arguments, u32)> {
        let Self { loads, surfaces, slot_bytes } = std::mem::take(self);
        let mut arguments = Arguments {
            scratch,
            refusals,
            first_slot: slots.start as u32,
            slot_bytes: slot_bytes as u32,
            tiles: loads.last()?.end_tile,
            has_surfaces: (!surfaces.is_empty()).into(),
            ..Arguments::zeroed()
        };
        arguments.surfaces[..surfaces.len()].copy_from_slice(&surfaces);
        arguments.loads[..loads.len()].copy_from_slice(&loads);
        let blocks = arguments.tiles.min((slots.len() / slot_bytes) as u32).min(most_blocks);
        Some((arguments, blocks))
    }
}
