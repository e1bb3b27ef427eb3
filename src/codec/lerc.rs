//! Esri's Limited Error Raster Compression, as libtiff stores it.

use std::io::Read;

use lerc::SampleData;

use super::Samples;
use super::streams::{self, Method};
use crate::texture::Extent;

/// `wrapper` is the method with which the blob is compressed further, if it is.
pub(crate) fn decode(
    data: &[u8],
    wrapper: Option<Method>,
    chunk: Extent,
    samples: &Samples,
    out: &mut [u8],
) -> Result<usize, String> {
    let mut unwrapped = Vec::new();
    if let Some(method) = wrapper {
        let most = 2 * out.len() as u64 + (1 << 16);
        let read = streams::reader(method, data)
            .and_then(|blob| blob.take(most).read_to_end(&mut unwrapped));
        read.map_err(|error| error.to_string())?;
    }
    let blob = if wrapper.is_some() { &unwrapped } else { data };
    let (count, size) = (samples.per_plane(), samples.bits / 8);
    let header = lerc::decode_info(blob).map_err(|error| error.to_string())?;
    // The values of a texel lie together, or else in bands that each have a mask. Alpha can be the mask.
    let (depth, bands) = (header.depth as usize, header.bands as usize);
    let is_alpha_the_mask = size == 1 && bands == 1 && depth + 1 == count;
    let has_all = (depth, bands) == (count, 1) || (depth, bands) == (1, count);
    let mismatch =
        || format!("its LERC header does not describe a {chunk} tile of the file's type");
    if header.width != chunk.width
        || header.height > chunk.height
        || !(has_all || is_alpha_the_mask)
    {
        return Err(mismatch());
    }
    let image = lerc::decode(blob).map_err(|error| error.to_string())?;
    let (values, invalid): (&[u8], &[u8]) = match &image.data {
        SampleData::I8(values) => (bytemuck::cast_slice(values), &[0]),
        SampleData::U8(values) => (values, &[0]),
        SampleData::I16(values) => (bytemuck::cast_slice(values), &[0; 2]),
        SampleData::U16(values) => (bytemuck::cast_slice(values), &[0; 2]),
        SampleData::I32(values) => (bytemuck::cast_slice(values), &[0; 4]),
        SampleData::U32(values) => (bytemuck::cast_slice(values), &[0; 4]),
        SampleData::F32(values) => (bytemuck::cast_slice(values), &f32::NAN.to_ne_bytes()),
        SampleData::F64(values) => (bytemuck::cast_slice(values), &f64::NAN.to_ne_bytes()),
    };
    let texels = header.width as usize * header.height as usize;
    if invalid.len() != size || values.len() != texels * depth * bands * size {
        return Err(mismatch());
    }
    for (band, values) in values.chunks(texels * depth * size).enumerate() {
        let mask = image.valid_masks.get(band).or(image.valid_masks.first());
        let pairs = out.chunks_exact_mut(count * size).zip(values.chunks_exact(depth * size));
        for (index, (texel, values)) in pairs.enumerate() {
            let is_valid = mask.is_none_or(|mask| mask.is_valid(index));
            let own = &mut texel[band * size..][..values.len()];
            match is_valid {
                true => own.copy_from_slice(values),
                false => own.chunks_mut(size).for_each(|sample| sample.copy_from_slice(invalid)),
            }
            if is_alpha_the_mask {
                texel[count - 1] = 255 * u8::from(is_valid);
            }
        }
    }
    Ok(texels * count * size)
}
