//! A dense layered array with a page in each layer.
//!
//! Where the device allows it, arrays of several formats lie over the same tile memory. Each page is
//! written and read through one of them, so pages need no type.

use std::ptr::{from_ref, null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemorytype};

use crate::cuda::array::descriptor;
use crate::cuda::context::{Context, Handle, driver};
use crate::cuda::mapping::map_whole;
use crate::cuda::texture::resource_of;
use crate::cuda::{Sampling, Stream, TileMemory, View};
use crate::texture::{Address, Format, Layout, TextureDesc};
use crate::{Error, Result};

pub(super) struct Layers {
    context: Context,
    raw: Handle<sys::CUarray_st>,
    _shared_memory: Option<Arc<TileMemory>>,
    pub desc: TextureDesc,
    pub surface: sys::CUsurfObject,
    textures: Vec<sys::CUtexObject>,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    ToArray,
    ToHost,
}

impl Layers {
    /// Makes an array of `pages` layers. It lies over `memory`, which must be as large, or has memory of
    /// its own if there is none. `idle` is a stream with no work.
    pub fn new(
        idle: &Stream,
        memory: Option<&Arc<TileMemory>>,
        format: Format,
        pages: u32,
    ) -> Result<Self> {
        let tile = Layout::square_tile(&TextureDesc::new(1, 1, format));
        let desc = TextureDesc::new(tile.width, tile.height, format).layered(pages);
        let (context, mut raw) = (&idle.context, null_mut());
        let deferred = if memory.is_some() { sys::CUDA_ARRAY3D_DEFERRED_MAPPING } else { 0 };
        let mut descriptor = descriptor(&desc, sys::CUDA_ARRAY3D_SURFACE_LDST | deferred);
        if let Some(block) = format.block() {
            // A surface can write only integers. So blocks are stored as those, and read through a view.
            (descriptor.Width, descriptor.Height) = (descriptor.Width / 4, descriptor.Height / 4);
            (descriptor.Format, descriptor.NumChannels) =
                (sys::CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32, block.bytes() as u32 / 4);
        }
        // SAFETY: reads the descriptor and writes one handle.
        unsafe { driver!(context, cuArray3DCreate_v2(&mut raw, &descriptor)) }?;
        let mut layers = Self {
            context: context.clone(),
            raw: Handle(raw),
            _shared_memory: memory.cloned(),
            desc,
            surface: 0,
            textures: Vec::new(),
        };
        if let Some(memory) = memory {
            layers.check_unpadded()?;
            map_whole(idle, raw, memory)?;
        }
        // SAFETY: reads the descriptor and writes one handle.
        unsafe { driver!(context, cuSurfObjectCreate(&mut layers.surface, &layers.resource())) }?;
        Ok(layers)
    }

    /// Layer n of every format can be the same page only if the driver adds no padding.
    fn check_unpadded(&self) -> Result<()> {
        let Self { context, raw, desc, .. } = self;
        let mut needs =
            sys::CUDA_ARRAY_MEMORY_REQUIREMENTS { size: 0, alignment: 0, reserved: [0; 4] };
        // SAFETY: writes one struct.
        unsafe {
            driver!(context, cuArrayGetMemoryRequirements(&mut needs, raw.0, context.device()))
        }?;
        if needs.size as u64 == desc.format.bytes_for(desc.extent) {
            return Ok(());
        }
        Err(Error::Unsupported(format!("this device pads layers of {} texels", desc.format)))
    }

    /// Copies all of an array of plain texels from `bytes`, or to them, and waits for the copy.
    pub fn copy(&self, stream: &Stream, bytes: &mut [u8], direction: Direction) -> Result<()> {
        let TextureDesc { extent, format, .. } = self.desc;
        crate::error::require!(
            format.block().is_none() && bytes.len() as u64 == format.bytes_for(extent),
            "a copy does not match its array"
        );
        let (pitch, height) = (extent.width as usize * format.unit_bytes(), extent.height as usize);
        let (host, array) = (CUmemorytype::CU_MEMORYTYPE_HOST, CUmemorytype::CU_MEMORYTYPE_ARRAY);
        let (from, to) = match direction {
            Direction::ToArray => (host, array),
            Direction::ToHost => (array, host),
        };
        // The driver reads only the fields that go with each side's type of memory.
        let copy = sys::CUDA_MEMCPY3D {
            srcMemoryType: from,
            srcHost: bytes.as_mut_ptr().cast(),
            srcArray: self.raw.0,
            srcPitch: pitch,
            srcHeight: height,
            dstMemoryType: to,
            dstHost: bytes.as_mut_ptr().cast(),
            dstArray: self.raw.0,
            dstPitch: pitch,
            dstHeight: height,
            WidthInBytes: pitch,
            Height: height,
            Depth: extent.depth as usize,
            ..crate::cuda::array::EMPTY_COPY
        };
        // SAFETY: both sides are as large as the copy, and the stream is drained before `bytes` can go.
        unsafe { driver!(self.context, cuMemcpy3DAsync_v2(&copy, stream.raw())) }?;
        stream.synchronize()
    }

    fn resource(&self) -> sys::CUDA_RESOURCE_DESC {
        let mut resource = resource_of(null_mut());
        resource.resType = sys::CUresourcetype::CU_RESOURCE_TYPE_ARRAY;
        resource.res.array.hArray = self.raw.0;
        resource
    }

    /// A linear and a point texture object that read it as `format`, with black beyond each page.
    pub fn textures(&mut self, format: Format) -> Result<[u32; 2]> {
        let plain = Sampling::like(&crate::Sampler::point().address(Address::Border), format);
        let view = format
            .block()
            .map(|_| View { levels: 0..1, ..View::whole(&self.desc) }.to_raw(&self.desc));
        let (view, mut handles) = (view.as_ref().map_or(null(), from_ref), [0; 2]);
        for (blend_texels, small) in [true, false].into_iter().zip(&mut handles) {
            let (sampling, mut handle) =
                (Sampling { blend_texels, border: [0.0; 4], max_level: 0.0, ..plain }.to_raw(), 0);
            // SAFETY: reads the descriptors and writes one handle.
            unsafe {
                driver!(
                    self.context,
                    cuTexObjectCreate(&mut handle, &self.resource(), &sampling, view)
                )
            }?;
            self.textures.push(handle);
            *small = u32::try_from(handle).map_err(|_| {
                Error::Unsupported("this driver's texture objects are over 32 bits".into())
            })?;
        }
        Ok(handles)
    }
}

impl Drop for Layers {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and the atlas drops this only after the launches that use it.
        unsafe {
            for &texture in &self.textures {
                let _ = driver!(self.context, cuTexObjectDestroy(texture));
            }
            if self.surface != 0 {
                let _ = driver!(self.context, cuSurfObjectDestroy(self.surface));
            }
            let _ = driver!(self.context, cuArrayDestroy(self.raw.0));
        }
    }
}
