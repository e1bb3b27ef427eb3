//! Environment maps, whose texels hold their own directions or noise.

use std::f32::consts::{PI, TAU};

use fastrand::Rng;
use miptail::Interpolation::{Bicubic, Plain};
use miptail::{Channels, Encoding, Format, Lookup, Procedural, Sampler, TextureDesc, TileSource};

use crate::reference::Coded;
use crate::rig::{Rig, distance, settle};

const FLOATS: Format = Format::new(Channels::Rgba, Encoding::F32);

fn unit(v: [f32; 3]) -> [f32; 3] {
    v.map(|part| part / v[0].hypot(v[1]).hypot(v[2]))
}

fn any_direction(rng: &mut Rng) -> [f32; 3] {
    unit([(); 3].map(|()| rng.f32() - 0.5))
}

/// Each texel is its direction, and its alpha is its level. A cube's faces are as Vulkan's specification has them.
fn compass(desc: TextureDesc) -> impl TileSource {
    Procedural::new(desc, move |level, [x, y, layer]| {
        let extent = desc.level_extent(level);
        let (u, v) =
            ((x as f32 + 0.5) / extent.width as f32, (y as f32 + 0.5) / extent.height as f32);
        let (s, t, longitude, latitude) =
            (2.0 * u - 1.0, 2.0 * v - 1.0, (u - 0.5) * TAU, (0.5 - v) * PI);
        let faces = [
            [1.0, -t, -s],
            [-1.0, -t, s],
            [s, 1.0, t],
            [s, -1.0, -t],
            [s, -t, 1.0],
            [-s, -t, -1.0],
        ];
        let [x, y, z] = match extent.depth {
            1 => [
                -longitude.sin() * latitude.cos(),
                latitude.sin(),
                longitude.cos() * latitude.cos(),
            ],
            _ => unit(faces[layer as usize % 6]),
        };
        [x, y, z, (level + 100 * (layer / 6)) as f32]
    })
}

pub fn a_direction_finds_its_own_texels_and_a_cone_its_level<B: Rig>() {
    let (mut streamer, rng) = (B::streamer(96), &mut Rng::with_seed(10));
    let mut directions: Vec<_> = (0..3000).map(|_| any_direction(rng)).collect();
    // The poles, and every face, edge and corner of the cube.
    let on_grid = |index: i32| [1, 3, 9].map(|step| (index / step % 3 - 1) as f32);
    directions.extend((0..27).filter(|&index| index != 13).map(on_grid).map(unit));
    for desc in
        [TextureDesc::new(1024, 512, FLOATS), TextureDesc::new(300, 300, FLOATS).layered(12)]
    {
        let id = streamer.add(compass(desc), Sampler::anisotropic(4)).unwrap();
        let cube = if desc.extent().depth > 1 { 100.0 } else { 0.0 };
        for (interpolation, level) in [(Plain, 0.0), (Bicubic, 0.0), (Plain, 1.5)] {
            let lookup = |own: &[f32; 3]| {
                Lookup::direction_level(own.map(|part| 7.0 * part), level)
                    .interpolation(interpolation)
                    .layer(1)
            };
            let samples =
                settle(&mut streamer, id, &directions.iter().map(lookup).collect::<Vec<_>>());
            for (sample, &[x, y, z]) in samples.iter().zip(&directions) {
                let limit = 0.0015 * f32::exp2(level);
                assert!(
                    distance(sample.color, [x, y, z, level + cube]) < limit,
                    "{sample:?} toward {x} {y} {z}"
                );
            }
        }
        // Straight ahead, eight texels of level 0 span this angle.
        let spread = 8.0 * if cube > 0.0 { 2.0 / 300.0 } else { TAU / 1024.0 };
        let narrow =
            Lookup::direction_grad([0.0, 0.0, 2.0], [2.0 * spread, 0.0, 0.0], [0.0, spread, 0.0]);
        let samples =
            settle(&mut streamer, id, &[Lookup::direction_cone([0.0, 0.0, 2.0], spread), narrow]);
        assert!(
            (samples[0].color[3] - 3.0).abs() < 0.01 && (samples[1].color[3] - 2.0).abs() < 0.01,
            "{samples:?}"
        );
    }
}

pub fn noise_has_no_seam_at_any_edge_corner_or_pole<B: Rig>() {
    let (mut streamer, rng) = (B::streamer(32), &mut Rng::with_seed(11));
    let mut directions = Vec::new();
    for _ in 0..600 {
        let [a, b] = [(); 2].map(|()| if rng.bool() { 1.0 } else { -1.0 });
        let along = [2.0 * rng.f32() - 1.0, 1.0, 0.999][rng.usize(..3)];
        // On an edge of the cube, on the date line, or at a pole.
        let on_seam =
            [[a, b, along], [a, along, b], [along, a, b], [0.0, along, -1.0], [0.0, a, 0.0]]
                [rng.usize(..5)];
        // Two places that are a few thousandths of a texel from it.
        directions.extend([(); 2].map(|()| on_seam.map(|part| part + 2e-5 * (rng.f32() - 0.5))));
    }
    for desc in [
        TextureDesc::new(517, 260, Format::RGBA8),
        TextureDesc::new(161, 161, Format::RGBA8).layered(6),
    ] {
        let id = streamer.add(Coded::new(desc), Sampler::trilinear()).unwrap();
        for (interpolation, level) in [
            (Plain, 0.0),
            (Bicubic, 0.0),
            (Plain, 3.5),
            (Bicubic, 5.0),
            (Bicubic, 6.0),
            (Plain, 20.0),
            (Bicubic, 20.0),
        ] {
            let lookup = |&own| Lookup::direction_level(own, level).interpolation(interpolation);
            let samples =
                settle(&mut streamer, id, &directions.iter().map(lookup).collect::<Vec<_>>());
            for (pair, directions) in samples.chunks(2).zip(directions.chunks(2)) {
                assert!(
                    distance(pair[0].color, pair[1].color) < 0.01,
                    "{pair:?} toward {directions:?}: {interpolation:?} on {level} of {desc:?}"
                );
            }
            assert!(
                level > 9.0
                    || samples.iter().any(|own| distance(own.color, samples[0].color) > 0.1)
            );
        }
    }
}
