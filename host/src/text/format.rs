//! Tensors to strings: elements as C's `printf` writes them, and summaries in a template.

mod print;
mod summary;

use tf2hlo_tensor::Scalar;

use super::column::{Appender, Column, bound};
use crate::prelude::*;
use summary::Summary;

pub const KERNELS: Kernels = &[
    host("AsString", as_string),
    host("Print", print::print).moves("input").ignores_elements("data"),
    host("PrintV2", print::print_text),
    host("StringFormat", string_format),
];

/// Far more than any float has digits, and within what `format!` accepts.
const MAX_PRECISION: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Fixed,
    Scientific,
    Shortest,
}

struct Format {
    /// One of printf's flags, or empty.
    flag: String,
    width: usize,
    precision: Option<usize>,
    notation: Notation,
}

fn as_string(attrs: &Attrs) -> Result<Kernel> {
    let notation = match (attrs.get("scientific")?, attrs.get("shortest")?) {
        (false, false) => Notation::Fixed,
        (true, false) => Notation::Scientific,
        (false, true) => Notation::Shortest,
        (true, true) => return Err(invalid!("it cannot be both `scientific` and `shortest`")),
    };
    let format = Format {
        flag: attrs.get("fill")?,
        width: attrs.get::<i64>("width")?.try_into().unwrap_or(0),
        precision: attrs.get::<i64>("precision")?.try_into().ok(),
        notation,
    };
    ensure!(matches!(&*format.flag, "" | " " | "+" | "-" | "0" | "#"), "`fill` cannot be `{}`", format.flag);
    ensure!(format.precision <= Some(MAX_PRECISION), "`precision` is over the limit of {MAX_PRECISION}");
    kernel(move |inputs| {
        let input = inputs.tensor(0)?;
        let (dtype, is_plain) = (input.dtype(), format.precision.is_none() && notation == Notation::Fixed);
        ensure!(
            is_plain || !(dtype.is_integer() || dtype == DType::Bool),
            "{dtype} has no precision or notation"
        );
        bound(format.width.saturating_mul(input.count()))?;
        let mut texts = Column::new(DType::String);
        input.strings().iter().try_for_each(|text| texts.push(&format.string(text)))?;
        input.scalars().try_for_each(|scalar| texts.push(&format.scalar(scalar, dtype)))?;
        Ok([texts.finish(input.dims())?])
    })
}

impl Format {
    fn string(&self, text: &[u8]) -> Vec<u8> {
        if self.width == 0 {
            return text.to_vec();
        }
        self.pad("", &text[..text.len().min(self.precision.unwrap_or(usize::MAX))], false)
    }

    fn scalar(&self, scalar: Scalar, dtype: DType) -> Vec<u8> {
        // TensorFlow runs its kernels with subnormals taken as zero.
        let least = if dtype.real() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        let float = |x: f64| self.float(if x.abs() < least { 0.0 * x } else { x });
        match scalar {
            Scalar::Bool(x) => x.to_string().into_bytes(),
            Scalar::Int(x) => {
                let sign = if dtype.is_signed() { self.sign(x < 0) } else { "" };
                self.pad(sign, x.unsigned_abs().to_string().as_bytes(), true)
            }
            Scalar::Float(x) => float(x),
            Scalar::Complex(x) => [b"(", &*float(x.re), b",", &*float(x.im), b")"].concat(),
        }
    }

    fn sign(&self, negative: bool) -> &str {
        match self.flag.as_str() {
            _ if negative => "-",
            flag @ (" " | "+") => flag,
            _ => "",
        }
    }

    fn pad(&self, sign: &str, body: &[u8], is_number: bool) -> Vec<u8> {
        let (sign, room) = (sign.as_bytes(), self.width.saturating_sub(sign.len() + body.len()));
        match self.flag.as_str() {
            "-" => [sign, body, &vec![b' '; room]].concat(),
            "0" if is_number => [sign, &vec![b'0'; room], body].concat(),
            _ => [&vec![b' '; room], sign, body].concat(),
        }
    }

    fn float(&self, x: f64) -> Vec<u8> {
        let body = match x {
            _ if x.is_nan() => "nan".into(),
            _ if x.is_infinite() => "inf".into(),
            _ => self.digits(x.abs()),
        };
        self.pad(self.sign(x.is_sign_negative()), body.as_bytes(), x.is_finite())
    }

    fn digits(&self, x: f64) -> String {
        let precision = self.precision.unwrap_or(6);
        let fixed = |decimals: usize| (format!("{x:.decimals$}"), None);
        let scientific = |decimals: usize| {
            let text = format!("{x:.decimals$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            (mantissa.to_owned(), exponent.parse::<i64>().ok())
        };
        let (mut mantissa, exponent) = match self.notation {
            Notation::Fixed => fixed(precision),
            Notation::Scientific => scientific(precision),
            Notation::Shortest => {
                let decimals = precision.max(1) as i64 - 1;
                match scientific(decimals as usize) {
                    (_, Some(exponent)) if (-4..=decimals).contains(&exponent) => {
                        fixed((decimals - exponent) as usize)
                    }
                    other => other,
                }
            }
        };
        match (self.flag == "#", mantissa.contains('.')) {
            (true, false) => mantissa.push('.'),
            (false, true) if self.notation == Notation::Shortest => {
                mantissa.truncate(mantissa.trim_end_matches('0').trim_end_matches('.').len());
            }
            _ => {}
        }
        mantissa + &exponent.map_or(String::new(), |exponent| format!("e{exponent:+03}"))
    }
}

fn string_format(attrs: &Attrs) -> Result<Kernel> {
    let (template, placeholder): (String, String) = (attrs.get("template")?, attrs.get("placeholder")?);
    ensure!(!placeholder.is_empty(), "the placeholder is empty");
    ensure!(!template.contains('\0'), "the template has a zero byte");
    let ends = Summary::limit(attrs)?;
    kernel(move |inputs| {
        let (pieces, count) = (template.split(placeholder.as_str()).collect_vec(), inputs.0.len());
        ensure!(pieces.len() == count + 1, "the template has {} places for {count} inputs", pieces.len() - 1);
        let (mut text, mut appender) = (pieces[0].as_bytes().to_vec(), Appender::default());
        for (tensor, piece) in inputs.range(0..count)?.into_iter().zip(&pieces[1..]) {
            let mut out = |part: &[u8]| appender.append(&mut text, part);
            Summary::new(tensor, ends)?.write_ends(&mut out)?;
            out(piece.as_bytes())?;
        }
        Ok([Tensor::from_strings(&[], vec![text])?])
    })
}
