//! Serving's configuration files, which are protocol buffers in text form.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use miette::Diagnostic;
use prost::{Message, Name};
use prost_reflect::DynamicMessage;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, RootCertStore, server::WebPkiClientVerifier};

use crate::flags::{Flags, path};
use crate::proto::descriptor;
use crate::proto::serving::version_policy::PolicyChoice;
use crate::proto::serving::{
    BatchingParameters, ModelConfig, MonitoringConfig, Number, ServerConfig, SslConfig, model_config,
};

const METRICS_PATHS: [&str; 2] = ["/monitoring/prometheus/metrics", "/metrics"];

fn read<M: Message + Name + Default>(file: &Path) -> Result<M> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let text = text.trim_start_matches('\u{feff}');
    let message = DynamicMessage::parse_text_format(descriptor::<M>(), text).map_err(|error| {
        let offset = error.labels().and_then(|mut labels| labels.next()).map_or(text.len(), |it| it.offset());
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        anyhow!("{}, line {line}: {error}", file.display())
    })?;
    Ok(message.transcode_to()?)
}

/// A model that is to be served.
#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub name: String,
    pub base_path: PathBuf,
    pub policy: Policy,
    pub labels: BTreeMap<String, i64>,
}

#[derive(Clone, PartialEq)]
pub enum Policy {
    /// So many of the newest versions that can be loaded.
    Latest(usize),
    Specific(Vec<i64>),
}

impl Policy {
    pub fn allows(&self, version: i64) -> bool {
        !matches!(self, Self::Specific(versions) if !versions.contains(&version))
    }

    pub fn most(&self) -> usize {
        if let Self::Latest(count) = self { *count } else { usize::MAX }
    }
}

impl Wanted {
    fn new(name: String, base_path: PathBuf) -> Result<Self> {
        let shown = base_path.to_string_lossy();
        ensure!(!name.is_empty(), "a model has no name");
        ensure!(!shown.is_empty(), "model {name:?} has no base path");
        ensure!(
            !(name.clone() + &shown).contains(char::is_control),
            "model {name:?} has a control character in its name or path"
        );
        ensure!(
            !shown.contains("://"),
            "the base path of `{name}` is {shown}, expected a folder\nhelp: copy or mount it"
        );
        Ok(Self { name, base_path, policy: Policy::Latest(1), labels: BTreeMap::new() })
    }

    fn of_config(config: ModelConfig) -> Result<Self> {
        let (is_other, model) = (
            config.model_type() == model_config::Type::Other,
            Self::new(config.name, config.base_path.into())?,
        );
        let (name, platform) = (&model.name, config.model_platform);
        ensure!(
            !is_other && ["", "tensorflow"].contains(&&*platform),
            "the platform of `{name}` is {platform:?}, expected \"tensorflow\""
        );
        let policy = match config.model_version_policy.and_then(|policy| policy.policy_choice) {
            None => Policy::Latest(1),
            Some(PolicyChoice::Latest(latest)) => Policy::Latest(latest.num_versions.max(1) as usize),
            Some(PolicyChoice::All(_)) => Policy::Latest(usize::MAX),
            Some(PolicyChoice::Specific(specific)) if specific.versions.is_empty() => {
                bail!("the policy of `{name}` lists no version")
            }
            Some(PolicyChoice::Specific(specific)) => Policy::Specific(specific.versions),
        };
        Ok(Self { policy, labels: config.version_labels, ..model })
    }
}

/// The models that the flags name, or that their file lists now.
pub fn models(flags: &Flags) -> Result<Vec<Wanted>> {
    let name = flags.serving.model_name.clone().filter(|name| !name.is_empty());
    match (path(&flags.serving.model_config_file), &flags.model, path(&flags.serving.model_base_path)) {
        (Some(file), ..) => models_of(read(file)?).with_context(|| file.display().to_string()),
        (_, Some(model), _) => {
            let whole = model.canonicalize().with_context(|| format!("cannot read {}", model.display()))?;
            let own =
                if model.is_dir() { model.file_name().or(whole.file_name()) } else { model.file_stem() };
            Ok(vec![Wanted::new(
                name.unwrap_or(own.unwrap_or_default().to_string_lossy().into()),
                model.clone(),
            )?])
        }
        (.., Some(base)) => Ok(vec![Wanted::new(name.unwrap_or("default".into()), base.into())?]),
        _ => bail!("there is no model to serve\nhelp: give MODEL, --model_base_path or --model_config_file"),
    }
}

pub fn models_of(config: ServerConfig) -> Result<Vec<Wanted>> {
    // A file that is being rewritten is empty for a moment, and that must not unload everything.
    let list = config.model_config_list.context("the configuration has no `model_config_list`")?.config;
    if let Some(twice) = list.iter().map(|model| &model.name).duplicates().next() {
        bail!("model {twice:?} is listed twice");
    }
    if list.iter().any(|model| model.logging_config.is_some()) {
        static NOTED: std::sync::Once = std::sync::Once::new();
        NOTED.call_once(|| tracing::warn!("`logging_config` has no effect: requests are not logged"));
    }
    list.into_iter().map(Wanted::of_config).collect()
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub most_rows: i64,
    /// How long a batch that is not full waits for more, even though a thread is free.
    pub patience: Duration,
    pub threads: usize,
    /// In place of `--max-queued-requests`.
    pub queue: Option<usize>,
}

impl Batching {
    /// Without a file, the defaults.
    pub fn read(file: Option<&Path>) -> Result<Self> {
        let given: BatchingParameters = file.map(read).transpose()?.unwrap_or_default();
        let shown = file.unwrap_or(Path::new("")).display();
        let number = |name: &str, number: Option<Number>, least: i64| match number.map(|it| it.value) {
            Some(value) if !(least..1 << 31).contains(&value) => {
                bail!("{shown}: `{name}` is {value}, expected {least} to 2^31")
            }
            value => Ok(value),
        };
        if !given.allowed_batch_sizes.is_empty() {
            tracing::warn!("`allowed_batch_sizes` has no effect: one program takes batches of many sizes");
        }
        if given.pad_variable_length_inputs {
            tracing::warn!(
                "`pad_variable_length_inputs` has no effect, since it could change answers: only requests of equal lengths are joined"
            );
        }
        let largest = number("max_batch_size", given.max_batch_size, 1)?.unwrap_or(1000);
        let splits = given.enable_large_batch_splitting.is_some_and(|flag| flag.value);
        let executed =
            number("max_execution_batch_size", given.max_execution_batch_size.filter(|_| splits), 1)?;
        let most_rows = executed.unwrap_or(largest);
        Ok(Self {
            most_rows,
            patience: Duration::from_micros(
                number("batch_timeout_micros", given.batch_timeout_micros, 0)?.unwrap_or(0) as u64,
            ),
            // One batch uses all the cores, so more threads would only make batches smaller.
            threads: number("num_batch_threads", given.num_batch_threads, 1)?.unwrap_or(1) as usize,
            queue: number("max_enqueued_batches", given.max_enqueued_batches, 1)?
                .map(|it| (it * most_rows) as usize),
        })
    }
}

/// The paths at which REST gives the metrics.
pub fn metrics_paths(file: Option<&Path>) -> Result<Vec<String>> {
    let Some(file) = file else { return Ok(METRICS_PATHS.map(String::from).into()) };
    let config = read::<MonitoringConfig>(file)?.prometheus_config.filter(|config| config.enable);
    let path = config.map(|it| if it.path.is_empty() { METRICS_PATHS[0].to_owned() } else { it.path });
    ensure!(path.iter().all(|path| path.starts_with('/')), "{}: the path must start with /", file.display());
    Ok(Vec::from_iter(path))
}

pub fn tls(file: &Path) -> Result<Arc<rustls::ServerConfig>> {
    let given: SslConfig = read(file)?;
    let hint = |field: &str| format!("{}: `{field}` must hold the text of a PEM file", file.display());
    let certificates = |field: &str, text: &str| {
        let all: Vec<_> =
            CertificateDer::pem_slice_iter(text.as_bytes()).try_collect().with_context(|| hint(field))?;
        if all.is_empty() { Err(anyhow!(hint(field))) } else { Ok(all) }
    };
    #[allow(
        deprecated,
        reason = "it has no post-quantum key exchange, but builds in a fraction of aws-lc's time"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let builder = if given.client_verify {
        let mut roots = RootCertStore::empty();
        certificates("custom_ca", &given.custom_ca)?.into_iter().try_for_each(|root| roots.add(root))?;
        builder.with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
        )
    } else {
        builder.with_no_client_auth()
    };
    let key = PrivateKeyDer::from_pem_slice(given.server_key.as_bytes())
        .map_err(|_| anyhow!(hint("server_key")))?;
    let config = builder.with_single_cert(certificates("server_cert", &given.server_cert)?, key);
    let mut config =
        config.with_context(|| format!("{}: the key and the certificate cannot be used", file.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config.into())
}
