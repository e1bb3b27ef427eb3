//! Fills many rectangles from a pyramid in parallel, decoding each cell that they share once.

use rustc_hash::FxHashMap;

use super::pixels::Pixels;
use crate::Result;
use crate::parallel::Helpers;
use crate::source::{Plane, Pyramid};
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
    pub threads: usize,
    pub cache_bytes: u64,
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
            let (plane, count) =
                (alike[0].plane, (GROUP_BYTES / bytes(&alike[0])).clamp(1, 1 << 16) as usize);
            for group in alike.chunks_mut(count.max(self.threads)) {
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
        helpers.try_for_each(cells.into_iter(), |cell| {
            pyramid.with_cell(plane, (cell, cell), true, |_, _| {})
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
        let regions = || parts.iter().map(|part| part.region);
        let needed = Region::from_spans(|axis| {
            let (starts, ends) =
                (regions().map(|part| part.start()[axis]), regions().map(|part| part.end()[axis]));
            (starts.min().unwrap_or(0), ends.max().unwrap_or(0))
        });
        // A tile that one target uses up is unlikely to be wanted again.
        let keeps = self.cache_bytes > 0 && regions().all(|part| part != *cell);
        let size = self.pyramid.storage().unit_bytes();
        self.pyramid.with_cell(*plane, (*cell, needed), keeps, |held, texels| {
            for Target { region, rows, conversion, .. } in parts {
                for (start, out) in region.rows().zip(rows) {
                    let row =
                        &texels[held.index_of(start) * size..][..region.width as usize * size];
                    match conversion {
                        Some((pixels, fill)) => pixels.convert(row, fill, out),
                        None => out.copy_from_slice(row),
                    }
                }
            }
        })
    }
}
