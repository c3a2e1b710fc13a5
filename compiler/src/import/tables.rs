//! Filling the mutable hash tables that a checkpoint holds.

use tf2hlo_tensor::Tensor;

use super::{Imported, MAIN, graph};
use crate::error::{Result, unsupported};
use crate::ir::{Attr, Cursor, NewOp, Operation};
use crate::rules::OPS;

/// The op that names a table, in the restore graph, with its keys and values.
pub type Saved<'c> = (Operation<'c>, [Tensor; 2]);

pub fn is_mutable(op: Operation) -> bool {
    OPS.facts(op.name()).mutable_table
}

/// Makes the init function start by filling the tables.
pub fn fill<'c>(init: &mut Imported<'c>, tables: Vec<Saved<'c>>) -> Result<()> {
    let (context, at) = (init.module.context(), Cursor::start(init.module.function(MAIN)?.body));
    for (table, columns) in tables {
        let mut constant = |value| graph::constant(&mut init.constants, at, table.location(), value);
        let mut reserved = Vec::new();
        for key in table.operands() {
            let value = key.producer().and_then(|op| op.attr("value"));
            let unknown =
                || unsupported!("the reserved keys of table `{}` are not constants", table.location());
            reserved.push(constant(value.ok_or_else(unknown)?)?);
        }
        let [keys, values] = columns.map(|column| constant(Attr::Dense(column)));
        let handle = at.make(table.location(), table.name(), &reserved, &table.result_types());
        handle.copy_attrs(table, |_| true);
        let operands = [handle.results(), vec![keys?, values?]].concat();
        let import = NewOp { name: "tf.LookupTableImportV2", operands: &operands, ..NewOp::default() };
        context.create(at, table.location(), import);
    }
    Ok(())
}
