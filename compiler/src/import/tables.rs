//! Mutable hash tables that a checkpoint fills and signatures only read, which is how the lookup
//! layers of older Keras keep their vocabularies. They become static tables.

use tf2hlo_tensor::Tensor;

use super::{Imported, MAIN, graph};
use crate::error::{Result, unsupported};
use crate::ir::{Attr, Cursor, Element, Module, NewOp, Operation, Type, Value};
use crate::registry;
use crate::rules::OPS;

pub const MUTABLE: &str = "MutableHashTableV2";
const STATIC: &str = "tf.HashTableV2";

/// The op that names a table, in the restore graph, with its keys and values.
pub type Saved<'c> = (Operation<'c>, [Tensor; 2]);

pub fn is_mutable(op: Operation) -> bool {
    op.name().strip_prefix("tf.") == Some(MUTABLE)
}

/// Whether the op does to a static table what it does to a mutable one. They differ on a default
/// for each key, of which a static table takes only the first.
fn only_reads(op: Operation) -> bool {
    let has_one_default =
        |(_, default): (usize, Value)| default.tensor_type().is_some_and(|ty| ty.dims.is_empty());
    OPS.facts(op.name()).only_reads
        && registry::operands(op, "default_value").into_iter().all(has_one_default)
}

/// Makes the module's mutable tables static, or says why one cannot be.
pub fn freeze(module: Module) -> Result<()> {
    super::simplify(module)?;
    for table in module.body.walk().into_iter().filter(|&op| is_mutable(op)) {
        let mut users = table.results().into_iter().flat_map(|handle| handle.uses());
        if let Some((user, _)) = users.find(|&(user, _)| !only_reads(user)) {
            return Err(unsupported!(
                "the mutable table `{}` is used by `{}`, a {}; only lookups with one default are supported",
                table.location(),
                user.location(),
                user.name().trim_start_matches("tf.")
            ));
        }
        table.replace_with(&static_twin(table, Cursor::Before(table)).results());
    }
    Ok(())
}

fn static_twin<'c>(table: Operation<'c>, at: Cursor<'c>) -> Operation<'c> {
    let twin = at.make(table.location(), STATIC, &[], &[Type::unranked(Element::Resource)]);
    twin.copy_attrs(table, |_| true);
    twin
}

/// Makes the init function start by filling the tables.
pub fn fill<'c>(init: &mut Imported<'c>, tables: Vec<Saved<'c>>) -> Result<()> {
    let (context, at) = (init.module.context(), Cursor::start(init.module.function(MAIN)?.body));
    // A static table cannot be empty, and says that it is not initialized if it is read.
    for (table, columns) in tables.into_iter().filter(|(_, [keys, _])| keys.count() > 0) {
        let mut operands = static_twin(table, at).results();
        for column in columns {
            operands.push(graph::constant(&mut init.constants, at, table.location(), Attr::Dense(column))?);
        }
        let import = NewOp { name: "tf.LookupTableImportV2", operands: &operands, ..NewOp::default() };
        context.create(at, table.location(), import);
    }
    Ok(())
}
