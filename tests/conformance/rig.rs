//! What the tests need of a backend, and helpers that they share.

use std::sync::Arc;
use std::time::Duration;

use miptail::cuda::{Array, Sampling, TextureObject};
use miptail::cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{
    Backend, Config, Cpu, Cuda, Filter, Format, Lookup, Region, Result, Sample, Shape, SourceInfo,
    Streamer, TextureDesc, TextureId, TileSource, Waited,
};
use parking_lot::{Condvar, Mutex};

use crate::reference::{self, Coded, Query, Settings};

/// Only a hang takes this long.
pub const FOREVER: Duration = Duration::from_secs(300);

pub type Dense = Box<dyn Fn(&Settings, &[Query]) -> Vec<[f32; 4]>>;

pub trait Rig {
    type Backend: Backend;
    const NAME: &str;
    /// Whether it decodes stored tiles on the device.
    const DECODES: bool = false;

    fn backend() -> Self::Backend;

    /// A dense copy of a texture, to judge by.
    fn dense(source: Coded) -> Dense;

    fn streamer(budget_mib: u64) -> Streamer<Self::Backend> {
        Streamer::new(Self::backend(), config(budget_mib)).unwrap()
    }
}

pub fn config(budget_mib: u64) -> Config {
    Config::default().device_budget(budget_mib << 20).staging_budget(16 << 20).workers(3)
}

impl Rig for Cpu {
    type Backend = Cpu;
    const NAME: &str = "cpu";

    fn backend() -> Cpu {
        Cpu::new()
    }

    fn dense(source: Coded) -> Dense {
        Box::new(move |settings, queries| {
            queries.iter().map(|query| reference::sample(&source, settings, query)).collect()
        })
    }
}

#[cfg(feature = "wgpu-30")]
impl Rig for miptail::Wgpu {
    type Backend = Self;
    const NAME: &str = "wgpu";

    /// All tests share one device, and so the pipelines that are slow to compile.
    fn backend() -> Self {
        static SHARED: std::sync::LazyLock<miptail::Wgpu> =
            std::sync::LazyLock::new(|| crate::shaders::open(miptail::Wgpu::FEATURES));
        SHARED.clone()
    }

    fn dense(source: Coded) -> Dense {
        Cpu::dense(source)
    }
}

pub fn stream() -> Arc<CudaStream> {
    miptail::cuda::open(0).unwrap().new_stream().unwrap()
}

pub fn kernel(stream: &CudaStream, name: &str) -> CudaFunction {
    let module = stream.context().load_module(Ptx::from_src(include_str!("kernels.ptx"))).unwrap();
    module.load_function(name).unwrap()
}

pub struct Sparse;

impl Rig for Sparse {
    type Backend = Cuda;
    const NAME: &str = "sparse";
    const DECODES: bool = true;

    fn backend() -> Cuda {
        Cuda::sparse(&stream()).unwrap()
    }

    fn dense(source: Coded) -> Dense {
        let (stream, desc) = (stream(), source.desc);
        let (array, kernel) =
            (Arc::new(Array::dense(stream.context(), desc).unwrap()), kernel(&stream, "dense"));
        for level in 0..desc.levels() {
            let extent = desc.level_extent(level);
            let mut texels = vec![0; desc.format().bytes_for(extent) as usize];
            source.read(level, extent.into(), &mut texels).unwrap();
            array.write(&stream, level, extent.into(), &texels).unwrap();
        }
        Box::new(move |settings, queries| {
            let texture = TextureObject::new(
                array.clone(),
                &Sampling::like(&settings.sampler(), desc.format()),
            )
            .unwrap();
            let input = stream.clone_htod(bytemuck::cast_slice::<_, u32>(queries)).unwrap();
            let mut colors = stream.alloc_zeros::<f32>(4 * queries.len()).unwrap();
            let shape =
                u32::from(desc.shape() != Shape::Flat) + u32::from(desc.shape() == Shape::Volume);
            let (handle, count) = (texture.handle(), queries.len() as u32);
            let mut launch = stream.launch_builder(&kernel);
            launch.arg(&handle).arg(&shape).arg(&input).arg(&mut colors).arg(&count);
            // SAFETY: these are the kernel's arguments, and there is a colour for each query.
            unsafe { launch.launch(LaunchConfig::for_num_elems(count)) }.unwrap();
            let colors = stream.clone_dtoh(&colors).unwrap();
            stream.synchronize().unwrap();
            colors
                .as_chunks()
                .0
                .iter()
                .map(|&color| reference::expand(desc.format(), color))
                .collect()
        })
    }
}

pub struct Atlas;

impl Rig for Atlas {
    type Backend = Cuda;
    const NAME: &str = "atlas";
    const DECODES: bool = true;

    fn backend() -> Cuda {
        Cuda::atlas(&stream()).unwrap()
    }

    /// By gradients it filters as the CPU does. Otherwise it is the hardware within each level, but
    /// blends levels without rounding the eight weights to 8 bits.
    fn dense(source: Coded) -> Dense {
        let (hardware, textbook) = (Sparse::dense(source), Cpu::dense(source));
        Box::new(move |settings, queries| {
            if queries[0].has_gradients != 0 {
                return textbook(settings, queries);
            } else if settings.filter != Filter::Trilinear {
                return hardware(settings, queries);
            }
            let [fine, coarse] = [f32::floor, f32::ceil].map(|round| {
                let whole =
                    queries.iter().map(|&query| Query { level: round(query.level), ..query });
                hardware(settings, &whole.collect::<Vec<_>>())
            });
            let blend = |i: usize| {
                std::array::from_fn(|c| {
                    fine[i][c] + (coarse[i][c] - fine[i][c]) * queries[i].level.fract()
                })
            };
            (0..queries.len()).map(blend).collect()
        })
    }
}

/// Runs frames until all the lookups are exact.
pub fn settle<B: Backend>(
    streamer: &mut Streamer<B>,
    id: TextureId,
    lookups: &[Lookup],
) -> Vec<Sample> {
    for _ in 0..20 {
        let samples = streamer.sample(id, lookups).unwrap();
        if samples.iter().all(|sample| sample.exact) {
            return samples;
        }
        let waited = streamer.wait(FOREVER).unwrap();
        assert!(
            matches!(waited, Waited::Resident | Waited::OverBudget),
            "{waited:?}: {:?}",
            streamer.take_errors()
        );
    }
    panic!("never exact: {streamer:?}");
}

pub fn square(side: u32, seed: u32) -> Coded {
    Coded { desc: TextureDesc::new(side, side, Format::RGBA8), seed }
}

/// Settles on some tiles, and checks a texel of each.
pub fn check<B: Backend>(streamer: &mut Streamer<B>, id: TextureId, source: Coded, view: Region) {
    let samples = settle(streamer, id, &tiles(source.desc.extent().width, view));
    for (sample, [x, y, _]) in samples.iter().zip(view.positions()) {
        assert!(
            distance(sample.color, source.color(0, [x * 128 + 64, y * 128 + 64, 0])) < 1e-6,
            "tile {x},{y}"
        );
    }
}

/// A lookup of level 0 in the middle of each 128-texel tile of a square texture.
pub fn tiles(side: u32, tiles: Region) -> Vec<Lookup> {
    let uv = |tile: u32| (tile as f32 * 128.0 + 64.5) / side as f32;
    tiles.positions().map(|[x, y, _]| Lookup::level([uv(x), uv(y)], 0.0)).collect()
}

pub fn distance(a: [f32; 4], b: [f32; 4]) -> f32 {
    let gaps = (0..4).map(|c| (a[c] - b[c]).abs());
    gaps.map(|gap| if gap.is_nan() { f32::INFINITY } else { gap }).fold(0.0, f32::max)
}

/// A source that asks a function about each read first.
pub struct Hooked<S, F> {
    pub source: S,
    pub info: SourceInfo,
    pub before: F,
}

pub fn hooked<S: TileSource, F: Fn(u32, Region) -> Result<()>>(
    source: S,
    before: F,
) -> Hooked<S, F> {
    Hooked { info: source.info(), source, before }
}

impl<S: TileSource, F: Fn(u32, Region) -> Result<()> + Send + Sync> TileSource for Hooked<S, F> {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        (self.before)(level, region)?;
        self.source.read(level, region, out)
    }
}

/// Holds reads up until it is opened, and lists them.
#[derive(Default)]
pub struct Gate {
    is_open: Mutex<bool>,
    opened: Condvar,
    pub reads: Mutex<Vec<(u32, Region)>>,
}

pub fn gated(source: Coded) -> (impl TileSource, Arc<Gate>) {
    let gate = Arc::new(Gate::default());
    let held = gate.clone();
    (hooked(source, move |level, region| held.pass(level, region)), gate)
}

impl Gate {
    pub fn pass(&self, level: u32, region: Region) -> Result<()> {
        self.reads.lock().push((level, region));
        self.opened.wait_while(&mut self.is_open.lock(), |is_open| !*is_open);
        Ok(())
    }

    pub fn open(&self) {
        *self.is_open.lock() = true;
        self.opened.notify_all();
    }
}
