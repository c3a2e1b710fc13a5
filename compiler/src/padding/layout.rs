//! Where the true elements of a padded tensor lie, and moving and masking them.

use itertools::Itertools;
use tf2hlo_program::Expr;
use tf2hlo_tensor::DType;

use super::Padder;
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Extent;

/// Room for `capacity` positions, of which the first `size` are true.
#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    pub size: Expr,
    pub capacity: i64,
}

/// An axis is plain if it has one factor. One that a reshape has merged from several keeps them all,
/// the outermost first, with their padding between its true positions. So merging and splitting it
/// again, as every dense layer on `[batch, length, width]` does, moves nothing.
#[derive(Clone, Debug)]
pub struct Axis {
    pub factors: Vec<Factor>,
    /// All its positions hold the same, padding included, so it can take any layout for free.
    pub is_uniform: bool,
}

/// A static tensor that stands for one with open sizes.
#[derive(Clone)]
pub struct Padded<'c> {
    pub value: Value<'c>,
    pub axes: Vec<Axis>,
}

impl Factor {
    pub fn fixed(size: i64) -> Self {
        Self { size: size.into(), capacity: size }
    }

    pub fn is_open(&self) -> bool {
        self.size.as_constant() != Some(self.capacity)
    }
}

impl Axis {
    /// Factors without padding are joined to their like, and those of size 1 left out.
    pub fn new(factors: impl IntoIterator<Item = Factor>) -> Self {
        let join = |a: Factor, b: Factor| match a.is_open() || b.is_open() {
            true => Err((a, b)),
            false => Ok(Factor::fixed(a.capacity.saturating_mul(b.capacity))),
        };
        let factors = factors.into_iter().filter(|factor| *factor != Factor::fixed(1)).coalesce(join);
        Self { factors: factors.pad_using(1, |_| Factor::fixed(1)).collect(), is_uniform: false }
    }

    pub fn capacity(&self) -> i64 {
        self.factors.iter().fold(1, |all, factor| all.saturating_mul(factor.capacity))
    }

    pub fn is_open(&self) -> bool {
        self.factors.iter().any(Factor::is_open)
    }

    /// Whether all its true positions come before all its padding.
    fn is_packed(&self) -> bool {
        !self.factors[1..].iter().any(Factor::is_open)
    }

    /// The same layout, for positions that hold different values.
    pub fn varying(&self) -> Self {
        Self { is_uniform: false, ..self.clone() }
    }

    /// Each factor with the distance between its positions.
    fn strided(&self) -> impl Iterator<Item = (&Factor, i64)> {
        let stride = |index: usize| self.factors[index + 1..].iter().map(|it| it.capacity.max(1)).product();
        self.factors.iter().enumerate().map(move |(index, factor)| (factor, stride(index)))
    }
}

/// Cuts an axis, or fills it up with zeros, to this many positions.
pub fn resize(x: Value<'_>, axis: usize, capacity: i64) -> Result<Value<'_>> {
    match capacity - x.dim(axis)? {
        ..=0 => x.slice_axis(axis, 0..capacity),
        more => x.pad_axis(x.scalar_like(0), axis, 0, more),
    }
}

impl<'c> Padder<'c> {
    pub fn plain(&self, size: &Expr) -> Axis {
        Axis::new([Factor { size: size.clone(), capacity: self.bounds(size)[1].max(0) }])
    }

    /// A size at run time, in the type that positions have.
    pub fn position(&self, size: &Expr) -> Result<Value<'c>> {
        if let Some(&known) = self.positions.borrow().get(size) {
            return Ok(known);
        }
        let (scalar, outer) = (self.scalar(size)?, self.b.cursor());
        self.b.set_cursor(self.values.start);
        let value = scalar.convert(DType::I32);
        self.b.set_cursor(outer);
        self.positions.borrow_mut().insert(size.clone(), value);
        Ok(value)
    }

    /// Each position's index along each factor of an axis.
    fn digits<'a>(&self, axis: &'a Axis) -> Result<Vec<(&'a Factor, Value<'c>)>> {
        let capacity = axis.capacity();
        if capacity > i32::MAX.into() {
            return Err(super::too_complex());
        }
        let positions = self.b.iota(DType::I32, &[capacity], 0)?;
        let digit = |(index, (factor, stride)): (usize, (&'a Factor, i64))| {
            let steps = if stride == 1 { positions } else { positions / stride };
            (factor, if index == 0 { steps } else { steps % factor.capacity.max(1) })
        };
        Ok(axis.strided().enumerate().map(digit).collect())
    }

    /// Gives one axis another layout of the same true size.
    pub fn arrange(&self, mut x: Padded<'c>, axis: usize, to: &Axis) -> Result<Padded<'c>> {
        let (from, capacity) = (x.axes[axis].clone(), to.capacity());
        x.axes[axis].factors = to.factors.clone();
        x.value = if from.factors == to.factors || from.is_uniform && from.capacity() >= capacity {
            resize(x.value, axis, capacity)?
        } else if from.is_uniform && from.capacity() > 0 {
            let dims = x.axes.iter().map(Axis::capacity).collect_vec();
            x.value.slice_axis(axis, 0..1)?.broadcast_to(&dims)?
        } else if from.is_packed() && to.is_packed() {
            resize(x.value, axis, capacity)?
        } else {
            // Count the true positions before each new one, and find the old one that has as many.
            let mut rank = self.b.full(DType::I32, &[capacity], 0)?;
            for (factor, digit) in self.digits(to)? {
                rank = rank * self.position(&factor.size)? + digit;
            }
            let mut source = rank.constant_like(0);
            for (factor, stride) in from.strided().collect_vec().into_iter().rev() {
                let size = self.position(&factor.size)?.max(1);
                (source, rank) = (source + rank % size * stride, rank / size);
            }
            x.value.take(source, axis)?
        };
        Ok(x)
    }

    pub fn arrange_plainly(&self, x: Padded<'c>, sizes: &[Expr]) -> Result<Padded<'c>> {
        sizes.iter().enumerate().try_fold(x, |x, (axis, size)| self.arrange(x, axis, &self.plain(size)))
    }

    /// Gives tensors of one shape one layout, but on the axis `except`. It returns that layout.
    pub fn align(&self, all: &mut [Padded<'c>], except: Option<usize>) -> Result<Vec<Axis>> {
        let rank = all.iter().map(|x| x.axes.len()).max().unwrap_or(0);
        let mut axes = Vec::new();
        for axis in 0..rank {
            // The condition of a select may be a scalar.
            let layouts = all.iter().filter_map(|x| x.axes.get(axis));
            let best = layouts.min_by_key(|layout| (layout.is_uniform, layout.is_open())).cloned();
            axes.extend(best);
            for x in all.iter_mut().filter(|x| !x.axes.is_empty() && Some(axis) != except) {
                *x = self.arrange(x.clone(), axis, &axes[axis])?;
            }
        }
        Ok(axes)
    }

    /// Where a tensor's padding lies. That of the axes `filled` is to be filled.
    fn extents(&self, x: &Padded<'c>, filled: &[usize]) -> Result<Vec<Extent<Value<'c>>>> {
        let mut extents = Vec::new();
        for (axis, layout) in x.axes.iter().enumerate().filter(|_| x.value.count() > 0) {
            for (factor, stride) in layout.strided().filter(|(factor, _)| factor.is_open()) {
                if layout.capacity() > i32::MAX.into() {
                    return Err(super::too_complex());
                }
                let (capacity, size) = (factor.capacity, self.position(&factor.size)?);
                extents.push(Extent { axis, stride, capacity, size, is_filled: filled.contains(&axis) });
            }
        }
        Ok(extents)
    }

    /// Puts a scalar into the padding of these axes.
    pub fn fill(&self, mut x: Padded<'c>, axes: &[usize], fill: Value<'c>) -> Result<Padded<'c>> {
        x.value = x.value.fill_padding(fill, &self.extents(&x, axes)?)?;
        axes.iter().for_each(|&axis| x.axes[axis].is_uniform = false);
        Ok(x)
    }

    /// The same as one op that a kernel can take over, which also tells it where all other padding lies.
    /// Only the operand of an op may be masked, and no axis of that op's result is uniform.
    pub fn mask(&self, x: Padded<'c>, axes: &[usize], fill: Value<'c>) -> Result<Padded<'c>> {
        let value = x.value.mask(fill, self.extents(&x, axes)?);
        Ok(Padded { value, axes: x.axes.iter().map(Axis::varying).collect() })
    }

    /// Flags in the tensor's shape that are false in the padding of these axes, if they have any.
    pub fn true_positions(&self, x: &Padded<'c>, axes: &[usize]) -> Result<Option<Value<'c>>> {
        x.value.true_positions(&self.extents(x, axes)?)
    }

    /// `count` positions of an axis from `start` on. Those past its end hold anything.
    pub fn window(&self, x: Value<'c>, axis: usize, start: &Expr, count: i64) -> Result<Value<'c>> {
        let last_start = self.bounds(start)[1].max(0);
        let x = resize(x, axis, x.dim(axis)?.max(last_start.saturating_add(count)))?;
        if start.as_constant().is_some() {
            return x.slice_axis(axis, last_start..last_start + count);
        }
        let mut dims = x.dims().to_vec();
        dims[axis] = count;
        x.dynamic_slice(&self.starts_on(axis, start, x.rank())?, &dims)
    }

    /// Start indices that are zero on all other axes.
    pub fn starts_on(&self, axis: usize, start: &Expr, rank: usize) -> Result<Vec<Value<'c>>> {
        let mut starts = vec![self.b.scalar(DType::I64, 0); rank];
        starts[axis] = self.scalar(start)?;
        Ok(starts)
    }
}
