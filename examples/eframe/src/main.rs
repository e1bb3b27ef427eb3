//! An eframe panel that pans and zooms a slide, with its resident tiles drawn over it and the streamer's
//! statistics beside it.
//!
//! `cargo run --release --manifest-path examples/eframe/Cargo.toml SLIDE`

use eframe::egui::{self, Color32, Rect, Sense, StrokeKind, pos2};
use eframe::egui_wgpu::RenderState;
use miptail::{Config, Sampler, Streamer, TextureId, Viewport, Wgpu, wgpu};

struct SlidePanel {
    streamer: Streamer<Wgpu>,
    id: TextureId,
    /// The slide's width and height.
    size: [f64; 2],
    /// The texel in the middle of the panel, and the texels in a pixel once the slide has been fitted.
    middle: [f64; 2],
    scale: Option<f64>,
    /// What the slide is drawn to, and egui's name for it.
    target: Option<(wgpu::Texture, egui::TextureId)>,
    shows_tiles: bool,
    /// The loads that have failed.
    errors: Vec<miptail::Error>,
}

impl SlidePanel {
    fn new(context: &egui::Context, gpu: &RenderState, path: &str) -> miptail::Result<Self> {
        let backend = Wgpu::new(&gpu.device, &gpu.queue)?;
        let mut streamer = Streamer::new(backend, Config::default().device_budget(256 << 20))?;
        let id = streamer.add(miptail::open(path)?, Sampler::trilinear())?;
        // egui sleeps until there is input, or until this says that more of the slide has loaded.
        let context = context.clone();
        streamer.set_waker(move || context.request_repaint());
        let extent = streamer.desc(id)?.extent();
        let size = [extent.width, extent.height].map(f64::from);
        let middle = size.map(|side| side / 2.0);
        Ok(Self {
            streamer,
            id,
            size,
            middle,
            scale: None,
            target: None,
            shows_tiles: false,
            errors: Vec::new(),
        })
    }

    fn target(
        &mut self,
        gpu: &RenderState,
        [width, height]: [u32; 2],
    ) -> (wgpu::Texture, egui::TextureId) {
        if let Some((_, old)) =
            self.target.take_if(|(own, _)| [own.width(), own.height()] != [width, height])
        {
            gpu.renderer.write().free_texture(&old);
        }
        let make = || {
            let texture = gpu.device.create_texture(&wgpu::TextureDescriptor {
                label: Some("slide"),
                size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
                mip_level_count: 1,
                sample_count: 1,
                dimension: wgpu::TextureDimension::D2,
                format: wgpu::TextureFormat::Rgba8Unorm,
                usage: wgpu::TextureUsages::RENDER_ATTACHMENT
                    | wgpu::TextureUsages::TEXTURE_BINDING,
                view_formats: &[],
            });
            let view = texture.create_view(&Default::default());
            let name = gpu.renderer.write().register_native_texture(
                &gpu.device,
                &view,
                wgpu::FilterMode::Nearest,
            );
            (texture, name)
        };
        self.target.get_or_insert_with(make).clone()
    }

    fn show(&mut self, ui: &mut egui::Ui, gpu: &RenderState) -> miptail::Result<()> {
        let (response, painter) = ui.allocate_painter(ui.available_size(), Sense::drag());
        let (rect, per_point) = (response.rect, ui.pixels_per_point());
        let in_pixels = |points: egui::Vec2| [points.x, points.y].map(|x| f64::from(x * per_point));
        let pixels = in_pixels(rect.size()).map(|side| side.round().max(1.0));

        // The texel under the pointer follows a drag, and stays there in a zoom.
        let fitted = (self.size[0] / pixels[0]).max(self.size[1] / pixels[1]);
        let (before, dragged) = (self.scale.unwrap_or(fitted), in_pixels(response.drag_delta()));
        let zoom =
            ui.input(|input| input.zoom_delta() * (input.smooth_scroll_delta().y / 200.0).exp());
        let zoom = if response.hovered() { zoom.into() } else { 1.0 };
        let scale = (before / zoom).min(2.0 * fitted).max(1.0 / 32.0);
        let pointer = in_pixels(response.hover_pos().unwrap_or(rect.center()) - rect.center());
        self.middle = [0, 1].map(|i| {
            (self.middle[i] + pointer[i] * (before - scale) - dragged[i] * scale)
                .clamp(0.0, self.size[i])
        });
        self.scale = Some(scale);

        let corner = [0, 1].map(|i| self.middle[i] - pixels[i] / 2.0 * scale);
        let view = Viewport::new(pixels[0] as u32, pixels[1] as u32)
            .at(corner, scale)
            .background([0.8; 3]);
        let (texture, name) = self.target(gpu, view.size());
        self.streamer.draw_to(self.id, &view, &texture)?;
        painter.image(
            name,
            rect,
            Rect::from_min_max(pos2(0.0, 0.0), pos2(1.0, 1.0)),
            Color32::WHITE,
        );

        // An overlay is ordinary egui painting.
        let (desc, level) = (self.streamer.desc(self.id)?, scale.log2() as u32);
        let extent = desc.level_extent(level.min(desc.levels() - 1));
        let on_screen = |texel: [u32; 2]| {
            let share = [
                f64::from(texel[0]) / f64::from(extent.width),
                f64::from(texel[1]) / f64::from(extent.height),
            ];
            rect.min
                + [0, 1]
                    .map(|i| ((share[i] * self.size[i] - corner[i]) / scale) as f32 / per_point)
                    .into()
        };
        let tiles = if self.shows_tiles { self.streamer.resident(self.id)? } else { Vec::new() };
        for (_, tile) in tiles.into_iter().filter(|tile| tile.0 == level) {
            let (first, end) = ([tile.x, tile.y], [tile.x + tile.width, tile.y + tile.height]);
            painter.rect_stroke(
                Rect::from_min_max(on_screen(first), on_screen(end)),
                0,
                (1.0, Color32::DARK_GREEN),
                StrokeKind::Middle,
            );
        }
        Ok(())
    }
}

impl eframe::App for SlidePanel {
    fn ui(&mut self, ui: &mut egui::Ui, frame: &mut eframe::Frame) {
        egui::Panel::right("statistics").exact_size(200.0).show(ui, |ui| {
            ui.checkbox(&mut self.shows_tiles, "Resident tiles");
            ui.label(format!("Zoom: {:.1}%", 100.0 / self.scale.unwrap_or(1.0)));
            ui.separator();
            let stats = self.streamer.stats();
            ui.label(format!(
                "GPU memory: {} of {} MiB",
                stats.device_bytes >> 20,
                stats.budget_bytes >> 20
            ));
            ui.label(format!("Resident: {} MiB", stats.tiles.resident_bytes() >> 20));
            ui.label(format!("Tiles loaded: {}", stats.tiles.loads));
            ui.label(format!("Tiles evicted: {}", stats.tiles.evictions));
            self.errors.extend(self.streamer.take_errors());
            for error in &self.errors {
                ui.colored_label(Color32::RED, error.to_string());
            }
        });
        egui::CentralPanel::default().show(ui, |ui| {
            if let Some(Err(error)) = frame.wgpu_render_state().map(|gpu| self.show(ui, gpu)) {
                ui.colored_label(Color32::RED, error.to_string());
            }
        });
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name a slide, a map or any other picture")?;
    let create: eframe::AppCreator = Box::new(|start| {
        let gpu = start.wgpu_render_state.as_ref().ok_or("eframe is not running on wgpu")?;
        Ok(Box::new(SlidePanel::new(&start.egui_ctx, gpu, &path)?))
    });
    Ok(eframe::run_native("Slide", Default::default(), create)?)
}
