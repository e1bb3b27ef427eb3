//! The sRGB transfer function, by table.

use std::sync::LazyLock;

const BUCKETS: usize = 4096;

pub(crate) struct Tables {
    pub linear: [f32; 256],
    /// The linear value at which each code gives way to the next.
    limits: [f32; 256],
    /// The code at the start of each bucket. Buckets are narrower than the closest two limits.
    codes: [u8; BUCKETS + 1],
}

pub(crate) static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let mut limits = std::array::from_fn(|code| exact((code as f64 + 0.5) / 255.0));
    limits[255] = f32::INFINITY;
    Tables {
        linear: std::array::from_fn(|code| exact(code as f64 / 255.0)),
        codes: std::array::from_fn(|bucket| {
            limits.partition_point(|&limit| limit <= bucket as f32 / BUCKETS as f32) as u8
        }),
        limits,
    }
});

fn exact(value: f64) -> f32 {
    (if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }) as f32
}

pub(crate) fn to_linear(value: f32) -> f32 {
    exact(value.into())
}

impl Tables {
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
    fn encoding_rounds_like_the_formula() {
        for step in 0..=100_000 {
            let linear = f64::from(step) / 100_000.0;
            let curve = 1.055 * linear.powf(1.0 / 2.4) - 0.055;
            let exact = 255.0 * if linear <= 0.0031308 { linear * 12.92 } else { curve };
            assert!((f64::from(TABLES.encode(linear as f32)) - exact).abs() < 0.501, "{linear}");
        }
        assert_eq!([-1.0, f32::NAN, f32::INFINITY].map(|v| TABLES.encode(v)), [0, 0, 255]);
    }
}
