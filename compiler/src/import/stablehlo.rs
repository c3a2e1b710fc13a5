//! StableHLO as a model, whose one signature calls the module's `main` through an XlaCallModule.
//!
//! What tf2hlo emits keeps its meaning: arguments that the `.safetensors` file beside it names are weights or
//! variables, and a `status` that is not zero fails the call.

use std::path::Path;

use itertools::{Itertools, izip};
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::{DType, Shape, Tensor, Tensors};

use super::{Imported, Saved, Source};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Attr, Context, Cursor, Element, Function, MAIN, Module, NewOp, Type, Value};
use crate::legalize::Contents;
use crate::vhlo::bytecode::{self, malformed};
use crate::vhlo::read::{self, Attribute};
use crate::vhlo::{self, OLDEST};

/// The last version of XlaCallModule whose modules may be polymorphic without saying so.
const CALL_VERSION: i64 = 7;

pub struct StableHlo {
    vhlo: Vec<u8>,
    arguments: Vec<Port>,
    results: Vec<Port>,
    /// For each argument, the result that is its next value.
    updates: Vec<Option<usize>>,
    saved: Tensors,
}

/// Whether the file is VHLO, or text whose ops are StableHLO's and not TensorFlow's.
pub fn is_in(file: &[u8]) -> bool {
    let has = |text: &str| file.windows(text.len()).any(|window| window == text.as_bytes());
    match bytecode::is_bytecode(file) {
        true => has("vhlo\0"),
        false => (has("stablehlo.") || has(Function::NAME)) && !has("\"tf.") && !has("tf_executor."),
    }
}

impl StableHlo {
    pub fn open(path: &Path, file: &[u8]) -> Result<Self> {
        let shown = path.display().to_string();
        let vhlo = if bytecode::is_bytecode(file) { file.to_vec() } else { from_text(file, &shown)? };
        let (tables, top) = bytecode::read(&vhlo).map_err(|error| error.within(&shown))?;
        let is_main = |node: &&bytecode::Node| {
            tables
                .attribute(node, "sym_name")
                .ok()
                .flatten()
                .is_some_and(|name| name.text().is_ok_and(|it| it == MAIN))
        };
        let main = top.regions.iter().flat_map(|region| &region.nodes).find(is_main);
        let main = main.ok_or_else(|| invalid!("{shown} has no function `main`"))?;
        let attribute = |name| tables.attribute(main, name)?.ok_or_else(malformed);
        let [argument_attrs, result_attrs] =
            [attribute("arg_attrs")?.items()?, attribute("res_attrs")?.items()?];
        let [argument_types, result_types] = attribute("function_type")?.function_type()?;
        let update = |index| {
            field(&argument_attrs, index, Function::ALIAS)?.map(|it| Ok(it.int()? as usize)).transpose()
        };
        let updates = (0..argument_types.len()).map(update).collect::<Result<_>>()?;
        let (arguments, results) =
            (ports(argument_types, &argument_attrs, "arg")?, ports(result_types, &result_attrs, "result")?);
        let beside = path.with_extension("safetensors");
        let saved = if beside.exists() { tf2hlo_tensor::io::read(beside)? } else { Tensors::new() };
        Ok(Self { vhlo, arguments, results, updates, saved })
    }
}

fn from_text(file: &[u8], shown: &str) -> Result<Vec<u8>> {
    let text = std::str::from_utf8(file).map_err(|error| invalid!("{shown} is not text: {error}"))?;
    let context = Context::new();
    // This refuses text that is nested too deeply for MLIR's parser.
    let module = super::mlir::Text::new(shown, text).and_then(|text| text.parse(&context));
    module.and_then(|module| vhlo::write(module, OLDEST)).map_err(|error| {
        unsupported!(
            "{error}\nhelp: StableHLO text is read only as tf2hlo writes it; from other tools give portable \
             bytecode, such as `mlir_module_serialized` of `jax.export`"
        )
    })
}

fn field<'m>(dictionaries: &[Attribute<'m>], index: usize, name: &str) -> Result<Option<Attribute<'m>>> {
    dictionaries.get(index).map_or(Ok(None), |dictionary| dictionary.field(name))
}

/// One without a name is called `prefix` and its position.
fn ports(types: Vec<read::Type>, attrs: &[Attribute], prefix: &str) -> Result<Vec<Port>> {
    let port = |(index, ty)| {
        let read::Type::Tensor(dtype, shape) = ty else { return Err(unsupported!("`main` has a token")) };
        let name = field(attrs, index, Function::NAME)?.map(Attribute::text).transpose()?;
        Ok(Port::new(name.map_or_else(|| format!("{prefix}{index}"), str::to_owned), dtype, shape))
    };
    types.into_iter().enumerate().map(port).collect()
}

fn type_of(port: &Port) -> Type {
    Type::Tensor(Element::Data(port.dtype), port.shape.clone())
}

impl Source for StableHlo {
    fn signature_names(&self) -> Vec<String> {
        vec![MAIN.to_owned()]
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        name: &str,
        _: &dyn Fn(&str) -> bool,
    ) -> Result<(Signature, Imported<'c>)> {
        let inputs =
            self.arguments.iter().filter(|port| !self.saved.contains_key(&port.name)).cloned().collect_vec();
        let body = context.block(&inputs.iter().map(type_of).collect_vec());
        let make =
            |node: &str, name: &str, operands: &[Value<'c>], attrs: &[(&str, Attr)], results: &[Type]| {
                let new = NewOp { name, operands, attrs, results, regions: &[] };
                context.create(Cursor::End(body), context.node_location(node), new).results()
            };
        let handle = |port: &Port| {
            let attrs = [
                ("shared_name", Attr::string(&port.name)),
                ("dtype", Attr::Type(Element::Data(port.dtype))),
                ("shape", Attr::Shape(port.shape.clone())),
            ];
            make(&port.name, "tf.VarHandleOp", &[], &attrs, &[Type::unranked(Element::Resource)])[0]
        };

        let (mut given, mut operands, mut written) = (body.arguments().into_iter(), Vec::new(), Vec::new());
        for (port, update) in izip!(&self.arguments, &self.updates) {
            if self.saved.contains_key(&port.name) {
                let variable = handle(port);
                operands.extend(make(&port.name, "tf.ReadVariableOp", &[variable], &[], &[type_of(port)]));
                written.extend(update.map(|result| (result, variable)));
            } else {
                operands.extend(given.next());
            }
        }
        let attrs = [
            ("module", Attr::Str(self.vhlo.clone())),
            ("version", Attr::Int(CALL_VERSION)),
            ("platforms", Attr::List(vec![Attr::string("CPU")])),
        ];
        let results = make(
            MAIN,
            "tf.XlaCallModule",
            &operands,
            &attrs,
            &self.results.iter().map(type_of).collect_vec(),
        );

        let (mut outputs, mut returned) = (Vec::new(), Vec::new());
        for (index, (port, result)) in izip!(&self.results, results).enumerate() {
            if let Some(&(_, variable)) = written.iter().find(|(own, _)| *own == index) {
                make(&port.name, "tf.AssignVariableOp", &[variable, result], &[], &[]);
            } else if (port.name.as_str(), port.dtype, &port.shape)
                == ("status", DType::I32, &Shape::new(&[]))
            {
                let constant = |value: Tensor| {
                    let ty = Type::from(value.ty());
                    make("status", "tf.Const", &[], &[("value", Attr::Dense(value))], &[ty])[0]
                };
                let flag = [Type::unranked(Element::Data(DType::Bool))];
                let passed =
                    make("status", "tf.Equal", &[result, constant(Tensor::new(&[], &[0_i32])?)], &[], &flag)
                        [0];
                let message =
                    Tensor::from_strings(&[], vec!["a check of the original model has failed".into()])?;
                make("status", "tf.Assert", &[passed, constant(message)], &[], &[]);
            } else {
                outputs.push(port.clone());
                returned.push(result);
            }
        }
        for ports in [&inputs, &outputs] {
            ensure!(
                ports.iter().map(|port| &port.name).all_unique(),
                "`main` has two arguments or results of one name"
            );
        }
        let module = Module::new(context);
        module.add_function(MAIN, body, &returned);
        let names = inputs.iter().map(|port| port.name.clone()).collect();
        Ok((
            Signature::new(name, inputs, outputs),
            Imported { module, inputs: names, constants: Tensors::new() },
        ))
    }

    fn saved(&self, _: &Context, names: &[String]) -> Result<Saved> {
        let value =
            |name: &String| Some((name.clone(), Ok(Contents::Variable(self.saved.get(name)?.clone()))));
        Ok(names.iter().filter_map(value).collect())
    }
}
