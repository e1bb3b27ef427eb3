//! Presents from the GPU. The streamer draws straight into the window's texture, and the patches go over that.

use std::sync::Arc;

use miptail::wgpu::util::{DeviceExt, TextureDataOrder};
use miptail::wgpu::{self, CurrentSurfaceTexture, TextureFormat};
use miptail::{Viewport, Wgpu};
use winit::window::Window;

use super::overlay::Patch;
use super::viewer::Viewer;
use crate::Result;

/// A patch's corner comes as the number of its instance, and the scissor keeps it to its rectangle.
const SHADER: &str = "
@group(0) @binding(0) var patch_pixels: texture_2d<f32>;

struct Vertex {
    @builtin(position) position: vec4f,
    @location(0) @interpolate(flat) corner: vec2u,
}

@vertex
fn cover(@builtin(vertex_index) i: u32, @builtin(instance_index) corner: u32) -> Vertex {
    return Vertex(vec4f(vec2f(vec2u(i & 1u, i >> 1u)) * 4.0 - 1.0, 0.0, 1.0), vec2u(corner & 0xffffu, corner >> 16u));
}

@fragment
fn shade(v: Vertex) -> @location(0) vec4f {
    return textureLoad(patch_pixels, vec2u(v.position.xy) - v.corner, 0);
}";

pub struct Device {
    instance: wgpu::Instance,
    adapter: wgpu::Adapter,
    pub backend: Wgpu,
}

pub struct Surface {
    backend: Wgpu,
    surface: wgpu::Surface<'static>,
    /// Its width is 0 while the surface needs to be configured.
    config: wgpu::SurfaceConfiguration,
    pipeline: wgpu::RenderPipeline,
}

impl Device {
    pub fn open(needs_hardware: bool) -> miptail::Result<Self> {
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapter = Wgpu::fastest_adapter(&instance)?;
        let backend = Wgpu::on_adapter(&adapter)?;
        let backend = if needs_hardware { backend.require_hardware()? } else { backend };
        // The streamer's next call reports a lost device, or a lack of memory.
        backend.device().on_uncaptured_error(Arc::new(|error| eprintln!("miptail: {error}")));
        Ok(Self { instance, adapter, backend })
    }

    /// `None` if the adapter cannot present to this window.
    pub fn surface(&self, window: Arc<Window>) -> Option<Surface> {
        let (surface, device) = (self.instance.create_surface(window).ok()?, self.backend.device());
        // Patches are blended as they are encoded, as on the host.
        let formats = surface.get_capabilities(&self.adapter).formats;
        let format = formats.into_iter().find(|format| {
            matches!(format, TextureFormat::Bgra8Unorm | TextureFormat::Rgba8Unorm)
        })?;
        let usual = surface.get_default_config(&self.adapter, 0, 0)?;
        let config = wgpu::SurfaceConfiguration {
            format,
            present_mode: wgpu::PresentMode::AutoVsync,
            ..usual
        };
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let module =
            &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let target = wgpu::ColorTargetState {
            blend: Some(wgpu::BlendState::PREMULTIPLIED_ALPHA_BLENDING),
            ..format.into()
        };
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: Some("patches"),
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(target)],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        Some(Surface { backend: self.backend.clone(), surface, config, pipeline })
    }
}

impl Surface {
    pub fn show(
        &mut self,
        viewer: &mut Viewer,
        view: &Viewport,
        patches: &[Patch],
        window: &Window,
    ) -> Result<()> {
        if [self.config.width, self.config.height] != view.size() {
            [self.config.width, self.config.height] = view.size();
            self.surface.configure(self.backend.device(), &self.config);
        }
        let target = match self.surface.get_current_texture() {
            CurrentSurfaceTexture::Success(target) | CurrentSurfaceTexture::Suboptimal(target) => {
                target
            }
            CurrentSurfaceTexture::Occluded => return Ok(()),
            CurrentSurfaceTexture::Outdated | CurrentSurfaceTexture::Timeout => {
                self.config.width = 0;
                window.request_redraw();
                return Ok(());
            }
            _ => return Err("the window's surface has been lost: try --backend cpu".into()),
        };
        let drawing = viewer.streamer.draw_to(viewer.id, view, &target.texture)?;
        self.draw_patches(patches, &target.texture);
        window.pre_present_notify();
        self.backend.queue().present(target);
        viewer.is_exact = drawing.wait()?;
        Ok(())
    }

    fn bind(&self, patch: &Patch) -> wgpu::BindGroup {
        let (device, [width, height]) = (self.backend.device(), patch.size.map(|side| side as u32));
        let descriptor = wgpu::TextureDescriptor {
            label: Some("patch"),
            size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: TextureFormat::Rgba8Unorm,
            usage: wgpu::TextureUsages::TEXTURE_BINDING,
            view_formats: &[],
        };
        let texture = device.create_texture_with_data(
            self.backend.queue(),
            &descriptor,
            TextureDataOrder::default(),
            patch.pixels.as_flattened(),
        );
        let resource =
            wgpu::BindingResource::TextureView(&texture.create_view(&Default::default()));
        let (layout, entries) = (
            &self.pipeline.get_bind_group_layout(0),
            &[wgpu::BindGroupEntry { binding: 0, resource }],
        );
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
    }

    fn draw_patches(&self, patches: &[Patch], target: &wgpu::Texture) {
        let mut encoder = self.backend.device().create_command_encoder(&Default::default());
        let (view, ops) = (
            &target.create_view(&Default::default()),
            wgpu::Operations { load: wgpu::LoadOp::Load, ..Default::default() },
        );
        let color =
            wgpu::RenderPassColorAttachment { view, depth_slice: None, resolve_target: None, ops };
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(color)],
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        for patch in patches {
            let (corner @ [x, y], window) =
                (patch.corner.map(|at| at as u32), [target.width(), target.height()]);
            let [width, height] =
                [0, 1].map(|i| (patch.size[i] as u32).min(window[i].saturating_sub(corner[i])));
            if width > 0 && height > 0 {
                pass.set_scissor_rect(x, y, width, height);
                pass.set_bind_group(0, &self.bind(patch), &[]);
                pass.draw(0..3, (y << 16) + x..(y << 16) + x + 1);
            }
        }
        drop(pass);
        self.backend.queue().submit([encoder.finish()]);
    }
}
