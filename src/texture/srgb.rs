//! The sRGB transfer function, by table.

use std::sync::LazyLock;

const BUCKETS: usize = 4096;

pub(crate) struct Tables {
    pub linear: [f32; 256],
    /// The linear value at which each code gives way to the next.
    limits: [f32; 256],
    /// The code at the start of each bucket. Buckets are narrower than the closest two limits.
    codes: [u8; BUCKETS + 1],
    /// The first two again, as whole numbers: in which white is 2²⁶, and in which four whites are 2²⁸.
    quarters: [u32; 256],
    sum_limits: [u32; 256],
}

pub(crate) static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let mut limits = std::array::from_fn(|code| exact((code as f64 + 0.5) / 255.0));
    limits[255] = f32::INFINITY;
    Tables {
        linear: std::array::from_fn(|code| exact(code as f64 / 255.0)),
        codes: std::array::from_fn(|bucket| {
            limits.partition_point(|&limit| limit <= bucket as f32 / BUCKETS as f32) as u8
        }),
        quarters: std::array::from_fn(|code| {
            (exact(code as f64 / 255.0) * (1 << 26) as f32 + 0.5) as u32
        }),
        sum_limits: limits.map(|limit| (limit * (1 << 28) as f32).ceil() as u32),
        limits,
    }
});

pub(crate) const DISPLAY_STEPS: usize = 1 << 14;

/// The code of each of the evenly spaced linear values that [`display_index`] rounds to. That costs at most
/// a tenth of a code, and leaves one lookup for each value.
pub(crate) static DISPLAY: LazyLock<[u8; DISPLAY_STEPS]> = LazyLock::new(|| {
    std::array::from_fn(|step| TABLES.encode(step as f32 / (DISPLAY_STEPS - 1) as f32))
});

/// It is written so that a loop of it vectorises.
#[inline(always)]
pub(crate) fn display_index(linear: f32) -> u32 {
    let positive = if linear > 0.0 { linear } else { 0.0 };
    let place = if positive < 1.0 { positive } else { 1.0 } * (DISPLAY_STEPS - 1) as f32;
    // Adding 2²³ rounds a float to a whole number, which is then in its low bits.
    (place + 8_388_608.0).to_bits() % DISPLAY_STEPS as u32
}

fn exact(value: f64) -> f32 {
    (if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }) as f32
}

pub(crate) fn to_linear(value: f32) -> f32 {
    exact(value.into())
}

pub(crate) fn to_encoded(linear: f32) -> f32 {
    if linear <= 0.0031308 { 12.92 * linear } else { 1.055 * linear.powf(1.0 / 2.4) - 0.055 }
}

impl Tables {
    /// The code nearest to the mean of four in linear light.
    #[inline(always)]
    pub fn mean(&self, codes: [u8; 4]) -> u8 {
        let [a, b, c, d] = codes.map(|code| self.quarters[usize::from(code)]);
        let sum = a + b + c + d;
        let code = self.codes[(sum as usize / ((1 << 28) / BUCKETS)).min(BUCKETS)];
        code + u8::from(sum >= self.sum_limits[usize::from(code)])
    }

    /// The nearest 8-bit code.
    #[inline]
    pub fn encode(&self, linear: f32) -> u8 {
        let code = self.codes[((linear * BUCKETS as f32) as usize).min(BUCKETS)];
        code.saturating_add(u8::from(linear >= self.limits[usize::from(code)]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_of_codes_is_that_of_their_floats() {
        for [a, b] in (0..=u16::MAX).map(u16::to_le_bytes) {
            let mean = (3.0 * TABLES.linear[usize::from(a)] + TABLES.linear[usize::from(b)]) / 4.0;
            let [low, high] = [0.9999, 1.0001].map(|slack| TABLES.encode(slack * mean));
            assert!((low..=high).contains(&TABLES.mean([a, a, b, a])), "{a} and {b}");
        }
    }

    #[test]
    fn encoding_rounds_like_the_formula() {
        for step in 0..=100_000 {
            let linear = f64::from(step) / 100_000.0;
            let curve = 1.055 * linear.powf(1.0 / 2.4) - 0.055;
            let exact = 255.0 * if linear <= 0.0031308 { linear * 12.92 } else { curve };
            assert!((f64::from(TABLES.encode(linear as f32)) - exact).abs() < 0.501, "{linear}");
            let shown = DISPLAY[display_index(linear as f32) as usize];
            assert!((f64::from(shown) - exact).abs() < 0.61, "{linear}");
        }
        assert_eq!([-1.0, f32::NAN, f32::INFINITY].map(|v| TABLES.encode(v)), [0, 0, 255]);
        assert_eq!(
            [-1.0, f32::NAN, f32::INFINITY].map(|v| DISPLAY[display_index(v) as usize]),
            [0, 0, 255]
        );
    }
}
