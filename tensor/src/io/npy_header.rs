//! The header of an npy file: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
//!
//! `npyz` trusts the header's length, multiplies its sizes unchecked, and rejects Python 2's `2L`.

use std::io::Read;

use npyz::TypeStr;

use super::Fault;

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const MAX_BYTES: u32 = 1 << 16;

pub struct Header {
    pub stored: TypeStr,
    pub dims: Vec<i64>,
    pub is_fortran: bool,
}

impl Header {
    pub fn read(reader: impl Read) -> Result<Self, Fault> {
        let text = text(reader).ok_or("it is damaged, or is not what `numpy.save` writes")?;
        let fields = text.replace('"', "'").replace(char::is_whitespace, "");
        if fields.contains("'descr':[") {
            return Err("structured arrays are not tensors; save each field as an array".into());
        }
        if fields.contains("'descr':'|O") {
            return Err("it holds pickled Python objects, which are never loaded\n\
                help: give the array a dtype of numbers, or `S` or `U` for strings, with `astype`"
                .into());
        }
        Ok(parse(&fields).ok_or_else(|| format!("its header is not valid: {:.200}", text.trim_end()))?)
    }
}

/// After the magic come a major and a minor version, and a length that version 2 widened.
fn text(mut reader: impl Read) -> Option<String> {
    let (mut start, mut length) = ([0; 8], [0; 4]);
    reader.read_exact(&mut start).ok()?;
    let width = match start.strip_prefix(MAGIC)? {
        [1, _] => 2,
        [2 | 3, _] => 4,
        _ => return None,
    };
    reader.read_exact(&mut length[..width]).ok()?;
    let mut text = vec![0; Some(u32::from_le_bytes(length)).filter(|&n| n <= MAX_BYTES)? as usize];
    reader.read_exact(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

fn parse(fields: &str) -> Option<Header> {
    let between = |start: &str, end: &[char]| Some(fields.split_once(start)?.1.split_once(end)?.0);
    let sizes = between("'shape':(", &[')'])?.split_terminator(',');
    Some(Header {
        stored: between("'descr':'", &['\''])?.parse().ok()?,
        dims: sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?,
        is_fortran: between("'fortran_order':", &[',', '}'])?.to_lowercase().parse().ok()?,
    })
}
