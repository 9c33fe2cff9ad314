//! Bytes from a file or an upload, as text.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// UTF-8 as it is, or UTF-16 with a byte-order mark, which is what Windows PowerShell's `>` writes.
/// Anything else is an error of the kind `InvalidData`.
pub fn read(bytes: impl Read) -> io::Result<String> {
    io::read_to_string(
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .build(bytes),
    )
}

/// Adds a line of CSV. A spreadsheet would run a cell that begins as a formula does, so that gets a `'` in front.
pub fn csv_line<'a>(bytes: &mut Vec<u8>, cells: impl Iterator<Item = &'a str>) {
    let as_text = |cell: &str| match cell
        .trim_start_matches(' ')
        .starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
    {
        true => format!("'{cell}"),
        false => cell.to_owned(),
    };
    let mut builder = csv::WriterBuilder::new();
    let mut writer = builder
        .terminator(csv::Terminator::CRLF)
        .buffer_capacity(256)
        .from_writer(bytes);
    writer
        .write_record(cells.map(as_text))
        .expect("it writes to memory");
}
