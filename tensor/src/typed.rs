//! Working on elements as Rust's own numbers, which is many times faster than one [`crate::Scalar`] at a time.

use crate::{DType, Element, Result, Tensor, TensorType};

/// Evaluates `$typed` with `$T` as the Rust type of an integer, f32 or f64, and `$other` for any other type.
#[doc(hidden)]
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $typed:expr, _ => $other:expr) => {
        $crate::with_number!(@ $dtype, $T, $typed, $other, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $T:ident, $typed:expr, $other:expr, $($name:ident $ty:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $ty;
                $typed
            })*
            _ => $other,
        }
    };
}

impl Tensor {
    /// Makes a tensor of zeros, and lets `fill` write its elements.
    #[doc(hidden)]
    pub fn build_values<T: Element>(dims: &[i64], fill: impl FnOnce(&mut [T])) -> Result<Self> {
        Self::build(TensorType::new(T::DTYPE, dims), |bytes| {
            fill(bytemuck::cast_slice_mut(bytes));
            Ok(())
        })
    }

    /// Each number as [`crate::Scalar::cast`] gives it.
    #[doc(hidden)]
    #[allow(clippy::unnecessary_cast)]
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let by_scalars = || Self::from_scalars(TensorType::new(dtype, self.dims()), self.scalars());
        with_number!(self.dtype(), From => with_number!(dtype, To => {
            let from = self.values::<From>()?;
            Self::build_values(self.dims(), |to: &mut [To]| to.iter_mut().zip(&*from).for_each(|(to, &x)| *to = x as To))
        }, _ => by_scalars()), _ => by_scalars())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scalar;

    #[test]
    fn a_cast_is_that_of_each_scalar() {
        use DType::*;
        let floats = [-1e30, -129.5, -0.5, 255.9, 3e9, 1e300, f64::NAN].map(Scalar::from);
        let numbers =
            [&floats[..], &[i64::MIN, -1, 300, (1 << 40) + (1 << 16) + 1].map(Scalar::from)].concat();
        let all = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, BF16, F32, F64];
        for (from, to) in itertools::iproduct!(all, all) {
            let x = Tensor::from_scalars(TensorType::new(from, [11]), numbers.clone()).unwrap();
            assert_eq!(
                x.cast(to).unwrap(),
                Tensor::from_scalars(TensorType::new(to, [11]), x.scalars()).unwrap()
            );
        }
    }
}
