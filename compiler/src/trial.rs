//! Finding out whether a signature's loops, branches and lists can stay on a device.
//!
//! That depends on shapes, which a plan knows nothing of. So the signature is lowered for a call's shapes
//! and without its data. The nodes that are then refused go to the host, in a plan of their own. Each
//! cluster of that plan is tried in the same way, so an inner loop stays on the device if it can.

use std::sync::Arc;

use tf2hlo_program::{Check, Plan};

use crate::error::{Error, Result};
use crate::legalize::{self, Job, Mode};
use crate::model::Model;
use crate::pipeline::Request;
use crate::split::{self, MAX_SETTING};

/// The most plans that may lie one inside another.
const MAX_DEPTH: usize = 16;

pub enum Verdict {
    /// No plan would help, though lowering may still fail.
    Whole,
    /// One program does it, unless a call passes one of its limits.
    WithinLimits,
    Split(Arc<Plan>),
}

impl Model {
    /// Whether the signature has a loop, a branch or a list.
    #[doc(hidden)]
    pub fn has_control_flow(&self, request: &Request) -> Result<bool> {
        Ok(self.prepared_for(self.signature(request.signature.as_deref())?, request)?.has_control_flow)
    }

    /// `passed` is a limit of the signature's program that these inputs have passed.
    #[doc(hidden)]
    pub fn try_whole(&self, request: &Request, passed: Option<&Check>) -> Result<Verdict> {
        let signature = self.signature(request.signature.as_deref())?;
        let prepared = self.prepared_for(signature, request)?;
        // Devices that share a program share its loops too.
        let is_spread = request.replicas.max(request.partitions) > 1;
        let is_too_deep = signature.name.matches("/cluster").count() >= MAX_DEPTH;
        if is_spread || is_too_deep || passed.is_none() && !prepared.has_control_flow {
            return Ok(Verdict::Whole);
        }
        let _span = tracing::info_span!("try on a device").entered();
        let refused = match passed {
            Some(check) => vec![(check.node.clone(), check.op.clone())],
            None => match self.with_job(request, |job, _, _| lower_without_data(job)) {
                Ok(true) => return Ok(Verdict::WithinLimits),
                outcome => refused_nodes(outcome),
            },
        };
        if refused.is_empty() {
            return Ok(Verdict::Whole);
        }
        let options = split::Options { unchecked: request.unchecked, device_map: Vec::new(), refused };
        Ok(self.plan_of(signature, prepared, options)?.map_or(Verdict::Whole, Verdict::Split))
    }
}

/// The nodes that a trial refused, but for those that TensorFlow would refuse too.
pub fn refused_nodes(outcome: Result<bool>) -> Vec<split::Node> {
    let Err(Error::Nodes { refusals, .. }) = outcome else { return Vec::new() };
    // That limit holds for the host too.
    if refusals.iter().any(|it| it.error.to_string() == legalize::too_deep().to_string()) {
        return Vec::new();
    }
    let own = refusals.into_iter().filter(|it| !matches!(it.error, Error::Invalid(_)));
    own.map(|it| (it.node, it.op)).collect()
}

/// Says whether the program would have limits.
pub fn lower_without_data(mut job: Job) -> Result<bool> {
    job.offered.retain(|_, value| value.count() as i64 <= MAX_SETTING);
    let job = Job { mode: Mode { is_trial: true, ..job.mode }, ..job };
    legalize::signature(&job, |_, draft| Ok(!draft.limits.is_empty()))
}
