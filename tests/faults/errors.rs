//! Every failure reaches the host, names the right texture, and can be tried again.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use miptail::{
    Cpu, Error, Prefetched, Region, Result, Sampler, SourceInfo, Streamer, TextureId, TileSource,
    Waited,
};

use crate::scripted::{Scripted, mipmapped};
use crate::{FOREVER, marked, streamer};

/// Each tile of level 0 fails for a reason of its own.
fn damaged(name: &'static str, side: u32) -> impl TileSource {
    Scripted(mipmapped(side, 128), move |level, Region { x, y, .. }| match level {
        0 => Err(Error::other(format!("{name} has a bad checksum at {x}, {y}"))),
        _ => Ok(()),
    })
}

#[test]
fn each_new_cause_is_reported_however_many_came_before() {
    let mut streamer = streamer();
    let id = streamer.add(damaged("a", 4096), Sampler::point()).unwrap();
    for row in 0..3 {
        streamer.request(id, 0, Region::new(0, 128 * row, 4096, 1)).unwrap();
        assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
        assert_eq!(streamer.take_errors().len(), 32);
    }
}

#[test]
fn a_host_that_takes_no_errors_is_still_woken_and_told_of_another_texture() {
    let config = miptail::Config::default().device_budget(300 << 20);
    let mut streamer = Streamer::new(Cpu::new(), config).unwrap();
    let noisy = streamer.add(damaged("noisy", 16384), Sampler::point()).unwrap();
    let quiet = streamer.add(damaged("quiet", 1024), Sampler::point()).unwrap();
    streamer.read(quiet, 10, Region::new(0, 0, 1, 1)).unwrap();
    streamer.request(noisy, 0, Region::new(0, 0, 16384, 4224)).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);

    streamer.sample(quiet, &[]).unwrap();
    let (wake, woken) = std::sync::mpsc::channel();
    streamer.set_waker(move || wake.send(()).unwrap_or_default());
    streamer.request(quiet, 0, Region::new(0, 0, 1, 1)).unwrap();
    woken.recv_timeout(FOREVER).unwrap();
    streamer.wait(FOREVER).unwrap();
    let errors = streamer.take_errors();
    assert!(errors.len() == 4097 && errors[4096].to_string().contains("quiet"));
}

#[test]
fn until_exact_blames_the_texture_that_it_could_not_read() {
    let mut streamer = streamer();
    let ids = ["removed", "other", "own"].map(|name| {
        let id = streamer.add(damaged(name, 1024), Sampler::point()).unwrap();
        streamer.request(id, 0, Region::new(0, 0, 1, 1)).unwrap();
        id
    });
    streamer.wait(FOREVER).unwrap();
    streamer.remove(ids[0]).unwrap();
    streamer.request(ids[1], 0, Region::new(512, 0, 1, 1)).unwrap();
    let pass = |streamer: &mut Streamer<Cpu>, items: &[u32]| {
        let frame = streamer.begin_frame()?;
        frame.fetch(ids[2], 0, [0; 3]);
        frame.finish().map(|_| items.to_vec())
    };
    let error = streamer.until_exact(1, pass).unwrap_err();
    assert!(matches!(error, Error::Load { texture, .. } if texture == ids[2]), "{error}");
}

/// A texture that is damaged until the flag is set, and how often it has been read.
fn mendable(streamer: &mut Streamer<Cpu>) -> (TextureId, Arc<(AtomicBool, AtomicUsize)>) {
    let state = Arc::new((AtomicBool::new(false), AtomicUsize::new(0)));
    let own = state.clone();
    let source = Scripted(mipmapped(1024, 256), move |level, region: Region| {
        own.1.fetch_add(1, SeqCst);
        let is_damaged = (level, region.x, region.y) == (0, 0, 0) && !own.0.load(SeqCst);
        if is_damaged { Err(Error::other(std::fmt::Error)) } else { Ok(()) }
    });
    (streamer.add(source, Sampler::point()).unwrap(), state)
}

#[test]
fn damage_is_read_again_only_after_retry_failed_which_keeps_what_is_resident() {
    let mut streamer = streamer();
    let (id, state) = mendable(&mut streamer);
    let _pin = streamer.pin(id, 0, Region::new(0, 0, 512, 256)).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Failed);
    let reads = state.1.load(SeqCst);
    state.0.store(true, SeqCst);
    std::thread::sleep(Duration::from_millis(600));
    let error = streamer.read(id, 0, Region::new(0, 0, 1, 1)).unwrap_err();
    let mut causes = std::iter::successors(error.source(), |&error| error.source());
    assert!(causes.any(|cause| cause.is::<std::fmt::Error>()) && !error.is_transient());
    assert_eq!(state.1.load(SeqCst), reads);

    streamer.retry_failed(id).unwrap();
    assert_eq!(streamer.wait(FOREVER).unwrap(), Waited::Resident);
    assert!(streamer.begin_frame().unwrap().fetch(id, 0, [0; 3]).exact);
    assert_eq!(streamer.stats().tiles.evictions, 0);
}

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        std::panic::resume_unwind(Box::new(()));
    }
}

impl TileSource for PanicsOnDrop {
    fn info(&self) -> SourceInfo {
        mipmapped(1024, 64)
    }

    fn read(&self, _: u32, _: Region, _: &mut [u8]) -> Result<()> {
        Ok(())
    }

    fn prefetch(&self, _: u32, _: &[Region]) -> Option<Prefetched> {
        Some(Box::new(Self))
    }

    fn release(&self) {
        drop(Self);
    }
}

#[test]
fn a_panic_in_a_destructor_of_a_source_fails_its_tile_and_costs_no_worker() {
    let mut streamer = streamer();
    let faulty = streamer.add(PanicsOnDrop, Sampler::point()).unwrap();
    let healthy = streamer.add(marked(1, 1024), Sampler::point()).unwrap();
    let error = streamer.read(faulty, 0, Region::new(0, 0, 512, 512)).unwrap_err();
    assert!(error.to_string().contains("panicked"), "{error}");
    streamer.remove(faulty).unwrap();
    streamer.read(healthy, 0, Region::new(0, 0, 512, 512)).unwrap();
}
