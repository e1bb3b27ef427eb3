//! Frames on a wgpu queue. The queue's own order keeps each frame's passes after the writes to its tables,
//! and before the copy of its reports.

use std::sync::Arc;

use parking_lot::Mutex;

use super::belt::Belt;
use super::formats::Storage;
use super::lookups::{Drawing, Lookups};
use super::store::{Slabs, new_slab};
use super::tables::Tables;
use super::{Wgpu, refuse_staging, reports, shader};
use crate::backend::{Front, Placement, Update};
use crate::texture::{
    Derivatives, FrameIndex, Hints, Layout, Lookup, Raster, Region, Sample, TextureDesc, TextureId,
};
use crate::{Error, Result};

pub(crate) struct WgpuFront {
    backend: Wgpu,
    slabs: Arc<Mutex<Slabs>>,
    belt: Arc<Belt>,
    reports: reports::Sender,
    sampler: wgpu::Sampler,
    /// What is bound in the place of a slab that has not been made.
    no_slab: wgpu::TextureView,
    tables: Option<Tables>,
    open_frame: Option<(FrameIndex, wgpu::BindGroup)>,
    last_end: Option<wgpu::SubmissionIndex>,
}

fn no_frame() -> Error {
    Error::other("no frame has been begun")
}

impl WgpuFront {
    pub(super) fn new(
        backend: Wgpu,
        slabs: Arc<Mutex<Slabs>>,
        belt: Arc<Belt>,
        reports: reports::Sender,
    ) -> Result<Self> {
        let (device, linear) = (&backend.gpu.device, wgpu::FilterMode::Linear);
        let (sampler, no_slab) = backend.gpu.checked(|| {
            let sampler = wgpu::SamplerDescriptor {
                mag_filter: linear,
                min_filter: linear,
                ..Default::default()
            };
            (
                device.create_sampler(&sampler),
                new_slab(device, wgpu::TextureFormat::Rgba8Unorm, [1; 3]),
            )
        })?;
        Ok(Self {
            backend,
            slabs,
            belt,
            reports,
            sampler,
            no_slab,
            tables: None,
            open_frame: None,
            last_end: None,
        })
    }

    pub fn bind_group(&self) -> Option<&wgpu::BindGroup> {
        self.open_frame.as_ref().map(|frame| &frame.1)
    }

    fn lookups(&self, id: TextureId) -> Result<Lookups<'_>> {
        Ok(Lookups { backend: &self.backend, frame: self.bind_group().ok_or_else(no_frame)?, id })
    }

    pub fn draw_to(
        &self,
        id: TextureId,
        raster: &Raster,
        target: &wgpu::Texture,
    ) -> Result<Drawing> {
        self.lookups(id)?.draw_to(raster, target)
    }

    /// Brings the tables up to date, and returns the bind group that has them.
    fn apply(&mut self, update: &Update) -> Option<wgpu::BindGroup> {
        let (gpu, mut slabs) = (&self.backend.gpu, self.slabs.lock());
        if let Some(size) = update.reset {
            (self.tables, slabs.bind_group) = (Some(Tables::new(gpu, size)), None);
        }
        let tables = self.tables.as_mut()?;
        tables.write(gpu, update);
        if slabs.bind_group.is_none() {
            let buffers = [&tables.size, &tables.units, &tables.feedback]
                .map(wgpu::Buffer::as_entire_binding);
            let views = slabs.views.iter().map(|view| view.as_ref().unwrap_or(&self.no_slab));
            let resources = (buffers.into_iter())
                .chain([wgpu::BindingResource::Sampler(&self.sampler)])
                .chain(views.map(wgpu::BindingResource::TextureView));
            slabs.bind_group =
                Some(shader::bind_group(&gpu.device, &self.backend.layout, resources));
        }
        slabs.bind_group.clone()
    }
}

impl Front for WgpuFront {
    fn measure(&mut self, desc: &TextureDesc, hints: Hints) -> Result<Placement> {
        refuse_staging(hints)?;
        let class = Storage::of(desc.format, self.backend.gpu.device.features()).class();
        Ok(Placement { tile: Layout::square_tile(desc), class, array_bytes: 0 })
    }

    fn begin(&mut self, update: Update) -> Result<()> {
        let bind_group = self.backend.gpu.clone().checked(|| self.apply(&update))?;
        self.belt.submit()?;
        self.open_frame = Some((update.frame, bind_group.ok_or_else(no_frame)?));
        Ok(())
    }

    fn sample(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Sample>> {
        self.lookups(id)?.sample(lookups)
    }

    fn derivatives(&mut self, id: TextureId, lookups: &[Lookup]) -> Result<Vec<Derivatives>> {
        self.lookups(id)?.derivatives(lookups)
    }

    fn read(&mut self, id: TextureId, level: u32, region: Region) -> Result<Vec<Sample>> {
        self.lookups(id)?.read(level, region)
    }

    fn draw(&mut self, id: TextureId, raster: &Raster, pixels: &mut [[u8; 4]]) -> Result<bool> {
        self.lookups(id)?.draw(raster, pixels)
    }

    fn is_open(&self) -> bool {
        self.open_frame.is_some()
    }

    fn end(&mut self) -> Result<()> {
        let (Some((frame, _)), Some(tables)) = (self.open_frame.take(), &self.tables) else {
            return Ok(());
        };
        self.last_end = Some(self.reports.end_frame(
            &self.backend.gpu,
            frame,
            &tables.feedback,
            tables.count_offset,
        )?);
        Ok(())
    }

    fn drain(&mut self) {
        // If this fails the device is lost, and nothing is running either.
        let _ = self.last_end.take().map(|submission| self.backend.gpu.wait_for(submission));
    }
}
