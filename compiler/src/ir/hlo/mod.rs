//! CHLO and StableHLO ops as typed values.
//!
//! The builder makes every op from an [`Hlo`] (`write.rs`), and all other code reads ops through
//! [`Operation::view`] (`read.rs`). So only this module knows the names of ops and attributes.
//!
//! [`Operation::view`]: super::Operation::view

mod dynamic;
mod names;
mod numbers;
mod read;
mod write;

use tf2hlo_tensor::{Scalar, Tensor};

use super::{Block, Value};
pub use dynamic::Dynamic;
pub(super) use names::STABLEHLO;
pub use names::{Elementwise, FftKind, Opcode, Precision, RandomAlgorithm};
pub use numbers::{Convolution, DimensionNumbers, Dot, Gather, Scatter, Window};

/// The attribute that holds a sharding's text, on an op, an argument or a result.
pub const SHARDING: &str = "mhlo.sharding";
/// The target of the custom call that constrains a value's sharding.
pub const SHARDING_TARGET: &str = "Sharding";
/// The target of the custom call that stands for a mask.
const MASK_TARGET: &str = "tf2hlo.mask";

/// A size that is known only at run time. Position `i` of the axis is padding unless
/// `i / stride % capacity < size`. An axis that was merged from several has one for each, the outermost first.
#[derive(Clone, Copy)]
pub struct Extent<V> {
    pub axis: usize,
    pub stride: i64,
    pub capacity: i64,
    /// An `i32` scalar.
    pub size: V,
    pub is_filled: bool,
}

/// An op with its operands, attributes and regions. `V` is the type that stands for a value.
///
/// The sizes and the element type of a result are not here, since the result carries them. Operands
/// are listed in the op's own order.
#[derive(Clone)]
pub enum Hlo<'c, V = Value<'c>> {
    /// All the elements, or one scalar that fills the result.
    Constant(Tensor),
    /// CHLO: one number, in the shape of `like`.
    ConstantLike {
        like: V,
        value: Scalar,
    },
    Iota {
        axis: usize,
    },

    /// The operands have the result's shape, but the condition of a `Select` may be a scalar.
    Elementwise {
        kind: Elementwise,
        operands: Vec<V>,
    },
    /// CHLO: the operands are broadcast first. `axes` places the one of lower rank, and is empty for
    /// NumPy's rule.
    Broadcasting {
        kind: Elementwise,
        operands: Vec<V>,
        axes: Vec<usize>,
    },
    ReducePrecision {
        operand: V,
        exponent_bits: i32,
        mantissa_bits: i32,
    },
    Bitcast(V),

    Reshape(V),
    /// Axis `i` of the result is axis `permutation[i]` of the operand.
    Transpose {
        operand: V,
        permutation: Vec<usize>,
    },
    /// Axis `i` of the operand is axis `axes[i]` of the result.
    Broadcast {
        operand: V,
        axes: Vec<usize>,
    },
    DynamicBroadcast {
        operand: V,
        shape: V,
        axes: Vec<usize>,
    },
    DimensionSize {
        operand: V,
        axis: usize,
    },
    Slice {
        operand: V,
        starts: Vec<i64>,
        limits: Vec<i64>,
        strides: Vec<i64>,
    },
    Reverse {
        operand: V,
        axes: Vec<usize>,
    },
    /// `padding` has `[before, after, between]` for each axis.
    Pad {
        operand: V,
        fill: V,
        padding: Vec<[i64; 3]>,
    },
    Concatenate {
        parts: Vec<V>,
        axis: usize,
    },

    DynamicSlice {
        operand: V,
        starts: Vec<V>,
        sizes: Vec<i64>,
    },
    DynamicUpdateSlice {
        operand: V,
        update: V,
        starts: Vec<V>,
    },
    Gather {
        operand: V,
        indices: V,
        how: Gather,
    },
    Scatter {
        operand: V,
        indices: V,
        updates: V,
        how: Scatter,
        combine: Block<'c>,
    },

    Dot {
        left: V,
        right: V,
        how: Dot,
        precision: Option<Precision>,
    },
    Convolution {
        input: V,
        kernel: V,
        how: Convolution,
        precision: Option<Precision>,
    },
    /// Transforms the last `lengths.len()` axes.
    Fft {
        operand: V,
        kind: FftKind,
        lengths: Vec<i64>,
    },
    /// The lower factor.
    Cholesky(V),
    /// Solves `matrix x = right`.
    TriangularSolve {
        matrix: V,
        right: V,
        lower: bool,
        unit_diagonal: bool,
    },

    Reduce {
        inputs: Vec<V>,
        initial: Vec<V>,
        axes: Vec<usize>,
        combine: Block<'c>,
    },
    ReduceWindow {
        inputs: Vec<V>,
        initial: Vec<V>,
        windows: Vec<Window>,
        combine: Block<'c>,
    },
    SelectAndScatter {
        operand: V,
        source: V,
        initial: V,
        windows: Vec<Window>,
        keep: Block<'c>,
        combine: Block<'c>,
    },
    /// The sort is stable.
    Sort {
        inputs: Vec<V>,
        axis: usize,
        before: Block<'c>,
    },
    /// Gives the next state, and the bits.
    RandomBits {
        state: V,
        algorithm: RandomAlgorithm,
    },

    While {
        initial: Vec<V>,
        condition: Block<'c>,
        body: Block<'c>,
    },
    Case {
        index: V,
        branches: Vec<Block<'c>>,
    },
    Return(Vec<V>),
    Barrier(Vec<V>),

    ReplicaId,
    AllReduce {
        operand: V,
        groups: Vec<Vec<i64>>,
        combine: Block<'c>,
    },
    /// Joins on the first axis.
    AllGather {
        operand: V,
        groups: Vec<Vec<i64>>,
    },
    ReduceScatter {
        operand: V,
        axis: usize,
        groups: Vec<Vec<i64>>,
        combine: Block<'c>,
    },
    /// Splits and joins the first axis.
    AllToAll {
        operand: V,
        groups: Vec<Vec<i64>>,
    },
    /// Each pair is a source and a target.
    Permute {
        operand: V,
        pairs: Vec<Vec<i64>>,
    },
    /// A constraint for XLA's partitioner. Both strings are in XLA's syntax.
    Sharding {
        operand: V,
        sharding: String,
        options: String,
    },
    /// A call of `tf2hlo-kernels`, on row-major operands.
    Kernel {
        operands: Vec<V>,
        code: Vec<i64>,
    },
    /// The operand, with `fill` in the padding of the extents that are filled, and anything in that of the
    /// others. What its user makes of the padding alone is padding too. The optimizer leaves no such op.
    Mask {
        operand: V,
        fill: V,
        extents: Vec<Extent<V>>,
    },

    /// An op of another dialect or in a form that the builder does not make, or a block's argument.
    Other,
}

impl Block<'_> {
    /// The op that a reducer applies to its two arguments, if it does nothing else.
    pub fn sole_op(self) -> Option<Elementwise> {
        let [op, _] = self.operations()[..] else { return None };
        op.elementwise().filter(|_| op.operands() == self.arguments() && op.results() == self.yielded())
    }
}

/// The `dimension_numbers` of a convolution over this many spatial axes.
fn convolution_layout(spatial_axes: usize) -> super::Attr {
    let space: String = (0..spatial_axes).map(|axis| format!("{axis}, ")).collect();
    let layout = format!("conv<[b, {space}f]x[{space}i, o]->[b, {space}f]>");
    super::Attr::Dialect(STABLEHLO.into(), layout)
}

impl super::Operation<'_> {
    /// A convolution's `dimension_numbers` as the attributes that VHLO has for them, if its layout is ours.
    pub fn convolution_fields(self) -> Option<[(&'static str, super::Attr); 9]> {
        use super::Attr::{Int, Ints};
        let count = self.operands().first()?.tensor_type()?.dims.len().checked_sub(2)?;
        let (is_ours, count) = (self.attr("dimension_numbers")? == convolution_layout(count), count as i64);
        is_ours.then(|| {
            [
                ("input_batch_dimension", Int(0)),
                ("input_spatial_dimensions", Ints((1..=count).collect())),
                ("input_feature_dimension", Int(count + 1)),
                ("kernel_spatial_dimensions", Ints((0..count).collect())),
                ("kernel_input_feature_dimension", Int(count)),
                ("kernel_output_feature_dimension", Int(count + 1)),
                ("output_batch_dimension", Int(0)),
                ("output_spatial_dimensions", Ints((1..=count).collect())),
                ("output_feature_dimension", Int(count + 1)),
            ]
        })
    }
}
