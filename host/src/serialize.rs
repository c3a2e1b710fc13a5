//! ParseTensor and SerializeTensor.

use prost::Message;
use tf2hlo_tensor::memory;
use tf2hlo_tensor::proto::TensorProto;

use crate::prelude::*;
use crate::text::column::{bound, scalar_string};

pub const KERNELS: Kernels = &[host("ParseTensor", parse), host("SerializeTensor", serialize)];

fn parse(attrs: &Attrs) -> Result<Kernel> {
    let dtype = attrs.result_dtype(0)?;
    kernel(move |inputs| {
        let serialized = scalar_string(inputs, 0)?;
        // Two bytes of the message can become a string of 24, in a list that grows by doubling.
        memory::check(serialized.len().saturating_mul(24))?;
        let proto = TensorProto::decode(serialized)
            .map_err(|error| invalid!("it is not a serialized tensor: {error}"))?;
        let found = proto.tensor_type()?.dtype;
        ensure!(found == dtype, "the serialized tensor holds {found}, expected {dtype}");
        bound(proto.tensor_size()?)?;
        Ok([proto.to_tensor()?])
    })
}

fn serialize(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let tensor = inputs.tensor(0)?;
        bound(tensor.memory())?;
        let proto = TensorProto::packed(tensor);
        memory::check(proto.encoded_len())?;
        Ok([Tensor::from_strings(&[], vec![proto.encode_to_vec()])?])
    })
}
