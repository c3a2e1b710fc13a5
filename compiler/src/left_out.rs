//! Why an op of TensorFlow's has neither a rule nor a host kernel.
//!
//! A reason is asked for only when an op has neither, so a pattern may also match ops that are supported.

pub struct Reason {
    /// What is said of the op: "it ...".
    pub why: &'static str,
    /// The names of ops, with spaces between them. A `*` stands for any text.
    pub patterns: &'static str,
}

/// The first reason that matches an op counts.
pub const REASONS: &[Reason] = &[
    Reason { why: "calls Python", patterns: "EagerPyFunc PyFunc PyFuncStateless" },
    Reason {
        why: "reads or writes files",
        patterns: "*CSVDataset* *LMDB* *MatchingFiles* *Reader *ReaderV2 *Snapshot* *SqlDataset *TFRecord* \
            CalibrationStatisticsSaver DTensorRestoreV2 DistributedSave DumpTensor FileSystemSetConfiguration \
            FixedLengthRecord* GenerateVocabRemapping ImmutableConst LoadAndRemapMatrix LoadDataset \
            MergeV2Checkpoints ReadFile Reader* RecordInput Restore* Save* ShardedFile* TextLine* WriteFile",
    },
    Reason {
        why: "belongs to an input pipeline",
        patterns: "*Dataset* *Iterator* *MemoryCache *SeedGenerator *StatsAggregator* *ThreadPoolHandle \
            *ompressElement ComputeBatchSize DummyIterationCounter GetElementAtIndex GetOptions MapDefun WindowOp",
    },
    Reason {
        why: "holds tensors for other calls, in a queue or a session",
        patterns: "*Queue* *SessionHandle* *SessionTensor *TensorsMap Barrier* Batch ConsumeMutexLock Map* Mutex* \
            OrderedMap* Stage* Unbatch Unstage",
    },
    Reason {
        why: "serves only training",
        patterns: "*Accumulator* *CandidateSampler *Grad *GradV2 *SampleDistortedBoundingBox* *SparseApply* \
            CTCLoss* ComputeAccidentalHits KMC2ChainInitialization KmeansPlusPlusInitialization NegTrain \
            RaggedTensorToVariantGradient RandomIndexShuffle Sdca* Skipgram",
    },
    Reason {
        why: "records summaries or debugging data",
        patterns: "*Summary* Abort Copy CopyHost CustomAggregator Debug* ImportEvent",
    },
    Reason {
        why: "works with other machines or with a TPU's own runtime",
        patterns: "*DedupData* *Nccl* *Recv* *Send* *SparseCore* *TPU* *Tpu* Collective* CopyToMesh* DTensor* Infeed* \
            Outfeed* Relayout* RemoteCall *Rpc* XlaSparse* XlaSpmd*",
    },
    Reason {
        why: "exists only inside a running TensorFlow",
        patterns: "_* CheckPinned HostConst SyncDevice XlaLaunch*",
    },
    Reason {
        why: "has a kernel only in TensorFlow's builds with oneDNN",
        patterns: "QuantizedConcatV2 QuantizedConv2D* QuantizedDepthwiseConv2D* QuantizedMatMulWithBias* Requantiz*PerChannel",
    },
    Reason {
        why: "was retired from TensorFlow",
        patterns: "AdjustContrast BatchCholesky BatchMatrix* BatchSelfAdjointEig* BatchSvd MatrixExponential RandomCrop \
            SelfAdjointEig Stack StackClose StackPop StackPush StatefulStandardNormal TensorArray TensorArray*V2 \
            TensorArrayClose TensorArrayConcat TensorArrayGather TensorArrayPack TensorArrayRead TensorArrayScatter \
            TensorArraySize TensorArraySplit TensorArrayUnpack TensorArrayWrite TensorArrayV2",
    },
    Reason {
        why: "is for TensorFlow's own tests",
        patterns: "ConstructionFails DevicePlacementOp DtypeWithDefaultOp Fact GetDeadline GraphDefVersion \
            IsResourceHandleRefCounting IsTensorFloat32Enabled KernelLabel* MakeWeakResourceHandle \
            NonDeterministicInts Old ResourceCreateOp ResourceInitializedOp ResourceUsingOp SleepIdentityOp SleepOp \
            StubResourceHandleOp TestAttr",
    },
    // `scripts/list_ops_without_kernels.py` writes this list.
    Reason { why: "has no CPU kernel in TensorFlow", patterns: include_str!("../data/no_cpu_kernel.txt") },
];

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start).is_some_and(|name| {
        (0..=name.len()).any(|skipped| name.get(skipped..).is_some_and(|name| matches(rest, name)))
    })
}

/// The reason for one of TensorFlow's ops, and the pattern that matches it. An op without one is just not
/// written yet.
pub fn reason(name: &str) -> Option<(&'static Reason, &'static str)> {
    let name = name.strip_prefix("tf.").unwrap_or(name);
    crate::registry::lookup(name)?;
    REASONS.iter().find_map(|reason| {
        Some((reason, reason.patterns.split_whitespace().find(|pattern| matches(pattern, name))?))
    })
}
