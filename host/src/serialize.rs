//! Tensors as `TensorProto` messages.

use std::iter::repeat_n;

use prost::Message;
use prost::encoding::decode_varint;
use tf2hlo_tensor::{TensorType, memory};

use crate::prelude::*;
use crate::text::column::{Column, bound, scalar_string};

pub const KERNELS: Kernels = &[host("ParseTensor", parse), host("SerializeTensor", serialize)];

/// Each type with its `DataType` number.
const DTYPES: [(DType, i32); 16] = [
    (DType::F32, 1),
    (DType::F64, 2),
    (DType::I32, 3),
    (DType::U8, 4),
    (DType::I16, 5),
    (DType::I8, 6),
    (DType::String, 7),
    (DType::C64, 8),
    (DType::I64, 9),
    (DType::Bool, 10),
    (DType::BF16, 14),
    (DType::U16, 17),
    (DType::C128, 18),
    (DType::F16, 19),
    (DType::U32, 22),
    (DType::U64, 23),
];
const MAX_RANK: usize = 254;

#[derive(Message)]
struct TensorProto {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<ShapeProto>,
    /// All the elements. If it is empty, the list for their type has them.
    #[prost(bytes, tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    ints: Vec<i32>,
    #[prost(bytes, repeated, tag = "8")]
    strings: Vec<Vec<u8>>,
    #[prost(float, repeated, tag = "9")]
    complex_floats: Vec<f32>,
    #[prost(int64, repeated, tag = "10")]
    longs: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    booleans: Vec<bool>,
    #[prost(double, repeated, tag = "12")]
    complex_doubles: Vec<f64>,
    /// The bits of 16-bit floats.
    #[prost(int32, repeated, tag = "13")]
    halves: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    unsigned_ints: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    unsigned_longs: Vec<u64>,
}

#[derive(Message)]
struct ShapeProto {
    #[prost(message, repeated, tag = "2")]
    dims: Vec<DimProto>,
}

#[derive(Message)]
struct DimProto {
    #[prost(int64, tag = "1")]
    size: i64,
}

impl TensorProto {
    /// The bytes of the numbers in the list for their type.
    fn listed(&self, dtype: DType) -> Vec<u8> {
        fn bytes<T: Copy, const N: usize>(values: &[T], size: usize, encode: fn(T) -> [u8; N]) -> Vec<u8> {
            values.iter().flat_map(|&value| encode(value).into_iter().take(size)).collect()
        }
        let size = dtype.size();
        match dtype {
            DType::Bool => bytes(&self.booleans, size, |flag| [flag.into()]),
            DType::I64 => bytes(&self.longs, size, i64::to_le_bytes),
            DType::U32 => bytes(&self.unsigned_ints, size, u32::to_le_bytes),
            DType::U64 => bytes(&self.unsigned_longs, size, u64::to_le_bytes),
            DType::F16 | DType::BF16 => bytes(&self.halves, size, i32::to_le_bytes),
            DType::F32 => bytes(&self.floats, size, f32::to_le_bytes),
            DType::F64 => bytes(&self.doubles, size, f64::to_le_bytes),
            DType::C64 => bytes(&self.complex_floats, size, f32::to_le_bytes),
            DType::C128 => bytes(&self.complex_doubles, size, f64::to_le_bytes),
            _ => bytes(&self.ints, size, i32::to_le_bytes),
        }
    }

    fn into_tensor(self, ty: TensorType) -> Result<Tensor> {
        let (dtype, count, mut column) = (ty.dtype, ty.count()?, Column::new(ty.dtype));
        if count > 0 && !self.content.is_empty() {
            if dtype != DType::String {
                let is_valid = dtype != DType::Bool || self.content.iter().all(|&byte| byte <= 1);
                ensure!(is_valid, "the serialized tensor has a boolean that is neither 0 nor 1");
                return Ok(Tensor::from_bytes(ty, self.content.into())?);
            }
            let strings =
                unpack(&self.content, count).ok_or_else(|| invalid!("the content does not make a {ty}"))?;
            strings.into_iter().try_for_each(|string| column.push(string))?;
            return column.finish(&ty.dims);
        }
        let (numbers, zero) = (self.listed(dtype), vec![0; dtype.size()]);
        let listed: Box<dyn Iterator<Item = &[u8]>> = match dtype {
            DType::String => Box::new(self.strings.iter().map(Vec::as_slice)),
            _ => Box::new(numbers.chunks_exact(dtype.size())),
        };
        // The last one that is listed stands for the rest too.
        let last =
            listed.take(count).try_fold(&*zero, |_, element| column.push(element).map(|()| element))?;
        column.repeat(last, count - column.len())?;
        column.finish(&ty.dims)
    }
}

/// The length of each string as a varint, and then the bytes of them all.
fn unpack(mut content: &[u8], count: usize) -> Option<Vec<&[u8]>> {
    let lengths: Vec<_> =
        repeat_n((), count).map(|()| decode_varint(&mut content).ok()).collect::<Option<_>>()?;
    let strings =
        lengths.into_iter().map(|length| content.split_off(..length as usize)).collect::<Option<_>>();
    strings.filter(|_| content.is_empty())
}

fn parse(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let serialized = scalar_string(inputs, 0)?;
        // Two bytes of the message can become a string of 24, in a list that grows by doubling.
        memory::check(serialized.len().saturating_mul(24))?;
        let proto = TensorProto::decode(serialized)
            .map_err(|error| invalid!("it is not a serialized tensor: {error}"))?;
        match DTYPES.iter().find(|(_, number)| *number == proto.dtype) {
            Some(&(found, _)) => {
                ensure!(found == dtype, "the serialized tensor holds {found}, expected {dtype}");
            }
            None => {
                return Err(invalid!(
                    "the serialized tensor has type number {}, expected {dtype}",
                    proto.dtype
                ));
            }
        }
        let dims = proto.shape.iter().flat_map(|shape| &shape.dims).map(|dim| dim.size).collect_vec();
        ensure!(dims.len() <= MAX_RANK, "the serialized tensor has more than {MAX_RANK} axes");
        Ok([proto.into_tensor(TensorType::new(dtype, dims))?])
    })
}

fn serialize(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let tensor = inputs.tensor(0)?;
        let strings: usize = tensor.strings().iter().map(|string| string.len() + size_of::<Vec<u8>>()).sum();
        bound(tensor.bytes().len() + strings)?;
        let proto = TensorProto {
            dtype: DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).map_or(0, |&(_, number)| number),
            shape: Some(ShapeProto { dims: tensor.dims().iter().map(|&size| DimProto { size }).collect() }),
            content: tensor.bytes().to_vec(),
            strings: tensor.strings().to_vec(),
            ..TensorProto::default()
        };
        memory::check(proto.encoded_len())?;
        Ok([Tensor::from_strings(&[], vec![proto.encode_to_vec()])?])
    })
}
