//! Pages that hold many tiles of one colour, or many tiny textures.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use miptail::{
    Address, BakeOptions, Channels, Compression, Encoding, Filter, Format, InMemory, Lookup,
    Procedural, Region, Sampler, TextureDesc,
};

use crate::reference::{self, Coded, Query, Settings};
use crate::rig::{Rig, distance, settle};
use crate::sampling::compare_by_level;

/// Black and white halves, with one texel of grey in a few of the tiles.
fn mask(x: u32, y: u32) -> u8 {
    match x % 1024 == 127 && y % 1024 == 127 {
        true => 128,
        false => 255 * u8::from(x >= 2048),
    }
}

fn grey(byte: u8) -> [f32; 4] {
    [byte, byte, byte, 255].map(|byte| f32::from(byte) / 255.0)
}

/// The last texel of each tile.
fn corners() -> impl Iterator<Item = [u32; 2]> {
    Region::new(0, 0, 32, 32).positions().map(|[x, y, _]| [128 * x + 127, 128 * y + 127])
}

fn at([x, y]: [u32; 2]) -> Lookup {
    Lookup::level_at([x as i32, y as i32], [0.5; 2], 0.0)
}

pub fn a_mask_of_five_times_the_budget_is_exact_at_once_and_can_be_painted_on<B: Rig>() {
    let (mut streamer, is_painted) = (B::streamer(13), Arc::new(AtomicBool::new(false)));
    let paint = is_painted.clone();
    let source =
        Procedural::new(TextureDesc::new(4096, 4096, Format::RGBA8), move |_, [x, y, _]| {
            grey(if [x, y] == [255, 255] && paint.load(Relaxed) { 7 } else { mask(x, y) })
        });
    let id = streamer.add(source, Sampler::point()).unwrap();
    let lookups: Vec<_> = corners().map(at).collect();
    for (sample, [x, y]) in settle(&mut streamer, id, &lookups).iter().zip(corners()) {
        assert!(distance(sample.color, grey(mask(x, y))) < 1e-6, "{x},{y}");
    }
    let stats = streamer.stats();
    assert!(stats.tiles.shared > 850 && stats.tiles.resident_bytes() < 10 << 20, "{stats:?}");

    is_painted.store(true, Relaxed);
    streamer.invalidate(id, Region::new(255, 255, 1, 1)).unwrap();
    for (sample, [x, y]) in settle(&mut streamer, id, &lookups).iter().zip(corners()) {
        let expected = if [x, y] == [255, 255] { 7 } else { mask(x, y) };
        assert!(distance(sample.color, grey(expected)) < 1e-6, "{x},{y}");
    }
    streamer.remove(id).unwrap();
    assert_eq!(streamer.stats().tiles.resident_bytes(), 0);
}

pub fn blank_tiles_of_a_file_share_a_page_wherever_they_are_decoded<B: Rig>() {
    let folder = tempfile::tempdir().unwrap();
    let texels = Region::new(0, 0, 4096, 4096).positions().flat_map(|[x, y, _]| {
        let byte = mask(x, y);
        [byte, byte, byte, 255]
    });
    let desc = TextureDesc::new(4096, 4096, Format::RGBA8);
    let (source, path) =
        (InMemory::new(desc, texels.collect::<Vec<_>>()).unwrap(), folder.path().join("mask.tif"));
    miptail::bake(source, &path, BakeOptions::new().compression(Compression::Deflate)).unwrap();
    let mut streamer = B::streamer(96);
    let id = streamer.add(miptail::open(&path).unwrap(), Sampler::point()).unwrap();
    let samples = settle(&mut streamer, id, &corners().map(at).collect::<Vec<_>>());
    for (sample, [x, y]) in samples.iter().zip(corners()) {
        assert!(distance(sample.color, grey(mask(x, y))) < 1e-6, "{x},{y}");
    }
    // `sparse` starts to share when its memory is half full.
    let (counts, least) = (streamer.stats().tiles, if B::NAME == "sparse" { 100 } else { 850 });
    assert!(counts.shared > least && (counts.decoded_on_gpu > 0) == B::DECODES, "{counts:?}");
}

pub fn tiny_textures_take_little_memory_and_never_see_each_other<B: Rig>() {
    let formats = [Format::RGBA8, Format::new(Channels::Grey, Encoding::F16)];
    let sizes = [(1, 1), (8, 8), (7, 5), (16, 16), (3, 16), (32, 31)];
    compare_by_level::<B>(
        sizes.map(|(width, height)| TextureDesc::new(width, height, formats[0])),
        &[Address::Wrap, Address::Border],
        200,
    );

    let (mut streamer, settings) =
        (B::streamer(64), Settings::new(Filter::Bilinear, Address::Wrap));
    let icon =
        |seed: u32| Coded { desc: TextureDesc::new(16, 16, formats[seed as usize % 2]), seed };
    let mut icons: Vec<_> = (0..200)
        .map(|seed| (icon(seed), streamer.add(icon(seed), settings.sampler()).unwrap()))
        .collect();
    let query = |index: u8| Query {
        position: [f32::from(index) / 16.0, 0.0, 0.0],
        level: f32::from(index % 5),
        ..Query::default()
    };
    let queries: Vec<_> = (0..16).map(query).collect();
    let lookups: Vec<_> = queries.iter().map(Query::lookup).collect();
    for round in 1..3 {
        for (source, id) in &icons {
            for (sample, query) in settle(&mut streamer, *id, &lookups).iter().zip(&queries) {
                assert!(
                    distance(sample.color, reference::sample(source, &settings, query))
                        < 2.0 / 255.0
                );
            }
        }
        // A sparse array takes whole pages.
        let most = if B::NAME == "sparse" { 64 << 10 } else { 4 << 10 };
        assert!(streamer.stats().tiles.resident_bytes() <= 200 * most);
        for (source, id) in icons.iter_mut().step_by(3) {
            *source = icon(source.seed + 1001 * round);
            streamer.replace(*id, *source).unwrap();
        }
    }
}
