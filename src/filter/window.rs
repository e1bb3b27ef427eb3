//! The filters that weigh texels one by one: bicubic and stochastic ones, and those that give derivatives.
//! Each reads a window of at most four texels each way.

use super::{Pages, Plan, Reader, Texel, add, floor};
use crate::texture::{Filter, Interpolation};

/// How many texels a window has on each axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kernel {
    Nearest = 1,
    Linear = 2,
    Cubic = 4,
}

/// One axis of a window.
pub(super) struct Span {
    first: i64,
    len: usize,
    weights: [f32; 4],
    /// How fast each weight changes as the place moves by a texel.
    slopes: [f32; 4],
}

impl Span {
    /// `at` is in texels, whose centres are at the halves.
    pub fn new(kernel: Kernel, at: f64) -> Self {
        let (left, len) = (floor(at - 0.5), kernel as usize);
        let t = (at - 0.5 - left as f64) as f32;
        let s = 1.0 - t;
        let (first, weights, slopes) = match kernel {
            Kernel::Nearest => (floor(at), [1.0, 0.0, 0.0, 0.0], [0.0; 4]),
            Kernel::Linear => (left, [s, t, 0.0, 0.0], [-1.0, 1.0, 0.0, 0.0]),
            Kernel::Cubic => {
                let inner = |t: f32| 2.0 / 3.0 - t * t * (1.0 - 0.5 * t);
                let weights = [s * s * s / 6.0, inner(t), inner(s), t * t * t / 6.0];
                (
                    left - 1,
                    weights,
                    [-0.5 * s * s, t * (1.5 * t - 2.0), s * (2.0 - 1.5 * s), 0.5 * t * t],
                )
            }
        };
        Self { first, len, weights, slopes }
    }

    /// Each texel, with its weight and its slope.
    pub fn texels(&self) -> impl Iterator<Item = (i64, f32, f32)> {
        (0..self.len).map(|i| (self.first + i as i64, self.weights[i], self.slopes[i]))
    }

    /// The texel that a random number from 0 to 1 chooses.
    fn choose(&self, mut random: f32) -> i64 {
        let is_passed = |weight: &&f32| {
            random -= **weight;
            random >= 0.0
        };
        self.first + self.weights[..self.len - 1].iter().take_while(is_passed).count() as i64
    }
}

impl<P: Pages> Reader<'_, P> {
    /// The filtered channels and, if `N` is 3, their derivatives along the plan's position.
    #[inline(never)]
    pub(super) fn by_windows<const N: usize>(&mut self, plan: &Plan) -> [Texel; N] {
        let mut sums = [[0.0; 4]; N];
        for (level, weight) in (plan.level..=plan.last_level()).zip([1.0 - plan.blend, plan.blend])
        {
            let kernel = match (plan.interpolation, self.texture.sampler.filter) {
                (Interpolation::Bicubic, _) => Kernel::Cubic,
                (Interpolation::SmartBicubic, _) if level == 0 => Kernel::Cubic,
                (_, Filter::Point) => Kernel::Nearest,
                _ => Kernel::Linear,
            };
            for tap in (0..plan.taps).map(|tap| plan.tap(tap)) {
                let share = weight / plan.taps as f32;
                match plan.is_direction {
                    true => add(&mut sums[0], self.toward(level, tap, plan.layer, kernel), share),
                    false => self.add_window(level, tap, plan, kernel, share, &mut sums),
                }
            }
        }
        sums
    }

    #[inline(always)]
    fn add_window<const N: usize>(
        &mut self,
        level: u32,
        position: [f64; 3],
        plan: &Plan,
        kernel: Kernel,
        share: f32,
        sums: &mut [Texel; N],
    ) {
        let (size, layer) = (self.texture.layout.desc.level_extent(level).axes(), Some(plan.layer));
        let [across, down] = [0, 1].map(|i| Span::new(kernel, position[i] * f64::from(size[i])));
        if let Some([column, row]) = plan.random {
            sums[0] = self.addressed(level, size, [across.choose(column), down.choose(row)], layer);
            return;
        }
        for (y, row_weight, row_slope) in down.texels() {
            let mut row = [[0.0; 4]; 4];
            self.read_stored_row(level, [across.first, y], plan.layer, &mut row[..across.len]);
            for ((_, weight, slope), texel) in across.texels().zip(row) {
                let weights = [
                    weight * row_weight,
                    slope * row_weight * size[0] as f32,
                    weight * row_slope * size[1] as f32,
                ];
                // An infinite texel that has no weight must not make the sum NaN.
                for (sum, weight) in
                    sums.iter_mut().zip(weights).filter(|(_, weight)| *weight != 0.0)
                {
                    add(sum, texel, weight * share);
                }
            }
        }
    }
}
