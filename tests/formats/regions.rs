//! The region reader, against whole levels and against the streamer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use miptail::{
    Alpha, Bands, ByteSource, Crop, Extent, Format, OpenOptions, PixelType, Procedural,
    ReaderOptions, Region, RegionReader, SampleType, Sampler, SourceInfo, TextureDesc, TileSource,
};

use crate::bytes::{Counted, pyramid};
use crate::tiff_file::{Storage, file};
use crate::{Source, noise, open, streamer};

const TYPES: [PixelType; 4] =
    [PixelType::Native, PixelType::Rgb8, PixelType::Rgba8, PixelType::Float];

fn read(reader: &RegionReader, crop: Crop, pixels: PixelType) -> Vec<u8> {
    let mut out = vec![0xa5; reader.bytes_for(&crop, pixels) as usize];
    reader.read(&crop, pixels, &mut out).unwrap();
    out
}

/// Two planes of whole numbers, in any layout.
fn random_file(rng: &mut Rng) -> (Storage, Source) {
    let storage = Storage {
        size: [rng.u32(1..300), rng.u32(1..200)],
        chunk: [16 * rng.u32(0..6), 16 * rng.u32(1..5)],
        samples: rng.u32(1..7),
        bits: [4, 8, 12, 16, 32][rng.usize(..5)],
        is_planar: rng.bool(),
        ..Storage::RGB
    };
    let photometric = if storage.samples >= 3 && rng.bool() { 2 } else { 1 };
    let page = |z| {
        storage.page(photometric, move |[x, y, _], c| {
            (noise([x, y, z], c) >> (32 - storage.bits)).into()
        })
    };
    (storage, open(file([page(0), page(1)])))
}

#[test]
fn any_region_equals_the_same_crop_of_the_whole_level() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..60 {
        let (storage, source) = random_file(rng);
        let options = ReaderOptions::new()
            .cache_budget([0, 16 << 20][rng.usize(..2)])
            .threads(rng.usize(1..4));
        let (desc, reader) =
            (source.info().desc(), RegionReader::with_options(source.clone(), options).unwrap());
        let (level, layer, pixels) =
            (rng.u32(..desc.levels().min(3)), rng.u32(..2), TYPES[rng.usize(..4)]);
        let Extent { width, height, .. } = desc.level_extent(level);
        let whole = read(
            &RegionReader::new(source).unwrap(),
            Crop::new(0, 0, width, height).level(level).layer(layer),
            pixels,
        );
        let size = reader.bands(pixels).texel_bytes();

        let places: Vec<_> = (0..12)
            .map(|_| (rng.i64(-40..310), rng.i64(-40..210), rng.u32(1..120), rng.u32(1..90)))
            .collect();
        let crops: Vec<_> = places
            .iter()
            .map(|&(x, y, w, h)| Crop::new(x, y, w, h).level(level).layer(layer))
            .collect();
        let mut expected = Vec::new();
        for &(left, top, across, down) in &places {
            for [x, y, _] in Region::new(0, 0, across, down).positions() {
                let (x, y) = (left + i64::from(x), top + i64::from(y));
                match (0..width.into()).contains(&x) && (0..height.into()).contains(&y) {
                    true => expected
                        .extend(&whole[(y * i64::from(width) + x) as usize * size..][..size]),
                    false => expected.extend(vec![0; size]),
                }
            }
        }
        let mut batch = vec![0xa5; expected.len()];
        reader.read_batch(&crops, pixels, &mut batch).unwrap();
        assert!(batch == expected, "{pixels:?} of level {level} of {storage:?}");
    }
}

#[test]
fn native_pixels_are_the_stored_samples_and_floats_are_the_streamers_texels() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..25 {
        let (storage @ Storage { size: [width, height], .. }, source) = random_file(rng);
        let reader = RegionReader::new(source.clone()).unwrap();
        let Bands { count, sample_type, .. } = reader.bands(PixelType::Native);
        let stored = read(&reader, Crop::new(0, 0, width, height).layer(1), PixelType::Native);
        let positions = Region::new(0, 0, width, height).with_depth(1, 1).positions();
        let expected = positions.flat_map(|at| {
            (0..storage.samples).map(move |c| f64::from(noise(at, c) >> (32 - storage.bits)))
        });
        assert!(
            stored.chunks(sample_type.bytes()).map(|sample| sample_type.value(sample)).eq(expected),
            "{storage:?}"
        );
        assert_eq!(count, storage.samples);

        let (mut streamer, level) = (streamer(), rng.u32(..source.info().desc().levels()));
        let Extent { width, height, .. } = source.info().desc().level_extent(level);
        let id = streamer.add(source, Sampler::point()).unwrap();
        let theirs = streamer.read(id, level, Region::new(0, 0, width, height)).unwrap();
        let ours: Vec<f32> = bytemuck::pod_collect_to_vec(&read(
            &reader,
            Crop::new(0, 0, width, height).level(level),
            PixelType::Float,
        ));
        assert!(
            ours.iter().zip(theirs.as_flattened()).all(|(a, b)| (a - b).abs() < 1e-6),
            "{storage:?}"
        );
    }
}

/// A ramp in tiles of 256, which counts its reads.
struct Ramp(Arc<AtomicUsize>);

impl TileSource for Ramp {
    fn info(&self) -> SourceInfo {
        SourceInfo::new(TextureDesc::new(4096, 4096, Format::RGBA8).with_alpha(Alpha::Straight))
            .tiled(Extent::new(256, 256))
    }

    fn read(&self, _: u32, region: Region, out: &mut [u8]) -> miptail::Result<()> {
        self.0.fetch_add(1, SeqCst);
        let texels = region
            .positions()
            .flat_map(|[x, y, _]| [x as u8, y as u8, 0, if y < 2048 { 255 } else { 51 }]);
        out.iter_mut().zip(texels).for_each(|(out, byte)| *out = byte);
        Ok(())
    }
}

#[test]
fn a_batch_decodes_each_tile_once_and_the_cache_keeps_to_its_budget() {
    let crops: Vec<_> = (0..400).map(|i| Crop::new(i % 20 * 200, i / 20 * 200, 224, 224)).collect();
    let mut out = vec![0; 400 * 224 * 224 * 3];
    // The picture takes 64 MiB.
    for (mib, read_again) in [(0, 256..=256), (16, 192..=256), (80, 0..=0)] {
        let reads = Arc::new(AtomicUsize::new(0));
        let reader = RegionReader::with_options(
            Ramp(reads.clone()),
            ReaderOptions::new().cache_budget(mib << 20),
        )
        .unwrap();
        reader.read_batch(&crops, PixelType::Rgb8, &mut out).unwrap();
        assert_eq!(reads.swap(0, SeqCst), 256);
        reader.read_batch(&crops, PixelType::Rgb8, &mut out).unwrap();
        assert!(read_again.contains(&reads.load(SeqCst)), "{reads:?} in {mib} MiB");
    }
}

#[test]
fn the_fill_stands_past_the_edges_and_behind_transparent_texels() {
    let reader = RegionReader::new(Ramp(Arc::default())).unwrap();
    let crop = Crop::new(4095, 2047, 2, 2).fill([5.0, 200.0, 100.0, 9.0]);
    assert_eq!(
        read(&reader, crop, PixelType::Rgba8),
        [255, 255, 0, 255, 5, 200, 100, 9, 255, 0, 0, 51, 5, 200, 100, 9]
    );
    assert_eq!(
        read(&reader, crop, PixelType::Rgb8),
        [255, 255, 0, 5, 200, 100, 55, 160, 80, 5, 200, 100]
    );

    let heights = Storage { samples: 1, bits: 16, ..Storage::RGB }
        .page(1, |[x, _, _], _| if x == 0 { 0xd8f1 } else { 1263 });
    let reader =
        RegionReader::new(open(file([heights.with(339, [2]).with_bytes(42113, "-9999")]))).unwrap();
    assert_eq!(reader.bands(PixelType::Native).sample_type, SampleType::I16);
    let heights =
        |crop| bytemuck::pod_collect_to_vec::<_, i16>(&read(&reader, crop, PixelType::Native));
    assert_eq!(heights(Crop::new(-1, 0, 3, 1)), [-9999, -9999, 1263]);
    assert_eq!(heights(Crop::new(-3, 0, 6, 3).resized(2, 1)), [-9999, 1263]);
}

#[test]
fn a_resized_ramp_is_still_a_ramp_whole_or_in_windows() {
    let reader = RegionReader::new(Ramp(Arc::default())).unwrap();
    for (side, size) in [(210, 70), (200, 73), (30, 200), (200, 9)] {
        let crop = Crop::new(280, 270, side, side).resized(size, size);
        let whole = read(&reader, crop, PixelType::Rgb8);
        for ([x, y, _], pixel) in Region::new(0, 0, size, size).positions().zip(whole.chunks(3)) {
            let expected =
                |start: f32, at: u32| start + (at as f32 + 0.5) * side as f32 / size as f32 - 0.5;
            let errors =
                [f32::from(pixel[0]) - expected(24.0, x), f32::from(pixel[1]) - expected(14.0, y)];
            // Levels that are made round their own texels too.
            assert!(
                errors.iter().all(|error| error.abs() <= if size == 9 { 3.0 } else { 0.6 }),
                "{errors:?} at {x},{y} of {size}"
            );
        }
        let rows = (0..size)
            .flat_map(|y| read(&reader, crop.window(Region::new(0, y, size, 1)), PixelType::Rgb8));
        assert!(rows.eq(whole));
    }
}

#[test]
fn wrong_arguments_are_errors() {
    let reader = RegionReader::new(Ramp(Arc::default())).unwrap();
    let one = Crop::new(0, 0, 1, 1);
    let crops = [
        one.level(13),
        one.stored_level(1),
        one.layer(1),
        one.resized(2, 1),
        Crop::new(i64::MIN, 0, 1, 1),
        Crop::new(0, 0, 0, 1).resized(1, 1),
        one.window(Region::new(1, 0, 1, 1)),
    ];
    for crop in crops {
        assert!(
            matches!(
                reader.read(&crop, PixelType::Rgb8, &mut [0; 3]),
                Err(miptail::Error::Invalid(_))
            ),
            "{crop:?}"
        );
    }
    assert_eq!(
        read(
            &reader,
            Crop::new(-1 << 40, 1 << 40, u32::MAX, u32::MAX).resized(1, 1),
            PixelType::Rgb8
        ),
        [0; 3]
    );
}

/// Lets no read of a tile finish until several are waiting.
struct Crowded(Counted, AtomicUsize);

impl ByteSource for Crowded {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> miptail::Result<()> {
        if out.len() > 64 << 10 {
            self.1.fetch_add(1, SeqCst);
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
            while self.1.load(SeqCst) < 8 {
                assert!(std::time::Instant::now() < deadline, "the requests went out one by one");
                std::thread::yield_now();
            }
        }
        self.0.read_at(offset, out)
    }

    fn is_distant(&self) -> bool {
        true
    }
}

#[test]
fn a_distant_file_is_read_in_few_requests_that_are_all_in_flight_at_once() {
    let (bytes, reads) = Counted::new(pyramid([128, 32], 4096), true);
    let source = OpenOptions::new().open_bytes("far", Crowded(bytes, 0.into())).unwrap();
    let reader =
        RegionReader::with_options(source, ReaderOptions::new().threads(1).top_down()).unwrap();
    reads.lock().clear();
    // Eight rows of eight tiles, read a few rows of texels at a time.
    for y in (0..256).step_by(16) {
        read(
            &reader,
            Crop::new(1024, 0, 1024, 256).window(Region::new(0, y, 1024, 16)),
            PixelType::Rgb8,
        );
    }
    assert!(reads.lock().len() <= 10, "{:?}", reads.lock());
}

#[test]
fn parts_of_jpeg_tiles_equal_the_whole_tiles() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(4));
    let earth = RegionReader::new(miptail::open("assets/bmng.jpg").unwrap()).unwrap();
    let (path, jpeg) = (folder.path().join("a.tif"), miptail::Compression::Jpeg(80));
    let source = earth.into_source(Crop::new(2700, 700, 700, 600)).unwrap();
    miptail::bake(source, &path, miptail::BakeOptions::new().compression(jpeg)).unwrap();
    let options = ReaderOptions::new();
    let [of_parts, of_tiles] = [options.cache_budget(0), options.top_down()]
        .map(|options| RegionReader::with_options(miptail::open(&path).unwrap(), options).unwrap());
    for _ in 0..500 {
        let crop = Crop::new(rng.i64(-9..700), rng.i64(-9..600), rng.u32(1..300), rng.u32(1..99));
        assert!(
            read(&of_parts, crop, PixelType::Rgb8) == read(&of_tiles, crop, PixelType::Rgb8),
            "{crop:?}"
        );
    }
}

#[test]
fn an_interrupted_read_fails_and_the_next_succeeds() {
    let flag = Arc::<AtomicBool>::default();
    let (own, texels) = (flag.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = texels.clone();
    let source = Procedural::new(TextureDesc::new(2048, 2048, Format::RGBA8), move |_, _| {
        own.fetch_or(counted.fetch_add(1, SeqCst) == 1000, SeqCst);
        [1.0; 4]
    });
    let reader = RegionReader::with_options(source, ReaderOptions::new().threads(2)).unwrap();
    let (crop, mut out) = (Crop::new(0, 0, 2048, 2048), vec![0; 2048 * 2048 * 3]);
    assert!(reader.interrupted_by(flag).read(&crop, PixelType::Rgb8, &mut out).is_err());
    assert!(texels.load(SeqCst) < 2048 * 2048 / 4);
    reader.read(&crop, PixelType::Rgb8, &mut out).unwrap();
}
