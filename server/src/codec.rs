//! Protocol buffers for tonic, with a bound on the memory that a decoded message takes.
//!
//! Two bytes on the wire can become a struct of hundreds, so a limit on the wire is not enough.

use std::marker::PhantomData;

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{Message, Name};
use prost_reflect::{Kind, MessageDescriptor};
use tonic::codec::{DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::proto::descriptor;
use crate::status::{Result, Status, invalid};

/// The most that the structs and lists of a message may take, beside its raw bytes.
const MAX_DECODED: usize = 1 << 30;
/// No struct of a request is larger.
const PER_MESSAGE: usize = 512;
const PER_STRING: usize = 64;
const PER_NUMBER: usize = 8;

pub fn decode<M: Message + Name + Default>(bytes: Bytes) -> Result<M> {
    let could_be_too_large = bytes.len() > MAX_DECODED / PER_MESSAGE;
    if could_be_too_large && decoded_size(&descriptor::<M>(), &bytes) > MAX_DECODED {
        return Err(Status::resource_exhausted(
            "the request has too many fields: decoded, they would take over 1 GiB",
        ));
    }
    M::decode(bytes).map_err(|error| invalid!("the request is not valid: {error}"))
}

/// It counts up to the first damage, where decoding stops too. No message of a request holds its own type.
fn decoded_size(message: &MessageDescriptor, mut bytes: &[u8]) -> usize {
    let mut next = || {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        if wire_type != WireType::LengthDelimited {
            return skip_field(wire_type, number, &mut bytes, DecodeContext::default())
                .ok()
                .map(|()| PER_NUMBER);
        }
        let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
        let content = bytes.split_off(..length)?;
        Some(match message.get_field(number).map(|field| field.kind()) {
            Some(Kind::Message(inner)) => PER_MESSAGE + decoded_size(&inner, content),
            Some(Kind::String | Kind::Bytes) => PER_STRING,
            Some(Kind::Float | Kind::Double) | None => 0,
            // The last byte of a varint has no high bit.
            Some(_) => PER_NUMBER * content.iter().filter(|byte| byte.is_ascii()).count(),
        })
    };
    std::iter::from_fn(&mut next).sum()
}

pub struct Codec<Reply, Request>(PhantomData<(Reply, Request)>);

impl<Reply, Request> Default for Codec<Reply, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Reply: Message + 'static, Request: Message + Name + Default + 'static> tonic::codec::Codec
    for Codec<Reply, Request>
{
    type Encode = Reply;
    type Decode = Request;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Reply: Message, Request> Encoder for Codec<Reply, Request> {
    type Item = Reply;
    type Error = Status;

    fn encode(&mut self, reply: Reply, out: &mut EncodeBuf) -> Result<()> {
        out.reserve(reply.encoded_len());
        reply.encode(out).map_err(|error| Status::internal(error.to_string()))
    }
}

impl<Reply, Request: Message + Name + Default> Decoder for Codec<Reply, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf) -> Result<Option<Request>> {
        decode(bytes.copy_to_bytes(bytes.remaining())).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::inference::InferRequest;

    #[test]
    fn millions_of_empty_inputs_are_refused_before_they_are_decoded() {
        let with_inputs = |count: usize| decode::<InferRequest>([5 << 3 | 2, 0].repeat(count).into());
        assert_eq!(with_inputs(3).unwrap().inputs.len(), 3);
        assert_eq!(with_inputs(3 << 20).unwrap_err().code(), tonic::Code::ResourceExhausted);
        assert!(size_of::<crate::proto::inference::infer_request::Input>() <= PER_MESSAGE);
    }
}
