//! One element, widened so that it holds any value of its kind exactly.

use std::fmt;

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};
use num_complex::Complex64;

use crate::DType;

/// A numeric element of any type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(Complex64),
}

impl Scalar {
    /// The value, or its real part, as a float.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(x) => f64::from(u8::from(x)),
            Self::Int(x) => x as f64,
            Self::Float(x) => x,
            Self::Complex(x) => x.re,
        }
    }

    /// The value as an integer: fractions are cut off and NaN is zero.
    pub fn to_i128(self) -> i128 {
        match self {
            Self::Int(x) => x,
            other => other.to_f64() as i128,
        }
    }

    pub fn to_complex(self) -> Complex64 {
        match self {
            Self::Complex(x) => x,
            other => other.to_f64().into(),
        }
    }

    pub fn is_nonzero(self) -> bool {
        self.to_complex() != Complex64::ZERO
    }

    /// The value as `dtype` holds it. Integers wrap; floats round, and saturate in an integer.
    pub fn cast(self, dtype: DType) -> Self {
        let mut bytes = [0; 16];
        let bytes = &mut bytes[..dtype.size()];
        self.write(dtype, bytes);
        Self::read(dtype, bytes)
    }

    /// Decodes exactly `dtype.size()` little-endian bytes.
    pub(crate) fn read(dtype: DType, bytes: &[u8]) -> Self {
        match dtype {
            DType::Bool | DType::String => Self::Bool(bytes.iter().any(|&byte| byte != 0)),
            DType::I8 => Self::Int(read::<i8>(bytes).into()),
            DType::I16 => Self::Int(read::<i16>(bytes).into()),
            DType::I32 => Self::Int(read::<i32>(bytes).into()),
            DType::I64 => Self::Int(read::<i64>(bytes).into()),
            DType::U8 => Self::Int(read::<u8>(bytes).into()),
            DType::U16 => Self::Int(read::<u16>(bytes).into()),
            DType::U32 => Self::Int(read::<u32>(bytes).into()),
            DType::U64 => Self::Int(read::<u64>(bytes).into()),
            DType::F16 => Self::Float(read::<f16>(bytes).into()),
            DType::BF16 => Self::Float(read::<bf16>(bytes).into()),
            DType::F32 => Self::Float(read::<f32>(bytes).into()),
            DType::F64 => Self::Float(read(bytes)),
            DType::C64 | DType::C128 => {
                let (re, im) = bytes.split_at(bytes.len() / 2);
                let part = |bytes| Self::read(dtype.real(), bytes).to_f64();
                Self::Complex(Complex64::new(part(re), part(im)))
            }
        }
    }

    /// Encodes into exactly `dtype.size()` bytes.
    pub(crate) fn write(self, dtype: DType, bytes: &mut [u8]) {
        // Going through f64 would round a large integer twice.
        let single = || match self {
            Self::Int(x) => x as f32,
            other => other.to_f64() as f32,
        };
        match dtype {
            DType::String => {}
            DType::Bool => bytes[0] = self.is_nonzero().into(),
            DType::F16 => bytes.copy_from_slice(&f16::from_f32(single()).to_le_bytes()),
            DType::BF16 => bytes.copy_from_slice(&bf16::from_f32(single()).to_le_bytes()),
            DType::F32 => bytes.copy_from_slice(&single().to_le_bytes()),
            DType::F64 => bytes.copy_from_slice(&self.to_f64().to_le_bytes()),
            DType::C64 | DType::C128 => {
                let value = self.to_complex();
                let (re, im) = bytes.split_at_mut(bytes.len() / 2);
                Self::Float(value.re).write(dtype.real(), re);
                Self::Float(value.im).write(dtype.real(), im);
            }
            _ => {
                let value = match (self, dtype.integer_range()) {
                    (Self::Float(_) | Self::Complex(_), Some((least, most))) => {
                        self.to_i128().clamp(least, most)
                    }
                    _ => self.to_i128(),
                };
                bytes.copy_from_slice(&value.to_le_bytes()[..dtype.size()]);
            }
        }
    }
}

macro_rules! scalar_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Scalar {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

scalar_from!(bool => Bool, i32 => Int, i64 => Int, u32 => Int, u64 => Int, i128 => Int);
scalar_from!(f32 => Float, f64 => Float, Complex64 => Complex);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(x) => x.fmt(f),
            Self::Int(x) => x.fmt(f),
            Self::Float(x) => x.fmt(f),
            Self::Complex(x) => x.fmt(f),
        }
    }
}
