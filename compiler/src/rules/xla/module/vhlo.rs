//! The attributes and types of VHLO, the frozen form in which StableHLO is stored.

use bytes::Bytes;
use tf2hlo_tensor::{Shape, Tensor, TensorType};

use super::bytecode::{Entry, Node, Reader, Tables, entry, malformed};
use crate::rules::prelude::*;
use crate::rules::xla::numbers::{axes, axis};

/// An op's own attributes, in the order in which they are stored, for each version of the op that
/// has any that are read. A version that is not here may mean something else, and is refused.
#[rustfmt::skip]
const ATTRIBUTES: &[(&str, &str)] = &[
    ("broadcast_in_dim_v1", "broadcast_dimensions"),
    ("call_v1", "callee"),
    ("compare_v1", "compare_type comparison_direction"),
    ("composite_v1 composite_v2", "composite_attributes decomposition"),
    ("concatenate_v1 get_dimension_size_v1 sort_v1", "dimension"),
    ("constant_v1", "value"),
    ("convolution_v1 dynamic_conv_v1",
     "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
      input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
      kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
      output_spatial_dimensions padding precision_config rhs_dilation window_reversal window_strides"),
    ("dynamic_conv_v2",
     "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
      input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
      kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
      output_spatial_dimensions precision_config rhs_dilation window_reversal window_strides"),
    ("custom_call_v1 custom_call_v2", "api_version backend_config call_target_name called_computations has_side_effect"),
    ("dot_general_v1",
     "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
      rhs_contracting_dimensions"),
    ("dot_general_v2",
     "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
      lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config \
      rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions"),
    ("dynamic_broadcast_in_dim_v1", "broadcast_dimensions"),
    ("dynamic_gather_v1", "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"),
    ("dynamic_gather_v2",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims \
      start_index_map start_indices_batching_dims"),
    ("dynamic_iota_v1 iota_v1", "iota_dimension"),
    ("dynamic_slice_v1", "slice_sizes"),
    ("fft_v1", "fft_length fft_type"),
    ("func_v1", "arg_attrs function_type res_attrs sym_name"),
    ("gather_v1", "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map"),
    ("gather_v2",
     "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims slice_sizes \
      start_index_map start_indices_batching_dims"),
    ("pad_v1", "edge_padding_high edge_padding_low interior_padding"),
    ("reduce_v1 reverse_v1", "dimensions"),
    ("reduce_precision_v1", "exponent_bits mantissa_bits"),
    ("reduce_window_v1", "base_dilations padding window_dilations window_dimensions window_strides"),
    ("scatter_v1",
     "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices \
      update_window_dims"),
    ("scatter_v2",
     "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
      scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices update_window_dims"),
    ("select_and_scatter_v1", "padding window_dimensions window_strides"),
    ("slice_v1", "limit_indices start_indices strides"),
    ("transpose_v1", "permutation"),
    // These add only a wish for accuracy, which the CPU does not heed.
    ("cbrt_v2 cosine_v2 exponential_v2 exponential_minus_one_v2 log_v2 log_plus_one_v2 logistic_v2 rsqrt_v2 \
      sine_v2 sqrt_v2 tan_v2 tanh_v2", ""),
];

/// The most elements in an attribute that lists sizes or axes.
const MAX_LIST: usize = 1 << 10;

impl<'m> Node<'m> {
    fn own_attributes(&self) -> Option<&'static str> {
        ATTRIBUTES.iter().find(|(ops, _)| ops.split(' ').any(|op| op == self.name)).map(|&(_, names)| names)
    }

    /// The name in StableHLO, if this is a version of the op that is known.
    pub fn stable_name(&self) -> Option<&'m str> {
        let (name, version) = self.name.rsplit_once("_v").filter(|_| self.dialect == "vhlo")?;
        (version == "1" || self.own_attributes().is_some()).then_some(name)
    }
}

pub enum Type {
    Tensor(DType, Shape),
    Token,
}

impl Entry<'_> {
    /// The number that tells which kind of attribute or type this is, and the bytes after it.
    fn open(&self) -> Result<(u64, Reader<'_>)> {
        let mut reader = self.bytes.ok_or_else(malformed)?;
        Ok((reader.number()?, reader))
    }
}

impl<'m> Tables<'m> {
    pub fn attribute(&'m self, node: &Node, name: &str) -> Result<Option<Attribute<'m>>> {
        let place = node.own_attributes().and_then(|names| names.split(' ').position(|own| own == name));
        match (node.properties.zip(place), node.dictionary) {
            (Some((mut properties, place)), _) => {
                (0..place).try_for_each(|_| properties.index().map(drop))?;
                Ok(Some(Attribute { tables: self, index: properties.index()? }))
            }
            (None, Some(index)) => Attribute { tables: self, index }.field(name),
            (None, None) => Ok(None),
        }
    }

    fn open_type(&self, index: usize) -> Result<(u64, Reader<'_>)> {
        match entry(&self.types, index)? {
            ty @ Entry { dialect: "vhlo", .. } => ty.open(),
            Entry { dialect, .. } => Err(unsupported!("it uses a type of the dialect `{dialect}`")),
        }
    }

    pub fn ty(&self, index: usize) -> Result<Type> {
        let (kind, mut reader) = self.open_type(index)?;
        let shape = match kind {
            20 => Shape::new(&reader.list(|reader| Ok(reader.signed()?.max(-1)))?),
            22 => return Ok(Type::Token),
            25 => Shape::UNKNOWN,
            _ => return Err(unsupported!("tuples, buffers and bounded sizes are not supported")),
        };
        Ok(Type::Tensor(self.dtype(reader.index()?)?, shape))
    }

    fn dtype(&self, index: usize) -> Result<DType> {
        let (kind, mut reader) = self.open_type(index)?;
        let part = if kind == 1 { Some(self.open_type(reader.index()?)?.0) } else { None };
        Ok(match (kind, part) {
            (0, _) => DType::Bool,
            (1, Some(4)) => DType::C64,
            (1, Some(5)) => DType::C128,
            (2..=5, _) => [DType::BF16, DType::F16, DType::F32, DType::F64][kind as usize - 2],
            (9, _) => DType::I64,
            (11..=14, _) => [DType::I8, DType::I16, DType::I32, DType::I64][kind as usize - 11],
            (16..=19, _) => [DType::U8, DType::U16, DType::U32, DType::U64][kind as usize - 16],
            _ => {
                return Err(unsupported!(
                    "quantized types, and floats and integers this narrow, are not supported"
                ));
            }
        })
    }
}

#[derive(Clone, Copy)]
pub struct Attribute<'m> {
    tables: &'m Tables<'m>,
    pub index: usize,
}

impl<'m> Attribute<'m> {
    /// The contents of an attribute that must be of a certain kind, in VHLO or else in MLIR itself.
    fn open(self, vhlo: u64, builtin: Option<u64>) -> Result<Reader<'m>> {
        let attribute = entry(&self.tables.attributes, self.index)?;
        match (attribute.dialect, attribute.open()?) {
            ("vhlo", (kind, reader)) if kind == vhlo => Ok(reader),
            ("builtin", (kind, reader)) if Some(kind) == builtin => Ok(reader),
            _ => Err(malformed()),
        }
    }

    fn next(self, reader: &mut Reader) -> Result<Self> {
        Ok(Self { index: reader.index()?, ..self })
    }

    pub fn items(self) -> Result<Vec<Self>> {
        self.open(1, None)?.list(|reader| self.next(reader))
    }

    pub fn field(self, name: &str) -> Result<Option<Self>> {
        for (key, value) in
            self.open(6, Some(1))?.list(|reader| Ok((self.next(reader)?, self.next(reader)?)))?
        {
            if key.text()? == name {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub fn text(self) -> Result<&'m str> {
        self.tables.text(self.open(14, Some(2))?.index()?)
    }

    pub fn flag(self) -> Result<bool> {
        match self.open(2, Some(8))?.0 {
            // A number in VHLO, and a type and a byte in MLIR itself.
            [number] => Ok(*number != 1),
            bytes => Ok(bytes.last() == Some(&1)),
        }
    }

    /// The case of an enum of this kind.
    pub fn case<T: Copy>(self, kind: u64, cases: &[T]) -> Result<T> {
        entry(cases, self.open(kind, None)?.index()?).copied()
    }

    /// Whether this stands for the lack of a type.
    pub fn is_none(self) -> Result<bool> {
        Ok(self.tables.open_type(self.open(17, None)?.index()?)?.0 == 33)
    }

    pub fn int(self) -> Result<i64> {
        let mut reader = self.open(9, None)?;
        match self.tables.dtype(reader.index()?)? {
            DType::I32 => Ok((reader.signed()? as i32).into()),
            DType::I64 => reader.signed(),
            _ => Err(malformed()),
        }
    }

    pub fn axis(self) -> Result<usize> {
        axis(self.int()?)
    }

    /// A tensor's type, and either all its elements or the one that it repeats.
    pub fn tensor(self) -> Result<(TensorType, Tensor)> {
        let mut reader = self.open(15, None)?;
        let (Type::Tensor(dtype, shape), bytes) = (self.tables.ty(reader.index()?)?, reader.blob()?) else {
            return Err(malformed());
        };
        let ty = TensorType::new(dtype, shape.static_dims().ok_or_else(malformed)?);
        let (count, is_bool) = (ty.count()?, dtype == DType::Bool);
        let elements = match bytes {
            [byte @ (0 | 0xff)] if is_bool => Tensor::from_scalars(TensorType::new(dtype, []), [*byte != 0]),
            _ if is_bool && bytes.len() == count.div_ceil(8) => {
                Tensor::from_scalars(ty.clone(), (0..count).map(|at| bytes[at / 8] >> (at % 8) & 1 == 1))
            }
            _ => {
                let stored =
                    if bytes.len() == dtype.size() { TensorType::new(dtype, []) } else { ty.clone() };
                let truth = || bytes.iter().map(|&byte| u8::from(byte != 0)).collect();
                Tensor::from_bytes(stored, if is_bool { truth() } else { Bytes::copy_from_slice(bytes) })
            }
        };
        Ok((ty, elements?))
    }

    pub fn ints(self) -> Result<Vec<i64>> {
        let (ty, elements) = self.tensor()?;
        ensure!(ty.count()? <= MAX_LIST && !ty.dtype.is_float(), "{ty} is no list of sizes or axes");
        Ok(elements.scalars().cycle().take(ty.count()?).map(|element| element.to_i128() as i64).collect())
    }

    pub fn axes(self) -> Result<Vec<usize>> {
        axes(&self.ints()?)
    }
}
