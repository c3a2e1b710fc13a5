//! Telling XLA and the runtime where the arguments and results of `main` lie.

use rustc_hash::FxHashMap;
use tf2hlo_program::{Layout, Mesh};

use super::sharding;
use crate::ir::hlo::SHARDING;
use crate::ir::{Attr, Module, Value};

/// Layouts over the partitions of one replica, and the mesh that is made from them.
pub struct Placed<'c> {
    mesh: Mesh,
    /// Those that are not whole on each partition.
    arguments: FxHashMap<Value<'c>, Layout>,
    results: Vec<Layout>,
}

type Named = (String, Attr);

impl<'c> Placed<'c> {
    /// The attributes of a module that runs on several devices.
    pub const REPLICAS: &'static str = "mhlo.num_replicas";
    pub const PARTITIONS: &'static str = "mhlo.num_partitions";

    pub fn new(
        replicas: usize,
        devices: Vec<usize>,
        arguments: FxHashMap<Value<'c>, Layout>,
        results: Vec<Layout>,
    ) -> Self {
        let mesh = Mesh { replicas, partitions: devices.len() / replicas, devices, ..Mesh::single(0, 0) };
        Self { mesh, arguments, results }
    }

    /// Adds an argument, or one for each replica, and returns its attribute.
    pub fn add_argument(&mut self, value: Value<'c>, position: usize, for_each: bool) -> Option<Named> {
        let layout = self.arguments.remove(&value).unwrap_or_else(|| Layout::whole(self.mesh.partitions));
        let owners = if for_each { (0..self.mesh.replicas).map(Some).collect() } else { vec![None] };
        for owner in owners {
            self.mesh.arguments.push((position, self.repeated(&layout, owner)));
        }
        self.attribute(&layout)
    }

    /// Adds the outcome of this index, and returns its attribute.
    pub fn add_result(&mut self, index: usize, position: usize, owner: Option<usize>) -> Option<Named> {
        self.mesh.results.push((position, self.repeated(&self.results[index], owner)));
        self.attribute(&self.results[index])
    }

    pub fn finish(self, module: Module) -> Mesh {
        module.op.set_attr(Self::REPLICAS, &Attr::Int32(self.mesh.replicas as i32));
        module.op.set_attr(Self::PARTITIONS, &Attr::Int32(self.mesh.partitions as i32));
        self.mesh
    }

    /// The layout on all replicas, or on its owner alone.
    fn repeated(&self, layout: &Layout, owner: Option<usize>) -> Layout {
        let on = |replica| {
            layout.tiles.iter().map(move |tile| tile.filter(|_| owner.is_none_or(|it| it == replica)))
        };
        Layout { grid: layout.grid.clone(), tiles: (0..self.mesh.replicas).flat_map(on).collect() }
    }

    fn attribute(&self, layout: &Layout) -> Option<Named> {
        (self.mesh.partitions > 1).then(|| (SHARDING.to_owned(), Attr::string(&sharding::text(layout))))
    }
}
