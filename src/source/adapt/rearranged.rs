//! Reading a source whose texels have been moved about, in the tiles in which it is stored.

use crate::source::{StoredLevel, zeroed};
use crate::{Region, Result};

/// The reads of a stored level that cover a region of it.
pub(super) fn parts(level: StoredLevel, region: Region) -> Vec<Region> {
    let Some(tile) = level.tile else { return vec![region] };
    region
        .in_tiles(tile)
        .positions()
        .map(|index| Region::of_tile(index, tile, level.extent))
        .collect()
}

/// Those that cover several regions, in order and each once.
pub(super) fn all_parts(level: StoredLevel, regions: impl Iterator<Item = Region>) -> Vec<Region> {
    let mut all: Vec<_> = regions.flat_map(|region| parts(level, region)).collect();
    all.sort_unstable_by_key(|part| [part.z, part.y, part.x]);
    all.dedup();
    all
}

/// Reads the texels of `needed`, of `size` bytes, and puts each at the index of `out` that `place` gives.
pub(super) fn scatter(
    (level, needed): (StoredLevel, Region),
    size: usize,
    read: impl Fn(Region, &mut [u8]) -> Result<()>,
    place: impl Fn([u32; 3]) -> usize,
    out: &mut [u8],
) -> Result<()> {
    for part in parts(level, needed) {
        let mut texels = zeroed(part.extent().texels() * size as u64)?;
        read(part, &mut texels)?;
        for at in part.intersect(needed).positions() {
            out[place(at) * size..][..size]
                .copy_from_slice(&texels[part.index_of(at) * size..][..size]);
        }
    }
    Ok(())
}
