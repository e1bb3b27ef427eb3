//! Sampling for the host: the launches of `kernels/lookups.cu`.

use std::ffi::c_void;

use bytemuck::Pod;

use super::kernel::{Kernel, argument};
use super::tables::Tables;
use crate::backend::arguments::{RawDerivatives, RawLookup, RawRaster, RawSample};
use crate::cuda::{Context, Stream};
use crate::texture::{Derivatives, Lookup, Raster, Region, Sample, TextureId};
use crate::{Error, Result};

const PTX: &str = concat!(include_str!("kernels/lookups.ptx"), "\0");

/// These hold every form of the sampler, and so take the driver a while to compile. Each call is
/// within a frame, and waits for its stream.
pub(super) struct Lookups {
    sample: Kernel,
    derive: Kernel,
    read: Kernel,
    draw: Kernel,
}

impl Lookups {
    pub fn new(context: &Context) -> Result<Self> {
        let [sample, derive, read, draw] = Kernel::load(
            context,
            PTX,
            [c"sample_lookups", c"derive_lookups", c"read_region", c"draw_raster"],
        )?;
        Ok(Self { sample, derive, read, draw })
    }

    pub fn sample(
        &self,
        tables: &Tables,
        stream: &Stream,
        id: TextureId,
        lookups: &[Lookup],
    ) -> Result<Vec<Sample>> {
        // SAFETY: that is what the kernel writes.
        unsafe { look_up::<RawSample, _>(tables, stream, &self.sample, id, lookups) }
    }

    pub fn derivatives(
        &self,
        tables: &Tables,
        stream: &Stream,
        id: TextureId,
        lookups: &[Lookup],
    ) -> Result<Vec<Derivatives>> {
        // SAFETY: that is what the kernel writes.
        unsafe { look_up::<RawDerivatives, _>(tables, stream, &self.derive, id, lookups) }
    }

    /// `pixels` is under 2³⁰ long.
    pub fn draw(
        &self,
        tables: &Tables,
        stream: &Stream,
        id: TextureId,
        raster: &Raster,
        pixels: &mut [[u8; 4]],
    ) -> Result<bool> {
        let raw = RawRaster::new(raster);
        let (output, flag) = (
            tables.allocator().allocate(stream, 4 * pixels.len())?,
            tables.allocator().allocate(stream, 1)?,
        );
        let (textures, count, to, missed) =
            (tables.textures(), pixels.len() as u32, output.address(), flag.address());
        let arguments = &mut [
            argument(&textures),
            argument(&id),
            argument(&raw),
            argument(&to),
            argument(&missed),
            argument(&count),
        ];
        // SAFETY: the kernel takes these, and writes `count` pixels and one byte.
        unsafe { self.draw.launch(stream, count, arguments) }?;
        let mut has_missed = [0];
        output.read(pixels.as_flattened_mut())?;
        flag.read(&mut has_missed).map(|()| has_missed == [0])
    }

    pub fn read(
        &self,
        tables: &Tables,
        stream: &Stream,
        id: TextureId,
        level: u32,
        region: Region,
    ) -> Result<Vec<Sample>> {
        let (start, extent) = (region.start(), region.extent().axes());
        let arguments = [argument(&id), argument(&level), argument(&start), argument(&extent)];
        // SAFETY: the kernel takes these.
        unsafe {
            gather::<RawSample, _>(
                tables,
                stream,
                &self.read,
                &arguments,
                region.extent().texels() as usize,
            )
        }
    }
}

/// # Safety
/// The kernel must take the textures, the id, the lookups, and then where to write a `Raw` for how many.
unsafe fn look_up<Raw: Pod, T: From<Raw>>(
    tables: &Tables,
    stream: &Stream,
    kernel: &Kernel,
    id: TextureId,
    lookups: &[Lookup],
) -> Result<Vec<T>> {
    let raw: Vec<_> = lookups.iter().map(RawLookup::new).collect();
    let input = tables.allocator().allocate(stream, size_of_val(&raw[..]))?;
    input.write(bytemuck::cast_slice(&raw))?;
    let address = input.address();
    // SAFETY: as the caller promises, and there is a lookup for each result.
    unsafe {
        gather::<Raw, T>(tables, stream, kernel, &[argument(&id), argument(&address)], raw.len())
    }
}

/// # Safety
/// The kernel must take the textures, `arguments`, and then where to write how many of `Raw`.
unsafe fn gather<Raw: Pod, T: From<Raw>>(
    tables: &Tables,
    stream: &Stream,
    kernel: &Kernel,
    arguments: &[*mut c_void],
    len: usize,
) -> Result<Vec<T>> {
    let (count, textures) = (u32::try_from(len).map_err(Error::other)?, tables.textures());
    let mut raw = vec![Raw::zeroed(); len];
    let output = tables.allocator().allocate(stream, size_of_val(&raw[..]))?;
    let address = output.address();
    let mut all =
        [&[argument(&textures)], arguments, &[argument(&address), argument(&count)]].concat();
    // SAFETY: as the caller promises; the output has room for `count` samples.
    unsafe { kernel.launch(stream, count, &mut all) }?;
    output.read(bytemuck::cast_slice_mut(&mut raw))?;
    Ok(raw.into_iter().map(T::from).collect())
}
