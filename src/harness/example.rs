//! Serialized `tf.Example`s with drawn values.

use fastrand::Rng;
use tf2hlo_compiler::Feature;

use crate::DType;

/// A protocol buffer's field of bytes.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let (mut encoded, mut length) = (vec![number << 3 | 2], bytes.len());
    while length >= 0x80 {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    encoded.push(length as u8);
    encoded.extend(bytes);
    encoded
}

/// Floats are from 0 to 1, integers 0 or 1, and strings some of `words`.
pub fn draw(features: &[Feature], words: &[&str], rng: &mut Rng) -> Vec<u8> {
    let mut entries = Vec::new();
    for Feature { key, dtype, count } in features {
        let each = 0..*count;
        let list = match dtype {
            DType::String => field(
                1,
                &each.flat_map(|_| field(1, words[rng.usize(..words.len())].as_bytes())).collect::<Vec<_>>(),
            ),
            DType::F32 => {
                field(2, &field(1, &each.flat_map(|_| rng.f32().to_le_bytes()).collect::<Vec<_>>()))
            }
            _ => field(3, &field(1, &each.map(|_| rng.u8(..2)).collect::<Vec<_>>())),
        };
        entries.extend(field(1, &[field(1, key), field(2, &list)].concat()));
    }
    field(1, &entries)
}
