//! What rounding to a format loses. `crate::tests` checks the windows and the epilogue.

use fastrand::Rng;

use crate::tests::{Array, at_every_level};
use crate::{Axis, Format, Kernel, Matrix, Method, Operand, PANEL};

/// `x` is `[1, 1, rows, depth]`, and `weights` is `[1, 1, depth, columns]`.
fn product(format: Format, x: &Array, weights: &Array) -> Vec<f32> {
    let ([.., rows, depth], columns) = (x.0, weights.0[3]);
    let (panels, lines) = (columns.div_ceil(PANEL), format.lines(depth));
    let (mut packed, mut words) = (vec![0.0; panels * depth * PANEL], vec![0; panels * lines * PANEL]);
    Matrix { data: &weights.1, columns, transposed: false, scales: None }.pack(&mut packed);
    format.narrow(&packed, depth, &mut words);
    let (bias, mut result) = (vec![0.0; panels * PANEL], vec![0.0; rows * columns]);
    let operands = [
        Operand { dims: x.0, data: &x.1 },
        Operand { dims: [panels, 1, lines, PANEL], data: bytemuck::cast_slice(&words) },
        Operand { dims: [1, 1, panels, PANEL], data: &bias },
    ];
    let kernel = Kernel { format, ..Kernel::new(Method::Dense, [1, rows].map(Axis::unit)) };
    crate::execute(&kernel.encode(), &operands, &[], [1, 1, rows, columns], &mut result).unwrap();
    result
}

#[test]
fn each_row_and_each_column_has_its_own_scale() {
    at_every_level(|seed| {
        let mut rng = Rng::with_seed(seed);
        for [rows, depth, columns] in [[1, 700, 130], [9, 64, 200], [200, 100, 40], [50, 33, 300]] {
            let (mut x, mut weights) = (
                Array::random(&mut rng, [1, 1, rows, depth]),
                Array::random(&mut rng, [1, 1, depth, columns]),
            );
            let scale = |index: usize| 1e4_f32.powi(index as i32 % 5 - 2);
            // Every other row is positive.
            x.1.iter_mut()
                .enumerate()
                .for_each(|(at, x)| *x = (*x + (at / depth % 2) as f32) * scale(at / depth));
            weights.1.iter_mut().enumerate().for_each(|(at, weight)| *weight *= scale(at % columns));
            for format in [Format::Bf16, Format::Int8] {
                for (at, found) in product(format, &x, &weights).into_iter().enumerate() {
                    let (row, column) = (at / columns, at % columns);
                    let wanted: f32 =
                        (0..depth).map(|k| x.1[row * depth + k] * weights.1[k * columns + column]).sum();
                    // Five deviations of a sum of errors, each of which is under a step of 1/128.
                    let limit = 5.0 / 256.0 * (depth as f32).sqrt() * scale(row) * scale(column);
                    assert!((found - wanted).abs() <= limit, "{found} for {wanted} in {format:?}");
                }
            }
        }
    });
}

#[test]
fn nan_and_infinity_stay_in_their_rows_and_zero_is_exact() {
    at_every_level(|seed| {
        let mut rng = Rng::with_seed(seed);
        let (mut x, weights) =
            (Array::random(&mut rng, [1, 1, 5, 70]), Array::random(&mut rng, [1, 1, 70, 20]));
        x.1[..70].fill(0.0);
        (x.1[70 + 3], x.1[2 * 70 + 69], x.1[3 * 70 + 20]) =
            (f32::from_bits(u32::MAX), f32::NAN, f32::NEG_INFINITY);
        for format in [Format::Bf16, Format::Int8] {
            let result = product(format, &x, &weights);
            assert_eq!(result[..20], [0.0; 20]);
            assert!(
                result[20..60].iter().all(|x| x.is_nan()) && result[60..80].iter().all(|x| !x.is_finite())
            );
            assert!(result[80..].iter().all(|x| x.is_finite()));
        }
    });
}

#[test]
fn the_longest_sum_of_the_largest_bytes_is_exact() {
    let depth = Format::MAX_DEPTH;
    let (x, weights) =
        (Array([1, 1, 1, depth], vec![127.0; depth]), Array([1, 1, depth, 1], vec![-128.0; depth]));
    at_every_level(|_| assert_eq!(product(Format::Integers, &x, &weights), [-127.0 * 128.0 * depth as f32]));
}
