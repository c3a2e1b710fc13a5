//! Finding values of the symbols for which some guards hold.

use itertools::Itertools;
use tf2hlo_compiler::Error;
use tf2hlo_program::{Bounds, Expr, Guard, Relation};

/// The most values that one search tries.
const MAX_STEPS: u64 = 50_000_000;

/// The guard that holds where this one does not.
pub fn opposite(guard: &Guard) -> Option<Guard> {
    let (expr, relation) = match guard.relation {
        Relation::Zero => (guard.expr.clone(), Relation::NotZero),
        Relation::NotZero => (guard.expr.clone(), Relation::Zero),
        Relation::NotNegative => (Expr::from(-1).minus(&guard.expr)?, Relation::NotNegative),
    };
    Some(Guard { expr, relation, ..guard.clone() })
}

/// The greatest such values within the ranges, if there are any.
pub fn find(ranges: &[Bounds], guards: &[Guard]) -> Result<Option<Vec<i64>>, Error> {
    let used = guards.iter().map(|guard| guard.expr.symbols()).collect_vec();
    // Symbols that no guard joins are searched apart.
    let mut groups = (0..ranges.len()).collect_vec();
    for symbols in &used {
        let joined = symbols.iter().map(|&symbol| groups[symbol]).collect_vec();
        groups.iter_mut().filter(|group| joined.contains(group)).for_each(|group| *group = joined[0]);
    }
    let mut search = Search {
        ranges,
        decided_by: (0..ranges.len())
            .map(|symbol| {
                guards.iter().zip(&used).filter(|(_, it)| it.last() == Some(&symbol)).map(|it| it.0).collect()
            })
            .collect(),
        values: ranges.iter().map(|range| range[1]).collect(),
        steps: 0,
    };
    let members = |group: &usize| groups.iter().positions(|own| own == group).collect_vec();
    let is_found = groups.iter().unique().all(|group| search.assign(&members(group)));
    if search.steps > MAX_STEPS {
        let nodes = guards.iter().rev().map(|guard| format!("`{}`", guard.node)).unique().take(3).join(", ");
        return Err(Error::Limit(format!(
            "there are too many sizes to try against what {nodes} need\nhelp: narrow the ranges, or fix a size"
        )));
    }
    Ok(Some(search.values).filter(|values| is_found && guards.iter().all(|guard| guard.holds(values))))
}

struct Search<'a> {
    ranges: &'a [Bounds],
    /// For each symbol, the guards in which it is the last.
    decided_by: Vec<Vec<&'a Guard>>,
    values: Vec<i64>,
    steps: u64,
}

impl Search<'_> {
    fn assign(&mut self, symbols: &[usize]) -> bool {
        let Some((&symbol, rest)) = symbols.split_first() else { return true };
        for value in (self.ranges[symbol][0]..=self.ranges[symbol][1]).rev() {
            (self.values[symbol], self.steps) = (value, self.steps + 1);
            if self.steps > MAX_STEPS {
                return false;
            }
            if self.decided_by[symbol].iter().rev().all(|guard| guard.holds(&self.values))
                && self.assign(rest)
            {
                return true;
            }
        }
        false
    }
}
