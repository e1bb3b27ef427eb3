//! Fills many rectangles from a pyramid in parallel, decoding each cell that they share once.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::pixels::Pixels;
use super::reuse::Reuse;
use crate::Result;
use crate::parallel::Helpers;
use crate::source::{Plane, Pyramid, Watch};
use crate::texture::Region;

/// Cells are prefetched, and then decoded, in groups that decode to about this much.
const GROUP_BYTES: u64 = 64 << 20;
/// Less work than this is not worth starting threads for.
const PARALLEL_BYTES: u64 = 2 << 20;

/// A region within a level, and where each of its rows goes.
pub(super) struct Target<'a> {
    pub plane: Plane,
    pub region: Region,
    pub rows: Vec<&'a mut [u8]>,
    /// How its texels are converted, and over which fill. Without that they are copied.
    pub conversion: Option<(&'a Pixels, &'a [u8])>,
}

/// A cell, and the part of each target that it holds.
struct Task<'a> {
    plane: Plane,
    cell: Region,
    parts: Vec<Target<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Gatherer<'a> {
    pub pyramid: &'a Pyramid,
    pub watch: &'a Arc<Watch>,
    pub threads: usize,
    pub cache_bytes: u64,
    /// `None` if it reads from top to bottom, when every tile that is used in part is wanted again.
    pub reuse: Option<&'a Mutex<Reuse>>,
    /// Whether level 0 is a stream that is read with no copy kept, so that its cells must be read in order.
    pub is_in_order: bool,
}

impl Gatherer<'_> {
    pub fn fill(&self, targets: Vec<Target>) -> Result<()> {
        let mut helpers = Helpers::new(Some(if self.is_in_order { 1 } else { self.threads }));
        if let [target] = &targets[..] {
            self.make_basis(target, &mut helpers)?;
        }
        let mut tasks = self.split(targets);
        let bytes = |task: &Task| self.pyramid.storage().bytes_for(task.cell.extent());
        if tasks.iter().all(|task| matches!(task.plane, Plane::Stored(_)))
            && tasks.iter().map(bytes).sum::<u64>() < PARALLEL_BYTES
        {
            helpers = Helpers::new(Some(1));
        }
        for alike in tasks.chunk_by_mut(|a, b| a.plane == b.plane) {
            let plane = alike[0].plane;
            let count =
                (GROUP_BYTES / self.pyramid.cost_of(plane, alike[0].cell)).min(1 << 14) as usize;
            for group in alike.chunks_mut(count.max(2 * self.threads)) {
                let _held = self.pyramid.prefetch_cells(plane, group.iter().map(|task| task.cell));
                helpers.try_for_each(group.iter_mut(), |task| self.run(task))?;
            }
        }
        Ok(())
    }

    /// A coarse level that the file lacks has too few tiles to share among threads, so a finer one goes first.
    fn make_basis(&self, target: &Target, helpers: &mut Helpers) -> Result<()> {
        let Self { pyramid, threads, cache_bytes, .. } = *self;
        let is_few = pyramid.cells(target.plane, target.region).nth(2 * threads).is_none();
        let basis = pyramid.finest_basis(target.plane, target.region, cache_bytes / 4);
        let Some((plane, region)) = basis
            .filter(|_| is_few && threads > 1 && !pyramid.has_cells(target.plane, target.region))
        else {
            return Ok(());
        };
        let cells: Vec<_> = pyramid.cells(plane, region).collect();
        let count = (GROUP_BYTES / pyramid.cost_of(plane, cells[0])) as usize;
        cells.chunks(count.max(2 * threads)).try_for_each(|group| {
            let _held = pyramid.prefetch_cells(plane, group.iter().copied());
            helpers.try_for_each(group.iter(), |&cell| {
                pyramid.with_cell(plane, (cell, cell), true, self.watch, |_, _| {})
            })
        })
    }

    /// Cuts the targets along the edges of cells, and sorts those as a file usually stores them.
    fn split<'a>(&self, targets: Vec<Target<'a>>) -> Vec<Task<'a>> {
        let mut by_cell = FxHashMap::<_, Vec<_>>::default();
        for Target { plane, region, mut rows, conversion } in targets {
            let size = rows[0].len() / region.width as usize;
            for cell in self.pyramid.cells(plane, region) {
                let part = cell.intersect(region);
                // Cells come from left to right, so each takes the front of what is left of its rows.
                let own = rows[(part.y - region.y) as usize..][..part.height as usize].iter_mut();
                let rows = own
                    .map(|row| row.split_off_mut(..part.width as usize * size).unwrap_or_default())
                    .collect();
                by_cell.entry((plane, cell)).or_default().push(Target {
                    plane,
                    region: part,
                    rows,
                    conversion,
                });
            }
        }
        let mut tasks: Vec<_> =
            by_cell.into_iter().map(|((plane, cell), parts)| Task { plane, cell, parts }).collect();
        tasks.sort_unstable_by_key(|task| (task.plane, [task.cell.z, task.cell.y, task.cell.x]));
        tasks
    }

    fn run(&self, Task { plane, cell, parts }: &mut Task) -> Result<()> {
        self.watch.check()?;
        let regions = || parts.iter().map(|part| part.region);
        let needed = Region::from_spans(|axis| {
            let (starts, ends) =
                (regions().map(|part| part.start()[axis]), regions().map(|part| part.end()[axis]));
            (starts.min().unwrap_or(0), ends.max().unwrap_or(0))
        });
        // A tile that one target uses up is unlikely to be wanted again.
        let keeps = self.cache_bytes > 0 && regions().all(|part| part != *cell);
        let size = self.pyramid.storage().unit_bytes();
        let mut visit = |held: Region, texels: &[u8]| {
            for Target { region, rows, conversion, .. } in &mut *parts {
                for (start, out) in region.rows().zip(rows) {
                    let row =
                        &texels[held.index_of(start) * size..][..region.width as usize * size];
                    match conversion {
                        Some((pixels, fill)) => pixels.convert(row, fill, out),
                        None => out.copy_from_slice(row),
                    }
                }
            }
        };
        let is_wanted_again =
            self.cache_bytes > 0 && self.reuse.is_none_or(|reuse| reuse.lock().note(*plane, *cell));
        if needed != *cell
            && !is_wanted_again
            && self.pyramid.with_part_of_cell(*plane, (*cell, needed), &mut visit)
        {
            return Ok(());
        }
        self.pyramid.with_cell(*plane, (*cell, needed), keeps, self.watch, visit)
    }
}
