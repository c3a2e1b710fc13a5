//! An `.mlir` file as a model. Its `main`, or else each public function, is a signature.

use std::path::Path;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::{Shape, Tensor, TensorType, Tensors};

use super::{Text, bounds, normalize, outputs};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::import::Saved;
use crate::import::allowance::Allowance;
use crate::import::body::Edge;
use crate::import::{Imported, Selection, Source, graph};
use crate::ir::{
    Attr, Context, Cursor, Element, Function, MAIN, Module, NewOp, Operation, Type, Value, WEIGHT,
};
use crate::legalize::Contents;
use crate::passes::inline::referenced;
use crate::rules::OPS;

/// Each signature parses the text anew.
const MAX_SIGNATURES: usize = 256;

pub struct Mlir {
    text: Text,
    fetches: Vec<String>,
    feeds: Vec<String>,
    /// The name of each signature, and of its function.
    entries: Vec<(String, String)>,
    initializers: Vec<String>,
    /// Variables and weights, from the module's global tensors and from the file beside it.
    saved: Tensors,
}

impl Mlir {
    pub fn open(path: &Path, selection: &Selection) -> Result<Self> {
        let (bytes, shown) = (tf2hlo_tensor::io::load(path)?, path.display().to_string());
        ensure!(!bytes.starts_with(b"ML\xefR"), "{shown} is MLIR bytecode, expected text");
        let text = std::str::from_utf8(&bytes).map_err(|error| invalid!("{shown} is not text: {error}"))?;
        let (text, context) = (Text::new(&shown, text)?, Context::new());
        let module = text.parse(&context)?;
        normalize(module)?;

        let beside = path.with_extension("safetensors");
        let mut saved = if beside.exists() { tf2hlo_tensor::io::read(beside)? } else { Tensors::new() };
        let (mut initializers, mut allowance) = (Vec::new(), Allowance::default());
        for op in module.body.operations() {
            match op.name() {
                "tf_saved_model.global_tensor" => {
                    saved.extend(op.text_attr("sym_name").zip(global_value(op, &mut allowance)?))
                }
                "tf_saved_model.session_initializer" => {
                    initializers.extend(op.attr("initializers").iter().flat_map(Attr::symbols))
                }
                _ => {}
            }
        }
        let is_entry =
            |function: &Function| !function.is_private() && !initializers.contains(&function.name());
        let functions = match module.function(MAIN) {
            Ok(main) => vec![main],
            Err(_) => module.functions().into_iter().filter(is_entry).collect(),
        };
        ensure!(!functions.is_empty(), "{shown} has no function `main`, and no other public function");
        ensure!(
            functions.len() <= MAX_SIGNATURES,
            "{shown} has over {MAX_SIGNATURES} public functions\nhelp: name one `main`, or make the others private"
        );
        let entries = functions.into_iter().flat_map(|function| {
            let exported = strings(function.op.attr("tf_saved_model.exported_names"));
            let names = if exported.is_empty() { vec![function.name()] } else { exported };
            names.into_iter().map(move |name| (name, function.name()))
        });
        let (entries, fetches) = (entries.collect(), selection.fetches.iter().unique().cloned().collect());
        Ok(Self { text, fetches, feeds: selection.feeds.clone(), entries, initializers, saved })
    }

    /// Imports a function as `main`. Its signature has no name yet.
    fn cut<'c>(
        &self,
        context: &'c Context,
        name: &str,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<(Imported<'c>, Signature)> {
        let module = self.text.parse(context)?;
        normalize(module)?;
        let entry = module.function(name)?;
        keep_reachable(module, entry);
        let is_init = self.initializers.iter().any(|init| init == name);
        let is_graph = !is_init && entry.body.yielded().is_empty() && entry.body.arguments().is_empty();
        let is_placeholder =
            |op: &Operation| is_graph && OPS.facts(op.name()).placeholder && op.results().len() == 1;
        // A placeholder that was chosen keeps its name.
        let placeholders = entry.body.walk().into_iter().filter(is_placeholder);
        let placeholders: FxHashSet<_> = placeholders.filter_map(|op| op.location().node()).collect();
        let (chosen, feeds): (Vec<_>, Vec<_>) = (self.feeds.iter().filter(|_| !is_init).cloned())
            .partition(|feed| placeholders.contains(Edge::parse(feed).node));
        let names = declared_names(entry, "inputs", "arg_attrs", entry.body.arguments().len());
        let names = or_numbered(names.into_iter().chain(feeds.iter().cloned().map(Some)).collect(), "arg");
        let outputs = if is_graph || !is_init && !self.fetches.is_empty() {
            or_numbered(outputs::choose(module, entry, &self.fetches, &feeds)?, "result")
        } else {
            outputs::feed(entry, &feeds)?;
            or_numbered(declared_names(entry, "outputs", "res_attrs", entry.body.yielded().len()), "result")
        };

        let (body, mut ports, mut inputs) = (context.block(&[]), Vec::new(), Vec::new());
        let mut input = |name: String, value: Value<'c>, is_fed: bool| -> Result<()> {
            let mut port = port(&name, value.ty(), "input")?;
            port.bounds = bounds::of(value, &name)?;
            ports.push(port);
            if is_fed {
                value.replace_with(body.add_argument(value.ty()));
                inputs.push(name);
            }
            Ok(())
        };
        for (argument, name) in entry.body.arguments().into_iter().zip(names) {
            if argument.ty().element() == Some(&Element::Resource) {
                self.bind_variable(entry, argument, name)?;
            } else {
                input(name, argument, true)?;
            }
        }
        let placeholders = entry.body.operations().into_iter().filter(is_placeholder).collect_vec();
        let names =
            placeholders.iter().map(|op| op.location().node().or(op.text_attr("_user_specified_name")));
        for (op, name) in placeholders.iter().zip(or_numbered(names.collect(), "arg")) {
            let is_chosen = chosen.iter().any(|feed| Edge::parse(feed).node == name);
            let is_fed = is_chosen || op.name() != "tf.PlaceholderWithDefault" || given(&name);
            input(name, op.results()[0], is_fed)?;
        }

        let results = entry.body.splice(Cursor::End(body), &[]);
        let outputs = outputs
            .iter()
            .zip(&results)
            .map(|(name, value)| port(name, value.ty(), "output"))
            .try_collect()?;
        entry.op.erase();
        module.add_function(MAIN, body, &results);
        bounds::remove(module);
        let constants = self.take_weights(module)?;
        Ok((Imported { module, inputs, constants }, Signature::new("", ports, outputs)))
    }

    /// A resource argument stands for the variable that it is bound to, or that has its name.
    fn bind_variable<'c>(&self, entry: Function<'c>, argument: Value<'c>, name: String) -> Result<()> {
        let bound = port_attr(entry, "arg_attrs", argument.index(), "tf_saved_model.bound_input");
        let name = bound.and_then(|symbol| symbol.symbols().pop()).unwrap_or(name);
        let Some(value) = self.saved.get(&name) else {
            ensure!(
                !argument.is_used(),
                "{}: the argument `{name}` is a variable, and the text does not hold its value\n\
                 help: export a SavedModel, or put a tensor of that name into a .safetensors file beside the text",
                entry.op.location()
            );
            return Ok(());
        };
        let attrs = [
            ("shared_name", Attr::string(&name)),
            ("dtype", Attr::Type(Element::Data(value.dtype()))),
            ("shape", Attr::Shape(Shape::new(value.dims()))),
        ];
        let new = NewOp {
            name: "tf.VarHandleOp",
            attrs: &attrs,
            results: &[argument.ty().clone()],
            ..NewOp::default()
        };
        argument.replace_with(
            entry.op.context().create(Cursor::start(entry.body), entry.op.location(), new).results()[0],
        );
        Ok(())
    }

    /// The weights that the module names, and its large constants, which become weights too.
    fn take_weights(&self, module: Module) -> Result<Tensors> {
        let ops = module.body.walk();
        let named = ops.iter().filter(|op| op.name() == WEIGHT).filter_map(|op| op.text_attr("name"));
        let mut constants =
            named.filter_map(|name| Some((name.clone(), self.saved.get(&name)?.clone()))).collect();
        for op in ops.into_iter().filter(|op| op.name() == "tf.Const") {
            if let (Some(Attr::Dense(tensor)), [result]) = (op.attr("value"), &op.results()[..])
                && result.ty().is_compatible(&tensor.ty().into())
            {
                op.replace_with(&[graph::constant(
                    &mut constants,
                    Cursor::Before(op),
                    op.location(),
                    Attr::Dense(tensor),
                )?]);
            }
        }
        Ok(constants)
    }
}

fn global_value(op: Operation, allowance: &mut Allowance) -> Result<Option<Tensor>> {
    Ok(match op.attr("value") {
        Some(Attr::Dense(tensor)) => Some(tensor),
        Some(Attr::Splat(scalar, dims)) => {
            let filled = allowance.repeat_last(&scalar, TensorType::new(scalar.dtype(), dims));
            Some(filled.map_err(|error| error.within(op.location()))?)
        }
        _ => None,
    })
}

/// Erases all but the functions that `entry` needs, so that a fault in another signature stays there.
fn keep_reachable<'c>(module: Module<'c>, entry: Function<'c>) {
    let functions: FxHashMap<_, _> =
        module.functions().into_iter().map(|function| (function.name(), function)).collect();
    let (mut reached, mut pending) = (FxHashSet::default(), vec![entry]);
    while let Some(function) = pending.pop() {
        if reached.insert(function.op) {
            function.set_private();
            pending.extend(referenced(function).iter().filter_map(|name| functions.get(name)));
        }
    }
    module.body.operations().into_iter().filter(|op| !reached.contains(op)).for_each(Operation::erase);
}

fn port(name: &str, ty: &Type, role: &str) -> Result<Port> {
    match (ty, ty.dtype()) {
        (Type::Tensor(_, shape), Some(dtype)) => Ok(Port::new(name, dtype, shape.clone())),
        _ => Err(unsupported!("`{name}` is a {ty}, which cannot be an {role}")),
    }
}

fn field(dictionary: Attr, name: &str) -> Option<Attr> {
    let Attr::Dict(fields) = dictionary else { return None };
    fields.into_iter().find(|(known, _)| known == name).map(|(_, value)| value)
}

/// An attribute of one of a function's arguments or results.
fn port_attr(function: Function, list: &str, index: usize, name: &str) -> Option<Attr> {
    let Attr::List(ports) = function.op.attr(list)? else { return None };
    field(ports.into_iter().nth(index)?, name)
}

fn strings(list: Option<Attr>) -> Vec<String> {
    let Some(Attr::List(items)) = list else { return Vec::new() };
    items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect()
}

/// The names in `tf_saved_model.index_path`, or else in `tf.entry_function`.
fn declared_names(function: Function, role: &str, list: &str, count: usize) -> Vec<Option<String>> {
    let listed = function.op.attr("tf.entry_function").and_then(|entry| field(entry, role));
    let listed =
        listed.as_ref().and_then(Attr::as_str).map(|names| names.split(',').map(str::trim).collect_vec());
    let listed = listed.filter(|names| names.len() == count);
    let name = |index| {
        let path = strings(port_attr(function, list, index, "tf_saved_model.index_path")).join(".");
        // A path of numbers is only a position.
        let is_name = path.contains(|c: char| !c.is_ascii_digit() && c != '.');
        is_name.then_some(path).or(listed.as_ref().map(|names| names[index].to_owned()))
    };
    (0..count).map(name).collect()
}

/// Gives a name by position to each that has none, or the same as an earlier one.
fn or_numbered(names: Vec<Option<String>>, prefix: &str) -> Vec<String> {
    let mut taken = FxHashSet::default();
    let name = |(index, name): (usize, Option<String>)| {
        let mut name = name
            .filter(|name| !name.is_empty() && !taken.contains(name))
            .unwrap_or(format!("{prefix}{index}"));
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        name
    };
    names.into_iter().enumerate().map(name).collect()
}

impl Source for Mlir {
    fn signature_names(&self) -> Vec<String> {
        self.entries.iter().map(|(name, _)| name.clone()).collect()
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        signature: &str,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<(Signature, Imported<'c>)> {
        let _span = tracing::info_span!("import", signature).entered();
        let entry = self.entries.iter().find(|(name, _)| name == signature);
        let (_, function) = entry.ok_or_else(|| invalid!("there is no signature `{signature}`"))?;
        let (imported, Signature { inputs, outputs, .. }) = self.cut(context, function, given)?;
        Ok((Signature::new(signature, inputs, outputs), imported))
    }

    fn saved(&self, _: &Context, names: &[String]) -> Result<Saved> {
        let saved =
            |name: &String| Some((name.clone(), Ok(Contents::Variable(self.saved.get(name)?.clone()))));
        Ok(names.iter().filter_map(saved).collect())
    }

    fn import_init<'c>(&self, context: &'c Context) -> Result<Option<Imported<'c>>> {
        match &self.initializers[..] {
            [] => Ok(None),
            [function] => Ok(Some(self.cut(context, function, &|_| false)?.0)),
            _ => Err(unsupported!("a module with more than one session initializer is not supported")),
        }
    }
}
