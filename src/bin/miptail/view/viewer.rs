//! The viewer, apart from its window: input in, pixels out.

use std::collections::HashSet;
use std::time::Duration;

use miptail::{AxisKind, Error, Sampler, Streamer, TextureId, Viewport};
use winit::keyboard::{Key, NamedKey};

use super::camera::Camera;
use super::overlay::Patch;
use super::subject::Subject;
use super::{export, guides};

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
o              scale bar, position and overview
w              write a snapshot, as a PNG
e              print the view as an extract command
r              residency and levels
s              statistics
h              these keys
q, escape      quit";
/// Linear. It is dark, but not to be taken for a black picture.
const BACKGROUND: [f32; 3] = [0.03; 3];
const PLANE_WAIT: Duration = Duration::from_millis(100);
const SNAPSHOT_WAIT: Duration = Duration::from_secs(5);
pub const ZOOM_STEP: f64 = std::f64::consts::SQRT_2;

pub struct Viewer {
    pub streamer: Streamer,
    pub id: TextureId,
    name: String,
    pub camera: Camera,
    /// That of the last frame.
    drawn: Camera,
    pub subject: Subject,
    /// Where the pointer is, while it is in the window.
    pub pointer: Option<[f64; 2]>,
    exposure: f32,
    is_sharp: bool,
    /// The one that the texture has.
    sampler: Sampler,
    /// Whether the last picture that was shown was.
    pub is_exact: bool,
    shows_guides: bool,
    shows_residency: bool,
    shows_stats: bool,
    shows_keys: bool,
    /// What has gone wrong. An outage fails many loads alike, and is told once.
    failures: HashSet<String>,
    /// The whole picture in small, once it has been exact, with what it shows.
    overview: Option<(Patch, (TextureId, Viewport))>,
}

impl Viewer {
    pub fn new(
        streamer: Streamer,
        id: TextureId,
        subject: Subject,
        window: [f64; 2],
    ) -> miptail::Result<Self> {
        let name = subject
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(char::is_control, " ");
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
            shows_guides: true,
            shows_residency: false,
            shows_stats: false,
            shows_keys: false,
            failures: HashSet::new(),
            overview: None,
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
            Key::Character("o") => self.shows_guides ^= true,
            Key::Character("e") => export::print_command(&self.subject, &camera),
            Key::Character("w") => export::write_snapshot(&self.draw_exactly()?, &self.name),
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
                self.load(PLANE_WAIT)?;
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

    /// Gets the texture ready to be drawn, and returns the view of it.
    pub fn prepare(&mut self) -> miptail::Result<Viewport> {
        let camera = self.camera;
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
        self.streamer.take_errors().iter().for_each(|error| self.report(error));
        Ok(self.viewport(&camera))
    }

    fn viewport(&self, camera: &Camera) -> Viewport {
        let view = Viewport::new(camera.window[0] as u32, camera.window[1] as u32)
            .at(camera.corner, camera.scale)
            .layer(self.subject.slice())
            .exposure(self.exposure)
            .background(BACKGROUND);
        self.subject
            .range
            .map(|range| range.in_texels())
            .map_or(view, |[black, white]| view.range(black, white))
    }

    /// Draws a view in the host's memory, and says whether it is exact.
    pub fn draw(&mut self, view: &Viewport) -> miptail::Result<(Patch, bool)> {
        let mut patch = Patch::filled(view.size().map(|side| side as usize), [0; 4]);
        let is_exact = self.streamer.draw(self.id, view, &mut patch.pixels)?;
        Ok((patch, is_exact))
    }

    /// Asks for the tiles in view, and waits a while for them.
    pub fn load(&mut self, limit: Duration) -> miptail::Result<()> {
        let view = self.prepare()?;
        self.draw(&view)?;
        self.streamer.wait(limit).map(drop)
    }

    fn draw_exactly(&mut self) -> miptail::Result<(Patch, bool)> {
        self.load(SNAPSHOT_WAIT)?;
        self.draw(&self.viewport(&self.camera))
    }

    fn overview(&mut self) -> miptail::Result<Option<Patch>> {
        let Some(whole) = guides::overview_camera(&self.camera) else { return Ok(None) };
        let shown = (self.id, self.viewport(&whole));
        let picture = match self.overview.clone().filter(|known| known.1 == shown) {
            Some((picture, _)) => picture,
            None => {
                let (picture, is_exact) = self.draw(&shown.1)?;
                self.overview = is_exact.then(|| (picture.clone(), shown));
                picture
            }
        };
        Ok(Some(guides::overview(picture, &self.camera)))
    }

    /// What goes over the picture, the lowest first.
    pub fn patches(&mut self) -> miptail::Result<Vec<Patch>> {
        let (camera, mut patches) = (self.camera, Vec::new());
        if self.shows_residency {
            let mut patch = Patch::filled(camera.window.map(|side| side as usize), [0; 4]);
            patch.residency(&self.streamer, self.id, &camera, self.subject.slice())?;
            patches.push(patch);
        }
        if self.shows_guides {
            patches.extend(guides::scale_and_position(
                &camera,
                self.pointer,
                &self.subject.source().metadata(),
            ));
            patches.extend(self.overview()?);
        }
        let stats = self.shows_stats.then(|| self.streamer.summary().to_string());
        let texts: Vec<_> = stats.into_iter().chain(self.shows_keys.then(|| KEYS.into())).collect();
        patches.extend(
            (!texts.is_empty())
                .then(|| Patch::of_text(&texts.join("\n\n")).at([guides::MARGIN; 2])),
        );
        Ok(patches)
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
