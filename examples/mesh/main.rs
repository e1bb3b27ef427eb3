//! A window with a globe, whose fragment shader samples a streamed texture. The wheel zooms.
//!
//! `cargo run --features wgpu-30 --example mesh [PICTURE]`

use std::f32::consts::{PI, TAU};
use std::sync::Arc;
use std::time::Instant;

use miptail::{Config, Sampler, Streamer, TextureId, Wgpu, wgpu};
use wgpu::CurrentSurfaceTexture::{Suboptimal, Success};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use winit::event::{MouseScrollDelta, WindowEvent};
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::window::{Window, WindowId};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The triangles of a sphere. A vertex is a position and then a `uv`.
fn sphere() -> Vec<[f32; 5]> {
    let vertex = |column: u16, row: u16| {
        let (u, v) = (f32::from(column) / 128.0, f32::from(row) / 64.0);
        [-(PI * v).sin() * (TAU * u).sin(), (PI * v).cos(), -(PI * v).sin() * (TAU * u).cos(), u, v]
    };
    let corners = [(0, 0), (0, 1), (1, 1), (0, 0), (1, 1), (1, 0)];
    (0..128 * 64).flat_map(|i| corners.map(|(x, y)| vertex(i % 128 + x, i / 128 + y))).collect()
}

struct Renderer {
    window: Arc<Window>,
    surface: wgpu::Surface<'static>,
    config: wgpu::SurfaceConfiguration,
    gpu: Wgpu,
    streamer: Streamer<Wgpu>,
    texture: TextureId,
    pipeline: wgpu::RenderPipeline,
    vertices: wgpu::Buffer,
    scene: (wgpu::Buffer, wgpu::BindGroup),
}

impl Renderer {
    fn new(window: Arc<Window>) -> Result<Self> {
        let instance = wgpu::Instance::default();
        let surface = instance.create_surface(window.clone())?;
        let options = wgpu::RequestAdapterOptions {
            compatible_surface: Some(&surface),
            ..Default::default()
        };
        let adapter = pollster::block_on(instance.request_adapter(&options))?;
        let mut config = surface.get_default_config(&adapter, 0, 0).ok_or("no way to present")?;
        config.format = config.format.add_srgb_suffix();

        // A host that has a device already calls `Wgpu::new(&device, &queue)`.
        let gpu = Wgpu::on_adapter(&adapter)?;
        let mut streamer = Streamer::new(gpu.clone(), Config::default().device_budget(64 << 20))?;
        let path = std::env::args().nth(1).unwrap_or("assets/bmng.jpg".into());
        let texture = streamer.add(miptail::open(path)?, Sampler::anisotropic(8))?;

        let (device, label) = (gpu.device(), None);
        let buffer = |contents, usage| {
            device.create_buffer_init(&BufferInitDescriptor { label, contents, usage })
        };
        let triangles = sphere();
        let vertices = buffer(bytemuck::cast_slice(&triangles), wgpu::BufferUsages::VERTEX);
        let uniforms = buffer(&[0; 16], wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST);
        let (ty, visibility) =
            (wgpu::BufferBindingType::Uniform, wgpu::ShaderStages::VERTEX_FRAGMENT);
        let ty =
            wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
        let entries = &[wgpu::BindGroupLayoutEntry { binding: 0, visibility, ty, count: None }];
        let layout =
            &device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let entries =
            &[wgpu::BindGroupEntry { binding: 0, resource: uniforms.as_entire_binding() }];
        let own = device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries });

        // miptail's functions go in front of the shader, and its bindings are group 0.
        let source = wgpu::ShaderSource::Wgsl((gpu.wgsl(0) + include_str!("mesh.wgsl")).into());
        let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source });
        let bind_group_layouts = &[Some(gpu.bind_group_layout()), Some(layout)];
        let layout = wgpu::PipelineLayoutDescriptor { bind_group_layouts, ..Default::default() };
        let attributes = &wgpu::vertex_attr_array![0 => Float32x3, 1 => Float32x2];
        let (step_mode, entry_point, usual) = (Default::default(), None, Default::default);
        let buffers = &[Some(wgpu::VertexBufferLayout { array_stride: 20, step_mode, attributes })];
        let targets = &[Some(config.format.into())];
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layout)),
            vertex: wgpu::VertexState {
                module,
                entry_point,
                compilation_options: usual(),
                buffers,
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point,
                compilation_options: usual(),
                targets,
            }),
            primitive: wgpu::PrimitiveState {
                cull_mode: Some(wgpu::Face::Back),
                ..Default::default()
            },
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let scene = (uniforms, own);
        Ok(Self { window, surface, config, gpu, streamer, texture, pipeline, vertices, scene })
    }

    fn draw(&mut self, turn: f32, zoom: f32) -> Result<()> {
        let (device, queue, size) = (self.gpu.device(), self.gpu.queue(), self.window.inner_size());
        if (self.config.width, self.config.height) != size.into() {
            (self.config.width, self.config.height) = (size.width.max(1), size.height.max(1));
            self.surface.configure(device, &self.config);
        }
        let (Success(target) | Suboptimal(target)) = self.surface.get_current_texture() else {
            self.config.width = 0;
            return Ok(());
        };
        let [a, b, c] = [turn, zoom, size.width as f32 / size.height as f32].map(f32::to_bits);
        queue.write_buffer(
            &self.scene.0,
            0,
            bytemuck::bytes_of(&[a, b, c, self.texture.to_bits()]),
        );

        let frame = self.streamer.begin_frame()?;
        let mut encoder = device.create_command_encoder(&Default::default());
        let (view, ops) = (&target.texture.create_view(&Default::default()), Default::default());
        let color_attachments = &[Some(wgpu::RenderPassColorAttachment {
            view,
            depth_slice: None,
            resolve_target: None,
            ops,
        })];
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments,
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, frame.bind_group(), &[]);
        pass.set_bind_group(1, &self.scene.1, &[]);
        pass.set_vertex_buffer(0, self.vertices.slice(..));
        pass.draw(0..self.vertices.size() as u32 / 20, 0..1);
        drop(pass);
        // The frame's passes are submitted before it is finished.
        queue.submit([encoder.finish()]);
        frame.finish()?;
        queue.present(target);
        self.window.request_redraw();
        Ok(())
    }
}

struct App {
    renderer: Option<Renderer>,
    started: Instant,
    zoom: f32,
}

impl winit::application::ApplicationHandler for App {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let window = events.create_window(Window::default_attributes().with_title("miptail"));
        self.renderer = Some(Renderer::new(window.expect("a window").into()).expect("a renderer"));
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let turn = -0.1 * self.started.elapsed().as_secs_f32();
        match (event, &mut self.renderer) {
            (WindowEvent::RedrawRequested, Some(own)) => {
                own.draw(turn, self.zoom).expect("a frame")
            }
            (WindowEvent::MouseWheel { delta, .. }, _) => match delta {
                MouseScrollDelta::LineDelta(_, lines) => self.zoom *= 1.2f32.powf(lines),
                MouseScrollDelta::PixelDelta(pixels) => self.zoom *= 1.005f32.powf(pixels.y as f32),
            },
            (WindowEvent::Resized(_) | WindowEvent::Occluded(false), Some(own)) => {
                own.window.request_redraw()
            }
            (WindowEvent::CloseRequested, _) => {
                self.renderer = None;
                events.exit();
            }
            _ => {}
        }
    }
}

fn main() -> Result<()> {
    Ok(EventLoop::new()?.run_app(&mut App {
        renderer: None,
        started: Instant::now(),
        zoom: 2.6,
    })?)
}
