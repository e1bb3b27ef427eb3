//! Environment maps: from a direction to texels, across the edges of a cube and over the poles of a sphere.

use std::f64::consts::{PI, TAU};

use super::window::{Kernel, Span};
use super::{Pages, Reader, Texel, add, mix};
use crate::texture::TextureDesc;

/// How finely level 0 resolves a direction of length 1. It varies smoothly, so that no level jumps at an edge.
pub(super) fn texels_per_radian(desc: &TextureDesc, direction: [f64; 3]) -> f64 {
    let [width, height, _] = desc.extent.axes().map(f64::from);
    if !desc.is_cube() {
        return (width / TAU).max(height / PI);
    }
    let (_, [_, _, outward]) = onto_face(direction);
    0.5 * width / (outward * outward.sqrt())
}

/// The face of a cube that a direction meets, and the direction as that face's right, down and outward.
fn onto_face([x, y, z]: [f64; 3]) -> (u32, [f64; 3]) {
    if x.abs() >= y.abs() && x.abs() >= z.abs() {
        (u32::from(x < 0.0), [-z * x.signum(), -y, x.abs()])
    } else if y.abs() >= z.abs() {
        (2 + u32::from(y < 0.0), [x, z * y.signum(), y.abs()])
    } else {
        (4 + u32::from(z < 0.0), [x * z.signum(), -y, z.abs()])
    }
}

/// The inverse of [`onto_face`].
fn off_face(face: u32, [right, down, outward]: [f64; 3]) -> [f64; 3] {
    let sign = if face.is_multiple_of(2) { 1.0 } else { -1.0 };
    match face / 2 {
        0 => [sign * outward, -down, -sign * right],
        1 => [right, sign * outward, sign * down],
        _ => [sign * right, -down, sign * outward],
    }
}

/// The column, row and face of a texel that may be beyond an edge of its face, folded over that edge. There
/// is none beyond a corner. A face has `side` texels, and is `span` texels from edge to edge.
fn fold(face: u32, texel: [i64; 2], side: f64, span: f64) -> Option<[u32; 3]> {
    // In half texels from the middle of the face, so that the cube reaches `span` each way.
    let [right, down] = texel.map(|at| 2.0 * at as f64 + 1.0 - side);
    if right.abs().min(down.abs()) > span {
        return None;
    }
    let beyond = right.abs().max(down.abs()) - span;
    if beyond <= 0.0 {
        return Some([texel[0] as u32, texel[1] as u32, face]);
    }
    let folded =
        [right.clamp(-span, span), down.clamp(-span, span), (span - beyond).max(1.0 - side)];
    let (face, [right, down, _]) = onto_face(off_face(face, folded));
    let [x, y] = [right, down].map(|at| (0.5 * (at + side - 1.0)) as u32);
    Some([x, y, face])
}

impl<P: Pages> Reader<'_, P> {
    /// The filtered channels of one level in a direction.
    pub(super) fn toward(
        &mut self,
        level: u32,
        direction: [f64; 3],
        layer: u32,
        kernel: Kernel,
    ) -> Texel {
        let desc = &self.texture.layout.desc;
        let [width, height, layers] = desc.level_extent(level).axes();
        // Texels that lie on the edges leave one fewer from edge to edge.
        let lost = u32::from(level < self.texture.edge_levels && width.min(height) > 1);
        match desc.is_cube() {
            true => self.on_cube(
                level,
                direction,
                6 * layer.min(layers / 6 - 1),
                [width, width - lost],
                kernel,
            ),
            false => self.on_sphere(level, direction, layer, ([width, height], lost), kernel),
        }
    }

    fn on_cube(
        &mut self,
        level: u32,
        direction: [f64; 3],
        first_layer: u32,
        sizes: [u32; 2],
        kernel: Kernel,
    ) -> Texel {
        let ([side, span], (face, [right, down, outward])) =
            (sizes.map(f64::from), onto_face(direction));
        // A cubic window would reach right across the next face of one texel.
        let kernel = if side == 1.0 && kernel == Kernel::Cubic { Kernel::Linear } else { kernel };
        // A hair inside, so that the nearest texel at an edge is the face's own.
        let at =
            |along: f64| (0.5 * (side + span * along / outward)).min(side * (1.0 - f64::EPSILON));
        let [across, down] = [right, down].map(|along| Span::new(kernel, at(along)));
        let (mut sum, mut total) = ([0.0; 4], 0.0);
        for (y, row_weight, _) in down.texels() {
            for (x, weight, _) in across.texels().filter(|texel| texel.1 * row_weight > 0.0) {
                if let Some([x, y, face]) = fold(face, [x, y], side, span) {
                    add(
                        &mut sum,
                        self.texel(level, [x, y, first_layer + face]),
                        weight * row_weight,
                    );
                    total += weight * row_weight;
                }
            }
        }
        sum.map(|channel| channel / total)
    }

    fn on_sphere(
        &mut self,
        level: u32,
        [x, y, z]: [f64; 3],
        layer: u32,
        ([width, height], lost): ([u32; 2], u32),
        kernel: Kernel,
    ) -> Texel {
        let (u, v) = (0.5 + (-x).atan2(z) / TAU, 0.5 - y.atan2((x * x + z * z).sqrt()) / PI);
        let (period, rows, start) = (width - lost, f64::from(height - lost), 0.5 * f64::from(lost));
        let [across, down] =
            [u * f64::from(period), v * rows].map(|at| Span::new(kernel, start + at));
        let mut sum = [0.0; 4];
        for (y, row_weight, _) in down.texels() {
            for (x, weight, _) in across.texels().filter(|texel| texel.1 * row_weight > 0.0) {
                let texel =
                    [x.rem_euclid(period.into()) as u32, (y.max(0) as u32).min(height - 1), layer];
                add(&mut sum, self.texel(level, texel), weight * row_weight);
            }
        }
        // Within half a texel of a pole, it fades to a colour that does not depend on the longitude.
        let fade = 1.0 - 2.0 * v.min(1.0 - v) * rows;
        if fade <= 0.0 || kernel == Kernel::Nearest {
            return sum;
        }
        let (mut pole, row) = ([0.0; 4], if v < 0.5 { 0 } else { height - 1 });
        for quarter in 0..4 {
            add(&mut pole, self.texel(level, [(2 * quarter + 1) * period / 8, row, layer]), 0.25);
        }
        mix(sum, pole, fade as f32)
    }
}
