//! Frames and drawing on wgpu.

use super::{Frame, Streamer};
use crate::backend::{AnyBackend, Backend, Drawing, Front, Wgpu, WgpuFront};
use crate::error::require;
use crate::texture::{TextureId, Viewport};
use crate::{Error, Result};

impl<B: Backend> Streamer<B> {
    /// Finishes a frame that was [left open](Frame::leave_open), if there is one. Only then do its misses load.
    pub fn finish_frame(&mut self) -> Result<()> {
        self.end_frame().inspect(|()| self.shared.wake())
    }

    fn draw_on_wgpu(
        &mut self,
        on_wgpu: fn(&mut B::Front) -> Option<&mut WgpuFront>,
        id: TextureId,
        view: &Viewport,
        target: &wgpu::Texture,
    ) -> Result<Drawing> {
        let name = self.backend_name();
        let elsewhere =
            || Error::Unsupported(format!("the {name} backend cannot draw to a wgpu texture"));
        on_wgpu(&mut self.front).ok_or_else(elsewhere)?;
        let ([width, height], [across, down]) = (view.size(), [target.width(), target.height()]);
        require!(
            [width, height] == [across, down],
            "a viewport of {width}x{height} cannot be drawn to a texture of {across}x{down}"
        );
        let raster = self.raster(id, view, width as usize * height as usize)?;
        self.own_frame(|front| on_wgpu(front).ok_or_else(elsewhere)?.draw_to(id, &raster, target))
    }
}

impl Streamer<Wgpu> {
    /// Begins a frame, and submits the uploads of the tiles that have loaded. It does not wait for the GPU.
    ///
    /// Submit every pass that uses the frame's [bind group](Frame::bind_group) before the frame is finished.
    pub fn begin_frame(&mut self) -> Result<Frame<'_, Wgpu>> {
        let number = self.start_frame(Front::begin)?;
        Ok(self.frame(number))
    }

    /// Runs one frame that draws a view of a texture over all of `target`, which may be a window's. It is
    /// [`draw`](Self::draw) with no copy to the host, and no wait.
    ///
    /// `target` has the view's size, and the usage `RENDER_ATTACHMENT`. One of floats gets linear light, and any
    /// other holds sRGB.
    pub fn draw_to(
        &mut self,
        id: TextureId,
        view: &Viewport,
        target: &wgpu::Texture,
    ) -> Result<Drawing> {
        self.draw_on_wgpu(|front| Some(front), id, view, target)
    }
}

impl Streamer<AnyBackend> {
    /// As for a streamer on [`Wgpu`]. It fails if the backend is any other.
    pub fn draw_to(
        &mut self,
        id: TextureId,
        view: &Viewport,
        target: &wgpu::Texture,
    ) -> Result<Drawing> {
        self.draw_on_wgpu(|front| front.on_wgpu(), id, view, target)
    }
}

impl Frame<'_, Wgpu> {
    /// What shaders sample through, at the group that was given to [`Wgpu::wgsl`]. It is for this frame only.
    pub fn bind_group(&self) -> &wgpu::BindGroup {
        self.front.bind_group().expect("a frame is open for as long as it is borrowed")
    }

    /// Gives up the frame for its bind group, for a host whose framework submits the passes later.
    ///
    /// Once it has, call [`Streamer::finish_frame`]. Until then make no other call that changes the streamer, since
    /// most finish the frame too.
    pub fn leave_open(self) -> wgpu::BindGroup {
        std::mem::ManuallyDrop::new(self).bind_group().clone()
    }
}
