//! Each layer against plain loops in f64, on random shapes.

use fastrand::Rng;

use super::*;
use crate::tests::{Array, UNWRITTEN};

fn numbers(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.f32() * 4.0 - 2.0).collect()
}

fn run(layer: &Layer, operands: &[Vec<f32>], dims: [usize; 4]) -> Result<Vec<f32>, String> {
    run_within(layer, operands, &[], dims)
}

fn run_within(
    layer: &Layer,
    operands: &[Vec<f32>],
    sizes: &[usize],
    dims: [usize; 4],
) -> Result<Vec<f32>, String> {
    let sizes = Vec::from_iter(sizes.iter().map(|&size| size as i32));
    let operands: Vec<_> =
        operands.iter().map(|data| Operand { dims: [1, 1, 1, data.len()], data }).collect();
    let mut result = vec![UNWRITTEN; dims.iter().product()];
    Layer::decode(&layer.encode()).unwrap().run(&operands, &sizes, dims, &mut result).map(|()| result)
}

#[track_caller]
fn assert_close(found: &[f32], wanted: impl IntoIterator<Item = f64>) {
    let wanted = Vec::from_iter(wanted);
    assert_eq!(found.len(), wanted.len());
    for (&found, wanted) in found.iter().zip(wanted) {
        let close = (f64::from(found) - wanted).abs() <= 2e-5 * (1.0 + wanted.abs());
        assert!(close || found.is_nan() && wanted.is_nan(), "{found} for {wanted}");
    }
}

fn softmax(row: &[f64]) -> Vec<f64> {
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - greatest).exp()).sum();
    row.iter().map(|x| (x - greatest).exp() / sum).collect()
}

#[test]
fn rows_agree_with_plain_loops() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..60 {
        let (rows, width) = (rng.usize(1..40), rng.usize(8..1200));
        let (mut x, dims) = (numbers(rng, rows * width), [1, 1, rows, width]);
        x[rng.usize(..rows * width)] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 500.0][rng.usize(..4)];
        let wide: Vec<f64> = x.iter().map(|&x| x.into()).collect();
        assert_close(
            &run(&Layer::Softmax, &[x.clone()], dims).unwrap(),
            wide.chunks(width).flat_map(softmax),
        );

        let operands = [x, numbers(rng, width), numbers(rng, width)];
        for centering in [Centering::None, Centering::First, Centering::Last] {
            let normalized = wide.chunks(width).flat_map(|row| {
                let mean =
                    if centering == Centering::None { 0.0 } else { row.iter().sum::<f64>() / width as f64 };
                let root = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64 + 0.25).sqrt();
                let columns = row.iter().zip(&operands[1]).zip(&operands[2]);
                columns.map(move |((x, &factor), &offset)| {
                    (x - mean) / root * f64::from(factor) + f64::from(offset)
                })
            });
            assert_close(
                &run(&Layer::Normalize { centering, epsilon: 0.25 }, &operands, dims).unwrap(),
                normalized,
            );
        }
    }
}

#[test]
fn rows_neither_read_nor_write_padding() {
    let rng = &mut Rng::with_seed(4);
    for _ in 0..40 {
        let dims = [4, 5, 20, 70].map(|most| rng.usize(1..most));
        let (x, columns) = (Array::random(rng, dims), numbers(rng, dims[3]));
        let normalize = Layer::Normalize { centering: Centering::First, epsilon: 0.25 };
        for (layer, count, axes) in [(Layer::Softmax, 1, 4), (normalize, 3, 3)] {
            let more = std::array::from_fn(|axis| if axis < axes { rng.usize(..3) } else { 0 });
            let operands = |x: &Array| [x.1.clone(), columns.clone(), columns.clone()][..count].to_vec();
            let (exact, padded) = (run(&layer, &operands(&x), dims).unwrap(), x.padded(more, f32::NAN));
            let found = run_within(&layer, &operands(&padded), &dims[..axes], padded.0).unwrap();
            Array(dims, exact).assert_within(more, &found);
        }
    }
}

#[test]
fn attention_neither_reads_nor_writes_padding() {
    let rng = &mut Rng::with_seed(5);
    for _ in 0..30 {
        let [batch, heads, queries, keys, size] = [3, 4, 60, 60, 40].map(|most| rng.usize(1..most));
        let inputs = [queries, keys, keys].map(|rows| Array::random(rng, [batch, rows, heads, size]));
        let attend = |inputs: &[Array; 3], sizes: &[usize]| {
            let [[batch, queries, ..], [_, keys, ..], _] = inputs.each_ref().map(|x| x.0);
            let view =
                |rows| View { offset: 0, heads, strides: [rows * heads * size, size, heads * size, 1] };
            let layer = Layer::Attention(Attention {
                heads: batch * heads,
                queries,
                keys,
                sizes: [size; 2],
                views: [queries, keys, keys].map(view),
                changes: Vec::new(),
                interleaved: heads,
            });
            run_within(&layer, &inputs.each_ref().map(|x| x.1.clone()), sizes, inputs[0].0).unwrap()
        };
        let [images, more_queries, more_keys] = [3, 20, 20].map(|most| rng.usize(..most));
        let more = [more_queries, more_keys, more_keys].map(|rows| [images, rows, 0, 0]);
        let padded = std::array::from_fn(|index| inputs[index].padded(more[index], f32::NAN));
        let found = attend(&padded, &[batch * heads, queries, keys]);
        Array(inputs[0].0, attend(&inputs, &[])).assert_within(more[0], &found);
    }
}

/// Every operand is `[batch, rows, heads, columns]` after three other numbers.
fn random_attention(rng: &mut Rng) -> (Attention, Vec<Vec<f32>>) {
    let [batch, heads, queries, keys, depth, size] = [3, 4, 110, 300, 40, 80].map(|most| rng.usize(1..most));
    let mut operands = Vec::new();
    let mut view = |rows: usize, columns: usize| {
        operands.push(numbers(rng, 3 + batch * rows * heads * columns));
        View { offset: 3, heads, strides: [rows * heads * columns, columns, heads * columns, 1] }
    };
    let views = [view(queries, depth), view(keys, depth), view(keys, size)];
    let scale = View { strides: [0; 4], ..view(1, 1) };
    let changes = vec![
        (Change::Multiply, scale),
        (Change::Add, view(queries, keys)),
        (Change::Mask(f32::NEG_INFINITY), view(queries, keys)),
    ];
    operands[3][3] = 0.2;
    operands[5].iter_mut().for_each(|x| *x = x.max(0.0));
    (
        Attention {
            heads: batch * heads,
            queries,
            keys,
            sizes: [depth, size],
            views,
            changes,
            interleaved: 1,
        },
        operands,
    )
}

#[test]
fn attention_agrees_with_plain_loops() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..30 {
        let (attention, operands) = random_attention(rng);
        let Attention { heads, queries, keys, sizes: [depth, size], .. } = attention;
        let views = Vec::from_iter(
            attention.views.into_iter().chain(attention.changes.iter().map(|change| change.1)),
        );
        let mut wanted = Vec::new();
        for (head, query) in (0..heads * queries).map(|row| (row / queries, row % queries)) {
            let at = |operand: usize, row: usize, column: usize| {
                let View { offset, heads, strides } = views[operand];
                let index =
                    [head / heads, head % heads, row, column].into_iter().zip(strides).map(|(i, s)| i * s);
                f64::from(operands[operand][offset + index.sum::<usize>()])
            };
            let score = |key| {
                let product: f64 = (0..depth).map(|i| at(0, query, i) * at(1, key, i)).sum();
                if at(5, query, key) == 0.0 {
                    f64::NEG_INFINITY
                } else {
                    product * at(3, 0, 0) + at(4, query, key)
                }
            };
            let shares = softmax(&Vec::from_iter((0..keys).map(score)));
            wanted.extend((0..size).map(|i| (0..keys).map(|key| shares[key] * at(2, key, i)).sum::<f64>()));
        }
        assert_close(
            &run(&Layer::Attention(attention), &operands, [1, heads, queries, size]).unwrap(),
            wanted,
        );
    }
}

#[test]
fn operands_that_are_too_short_are_refused() {
    let (attention, operands) = random_attention(&mut Rng::with_seed(3));
    let dims = [1, attention.heads, attention.queries, attention.sizes[1]];
    for index in [0, 1, 2, 4, 5] {
        let mut operands = operands.clone();
        operands[index].pop();
        assert!(
            run(&Layer::Attention(attention.clone()), &operands, dims).unwrap_err().contains("do not fit")
        );
    }
    assert!(run(&Layer::Softmax, &[vec![0.0; 5]], [1, 1, 2, 3]).is_err());
}
