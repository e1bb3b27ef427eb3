//! One page of a TIFF: its layouts, codecs, depths and colours, and its damage.

use half::f16;
use miptail::{Alpha, Encoding, OpenOptions, PixelSize, Region, Sampler};

use crate::tiff_file::{File, Page, Storage, file};
use crate::{assert_level, noise, open, open_with, read, refusal, streamer, unit};

fn byte(at: [u32; 3], sample: u32) -> u64 {
    (noise(at, sample) as u8).into()
}

fn rgb(at: [u32; 3]) -> [f32; 4] {
    [unit(at, 0), unit(at, 1), unit(at, 2), 1.0]
}

/// Smooth, so that lossy codecs keep it.
pub fn ramp([x, y, _]: [u32; 3]) -> [u8; 3] {
    [40 + x as u8, 200 - y as u8, 90]
}

fn ramp_color(at: [u32; 3]) -> [f32; 4] {
    let [red, green, blue] = ramp(at).map(|value| f32::from(value) / 255.0);
    [red, green, blue, 1.0]
}

#[test]
fn every_layout_codec_depth_and_byte_order_reads_back() {
    let mut rng = fastrand::Rng::with_seed(1);
    let depths =
        (1..=16).map(|bits| (1, bits)).chain([(1, 8), (1, 16), (2, 16), (3, 16), (3, 32), (3, 64)]);
    for ((kind, bits), compression) in
        depths.flat_map(|depth| [1, 5, 8, 32773, 50000].map(|method| (depth, method)))
    {
        let has_predictor = matches!(compression, 5 | 8 | 50000)
            && matches!(bits, 8 | 16 | 32 | 64)
            && rng.u32(..3) > 0;
        let storage = Storage {
            chunk: [[64, 32], [16, 80], [0, 9], [0, 70]][rng.usize(..4)],
            samples: rng.u32(1..=4),
            is_planar: rng.bool(),
            is_big_endian: rng.bool(),
            predictor: if has_predictor { 2 + u64::from(kind == 3) } else { 1 },
            bits,
            compression,
            ..Storage::RGB
        };
        let float = |at, sample| (noise(at, sample) % 512) as f32 / 64.0 - 2.0;
        let stored = |at, sample| match (kind, bits) {
            (3, 16) => f16::from_f32(float(at, sample)).to_bits().into(),
            (3, 32) => float(at, sample).to_bits().into(),
            (3, _) => f64::from(float(at, sample)).to_bits(),
            _ => u64::from(noise(at, sample)) % (1 << bits),
        };
        let value = |at, sample| match kind {
            1 => stored(at, sample) as f32 / ((1 << bits) - 1) as f32,
            2 => f32::from(stored(at, sample) as i16) / 65535.0,
            _ => float(at, sample),
        };
        let mut page =
            storage.page(if storage.samples < 3 { 1 } else { 2 }, stored).with(339, [kind]);
        page.lists = if rng.bool() { [273, 279] } else { page.lists };
        let source = open(
            File { is_big_endian: storage.is_big_endian, is_big: rng.bool(), nests: false }
                .write([page]),
        );
        println!("{storage:?}");
        assert_level(&source, 0, if bits < 8 { 0.002 } else { 1e-5 }, |at| match storage.samples {
            1 => [value(at, 0), value(at, 0), value(at, 0), 1.0],
            2 => [0, 0, 0, 1].map(|sample| value(at, sample)),
            3 => [value(at, 0), value(at, 1), value(at, 2), 1.0],
            _ => [0, 1, 2, 3].map(|sample| value(at, sample)),
        });
    }
}

#[test]
fn one_long_strip_is_read_in_bands() {
    for (compression, is_planar) in
        [(1, false), (5, false), (8, true), (32773, false), (50000, false)]
    {
        let storage = Storage {
            size: [if is_planar { 2100 } else { 700 }, 2100],
            chunk: [0, 2100],
            compression,
            is_planar,
            ..Storage::RGB
        };
        let source = open(file([storage.page(2, byte)]));
        assert!(source.info().stored_levels()[0].tile.unwrap().height <= 128);
        assert_level(&source, 0, 1e-6, rgb);
    }
}

#[test]
fn palettes_inks_and_inverted_grey_become_colour() {
    let one = Storage { samples: 1, bits: 4, ..Storage::RGB };
    let entry = |index: u64, channel: u32| byte([index as u32, 0, 0], channel);
    let map: Vec<_> = (0..48).map(|i| 257 * entry(i % 16, i as u32 / 16)).collect();
    let palette = open(file([one.page(3, |at, _| byte(at, 0) % 16).with(320, map)]));
    assert_level(&palette, 0, 1e-6, |at| rgb([byte(at, 0) as u32 % 16, 0, 0]));

    let inverted = open(file([Storage { bits: 8, ..one }.page(0, byte)]));
    assert_level(&inverted, 0, 1e-6, |at| {
        [1.0 - unit(at, 0), 1.0 - unit(at, 0), 1.0 - unit(at, 0), 1.0]
    });

    let inks = open(file([Storage { samples: 5, ..Storage::RGB }.page(5, byte).with(338, [2])]));
    let ink = |at, sample| (1.0 - unit(at, sample)) * (1.0 - unit(at, 3));
    assert_level(&inks, 0, 0.002, |at| [ink(at, 0), ink(at, 1), ink(at, 2), unit(at, 4)]);
}

#[test]
fn subsampled_ycbcr_becomes_rgb() {
    for (across, down, chunk) in [(1, 1, [0, 8]), (2, 1, [64, 32]), (2, 2, [0, 8]), (4, 4, [0, 8])]
    {
        let storage = Storage { chunk, ..Storage::RGB };
        let chroma =
            |[x, y, _]: [u32; 3], sample| 100 + byte([x / across, y / down, 0], sample) % 56;
        let luma = |at| 80 + byte(at, 0) % 96;
        let pack = |region: Region| {
            let blocks =
                Region::new(0, 0, region.width.div_ceil(across), region.height.div_ceil(down));
            let block = |[x, y, _]: [u32; 3]| {
                let block = Region::new(region.x + x * across, region.y + y * down, across, down);
                block
                    .positions()
                    .map(luma)
                    .chain([1, 2].map(|sample| chroma([block.x, block.y, 0], sample)))
            };
            storage.compress(
                &blocks.positions().flat_map(block).map(|value| value as u8).collect::<Vec<_>>(),
            )
        };
        let page = storage
            .page_of(6, storage.regions().into_iter().map(pack).collect())
            .with(530, [across.into(), down.into()]);
        assert_level(&open(file([page])), 0, 0.003, |at| {
            let (y, cb, cr) =
                (luma(at) as f32, chroma(at, 1) as f32 - 128.0, chroma(at, 2) as f32 - 128.0);
            [y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb, 255.0]
                .map(|value| value / 255.0)
        });
    }
}

/// A JPEG whose three components are exactly these, with its tables apart and no marker that names them.
fn abbreviated(
    region: Region,
    is_halved: bool,
    texel: impl Fn([u32; 3]) -> [u8; 3],
) -> (Vec<u8>, Vec<u8>) {
    let mut whole = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut whole, 98);
    encoder.set_sampling_factor(if is_halved {
        jpeg_encoder::SamplingFactor::F_2_2
    } else {
        jpeg_encoder::SamplingFactor::F_1_1
    });
    let texels: Vec<_> = region.positions().flat_map(texel).collect();
    encoder
        .encode(&texels, region.width as u16, region.height as u16, jpeg_encoder::ColorType::Ycbcr)
        .unwrap();
    let (mut tables, mut tile, mut rest) = (vec![0xff, 0xd8], vec![0xff, 0xd8], &whole[2..]);
    while rest[1] != 0xda {
        let segment =
            rest.split_off(..2 + usize::from(u16::from_be_bytes([rest[2], rest[3]]))).unwrap();
        match segment[1] {
            0xdb | 0xc4 => tables.extend(segment),
            0xe0 => {}
            _ => tile.extend(segment),
        }
    }
    ([&tables[..], &[0xff, 0xd9]].concat(), [&tile, rest].concat())
}

fn jpeg_page(storage: Storage, photometric: u64, is_ycbcr: bool) -> Page {
    let texel = |at| {
        let [red, green, blue] = ramp(at);
        if is_ycbcr {
            jpeg_encoder::rgb_to_ycbcr(red, green, blue).into()
        } else {
            [red, green, blue]
        }
    };
    let (tables, chunks): (Vec<_>, _) =
        storage.regions().into_iter().map(|region| abbreviated(region, is_ycbcr, texel)).unzip();
    storage.page_of(photometric, chunks).with_bytes(347, &tables[0])
}

#[test]
fn jpeg_stored_as_rgb_or_as_ycbcr_with_shared_tables_has_the_right_colours() {
    // The last is a scanner's: YCbCr that says it is RGB.
    for ((photometric, is_ycbcr), chunk) in [(2, false), (6, true), (2, true)]
        .into_iter()
        .flat_map(|kind| [(kind, [64, 32]), (kind, [0, 16])])
    {
        let page =
            jpeg_page(Storage { compression: 7, chunk, ..Storage::RGB }, photometric, is_ycbcr);
        assert_level(&open(file([page])), 0, 0.02, ramp_color);
    }
}

#[test]
fn webp_tiles_read_back_with_or_without_their_alpha() {
    let storage = Storage { compression: 50001, samples: 4, ..Storage::RGB };
    let tile = |region: Region| {
        let (count, color) = if region.x == 0 {
            (4, image::ExtendedColorType::Rgba8)
        } else {
            (3, image::ExtendedColorType::Rgb8)
        };
        let texels: Vec<_> = region
            .positions()
            .flat_map(|at| (0..count).map(move |sample| byte(at, sample) as u8))
            .collect();
        let mut bytes = Vec::new();
        image::codecs::webp::WebPEncoder::new_lossless(&mut bytes)
            .encode(&texels, 64, 32, color)
            .unwrap();
        bytes
    };
    let source =
        open(file([storage.page_of(2, storage.regions().into_iter().map(tile).collect())]));
    assert_level(&source, 0, 1e-6, |at| {
        [unit(at, 0), unit(at, 1), unit(at, 2), if at[0] < 64 { unit(at, 3) } else { 1.0 }]
    });
}

#[test]
fn nodata_is_transparent_unless_opened_as_stored() {
    let storage = Storage { samples: 1, bits: 32, ..Storage::RGB };
    for (text, nodata) in [("-3.4e38\0", -3.4e38), ("nan\0", f32::NAN)] {
        let height = |at: [u32; 3]| if at[0] < 33 { nodata } else { 8.0 };
        let mut page = storage
            .page(1, |at, _| height(at).to_bits().into())
            .with(339, [3])
            .with_bytes(42113, text);
        page.chunks[2].clear();
        let bytes = file([page]);
        let source = open(bytes.clone());
        assert_level(&source, 0, 0.0, |[x, y, _]| {
            if x < 33 || x >= 128 && y < 32 { [0.0; 4] } else { [8.0, 8.0, 8.0, 1.0] }
        });
        let coarse = read(&source, 1, Region::new(16, 20, 1, 1)).unwrap()[0];
        assert!((coarse[0] - 8.0).abs() < 1e-4 && coarse[3] == 0.5, "{coarse:?}");
        let stored = read(
            &open_with(&OpenOptions::new().as_stored(), bytes).unwrap(),
            0,
            Region::new(0, 0, 1, 1),
        )
        .unwrap()[0];
        assert!(stored[3] == 1.0 && (stored[0] == nodata || stored[0].is_nan()));
    }
}

#[test]
fn bands_can_be_chosen_and_the_callers_word_on_alpha_and_colour_wins() {
    let bytes =
        file([Storage { samples: 6, ..Storage::RGB }.page(1, byte).with(338, [0, 0, 0, 0, 1])]);
    let source = open_with(&OpenOptions::new().as_stored(), bytes.clone()).unwrap();
    assert_eq!(
        (source.info().desc().alpha(), source.metadata().channels.len()),
        (Alpha::Premultiplied, 6)
    );
    assert_level(&source, 0, 1e-6, |at| [0, 0, 0, 5].map(|sample| unit(at, sample)));
    let chosen = open_with(
        &OpenOptions::new().channels(["3", "2", "1", "4"]).alpha(Alpha::Straight),
        bytes.clone(),
    )
    .unwrap();
    assert_eq!(chosen.info().desc().alpha(), Alpha::Straight);
    assert_level(&chosen, 0, 1e-6, |at| [3, 2, 1, 4].map(|sample| unit(at, sample)));
    assert!(
        open_with(&OpenOptions::new().channels(["6"]), bytes)
            .err()
            .unwrap()
            .to_string()
            .contains("0 to 5")
    );

    let linear = Storage::RGB.page(2, byte).with_bytes(270, "oiio:ColorSpace=lin_rec709");
    assert_eq!(open(file([linear])).info().desc().format().encoding(), Encoding::Unorm8);
    let deep = file([Storage { bits: 16, ..Storage::RGB }.page(2, |_, _| 188 * 257)]);
    assert_level(
        &open_with(&OpenOptions::new().color_space(miptail::ColorSpace::Srgb), deep).unwrap(),
        0,
        0.001,
        |_| [0.5029, 0.5029, 0.5029, 1.0],
    );
}

#[test]
fn its_profile_and_the_size_of_a_texel_are_told() {
    let page = Storage::RGB
        .page(2, byte)
        .with_bytes(34675, "a profile")
        .with(282, [100])
        .with(283, [200])
        .with(296, [3]);
    let size = |page: Page| open(file([page])).metadata().pixel_size;
    assert_eq!(open(file([page.clone()])).metadata().icc_profile.unwrap(), b"a profile");
    assert_eq!(size(page.clone()), Some(PixelSize::Metres([1e-4, 5e-5])));
    assert_eq!(
        size(page.clone().with_bytes(270, "Aperio|MPP = 0.5|Left = 1")),
        Some(PixelSize::Metres([5e-7; 2]))
    );
    assert_eq!(
        size(page.typed(33550, 12, [30f64, 20.0, 0.0].map(f64::to_bits).into())),
        Some(PixelSize::MapUnits([30.0, 20.0]))
    );
}

#[test]
fn tiles_of_zero_length_are_background_even_in_a_recycled_page() {
    let storage = Storage { size: [2048, 1024], chunk: [128, 128], compression: 1, ..Storage::RGB };
    let mut page = storage.page(2, |_, _| 255);
    page.chunks[64..].iter_mut().for_each(Vec::clear);
    let mut streamer = streamer();
    streamer.set_device_budget(3 << 20).unwrap();
    let id = streamer.add(open(file([page])), Sampler::point()).unwrap();
    for (y, color) in [(0, [1.0; 4]), (512, [0.0, 0.0, 0.0, 1.0])] {
        assert!(
            streamer
                .read(id, 0, Region::new(0, y, 2048, 512))
                .unwrap()
                .iter()
                .all(|ours| *ours == color)
        );
    }
}

#[test]
fn a_corrupt_tile_is_named_and_its_neighbours_still_load() {
    let storage = Storage { size: [384, 128], chunk: [128, 128], ..Storage::RGB };
    let mut corrupt = storage.page(2, byte);
    corrupt.chunks[1][200] ^= 1;
    // Its own header claims 65,000 texels a side.
    let mut boastful =
        jpeg_page(Storage { compression: 7, size: [192, 128], ..Storage::RGB }, 6, true);
    boastful.chunks[2][7..11].fill(0xfe);
    for (page, good, bad, name) in [(corrupt, 256, 130, "tile 1,0"), (boastful, 0, 130, "tile 2,0")]
    {
        let source = open(file([page]));
        let error = read(&source, 0, Region::new(bad, 0, 1, 1)).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains("FILE.DAT"), "{error}");
        read(&source, 0, Region::new(good, 0, 128, 32)).unwrap();
    }
}

#[test]
fn what_cannot_be_read_is_refused_at_open_with_its_name_and_a_way_out() {
    for (tag, value, name) in [
        (259, 34934, "JPEG XR"),
        (259, 6, "old-style JPEG"),
        (259, 12345, "12345"),
        (262, 8, "L*a*b*"),
        (339, 6, "sample format 6"),
        (32997, 9, "volume"),
    ] {
        let error = refusal(file([Storage::RGB.page(2, byte).with(tag, [value])]));
        assert!(error.contains(name) && error.contains("convert"), "{error}");
    }
    assert!(refusal(b"\0\0\0\x1cftypavif".to_vec()).contains("AVIF"));
    assert!(refusal(Vec::new()).contains("not a picture"));
}

#[test]
fn a_strip_whose_length_is_left_at_zero_is_read_all_the_same() {
    for compression in [1, 5] {
        let page = Storage { compression, chunk: [0, 70], ..Storage::RGB }.page(2, byte);
        let mut bytes = file([page]);
        // The tag of the lengths, which has one value, in place.
        let at = bytes.windows(8).rposition(|entry| entry == [23, 1, 4, 0, 1, 0, 0, 0]).unwrap();
        bytes[at + 8..][..4].fill(0);
        assert_level(&open(bytes), 0, 1e-6, |at| [unit(at, 0), unit(at, 1), unit(at, 2), 1.0]);
    }
}

#[test]
fn bands_of_data_are_not_taken_for_alpha() {
    let bands = |photometric| Storage { samples: 4, ..Storage::RGB }.page(photometric, byte);
    let unmarked = open(file([bands(1)])).info().desc();
    let with_nodata = open(file([bands(2).with(338, [0]).with_bytes(42113, b"0\0")])).info().desc();
    assert_eq!(
        [unmarked.alpha(), with_nodata.alpha()],
        [miptail::Alpha::Opaque, miptail::Alpha::Straight]
    );
}
