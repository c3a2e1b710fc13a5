//! Making a version ready before it serves, which also shows whether it can.

use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tf2hlo_program::Signature;
use tf2hlo_tensor::{Tensor, TensorType, Tensors, io};

use super::{Call, Version, check_inputs};
use crate::codec;
use crate::limits::Room;
use crate::proto::serving::prediction_log::{LogType, OfExamples};
use crate::proto::serving::{ModelSpec, PredictionLog};
use crate::serving::examples::{self, Method};
use crate::serving::grpc::{examples_call, predict_inputs, task_calls};
use crate::status::{self, Code, Result, Status, ensure, invalid};

pub const REQUESTS: &str = "assets.extra/tf_serving_warmup_requests";
/// Serving's own limit.
const MAX_RECORDS: usize = 1000;
/// A guess for an open size other than the rows. Multiples of 32 suit most poolings.
const LIKELY_SIZE: i64 = 32;
const MAX_BLANK_BYTES: usize = 256 << 20;

/// Runs the recorded requests, then those that made the `previous` version compile. Any other signature is
/// compiled for a guess at its shapes.
pub fn run(version: &Version, recorded: Option<&Path>, previous: Option<&Version>) -> Result<()> {
    // Files that are cut short show as saved values that cannot be read.
    let mut failures = version.signatures.values().filter_map(|signature| signature.as_ref().err());
    failures.find(|why| why.code() != Code::Unimplemented).map_or(Ok(()), |why| Err(why.clone()))?;

    let mut warmed = Vec::new();
    let mut note = |call: &Call| {
        warmed.push(call.signature.name.clone());
        version.batcher.iter().for_each(|batcher| batcher.judge(version, call));
    };
    let warm = |call: &Call| version.model.warm_up(&call.signature, &call.inputs).map_err(Status::from);
    if let Some(file) = recorded {
        let within = |index: usize| {
            move |it: Status| status::within(format_args!("request {index} of {}", file.display()), it)
        };
        let records = records(file)
            .map_err(|why| Status::data_loss(format!("cannot read {}: {why}", file.display())))?;
        for (index, record) in records.into_iter().enumerate() {
            for call in calls_of(version, record).map_err(within(index))? {
                warm(&call).map(|()| note(&call)).map_err(within(index))?;
            }
        }
    }
    for old in previous.map(|it| it.recent.lock().clone()).unwrap_or_default() {
        // The new version may well take other inputs.
        let Ok(signature) = version.signature(&old.signature.name, Code::NotFound) else { continue };
        let call = Arc::new(Call { signature, inputs: old.inputs.clone() });
        if check_inputs(&call.signature, &call.inputs).and_then(|()| warm(&call)).is_ok() {
            version.remember(&call);
            note(&call);
        }
    }

    let mut unusable = Vec::new();
    for (name, signature) in version.signatures.iter().filter(|(name, _)| !warmed.contains(name)) {
        unusable.extend(signature.clone().and_then(|it| guess(version, it)).err().map(|why| (name, why)));
    }
    for (name, why) in &unusable {
        let was_usable =
            previous.is_some_and(|it| it.recent.lock().iter().any(|call| call.signature.name == **name));
        if was_usable
            || *name == super::version::DEFAULT_SIGNATURE
            || unusable.len() == version.signatures.len()
        {
            return Err(why.clone());
        }
        tracing::warn!(
            "`{}` version {}: requests to `{name}` will fail: {}",
            version.name,
            version.number,
            why.message()
        );
    }
    ensure!(
        !version.signatures.is_empty(),
        "the model has no signatures\nhelp: export it with `signatures=`"
    );
    Ok(())
}

/// It fails only for what other inputs would not mend.
fn guess(version: &Version, signature: Arc<Signature>) -> Result<()> {
    let Some(inputs) = blanks(&signature) else { return Ok(()) };
    let call = Call { signature, inputs };
    match version.model.prepare(&call.signature, &call.inputs).map_err(Status::from) {
        Ok(()) => version.batcher.iter().for_each(|batcher| batcher.judge(version, &call)),
        Err(why) if why.code() == Code::Unimplemented => return Err(why),
        Err(_) => {}
    }
    Ok(())
}

fn blanks(signature: &Signature) -> Option<Tensors> {
    let blank = |port: &tf2hlo_program::Port| {
        let size = |(axis, &size): (usize, &i64)| {
            if size >= 0 {
                size
            } else if axis == 0 {
                1
            } else {
                LIKELY_SIZE
            }
        };
        let ty = TensorType::new(port.dtype, Vec::from_iter(port.shape.dims()?.iter().enumerate().map(size)));
        ty.bytes().ok().filter(|&bytes| bytes <= MAX_BLANK_BYTES)?;
        Some((port.name.clone(), Tensor::zeros(ty).ok()?))
    };
    signature.inputs.iter().map(blank).collect()
}

fn calls_of(version: &Version, record: Bytes) -> Result<Vec<Call>> {
    let (room, name) = (&mut Room::new(usize::MAX), |spec: &Option<ModelSpec>| {
        spec.clone().unwrap_or_default().signature_name
    });
    let on_examples = |log: OfExamples, method, room| {
        let request = log.request.unwrap_or_default();
        Ok(vec![examples_call(
            version,
            &name(&request.model_spec),
            method,
            examples::of_input(request.input, room)?,
        )?])
    };
    match codec::decode::<PredictionLog>(record)?.log_type {
        Some(LogType::PredictLog(log)) => {
            let request = log.request.unwrap_or_default();
            let signature = version.signature(&name(&request.model_spec), Code::FailedPrecondition)?;
            Ok(vec![Call { inputs: predict_inputs(&request, &signature, room)?, signature }])
        }
        Some(LogType::ClassifyLog(log)) => on_examples(log, Method::Classify, room),
        Some(LogType::RegressLog(log)) => on_examples(log, Method::Regress, room),
        Some(LogType::MultiInferenceLog(log)) => {
            Ok(task_calls(version, log.request.unwrap_or_default(), room)?
                .into_iter()
                .map(|(_, call)| call)
                .collect())
        }
        None => Err(invalid!("it is not a PredictionLog of Predict, Classify, Regress or MultiInference")),
    }
}

/// A TFRecord is its length in eight bytes and then itself, each followed by a masked CRC-32C.
fn records(file: &Path) -> Result<Vec<Bytes>, String> {
    let (mut rest, mut records) = (io::load(file).map_err(|error| error.to_string())?, Vec::new());
    let checked = |rest: &mut Bytes, length: usize| {
        let part = (rest.len() >= length).then(|| rest.split_to(length))?;
        (rest.try_get_u32_le().ok()? == io::masked_crc(crc32c::crc32c(&part))).then_some(part)
    };
    while !rest.is_empty() {
        let record =
            checked(&mut rest, 8).and_then(|mut length| checked(&mut rest, length.get_u64_le() as usize));
        records.push(record.ok_or("it is cut short, damaged, compressed, or not a TFRecord file")?);
        if records.len() > MAX_RECORDS {
            return Err(format!("it has over {MAX_RECORDS} requests"));
        }
    }
    Ok(records)
}
