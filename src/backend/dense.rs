//! How tiles, tails and bricks lie in pages that are rectangles of dense textures, as on `atlas` and `wgpu`.

use crate::texture::{Layout, Page, Shape, Tail, TextureDesc};

/// The tail starts at the first level that is at most half a tile on each side.
pub(super) fn one_page_tail(layout: &Layout) -> Tail {
    let desc = layout.desc;
    let fits = |&level: &u32| {
        let extent = desc.level_extent(level);
        let axes = if desc.shape == Shape::Volume { 3 } else { 2 };
        (0..axes).all(|axis| 2 * extent.axes()[axis] <= layout.tile.axes()[axis])
    };
    let first_level = (0..desc.levels()).find(fits).unwrap_or_default();
    Tail { first_level, pages: 1, per_layer: desc.shape == Shape::Layered }
}

/// Where a lot starts in a page of this size, and how large it is.
pub(super) fn lot_in_page(page: Page, size: [u32; 2]) -> [[u32; 2]; 2] {
    let (split, index) = page.split_and_lot();
    let [width, height] = size.map(|side| side >> split);
    [[index % (1 << split) * width, (index >> split) * height], [width, height]]
}

/// Where a tile, a level of a tail, or a slice of either starts in its page or its lot. `Spot::move_into` and
/// `add_volume_level` in `miptail.cuh` read from the same places, and so does `miptail_in_layer` in WGSL.
pub(super) fn corner_in_page(layout: &Layout, page: Page, level: u32, slice: u32) -> [u32; 2] {
    let (tile, nth) =
        (layout.tile, layout.tail.map_or(0, |tail| level.saturating_sub(tail.first_level)));
    if layout.desc.shape == Shape::Volume {
        let page = Layout::square_tile(&TextureDesc::new(1, 1, layout.desc.format));
        let across = page.width / tile.width;
        return [
            slice % across * tile.width + tile.width - (tile.width >> nth),
            slice / across * tile.height,
        ];
    }
    let [_, [width, height]] = lot_in_page(page, [tile.width, tile.height]);
    if nth < 2 { [nth * width / 2, 0] } else { [(nth - 2) * width / 8, height / 2] }
}
