//! From a module of StableHLO to VHLO, in which every op spells out all of its attributes.

use std::fmt;
use std::str::FromStr;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::codes::{ELEMENTS, ENUMS, attr, builtin, section, ty};
use super::encode::Dialect::{Builtin, Vhlo};
use super::encode::{Bytes, Tables, flagged, zigzag};
use super::ops;
use crate::error::{Error, Result, unsupported};
use crate::ir::{Attr, Block, Context, Function, Module, Operation, Type, Value};

/// A version of StableHLO 1. Every later one reads what is written for it.
#[derive(Clone, Copy)]
pub struct Version {
    minor: u32,
    patch: u32,
}

/// The first that has all the ops which tf2hlo writes. The runtime takes no plugin that is older.
pub const OLDEST: Version = Version { minor: 4, patch: 0 };
const NEWEST: Version = Version { minor: 20, patch: 0 };

/// The attributes whose integers have 32 bits.
const NARROW: [&str; 3] = ["exponent_bits", "mantissa_bits", Function::ALIAS];

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split('.').map(|part| part.parse().ok()).collect_vec()[..] {
            [Some(1), Some(minor), Some(patch)] if (OLDEST.minor..=NEWEST.minor).contains(&minor) => {
                Ok(Self { minor, patch })
            }
            _ => Err(Error::Input(format!(
                "the VHLO version is `{text}`, expected one from {OLDEST} to {NEWEST}"
            ))),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}.{}", self.minor, self.patch)
    }
}

/// Like [`write`], for the text that tf2hlo emits.
pub fn of_text(text: &str, name: &str, version: Version) -> Result<Vec<u8>> {
    write(Context::new().parse(text, name)?, version)
}

pub fn write(module: Module, version: Version) -> Result<Vec<u8>> {
    let _span = tracing::info_span!("write VHLO").entered();
    let mut writer = Writer {
        tables: Tables::default(),
        version,
        numbers: Default::default(),
        reserved: 0,
        ops: Default::default(),
    };
    let ir = writer.op(Bytes::of([flagged(1, false)]), module.op)?;
    Ok(writer.tables.finish(&format!("StableHLO_v{version}"), &ir))
}

struct Writer<'c> {
    tables: Tables,
    version: Version,
    numbers: FxHashMap<Value<'c>, u64>,
    /// How many numbers the enclosing regions have set aside for their values.
    reserved: u64,
    /// For each op's name, its place in the table and its attributes.
    ops: FxHashMap<&'c str, (u64, &'static str)>,
}

impl<'c> Writer<'c> {
    fn op(&mut self, out: Bytes, op: Operation<'c>) -> Result<Bytes> {
        let (name, own_names) = self.name(op)?;
        let mut given = flat_attributes(op)?;
        let own = own_names.split_whitespace().map(|name| match given.shift_remove(name) {
            Some(value) => self.attribute(name, &value, op),
            None => self.default(name, op),
        });
        let own: Vec<_> = own.try_collect()?;
        let others = self.other_attributes(given, op)?;
        let results: Vec<_> = op.results().iter().map(|value| self.ty(value.ty())).try_collect()?;
        let operands =
            op.operands().iter().map(|value| self.numbers.get(value).copied()).collect::<Option<Vec<_>>>();
        let (operands, regions) =
            (operands.ok_or_else(|| op.error("uses a value before it is made"))?, op.regions());

        let parts = [
            others.is_some(),
            !results.is_empty(),
            !operands.is_empty(),
            false,
            !regions.is_empty(),
            false,
            !own.is_empty(),
        ];
        let mask = parts.iter().rfold(0, |mask, &is_present| mask << 1 | u8::from(is_present));
        let mut out = out.number(name).raw(&[mask]).number(self.location(op.location().node()));
        let properties = (!own.is_empty()).then(|| self.tables.properties(own));
        out = others.into_iter().chain(properties).fold(out, Bytes::number);
        out =
            [results, operands].iter().filter(|list| !list.is_empty()).fold(out, |out, list| out.list(list));
        if regions.is_empty() {
            return Ok(out);
        }
        // Such an op uses nothing from outside, and its regions are a section of their own.
        let is_closed = matches!(op.name(), "builtin.module" | "func.func");
        let out = out.number(flagged(regions.len() as u64, is_closed));
        if !is_closed {
            return regions.into_iter().try_fold(out, |out, region| self.region(out, region));
        }
        let outer = std::mem::take(&mut self.reserved);
        let inside =
            regions.into_iter().try_fold(Bytes::default(), |out, region| self.region(out, region))?;
        self.reserved = outer;
        Ok(out.section(section::IR, &inside))
    }

    fn region(&mut self, out: Bytes, block: Block<'c>) -> Result<Bytes> {
        let (arguments, ops, first) = (block.arguments(), block.operations(), self.reserved);
        let values = arguments.iter().copied().chain(ops.iter().flat_map(|op| op.results())).collect_vec();
        self.reserved += values.len() as u64;
        let mut out =
            out.list(&[values.len() as u64]).number(flagged(ops.len() as u64, !arguments.is_empty()));
        self.numbers.extend(values.into_iter().zip(first..));
        if !arguments.is_empty() {
            let types = arguments.iter().map(|value| self.ty(value.ty()).map(|ty| flagged(ty, false)));
            // The zero says that the order of their uses is not kept.
            out = out.list(&types.collect::<Result<Vec<_>>>()?).raw(&[0]);
        }
        let out = ops.into_iter().try_fold(out, |out, op| self.op(out, op))?;
        self.reserved = first;
        Ok(out)
    }

    fn name(&mut self, op: Operation<'c>) -> Result<(u64, &'static str)> {
        if let Some(&known) = self.ops.get(op.name()) {
            return Ok(known);
        }
        let found = match op.name().split_once('.') {
            Some(("builtin", name @ "module")) => (self.tables.op_name(Builtin, name), ""),
            Some((dialect, name)) if dialect == "func" || op.is_stablehlo() => {
                let (name, attributes) = ops::as_of(name, self.version.minor);
                (self.tables.op_name(Vhlo, &name), attributes)
            }
            _ => return Err(unsupported!("{}: `{}` is not an op of StableHLO", op.location(), op.name())),
        };
        self.ops.insert(op.name(), found);
        Ok(found)
    }

    fn vhlo(&mut self, numbers: impl IntoIterator<Item = u64>) -> u64 {
        self.tables.attribute(Vhlo, Bytes::of(numbers))
    }

    fn builtin_string(&mut self, text: &str) -> u64 {
        let text = self.tables.string(text.as_bytes());
        self.tables.attribute(Builtin, Bytes::of([builtin::STRING, text]))
    }

    fn location(&mut self, node: Option<String>) -> u64 {
        let unknown = self.tables.attribute(Builtin, Bytes::of([builtin::UNKNOWN_LOCATION]));
        node.map_or(unknown, |node| {
            let name = self.builtin_string(&node);
            self.tables.attribute(Builtin, Bytes::of([builtin::NAME_LOCATION, name, unknown]))
        })
    }

    /// The dictionary of those that the op's definition does not have. The module's stay MLIR's own.
    fn other_attributes(&mut self, given: IndexMap<&str, Attr>, op: Operation) -> Result<Option<u64>> {
        let mut fields = Bytes::of([builtin::DICTIONARY, given.len() as u64]);
        for (name, value) in &given {
            let value = match (op.name(), value) {
                ("builtin.module", &Attr::Int(count)) => {
                    let i32 = self.tables.ty(Builtin, Bytes::of([builtin::INTEGER_TYPE, 32 << 2]));
                    self.tables.attribute(Builtin, Bytes::of([builtin::INTEGER, i32, zigzag(count)]))
                }
                ("builtin.module", Attr::Str(text)) => self.builtin_string(&String::from_utf8_lossy(text)),
                // One without a dialect's prefix would change what the op means.
                _ if name.contains('.') && op.name() != "builtin.module" => {
                    self.attribute(name, value, op)?
                }
                _ => return Err(unknown(name, op)),
            };
            fields = fields.number(self.builtin_string(name)).number(value);
        }
        Ok((!given.is_empty()).then(|| self.tables.attribute(Builtin, fields)))
    }

    fn attribute(&mut self, name: &str, value: &Attr, op: Operation) -> Result<u64> {
        let bytes = match value {
            &Attr::Bool(flag) => Bytes::of([attr::BOOL, flag.into()]),
            &Attr::Int(version) if name == "api_version" => Bytes::of([attr::API_VERSION, version as u64]),
            &Attr::Int(number) if NARROW.contains(&name) => {
                Bytes::of([attr::INTEGER, self.element(DType::I32)?, zigzag((number as u32).into())])
            }
            &Attr::Int(number) => Bytes::of([attr::INTEGER, self.element(DType::I64)?, zigzag(number)]),
            Attr::Str(text) => Bytes::of([attr::STRING, self.tables.string(text)]),
            Attr::Symbol(name) => Bytes::of([attr::STRING, self.tables.string(name.as_bytes())]),
            Attr::Ints(numbers) => {
                return self.attribute(
                    name,
                    &Attr::Dense(Tensor::new(&[numbers.len() as i64], numbers)?),
                    op,
                );
            }
            Attr::Dense(tensor) => self.tensor(tensor, tensor.dims())?,
            Attr::Splat(scalar, dims) => self.tensor(scalar, dims)?,
            // The layouts of our kernels' operands and results, which are all row-major.
            Attr::List(_) if name == "operand_layouts" => self.layouts(op.operands()),
            Attr::List(_) if name == "result_layouts" => self.layouts(op.results()),
            Attr::List(items) => {
                let items: Vec<_> = items.iter().map(|item| self.attribute(name, item, op)).try_collect()?;
                Bytes::of([attr::ARRAY]).list(&items)
            }
            Attr::Dict(fields) => {
                let mut bytes = Bytes::of([attr::DICTIONARY, fields.len() as u64]);
                for (key, value) in fields {
                    bytes = bytes.number(self.attribute(key, &Attr::string(key), op)?);
                    bytes = bytes.number(self.attribute(key, value, op)?);
                }
                bytes
            }
            Attr::FunctionType(inputs, results) => {
                let [inputs, results] = [inputs, results]
                    .map(|types| types.iter().map(|it| self.ty(it)).collect::<Result<Vec<_>>>());
                Bytes::of([
                    attr::TYPE,
                    self.tables.ty(Vhlo, Bytes::of([ty::FUNCTION]).list(&inputs?).list(&results?)),
                ])
            }
            Attr::Dialect(_, case) => Bytes::of(enum_case(case).ok_or_else(|| unknown(name, op))?),
            _ => return Err(unknown(name, op)),
        };
        Ok(self.tables.attribute(Vhlo, bytes))
    }

    /// What stands for an attribute that StableHLO lets an op leave out.
    fn default(&mut self, name: &str, op: Operation) -> Result<u64> {
        let value = match name {
            "api_version" => Attr::Int(1),
            "channel_id" => Attr::Int(0),
            "backend_config" | "sym_visibility" => Attr::string(""),
            "has_side_effect"
            | "indices_are_sorted"
            | "is_stable"
            | "unique_indices"
            | "use_global_device_ids" => Attr::Bool(false),
            "input_batching_dims"
            | "known_expanding_dimensions"
            | "known_nonexpanding_dimensions"
            | "operand_batching_dims"
            | "scatter_indices_batching_dims"
            | "start_indices_batching_dims" => Attr::Ints(Vec::new()),
            "window_reversal" => {
                let axes = op.ints_attr("window_strides").len() as i64;
                Attr::Splat(Tensor::from_scalars(TensorType::new(DType::Bool, []), [false])?, vec![axes])
            }
            "arg_attrs"
            | "called_computations"
            | "operand_layouts"
            | "output_operand_aliases"
            | "res_attrs"
            | "result_layouts"
            | "result_tilings" => return Ok(self.vhlo([attr::ARRAY, 0])),
            "compare_type" => return Ok(self.vhlo([attr::COMPARE_TYPE, 0])),
            "precision_config" => {
                let default = self.vhlo([attr::PRECISION, 0]);
                return Ok(self.vhlo([attr::ARRAY, 2, default, default]));
            }
            "result_accuracy" => {
                let mode = self.vhlo([attr::ACCURACY_MODE, 0]);
                return Ok(self.vhlo([attr::ACCURACY, 0, 0, 0, mode]));
            }
            // A product that asks for no particular algorithm.
            "accumulation_type"
            | "allow_imprecise_accumulation"
            | "lhs_component_count"
            | "lhs_precision_type"
            | "num_primitive_operations"
            | "rhs_component_count"
            | "rhs_precision_type" => {
                let none = self.tables.ty(Vhlo, Bytes::of([ty::NONE]));
                return Ok(self.vhlo([attr::TYPE, none]));
            }
            _ => return Err(op.error(format!("lacks the attribute `{name}`"))),
        };
        self.attribute(name, &value, op)
    }

    /// `elements` are all of them, or the one that is repeated. Booleans take a bit each.
    fn tensor(&mut self, elements: &Tensor, dims: &[i64]) -> Result<Bytes> {
        let element = self.element(elements.dtype())?;
        let start = Bytes::of([attr::TENSOR, self.ranked(dims, element)]);
        let byte = |flags: &[u8]| flags.iter().rfold(0, |byte, flag| byte << 1 | flag);
        Ok(match (elements.dtype(), elements.bytes()) {
            _ if dims.contains(&0) => start.blob(&[]),
            (DType::Bool, &[flag]) => start.blob(&[flag * 0xff]),
            (DType::Bool, flags) => start.blob(&flags.chunks(8).map(byte).collect_vec()),
            (_, bytes) => start.blob(bytes),
        })
    }

    fn layouts(&mut self, values: Vec<Value>) -> Bytes {
        let index = self.tables.ty(Vhlo, Bytes::of([ty::INDEX]));
        let layout = |value: Value| {
            let rank = value.tensor_type().map_or(0, |ty| ty.dims.len() as i64);
            let axes = (0..rank).rev().flat_map(i64::to_le_bytes).collect_vec();
            let bytes = Bytes::of([attr::TENSOR, self.ranked(&[rank], index)]).blob(&axes);
            self.tables.attribute(Vhlo, bytes)
        };
        Bytes::of([attr::ARRAY]).list(&values.into_iter().map(layout).collect_vec())
    }

    fn ty(&mut self, ty: &Type) -> Result<u64> {
        let (Type::Tensor(_, shape), Some(dtype)) = (ty, ty.dtype()) else {
            return Err(unsupported!("{ty} is not a tensor of numbers"));
        };
        let element = self.element(dtype)?;
        Ok(match shape.dims() {
            Some(dims) => self.ranked(dims, element),
            None => self.tables.ty(Vhlo, Bytes::of([ty::UNRANKED, element])),
        })
    }

    fn ranked(&mut self, dims: &[i64], element: u64) -> u64 {
        let sizes = dims.iter().map(|&size| zigzag(if size < 0 { i64::MIN } else { size })).collect_vec();
        self.tables.ty(Vhlo, Bytes::of([ty::TENSOR]).list(&sizes).number(element))
    }

    fn element(&mut self, dtype: DType) -> Result<u64> {
        let bytes = match ELEMENTS.iter().find(|(_, own)| *own == dtype) {
            Some(&(code, _)) => Bytes::of([code]),
            None if dtype.is_complex() => Bytes::of([ty::COMPLEX, self.element(dtype.real())?]),
            None => return Err(unsupported!("StableHLO has no type for {dtype}")),
        };
        Ok(self.tables.ty(Vhlo, bytes))
    }
}

fn unknown(name: &str, op: Operation) -> Error {
    unsupported!("{}: the attribute `{name}` of `{}` cannot be written as VHLO", op.location(), op.name())
}

/// The attribute and the number of a case such as `fft_type RFFT`.
fn enum_case(spelled: &str) -> Option<[u64; 2]> {
    let (kind, case) = spelled.split_whitespace().collect_tuple()?;
    let &(_, code, cases) = ENUMS.iter().find(|(name, ..)| *name == kind)?;
    Some([code, cases.split(' ').position(|own| own == case)? as u64])
}

/// An op's attributes, with each field of its dimension numbers as one of them.
fn flat_attributes(op: Operation<'_>) -> Result<IndexMap<&str, Attr>> {
    let mut flat = IndexMap::new();
    for (name, value) in op.attrs() {
        match value {
            Attr::Numbers(numbers) => {
                numbers.fields().for_each(|(name, value)| drop(flat.insert(name, value)))
            }
            _ if name == "dimension_numbers" => {
                let fields: [(&str, _); _] = op.convolution_fields().ok_or_else(|| unknown(name, op))?;
                flat.extend(fields);
            }
            _ => drop(flat.insert(name, value)),
        }
    }
    Ok(flat)
}
