//! Reads that fail, stall, come short or panic, and dropping a streamer in the middle of them.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use miptail::{
    BakeOptions, ByteSource, Error, Lookup, OpenOptions, Region, Result, Sampler, SourceInfo,
    TileSource, Waited,
};
use parking_lot::Mutex;

use crate::{FOREVER, is_marked, marked, streamer};

/// Goes wrong in this many reads of a hundred.
struct Flaky(Vec<u8>, Arc<Mutex<(fastrand::Rng, u32)>>);

impl ByteSource for Flaky {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let fault = {
            let (rng, percent) = &mut *self.1.lock();
            (rng.u32(..100) < *percent).then(|| rng.u32(..4))
        };
        match fault {
            Some(0) => return Err(Error::other("the disk failed")),
            Some(1) => {
                out.fill(0xaa);
                return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
            }
            // A panic, without the message.
            Some(2) => std::panic::resume_unwind(Box::new(())),
            Some(_) => std::thread::sleep(Duration::from_millis(5)),
            None => {}
        }
        self.0.read_at(offset, out)
    }
}

#[test]
fn reads_that_go_wrong_at_random_cost_only_their_tiles_until_invalidated() {
    let folder = tempfile::tempdir().unwrap();
    miptail::bake(marked(7, 1024), folder.path().join("a.tif"), BakeOptions::new()).unwrap();
    let (bytes, mut failures) = (std::fs::read(folder.path().join("a.tif")).unwrap(), 0);
    let places: Vec<_> =
        Region::new(0, 0, 8, 8).positions().map(|at| at.map(|i| 128 * i + 9)).collect();
    let lookups: Vec<_> = places
        .iter()
        .map(|&[x, y, _]| Lookup::level_at([x as i32, y as i32], [0.5; 2], 0.0))
        .collect();
    for seed in 0..8 {
        let (mut streamer, faults) =
            (streamer(), Arc::new(Mutex::new((fastrand::Rng::with_seed(seed), 0))));
        let source =
            OpenOptions::new().open_bytes("flaky", Flaky(bytes.clone(), faults.clone())).unwrap();
        let id = streamer.add(source, Sampler::point().fallback([-1.0; 4])).unwrap();
        for percent in [10 + 5 * seed as u32, 0] {
            faults.lock().1 = percent;
            streamer.invalidate(id, Region::new(0, 0, 1024, 1024)).unwrap();
            let mut is_exact = false;
            for _ in 0..4 {
                let samples = streamer.sample(id, &lookups).unwrap();
                for (sample, &at) in samples.iter().zip(&places) {
                    let is_coarser =
                        sample.color[0] == -1.0 || (sample.color[0] * 255.0).round() == 7.0;
                    assert!(
                        if sample.exact { is_marked(7, at, sample.color) } else { is_coarser },
                        "seed {seed}: {sample:?}"
                    );
                }
                is_exact = samples.iter().all(|sample| sample.exact);
                assert_ne!(streamer.wait(FOREVER).unwrap(), Waited::TimedOut);
            }
            let errors = streamer.take_errors();
            assert!(is_exact || percent > 0 && !errors.is_empty(), "seed {seed}: {errors:?}");
            failures += errors.len();
        }
    }
    assert!(failures > 0);
}

/// Says when it is read, waits to be told to go on, and then writes.
struct Stuck(mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>);

impl TileSource for Stuck {
    fn info(&self) -> SourceInfo {
        marked(0, 64).info()
    }

    fn read(&self, _: u32, _: Region, out: &mut [u8]) -> Result<()> {
        self.0.send(()).unwrap();
        self.1.lock().recv().unwrap_or_default();
        out.fill(1);
        Ok(())
    }
}

#[test]
fn a_stuck_read_holds_up_no_other_and_is_left_behind_with_its_buffer() {
    let (mut streamer, (started, has_started), (go_on, told)) =
        (streamer(), mpsc::channel(), mpsc::channel());
    let id = streamer.add(Stuck(started, told.into()), Sampler::point()).unwrap();
    streamer.request(id, 0, Region::new(0, 0, 1, 1)).unwrap();
    has_started.recv_timeout(FOREVER).unwrap();
    let other = streamer.add(marked(3, 512), Sampler::point()).unwrap();
    assert!(is_marked(
        3,
        [300, 9, 0],
        streamer.read(other, 0, Region::new(300, 9, 1, 1)).unwrap()[0]
    ));
    assert_eq!(streamer.wait(Duration::from_millis(10)).unwrap(), Waited::TimedOut);
    drop(streamer);
    // The worker still has the source, and lets go of it when the read has ended.
    go_on.send(()).unwrap();
    drop(go_on);
    while has_started
        .recv_timeout(FOREVER)
        .map_err(|error| assert_eq!(error, mpsc::RecvTimeoutError::Disconnected))
        .is_ok()
    {}
}

#[cfg(target_os = "linux")]
#[test]
fn dropping_a_busy_streamer_leaves_no_thread_or_file() {
    if std::env::var_os("MIPTAIL_CHILD").is_none() {
        let alone =
            crate::child("sources::dropping_a_busy_streamer_leaves_no_thread_or_file", "", "1")
                .status();
        return assert!(alone.unwrap().success());
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.tif");
    let counts = || {
        ["task", "fd"].map(|name| std::fs::read_dir(format!("/proc/self/{name}")).unwrap().count())
    };
    let before = counts();
    miptail::bake(marked(1, 1024), &path, BakeOptions::new()).unwrap();
    for turn in 0..30 {
        let mut streamer = streamer();
        let id = streamer.add(miptail::open(&path).unwrap(), Sampler::point()).unwrap();
        streamer.request(id, 0, Region::new(0, 0, 1024, 1024)).unwrap();
        streamer.wait(Duration::from_micros(200 * turn)).unwrap();
    }
    // A thread that has been joined can be listed a moment longer.
    let has_settled = (0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(5));
        counts() == before
    });
    assert!(has_settled, "{:?}, not {before:?}", counts());
}
