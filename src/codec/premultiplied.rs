//! 8-bit sRGB colour that was multiplied by alpha after it was encoded, as TIFF's associated alpha is.
//!
//! A sampler decodes sRGB first, so it needs colour that was multiplied in linear light and then encoded.

use std::sync::LazyLock;

/// For each alpha, the code that a sampler needs in place of each stored code.
///
/// `remultiply` in `kernels/lossless.cu` is its twin. They use doubles, so that both round every code alike.
static TO_LINEAR_LIGHT: LazyLock<Vec<[u8; 256]>> = LazyLock::new(|| {
    let convert = |code: f64, alpha: f64| {
        let color = code / alpha;
        let linear =
            if color <= 0.04045 { color / 12.92 } else { ((color + 0.055) / 1.055).powf(2.4) };
        let light = linear * alpha / 255.0;
        let encoded =
            if light <= 0.0031308 { 12.92 * light } else { 1.055 * light.powf(1.0 / 2.4) - 0.055 };
        (encoded * 255.0 + 0.5) as u8
    };
    // Colour with no alpha is light that is added, and was not multiplied by anything.
    let row = |alpha: u8| match alpha {
        0 => std::array::from_fn(|code| code as u8),
        _ => std::array::from_fn(|code| convert(code as f64, alpha.into())),
    };
    (0..=255).map(row).collect()
});

/// Converts texels of `count` channels, of which the last is alpha.
pub(crate) fn to_linear_light(count: usize, texels: &mut [u8]) {
    let table = &*TO_LINEAR_LIGHT;
    each_color(count, texels, |alpha, code| table[alpha][usize::from(code)]);
}

/// The inverse of [`to_linear_light`], to the nearest code.
pub(crate) fn to_encoded(count: usize, texels: &mut [u8]) {
    let table = &*TO_LINEAR_LIGHT;
    each_color(count, texels, |alpha, code| {
        let row = &table[alpha];
        let above = row.partition_point(|&other| other < code).min(255);
        let below = above.saturating_sub(1);
        (if row[below].abs_diff(code) < row[above].abs_diff(code) { below } else { above }) as u8
    });
}

fn each_color(count: usize, texels: &mut [u8], change: impl Fn(usize, u8) -> u8) {
    for texel in texels.chunks_exact_mut(count) {
        if let [colors @ .., alpha @ ..=254] = texel {
            colors.iter_mut().for_each(|code| *code = change(usize::from(*alpha), *code));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_colour_comes_back() {
        let stored: Vec<u8> =
            (0..=255).flat_map(|alpha| (0..=alpha).flat_map(move |code| [code, alpha])).collect();
        let mut texels = stored.clone();
        to_linear_light(2, &mut texels);
        assert!(texels != stored);
        to_encoded(2, &mut texels);
        assert!(texels == stored);
    }
}
