//! The texture cache, whose lookups wait for their tiles.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fastrand::Rng;
use miptail::{
    Address, Block, CacheOptions, Channels, Cpu, Encoding, Error, Filter, Format, InMemory,
    Interpolation, Lookup, Procedural, Sampler, SourceInfo, TextureCache, TextureDesc, TileSource,
};

use crate::reference::{self, Coded, Settings};
use crate::rig::{Hooked, Rig, distance, gated, hooked, settle, square};
use crate::sampling::{FILTERS, MODES, near_an_edge, with_gradients};

fn cache(budget_mib: u64) -> TextureCache {
    TextureCache::new(CacheOptions::new().budget(budget_mib << 20)).unwrap()
}

#[test]
fn every_shape_and_filter_equals_the_textbook_and_the_cpu_backend() {
    let (cache, mut streamer, rng) = (cache(2), Cpu::streamer(64), &mut Rng::with_seed(13));
    let descs = [
        TextureDesc::new(1025, 641, Format::RGBA8_SRGB),
        TextureDesc::new(3, 700, Format::new(Channels::Grey, Encoding::Unorm8)),
        TextureDesc::new(130, 130, Format::new(Channels::Rgba, Encoding::F16)).layered(6),
        TextureDesc::new(300, 200, Format::compressed(Block::Bc7)),
        TextureDesc::new(70, 45, Format::new(Channels::Rg, Encoding::F32)).volume(50),
    ];
    for round in 0..30 {
        let (source, is_volume) = (Coded::new(descs[round % 5]), round % 5 == 4);
        let mut settings = Settings::new(FILTERS[round % 3], MODES[round % 4]);
        settings.anisotropy =
            if settings.filter == Filter::Trilinear && !is_volume { 16 } else { 1 };
        let texture = cache.add(source, settings.sampler()).unwrap();
        let mut lookups = Vec::new();
        for index in 0..200 {
            let mut query = near_an_edge(&source.desc, rng.u32(..5) as f32, 2.0, rng);
            if index % 4 == 0 && settings.filter == Filter::Trilinear {
                query = with_gradients(&source.desc, query, settings.anisotropy, rng);
            }
            let (ours, expected) = (
                texture.sample(query.lookup()).unwrap(),
                reference::sample(&source, &settings, &query),
            );
            assert!(
                distance(ours, expected) < 1.0 / 255.0,
                "{ours:?}, not {expected:?}: {query:?}"
            );
            lookups.extend([
                query.lookup().interpolation(Interpolation::Bicubic),
                query.lookup().stochastic([(); 4].map(|()| rng.f32())),
                Lookup::direction_cone(query.position, 0.1 * rng.f32()),
            ]);
        }
        if is_volume {
            assert!(matches!(texture.sample(lookups[0]), Err(Error::Invalid(_))));
            continue;
        }
        let id = streamer.add(source, settings.sampler()).unwrap();
        for (expected, &lookup) in settle(&mut streamer, id, &lookups).iter().zip(&lookups) {
            assert!(distance(texture.sample(lookup).unwrap(), expected.color) < 1e-5, "{lookup:?}");
        }
    }
}

#[test]
fn many_threads_get_exact_texels_within_the_budget() {
    let (cache, sources) = (cache(2), [1, 2, 3].map(|seed| square(1024, seed)));
    let textures = sources.map(|source| cache.add(source, Sampler::point()).unwrap());
    let work = |seed| {
        let mut rng = Rng::with_seed(seed);
        for _ in 0..1000 {
            let (which, x, y) = (rng.usize(..3), rng.u32(..1024), rng.u32(..1024));
            let color =
                textures[which].sample(Lookup::level_at([x as i32, y as i32], [0.5; 2], 0.0));
            assert!(distance(color.unwrap(), sources[which].color(0, [x, y, 0])) < 1e-6);
        }
    };
    std::thread::scope(|scope| (0..6).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    let stats = cache.stats();
    assert!(stats.evictions > 1000 && stats.peak_bytes <= 2 << 20, "{stats:?}");
}

#[test]
fn a_stalled_tile_is_read_once_and_holds_up_no_other_texture() {
    let (cache, (stalled, gate)) = (cache(8), gated(square(1024, 0)));
    let stalled = cache.add(stalled, Sampler::point()).unwrap();
    let lookup = Lookup::level_at([5, 5], [0.5; 2], 0.0);
    std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| stalled.sample(lookup).unwrap()));
        while gate.reads.lock().is_empty() {
            std::thread::yield_now();
        }
        for seed in 1..100 {
            let color =
                cache.add(square(64, seed), Sampler::point()).unwrap().sample(lookup).unwrap();
            assert!(distance(color, square(64, seed).color(0, [5, 5, 0])) < 1e-6);
        }
        gate.open();
        for thread in threads {
            assert!(distance(thread.join().unwrap(), square(1024, 0).color(0, [5, 5, 0])) < 1e-6);
        }
    });
    assert_eq!(gate.reads.lock().len(), 1);
}

#[test]
fn a_bad_tile_fails_only_its_own_lookups_and_an_outage_passes() {
    let (cache, attempts) = (cache(8), Arc::new(AtomicU32::new(0)));
    let (counted, outage) = (attempts.clone(), AtomicU32::new(0));
    let source = hooked(square(1024, 0), move |_, region| match (region.x, region.y) {
        (0, 0) => Err(Error::other(format!("damage {}", counted.fetch_add(1, Relaxed)))),
        (_, 0) if outage.fetch_add(1, Relaxed) < 3 => Err(Error::transient("offline")),
        (0, _) => panic!("a fault in the source"),
        _ => Ok(()),
    });
    let texture = cache.add(source, Sampler::bilinear()).unwrap();
    let at = |u, v| texture.sample(Lookup::level([u, v], 0.0));
    assert!((0..9).all(|_| at(0.0, 0.0).unwrap_err().to_string().contains("damage 2")));
    assert!(
        at(0.0, 0.9).is_err() && at(0.9, 0.9).is_ok() && at(0.9, 0.0).unwrap_err().is_transient()
    );
    while at(0.9, 0.0).is_err() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert_eq!((attempts.load(Relaxed), cache.stats().failures), (3, 3));
    texture.invalidate();
    assert!(at(0.0, 0.0).unwrap_err().to_string().contains("damage 5"));
}

#[test]
fn an_invalidated_texture_shows_its_new_texels_through_every_sampler() {
    let shade = Arc::new(AtomicU32::new(0));
    let (own, desc) = (shade.clone(), TextureDesc::new(300, 200, Format::RGBA8));
    let source = Procedural::new(desc, move |_, _| [own.load(Relaxed) as f32; 4]);
    let texture = cache(8).add(source, Sampler::point()).unwrap();
    let other = texture.with_sampler(Sampler::bilinear()).unwrap();
    let red = || other.sample(Lookup::level([0.5; 2], 0.0)).unwrap()[0];
    assert_eq!(red(), 0.0);
    shade.store(1, Relaxed);
    assert_eq!(red(), 0.0);
    texture.invalidate();
    assert_eq!(red(), 1.0);
}

#[test]
fn untiled_pictures_that_are_sampled_in_turn_are_decoded_at_most_twice() {
    let (cache, decodes, source) = (cache(8), Arc::new(AtomicU32::new(0)), square(512, 0));
    let add = |_| {
        let counted = decodes.clone();
        let hook = move |_, _| {
            counted.fetch_add(1, Relaxed);
            Ok(())
        };
        let info = SourceInfo::new(source.desc).tiled(source.desc.extent());
        cache.add(Hooked { info, ..hooked(source, hook) }, Sampler::point()).unwrap()
    };
    let textures: Vec<_> = (0..24).map(add).collect();
    for x in (0..512).step_by(64) {
        for texture in &textures {
            let color = texture.sample(Lookup::level_at([x as i32, 9], [0.5; 2], 0.0)).unwrap();
            assert!(distance(color, source.color(0, [x, 9, 0])) < 1e-6);
        }
    }
    assert!((25..=2 * 24).contains(&decodes.load(Relaxed)), "{decodes:?}");
}

#[test]
fn sets_samplers_and_made_levels_work_as_in_a_streamer() {
    assert!(TextureCache::new(CacheOptions::new().budget(1000)).is_err());
    let (cache, source) = (cache(8), square(256, 0));
    let members = [([2, 1], Arc::new(source) as Arc<dyn TileSource>)];
    let set = cache.add_udim(members, Sampler::point().fallback([0.25; 4])).unwrap();
    let lookup = Lookup::level([2.0 + 3.5 / 256.0, 1.0 + 9.5 / 256.0], 0.0);
    assert!(distance(set.sample(lookup).unwrap(), source.color(0, [3, 246, 0])) < 1e-6);
    let flipped = set.with_sampler(Sampler::point().v_down()).unwrap();
    assert!(distance(flipped.sample(lookup).unwrap(), source.color(0, [3, 9, 0])) < 1e-6);
    assert_eq!(set.sample(Lookup::level([0.5; 2], 0.0)).unwrap(), [0.25; 4]);

    let stripes: Vec<u8> = (0..1 << 20).map(|index| index as u8 % 2 * 200).collect();
    let desc = TextureDesc::new(1024, 1024, Format::new(Channels::Grey, Encoding::Unorm8));
    let texture = cache
        .add(InMemory::new(desc, stripes).unwrap(), Sampler::trilinear().address(Address::Wrap))
        .unwrap();
    for level in [1.0, 4.5, 10.0] {
        assert!(
            (255.0 * texture.sample(Lookup::level([0.3, 1.7], level)).unwrap()[0] - 100.0).abs()
                < 0.01
        );
    }
}
