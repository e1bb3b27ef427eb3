//! One level of a DICOM slide: which frame of which file is each tile of each plane.
//!
//! A level can be spread over files by optical path, by focal plane, or as a concatenation.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::elements::{DataSet, tag};
use super::instance::Instance;
use crate::source::Prefetched;
use crate::source::formats::page::{Chunks, Grid};
use crate::texture::Region;
use crate::{Result, TileCoding};

/// A file whose frames are in order: along the rows, then through the focal planes, then the optical paths.
struct Ordered {
    instance: usize,
    paths: Vec<String>,
    /// The focal planes of the level that it has.
    depths: Range<u32>,
    /// How many frames earlier files of its concatenation have.
    first_frame: u64,
}

/// A frame that says where it is: its height above the glass in nanometres, its file, and its number.
type Placed = (i64, usize, u64);

pub(super) struct Level {
    /// There is at least one, and they are alike.
    pub instances: Vec<Instance>,
    /// The optical paths, which are its channels.
    pub paths: Vec<String>,
    pub depths: u32,
    ordered: Vec<Ordered>,
    /// By the index of the path and the place in the grid, the lowest first.
    placed: FxHashMap<(usize, [u32; 2]), Vec<Placed>>,
}

fn nanometres(position: Option<&DataSet>) -> i64 {
    (position.and_then(|position| position.decimal(tag::Z_OFFSET, 0)).unwrap_or(0.0) * 1e3) as i64
}

impl Level {
    pub fn new(mut instances: Vec<Instance>) -> Result<Self> {
        let mut level = Self {
            instances: Vec::new(),
            paths: Vec::new(),
            depths: 1,
            ordered: Vec::new(),
            placed: FxHashMap::default(),
        };
        let height = |instance: &Instance| nanometres(instance.data.item(tag::ORIGIN));
        let mut heights: Vec<_> = instances.iter().map(height).collect();
        heights.sort_unstable();
        heights.dedup();
        for (index, instance) in instances.iter_mut().enumerate() {
            let groups = instance.data.take_items(tag::PER_FRAME_GROUPS);
            let data = &instance.data;
            let mut paths: Vec<String> = data
                .items(tag::OPTICAL_PATHS)
                .iter()
                .map(|path| path.text(tag::OPTICAL_PATH_IDENTIFIER).into())
                .collect();
            paths.resize(paths.len().max(1), String::new());
            let says_where =
                groups.first().is_some_and(|frame| frame.item(tag::PLANE_POSITION).is_some());
            if says_where && data.text(tag::DIMENSION_ORGANIZATION) != "TILED_FULL" {
                level.place(index, instance, &groups, &paths[0])?;
                continue;
            }
            let count = data.integer(tag::FOCAL_PLANES).unwrap_or(1).clamp(1, 1 << 16);
            let first = (heights.partition_point(|&other| other < height(instance)) as u32)
                .saturating_mul(count);
            paths.iter().for_each(|path| _ = level.path_index(path));
            level.depths = level.depths.max(first.saturating_add(count));
            let first_frame = data.integer(tag::CONCATENATION_OFFSET).unwrap_or(0).into();
            level.ordered.push(Ordered {
                instance: index,
                paths,
                depths: first..first.saturating_add(count),
                first_frame,
            });
        }
        // A scanner that follows the tissue gives each tile its own height, so only frames in one place are planes.
        for frames in level.placed.values_mut() {
            frames.sort_unstable();
            frames.dedup_by_key(|frame| frame.0);
            level.depths = level.depths.max(frames.len() as u32);
        }
        Ok(Self { instances, ..level })
    }

    fn path_index(&mut self, path: &str) -> usize {
        self.paths.iter().position(|known| known == path).unwrap_or_else(|| {
            self.paths.push(path.into());
            self.paths.len() - 1
        })
    }

    fn place(
        &mut self,
        index: usize,
        instance: &Instance,
        groups: &[DataSet],
        usual_path: &str,
    ) -> Result<()> {
        let (chunk, shared) = (instance.grid.chunk, instance.data.item(tag::SHARED_GROUPS));
        for (frame, own) in (0..instance.frames).zip(groups) {
            let position = own.item(tag::PLANE_POSITION);
            let step = |tag, side: u32| {
                let texel = position?
                    .integer(tag)?
                    .checked_sub(1)
                    .filter(|texel| texel.is_multiple_of(side))?;
                Some(texel / side)
            };
            let Some(tile) =
                step(tag::COLUMN_POSITION, chunk.width).zip(step(tag::ROW_POSITION, chunk.height))
            else {
                return Err(instance
                    .input
                    .error(format!("frame {} is not on the grid of its tiles", frame + 1)));
            };
            let named = [Some(own), shared]
                .into_iter()
                .find_map(|groups| groups?.item(tag::OPTICAL_PATH_IDENTIFICATION));
            let path = self.path_index(
                named.map_or(usual_path, |path| path.text(tag::OPTICAL_PATH_IDENTIFIER)),
            );
            self.placed.entry((path, tile.into())).or_default().push((
                nanometres(position),
                index,
                frame,
            ));
        }
        Ok(())
    }

    pub fn grid(&self) -> Grid {
        self.instances[0].grid
    }

    /// Whether some tiles were not scanned.
    pub fn has_gaps(&self) -> bool {
        let all = self
            .grid()
            .extent
            .in_tiles(self.grid().chunk)
            .texels()
            .saturating_mul(self.paths.len() as u64 * u64::from(self.depths));
        self.ordered.is_empty() && (self.placed.values().map(Vec::len).sum::<usize>() as u64) < all
    }
}

/// The frames of one plane of a level.
pub(super) struct Frames {
    pub level: Arc<Level>,
    pub path: usize,
    pub depth: u32,
}

impl Frames {
    /// The file and the frame of a tile, unless it was not scanned.
    fn find(&self, index: [u32; 3]) -> Result<Option<(&Instance, u64)>> {
        let Level { instances, paths, ordered, placed, .. } = &*self.level;
        let tiles = self.grid().extent.in_tiles(self.grid().chunk);
        let in_order = |file: &Ordered| {
            let path = file
                .paths
                .iter()
                .position(|own| *own == paths[self.path])
                .filter(|_| file.depths.contains(&self.depth))?;
            let plane =
                path as u64 * file.depths.len() as u64 + u64::from(self.depth - file.depths.start);
            let frame = plane
                .checked_mul(tiles.texels())?
                .checked_add(Region::from(tiles).index_of(index) as u64)?;
            Some((
                file.instance,
                frame
                    .checked_sub(file.first_frame)
                    .filter(|&frame| frame < instances[file.instance].frames)?,
            ))
        };
        let by_place = || {
            placed
                .get(&(self.path, [index[0], index[1]]))?
                .get(self.depth as usize)
                .map(|frame| (frame.1, frame.2))
        };
        match ordered.iter().find_map(in_order).or_else(by_place) {
            None if placed.is_empty() => {
                let [column, row, _] = index;
                Err(instances[0].input.error(format!(
                    "no frame is tile {column},{row}: a file of the slide is missing"
                )))
            }
            found => Ok(found.map(|(instance, frame)| (&instances[instance], frame))),
        }
    }
}

impl Chunks for Frames {
    fn grid(&self) -> Grid {
        self.level.grid()
    }

    fn read(
        &self,
        _: usize,
        index: [u32; 3],
        plane: usize,
        _: Range<u32>,
        out: &mut [u8],
    ) -> Result<bool> {
        self.find(index)?
            .map_or(Ok(false), |(instance, frame)| instance.read(frame, plane, out).map(|()| true))
    }

    /// A distant slide is one file, since a server's folders cannot be listed.
    fn prefetch(&self, regions: &[Region], _: &[usize]) -> Option<Prefetched> {
        let frames = self.grid().indices(regions).filter_map(|index| self.find(index).ok()?);
        self.level.instances[0]
            .input
            .prefetch(frames.filter_map(|(instance, frame)| instance.range(frame).ok()))
    }

    fn coding(&self) -> Option<TileCoding> {
        self.level.instances[0].coding()
    }

    fn read_coded(&self, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<Range<usize>>>> {
        let coded = |index| {
            self.find(index)?.map(|(instance, frame)| instance.read_coded(frame)).transpose()
        };
        super::super::one_after_another(self.grid().indices(tiles).map(coded), out)
    }
}
