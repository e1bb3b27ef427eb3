//! One frame, on each backend.

use std::sync::{Arc, Mutex};

use miptail::cuda::{Array, Sampling, TextureObject};
use miptail::cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg,
};
use miptail::cudarc::nvrtc::Ptx;
use miptail::{
    Backend, Channels, Cpu, Cuda, Lookup, Region, Sampler, Streamer, TextureId, TileSource,
};

use crate::Result;

pub const WIDTH: u32 = 1280;
pub const HEIGHT: u32 = 720;
const BYTES: usize = (WIDTH * HEIGHT * 4) as usize;

/// One moment of a flight.
pub trait Camera: DeviceRepr + bytemuck::Pod + Sync {
    const SAMPLER: Sampler;
    /// Its kernel `shade` does on a GPU what the method does on the CPU.
    const PTX: &str;
    /// And so does its WGSL function `shade`, but for the encoding as sRGB.
    #[cfg(feature = "wgpu-30")]
    const WGSL: &str;

    /// `time` runs from 0 to 1, over a texture `side` texels wide.
    fn at(time: f32, side: u32) -> Self;
    fn shade(&self, x: u32, y: u32, sample: impl Fn(Lookup) -> [f32; 4]) -> [u8; 4];
}

pub fn to_srgb(v: f32) -> u8 {
    (0.5 + 255.0 * if v <= 0.0031308 { 12.92 * v } else { 1.055 * v.powf(1.0 / 2.4) - 0.055 }) as u8
}

pub trait Renderer {
    type Backend: Backend;

    /// RGBA pixels.
    fn draw(
        &mut self,
        streamer: &mut Streamer<Self::Backend>,
        id: TextureId,
        camera: &impl Camera,
    ) -> Result<Vec<u8>>;
}

pub struct OnCpu;

impl Renderer for OnCpu {
    type Backend = Cpu;

    fn draw(
        &mut self,
        streamer: &mut Streamer<Cpu>,
        id: TextureId,
        camera: &impl Camera,
    ) -> Result<Vec<u8>> {
        let (frame, mut pixels) = (streamer.begin_frame()?, vec![[0; 4]; BYTES / 4]);
        let rows = Mutex::new((0..).zip(pixels.chunks_mut(WIDTH as usize)));
        let draw_rows = || {
            for (y, row) in std::iter::from_fn(|| rows.lock().ok()?.next()) {
                for (x, pixel) in (0..).zip(row) {
                    *pixel = camera.shade(x, y, |lookup| frame.sample(id, lookup).color);
                }
            }
        };
        let cores = std::thread::available_parallelism()?.get();
        std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(draw_rows))));
        frame.finish()?;
        Ok(pixels.into_flattened())
    }
}

pub struct OnGpu {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    pixels: CudaSlice<u8>,
    dense: Option<TextureObject>,
}

impl OnGpu {
    pub fn new(stream: Arc<CudaStream>, ptx: &str) -> Result<Self> {
        let module = stream.context().load_module(Ptx::from_src(ptx))?;
        Ok(Self {
            kernel: module.load_function("shade")?,
            pixels: stream.alloc_zeros(BYTES)?,
            dense: None,
            stream,
        })
    }

    /// From now on, draws from a plain dense copy of `source`, read without the streamer.
    pub fn use_dense(&mut self, source: &dyn TileSource, sampler: &Sampler) -> Result<()> {
        let (info, desc) = (source.info(), source.info().desc());
        let is_whole = info
            .stored_levels()
            .iter()
            .map(|level| level.extent)
            .eq((0..desc.levels()).map(|l| desc.level_extent(l)));
        if !is_whole || desc.format().channels() != Channels::Rgba {
            return Err(
                "--check needs a colour picture with all its levels, as `miptail bake` writes"
                    .into(),
            );
        }
        let array = Array::dense(self.stream.context(), desc)?;
        for (level, stored) in (0..).zip(info.stored_levels()) {
            let (size, tile) = (stored.extent, stored.tile.unwrap_or(stored.extent));
            for [column, row, _] in Region::new(
                0,
                0,
                size.width.div_ceil(tile.width),
                size.height.div_ceil(tile.height),
            )
            .positions()
            {
                let (x, y) = (column * tile.width, row * tile.height);
                let region = Region::new(
                    x,
                    y,
                    tile.width.min(size.width - x),
                    tile.height.min(size.height - y),
                );
                let mut texels = vec![0; desc.format().bytes_for(region.extent()) as usize];
                source.read(level, region, &mut texels)?;
                array.write(&self.stream, level, region, &texels)?;
            }
        }
        self.dense =
            Some(TextureObject::new(array.into(), &Sampling::like(sampler, desc.format()))?);
        Ok(())
    }
}

impl Renderer for OnGpu {
    type Backend = Cuda;

    fn draw(
        &mut self,
        streamer: &mut Streamer<Cuda>,
        id: TextureId,
        camera: &impl Camera,
    ) -> Result<Vec<u8>> {
        let frame = streamer.begin_frame(&self.stream)?;
        let (textures, dense) =
            (frame.textures(), self.dense.as_ref().map_or(0, TextureObject::handle));
        let grid = LaunchConfig {
            grid_dim: (WIDTH / 16, HEIGHT / 16, 1),
            block_dim: (16, 16, 1),
            shared_mem_bytes: 0,
        };
        let mut launch = self.stream.launch_builder(&self.kernel);
        launch.arg(&textures).arg(&id).arg(&dense).arg(camera).arg(&mut self.pixels);
        // SAFETY: these are the kernel's arguments, and there is a pixel for each thread.
        unsafe { launch.launch(grid) }?;
        frame.finish()?;
        Ok(self.stream.clone_dtoh(&self.pixels)?)
    }
}
