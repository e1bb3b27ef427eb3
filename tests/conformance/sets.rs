//! UDIM sets.

use std::sync::Arc;

use miptail::{Hints, Lookup, Sampler, TileSource};

use crate::rig::{Rig, distance, settle, square};

pub fn a_set_without_1001_with_holes_and_mixed_sizes_samples_as_one_texture<B: Rig>() {
    const MISSING: [f32; 4] = [1.0, 0.0, 1.0, 1.0];
    let members = [([1, 0], square(512, 1)), ([9, 0], square(64, 2)), ([3, 40], square(1024, 3))];
    let tiles = || members.map(|(place, source)| (place, Arc::new(source) as Arc<dyn TileSource>));
    let mut streamer = B::streamer(16);
    let set =
        streamer.add_udim(tiles(), Sampler::point().fallback(MISSING), Hints::empty()).unwrap();

    let holes = [
        [0.5, 0.5],
        [2.0, 0.0],
        [3.5, 39.99],
        [-0.1, 0.5],
        [1.5, -0.1],
        [f32::NAN, 0.5],
        [1e30, 1e30],
    ];
    let samples = streamer.sample(set, &holes.map(|uv| Lookup::level(uv, 0.0))).unwrap();
    assert!(samples.iter().all(|sample| sample.exact && sample.color == MISSING), "{samples:?}");
    streamer.wait(crate::rig::FOREVER).unwrap();
    assert_eq!(streamer.stats().tiles.misses, 0);

    for ([u, v], source) in members {
        let side = source.desc.extent().width as f32;
        // Near the top of the picture, which is where v is greatest.
        let uv = [u as f32 + 40.5 / side, v as f32 + 1.0 - 10.5 / side];
        let samples = settle(
            &mut streamer,
            set,
            &[Lookup::level(uv, 0.0), Lookup::grad(uv, [4.0 / side, 0.0], [0.0, 4.0 / side])],
        );
        assert!(distance(samples[0].color, source.color(0, [40, 10, 0])) < 1e-6);
        assert!(distance(samples[1].color, source.color(2, [10, 2, 0])) < 1e-6);
    }

    streamer.set_sampler(set, Sampler::bilinear().fallback([0.25; 4])).unwrap();
    let samples =
        settle(&mut streamer, set, &[[0.5, 0.5], [9.0, 0.0]].map(|uv| Lookup::level(uv, 0.0)));
    assert!(
        samples[0].color == [0.25; 4]
            && distance(samples[1].color, members[1].1.color(0, [0, 63, 0])) < 1e-4
    );

    let twice = tiles().into_iter().chain(tiles());
    assert!(
        streamer
            .add_udim(twice, Sampler::point(), Hints::empty())
            .unwrap_err()
            .to_string()
            .contains("two members at 1,0")
    );
    let first = streamer.members(set).unwrap()[0].1;
    streamer.remove(set).unwrap();
    assert!(streamer.desc(first).is_err() && streamer.stats().tiles.resident_bytes() == 0);
    assert!(!streamer.sample(set, &[Lookup::level([1.5, 0.5], 0.0)]).unwrap()[0].exact);
}
