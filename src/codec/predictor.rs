//! TIFF's predictors, which store each sample as its difference from the one to its left.

pub(crate) const NONE: u64 = 1;
pub(crate) const INTEGER: u64 = 2;
/// Splits a row into planes of bytes, most significant first, before taking differences.
pub(crate) const FLOAT: u64 = 3;

/// The samples of a row, in the machine's byte order.
#[derive(Clone, Copy)]
pub(crate) struct Samples {
    pub per_texel: usize,
    pub bytes: usize,
}

impl Samples {
    pub fn predict(self, predictor: u64, row: &mut [u8]) {
        match predictor {
            INTEGER => self.differences::<false>(row),
            FLOAT => {
                let samples = row.to_vec();
                for (i, &byte) in samples.iter().enumerate() {
                    row[self.planar_index(i, samples.len())] = byte;
                }
                Self { bytes: 1, ..self }.differences::<false>(row);
            }
            _ => {}
        }
    }

    pub fn restore(self, predictor: u64, row: &mut [u8]) {
        match predictor {
            INTEGER => self.differences::<true>(row),
            FLOAT => {
                Self { bytes: 1, ..self }.differences::<true>(row);
                let planes = row.to_vec();
                for (i, byte) in row.iter_mut().enumerate() {
                    *byte = planes[self.planar_index(i, planes.len())];
                }
            }
            _ => {}
        }
    }

    fn planar_index(self, index: usize, len: usize) -> usize {
        (self.bytes - 1 - index % self.bytes) * (len / self.bytes) + index / self.bytes
    }

    fn differences<const UNDO: bool>(self, row: &mut [u8]) {
        match (self.bytes, self.per_texel) {
            (1, 1) => differences::<1, UNDO>(row, &mut [0; 1]),
            (1, 3) => differences::<1, UNDO>(row, &mut [0; 3]),
            (1, 4) => differences::<1, UNDO>(row, &mut [0; 4]),
            (1, count) => differences::<1, UNDO>(row, &mut vec![0; count]),
            (2, count) => differences::<2, UNDO>(row, &mut vec![0; count]),
            (4, count) => differences::<4, UNDO>(row, &mut vec![0; count]),
            (_, count) => differences::<8, UNDO>(row, &mut vec![0; count]),
        }
    }
}

/// `left` has a zero for each sample of a texel.
#[inline(always)]
fn differences<const N: usize, const UNDO: bool>(row: &mut [u8], left: &mut [u64]) {
    for texel in row.as_chunks_mut::<N>().0.chunks_exact_mut(left.len()) {
        for (sample, left) in texel.iter_mut().zip(&mut *left) {
            let mut bytes = [0; 8];
            bytes[..N].copy_from_slice(sample);
            let value = u64::from_le_bytes(bytes);
            let result = if UNDO { value.wrapping_add(*left) } else { value.wrapping_sub(*left) };
            *left = if UNDO { result } else { value };
            sample.copy_from_slice(&result.to_le_bytes()[..N]);
        }
    }
}
