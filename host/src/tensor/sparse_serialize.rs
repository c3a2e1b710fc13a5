//! Sparse tensors as three serialized tensors: the indices, the values and the shape.

use tf2hlo_program::HostOp;
use tf2hlo_tensor::memory::Budget;

use super::prelude::*;
use super::sparse::{Indices, dense_count, matrix, sparse};

/// SerializeTensor or ParseTensor, with the type of its result.
struct Codec(Kernel);

impl Codec {
    fn new(op: &str, dtype: DType) -> Result<Self> {
        let prepare = crate::lookup(op).ok_or_else(|| invalid!("{op} has no kernel"))?;
        let op = HostOp { op: op.into(), results: vec![Some(dtype)], ..HostOp::default() };
        prepare(&Attrs::new(&op)).map(Self)
    }

    fn run(&self, x: Tensor) -> Result<Tensor> {
        Inputs(&self.0(Inputs(&[x.into()]))?).tensor(0).cloned()
    }

    /// Unlike SerializeTensor, these ops pack strings into the field for raw content, all lengths first.
    fn serialize(&self, x: Tensor) -> Result<Vec<u8>> {
        const CONTENT_TAG: u8 = 4 << 3 | 2;
        if x.strings().is_empty() {
            return Ok(self.run(x)?.strings().concat());
        }
        let mut header = self.run(zeros(DType::String, x.dims())?)?.strings().concat();
        // An empty string has added two bytes.
        header.truncate(header.len() - 2 * x.count());
        let lengths = x.strings().iter().flat_map(|string| varint(string.len())).collect_vec();
        let size = lengths.len() + x.strings().iter().map(Vec::len).sum::<usize>();
        room_for(size, 2)?;
        Ok([header, vec![CONTENT_TAG], varint(size).collect(), lengths, x.strings().concat()].concat())
    }

    fn parse(&self, bytes: &[u8]) -> Result<Value> {
        self.run(Tensor::from_strings(&[], vec![bytes.to_vec()])?).map(Value::from)
    }
}

/// Seven bits to a byte, the lowest first. The top bit says that more follow.
fn varint(number: usize) -> impl Iterator<Item = u8> {
    let rests = std::iter::successors(Some(number), |rest| (*rest > 0x7f).then_some(rest >> 7));
    rests.map(|rest| rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7)
}

fn serialize(_: &Attrs) -> Result<Kernel> {
    let codec = Codec::new("SerializeTensor", DType::String)?;
    kernel(move |inputs| {
        let parts = [inputs.ranked(0, 2)?, inputs.ranked(1, 1)?, inputs.ranked(2, 1)?];
        Ok([Tensor::from_strings(
            &[3],
            parts.into_iter().map(|x| codec.serialize(x.clone())).try_collect()?,
        )?])
    })
}

/// Each position of the first axis becomes a sparse tensor of its own.
fn serialize_rows(_: &Attrs) -> Result<Kernel> {
    let codec = Codec::new("SerializeTensor", DType::String)?;
    kernel(move |inputs| {
        let (indices, values, dims) = sparse(inputs, [0, 1, 2])?;
        ensure!(dims.len() > 1, "the shape is {dims:?}, expected at least two axes");
        dense_count(&dims).and(indices.check_inside(&dims)).and(indices.check_ordered())?;
        let (rows, mut budget) = (bounded(dims[0], "rows", 3 * size_of::<Vec<u8>>())?, Budget::default());
        let (mut strings, mut end) = (reserved(3 * rows)?, 0);
        for row in 0..dims[0] {
            let (start, count) =
                (end, (end..indices.count).take_while(|&at| indices.row(at)[0] == row).count());
            end += count;
            let own =
                matrix(count, dims.len() - 1, (start..end).flat_map(|at| &indices.row(at)[1..]).copied())?;
            for part in [own, narrow(values, 0, start as i64, count as i64)?, vector(DType::I64, &dims[1..])?]
            {
                let string = codec.serialize(part)?;
                budget.spend(tf2hlo_tensor::memory::heap_size(string.len()))?;
                strings.push(string);
            }
        }
        Ok([Tensor::from_strings(&[dims[0], 3], strings)?])
    })
}

/// Stacks the sparse tensors along the input's leading axes. Each other axis gets the greatest of their sizes.
fn deserialize(attrs: &Attrs) -> Result<Kernel> {
    let [numbers, elements] =
        [DType::I64, attrs.result_dtype(1)?].map(|dtype| Codec::new("ParseTensor", dtype));
    let (numbers, elements) = (numbers?, elements?);
    kernel(move |inputs| {
        let (x, strings) = (inputs.tensor(0)?, inputs.strings(0)?);
        let outer = x.dims().strip_suffix(&[3]).filter(|_| x.count() > 0);
        let outer =
            outer.ok_or_else(|| invalid!("the input is {}, expected rows of three strings", x.ty()))?;
        let (mut flat, mut values, mut inner) = (Vec::new(), Vec::new(), None);
        let (strides, mut budget) = (strides(outer), Budget::default());
        for (at, parts) in (0..).zip(strings.chunks(3)) {
            let parts = [numbers.parse(&parts[0])?, elements.parse(&parts[1])?, numbers.parse(&parts[2])?];
            let (indices, own, dims) = sparse(Inputs(&parts), [0, 1, 2])?;
            let inner = inner.get_or_insert_with(|| dims.clone());
            ensure!(
                inner.len() == dims.len(),
                "the sparse tensors have the ranks {} and {}",
                inner.len(),
                dims.len()
            );
            inner.iter_mut().zip(dims).for_each(|(most, size)| *most = size.max(*most));
            budget.spend(own.bytes().len() + size_of_val(own.strings()))?;
            budget.grow(&mut flat, indices.count * (outer.len() + indices.rank))?;
            for index in indices.rows() {
                flat.extend(strides.iter().zip(outer).map(|(stride, size)| at / stride % size));
                flat.extend(index);
            }
            values.push(own.clone());
        }
        let (values, dims) =
            (concat(&values.iter().collect_vec(), 0)?, [outer, &inner.unwrap_or_default()].concat());
        let indices = Indices::new(values.count(), dims.len(), flat)?;
        // TensorFlow reshapes the stack, which would move an entry that lies outside it.
        if outer.len() > 1 {
            dense_count(&dims).and(indices.check_inside(&dims))?;
        }
        Ok([indices.tensor()?, values, vector(DType::I64, &dims)?])
    })
}

pub const KERNELS: Kernels = &[
    host("DeserializeManySparse", deserialize),
    host("DeserializeSparse", deserialize),
    host("SerializeManySparse", serialize_rows),
    host("SerializeSparse", serialize),
];
