//! Joining the calls that wait for a thread.
//!
//! Invariant: calls are joined only under the compiler's proof that each then gets its own answer. A batch
//! that fails is run again in halves, so a bad call fails alone.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use prometheus::Histogram;
use tf2hlo_program::Mergeable;
use tf2hlo_tensor::{Tensor, Tensors, strided};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::spawn_blocking;

use super::compiles::Work;
use super::queue::Queue;
use super::{Call, Version};
use crate::config::Batching;
use crate::limits::memory;
use crate::status::Result;

/// How often the compiler is asked about one signature. It is asked again for sizes that a proof leaves out.
const MAX_VERDICTS: usize = 8;
/// A batch takes no more calls once its inputs are this large.
const MAX_BYTES: usize = 256 << 20;

/// What calls must share to be joined: the signature, and each input's sizes after its rows.
type Form = (String, Vec<(String, Vec<i64>)>);

/// The compiler's proof that rows are independent, or why it has none.
type Verdict = Result<Arc<Mergeable>, String>;

/// The form of a call and its rows, if all its inputs have the same rows.
fn form_of(call: &Call) -> Option<(Form, i64)> {
    let rows = *call.inputs.values().map(|it| it.dims().first()).all_equal_value().ok()??;
    let sizes = call.inputs.iter().map(|(name, it)| (name.clone(), it.dims()[1..].to_vec()));
    (rows > 0).then(|| ((call.signature.name.clone(), sizes.sorted().collect()), rows))
}

pub struct Batcher {
    options: Batching,
    /// By signature: the form of each call that the compiler was asked about, and its answer.
    verdicts: Mutex<HashMap<String, Vec<(Form, Verdict)>>>,
    /// The batches that still take calls.
    open: Mutex<HashMap<Form, Arc<Batch>>>,
    running: Queue,
    /// Held while the compiler works for this batcher.
    in_background: Arc<Semaphore>,
    rows: Histogram,
}

#[derive(Default)]
struct Batch {
    members: Mutex<Members>,
    is_full: Notify,
}

#[derive(Default)]
struct Members {
    list: Vec<Member>,
    rows: i64,
    bytes: usize,
}

struct Member {
    call: Arc<Call>,
    rows: i64,
    /// Dropping it sends the call on its way alone.
    reply: oneshot::Sender<Result<Tensors>>,
}

impl Batcher {
    pub fn new(options: Batching, rows: Histogram) -> Self {
        let running = Queue::new(options.threads.min(tf2hlo_kernels::threads::limit()));
        let in_background = Semaphore::new(1).into();
        Self { options, verdicts: Mutex::default(), open: Mutex::default(), running, in_background, rows }
    }

    fn proof_for(&self, call: &Call) -> Option<Arc<Mergeable>> {
        let verdicts = self.verdicts.lock();
        let mut proofs =
            verdicts.get(&call.signature.name)?.iter().filter_map(|(_, verdict)| verdict.as_ref().ok());
        proofs.find(|proof| proof.holds_for(&call.inputs)).cloned()
    }

    /// Runs a call in a batch, or gives none if it has to run alone.
    pub async fn run(&self, version: &Arc<Version>, call: &Arc<Call>) -> Option<Result<Tensors>> {
        let (proof, (form, rows)) = (self.proof_for(call)?, form_of(call)?);
        let (most_rows, (reply, outcome)) =
            (proof.most_rows().min(self.options.most_rows), oneshot::channel());
        if rows >= most_rows {
            return None;
        }
        {
            let mut open = self.open.lock();
            let close = |open: &mut HashMap<_, Arc<Batch>>| {
                open.remove(&form).map(|batch| batch.is_full.notify_one())
            };
            if open.get(&form).is_some_and(|batch| batch.members.lock().rows + rows > most_rows) {
                close(&mut open);
            }
            let batch = open.entry(form.clone()).or_insert_with(|| {
                let batch = Arc::new(Batch::default());
                tokio::spawn(dispatch(version.clone(), form.clone(), batch.clone(), proof));
                batch
            });
            let mut members = batch.members.lock();
            (members.rows, members.bytes) = (members.rows + rows, members.bytes + memory(&call.inputs));
            members.list.push(Member { call: call.clone(), rows, reply });
            let is_full = members.rows == most_rows || members.bytes >= MAX_BYTES;
            drop(members);
            if is_full {
                close(&mut open);
            }
        }
        outcome.await.ok()
    }

    /// The form of a call, if the compiler should be asked about it.
    fn lacks_verdict(&self, call: &Call) -> Option<Form> {
        if self.proof_for(call).is_some() {
            return None;
        }
        let (form, _) = form_of(call).filter(|(_, rows)| *rows < self.options.most_rows)?;
        let verdicts = self.verdicts.lock();
        let known = verdicts.get(&call.signature.name).map_or(&[][..], Vec::as_slice);
        (known.len() < MAX_VERDICTS && known.iter().all(|(own, _)| *own != form)).then_some(form)
    }

    /// Asks the compiler whether calls like this one may be joined, unless it has answered that.
    pub fn judge(&self, version: &Version, call: &Call) {
        let Some(form) = self.lacks_verdict(call) else { return };
        let verdict =
            version.model.mergeable(&call.signature, &call.inputs, self.options.most_rows).map(Arc::new);
        let mut verdicts = self.verdicts.lock();
        let known = verdicts.entry(call.signature.name.clone()).or_default();
        if known.iter().all(|(_, earlier)| earlier.is_ok() != verdict.is_ok()) {
            let subject = format!(
                "`{}` version {}: requests to `{}`",
                version.name, version.number, call.signature.name
            );
            match &verdict {
                Ok(proof) => tracing::warn!(
                    "{subject} are batched, up to {} rows",
                    proof.most_rows().min(self.options.most_rows)
                ),
                Err(why) => tracing::warn!("{subject} are not batched: {why}"),
            }
        }
        known.push((form, verdict));
    }

    /// Like [`Self::judge`], on another thread. The call has succeeded, so its sizes are ones that the model takes.
    pub fn judge_soon(&self, version: &Arc<Version>, call: &Arc<Call>) {
        if self.lacks_verdict(call).is_some() {
            let call = call.clone();
            self.in_background(version, move |version| {
                version.batcher.iter().for_each(|it| it.judge(version, &call))
            });
        }
    }

    /// Starts a task unless another is running. A later call will ask for it again.
    fn in_background(&self, version: &Arc<Version>, task: impl FnOnce(&Version) + Send + 'static) {
        if let Ok(turn) = self.in_background.clone().try_acquire_owned() {
            let version = version.clone();
            spawn_blocking(move || (task(&version), drop(turn)));
        }
    }

    /// Takes the members of a batch that somebody still waits for.
    fn close(&self, form: &Form, batch: &Arc<Batch>) -> Vec<Member> {
        let mut open = self.open.lock();
        if open.get(form).is_some_and(|it| Arc::ptr_eq(it, batch)) {
            open.remove(form);
        }
        batch.members.lock().list.drain(..).filter(|member| !member.reply.is_closed()).collect()
    }

    fn run_members(&self, version: &Arc<Version>, proof: &Mergeable, mut members: Vec<Member>) {
        let rows = members.iter().map(|member| member.rows).sum::<i64>();
        let outcomes = match &members[..] {
            [] => return,
            [only] => version.run_now(Work::Ready, &only.call).map(|outcome| vec![outcome]),
            several => {
                self.run_joined(version, proof, several, rows).map(|all| all.into_iter().map(Ok).collect())
            }
        };
        if let Some(outcomes) = outcomes {
            self.rows.observe(rows as f64);
            members.into_iter().zip(outcomes).for_each(|(member, outcome)| drop(member.reply.send(outcome)));
        } else if members.len() > 1 {
            let second = members.split_off(members.len() / 2);
            [members, second].into_iter().for_each(|half| self.run_members(version, proof, half));
        }
    }

    /// The outputs of each member, unless the batch fails or has no program yet.
    fn run_joined(
        &self,
        version: &Arc<Version>,
        proof: &Mergeable,
        members: &[Member],
        rows: i64,
    ) -> Option<Vec<Tensors>> {
        let first = &members[0].call;
        let join = |name: &String| {
            let parts = members.iter().map(|member| &member.call.inputs[name]).collect_vec();
            Some((name.clone(), strided::concat(&parts, 0).ok()?))
        };
        let joined = Call {
            signature: first.signature.clone(),
            inputs: first.inputs.keys().map(join).collect::<Option<_>>()?,
        };
        let Some(outcome) = version.run_now(Work::Ready, &joined) else {
            // Nobody waits for that program: smaller batches do meanwhile.
            self.in_background(version, |version| {
                if version.model.warm_up(&joined.signature, &joined.inputs).is_ok() {
                    version.remember(&joined.into());
                }
            });
            return None;
        };
        let (outputs, mut start) = (outcome.ok()?, 0);
        let share = |member: &Member| {
            start += member.rows;
            let part = |(name, tensor): (&String, &Tensor)| match proof
                .outputs
                .iter()
                .find(|(own, _)| own == name)
            {
                Some(&(_, axis)) => {
                    Some((name.clone(), rows_of(tensor, axis, rows, start - member.rows, member.rows)?))
                }
                None => Some((name.clone(), tensor.clone())),
            };
            outputs.iter().map(part).collect()
        };
        members.iter().map(share).collect()
    }
}

/// Waits for the batch to fill and for a thread, and runs it. It takes calls until then.
async fn dispatch(version: Arc<Version>, form: Form, batch: Arc<Batch>, proof: Arc<Mergeable>) {
    let Some(batcher) = &version.batcher else { return };
    if !batcher.options.patience.is_zero() {
        let _ = tokio::time::timeout(batcher.options.patience, batch.is_full.notified()).await;
    }
    let own = version.clone();
    let job = move || own.batcher.iter().for_each(|it| it.run_members(&own, &proof, it.close(&form, &batch)));
    // After a panic, the members go on alone.
    let _ = batcher.running.run(job).await;
}

/// The part of an output that belongs to `count` rows from `start` on, of `rows` in all.
fn rows_of(tensor: &Tensor, axis: usize, rows: i64, start: i64, count: i64) -> Option<Tensor> {
    let (mut origin, mut dims) = (vec![0; tensor.dims().len()], tensor.dims().to_vec());
    let per_row = dims.get(axis).filter(|&&size| size % rows == 0)? / rows;
    (origin[axis], dims[axis]) = (start * per_row, count * per_row);
    strided::block(tensor, &origin, &dims).ok()
}
