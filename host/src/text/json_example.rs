//! From a tf.Example in protobuf's JSON to its wire format.
//!
//! As in TensorFlow, the fields keep the order of the text, and lists of numbers are not packed.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use prost::encoding::{bytes, float, int64};
use serde_json::Value as Json;

use super::column::map_strings;
use crate::prelude::*;

pub const KERNELS: Kernels = &[host("DecodeJSONExample", |_| kernel(|inputs| map_strings(inputs, example)))];

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &URL_SAFE,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

fn example(text: &[u8]) -> Result<Vec<u8>> {
    let json = serde_json::from_slice(text).map_err(|error| invalid!("it is not JSON: {error}"))?;
    message(&json, |name, features, out| {
        ensure!(name == "features", "a tf.Example has no field `{name}`");
        let features = message(features, |name, map, out| {
            ensure!(name == "feature", "`features` has no field `{name}`");
            fields(map)?.try_for_each(|(key, value)| {
                let mut entry = Vec::new();
                bytes::encode(1, &key.as_bytes().to_vec(), &mut entry);
                bytes::encode(2, &feature(value)?, &mut entry);
                bytes::encode(1, &entry, out);
                Ok(())
            })
        });
        features.map(|features| bytes::encode(1, &features, out))
    })
}

fn fields(json: &Json) -> Result<impl Iterator<Item = (&String, &Json)>> {
    Ok(json.as_object().ok_or_else(|| invalid!("expected an object, found {}", shown(json)))?.iter())
}

/// What `write` makes of the fields that are not null.
fn message(json: &Json, mut write: impl FnMut(&str, &Json, &mut Vec<u8>) -> Result<()>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    fields(json)?
        .filter(|(_, value)| !value.is_null())
        .try_for_each(|(name, value)| write(name, value, &mut out))?;
    Ok(out)
}

/// Appends one value of a list, unless it is of another type.
type Write = fn(&Json, &mut Vec<u8>) -> Option<()>;

fn feature(json: &Json) -> Result<Vec<u8>> {
    message(json, |kind, list, out| {
        ensure!(out.is_empty(), "a feature has two lists");
        let (number, write): (_, Write) = match kind {
            "bytesList" | "bytes_list" => {
                (1, |value, out| to_bytes(value).map(|it| bytes::encode(1, &it, out)))
            }
            "floatList" | "float_list" => {
                (2, |value, out| to_float(value).map(|it| float::encode(1, &it, out)))
            }
            "int64List" | "int64_list" => {
                (3, |value, out| to_int(value).map(|it| int64::encode(1, &it, out)))
            }
            _ => return Err(invalid!("a feature has no field `{kind}`")),
        };
        let list = message(list, |name, values, out| {
            ensure!(name == "value", "`{kind}` has no field `{name}`");
            let mut values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice).iter();
            values.try_for_each(|value| {
                write(value, out).ok_or_else(|| invalid!("`{kind}` cannot hold {}", shown(value)))
            })
        });
        list.map(|list| bytes::encode(number, &list, out))
    })
}

fn to_bytes(value: &Json) -> Option<Vec<u8>> {
    BASE64.decode(value.as_str()?.replace('+', "-").replace('/', "_")).ok()
}

fn to_float(value: &Json) -> Option<f32> {
    let wide: f64 = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
}

fn to_int(value: &Json) -> Option<i64> {
    /// Protobuf takes no larger number with a point or an exponent.
    const MOST: f64 = (1_u64 << 54) as f64;
    let whole = || value.as_f64().filter(|x| x.fract() == 0.0 && x.abs() <= MOST).map(|x| x as i64);
    value.as_str().map_or_else(|| value.as_i64().or_else(whole), |digits| digits.parse().ok())
}

fn shown(json: &Json) -> String {
    format!("{:.80}", json.to_string())
}
