//! Converting a user's tensor to the element type that a model takes.

use crate::{DType, Error, Result, Scalar, Tensor, TensorType};

impl Tensor {
    /// Converts to `dtype` where that keeps the meaning of every element.
    ///
    /// Floats may round, and integers may become floats. An integer that does not fit, a finite
    /// float that would become infinite, and a float where an integer is wanted are errors.
    pub fn convert(&self, dtype: DType) -> Result<Self> {
        let from = self.dtype();
        if from == dtype {
            return Ok(self.clone());
        }
        if self.count() == 0 && dtype == DType::String {
            return Self::from_strings(self.dims(), Vec::new());
        }
        let rank = |dtype: DType| match dtype {
            DType::String => None,
            _ if dtype.is_complex() => Some(2),
            _ => Some(u8::from(dtype.is_float())),
        };
        let allowed = rank(from).zip(rank(dtype)).is_some_and(|(a, b)| a <= b);
        if !allowed && self.count() > 0 {
            return Err(Error::Invalid(format!("{from} cannot be converted to {dtype}")));
        }
        let converted = Self::from_scalars(TensorType::new(dtype, self.dims()), self.scalars())?;
        let kept = |before: Scalar, after: Scalar| match after {
            Scalar::Bool(_) | Scalar::Int(_) => before.to_i128() == after.to_i128(),
            _ => before.to_complex().is_finite() == after.to_complex().is_finite(),
        };
        let lost = (self.scalars().zip(converted.scalars()).enumerate())
            .find(|&(_, (before, after))| !kept(before, after));
        match lost {
            Some((index, (value, _))) => {
                Err(Error::Invalid(format!("element {index} is {value}, which does not fit in {dtype}")))
            }
            None => Ok(converted),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_keep_values_or_fail() {
        let wide = Tensor::new(&[2], &[1_i64, -7]).unwrap();
        assert_eq!(*wide.convert(DType::I32).unwrap().values::<i32>().unwrap(), [1, -7]);
        assert_eq!(*wide.convert(DType::F32).unwrap().values::<f32>().unwrap(), [1.0, -7.0]);
        let error = wide.convert(DType::U8).unwrap_err().to_string();
        assert_eq!(error, "element 1 is -7, which does not fit in u8");
        assert!(wide.convert(DType::Bool).is_err());

        let floats = Tensor::new(&[2], &[0.5, 1e300]).unwrap();
        assert!(floats.convert(DType::I32).is_err());
        assert!(floats.convert(DType::F32).is_err());
    }
}
