//! Sizes as expressions over symbols.
//!
//! An expression is a polynomial in canonical form, so that two ways to compute one size usually give
//! equal expressions. Arithmetic gives `None` where a number overflows or an expression grows too large.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The most atoms in one expression, and the deepest that they nest.
const MAX_ATOMS: usize = 400;
const MAX_DEPTH: usize = 12;
/// Bounds that interval arithmetic leaves loose are found by trying every value, up to this many.
const MAX_TRIED: i128 = 1 << 16;

/// The least and the greatest value, both included.
pub type Bounds = [i64; 2];

/// A sum of terms, each a product of atoms with a coefficient that is not zero. Atoms are sorted, and
/// terms are sorted by their number of atoms and then by those atoms.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Expr(Vec<Term>);

pub type Term = (Vec<Atom>, i64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Atom {
    /// A position in the program's list of symbols.
    Symbol(usize),
    /// The quotient, rounded down. The divisor is positive.
    Floor(Expr, Expr),
    Min(Expr, Expr),
    Max(Expr, Expr),
}

impl From<i64> for Expr {
    fn from(number: i64) -> Self {
        Self(Vec::from_iter((number != 0).then_some((Vec::new(), number))))
    }
}

impl Atom {
    fn operands(&self) -> impl Iterator<Item = &Expr> {
        let pair = match self {
            Self::Symbol(_) => None,
            Self::Floor(a, b) | Self::Min(a, b) | Self::Max(a, b) => Some([a, b]),
        };
        pair.into_iter().flatten()
    }
}

/// Arithmetic.
impl Expr {
    pub fn symbol(index: usize) -> Self {
        Self(vec![(vec![Atom::Symbol(index)], 1)])
    }

    fn of_atom(atom: Atom) -> Option<Self> {
        Self::of_terms([(vec![atom], 1)])
    }

    fn of_terms(terms: impl IntoIterator<Item = Term>) -> Option<Self> {
        let mut sums = BTreeMap::new();
        for (mut atoms, coefficient) in terms {
            atoms.sort();
            let sum: &mut i64 = sums.entry((atoms.len(), atoms)).or_default();
            *sum = sum.checked_add(coefficient)?;
        }
        let terms = sums.into_iter().filter(|(_, sum)| *sum != 0).map(|((_, atoms), sum)| (atoms, sum));
        Some(Self(terms.collect())).filter(|it| it.atom_count() <= MAX_ATOMS && it.depth() <= MAX_DEPTH)
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        Self::of_terms(self.0.iter().chain(&other.0).cloned())
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(&other.times(&(-1).into())?)
    }

    pub fn times(&self, other: &Self) -> Option<Self> {
        let product = |((a, m), (b, n)): (&Term, &Term)| Some(([&a[..], b].concat(), m.checked_mul(*n)?));
        Self::of_terms(self.0.iter().cartesian_product(&other.0).map(product).collect::<Option<Vec<_>>>()?)
    }

    /// The quotient by a positive divisor, rounded down.
    pub fn floor_div(&self, divisor: &Self) -> Option<Self> {
        if let Some(exact) = self.exact_div(divisor) {
            return Some(exact);
        }
        let Some(divisor) = divisor.as_constant() else {
            return Self::of_atom(Atom::Floor(self.clone(), divisor.clone()));
        };
        // (d * whole + rest) / d = whole + rest / d
        let (mut whole, mut rest) = (Vec::new(), Vec::new());
        for (atoms, coefficient) in self.0.iter().cloned() {
            let quotient = coefficient.checked_div_euclid(divisor)?;
            let quotient = if atoms.is_empty() || coefficient % divisor == 0 { quotient } else { 0 };
            rest.push((atoms.clone(), coefficient.checked_sub(quotient.checked_mul(divisor)?)?));
            whole.push((atoms, quotient));
        }
        let rest = Self::of_terms(rest)?;
        let (offset, variable) = rest.split_constant();
        let common = variable.iter().fold(divisor, |common, (_, coefficient)| gcd(common, *coefficient));
        let inner_floor = match variable {
            [(atoms, 1)] => atoms.iter().exactly_one().ok(),
            _ => None,
        };
        let fraction = match inner_floor {
            _ if variable.is_empty() => Self::default(),
            // (x / a + k) / d = (x + k * a) / (a * d)
            Some(Atom::Floor(x, a)) => {
                x.plus(&a.times(&offset.into())?)?.floor_div(&a.times(&divisor.into())?)?
            }
            _ if common > 1 => {
                let reduced = rest.0.iter().map(|(atoms, coefficient)| (atoms.clone(), coefficient / common));
                Self::of_terms(reduced)?.floor_div(&(divisor / common).into())?
            }
            _ => Self::of_atom(Atom::Floor(rest, divisor.into()))?,
        };
        Self::of_terms(whole)?.plus(&fraction)
    }

    /// The polynomial that gives this one when it is multiplied by `divisor`, by long division.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let ((leading, factor), mut rest, mut quotient) = (divisor.0.last()?, self.clone(), Self::default());
        for _ in 0..MAX_ATOMS {
            let Some((mut atoms, coefficient)) = rest.0.last().cloned() else { return Some(quotient) };
            for atom in leading {
                atoms.remove(atoms.iter().position(|own| own == atom)?);
            }
            (coefficient.checked_rem(*factor)? == 0).then_some(())?;
            let term = Self(vec![(atoms, coefficient / factor)]);
            (rest, quotient) = (rest.minus(&term.times(divisor)?)?, quotient.plus(&term)?);
        }
        None
    }

    /// The same expression with another in place of a symbol.
    pub fn substitute(&self, symbol: usize, by: &Self) -> Option<Self> {
        let of_atom = |atom: &Atom| {
            let Some([a, b]) = atom.operands().collect_array() else {
                return if *atom == Atom::Symbol(symbol) {
                    Some(by.clone())
                } else {
                    Self::of_atom(atom.clone())
                };
            };
            let (a, b) = (a.substitute(symbol, by)?, b.substitute(symbol, by)?);
            match (atom, a.minus(&b).and_then(|difference| difference.as_constant())) {
                (Atom::Floor(..), _) => a.floor_div(&b),
                (_, Some(difference)) => {
                    Some(if (difference < 0) == matches!(atom, Atom::Min(..)) { a } else { b })
                }
                (Atom::Min(..), None) => a.minimum(&b),
                _ => a.maximum(&b),
            }
        };
        self.0.iter().try_fold(Self::default(), |sum, (atoms, coefficient)| {
            sum.plus(
                &atoms
                    .iter()
                    .try_fold(Self::from(*coefficient), |product, atom| product.times(&of_atom(atom)?))?,
            )
        })
    }

    pub fn minimum(&self, other: &Self) -> Option<Self> {
        Self::of_atom(Atom::Min(self.min(other).clone(), self.max(other).clone()))
    }

    pub fn maximum(&self, other: &Self) -> Option<Self> {
        Self::of_atom(Atom::Max(self.min(other).clone(), self.max(other).clone()))
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

/// Structure and values.
impl Expr {
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.0.iter().flat_map(|(atoms, _)| atoms)
    }

    fn atom_count(&self) -> usize {
        self.atoms().map(|atom| 1 + atom.operands().map(Self::atom_count).sum::<usize>()).sum()
    }

    fn depth(&self) -> usize {
        self.atoms().flat_map(Atom::operands).map(|inner| 1 + inner.depth()).max().unwrap_or(0)
    }

    fn split_constant(&self) -> (i64, &[Term]) {
        match self.0.split_first() {
            Some(((atoms, number), rest)) if atoms.is_empty() => (*number, rest),
            _ => (0, &self.0),
        }
    }

    pub fn as_constant(&self) -> Option<i64> {
        let (number, variable) = self.split_constant();
        variable.is_empty().then_some(number)
    }

    pub fn as_symbol(&self) -> Option<usize> {
        let [(atoms, 1)] = &self.0[..] else { return None };
        if let [Atom::Symbol(index)] = atoms[..] { Some(index) } else { None }
    }

    pub fn symbols(&self) -> BTreeSet<usize> {
        let own =
            self.atoms().filter_map(|atom| if let Atom::Symbol(index) = atom { Some(*index) } else { None });
        own.chain(self.atoms().flat_map(Atom::operands).flat_map(Self::symbols)).collect()
    }

    /// Its value for these values of the symbols.
    pub fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        let value = |atom: &Atom| match atom {
            Atom::Symbol(index) => symbols.get(*index).copied(),
            Atom::Floor(a, b) => a.evaluate(symbols)?.checked_div_euclid(b.evaluate(symbols)?),
            Atom::Min(a, b) => Some(a.evaluate(symbols)?.min(b.evaluate(symbols)?)),
            Atom::Max(a, b) => Some(a.evaluate(symbols)?.max(b.evaluate(symbols)?)),
        };
        self.0.iter().try_fold(0_i64, |sum, (atoms, coefficient)| {
            sum.checked_add(
                atoms.iter().try_fold(*coefficient, |product, atom| product.checked_mul(value(atom)?))?,
            )
        })
    }

    /// Bounds on its values while each symbol is within its own. They may be wider than need be, and
    /// the extremes of `i64` stand for all beyond them.
    pub fn bounds(&self, symbols: &[Bounds]) -> Bounds {
        let loose = self.interval(symbols).map(|bound| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        let used = self.symbols();
        let range = |&index: &usize| symbols[index][0]..=symbols[index][1];
        let count = |index| i128::from(*range(index).end()) - i128::from(*range(index).start()) + 1;
        if self.only_grows() || used.iter().map(count).fold(1, i128::saturating_mul) > MAX_TRIED {
            return loose;
        }
        let mut values = vec![0; symbols.len()];
        let mut value_at = |point: Vec<i64>| {
            used.iter().zip(point).for_each(|(&index, value)| values[index] = value);
            self.evaluate(&values)
        };
        let mut points = used.iter().map(range).multi_cartesian_product();
        let widen = |[least, most]: Bounds, value: i64| [least.min(value), most.max(value)];
        points
            .try_fold([i64::MAX, i64::MIN], |found, point| Some(widen(found, value_at(point)?)))
            .unwrap_or(loose)
    }

    /// Whether no term falls as a symbol grows, so that interval arithmetic is tight.
    fn only_grows(&self) -> bool {
        self.split_constant().1.iter().all(|(_, coefficient)| *coefficient > 0)
            && self.atoms().all(|atom| match atom {
                Atom::Floor(a, b) => a.only_grows() && b.as_constant().is_some(),
                _ => atom.operands().all(Self::only_grows),
            })
    }

    fn interval(&self, symbols: &[Bounds]) -> [i128; 2] {
        let [least, most] = self.interval_by_terms(symbols);
        let other = if self.only_grows() { None } else { self.interval_by_remainder(symbols) };
        other.map_or([least, most], |other| [least.max(other[0]), most.min(other[1])])
    }

    /// Uses `d * (a // d) = a - a % d`, so that a quotient cancels against its dividend.
    fn interval_by_remainder(&self, symbols: &[Bounds]) -> Option<[i128; 2]> {
        let (index, a, d) =
            self.0.iter().enumerate().rev().find_map(|(index, (atoms, _))| match &atoms[..] {
                [Atom::Floor(a, d)] => Some((index, a, d.as_constant()?)),
                _ => None,
            })?;
        let mut rest = self.clone();
        let coefficient = rest.0.remove(index).1;
        let [least, most] = rest.times(&d.into())?.plus(&a.times(&coefficient.into())?)?.interval(symbols);
        let (slack, d) = (-i128::from(coefficient.checked_mul(d - 1)?), i128::from(d));
        (least.abs().max(most.abs()) < 1 << 100)
            .then(|| [(least + slack.min(0) + d - 1).div_euclid(d), (most + slack.max(0)).div_euclid(d)])
    }

    fn interval_by_terms(&self, symbols: &[Bounds]) -> [i128; 2] {
        // Far past `i64`, and small enough that no sum of terms overflows.
        const HUGE: i128 = 1 << 110;
        let corners = |a: [i128; 2], b: [i128; 2], combine: fn(i128, i128) -> i128| {
            let all = [(a[0], b[0]), (a[0], b[1]), (a[1], b[0]), (a[1], b[1])];
            let mut all = all.map(|(a, b)| combine(a, b).clamp(-HUGE, HUGE));
            all.sort();
            [all[0], all[3]]
        };
        let of_atom = |atom: &Atom| match atom {
            Atom::Symbol(index) => symbols[*index].map(i128::from),
            Atom::Floor(a, b) => {
                corners(a.interval(symbols), b.interval(symbols).map(|b| b.max(1)), i128::div_euclid)
            }
            Atom::Min(a, b) => corners(a.interval(symbols), b.interval(symbols), i128::min),
            Atom::Max(a, b) => corners(a.interval(symbols), b.interval(symbols), i128::max),
        };
        self.0.iter().fold([0; 2], |sum, (atoms, coefficient)| {
            let start = [i128::from(*coefficient); 2];
            let term =
                atoms.iter().fold(start, |term, atom| corners(term, of_atom(atom), i128::saturating_mul));
            [sum[0] + term[0], sum[1] + term[1]]
        })
    }

    /// As in `2*((height + 1)//2) - 1`.
    pub fn show(&self, names: &[impl AsRef<str>]) -> String {
        let operand = |it: &Self| match it.as_constant().is_some() || it.as_symbol().is_some() {
            true => it.show(names),
            false => format!("({})", it.show(names)),
        };
        let mut text = String::new();
        for (atoms, coefficient) in self.0.iter().rev().sorted_by_key(|(_, coefficient)| *coefficient < 0) {
            let number =
                (atoms.is_empty() || coefficient.unsigned_abs() != 1).then(|| coefficient.unsigned_abs());
            let is_alone = number.is_none() && atoms.len() == 1;
            let factors = atoms.iter().map(|atom| match atom {
                Atom::Symbol(index) => names.get(*index).map_or("?", AsRef::as_ref).to_owned(),
                Atom::Floor(a, b) if is_alone && !text.is_empty() | (*coefficient > 0) => {
                    format!("{}//{}", operand(a), operand(b))
                }
                Atom::Floor(a, b) => format!("({}//{})", operand(a), operand(b)),
                Atom::Min(a, b) => format!("min({}, {})", a.show(names), b.show(names)),
                Atom::Max(a, b) => format!("max({}, {})", a.show(names), b.show(names)),
            });
            let product = number.map(|number| number.to_string()).into_iter().chain(factors).join("*");
            let sign =
                [["", "-"], [" + ", " - "]][usize::from(!text.is_empty())][usize::from(*coefficient < 0)];
            text = format!("{text}{sign}{product}");
        }
        if text.is_empty() { "0".to_owned() } else { text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANGES: [Bounds; 2] = [[0, 9], [1, 6]];

    /// An expression, and its values for each pair of symbols by plain arithmetic.
    fn draw(rng: &mut fastrand::Rng, depth: u32) -> Option<(Expr, Vec<i64>)> {
        let points = || RANGES.map(|[least, most]| least..=most).into_iter().multi_cartesian_product();
        if depth == 0 {
            let (index, number) = (rng.usize(..3), rng.i64(-4..7));
            let expr = if index < 2 { Expr::symbol(index) } else { number.into() };
            return Some((expr, points().map(|point| *point.get(index).unwrap_or(&number)).collect()));
        }
        let other_depth = rng.u32(..depth);
        let ((a, left), (b, right)) = (draw(rng, depth - 1)?, draw(rng, other_depth)?);
        let (expr, plain): (_, fn(i64, i64) -> i64) = match rng.u8(..8) {
            0..3 if right.iter().all(|&value| value > 0) => (a.floor_div(&b), i64::div_euclid),
            0 | 3 => (a.plus(&b), |a, b| a + b),
            1 | 4 => (a.minus(&b), |a, b| a - b),
            2 | 5 => (a.times(&b), |a, b| a * b),
            6 => (a.minimum(&b), i64::min),
            _ => (a.maximum(&b), i64::max),
        };
        Some((expr?, left.into_iter().zip(right).map(|(a, b)| plain(a, b)).collect()))
    }

    #[test]
    fn canonical_forms_and_bounds_keep_the_values() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (expr, values) in (0..3000).filter_map(|_| draw(&mut rng, 4)) {
            let points = RANGES.map(|[least, most]| least..=most).into_iter().multi_cartesian_product();
            assert_eq!(points.map(|point| expr.evaluate(&point).unwrap()).collect_vec(), values, "{expr:?}");
            let at_three = expr.substitute(0, &3.into()).unwrap();
            assert_eq!(
                (1..=6).map(|second| at_three.evaluate(&[0, second]).unwrap()).collect_vec(),
                values[18..24]
            );
            let (tight, loose) = (expr.bounds(&RANGES), expr.interval(&RANGES));
            let is_inside = |&value: &i64| {
                (tight[0]..=tight[1]).contains(&value) && (loose[0]..=loose[1]).contains(&value.into())
            };
            assert!(values.iter().all(is_inside), "{expr:?}");
        }
    }

    #[test]
    fn sizes_that_models_compute_stay_simple() {
        let (names, [batch, length]) = (["batch", "length"], [0, 1].map(Expr::symbol));
        let halved = |x: &Expr| x.plus(&1.into()).unwrap().floor_div(&2.into()).unwrap();
        assert_eq!(halved(&halved(&length)).show(&names), "(length + 3)//4");
        let shorter = length.minus(&1.into()).unwrap();
        let count = batch.times(&shorter).unwrap().times(&384.into()).unwrap();
        assert_eq!(count.floor_div(&shorter.times(&12.into()).unwrap()).unwrap().show(&names), "32*batch");
        let odd = halved(&length).times(&2.into()).unwrap().minus(&length).unwrap();
        assert_eq!(
            (odd.show(&names), odd.bounds(&[[1, 8], [1, 512]])),
            ("2*((length + 1)//2) - length".into(), [0, 1])
        );
        assert_eq!(odd.bounds(&[[1, 8], [1, 1 << 40]]), [0, 1]);
        assert_eq!(length.times(&i64::MAX.into()).unwrap().times(&2.into()), None);
    }
}
