//! What each hint changes, beside the same work without it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use miptail::{
    BakeOptions, Config, Error, Extent, Format, Hints, Lookup, Region, Sampler, SourceInfo,
    Streamer, TextureDesc, TextureId, TileSource, Waited,
};

use crate::reference::Coded;
use crate::rig::{
    FOREVER, Hooked, Rig, check, config, distance, gated, hooked, settle, square, tiles,
};

const NONE: Hints = Hints::empty();

type Of<B> = Streamer<<B as Rig>::Backend>;

fn hinted<B: Rig>(budget_mib: u64, hints: Hints) -> Of<B> {
    Streamer::new(B::backend(), config(budget_mib).hints(hints)).unwrap()
}

fn add<B: Rig>(streamer: &mut Of<B>, source: impl TileSource + 'static, hints: Hints) -> TextureId {
    streamer.add_with(source, Sampler::point(), hints).unwrap()
}

/// Whether one frame has all that it asks for. It then waits.
fn draw<B: Rig>(streamer: &mut Of<B>, id: TextureId, lookups: &[Lookup]) -> bool {
    let samples = streamer.sample(id, lookups).unwrap();
    assert_ne!(streamer.wait(FOREVER).unwrap(), Waited::TimedOut);
    samples.iter().all(|sample| sample.exact)
}

fn resident_on<B: Rig>(streamer: &Of<B>, id: TextureId, level: u32) -> Vec<Region> {
    let all = streamer.resident(id).unwrap().into_iter();
    all.filter(|tile| tile.0 == level).map(|tile| tile.1).collect()
}

/// Every level stored, in tiles of 256.
fn stored(source: Coded) -> impl TileSource {
    let info = SourceInfo::mipmapped(source.desc).tiled(Extent::new(256, 256));
    Hooked { info, ..hooked(source, |_, _| Ok(())) }
}

pub fn contradictory_and_misplaced_hints_are_refused_by_name<B: Rig>() {
    let mut streamer = B::streamer(16);
    for (a, b) in [
        (Hints::SEQUENTIAL, Hints::RANDOM),
        (Hints::SINGLE_USE, Hints::REUSABLE),
        (Hints::SMALL, Hints::LARGE),
        (Hints::LOW_LATENCY, Hints::HIGH_BANDWIDTH),
        (Hints::DEVICE_ONLY, Hints::HOST_ONLY),
        (Hints::SINGLE_THREADED, Hints::CONCURRENT),
        (Hints::MAPPED_STAGING, Hints::PINNED_STAGING),
        (Hints::POOLED_ALLOCATION, Hints::DIRECT_ALLOCATION),
    ] {
        let whole = Streamer::new(B::backend(), config(16).hints(a | b)).unwrap_err();
        for error in [whole, streamer.add_with(square(64, 0), Sampler::point(), a | b).unwrap_err()]
        {
            assert_eq!(error.to_string(), format!("the hint {a} contradicts {b}"));
        }
    }
    let misplaced = streamer.add_with(square(64, 0), Sampler::point(), Hints::LOW_MEMORY);
    assert!(misplaced.unwrap_err().to_string().starts_with("LOW_MEMORY is for a whole streamer"));
    assert!(Hints::from_bits_retain(1 << 31).validate().is_err());
}

pub fn sequential_reads_ahead_of_travel_and_nowhere_else<B: Rig>() {
    for (own, is_ahead) in [(NONE, true), (Hints::RANDOM, false)] {
        let mut streamer = hinted::<B>(64, Hints::SEQUENTIAL);
        let id = add::<B>(&mut streamer, square(4096, 0), own);
        for x in (8..20).rev() {
            let is_exact = draw::<B>(&mut streamer, id, &tiles(4096, Region::new(x, 10, 4, 3)));
            assert_eq!(is_exact, is_ahead && x < 18, "column {x}");
        }
        assert_eq!(resident_on::<B>(&streamer, id, 0).len(), 3 * if is_ahead { 17 } else { 15 });

        let film = Coded::new(TextureDesc::new(512, 512, Format::RGBA8).layered(10));
        let id = add::<B>(&mut streamer, film, own);
        for layer in 0..10 {
            let lookups = [0.0, 8.0].map(|level| Lookup::level([0.1; 2], level).layer(layer));
            let is_exact = draw::<B>(&mut streamer, id, &lookups);
            assert_eq!(is_exact, is_ahead && layer > 1, "layer {layer}");
        }
    }
}

pub fn reading_ahead_takes_no_page_that_is_in_use<B: Rig>() {
    // One block: the tail, and 30 tiles.
    let mut streamer = hinted::<B>(3, Hints::SEQUENTIAL);
    let id = add::<B>(&mut streamer, square(4096, 0), NONE);
    for x in 0..12 {
        let view = tiles(4096, Region::new(x, 0, 10, 3));
        settle(&mut streamer, id, &view);
        assert!((0..4).all(|_| draw::<B>(&mut streamer, id, &view)));
    }
}

pub fn random_and_host_only_load_no_ancestors_for_a_lasting_miss<B: Rig>() {
    for (hints, ancestors) in [(NONE, 1), (Hints::RANDOM, 0), (Hints::HOST_ONLY, 0)] {
        let mut streamer = B::streamer(16);
        let withheld =
            hooked(square(4096, 0), |level, _| (level > 0).then_some(()).ok_or(Error::other("no")));
        let id = add::<B>(&mut streamer, withheld, hints);
        assert!((0..6).all(|_| !draw::<B>(
            &mut streamer,
            id,
            &tiles(4096, Region::new(9, 9, 1, 1))
        )));
        assert_eq!(resident_on::<B>(&streamer, id, 2).len(), ancestors, "{hints}");
    }
}

pub fn single_use_goes_first_reusable_last_and_large_only_for_its_own_kind<B: Rig>() {
    // Three textures take 40 of 128 pages each, oldest first. Which gives way to a fourth?
    for (hints, loser) in [
        ([NONE; 4], 0),
        ([NONE, NONE, Hints::SINGLE_USE, NONE], 2),
        ([Hints::REUSABLE, NONE, NONE, NONE], 1),
        ([NONE, Hints::LARGE, NONE, Hints::LARGE], 1),
        ([NONE, Hints::LARGE, NONE, NONE], 0),
    ] {
        let mut streamer = B::streamer(9);
        let ids = hints.map(|hints| add::<B>(&mut streamer, square(1024, 0), hints));
        for (id, rows) in ids.into_iter().zip([5, 5, 5, 3]) {
            check(&mut streamer, id, square(1024, 0), Region::new(0, 0, 8, rows));
            streamer.wait(FOREVER).unwrap();
        }
        let has_lost = ids.map(|id| streamer.texture_stats(id).unwrap().tiles.evictions > 0);
        assert_eq!(has_lost, std::array::from_fn(|i| i == loser), "{hints:?}");
    }
}

pub fn eviction_hints_hold_for_a_viewer_that_never_waits<B: Rig>() {
    for (idle_hints, busy_hints) in
        [(Hints::REUSABLE, NONE), (NONE, Hints::SINGLE_USE), (NONE, Hints::LARGE)]
    {
        let mut streamer = B::streamer(17);
        let [idle, busy] =
            [idle_hints, busy_hints].map(|hints| add::<B>(&mut streamer, square(4096, 0), hints));
        check(&mut streamer, idle, square(4096, 0), Region::new(0, 0, 10, 10));
        // Long idle, and then 24 new tiles whenever the last have arrived.
        (0..40).for_each(|_| drop(streamer.sample(busy, &[]).unwrap()));
        for row in 0..20 {
            let (view, loads) =
                (tiles(4096, Region::new(0, row, 24, 1)), streamer.stats().tiles.loads);
            streamer.sample(busy, &view).unwrap();
            while streamer.stats().tiles.loads < loads + 24 {
                std::thread::yield_now();
            }
        }
        assert_eq!(resident_on::<B>(&streamer, idle, 0).len(), 100, "{idle_hints} {busy_hints}");
    }
}

pub fn hints_decide_what_the_host_cache_keeps<B: Rig>() {
    let is_kept = |hints, is_tiled, width| {
        let (mut streamer, source) = (B::streamer(16), square(1024, 0));
        let id = match is_tiled {
            true => add::<B>(&mut streamer, stored(source), hints),
            false => add::<B>(&mut streamer, source, hints),
        };
        streamer.request(id, 0, Region::new(0, 0, width, width)).unwrap();
        streamer.wait(FOREVER).unwrap();
        check(&mut streamer, id, source, Region::new(0, 0, width / 128, width / 128));
        streamer.stats().host_cache_bytes >= 256 << 10
    };
    // A load uses up a whole stored tile, or a quarter of one.
    assert!(!is_kept(NONE, true, 256) && is_kept(Hints::REUSABLE, true, 256));
    assert!(!is_kept(NONE, false, 256) && is_kept(Hints::HOST_ONLY, false, 256));
    assert!(is_kept(NONE, true, 128));
    for hints in [Hints::SINGLE_USE, Hints::WRITE_HEAVY, Hints::DEVICE_ONLY] {
        assert!(!is_kept(hints, true, 128), "{hints}");
    }
}

pub fn large_does_not_flush_the_host_cache<B: Rig>() {
    for (hints, rereads) in [(NONE, 16), (Hints::LARGE, 0)] {
        let mut streamer = Streamer::new(B::backend(), config(32).host_cache(16 << 20)).unwrap();
        let reads = Arc::new(AtomicU32::new(0));
        let count = reads.clone();
        let small =
            hooked(stored(square(1024, 0)), move |_, _| Ok(_ = count.fetch_add(1, Relaxed)));
        let ids = [
            add::<B>(&mut streamer, small, NONE),
            add::<B>(&mut streamer, stored(square(4096, 0)), hints),
        ];
        // One corner of each stored tile, so that the rest is kept.
        let mut corners = |id, side: u32, offset| {
            let corner =
                |[x, y, _]: [u32; 3]| tiles(side, Region::new(2 * x + offset, 2 * y, 1, 1));
            let lookups: Vec<_> =
                Region::new(0, 0, side / 256, side / 256).positions().flat_map(corner).collect();
            settle(&mut streamer, id, &lookups);
        };
        corners(ids[0], 1024, 0);
        corners(ids[1], 4096, 0);
        let before = reads.load(Relaxed);
        corners(ids[0], 1024, 1);
        assert_eq!(reads.load(Relaxed) - before, rereads);
    }
}

pub fn write_heavy_reloads_without_a_frame_that_misses<B: Rig>() {
    for hints in [NONE, Hints::WRITE_HEAVY] {
        let (mut streamer, view) = (B::streamer(16), tiles(1024, Region::new(0, 0, 4, 4)));
        let id = add::<B>(&mut streamer, square(1024, 0), hints);
        for _ in 0..5 {
            settle(&mut streamer, id, &view);
            let loads = streamer.stats().tiles.loads;
            streamer.invalidate(id, Region::new(130, 130, 10, 10)).unwrap();
            streamer.wait(FOREVER).unwrap();
            assert_eq!(draw::<B>(&mut streamer, id, &view), hints != NONE);
            assert_eq!(streamer.stats().tiles.loads - loads, 2, "the tile and the tail");
        }
    }
}

pub fn small_is_loaded_whole_and_stays_or_is_refused<B: Rig>() {
    let mut streamer = B::streamer(9);
    let id = add::<B>(&mut streamer, square(512, 0), Hints::SMALL);
    assert!(matches!(
        streamer.add_with(square(2048, 0), Sampler::point(), Hints::SMALL),
        Err(Error::Budget { .. })
    ));
    assert!(matches!(streamer.replace(id, square(2048, 1)), Err(Error::Budget { .. })));
    let other = add::<B>(&mut streamer, square(4096, 0), NONE);
    (0..8).for_each(|row| check(&mut streamer, other, square(4096, 0), Region::new(0, row, 32, 1)));
    let mut lookups = tiles(512, Region::new(0, 0, 4, 4));
    lookups.extend((1..10).map(|level| Lookup::level([0.9; 2], level as f32)));
    assert!(draw::<B>(&mut streamer, id, &lookups));
    check(&mut streamer, id, square(512, 0), Region::new(0, 0, 4, 4));
}

pub fn low_latency_jumps_the_queue_and_high_bandwidth_fills_its_batches<B: Rig>() {
    for (hints, width) in [(NONE, 512), (Hints::LOW_LATENCY, 128), (Hints::HIGH_BANDWIDTH, 1536)] {
        let (mut streamer, (source, gate)) = (B::streamer(16), gated(square(4096, 0)));
        gate.open();
        let id = add::<B>(&mut streamer, source, hints);
        check(&mut streamer, id, square(4096, 0), Region::new(0, 9, 1, 1));
        check(&mut streamer, id, square(4096, 0), Region::new(0, 0, 12, 1));
        assert_eq!(gate.reads.lock().iter().map(|read| read.1.width).max(), Some(width), "{hints}");
    }
    for hints in [NONE, Hints::LOW_LATENCY] {
        // The one worker has many textures' requests before it when a frame misses a tile of another.
        let mut streamer = Streamer::new(B::backend(), config(64).workers(1)).unwrap();
        let (slow, gate) = gated(square(4096, 0));
        let held = gate.clone();
        let quick = hooked(square(4096, 0), move |level, region| {
            held.reads.lock().push((100 + level, region));
            Ok(())
        });
        let (slow, quick) = (Arc::new(slow), add::<B>(&mut streamer, quick, hints));
        check(&mut streamer, quick, square(4096, 0), Region::new(0, 0, 1, 1));
        let others: Vec<_> = (0..16).map(|_| add::<B>(&mut streamer, slow.clone(), NONE)).collect();
        for other in others {
            streamer.request(other, 0, Region::new(0, 0, 2048, 256)).unwrap();
        }
        while gate.reads.lock().iter().all(|read| read.0 >= 100) {
            std::thread::yield_now();
        }
        streamer.sample(quick, &tiles(4096, Region::new(9, 9, 1, 1))).unwrap();
        while streamer.texture_stats(quick).unwrap().tiles.misses < 2 {
            streamer.wait(Duration::from_millis(1)).unwrap();
        }
        gate.open();
        streamer.wait(FOREVER).unwrap();
        let reads = gate.reads.lock();
        let after = reads.iter().rev().take_while(|read| read.0 != 100).count();
        assert_eq!(after > 8, hints != NONE, "{reads:?}");
    }
}

pub fn single_threaded_reads_one_at_a_time_and_holds_up_no_other_source<B: Rig>() {
    let mut streamer = hinted::<B>(64, Hints::SINGLE_THREADED);
    let (source, gate) = gated(square(2048, 0));
    let single = add::<B>(&mut streamer, source, NONE);
    streamer.request(single, 0, Region::new(0, 0, 2048, 2048)).unwrap();
    // These two reads end only if they run at once.
    let both = Barrier::new(2);
    let meeting =
        hooked(square(1024, 0), move |level, _| Ok(_ = (level == 0).then(|| both.wait())));
    let concurrent = add::<B>(&mut streamer, meeting, Hints::CONCURRENT | Hints::LOW_LATENCY);
    streamer.read(concurrent, 0, Region::new(0, 0, 256, 1)).unwrap();
    assert!(gate.reads.lock().len() <= 1);
    gate.open();
    check(&mut streamer, single, square(2048, 0), Region::new(0, 0, 16, 16));
}

pub fn pooled_allocation_takes_all_at_once_and_direct_gives_it_back<B: Rig>() {
    for (hints, expected) in
        [(NONE, [0, 8]), (Hints::POOLED_ALLOCATION, [16, 16]), (Hints::DIRECT_ALLOCATION, [0, 0])]
    {
        if (B::NAME, hints) == ("wgpu", Hints::POOLED_ALLOCATION) {
            let refusal = Streamer::new(B::backend(), config(17).hints(hints)).unwrap_err();
            assert!(refusal.to_string().contains(&hints.to_string()));
            continue;
        }
        let mut streamer = hinted::<B>(17, hints);
        let before = streamer.stats().device_bytes >> 20;
        for _ in 0..2 {
            let id = add::<B>(&mut streamer, square(1280, 0), NONE);
            check(&mut streamer, id, square(1280, 0), Region::new(0, 0, 10, 10));
            streamer.remove(id).unwrap();
            while streamer.stats().device_bytes >> 20 > expected[1] {
                streamer.wait(FOREVER).unwrap();
            }
        }
        let after = streamer.stats().device_bytes >> 20;
        assert!(before == expected[0] && after >= expected[1], "{hints}: {before}, then {after}");
    }
}

pub fn low_memory_lets_go_of_idle_tiles_and_keeps_a_small_cache<B: Rig>() {
    for hints in [NONE, Hints::LOW_MEMORY] {
        let mut streamer =
            Streamer::new(B::backend(), Config::default().device_budget(33 << 20).hints(hints))
                .unwrap();
        let id = add::<B>(&mut streamer, square(4096, 0), Hints::HOST_ONLY);
        check(&mut streamer, id, square(4096, 0), Region::new(0, 0, 20, 20));
        assert!((0..80).all(|_| draw::<B>(
            &mut streamer,
            id,
            &tiles(4096, Region::new(0, 0, 1, 1))
        )));
        let stats = streamer.stats();
        let are_small = [stats.device_bytes < 10 << 20, stats.host_cache_bytes <= 16 << 20];
        assert_eq!(are_small, [hints != NONE; 2], "{stats:?}");
    }
}

pub fn uncached_reads_pass_the_systems_cache<B: Rig>() {
    // Not the usual temporary folder, which may be in memory.
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let (tiff, png, source) =
        (folder.path().join("a.tif"), folder.path().join("a.png"), square(640, 0));
    miptail::bake(source, &tiff, BakeOptions::new()).unwrap();
    let mut texels = vec![0; 640 * 640 * 4];
    source.read(0, source.desc.extent().into(), &mut texels).unwrap();
    image::save_buffer(&png, &texels, 640, 640, image::ColorType::Rgba8).unwrap();
    for (path, hints) in
        [&tiff, &png].into_iter().flat_map(|path| [(path, NONE), (path, Hints::UNCACHED_READS)])
    {
        let mut streamer = B::streamer(16);
        let id =
            streamer.add_with(miptail::open(path).unwrap(), Sampler::point().raw(), hints).unwrap();
        let region = Region::new(200, 500, 440, 140);
        let colors = streamer.read(id, 0, region).unwrap();
        assert!(
            region
                .positions()
                .zip(colors)
                .all(|(texel, color)| distance(color, source.color(0, texel)) < 1e-6)
        );
        #[cfg(target_os = "linux")]
        {
            let mut open = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
            let ours =
                open.find(|entry| entry.path().read_link().is_ok_and(|target| target == *path));
            let info = std::fs::read_to_string(
                std::path::Path::new("/proc/self/fdinfo").join(ours.unwrap().file_name()),
            )
            .unwrap();
            let flags = info.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
            assert_eq!(
                i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_DIRECT != 0,
                hints != NONE
            );
        }
    }
}

pub fn each_kind_of_staging_gives_the_same_texels_or_is_refused_by_name<B: Rig>() {
    let combined = Hints::WRITE_COMBINED_STAGING;
    for hints in
        [Hints::PINNED_STAGING, combined, Hints::MAPPED_STAGING, combined | Hints::PINNED_STAGING]
    {
        let can = B::NAME == "atlas" || B::NAME == "sparse" && hints != Hints::MAPPED_STAGING;
        match Streamer::new(B::backend(), config(16).hints(hints)) {
            Ok(mut streamer) if can => {
                let id = add::<B>(&mut streamer, square(1001, 0), NONE);
                check(&mut streamer, id, square(1001, 0), Region::new(0, 0, 8, 8));
                let mapped =
                    streamer.add_with(square(1001, 1), Sampler::point(), Hints::MAPPED_STAGING);
                assert_eq!(mapped.is_ok(), B::NAME == "atlas");
                mapped.into_iter().for_each(|id| {
                    check(&mut streamer, id, square(1001, 1), Region::new(0, 0, 8, 8))
                });
            }
            Err(Error::Unsupported(text)) if !can => assert!(text.contains(&hints.to_string())),
            other => panic!("{hints}: {other:?}"),
        }
    }
}
