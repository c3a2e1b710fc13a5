//! Writing a reply.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytemuck::pod_read_unaligned as read;
use tf2hlo_tensor::{DType, Tensor, Tensors, memory};

use crate::status::{Result, Status, ensure};

/// The longest number, with its comma.
const NUMBER_BYTES: usize = 25;
/// A control character is written as `\u0000`.
const ESCAPE_BYTES: usize = 6;

/// Refuses outputs that JSON cannot hold, or whose text might not fit in memory. Gives a bound on its size.
pub fn check_size(outputs: &Tensors) -> Result<usize> {
    let mut bytes = 0_usize;
    for (name, tensor) in outputs {
        ensure!(!tensor.dtype().is_complex(), "output `{name}` is complex, which JSON cannot hold; use gRPC");
        // A tensor without elements may still be a great many empty lists.
        let items = tensor.dims().iter().take_while(|&&size| size > 0).product::<i64>() as usize;
        let text = tensor.strings().iter().map(Vec::len).sum::<usize>();
        bytes = bytes.saturating_add(items * (NUMBER_BYTES + 2 * tensor.dims().len()) + text * ESCAPE_BYTES);
    }
    memory::check(bytes)
        .map(|()| bytes)
        .map_err(|why| Status::resource_exhausted(format!("cannot write the reply as JSON: {why}")))
}

pub fn quoted(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a vector takes any text");
}

/// The fewest digits that read back as this number, always with a point or an exponent.
pub fn float<F: zmij::Float + Into<f64> + Copy>(out: &mut Vec<u8>, number: F) {
    match number.into() {
        wide if wide.is_nan() => out.extend(b"NaN"),
        f64::INFINITY => out.extend(b"Infinity"),
        f64::NEG_INFINITY => out.extend(b"-Infinity"),
        _ => out.extend(zmij::Buffer::new().format_finite(number).as_bytes()),
    }
}

/// Writes items with commas between them, inside a pair of brackets such as `b"[]"`.
pub fn separated<T>(
    out: &mut Vec<u8>,
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    mut each: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        each(out, item);
    }
    out.push(brackets[1]);
}

/// Writes a tensor's elements in their order, some at a time.
pub struct Values<'t> {
    pub tensor: &'t Tensor,
    /// Strings are written as base64 even if they are text.
    is_binary: bool,
    next: usize,
}

impl<'t> Values<'t> {
    pub fn new(tensor: &'t Tensor, is_binary: bool) -> Self {
        Self { tensor, is_binary, next: 0 }
    }

    /// Writes the next elements, as nested lists of this shape.
    pub fn write(&mut self, out: &mut Vec<u8>, dims: &[i64]) {
        match dims {
            [] => self.element(out),
            [size, inner @ ..] => separated(out, b"[]", 0..*size, |out, _| self.write(out, inner)),
        }
    }

    fn element(&mut self, out: &mut Vec<u8>) {
        let (dtype, index) = (self.tensor.dtype(), self.next);
        let bytes = &self.tensor.bytes()[index * dtype.size()..][..dtype.size()];
        self.next += 1;
        match dtype {
            DType::String => match (str::from_utf8(&self.tensor.strings()[index]), self.is_binary) {
                (Ok(text), false) => quoted(out, text),
                _ => out.extend(
                    format!(r#"{{"b64":"{}"}}"#, BASE64.encode(&self.tensor.strings()[index])).as_bytes(),
                ),
            },
            DType::Bool => out.extend(if bytes[0] == 0 { &b"false"[..] } else { b"true" }),
            DType::F16 => float(out, read::<half::f16>(bytes).to_f32()),
            DType::BF16 => float(out, read::<half::bf16>(bytes).to_f32()),
            DType::F32 => float(out, read::<f32>(bytes)),
            DType::F64 => float(out, read::<f64>(bytes)),
            _ => {
                let is_negative = dtype.is_signed() && bytes[bytes.len() - 1] >= 0x80;
                let mut wide = [if is_negative { 0xff } else { 0 }; 16];
                wide[..bytes.len()].copy_from_slice(bytes);
                out.extend(itoa::Buffer::new().format(i128::from_le_bytes(wide)).as_bytes());
            }
        }
    }
}
