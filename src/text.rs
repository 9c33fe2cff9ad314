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
