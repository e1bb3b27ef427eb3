//! Which part of the picture the window shows.

/// A texel is at most this many pixels wide.
const CLOSEST: f64 = 256.0;

#[derive(Clone, Copy, PartialEq)]
pub struct Camera {
    pub picture: [f64; 2],
    pub window: [f64; 2],
    /// The texel at the top left of the window, and the texels in a pixel.
    pub corner: [f64; 2],
    pub scale: f64,
}

impl Camera {
    /// All of the picture, in the middle of the window.
    pub fn fit(picture: [f64; 2], window: [f64; 2]) -> Self {
        let scale = (picture[0] / window[0]).max(picture[1] / window[1]).max(1.0 / CLOSEST);
        let corner = [0, 1].map(|i| (picture[i] - window[i] * scale) / 2.0);
        Self { picture, window, scale, corner }.panned([0.0; 2])
    }

    pub fn fitted(self) -> Self {
        Self::fit(self.picture, self.window)
    }

    pub fn middle(&self) -> [f64; 2] {
        self.window.map(|side| side / 2.0)
    }

    /// A picture that fitted goes on fitting, and any other keeps its middle.
    pub fn resized(self, window: [f64; 2]) -> Self {
        match (Self { window, ..self }) {
            resized if self == self.fitted() => resized.fitted(),
            resized => resized.panned([0, 1].map(|i| ((window[i] - self.window[i]) / 2.0).trunc())),
        }
    }

    /// Moves the picture by some pixels, but not out of the window.
    pub fn panned(self, pixels: [f64; 2]) -> Self {
        let corner = [0, 1].map(|i| {
            let (span, moved) =
                (self.window[i] * self.scale, self.corner[i] - pixels[i] * self.scale);
            let kept = (span / 8.0).min(self.picture[i]);
            let corner = moved.clamp(kept - span, self.picture[i] - kept);
            // At 1:1, pixels are texels.
            if self.scale == 1.0 { corner.round() } else { corner }
        });
        Self { corner, ..self }
    }

    /// Keeps the texel under a pixel where it is.
    pub fn scaled(self, scale: f64, about: [f64; 2]) -> Self {
        let scale = scale.clamp(1.0 / CLOSEST, (4.0 * self.fitted().scale).max(1.0));
        // Steps out and in again come back to 1:1 but for rounding.
        let scale = if (scale - 1.0).abs() < 1e-9 { 1.0 } else { scale };
        let corner = [0, 1].map(|i| self.corner[i] + about[i] * (self.scale - scale));
        Self { corner, scale, ..self }.panned([0.0; 2])
    }

    /// Puts a texel in the middle of the window.
    pub fn centred(self, texel: [f64; 2], scale: f64) -> Result<Self, String> {
        let ([x, y], [width, height], scaled) = (texel, self.picture, self.scaled(scale, [0.0; 2]));
        if !(0.0..width).contains(&x) || !(0.0..height).contains(&y) {
            return Err(format!("{x},{y} is not inside the picture, which is {width}x{height}"));
        }
        let corner =
            [0, 1].map(|i| texel[i] + 0.5 - (self.middle()[i].floor() + 0.5) * scaled.scale);
        Ok(Self { corner, ..scaled }.panned([0.0; 2]))
    }

    /// The place in level 0 that the middle of a pixel shows, if that is inside the picture.
    pub fn texel_at(&self, pixel: [f64; 2]) -> Option<[f64; 2]> {
        let place = [0, 1].map(|i| self.corner[i] + (pixel[i] + 0.5) * self.scale);
        (0..2).all(|i| (0.0..self.picture[i]).contains(&place[i])).then_some(place)
    }

    /// The first texel in view, and the place after the last.
    pub fn visible(&self) -> [[f64; 2]; 2] {
        [[0.0; 2], self.window].map(|pixel| {
            [0, 1].map(|i| (self.corner[i] + pixel[i] * self.scale).clamp(0.0, self.picture[i]))
        })
    }

    /// Whether the tiles of the one are of no use to the other.
    pub fn is_far_from(&self, other: &Self) -> bool {
        let is_apart = |i: usize| {
            (self.corner[i] - other.corner[i]).abs() > self.window[i] * self.scale.max(other.scale)
        };
        (self.scale / other.scale).log2().abs() > 1.5 || is_apart(0) || is_apart(1)
    }
}
