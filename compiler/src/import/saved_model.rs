//! A SavedModel folder, of TensorFlow 1 or 2.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use prost::Message;
use tf2hlo_program::{Port, Signature};
use tf2hlo_tensor::{Shape, Tensor, Tensors};

use super::graph::{self, Cut, Feed};
use super::{Imported, Source, proto, restore, values};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::ir::{Attr, Context};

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
    pub fn open(folder: &Path, tags: &[String]) -> Result<Self> {
        let file = model_file(folder)?;
        let folder = file.parent().unwrap_or(folder).to_owned();
        let saved: proto::SavedModel = proto::read(&file, "tensorflow.SavedModel", "SavedModel")?;
        ensure!(
            !saved.meta_graphs.is_empty(),
            "{} is not a valid SavedModel: it has no graph",
            file.display()
        );
        let mut meta = choose_graph(saved.meta_graphs, tags)?;
        let assets = assets(&meta, &folder)?;
        Ok(Self { folder, graph: meta.graph_def.take().unwrap_or_default(), meta, assets })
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

/// The model's file. TensorFlow Serving's folder of numbered versions stands for the newest.
fn model_file(folder: &Path) -> Result<PathBuf> {
    let inside = |folder: &Path| {
        ["saved_model.pb", "saved_model.pbtxt"]
            .map(|name| folder.join(name))
            .into_iter()
            .find(|file| file.exists())
    };
    if let Some(file) = inside(folder) {
        return Ok(file);
    }
    let version = |entry: std::fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse::<u64>().ok()?, inside(&entry.path())?))
    };
    let shown = folder.display();
    let (version, file) = (folder.read_dir().into_iter().flatten().flatten().filter_map(version).max()).ok_or_else(|| {
        invalid!("{shown} is not a SavedModel: expected saved_model.pb or saved_model.pbtxt in it\nhelp: export one with `tf.saved_model.save`")
    })?;
    tracing::warn!("using version {version}, the newest in {shown}");
    Ok(file)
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

fn assets(meta: &proto::MetaGraph, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = meta.asset_file_def.clone();
    if files.is_empty() {
        let list =
            meta.collection_def.get("saved_model_assets").and_then(|collection| collection.any_list.as_ref());
        for any in list.iter().flat_map(|list| &list.value) {
            let decoded = proto::AssetFile::decode(any.value.clone())
                .map_err(|error| invalid!("an asset is not valid: {error}"))?;
            files.push(any.asset.clone().unwrap_or(decoded));
        }
    }
    let asset = |file: proto::AssetFile| {
        let stays_inside =
            Path::new(&file.filename).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(stays_inside, "the asset `{}` is outside the model's folder", file.filename);
        Ok((file.tensor_info.unwrap_or_default().name, folder.join("assets").join(file.filename)))
    };
    files.into_iter().map(asset).collect()
}

fn ports(tensors: &BTreeMap<String, proto::TensorInfo>) -> Result<Vec<Port>> {
    let port = |(name, info): (&String, &proto::TensorInfo)| {
        if info.name.is_empty() {
            return Err(unsupported!(
                "`{name}` is a sparse or ragged tensor; export its components as separate tensors"
            ));
        }
        let dtype = values::dtype(info.dtype).map_err(|error| error.within(format!("`{name}`")))?;
        Ok(Port::new(name, dtype, info.tensor_shape.as_ref().map_or(Shape::UNKNOWN, values::shape)))
    };
    tensors.iter().map(port).collect()
}

impl Source for SavedModel {
    fn signatures(&self) -> Vec<(String, Result<Signature>)> {
        let callable = self
            .meta
            .signature_def
            .iter()
            .filter(|(name, _)| ![INIT_SIGNATURE, TRAIN_SIGNATURE].contains(&name.as_str()));
        let signature = |name: &String, saved: &proto::Signature| {
            Ok(Signature::new(name, ports(&saved.inputs)?, ports(&saved.outputs)?))
        };
        callable.map(|(name, saved)| (name.clone(), signature(name, saved))).collect()
    }

    fn import<'c>(
        &self,
        context: &'c Context,
        signature: &Signature,
        given: &dyn Fn(&str) -> bool,
    ) -> Result<Imported<'c>> {
        let saved = &self.meta.signature_def[&signature.name];
        let mut feeds = self.asset_feeds()?;
        for port in &signature.inputs {
            let feed = match saved.defaults.get(&port.name) {
                Some(default) if !given(&port.name) => Feed::Constant(values::tensor(default)?),
                _ => Feed::Input(port),
            };
            feeds.push((&saved.inputs[&port.name].name, feed));
        }
        let fetches = saved.outputs.values().map(|output| output.name.as_str()).collect();
        graph::import(context, &self.graph, Cut { feeds, fetches, targets: Vec::new() })
    }

    fn saved_variables(&self, context: &Context, names: &[String]) -> Result<Tensors> {
        let Some(saver) = self
            .meta
            .saver_def
            .as_ref()
            .filter(|saver| !saver.restore_op_name.is_empty() && !names.is_empty())
        else {
            return Ok(Tensors::new());
        };
        let cut = Cut { targets: vec![&saver.restore_op_name], ..Cut::default() };
        restore::variables(
            graph::import(context, &self.graph, cut)?.module,
            &self.folder.join("variables"),
            names,
        )
    }

    fn import_init<'c>(&self, context: &'c Context) -> Result<Option<Imported<'c>>> {
        let from_signature = self
            .meta
            .signature_def
            .get(INIT_SIGNATURE)
            .and_then(|init| Some(&init.outputs.get(INIT_SIGNATURE)?.name));
        let from_collection =
            |name: &&str| self.meta.collection_def.get(*name)?.node_list.as_ref()?.value.first();
        let Some(target) = from_signature.or_else(|| INIT_COLLECTIONS.iter().find_map(from_collection))
        else {
            return Ok(None);
        };
        let cut = Cut { feeds: self.asset_feeds()?, fetches: Vec::new(), targets: vec![target] };
        graph::import(context, &self.graph, cut).map(Some)
    }

    fn assets(&self) -> Vec<PathBuf> {
        self.assets.iter().map(|(_, path)| path.clone()).collect()
    }
}
