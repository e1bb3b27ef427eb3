//! The viewer, apart from its window: input in, pixels out.

use miptail::{Backend, Sampler, Streamer, TextureId, Viewport};
use winit::keyboard::{Key, NamedKey};

use super::camera::Camera;
use super::overlay::Canvas;

pub const KEYS: &str = "\
drag, arrows   pan
wheel, + -     zoom
f, 1           fit, 1:1
[ ] 0          exposure down, up, reset
page up, down  layer or slice
p              sharp texels
r              residency and levels
s              statistics
h              these keys
q, escape      quit";
/// Linear. It is dark, but not to be taken for a black picture.
const BACKGROUND: [f32; 3] = [0.03; 3];
pub const ZOOM_STEP: f64 = std::f64::consts::SQRT_2;

pub struct Viewer<B: Backend> {
    pub streamer: Streamer<B>,
    id: TextureId,
    name: String,
    pub camera: Camera,
    /// That of the last frame.
    drawn: Camera,
    layer: u32,
    layers: u32,
    exposure: f32,
    is_sharp: bool,
    is_filtered: bool,
    shows_residency: bool,
    shows_stats: bool,
    shows_keys: bool,
    has_failed: bool,
    pub pixels: Vec<[u8; 4]>,
}

impl<B: Backend> Viewer<B> {
    pub fn new(
        streamer: Streamer<B>,
        id: TextureId,
        name: String,
        window: [f64; 2],
    ) -> miptail::Result<Self> {
        let size = streamer.desc(id)?.extent();
        let camera = Camera::fit([size.width, size.height].map(f64::from), window);
        Ok(Self {
            streamer,
            id,
            name,
            camera,
            drawn: camera,
            layer: 0,
            layers: size.depth,
            exposure: 0.0,
            is_sharp: false,
            is_filtered: true,
            shows_residency: false,
            shows_stats: false,
            shows_keys: false,
            has_failed: false,
            pixels: Vec::new(),
        })
    }

    /// `cursor` is where zooming is about.
    pub fn press(&mut self, key: Key<&str>, cursor: [f64; 2]) {
        let (camera, step) = (self.camera, (self.camera.window[1] / 4.0).round());
        match key {
            Key::Character("f") => self.camera = camera.fitted(),
            Key::Character("1") => self.camera = camera.scaled(1.0, cursor),
            Key::Character("+" | "=") => {
                self.camera = camera.scaled(camera.scale / ZOOM_STEP, cursor)
            }
            Key::Character("-") => self.camera = camera.scaled(camera.scale * ZOOM_STEP, cursor),
            Key::Named(NamedKey::ArrowLeft) => self.camera = camera.panned([step, 0.0]),
            Key::Named(NamedKey::ArrowRight) => self.camera = camera.panned([-step, 0.0]),
            Key::Named(NamedKey::ArrowUp) => self.camera = camera.panned([0.0, step]),
            Key::Named(NamedKey::ArrowDown) => self.camera = camera.panned([0.0, -step]),
            Key::Named(NamedKey::PageUp) => self.layer = self.layer.saturating_sub(1),
            Key::Named(NamedKey::PageDown) => self.layer = (self.layer + 1).min(self.layers - 1),
            Key::Character("[") => self.exposure -= 0.5,
            Key::Character("]") => self.exposure += 0.5,
            Key::Character("0") => self.exposure = 0.0,
            Key::Character("r") => self.shows_residency ^= true,
            Key::Character("s") => self.shows_stats ^= true,
            Key::Character("h" | "?") => self.shows_keys ^= true,
            Key::Character("p") => self.is_sharp ^= true,
            _ => {}
        }
    }

    /// Fills `pixels`, and returns the window's title.
    pub fn draw(&mut self) -> miptail::Result<String> {
        let (camera, [width, height]) = (self.camera, self.camera.window.map(|side| side as u32));
        if std::mem::replace(&mut self.drawn, camera).is_far_from(&camera) {
            self.streamer.drop_misses()?;
        }
        // At 1:1, the rounding of a float coordinate would let a filter mix in a 256th of a neighbour.
        let is_filtered = !self.is_sharp && camera.scale != 1.0;
        if std::mem::replace(&mut self.is_filtered, is_filtered) != is_filtered {
            let sampler = if is_filtered { Sampler::trilinear() } else { Sampler::point() };
            self.streamer.set_sampler(self.id, sampler)?;
        }
        let view = Viewport::new(width, height)
            .at(camera.corner, camera.scale)
            .layer(self.layer)
            .exposure(self.exposure)
            .background(BACKGROUND);
        self.pixels.resize(width as usize * height as usize, [0; 4]);
        let is_exact = self.streamer.draw(self.id, &view, &mut self.pixels)?;
        for error in self.streamer.take_errors() {
            eprintln!("miptail: {error}");
            self.has_failed = true;
        }

        let mut canvas = Canvas { pixels: &mut self.pixels, width: width as usize };
        if self.shows_residency {
            canvas.residency(&self.streamer, self.id, &camera, self.layer)?;
        }
        let stats = self.shows_stats.then(|| self.streamer.summary().to_string());
        let texts: Vec<_> = stats.into_iter().chain(self.shows_keys.then(|| KEYS.into())).collect();
        canvas.text([8, 8], &texts.join("\n\n"));

        let state = match () {
            () if is_exact => "",
            () if self.has_failed => ", damaged",
            () if self.streamer.stats().over_budget => ", over budget",
            () => ", loading",
        };
        let percent = 100.0 / camera.scale;
        let mut title = format!("{}: {percent:.*}%", self.name, if percent < 10.0 { 2 } else { 0 });
        title.extend(
            (self.layers > 1)
                .then(|| format!(", layer {} of 0 to {}", self.layer, self.layers - 1)),
        );
        title.extend((self.exposure != 0.0).then(|| format!(", exposure {:+}", self.exposure)));
        Ok(format!("{title}, {}{state}", self.streamer.backend_name()))
    }
}
