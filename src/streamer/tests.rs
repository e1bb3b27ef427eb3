//! Races and faults, forced by a store that poisons fresh pages, is late with every copy and fence, and
//! runs out of memory or fails.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::backend::{Array, Connect, Fence, Payload, Polled};
use crate::texture::{Feedback, FrameIndex, Layout, Run, Slab, Tail};
use crate::{
    Address, Channels, Cpu, Cuda, Encoding, Format, Lookup, Procedural, Sampler, TextureDesc,
};

type Fill = (Arc<dyn Array>, Vec<Run>, Vec<Payload>);

struct Chaos {
    inner: Box<dyn Store>,
    rng: Rng,
    /// Fills that have only had their poison so far.
    delayed: VecDeque<Fill>,
    /// The inner numbers of the fills that have had their texels too.
    started: VecDeque<Fence>,
    issued: u64,
    done: u64,
    frames_done: FrameIndex,
    /// The slabs that the device has memory for, and the calls that work before one fails.
    slabs_left: u32,
    calls_left: u32,
}

/// Every value is a NaN, which no weight can hide.
fn poisoned(texels: &[Payload]) -> Vec<Payload> {
    let poison = |payload: &Payload| {
        let pieces = payload.pieces().to_vec();
        let bytes = Arc::new(vec![0xff; pieces.last().map_or(0, |piece| piece.bytes.end)]);
        Payload::Texels { pieces, bytes }
    };
    texels.iter().map(poison).collect()
}

fn driver_error(code: u32) -> Error {
    Error::Driver { call: "cuChaos", code, name: "a fault".into() }
}

impl Chaos {
    fn call(&mut self) -> Result<()> {
        self.calls_left = self.calls_left.checked_sub(1).ok_or(driver_error(719))?;
        Ok(())
    }

    fn catch_up(&mut self, count: usize) -> Result<()> {
        for (array, runs, texels) in self.delayed.drain(..count.min(self.delayed.len())) {
            // This maps the tiles again, which would fault a copy of poison that was still running.
            self.inner.flush()?;
            self.inner.fill(&array, &runs, &texels)?;
            self.started.push_back(self.inner.fence()?);
        }
        Ok(())
    }
}

impl Store for Chaos {
    fn open(&mut self, layout: &Layout, hints: Hints) -> Result<(Arc<dyn Array>, Tail)> {
        self.inner.open(layout, hints)
    }

    fn commit(&mut self, slab: Slab) -> Result<(), CommitError> {
        self.call().map_err(CommitError::Fatal)?;
        self.slabs_left =
            self.slabs_left.checked_sub(1).ok_or(CommitError::OutOfMemory(driver_error(2)))?;
        self.inner.commit(slab)
    }

    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], texels: &[Payload]) -> Result<()> {
        // A store keeps order, so a page's previous tenant must have had its late texels first.
        let pages = |runs: &[Run]| -> Vec<_> {
            runs.iter().flat_map(|run| (0..run.len).map(|i| run.page.plus(i))).collect()
        };
        let fresh = pages(runs);
        if self.delayed.iter().any(|late| pages(&late.1).iter().any(|page| fresh.contains(page))) {
            self.catch_up(usize::MAX)?;
        }
        self.inner.fill(array, runs, &poisoned(texels))?;
        self.inner.fence()?;
        self.call()?;
        self.delayed.push_back((array.clone(), runs.to_vec(), texels.to_vec()));
        self.issued += 1;
        Ok(())
    }

    fn fence(&mut self) -> Result<Fence> {
        self.call().map(|()| Fence(self.issued))
    }

    fn poll(&mut self) -> Result<Polled> {
        let count = usize::from(self.rng.u32(..4) == 0);
        self.catch_up(count)?;
        let inner = self.inner.poll()?;
        while self.started.pop_front_if(|fill| *fill <= inner.filled).is_some() {
            self.done += 1;
        }
        if self.rng.u32(..4) == 0 {
            self.frames_done = inner.frames_done;
        }
        Ok(Polled { filled: Fence(self.done), frames_done: self.frames_done, failed: inner.failed })
    }

    fn unmap(&mut self, array: &Arc<dyn Array>, runs: &[Run]) -> Result<()> {
        self.catch_up(usize::MAX)?;
        self.call()?;
        self.inner.unmap(array, runs)
    }

    fn flush(&mut self) -> Result<()> {
        self.catch_up(usize::MAX)?;
        self.inner.flush()
    }

    fn release(&mut self, slab: usize) {
        self.inner.release(slab);
    }

    fn feedback(&mut self) -> Vec<Feedback> {
        self.inner.feedback()
    }
}

fn chaotic<B: Backend>(backend: B, seed: u64) -> Streamer<B> {
    faulty(backend, seed, Config::default().device_budget(7 << 20), [u32::MAX; 2]).unwrap()
}

fn faulty<B: Backend>(
    backend: B,
    seed: u64,
    config: Config,
    [slabs_left, calls_left]: [u32; 2],
) -> Result<Streamer<B>> {
    let wrap = |inner, capabilities: &mut Capabilities| -> Box<dyn Store> {
        capabilities.needs_polling = true;
        let (delayed, started) = Default::default();
        Box::new(Chaos {
            inner,
            rng: Rng::with_seed(seed),
            delayed,
            started,
            issued: 0,
            done: 0,
            frames_done: FrameIndex::default(),
            slabs_left,
            calls_left,
        })
    };
    Streamer::with_store(backend, config.staging_budget(8 << 20), wrap)
}

/// Red is the same on every level, and tells this texture from others. Green and blue are the place.
fn marked(mark: u32) -> impl crate::TileSource {
    let desc = TextureDesc::new(1000, 700, Format::new(Channels::Rgba, Encoding::F32));
    Procedural::new(desc, move |level, [x, y, _]| {
        let size = desc.level_extent(level);
        [
            mark as f32,
            (x as f32 + 0.5) / size.width as f32,
            (y as f32 + 0.5) / size.height as f32,
            1.0,
        ]
    })
}

fn sampler(mark: u32) -> Sampler {
    let filters =
        [Sampler::point(), Sampler::bilinear(), Sampler::trilinear(), Sampler::anisotropic(16)];
    filters[mark as usize % 4].address(Address::Clamp).fallback([-1.0; 4])
}

fn poison_is_never_sampled<B: Backend>(seeds: std::ops::Range<u64>, backend: impl Fn() -> B) {
    for seed in seeds {
        let (mut streamer, mut rng) = (chaotic(backend(), seed), Rng::with_seed(seed));
        let mut textures: Vec<_> =
            (0..3).map(|mark| (streamer.add(marked(mark), sampler(mark)).unwrap(), mark)).collect();
        let mut exact = 0;
        for round in 0..60 {
            let (id, mark) = &mut textures[rng.usize(..3)];
            match rng.u32(..8) {
                0 => streamer.replace(*id, marked(round + 3)).map(|()| *mark = round + 3).unwrap(),
                1 => streamer.set_sampler(*id, sampler(round)).unwrap(),
                2 => streamer.set_device_budget(rng.u64(5..10) << 20).unwrap(),
                _ => {}
            }
            let corner = [0.6 * rng.f32(), 0.6 * rng.f32()];
            let places: Vec<_> =
                (0..2000).map(|_| corner.map(|c| c + 0.05 + 0.3 * rng.f32())).collect();
            let lookup = |&uv: &[f32; 2]| match rng.u32(..3) {
                0 => Lookup::grad(uv, [0.004 * rng.f32(), 0.002], [0.0, 0.001]),
                level => Lookup::level(uv, level as f32 - 1.0),
            };
            let lookups: Vec<_> = places.iter().map(lookup).collect();
            for frame in 0..12 {
                for (sample, uv) in streamer.sample(*id, &lookups).unwrap().iter().zip(&places) {
                    let [red, green, blue, _] = sample.color;
                    let error = (green - uv[0]).abs().max((blue - uv[1]).abs());
                    let is_right = (red - *mark as f32).abs() < 0.01
                        && error < if sample.exact { 0.005 } else { 0.03 };
                    assert!(
                        is_right || !sample.exact && red == -1.0,
                        "seed {seed}: {sample:?} at {uv:?} of {mark}"
                    );
                    exact += u32::from(sample.exact);
                }
                if frame == 10 {
                    streamer.wait(Duration::from_secs(60)).unwrap();
                }
            }
        }
        assert!(
            exact > 50_000 && streamer.stats().tiles.evictions > 100,
            "{exact} exact, {streamer:?}"
        );
    }
}

#[test]
fn poison_is_never_sampled_on_cpu() {
    poison_is_never_sampled(0..4, Cpu::new);
}

#[test]
#[ignore = "needs a GPU"]
fn poison_is_never_sampled_on_sparse() {
    let stream = crate::cuda::open(0).unwrap().default_stream();
    poison_is_never_sampled(0..4, || Cuda::sparse(&stream).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn poison_is_never_sampled_on_atlas() {
    let stream = crate::cuda::open(0).unwrap().default_stream();
    poison_is_never_sampled(0..4, || Cuda::atlas(&stream).unwrap());
}

#[test]
#[cfg(feature = "wgpu-30")]
fn poison_is_never_sampled_on_wgpu() {
    let backend = crate::Wgpu::open().unwrap();
    poison_is_never_sampled(0..4, || backend.clone());
}

#[test]
fn an_open_frame_keeps_its_pages_while_the_engine_evicts_them() {
    let mut streamer = chaotic(Cpu::new(), 0);
    let [old, new] = [1, 2].map(|mark| streamer.add(marked(mark), Sampler::point()).unwrap());
    let region = crate::Region::new(0, 0, 640, 576);
    streamer.read(old, 0, region).unwrap();
    let shared = streamer.shared.clone();
    let evictions = |state: &State| state.residency.totals().evictions;
    let before = evictions(&shared.state.lock());

    let frame = streamer.begin_frame().unwrap();
    let read = || {
        region.positions().step_by(61).map(|texel| frame.fetch(old, 0, texel)).collect::<Vec<_>>()
    };
    let first = read();
    let request = |state: &mut State| {
        let tiles = state.layout(new)?.tiles_in(new.slot(), 0, region);
        state.residency.request(&state.residency.with_tails(new.slot(), tiles), shared.now());
        Ok(())
    };
    shared.edit(request).unwrap();
    while evictions(&shared.state.lock()) == before {
        std::thread::yield_now();
    }
    assert!(first.iter().any(|sample| sample.exact));
    (0..50).for_each(|_| assert!(read() == first));
}

/// Reads a band of a texture from `marked(1)`, and checks it.
fn read_band<B: Backend>(streamer: &mut Streamer<B>, id: TextureId, y: u32) -> Result<()> {
    let region = crate::Region::new(0, y, 1000, 200);
    for ([x, y, _], color) in region.positions().zip(streamer.read(id, 0, region)?) {
        assert_eq!(color, [1.0, (x as f32 + 0.5) / 1000.0, (y as f32 + 0.5) / 700.0, 1.0]);
    }
    Ok(())
}

fn faults_have_their_stated_outcomes<B: Backend>(backend: impl Fn() -> B) {
    let config = || Config::default().device_budget(24 << 20);
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        // Memory runs out short of the budget: one error, and all goes on in what there is.
        let slabs = rng.u32(1..4);
        let mut streamer = faulty(backend(), seed, config(), [slabs, u32::MAX]).unwrap();
        let id = streamer.add(marked(1), Sampler::point()).unwrap();
        (0..4).for_each(|band| read_band(&mut streamer, id, 160 * band).unwrap());
        assert!(matches!(streamer.take_errors()[..], [Error::Driver { code: 2, .. }]));
        assert!(streamer.stats().device_bytes < u64::from(2 * slabs + 1) << 20, "{streamer:?}");

        // Any other call fails, or there is no memory at all: every later call says so.
        let limits = if seed == 0 { [0, u32::MAX] } else { [u32::MAX, rng.u32(..40)] };
        let (mut streamer, source) =
            (faulty(backend(), seed, config(), limits).unwrap(), Arc::new(marked(1)));
        let id = streamer.add(source.clone(), Sampler::point()).unwrap();
        let error = (0..).find_map(|_| {
            let read = read_band(&mut streamer, id, rng.u32(..500));
            read.and_then(|()| streamer.replace(id, source.clone())).err()
        });
        for error in [error, streamer.wait(Duration::MAX).err(), streamer.sample(id, &[]).err()] {
            assert!(matches!(error, Some(Error::Driver { call: "cuChaos", .. })), "{error:?}");
        }
        drop(streamer);
        assert_eq!(Arc::strong_count(&source), 1);
    }
    let pooled = faulty(backend(), 0, config().hints(Hints::POOLED_ALLOCATION), [1, u32::MAX]);
    assert!(matches!(pooled, Err(Error::Driver { code: 2, .. })));
}

#[test]
fn faults_have_their_stated_outcomes_on_cpu() {
    faults_have_their_stated_outcomes(Cpu::new);
}

#[test]
#[ignore = "needs a GPU"]
fn faults_have_their_stated_outcomes_on_a_gpu() {
    let stream = crate::cuda::open(0).unwrap().default_stream();
    faults_have_their_stated_outcomes(|| Cuda::sparse(&stream).unwrap());
    faults_have_their_stated_outcomes(|| Cuda::atlas(&stream).unwrap());
}

/// Asks the driver to pin more memory than any host can address.
struct Greedy(Cuda);

impl Backend for Greedy {}

impl Connect for Greedy {
    type Front = <Cuda as Connect>::Front;

    fn capabilities(&self, hints: Hints) -> Result<Capabilities> {
        self.0.capabilities(hints)
    }

    fn connect(self, setup: Setup) -> Result<Connection<Self::Front>> {
        self.0.connect(Setup { staging_budget: 1 << 60, ..setup })
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_lack_of_pinned_memory_is_an_error_that_harms_no_later_streamer() {
    let stream = crate::cuda::open(0).unwrap().default_stream();
    let error = Streamer::new(Greedy(Cuda::atlas(&stream).unwrap()), Config::default()).err();
    assert!(matches!(error, Some(Error::Driver { call: "cuMemHostAlloc", .. })), "{error:?}");
    let mut streamer = Streamer::new(Cuda::atlas(&stream).unwrap(), Config::default()).unwrap();
    let id = streamer.add(marked(1), Sampler::point()).unwrap();
    read_band(&mut streamer, id, 0).unwrap();
}

/// Textures of several formats take turns in a budget that holds few of them.
fn formats_take_turns<B: Backend>(backend: B) {
    let mut streamer = Streamer::new(backend, Config::default().device_budget(12 << 20)).unwrap();
    let formats = [
        Format::RGBA8,
        Format::new(Channels::Rgba, Encoding::F32),
        Format::new(Channels::Rgba, Encoding::F16),
        Format::new(Channels::Rgba, Encoding::Unorm16),
    ];
    let color = |index: usize, [x, y, _]: [u32; 3]| {
        [x / 3 % 2, y / 5 % 2, index as u32 % 2, index as u32 / 2].map(|bit| bit as f32)
    };
    let add = |(index, format)| {
        let source =
            Procedural::new(TextureDesc::new(1500, 900, format), move |_, at| color(index, at));
        streamer.add(source, Sampler::point()).unwrap()
    };
    let ids: Vec<_> = formats.into_iter().enumerate().map(add).collect();
    for (index, &id) in ids.iter().enumerate().cycle().take(8) {
        let region = crate::Region::new(0, 0, 1500, 900);
        let read = streamer.read(id, 0, region).unwrap();
        assert!(region.positions().zip(read).all(|(at, read)| read == color(index, at)), "{index}");
    }
    assert!(streamer.stats().peak_device_bytes <= 12 << 20, "{streamer:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_paths_for_a_device_that_fails_its_checks_give_the_same_texels() {
    let stream = crate::cuda::open(0).unwrap().default_stream();
    for backend in [Cuda::sparse(&stream), Cuda::atlas(&stream)] {
        let backend = backend.unwrap().on_the_safe_path();
        formats_take_turns(backend.clone());
        poison_is_never_sampled(0..1, || backend.clone());
    }
}
