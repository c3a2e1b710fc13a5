//! Programs whose inputs may have any sizes within ranges.
//!
//! Such a program is compiled for capacities. Each input is given with its elements at the start of
//! every axis and anything after them, and each output comes back in the same way.

use serde::{Deserialize, Serialize};
use tf2hlo_tensor::Tensors;

use crate::{Bounds, Expr};

/// A size that is not known until a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    /// In a program, the greatest value is the capacity.
    pub range: Bounds,
}

impl Symbol {
    /// The name of a batch that the user has not named.
    pub const ROWS: &str = "rows";
}

/// The room that a size is given: a power of two up to 256, and then two sizes for each doubling.
pub fn capacity_for(size: i64) -> i64 {
    let (size, power) = (size.max(1) as u64, (size as u64).next_power_of_two());
    (if power <= 256 { power } else { size.next_multiple_of(power / 4) }) as i64
}

/// What the compiler took for granted about the symbols.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub expr: Expr,
    pub relation: Relation,
    /// The node whose rule asked.
    pub node: String,
    /// The rule needed a symbol as a plain number, so that each value takes a program of its own.
    pub pins: bool,
}

/// How a guard's expression compares with zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Zero,
    NotZero,
    NotNegative,
}

impl Guard {
    pub fn holds(&self, symbols: &[i64]) -> bool {
        self.expr.evaluate(symbols).is_some_and(|value| match self.relation {
            Relation::Zero => value == 0,
            Relation::NotZero => value != 0,
            Relation::NotNegative => value >= 0,
        })
    }
}

/// A set of sizes for a signature's inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub symbols: Vec<Symbol>,
    /// The sizes of the inputs that have a symbol. Each is a number or a symbol.
    pub inputs: Vec<(String, Vec<Expr>)>,
    /// The same for the elements of small integer inputs that decide sizes by their values.
    pub values: Vec<(String, Vec<Expr>)>,
    pub guards: Vec<Guard>,
}

impl Region {
    /// The value of each symbol in a call, if the inputs' shapes have this form. Ranges and guards are
    /// not looked at, and a symbol that no input has takes its least value.
    pub fn bind(&self, inputs: &Tensors) -> Option<Vec<i64>> {
        let mut values = vec![None; self.symbols.len()];
        let mut bind = |sizes: &[Expr], numbers: &[i64]| {
            for (size, &given) in sizes.iter().zip(numbers) {
                let expected = match size.as_symbol() {
                    Some(index) => *values.get_mut(index)?.get_or_insert(given),
                    None => size.as_constant()?,
                };
                (expected == given).then_some(())?;
            }
            (sizes.len() == numbers.len()).then_some(())
        };
        for (name, sizes) in &self.inputs {
            bind(sizes, inputs.get(name)?.dims())?;
        }
        for (name, sizes) in &self.values {
            let elements =
                inputs.get(name)?.scalars().take(sizes.len() + 1).map(|it| it.to_i128().try_into().ok());
            bind(sizes, &elements.collect::<Option<Vec<_>>>()?)?;
        }
        Some(values.into_iter().zip(&self.symbols).map(|(value, it)| value.unwrap_or(it.range[0])).collect())
    }

    /// Whether these values of the symbols are within the ranges and pass the guards.
    pub fn contains(&self, values: &[i64]) -> bool {
        let is_in_range =
            |(symbol, value): (&Symbol, &i64)| (symbol.range[0]..=symbol.range[1]).contains(value);
        self.symbols.iter().zip(values).all(is_in_range)
            && self.guards.iter().all(|guard| guard.holds(values))
    }

    /// Whether all that is open is [`Symbol::ROWS`], on first axes, with any value from 1 to its greatest.
    pub fn is_only_rows(&self) -> bool {
        let mut others = self.inputs.iter().flat_map(|(_, sizes)| sizes.iter().skip(1));
        matches!(&self.symbols[..], [Symbol { name, range: [1, _] }] if name == Symbol::ROWS)
            && self.guards.is_empty()
            && others.all(|size| size.as_constant().is_some())
    }

    pub fn names(&self) -> Vec<&str> {
        self.symbols.iter().map(|symbol| symbol.name.as_str()).collect()
    }
}

/// The calls that a program with capacities takes, and the true sizes of what it gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSizes {
    pub region: Region,
    /// The outputs that have a size which is not a number.
    pub outputs: Vec<(String, Vec<Expr>)>,
}
