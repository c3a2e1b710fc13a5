//! A SavedModel folder, of TensorFlow 1 or 2.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use prost::Message;
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::Tensor;

use super::allowance::Allowance;
use super::body::Edge;
use super::graph::{self, Cut, Feed};
use super::{
    Imported, Saved, Selection, Source, assets, collections, computed, objects, ports, proto, restore,
    tables, values,
};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Attr, Context, Module};
use crate::rules::OPS;

const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];

pub struct SavedModel {
    file: PathBuf,
    folder: PathBuf,
    meta: proto::MetaGraph,
    graph: proto::Graph,
    /// Each tensor that is fed the path of an asset, with that path.
    assets: Vec<(String, PathBuf)>,
    /// The tensors that were chosen as further inputs of every signature.
    feeds: Vec<Port>,
}

impl SavedModel {
    /// `file` is the folder's `saved_model.pb`.
    pub fn open(file: &Path, selection: &Selection) -> Result<Self> {
        let folder = file.parent().unwrap_or(file).to_owned();
        let saved: proto::SavedModel = proto::read(file, "tensorflow.SavedModel", "SavedModel")?;
        ensure!(
            !saved.meta_graphs.is_empty(),
            "{} is not a valid SavedModel: it has no graph",
            file.display()
        );
        let mut meta = choose_graph(saved.meta_graphs, &selection.tags)?;
        let assets = assets::of(&meta, &folder)?;
        let graph = meta.graph_def.take().unwrap_or_default();
        let feeds = graph::inner_ports(&graph, listed_ops(&meta), &selection.feeds)?;
        Ok(Self { file: file.to_owned(), folder, meta, graph, assets, feeds })
    }

    /// The inputs of a signature and those that were chosen, each with its tensor.
    fn inputs<'a>(&'a self, saved: &'a proto::Signature) -> Result<Vec<(Port, &'a str)>> {
        let mut inputs = ports::of(&saved.inputs)?;
        for feed in &self.feeds {
            let is_same = |(port, tensor): &&(Port, &str)| {
                port.name == feed.name || Edge::parse(tensor) == Edge::parse(&feed.name)
            };
            if let Some((port, _)) = inputs.iter().find(is_same) {
                return Err(invalid!(
                    "`{}` cannot be fed: the signature has it as input `{}`",
                    feed.name,
                    port.name
                ));
            }
            inputs.push((feed.clone(), &feed.name));
        }
        Ok(inputs)
    }

    fn has_mutable_tables(&self) -> bool {
        self.graph.node.iter().any(|node| OPS.facts(&format!("tf.{}", node.op)).mutable_table)
    }

    fn cut<'c>(&self, context: &'c Context, cut: Cut) -> Result<Imported<'c>> {
        graph::import(context, &self.graph, Cut { ops: listed_ops(&self.meta), ..cut })
    }

    /// The graph that restores from the checkpoint, if there is one.
    fn restorer<'c>(&self, context: &'c Context) -> Result<Option<Module<'c>>> {
        let saver = self.meta.saver_def.as_ref().filter(|saver| !saver.restore_op_name.is_empty());
        let cut = saver.map(|saver| Cut { targets: vec![&saver.restore_op_name], ..Cut::default() });
        cut.map(|cut| Ok(graph::import(context, &self.graph, cut)?.module)).transpose()
    }

    fn asset_feeds(&self) -> Result<Vec<(&str, Feed<'_>)>> {
        let feed =
            |path: &Path| Tensor::from_strings(&[], vec![path.as_os_str().as_encoded_bytes().to_vec()]);
        self.assets
            .iter()
            .map(|(tensor, path)| Ok((tensor.as_str(), Feed::Constant(Attr::Dense(feed(path)?)))))
            .collect()
    }
}

fn listed_ops(meta: &proto::MetaGraph) -> &[proto::OpDef] {
    let list = meta.meta_info_def.as_ref().and_then(|info| info.stripped_op_list.as_ref());
    list.map_or(&[], |list| &list.op)
}

fn choose_graph(mut graphs: Vec<proto::MetaGraph>, tags: &[String]) -> Result<proto::MetaGraph> {
    let tags_of = |graph: &proto::MetaGraph| {
        graph.meta_info_def.iter().flat_map(|info| info.tags.clone()).collect::<BTreeSet<_>>()
    };
    let has = |tags: &BTreeSet<String>| graphs.iter().any(|graph| tags_of(graph) == *tags);
    let serve = BTreeSet::from(["serve".to_owned()]);
    let wanted = match (tags, &graphs[..]) {
        ([], [only]) => tags_of(only),
        // A module of TensorFlow Hub has no tags on its graph for inference.
        ([], _) if !has(&serve) && has(&BTreeSet::new()) => BTreeSet::new(),
        ([], _) => serve,
        _ => tags.iter().cloned().collect(),
    };
    let index = graphs.iter().position(|graph| tags_of(graph) == wanted).ok_or_else(|| {
        let known = graphs.iter().map(|graph| format!("`{}`", tags_of(graph).iter().join(","))).join(", ");
        invalid!(
            "no graph has the tags `{}`; expected one of: {known}\nhelp: choose with --tags",
            wanted.iter().join(",")
        )
    })?;
    Ok(graphs.swap_remove(index))
}

impl Source for SavedModel {
    fn signature_names(&self) -> Vec<String> {
        let names = self.meta.signature_def.keys();
        names.filter(|name| ![INIT_SIGNATURE, TRAIN_SIGNATURE].contains(&name.as_str())).cloned().collect()
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        signature: &str,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<(Signature, Imported<'c>)> {
        let _span = tracing::info_span!("import", signature).entered();
        let saved = &self.meta.signature_def[signature];
        let (mut feeds, inputs) = (self.asset_feeds()?, self.inputs(saved)?);
        let (mut allowance, computed) = (Allowance::default(), self.computed_inputs(signature));
        for (port, tensor) in &inputs {
            let feed = match saved.defaults.get(&port.name) {
                Some(default) if !given(&port.name) => {
                    Feed::Constant(values::tensor(default, &mut allowance)?)
                }
                _ if computed.contains(&port.name) && !given(&port.name) => continue,
                _ => Feed::Input(port),
            };
            feeds.push((tensor, feed));
        }
        let (outputs, fetches) = ports::of(&saved.outputs)?.into_iter().unzip();
        let imported = self.cut(context, Cut { feeds, fetches, ..Cut::default() })?;
        Ok((Signature::new(signature, inputs.into_iter().map(|(port, _)| port).collect(), outputs), imported))
    }

    fn computed_inputs(&self, signature: &str) -> Vec<String> {
        let saved = &self.meta.signature_def[signature];
        let inputs = self.inputs(saved).unwrap_or_default();
        let fed =
            inputs.iter().map(|(_, tensor)| *tensor).chain(self.assets.iter().map(|(tensor, _)| &**tensor));
        let computable = computed::among(&self.graph, fed.map(Edge::parse).collect());
        let is_computed = |(port, tensor): &(Port, &str)| {
            computable.contains(&Edge::parse(tensor))
                && !saved.defaults.contains_key(&port.name)
                && !self.feeds.contains(port)
        };
        inputs.into_iter().filter(is_computed).map(|(port, _)| port.name).collect()
    }

    fn saved(&self, context: &Context, names: &[String]) -> Result<Saved> {
        let _span = tracing::info_span!("read checkpoint").entered();
        let mut reader = restore::Reader::new(self.folder.join("variables"), names);
        match self.restorer(context)? {
            Some(module) => reader.follow_restore_op(module)?,
            None => {
                let listed =
                    reader.missing(context, &self.graph, collections::saved_variables(&self.meta)?)?;
                listed.into_iter().for_each(|(handle, entry)| reader.read(handle, Ok(entry)));
            }
        }
        if let Some(saved) = &self.meta.object_graph_def {
            let captured = objects::captured(saved, &self.graph);
            let missing = reader.missing(context, &self.graph, captured)?;
            if !missing.is_empty() {
                let keys = objects::keys(saved, reader.checkpoint()?)?;
                for (handle, object) in missing {
                    if let Some(key) = keys.get(&object) {
                        reader.read(handle, Ok(restore::Entry { key: key.clone(), ..Default::default() }));
                    }
                }
            }
        }
        Ok(reader.finish())
    }

    fn import_init<'c>(&self, context: &'c Context) -> Result<Option<Imported<'c>>> {
        let from_signature = self
            .meta
            .signature_def
            .get(INIT_SIGNATURE)
            .and_then(|init| Some(&init.outputs.get(INIT_SIGNATURE)?.name));
        let from_collection =
            |name: &&str| self.meta.collection_def.get(*name)?.node_list.as_ref()?.value.first();
        let target = from_signature.or_else(|| INIT_COLLECTIONS.iter().find_map(from_collection));
        let restorer = if self.has_mutable_tables() { self.restorer(context)? } else { None };
        let targets = match target {
            Some(target) => vec![target.clone()],
            None => collections::initializers(&self.meta, &self.graph)?,
        };
        if targets.is_empty() && restorer.is_none() {
            return Ok(None);
        }
        let targets = targets.iter().map(String::as_str).collect();
        let mut init = self.cut(context, Cut { feeds: self.asset_feeds()?, targets, ..Cut::default() })?;
        if let Some(module) = restorer {
            tables::fill(&mut init, restore::tables(module, &self.folder.join("variables"))?)?;
        }
        Ok(Some(init))
    }

    fn files(&self) -> Vec<PathBuf> {
        let checkpoint = super::locate::entries(&self.folder.join("variables")).into_iter();
        let checkpoint = checkpoint.filter(|file| file.file_stem().is_some_and(|stem| stem == "variables"));
        [self.file.clone()].into_iter().chain(checkpoint).chain(self.assets()).collect()
    }

    fn signature_defs(&self) -> Vec<(String, Vec<u8>)> {
        self.meta.signature_def.iter().map(|(name, saved)| (name.clone(), saved.encode_to_vec())).collect()
    }

    fn assets(&self) -> Vec<PathBuf> {
        self.assets.iter().map(|(_, path)| path.clone()).collect()
    }
}
