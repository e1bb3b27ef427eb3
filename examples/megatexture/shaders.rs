//! One frame on wgpu, from a compute shader.

use miptail::{Streamer, TextureId, Wgpu, wgpu};
use wgpu::BufferUsages as Usage;

use crate::Result;
use crate::render::{Camera, HEIGHT, Renderer, WIDTH};

const MAIN: &str = "
@group(1) @binding(0) var<storage, read> texture_id: u32;
@group(1) @binding(1) var<storage, read> camera: Camera;
@group(1) @binding(2) var<storage, read_write> pixels: array<u32>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) thread: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let light = saturate(shade(texture_id, vec2f(thread.xy)));
    let code = select(1.055 * pow(light, vec3f(1.0 / 2.4)) - 0.055, 12.92 * light, light <= vec3f(0.0031308));
    pixels[thread.y * 8u * groups.x + thread.x] = pack4x8unorm(vec4f(code, 1.0));
}";

pub struct OnWgpu {
    backend: Wgpu,
    pipeline: wgpu::ComputePipeline,
    /// The shader's three, in the order of their bindings.
    buffers: [wgpu::Buffer; 3],
    bind_group: wgpu::BindGroup,
    readback: wgpu::Buffer,
}

impl OnWgpu {
    pub fn new<C: Camera>(backend: Wgpu) -> Self {
        let (device, label, bytes) = (backend.device(), None, u64::from(4 * WIDTH * HEIGHT));
        let buffer = |size, usage| {
            device.create_buffer(&wgpu::BufferDescriptor {
                label,
                size,
                usage,
                mapped_at_creation: false,
            })
        };
        let buffers = [4, size_of::<C>() as u64, bytes]
            .map(|size| buffer(size, Usage::STORAGE | Usage::COPY_DST | Usage::COPY_SRC));
        let entries = &[0, 1, 2].map(|binding| {
            let ty = wgpu::BufferBindingType::Storage { read_only: binding < 2 };
            let ty =
                wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            }
        });
        let layout =
            &device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let entries = &[0, 1, 2].map(|binding| wgpu::BindGroupEntry {
            binding,
            resource: buffers[binding as usize].as_entire_binding(),
        });
        let bind_group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries });

        let source = wgpu::ShaderSource::Wgsl((backend.wgsl(0) + C::WGSL + MAIN).into());
        let bind_group_layouts = &[Some(backend.bind_group_layout()), Some(layout)];
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts,
                ..Default::default()
            })),
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let readback = buffer(bytes, Usage::MAP_READ | Usage::COPY_DST);
        Self { backend, pipeline, buffers, bind_group, readback }
    }
}

impl Renderer for OnWgpu {
    type Backend = Wgpu;

    fn draw(
        &mut self,
        streamer: &mut Streamer<Wgpu>,
        id: TextureId,
        camera: &impl Camera,
    ) -> Result<Vec<u8>> {
        let (device, queue) = (self.backend.device(), self.backend.queue());
        queue.write_buffer(&self.buffers[0], 0, bytemuck::bytes_of(&id));
        queue.write_buffer(&self.buffers[1], 0, bytemuck::bytes_of(camera));

        let frame = streamer.begin_frame()?;
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, frame.bind_group(), &[]);
        pass.set_bind_group(1, &self.bind_group, &[]);
        pass.dispatch_workgroups(WIDTH / 8, HEIGHT / 8, 1);
        drop(pass);
        encoder.copy_buffer_to_buffer(&self.buffers[2], 0, &self.readback, 0, None);
        let (sender, mapped) = std::sync::mpsc::channel();
        encoder.map_buffer_on_submit(&self.readback, wgpu::MapMode::Read, .., move |result| {
            _ = sender.send(result)
        });
        queue.submit([encoder.finish()]);
        frame.finish()?;

        device.poll(wgpu::PollType::wait_indefinitely())?;
        mapped.recv()??;
        let pixels = self.readback.get_mapped_range(..)?.to_vec();
        self.readback.unmap();
        Ok(pixels)
    }
}
