//! How two tensors differ.

use itertools::Itertools;
use serde::Serialize;
use tf2hlo_tensor::Scalar;

use super::tolerance::{Accuracy, Tolerance};
use crate::{DType, Tensor};

/// The histogram counts equal elements, then errors up to each of these shares of the tolerance,
/// then the rest.
pub const DECADES: [f64; 8] = [1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3];

#[derive(Default, Serialize)]
pub struct Difference {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub passed: bool,
    /// Why the elements could not be compared.
    pub mismatch: Option<String>,
    #[serde(flatten)]
    pub tolerance: Tolerance,
    pub elements: usize,
    pub out_of_tolerance: usize,
    pub share_out_of_tolerance: f64,
    pub first_out_of_tolerance: Option<Element>,
    /// These three are over the elements that are finite on both sides, and none if all are equal.
    pub max_absolute: Option<Worst>,
    pub max_relative: Option<Worst>,
    pub max_ulp: Option<Worst>,
    pub nan_mismatches: usize,
    pub infinity_mismatches: usize,
    pub nan_in_both: usize,
    /// The share of rows whose greatest element along the last axis is at the same place.
    pub top1_agreement: Option<f64>,
    /// The cosine of the angle between two tensors of floats, taken as vectors.
    pub cosine: Option<f64>,
    /// The largest error, as a share of its tolerance.
    #[serde(skip)]
    pub tolerance_used: f64,
    #[serde(skip)]
    pub histogram: [usize; DECADES.len() + 2],
}

/// Values are text, since JSON has no NaN and no complex numbers.
#[derive(Serialize)]
pub struct Element {
    pub index: Vec<i64>,
    pub actual: String,
    pub expected: String,
}

#[derive(Serialize)]
pub struct Worst {
    pub error: f64,
    #[serde(flatten)]
    pub element: Element,
}

impl Difference {
    pub fn unlike(name: &str, actual: Option<&Tensor>, why: String) -> Self {
        let ty = actual.map(|actual| actual.ty().to_string()).unwrap_or_default();
        Self {
            name: name.to_owned(),
            ty,
            mismatch: Some(why),
            tolerance_used: f64::INFINITY,
            ..Self::default()
        }
    }

    /// Numbers of two widths are compared by value.
    pub fn of(name: &str, actual: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Self {
        let kind = |x: &Tensor| (x.dtype() == DType::String, Accuracy::of(x.dtype()).is_some());
        if actual.dims() != expected.dims() || kind(actual) != kind(expected) {
            return Self::unlike(
                name,
                Some(actual),
                format!("it is {}, expected {}", actual.ty(), expected.ty()),
            );
        }
        let (name, ty, elements) = (name.to_owned(), actual.ty().to_string(), actual.count());
        let mut found = Self { name, ty, tolerance, elements, ..Self::default() };
        let (mut first, mut worst) = (None, [(0.0, 0); 3]);
        let format = Accuracy::of(actual.dtype()).max(Accuracy::of(expected.dtype()));
        let mut count = |found: &mut Self, position: usize, used: f64| {
            found.histogram
                [if used == 0.0 { 0 } else { 1 + DECADES.partition_point(|&edge| edge < used) }] += 1;
            found.tolerance_used = found.tolerance_used.max(used);
            if used > 1.0 {
                found.out_of_tolerance += 1;
                first.get_or_insert(position);
            }
        };
        for (position, (a, b)) in actual.strings().iter().zip(expected.strings()).enumerate() {
            count(&mut found, position, if a == b { 0.0 } else { f64::INFINITY });
        }
        for (position, (a, b)) in actual.scalars().zip(expected.scalars()).enumerate() {
            let (x, y) = (a.to_complex(), b.to_complex());
            let used = if a == b || x.is_nan() && y.is_nan() || x == y && format.is_some() {
                found.nan_in_both += usize::from(x.is_nan());
                0.0
            } else if x.is_nan() || y.is_nan() {
                found.nan_mismatches += 1;
                f64::INFINITY
            } else if x.is_infinite() || y.is_infinite() {
                found.infinity_mismatches += 1;
                f64::INFINITY
            } else {
                let steps = |format| ulps(x.re, y.re, format).max(ulps(x.im, y.im, format));
                let whole = || a.to_i128().abs_diff(b.to_i128()) as f64;
                let error = if format.is_some() { (x - y).norm().min(f64::MAX) } else { whole() };
                let relative = if y.norm() > 0.0 { (error / y.norm()).min(f64::MAX) } else { 0.0 };
                for (worst, error) in worst.iter_mut().zip([error, relative, format.map_or(error, steps)]) {
                    if error > worst.0 {
                        *worst = (error, position);
                    }
                }
                if error == 0.0 { 0.0 } else { error / (tolerance.atol + tolerance.rtol * y.norm()) }
            };
            count(&mut found, position, used);
        }
        let element = |position| Element {
            index: unravel(position, actual.dims()),
            actual: show(actual, position),
            expected: show(expected, position),
        };
        [found.max_absolute, found.max_relative, found.max_ulp] =
            worst.map(|(error, position)| (error > 0.0).then(|| Worst { error, element: element(position) }));
        found.first_out_of_tolerance = first.map(element);
        found.share_out_of_tolerance = found.out_of_tolerance as f64 / elements.max(1) as f64;
        found.top1_agreement = top1_agreement(actual, expected);
        found.cosine = cosine(actual, expected);
        Self { passed: found.out_of_tolerance == 0, ..found }
    }
}

/// How many steps of a format lie between two finite numbers.
fn ulps(a: f64, b: f64, format: Accuracy) -> f64 {
    let ordinal = |x: f64| {
        let single = |dtype| i128::from((Scalar::Float(x.abs()).cast(dtype).to_f64() as f32).to_bits());
        let steps = match format {
            Accuracy::F64 => x.abs().to_bits().into(),
            Accuracy::F32 => single(DType::F32),
            Accuracy::Bf16 => single(DType::BF16) >> 16,
            // Below 2^-14 the steps are 2^-24. Above, f32 has 13 more bits and a bias 112 greater.
            Accuracy::F16 if x.abs() < 2_f64.powi(-14) => (x.abs() * 2_f64.powi(24)).round() as i128,
            Accuracy::F16 => (single(DType::F16) >> 13) - (112 << 10),
        };
        if x < 0.0 { -steps } else { steps }
    };
    if a == b { 0.0 } else { ordinal(a).abs_diff(ordinal(b)) as f64 }
}

/// Only for what may be class scores: rows of at least two floats.
fn top1_agreement(actual: &Tensor, expected: &Tensor) -> Option<f64> {
    let &[_, .., classes] = actual.dims() else { return None };
    let winners = |scores: &Tensor| {
        let rows = scores.scalars().map(Scalar::to_f64).chunks(classes as usize);
        rows.into_iter().map(|row| row.position_max_by(f64::total_cmp)).collect_vec()
    };
    (actual.dtype().is_float() && classes > 1 && actual.count() > 0).then(|| {
        let (ours, theirs) = (winners(actual), winners(expected));
        ours.iter().zip(&theirs).filter(|(a, b)| a == b).count() as f64 / ours.len() as f64
    })
}

fn cosine(actual: &Tensor, expected: &Tensor) -> Option<f64> {
    let dot = |a: &Tensor, b: &Tensor| {
        a.scalars().zip(b.scalars()).map(|(a, b)| a.to_f64() * b.to_f64()).sum::<f64>()
    };
    let cosine = || dot(actual, expected) / dot(actual, actual).sqrt() / dot(expected, expected).sqrt();
    (actual.dtype().is_float() && actual.count() > 1).then(cosine).filter(|cosine| cosine.is_finite())
}

fn unravel(mut position: usize, dims: &[i64]) -> Vec<i64> {
    let mut index = vec![0; dims.len()];
    for (index, &size) in index.iter_mut().zip(dims).rev() {
        (*index, position) = (position as i64 % size, position / size as usize);
    }
    index
}

fn show(tensor: &Tensor, position: usize) -> String {
    const LONGEST: usize = 80;
    match tensor.scalars().nth(position) {
        Some(Scalar::Float(x)) if tensor.dtype() == DType::F64 => format!("{x:?}"),
        Some(Scalar::Float(x)) => format!("{:?}", x as f32),
        Some(other) => other.to_string(),
        None => match tensor.strings()[position].split_at_checked(LONGEST) {
            Some((start, [_, ..])) => format!("\"{}\"...", start.escape_ascii()),
            _ => format!("\"{}\"", tensor.strings()[position].escape_ascii()),
        },
    }
}
