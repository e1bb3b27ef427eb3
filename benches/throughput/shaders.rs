//! The benchmarks' side of wgpu: its shaders, its ceiling, and the cost of sampling.

use std::time::{Duration, Instant};

use miptail::{Sampler, Streamer, TileSource, Wgpu, wgpu};
use wgpu::BufferUsages as Usage;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

use crate::sources::{InRam, Noise};
use crate::workloads::{Bench, Device, LIMIT, Probe, Workload, median};
use crate::{Measured, Result};

pub struct Shaders {
    backend: Wgpu,
    module: wgpu::ShaderModule,
    /// Of the probes and the colours.
    layout: wgpu::BindGroupLayout,
    touch: wgpu::ComputePipeline,
}

fn record(
    encoder: &mut wgpu::CommandEncoder,
    pipeline: &wgpu::ComputePipeline,
    groups: [Option<&wgpu::BindGroup>; 3],
    [x, y]: [u32; 2],
) {
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(pipeline);
    (0..).zip(groups).for_each(|(index, group)| pass.set_bind_group(index, group, &[]));
    pass.dispatch_workgroups(x, y, 1);
}

fn layout<const N: usize>(
    device: &wgpu::Device,
    types: [wgpu::BindingType; N],
) -> wgpu::BindGroupLayout {
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty,
        count: None,
    };
    let entries = &(0..).zip(types).map(entry).collect::<Vec<_>>();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries })
}

fn pipeline(
    device: &wgpu::Device,
    module: &wgpu::ShaderModule,
    name: &str,
    bind_group_layouts: &[Option<&wgpu::BindGroupLayout>],
) -> wgpu::ComputePipeline {
    let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts, ..Default::default() };
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(name),
        layout: Some(&device.create_pipeline_layout(&layout)),
        module,
        entry_point: Some(name),
        compilation_options: Default::default(),
        cache: None,
    })
}

fn texture(side: u32, mip_level_count: u32) -> wgpu::TextureDescriptor<'static> {
    wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: side, height: side, depth_or_array_layers: 1 },
        mip_level_count,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba8Unorm,
        usage: wgpu::TextureUsages::TEXTURE_BINDING | wgpu::TextureUsages::COPY_DST,
        view_formats: &[],
    }
}

impl Shaders {
    pub fn new() -> Result<Self> {
        let backend = Wgpu::open()?;
        let (device, source) = (backend.device(), backend.wgsl(0) + include_str!("kernels.wgsl"));
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        });
        let storage = |read_only| {
            let ty = wgpu::BufferBindingType::Storage { read_only };
            wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None }
        };
        let layout = layout(device, [true, false].map(storage));
        let touch =
            pipeline(device, &module, "touch", &[Some(backend.bind_group_layout()), Some(&layout)]);
        Ok(Self { backend, module, layout, touch })
    }

    fn buffer(&self, size: usize, usage: Usage) -> wgpu::Buffer {
        let descriptor = wgpu::BufferDescriptor {
            label: None,
            size: size as u64,
            usage,
            mapped_at_creation: false,
        };
        self.backend.device().create_buffer(&descriptor)
    }

    fn group(
        &self,
        layout: &wgpu::BindGroupLayout,
        resources: [wgpu::BindingResource; 2],
    ) -> wgpu::BindGroup {
        let entries = &(0..)
            .zip(resources)
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect::<Vec<_>>();
        self.backend.device().create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries,
        })
    }

    /// Binds probes and a buffer for this many colours.
    fn bind(&self, probes: &[Probe], count: usize) -> (wgpu::BindGroup, wgpu::Buffer) {
        let probes = BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(probes),
            usage: Usage::STORAGE,
        };
        let (probes, colors) = (
            self.backend.device().create_buffer_init(&probes),
            self.buffer(4 * count, Usage::STORAGE | Usage::COPY_SRC),
        );
        (self.group(&self.layout, [&probes, &colors].map(wgpu::Buffer::as_entire_binding)), colors)
    }

    fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) {
        let mut encoder = self.backend.device().create_command_encoder(&Default::default());
        record(&mut encoder);
        self.backend.queue().submit([encoder.finish()]);
    }

    fn dispatch(
        &self,
        pipeline: &wgpu::ComputePipeline,
        groups: [Option<&wgpu::BindGroup>; 3],
        grid: [u32; 2],
    ) {
        self.submit(|encoder| record(encoder, pipeline, groups, grid));
    }

    fn map(&self, buffer: &wgpu::Buffer, mode: wgpu::MapMode) -> Result<()> {
        let (sender, mapped) = std::sync::mpsc::channel();
        buffer.map_async(mode, .., move |result| _ = sender.send(result));
        self.backend.device().poll(wgpu::PollType::wait_indefinitely())?;
        Ok(mapped.recv()??)
    }

    fn read(&self, buffer: &wgpu::Buffer) -> Result<Vec<u32>> {
        let readback = self.buffer(buffer.size() as usize, Usage::MAP_READ | Usage::COPY_DST);
        self.submit(|encoder| encoder.copy_buffer_to_buffer(buffer, 0, &readback, 0, None));
        self.map(&readback, wgpu::MapMode::Read)?;
        Ok(bytemuck::pod_collect_to_vec(&readback.get_mapped_range(..)?))
    }

    /// Seconds until the GPU has done some work.
    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let started = Instant::now();
        work()?;
        self.backend.device().poll(wgpu::PollType::wait_indefinitely())?;
        Ok(started.elapsed().as_secs_f64())
    }
}

impl Device for Shaders {
    type Backend = Wgpu;
    const SCALE: u32 = 1;

    fn name(&self) -> Result<String> {
        let wgpu::AdapterInfo { name, backend, .. } = self.backend.device().adapter_info();
        Ok(format!("{name}, through {backend}"))
    }

    fn backend_name(&self) -> &'static str {
        "wgpu"
    }

    fn backend(&self) -> Result<Wgpu> {
        Ok(self.backend.clone())
    }

    fn touch(
        &mut self,
        streamer: &mut Streamer<Wgpu>,
        probes: &[Probe],
    ) -> Result<(Vec<u32>, Duration)> {
        let ((own, colors), started) = (self.bind(probes, probes.len()), Instant::now());
        let frame = streamer.begin_frame()?;
        let beginning = started.elapsed();
        self.dispatch(
            &self.touch,
            [Some(frame.bind_group()), Some(&own), None],
            [probes.len().div_ceil(64) as u32, 1],
        );
        let started = Instant::now();
        frame.finish()?;
        let spent = beginning + started.elapsed();
        Ok((self.read(&colors)?, spent))
    }

    fn fill_ceiling(&mut self, noise: &Noise, _: u32) -> Result<(f64, String)> {
        const BYTES: usize = 4 * 8192 * 8192;
        let (buffer, texture) = (
            &self.buffer(BYTES, Usage::MAP_WRITE | Usage::COPY_SRC),
            self.backend.device().create_texture(&texture(8192, 1)),
        );
        let layout =
            wgpu::TexelCopyBufferLayout { bytes_per_row: Some(4 * 8192), ..Default::default() };
        let seconds = median(5, |run| {
            self.map(buffer, wgpu::MapMode::Write)?;
            self.time(|| {
                buffer
                    .get_mapped_range_mut(..)?
                    .copy_from_slice(&noise.bytes()[run as usize % 4 * BYTES..][..BYTES]);
                buffer.unmap();
                self.submit(|encoder| {
                    encoder.copy_buffer_to_texture(
                        wgpu::TexelCopyBufferInfo { buffer, layout },
                        texture.as_image_copy(),
                        texture.size(),
                    )
                });
                Ok(())
            })
        })?;
        Ok(((BYTES >> 16) as f64 / seconds, "one large copy, refilled from RAM".into()))
    }

    fn open_ceiling(&mut self, _: u32) -> Result<Option<f64>> {
        Ok(None)
    }

    fn own_workloads() -> Vec<Workload<Self>> {
        vec![
            ("sampling", |bench| sampling(bench, "shade_streamed")),
            ("sampling-quiet", |bench| sampling(bench, "shade_quietly")),
        ]
    }
}

fn sampling(bench: &mut Bench<Shaders>, entry_point: &str) -> Result<Measured> {
    const FRAMES: u32 = 128;
    let (gpu, source) = (&bench.device, InRam::new(&bench.noise, 8192, 8192));
    let (device, desc, linear) = (gpu.backend.device(), source.1, wgpu::FilterMode::Linear);
    let mut texels = Vec::new();
    for level in 0..desc.levels() {
        let start = texels.len();
        texels.resize(start + desc.format().bytes_for(desc.level_extent(level)) as usize, 0);
        source.read(level, desc.level_extent(level).into(), &mut texels[start..])?;
    }
    let dense = device.create_texture_with_data(
        gpu.backend.queue(),
        &texture(8192, desc.levels()),
        Default::default(),
        &texels,
    );
    let sampler = wgpu::SamplerDescriptor {
        mag_filter: linear,
        min_filter: linear,
        mipmap_filter: wgpu::MipmapFilterMode::Linear,
        ..Default::default()
    };
    let (view, sampler) = (dense.create_view(&Default::default()), device.create_sampler(&sampler));
    let texture_type = wgpu::BindingType::Texture {
        sample_type: Default::default(),
        view_dimension: Default::default(),
        multisampled: false,
    };
    let dense_layout = layout(
        device,
        [texture_type, wgpu::BindingType::Sampler(wgpu::SamplerBindingType::Filtering)],
    );
    let dense = gpu.group(
        &dense_layout,
        [wgpu::BindingResource::TextureView(&view), wgpu::BindingResource::Sampler(&sampler)],
    );
    let shade_dense = pipeline(
        device,
        &gpu.module,
        "shade_dense",
        &[None, Some(&gpu.layout), Some(&dense_layout)],
    );
    let [reporting, timed] = ["shade_streamed", entry_point].map(|name| {
        pipeline(
            device,
            &gpu.module,
            name,
            &[Some(gpu.backend.bind_group_layout()), Some(&gpu.layout)],
        )
    });

    let mut streamer = bench.streamer(512)?;
    let probe = [Probe { id: streamer.add(source, Sampler::trilinear())?, uv: [1.5 / 8192.0; 2] }];
    let ([(ours, pixels), (theirs, expected)], grid) =
        ([(); 2].map(|()| gpu.bind(&probe, 3840 * 2160)), [240, 135]);
    let draw = |streamer: &mut Streamer<Wgpu>, pipeline| -> Result<()> {
        let frame = streamer.begin_frame()?;
        gpu.dispatch(pipeline, [Some(frame.bind_group()), Some(&ours), None], grid);
        Ok(frame.finish().map(drop)?)
    };
    draw(&mut streamer, &reporting)?;
    streamer.wait(LIMIT)?;
    let draw_dense = || {
        // All in one submission, so that the host never keeps the GPU waiting.
        gpu.submit(|encoder| {
            for _ in 0..FRAMES {
                record(encoder, &shade_dense, [None, Some(&theirs), Some(&dense)], grid);
            }
        });
        Ok(())
    };
    let plain = median(9, |_| gpu.time(draw_dense))?;
    let streamed =
        median(9, |_| gpu.time(|| (0..FRAMES).try_for_each(|_| draw(&mut streamer, &timed))))?;
    // In software the level differs a little from the hardware's.
    let [pixels, expected] = [gpu.read(&pixels)?, gpu.read(&expected)?];
    if bytemuck::cast_slice::<_, u8>(&pixels)
        .iter()
        .zip(bytemuck::cast_slice(&expected))
        .any(|(ours, &theirs)| ours.abs_diff(theirs) > 3)
    {
        return Err("wrong texels".into());
    }
    let [streamed, plain] = [streamed, plain].map(|seconds| 1e6 * seconds / f64::from(FRAMES));
    Ok(Measured::new(streamed / plain, "x dense")
        .beside(1.0, format!("{streamed:.1} against {plain:.1} µs")))
}
