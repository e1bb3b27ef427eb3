//! GeoTIFF's tags, and GDAL's.

use super::directory::Directory;
use super::{tags, xml};
use crate::Result;
use crate::source::{GeoKeys, Georeference};

/// The numbers of GeoTIFF's keys.
mod key {
    pub const MODEL_TYPE: u64 = 1024;
    pub const RASTER_TYPE: u64 = 1025;
    pub const CITATION: u64 = 1026;
    pub const GEOGRAPHIC_CRS: u64 = 2048;
    pub const GEOGRAPHIC_CITATION: u64 = 2049;
    pub const PROJECTED_CRS: u64 = 3072;
    pub const PROJECTED_CITATION: u64 = 3073;
    pub const LINEAR_UNIT: u64 = 3076;
}

const GEOGRAPHIC_MODEL: u64 = 2;
const PIXEL_IS_POINT: u64 = 2;
const USER_DEFINED: u64 = 32767;

pub(super) fn is_from_gis(page: &Directory) -> bool {
    let marks = [
        tags::GEO_KEY_DIRECTORY,
        tags::MODEL_PIXEL_SCALE,
        tags::MODEL_TRANSFORMATION,
        tags::GDAL_METADATA,
        tags::GDAL_NODATA,
    ];
    marks.iter().any(|&tag| page.field(tag).is_some())
}

/// The value for texels that hold nothing.
pub(super) fn nodata(page: &Directory) -> Result<Option<f64>> {
    Ok(page.text(tags::GDAL_NODATA)?.trim().parse().ok())
}

/// Whether GDAL says that it made an overview, or a picture's overviews, without averaging.
pub(super) fn is_nearest(page: &Directory) -> bool {
    let items = properties(&page.text(tags::GDAL_METADATA).unwrap_or_default());
    items.iter().any(|(name, value)| {
        name.ends_with("RESAMPLING") && ["NEAREST", "MODE"].contains(&value.to_uppercase().as_str())
    })
}

/// The items of GDAL's XML. One that is about a band has that band's number, from 0.
pub(super) fn properties(text: &str) -> Vec<(String, String)> {
    let Ok(document) = xml::parse(text) else { return Vec::new() };
    let property = |item: roxmltree::Node| {
        let band =
            item.attribute("sample").map(|band| format!("band[{band}].")).unwrap_or_default();
        Some((format!("gdal.{band}{}", item.attribute("name")?), item.text()?.into()))
    };
    xml::all(document.root(), "Item").filter_map(property).collect()
}

impl GeoKeys {
    /// The tag that holds a key's values or 0, their count, and their place or the value itself.
    fn entry(&self, key: u64) -> Option<[u64; 3]> {
        let entries = self.directory.as_chunks().0.iter().skip(1);
        entries
            .copied()
            .find_map(|[own, tag, count, value]| (own == key).then_some([tag, count, value]))
    }

    fn code(&self, key: u64) -> Option<u64> {
        self.entry(key)
            .filter(|&[tag, _, code]| tag == 0 && (1..USER_DEFINED).contains(&code))
            .map(|entry| entry[2])
    }

    fn citation(&self, key: u64) -> Option<String> {
        let [_, len, start] =
            self.entry(key).filter(|entry| entry[0] == u64::from(tags::GEO_ASCII_PARAMS))?;
        let text = self.text.get(start as usize..)?;
        Some(text.get(..len as usize).unwrap_or(text).trim_end_matches('|').into())
    }

    fn crs(&self) -> Option<String> {
        let is_geographic = self.code(key::MODEL_TYPE) == Some(GEOGRAPHIC_MODEL);
        let code = self.code(if is_geographic { key::GEOGRAPHIC_CRS } else { key::PROJECTED_CRS });
        let citations = [key::PROJECTED_CITATION, key::CITATION, key::GEOGRAPHIC_CITATION];
        code.map(|code| format!("EPSG:{code}"))
            .or_else(|| citations.into_iter().find_map(|key| self.citation(key)))
            // That is what GDAL calls a system that has only parameters.
            .filter(|name| !["unknown", "unnamed"].contains(&name.as_str()))
    }

    fn unit(&self) -> Option<&'static str> {
        match (self.code(key::LINEAR_UNIT), self.code(key::PROJECTED_CRS)) {
            _ if self.code(key::MODEL_TYPE) == Some(GEOGRAPHIC_MODEL) => Some("°"),
            // GeoTIFF 1.1 leaves the unit to the code. These are Web Mercator and the zones of UTM.
            (Some(9001), _)
            | (None, Some(3857 | 25828..=25838 | 26901..=26923 | 32601..=32760)) => Some("m"),
            (Some(9002), _) => Some("ft"),
            (Some(9003), _) => Some("US survey ft"),
            _ => None,
        }
    }
}

pub(super) fn georeference(page: &Directory) -> Result<Option<Georeference>> {
    let mut keys = GeoKeys {
        directory: page.values(tags::GEO_KEY_DIRECTORY)?,
        doubles: page.reals(tags::GEO_DOUBLE_PARAMS)?,
        text: page.text(tags::GEO_ASCII_PARAMS)?,
        ..GeoKeys::default()
    };
    keys.is_point = keys.code(key::RASTER_TYPE) == Some(PIXEL_IS_POINT);
    let (scale, ties) = (page.reals(tags::MODEL_PIXEL_SCALE)?, page.reals(tags::MODEL_TIEPOINT)?);
    let transform = match (&scale[..], &ties[..], &page.reals(tags::MODEL_TRANSFORMATION)?[..]) {
        (&[across, down, ..], &[column, row, _, x, y, ..], _) => {
            Some([x - column * across, across, 0.0, y + row * down, 0.0, -down])
        }
        (_, _, &[a, b, _, x, c, d, _, y, ..]) => Some([x, a, b, y, c, d]),
        _ => None,
    };
    let half = 0.5 * f64::from(keys.is_point);
    let transform =
        transform.map(|[x, a, b, y, c, d]| [x - half * (a + b), a, b, y - half * (c + d), c, d]);
    if transform.is_none() {
        keys.control_points = ties.as_chunks().0.to_vec();
    }
    let is_map =
        transform.is_some() || !keys.control_points.is_empty() || !keys.directory.is_empty();
    Ok(is_map.then(|| Georeference {
        crs: keys.crs(),
        unit: keys.unit().map(Into::into),
        transform,
        keys,
    }))
}

/// GDAL's items for a picture that is made of some of these bands, which are numbered afresh.
pub(super) fn with_bands(xml: &str, bands: &[usize]) -> String {
    let Ok(document) = roxmltree::Document::parse(xml) else { return String::new() };
    let mut kept = vec!["<GDALMetadata>".to_string()];
    for item in document.root_element().children().filter(|node| node.is_element()) {
        let Some(sample) = item.attribute_node("sample") else {
            kept.push(xml[item.range()].into());
            continue;
        };
        let (before, after) = (
            &xml[item.range().start..sample.range().start],
            &xml[sample.range().end..item.range().end],
        );
        let places =
            bands.iter().enumerate().filter(|(_, band)| sample.value().parse() == Ok(**band));
        let is_color = item.attribute("role") == Some("colorinterp");
        kept.extend(
            places
                .filter(|_| !is_color)
                .map(|(place, _)| format!("{before}sample=\"{place}\"{after}")),
        );
    }
    kept.join("\n") + "\n</GDALMetadata>"
}
