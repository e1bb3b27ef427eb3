//! A JPEG Huffman table, laid out for quick lookup on the host and in `kernels/jpeg.cu` alike.

use bytemuck::{Pod, Zeroable};

/// Codes of up to this many bits are found with one lookup.
const LOOKUP_BITS: u32 = 10;

/// What one code means. It is 0 if there is no such code.
///
/// From the low bits up: the bits of the code and its value together (5), the bits of the value (4), and
/// how many coefficients it stands for (7).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Symbol(u16);

impl Symbol {
    fn new(code_bits: u32, byte: u8, is_dc: bool) -> Option<Self> {
        let (zeros, value_bits) = (u32::from(byte >> 4), u32::from(byte & 15));
        let coefficients = match (zeros, value_bits) {
            (1.., _) if is_dc => return None,
            // This ends the block.
            (..15, 0) if !is_dc => 64,
            _ => zeros + 1,
        };
        Some(Self(((code_bits + value_bits) | value_bits << 5 | coefficients << 9) as u16))
    }

    pub fn bits(self) -> u32 {
        u32::from(self.0 & 31)
    }

    pub fn value_bits(self) -> u32 {
        u32::from(self.0 >> 5 & 15)
    }

    pub fn coefficients(self) -> usize {
        usize::from(self.0 >> 9)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Table {
    lookup: [Symbol; 1 << LOOKUP_BITS],
    /// In the order of their codes.
    symbols: [Symbol; 256],
    /// For each length past the lookup's: the least 16 bits that start with no code of up to that length,
    /// and what to add to a code of that length to get its place among the symbols.
    limits: [u32; 6],
    offsets: [i32; 6],
}

impl Table {
    /// `counts` says how many codes there are of each length, and `bytes` what they stand for.
    pub fn new(counts: &[u8; 16], bytes: &[u8], is_dc: bool) -> Option<Self> {
        let (mut table, mut code, mut index) = (Self::zeroed(), 0_u32, 0);
        for (len, &count) in (1_u32..).zip(counts) {
            // A code of all ones is forbidden, since that is what pads the last byte.
            if code + u32::from(count) >= 1 << len {
                return None;
            }
            for _ in 0..count {
                let symbol = Symbol::new(len, *bytes.get(index)?, is_dc)?;
                *table.symbols.get_mut(index)? = symbol;
                if let Some(spare) = LOOKUP_BITS.checked_sub(len) {
                    table.lookup[(code << spare) as usize..][..1 << spare].fill(symbol);
                }
                (code, index) = (code + 1, index + 1);
            }
            if let Some(long) = len.checked_sub(LOOKUP_BITS + 1) {
                table.limits[long as usize] = code << (16 - len);
                table.offsets[long as usize] = index as i32 - code as i32;
            }
            code *= 2;
        }
        Some(table)
    }

    /// The symbol whose code is at the top of `bits`.
    #[inline(always)]
    pub fn find(&self, bits: u64) -> Symbol {
        let symbol = self.lookup[(bits >> (64 - LOOKUP_BITS)) as usize];
        if symbol.0 != 0 { symbol } else { self.find_long((bits >> 48) as u32) }
    }

    #[inline(never)]
    fn find_long(&self, bits: u32) -> Symbol {
        let Some(long) = self.limits.iter().position(|&limit| bits < limit) else {
            return Symbol(0);
        };
        let code = bits >> (15 - LOOKUP_BITS - long as u32);
        self.symbols[(code as i32 + self.offsets[long]) as usize % 256]
    }
}
