//! A tensor as nested lists that leave elements out, in TensorFlow's two styles.

use tf2hlo_tensor::{Scalar, TensorType};

use super::{Format, Notation};
use crate::prelude::*;
use crate::text::column::element;

type Out<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub struct Summary<'a> {
    tensor: &'a Tensor,
    /// How many entries are shown: at each end of an axis, or in all.
    limit: usize,
}

impl<'a> Summary<'a> {
    /// A negative `summarize` shows everything.
    pub fn limit(attrs: &Attrs) -> Result<usize> {
        Ok(usize::try_from(attrs.get::<i64>("summarize")?).unwrap_or(usize::MAX))
    }

    pub fn new(tensor: &'a Tensor, limit: usize) -> Result<Self> {
        ensure!(tensor.dims().len() < 255, "an input has too many axes");
        Ok(Self { tensor, limit: limit.min(tensor.count()) })
    }

    /// The style of `tf.print`: both ends of each axis, and a line for each row.
    pub fn write_ends(&self, out: Out) -> Result<()> {
        match (self.tensor.dtype(), self.tensor.dims()) {
            (DType::Bool, _) if self.limit == 0 => Ok(()),
            (dtype, []) if dtype.is_complex() => self.write_start(out),
            (dtype, _) if dtype.is_complex() => out(b"[").and(self.write_start(out)).and(out(b"]")),
            _ => self.write_entry(0, 0, out),
        }
    }

    /// Writes entry `index` of those that the axes before `axis` make.
    fn write_entry(&self, axis: usize, index: usize, out: Out) -> Result<()> {
        let (dims, ends) = (self.tensor.dims(), self.limit);
        let Some(&size) = dims.get(axis) else {
            return if ends == 0 { out(b"...") } else { out(&self.element(index, b"\"")?) };
        };
        let (size, inner) = (size as usize, dims.len() - axis - 1);
        let gap = if inner == 0 { " ".to_owned() } else { "\n".repeat(inner) + &" ".repeat(axis + 1) };
        let head = (0..ends.min(size)).map(Some);
        let tail = (ends.max(size.saturating_sub(ends))..size).map(Some);
        out(b"[")?;
        for entry in head.chain((size > 2 * ends).then_some(None)).chain(tail) {
            if entry != Some(0) {
                out(gap.as_bytes())?;
            }
            match entry {
                Some(entry) => self.write_entry(axis + 1, index * size + entry, out)?,
                None => out(b"...")?,
            }
        }
        out(b"]")
    }

    /// The style of the old Print op: the first elements on one line, without the outer brackets.
    pub fn write_start(&self, out: Out) -> Result<()> {
        let (dtype, count) = (self.tensor.dtype(), self.tensor.count());
        // The number of elements within each pair of brackets, from the innermost.
        let inner_dims = self.tensor.dims().iter().skip(1).rev().filter(|_| !dtype.is_complex() && count > 0);
        let spans = inner_dims.fold(Vec::new(), |mut spans, &size| {
            spans.push(size as usize * spans.last().unwrap_or(&1));
            spans
        });
        let brackets_at = |index: usize| spans.iter().filter(|&&span| index.is_multiple_of(span)).count();
        for index in 0..self.limit {
            let gap = match (index, brackets_at(index)) {
                (0, all) => "[".repeat(all),
                (_, 0) => " ".to_owned(),
                (_, some) => "]".repeat(some) + &"[".repeat(some),
            };
            out(gap.as_bytes())?;
            out(&self.element(index, b"")?)?;
        }
        if self.limit > 0 && !spans.is_empty() {
            out(if brackets_at(self.limit) == 0 { b"..." } else { b"" })?;
            out("]".repeat(spans.len()).as_bytes())?;
        }
        out(if self.limit < count && (self.limit > 0 || dtype != DType::Bool) { b"..." } else { b"" })
    }

    fn element(&self, index: usize, quote: &[u8]) -> Result<Vec<u8>> {
        let (dtype, bytes) = (self.tensor.dtype(), element(self.tensor, index));
        if dtype == DType::String {
            let escape = |&byte: &u8| match byte {
                b'\t' | b'\n' | b'\r' | b' '..=b'~' => std::ascii::escape_default(byte).collect_vec(),
                0x80.. => vec![byte],
                _ => format!("\\{byte:03o}").into_bytes(),
            };
            return Ok([quote, &bytes.iter().flat_map(escape).collect_vec(), quote].concat());
        }
        let scalar = Tensor::from_bytes(TensorType::new(dtype, []), bytes.to_vec().into())?.scalars().next();
        Ok(match scalar {
            Some(Scalar::Bool(x)) => u8::from(x).to_string().into_bytes(),
            Some(Scalar::Int(x)) => x.to_string().into_bytes(),
            Some(Scalar::Float(x)) => {
                // The shorter form, if it reads back as the same number.
                let (wide, precisions) =
                    if dtype == DType::F64 { (dtype, [15, 17]) } else { (DType::F32, [6, 9]) };
                let [short, long] = precisions.map(|precision| {
                    let notation = Notation::Shortest;
                    Format { flag: String::new(), width: 0, precision: Some(precision), notation }.float(x)
                });
                let read = String::from_utf8_lossy(&short).parse::<f64>().unwrap_or(f64::NAN);
                if Scalar::Float(read).cast(wide).to_f64() == x { short } else { long }
            }
            // TensorFlow shows no complex numbers.
            _ => b"?".to_vec(),
        })
    }
}
