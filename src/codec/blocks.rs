//! Decoding BC blocks on the CPU.

use half::f16;

use crate::texture::{Block, Channels, Encoding, Format, Region, blit};

/// Writes 16 texels of the plain format.
fn decode_block(kind: Block, block: &[u8], out: &mut [u8]) {
    let (mut floats, mut halves) = ([0.0; 32], [0; 48]);
    match kind {
        Block::Bc1 | Block::Bc1Opaque => bcdec_rs::bc1(block, out, 16),
        Block::Bc2 => bcdec_rs::bc2(block, out, 16),
        Block::Bc3 => bcdec_rs::bc3(block, out, 16),
        Block::Bc4 => bcdec_rs::bc4(block, out, 4, false),
        Block::Bc4Signed => bcdec_rs::bc4_float(block, &mut floats, 4, true),
        Block::Bc5 => bcdec_rs::bc5(block, out, 8, false),
        Block::Bc5Signed => bcdec_rs::bc5_float(block, &mut floats, 8, true),
        Block::Bc6h | Block::Bc6hSigned => {
            bcdec_rs::bc6h_half(block, &mut halves, 12, kind == Block::Bc6hSigned)
        }
        Block::Bc7 => bcdec_rs::bc7(block, out, 16),
    }
    match kind {
        Block::Bc1Opaque => out.chunks_mut(4).for_each(|texel| texel[3] = 255),
        Block::Bc4Signed | Block::Bc5Signed => {
            Format::new(Channels::Grey, Encoding::F16).encode(&floats, out)
        }
        Block::Bc6h | Block::Bc6hSigned => {
            for (out, &[r, g, b]) in out.chunks_mut(8).zip(halves.as_chunks().0) {
                out.copy_from_slice(bytemuck::cast_slice(&[r, g, b, f16::ONE.to_bits()]));
            }
        }
        Block::Bc1 | Block::Bc2 | Block::Bc3 | Block::Bc4 | Block::Bc5 | Block::Bc7 => {}
    }
}

/// Decodes the texels of `to` that lie in the blocks of `from`. A plain format has nothing to decode.
pub(crate) fn decompress(format: Format, from: Region, blocks: &[u8], to: Region, out: &mut [u8]) {
    let Some(block) = format.block() else { return };
    let (size, mut texels) = (format.decompressed().unit_bytes(), [0; 128]);
    for ([x, y, z], bytes) in
        format.in_units(from).positions().zip(blocks.chunks_exact(block.bytes()))
    {
        decode_block(block, bytes, &mut texels[..16 * size]);
        blit(size, Region::new(4 * x, 4 * y, 4, 4).with_depth(z, 1), &texels, to, out);
    }
}
