//! From a scan's Huffman codes to planes of samples.

use fearless_simd::Simd;

use super::huffman::{Symbol, Table};
use super::{Frame, Scan, idct};
use crate::texture::Region;

/// The codes must be followed by this many bytes, whatever they hold.
pub(super) const PADDING: usize = 16;

/// Where each coefficient of the zigzag order lies in a block.
#[rustfmt::skip]
const PLACES: [u8; 64] = [
    0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6, 7, 14, 21, 28,
    35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
];

struct Bits<'a> {
    bytes: &'a [u8],
    /// The next byte to take.
    next: usize,
    /// The next bits, from the top down, and how many of them count.
    buffer: u64,
    count: u32,
}

impl Bits<'_> {
    fn position(&self) -> usize {
        8 * self.next - self.count as usize
    }

    /// Reads a code and the value that follows it. Returns `None` if there is no such code.
    #[inline(always)]
    fn read(&mut self, table: &Table) -> Option<(Symbol, i16)> {
        if self.count < 32 {
            self.buffer |=
                u64::from_be_bytes(*self.bytes.get(self.next..)?.first_chunk()?) >> self.count;
            self.next += (63 - self.count as usize) / 8;
            self.count |= 56;
        }
        let symbol = table.find(self.buffer);
        if symbol.bits() == 0 {
            return None;
        }
        let mask = (1 << symbol.value_bits()) - 1;
        let stored = (self.buffer >> (64 - symbol.bits())) as i32 & mask;
        self.buffer <<= symbol.bits();
        self.count -= symbol.bits();
        // The lower half of the values stands for negative ones.
        Some((symbol, (stored - (mask & (2 * stored - mask) >> 31)) as i16))
    }
}

/// One component, as the blocks of a scan are read.
struct Component<'a> {
    dc_table: &'a Table,
    ac_table: &'a Table,
    quantization: &'a [u16; 64],
    /// The blocks across and down an MCU.
    sampling: [usize; 2],
    start: usize,
    pitch: usize,
    dc: i16,
}

impl<'a> Component<'a> {
    fn new(frame: &'a Frame, index: usize) -> Self {
        let [dc_table, ac_table] = frame.tables[index].map(|table| &frame.huffman[table as usize]);
        let sampling = if index == 0 { frame.sampling.map(|n| n as usize) } else { [1, 1] };
        let ((start, pitch), quantization) = (frame.plane(index), &frame.quantization[index]);
        Self { dc_table, ac_table, quantization, sampling, start, pitch, dc: 0 }
    }

    /// Reads past the next block, and fails where [`decode_block`](Self::decode_block) would.
    #[inline(always)]
    fn skip_block(&mut self, bits: &mut Bits) -> Option<()> {
        self.dc = self.dc.wrapping_add(bits.read(self.dc_table)?.1);
        let mut index = 0;
        while index < 63 {
            let (symbol, _) = bits.read(self.ac_table)?;
            index += symbol.coefficients();
            if index > 63 && symbol.value_bits() > 0 {
                return None;
            }
        }
        Some(())
    }

    /// Decodes the next block to the top left of `out`.
    #[inline(always)]
    fn decode_block<S: Simd>(&mut self, simd: S, bits: &mut Bits, out: &mut [u8]) -> Option<()> {
        self.dc = self.dc.wrapping_add(bits.read(self.dc_table)?.1);
        let mut block = [0; 64];
        block[0] = self.dc.wrapping_mul(self.quantization[0] as i16);
        let (mut index, mut has_ac) = (0, false);
        while index < 63 {
            let (symbol, value) = bits.read(self.ac_table)?;
            index += symbol.coefficients();
            if symbol.value_bits() > 0 {
                let step = *self.quantization.get(index)? as i16;
                block[usize::from(PLACES[index]) % 64] = value.wrapping_mul(step);
                has_ac = true;
            }
        }
        match has_ac {
            true => idct::transform(simd, &block, out, self.pitch),
            false => idct::fill(block[0], out, self.pitch),
        }
        Some(())
    }
}

/// Returns `None` unless every restart interval holds exactly its blocks. All their codes are read, but only
/// those that `part` needs are transformed.
#[inline(always)]
pub(super) fn decode_planes<S: Simd>(
    simd: S,
    frame: &Frame,
    scan: &Scan,
    bytes: &[u8],
    part: Region,
    planes: &mut [u8],
) -> Option<()> {
    // Chroma is interpolated from the samples on either side.
    let [columns, rows] = [0, 1].map(|axis| {
        let side = 8 * frame.sampling[axis];
        (part.start()[axis].saturating_sub(2) / side) as usize
            ..(part.end()[axis] + 2).div_ceil(side) as usize
    });
    let ([across, down], mut next) = (frame.mcus(), 0);
    let mut mcus = (0..down).flat_map(|y| (0..across).map(move |x| (x, y)));
    for &end in &scan.ends {
        let mut bits = Bits { bytes, next, buffer: 0, count: 0 };
        let mut components = [0, 1, 2].map(|index| Component::new(frame, index));
        for (x, y) in mcus.by_ref().take(frame.interval as usize) {
            let is_needed = columns.contains(&x) && rows.contains(&y);
            for component in &mut components[..frame.components as usize] {
                let [wide, tall] = component.sampling;
                for block in 0..wide * tall {
                    if !is_needed {
                        component.skip_block(&mut bits)?;
                        continue;
                    }
                    let (column, row) = (x * wide + (block & (wide - 1)), y * tall + block / 2);
                    let corner = component.start + 8 * (row * component.pitch + column);
                    component.decode_block(simd, &mut bits, &mut planes[corner..])?;
                }
            }
        }
        if bits.position().div_ceil(8) != end {
            return None;
        }
        next = end;
    }
    Some(())
}
