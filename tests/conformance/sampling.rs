//! Samples against a dense texture.

use fastrand::Rng;
use miptail::{
    Address, Block, Channels, Encoding, Filter, Format, Lookup, Region, Sampler, Shape, Streamer,
    TextureDesc, Waited,
};

use crate::reference::{Coded, Query, Settings, sides, within_level};
use crate::rig::{Dense, FOREVER, Rig, distance, settle};

pub const FILTERS: [Filter; 3] = [Filter::Point, Filter::Bilinear, Filter::Trilinear];
pub const MODES: [Address; 4] = [Address::Wrap, Address::Clamp, Address::Mirror, Address::Border];

/// Within `spread` texels of a multiple of 16, which every tile edge is, or of the level's own edge,
/// in the texture or in a neighbouring repeat of it.
pub fn near_an_edge(desc: &TextureDesc, level: f32, spread: f32, rng: &mut Rng) -> Query {
    let size = sides(desc, level as u32);
    let position = size.map(|side| {
        let edge = (rng.u32(..side + 128) & [!15, !63, !127, !127][rng.usize(..4)]).min(side);
        // Never on a texel's very edge, where float rounding would decide.
        let offset = ((2.0 * rng.f32() - 1.0) * spread * 4.0).floor() / 4.0 + 0.125;
        (edge as f32 + offset) / side as f32 + [0.0, 0.0, 0.0, -1.0, 1.0, -2.0][rng.usize(..6)]
    });
    let layer = if desc.shape() == Shape::Layered { rng.u32(..size[2]) } else { 0 };
    Query { position, level, layer, ..Query::default() }
}

pub fn with_gradients(desc: &TextureDesc, query: Query, ratio: u32, rng: &mut Rng) -> Query {
    let minor = (query.level + rng.f32() - 0.3).exp2();
    let major = minor * [1.0, ratio as f32, 1.0 + rng.f32() * 2.0 * ratio as f32][rng.usize(..3)];
    let (angle, size) = ([0.0, rng.f32() * 6.3][rng.usize(..2)], sides(desc, 0));
    let gradient = |length: f32, angle: f32, depth: f32| {
        [
            length * angle.cos() / size[0] as f32,
            length * angle.sin() / size[1] as f32,
            length * depth / size[2] as f32,
        ]
    };
    let ddx = gradient(major, angle, rng.f32());
    let ddy = match rng.u32(..8) {
        0 => ddx,
        1 => [0.0; 3],
        2 | 3 => gradient(minor, rng.f32() * 6.3, rng.f32()),
        _ => gradient(minor, angle + std::f32::consts::FRAC_PI_2, 0.0),
    };
    Query { gradients: if rng.bool() { [ddx, ddy] } else { [ddy, ddx] }, has_gradients: 1, ..query }
}

/// Blocks may be rounded to 8 bits before or after they are decoded from sRGB, and hardware may be rougher
/// still with the first five kinds: Direct3D allows a step and 3% of the range.
fn decoders_differ_by<B: Rig>(desc: &TextureDesc) -> f32 {
    let steps = match desc.format().block() {
        None => 0.0,
        Some(Block::Bc6h | Block::Bc6hSigned | Block::Bc7) => 1.0,
        Some(_) if B::NAME == "cpu" => 1.0,
        Some(Block::Bc4Signed | Block::Bc5Signed) => 2.0 * 8.65,
        Some(_) => 8.65,
    };
    steps / 255.0 * if desc.format().encoding() == Encoding::Srgb8 { 2.5 } else { 1.0 }
}

/// Adds the texture afresh, so that only what the queries ask for is resident.
fn compare<B: Rig>(
    streamer: &mut Streamer<B::Backend>,
    source: Coded,
    dense: &Dense,
    settings: Settings,
    queries: &[Query],
) {
    let id = streamer.add(source, settings.sampler()).unwrap();
    let lookups: Vec<_> = queries.iter().map(Query::lookup).collect();
    let (samples, expected) = (settle(streamer, id, &lookups), dense(&settings, queries));
    // NVIDIA's hardware decodes sRGB to 8 significant bits, and on wgpu the reference is not the hardware.
    let is_rounded = B::NAME == "wgpu" && source.desc.format().encoding() == Encoding::Srgb8;
    let is_exact = settings.filter == Filter::Point && queries[0].has_gradients == 0 && !is_rounded;
    // The hardware drops the low bits of sRGB and compressed texels that it filters beside brighter ones, and across
    // the edge of a page it does not see them together. In a mirror image, it rounds ties of weights the other way.
    // In a dense volume, it rounds all eight weights.
    let is_rougher = B::NAME == "atlas"
        && (source.desc.format().encoding() == Encoding::Srgb8
            || source.desc.format().block().is_some()
            || source.desc.shape() == miptail::Shape::Volume
            || settings.address.contains(&Address::Mirror));
    // Lavapipe filters bytes in 8-bit arithmetic, and rounds twice.
    let is_rougher = is_rougher || B::NAME == "wgpu";
    let limit = if is_exact { 1e-6 } else { f32::from(1 + u8::from(is_rougher)) / 255.0 };
    let limit = limit
        + if ["cpu", "wgpu"].contains(&B::NAME) {
            decoders_differ_by::<B>(&source.desc)
        } else {
            0.0
        };
    for ((sample, expected), query) in samples.iter().zip(expected).zip(queries) {
        assert!(
            distance(sample.color, expected) <= limit,
            "{:?}, not {expected:?}\n{query:?}\n{settings:?}\n{:?}",
            sample.color,
            source.desc
        );
    }
    streamer.remove(id).unwrap();
}

pub fn compare_by_level<B: Rig>(
    descs: impl IntoIterator<Item = TextureDesc>,
    modes: &[Address],
    count: usize,
) {
    let (mut streamer, rng) = (B::streamer(256), &mut Rng::with_seed(1));
    for source in descs.into_iter().map(Coded::new) {
        let dense = B::dense(source);
        for (filter, &mode) in
            FILTERS.into_iter().flat_map(|filter| modes.iter().map(move |mode| (filter, mode)))
        {
            // A few, so that their neighbours are missing; then enough to meet every edge.
            for count in [8, count] {
                let query = |_| {
                    let fraction = if filter == Filter::Point {
                        0.0
                    } else {
                        [0.0, 0.0, 0.0005, 0.25, 0.499, 0.5, 0.9999][rng.usize(..7)]
                    };
                    let levels = [2, source.desc.levels() + 1][rng.usize(..2)];
                    near_an_edge(&source.desc, rng.u32(..levels) as f32 + fraction, 1.5, rng)
                };
                let queries: Vec<_> = (0..count).map(query).collect();
                let mut settings = Settings::new(filter, mode);
                settings.address[1] = if count == 8 { MODES[rng.usize(..4)] } else { mode };
                compare::<B>(&mut streamer, source, &dense, settings, &queries);
            }
        }
    }
}

pub fn every_edge_corner_mode_and_level_equals_a_dense_texture<B: Rig>() {
    let sizes = [(1024, 512), (1025, 641)];
    compare_by_level::<B>(
        sizes.map(|(width, height)| TextureDesc::new(width, height, Format::RGBA8)),
        &MODES,
        20_000,
    );
}

pub fn every_format_equals_a_dense_texture<B: Rig>() {
    use {Channels::*, Encoding::*};
    let formats = [Grey, GreyAlpha, Rg, Rgba].into_iter().flat_map(|channels| {
        [Unorm8, Srgb8, Unorm16, F16, F32].map(|encoding| Format::new(channels, encoding))
    });
    let formats = formats.filter(|&format| format != Format::new(Rg, Srgb8));
    compare_by_level::<B>(
        formats.map(|format| TextureDesc::new(601, 523, format)),
        &[Address::Border],
        2000,
    );
}

pub fn odd_sizes_are_right_on_every_level<B: Rig>() {
    let sizes = [
        (1023, 777),
        (1, 1),
        (1, 3000),
        (3000, 1),
        (8192, 64),
        (2050, 130),
        (128, 128),
        (32768, 127),
    ];
    let descs = sizes.map(|(width, height)| TextureDesc::new(width, height, Format::RGBA8));
    compare_by_level::<B>(descs[..7].iter().copied(), &[Address::Wrap], 2000);
    every_texel_reads_back::<B>(&descs);
}

pub fn every_texel_reads_back<B: Rig>(descs: &[TextureDesc]) {
    let mut streamer = B::streamer(64);
    for &desc in descs {
        let source = Coded::new(desc);
        let id = streamer.add(source, Sampler::trilinear()).unwrap();
        for level in 0..desc.levels() {
            let region = Region::from(desc.level_extent(level));
            for (texel, color) in region.positions().zip(streamer.read(id, level, region).unwrap())
            {
                assert!(
                    distance(color, source.color(level, texel))
                        < 1e-6 + decoders_differ_by::<B>(&desc),
                    "{color:?} at {texel:?} of level {level} of {desc:?}"
                );
            }
        }
        streamer.remove(id).unwrap();
    }
}

pub fn layers_and_volumes_equal_a_dense_texture<B: Rig>() {
    let grey = Format::new(Channels::Grey, Encoding::Unorm8);
    let descs = [
        TextureDesc::new(500, 300, Format::RGBA8).layered(5),
        // On a GPU, these layers share one tail.
        TextureDesc::new(100, 60, Format::RGBA8).layered(7),
        TextureDesc::new(130, 100, Format::RGBA8).volume(70),
        TextureDesc::new(256, 128, grey).volume(128),
        TextureDesc::new(200, 100, grey).volume(3),
    ];
    compare_by_level::<B>(descs, &MODES, 2000);
    every_texel_reads_back::<B>(&descs);
    compare_by_gradients::<B>(descs[0], &[1, 8], 4);
    compare_by_gradients::<B>(descs[3], &[1], 8);
    // Each size of texel has a brick of another shape.
    let formats = [
        (Channels::Grey, Encoding::Unorm16),
        (Channels::Rgba, Encoding::F16),
        (Channels::Rgba, Encoding::F32),
    ];
    every_texel_reads_back::<B>(&formats.map(|(channels, encoding)| {
        TextureDesc::new(70, 45, Format::new(channels, encoding)).volume(50)
    }));
}

pub fn a_volume_past_the_limits_of_sparse_arrays_streams_elsewhere<B: Rig>() {
    let source = Coded::new(TextureDesc::new(20_000, 9000, Format::RGBA8).volume(5000));
    let mut streamer = B::streamer(16);
    let added = streamer.add(source, Sampler::point());
    if B::NAME == "sparse" {
        return assert!(matches!(added, Err(miptail::Error::Unsupported(_))), "{added:?}");
    }
    let (id, region) = (added.unwrap(), Region::new(19_950, 8960, 50, 40).with_depth(4970, 30));
    for (texel, color) in region.positions().zip(streamer.read(id, 0, region).unwrap()) {
        assert!(distance(color, source.color(0, texel)) < 1e-6, "{color:?} at {texel:?}");
    }
}

fn compare_by_gradients<B: Rig>(desc: TextureDesc, ratios: &[u32], rounds: usize) {
    let (mut streamer, rng, source) = (B::streamer(256), &mut Rng::with_seed(2), Coded::new(desc));
    let dense = B::dense(source);
    for round in 0..rounds {
        for &anisotropy in ratios {
            let filter = if anisotropy == 1 { FILTERS[round % 3] } else { Filter::Trilinear };
            let settings = Settings { anisotropy, ..Settings::new(filter, MODES[round % 4]) };
            let query = |_| {
                let query = near_an_edge(&desc, rng.u32(..3) as f32, anisotropy as f32 + 1.0, rng);
                with_gradients(&desc, query, anisotropy, rng)
            };
            compare::<B>(
                &mut streamer,
                source,
                &dense,
                settings,
                &(0..12).map(query).collect::<Vec<_>>(),
            );
        }
    }
}

pub fn gradients_beside_missing_tiles_leave_no_crack<B: Rig>() {
    compare_by_gradients::<B>(TextureDesc::new(4099, 2048, Format::RGBA8), &[1, 2, 4, 16], 48);
}

pub fn wild_coordinates_get_a_colour_and_request_little<B: Rig>() {
    let wild = [
        0.0,
        -0.0,
        f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        1e30,
        -1e30,
        f32::MIN_POSITIVE,
        3e9,
        -1e-30,
    ];
    let mut lookups = Vec::new();
    for (u, v, other) in
        wild.iter().flat_map(|&u| wild.iter().flat_map(move |&v| wild.map(|other| (u, v, other))))
    {
        lookups.push(Lookup::level([u, v], other));
        lookups.push(Lookup::grad([u, v], [other, 0.0], [0.0, other]));
        lookups.push(Lookup::grad([0.0, other], [u, v], [v, other]));
    }
    let mut streamer = B::streamer(64);
    for mode in MODES {
        for sampler in [Sampler::point(), Sampler::trilinear(), Sampler::anisotropic(16)] {
            let id = streamer
                .add(Coded::new(TextureDesc::new(8192, 8192, Format::RGBA8)), sampler.address(mode))
                .unwrap();
            for (sample, lookup) in settle(&mut streamer, id, &lookups).iter().zip(&lookups) {
                assert!(
                    sample.color.iter().all(|value| (0.0..=1.0).contains(value)),
                    "{sample:?} for {lookup:?}"
                );
            }
            // The four corners of two levels, and the tail.
            assert!(
                streamer.texture_stats(id).unwrap().tiles.loads <= 9,
                "{mode:?}: {:?}",
                streamer.resident(id)
            );
        }
    }
}

pub fn an_origin_and_an_offset_name_the_same_place_as_coordinates<B: Rig>() {
    let (mut streamer, rng) = (B::streamer(64), &mut Rng::with_seed(5));
    let flat = TextureDesc::new(1025, 641, Format::RGBA8);
    for (desc, mode) in
        [flat, flat.layered(3)].into_iter().flat_map(|desc| MODES.map(|mode| (desc, mode)))
    {
        for sampler in [Sampler::point(), Sampler::trilinear(), Sampler::anisotropic(4)] {
            let id = streamer.add(Coded::new(desc), sampler.address(mode)).unwrap();
            let (mut plain, mut anchored) = (Vec::new(), Vec::new());
            for _ in 0..2000 {
                let query = near_an_edge(&desc, rng.u32(..11) as f32, 2.0, rng);
                let query = if sampler == Sampler::point() || rng.bool() {
                    query
                } else {
                    with_gradients(&desc, query, 4, rng)
                };
                let in_texels = |v: [f32; 3]| [f64::from(v[0]) * 1025.0, f64::from(v[1]) * 641.0];
                let texel = in_texels(query.position);
                let origin = texel.map(|at| at as i32 + rng.i32(-40..40));
                let offset = [0, 1].map(|i| (texel[i] - f64::from(origin[i])) as f32);
                let [ddx, ddy] =
                    query.gradients.map(|gradient| in_texels(gradient).map(|v| v as f32));
                plain.push(query.lookup());
                let lookup = match query.has_gradients {
                    0 => Lookup::level_at(origin, offset, query.level),
                    _ => Lookup::grad_at(origin, offset, ddx, ddy),
                };
                anchored.push(lookup.layer(query.layer));
            }
            let wild = [(i32::MAX, f32::NAN), (i32::MIN, -1e30), (i32::MAX, f32::INFINITY)];
            anchored.extend(
                wild.map(|(origin, offset)| Lookup::level_at([origin; 2], [offset; 2], 0.0)),
            );
            let (ours, expected) =
                (settle(&mut streamer, id, &anchored), settle(&mut streamer, id, &plain));
            for ((ours, expected), lookup) in ours.iter().zip(expected).zip(anchored) {
                assert!(
                    distance(ours.color, expected.color) < 3.0 / 255.0,
                    "{ours:?}, not {expected:?}: {lookup:?} {sampler:?}"
                );
            }
            assert!(
                ours.iter()
                    .flat_map(|sample| sample.color)
                    .all(|value| (0.0..=1.001).contains(&value))
            );
            streamer.remove(id).unwrap();
        }
    }
}

pub fn the_far_corner_of_the_largest_textures_is_smooth_and_cheap<B: Rig>() {
    let sides =
        if B::NAME == "sparse" { [20_001, 16384, 27_000] } else { [1_000_003, 1 << 20, 1 << 24] };
    for side in sides {
        let (mut streamer, source) =
            (B::streamer(64), Coded::new(TextureDesc::new(side, side, Format::RGBA8)));
        let before = streamer.stats().device_bytes;
        let id = streamer.add(source, Sampler::trilinear()).unwrap();
        assert!(before < 2 << 20 && streamer.stats().device_bytes == before);
        let last = side - 1;
        let corner = streamer.read(id, 0, Region::new(last, last, 1, 1)).unwrap()[0];
        assert!(distance(corner, source.color(0, [last, last, 0])) < 1e-6);

        // Sixteen steps a texel, along a diagonal that crosses a corner of tiles and ends outside.
        let (origin, offsets) = (side as i32 - 400, (0..6500).map(|step| f64::from(step) / 16.0));
        let settings = Settings::new(Filter::Trilinear, Address::Clamp);
        for level in [0, 1, 3] {
            let lookup =
                |offset: f64| Lookup::level_at([origin; 2], [offset as f32; 2], level as f32);
            let samples =
                settle(&mut streamer, id, &offsets.clone().map(lookup).collect::<Vec<_>>());
            for (sample, offset) in samples.iter().zip(offsets.clone()) {
                let u = (f64::from(origin) + offset) / f64::from(side);
                let expected =
                    within_level(&source, &settings, level, [u, u, 0.0], 0).map(|v| v as f32);
                assert!(
                    distance(sample.color, expected) < 3.0 / 255.0,
                    "{offset} on level {level} of {side}"
                );
            }
        }
    }
}

pub fn formats_share_one_budget_and_each_others_pages<B: Rig>() {
    use {Channels::*, Encoding::*};
    let formats =
        [(Grey, Srgb8), (Rg, Unorm8), (Rgba, Unorm8), (Grey, F32), (Rgba, F16), (Rgba, F32)];
    let (mut streamer, rng) = (B::streamer(5), &mut Rng::with_seed(6));
    let textures = formats.map(|(channels, encoding)| {
        let source = Coded::new(TextureDesc::new(1001, 1001, Format::new(channels, encoding)));
        (source, streamer.add(source, Sampler::point()).unwrap())
    });
    for _ in 0..150 {
        let (source, id) = textures[rng.usize(..6)];
        let region = Region::new(rng.u32(..=701), rng.u32(..=981), 300, 20);
        for (texel, color) in region.positions().zip(streamer.read(id, 0, region).unwrap()) {
            assert!(
                distance(color, source.color(0, texel)) < 1.0 / 255.0,
                "{texel:?} of {:?}",
                source.desc
            );
        }
    }
    assert!(
        streamer.stats().tiles.evictions > 100 && streamer.stats().peak_device_bytes <= 5 << 20
    );
}

pub fn a_miss_shows_the_finest_resident_level<B: Rig>() {
    let (mut streamer, source) =
        (B::streamer(64), Coded::new(TextureDesc::new(2048, 2048, Format::RGBA8)));
    let never_fine = crate::rig::hooked(source, |level, _| match level {
        0 | 1 => Err(miptail::Error::other("withheld")),
        _ => Ok(()),
    });
    let id = streamer.add(never_fine, Sampler::point().fallback([0.25; 4])).unwrap();
    let lookup = [Lookup::level([700.5 / 2048.0, 300.5 / 2048.0], 0.0)];
    let first = streamer.sample(id, &lookup).unwrap()[0];
    assert_eq!((first.color, first.exact), ([0.25; 4], false));
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);

    let tail = streamer.resident(id).unwrap().iter().map(|(level, _)| *level).min().unwrap();
    for level in [tail, 3, 2] {
        let texel = [700 >> level, 300 >> level, 0];
        streamer.request(id, level, Region::new(texel[0], texel[1], 1, 1)).unwrap();
        streamer.wait(FOREVER).unwrap();
        let sample = streamer.sample(id, &lookup).unwrap()[0];
        assert!(
            !sample.exact && distance(sample.color, source.color(level, texel)) < 1e-6,
            "level {level}"
        );
    }
}

pub fn a_new_sampler_shows_in_the_next_frame_and_keeps_the_tiles<B: Rig>() {
    let (mut streamer, source) =
        (B::streamer(64), Coded::new(TextureDesc::new(1024, 1024, Format::RGBA8)));
    let (dense, query) =
        (B::dense(source), Query { position: [0.3007, 0.3012, 0.0], ..Query::default() });
    let id = streamer.add(source, Sampler::point()).unwrap();
    let before = settle(&mut streamer, id, &[query.lookup()])[0];
    let settings = Settings::new(Filter::Bilinear, Address::Clamp);
    streamer.set_sampler(id, settings.sampler()).unwrap();
    let after = streamer.sample(id, &[query.lookup()]).unwrap()[0];
    assert!(after.exact && after.color != before.color);
    assert!(distance(after.color, dense(&settings, &[query])[0]) < 1.0 / 255.0);
}
