//! Tensors as TensorFlow's `TensorProto` messages.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use bytes::Bytes;
use prost::Message;
use prost::encoding::decode_varint;

use crate::writer::assemble;
use crate::{DType, Error, Result, Tensor, TensorType, ensure};

/// Each type with its `DataType` number.
const NUMBERS: [(DType, i32); 16] = [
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

/// A type's number in TensorFlow's `DataType`.
pub fn number_of(dtype: DType) -> i32 {
    NUMBERS.iter().find(|(known, _)| *known == dtype).map_or(0, |&(_, number)| number)
}

pub fn dtype_of(number: i32) -> Option<DType> {
    NUMBERS.iter().find(|(_, known)| *known == number).map(|&(dtype, _)| dtype)
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorProto {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<ShapeProto>,
    /// All the elements. If it is empty, the list for their type has them.
    #[prost(bytes = "bytes", tag = "4")]
    content: Bytes,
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

#[derive(Clone, PartialEq, Message)]
struct ShapeProto {
    #[prost(message, repeated, tag = "2")]
    dims: Vec<DimProto>,
}

#[derive(Clone, PartialEq, Message)]
struct DimProto {
    #[prost(int64, tag = "1")]
    size: i64,
}

impl TensorProto {
    fn without_numbers(tensor: &Tensor) -> Self {
        Self {
            dtype: number_of(tensor.dtype()),
            shape: Some(ShapeProto { dims: tensor.dims().iter().map(|&size| DimProto { size }).collect() }),
            strings: tensor.strings().to_vec(),
            ..Self::default()
        }
    }

    /// A message with the numbers in `tensor_content`.
    pub fn packed(tensor: &Tensor) -> Self {
        Self { content: Bytes::copy_from_slice(tensor.bytes()), ..Self::without_numbers(tensor) }
    }

    /// A message with the numbers in the list for their type, such as `float_val`.
    pub fn listed(tensor: &Tensor) -> Self {
        fn widened<T: Pod + Into<i32>>(bytes: &[u8]) -> Vec<i32> {
            pod_collect_to_vec::<u8, T>(bytes).into_iter().map(T::into).collect()
        }
        let (mut proto, bytes) = (Self::without_numbers(tensor), tensor.bytes());
        match tensor.dtype() {
            DType::String => {}
            DType::Bool => proto.booleans = bytes.iter().map(|&byte| byte != 0).collect(),
            DType::I8 => proto.ints = widened::<i8>(bytes),
            DType::U8 => proto.ints = widened::<u8>(bytes),
            DType::I16 => proto.ints = widened::<i16>(bytes),
            DType::U16 => proto.ints = widened::<u16>(bytes),
            DType::F16 | DType::BF16 => proto.halves = widened::<u16>(bytes),
            DType::I32 => proto.ints = pod_collect_to_vec(bytes),
            DType::I64 => proto.longs = pod_collect_to_vec(bytes),
            DType::U32 => proto.unsigned_ints = pod_collect_to_vec(bytes),
            DType::U64 => proto.unsigned_longs = pod_collect_to_vec(bytes),
            DType::F32 => proto.floats = pod_collect_to_vec(bytes),
            DType::F64 => proto.doubles = pod_collect_to_vec(bytes),
            DType::C64 => proto.complex_floats = pod_collect_to_vec(bytes),
            DType::C128 => proto.complex_doubles = pod_collect_to_vec(bytes),
        }
        proto
    }

    pub fn tensor_type(&self) -> Result<TensorType> {
        let unknown =
            || Error::Invalid(format!("the tensor has type number {}, which is not supported", self.dtype));
        let dtype = dtype_of(self.dtype).ok_or_else(unknown)?;
        let dims = self.shape.iter().flat_map(|shape| &shape.dims).map(|dim| dim.size);
        let ty = TensorType::new(dtype, Vec::from_iter(dims));
        ty.count().map(|_| ty)
    }

    /// The bytes of memory that [`Self::to_tensor`] takes, which can be far more than the message has.
    pub fn tensor_size(&self) -> Result<usize> {
        let ty = self.tensor_type()?;
        if ty.dtype != DType::String {
            return ty.bytes();
        }
        let (count, listed) = (ty.count()?, self.strings.iter().map(Vec::len).sum::<usize>());
        let repeated =
            count.saturating_sub(self.strings.len()).saturating_mul(self.strings.last().map_or(0, Vec::len));
        Ok(repeated.saturating_add(count * size_of::<Vec<u8>>() + listed + self.content.len()))
    }

    /// As in TensorFlow, the last element of a list that is too short stands for the rest too.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let ty = self.tensor_type()?;
        let count = ty.count()?;
        match ty.dtype {
            _ if count == 0 => Tensor::zeros(ty),
            DType::String if self.content.is_empty() => assemble(ty, |out| {
                let last = self.strings.last().into_iter().cycle();
                self.strings.iter().chain(last).take(count).try_for_each(|string| out.push_joined(&[string]))
            }),
            DType::String => unpack_strings(&self.content, &ty)
                .ok_or_else(|| Error::Invalid(format!("the content does not make a {ty}"))),
            _ if !self.content.is_empty() => Tensor::from_foreign_bytes(ty, &self.content),
            dtype => Tensor::build(ty, |out| {
                let (size, filled) = (dtype.size(), self.copy_list(dtype, out));
                for at in (filled..count).filter(|_| filled > 0) {
                    out.copy_within((filled - 1) * size..filled * size, at * size);
                }
                Ok(())
            }),
        }
    }

    /// Copies as many elements of the list for this type as there is room for, and counts them.
    fn copy_list(&self, dtype: DType, out: &mut [u8]) -> usize {
        let size = dtype.size();
        let (list, width): (&[u8], _) = match dtype {
            DType::Bool => (cast_slice(&self.booleans), size),
            DType::I64 => (cast_slice(&self.longs), size),
            DType::U32 => (cast_slice(&self.unsigned_ints), size),
            DType::U64 => (cast_slice(&self.unsigned_longs), size),
            DType::F32 => (cast_slice(&self.floats), size),
            DType::F64 => (cast_slice(&self.doubles), size),
            DType::C64 => (cast_slice(&self.complex_floats), size),
            DType::C128 => (cast_slice(&self.complex_doubles), size),
            DType::F16 | DType::BF16 => (cast_slice(&self.halves), size_of::<i32>()),
            _ => (cast_slice(&self.ints), size_of::<i32>()),
        };
        let count = (list.len() / width).min(out.len() / size);
        if width == size {
            out[..count * size].copy_from_slice(&list[..count * size]);
        } else {
            let pairs = out.chunks_exact_mut(size).zip(list.chunks_exact(width));
            pairs.for_each(|(to, from)| to.copy_from_slice(&from[..size]));
        }
        count
    }
}

/// Reads a `tensor_content` of strings: the length of each as a varint, and then the bytes of them all.
pub fn unpack_strings(mut content: &[u8], ty: &TensorType) -> Option<Tensor> {
    let length = |_| usize::try_from(decode_varint(&mut content).ok()?).ok();
    let lengths: Vec<_> = (0..ty.count().ok()?).map(length).collect::<Option<_>>()?;
    let strings = lengths.into_iter().map(|length| Some(content.split_off(..length)?.to_vec()));
    Tensor::from_strings(&ty.dims, strings.collect::<Option<_>>()?).ok().filter(|_| content.is_empty())
}

impl Tensor {
    /// Copies little-endian numbers that another program wrote into aligned memory.
    #[doc(hidden)]
    pub fn from_foreign_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self> {
        let (expected, found) = (ty.bytes()?, bytes.len());
        ensure!(expected == found, "{ty} takes {expected} bytes, but there are {found}");
        let is_valid = ty.dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
        ensure!(is_valid, "the tensor has a boolean that is neither 0 nor 1");
        Self::copy_of(ty, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_comes_back_from_both_forms() {
        for (dtype, _) in NUMBERS {
            let tensor = match dtype {
                DType::String => Tensor::from_strings(&[2], vec![vec![255, 0], Vec::new()]),
                _ => Tensor::from_scalars(TensorType::new(dtype, [2, 2]), [0, 1, -3, 100]),
            };
            let tensor = tensor.unwrap();
            for proto in [TensorProto::packed(&tensor), TensorProto::listed(&tensor)] {
                let read = TensorProto::decode(&*proto.encode_to_vec()).unwrap();
                assert_eq!(read.to_tensor().unwrap(), tensor);
            }
        }
    }

    #[test]
    fn the_last_element_fills_a_short_list_and_counts_in_the_size() {
        let shape = Some(ShapeProto { dims: vec![DimProto { size: 4 }] });
        let bytes =
            TensorProto { dtype: 6, shape: shape.clone(), ints: vec![5, -2], ..TensorProto::default() };
        assert_eq!(bytes.to_tensor().unwrap().to_string(), "i8[4] 5 -2 -2 -2");
        let strings =
            TensorProto { dtype: 7, shape, strings: vec![vec![b'a'; 1000]], ..TensorProto::default() };
        assert_eq!(strings.to_tensor().unwrap().strings(), vec![vec![b'a'; 1000]; 4]);
        assert_eq!(strings.tensor_size().unwrap(), 4 * (1000 + size_of::<Vec<u8>>()));
    }
}
