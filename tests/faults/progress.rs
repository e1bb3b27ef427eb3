//! What is asked for arrives, however slow, stalled or broken the other sources are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use miptail::{
    Config, Cpu, Error, Hints, Lookup, Region, Sampler, Streamer, TextureId, Viewport, Waited,
};

use crate::scripted::{Gate, Scripted, mipmapped, redraw_until, slow, unmipped};
use crate::{FOREVER, marked, streamer};

fn with(config: Config) -> Streamer<Cpu> {
    Streamer::new(Cpu::new(), config).unwrap()
}

/// Runs a frame that fetches from each of these tiles of level 0. Returns whether all were exact.
fn shows(streamer: &mut Streamer<Cpu>, id: TextureId, tiles: Region) -> bool {
    let frame = streamer.begin_frame().unwrap();
    let missed = tiles.positions().filter(|at| !frame.fetch(id, 0, at.map(|i| 128 * i)).exact);
    missed.count() == 0
}

#[test]
fn thumbnails_that_are_drawn_in_turn_all_load_and_each_is_read_once() {
    for (count, latency) in [(8, 50), (40, 15), (200, 2)] {
        let mut streamer = with(Config::default().workers(4));
        let reads = Arc::new(AtomicUsize::new(0));
        let add = |_| {
            let reads = reads.clone();
            let source = Scripted(mipmapped(1024, 128), move |level, _| {
                reads.fetch_add(usize::from(level >= 3), SeqCst);
                std::thread::sleep(Duration::from_millis(latency));
                Ok(())
            });
            streamer.add(source, Sampler::trilinear()).unwrap()
        };
        let ids: Vec<_> = (0..count).map(add).collect();
        let (view, mut pixels) = (Viewport::new(16, 16).at([0.0; 2], 8.0), [[0; 4]; 256]);
        redraw_until(|| {
            ids.iter().filter(|&&id| !streamer.draw(id, &view, &mut pixels).unwrap()).count() == 0
        });
        // Levels 3 to 10 have a tile each. A few loads may lapse before the rhythm is known.
        assert!(reads.load(SeqCst) <= 2 * 8 * count, "{reads:?} reads of {count} thumbnails");
    }
}

#[test]
fn wait_does_not_say_resident_while_an_earlier_view_is_still_loading() {
    let (mut streamer, gate) = (streamer(), Gate::default());
    let held = streamer.add(gate.source(mipmapped(512, 128)), Sampler::point()).unwrap();
    let ids: Vec<_> =
        (0..8).map(|i| streamer.add(marked(i, 256), Sampler::point()).unwrap()).collect();
    for &id in [held].iter().chain(&ids) {
        shows(&mut streamer, id, Region::new(0, 0, 1, 1));
    }
    assert_eq!(streamer.wait(Duration::from_millis(300)).unwrap(), Waited::TimedOut);
    gate.open();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(shows(&mut streamer, held, Region::new(0, 0, 1, 1)));
}

#[test]
fn a_picture_heals_by_itself_after_an_outage_and_the_host_is_woken() {
    let (mut streamer, is_down) = (streamer(), Arc::new(AtomicBool::new(true)));
    let own = is_down.clone();
    let source = Scripted(mipmapped(4096, 256), move |_, _| match own.load(SeqCst) {
        true => Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into()),
        false => Ok(()),
    });
    let (id, view) = (streamer.add(source, Sampler::point()).unwrap(), Region::new(0, 0, 6, 6));
    assert!(!shows(&mut streamer, id, view));
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
    let errors = streamer.take_errors();
    assert!(errors.len() == 1 && errors[0].is_transient(), "{errors:?}");

    let (wake, woken) = std::sync::mpsc::channel();
    streamer.set_waker(move || wake.send(()).unwrap_or_default());
    is_down.store(false, SeqCst);
    while !shows(&mut streamer, id, view) {
        woken.recv_timeout(FOREVER).unwrap();
    }
}

#[test]
fn stalled_sources_hold_up_no_other_however_many_they_are() {
    for (stalled, tile) in [(1, 1024), (1, 128), (30, 128), (200, 128)] {
        let (mut streamer, gate) = (streamer(), Gate::default());
        let mut add = |_| streamer.add(gate.source(mipmapped(4096, tile)), Sampler::point());
        let ids: Vec<_> = (0..stalled).map(|i| add(i).unwrap()).collect();
        let healthy = streamer.add(marked(1, 1024), Sampler::point()).unwrap();
        redraw_until(|| {
            let frame = streamer.begin_frame().unwrap();
            for (&id, tile) in ids.iter().cycle().zip(0..256) {
                frame.fetch(id, 0, [tile % 16 * 128, tile / 16 * 128, 0]);
            }
            gate.arrivals() > 0 && frame.fetch(healthy, 0, [900, 900, 0]).exact
        });
        // None of the stalled reads has timed out yet.
        assert!(streamer.take_errors().is_empty());
        gate.open();
    }
}

#[test]
fn a_read_that_never_answers_times_out_and_its_tile_loads_once_the_source_is_back() {
    let mut streamer = with(Config::default().workers(2).read_timeout(Duration::from_millis(200)));
    let gate = Gate::default();
    let id = streamer.add(gate.source(mipmapped(1024, 128)), Sampler::point()).unwrap();
    let error = streamer.read(id, 0, Region::new(0, 0, 4, 4)).unwrap_err();
    let Error::Load { cause, .. } = &error else { panic!("{error}") };
    assert!(matches!(**cause, Error::TimedOut(_)) && error.is_transient(), "{error}");
    gate.open();
    redraw_until(|| shows(&mut streamer, id, Region::new(0, 0, 4, 4)));
}

#[test]
fn a_slow_source_with_a_long_backlog_does_not_make_a_local_one_wait_for_it() {
    let mut streamer = with(Config::default().workers(2));
    let distant = slow(mipmapped(8192, 128), Duration::from_millis(50));
    let distant = streamer.add(distant, Sampler::point()).unwrap();
    let local = streamer.add(marked(1, 1024), Sampler::point()).unwrap();
    streamer.request(distant, 0, Region::new(0, 0, 4096, 4096)).unwrap();
    redraw_until(|| shows(&mut streamer, local, Region::new(0, 0, 8, 8)));
    assert!(streamer.texture_stats(distant).unwrap().tiles.loads < 512);
}

#[test]
fn making_the_levels_of_a_huge_picture_does_not_starve_the_rest() {
    let mut streamer = with(Config::default().workers(2));
    let mut add = |_| streamer.add(slow(unmipped(1 << 18, 256), Duration::ZERO), Sampler::point());
    let scans = [0, 1, 2].map(|i| add(i).unwrap());
    let other = streamer.add(marked(1, 1024), Sampler::point()).unwrap();
    for scan in scans {
        streamer.request(scan, 18, Region::new(0, 0, 1, 1)).unwrap();
    }
    redraw_until(|| shows(&mut streamer, other, Region::new(0, 0, 8, 8)));
    // Nor does a picture's own level 0 wait for its tail.
    redraw_until(|| shows(&mut streamer, scans[0], Region::new(900, 900, 4, 4)));
}

#[test]
fn shrinking_the_budget_returns_with_the_pins_resident_whatever_is_loading() {
    for seed in 0..60 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut streamer, gate) =
            (with(Config::default().device_budget(13 << 20).workers(4)), Gate::default());
        let stalled = streamer.add(gate.source(mipmapped(2048, 128)), Sampler::point()).unwrap();
        if seed % 20 == 0 {
            streamer.request(stalled, 0, Region::new(0, 0, 640, 640)).unwrap();
        }
        let mut pins = Vec::new();
        for index in 0..6 {
            let source = slow(mipmapped(2048, 128), Duration::from_micros(200));
            let id = streamer.add(source, Sampler::point()).unwrap();
            let region = Region::new(0, 0, 128 * rng.u32(1..7), 128 * rng.u32(1..6));
            streamer.request(id, 0, region).unwrap();
            if index % 2 == 0 {
                pins.push((id, streamer.pin(id, 0, Region::new(1024, 0, 256, 128)).unwrap()));
            }
            streamer.wait(Duration::from_millis(rng.u64(..4))).unwrap();
        }
        streamer.set_device_budget(3 << 20).unwrap();
        assert!(streamer.stats().device_bytes <= 3 << 20, "seed {seed}");
        for (id, _) in &pins {
            redraw_until(|| shows(&mut streamer, *id, Region::new(8, 0, 2, 1)));
        }
        gate.open();
    }
}

#[test]
fn views_in_turn_that_do_not_fit_together_settle_and_are_said_to_be_over_budget() {
    let mut streamer = with(Config::default().device_budget(17 << 20));
    let id = streamer.add(slow(mipmapped(8192, 128), Duration::ZERO), Sampler::point()).unwrap();
    let mut redraw = |times: u32| {
        for view in 0..2 * times {
            shows(&mut streamer, id, Region::new(view % 2 * 32, 0, 12, 12));
            streamer.wait(FOREVER).unwrap();
        }
        streamer.stats()
    };
    let (settled, later) = (redraw(30), redraw(30));
    assert!(later.over_budget && later.tiles.loads == settled.tiles.loads, "{later:?}");
}

#[test]
fn tiles_of_a_replaced_texture_do_not_count_as_reloads() {
    let mut streamer = with(Config::default().device_budget(3 << 20));
    let id = streamer.add(marked(1, 2048), Sampler::point()).unwrap();
    streamer.read(id, 0, Region::new(0, 0, 2048, 512)).unwrap();
    assert!(streamer.stats().tiles.evictions > 0);
    streamer.replace(id, marked(2, 2048)).unwrap();
    streamer.read(id, 0, Region::new(0, 0, 512, 512)).unwrap();
    assert_eq!(streamer.stats().tiles.reloads, 0);
}

#[test]
fn workers_that_wait_are_not_limited_by_the_staging_budget_and_the_statistics_give_both() {
    let mut streamer = with(Config::default().workers(32).hints(Hints::LOW_MEMORY));
    let stats = streamer.stats();
    assert!(stats.workers == 32 && stats.staged_workers < 16, "{stats:?}");
    assert!(streamer.summary().to_string().contains("32 workers"));

    let (running, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let own = most.clone();
    let source = Scripted(mipmapped(4096, 128), move |_, _| {
        own.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(20));
        running.fetch_sub(1, SeqCst);
        Ok(())
    });
    let id = streamer.add(source, Sampler::point()).unwrap();
    streamer.request(id, 0, Region::new(0, 0, 4096, 2048)).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(most.load(SeqCst) >= 16, "{most:?}");
}

#[test]
#[cfg(unix)]
fn drawing_on_the_cpu_starts_no_threads() {
    if std::env::var_os("MIPTAIL_CHILD").is_none() {
        let alone =
            crate::child("progress::drawing_on_the_cpu_starts_no_threads", "", "1").status();
        return assert!(alone.unwrap().success());
    }
    // Threads are numbered in the order in which they start.
    let threads_so_far = || {
        let id = format!("{:?}", std::thread::spawn(|| ()).thread().id());
        id.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap()
    };
    let mut streamer = streamer();
    let id = streamer.add(marked(1, 256), Sampler::trilinear()).unwrap();
    let (view, mut pixels) = (Viewport::new(128, 128), vec![[0; 4]; 128 * 128]);
    redraw_until(|| streamer.draw(id, &view, &mut pixels).unwrap());
    let before = threads_so_far();
    (0..200).for_each(|_| assert!(streamer.draw(id, &view, &mut pixels).unwrap()));
    assert_eq!(threads_so_far(), before + 1);
}

#[test]
fn an_id_means_nothing_to_another_streamer() {
    let (mut first, mut second) = (streamer(), streamer());
    let id = first.add(marked(1, 16), Sampler::point()).unwrap();
    let own = second.add(marked(2, 16), Sampler::point()).unwrap();
    let texel = Region::new(0, 0, 1, 1);
    second.read(own, 0, texel).unwrap();
    for result in [second.read(id, 0, texel).map(drop), second.remove(id), second.retry_failed(id)]
    {
        assert!(matches!(result, Err(Error::UnknownTexture(_))), "{result:?}");
    }
    let frame = second.begin_frame().unwrap();
    assert!(!frame.sample(id, Lookup::level([0.5; 2], 0.0)).exact);
}

#[test]
fn a_new_texture_loads_although_hundreds_of_reads_have_timed_out() {
    let config = Config::default().workers(2).read_timeout(Duration::from_millis(100));
    let (mut streamer, gate) = (with(config), Gate::default());
    for _ in 0..300 {
        let id = streamer.add(gate.source(mipmapped(64, 64)), Sampler::point()).unwrap();
        streamer.request(id, 0, Region::new(0, 0, 1, 1)).unwrap();
    }
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
    let healthy = streamer.add(marked(1, 64), Sampler::point()).unwrap();
    redraw_until(|| shows(&mut streamer, healthy, Region::new(0, 0, 1, 1)));
    gate.open();
}

#[test]
fn an_offline_render_does_not_wait_for_another_textures_request() {
    let (mut streamer, gate) = (streamer(), Gate::default());
    let held = streamer.add(gate.source(mipmapped(512, 128)), Sampler::point()).unwrap();
    let own = streamer.add(marked(1, 512), Sampler::point()).unwrap();
    streamer.request(held, 0, Region::new(0, 0, 512, 512)).unwrap();
    let pass = |streamer: &mut Streamer<Cpu>, items: &[u32]| {
        let is_exact = shows(streamer, own, Region::new(0, 0, 2, 2));
        Ok::<_, Error>(if is_exact { Vec::new() } else { items.to_vec() })
    };
    streamer.until_exact(1, pass).unwrap();
    assert!(streamer.take_errors().is_empty(), "it waited until the other timed out");
    gate.open();
}

#[test]
fn a_stalled_whole_picture_does_not_keep_another_from_being_decoded() {
    let (mut streamer, gate) = (with(Config::default().workers(2)), Gate::default());
    let stalled = streamer.add(gate.source(unmipped(16384, 16384)), Sampler::point()).unwrap();
    streamer.request(stalled, 0, Region::new(0, 0, 1, 1)).unwrap();
    gate.wait_for_arrivals(1);
    let healthy =
        streamer.add(slow(unmipped(2048, 2048), Duration::ZERO), Sampler::point()).unwrap();
    let ticket = streamer.request_with_ticket(healthy, 0, Region::new(0, 0, 1, 1)).unwrap();
    // The first counts as stalled only after 100 s.
    assert!(matches!(ticket.wait(Duration::from_secs(90)), miptail::TicketStatus::Resident));
}
