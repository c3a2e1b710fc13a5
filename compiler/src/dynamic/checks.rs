//! What an exported function takes for granted about its sizes, as checks or as a refusal.

use itertools::Itertools;
use tf2hlo_program::{Argument, Check, Expr, Outcome, Region, Relation};
use tf2hlo_tensor::DType;

use super::{Exporter, NamedAxis};
use crate::builder::{OpenFunction, Value};
use crate::error::{Result, unsupported};
use crate::legalize::Draft;

/// Fails if a node has left a named size only one value.
pub fn refuse_fixed_sizes(region: &Region, function: &OpenFunction) -> Result<()> {
    for (index, (asked, left)) in region.symbols.iter().zip(&function.symbols).enumerate() {
        let is_fixed = left.range[0] == left.range[1] && asked.range[0] != asked.range[1];
        // Once a symbol is a number, no further guard has it.
        let last = function.guards.iter().rfind(|guard| guard.expr.symbols().contains(&index));
        if let Some(guard) = last.filter(|_| is_fixed) {
            return Err(unsupported!(
                "node `{}` needs `{}` as a fixed number, so that size cannot stay open\n\
                 help: put a number in its place, and export the text for each that you need",
                guard.node,
                asked.name
            ));
        }
    }
    Ok(())
}

impl<'c> Exporter<'c> {
    /// Makes the status report sizes that the function is not right for, before any other failure.
    pub(super) fn check_sizes(
        &self,
        draft: &mut Draft<'c>,
        region: &Region,
        named: &[NamedAxis<'c>],
    ) -> Result<()> {
        let (b, Some(end)) = (self.b, self.b.entry().terminator()) else { return Ok(()) };
        b.build_before(end);
        let conditions = self.conditions(region, named)?;
        let Some(all_hold) = conditions.iter().map(|(holds, _)| *holds).reduce(|a, b| a & b) else {
            return Ok(());
        };
        let mut results: Vec<_> = end.operands().into_iter().map(|raw| b.value(raw)).try_collect()?;
        let at = draft.outcomes.iter().take_while(|outcome| matches!(outcome, Outcome::Output(_))).count();
        if draft.outcomes.get(at) != Some(&Outcome::Status) {
            draft.outcomes.insert(at, Outcome::Status);
            draft.replication.owners.insert(at, None);
            results.insert(at, b.scalar(DType::I32, 0));
        }
        for (index, (holds, _)) in conditions.iter().enumerate().rev() {
            results[at] = holds.select(results[at], (draft.checks.len() + index + 1) as i64);
        }
        draft.checks.extend(conditions.into_iter().map(|(_, check)| check));
        for old in b.entry().arguments() {
            if let Some(Argument::State { name, .. }) = b.meaning(old)
                && let Some(at) = draft.outcomes.iter().position(|it| *it == Outcome::State(name.clone()))
            {
                results[at] = all_hold.select(results[at], b.value(old)?);
            }
        }
        end.set_operands(&results.into_iter().map(Value::raw).collect_vec());
        Ok(())
    }

    fn conditions(&self, region: &Region, named: &[NamedAxis<'c>]) -> Result<Vec<(Value<'c>, Check)>> {
        let (names, mut conditions) = (region.names(), Vec::new());
        let mut add = |holds, node: &str, op: &str, message| {
            conditions.push((holds, Check { node: node.to_owned(), op: op.to_owned(), message }));
        };
        for (index, it @ NamedAxis { input, axis, symbol, .. }) in named.iter().enumerate() {
            let (size, name) = (self.values.scalar(&Expr::symbol(*symbol))?, names[*symbol]);
            let [least, most] = region.symbols[*symbol].range;
            if named[..index].iter().any(|earlier| earlier.symbol == *symbol) {
                add(it.size().eq(size), input, "input", format!("axis {axis} must have the size `{name}`"));
            } else {
                let message = format!("`{name}` must be in {least}..{most}");
                add(size.ge(least) & size.le(most), input, "input", message);
            }
        }
        // A size that only unused inputs have cannot matter.
        let is_used = |symbol: &usize| named.iter().any(|it| it.symbol == *symbol);
        for guard in self.function.guards.iter().filter(|guard| guard.expr.symbols().iter().all(is_used)) {
            let value = self.values.scalar(&guard.expr)?;
            let (holds, relation) = match guard.relation {
                Relation::Zero => (value.eq(0), "be zero"),
                Relation::NotZero => (value.ne(0), "not be zero"),
                Relation::NotNegative => (value.ge(0), "not be negative"),
            };
            add(holds, &guard.node, "sizes", format!("{} must {relation}", guard.expr.show(&names)));
        }
        Ok(conditions)
    }
}
