//! Reading and writing characters in the encodings of Unicode.

use crate::prelude::*;

/// A character, which is `None` if it is malformed, and its length in bytes.
pub type Decoded = (Option<char>, usize);
/// Reads the first character of a text that is not empty.
pub type Reader = fn(&[u8]) -> Decoded;
pub type Writer = fn(char, &mut Vec<u8>);

pub fn reader(encoding: &str) -> Result<Reader> {
    Ok(match encoding.replace(['-', '_', ' '], "").to_ascii_lowercase().as_str() {
        "utf8" => utf8,
        "utf16be" => |text| utf16(text, u16::from_be_bytes),
        "utf16le" => |text| utf16(text, u16::from_le_bytes),
        "utf32be" => |text| utf32(text, u32::from_be_bytes),
        "utf32le" => |text| utf32(text, u32::from_le_bytes),
        "iso88591" | "latin1" => |text| (Some(text[0].into()), 1),
        "usascii" | "ascii" => |text| (text[0].is_ascii().then_some(text[0].into()), 1),
        _ => {
            return Err(invalid!(
                "the input encoding is `{encoding}`, and only UTF-8, UTF-16-BE, UTF-16-LE, UTF-32-BE, \
                 UTF-32-LE, ISO-8859-1 and US-ASCII are supported"
            ));
        }
    })
}

pub fn writer(encoding: &str) -> Result<Writer> {
    match encoding {
        "UTF-8" => Ok(|c, out| out.extend(c.encode_utf8(&mut [0; 4]).bytes())),
        "UTF-16-BE" => {
            Ok(|c, out| out.extend(c.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_be_bytes())))
        }
        "UTF-32-BE" => Ok(|c, out| out.extend(u32::from(c).to_be_bytes())),
        other => Err(invalid!("the output encoding is `{other}`, expected UTF-8, UTF-16-BE or UTF-32-BE")),
    }
}

pub fn characters(mut text: &[u8], read: impl Fn(&[u8]) -> Decoded) -> impl Iterator<Item = Decoded> {
    std::iter::from_fn(move || {
        let (character, length) = (!text.is_empty()).then(|| read(text))?;
        text = &text[length..];
        Some((character, length))
    })
}

/// As in ICU, a malformed character takes the bytes that could have begun a proper one.
pub fn utf8(text: &[u8]) -> Decoded {
    if let Some(&byte) = text.first().filter(|byte| byte.is_ascii()) {
        return (Some(byte.into()), 1);
    }
    let Some(chunk) = text[..text.len().min(4)].utf8_chunks().next() else { return (None, 0) };
    chunk.valid().chars().next().map_or((None, chunk.invalid().len()), |c| (Some(c), c.len_utf8()))
}

fn utf16(text: &[u8], unit: fn([u8; 2]) -> u16) -> Decoded {
    let mut units = text.as_chunks().0.iter().map(|&bytes| unit(bytes));
    match char::decode_utf16(units.clone()).next() {
        Some(Ok(c)) => (Some(c), 2 * c.len_utf16()),
        // The text may end in the middle of a pair of surrogates.
        Some(Err(_)) if text.len() >= 4 || units.next() >= Some(0xdc00) => (None, 2),
        _ => (None, text.len()),
    }
}

fn utf32(text: &[u8], code: fn([u8; 4]) -> u32) -> Decoded {
    text.first_chunk().map_or((None, text.len()), |&bytes| (char::from_u32(code(bytes)), 4))
}
