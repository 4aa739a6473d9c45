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

/// Microseconds, to three digits or so, with a unit.
pub fn duration(us: f64) -> String {
    match us {
        ..999.5 => format!("{us:.0}us"),
        ..999_950.0 => format!("{:.1}ms", us / 1e3),
        _ => format!("{:.2}s", us / 1e6),
    }
}

/// Columns with no rules between them, of which the first `numbers` are set to the right.
pub fn table<const N: usize>(
    heading: [&str; N],
    numbers: usize,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(heading).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index < numbers {
            column.set_cell_alignment(comfy_table::CellAlignment::Right);
        }
    }
    table.trim_fmt()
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
