//! The buffers of `shaders/tables.wgsl`.

use std::ops::Range;

use wgpu::BufferUsages as Usage;

use super::device::Gpu;
use super::formats::Storage;
use crate::backend::record::{self, BackendWords};
use crate::backend::{Costs, Record, TableSize, Update};

/// The size of the set of misses, and so the most that one frame reports.
pub(super) const SEEN_WORDS: u32 = 1 << 14;
/// Each write costs an allocation, so changes are written in no more ranges than this, gaps included.
const MOST_WRITES: usize = 16;
/// A gap of up to this many units costs less to write than to leave out.
const SMALL_GAP: u32 = 1024;

/// A cell has its flag of use, and room for half a report. No more than a third of the cells hold a tile.
pub(super) const COSTS: Costs = Costs {
    fixed: 16 + (4 + 8) * SEEN_WORDS as u64 + 8,
    per_cell: 16 + 4 + 4,
    per_record: 16 * record::UNITS as u64,
    slab_blocks: 1,
    few_slabs: None,
};

pub(super) struct Tables {
    pub size: wgpu::Buffer,
    pub units: wgpu::Buffer,
    pub feedback: wgpu::Buffer,
    /// Where the count of reports is in `feedback`.
    pub count_offset: u64,
    first_cell: u32,
    /// The host's copy of `units`.
    mirror: Vec<[u32; 4]>,
}

impl Tables {
    pub fn new(gpu: &Gpu, TableSize { cells, records }: TableSize) -> Self {
        let first_cell = records * record::UNITS;
        let size = [records, first_cell, cells.leading_zeros() + 1, cells - 1];
        let count_offset = 4 * u64::from(SEEN_WORDS + cells);
        let feedback_bytes = count_offset + 8 * u64::from(1 + SEEN_WORDS + cells / 2);
        let storage = Usage::STORAGE | Usage::COPY_DST;
        Self {
            size: gpu.filled_buffer(
                "miptail table size",
                bytemuck::bytes_of(&size),
                Usage::UNIFORM,
            ),
            units: gpu.buffer("miptail tables", 16 * u64::from(first_cell + cells), storage),
            feedback: gpu.buffer("miptail feedback", feedback_bytes, storage | Usage::COPY_SRC),
            count_offset,
            first_cell,
            mirror: vec![[0; 4]; (first_cell + cells) as usize],
        }
    }

    pub fn write(&mut self, gpu: &Gpu, update: &Update) {
        let encode = |record @ Record { layout, sampler, .. }: &Record| {
            let format = layout.desc.format;
            let handle = Storage::of(format, gpu.device.features()).record_word(sampler).into();
            let own = sampler.border_texel(format).map(f32::to_bits);
            record::encode(record, BackendWords { handle, own })
        };
        let records = update.records.iter().flat_map(|(slot, record)| {
            (slot.0 * record::UNITS..).zip(record.as_ref().map(encode).unwrap_or_default())
        });
        let cells = update.cells.iter().map(|(index, cell)| {
            (
                self.first_cell + index,
                [cell.tile.0 as u32, (cell.tile.0 >> 32) as u32, cell.page.0, 0],
            )
        });
        let mut changed = Vec::new();
        for (index, unit) in records.chain(cells) {
            self.mirror[index as usize] = unit;
            changed.push(index);
        }
        for Range { start, end } in covering_ranges(changed) {
            let units = &self.mirror[start as usize..end as usize];
            gpu.queue.write_buffer(&self.units, 16 * u64::from(start), bytemuck::cast_slice(units));
        }
    }
}

/// Ranges that hold all the indices, split at their widest gaps.
fn covering_ranges(mut indices: Vec<u32>) -> Vec<Range<u32>> {
    indices.sort_unstable();
    let mut gaps: Vec<_> = indices.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    let widest_kept =
        gaps.iter().nth_back(MOST_WRITES - 1).map_or(SMALL_GAP, |&gap| gap.max(SMALL_GAP));
    indices
        .chunk_by(|a, b| b - a <= widest_kept)
        .map(|run| run[0]..run[run.len() - 1] + 1)
        .collect()
}
