//! The programs that a model has compiled on one device, for the shapes it has met.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tf2hlo_runtime::{Executable, Session};

use crate::loaded::lock;
use crate::{LoadOptions, Request, Result, Tensors, buckets};

/// The most programs that are kept for one signature or cluster. The least recently used goes first.
const MAX_PROGRAMS: usize = 32;
/// So many are compiled for exact shapes before rows are padded, which costs time in every call.
const EXACT_PROGRAMS: usize = 4;

/// Those of one signature or cluster.
#[derive(Default)]
pub struct Programs(Mutex<VecDeque<Arc<Executable>>>);

impl Programs {
    /// Calls a signature, after compiling it if no program takes these inputs.
    pub fn call(
        &self,
        session: &Session,
        options: &LoadOptions,
        model: &tf2hlo_compiler::Model,
        signature: &str,
        inputs: &Tensors,
    ) -> Result<Tensors> {
        let executable = {
            let mut programs = lock(&self.0);
            let found = programs.iter().position(|executable| buckets::fits(executable.program(), inputs));
            let executable = match found.and_then(|index| programs.remove(index)) {
                Some(executable) => executable,
                None => {
                    let request = request(session, options, signature, inputs);
                    let earlier = programs.iter().filter(|_| programs.len() >= EXACT_PROGRAMS);
                    let rows = earlier
                        .filter_map(|it| buckets::changed_rows(it.program(), inputs))
                        .max_by_key(Vec::len);
                    let padded = rows.and_then(|rows| buckets::lower(model, &request, rows, true));
                    Arc::new(session.load(padded.map_or_else(|| model.lower(&request), Ok)?)?)
                }
            };
            programs.truncate(MAX_PROGRAMS - 1);
            programs.push_front(executable.clone());
            executable
        };
        Ok(session.call(&executable, inputs)?)
    }
}

pub fn request(session: &Session, options: &LoadOptions, signature: &str, inputs: &Tensors) -> Request {
    let mut request = Request::default();
    request.signature = Some(signature.to_owned());
    request.inputs = inputs.clone();
    request.target = Some(session.device().target().clone().with_precision(options.precision));
    request.unchecked = options.unchecked;
    (request.replicas, request.partitions) = (options.replicas, options.partitions);
    request.kernels = session.device().wants_kernels();
    request.hlo = session.device().wants_hlo();
    request.unoptimized = session.device().is_reference();
    request
}
