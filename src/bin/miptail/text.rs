//! Text for people: escaping what comes from a file, and numbers with units.

/// Text from a file, with what a terminal would obey written as in JSON.
pub fn escaped(text: &str) -> String {
    let escape = |c: char| match c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.into(),
    };
    text.chars().map(escape).collect()
}

/// With as many digits as a float of 32 bits has, and an exponent only if it is huge or tiny.
pub fn number(value: f64) -> String {
    let is_plain = value == 0.0 || !value.is_finite() || (1e-6..1e15).contains(&value.abs());
    let digits = if value.fract() == 0.0 { 15 } else { 6 };
    let rounded: f64 = format!("{value:.digits$e}").parse().unwrap_or(value);
    if is_plain { rounded.to_string() } else { format!("{:e}", rounded) }
}

/// The unit in which a length reads best, and how many metres that is. Microscopists give 250 nm as 0.25 µm.
pub fn length_unit(metres: f64) -> (&'static str, f64) {
    match metres {
        ..1e-8 => ("nm", 1e-9),
        ..1e-3 => ("µm", 1e-6),
        ..1.0 => ("mm", 1e-3),
        ..1e3 => ("m", 1.0),
        _ => ("km", 1e3),
    }
}

pub fn length(metres: f64) -> String {
    let (unit, size) = length_unit(metres);
    format!("{} {unit}", number(metres / size))
}
