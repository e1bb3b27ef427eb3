//! Where a map lies on the Earth.

/// A GeoTIFF's coordinate system, and where its texels are in it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Georeference {
    /// The coordinate reference system: a code such as `"EPSG:32633"`, or else the name that the file gives.
    pub crs: Option<String>,
    /// The unit of map coordinates: `"m"`, `"ft"`, `"US survey ft"` or `"°"`.
    pub unit: Option<String>,
    /// The affine transform from the corners of level 0's texels to the map, in GDAL's order. See
    /// [`to_map`](Self::to_map). A file that has only ground control points has none.
    pub transform: Option<[f64; 6]>,
    pub(crate) keys: GeoKeys,
}

/// GeoTIFF's own description, which a writer hands on unchanged.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct GeoKeys {
    pub directory: Vec<u64>,
    pub doubles: Vec<f64>,
    pub text: String,
    /// Ground control points, each a position in the picture and then one on the map, with three axes.
    pub control_points: Vec<[f64; 6]>,
    /// Whether the file gives positions of the centres of texels, rather than of their corners.
    pub is_point: bool,
}

impl Georeference {
    /// The map coordinates of a place in level 0. The top left corner of the picture is `[0.0, 0.0]`.
    pub fn to_map(&self, [x, y]: [f64; 2]) -> Option<[f64; 2]> {
        let t = self.transform?;
        Some([t[0] + t[1] * x + t[2] * y, t[3] + t[4] * x + t[5] * y])
    }

    /// The georeference of a picture that is cut, scaled or turned from this one. That picture's corner
    /// is at `origin` in this one, and a texel of it spans `across` and `down`.
    pub(crate) fn moved(&self, origin: [f64; 2], across: [f64; 2], down: [f64; 2]) -> Self {
        let transform = self.transform.zip(self.to_map(origin)).map(|(t, [x, y])| {
            let step = |[dx, dy]: [f64; 2]| [t[1] * dx + t[2] * dy, t[4] * dx + t[5] * dy];
            let (across, down) = (step(across), step(down));
            [x, across[0], down[0], y, across[1], down[1]]
        });
        let mut moved = Self { transform, ..self.clone() };
        let (half, area) =
            (0.5 * f64::from(self.keys.is_point), across[0] * down[1] - across[1] * down[0]);
        for point in &mut moved.keys.control_points {
            let [x, y] = [0, 1].map(|i| point[i] + half - origin[i]);
            point[0] = (x * down[1] - y * down[0]) / area - half;
            point[1] = (y * across[0] - x * across[1]) / area - half;
        }
        moved
    }
}
