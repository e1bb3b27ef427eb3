//! Reading stored tiles without decoding them, for a GPU that decodes them itself.

use super::planes::Plane;
use super::{Pyramid, Watch};
use crate::codec::batch::{Batch, Coded, Packer, Target, may_fit};
use crate::codec::jpeg::Headers;
use crate::source::{SourceInfo, StoredLevel, TileSource};
use crate::texture::{Policy, Region, Shape, Uniform};
use crate::{Result, TileCoding};

/// A stored tile that two loads share is decoded for each. So a load may decode this many times its own
/// texels, or those of a usual tile if that is more. Past that, the host's cache is quicker.
const MOST_REDUNDANCY: u64 = 4;
const USUAL_TILE_TEXELS: u64 = 256 * 256;

/// What a thread keeps from one batch to the next.
#[derive(Default)]
pub(crate) struct Packing {
    stuffed: Vec<u8>,
    headers: Headers,
    /// The stored tiles of the last batch, with their places in `stuffed` or in the batch.
    coded: Vec<Coded>,
    /// Those of them that are of one colour.
    colors: Vec<(Region, Uniform)>,
}

impl Packing {
    /// The colour of a region of the batch that [`Pyramid::pack`] made last, if it is known to have only one.
    pub fn color_of(&self, region: Region) -> Option<Uniform> {
        let overlap = |tile: &Region| tile.intersect(region).extent().texels();
        let &(_, color) = self.colors.iter().find(|(tile, _)| overlap(tile) > 0)?;
        let alike = self.colors.iter().filter(|own| own.1 == color);
        (alike.map(|(tile, _)| overlap(tile)).sum::<u64>() == region.extent().texels())
            .then_some(color)
    }
}

pub(super) fn codings(
    source: &dyn TileSource,
    info: &SourceInfo,
    policy: Policy,
) -> Vec<Option<TileCoding>> {
    let is_allowed = policy.decodes_on_device
        && info.desc.shape != Shape::Volume
        && info.desc.format.block().is_none();
    let coding = |(index, level): (u32, &StoredLevel)| {
        (is_allowed && level.tile.is_some_and(|tile| tile.depth == 1) && !level.is_in_order)
            .then(|| source.coding(index))?
    };
    (0..).zip(&info.levels).map(coding).collect()
}

impl Pyramid {
    /// Whether a GPU can decode any of its levels.
    pub fn has_coding(&self) -> bool {
        (0..self.desc().levels()).any(|level| self.coding(level).is_some())
    }

    pub fn coding(&self, level: u32) -> Option<&TileCoding> {
        self.coding_of(self.planes.plane(level))
    }

    /// Writes a batch to `out` from which a GPU can make these targets of one layer of a level. Returns `None` if they
    /// must be decoded on the host after all, as they must if a tile needs over `most_scratch` bytes.
    pub fn pack(
        &self,
        (level, layer): (u32, u32),
        targets: &[Target],
        most_scratch: u64,
        packing: &mut Packing,
        watch: &Watch,
        out: &mut [u8],
    ) -> Result<Option<Batch>> {
        let plane = self.planes.plane(level);
        let Some(tiles) =
            self.coding(level).and_then(|_| self.tiles_beneath(plane, layer, targets))
        else {
            return Ok(None);
        };
        let batch = self.pack_tiles(plane, tiles, targets, most_scratch, packing, out);
        watch.note_progress();
        let Packing { stuffed, coded, colors, .. } = packing;
        colors.clear();
        if let Ok(Some(batch)) = &batch {
            let stored = if batch.is_jpeg { &stuffed[..] } else { &*out };
            let color = |(tile, range): &Coded| {
                Some((*tile, self.color_of_stored(plane, *tile, stored.get(range.clone())?)?))
            };
            colors.extend(coded.iter().filter_map(color));
        }
        batch
    }

    /// How a GPU can decode a stored level, if one can.
    pub fn coding_of(&self, plane: Plane) -> Option<&TileCoding> {
        let Plane::Stored(index) = plane else { return None };
        self.codings[index as usize].as_ref().filter(|_| self.planes.is_direct(plane))
    }

    /// As [`pack`](Self::pack), given the stored tiles that the targets overlap, in the order of rows.
    pub fn pack_tiles(
        &self,
        plane: Plane,
        tiles: Vec<Region>,
        targets: &[Target],
        most_scratch: u64,
        packing: &mut Packing,
        out: &mut [u8],
    ) -> Result<Option<Batch>> {
        let Some((coding, tile)) = self.coding_of(plane).zip(self.planes.tile(plane)) else {
            return Ok(None);
        };
        let first = Region::of_tile([0; 3], tile, self.planes.extent(plane)).extent();
        if !may_fit(
            coding,
            self.desc().format,
            first,
            tiles.len(),
            [out.len() as u64, most_scratch],
        ) {
            return Ok(None);
        }

        // JPEG is changed on its way to `out`.
        packing.stuffed.resize(if coding.is_jpeg() { out.len() } else { packing.stuffed.len() }, 0);
        let stored = if coding.is_jpeg() { &mut packing.stuffed[..] } else { &mut *out };
        let ranges = self.source.read_coded(self.planes.origin(plane), &tiles, stored);
        let Some(ranges) = ranges?.filter(|ranges| ranges.len() == tiles.len()) else {
            return Ok(None);
        };

        packing.coded = tiles.into_iter().zip(ranges).collect();
        let mut packer = Packer::new(coding, self.desc().format, tile, out);
        let added = match coding.is_jpeg() {
            true => packer.add_jpeg(&packing.coded, &packing.stuffed, &mut packing.headers),
            false => packer.add_in_place(&packing.coded),
        };
        Ok(added
            .and_then(|()| packer.finish(targets))
            .filter(|batch| batch.scratch_bytes as u64 <= most_scratch))
    }

    /// The stored tiles that some targets overlap, in the order of rows, unless they hold far more.
    fn tiles_beneath(&self, plane: Plane, layer: u32, targets: &[Target]) -> Option<Vec<Region>> {
        let regions = || targets.iter().map(|target| target.region().with_depth(layer, 1));
        let mut tiles: Vec<_> =
            regions().flat_map(|region| self.planes.tiles_in(plane, region)).collect();
        tiles.sort_unstable_by_key(|tile| [tile.y, tile.x]);
        tiles.dedup();
        let wanted = regions().map(|region| region.extent().texels()).sum::<u64>();
        let decoded = tiles.iter().map(|tile| tile.extent().texels()).sum::<u64>();
        (decoded <= MOST_REDUNDANCY * wanted.max(USUAL_TILE_TEXELS)).then_some(tiles)
    }
}
