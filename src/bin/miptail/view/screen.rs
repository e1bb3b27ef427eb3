//! Puts the viewer's picture into a window: from the GPU if it is drawn with wgpu, and otherwise from the host.

use std::num::NonZeroU32;
use std::sync::Arc;

use miptail::AnyBackend;
use winit::window::Window;

#[cfg(feature = "wgpu-30")]
use super::gpu;
use super::viewer::Viewer;
use crate::Result;
use crate::backend::Choice;

/// What a window's screen will be made from.
#[derive(Default)]
pub struct Display {
    #[cfg(feature = "wgpu-30")]
    gpu: Option<gpu::Device>,
}

pub struct Screen {
    surface: Surface,
    pub window: Arc<Window>,
    is_shown: bool,
}

enum Surface {
    Host(softbuffer::Surface<Arc<Window>, Arc<Window>>),
    #[cfg(feature = "wgpu-30")]
    Gpu(Box<gpu::Surface>),
}

impl Display {
    /// Opens a backend. If it `needs_hardware`, a GPU that is emulated will not do.
    #[cfg_attr(not(feature = "wgpu-30"), expect(unused_variables))]
    pub fn open(choice: Choice, needs_hardware: bool) -> miptail::Result<(AnyBackend, Self)> {
        #[cfg(feature = "wgpu-30")]
        if choice == Choice::Wgpu {
            let device = gpu::Device::open(needs_hardware)?;
            return Ok((device.backend.clone().into(), Self { gpu: Some(device) }));
        }
        Ok((choice.open()?, Self::default()))
    }

    pub fn screen(&self, window: Arc<Window>) -> Result<Screen> {
        // A GPU that cannot reach this window still draws, and the host shows its pixels.
        #[cfg(feature = "wgpu-30")]
        if let Some(surface) = self.gpu.as_ref().and_then(|gpu| gpu.surface(window.clone())) {
            return Ok(Screen { surface: Surface::Gpu(surface.into()), window, is_shown: false });
        }
        let surface =
            softbuffer::Surface::new(&softbuffer::Context::new(window.clone())?, window.clone())?;
        Ok(Screen { surface: Surface::Host(surface), window, is_shown: false })
    }
}

impl Screen {
    pub fn show(&mut self, viewer: &mut Viewer) -> Result<()> {
        let size: [u32; 2] = self.window.inner_size().into();
        let [Some(width), Some(height)] = size.map(NonZeroU32::new) else { return Ok(()) };
        viewer.camera = viewer.camera.resized(size.map(f64::from));
        let (view, patches) = (viewer.prepare()?, viewer.patches()?);
        let mut reveal = || {
            if !std::mem::replace(&mut self.is_shown, true) {
                self.window.set_visible(true);
            }
        };
        match &mut self.surface {
            Surface::Host(surface) => {
                let mut picture;
                (picture, viewer.is_exact) = viewer.draw(&view)?;
                patches.iter().for_each(|patch| picture.add(patch));
                surface.resize(width, height)?;
                let mut buffer = surface.buffer_mut()?;
                for (word, &[r, g, b, _]) in buffer.iter_mut().zip(&picture.pixels) {
                    *word = u32::from_be_bytes([0, r, g, b]);
                }
                reveal();
                Ok(buffer.present()?)
            }
            #[cfg(feature = "wgpu-30")]
            Surface::Gpu(surface) => {
                // Some systems give a hidden window no texture to draw to.
                reveal();
                surface.show(viewer, &view, &patches, &self.window)
            }
        }
    }
}
