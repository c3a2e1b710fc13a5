//! The size of an axis: a number, or an expression over symbols.
//!
//! A [`Size`] is used like a number. Arithmetic makes expressions. A comparison that the symbols'
//! ranges do not decide gives the answer for the sample sizes, and records a guard, so the program is
//! used only where that answer holds. To look at a size without a guard, use [`Size::constant`] or
//! [`Size::is`].

use std::cmp::Ordering;
use std::rc::Rc;
use std::{fmt, iter, ops};

use itertools::Itertools;
use tf2hlo_program::{Bounds, Expr, Relation};
use tf2hlo_tensor::{DType, Shape, TensorType};

use super::Builder;
use crate::error::{Result, ensure, invalid};

#[derive(Clone, Copy)]
pub struct Size<'c> {
    /// Its value for the sample sizes, which the IR's own types have.
    pub(super) sample: i64,
    /// Its number in the builder's table of expressions.
    pub(super) open: Option<(&'c Builder<'c>, usize)>,
}

impl From<i64> for Size<'_> {
    fn from(number: i64) -> Self {
        Self { sample: number, open: None }
    }
}

impl<'c> Size<'c> {
    pub(super) fn expr(self) -> Rc<Expr> {
        self.open.map_or_else(|| Rc::new(self.sample.into()), |(b, index)| b.symbols.expr(index))
    }

    /// The number, if the size is the same for all values of the symbols. It records no guard.
    pub fn constant(self) -> Option<i64> {
        self.open.map_or(Some(self.sample), |_| self.expr().as_constant())
    }

    /// Whether the two are plainly the same for all values of the symbols. It records no guard.
    pub fn is(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self.sample == other.sample && (self.open.or(other.open).is_none() || self.expr() == other.expr())
    }

    /// The number, for which the program is then specialized: each symbol in the size is pinned.
    pub fn pin(self) -> i64 {
        self.open.inspect(|(b, _)| b.pin_symbols(&self.expr()));
        self.sample
    }

    /// The number, with a guard on this size alone. It suits a size with few values, such as a parity.
    pub fn decide(self) -> i64 {
        self.sign_is(self.sample.into(), Relation::Zero);
        self.sample
    }

    /// The least and the greatest value that it can have.
    pub fn bounds(self) -> Bounds {
        self.open.map_or([self.sample; 2], |(b, _)| b.symbols.bounds(&self.expr()))
    }

    /// Where the expression would overflow or grow too large, the operands become numbers.
    fn combine(
        self,
        other: Self,
        plain: fn(i64, i64) -> i64,
        open: fn(&Expr, &Expr) -> Option<Expr>,
    ) -> Self {
        let size = self.open.or(other.open).and_then(|(b, _)| b.size_of(open(&self.expr(), &other.expr())?));
        size.unwrap_or_else(|| plain(self.pin(), other.pin()).into())
    }

    /// Whether `self >= other` for all values of the symbols, or for none, if the ranges decide that.
    pub fn surely_at_least(self, other: impl Into<Self>) -> Option<bool> {
        let other = other.into();
        let ([least, most], [other_least, other_most]) = (self.bounds(), other.bounds());
        if least >= other_most || most < other_least {
            return Some(most >= other_least);
        }
        let (b, _) = self.open.or(other.open)?;
        let [least, most] = b.symbols.bounds(&self.expr().minus(&other.expr())?);
        (least >= 0 || most < 0).then_some(least >= 0)
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (self.surely_at_least(other), other.surely_at_least(self)) {
            (Some(true), _) => other,
            (_, Some(true)) => self,
            _ => self.combine(other, i64::min, Expr::minimum),
        }
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (self.surely_at_least(other), other.surely_at_least(self)) {
            (Some(true), _) => self,
            (_, Some(true)) => other,
            _ => self.combine(other, i64::max, Expr::maximum),
        }
    }

    pub fn clamp(self, least: impl Into<Self>, most: impl Into<Self>) -> Self {
        self.max(least).min(most)
    }

    /// The quotient by a positive size, rounded up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match self.constant().zip(divisor.constant()) {
            Some((a, b)) => floor_div(a.saturating_neg(), b).saturating_neg().into(),
            None => (self + divisor - 1) / divisor,
        }
    }

    /// The size that NumPy's broadcasting makes of the two, if they fit.
    pub fn broadcast(self, other: Self) -> Option<Self> {
        match (self, other) {
            (unit, size) | (size, unit) if unit.is(1) => Some(size),
            (unit, size) | (size, unit) if unit.sample == 1 && size.sample != 1 => {
                (unit == 1).then_some(size)
            }
            _ if self == other => Some(if other.constant().is_some() { other } else { self }),
            // The guards say that neither is 1 either.
            _ => {
                [(self, other), (other, self)].into_iter().find(|(unit, _)| *unit == 1).map(|(_, size)| size)
            }
        }
    }

    /// Records that `self - other` has this relation to zero, as it has for the sample.
    fn sign_is(self, other: Self, relation: Relation) {
        let Some((b, _)) = self.open.or(other.open) else { return };
        match self.expr().minus(&other.expr()) {
            Some(difference) => b.guard(difference, relation),
            None => drop((self.pin(), other.pin())),
        }
    }

    fn at_least(self, other: Self) -> bool {
        let holds = self.sample >= other.sample;
        if self.surely_at_least(other).is_none() {
            let (greater, lesser) = if holds { (self, other) } else { (other - 1, self) };
            greater.sign_is(lesser, Relation::NotNegative);
        }
        holds
    }
}

/// A divisor of zero gives zero. Whoever can meet one checks for it.
fn floor_div(a: i64, b: i64) -> i64 {
    a.checked_div(b).map_or(0, |quotient| quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

impl<'c, T: Into<Size<'c>> + Copy> PartialEq<T> for Size<'c> {
    fn eq(&self, other: &T) -> bool {
        let other: Size = (*other).into();
        let is_equal = self.sample == other.sample;
        self.sign_is(other, if is_equal { Relation::Zero } else { Relation::NotZero });
        is_equal
    }
}

/// Each operator records only what it asks, so `a <= b` leaves open whether the two are equal.
impl<'c, T: Into<Size<'c>> + Copy> PartialOrd<T> for Size<'c> {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(match (self.ge(other), self.le(other)) {
            (true, true) => Ordering::Equal,
            (true, false) => Ordering::Greater,
            (false, _) => Ordering::Less,
        })
    }

    fn ge(&self, other: &T) -> bool {
        self.at_least((*other).into())
    }

    fn le(&self, other: &T) -> bool {
        (*other).into().at_least(*self)
    }

    fn lt(&self, other: &T) -> bool {
        !self.ge(other)
    }

    fn gt(&self, other: &T) -> bool {
        !self.le(other)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $result:expr,)*) => {$(
        impl<'c, T: Into<Size<'c>>> ops::$trait<T> for Size<'c> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                let ($a, $b): (Self, Self) = (self, other.into());
                $result
            }
        }

        impl<'c> ops::$trait<Size<'c>> for i64 {
            type Output = Size<'c>;
            fn $method(self, other: Size<'c>) -> Size<'c> {
                ops::$trait::$method(Size::from(self), other)
            }
        }
    )*};
}

// Numbers saturate, and `/` and `%` round down.
operators! {
    Add add |a, b| a.combine(b, i64::saturating_add, Expr::plus),
    Sub sub |a, b| a.combine(b, i64::saturating_sub, Expr::minus),
    Mul mul |a, b| a.combine(b, i64::saturating_mul, Expr::times),
    Div div |a, b| a.combine(b, floor_div, if b > 0 { Expr::floor_div } else { |_, _| None }),
    Rem rem |a, b| a - a / b * b,
}

impl ops::Neg for Size<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        0 - self
    }
}

impl iter::Sum for Size<'_> {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(0.into(), |sum, size| sum + size)
    }
}

impl iter::Product for Size<'_> {
    fn product<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(1.into(), |product, size| product * size)
    }
}

impl tf2hlo_host::sizes::Length for Size<'_> {
    fn number(self) -> Option<i64> {
        self.constant()
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn minus(self, other: Self) -> Self {
        self - other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }

    fn at_least(self, least: Self) -> Self {
        self.max(least)
    }

    fn at_most(self, most: Self) -> Self {
        self.min(most)
    }
}

impl fmt::Display for Size<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.open {
            Some((b, _)) => f.write_str(&b.symbols.show(&self.expr())),
            None => self.sample.fmt(f),
        }
    }
}

impl fmt::Debug for Size<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A list of numbers or of sizes, so that one method of the builder takes either.
pub trait Sizes<'c> {
    fn to_sizes(&self) -> Vec<Size<'c>>;
}

impl<'c, T: Into<Size<'c>> + Copy> Sizes<'c> for [T] {
    fn to_sizes(&self) -> Vec<Size<'c>> {
        self.iter().map(|&size| size.into()).collect()
    }
}

impl<'c, T: Into<Size<'c>> + Copy> Sizes<'c> for Vec<T> {
    fn to_sizes(&self) -> Vec<Size<'c>> {
        self[..].to_sizes()
    }
}

impl<'c, T: Sizes<'c> + ?Sized> Sizes<'c> for &T {
    fn to_sizes(&self) -> Vec<Size<'c>> {
        (**self).to_sizes()
    }
}

impl<'c, const N: usize> Sizes<'c> for [i64; N] {
    fn to_sizes(&self) -> Vec<Size<'c>> {
        self[..].to_sizes()
    }
}

// There is none for an empty array, so that `&[]` needs no type.
macro_rules! arrays_of_sizes {
    ($($length:literal)*) => {$(
        impl<'c> Sizes<'c> for [Size<'c>; $length] {
            fn to_sizes(&self) -> Vec<Size<'c>> {
                self.to_vec()
            }
        }
    )*};
}

arrays_of_sizes!(1 2 3 4 5 6 7 8);

/// Whether two lists are plainly the same for all values of the symbols. It records no guard.
pub fn same_sizes<'c>(a: &[Size<'c>], b: &[Size<'c>]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.is(*b))
}

/// Whether a shape, in which some sizes may be unknown, allows these.
pub fn admits(shape: &Shape, sizes: &[Size]) -> bool {
    let fits = |(&dim, &size): (&i64, &Size)| dim < 0 || size == dim;
    shape.dims().is_none_or(|dims| dims.len() == sizes.len() && dims.iter().zip(sizes).all(fits))
}

/// The shape that NumPy's broadcasting makes of two.
pub fn broadcast_sizes<'c>(a: &[Size<'c>], b: &[Size<'c>]) -> Result<Vec<Size<'c>>> {
    let pairs = a.iter().rev().copied().zip_longest(b.iter().rev().copied());
    let sizes: Option<Vec<_>> =
        pairs.map(|pair| pair.or(1.into(), 1.into())).map(|(a, b)| a.broadcast(b)).collect();
    Ok(sizes.ok_or_else(|| invalid!("shapes {a:?} and {b:?} do not broadcast"))?.into_iter().rev().collect())
}

pub(super) fn samples(sizes: &[Size]) -> Vec<i64> {
    sizes.iter().map(|size| size.sample).collect()
}

/// An element type with sizes. Comparing two records guards.
#[derive(Clone, PartialEq)]
pub struct SizedType<'c> {
    pub dtype: DType,
    pub sizes: Vec<Size<'c>>,
}

impl<'c> SizedType<'c> {
    pub fn new(dtype: DType, sizes: impl Sizes<'c>) -> Self {
        Self { dtype, sizes: sizes.to_sizes() }
    }

    /// Refuses negative and absurd sizes.
    pub fn check(&self) -> Result<()> {
        ensure!(self.sizes.iter().all(|&size| size >= 0), "shape {:?} has a negative size", self.sizes);
        Ok(self.sample().count().map(drop)?)
    }

    pub(super) fn sample(&self) -> TensorType {
        TensorType::new(self.dtype, samples(&self.sizes))
    }
}

impl From<&TensorType> for SizedType<'_> {
    fn from(ty: &TensorType) -> Self {
        Self::new(ty.dtype, &ty.dims)
    }
}

impl fmt::Display for SizedType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, self.sizes.iter().format(","))
    }
}
