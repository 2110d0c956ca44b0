//! The command line. Doc comments here are the text of `--help`.

mod examples;
#[cfg(test)]
mod reference;
mod suggestions;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, Args, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint};
use keelyard_lifecycle::ServiceName;
use keelyard_spec::{ProviderKind, cluster_name, parse_duration};

const AFTER_HELP: &str = "\
Examples:
  sudo keelyard up                    a cluster on this machine, with no file
  keelyard init demo > cluster.yaml   a spec to edit; then `check`, `plan` and `apply`

Exit codes:
  0 done; 1 failed; 2 refused, and nothing was changed; 3 `plan --exit-code` found changes

Environment:
  KEELYARD_STATE       where state is kept [default: ~/.local/state/keelyard]
  KEELYARD_CACHE       where bundles are kept [default: ~/.cache/keelyard]
  KEELYARD_PASSPHRASE  encrypts the keys in state";

/// Turns one YAML file into a working Kubernetes cluster, and keeps it working
#[derive(Parser)]
#[command(name = "keelyard", version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: CommonOptions,
}

impl Arguments {
    /// The definition of the command line, with the examples added to each command's help.
    pub fn with_examples() -> clap::Command {
        examples::EXAMPLES.describe::<Self>()
    }

    /// Parses the command line. Exits if it is invalid or asks for help.
    pub fn read() -> Self {
        let matches = Self::with_examples().try_get_matches().unwrap_or_else(|error| {
            let args: Vec<String> = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into()).collect();
            suggestions::improve(error, &Self::with_examples(), &args).exit()
        });
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if !arguments.common.files.is_empty() {
            arguments.common.files = files_at_every_level();
        }
        arguments
    }
}

/// Collects every `-f`. For a global option, clap keeps only the values of the innermost command that has any, so
/// `-f a plan -f b` would lose `a`. This parses the command line again, with a separate `-f` for each command.
fn files_at_every_level() -> Vec<PathBuf> {
    fn add_below(command: clap::Command, option: &Arg) -> clap::Command {
        command.mut_subcommands(|inner| add_below(inner.arg(option), option))
    }
    let root = Arguments::with_examples().mut_arg("files", |option| option.global(false));
    let option = root.get_arguments().find(|option| option.get_id() == "files").cloned().unwrap_or_default();
    let matches = add_below(root, &option).get_matches();
    let levels = std::iter::successors(Some(&matches), |level| level.subcommand().map(|(_, inner)| inner));
    levels.filter_map(|level| level.get_many::<PathBuf>("files")).flatten().cloned().collect()
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct CommonOptions {
    /// The cluster's spec; if repeated, later files override earlier ones. `-` is standard input [default:
    /// ./cluster.yaml]
    #[arg(short, long = "file", global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,
    /// Use an existing cluster's last applied spec instead of a file
    #[arg(long, global = true, value_parser = cluster_name)]
    pub name: Option<String>,
    /// Do not ask for confirmation
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// The timeout of each wait, such as for a node, a drain, an add-on or a download [default: 5m]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Show how long each step took, and the critical path
    #[arg(long, global = true)]
    pub timings: bool,
    /// Log steps, calls to nodes and retries; twice, also each Kubernetes, cloud, bucket and SSH request
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a cluster on this machine, with no file
    ///
    /// Creates one control-plane node and two workers. If a cluster of this name exists, it keeps its settings, and
    /// its stopped nodes are started again. Needs root.
    Up {
        /// The cluster's name [default: demo]
        #[arg(value_name = "NAME", value_parser = cluster_name)]
        cluster: Option<String>,
        /// The number of workers [default: 2, or as many as the cluster has]
        #[arg(long, value_name = "N")]
        workers: Option<u32>,
    },
    /// Print a commented spec for a new cluster
    Init {
        /// The cluster's name
        #[arg(value_name = "NAME", value_parser = cluster_name)]
        cluster: String,
        /// Where the nodes run
        #[arg(long, default_value = "local", ignore_case = true, value_parser = provider())]
        provider: ProviderKind,
    },
    /// Validate the spec and its add-ons and report every error, without a cluster
    Check,
    /// Show what `apply` would change, field by field, and which nodes it disrupts
    Plan {
        #[command(flatten)]
        scope: ApplyScope,
        #[command(flatten)]
        output: OutputOptions,
        /// Exit with 3 if there are changes
        #[arg(long)]
        exit_code: bool,
    },
    /// Create the cluster, or change it to match the spec
    ///
    /// Returns once every node is Ready, every add-on is rolled out and cluster DNS answers. If it is interrupted, run
    /// it again.
    Apply {
        #[command(flatten)]
        scope: ApplyScope,
    },
    /// Delete everything that the cluster owns, except its backups
    Delete {
        /// Delete a local cluster that has lost its state, by the id that `list` shows
        #[arg(long, value_name = "ID")]
        id: Option<String>,
    },
    /// Stop a local cluster, and keep its data
    ///
    /// Pods and etcd shut down gracefully. Afterwards, no process of the cluster runs.
    Stop,
    /// Start a stopped local cluster, or its stopped nodes
    ///
    /// Changes to the spec are not applied. Returns once the cluster is Ready.
    Start,
    /// Forward a local port to a Service, and print its address
    ///
    /// Runs until you press Ctrl-C.
    Open {
        /// The Service, as [NAMESPACE/]NAME[:PORT]; `prometheus` means the Prometheus of the add-on `monitoring`
        service: ServiceName,
        /// The local port [default: the Service's port if it is 1024 or higher, or a free port]
        #[arg(long)]
        port: Option<u16>,
    },
    /// Show the nodes, the add-ons and what needs attention
    Status(OutputOptions),
    /// List the clusters in state, and the local clusters that have lost their state
    List {
        #[command(flatten)]
        output: OutputOptions,
        /// List only the local clusters that have lost their state. JSON output otherwise omits them
        #[arg(long)]
        orphans: bool,
    },
    /// Print a kubeconfig
    Kubeconfig(KubeconfigOptions),
    /// Run a command on a node, passing on standard input and the exit code
    Exec {
        /// The node's name
        node: String,
        /// The command and its arguments. They are not interpreted by a shell
        #[arg(last = true, required = true, value_name = "COMMAND")]
        args: Vec<String>,
    },
    /// Load images onto the nodes
    #[command(subcommand)]
    Image(ImageCommand),
    /// Show the ports, firewall rules and credentials that are derived from the spec
    #[command(subcommand)]
    Explain(ExplainCommand),
    /// Print the files that are generated from the spec
    #[command(subcommand)]
    Render(RenderCommand),
    /// Run a small local twin of any spec, and probe its firewall, network and add-ons
    Rehearse {
        /// Leave the twin running
        #[arg(long)]
        keep: bool,
        #[command(flatten)]
        output: OutputOptions,
    },
    /// Test a running cluster's network, DNS, Services, volumes, policies and firewall
    Verify(OutputOptions),
    /// List the phases of `apply`, or run one
    #[command(subcommand)]
    Phase(PhaseCommand),
    /// Write an encrypted backup of etcd and the cluster's keys
    Backup {
        #[command(subcommand)]
        action: Option<BackupCommand>,
        /// The file to write [default: a new file in the current directory]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Print the key that decrypts backups, instead of taking one. Keep it apart from the state
        #[arg(long, conflicts_with = "out")]
        print_key: bool,
    },
    /// Create the state for a kubeadm or keelyard cluster that already runs on the spec's hosts
    Adopt {
        /// A file with the output of `backup --print-key`, for when the state has been lost
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Generate a new key for future backups, if the backup key has been lost too
        #[arg(long, conflicts_with = "key")]
        new_backup_key: bool,
    },
    /// Restore the whole cluster from a backup
    Restore {
        /// A file, or a name, path or URL from `backup list` or from an upgrade
        #[arg(value_name = "BACKUP")]
        backup: PathBuf,
        /// A file with the output of `backup --print-key`, for when the state has been lost
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        #[command(flatten)]
        volumes: VolumeOptions,
    },
    /// Recover a cluster that has lost etcd's quorum, from its most up-to-date member
    Recover,
    /// List the certificates, and when each expires
    Certs(OutputOptions),
    /// Replace the certificates, or the certificate authorities
    #[command(subcommand)]
    Rotate(RotateCommand),
    /// Remove a node from the cluster, wipe it and join it again
    Replace {
        /// The node's name
        node: String,
        #[command(flatten)]
        volumes: VolumeOptions,
    },
    /// Drain and reboot nodes and wait for them, for example after patching their operating system
    ///
    /// Control-plane nodes go first, one at a time. Workers follow in batches of their pool's `rollout.maxUnavailable`,
    /// by default one at a time. If it is interrupted, the same command resumes, and reboots no node twice.
    Reboot {
        /// The nodes' names [default: every node, unless --pool is given]
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
        /// Every node of this pool; may be repeated
        #[arg(long = "pool", value_name = "POOL")]
        pools: Vec<String>,
    },
    /// Print a short-lived `kubeadm join` command
    Token {
        /// How long the join token is valid
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
        ttl: Duration,
        #[command(flatten)]
        output: OutputOptions,
    },
    /// Manage the pins of add-ons' charts and manifests
    #[command(subcommand)]
    Addons(AddonsCommand),
    /// Download binaries and images into the cache, or move them to an air-gapped machine
    #[command(subcommand)]
    Bundle(BundleCommand),
    /// Collect logs and health in an archive, without secrets
    Diagnose {
        /// The file to write [default: a new file in the current directory]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Release the state lock of a keelyard process that has died
    Unlock,
    /// Print the spec's JSON Schema, for editors
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write a man page for keelyard and for each of its commands
    ManPages {
        /// The directory to write them to
        #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        out: PathBuf,
    },
}

#[derive(Args)]
pub struct ApplyScope {
    /// Change only the infrastructure, and install nothing on any machine
    #[arg(long, value_name = "PART")]
    pub only: Option<ClusterPart>,
    /// Skip these phases, as in `addons/coredns,backups`
    #[arg(long, value_name = "PHASES", value_delimiter = ',')]
    pub skip_phases: Vec<String>,
    /// On a cloud: move these pools to the newest image that their `os` or `image` allows, which replaces their
    /// machines
    #[arg(long, value_name = "POOLS", value_delimiter = ',')]
    pub update_image: Vec<String>,
    #[command(flatten)]
    pub volumes: VolumeOptions,
}

#[derive(Args, Clone, Copy)]
pub struct VolumeOptions {
    /// Allow the loss of the local volumes on nodes that are wiped, and delete their claims
    #[arg(long)]
    pub delete_volumes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ClusterPart {
    Infrastructure,
}

#[derive(Args, Clone, Copy)]
pub struct OutputOptions {
    /// The output format
    #[arg(short = 'o', long = "output", default_value = "text")]
    format: Format,
}

impl OutputOptions {
    pub fn is_json(self) -> bool {
        self.format == Format::Json
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
}

#[derive(Args)]
pub struct KubeconfigOptions {
    /// Merge it into your own kubeconfig, as the current context
    #[arg(long)]
    pub merge: bool,
    /// Issue it for another user, who has only the permissions that RBAC grants this name and its groups
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub user: Option<String>,
    /// A group that the user belongs to; may be repeated
    #[arg(long, requires = "user", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub group: Vec<String>,
    /// How long the user's certificate is valid. It cannot be revoked
    #[arg(long, requires = "user", value_name = "DURATION", default_value = "8h", value_parser = parse_duration)]
    pub ttl: Duration,
}

#[derive(Subcommand)]
pub enum ImageCommand {
    /// Load images onto all nodes, from archives or from Docker or Podman
    Load {
        /// An OCI or Docker archive (plain, gzip or zstd), `-` for one on standard input, or an image's name
        #[arg(required = true, value_name = "SOURCE")]
        sources: Vec<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum ExplainCommand {
    /// Which component uses which host port on each pool's nodes
    Ports(OutputOptions),
    /// Each firewall rule, and its reason
    Firewall {
        /// The output format
        #[arg(short = 'o', long = "output", default_value = "text")]
        format: FirewallFormat,
    },
    /// Whether a connection is allowed, and why. Exits with 0 if it is, and with 1 if not
    Reach {
        /// A pool or an IPv4 address
        from: String,
        /// A pool, a load balancer's address, or `apiVIP`
        to: String,
        /// A port, such as 5432 or 53/udp
        port: String,
        #[command(flatten)]
        output: OutputOptions,
    },
    /// Which pods can get which cloud permissions, and by what route
    Credentials(OutputOptions),
    /// The cloud policy that the user who runs keelyard needs for this spec, ready to paste
    Permissions(OutputOptions),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FirewallFormat {
    #[value(alias = "table")]
    Text,
    Json,
    Mermaid,
}

#[derive(Subcommand)]
pub enum RenderCommand {
    /// The spec, with every default filled in
    Spec {
        /// The output format
        #[arg(short = 'o', long = "output", default_value = "yaml")]
        format: DocumentFormat,
    },
    /// The Kubernetes objects of every add-on
    Manifests {
        /// The output format
        #[arg(short = 'o', long = "output", default_value = "yaml")]
        format: DocumentFormat,
    },
    /// A cloud pool's user data
    UserData {
        /// The pool's name
        pool: String,
    },
    /// A cloud cluster as Terraform files
    Terraform {
        /// The directory to write them to
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Add import blocks for the resources that keelyard has created, so that Terraform can take them over
        #[arg(long)]
        import: bool,
        /// Look up images and similar resources in the cloud now, and write their ids instead of data sources
        #[arg(long)]
        ask_cloud: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DocumentFormat {
    Yaml,
    Json,
}

#[derive(Subcommand)]
pub enum PhaseCommand {
    /// List the phases, in the order in which they run
    List {
        /// Include the hidden and experimental phases
        #[arg(long)]
        all: bool,
    },
    /// Run one phase, with its sub-phases
    Run {
        /// The phase's name, as `phase list` shows it
        phase: String,
        /// Run it only on this node
        #[arg(long)]
        node: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum BackupCommand {
    /// List the backups that exist under `backups.to`
    List(OutputOptions),
}

#[derive(Clone, Copy, Subcommand)]
pub enum RotateCommand {
    /// Reissue every certificate, even if it has expired
    Certs,
    /// Replace the certificate authorities, through a period in which old and new are both trusted
    Ca {
        /// Stop while both are trusted, so that users can fetch new kubeconfigs. Run `rotate ca` again to finish
        #[arg(long)]
        keep_old: bool,
    },
}

#[derive(Subcommand)]
pub enum AddonsCommand {
    /// Update the pins in keelyard.lock to the newest versions that the spec allows
    ///
    /// Queries the repositories again, and pins what they serve now. The cluster changes only with the next `apply`.
    Update {
        /// The add-ons to update [default: all]
        #[arg(value_name = "NAME")]
        addons: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum BundleCommand {
    /// Download and verify everything that the spec needs, so that `apply` needs no network
    ///
    /// With no spec, it fetches what `up` needs.
    Fetch,
    /// Write everything that the spec needs to one archive
    Export {
        /// The archive to write
        #[arg(value_name = "FILE")]
        archive: PathBuf,
    },
    /// Verify an exported archive, and add it to the cache
    Import {
        /// The archive to read
        #[arg(value_name = "FILE")]
        archive: PathBuf,
    },
}

fn provider() -> impl TypedValueParser<Value = ProviderKind> {
    PossibleValuesParser::new(ProviderKind::ALL.iter().map(|kind| kind.as_str())).try_map(|name| name.parse())
}
