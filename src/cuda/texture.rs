//! Texture objects.

use std::ptr::{from_ref, null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUarray_format::*};

use super::context::driver;
use super::sampling::{CHANNELS, block_formats};
use super::{Array, Sampling, View};
use crate::Result;
use crate::texture::{Block, Encoding, Format, TextureDesc};

/// What the driver says that a texture object reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resource {
    /// The array. The driver knows nothing of sRGB or alpha, and calls two channels red and green.
    pub desc: TextureDesc,
    /// Whether it is sparse.
    pub is_sparse: bool,
}

/// A texture object, which keeps its array alive.
#[derive(Debug)]
pub struct TextureObject {
    handle: sys::CUtexObject,
    array: Arc<Array>,
    has_view: bool,
    border: [f32; 4],
}

pub(crate) fn resource_of(array: sys::CUmipmappedArray) -> sys::CUDA_RESOURCE_DESC {
    let reserved = sys::CUDA_RESOURCE_DESC_st__bindgen_ty_1__bindgen_ty_5 { reserved: [0; 32] };
    let mut resource = sys::CUDA_RESOURCE_DESC {
        resType: sys::CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY,
        res: sys::CUDA_RESOURCE_DESC_st__bindgen_ty_1 { reserved },
        flags: 0,
    };
    resource.res.mipmap.hMipmappedArray = array;
    resource
}

impl TextureObject {
    /// Makes one over all of an array.
    pub fn new(array: Arc<Array>, sampling: &Sampling) -> Result<Self> {
        Self::create(array, sampling, None)
    }

    /// Makes one over a view of an array.
    pub fn with_view(array: Arc<Array>, sampling: &Sampling, view: &View) -> Result<Self> {
        view.validate(&array.desc())?;
        Self::create(array, sampling, Some(view))
    }

    fn create(array: Arc<Array>, sampling: &Sampling, view: Option<&View>) -> Result<Self> {
        sampling.validate(view.map_or(array.desc().format, |view| view.format))?;
        let (resource, texture) = (resource_of(array.raw.0), sampling.to_raw());
        let (view, mut handle) = (view.map(|view| view.to_raw(&array.desc())), 0);
        let raw_view = view.as_ref().map_or(null(), from_ref);
        // SAFETY: reads the descriptors and writes one handle. The array is kept below.
        unsafe {
            driver!(array.context, cuTexObjectCreate(&mut handle, &resource, &texture, raw_view))
        }?;
        Ok(Self { handle, array, has_view: view.is_some(), border: sampling.border })
    }

    /// The value that kernels take as a `cudaTextureObject_t`, good while `self` lives.
    pub fn handle(&self) -> u64 {
        self.handle
    }

    /// The array that it reads.
    pub fn array(&self) -> &Arc<Array> {
        &self.array
    }

    /// Its texture descriptor, read back from the driver, but for the border, which that leaves out.
    pub fn sampling(&self) -> Result<Sampling> {
        let mut raw = Sampling::default().to_raw();
        // SAFETY: writes one descriptor.
        unsafe { driver!(self.array.context, cuTexObjectGetTextureDesc(&mut raw, self.handle)) }?;
        Ok(Sampling { border: self.border, ..Sampling::from_raw(&raw) })
    }

    /// Its view, if it has one, read back from the driver.
    pub fn view(&self) -> Result<Option<View>> {
        if !self.has_view {
            return Ok(None);
        }
        let mut raw = View::whole(&self.array.desc()).to_raw(&self.array.desc());
        // SAFETY: writes one descriptor.
        unsafe {
            driver!(self.array.context, cuTexObjectGetResourceViewDesc(&mut raw, self.handle))
        }?;
        View::from_raw(&raw).map(Some)
    }

    /// Its resource, read back from the driver.
    pub fn resource(&self) -> Result<Resource> {
        let (context, mut resource, mut level) =
            (&self.array.context, resource_of(null_mut()), null_mut());
        let mut raw = sys::CUDA_ARRAY3D_DESCRIPTOR {
            Width: 0,
            Height: 0,
            Depth: 0,
            Format: CU_AD_FORMAT_FLOAT,
            NumChannels: 0,
            Flags: 0,
        };
        // SAFETY: each call writes one value, and the resource is the mipmapped array that we gave.
        unsafe {
            driver!(context, cuTexObjectGetResourceDesc(&mut resource, self.handle))?;
            driver!(
                context,
                cuMipmappedArrayGetLevel(&mut level, resource.res.mipmap.hMipmappedArray, 0)
            )?;
            driver!(context, cuArray3DGetDescriptor_v2(&mut raw, level))?;
        }
        let encoding = match raw.Format {
            CU_AD_FORMAT_UNSIGNED_INT8 => Encoding::Unorm8,
            CU_AD_FORMAT_UNSIGNED_INT16 => Encoding::Unorm16,
            CU_AD_FORMAT_HALF => Encoding::F16,
            _ => Encoding::F32,
        };
        let plain = Format::new(CHANNELS[raw.NumChannels.min(4) as usize / 2], encoding);
        let block = Block::ALL.into_iter().find(|&block| block_formats(block).0 == raw.Format);
        let format = block.map_or(plain, Format::compressed);
        let flat = TextureDesc::new(raw.Width as u32, raw.Height as u32, format);
        let desc = match raw.Depth as u32 {
            0 => flat,
            layers if raw.Flags & sys::CUDA_ARRAY3D_LAYERED != 0 => flat.layered(layers),
            depth => flat.volume(depth),
        };
        Ok(Resource { desc, is_sparse: raw.Flags & sys::CUDA_ARRAY3D_SPARSE != 0 })
    }
}

impl Drop for TextureObject {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. Whoever launched with it promised that it outlives the launch.
        let _ = unsafe { driver!(self.array.context, cuTexObjectDestroy(self.handle)) };
    }
}
