//! Launch attributes.

use std::time::Duration;

use miptail::cuda::{
    AccessWindow, Attribute, CachePolicy, ClusterScheduling, Launch, SyncDomain, SyncPolicy,
    priority_range, set_sync_policy,
};
use miptail::cudarc::driver::sys::{self, CUlaunchAttributeID::*};
use miptail::cudarc::driver::{CudaFunction, CudaStream, LaunchConfig};
use miptail::{Config, Cuda, Format, Procedural, Region, Sampler, Streamer, TextureDesc};

use crate::{Gpu, ONE_THREAD, assert_refused, read};

const WINDOW: AccessWindow = AccessWindow {
    address: 0,
    bytes: 4096,
    hit_ratio: 0.5,
    hit: CachePolicy::Persisting,
    miss: CachePolicy::Streaming,
};

fn blocks(count: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (count, 1, 1), ..ONE_THREAD }
}

/// For the kernels that take the address of four words.
fn run(
    stream: &std::sync::Arc<CudaStream>,
    kernel: &CudaFunction,
    count: u32,
    words: u64,
    attributes: &[Attribute],
) -> miptail::Result<()> {
    let launch = attributes
        .iter()
        .fold(Launch::new(kernel, blocks(count)), |launch, &attribute| launch.attribute(attribute));
    // SAFETY: that is the kernel's one argument, and its memory is freed in stream order.
    unsafe { launch.arg(&words).run(stream) }
}

#[test]
fn contradictory_attributes_are_refused() {
    let validate = |attributes: &[Attribute]| Attribute::validate(attributes, &blocks(6));
    assert!(validate(&[Attribute::Cluster([2, 1, 1]), Attribute::AccessWindow(WINDOW)]).is_ok());
    assert_refused(validate(&[Attribute::Priority(0), Attribute::Priority(-1)]), "more than one");
    assert_refused(validate(&[Attribute::Cluster([4, 1, 1])]), "do not divide");
    assert_refused(validate(&[Attribute::Cluster([0, 1, 1])]), "do not divide");
    assert_refused(
        validate(&[Attribute::AccessWindow(AccessWindow { hit_ratio: 1.5, ..WINDOW })]),
        "hit ratio",
    );
    assert_refused(
        validate(&[Attribute::AccessWindow(AccessWindow {
            miss: CachePolicy::Persisting,
            ..WINDOW
        })]),
        "persisting",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn clusters_form_and_what_the_device_cannot_do_is_named() {
    let gpu = Gpu::new();
    let (kernel, (memory, words)) = (gpu.kernel("cluster_size"), gpu.words());
    let run = |count, attribute| run(&gpu.stream, &kernel, count, words, &[attribute]);
    run(8, Attribute::Cluster([4, 1, 1])).unwrap();
    assert_eq!(read::<u32>(&memory)[0], 4);
    run(8, Attribute::Cooperative).unwrap();
    assert_refused(run(1 << 20, Attribute::Cooperative), "COOPERATIVE_LAUNCH_TOO_LARGE");
    assert_refused(run(1, Attribute::Priority(-1000)), "priorities");
    assert_refused(
        run(1, Attribute::SyncDomainMap { default: 0, remote: 200 }),
        "memory-sync domains",
    );
    assert_refused(
        run(1, Attribute::AccessWindow(AccessWindow { bytes: 1 << 40, ..WINDOW })),
        "access-policy window",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn programmatic_serialization_overlaps_the_kernel_before() {
    let gpu = Gpu::new();
    let (lead, follow) = (gpu.kernel("lead"), gpu.kernel("follow"));
    let overlaps = |attributes: &[Attribute]| {
        let (memory, words) = gpu.words();
        run(&gpu.stream, &lead, 1, words, &[]).unwrap();
        run(&gpu.stream, &follow, 1, words, attributes).unwrap();
        read::<u32>(&memory)[1] == 1
    };
    assert!(!overlaps(&[]) && overlaps(&[Attribute::ProgrammaticSerialization]));
}

#[test]
#[ignore = "needs a GPU"]
fn a_programmatic_event_holds_another_stream_back() {
    let gpu = Gpu::new();
    let (lead, follow, other) =
        (gpu.kernel("lead"), gpu.kernel("follow"), gpu.stream.context().new_stream().unwrap());
    let event = gpu.stream.context().new_event(None).unwrap();
    let follows_at_once = |attributes: &[Attribute]| {
        let ((memory, words), (_spare, spare)) = (gpu.words(), gpu.words());
        // The kernel with the event cannot start, let alone trigger, while this one waits.
        run(&gpu.stream, &lead, 1, words, &[]).unwrap();
        run(&gpu.stream, &follow, 1, spare, attributes).unwrap();
        other.wait(&event).unwrap();
        run(&other, &follow, 1, words, &[]).unwrap();
        other.synchronize().unwrap();
        read::<u32>(&memory)[1] == 1
    };
    assert!(follows_at_once(&[]));
    assert!(!follows_at_once(&[Attribute::ProgrammaticEvent {
        event: &event,
        at_block_start: true
    }]));
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_triggers_early_keeps_its_pages() {
    let gpu = Gpu::new();
    let (kernel, event) =
        (gpu.kernel("lead_then_sample"), gpu.stream.context().new_event(None).unwrap());
    let plain = |red| {
        Procedural::new(TextureDesc::new(1024, 1024, Format::RGBA8), move |_, _| {
            [red, 0.0, 0.0, 1.0]
        })
    };
    let mut streamer =
        Streamer::new(Cuda::sparse(&gpu.stream).unwrap(), Config::default().device_budget(7 << 20))
            .unwrap();
    let (id, whole, (memory, words)) = (
        streamer.add(plain(1.0), Sampler::point()).unwrap(),
        Region::new(0, 0, 1024, 1024),
        gpu.words(),
    );
    streamer.request(id, 0, whole).unwrap();
    streamer.wait(Duration::from_secs(60)).unwrap();
    let frame = streamer.begin_frame(&gpu.stream).unwrap();
    let textures = frame.textures();
    assert!((4096..1 << 20).contains(&textures.access_window().bytes));
    let launch = Launch::new(&kernel, ONE_THREAD)
        .attribute(Attribute::AccessWindow(textures.access_window()))
        .attribute(Attribute::ProgrammaticSerialization)
        .attribute(Attribute::ProgrammaticEvent { event: &event, at_block_start: true });
    // SAFETY: these are the kernel's arguments, and `read` waits for it.
    unsafe { launch.arg(&textures).arg(&id).arg(&words).run(&gpu.stream) }.unwrap();
    frame.finish().unwrap();
    streamer.replace(id, plain(0.2)).unwrap();
    streamer.request(id, 0, whole).unwrap();
    streamer.wait(Duration::from_secs(60)).unwrap();
    assert_eq!(read::<u32>(&memory)[2], 255);
}

/// These are only advice, so the test is that a captured launch has them.
#[test]
#[ignore = "needs a GPU"]
fn advice_reaches_the_driver() {
    let gpu = Gpu::new();
    let (kernel, (_memory, words)) = (gpu.kernel("cluster_size"), gpu.words());
    let priority = *priority_range(gpu.stream.context()).unwrap().start();
    let attributes = [
        Attribute::AccessWindow(AccessWindow { address: words, ..WINDOW }),
        Attribute::Cluster([2, 1, 1]),
        Attribute::ClusterScheduling(ClusterScheduling::LoadBalancing),
        Attribute::Priority(priority),
        Attribute::SyncDomain(SyncDomain::Remote),
        Attribute::SyncDomainMap { default: 2, remote: 3 },
    ];
    set_sync_policy(&gpu.stream, SyncPolicy::Block).unwrap();
    let (stream, mut graph, mut node) =
        (gpu.stream.cu_stream(), std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: each call writes one value, and each field read is that of the attribute asked for.
    unsafe {
        let mut value = std::mem::zeroed::<sys::CUlaunchAttributeValue>();
        sys::cuStreamGetAttribute(stream, CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY, &mut value)
            .result()
            .unwrap();
        assert_eq!(value.syncPolicy, sys::CUsynchronizationPolicy::CU_SYNC_POLICY_BLOCKING_SYNC);

        sys::cuStreamBeginCapture_v2(
            stream,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        )
        .result()
        .unwrap();
        run(&gpu.stream, &kernel, 2, words, &attributes).unwrap();
        sys::cuStreamEndCapture(stream, &mut graph).result().unwrap();
        sys::cuGraphGetNodes(graph, &mut node, &mut 1).result().unwrap();
        let mut get = |id| {
            sys::cuGraphKernelNodeGetAttribute(node, id, &mut value)
                .result()
                .map(|()| value)
                .unwrap()
        };
        let window = get(CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW).accessPolicyWindow;
        assert_eq!((window.base_ptr as u64, window.num_bytes, window.hitRatio), (words, 4096, 0.5));
        assert_eq!(window.hitProp, sys::CUaccessProperty::CU_ACCESS_PROPERTY_PERSISTING);
        assert_eq!(window.missProp, sys::CUaccessProperty::CU_ACCESS_PROPERTY_STREAMING);
        let scheduling = get(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
            .clusterSchedulingPolicyPreference;
        assert_eq!(
            scheduling,
            sys::CUclusterSchedulingPolicy::CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING
        );
        assert_eq!(get(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority, priority);
        assert_eq!(
            get(CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN).memSyncDomain,
            sys::CUlaunchMemSyncDomain::CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE
        );
        let map = get(CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP).memSyncDomainMap;
        assert_eq!((map.default_, map.remote), (2, 3));
        sys::cuGraphDestroy(graph).result().unwrap();
    }
}
