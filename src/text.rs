// SPDX-License-Identifier: GPL-2.0-only
//! Text for people. Any process can name itself, so names are bytes that nobody has checked.

/// The bytes as one line that does nothing to a terminal. Whatever is not a printable character
/// is spelled out, as `\n`, `\u{1b}` or `\xff`, and so is the backslash.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\'' => text.push(c),
                _ => text.extend(c.escape_debug()),
            }
        }
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// A C string in a buffer that it may fill.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The width of every table.
pub const COLUMNS: usize = 80;

/// The end of `text`, in at most `width` columns.
pub fn tail(text: &str, width: usize) -> String {
    let fits = |text: &str, width| console::measure_text_width(text) <= width;
    if fits(text, width) {
        return text.into();
    }
    let mut ends = text.char_indices().map(|(start, _)| &text[start..]);
    format!("…{}", ends.find(|end| fits(end, width.saturating_sub(1))).unwrap_or_default())
}

/// Microseconds, to three digits or so, with a unit.
pub fn duration(us: f64) -> String {
    match us {
        ..999.5 => format!("{us:.0}us"),
        ..999_950.0 => format!("{:.1}ms", us / 1e3),
        _ => format!("{:.2}s", us / 1e6),
    }
}

/// A paragraph, in lines that fit.
pub fn wrap(text: &str) -> String {
    textwrap::fill(text, COLUMNS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_text() {
        assert_eq!(printable(b"a\x1b[2J\n\xff\"\\"), r#"a\u{1b}[2J\n\xff"\\"#);
        assert_eq!(printable("é\u{202e}\u{9b}".as_bytes()), r"é\u{202e}\u{9b}");
    }

    #[test]
    fn durations_have_units() {
        assert_eq!([52.0, 2260.0, 1.5e6].map(duration), ["52us", "2.3ms", "1.50s"]);
    }
}
