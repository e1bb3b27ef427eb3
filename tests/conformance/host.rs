//! Living in the host's own CUDA. These disturb the whole device, so they run one at a time.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use miptail::cuda::HostStream;
use miptail::cudarc::driver::{LaunchConfig, PushKernelArg, sys};
use miptail::{Cuda, Error, Region, Sampler, Streamer};

use crate::rig::{Atlas, Rig, Sparse, check, config, kernel, square, stream};

fn current() -> sys::CUcontext {
    let mut context = null_mut();
    // SAFETY: writes one handle.
    unsafe { sys::cuCtxGetCurrent(&mut context) }.result().unwrap();
    context
}

fn settings() -> (u32, [usize; 3]) {
    use sys::CUlimit::*;
    let (mut flags, mut limits) = (0, [0; 3]);
    // SAFETY: each writes one integer.
    unsafe {
        sys::cuCtxGetFlags(&mut flags).result().unwrap();
        for (limit, value) in
            [CU_LIMIT_PERSISTING_L2_CACHE_SIZE, CU_LIMIT_MALLOC_HEAP_SIZE, CU_LIMIT_STACK_SIZE]
                .into_iter()
                .zip(&mut limits)
        {
            sys::cuCtxGetLimit(value, limit).result().unwrap();
        }
    }
    (flags, limits)
}

#[test]
#[ignore = "needs a GPU"]
fn the_current_context_and_its_settings_stay_as_they_were() {
    let (stream, mut own, mut raw) = (stream(), null_mut(), null_mut());
    let before = settings();
    // SAFETY: these write one handle each. The first is the same call in every version of the bindings.
    unsafe {
        let create = *sys::culib()
            .get::<unsafe extern "C" fn(*mut sys::CUcontext, u32, i32) -> sys::CUresult>(
                b"cuCtxCreate_v2",
            )
            .unwrap();
        create(&mut own, 0, 0).result().unwrap();
        sys::cuStreamCreate(&mut raw, 1).result().unwrap();
        sys::cuCtxPopCurrent_v2(&mut null_mut()).result().unwrap();
    }
    // SAFETY: the stream and its context are destroyed below, after the streamers.
    let foreign = unsafe { HostStream::from_raw(raw.cast()) };
    for now in [own, null_mut()] {
        // SAFETY: it is a context, or none.
        unsafe { sys::cuCtxSetCurrent(now) }.result().unwrap();
        let _primary = miptail::cuda::open(0).unwrap();
        for (backend, other) in [
            (Cuda::sparse(&stream), foreign.clone()),
            (Cuda::atlas(foreign.clone()), (&stream).into()),
        ] {
            let mut streamer = Streamer::new(backend.unwrap(), config(7)).unwrap();
            let id = streamer.add(square(2048, 0), Sampler::point()).unwrap();
            (0..4).for_each(|row| {
                check(&mut streamer, id, square(2048, 0), Region::new(0, 4 * row, 16, 3))
            });
            assert!(matches!(streamer.begin_frame(other), Err(Error::Invalid(_))));
            assert_eq!(current(), now);
        }
        assert_eq!(current(), now);
    }
    // SAFETY: nothing uses it any more.
    unsafe { sys::cuCtxDestroy_v2(own) }.result().unwrap();
    stream.context().bind_to_thread().unwrap();
    assert_eq!(settings(), before);
}

#[test]
#[ignore = "needs a GPU"]
fn streaming_does_not_wait_for_the_hosts_other_kernels() {
    // The driver itself waits for the device when an array is freed.
    for (waits, frees) in [(waits::<Sparse>(), "replacing"), (waits::<Atlas>(), "shrinking")] {
        assert!(waits.iter().all(|step| *step == frees), "{waits:?}");
    }
}

type Step<'a> = &'a dyn Fn(&mut Streamer<Cuda>);

/// The steps that could not end while a kernel on another stream was running.
fn waits<B: Rig<Backend = Cuda>>() -> Vec<&'static str> {
    let (other, mut streamer, source) = (stream(), B::streamer(7), square(2048, 0));
    let (hold, mut word) = (kernel(&other, "hold"), null_mut());
    // SAFETY: the word is never freed, and is only used as an atomic.
    let flag = unsafe {
        sys::cuMemHostAlloc(&mut word, 4, sys::CU_MEMHOSTALLOC_DEVICEMAP).result().unwrap();
        AtomicU32::from_ptr(word.cast())
    };
    let id = streamer.add(source, Sampler::point()).unwrap();
    check(&mut streamer, id, source, Region::new(0, 0, 1, 1));
    let look = |streamer: &mut Streamer<Cuda>, row| {
        check(streamer, id, source, Region::new(0, row, 16, 3))
    };
    let steps: [(_, Step); 5] = [
        ("loading and evicting", &|streamer| (0..4).for_each(|row| look(streamer, 4 * row))),
        ("a new sampler", &|streamer| {
            streamer.set_sampler(id, Sampler::point().raw()).map(|()| look(streamer, 0)).unwrap()
        }),
        ("replacing", &|streamer| {
            streamer.replace(id, source).map(|()| look(streamer, 4)).unwrap()
        }),
        ("growing", &|streamer| {
            streamer.set_device_budget(64 << 20).map(|()| look(streamer, 8)).unwrap()
        }),
        ("shrinking", &|streamer| {
            streamer.set_device_budget(7 << 20).map(|()| look(streamer, 12)).unwrap()
        }),
    ];
    let has_waited = |(_, step): &(_, Step)| {
        flag.store(0, Relaxed);
        let (address, one) = (
            word as u64,
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 },
        );
        // SAFETY: this is the kernel's argument.
        unsafe { other.launch_builder(&hold).arg(&address).launch(one) }.unwrap();
        step(&mut streamer);
        let has_given_up = flag.swap(1, Relaxed) == 2;
        other.synchronize().unwrap();
        has_given_up
    };
    steps.into_iter().filter(has_waited).map(|step| step.0).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_is_refused_on_its_own_stream_and_unharmed_by_streaming_on_others() {
    let (captured, source) = (stream(), square(2048, 0));
    let mut own = Streamer::new(Cuda::atlas(&captured).unwrap(), config(16)).unwrap();
    let mut other = Sparse::streamer(16);
    let [own_id, id] =
        [&mut own, &mut other].map(|streamer| streamer.add(source, Sampler::point()).unwrap());
    captured.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
    assert!(own.begin_frame(&captured).is_err() && own.sample(own_id, &[]).is_err());
    other.request(id, 0, Region::new(0, 0, 1024, 1024)).unwrap();
    assert_eq!(other.wait(crate::rig::FOREVER).unwrap(), miptail::Waited::Resident);
    // SAFETY: writes one handle, of a graph that is then destroyed.
    unsafe {
        let mut graph = null_mut();
        sys::cuStreamEndCapture(captured.cu_stream(), &mut graph).result().unwrap();
        sys::cuGraphDestroy(graph).result().unwrap();
    }
    check(&mut own, own_id, source, Region::new(0, 0, 2, 2));
}
