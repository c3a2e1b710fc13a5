//! The manifest, and how a bundle's parts go into blobs and come back.

use std::io::{self, Seek, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf2hlo_program::{Needs, Plan, Port, Program, Ranges, Signature};
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::Bundle;
use super::container::{Blob, Reader, Writer};
use crate::entry::{Convolutions, Entry, StoredCode};
use crate::machine::Machine;

type StoredTensor = (TensorType, Blob);

#[derive(Serialize, Deserialize)]
struct Manifest {
    producer: String,
    signatures: Vec<Signature>,
    variables: Vec<Port>,
    programs: Vec<StoredEntry>,
    /// Format 1 has none.
    #[serde(default)]
    plans: Vec<StoredPlan>,
    /// Formats 1 and 2 have none.
    #[serde(default)]
    ranges: Vec<Ranges>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    program: Program<StoredTensor>,
    stablehlo: Blob,
    /// Formats 1 and 2 have only the text.
    vhlo: Option<Blob>,
    /// Formats 1 and 2 do not say.
    needs: Option<Needs>,
    target: String,
    machine: Machine,
    memory: Option<u64>,
    /// Formats 1 and 2 do not say.
    convolutions: Option<Convolutions>,
    executable: Blob,
}

#[derive(Serialize, Deserialize)]
struct StoredPlan {
    plan: Plan,
    tensors: Vec<StoredTensor>,
}

pub fn read(reader: &Reader) -> Result<Bundle, String> {
    let manifest: Manifest = serde_json::from_slice(reader.manifest())
        .map_err(|error| format!("its manifest is not valid: {error}"))?;
    let mut bundle = Bundle::new(manifest.signatures, manifest.variables);
    bundle.ranges = manifest.ranges;
    for stored in manifest.programs {
        let mut program = stored.program.map_tensors(|stored| read_tensor(reader, stored))?;
        program.stablehlo = String::from_utf8_lossy(&reader.get(stored.stablehlo)?).into_owned();
        program.vhlo = stored.vhlo.map(|blob| reader.get(blob)).transpose()?.unwrap_or_default()[..].into();
        program.needs = stored.needs.unwrap_or_else(|| Needs {
            convolves: program.stablehlo.contains("stablehlo.convolution"),
            kernels: program.stablehlo.contains(tf2hlo_kernels::TARGET),
            f64: program.stablehlo.contains("f64>"),
            ..Needs::default()
        });
        let executable = reader.get(stored.executable)?;
        let StoredEntry { target, machine, memory, convolutions, .. } = stored;
        let is_broken = target.starts_with("cuda:") && program.needs.convolves;
        let convolutions =
            convolutions.unwrap_or(if is_broken { Convolutions::Broken } else { Convolutions::Usual });
        bundle.add(Entry {
            code: Some(StoredCode { target, machine, memory, convolutions, executable }),
            ..program.into()
        });
    }
    for StoredPlan { mut plan, tensors } in manifest.plans {
        plan.tensors = tensors.iter().map(|stored| read_tensor(reader, stored)).collect::<Result<_, _>>()?;
        bundle.plans.push(Arc::new(plan));
    }
    Ok(bundle)
}

pub fn write(bundle: &Bundle, mut writer: Writer<impl Write + Seek>) -> io::Result<()> {
    let mut manifest = Manifest {
        producer: concat!("tf2hlo ", env!("CARGO_PKG_VERSION")).to_owned(),
        signatures: bundle.signatures.clone(),
        variables: bundle.variables.clone(),
        programs: Vec::new(),
        plans: Vec::new(),
        ranges: bundle.ranges.clone(),
    };
    for Entry { program, code } in &bundle.entries {
        let code = code.as_ref().ok_or_else(|| io::Error::other("a program has not been compiled"))?;
        manifest.programs.push(StoredEntry {
            program: program.map_tensors(|tensor| write_tensor(&mut writer, tensor))?,
            stablehlo: writer.put(program.stablehlo.as_bytes())?,
            vhlo: Some(writer.put(&program.vhlo)?),
            needs: Some(program.needs),
            target: code.target.clone(),
            machine: code.machine.clone(),
            memory: code.memory,
            convolutions: Some(code.convolutions),
            executable: writer.put(&code.executable)?,
        });
    }
    for plan in &bundle.plans {
        let tensors =
            plan.tensors.iter().map(|tensor| write_tensor(&mut writer, tensor)).collect::<io::Result<_>>()?;
        manifest.plans.push(StoredPlan { plan: Plan::clone(plan), tensors });
    }
    writer.finish(&serde_json::to_vec(&manifest)?)
}

/// Each string is its length in eight bytes, and then itself.
fn write_tensor(writer: &mut Writer<impl Write + Seek>, tensor: &Tensor) -> io::Result<StoredTensor> {
    let strings = tensor
        .strings()
        .iter()
        .flat_map(|text| (text.len() as u64).to_le_bytes().into_iter().chain(text.iter().copied()));
    let blob = match tensor.dtype() {
        DType::String => writer.put(&strings.collect::<Vec<_>>())?,
        _ => writer.put(tensor.bytes())?,
    };
    Ok((tensor.ty().clone(), blob))
}

fn read_tensor(reader: &Reader, (ty, blob): &StoredTensor) -> Result<Tensor, String> {
    let bytes = reader.get(*blob)?;
    let tensor = if ty.dtype == DType::String {
        let mut rest = &bytes[..];
        let next = || {
            let (len, tail) = rest.split_first_chunk()?;
            let (text, tail) = tail.split_at_checked(u64::from_le_bytes(*len) as usize)?;
            rest = tail;
            Some(text.to_vec())
        };
        Tensor::from_strings(&ty.dims, std::iter::from_fn(next).collect())
    } else {
        Tensor::from_bytes(ty.clone(), bytes)
    };
    tensor.map_err(|error| error.to_string())
}
