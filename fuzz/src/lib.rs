//! What the targets share. `scripts/fuzz` runs them.

use std::sync::Arc;

use miptail::{OpenOptions, Region, TileSource};

/// Larger tiles only make runs slow.
const MOST_BYTES: u64 = 4 << 20;

/// Opens a file that starts with one of `marks`, and reads the first and last tiles of its levels.
pub fn read_file(marks: &[&[u8]], bytes: &[u8]) {
    if marks.iter().any(|mark| bytes.starts_with(mark)) {
        read_opened(options(bytes).open_bytes("file", bytes.to_vec()));
    }
}

pub fn options(bytes: &[u8]) -> OpenOptions {
    match bytes.len() % 12 {
        0 => OpenOptions::new().channels(["1", "0"]),
        1 => OpenOptions::new().color_space(miptail::ColorSpace::Srgb),
        2 => OpenOptions::new().picture(1),
        3 => OpenOptions::new().layer(1).apply_icc_profile(),
        4 => OpenOptions::new().volume().labels(),
        _ => OpenOptions::new(),
    }
}

pub fn read_opened(opened: miptail::Result<Arc<dyn TileSource>>) {
    let is_printable = |error: miptail::Error| !error.to_string().contains(char::is_control);
    let source = match opened {
        Ok(source) => source,
        Err(error) => return assert!(is_printable(error)),
    };
    let (info, _) = (source.info(), source.metadata());
    for (index, level) in (0..4).zip(info.stored_levels()) {
        let (size, tile) = (level.extent, level.tile.unwrap_or(miptail::Extent::new(64, 64)));
        for is_last in [false, true] {
            let span = |size: u32, tile: u32| {
                let start = if is_last { (size - 1) / tile * tile } else { 0 };
                (start, tile.min(size - start))
            };
            let [(x, width), (y, height), (z, depth)] = [
                span(size.width, tile.width),
                span(size.height, tile.height),
                span(size.depth, tile.depth),
            ];
            let region = Region { x, y, z, width, height, depth };
            let len = info.desc().format().bytes_for(region.extent());
            if len <= MOST_BYTES {
                let _held = source.prefetch(index, &[region]);
                assert!(
                    source
                        .read(index, region, &mut vec![0; len as usize])
                        .err()
                        .is_none_or(is_printable)
                );
            }
            let len = source
                .bands()
                .map(|bands| region.extent().texels().saturating_mul(bands.texel_bytes() as u64));
            if let Some(len) = len.filter(|&len| len <= MOST_BYTES) {
                assert!(
                    source
                        .read_bands(index, region, &mut vec![0; len as usize])
                        .err()
                        .is_none_or(is_printable)
                );
            }
        }
    }
}
