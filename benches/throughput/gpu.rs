//! The benchmarks on a GPU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use miptail::cuda::{Array, Mapping, Part, Sampling, TextureObject, TileMemory};
use miptail::cudarc::driver::{
    CudaFunction, CudaModule, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{Address, Cuda, Format, Region, Sampler, Streamer, TextureDesc, TileSource};

use crate::files::Kind;
use crate::from_files::Texels;
use crate::sources::{InRam, Noise};
use crate::workloads::{
    Bench, Device, HEIGHT, LIMIT, Probe, View, WIDTH, Workload, median, quantile, shuffled_tiles,
};
use crate::{Measured, Result};

const MAX_PROBES: usize = 32768;

pub struct Gpu {
    is_atlas: bool,
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    touch: CudaFunction,
    probes: CudaSlice<u32>,
    colors: CudaSlice<u32>,
}

impl Gpu {
    pub fn new(stream: Arc<CudaStream>, is_atlas: bool) -> Result<Self> {
        // SAFETY: every buffer here is used on this one stream.
        unsafe { stream.context().disable_event_tracking() };
        let module = stream.context().load_module(Ptx::from_src(include_str!("kernels.ptx")))?;
        let (probes, colors) =
            (stream.alloc_zeros(3 * MAX_PROBES)?, stream.alloc_zeros(MAX_PROBES)?);
        Ok(Self { touch: module.load_function("touch")?, module, probes, colors, stream, is_atlas })
    }

    fn upload(&mut self, probes: &[Probe]) -> Result<()> {
        Ok(self.stream.memcpy_htod(
            bytemuck::cast_slice(probes),
            &mut self.probes.slice_mut(..3 * probes.len()),
        )?)
    }

    /// A frame over the uploaded probes. Returns the time spent in miptail's calls.
    fn frame(
        &mut self,
        streamer: &mut Streamer<Cuda>,
        count: u32,
        nanoseconds: u32,
    ) -> Result<Duration> {
        let started = Instant::now();
        let frame = streamer.begin_frame(&self.stream)?;
        let (textures, begun) = (frame.textures(), Instant::now());
        let mut launch = self.stream.launch_builder(&self.touch);
        launch.arg(&textures).arg(&self.probes).arg(&mut self.colors).arg(&count).arg(&nanoseconds);
        let grid = LaunchConfig {
            grid_dim: (count.div_ceil(128), 1, 1),
            block_dim: (128, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: these are the kernel's arguments, and `upload` has checked that `count` probes fit.
        unsafe { launch.launch(grid) }?;
        let launching = begun.elapsed();
        frame.finish()?;
        let ours = started.elapsed() - launching;
        self.stream.synchronize()?;
        Ok(ours)
    }

    fn colors(&self, count: usize) -> Result<Vec<u32>> {
        Ok(self.stream.clone_dtoh(&self.colors.slice(..count))?)
    }

    /// Tiles a second through one large copy from pinned memory.
    fn link(&self) -> Result<f64> {
        const TILES: usize = 4096;
        // SAFETY: the bytes are only ever copied.
        let host = unsafe { self.stream.context().alloc_pinned::<u8>(TILES << 16) }?;
        let mut device = self.stream.alloc_zeros::<u8>(TILES << 16)?;
        median(5, |_| {
            Ok(TILES as f64 / self.time(|| Ok(self.stream.memcpy_htod(&host, &mut device)?))?)
        })
    }

    /// Seconds in each kind of driver call that gives `count` sparse textures a tail and a tile.
    fn bare_textures(&self, count: u32) -> Result<[f64; 5]> {
        let (context, desc) = (self.stream.context(), TextureDesc::new(4096, 4096, Format::RGBA8));
        let (region, texels) = (Region::new(0, 0, 128, 128), vec![0; 64 << 10]);
        let (mut objects, mut blocks) = (Vec::new(), Vec::new());
        let (mut seconds, mut last) = ([0.0; 5], Instant::now());
        let mut lap = |call: usize| {
            seconds[call] += std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64()
        };
        for i in 0..u64::from(count) {
            let array = Arc::new(Array::sparse(context, desc)?);
            lap(0);
            for _ in 0..2 {
                objects.push(TextureObject::new(array.clone(), &Sampling::default())?);
            }
            lap(1);
            if i % 16 == 0 {
                blocks.push(TileMemory::new(context, 2 << 20)?);
            }
            lap(2);
            let parts =
                [Part::Tail { layer: 0, bytes: 0..64 << 10 }, Part::Tiles { level: 0, region }];
            for (page, part) in (i % 16 * 2..).zip(parts) {
                let to = blocks.last().map(|block| (block, page << 16));
                array.map(&self.stream, &[Mapping { part, to }])?;
            }
            lap(3);
            array.write(&self.stream, 0, region, &texels)?;
            lap(4);
        }
        Ok(seconds)
    }

    /// Seconds until the work is done.
    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.stream.synchronize()?;
        let started = Instant::now();
        work()?;
        self.stream.synchronize()?;
        Ok(started.elapsed().as_secs_f64())
    }
}

impl Device for Gpu {
    type Backend = Cuda;

    const SCALE: u32 = 1;

    fn backend_name(&self) -> &'static str {
        if self.is_atlas { "atlas" } else { "sparse" }
    }

    fn name(&self) -> Result<String> {
        Ok(self.stream.context().name()?)
    }

    fn backend(&self) -> Result<Cuda> {
        Ok(if self.is_atlas { Cuda::atlas(&self.stream) } else { Cuda::sparse(&self.stream) }?)
    }

    fn touch(
        &mut self,
        streamer: &mut Streamer<Cuda>,
        probes: &[Probe],
    ) -> Result<(Vec<u32>, Duration)> {
        self.upload(probes)?;
        let ours = self.frame(streamer, probes.len() as u32, 0)?;
        Ok((self.colors(probes.len())?, ours))
    }

    fn fill_ceiling(&mut self, _: &Noise, row: u32) -> Result<(f64, String)> {
        const TILES: u32 = 4096;
        if self.is_atlas {
            return Ok((self.link()?, "the link".into()));
        }
        let context = self.stream.context();
        let memory = TileMemory::new(context, u64::from(TILES) << 16)?;
        let mapping = |tile: u32| Mapping {
            part: Part::Tiles {
                level: 0,
                region: Region::new(tile % 256 * 128, tile / 256 * 128, 128 * row, 128),
            },
            to: Some((&memory, u64::from(tile) << 16)),
        };
        let mappings: Vec<_> = (0..TILES).step_by(row as usize).map(mapping).collect();
        let rate = median(3, |_| {
            let array = Array::sparse(context, TextureDesc::new(WIDTH, HEIGHT, Format::RGBA8))?;
            Ok(f64::from(TILES) / self.time(|| Ok(array.map(&self.stream, &mappings)?))?)
        })?;
        Ok((rate, format!("mapping rows of {row}; the link carries {:.0}", self.link()?)))
    }

    fn open_ceiling(&mut self, count: u32) -> Result<Option<f64>> {
        if self.is_atlas {
            return Ok(None);
        }
        let (desc, started) = (TextureDesc::new(4096, 4096, Format::RGBA8), Instant::now());
        let _arrays = (0..count)
            .map(|_| Array::sparse(self.stream.context(), desc))
            .collect::<miptail::Result<Vec<_>>>()?;
        Ok(Some(1e3 * started.elapsed().as_secs_f64()))
    }

    fn driver_growth(&mut self, count: u32) -> Result<Option<(f64, String)>> {
        if self.is_atlas {
            return Ok(None);
        }
        let (usual, large) = (self.bare_textures(count)?, self.bare_textures(10 * count)?);
        let growth = large.iter().sum::<f64>() / usual.iter().sum::<f64>();
        let calls = "the driver alone, for arrays, texture objects, memory, mappings and copies";
        Ok(Some((growth, format!("{calls}: {usual:.2?} to {large:.2?} s"))))
    }

    fn own_workloads() -> Vec<Workload<Self>> {
        vec![
            ("hitch", hitch),
            ("file-hitch", file_hitch),
            ("sampling", |bench| sampling(bench, "shade_dense", "shade_streamed", 1)),
            ("sampling-floor", |bench| sampling(bench, "floor_dense", "floor_streamed", 16)),
            ("sampling-incoherent", |bench| {
                sampling(bench, "scattered_dense", "scattered_streamed", 1)
            }),
            ("sampling-stochastic", |bench| sampling(bench, "floor_dense", "floor_stochastic", 16)),
            ("sampling-bicubic", |bench| sampling(bench, "floor_dense", "floor_bicubic", 16)),
        ]
    }
}

const HITCH_TILES: usize = 2048;

fn hitch(bench: &mut Bench<Gpu>) -> Result<Measured> {
    let (streamer, id) = bench.large(256)?;
    let view = |tiles: &[u32]| bench.view(id, tiles.iter().copied());
    let views: Vec<_> = shuffled_tiles(0).chunks(HITCH_TILES).map(view).collect();
    added_to_frames(bench, streamer, views.iter())
}

fn file_hitch(bench: &mut Bench<Gpu>) -> Result<Measured> {
    let (path, mut streamer) = (bench.file(Kind::Jpeg)?, bench.with_few_workers(256, true)?);
    let id = streamer.add(miptail::open(&path)?, Sampler::point().raw())?;
    let views = Texels::of(&path)?.scattered(id, HITCH_TILES / 4);
    added_to_frames(bench, streamer, views.iter().cycle().take(32))
}

/// Frames of 0.5 ms run back to back, and never wait, while the tiles of each view come and go.
fn added_to_frames<'a>(
    bench: &mut Bench<Gpu>,
    mut streamer: Streamer<Cuda>,
    views: impl Iterator<Item = &'a View>,
) -> Result<Measured> {
    let mut streaming = Vec::new();
    let mut frame = |gpu: &mut Gpu| {
        let started = Instant::now();
        gpu.frame(&mut streamer, HITCH_TILES as u32, 500_000)
            .map(|_| 1e3 * started.elapsed().as_secs_f64())
    };
    for view in views {
        let started = Instant::now();
        bench.device.upload(&view.probes)?;
        while bench.device.colors(HITCH_TILES)? != view.expected {
            streaming.push(frame(&mut bench.device)?);
            if started.elapsed() > LIMIT {
                return Err("wrong texels, or never exact".into());
            }
        }
    }
    let quiet = median(501, |_| frame(&mut bench.device))?;
    let what = format!("{} frames; a quiet one takes {quiet:.2} ms", streaming.len());
    Ok(Measured::new(quantile(streaming, 0.99) - quiet, "ms").beside(0.0, what))
}

/// Whole frames, with the engine's own kernels and the frames in which tiles report their use. They are
/// drawn by the second of two kernels, and from a dense texture by the first.
fn sampling(
    bench: &mut Bench<Gpu>,
    dense: &str,
    streamed: &str,
    anisotropy: u32,
) -> Result<Measured> {
    const FRAMES: u32 = 128;
    let (gpu, source, step) =
        (&bench.device, InRam::new(&bench.noise, 8192, 8192), 1.5f32 / 8192.0);
    let (stream, desc) = (&gpu.stream, source.1);
    let array = Array::dense(stream.context(), desc)?;
    for level in 0..desc.levels() {
        let mut texels = vec![0; desc.format().bytes_for(desc.level_extent(level)) as usize];
        source.read(level, desc.level_extent(level).into(), &mut texels)?;
        array.write(stream, level, desc.level_extent(level).into(), &texels)?;
    }
    let sampler = Sampler::anisotropic(anisotropy).address(Address::Wrap);
    let texture = TextureObject::new(array.into(), &Sampling::like(&sampler, desc.format()))?;
    let (mut streamer, handle) = (bench.streamer(512)?, texture.handle());
    let id = streamer.add(source, sampler)?;
    // Otherwise the filter is ours, which need only come near the hardware's on average.
    let has_same_filter = streamed.ends_with("_streamed") && (anisotropy == 1 || !gpu.is_atlas);

    let (dense, streamed) = (gpu.module.load_function(dense)?, gpu.module.load_function(streamed)?);
    let (mut expected, mut pixels) =
        (stream.alloc_zeros::<u32>(3840 * 2160)?, stream.alloc_zeros::<u32>(3840 * 2160)?);
    let grid =
        LaunchConfig { grid_dim: (240, 135, 1), block_dim: (16, 16, 1), shared_mem_bytes: 0 };
    let mut draw_dense = |_| -> Result<()> {
        // SAFETY: these are the kernel's arguments, and there is a pixel for each thread.
        unsafe {
            stream.launch_builder(&dense).arg(&handle).arg(&step).arg(&mut expected).launch(grid)
        }?;
        Ok(())
    };
    let mut draw = |streamer: &mut Streamer<Cuda>| -> Result<()> {
        let frame = streamer.begin_frame(stream)?;
        let textures = frame.textures();
        // SAFETY: as above.
        unsafe {
            stream
                .launch_builder(&streamed)
                .arg(&textures)
                .arg(&id)
                .arg(&step)
                .arg(&mut pixels)
                .launch(grid)
        }?;
        Ok(frame.finish().map(drop)?)
    };
    for _ in 0..3 {
        draw(&mut streamer)?;
        streamer.wait(LIMIT)?;
    }
    let misses = streamer.stats().tiles.misses;
    let plain = median(9, |_| gpu.time(|| (0..FRAMES).try_for_each(&mut draw_dense)))?;
    let ours = median(9, |_| gpu.time(|| (0..FRAMES).try_for_each(|_| draw(&mut streamer))))?;
    // In software the level differs a little from the hardware's.
    let [pixels, expected] = [stream.clone_dtoh(&pixels)?, stream.clone_dtoh(&expected)?];
    let pairs =
        bytemuck::cast_slice::<_, u8>(&pixels).iter().zip(bytemuck::cast_slice::<_, u8>(&expected));
    let gaps = pairs.map(|(&ours, &theirs)| i64::from(ours) - i64::from(theirs));
    let is_right = match has_same_filter {
        true => gaps.map(i64::abs).max() <= Some(if gpu.is_atlas { 2 } else { 0 }),
        false => gaps.sum::<i64>().abs() < pixels.len() as i64,
    };
    if !is_right || streamer.stats().tiles.misses != misses {
        return Err("wrong texels".into());
    }
    let [ours, plain] = [ours, plain].map(|seconds| 1e6 * seconds / f64::from(FRAMES));
    Ok(Measured::new(ours / plain, "x dense")
        .beside(1.0, format!("{ours:.1} against {plain:.1} µs")))
}
