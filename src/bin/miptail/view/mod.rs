//! `miptail view`: a window that draws only when there is input, or the streamer has more to show.

mod camera;
mod export;
#[cfg(feature = "wgpu-30")]
mod gpu;
mod guides;
mod overlay;
mod pointer;
mod screen;
mod subject;
mod viewer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use miptail::{Streamer, TextureId};
use winit::application::ApplicationHandler;
use winit::dpi::PhysicalSize;
use winit::event::{MouseButton, MouseScrollDelta, WindowEvent};
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::keyboard::{Key, NamedKey};
use winit::window::{Window, WindowId};

use crate::backend::{self, Choice};
use crate::reading::Reading;
use crate::work::Work;
use crate::{Result, range};
use screen::{Display, Screen};
use subject::Subject;
use viewer::{KEYS, Viewer, ZOOM_STEP};

const WINDOW: [u32; 2] = [1200, 750];
/// The window waits this long for a first picture to open with.
const FIRST_WAIT: Duration = Duration::from_millis(200);

#[derive(Args)]
#[command(after_help = KEYS)]
pub struct Arguments {
    /// A file, a folder, a UDIM pattern or an address
    file: PathBuf,
    /// Start with this texel of level 0 in the middle, at 100% or at a zoom in percent
    #[arg(long, value_name = "X,Y[,ZOOM]", value_parser = parse_place)]
    at: Option<([f64; 2], f64)>,
    /// `auto` takes the first that can show the picture of wgpu (if it is built in), sparse, atlas and cpu
    #[arg(long, value_enum, value_name = "B", default_value_t = Choice::Auto)]
    backend: Choice,
    #[arg(long, value_name = "N", default_value_t = 512)]
    budget_mib: u32,
    #[arg(long, value_name = "R", value_parser = range::parse, allow_hyphen_values = true, help = range::HELP)]
    range: Option<range::Choice>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    work: Work,
}

/// A texel, and the texels in a pixel.
fn parse_place(text: &str) -> std::result::Result<([f64; 2], f64), String> {
    let number = |part: &str| {
        part.trim().trim_end_matches('%').parse().ok().filter(|value: &f64| value.is_finite())
    };
    match text.split(',').map(number).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[x, y]) => Ok(([x, y], 1.0)),
        Some(&[x, y, percent]) if percent > 0.0 => Ok(([x, y], 100.0 / percent)),
        _ => Err("expected a column, a row and perhaps a zoom, as in 9000,4200,50".into()),
    }
}

/// Adds the subject to a streamer on the chosen backend, or on the best that can hold it.
fn start(arguments: &Arguments, subject: &Subject) -> Result<(Streamer, TextureId, Display)> {
    let Arguments { backend: choice, budget_mib, work, .. } = arguments;
    let attempt = |candidate| {
        let (backend, display) = Display::open(candidate, *choice == Choice::Auto)?;
        let mut streamer =
            Streamer::new(backend, backend::config(u64::from(*budget_mib) << 20, work))?;
        subject.add(&mut streamer).map(|id| (streamer, id, display))
    };
    if *choice != Choice::Auto {
        return Ok(attempt(*choice)?);
    }
    // Only wgpu can show its pixels without the host's help.
    let gpus = cfg!(feature = "wgpu-30")
        .then_some(Choice::Wgpu)
        .into_iter()
        .chain([Choice::Sparse, Choice::Atlas]);
    let mut passed_over = Vec::new();
    let started = gpus.into_iter().find_map(|gpu| {
        attempt(gpu).map_err(|error| passed_over.push((gpu, error.to_string()))).ok()
    });
    let started = started.map_or_else(|| attempt(Choice::Cpu), Ok)?;
    for alike in passed_over.chunk_by(|a, b| a.1 == b.1) {
        let names: Vec<_> = alike.iter().map(|(gpu, _)| gpu.name()).collect();
        work.note(format!(
            "using {}, not {}: {}",
            started.0.backend_name(),
            names.join(" or "),
            alike[0].1
        ));
    }
    Ok(started)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { file, at, range, reading, .. } = arguments;
    let subject = Subject::open(file.clone(), reading, *range)?;
    let events = EventLoop::new().map_err(|error| {
        // Its text starts with a place in winit's source.
        let error = error.to_string();
        let why = error.split_once(": ").map_or(&*error, |parts| parts.1).trim_end_matches('.');
        format!("there is no display to open a window on ({why}): `miptail extract` writes any part of a picture to a file")
    })?;
    let (mut streamer, id, display) = start(arguments, &subject)?;
    let proxy = events.create_proxy();
    // After the window has closed, nobody needs waking.
    streamer.set_waker(move || proxy.send_event(()).unwrap_or_default());
    let mut viewer = Viewer::new(streamer, id, subject, WINDOW.map(f64::from))?;
    if let Some((texel, scale)) = *at {
        viewer.camera = viewer.camera.centred(texel, scale)?;
    }
    viewer.load(FIRST_WAIT)?;
    let mut app = App {
        cursor: viewer.camera.middle(),
        viewer,
        display,
        screen: None,
        is_dragging: false,
        result: Ok(()),
    };
    events.run_app(&mut app)?;
    app.result
}

struct App {
    viewer: Viewer,
    screen: Option<Screen>,
    display: Display,
    cursor: [f64; 2],
    is_dragging: bool,
    result: Result<()>,
}

impl App {
    fn open(&mut self, events: &ActiveEventLoop) -> Result<()> {
        // Hidden until it has been drawn once.
        let attributes = Window::default_attributes()
            .with_inner_size(PhysicalSize::<u32>::from(WINDOW))
            .with_visible(false);
        self.screen = Some(self.display.screen(Arc::new(events.create_window(attributes)?))?);
        self.present()
    }

    fn present(&mut self) -> Result<()> {
        self.screen.as_mut().map_or(Ok(()), |screen| screen.show(&mut self.viewer))?;
        self.retitle()
    }

    fn handle(&mut self, events: &ActiveEventLoop, event: WindowEvent) -> Result<()> {
        let camera = self.viewer.camera;
        match event {
            WindowEvent::RedrawRequested => return self.present(),
            WindowEvent::CloseRequested | WindowEvent::Destroyed => events.exit(),
            WindowEvent::MouseInput { button: MouseButton::Left, state, .. } => {
                self.is_dragging = state.is_pressed()
            }
            WindowEvent::CursorMoved { position, .. } => {
                let from = std::mem::replace(&mut self.cursor, position.into());
                self.viewer.pointer = Some(self.cursor);
                if self.is_dragging {
                    self.viewer.camera = camera.panned([0, 1].map(|i| self.cursor[i] - from[i]));
                }
                self.redraw();
            }
            WindowEvent::CursorLeft { .. } => {
                self.viewer.pointer = None;
                self.redraw();
            }
            WindowEvent::MouseWheel { delta, .. } => {
                let steps = match delta {
                    MouseScrollDelta::LineDelta(_, lines) => f64::from(lines),
                    MouseScrollDelta::PixelDelta(pixels) => pixels.y / 50.0,
                };
                self.viewer.camera =
                    camera.scaled(camera.scale / ZOOM_STEP.powf(steps), self.cursor);
            }
            WindowEvent::KeyboardInput { event, is_synthetic: false, .. }
                if event.state.is_pressed() =>
            {
                match event.logical_key.as_ref() {
                    Key::Character("q") | Key::Named(NamedKey::Escape) => events.exit(),
                    key => self.viewer.press(key, self.cursor)?,
                }
                self.redraw();
            }
            WindowEvent::Resized(_) | WindowEvent::Occluded(false) => self.redraw(),
            _ => {}
        }
        if self.viewer.camera != camera {
            self.redraw();
        }
        Ok(())
    }

    fn retitle(&mut self) -> Result<()> {
        let title = self.viewer.title()?;
        self.screen.iter().for_each(|screen| screen.window.set_title(&title));
        Ok(())
    }

    fn redraw(&self) {
        self.screen.iter().for_each(|screen| screen.window.request_redraw());
    }

    fn stop_at(&mut self, events: &ActiveEventLoop, result: Result<()>) {
        if result.is_err() {
            self.result = result;
            events.exit();
        }
    }
}

impl ApplicationHandler for App {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let result = self.open(events);
        self.stop_at(events, result);
    }

    /// A surface must go before the connection to the display does.
    fn exiting(&mut self, _: &ActiveEventLoop) {
        self.screen = None;
    }

    fn user_event(&mut self, _: &ActiveEventLoop, (): ()) {
        self.redraw();
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let result = self.handle(events, event);
        self.stop_at(events, result);
    }
}
