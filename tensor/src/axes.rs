//! Arithmetic on axes and sizes.

use crate::{DType, Result, TensorType, ensure};

/// Resolves an axis of a tensor of this rank. Negative axes count from the end.
pub fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(rank) as usize)
}

/// The axes of a tensor of this rank that are not among `axes`.
pub fn other_axes(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

/// `dims` with one axis replaced by any number of them.
pub fn with_axis(dims: &[i64], axis: usize, sizes: &[i64]) -> Vec<i64> {
    [&dims[..axis], sizes, &dims[axis + 1..]].concat()
}

/// The number of elements in some axes of a tensor.
pub fn product(dims: &[i64]) -> usize {
    dims.iter().product::<i64>() as usize
}

/// How many elements apart the neighbours on each axis of a row-major tensor are.
pub fn strides(dims: &[i64]) -> Vec<i64> {
    (1..=dims.len()).map(|axis| product(&dims[axis..]) as i64).collect()
}

/// Whether two shapes broadcast to a common one, by NumPy's rule.
pub fn can_broadcast(a: &[i64], b: &[i64]) -> bool {
    a.iter().rev().zip(b.iter().rev()).all(|(&m, &n)| m == n || m == 1 || n == 1)
}

/// The shape that two shapes broadcast to.
pub fn broadcast_dims(a: &[i64], b: &[i64]) -> Result<Vec<i64>> {
    ensure!(can_broadcast(a, b), "the shapes {a:?} and {b:?} do not broadcast");
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut ty = TensorType::new(DType::Bool, longer);
    for (size, &other) in ty.dims.iter_mut().rev().zip(shorter.iter().rev()) {
        *size = if *size == 1 { other } else { *size };
    }
    ty.count()?;
    Ok(ty.dims)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_broadcast_as_in_numpy() {
        assert_eq!(broadcast_dims(&[3, 1], &[2, 1, 4]).unwrap(), [2, 3, 4]);
        assert_eq!(broadcast_dims(&[1, 0], &[0, 1]).unwrap(), [0, 0]);
        assert!(broadcast_dims(&[2], &[0]).is_err());
    }

    #[test]
    fn shapes_that_are_too_large_together_still_fit_each_other() {
        let (column, row) = ([1 << 30, 1], [1 << 30]);
        assert!(can_broadcast(&column, &row));
        assert!(broadcast_dims(&column, &row).unwrap_err().to_string().contains("over the limit"));
    }
}
