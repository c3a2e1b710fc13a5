//! Passing items into and out of regions, which deal only in tensors.

use itertools::Itertools;

use super::{Item, List};
use crate::builder::{Builder, Value, types_of};
use crate::error::{Error, Result, unsupported};

impl<'c> Item<'c> {
    /// The lists that the item is made of.
    pub(super) fn lists(&mut self) -> Vec<&mut List<'c>> {
        match self {
            Self::List(list) => vec![list],
            Self::Array(array) => vec![&mut array.elements, &mut array.marks],
            Self::Optional(_, items) => items.iter_mut().flat_map(Self::lists).collect(),
            _ => Vec::new(),
        }
    }

    /// The tensors that the item is made of. Buffers may be absent, so they come last.
    pub(super) fn parts<'i>(&'i mut self) -> Vec<&'i mut Value<'c>> {
        match self {
            Self::Tensor(value) => vec![value],
            Self::Optional(present, items) => {
                [present].into_iter().chain(items.iter_mut().flat_map(Self::parts)).collect()
            }
            _ => {
                let split =
                    |list: &'i mut List<'c>| ([&mut list.length, &mut list.peak], list.buffer.as_mut());
                let (counts, buffers): (Vec<_>, Vec<_>) = self.lists().into_iter().map(split).unzip();
                counts.into_iter().flatten().chain(buffers.into_iter().flatten()).collect()
            }
        }
    }

    pub(super) fn values(&self) -> Vec<Value<'c>> {
        self.clone().parts().into_iter().map(|value| *value).collect()
    }

    /// Makes this item's parts line up with those of another that can take its place.
    pub(super) fn widen(&mut self, b: &'c Builder<'c>, other: &Self) -> Result<()> {
        match (&mut *self, other) {
            (Self::Failed, _) | (_, Self::Failed) => return Err(Error::reported()),
            (_, Self::Undefined) => {}
            (Self::Undefined, _) => {
                *self = other.clone();
                for part in self.parts() {
                    *part = b.full(part.dtype(), part.sizes(), 0)?;
                }
            }
            (Self::Tensor(mine), Self::Tensor(theirs)) if mine.sized_type() == theirs.sized_type() => {}
            (Self::Tensor(mine), Self::Tensor(theirs)) => {
                return Err(unsupported!("a value is {mine} on one path and {theirs} on another"));
            }
            (Self::List(mine), Self::List(theirs)) => mine.widen(theirs)?,
            (Self::Array(mine), Self::Array(theirs)) => {
                mine.elements.widen(&theirs.elements)?;
                mine.marks.widen(&theirs.marks)?;
            }
            (Self::Optional(_, mine), Self::Optional(_, theirs)) => {
                mine.resize(mine.len().max(theirs.len()), Self::Undefined);
                mine.iter_mut().zip(theirs).try_for_each(|(mine, theirs)| mine.widen(b, theirs))?;
            }
            (Self::Handle(mine), Self::Handle(theirs)) | (Self::Ref(mine), Self::Ref(theirs))
                if mine == theirs => {}
            (Self::Strings(mine), Self::Strings(theirs)) if mine == theirs => {}
            (Self::Table(mine), Self::Table(theirs)) if mine == theirs => {}
            _ => return Err(unsupported!("a resource or a string depends on the path taken")),
        }
        Ok(())
    }

    /// Whether two widened items are alike in all but their parts' values.
    pub(super) fn same_form(&self, other: &Self) -> bool {
        let types = |item: &Self| types_of(&item.values());
        let lists = |item: &Self| {
            item.clone()
                .lists()
                .into_iter()
                .map(|list| (list.capacity, list.declared.take(), list.pushed.clone()))
                .collect_vec()
        };
        types(self) == types(other) && lists(self) == lists(other)
    }
}
