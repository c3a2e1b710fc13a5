//! Prints a finished StableHLO function as XLA's HLO text.
//!
//! Shapes carry no layout, so XLA's parser gives each the row-major one. `main` always returns a
//! tuple. Its parameters are named by `op_name`, and its results by the root's frontend attributes.

mod constant;
mod ops;
mod region;
mod syntax;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::TensorType;

use crate::error::{Error, Result, unsupported};
use crate::ir::hlo::{Hlo, Opcode, SHARDING};
use crate::ir::{Attr, Block, Function, Operation, Value};
use crate::mesh::Placed;
use syntax::{Shape, quoted};

/// The text of a module whose entry is `main`.
pub fn print(main: Function) -> Result<String> {
    let mut module = Module::default();
    let mut entry = Computation::new(&mut module);
    let names = |list| {
        port_attrs(main, list, Function::NAME)
            .into_iter()
            .filter_map(|(index, name)| Some((index, quoted(name.as_str()?))))
    };
    let parameter_names: FxHashMap<_, _> = names("arg_attrs").collect();
    let shardings = |list| {
        port_attrs(main, list, SHARDING).into_iter().filter_map(|(_, text)| Some(text.as_str()?.to_owned()))
    };
    let mut parameter_shardings = shardings("arg_attrs").map(|text| format!("sharding={text}"));
    for (index, argument) in main.body.arguments().into_iter().enumerate() {
        let name = parameter_names.get(&index).map(|name| format!("metadata={{op_name={name}}}"));
        let parameter = entry.line(
            "parameter",
            Shape::of(argument)?,
            index,
            &parameter_shardings.next().into_iter().chain(name).collect_vec(),
        );
        entry.values.insert(argument, parameter);
    }
    let results = entry.block(main.body)?;
    let result_names = names("res_attrs").map(|(index, name)| format!("result_{index}={name}")).join(",");
    let mut attrs = vec![format!("frontend_attributes={{{result_names}}}")];
    attrs.extend(shardings("res_attrs").next().map(|_| syntax::list("sharding", shardings("res_attrs"))));
    let root = entry.add("tuple", Shape::tuple(&results), &results, &attrs);
    let entry = entry.body(&root);

    let mut aliases =
        port_attrs(main, "arg_attrs", Function::ALIAS).into_iter().filter_map(|(parameter, result)| {
            Some(format!("{{{}}}: ({parameter}, {{}}, may-alias)", result.as_scalar()?))
        });
    let aliases = match aliases.join(", ") {
        none if none.is_empty() => none,
        aliases => format!(", input_output_alias={{ {aliases} }}"),
    };
    let count = |(attr, name)| Some(format!(", {name}={}", main.op.parent()?.attr(attr)?.as_scalar()?));
    let counts = [(Placed::REPLICAS, "replica_count"), (Placed::PARTITIONS, "num_partitions")]
        .into_iter()
        .filter_map(count)
        .join("");
    Ok(format!("HloModule main{aliases}{counts}\n\n{}ENTRY %main {entry}", module.computations))
}

/// One attribute of each argument or result that has it, with the position.
fn port_attrs(main: Function, list: &str, key: &str) -> Vec<(usize, Attr)> {
    let Some(Attr::List(ports)) = main.op.attr(list) else { return Vec::new() };
    let find = |(index, port)| match port {
        Attr::Dict(fields) => fields.into_iter().find(|(name, _)| name == key).map(|(_, attr)| (index, attr)),
        _ => None,
    };
    ports.into_iter().enumerate().filter_map(find).collect()
}

#[derive(Default)]
struct Module {
    /// Those that are finished, each before any that calls it.
    computations: String,
    names: usize,
}

impl Module {
    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("%{stem}.{}", self.names)
    }
}

/// An instruction that has been printed.
#[derive(Clone)]
struct Instruction {
    name: String,
    shape: Shape,
}

/// A computation that is being printed. Unlike a region, it sees only its own instructions.
struct Computation<'m, 'c> {
    module: &'m mut Module,
    /// Each instruction's name, and what it is.
    lines: Vec<(String, String)>,
    values: FxHashMap<Value<'c>, Instruction>,
}

impl<'m, 'c> Computation<'m, 'c> {
    fn new(module: &'m mut Module) -> Self {
        Self { module, lines: Vec::new(), values: FxHashMap::default() }
    }

    /// Adds `shape opcode(inside), attrs...`.
    fn line(
        &mut self,
        opcode: &str,
        shape: Shape,
        inside: impl std::fmt::Display,
        attrs: &[String],
    ) -> Instruction {
        let (name, attrs) = (self.module.name(opcode), attrs.iter().flat_map(|attr| [", ", attr]).join(""));
        self.lines.push((name.clone(), format!("{shape} {opcode}({inside}){attrs}")));
        Instruction { name, shape }
    }

    fn add(&mut self, opcode: &str, shape: Shape, operands: &[Instruction], attrs: &[String]) -> Instruction {
        self.line(opcode, shape, operands.iter().map(|operand| &operand.name).join(", "), attrs)
    }

    fn tuple(&mut self, elements: &[Instruction]) -> Instruction {
        self.add("tuple", Shape::tuple(elements), elements, &[])
    }

    /// Makes the first elements of a tuple stand for these values.
    fn unpack(&mut self, tuple: &Instruction, values: &[Value<'c>]) -> Result<()> {
        for (index, &value) in values.iter().enumerate() {
            let attrs = [format!("index={index}")];
            let element = self.line("get-tuple-element", Shape::of(value)?, &tuple.name, &attrs);
            self.values.insert(value, element);
        }
        Ok(())
    }

    /// The instruction for a value. A constant is printed where it is first used, in each computation.
    fn value(&mut self, value: Value<'c>) -> Result<Instruction> {
        if let Some(known) = self.values.get(&value) {
            return Ok(known.clone());
        }
        let Hlo::Constant(elements) = value.view() else {
            return Err(unsupported!("in HLO, a reducer or a comparator cannot use a value from outside it"));
        };
        let printed = self.constant(elements, tensor_type(value)?)?;
        self.values.insert(value, printed.clone());
        Ok(printed)
    }

    fn all(&mut self, values: &[Value<'c>]) -> Result<Vec<Instruction>> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    /// Prints a block's ops, and returns what it yields.
    fn block(&mut self, block: Block<'c>) -> Result<Vec<Instruction>> {
        let mut ops = block.operations();
        let yielded = ops.pop().map(Operation::operands).unwrap_or_default();
        for op in ops.into_iter().filter(|op| !op.is(Opcode::Constant)) {
            let printed = self.op(op)?;
            match (&printed.shape, &op.results()[..]) {
                (Shape::Array(_), &[result]) => drop(self.values.insert(result, printed)),
                (_, results) => self.unpack(&printed, results)?,
            }
        }
        self.all(&yielded)
    }

    fn body(&mut self, root: &Instruction) -> String {
        let lines = self.lines.drain(..).format_with("", |(name, text), write| {
            write(&format_args!("  {}{name} = {text}\n", if name == root.name { "ROOT " } else { "" }))
        });
        format!("{{\n{lines}}}\n")
    }

    /// Adds the computation to the module, and returns its name.
    fn finish(mut self, stem: &str, root: &Instruction) -> String {
        let (name, body) = (self.module.name(stem), self.body(root));
        self.module.computations.extend([&name, " ", &body, "\n"]);
        name
    }
}

fn tensor_type<'c>(value: Value<'c>) -> Result<&'c TensorType> {
    let fixed = value.tensor_type().filter(|ty| ty.dims.iter().all(|&size| size >= 0));
    fixed.ok_or_else(|| unsupported!("HLO has no type for {}", value.ty()))
}

fn unknown(op: Operation) -> Error {
    unsupported!("{}: `{}` has no form in HLO text", op.location(), op.name())
}
