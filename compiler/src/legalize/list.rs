//! Tensor lists, TensorArrays and stacks, as a buffer and a length.
//!
//! Invariants: `length` is at most `capacity` unless a check has failed, and rows that were never
//! written or lie past the length are zero.

use std::iter::{once, repeat_n};

use tf2hlo_tensor::{DType, TensorType};

use super::{ElementShape, Op};
use crate::builder::{Builder, Scatter, Size, Value};
use crate::error::{Result, ensure, invalid, unsupported};

#[derive(Clone)]
pub struct List<'c> {
    /// TF-dialect MLIR leaves this to the first read or write.
    pub dtype: Option<DType>,
    /// The shape that the list was declared with, which may be partial. None if that is not known
    /// until run time.
    pub declared: Option<ElementShape<'c>>,
    /// The most elements that may be pushed.
    pub limit: Option<Size<'c>>,
    /// An `i32` scalar.
    pub length: Value<'c>,
    pub capacity: Size<'c>,
    /// `[capacity, element...]`, or none until the elements' shape is known.
    pub buffer: Option<Value<'c>>,
    /// The greatest length that was needed inside a loop, from which that loop picks a capacity.
    pub peak: Value<'c>,
    /// Whether a loop being lowered carries this list, and so will make room for `peak`.
    pub carried: bool,
    pub pushed: Pushed<'c>,
}

/// What is known of the elements. A loop's gradient pushes shapes, and needs them as constants.
#[derive(Clone, PartialEq)]
pub enum Pushed<'c> {
    Nothing,
    Only(TensorType, Vec<Size<'c>>),
    Anything,
}

impl Pushed<'_> {
    fn join(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Nothing, one) | (one, Self::Nothing) => one.clone(),
            _ if self == other => self.clone(),
            _ => Self::Anything,
        }
    }
}

impl<'c> List<'c> {
    /// A list of `length` elements that have not been written.
    pub fn new(
        b: &'c Builder<'c>,
        dtype: Option<DType>,
        declared: Option<ElementShape<'c>>,
        length: Size<'c>,
    ) -> Result<Self> {
        ensure!(length >= 0, "a list cannot have {length} elements");
        if dtype == Some(DType::String) {
            return Err(unsupported!("a device cannot hold a list of strings"));
        }
        let pushed = if length.is(0) { Pushed::Nothing } else { Pushed::Anything };
        let (capacity, length, peak) = (length, b.size_scalar(DType::I32, length), b.scalar(DType::I32, 0));
        Ok(Self {
            dtype,
            declared,
            limit: None,
            length,
            capacity,
            buffer: None,
            peak,
            carried: false,
            pushed,
        })
    }

    /// The list of a tensor's rows.
    pub fn of_rows(rows: Value<'c>, declared: Option<ElementShape<'c>>) -> Result<Self> {
        let mut list = Self::new(rows.builder(), None, declared, rows.size(0)?)?;
        list.storage_for(rows.dtype(), &rows.sizes()[1..])?;
        Ok(Self { buffer: Some(rows), ..list })
    }

    /// A list as long as this one, of zeros.
    pub fn zeros_like(&self) -> Self {
        Self {
            buffer: self.buffer.map(|buffer| buffer.constant_like(0)),
            pushed: Pushed::Anything,
            ..self.clone()
        }
    }

    pub fn expect_dtype(&mut self, dtype: DType) -> Result<()> {
        let held = *self.dtype.get_or_insert(dtype);
        ensure!(held == dtype, "the list holds {held}, not {dtype}");
        Ok(())
    }

    /// The buffer, once it is checked that the list can hold such elements.
    pub fn storage_for(&mut self, dtype: DType, dims: &[Size<'c>]) -> Result<Value<'c>> {
        let element = ElementShape::new(dims);
        self.expect_dtype(dtype)?;
        if let Some(declared) = &self.declared {
            ensure!(declared.admits(dims), "the list's elements have shape {declared}, not {element}");
        }
        match self.buffer {
            Some(buffer) if buffer.sizes()[1..] == *dims => Ok(buffer),
            Some(buffer) => {
                let held = ElementShape::new(&buffer.sizes()[1..]);
                Err(unsupported!("the list would hold elements of both shape {held} and {element}"))
            }
            None => Ok(*self.buffer.insert(self.length.builder().full(
                dtype,
                &[&[self.capacity], dims].concat(),
                0,
            )?)),
        }
    }

    /// The buffer, for reading. If nothing was written, `expected` may complete the declared shape.
    pub fn storage(&self, expected: &ElementShape<'c>) -> Result<Value<'c>> {
        let merged = self.declared.clone().unwrap_or_default().or(expected);
        let dims = self.buffer.map(|buffer| buffer.sizes().split_off(1)).or_else(|| merged.complete());
        let dims = &dims.ok_or_else(|| {
            unsupported!("it reads a list whose elements' shape, {merged}, no earlier write completes")
        })?;
        ensure!(
            expected.admits(dims),
            "the list's elements have shape {}, not {expected}",
            ElementShape::new(dims)
        );
        self.clone().storage_for(self.dtype.ok_or_else(|| invalid!("the list has no element type"))?, dims)
    }

    pub fn grow_to(&mut self, capacity: Size<'c>) -> Result<()> {
        let capacity = capacity.max(self.capacity);
        if !capacity.is(self.capacity) {
            let pad =
                |buffer: Value<'c>| buffer.pad_axis(buffer.scalar_like(0), 0, 0, capacity - self.capacity);
            (self.buffer, self.capacity) = (self.buffer.map(pad).transpose()?, capacity);
        }
        Ok(())
    }

    /// Makes the list at least `needed` long. `at_most` bounds that, if the caller can.
    pub fn extend_to(&mut self, op: &Op<'c>, needed: Value<'c>, at_most: Option<Size<'c>>) -> Result<()> {
        match (needed.known_sizes(), at_most) {
            (Some(needed), _) => self.grow_to(needed.into_iter().sum())?,
            _ if self.carried => {
                self.peak = self.peak.max(needed);
                let message =
                    format!("the list outgrew the {} elements that it was compiled for", self.capacity);
                op.check_limit(needed.le(self.capacity), message)?;
            }
            (None, Some(bound)) => self.grow_to(bound)?,
            (None, None) => self.grow_to(needed.require_length("the list's length")?)?,
        }
        (self.length, self.pushed) = (self.length.max(needed), Pushed::Anything);
        Ok(())
    }

    pub fn check_indices(&self, op: &Op<'c>, indices: Value<'c>) -> Result<()> {
        op.check(indices.ge(0) & indices.lt(self.length), "an index is outside the list")
    }

    /// The element at a scalar index, or the elements at a vector of them.
    pub fn get(&self, index: Value<'c>, expected: &ElementShape<'c>) -> Result<Value<'c>> {
        let buffer = self.storage(expected)?;
        let dims = &buffer.sizes()[1..];
        if index.rank() > 0 || self.capacity == 0 {
            return buffer.take(index, 0);
        }
        buffer.dynamic_slice(&starts(index, dims.len()), &[&[1.into()], dims].concat())?.squeeze(0)
    }

    /// Writes one element at a scalar index, or a tensor's rows at a vector of them.
    pub fn set(&mut self, index: Value<'c>, value: Value<'c>) -> Result<()> {
        self.write(index, value, |_, new| new)
    }

    /// Like [`Self::set`], but adds to what is there.
    pub fn add(&mut self, index: Value<'c>, value: Value<'c>) -> Result<()> {
        self.write(index, value, |old, new| old + new)
    }

    fn write(
        &mut self,
        index: Value<'c>,
        value: Value<'c>,
        combine: fn(Value<'c>, Value<'c>) -> Value<'c>,
    ) -> Result<()> {
        let sizes = value.sizes();
        let dims = sizes.strip_prefix(&index.sizes()[..]).filter(|_| index.rank() <= 1);
        let dims =
            dims.ok_or_else(|| invalid!("{value} does not have one row for each of the indices {index}"))?;
        let buffer = self.storage_for(value.dtype(), dims)?;
        self.pushed = Pushed::Anything;
        self.buffer = Some(match index.rank() {
            _ if self.capacity == 0 => buffer,
            0 => {
                let element = combine(self.get(index, &ElementShape::UNKNOWN)?, value);
                buffer.dynamic_update_slice(element.expand_dims(0)?, &starts(index, dims.len()))?
            }
            _ => {
                let how = Scatter {
                    update_window_dims: (1..value.rank()).collect(),
                    inserted_window_dims: vec![0],
                    scatter_dims_to_operand_dims: vec![0],
                };
                buffer.scatter(index.expand_dims(1)?, value, &how, |old, new| Ok(combine(old, new)))?
            }
        });
        Ok(())
    }

    pub fn push(&mut self, op: &Op<'c>, value: Value<'c>) -> Result<()> {
        let index = self.length;
        if let Some(limit) = self.limit {
            op.check(index.lt(limit), format!("the list is full at {limit} elements"))?;
        }
        let known = Some(value)
            .filter(|value| value.dtype().is_integer() && value.rank() <= 1)
            .and_then(Value::known_sizes)
            .map(|elements| Pushed::Only(value.ty().clone(), elements));
        let pushed = self.pushed.join(&known.unwrap_or(Pushed::Anything));
        self.extend_to(op, index + 1, Some(self.capacity + 1))?;
        self.set(index, value)?;
        self.pushed = pushed;
        Ok(())
    }

    pub fn pop(&mut self, op: &Op<'c>, expected: &ElementShape<'c>) -> Result<Value<'c>> {
        op.check(self.length.gt(0), "the list is empty")?;
        self.length = self.length - 1;
        let (last, pushed) = (self.get(self.length, expected)?, self.pushed.clone());
        self.set(self.length, last.constant_like(0))?;
        self.pushed = pushed;
        if let Pushed::Only(ty, elements) = &self.pushed {
            op.b.sizes_tensor(ty.dtype, &ty.dims, elements)
        } else {
            Ok(last)
        }
    }

    /// The length, which must be known at compile time.
    pub fn fixed_length(&self) -> Result<Size<'c>> {
        Ok(self.length.require_length("the list's length")?.clamp(0, self.capacity))
    }

    /// The elements up to the length, as one tensor.
    pub fn stack(&self, expected: &ElementShape<'c>) -> Result<Value<'c>> {
        self.storage(expected)?.slice_axis(0, Size::from(0)..self.fixed_length()?)
    }

    /// Gives this list the room and the elements' shape of another that can take its place.
    pub(super) fn widen(&mut self, other: &Self) -> Result<()> {
        if self.declared != other.declared {
            self.declared = None;
        }
        self.pushed = self.pushed.join(&other.pushed);
        self.limit = self.limit.zip(other.limit).map(|(a, b)| a.max(b));
        self.grow_to(other.capacity)?;
        other.buffer.map_or(Ok(()), |buffer| self.storage_for(buffer.dtype(), &buffer.sizes()[1..]).map(drop))
    }
}

fn starts<'c>(index: Value<'c>, rank: usize) -> Vec<Value<'c>> {
    once(index).chain(repeat_n(index.scalar_like(0), rank)).collect()
}
