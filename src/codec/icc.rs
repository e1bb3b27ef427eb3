//! ICC profiles: whether one is only sRGB or linear, and converting colour from any other.

use std::sync::Arc;

use moxcms::{
    ColorProfile, DataColorSpace, Layout, ProfileText, ToneReprCurve, Transform8BitExecutor,
    TransformF32Executor, TransformOptions,
};

use crate::texture::{Channels, ColorSpace, Format, srgb};

/// Profiles of sRGB from different makers agree to within these.
const CURVE_TOLERANCE: f32 = 0.001;
const PRIMARY_TOLERANCE: f64 = 0.003;

/// What a profile calls itself, and the colour space that it amounts to, if it is one of ours. Linear values
/// are linear whatever their primaries.
pub(crate) fn describe(bytes: &[u8]) -> (Option<String>, Option<ColorSpace>) {
    let Ok(profile) = ColorProfile::new_from_slice(bytes) else { return (None, None) };
    let name = profile.description.as_ref().and_then(|text| match text {
        ProfileText::PlainString(name) => Some(name),
        ProfileText::Localizable(names) => names.first().map(|name| &name.value),
        ProfileText::Description(text) => Some(&text.ascii_string),
    });
    let (curves, has_srgb_primaries) = match profile.color_space {
        DataColorSpace::Gray => (vec![&profile.gray_trc], true),
        _ => (
            vec![&profile.red_trc, &profile.green_trc, &profile.blue_trc],
            has_srgb_primaries(&profile),
        ),
    };
    let all_follow = |wanted| {
        curves.iter().all(|curve| curve.as_ref().is_some_and(|curve| follows(curve, wanted)))
    };
    let space = match () {
        () if all_follow(|value| value) => Some(ColorSpace::Linear),
        () if all_follow(srgb::to_linear) && has_srgb_primaries => Some(ColorSpace::Srgb),
        () => None,
    };
    (name.map(|name| name.trim_end_matches('\0').into()), space)
}

fn follows(curve: &ToneReprCurve, wanted: fn(f32) -> f32) -> bool {
    curve.make_linear_evaluator().is_ok_and(|curve| {
        let mut values = (0..=32u8).map(|step| f32::from(step) / 32.0);
        values.all(|value| (curve.evaluate_value(value) - wanted(value)).abs() <= CURVE_TOLERANCE)
    })
}

fn has_srgb_primaries(profile: &ColorProfile) -> bool {
    let primaries = |profile: &ColorProfile| {
        [profile.red_colorant, profile.green_colorant, profile.blue_colorant]
            .map(|c| [c.x, c.y, c.z])
    };
    let (own, srgb) = (primaries(profile), primaries(&ColorProfile::new_srgb()));
    own.as_flattened()
        .iter()
        .zip(srgb.as_flattened())
        .all(|(a, b)| (a - b).abs() <= PRIMARY_TOLERANCE)
}

/// Converts texels from a profile's colour to sRGB's primaries, and leaves their alpha.
pub(crate) struct Transform {
    /// To encoded sRGB, if the texels are 8-bit.
    bytes: Option<Arc<Transform8BitExecutor>>,
    /// To linear light.
    floats: Arc<TransformF32Executor>,
}

impl Transform {
    /// Fails with the end of a sentence about the profile.
    pub fn new(profile: &[u8], format: Format) -> Result<Self, String> {
        let damaged = |error| format!("is damaged or of an unknown kind: {error}");
        let from = ColorProfile::new_from_slice(profile).map_err(damaged)?;
        let (layout, mut to) = match (from.color_space, format.channels()) {
            (DataColorSpace::Rgb, Channels::Rgba) => (Layout::Rgba, ColorProfile::new_srgb()),
            (DataColorSpace::Gray, Channels::Grey) => (Layout::Gray, grey_srgb()),
            (DataColorSpace::Gray, Channels::GreyAlpha) => (Layout::GrayAlpha, grey_srgb()),
            (space, _) => return Err(format!("is for {space:?}, and the texels are {format}")),
        };
        // Some profiles name a standard space as well, which the crate would take in place of their curves.
        let options =
            TransformOptions { allow_use_cicp_transfer: false, ..TransformOptions::default() };
        let bytes = (format.encoding().bytes() == 1)
            .then(|| from.create_transform_8bit(layout, &to, layout, options));
        for curve in [&mut to.red_trc, &mut to.green_trc, &mut to.blue_trc, &mut to.gray_trc] {
            *curve = curve.as_ref().map(|_| moxcms::curve_from_gamma(1.0));
        }
        let floats = from.create_transform_f32(layout, &to, layout, options).map_err(damaged)?;
        Ok(Self { bytes: bytes.transpose().map_err(damaged)?, floats })
    }

    /// Returns `false` if the texels are not 8-bit.
    pub fn apply_to_bytes(&self, texels: &[u8], out: &mut [u8]) -> bool {
        self.bytes.as_ref().is_some_and(|transform| transform.transform(texels, out).is_ok())
    }

    pub fn apply_to_floats(&self, texels: &mut [f32]) {
        let encoded = texels.to_vec();
        // It fails only for buffers of different lengths.
        self.floats.transform(&encoded, texels).unwrap_or_default();
    }
}

fn grey_srgb() -> ColorProfile {
    let mut grey = ColorProfile::new_gray_with_gamma(1.0);
    grey.gray_trc = ColorProfile::new_srgb().red_trc;
    grey
}
