//! Slabs as array textures, and the strips of their pages that are waiting for the belt.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::belt::{Belt, Rows, Strip};
use super::device::Gpu;
use super::{PAGES_ACROSS, PAGES_DOWN, SLAB_BLOCKS, formats, reports};
use crate::backend::dense::{corner_in_page, lot_in_page, one_page_tail};
use crate::backend::{Array, CommitError, Fence, Payload, Polled, Store, downcast};
use crate::texture::{Feedback, Hints, Layout, PAGE_BYTES, Page, Run, Slab, Tail};
use crate::{Error, Result};

/// What the store has made for frames to bind.
pub(super) struct Slabs {
    pub views: Vec<Option<wgpu::TextureView>>,
    /// The front's bind group of them. The store drops it when they change, which frees an old slab.
    pub bind_group: Option<wgpu::BindGroup>,
}

impl Slabs {
    pub fn new(count: u32) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { views: vec![None; count as usize], bind_group: None }))
    }
}

pub(super) fn new_slab(
    device: &wgpu::Device,
    format: wgpu::TextureFormat,
    [width, height, layers]: [u32; 3],
) -> wgpu::TextureView {
    let texture = device.create_texture(&wgpu::TextureDescriptor {
        label: Some("miptail slab"),
        size: wgpu::Extent3d { width, height, depth_or_array_layers: layers },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage: wgpu::TextureUsages::TEXTURE_BINDING | wgpu::TextureUsages::COPY_DST,
        view_formats: &[],
    });
    let dimension = Some(wgpu::TextureViewDimension::D2Array);
    texture.create_view(&wgpu::TextureViewDescriptor { dimension, ..Default::default() })
}

struct WgpuArray(Layout);

impl Array for WgpuArray {}

pub(super) struct WgpuStore {
    gpu: Gpu,
    slabs: Arc<Mutex<Slabs>>,
    belt: Arc<Belt>,
    reports: reports::Receiver,
    /// Each has the last fence that came before it.
    waiting: VecDeque<(Fence, Strip)>,
    last_fence: Fence,
}

impl WgpuStore {
    pub fn new(
        gpu: Gpu,
        slabs: Arc<Mutex<Slabs>>,
        belt: Arc<Belt>,
        reports: reports::Receiver,
    ) -> Self {
        Self { gpu, slabs, belt, reports, waiting: VecDeque::new(), last_fence: Fence::default() }
    }

    fn set_slab(&mut self, index: usize, view: Option<wgpu::TextureView>) {
        let mut slabs = self.slabs.lock();
        slabs.bind_group = None;
        if let Some(old) = std::mem::replace(&mut slabs.views[index], view) {
            self.waiting.retain(|(_, strip)| strip.slab != *old.texture());
        }
    }

    /// Makes a strip of parts whose pages are neighbours in a row of one layer, or that are all in one lot.
    fn strip(&self, parts: Vec<(Page, Rows)>, page_pitch: usize) -> Result<Strip> {
        let (first, last) = (parts[0].0, parts[parts.len() - 1].0);
        let (slab, layer) =
            (first.block() / SLAB_BLOCKS as usize, first.block() as u32 % SLAB_BLOCKS);
        let slab = self.slabs.lock().views[slab].as_ref().map(|view| view.texture().clone());
        let slab =
            slab.ok_or_else(|| Error::other("a page was filled before its slab was made"))?;
        let page_size = [slab.width() / PAGES_ACROSS, slab.height() / PAGES_DOWN];
        let [[x, y], [width, height]] = lot_in_page(first, page_size);
        let origin = wgpu::Origin3d {
            x: first.index() % PAGES_ACROSS * page_size[0] + x,
            y: first.index() / PAGES_ACROSS * page_size[1] + y,
            z: layer,
        };
        let mut joined: Vec<Rows> = Vec::new();
        for (page, mut part) in parts {
            let left = (page.0 - first.0) as usize * page_pitch;
            part.columns = left + part.columns.start..left + part.columns.end;
            match joined.last_mut() {
                Some(last) if continues(last, &part) => last.columns.end = part.columns.end,
                _ => joined.push(part),
            }
        }
        let pages = last.0 - first.0 + 1;
        let size = wgpu::Extent3d { width: pages * width, height, depth_or_array_layers: 1 };
        let bytes = (pages as usize * PAGE_BYTES) >> first.split_and_lot().0;
        Ok(Strip { slab, origin, size, bytes, pitch: pages as usize * page_pitch, parts: joined })
    }

    fn record_waiting(&mut self) -> Result<()> {
        while let Some((_, strip)) = self.waiting.front()
            && self.belt.record(strip)?
        {
            self.waiting.pop_front();
        }
        Ok(())
    }
}

/// Whether each row of `next` follows that of `last`, both where it is and where it goes.
fn continues(last: &Rows, next: &Rows) -> bool {
    Arc::ptr_eq(&last.bytes, &next.bytes)
        && (last.pitch, &last.rows, last.columns.end)
            == (next.pitch, &next.rows, next.columns.start)
        && last.start + last.columns.len() == next.start
        && last.columns.len() + next.columns.len() <= last.pitch
}

impl Store for WgpuStore {
    fn open(&mut self, layout: &Layout, _: Hints) -> Result<(Arc<dyn Array>, Tail)> {
        let tail = one_page_tail(layout);
        Ok((Arc::new(WgpuArray(Layout { tail: Some(tail), ..*layout })), tail))
    }

    fn commit(&mut self, Slab { index, blocks, class }: Slab) -> Result<(), CommitError> {
        let (format, [width, height]) = formats::slab_layer(class);
        let view =
            self.gpu.allocating(|| new_slab(&self.gpu.device, format, [width, height, blocks]))?;
        self.set_slab(index, Some(view));
        Ok(())
    }

    fn fill(&mut self, array: &Arc<dyn Array>, runs: &[Run], payloads: &[Payload]) -> Result<()> {
        let WgpuArray(layout) = downcast(array)?;
        let (format, mut parts) = (layout.desc.format, Vec::new());
        let (size, side) = (format.unit_bytes(), format.block_side());
        for payload in payloads {
            let Payload::Texels { pieces, bytes } = payload else {
                return Err(Error::other("the wgpu backend was given tiles to decode"));
            };
            for piece in pieces {
                let whole = format.in_units(piece.region);
                for (tile, part) in piece.parts(layout) {
                    let page = Run::page_of(runs, tile);
                    parts.extend((0..part.depth).map(|slice| {
                        let units = format.in_units(part.with_depth(part.z + slice, 1));
                        let [left, top] = corner_in_page(layout, page, piece.level, slice)
                            .map(|at| (at / side) as usize);
                        let rows = Rows {
                            bytes: bytes.clone(),
                            start: piece.bytes.start + whole.index_of(units.start()) * size,
                            pitch: whole.width as usize * size,
                            columns: left * size..(left + units.width as usize) * size,
                            rows: top..top + units.height as usize,
                        };
                        (page, rows)
                    }));
                }
            }
        }
        parts.sort_by_key(|part| part.0);
        let is_beside = |a: Page, b: Page| {
            a == b || (b == b.whole() && b.0 - a.0 == 1 && a.0 / PAGES_ACROSS == b.0 / PAGES_ACROSS)
        };
        let lengths: Vec<_> = parts.chunk_by(|a, b| is_beside(a.0, b.0)).map(<[_]>::len).collect();
        let mut parts = parts.into_iter();
        for len in lengths {
            let strip =
                self.strip(parts.by_ref().take(len).collect(), formats::page_pitch(format))?;
            self.waiting.push_back((self.last_fence, strip));
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<Fence> {
        self.last_fence.0 += 1;
        self.record_waiting().map(|()| self.last_fence)
    }

    fn poll(&mut self) -> Result<Polled> {
        self.gpu.poll()?;
        self.belt.check()?;
        self.record_waiting()?;
        let filled = self.waiting.front().map_or(self.last_fence, |strip| strip.0);
        Ok(Polled { filled, frames_done: self.reports.poll(&self.gpu)?, failed: Vec::new() })
    }

    fn unmap(&mut self, _: &Arc<dyn Array>, _: &[Run]) -> Result<()> {
        Ok(())
    }

    /// wgpu keeps a slab for as long as an upload uses it, and no upload uses an array.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn release(&mut self, slab: usize) {
        self.set_slab(slab, None);
    }

    fn feedback(&mut self) -> Vec<Feedback> {
        self.reports.take()
    }
}
