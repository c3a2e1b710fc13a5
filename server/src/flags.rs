//! The command line. Flags with underscores are TensorFlow Serving's, and those with dashes are ours.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

#[derive(Args)]
#[command(mut_args(as_in_serving))]
pub struct Flags {
    /// A SavedModel, a bundle, or a folder of numbered versions of either
    #[arg(required_unless_present_any = ["model_base_path", "model_config_file"], conflicts_with_all = ["model_base_path", "model_config_file"])]
    pub(crate) model: Option<PathBuf>,
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,
    #[command(flatten)]
    pub(crate) serving: ServingFlags,
    #[command(flatten)]
    pub(crate) limits: Limits,
    /// Let gRPC clients replace the list of models, and so load any folder that the server can read
    #[arg(long, help_heading = None::<&str>)]
    pub(crate) allow_config_reload: bool,
    /// How long requests may take to finish after SIGTERM
    #[arg(long, default_value_t = 25, value_name = "N", help_heading = None::<&str>)]
    pub(crate) drain_seconds: u32,
    #[command(flatten)]
    pub(crate) ignored: Ignored,
}

#[derive(Args)]
#[command(rename_all = "snake_case", next_help_heading = "TensorFlow Serving's flags")]
pub struct ServingFlags {
    /// The name in requests [default: that of MODEL, or `default`]
    #[arg(long, value_name = "NAME")]
    pub model_name: Option<String>,
    /// A folder of numbered versions
    #[arg(long, value_name = "FOLDER")]
    pub model_base_path: Option<Named>,
    /// A list of models with their version policies and labels, in place of the two above
    #[arg(long, value_name = "FILE")]
    pub model_config_file: Option<Named>,
    /// The port for gRPC; 0 is none
    #[arg(long, default_value_t = 8500)]
    pub port: u16,
    /// The port for REST and metrics; 0 is none [default: 8501 with MODEL, or none]
    #[arg(long, value_name = "PORT")]
    pub rest_api_port: Option<u16>,
    /// A Unix socket for gRPC
    #[arg(long, value_name = "PATH")]
    pub grpc_socket_path: Option<Named>,
    /// The deadline of a REST request; 0 is none
    #[arg(long, default_value_t = 30_000, value_name = "N")]
    pub rest_api_timeout_in_ms: u32,
    /// Let pages of any origin call the REST API
    #[arg(long)]
    pub rest_api_enable_cors_support: bool,
    /// Join requests that wait, where that cannot change their answers
    #[arg(long)]
    pub enable_batching: bool,
    /// The largest batch, and how long to wait for it
    #[arg(long, value_name = "FILE")]
    pub batching_parameters_file: Option<Named>,
    /// Take those from a version's assets.extra/batching_params.pbtxt, if it has one
    #[arg(long)]
    pub enable_per_model_batching_parameters: bool,
    /// How often to look for new versions; 0 is never
    #[arg(long, default_value_t = 1, value_name = "N", allow_negative_numbers = true)]
    pub file_system_poll_wait_seconds: i32,
    /// How often to read the list of models again; 0 is never
    #[arg(long, default_value_t = 0, value_name = "N", allow_negative_numbers = true)]
    pub model_config_file_poll_wait_seconds: i32,
    /// How often to try a broken version again, while its files stay the same
    #[arg(long, default_value_t = 5, value_name = "N")]
    pub max_num_load_retries: u32,
    /// How long to wait before each of those tries
    #[arg(long, default_value_t = 60_000_000, value_name = "N", allow_negative_numbers = true)]
    pub load_retry_interval_micros: i64,
    /// Accept a label for a version that is not there yet
    #[arg(long)]
    pub allow_version_labels_for_unavailable_models: bool,
    /// The tags of the SavedModels' graphs [default: the only graph, or serve]
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TAG,...")]
    saved_model_tags: String,
    /// Run the requests of assets.extra/tf_serving_warmup_requests before a version serves
    #[arg(long, default_value_t = true)]
    pub enable_model_warmup: bool,
    /// Reply with `tensor_content` in place of `float_val` and the like
    #[arg(long)]
    pub enable_serialization_as_tensor_content: bool,
    /// The path of the Prometheus metrics, or that there are none
    #[arg(long, value_name = "FILE")]
    pub monitoring_config_file: Option<Named>,
    /// The key and certificates for TLS on the gRPC port
    #[arg(long, value_name = "FILE")]
    pub ssl_config_file: Option<Named>,
    /// Of these, grpc.max_connection_age_ms has an effect
    #[arg(long, value_delimiter = ',', value_name = "NAME=VALUE,...")]
    pub grpc_channel_arguments: Vec<String>,
    #[arg(long, hide = true)]
    pub use_alts_credentials: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The size of a request's body, and that of its tensors
    #[arg(long, default_value_t = 256 << 20, value_name = "N")]
    pub max_request_bytes: usize,
    /// The size of a reply's tensors
    #[arg(long, default_value_t = 1 << 30, value_name = "N")]
    pub max_reply_bytes: usize,
    /// The size of all requests that are being read or are waiting [default: 8 times the largest, and at least 2 GiB]
    #[arg(long, value_name = "N")]
    pub max_pending_bytes: Option<usize>,
    /// The requests that may wait for one version, or be running in it
    #[arg(long, default_value = "1024", value_name = "N")]
    pub max_queued_requests: NonZeroUsize,
    /// The connections that may be open
    #[arg(long, default_value = "4096", value_name = "N")]
    pub max_connections: NonZeroUsize,
    /// The time in an hour that requests may make one version compile for new shapes
    #[arg(long, default_value_t = 600, value_name = "N")]
    pub max_compile_seconds: u32,
}

impl Flags {
    pub fn tags(&self) -> Vec<String> {
        self.serving
            .saved_model_tags
            .split(',')
            .map(str::trim)
            .filter(|tag| !tag.is_empty())
            .map(Into::into)
            .collect()
    }
}

/// Serving's switches may have a value, as in `--enable_batching=false`.
fn as_in_serving(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue)
        || flag.get_long().is_none_or(|name| !name.contains('_'))
    {
        return flag;
    }
    let default = if flag.get_default_values().iter().any(|it| it == "true") { "true" } else { "false" };
    let flag = flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
    flag.num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .default_value(default)
        .hide_possible_values(true)
}

/// A path that may be empty, which for Serving is the same as none.
#[derive(Clone)]
pub struct Named(PathBuf);

impl From<std::ffi::OsString> for Named {
    fn from(path: std::ffi::OsString) -> Self {
        Self(path.into())
    }
}

pub fn path(flag: &Option<Named>) -> Option<&Path> {
    flag.as_ref().map(|named| &*named.0).filter(|path| !path.as_os_str().is_empty())
}

/// Serving's flags that mean nothing here, with the reason.
const IGNORED: [(&str, &str); 8] = [
    (
        "tensorflow_session_parallelism tensorflow_intra_op_parallelism tensorflow_inter_op_parallelism \
         rest_api_num_threads grpc_max_threads thread_pool_factory_config_file",
        "--threads sets the threads",
    ),
    ("num_load_threads num_unload_threads", "versions load one at a time, beside the requests"),
    ("mixed_precision", "--precision sets the precision"),
    ("enable_grpc_healthcheck_service", "that service is always there"),
    ("xla_cpu_compilation_enabled xla_gpu_compilation_enabled", "every model is compiled by XLA"),
    ("num_request_iterations_for_warmup", "one run of a request compiles all that it needs"),
    ("enable_signature_method_name_check", "any signature with the right inputs and outputs may be called"),
    (
        "tensorflow_session_config_file platform_config_file per_process_gpu_memory_fraction flush_filesystem_caches \
         remove_unused_fields_from_bundle_metagraph prefer_tflite_model num_tflite_pools \
         num_tflite_interpreters_per_pool enable_profiler skip_initialize_tpu",
        "it is about TensorFlow's own runtime",
    ),
];

fn ignored_flags() -> impl Iterator<Item = (&'static str, &'static str)> {
    IGNORED.iter().flat_map(|&(names, why)| names.split_whitespace().map(move |name| (name, why)))
}

/// A note for each such flag that was given.
pub struct Ignored(pub Vec<String>);

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = ignored_flags().filter(|(name, _)| matches.contains_id(name));
        Ok(Self(given.map(|(name, why)| format!("--{name} has no effect: {why}")).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Args for Ignored {
    fn augment_args(command: Command) -> Command {
        command.args(ignored_flags().map(|(name, _)| Arg::new(name).long(name).num_args(0..=1).hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
