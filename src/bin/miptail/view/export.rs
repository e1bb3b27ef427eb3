//! Taking a view away: as a picture, or as the command that extracts it.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;

use super::camera::Camera;
use super::overlay::Patch;
use super::subject::Subject;
use crate::Result;
use crate::text::escaped;

/// One word for a shell, which takes nothing in it for a command.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./,:=+@".contains(c);
    match escaped(word) {
        word if word.chars().all(is_plain) => word,
        word if cfg!(windows) => format!("\"{}\"", word.replace('"', "\"\"")),
        word => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// Prints the command that writes what is in view, at the window's resolution or else the picture's own.
pub fn print_command(subject: &Subject, camera: &Camera) {
    let [first, end] = camera.visible();
    let ([x, y], end) = (first.map(f64::floor), end.map(f64::ceil));
    let size @ [width, height] = [end[0] - x, end[1] - y];
    let [across, down] = size.map(|side| (side / camera.scale).round().max(1.0));
    let range =
        subject.range.map_or("none".into(), |range| format!("{},{}", range.ends[0], range.ends[1]));

    let mut words =
        vec!["miptail".into(), "extract".into(), subject.path().to_string_lossy().into_owned()];
    words.extend(subject.flags.clone());
    words.extend((subject.layers > 1).then(|| format!("--layer={}", subject.layer)));
    words.push(format!("--region={x},{y},{width},{height}"));
    words.extend((camera.scale > 1.0).then(|| format!("--size={across}x{down}")));
    words.extend([format!("--range={range}"), "-o".into(), "view.png".into()]);
    // The window stays useful if nobody is reading.
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
    );
}

/// Writes a picture to the working directory, under the first name that is free, and says how that went.
pub fn write_snapshot((picture, is_exact): &(Patch, bool), name: &str) {
    let stem =
        Path::new(name).file_stem().unwrap_or_default().to_string_lossy().replace(['<', '>'], "");
    let write = |file: File| -> Result<()> {
        let mut encoder =
            png::Encoder::new(BufWriter::new(file), picture.size[0] as u32, picture.size[1] as u32);
        encoder.set_color(png::ColorType::Rgba);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(picture.pixels.as_flattened())?;
        Ok(writer.finish()?)
    };
    for path in (1..).map(|number| format!("{stem}-view-{number}.png")) {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            file => match file.map_err(Into::into).and_then(write) {
                Ok(()) if *is_exact => eprintln!("wrote {path}"),
                Ok(()) => eprintln!("wrote {path}, in parts of which coarser levels stand in"),
                Err(error) => eprintln!("miptail: {path}: {error}"),
            },
        }
        return;
    }
}
