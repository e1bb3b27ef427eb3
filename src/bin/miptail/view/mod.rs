//! `miptail view`: a window that draws only when there is input, or the streamer has more to show.

mod camera;
mod overlay;
mod subject;
mod viewer;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use clap::Args;
use miptail::{Backend, Streamer, TextureId};
use winit::application::ApplicationHandler;
use winit::dpi::PhysicalSize;
use winit::event::{MouseButton, MouseScrollDelta, WindowEvent};
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::keyboard::{Key, NamedKey};
use winit::window::{Window, WindowId};

use crate::backend::{Choice, Job};
use crate::reading::Reading;
use crate::work::Work;
use crate::{Result, range};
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
    /// `auto` takes sparse, or atlas if that cannot hold the picture, or without a GPU cpu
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

struct View {
    subject: Subject,
    name: String,
    events: EventLoop<()>,
}

pub fn run(
    Arguments { file, backend, budget_mib, range, reading, work }: &Arguments,
) -> Result<()> {
    let subject = Subject::open(file.clone(), reading, *range)?;
    let events = EventLoop::new().map_err(|error| {
        // Its text starts with a place in winit's source.
        let error = error.to_string();
        let why = error.split_once(": ").map_or(&*error, |parts| parts.1).trim_end_matches('.');
        format!("there is no display to open a window on ({why}): `miptail extract` writes any part of a picture to a file")
    })?;
    // The source's own name for an address has no secrets in it.
    let name =
        if miptail::is_udim(file) { file.clone() } else { subject.source().metadata().name.into() };
    let name =
        name.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, " ");
    backend.run(u64::from(*budget_mib) << 20, work, View { subject, name, events })
}

impl Job for View {
    fn add<B: Backend>(&self, streamer: &mut Streamer<B>) -> miptail::Result<TextureId> {
        self.subject.add(streamer)
    }

    fn run<B: Backend>(self, mut streamer: Streamer<B>, id: TextureId) -> Result<()> {
        let proxy = self.events.create_proxy();
        // After the window has closed, nobody needs waking.
        streamer.set_waker(move || proxy.send_event(()).unwrap_or_default());
        let mut viewer = Viewer::new(streamer, id, self.subject, self.name, WINDOW.map(f64::from))?;
        viewer.draw()?;
        viewer.streamer.wait(FIRST_WAIT)?;
        let mut app = App {
            cursor: viewer.camera.middle(),
            viewer,
            surface: None,
            is_dragging: false,
            result: Ok(()),
        };
        self.events.run_app(&mut app)?;
        app.result
    }
}

struct App<B: Backend> {
    viewer: Viewer<B>,
    surface: Option<softbuffer::Surface<Rc<Window>, Rc<Window>>>,
    cursor: [f64; 2],
    is_dragging: bool,
    result: Result<()>,
}

impl<B: Backend> App<B> {
    fn open(&mut self, events: &ActiveEventLoop) -> Result<()> {
        // Hidden until it has been drawn once.
        let attributes = Window::default_attributes()
            .with_inner_size(PhysicalSize::<u32>::from(WINDOW))
            .with_visible(false);
        let window = Rc::new(events.create_window(attributes)?);
        self.surface = Some(softbuffer::Surface::new(
            &softbuffer::Context::new(window.clone())?,
            window.clone(),
        )?);
        self.present(true)
    }

    fn present(&mut self, is_first: bool) -> Result<()> {
        let Some(surface) = &mut self.surface else { return Ok(()) };
        let window = surface.window().clone();
        let size: [u32; 2] = window.inner_size().into();
        let [Some(width), Some(height)] = size.map(NonZeroU32::new) else { return Ok(()) };
        self.viewer.camera = self.viewer.camera.resized(size.map(f64::from));
        self.viewer.draw()?;
        surface.resize(width, height)?;
        let mut buffer = surface.buffer_mut()?;
        for (word, &[r, g, b, _]) in buffer.iter_mut().zip(&self.viewer.pixels) {
            *word = u32::from_be_bytes([0, r, g, b]);
        }
        if is_first {
            window.set_visible(true);
        }
        buffer.present()?;
        window.set_title(&self.viewer.title()?);
        Ok(())
    }

    fn handle(&mut self, events: &ActiveEventLoop, event: WindowEvent) -> Result<()> {
        let camera = self.viewer.camera;
        match event {
            WindowEvent::RedrawRequested => return self.present(false),
            WindowEvent::CloseRequested | WindowEvent::Destroyed => events.exit(),
            WindowEvent::MouseInput { button: MouseButton::Left, state, .. } => {
                self.is_dragging = state.is_pressed()
            }
            WindowEvent::CursorMoved { position, .. } => {
                let from = std::mem::replace(&mut self.cursor, position.into());
                self.viewer.pointer = Some(self.cursor);
                if self.is_dragging {
                    self.viewer.camera = camera.panned([0, 1].map(|i| self.cursor[i] - from[i]));
                } else {
                    self.retitle()?;
                }
            }
            WindowEvent::CursorLeft { .. } => {
                self.viewer.pointer = None;
                self.retitle()?;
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
            WindowEvent::Resized(_) => self.redraw(),
            _ => {}
        }
        if self.viewer.camera != camera {
            self.redraw();
        }
        Ok(())
    }

    fn retitle(&mut self) -> Result<()> {
        let title = self.viewer.title()?;
        self.surface.iter().for_each(|surface| surface.window().set_title(&title));
        Ok(())
    }

    fn redraw(&self) {
        self.surface.iter().for_each(|surface| surface.window().request_redraw());
    }

    fn stop_at(&mut self, events: &ActiveEventLoop, result: Result<()>) {
        if result.is_err() {
            self.result = result;
            events.exit();
        }
    }
}

impl<B: Backend> ApplicationHandler for App<B> {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let result = self.open(events);
        self.stop_at(events, result);
    }

    fn user_event(&mut self, _: &ActiveEventLoop, (): ()) {
        self.redraw();
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        let result = self.handle(events, event);
        self.stop_at(events, result);
    }
}
