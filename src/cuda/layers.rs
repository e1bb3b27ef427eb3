//! Tile memory seen as a dense layered array, with a page in each layer.
//!
//! Arrays of several formats can lie over the same memory. Each page is written and read through one
//! of them, so pages need no type.

use std::ptr::{from_ref, null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;

use super::array::descriptor;
use super::context::{Context, Handle, driver};
use super::mapping::map_whole;
use super::texture::resource_of;
use super::{Sampling, Stream, TileMemory, View};
use crate::texture::{Address, Format, TextureDesc};
use crate::{Error, Result};

pub(crate) struct Layers {
    context: Context,
    raw: Handle<sys::CUarray_st>,
    _memory: Arc<TileMemory>,
    pub(super) desc: TextureDesc,
    pub(super) surface: sys::CUsurfObject,
    textures: Vec<sys::CUtexObject>,
}

impl Layers {
    /// `desc` is layered, and its level 0 as large as `memory`. `idle` is a stream with no work.
    pub fn new(idle: &Stream, memory: &Arc<TileMemory>, desc: TextureDesc) -> Result<Self> {
        let (context, mut raw) = (&idle.context, null_mut());
        let mut descriptor =
            descriptor(&desc, sys::CUDA_ARRAY3D_SURFACE_LDST | sys::CUDA_ARRAY3D_DEFERRED_MAPPING);
        if let Some(block) = desc.format.block() {
            // Only integers can be written through a surface, so blocks are those, and are read through a view.
            (descriptor.Width, descriptor.Height) = (descriptor.Width / 4, descriptor.Height / 4);
            (descriptor.Format, descriptor.NumChannels) =
                (sys::CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32, block.bytes() as u32 / 4);
        }
        // SAFETY: reads the descriptor and writes one handle.
        unsafe { driver!(context, cuArray3DCreate_v2(&mut raw, &descriptor)) }?;
        let mut layers = Self {
            context: context.clone(),
            raw: Handle(raw),
            _memory: memory.clone(),
            desc,
            surface: 0,
            textures: Vec::new(),
        };
        let mut needs =
            sys::CUDA_ARRAY_MEMORY_REQUIREMENTS { size: 0, alignment: 0, reserved: [0; 4] };
        // SAFETY: writes one struct.
        unsafe {
            driver!(context, cuArrayGetMemoryRequirements(&mut needs, raw, context.device()))
        }?;
        // With no padding, layer n of every format is the same page.
        if needs.size as u64 != desc.format.bytes_for(desc.extent) {
            return Err(Error::Unsupported(format!(
                "this device pads layers of {} texels, so it cannot hold an atlas",
                desc.format
            )));
        }
        map_whole(idle, raw, memory)?;
        // SAFETY: reads the descriptor and writes one handle.
        unsafe { driver!(context, cuSurfObjectCreate(&mut layers.surface, &layers.resource())) }?;
        Ok(layers)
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
