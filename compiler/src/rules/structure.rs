//! Ops that give a module its structure. Passes rewrite most of them before any rule runs.

use super::prelude::*;
use crate::ir::{CLUSTER, LAUNCH, REPLICATE, RETURN, WEIGHT};

/// The ops that the importer or a pass turns into others.
pub const REWRITTEN: Rules = &[
    no_rule("BatchFunction").calls_functions().callee_in("f"),
    no_rule("Case").calls_functions(),
    no_rule("Enter"),
    no_rule("Exit"),
    no_rule("If").calls_functions(),
    no_rule("LoopCond"),
    no_rule("Merge"),
    no_rule("MlirPassthroughOp").calls_functions(),
    no_rule("NextIteration"),
    no_rule("PartitionedCall").calls_functions().callee_in("f"),
    no_rule("SentencepieceOp"),
    no_rule("StatefulPartitionedCall").calls_functions().callee_in("f"),
    no_rule("StatelessCase").calls_functions(),
    no_rule("StatelessIf").calls_functions(),
    no_rule("StatelessWhile").calls_functions(),
    no_rule("Switch"),
    no_rule("SymbolicGradient"),
    no_rule("TPUReplicateMetadata"),
    no_rule("TPUReplicatedInput"),
    no_rule("TPUReplicatedOutput"),
    no_rule("While").calls_functions(),
    no_rule("XlaIf").calls_functions(),
    no_rule("XlaWhile").calls_functions(),
];

/// The ops of the datasets that `tf-lower-datasets` turns into loops.
pub const DATASETS: Rules = &[
    no_rule("AnonymousIterator").only_reads(),
    no_rule("AnonymousIteratorV2").only_reads(),
    no_rule("AnonymousIteratorV3").only_reads(),
    no_rule("BatchDataset"),
    no_rule("BatchDatasetV2"),
    no_rule("DatasetToSingleElement"),
    no_rule("DeleteIterator"),
    no_rule("ExperimentalMapAndBatchDataset"),
    no_rule("FinalizeDataset"),
    no_rule("Iterator").only_reads(),
    no_rule("IteratorGetNext"),
    no_rule("IteratorGetNextSync"),
    no_rule("IteratorV2").only_reads(),
    no_rule("MakeIterator"),
    no_rule("MapAndBatchDataset"),
    no_rule("MapDataset"),
    no_rule("MaxIntraOpParallelismDataset"),
    no_rule("ModelDataset"),
    no_rule("OptimizeDataset"),
    no_rule("OptimizeDatasetV2"),
    no_rule("OptionsDataset"),
    no_rule("PaddedBatchDataset"),
    no_rule("PaddedBatchDatasetV2"),
    no_rule("ParallelMapDataset"),
    no_rule("ParallelMapDatasetV2"),
    no_rule("PrefetchDataset"),
    no_rule("PrivateThreadPoolDataset"),
    no_rule("TakeDataset"),
    no_rule("TensorDataset").only_reads(),
    no_rule("TensorSliceDataset").only_reads(),
    no_rule("ZipDataset"),
];

/// The ops that importers and passes make, or that a user never needs to look up.
pub const UNLISTED: Rules = &[
    no_rule("LegacyCall").calls_functions().callee_in("f").unregistered(),
    no_rule("RefIdentity").identity(),
    no_rule("Yield").effects_of_regions().unregistered(),
    no_rule("func.call").calls_functions().callee_in("callee").unregistered(),
    no_rule("tf_device.cluster_func").calls_functions().callee_in("func").unregistered(),
    no_rule("tf_device.launch_func").calls_functions().callee_in("func").unregistered(),
    no_rule(CLUSTER).effects_of_regions().unregistered(),
    no_rule(LAUNCH).effects_of_regions().unregistered(),
    no_rule(RETURN).effects_of_regions().unregistered(),
    rule(REPLICATE, |op| op.replicate()).unregistered(),
    rule(WEIGHT, |op| op.result(op.weight()?)).constant().unregistered(),
];
