//! The mutable tables of a plan.

use std::sync::Arc;

use tf2hlo_host::{Entries, MutableTable};
use tf2hlo_program::Plan;
use tf2hlo_tensor::Tensor;

use crate::session::Transaction;

/// A table as the model has saved it.
pub struct SavedTable {
    name: String,
    entries: Arc<Entries>,
    reserved: Vec<Tensor>,
}

/// A table during a call, with what it held when that began.
pub struct OpenTable<'s> {
    saved: &'s SavedTable,
    before: Arc<Entries>,
    pub table: Arc<MutableTable>,
}

impl SavedTable {
    /// None if the plan is damaged.
    pub fn all_of(plan: &Plan) -> Option<Vec<Self>> {
        let saved = |table: &tf2hlo_program::MutableTable| {
            let mut entries =
                Entries::new(plan.tensors.get(table.keys)?, plan.tensors.get(table.values)?).ok()?;
            let reserved: Vec<_> = table
                .reserved
                .iter()
                .map(|&index| plan.tensors.get(index).cloned())
                .collect::<Option<_>>()?;
            // A checkpoint has them in a dense table's unused places.
            reserved.iter().try_for_each(|key| entries.remove(key)).ok()?;
            Some(Self { name: table.name.clone(), entries: entries.into(), reserved })
        };
        plan.tables.iter().map(saved).collect()
    }

    pub fn open(&self, transaction: &mut Transaction) -> OpenTable<'_> {
        let before = transaction.table(&self.name).unwrap_or_else(|| self.entries.clone());
        OpenTable {
            saved: self,
            table: MutableTable::new(before.clone(), self.reserved.clone()).into(),
            before,
        }
    }
}

impl OpenTable<'_> {
    pub fn close(self, transaction: &mut Transaction) {
        let after = self.table.entries();
        if !Arc::ptr_eq(&self.before, &after) {
            transaction.write_table(&self.saved.name, after);
        }
    }
}
