//! A version's signatures as `SignatureDef` messages.

use prost::Message;
use prost_reflect::{DynamicMessage, SerializeOptions};
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::proto::number_of;

use crate::proto::descriptor;
use crate::proto::serving::{EncodedSignatureDefMap, SignatureDefMap};
use crate::proto::tensorflow::tensor_info::Encoding;
use crate::proto::tensorflow::tensor_shape_proto::Dim;
use crate::proto::tensorflow::{SignatureDef, TensorInfo, TensorShapeProto};
use crate::status::{Result, Status};
use crate::versions::Version;

pub const FIELD: &str = "signature_def";
pub const TYPE_URL: &str = "type.googleapis.com/tensorflow.serving.SignatureDefMap";

/// A SavedModel's own messages, or for any other model ones that say the same of its signatures.
pub fn encoded(version: &Version) -> Vec<u8> {
    let mut defs = version.model.signature_defs();
    if defs.is_empty() {
        defs.extend(
            version
                .signatures()
                .map(|signature| (signature.name.clone(), described(signature).encode_to_vec())),
        );
    }
    EncodedSignatureDefMap { signature_def: defs.into_iter().map(|(name, def)| (name, def.into())).collect() }
        .encode_to_vec()
}

fn described(signature: &Signature) -> SignatureDef {
    let info = |port: &Port| {
        let dims =
            port.shape.dims().unwrap_or_default().iter().map(|&size| Dim { size, name: String::new() });
        let shape = TensorShapeProto { dim: dims.collect(), unknown_rank: port.shape.dims().is_none() };
        let encoding = Some(Encoding::Name(format!("{}:0", port.name)));
        (port.name.clone(), TensorInfo { dtype: number_of(port.dtype), tensor_shape: Some(shape), encoding })
    };
    SignatureDef {
        inputs: signature.inputs.iter().map(info).collect(),
        outputs: signature.outputs.iter().map(info).collect(),
        method_name: "tensorflow/serving/predict".to_owned(),
        ..SignatureDef::default()
    }
}

pub fn as_json(version: &Version) -> Result<serde_json::Value> {
    let failed = |error: &dyn std::fmt::Display| {
        Status::internal(format!("cannot write the signatures as JSON: {error}"))
    };
    let map = DynamicMessage::decode(descriptor::<SignatureDefMap>(), &*encoded(version))
        .map_err(|error| failed(&error))?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    map.serialize_with_options(serde_json::value::Serializer, &options).map_err(|error| failed(&error))
}
