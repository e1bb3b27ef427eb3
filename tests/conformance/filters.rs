//! Bicubic and stochastic filters and derivatives, against the textbook. And which way v runs.

use std::sync::Arc;

use fastrand::Rng;
use miptail::Interpolation::{self, Bicubic, Plain, SmartBicubic};
use miptail::{
    Address, Backend, Block, Channels, Derivatives, Encoding, Filter, Format, Hints, Lookup,
    Sampler, Streamer, TextureDesc, TextureId, TileSource,
};

use crate::reference::{self, Coded, Query, Settings, Tap, sides};
use crate::rig::{FOREVER, Rig, distance, hooked, settle, square};
use crate::sampling::{FILTERS, MODES, near_an_edge, with_gradients};

fn textbook(
    (source, settings): (&Coded, &Settings),
    taps: &[Tap],
    (layer, interpolation): (u32, Interpolation),
    [du, dv]: [f64; 2],
) -> [f64; 4] {
    reference::sum_of(taps, |level, [u, v, w]| {
        let is_cubic = interpolation == Bicubic || (interpolation == SmartBicubic && level == 0);
        let read = if is_cubic { reference::bicubic } else { reference::within_level };
        read(source, settings, level, [u + du, v + dv, w], layer)
    })
}

fn settle_derivatives<B: Backend>(
    streamer: &mut Streamer<B>,
    id: TextureId,
    lookups: &[Lookup],
) -> Vec<Derivatives> {
    let attempt = |_| {
        let results = streamer.derivatives(id, lookups).unwrap();
        streamer.wait(FOREVER).unwrap();
        Some(results).filter(|results| results.iter().all(|result| result.exact))
    };
    (0..20).find_map(attempt).expect("never exact")
}

/// Textures of each kind with each kind of sampler, and queries near the edges of their tiles.
fn cases(rng: &mut Rng) -> impl Iterator<Item = (Coded, Settings, Vec<Query>)> {
    let descs = [
        TextureDesc::new(1025, 641, Format::RGBA8),
        TextureDesc::new(512, 1024, Format::new(Channels::Grey, Encoding::F32)),
        TextureDesc::new(300, 200, Format::new(Channels::GreyAlpha, Encoding::F16)).layered(3),
        TextureDesc::new(13, 3, Format::new(Channels::Rg, Encoding::Unorm16)),
        TextureDesc::new(640, 512, Format::compressed(Block::Bc7)),
    ];
    (0..40).map(move |round| {
        let (desc, anisotropy) = (descs[round % 5], [1, 1, 1, 4, 16][round / 5 % 5]);
        let filter = if anisotropy > 1 { Filter::Trilinear } else { FILTERS[round % 3] };
        let address = [MODES[round % 4], MODES[rng.usize(..4)], Address::Clamp];
        let query = |index| {
            let level = [rng.u32(..2), rng.u32(..desc.levels())][rng.usize(..2)] as f32;
            let query = near_an_edge(&desc, level + [0.0, 0.25][rng.usize(..2)], 2.5, rng);
            let has_gradients = index % 4 == 0 && filter == Filter::Trilinear;
            if has_gradients { with_gradients(&desc, query, anisotropy, rng) } else { query }
        };
        let queries = (0..160).map(query).collect();
        (Coded::new(desc), Settings { filter, address, anisotropy }, queries)
    })
}

pub fn bicubic_filters_equal_the_textbook<B: Rig>() {
    let mut streamer = B::streamer(64);
    for (source, settings, queries) in cases(&mut Rng::with_seed(7)) {
        for interpolation in [Bicubic, SmartBicubic] {
            let id = streamer.add(source, settings.sampler()).unwrap();
            let lookups: Vec<_> =
                queries.iter().map(|query| query.lookup().interpolation(interpolation)).collect();
            for (sample, query) in settle(&mut streamer, id, &lookups).iter().zip(&queries) {
                let taps = reference::taps(&source, &settings, query);
                // Where no cubic is needed, the backend filters as it always does. Other tests judge that.
                if interpolation == SmartBicubic && taps[0].0 > 0 {
                    continue;
                }
                let expected =
                    textbook((&source, &settings), &taps, (query.layer, interpolation), [0.0; 2]);
                assert!(
                    distance(sample.color, expected.map(|value| value as f32)) < 1.0 / 255.0,
                    "{sample:?}, not {expected:?}: {interpolation:?} {query:?} {settings:?} {:?}",
                    source.desc
                );
            }
            let coarse = Lookup::level([0.3, 0.6], 1.25);
            let pair = settle(&mut streamer, id, &[coarse, coarse.interpolation(SmartBicubic)]);
            assert!(distance(pair[0].color, pair[1].color) < 1e-4);
            streamer.remove(id).unwrap();
        }
    }
}

pub fn derivatives_equal_the_slope_of_the_textbooks_filter<B: Rig>() {
    const STEP: f64 = 1e-9;
    let (mut streamer, mut count, mut wrong) = (B::streamer(64), 0, Vec::new());
    for (round, (source, settings, queries)) in cases(&mut Rng::with_seed(8)).enumerate() {
        let interpolation = [Plain, Bicubic, SmartBicubic, Plain][round / 2 % 4];
        let id = streamer.add(source, settings.sampler()).unwrap();
        let lookups: Vec<_> =
            queries.iter().map(|query| query.lookup().interpolation(interpolation)).collect();
        for (ours, query) in settle_derivatives(&mut streamer, id, &lookups).iter().zip(&queries) {
            let taps = reference::taps(&source, &settings, query);
            let at =
                |shift| textbook((&source, &settings), &taps, (query.layer, interpolation), shift);
            let [middle, right, below] = [[0.0; 2], [STEP, 0.0], [0.0, STEP]].map(at);
            // As the change from one texel of the finer level to the next.
            let [width, height, _] = sides(&source.desc, taps[0].0).map(|side| side as f32);
            let gap = |ours: [f32; 4], moved: [f64; 4], side: f32| {
                let slope = std::array::from_fn(|c| ((moved[c] - middle[c]) / STEP) as f32);
                distance(ours, slope) / side
            };
            let color = distance(ours.color, middle.map(|value| value as f32));
            if color.max(gap(ours.du, right, width)).max(gap(ours.dv, below, height)) > 2.0 / 255.0
            {
                wrong.push(format!("{ours:?}: {interpolation:?} {query:?} {settings:?}"));
            }
            count += 1;
        }
        streamer.remove(id).unwrap();
    }
    // A linear filter's slope jumps at each texel's centre, where rounding decides which side a tap is on.
    assert!(wrong.len() * 500 < count, "{} of {count}, such as {}", wrong.len(), wrong[0]);
}

pub fn derivatives_at_an_origin_are_for_a_texel<B: Rig>() {
    let mut streamer = B::streamer(16);
    let id = streamer.add(square(1024, 0), Sampler::trilinear()).unwrap();
    let lookups = [
        Lookup::level([300.25 / 1024.0, 127.75 / 1024.0], 0.5),
        Lookup::level_at([300, 120], [0.25, 7.75], 0.5),
    ];
    let pair =
        settle_derivatives(&mut streamer, id, &lookups.map(|own| own.interpolation(Bicubic)));
    let for_a_texel = |slope: [f32; 4]| slope.map(|value| value / 1024.0);
    assert!(distance(pair[1].du, [0.0; 4]) > 0.01);
    assert!(
        distance(for_a_texel(pair[0].du), pair[1].du)
            .max(distance(for_a_texel(pair[0].dv), pair[1].dv))
            < 1e-3
    );
}

/// Points that are spread evenly over four dimensions, by steps of irrational length.
fn evenly(count: u32) -> impl Iterator<Item = [f32; 4]> {
    (0..count).map(|index| {
        [1, 2, 3, 4]
            .map(|axis| (0.5 + f64::from(index) / 1.167_303_978f64.powi(axis)).fract() as f32)
    })
}

pub fn the_mean_of_stochastic_samples_is_the_filter<B: Rig>() {
    const COUNT: u32 = 4096;
    let mut streamer = B::streamer(64);
    for (round, (source, settings, queries)) in cases(&mut Rng::with_seed(9)).enumerate() {
        let (interpolation, queries) =
            ([Plain, Bicubic, SmartBicubic, Plain][round / 2 % 4], &queries[..9]);
        let id = streamer.add(source, settings.sampler()).unwrap();
        let draws = |query: &Query| {
            let lookup = query.lookup().interpolation(interpolation);
            evenly(COUNT).map(move |random| lookup.stochastic(random))
        };
        let samples =
            settle(&mut streamer, id, &queries.iter().flat_map(draws).collect::<Vec<_>>());
        for (samples, query) in samples.chunks(COUNT as usize).zip(queries) {
            let mean = std::array::from_fn(|c| {
                samples.iter().map(|own| own.color[c]).sum::<f32>() / COUNT as f32
            });
            let taps = reference::taps(&source, &settings, query);
            let expected =
                textbook((&source, &settings), &taps, (query.layer, interpolation), [0.0; 2]);
            assert!(
                distance(mean, expected.map(|value| value as f32)) < 0.015,
                "{mean:?}, not {expected:?}: {interpolation:?} {query:?} {settings:?}"
            );
        }
        streamer.remove(id).unwrap();
    }
}

pub fn a_stochastic_sample_asks_only_for_the_tile_of_its_texel<B: Rig>() {
    let (mut streamer, source) = (B::streamer(16), square(2048, 0));
    // Four tiles meet here, on both levels.
    let lookup = Lookup::level([0.5; 2], 0.5);
    for (random, level, texel) in
        [([0.1, 0.9, 0.9, 0.0], 0, [1023, 1024, 0]), ([0.9, 0.1, 0.1, 0.0], 1, [512, 511, 0])]
    {
        let id = streamer.add(source, Sampler::trilinear()).unwrap();
        settle(&mut streamer, id, &[Lookup::level([0.5; 2], 99.0)]);
        let color = settle(&mut streamer, id, &[lookup.stochastic(random)])[0].color;
        assert!(distance(color, source.color(level, texel)) < 1e-6);
        let resident = streamer.resident(id).unwrap();
        assert_eq!(resident.iter().filter(|tile| tile.0 < 2).count(), 1, "{resident:?}");
    }
}

pub fn every_filter_falls_back_on_a_coarser_level_and_survives_wild_lookups<B: Rig>() {
    let (mut streamer, source) = (B::streamer(64), square(2048, 0));
    let withheld =
        hooked(
            source,
            |level, _| if level < 2 { Err(miptail::Error::other("withheld")) } else { Ok(()) },
        );
    let id = streamer.add(withheld, Sampler::trilinear().fallback([0.25; 4])).unwrap();
    let kinds = |level| {
        let lookup = Lookup::level([0.3, 0.6], level);
        [
            lookup.interpolation(Bicubic),
            lookup.stochastic([0.3; 4]),
            Lookup::direction_level([1.0, 0.3, 0.2], level),
        ]
    };
    let first = streamer.sample(id, &kinds(0.0)).unwrap();
    assert!(first.iter().all(|sample| !sample.exact && sample.color == [0.25; 4]), "{first:?}");
    let expected = (0..20).find_map(|_| {
        streamer.wait(FOREVER).unwrap();
        Some(streamer.sample(id, &kinds(2.0)).unwrap())
            .filter(|all| all.iter().all(|own| own.exact))
    });
    for (ours, expected) in streamer.sample(id, &kinds(0.0)).unwrap().iter().zip(expected.unwrap())
    {
        assert!(!ours.exact && distance(ours.color, expected.color) < 1e-6);
    }

    let wild = [0.0, f32::NAN, f32::INFINITY, -1e30, f32::MIN_POSITIVE, 3e9, -1.0];
    let mut lookups = Vec::new();
    for (a, b, c) in
        wild.iter().flat_map(|&a| wild.iter().flat_map(move |&b| wild.map(|c| (a, b, c))))
    {
        lookups.push(Lookup::level([a, b], c).interpolation(Bicubic));
        lookups.push(Lookup::grad([a, b], [c, 0.0], [0.0, 1e-3]).stochastic([c, a, b, c]));
        lookups.push(Lookup::direction_level([a, b, c], 0.0).interpolation(Bicubic));
        lookups.push(Lookup::direction_cone([a, b, 1.0], c));
    }
    let mut streamer = B::streamer(64);
    for (mode, layers) in MODES.into_iter().zip([1, 6, 1, 6]) {
        let source = Coded::new(TextureDesc::new(1024, 1024, Format::RGBA8).layered(layers));
        let id = streamer.add(source, Sampler::anisotropic(16).address(mode)).unwrap();
        for (sample, lookup) in settle(&mut streamer, id, &lookups).iter().zip(&lookups) {
            assert!(
                sample.color.iter().all(|value| (0.0..1.001).contains(value)),
                "{sample:?} for {lookup:?}"
            );
        }
    }
}

pub fn v_runs_either_way_alike_in_a_texture_and_a_set<B: Rig>() {
    let (mut streamer, source) = (B::streamer(32), square(512, 0));
    let members = || [([0, 0], Arc::new(source) as Arc<dyn TileSource>)];
    // `way` is 1 if v runs down, and -1 if it runs up.
    let lookups = |way: f32| {
        let lookup =
            Lookup::grad([0.3125, 0.5 - way * 0.1255], [0.008, way * 0.008], [0.001, way * -0.001]);
        [lookup, lookup.interpolation(Bicubic)]
    };
    let plain = Sampler::anisotropic(8);
    let id = streamer.add(source, plain).unwrap();
    let (colors, slopes) = (
        settle(&mut streamer, id, &lookups(1.0)),
        settle_derivatives(&mut streamer, id, &lookups(1.0)),
    );
    for (sampler, is_set, way) in [
        (plain.v_down(), false, 1.0),
        (plain.v_up(), false, -1.0),
        (plain.v_down(), true, 1.0),
        (plain.v_up(), true, -1.0),
        (plain, true, -1.0),
    ] {
        let id = match is_set {
            true => streamer.add_udim(members(), sampler, Hints::empty()).unwrap(),
            false => streamer.add(source, sampler).unwrap(),
        };
        for (ours, expected) in settle(&mut streamer, id, &lookups(way)).iter().zip(&colors) {
            assert!(distance(ours.color, expected.color) < 1.0 / 255.0, "{sampler:?}");
        }
        for (ours, expected) in
            settle_derivatives(&mut streamer, id, &lookups(way)).iter().zip(&slopes)
        {
            let gap = distance(ours.du, expected.du)
                .max(distance(ours.dv.map(|slope| way * slope), expected.dv));
            assert!(gap < 0.5 && distance(ours.dv, [0.0; 4]) > 5.0, "{ours:?}, not {expected:?}");
        }
    }
}
