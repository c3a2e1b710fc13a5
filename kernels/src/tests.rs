//! Each kernel against plain loops in f64, on random shapes.

use fastrand::Rng;
use fearless_simd::Level;
use parking_lot::Mutex;

use crate::{
    Activation, Axis, Chain, Format, Kernel, Layer, Matrix, Method, Operand, PANEL, execute,
    transform_weights,
};

/// Makes the kernels use a lesser instruction set.
pub static LEVEL: Mutex<Option<Level>> = Mutex::new(None);

/// Runs a test with the processor's own instructions, with AVX2, and with the narrowest vectors.
pub fn at_every_level(test: impl Fn(u64)) {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    for (level, seed) in
        [Some(Level::baseline()), Some(crate::simd::without_avx512()), None].into_iter().zip(1..)
    {
        *LEVEL.lock() = level;
        test(seed);
    }
}

pub const UNWRITTEN: f32 = 12345.0;

#[derive(Clone)]
pub struct Array(pub [usize; 4], pub Vec<f32>);

impl Array {
    pub fn random(rng: &mut Rng, dims: [usize; 4]) -> Self {
        Self(dims, (0..dims.iter().product()).map(|_| rng.f32() * 2.0 - 1.0).collect())
    }

    fn zeros(dims: [usize; 4]) -> Self {
        Self(dims, vec![0.0; dims.iter().product()])
    }

    /// The same elements in an array that is larger by `more` on each axis.
    pub fn padded(&self, more: [usize; 4], fill: f32) -> Self {
        let dims: [usize; 4] = std::array::from_fn(|axis| self.0[axis] + more[axis]);
        let element = |flat: usize| {
            let index =
                std::array::from_fn(|axis| flat / dims[axis + 1..].iter().product::<usize>() % dims[axis]);
            if (0..4).all(|axis| index[axis] < self.0[axis]) { self.at(index) as f32 } else { fill }
        };
        Self(dims, (0..dims.iter().product()).map(element).collect())
    }

    /// Asserts that a padded result has these true elements, and that its padding was not written.
    #[track_caller]
    pub fn assert_within(&self, more: [usize; 4], found: &[f32]) {
        let wanted = self.padded(more, UNWRITTEN).1;
        assert_eq!(found.len(), wanted.len());
        for (found, wanted) in found.iter().zip(wanted) {
            assert!((found - wanted).abs() <= 1e-4 * (1.0 + wanted.abs()), "{found} for {wanted}");
        }
    }

    fn at(&self, index: [usize; 4]) -> f64 {
        self.1[index.iter().zip(self.0).fold(0, |flat, (index, size)| flat * size + index)].into()
    }
}

struct Case {
    kernel: Kernel,
    parts: Vec<Array>,
    /// `[height, width, inputs, outputs]`.
    weights: Array,
    bias: Array,
    residual: Array,
    gate: Array,
}

impl Case {
    fn random(rng: &mut Rng, method: Method) -> Self {
        let is_dense = matches!(method, Method::Dense | Method::Winograd(_));
        let is_product = method == Method::Dense && rng.bool();
        let mut axis = || {
            let length = rng.usize(1..9) * rng.usize(1..3);
            let (taps, stride, dilation) = match method {
                _ if is_product => return (Axis::unit(length), length),
                Method::Winograd(_) => (3, 1, 1),
                _ => ([1, 2, 3, 3, 5, 7][rng.usize(..6)], rng.usize(1..4), 1 + rng.usize(..5) / 4),
            };
            (
                Axis { length, taps, stride, dilation, before: rng.isize(-1..4) },
                length / stride + rng.usize(1..3),
            )
        };
        let ((down, height), (across, width), batch) = (axis(), axis(), rng.usize(1..3));
        let (least, most) =
            (if method == Method::Dense { 1 } else { PANEL }, if is_product { 600 } else { 40 });
        let parts: Vec<_> = (0..if is_dense && rng.u8(..3) == 0 { 2 } else { 1 })
            .map(|_| {
                let [height, width] = [down, across].map(|axis| {
                    axis.length >> u8::from(is_dense && axis.length % 2 == 0 && rng.u8(..4) == 0)
                });
                let channels = rng.usize(least..most);
                Array::random(rng, [batch, height, width, channels])
            })
            .collect();
        let channels = parts.iter().map(|part| part.0[3]).sum();
        let (inputs, outputs) =
            if is_dense { (channels, rng.usize(least..most / 4 + 40)) } else { (1, channels) };
        let activations = [
            Activation::Identity,
            Activation::Clamp { low: 0.0, high: 1.5 },
            Activation::Leaky { slope: 0.2 },
            Activation::Swish { linear: 1.0, cubic: 0.0 },
            Activation::Swish { linear: 1.6, cubic: 0.07 },
            Activation::HardSwish { slope: 0.2, offset: 0.5, high: 1.0 },
            Activation::Gelu,
        ];
        let kernel = Kernel {
            parts: parts.len(),
            residual: is_dense && rng.bool(),
            gate: is_product && parts.len() == 1 && parts[0].0[1..3] == [height, width] && rng.bool(),
            activation: activations[if is_dense || method == Method::Depthwise { rng.usize(..7) } else { 0 }],
            ..Kernel::new(method, [down, across])
        };
        Self {
            kernel,
            parts,
            weights: Array::random(rng, [down.taps, across.taps, inputs, outputs]),
            bias: Array::random(rng, [1, 1, 1, outputs]),
            residual: Array::random(rng, [batch, height, width, outputs]),
            gate: Array::random(rng, [batch, 1, 1, channels]),
        }
    }

    fn operands(&self) -> Vec<Array> {
        let (mut operands, [height, width, channels, columns]) = (self.parts.clone(), self.weights.0);
        let panels = columns.div_ceil(PANEL);
        let pack = |from: &Array, dims| {
            let mut packed = Array::zeros(dims);
            Matrix { data: &from.1, columns, transposed: false, scales: None }.pack(&mut packed.1);
            packed
        };
        match self.kernel.method {
            Method::Max { .. } | Method::Sum => {}
            Method::Depthwise => operands.extend([self.weights.clone(), self.bias.clone()]),
            method => {
                let packed = pack(&self.weights, [panels, height * width, channels, PANEL]);
                let (format, depth) = (self.kernel.format, height * width * channels);
                let mut narrow = Array::zeros([panels, 1, format.lines(depth), PANEL]);
                match format {
                    Format::F32 => narrow = packed.clone(),
                    _ => format.narrow(&packed.1, depth, bytemuck::cast_slice_mut(&mut narrow.1)),
                }
                operands.extend([narrow, pack(&self.bias, [1, 1, panels, PANEL])]);
                if let Method::Winograd(side) = method {
                    let mut transformed = Array::zeros([(side + 2).pow(2), panels, channels, PANEL]);
                    transform_weights(side, channels, &packed.1, &mut transformed.1);
                    operands.push(transformed);
                }
            }
        }
        operands.extend(self.kernel.residual.then(|| self.residual.clone()));
        operands.extend(self.kernel.gate.then(|| self.gate.clone()));
        operands
    }

    fn run(&self, operands: &[Array]) -> Result<Vec<f32>, String> {
        self.run_within(operands, &[])
    }

    fn run_within(&self, operands: &[Array], sizes: &[i32]) -> Result<Vec<f32>, String> {
        let operands: Vec<_> =
            operands.iter().map(|Array(dims, data)| Operand { dims: *dims, data }).collect();
        let mut result = vec![UNWRITTEN; self.residual.1.len()];
        Kernel::decode(&self.kernel.encode()).unwrap().run(&operands, sizes, self.residual.0, &mut result)?;
        Ok(result)
    }

    fn sizes(&self) -> [i32; 5] {
        let ([batch, height, width, _], [down, across]) = (self.residual.0, self.kernel.axes);
        [batch, down.length, across.length, height, width].map(|size| size as i32)
    }

    /// With NaN after the true images, rows and columns. `more` is even where a part is enlarged.
    fn padded(&self, [images, rows, columns, _]: [usize; 4]) -> Self {
        let ([down, across], more) = (self.kernel.axes, [images, rows, columns, 0]);
        let axes =
            [(down, rows), (across, columns)].map(|(axis, more)| Axis { length: axis.length + more, ..axis });
        let part = |part: &Array| {
            part.padded(
                [images, rows * part.0[1] / down.length, columns * part.0[2] / across.length, 0],
                f32::NAN,
            )
        };
        Self {
            kernel: Kernel { axes, ..self.kernel },
            parts: self.parts.iter().map(part).collect(),
            weights: self.weights.clone(),
            bias: self.bias.clone(),
            residual: self.residual.padded(more, f32::NAN),
            gate: self.gate.padded([images, 0, 0, 0], f32::NAN),
        }
    }

    /// The channels under each tap at one position, or none for padding.
    fn window(&self, image: usize, y: usize, x: usize) -> Vec<Option<Vec<f64>>> {
        let [down, across] = self.kernel.axes;
        let source = |axis: Axis, position: usize, tap: usize| {
            (position * axis.stride + tap * axis.dilation)
                .checked_add_signed(-axis.before)
                .filter(|&at| at < axis.length)
        };
        let pixel = |tap| {
            let (y, x) = (source(down, y, tap / across.taps)?, source(across, x, tap % across.taps)?);
            let values = self.parts.iter().flat_map(|part| {
                let (y, x) = (y * part.0[1] / down.length, x * part.0[2] / across.length);
                (0..part.0[3]).map(move |channel| part.at([image, y, x, channel]))
            });
            let gate = |channel| if self.kernel.gate { self.gate.at([image, 0, 0, channel]) } else { 1.0 };
            Some(values.enumerate().map(|(channel, value)| value * gate(channel)).collect())
        };
        (0..down.taps * across.taps).map(pixel).collect()
    }

    /// One result, and the sum of its terms' magnitudes.
    fn expected(&self, window: &[Option<Vec<f64>>], index: [usize; 4]) -> (f64, f64) {
        let (column, [.., inputs, outputs]) = (index[3], self.weights.0);
        let own =
            |fill: f32| window.iter().map(move |tap| tap.as_ref().map_or(fill.into(), |tap| tap[column]));
        let weight = |row: usize| f64::from(self.weights.1[row * outputs + column]);
        let mut terms = vec![self.bias.at([0, 0, 0, column])];
        match self.kernel.method {
            Method::Max { floor, fill } => return (own(fill).fold(floor.into(), f64::max), 0.0),
            Method::Sum => terms = own(0.0).collect(),
            Method::Depthwise => terms.extend(own(0.0).enumerate().map(|(tap, value)| value * weight(tap))),
            _ => terms.extend(window.iter().enumerate().flat_map(|(tap, values)| {
                values
                    .iter()
                    .flatten()
                    .enumerate()
                    .map(move |(input, value)| value * weight(tap * inputs + input))
            })),
        }
        terms.extend(self.kernel.residual.then(|| self.residual.at(index)));
        (activate(self.kernel.activation, terms.iter().sum()), terms.iter().map(|term| term.abs()).sum())
    }

    fn check(&self) {
        let (result, [_, height, width, outputs]) = (self.run(&self.operands()).unwrap(), self.residual.0);
        let is_winograd = matches!(self.kernel.method, Method::Winograd(_));
        for (pixel, found) in result.chunks(outputs).enumerate() {
            let [image, y, x] = [pixel / width / height, pixel / width % height, pixel % width];
            let window = self.window(image, y, x);
            // Winograd's rounding follows the size of the inputs, even where their weights are small.
            let finite = window.iter().flatten().flatten().filter(|value| value.is_finite());
            let slack =
                if is_winograd { finite.fold(100.0, |most, value| value.abs().max(most)) } else { 1.0 };
            for (column, &found) in found.iter().enumerate() {
                let ((wanted, size), found) =
                    (self.expected(&window, [image, y, x, column]), f64::from(found));
                let agrees = match wanted.is_finite() {
                    true => (found - wanted).abs() <= 1e-6 * (size + slack),
                    false => found == wanted || found.is_nan() && wanted.is_nan(),
                };
                assert!(agrees, "{found} for {wanted} at {:?} of {:?}", [image, y, x, column], self.kernel);
            }
        }
    }
}

fn activate(activation: Activation, x: f64) -> f64 {
    let f = f64::from;
    match activation {
        Activation::Identity => x,
        Activation::Clamp { low, high } => x.clamp(f(low), f(high)),
        Activation::Leaky { slope } => x * if x > 0.0 { 1.0 } else { f(slope) },
        Activation::Swish { linear, cubic: 0.0 } => x / (1.0 + (-x * f(linear)).exp()),
        Activation::Swish { linear, cubic } => x / (1.0 + (-x * (f(linear) + f(cubic) * x * x)).exp()),
        Activation::HardSwish { slope, offset, high } => x * (f(slope) * x + f(offset)).clamp(0.0, f(high)),
        Activation::Gelu => x * libm::erfc(-x / 2_f64.sqrt()) / 2.0,
    }
}

const METHODS: [Method; 7] = [
    Method::Dense,
    Method::Winograd(2),
    Method::Winograd(4),
    Method::Depthwise,
    Method::Max { floor: f32::MIN, fill: f32::MIN },
    Method::Max { floor: f32::MIN, fill: 0.0 },
    Method::Sum,
];

fn cases(seed: u64, count: usize) -> impl Iterator<Item = Case> {
    let mut rng = Rng::with_seed(seed);
    (0..count).flat_map(|_| METHODS).map(move |method| Case::random(&mut rng, method))
}

#[test]
fn kernels_agree_with_plain_loops() {
    at_every_level(|seed| cases(seed, 10 * seed as usize).for_each(|case| case.check()));
}

/// Each is given numbers that its format holds, so that nothing is lost.
#[test]
fn narrow_kernels_agree_with_plain_loops() {
    at_every_level(|seed| {
        let mut rng = Rng::with_seed(seed);
        for format in [Format::Bf16, Format::Integers].repeat(25) {
            let mut case = Case::random(&mut rng, Method::Dense);
            case.kernel.format = format;
            case.gate.1.iter_mut().for_each(|x| *x = x.round().abs());
            let unit = if format == Format::Bf16 { 1.0 / 128.0 } else { 1.0 };
            for x in case.parts.iter_mut().chain([&mut case.weights]).flat_map(|array| &mut array.1) {
                *x = (*x * 128.0).floor() * unit;
            }
            case.check();
            let (more, exact) = ([1, 2, 2, 0], Array(case.residual.0, case.run(&case.operands()).unwrap()));
            let padded = case.padded(more);
            exact.assert_within(more, &padded.run_within(&padded.operands(), &case.sizes()).unwrap());
        }
    });
}

#[test]
fn kernels_neither_read_nor_write_padding() {
    let mut rng = Rng::with_seed(12);
    for case in cases(13, 30) {
        let more = [rng.usize(..3), 2 * rng.usize(..3), 2 * rng.usize(..3), 0];
        let (exact, padded) =
            (Array(case.residual.0, case.run(&case.operands()).unwrap()), case.padded(more));
        let operands = padded.operands();
        exact.assert_within(more, &padded.run_within(&operands, &case.sizes()).unwrap());
        assert!(
            padded
                .run_within(&operands, &[-1, 1, i32::MAX, 1, i32::MAX])
                .unwrap()
                .iter()
                .all(|&x| x == UNWRITTEN)
        );
        assert!(padded.run_within(&operands, &[1; 4]).is_err());
        if !case.kernel.gate {
            let mut shifted = padded;
            shifted.kernel.axes[0].before += 1;
            shifted.kernel.axes[1].before += 2;
            let sizes = [&case.sizes()[..], &[1, 2]].concat();
            exact.assert_within(more, &shifted.run_within(&operands, &sizes).unwrap());
        }
    }
}

#[test]
fn an_outlier_reaches_only_the_windows_that_cover_it() {
    let mut rng = Rng::with_seed(3);
    for mut case in cases(4, 15) {
        let values = &mut case.parts[0].1;
        let at = rng.usize(..values.len());
        values[at] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e9, -1e30][rng.usize(..5)];
        case.check();
    }
}

#[test]
fn a_chain_gives_what_its_kernels_give_one_by_one() {
    let mut rng = Rng::with_seed(10);
    for round in 0..40 {
        let more = if round % 2 == 0 { [0; 4] } else { [rng.usize(..2), rng.usize(..4), rng.usize(..4), 0] };
        // The channels make a few rows fill the cache.
        let channels = [rng.usize(1..9), rng.usize(PANEL..400), rng.usize(1..20)];
        let mut dims = [rng.usize(1..4), rng.usize(1..40), rng.usize(20..40), channels[0]];
        let (mut image, mut chain) = (Array::random(&mut rng, dims), Chain(Vec::new()));
        let (mut operands, mut sizes) = (vec![image.padded(more, f32::NAN)], Vec::new());
        for (method, outputs) in [
            (Method::Dense, channels[1]),
            (METHODS[[3, 3, 5, 6][rng.usize(..4)]], channels[1]),
            (Method::Dense, channels[2]),
        ] {
            let is_pointwise = method == Method::Dense && rng.bool();
            let axes = [dims[1], dims[2]].map(|length| match is_pointwise {
                true => Axis::unit(length),
                false => Axis {
                    length,
                    taps: rng.usize(1..4),
                    stride: rng.usize(1..3),
                    dilation: rng.usize(1..3),
                    before: rng.isize(-1..4),
                },
            });
            let [height, width] =
                axes.map(|axis| axis.length / axis.stride + usize::from(!is_pointwise) * rng.usize(1..4));
            let inputs = if method == Method::Dense { dims[3] } else { 1 };
            let case = Case {
                kernel: Kernel {
                    residual: method == Method::Dense && rng.bool(),
                    gate: is_pointwise && rng.bool(),
                    ..Kernel::new(method, axes)
                },
                weights: Array::random(&mut rng, [axes[0].taps, axes[1].taps, inputs, outputs]),
                bias: Array::random(&mut rng, [1, 1, 1, outputs]),
                residual: Array::random(&mut rng, [dims[0], height, width, outputs]),
                gate: Array::random(&mut rng, [dims[0], 1, 1, dims[3]]),
                parts: vec![image],
            };
            dims = case.residual.0;
            image = Array(dims, case.run(&case.operands()).unwrap());
            sizes.extend(case.sizes().into_iter().filter(|_| more != [0; 4]));
            let case = case.padded(more);
            operands.extend(case.operands().into_iter().skip(1));
            chain.0.push((case.kernel, outputs));
        }
        let operands: Vec<_> =
            operands.iter().map(|Array(dims, data)| Operand { dims: *dims, data }).collect();
        let Array(dims, mut result) = Array(dims, vec![UNWRITTEN; image.1.len()]).padded(more, UNWRITTEN);
        execute(&chain.encode(), &operands, &sizes, dims, &mut result).unwrap();
        image.assert_within(more, &result);
    }
}

#[test]
fn a_filter_gradient_agrees_with_plain_loops() {
    let mut rng = Rng::with_seed(11);
    for _ in 0..20 {
        let mut case = Case::random(&mut rng, Method::Sum);
        let ([batch, height, width, channels], [down, across]) = (case.residual.0, case.kernel.axes);
        let gradient = Array::random(&mut rng, [batch, down.taps, across.taps, channels]);
        (case.kernel.method, case.residual) =
            (Method::FilterGradient, Array::zeros([1, height, width, channels]));
        let result = case.run(&[case.parts[0].clone(), gradient.clone()]).unwrap();
        for (pixel, found) in result.chunks(channels).enumerate() {
            let taps = (0..batch).flat_map(|image| case.window(image, pixel / width, pixel % width));
            let mut wanted = vec![0.0; channels];
            for (values, weights) in taps.zip(gradient.1.chunks(channels)) {
                for (channel, value) in values.into_iter().flatten().enumerate() {
                    wanted[channel] += value * f64::from(weights[channel]);
                }
            }
            assert!(
                found.iter().zip(wanted).all(|(&found, wanted)| (f64::from(found) - wanted).abs() < 1e-5)
            );
        }
    }
}

/// The true part of a padded call's result must have this element at each index.
fn check_padded(
    code: &[i64],
    operands: &[Array],
    sizes: &[usize],
    dims: [usize; 4],
    element: impl Fn([usize; 4]) -> f64,
) {
    let index = |flat: usize| {
        std::array::from_fn(|axis| flat / dims[axis + 1..].iter().product::<usize>() % dims[axis])
    };
    let wanted = Array(dims, (0..dims.iter().product()).map(|flat| element(index(flat)) as f32).collect());
    let Array(room, mut result) = Array(dims, vec![UNWRITTEN; wanted.1.len()]).padded(MORE, UNWRITTEN);
    let operands = Vec::from_iter(operands.iter().map(|Array(dims, data)| Operand { dims: *dims, data }));
    let sizes = Vec::from_iter(sizes.iter().map(|&size| size as i32));
    execute(code, &operands, &sizes, room, &mut result).unwrap();
    wanted.assert_within(MORE, &result);
    assert!(execute(code, &operands[1..], &sizes, room, &mut result).is_err());
}

const MORE: [usize; 4] = [1, 2, 3, 0];

#[test]
fn phases_are_interleaved() {
    let rng = &mut Rng::with_seed(14);
    for _ in 0..30 {
        let ([down, across], dims) =
            ([4, 4].map(|most| rng.usize(1..most)), [3, 12, 12, 40].map(|most| rng.usize(1..most)));
        let own = [dims[0], dims[1].div_ceil(down), dims[2].div_ceil(across), dims[3]];
        let phases =
            Vec::from_iter((0..down * across).map(|_| Array::random(rng, own).padded(MORE, f32::NAN)));
        let (bias, activation) = (
            Array::random(rng, [1, 1, 1, dims[3]]),
            [Activation::Gelu, Activation::Clamp { low: 0.0, high: 1.0 }][rng.usize(..2)],
        );
        let axes =
            [(1, down), (2, across)].map(|(axis, taps)| Axis { taps, ..Axis::unit(phases[0].0[axis]) });
        let kernel = Kernel { parts: phases.len(), activation, ..Kernel::new(Method::Interleave, axes) };
        let operands = [&phases[..], std::slice::from_ref(&bias)].concat();
        check_padded(
            &kernel.encode(),
            &operands,
            &[dims[0], own[1], own[2], dims[1], dims[2]],
            dims,
            |[image, y, x, channel]| {
                let value = phases[y % down * across + x % across].at([image, y / down, x / across, channel]);
                activate(activation, value + bias.at([0, 0, 0, channel]))
            },
        );
    }
}

#[test]
fn resizing_agrees_with_plain_loops() {
    let rng = &mut Rng::with_seed(15);
    for _ in 0..30 {
        let (axis, mut dims) = (rng.usize(1..3), [3, 12, 12, 40].map(|most| rng.usize(1..most)));
        let (image, old) = (Array::random(rng, dims), std::mem::replace(&mut dims[axis], rng.usize(1..20)));
        let entry = |_| [rng.usize(..old) as f32, rng.usize(..old) as f32, rng.f32(), rng.u8(..2).into()];
        let table = Vec::from_iter((0..dims[axis] + MORE[axis]).map(entry));
        let operands = [image.padded(MORE, f32::NAN), Array([1, 1, table.len(), 4], table.concat())];
        check_padded(&Layer::Resample { axis }.encode(), &operands, &dims[..3], dims, |index| {
            let [before, after, share, blends] = table[index[axis]];
            let [before, after] = [before, after].map(|at| {
                image.at(std::array::from_fn(|own| if own == axis { at as usize } else { index[own] }))
            });
            before + (after - before) * f64::from(share * blends)
        });
    }
}

#[test]
fn several_callers_share_the_helpers() {
    std::thread::scope(|scope| {
        for seed in 5..9 {
            scope.spawn(move || cases(seed, 3).for_each(|case| case.check()));
        }
    });
}

#[test]
fn operands_of_other_sizes_are_refused() {
    for case in cases(9, 3) {
        let operands = case.operands();
        assert!(case.run(&operands[1..]).is_err());
        for index in 0..operands.len() {
            let mut operands = operands.clone();
            operands[index].0[0] += 1;
            assert!(case.run(&operands).is_err());
            operands[index] = Array::zeros(operands[index].0);
            assert!(case.run(&operands).unwrap_err().contains("do not fit"));
        }
    }
}

/// Bundles hold these numbers.
#[test]
fn the_stored_forms_do_not_change() {
    let axes = [Axis { length: 9, taps: 3, stride: 2, dilation: 1, before: -1 }, Axis::unit(7)];
    let activation = Activation::Leaky { slope: 2.0 };
    let kernel = Kernel { residual: true, activation, ..Kernel::new(Method::Depthwise, axes) };
    assert_eq!(kernel.encode(), [2, 0, 0, 0, 0, 2, 1 << 30, 0, 0, 0, 9, 3, 2, 1, -1, 7, 1, 1, 1, 0, 1, 1, 0]);

    let (data, mut packed) = ([1.0, 2.0, 3.0, 4.0], [9.0; 2 * PANEL]);
    Matrix { data: &data, columns: 2, transposed: true, scales: Some(&[1.0, 10.0]) }.pack(&mut packed);
    assert_eq!([&packed[..3], &packed[PANEL..PANEL + 3]], [[1.0, 30.0, 0.0], [2.0, 40.0, 0.0]]);
}
