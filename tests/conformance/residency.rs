//! Budgets, eviction, change and failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use miptail::{
    BakeOptions, Error, Extent, Format, Lookup, Procedural, Region, Result, Sampler, SourceInfo,
    Streamer, TextureDesc, TileSource, Waited,
};

use crate::reference::Coded;
use crate::rig::{
    FOREVER, Gate, Hooked, Rig, check, config, distance, gated, hooked, settle, square, tiles,
};

pub fn a_removed_or_replaced_texture_shows_no_stale_texel<B: Rig>() {
    let (mut streamer, view) = (B::streamer(16), Region::new(0, 0, 4, 4));
    let sampler = Sampler::point().fallback([0.25; 4]);
    let id = streamer.add(square(1024, 0), sampler).unwrap();
    for seed in 1..20 {
        // Loads of the old source are still in flight.
        streamer.sample(id, &tiles(1024, Region::new(0, 0, 8, 8))).unwrap();
        let source = square(512 << (seed % 2), seed);
        streamer.replace(id, source).unwrap();
        assert!(
            streamer
                .sample(id, &tiles(512, view))
                .unwrap()
                .iter()
                .all(|sample| sample.color == [0.25; 4])
        );
        check(&mut streamer, id, source, view);
    }
    streamer.remove(id).unwrap();
    let successor = streamer.add(square(512, 99), sampler).unwrap();
    check(&mut streamer, successor, square(512, 99), view);
    assert!(
        streamer
            .sample(id, &tiles(512, view))
            .unwrap()
            .iter()
            .all(|sample| sample.color == [0.0; 4] && !sample.exact)
    );
    assert!(matches!(streamer.remove(id), Err(Error::UnknownTexture(_))));
    streamer.remove(successor).unwrap();
    assert_eq!(streamer.stats().tiles.resident_bytes(), 0);
}

pub fn invalidation_reloads_only_what_it_reaches<B: Rig>() {
    let (mut streamer, value) = (B::streamer(32), Arc::new(AtomicU32::new(0)));
    let (desc, patch, shade) =
        (TextureDesc::new(1024, 1024, Format::RGBA8), Region::new(256, 128, 64, 64), value.clone());
    let paint = move |_, [x, y, _]: [u32; 3]| {
        [if (x / 64, y / 64) == (4, 2) { shade.load(Relaxed) as f32 } else { 0.0 }, 0.0, 0.0, 1.0]
    };
    // Tiled and without levels, so that the host cache and made levels must be refreshed too.
    let source = Hooked {
        info: SourceInfo::new(desc).tiled(Extent::new(256, 256)),
        ..hooked(Procedural::new(desc, paint), |_, _| Ok(()))
    };
    let id = streamer.add(source, Sampler::point()).unwrap();
    let mut lookups = tiles(1024, Region::new(0, 0, 8, 8));
    lookups.extend([0.0, 2.0, 6.0].map(|level| Lookup::level([0.27, 0.14], level)));
    settle(&mut streamer, id, &lookups);
    let loads = streamer.stats().tiles.loads;

    value.store(1, Relaxed);
    streamer.invalidate(id, patch).unwrap();
    let next = streamer.sample(id, &lookups).unwrap();
    assert!(
        next[64..].iter().all(|sample| sample.color[0] != 0.0),
        "stale texels: {:?}",
        &next[64..]
    );
    assert!(settle(&mut streamer, id, &lookups)[64..].iter().all(|sample| sample.color[0] == 1.0));
    assert_eq!(streamer.stats().tiles.loads - loads, 3);
}

pub fn streamers_can_be_dropped_while_loading<B: Rig>() {
    let source = Arc::new(square(8192, 0));
    for _ in 0..10 {
        let mut streamer = B::streamer(64);
        let id = streamer.add(source.clone(), Sampler::point()).unwrap();
        while streamer.stats().tiles.loads == 0 {
            streamer.sample(id, &tiles(8192, Region::new(0, 0, 64, 12))).unwrap();
        }
        drop(streamer);
        assert_eq!(Arc::strong_count(&source), 1, "something outlived the streamer");
    }
}

pub fn four_times_the_budget_blurs_steadily_and_recovers<B: Rig>() {
    let (mut streamer, source) = (B::streamer(9), square(4096, 0));
    let id = streamer.add(source, Sampler::point()).unwrap();
    let lookups = tiles(4096, Region::new(0, 0, 32, 16));
    let mut draw = |frames| {
        for _ in 0..frames {
            streamer.sample(id, &lookups).unwrap();
            assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::OverBudget);
        }
        (
            streamer.sample(id, &lookups).unwrap(),
            streamer.wait(FOREVER).map(|_| streamer.stats()).unwrap(),
        )
    };
    let ((picture, early), (later_picture, late)) = (draw(20), draw(30));
    assert!(
        picture == later_picture && early.tiles.loads == late.tiles.loads,
        "{early:?} then {late:?}"
    );
    assert!(
        late.over_budget && late.tiles.reloads < 128 && late.peak_device_bytes <= 9 << 20,
        "{late:?}"
    );
    for (sample, [x, y, _]) in picture.iter().zip(Region::new(0, 0, 32, 16).positions()) {
        let is_from = |level| {
            distance(
                sample.color,
                source.color(level, [(x * 128 + 64) >> level, (y * 128 + 64) >> level, 0]),
            ) < 1e-6
        };
        assert!((0..=2).any(is_from), "tile {x},{y} is more than two levels too coarse");
    }
    check(&mut streamer, id, source, Region::new(20, 20, 10, 10));
    streamer.sample(id, &[]).unwrap();
    streamer.wait(FOREVER).unwrap();
    assert!(!streamer.stats().over_budget);
}

pub fn a_camera_jump_drops_the_old_requests<B: Rig>() {
    let (mut streamer, (source, gate)) = (B::streamer(256), gated(square(8192, 0)));
    let id = streamer.add(source, Sampler::point()).unwrap();
    streamer.sample(id, &tiles(8192, Region::new(0, 0, 64, 16))).unwrap();
    while gate.reads.lock().len() < 3 {
        std::thread::yield_now();
    }
    let hits = streamer.stats().tiles.misses + 5 * 16;
    while streamer.stats().tiles.misses < hits + 16 {
        streamer.sample(id, &tiles(8192, Region::new(0, 60, 4, 4))).unwrap();
        streamer.wait(Duration::from_millis(5)).unwrap();
    }
    gate.open();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    let fine: Vec<_> =
        streamer.resident(id).unwrap().into_iter().filter(|(level, _)| *level == 0).collect();
    assert!(fine.len() == 16 && fine.iter().all(|(_, region)| region.y >= 60 * 128), "{fine:?}");
    assert!(
        gate.reads.lock()[3..].iter().all(|(level, region)| *level > 0 || region.y >= 60 * 128)
    );
}

/// A source of level 0 only, in tiles of one size, that counts its reads.
fn counted(source: Coded, tile: u32) -> (impl TileSource, Arc<AtomicU32>) {
    let reads = Arc::new(AtomicU32::new(0));
    let count = reads.clone();
    let hook = hooked(source, move |_, _| Ok(_ = count.fetch_add(1, Relaxed)));
    (Hooked { info: SourceInfo::new(source.desc).tiled(Extent::new(tile, tile)), ..hook }, reads)
}

pub fn a_huge_untiled_picture_is_decoded_once<B: Rig>() {
    let mut streamer = Streamer::new(B::backend(), config(9).host_cache(16 << 20)).unwrap();
    let (source, reads) = counted(square(2560, 7), 2560);
    let huge = streamer.add(source, Sampler::point()).unwrap();
    for round in 0..6 {
        check(&mut streamer, huge, square(2560, 7), Region::new(0, 3 * round, 20, 3));
        let tiled = streamer.add(counted(square(1280, round), 256).0, Sampler::point()).unwrap();
        check(&mut streamer, tiled, square(1280, round), Region::new(0, 0, 10, 10));
        assert!(streamer.stats().host_cache_bytes <= 16 << 20);
    }
    assert!(streamer.texture_stats(huge).unwrap().tiles.evictions > 200);
    assert_eq!(reads.load(Relaxed), 1);
}

pub fn untiled_pictures_that_crowd_the_cache_are_decoded_at_most_twice<B: Rig>() {
    let mut streamer = Streamer::new(B::backend(), config(64).host_cache(32 << 20)).unwrap();
    let add = |seed| {
        let (source, reads) = counted(square(1280, seed), 1280);
        (streamer.add(source, Sampler::point()).unwrap(), seed, reads)
    };
    let pictures: Vec<_> = (0..8).map(add).collect();
    for row in 0..6 {
        for (id, seed, reads) in &pictures {
            check(&mut streamer, *id, square(1280, *seed), Region::new(0, row, 2, 1));
            assert!(reads.load(Relaxed) <= 2);
        }
    }
}

pub fn a_damaged_untiled_picture_is_tried_three_times_until_invalidated<B: Rig>() {
    let (mut streamer, reads, source) =
        (B::streamer(16), Arc::new(AtomicU32::new(0)), square(1024, 0));
    let count = reads.clone();
    let hook = hooked(source, move |_, _| {
        if count.fetch_add(1, Relaxed) < 3 { Err(Error::other("damaged")) } else { Ok(()) }
    });
    let info = SourceInfo::new(source.desc).tiled(source.desc.extent());
    let id = streamer.add(Hooked { info, ..hook }, Sampler::point()).unwrap();
    for row in 0..4 {
        streamer.request(id, 0, Region::new(0, 128 * row, 1024, 128)).unwrap();
        assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
    }
    assert_eq!((reads.load(Relaxed), streamer.take_errors().len()), (3, 1));
    streamer.invalidate(id, source.desc.extent().into()).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    check(&mut streamer, id, source, Region::new(0, 0, 8, 8));
}

pub fn a_stored_tile_is_decoded_once_however_many_ask<B: Rig>() {
    let mut streamer = B::streamer(64);
    let (source, reads) = counted(square(1920, 0), 240);
    let id = streamer.add(source, Sampler::point()).unwrap();
    check(&mut streamer, id, square(1920, 0), Region::new(0, 0, 15, 15));
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert_eq!(reads.load(Relaxed), 64);
}

pub fn fine_tiles_do_not_wait_for_a_pass_over_the_source<B: Rig>() {
    let (mut streamer, gate, source) =
        (B::streamer(64), Arc::new(Gate::default()), square(4096, 0));
    let mut ids = Vec::new();
    // More passes than workers, each stuck at its first tile.
    for _ in 0..4 {
        let held = gate.clone();
        let hook = hooked(source, move |level, region| {
            if region.y < 2048 {
                held.pass(level, region).and(Err(Error::other("bad")))
            } else {
                Ok(())
            }
        });
        ids.push(
            streamer
                .add(Hooked { info: SourceInfo::new(source.desc), ..hook }, Sampler::point())
                .unwrap(),
        );
    }
    for _ in 0..2 {
        for &id in &ids {
            let color = streamer.read(id, 0, Region::new(5, 4000, 1, 1)).unwrap()[0];
            assert!(distance(color, source.color(0, [5, 4000, 0])) < 1e-6);
        }
        gate.open();
        assert_ne!(streamer.wait(FOREVER).unwrap(), Waited::TimedOut);
    }
}

pub fn ten_thousand_files_stay_within_every_budget<B: Rig>() {
    /// Counts the sources that would be holding a file.
    struct Watched(Arc<dyn TileSource>, AtomicI32, Arc<AtomicI32>);
    impl TileSource for Watched {
        fn info(&self) -> SourceInfo {
            self.0.info()
        }
        fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
            let newly = 1 - self.1.swap(1, Relaxed);
            assert!(self.2.fetch_add(newly, Relaxed) + newly <= 32, "too many files are open");
            self.0.read(level, region, out)
        }
        fn release(&self) {
            self.0.release();
            self.2.fetch_sub(self.1.swap(0, Relaxed), Relaxed);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let (path, source, open) =
        (folder.path().join("a.tif"), square(2, 0), Arc::new(AtomicI32::new(0)));
    miptail::bake(source, &path, BakeOptions::new().compression(miptail::Compression::None))
        .unwrap();
    let mut streamer =
        Streamer::new(B::backend(), config(16).host_cache(16 << 20).open_files(32)).unwrap();
    let mut add = |_| {
        streamer
            .add(Watched(miptail::open(&path).unwrap(), 0.into(), open.clone()), Sampler::point())
            .unwrap()
    };
    for ids in (0..10_000).map(&mut add).collect::<Vec<_>>().chunks(50) {
        ids.iter().for_each(|&id| streamer.request(id, 0, Region::new(0, 0, 1, 1)).unwrap());
        assert_eq!(
            streamer.wait(FOREVER).unwrap(),
            Waited::Resident,
            "{:?}",
            streamer.take_errors()
        );
        let sample = streamer.sample(ids[49], &[Lookup::level([0.1, 0.1], 0.0)]).unwrap()[0];
        assert!(sample.exact && distance(sample.color, source.color(0, [0; 3])) < 1e-6);
    }
    let stats = streamer.stats();
    assert!(stats.peak_device_bytes <= 16 << 20 && stats.host_cache_bytes <= 16 << 20, "{stats:?}");
    assert_eq!((stats.tiles.loads, stats.tiles.failures), (10_000, 0));
    if let Ok(descriptors) = std::fs::read_dir("/proc/self/fd") {
        let is_ours =
            |entry: &std::fs::DirEntry| entry.path().read_link().is_ok_and(|target| target == path);
        assert!(descriptors.flatten().filter(is_ours).count() <= 32);
    }
}

pub fn a_missing_file_gives_one_error_and_the_fallback_colour<B: Rig>() {
    let folder = tempfile::tempdir().unwrap();
    let (mut streamer, path) = (B::streamer(16), folder.path().join("gone.tif"));
    miptail::bake(square(512, 0), &path, BakeOptions::new()).unwrap();
    let id = streamer
        .add(miptail::open(&path).unwrap(), Sampler::trilinear().fallback([1.0, 0.0, 1.0, 1.0]))
        .unwrap();
    std::fs::remove_file(&path).unwrap();
    let lookups = tiles(512, Region::new(0, 0, 4, 4)).repeat(6250);
    for _ in 0..10 {
        assert!(
            streamer
                .sample(id, &lookups)
                .unwrap()
                .iter()
                .all(|s| s.color == [1.0, 0.0, 1.0, 1.0] && !s.exact)
        );
        assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
    }
    let errors = streamer.take_errors();
    assert!(errors.len() == 1 && errors[0].to_string().contains("gone.tif"), "{errors:?}");
}

pub fn a_read_that_fails_once_still_arrives<B: Rig>() {
    let (mut streamer, seen) = (B::streamer(16), parking_lot::Mutex::new(Vec::new()));
    let flaky = hooked(square(1024, 0), move |level, _| {
        let is_first = !seen.lock().contains(&level);
        seen.lock().push(level);
        if is_first && [0, 10].contains(&level) { Err(Error::other("not yet")) } else { Ok(()) }
    });
    let id = streamer.add(flaky, Sampler::point()).unwrap();
    check(&mut streamer, id, square(1024, 0), Region::new(0, 0, 8, 8));
    assert!(streamer.take_errors().is_empty());
}

pub fn a_bad_tile_costs_only_itself<B: Rig>() {
    let (mut streamer, attempts) = (B::streamer(16), Arc::new(AtomicU32::new(0)));
    let count = attempts.clone();
    let source = hooked(square(1024, 0), move |level, region| {
        if level == 0 && region.y == 128 && (region.x..region.x + region.width).contains(&256) {
            count.fetch_add(1, Relaxed);
            // As a panic would, without its message.
            std::panic::resume_unwind(Box::new(()));
        }
        Ok(())
    });
    let (id, lookups) =
        (streamer.add(source, Sampler::point()).unwrap(), tiles(1024, Region::new(0, 0, 8, 8)));
    for _ in 0..20 {
        streamer.sample(id, &lookups).unwrap();
        assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
    }
    let samples = streamer.sample(id, &lookups).unwrap();
    assert!((0..64).all(|i| samples[i].exact == (i != 10)));
    assert!((1..5).any(|level| distance(
        samples[10].color,
        square(1024, 0).color(level, [320 >> level, 192 >> level, 0])
    ) < 1e-6));
    assert_eq!((streamer.take_errors().len(), attempts.load(Relaxed)), (1, 3));
    assert!(matches!(streamer.read(id, 0, Region::new(250, 130, 10, 1)), Err(Error::Load { .. })));
    assert!(streamer.read(id, 0, Region::new(240, 130, 10, 1)).is_ok());
}

pub fn bad_arguments_are_errors_that_change_nothing<B: Rig>() {
    for bad in [
        config(1),
        config(16).workers(0),
        config(16).staging_budget(1),
        config(16).host_cache(0),
        config(16).open_files(1),
    ] {
        assert!(Streamer::new(B::backend(), bad).is_err());
    }
    let (mut streamer, source) = (B::streamer(16), square(512, 0));
    let id = streamer.add(source, Sampler::point()).unwrap();
    for side in [0, TextureDesc::MAX_SIDE + 1] {
        assert!(
            streamer.add(square(side, 0), Sampler::point()).is_err()
                && streamer.replace(id, square(side, 0)).is_err()
        );
    }
    assert!(streamer.set_sampler(id, Sampler::anisotropic(3)).is_err());
    assert!(
        streamer.set_device_budget(0).is_err() && streamer.set_device_budget(u64::MAX).is_err()
    );
    for (level, region) in [
        (0, Region::new(0, 0, 513, 1)),
        (0, Region::new(u32::MAX, 0, 2, 1)),
        (0, Region::new(0, 0, 0, 0)),
        (40, Region::new(0, 0, 1, 1)),
    ] {
        assert!(
            streamer.request(id, level, region).is_err()
                && streamer.pin(id, level, region).is_err()
        );
        assert!(streamer.read(id, level, region).is_err());
    }
    check(&mut streamer, id, source, Region::new(0, 0, 4, 4));
}

pub fn a_stand_in_is_made_around_a_damaged_tile_and_is_never_exact<B: Rig>() {
    for (side, bad) in [(4096, 3840), (512, 256)] {
        let (mut streamer, desc) = (B::streamer(16), TextureDesc::new(side, side, Format::RGBA8));
        let fail = move |_, region: Region| match [region.x, region.y] == [bad; 2] {
            true => Err(Error::other("bad checksum")),
            false => Ok(()),
        };
        let info = SourceInfo::new(desc).tiled(Extent::new(256, 256));
        let source =
            Hooked { info, ..hooked(miptail::Procedural::new(desc, |_, _| [1.0; 4]), fail) };
        let id = streamer.add(source, Sampler::trilinear().fallback([-1.0; 4])).unwrap();
        let level = (side / 32).ilog2();
        // In the tail, between two of its levels, in the hole, and on a finer level above the hole.
        let (inside, in_hole) = ([0.1; 2], [(bad as f32 + 128.0) / side as f32; 2]);
        let lookups = [(inside, 0.0), (inside, 0.5), (in_hole, 0.0), (in_hole, -(level as f32))]
            .map(|(uv, above)| Lookup::level(uv, level as f32 + above));
        streamer.sample(id, &lookups).unwrap();
        assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
        for (sample, value) in
            streamer.sample(id, &lookups).unwrap().iter().zip([1.0, 1.0, 0.0, 0.0])
        {
            assert!(!sample.exact && distance(sample.color, [value; 4]) < 1e-6, "{sample:?}");
        }
        assert!(streamer.take_errors()[0].to_string().contains("bad checksum"));
        let error = streamer.read(id, level, Region::new(0, 0, 32, 32)).unwrap_err();
        assert!(error.to_string().contains("bad checksum"), "{error}");
    }
}
