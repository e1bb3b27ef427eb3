//! What the host asks for: requests, pins, waits and changes of budget.

use std::time::Duration;

use miptail::{Error, Lookup, Region, Sampler, Streamer, Waited};

use crate::rig::{FOREVER, Rig, check, gated, settle, square, tiles};

pub fn pins_stay_and_are_refused_past_the_budget<B: Rig>() {
    let (mut streamer, source) = (B::streamer(9), square(4096, 0));
    let id = streamer.add(source, Sampler::point()).unwrap();
    let pinned = streamer.pin(id, 0, Region::new(0, 0, 1024, 1024)).unwrap();
    assert!(matches!(
        streamer.pin(id, 0, Region::new(2048, 0, 1024, 1024)),
        Err(Error::Budget { .. })
    ));
    assert!(matches!(
        streamer.request(id, 0, source.desc.extent().into()),
        Err(Error::Budget { .. })
    ));
    assert!(matches!(streamer.set_device_budget(5 << 20), Err(Error::Budget { .. })));
    let tour = |streamer: &mut Streamer<B::Backend>| {
        (10..20).for_each(|row| check(streamer, id, source, Region::new(0, row, 32, 1)));
        streamer
            .sample(id, &tiles(4096, Region::new(0, 0, 8, 8)))
            .unwrap()
            .iter()
            .filter(|sample| sample.exact)
            .count()
    };
    assert_eq!(tour(&mut streamer), 64);
    drop(pinned);
    assert_eq!(tour(&mut streamer), 0);
}

pub fn shrinking_the_budget_gives_memory_back_and_keeps_tails_and_pins<B: Rig>() {
    let mut streamer = B::streamer(64);
    let mut kept = Vec::new();
    for seed in 0..8 {
        let id = streamer.add(square(1280, seed), Sampler::point()).unwrap();
        check(&mut streamer, id, square(1280, seed), Region::new(0, 0, 10, 10));
        kept.push((id, streamer.pin(id, 0, Region::new(0, 0, 1, 1)).unwrap()));
    }
    assert!(streamer.stats().device_bytes > 48 << 20);
    streamer.set_device_budget(5 << 20).unwrap();
    assert!(streamer.stats().device_bytes <= 5 << 20);
    streamer.wait(FOREVER).unwrap();
    for (id, _) in &kept {
        let lookups = [Lookup::level([0.01; 2], 0.0), Lookup::level([0.5; 2], 9.0)];
        assert!(streamer.sample(*id, &lookups).unwrap().iter().all(|sample| sample.exact));
    }
    streamer.set_device_budget(16 << 20).unwrap();
    check(&mut streamer, kept[0].0, square(1280, 0), Region::new(0, 0, 10, 10));
}

pub fn waiting_has_a_time_limit<B: Rig>() {
    let (mut streamer, (source, gate)) = (B::streamer(16), gated(square(1024, 0)));
    let id = streamer.add(source, Sampler::point()).unwrap();
    streamer.request(id, 0, Region::new(0, 0, 256, 128)).unwrap();
    assert_eq!(streamer.wait(Duration::from_millis(20)).unwrap(), Waited::TimedOut);
    assert!(
        !streamer.sample(id, &tiles(1024, Region::new(0, 0, 1, 1))).unwrap()[0].exact,
        "a frame never waits"
    );
    gate.open();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(
        streamer
            .sample(id, &tiles(1024, Region::new(0, 0, 2, 1)))
            .unwrap()
            .iter()
            .all(|sample| sample.exact)
    );
    streamer.wait(FOREVER).unwrap();
    let counts = streamer.texture_stats(id).unwrap().tiles;
    assert_eq!((counts.loads, counts.hits, counts.evictions), (3, 2, 0));
    assert!(
        counts.max_latency >= Duration::from_millis(20)
            && counts.bytes_loaded == counts.resident_bytes()
    );
}

pub fn a_dropped_pin_withdraws_its_loads<B: Rig>() {
    let (mut streamer, (source, gate)) = (B::streamer(128), gated(square(4096, 0)));
    let id = streamer.add(source, Sampler::point()).unwrap();
    drop(streamer.pin(id, 0, Region::new(0, 0, 4096, 4096)).unwrap());
    gate.open();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(streamer.stats().tiles.loads <= 6 * 16, "more than the workers had been given");
}

pub fn a_request_outlasts_a_pin_of_the_same_region<B: Rig>() {
    let (mut streamer, (source, gate)) = (B::streamer(32), gated(square(2048, 0)));
    let (id, all) =
        (streamer.add(source, Sampler::point()).unwrap(), Region::new(0, 0, 2048, 2048));
    streamer.request(id, 0, all).unwrap();
    drop(streamer.pin(id, 0, all).unwrap());
    gate.open();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert_eq!(streamer.stats().tiles.loads, 257);
}

pub fn waiting_takes_up_what_found_no_room_once_there_is_some<B: Rig>() {
    let (mut streamer, view) = (B::streamer(7), tiles(4096, Region::new(0, 0, 20, 15)));
    let id = streamer.add(square(4096, 0), Sampler::point()).unwrap();
    streamer.sample(id, &view).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::OverBudget);
    streamer.set_device_budget(64 << 20).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(streamer.sample(id, &view).unwrap().iter().all(|sample| sample.exact));
}

pub fn a_pin_is_refused_if_tails_in_use_leave_it_no_room<B: Rig>() {
    // One block, of 32 pages.
    let mut streamer = B::streamer(4);
    let [other, id] =
        [0, 1].map(|seed| streamer.add(square(4096, seed), Sampler::point()).unwrap());
    settle(&mut streamer, other, &[Lookup::level([0.5; 2], 12.0)]);
    streamer.wait(FOREVER).unwrap();
    assert!(matches!(
        streamer.pin(id, 0, Region::new(0, 0, 31 * 128, 1)),
        Err(Error::Budget { .. })
    ));
    let _pinned = streamer.pin(id, 0, Region::new(0, 0, 30 * 128, 1)).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
}

pub fn moved_pins_take_the_pages_of_requested_tiles<B: Rig>() {
    let mut streamer = B::streamer(32);
    let id = streamer.add(square(4096, 0), Sampler::point()).unwrap();
    let mut pin_in_a_new_block = |row: u32| {
        streamer.request(id, 0, Region::new(128, 128 * row, 31 * 128, 1)).unwrap();
        let pinned = streamer.pin(id, 0, Region::new(0, 128 * row, 1, 1)).unwrap();
        streamer.wait(FOREVER).map(|_| pinned).unwrap()
    };
    let _pins: Vec<_> = (0..12).map(&mut pin_in_a_new_block).collect();
    streamer.set_device_budget(7 << 20).unwrap();
    let samples = streamer.sample(id, &tiles(4096, Region::new(0, 0, 1, 12))).unwrap();
    assert!(samples.iter().all(|sample| sample.exact));
}
