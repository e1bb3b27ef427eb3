//! The viewer, apart from its window: input in, pixels out.

use std::collections::HashSet;

use miptail::{
    Alpha, AxisKind, Backend, Channels, Encoding, Error, Lookup, Sampler, Shape, Streamer,
    TextureId, Viewport,
};
use winit::keyboard::{Key, NamedKey};

use super::camera::Camera;
use super::overlay::Canvas;
use super::subject::Subject;
use crate::range::{stored_white, to_srgb};
use crate::text::number;

pub const KEYS: &str = "\
drag, arrows   pan
wheel, + -     zoom
f, 1           fit, 1:1
[ ] 0          exposure down, up, reset
a              display range on, off
page up, down  layer or slice
c z t          next channel, depth, time
C Z T          the one before
p              sharp texels
r              residency and levels
s              statistics
h              these keys
q, escape      quit";
/// Linear. It is dark, but not to be taken for a black picture.
const BACKGROUND: [f32; 3] = [0.03; 3];
const PLANE_WAIT: std::time::Duration = std::time::Duration::from_millis(100);
pub const ZOOM_STEP: f64 = std::f64::consts::SQRT_2;

pub struct Viewer<B: Backend> {
    pub streamer: Streamer<B>,
    id: TextureId,
    name: String,
    pub camera: Camera,
    /// That of the last frame.
    drawn: Camera,
    subject: Subject,
    /// Where the pointer is, while it is in the window.
    pub pointer: Option<[f64; 2]>,
    exposure: f32,
    is_sharp: bool,
    /// The one that the texture has.
    sampler: Sampler,
    is_exact: bool,
    shows_residency: bool,
    shows_stats: bool,
    shows_keys: bool,
    /// What has gone wrong. An outage fails many loads alike, and is told once.
    failures: HashSet<String>,
    pub pixels: Vec<[u8; 4]>,
}

impl<B: Backend> Viewer<B> {
    pub fn new(
        streamer: Streamer<B>,
        id: TextureId,
        subject: Subject,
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
            subject,
            pointer: None,
            exposure: 0.0,
            is_sharp: false,
            sampler: Sampler::trilinear(),
            is_exact: false,
            shows_residency: false,
            shows_stats: false,
            shows_keys: false,
            failures: HashSet::new(),
            pixels: Vec::new(),
        })
    }

    /// `cursor` is where zooming is about.
    pub fn press(&mut self, key: Key<&str>, cursor: [f64; 2]) -> miptail::Result<()> {
        let (camera, step) = (self.camera, (self.camera.window[1] / 4.0).round());
        let direction = |key: &str| if key == key.to_lowercase() { 1 } else { -1 };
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
            Key::Named(NamedKey::PageUp) => self.step(None, -1)?,
            Key::Named(NamedKey::PageDown) => self.step(None, 1)?,
            Key::Character(key @ ("c" | "C")) => {
                self.step(Some(AxisKind::Channel), direction(key))?
            }
            Key::Character(key @ ("z" | "Z")) => {
                self.step(Some(AxisKind::Depth), direction(key))?
            }
            Key::Character(key @ ("t" | "T")) => self.step(Some(AxisKind::Time), direction(key))?,
            Key::Character("a") => self.subject.toggle_range(),
            Key::Character("[") => self.exposure -= 0.5,
            Key::Character("]") => self.exposure += 0.5,
            Key::Character("0") => self.exposure = 0.0,
            Key::Character("r") => self.shows_residency ^= true,
            Key::Character("s") => self.shows_stats ^= true,
            Key::Character("h" | "?") => self.shows_keys ^= true,
            Key::Character("p") => self.is_sharp ^= true,
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self, axis: Option<AxisKind>, steps: i32) -> miptail::Result<()> {
        match self.subject.step(axis, steps) {
            Ok(false) => {}
            Ok(true) => {
                self.streamer.remove(self.id)?;
                (self.id, self.sampler) =
                    (self.subject.add(&mut self.streamer)?, Sampler::trilinear());
                // A plane that comes quickly then replaces the last with no blank frame between.
                self.draw()?;
                self.streamer.wait(PLANE_WAIT)?;
            }
            Err(error) => self.report(&error),
        }
        Ok(())
    }

    fn report(&mut self, error: &Error) {
        let cause = if let Error::Load { cause, .. } = error { cause } else { error };
        if self.failures.insert(cause.to_string()) {
            eprintln!("miptail: {cause}");
        }
    }

    /// Fills `pixels`.
    pub fn draw(&mut self) -> miptail::Result<()> {
        let (camera, [width, height]) = (self.camera, self.camera.window.map(|side| side as u32));
        if std::mem::replace(&mut self.drawn, camera).is_far_from(&camera) {
            self.streamer.drop_misses()?;
        }
        // At 1:1, the rounding of a float coordinate would let a filter mix in a 256th of a neighbour.
        let is_sharp = self.is_sharp || self.subject.is_labels || camera.scale == 1.0;
        let sampler = if is_sharp { Sampler::point() } else { Sampler::trilinear() };
        // A range is in stored values.
        let sampler = if self.subject.range.is_some() { sampler.raw() } else { sampler };
        if std::mem::replace(&mut self.sampler, sampler) != sampler {
            self.streamer.set_sampler(self.id, sampler)?;
        }
        let view = Viewport::new(width, height)
            .at(camera.corner, camera.scale)
            .layer(self.subject.slice())
            .exposure(self.exposure)
            .background(BACKGROUND);
        let view = self
            .subject
            .range
            .map(|range| range.in_texels())
            .map_or(view, |[black, white]| view.range(black, white));
        self.pixels.resize(width as usize * height as usize, [0; 4]);
        self.is_exact = self.streamer.draw(self.id, &view, &mut self.pixels)?;
        self.streamer.take_errors().iter().for_each(|error| self.report(error));

        let mut canvas = Canvas { pixels: &mut self.pixels, width: width as usize };
        if self.shows_residency {
            canvas.residency(&self.streamer, self.id, &camera, self.subject.slice())?;
        }
        let stats = self.shows_stats.then(|| self.streamer.summary().to_string());
        let texts: Vec<_> = stats.into_iter().chain(self.shows_keys.then(|| KEYS.into())).collect();
        canvas.text([8, 8], &texts.join("\n\n"));
        Ok(())
    }

    /// The stored values of the texel under the pointer, in the level that is in view, and where it is.
    fn under_pointer(&mut self) -> miptail::Result<Option<String>> {
        let (Some(pointer), desc, camera) =
            (self.pointer, self.streamer.desc(self.id)?, self.camera)
        else {
            return Ok(None);
        };
        let (place, size) =
            ([0, 1].map(|i| camera.corner[i] + (pointer[i] + 0.5) * camera.scale), desc.extent());
        let share = [place[0] / f64::from(size.width), place[1] / f64::from(size.height)];
        if !share.iter().all(|share| (0.0..1.0).contains(share)) {
            return Ok(None);
        }
        let [x, y] = place.map(|texel| texel as u32);
        let level = (camera.scale.log2().round() as u32).min(desc.levels() - 1);
        let centre =
            |share: f64, side: u32| ((share * f64::from(side)).floor() + 0.5) / f64::from(side);
        let [u, v] = [
            centre(share[0], desc.level_extent(level).width),
            centre(share[1], desc.level_extent(level).height),
        ];
        let lookup = if let Ok(members) = self.streamer.members(self.id) {
            let [columns, rows] = [0, 1].map(|i| {
                f64::from(members.iter().map(|member| member.0[i] + 1).max().unwrap_or(1))
            });
            Lookup::level([u * columns, (1.0 - v) * rows].map(|at| at as f32), level as f32)
        } else if desc.shape() == Shape::Volume {
            Lookup::volume_level(
                [u as f32, v as f32, (self.subject.slice() as f32 + 0.5) / size.depth as f32],
                level as f32,
            )
        } else {
            let texel = [u * f64::from(size.width), v * f64::from(size.height)];
            Lookup::level_at(
                texel.map(|at| at as i32),
                texel.map(|at| at.fract() as f32),
                level as f32,
            )
        };
        let sample = self.streamer.sample(self.id, &[lookup])?[0];
        let (format, source) =
            (self.subject.source().info().desc().format(), self.subject.source());
        let is_decoded = format.encoding() == Encoding::Srgb8 && self.subject.range.is_none();
        let is_linearised = format.encoding() == Encoding::F16 && stored_white(&**source).1;
        let (white, is_whole) = stored_white(&**source);
        let count = match format.channels() {
            Channels::Rgba => 3,
            Channels::Rg => 2,
            _ => 1,
        };
        let stored = |&value: &f32| {
            let value =
                f64::from(if is_decoded || is_linearised { to_srgb(value) } else { value }) * white;
            number(if is_whole { value.round() } else { value })
        };
        let values = match sample.color[3] == 0.0 && desc.alpha() == Alpha::Straight {
            true => "nothing".into(),
            false => sample.color[..count].iter().map(stored).collect::<Vec<_>>().join(" "),
        };
        Ok(Some(format!(
            " ({}{values} at {x},{y})",
            if level == 0 && sample.exact { "" } else { "about " }
        )))
    }

    pub fn title(&mut self) -> miptail::Result<String> {
        let state = match () {
            () if self.is_exact => "",
            () if !self.failures.is_empty() => ", damaged",
            () if self.streamer.stats().over_budget => ", over budget",
            () => ", loading",
        };
        let (percent, value) =
            (100.0 / self.camera.scale, self.under_pointer()?.unwrap_or_default());
        let mut title = format!(
            "{}{value}: {percent:.*}%{}",
            self.name,
            if percent < 10.0 { 2 } else { 0 },
            self.subject.describe()
        );
        title.extend((self.exposure != 0.0).then(|| format!(", exposure {:+}", self.exposure)));
        Ok(format!("{title}, {}{state}", self.streamer.backend_name()))
    }
}
