//! Ray cones, and the footprints that they leave on surfaces. The device header and the WGSL module do the
//! same sums.

type Vector = [f32; 3];

/// A footprint is at most this many times as long as its cone is wide.
const MOST_STRETCH: f32 = 1024.0;

/// The beam of rays that one ray of a path tracer stands for.
///
/// ```
/// use miptail::{Lookup, RayCone};
///
/// // A pixel of a camera that sees 0.8 radians in 1080 rows, and a hit 20 m away on a floor whose
/// // texture repeats every 4 m.
/// let cone = RayCone::new(0.0, 0.8 / 1080.0).advanced(20.0);
/// let [ddx, ddy] = cone.gradients([0.0, -0.1, 1.0], [4.0, 0.0, 0.0], [0.0, 0.0, 4.0]);
/// let lookup = Lookup::grad([0.25, 0.5], ddx, ddy);
/// assert!(ddx[1].abs() > 9.0 * ddy[0].abs());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RayCone {
    /// Its diameter, in the scene's units.
    pub width: f32,
    /// The angle by which it widens, in radians.
    pub spread: f32,
}

fn dot(a: Vector, b: Vector) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn with_length(v: Vector, length: f32) -> Vector {
    let scale = length / dot(v, v).sqrt();
    v.map(|part| part * scale)
}

/// Two vectors at right angles to a direction and to each other, each `share` of its length.
pub(crate) fn across(direction @ [x, y, z]: Vector, share: f32) -> [Vector; 2] {
    let first = if x.abs() > z.abs() { [-y, x, 0.0] } else { [0.0, -z, y] };
    let length = share * dot(direction, direction).sqrt();
    [first, cross(direction, first)].map(|v| with_length(v, length))
}

impl RayCone {
    /// For a pinhole camera, the width is 0 and the spread is the angle of one pixel.
    pub const fn new(width: f32, spread: f32) -> Self {
        Self { width, spread }
    }

    /// The cone further along its ray.
    pub fn advanced(self, distance: f32) -> Self {
        Self { width: self.width + self.spread * distance, ..self }
    }

    /// The cone after a bounce that widens it by an angle, as a rough or convex surface does.
    pub fn scattered(self, spread: f32) -> Self {
        Self { spread: self.spread + spread, ..self }
    }

    /// The gradients, for [`Lookup::grad`](crate::Lookup::grad), of the ellipse in which the cone meets a
    /// surface. `dpdu` and `dpdv` are how far the surface moves for a unit of each coordinate.
    pub fn gradients(self, direction: Vector, dpdu: Vector, dpdv: Vector) -> [[f32; 2]; 2] {
        let (area, ray) = (cross(dpdu, dpdv), with_length(direction, 1.0));
        let normal = with_length(area, 1.0);
        let (sideways, cosine) = (cross(normal, ray), dot(normal, ray).abs());
        // A ray that meets the surface head on leaves a circle, for which any axes will do.
        let minor = if dot(sideways, sideways) > 1e-8 { sideways } else { dpdu };
        let major = with_length(cross(minor, normal), self.width / cosine.max(1.0 / MOST_STRETCH));
        let per_area = 1.0 / dot(area, normal);
        let duals = [cross(dpdv, normal), cross(normal, dpdu)];
        [major, with_length(minor, self.width)]
            .map(|axis| duals.map(|dual| dot(axis, dual) * per_area))
    }

    /// The same for a triangle, from its corners and their coordinates.
    pub fn gradients_on_triangle(
        self,
        direction: Vector,
        corners: [Vector; 3],
        uvs: [[f32; 2]; 3],
    ) -> [[f32; 2]; 2] {
        let edge = |corner: usize| std::array::from_fn(|i| corners[corner][i] - corners[0][i]);
        let in_uv = |[b, c]: [f32; 2]| {
            [0, 1].map(|i| b * (uvs[1][i] - uvs[0][i]) + c * (uvs[2][i] - uvs[0][i]))
        };
        self.gradients(direction, edge(1), edge(2)).map(in_uv)
    }
}
