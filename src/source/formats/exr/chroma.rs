//! From OpenEXR's luminance and chroma to RGB, with the filters that its RGBA interface uses.

use exr::math::Vec2;
use exr::meta::attribute::Chromaticities;

/// The weights of the samples on either side of a missing one, the nearest first.
const WEIGHTS: [f32; 7] = [0.627123, -0.186077, 0.087929, -0.043159, 0.019597, -0.007540, 0.002128];
/// How many rows above and below a texel its colour depends on. It is even.
pub(super) const REACH: u32 = 16;
const REC_709_LUMINANCE: [f32; 3] = [0.2126, 0.7152, 0.0722];

/// Rows of one channel.
pub(super) struct Plane {
    pub width: usize,
    pub values: Vec<f32>,
}

impl Plane {
    /// With twice the columns and twice the rows.
    pub fn doubled(self) -> Self {
        self.doubled_and_transposed().doubled_and_transposed()
    }

    fn doubled_and_transposed(self) -> Self {
        let (height, last) = (self.values.len() / self.width, self.width - 1);
        let mut values = vec![0.0; 2 * self.values.len()];
        for (y, row) in self.values.chunks(self.width).enumerate() {
            for x in 0..self.width {
                let pair = |(step, weight): (usize, &f32)| {
                    weight * (row[x.saturating_sub(step)] + row[last.min(x + 1 + step)])
                };
                values[2 * x * height + y] = row[x];
                values[(2 * x + 1) * height + y] = WEIGHTS.iter().enumerate().map(pair).sum();
            }
        }
        Self { width: height, values }
    }
}

/// How much red, green and blue each add to luminance.
fn luminance_weights(primaries: Chromaticities) -> [f32; 3] {
    let area = |a: Vec2<f32>, b: Vec2<f32>, c: Vec2<f32>| {
        (b.0 - a.0) * (c.1 - a.1) - (b.1 - a.1) * (c.0 - a.0)
    };
    let Chromaticities { red, green, blue, white } = primaries;
    // White is a mix of the primaries, each in proportion to the triangle opposite it.
    let shares = [
        area(white, green, blue) * red.1,
        area(red, white, blue) * green.1,
        area(red, green, white) * blue.1,
    ];
    shares.map(|share| share / shares.iter().sum::<f32>())
}

/// Replaces planes of Y, RY and BY with red, green and blue.
pub(super) fn to_rgb(planes: [&mut Plane; 3], primaries: Option<Chromaticities>) {
    let weights = primaries.map_or(REC_709_LUMINANCE, luminance_weights);
    let color = |index: usize| {
        let [luminance, red, blue] = [0, 1, 2].map(|plane| planes[plane].values[index]);
        let [red, blue] = [red, blue].map(|chroma| (chroma + 1.0) * luminance);
        [red, (luminance - red * weights[0] - blue * weights[2]) / weights[1], blue]
    };
    let (width, colors) =
        (planes[0].width, (0..planes[0].values.len()).map(color).collect::<Vec<_>>());
    let around = |at: usize, len: usize| [at.saturating_sub(1), (at + 1).min(len - 1)];
    for (index, &color) in colors.iter().enumerate() {
        // Interpolated chroma rings at sharp edges, so no texel may be far more saturated than its neighbours.
        let corners = around(index / width, colors.len() / width)
            .map(|y| around(index % width, width).map(|x| saturation(colors[y * width + x])));
        let most = 1.0 - (1.0 - (corners.as_flattened().iter().sum::<f32>() / 4.0).min(1.0)) / 4.0;
        let color = if saturation(color) > most {
            desaturated(color, most / saturation(color), weights)
        } else {
            color
        };
        (0..3).for_each(|plane| planes[plane].values[index] = color[plane]);
    }
}

fn saturation([r, g, b]: [f32; 3]) -> f32 {
    if r.max(g).max(b) > 0.0 { 1.0 - r.min(g).min(b) / r.max(g).max(b) } else { 0.0 }
}

/// Keeps the luminance.
fn desaturated(color: [f32; 3], factor: f32, weights: [f32; 3]) -> [f32; 3] {
    let luminance = |color: [f32; 3]| (0..3).map(|i| color[i] * weights[i]).sum::<f32>();
    let brightest = color[0].max(color[1]).max(color[2]);
    let paler = color.map(|value| (brightest - (brightest - value) * factor).max(0.0));
    if luminance(paler) > 0.0 {
        paler.map(|value| value * luminance(color) / luminance(paler))
    } else {
        paler
    }
}
