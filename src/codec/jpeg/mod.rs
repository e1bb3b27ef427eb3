//! Baseline JPEG tiles, decoded exactly as libjpeg-turbo does with its default settings.
//!
//! This is the host's twin of `kernels/jpeg.cu`. They share the parsed headers and use the same integer
//! arithmetic, so a tile has the same texels whichever decodes it. Both decline anything unusual or
//! damaged, which then goes to the general decoder in `pictures`.

mod color;
mod entropy;
mod header;
mod huffman;
mod idct;
mod scan;

use std::cell::RefCell;

use fearless_simd::{Level, dispatch};

pub(crate) use header::{Frame, Headers};
pub(crate) use scan::{Scan, unstuff};

use super::JpegColor;
use crate::texture::{Extent, Region};

/// What a thread keeps from one tile to the next.
#[derive(Default)]
struct Workspace {
    headers: Headers,
    bits: Vec<u8>,
    planes: Vec<u8>,
}

thread_local! {
    static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

/// A thread keeps its buffers only for tiles of up to this many texels.
const KEPT_TEXELS: u64 = 1 << 20;

/// Decodes a tile that is as wide as `chunk` and no taller, into texels of 1, 3 or 4 bytes. Returns how
/// many bytes it wrote, or `None` if it declines the tile. Only `part` of it need be right in `out`.
pub(crate) fn decode(
    data: &[u8],
    shared_tables: &[u8],
    color: JpegColor,
    (chunk, part): (Extent, Region),
    texel_bytes: usize,
    out: &mut [u8],
) -> Option<usize> {
    let mut decode = |Workspace { headers, bits, planes }: &mut Workspace| {
        let (frame, stuffed) = headers.parse(data, shared_tables, color)?;
        let len = frame.width as usize * frame.height as usize * texel_bytes;
        let fits = frame.width == chunk.width && frame.height <= chunk.height;
        let out = out.get_mut(..len).filter(|_| fits && frame.is_grey() == (texel_bytes == 1))?;
        bits.resize(stuffed.len() + entropy::PADDING, 0);
        planes.resize(frame.planes_bytes(), 0);
        let scan = unstuff(frame, stuffed, bits)?;
        dispatch!(Level::new(), simd => {
            entropy::decode_planes(simd, frame, &scan, bits, part, planes)?;
            color::convert(simd, frame, planes, part, texel_bytes, out);
            Some(len)
        })
    };
    match chunk.texels() <= KEPT_TEXELS {
        true => WORKSPACE.with_borrow_mut(decode),
        false => decode(&mut Workspace::default()),
    }
}
