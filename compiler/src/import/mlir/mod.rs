//! MLIR text in TensorFlow's dialects, as a model or as the input of a pass.

mod bounds;
mod custom;
mod model;
mod outputs;
mod syntax;
mod tokens;
mod verify;

use itertools::Itertools;

use super::allowance::Allowance;
use super::{proto, text_format, values};
use crate::error::{Result, invalid};
use crate::ir::{Attr, Context, Cursor, Module, Operation, Type};
use crate::rules::OPS;
pub use model::Mlir;
use tokens::File;

/// What MLIR's messages call the rewritten text.
const GENERIC: &str = "<generic>";

/// Text that has been rewritten for MLIR's parser.
pub struct Text {
    file: File,
    generic: String,
    /// For each piece that was copied, where it starts in `generic` and in the file, and its length.
    copied: Vec<(usize, usize, usize)>,
}

impl Text {
    /// Messages call the text `name`.
    pub fn new(name: &str, text: &str) -> Result<Self> {
        let (file, mut generic, mut copied) = (File::new(name, text), String::new(), Vec::new());
        for piece in syntax::rewrite(&file)?.0 {
            copied.extend(
                file.offset(&piece).filter(|_| !piece.is_empty()).map(|at| (generic.len(), at, piece.len())),
            );
            generic += &piece;
        }
        Ok(Self { file, generic, copied })
    }

    pub fn parse<'c>(&self, context: &'c Context) -> Result<Module<'c>> {
        let _span = tracing::info_span!("parse MLIR").entered();
        let module = context.parse(&self.generic, GENERIC).map_err(|error| {
            let message = error.to_string();
            invalid!(
                "{}",
                message.lines().map(|line| self.relocate(line).unwrap_or(line.to_owned())).join("\n")
            )
        })?;
        verify::verify(module)?;
        Ok(module)
    }

    /// Makes a message about the rewritten text point into the user's.
    fn relocate(&self, message: &str) -> Option<String> {
        let (_, line, column, problem) = message.strip_prefix(GENERIC)?.splitn(4, ':').collect_tuple()?;
        let before = self.generic.split_inclusive('\n').take(line.parse::<usize>().ok()?.checked_sub(1)?);
        let offset = before.map(str::len).sum::<usize>() + column.parse::<usize>().ok()?.checked_sub(1)?;
        // New text comes just before what it was written for.
        let next = self.copied.partition_point(|&(start, _, length)| start + length < offset);
        let &(start, source, length) = self.copied.get(next).or(self.copied.last())?;
        Some(format!("{}:{problem}", self.file.place(source + offset.saturating_sub(start).min(length))))
    }
}

/// Puts a module into the form that the importer of graphs gives, which is what the rules know.
pub fn normalize(module: Module) -> Result<()> {
    let mut allowance = Allowance::default();
    for op in module.body.walk() {
        restore_attrs(op);
        // They only count the operands and results, which the rules do themselves.
        ["operandSegmentSizes", "resultSegmentSizes"].into_iter().for_each(|name| op.remove_attr(name));
        for value in op.regions().into_iter().flat_map(|region| region.arguments()).chain(op.results()) {
            if let Type::Tensor(element, shape) = value.ty()
                && element.plain() != *element
            {
                value.set_type(&Type::Tensor(element.plain(), shape.clone()));
            }
        }
        for name in op.attr_names().into_iter().filter(|name| ["value", "tensor"].contains(name)) {
            let bad = |error| op.error(format!("has a bad tensor: {error}"));
            match op.attr(name) {
                Some(Attr::Dialect(_, text)) if text.starts_with("tensor_proto") => {
                    op.set_attr(name, &tensor_proto(&text, &mut allowance).map_err(bad)?);
                }
                Some(Attr::Splat(scalar, dims)) => allowance.splat(&scalar, &dims).map_err(bad)?,
                // MLIR holds a splat of any size, and one that is over our limits is left as text.
                Some(Attr::Other(_)) => {
                    let types = op.results().into_iter().filter_map(|result| result.tensor_type());
                    for ty in types.filter(|ty| ty.dims.iter().all(|&size| size >= 0)) {
                        ty.count().map_err(|error| op.error(format!("has a bad tensor: {error}")))?;
                    }
                }
                _ => {}
            }
        }
        if op.name() == "arith.constant" {
            let constant = Cursor::Before(op).make(op.location(), "tf.Const", &[], &op.result_types());
            constant.copy_attrs(op, |_| true);
            op.replace_with(&constant.results());
        }
    }
    module.functions().into_iter().for_each(|function| function.update_type());
    Ok(())
}

/// TensorFlow leaves out the attributes that the type of a handle or a list already tells.
fn restore_attrs(op: Operation) {
    let dtype = match op.name() {
        "tf.VarHandleOp" => "dtype",
        name if OPS.facts(name).makes_list => "element_dtype",
        _ => return,
    };
    if let Some(Type::Tensor(element, shape)) =
        op.results().first().and_then(|result| op.context().contents(result.ty()))
    {
        op.set_attr(dtype, &Attr::Type(element));
        if op.name() == "tf.VarHandleOp" {
            op.set_attr("shape", &Attr::Shape(shape));
        }
    }
}

/// `tensor_proto : "0x..."`, whose bytes are a prefix and then a tensor in the text format.
fn tensor_proto(text: &str, allowance: &mut Allowance) -> Result<Attr> {
    let digits = text.split('"').nth(1).unwrap_or_default().trim_start_matches("0x").as_bytes();
    let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<_> =
        digits.chunks(2).map(byte).collect::<Option<_>>().ok_or_else(|| invalid!("it is not hexadecimal"))?;
    let message =
        bytes.strip_prefix(b"tftensor$").ok_or_else(|| invalid!("it does not start with `tftensor$`"))?;
    let tensor = text_format::parse(message, "tensorflow.Tensor").map_err(|why| invalid!("{why}"))?;
    values::attribute(
        &proto::AttrValue { value: Some(proto::attr_value::Value::Tensor(tensor)) },
        allowance,
        &mut str::to_owned,
    )
}
