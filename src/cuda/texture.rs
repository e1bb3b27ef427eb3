//! Texture objects.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUaddress_mode, CUfilter_mode};

use super::Array;
use super::context::driver;
use crate::Result;
use crate::texture::{Address, Encoding, Filter, Format, Sampler};

/// How a texture object samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    sampler: Sampler,
    format: Format,
}

impl Sampling {
    /// What a streamer uses for a texture of this format and sampler.
    pub fn like(sampler: &Sampler, format: Format) -> Self {
        Self { sampler: *sampler, format }
    }
}

/// A texture object, which keeps its array alive.
#[derive(Debug)]
pub struct TextureObject {
    handle: sys::CUtexObject,
    array: Arc<Array>,
}

impl TextureObject {
    /// Makes one over all of an array.
    pub fn new(array: Arc<Array>, sampling: &Sampling) -> Result<Self> {
        let Sampling { sampler, format } = sampling;
        let mode = |linear| {
            if linear {
                CUfilter_mode::CU_TR_FILTER_MODE_LINEAR
            } else {
                CUfilter_mode::CU_TR_FILTER_MODE_POINT
            }
        };
        let srgb =
            if sampler.view(*format).encoding() == Encoding::Srgb8 { sys::CU_TRSF_SRGB } else { 0 };
        let texture = sys::CUDA_TEXTURE_DESC {
            addressMode: sampler.address.map(|address| match address {
                Address::Wrap => CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP,
                Address::Clamp => CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP,
                Address::Mirror => CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR,
                Address::Border => CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER,
            }),
            filterMode: mode(sampler.filter != Filter::Point),
            flags: sys::CU_TRSF_NORMALIZED_COORDINATES
                | sys::CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION
                | srgb,
            maxAnisotropy: sampler.anisotropy,
            mipmapFilterMode: mode(sampler.filter == Filter::Trilinear),
            mipmapLevelBias: 0.0,
            minMipmapLevelClamp: 0.0,
            maxMipmapLevelClamp: (array.desc().levels() - 1) as f32,
            borderColor: sampler.border_texel(*format),
            reserved: [0; 12],
        };
        let mut resource = sys::CUDA_RESOURCE_DESC {
            resType: sys::CUresourcetype::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY,
            res: sys::CUDA_RESOURCE_DESC_st__bindgen_ty_1 {
                reserved: sys::CUDA_RESOURCE_DESC_st__bindgen_ty_1__bindgen_ty_5 {
                    reserved: [0; 32],
                },
            },
            flags: 0,
        };
        resource.res.mipmap.hMipmappedArray = array.raw.0;
        let mut handle = 0;
        // SAFETY: reads the descriptors and writes one handle. The array is kept below.
        unsafe {
            driver!(
                array.context,
                cuTexObjectCreate(&mut handle, &resource, &texture, std::ptr::null())
            )
        }?;
        Ok(Self { handle, array })
    }

    /// The value that kernels take as a `cudaTextureObject_t`, good while `self` lives.
    pub fn handle(&self) -> u64 {
        self.handle
    }
}

impl Drop for TextureObject {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. Whoever launched with it promised that it outlives the launch.
        let _ = unsafe { driver!(self.array.context, cuTexObjectDestroy(self.handle)) };
    }
}
