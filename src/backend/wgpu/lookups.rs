//! Sampling for the host: the passes of `shaders/lookups.wgsl`.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wgpu::BufferUsages as Usage;

use super::device::{Gpu, Mapping};
use super::{Wgpu, shader};
use crate::backend::arguments::{RawDerivatives, RawLookup, RawRaster, RawSample};
use crate::error::require;
use crate::texture::{Derivatives, Lookup, Raster, Region, Sample, TextureId};
use crate::{Error, Result};

/// The most items in one dispatch. Their buffers are then within wgpu's default limits.
const BATCH: usize = 1 << 20;
const WORKGROUP: usize = 64;

/// These take a driver a while to compile, so each is made on first use, and a backend's clones share it.
#[derive(Default)]
pub(super) struct Pipelines {
    program: OnceLock<Result<Program>>,
    compute: Mutex<FxHashMap<&'static str, wgpu::ComputePipeline>>,
    render: Mutex<FxHashMap<wgpu::TextureFormat, wgpu::RenderPipeline>>,
}

struct Program {
    module: wgpu::ShaderModule,
    job_layout: wgpu::BindGroupLayout,
    layout: wgpu::PipelineLayout,
}

impl Program {
    fn new(backend: &Wgpu) -> Self {
        let (device, label) = (backend.device(), Some("miptail lookups"));
        let source = wgpu::ShaderSource::Wgsl(
            (backend.wgsl(0) + include_str!("shaders/lookups.wgsl")).into(),
        );
        let job_layout = shader::layout_with_buffers(device, "miptail lookups", []);
        let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &[Some(&backend.layout), Some(&job_layout)],
            immediate_size: 0,
        });
        Self {
            module: device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            job_layout,
            layout,
        }
    }

    fn compute(&self, device: &wgpu::Device, entry_point: &str) -> wgpu::ComputePipeline {
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(entry_point),
            layout: Some(&self.layout),
            module: &self.module,
            entry_point: Some(entry_point),
            compilation_options: Default::default(),
            cache: None,
        })
    }

    fn render(&self, device: &wgpu::Device, format: wgpu::TextureFormat) -> wgpu::RenderPipeline {
        use wgpu::TextureFormat::*;
        let takes_light = format.is_srgb()
            || matches!(
                format,
                R16Float
                    | Rg16Float
                    | Rgba16Float
                    | R32Float
                    | Rg32Float
                    | Rgba32Float
                    | Rg11b10Ufloat
            );
        device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: Some("miptail draw"),
            layout: Some(&self.layout),
            vertex: wgpu::VertexState {
                module: &self.module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(wgpu::FragmentState {
                module: &self.module,
                entry_point: Some(if takes_light { "draw_linear" } else { "draw_srgb" }),
                compilation_options: Default::default(),
                targets: &[Some(format.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        })
    }
}

fn cached<K: Eq + std::hash::Hash, P: Clone>(
    cache: &Mutex<FxHashMap<K, P>>,
    key: K,
    make: impl FnOnce() -> Result<P>,
) -> Result<P> {
    let mut cache = cache.lock();
    let pipeline = cache.get(&key).cloned().map_or_else(make, Ok)?;
    Ok(cache.entry(key).or_insert(pipeline).clone())
}

/// A pass that has been submitted, and the output that it will have.
struct Pending {
    gpu: Gpu,
    submission: wgpu::SubmissionIndex,
    output: Mapping,
}

impl Pending {
    fn wait<T>(self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.gpu.wait_for(self.submission)?;
        self.output.read(read)
    }
}

/// A picture that [`Streamer::draw_to`](crate::Streamer::draw_to) has submitted. It can simply be dropped.
pub struct Drawing(Pending);

impl Drawing {
    /// Waits until the GPU has drawn it, and returns whether every sample was exact.
    pub fn wait(self) -> Result<bool> {
        self.0.wait(|bytes| bytes[0] == 0)
    }
}

impl std::fmt::Debug for Drawing {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Drawing").finish_non_exhaustive()
    }
}

/// Lookups of one texture, within a frame.
pub(super) struct Lookups<'a> {
    pub backend: &'a Wgpu,
    pub frame: &'a wgpu::BindGroup,
    pub id: TextureId,
}

fn batches(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(BATCH).map(move |start| start..len.min(start + BATCH))
}

fn raw(lookups: &[Lookup]) -> Vec<u8> {
    bytemuck::pod_collect_to_vec(&lookups.iter().map(RawLookup::new).collect::<Vec<_>>())
}

impl Lookups<'_> {
    fn program(&self) -> Result<&Program> {
        let make = || self.backend.gpu.checked(|| Program::new(self.backend));
        self.backend.pipelines.program.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    /// Submits the pass that `record` makes, given the job's bind group.
    fn submit(
        &self,
        items: &Range<usize>,
        input: &[u8],
        output_bytes: usize,
        record: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::BindGroup),
    ) -> Result<Pending> {
        let (gpu, program, size) = (&self.backend.gpu, self.program()?, output_bytes as u64);
        let job = [
            self.id.to_bits(),
            u32::try_from(items.start).map_err(Error::other)?,
            items.len() as u32,
            0,
        ];
        gpu.checked(|| {
            let job = gpu.filled_buffer("miptail job", bytemuck::bytes_of(&job), Usage::UNIFORM);
            let input = gpu.filled_buffer("miptail input", input, Usage::STORAGE);
            let output = gpu.buffer("miptail output", size, Usage::STORAGE | Usage::COPY_SRC);
            let buffers = [&job, &input, &output].map(wgpu::Buffer::as_entire_binding);
            let (mut encoder, readback) =
                (gpu.encoder("miptail lookups"), gpu.readback_buffer(size));
            record(&mut encoder, &shader::bind_group(&gpu.device, &program.job_layout, buffers));
            encoder.copy_buffer_to_buffer(&output, 0, &readback, 0, size);
            let output = Mapping::after(&encoder, readback, wgpu::MapMode::Read);
            Pending { gpu: gpu.clone(), submission: gpu.queue.submit([encoder.finish()]), output }
        })
    }

    fn dispatch(
        &self,
        entry_point: &'static str,
        items: &Range<usize>,
        input: &[u8],
        output_bytes: usize,
    ) -> Result<Pending> {
        let (gpu, program) = (&self.backend.gpu, self.program()?);
        let make = || gpu.checked(|| program.compute(&gpu.device, entry_point));
        let pipeline = cached(&self.backend.pipelines.compute, entry_point, make)?;
        self.submit(items, input, output_bytes, |encoder, job| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, self.frame, &[]);
            pass.set_bind_group(1, job, &[]);
            pass.dispatch_workgroups(items.len().div_ceil(WORKGROUP) as u32, 1, 1);
        })
    }

    fn gather<Raw: bytemuck::Pod, T: From<Raw>>(
        &self,
        entry_point: &'static str,
        len: usize,
        input: impl Fn(Range<usize>) -> Vec<u8>,
    ) -> Result<Vec<T>> {
        let (mut samples, size) = (Vec::with_capacity(len), size_of::<Raw>());
        for items in batches(len) {
            self.dispatch(entry_point, &items, &input(items.clone()), items.len() * size)?.wait(
                |bytes| {
                    samples.extend(
                        bytes.chunks(size).map(bytemuck::pod_read_unaligned::<Raw>).map(T::from),
                    );
                },
            )?;
        }
        Ok(samples)
    }

    pub fn sample(&self, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        // The other filters take a driver as long again to compile.
        let entry_point =
            if lookups.iter().all(Lookup::is_plain) { "sample_lookups" } else { "filter_lookups" };
        self.gather::<RawSample, _>(entry_point, lookups.len(), |items| raw(&lookups[items]))
    }

    pub fn derivatives(&self, lookups: &[Lookup]) -> Result<Vec<Derivatives>> {
        self.gather::<RawDerivatives, _>("derive_lookups", lookups.len(), |items| {
            raw(&lookups[items])
        })
    }

    pub fn read(&self, level: u32, region: Region) -> Result<Vec<Sample>> {
        let words = [&[level][..], &region.start(), &region.extent().axes()].concat();
        self.gather::<RawSample, _>("read_region", region.extent().texels() as usize, |_| {
            bytemuck::cast_slice(&words).to_vec()
        })
    }

    pub fn draw(&self, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool> {
        let (raw, mut is_exact) = (RawRaster::new(raster), true);
        for items in batches(pixels.len()) {
            self.dispatch("draw_raster", &items, bytemuck::bytes_of(&raw), 4 + 4 * items.len())?
                .wait(|bytes| {
                    is_exact &= bytes[0] == 0;
                    pixels[items.clone()].as_flattened_mut().copy_from_slice(&bytes[4..]);
                })?;
        }
        Ok(is_exact)
    }

    pub fn draw_to(&self, raster: &Raster, target: &wgpu::Texture) -> Result<Drawing> {
        require!(
            target.usage().contains(wgpu::TextureUsages::RENDER_ATTACHMENT)
                && target.sample_count() == 1,
            "a texture to draw to needs the usage RENDER_ATTACHMENT, and one sample a pixel"
        );
        let (gpu, program, format) = (&self.backend.gpu, self.program()?, target.format());
        let make = || gpu.checked(|| program.render(&gpu.device, format));
        let pipeline = cached(&self.backend.pipelines.render, format, make)?;
        let record = |encoder: &mut wgpu::CommandEncoder, job: &wgpu::BindGroup| {
            let view = &target.create_view(&wgpu::TextureViewDescriptor {
                dimension: Some(wgpu::TextureViewDimension::D2),
                mip_level_count: Some(1),
                ..Default::default()
            });
            let color = wgpu::RenderPassColorAttachment {
                view,
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            };
            let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
                color_attachments: &[Some(color)],
                ..Default::default()
            });
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, self.frame, &[]);
            pass.set_bind_group(1, job, &[]);
            pass.draw(0..3, 0..1);
        };
        self.submit(&(0..0), bytemuck::bytes_of(&RawRaster::new(raster)), 8, record).map(Drawing)
    }
}
