//! A SavedModel folder, of TensorFlow 1 or 2.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tf2hlo_program::Signature;
use tf2hlo_tensor::Tensor;

use super::allowance::Allowance;
use super::graph::{self, Cut, Feed};
use super::{Imported, Saved, Source, assets, ports, proto, restore, tables, values};
use crate::error::{Result, ensure, invalid};
use crate::ir::{Attr, Context, Module};
use crate::rules::OPS;

const INIT_SIGNATURE: &str = "__saved_model_init_op";
const TRAIN_SIGNATURE: &str = "__saved_model_train_op";
const INIT_COLLECTIONS: [&str; 2] = ["saved_model_main_op", "legacy_init_op"];

pub struct SavedModel {
    folder: PathBuf,
    meta: proto::MetaGraph,
    graph: proto::Graph,
    /// Each tensor that is fed the path of an asset, with that path.
    assets: Vec<(String, PathBuf)>,
}

impl SavedModel {
    /// `file` is the folder's `saved_model.pb`.
    pub fn open(file: &Path, tags: &[String]) -> Result<Self> {
        let folder = file.parent().unwrap_or(file).to_owned();
        let saved: proto::SavedModel = proto::read(file, "tensorflow.SavedModel", "SavedModel")?;
        ensure!(
            !saved.meta_graphs.is_empty(),
            "{} is not a valid SavedModel: it has no graph",
            file.display()
        );
        let mut meta = choose_graph(saved.meta_graphs, tags)?;
        let assets = assets::of(&meta, &folder)?;
        Ok(Self { folder, graph: meta.graph_def.take().unwrap_or_default(), meta, assets })
    }

    fn has_mutable_tables(&self) -> bool {
        self.graph.node.iter().any(|node| OPS.facts(&format!("tf.{}", node.op)).mutable_table)
    }

    fn cut<'c>(&self, context: &'c Context, cut: Cut) -> Result<Imported<'c>> {
        let imported = graph::import(context, &self.graph, cut)?;
        Ok(imported)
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

fn choose_graph(mut graphs: Vec<proto::MetaGraph>, tags: &[String]) -> Result<proto::MetaGraph> {
    let tags_of = |graph: &proto::MetaGraph| {
        graph.meta_info_def.iter().flat_map(|info| info.tags.clone()).collect::<BTreeSet<_>>()
    };
    let wanted = match (tags, &graphs[..]) {
        ([], [only]) => tags_of(only),
        ([], _) => BTreeSet::from(["serve".to_owned()]),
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
        let (mut feeds, inputs) = (self.asset_feeds()?, ports::of(&saved.inputs)?);
        let mut allowance = Allowance::default();
        for (port, tensor) in &inputs {
            let feed = match saved.defaults.get(&port.name) {
                Some(default) if !given(&port.name) => {
                    Feed::Constant(values::tensor(default, &mut allowance)?)
                }
                _ => Feed::Input(port),
            };
            feeds.push((tensor, feed));
        }
        let (outputs, fetches) = ports::of(&saved.outputs)?.into_iter().unzip();
        let imported = self.cut(context, Cut { feeds, fetches, targets: Vec::new() })?;
        Ok((Signature::new(signature, inputs.into_iter().map(|(port, _)| port).collect(), outputs), imported))
    }

    fn saved(&self, context: &Context, names: &[String]) -> Result<Saved> {
        let _span = tracing::info_span!("read checkpoint").entered();
        let variables = |module| restore::variables(module, &self.folder.join("variables"), names);
        self.restorer(context)?.map_or_else(|| Ok(Saved::default()), variables)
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
        if target.is_none() && restorer.is_none() {
            return Ok(None);
        }
        let targets = target.into_iter().map(String::as_str).collect();
        let mut init = self.cut(context, Cut { feeds: self.asset_feeds()?, fetches: Vec::new(), targets })?;
        if let Some(module) = restorer {
            tables::fill(&mut init, restore::tables(module, &self.folder.join("variables"))?)?;
        }
        Ok(Some(init))
    }

    fn assets(&self) -> Vec<PathBuf> {
        self.assets.iter().map(|(_, path)| path.clone()).collect()
    }
}
