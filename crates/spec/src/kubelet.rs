//! The fields of KubeletConfiguration (`kubelet.config.k8s.io/v1beta1`), which `pools[].kubelet` is checked against.

use self::FieldType::*;

/// What a field holds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FieldType {
    Boolean,
    /// A whole number between these bounds.
    Integer(i64, i64),
    Decimal,
    Text,
    Choice(&'static [&'static str]),
    /// A duration in Go's syntax, such as `1m30s`.
    Duration,
    /// A resource quantity, such as `500Mi`.
    Quantity,
    /// A quantity or a percentage.
    Threshold,
    List(&'static FieldType),
    /// A map with these keys, or with any keys if the list is empty.
    Map(&'static [&'static str], &'static FieldType),
    Object(&'static [(&'static str, FieldType)]),
    /// Any value, which is passed on unchecked.
    Any,
}

const COUNT: FieldType = Integer(0, i32::MAX as i64);
const INT32: FieldType = Integer(i32::MIN as i64, i32::MAX as i64);
const INT64: FieldType = Integer(i64::MIN, i64::MAX);
const PERCENT: FieldType = Integer(0, 100);
const STRINGS: FieldType = List(&Text);
const OPTIONS: FieldType = Map(&[], &Text);
const RESERVATION: FieldType = Map(&["cpu", "memory", "ephemeral-storage", "pid"], &Quantity);

const EVICTION_SIGNALS: &[&str] = &[
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

const LOGGING: FieldType = Object(&[
    ("format", Choice(&["text", "json"])),
    // A duration, or a number of nanoseconds.
    ("flushFrequency", Any),
    ("verbosity", COUNT),
    ("vmodule", List(&Object(&[("filePattern", Text), ("verbosity", COUNT)]))),
    ("options", Any),
]);

const PULL_POLICIES: &[&str] =
    &["NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify"];

/// The fields that a pool may set.
pub(crate) const FIELDS: &[(&str, FieldType)] = &[
    ("allowedUnsafeSysctls", STRINGS),
    ("cgroupRoot", Text),
    ("cgroupsPerQOS", Boolean),
    ("clusterDNS", STRINGS),
    ("configMapAndSecretChangeDetectionStrategy", Choice(&["Get", "Cache", "Watch"])),
    ("containerLogMaxFiles", Integer(2, i32::MAX as i64)),
    ("containerLogMaxSize", Quantity),
    ("containerLogMaxWorkers", COUNT),
    ("containerLogMonitorInterval", Duration),
    ("contentType", Text),
    ("cpuCFSQuota", Boolean),
    ("cpuCFSQuotaPeriod", Duration),
    ("cpuManagerPolicy", Choice(&["none", "static"])),
    ("cpuManagerPolicyOptions", OPTIONS),
    ("cpuManagerReconcilePeriod", Duration),
    ("crashLoopBackOff", Object(&[("maxContainerRestartPeriod", Duration)])),
    ("defaultPodSysctls", OPTIONS),
    ("enableContentionProfiling", Boolean),
    ("enableControllerAttachDetach", Boolean),
    ("enableDebugFlagsHandler", Boolean),
    ("enableDebuggingHandlers", Boolean),
    ("enableProfilingHandler", Boolean),
    ("enableSystemLogHandler", Boolean),
    ("enableSystemLogQuery", Boolean),
    ("enforceNodeAllocatable", STRINGS),
    ("eventBurst", COUNT),
    ("eventRecordQPS", COUNT),
    ("evictionHard", Map(EVICTION_SIGNALS, &Threshold)),
    ("evictionMaxPodGracePeriod", INT32),
    ("evictionMinimumReclaim", Map(EVICTION_SIGNALS, &Threshold)),
    ("evictionPressureTransitionPeriod", Duration),
    ("evictionSoft", Map(EVICTION_SIGNALS, &Threshold)),
    ("evictionSoftGracePeriod", Map(EVICTION_SIGNALS, &Duration)),
    ("failCgroupV1", Boolean),
    ("failSwapOn", Boolean),
    ("featureGates", Map(&[], &Boolean)),
    ("fileCheckFrequency", Duration),
    ("hairpinMode", Choice(&["promiscuous-bridge", "hairpin-veth", "none"])),
    ("httpCheckFrequency", Duration),
    ("imageGCHighThresholdPercent", PERCENT),
    ("imageGCLowThresholdPercent", PERCENT),
    ("imageMaximumGCAge", Duration),
    ("imageMinimumGCAge", Duration),
    ("imagePullCredentialsVerificationPolicy", Choice(PULL_POLICIES)),
    ("imageServiceEndpoint", Text),
    ("iptablesDropBit", Integer(0, 31)),
    ("iptablesMasqueradeBit", Integer(0, 31)),
    ("kernelMemcgNotification", Boolean),
    ("kubeAPIBurst", COUNT),
    ("kubeAPIQPS", COUNT),
    ("kubeReserved", RESERVATION),
    ("kubeReservedCgroup", Text),
    ("kubeletCgroups", Text),
    ("localStorageCapacityIsolation", Boolean),
    ("logging", LOGGING),
    ("makeIPTablesUtilChains", Boolean),
    ("maxOpenFiles", Integer(0, i64::MAX)),
    ("maxParallelImagePulls", Integer(1, i32::MAX as i64)),
    ("maxPods", Integer(1, 64_000)),
    ("memoryManagerPolicy", Choice(&["None", "Static"])),
    ("memoryReservationPolicy", Choice(&["None", "TieredReservation"])),
    ("memorySwap", Object(&[("swapBehavior", Choice(&["NoSwap", "LimitedSwap"]))])),
    ("memoryThrottlingFactor", Decimal),
    ("mergeDefaultEvictionSettings", Boolean),
    ("nodeLeaseDurationSeconds", COUNT),
    ("nodeStatusMaxImages", Integer(-1, i32::MAX as i64)),
    ("nodeStatusReportFrequency", Duration),
    ("nodeStatusUpdateFrequency", Duration),
    ("oomScoreAdj", Integer(-1000, 1000)),
    ("podLogsDir", Text),
    ("podPidsLimit", Integer(-1, i64::MAX)),
    ("podsPerCore", COUNT),
    ("preloadedImagesVerificationAllowlist", STRINGS),
    ("protectKernelDefaults", Boolean),
    ("qosReserved", OPTIONS),
    ("registryBurst", COUNT),
    ("registryPullQPS", COUNT),
    ("reservedMemory", List(&Object(&[("numaNode", COUNT), ("limits", Map(&[], &Quantity))]))),
    ("reservedSystemCPUs", Text),
    ("resolvConf", Text),
    ("runtimeRequestTimeout", Duration),
    ("seccompDefault", Boolean),
    ("serializeImagePulls", Boolean),
    ("showHiddenMetricsForVersion", Text),
    ("shutdownGracePeriod", Duration),
    ("shutdownGracePeriodByPodPriority", List(&Object(&[("priority", INT32), ("shutdownGracePeriodSeconds", INT64)]))),
    ("shutdownGracePeriodCriticalPods", Duration),
    ("singleProcessOOMKill", Boolean),
    ("staticPodURL", Text),
    ("staticPodURLHeader", Map(&[], &STRINGS)),
    ("streamingConnectionIdleTimeout", Duration),
    ("syncFrequency", Duration),
    ("systemCgroups", Text),
    ("systemReserved", RESERVATION),
    ("systemReservedCgroup", Text),
    ("tlsCipherSuites", STRINGS),
    ("tlsCurvePreferences", List(&COUNT)),
    ("tlsMinVersion", Choice(&["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"])),
    ("topologyManagerPolicy", Choice(&["none", "best-effort", "restricted", "single-numa-node"])),
    ("topologyManagerPolicyOptions", OPTIONS),
    ("topologyManagerScope", Choice(&["container", "pod"])),
    ("tracing", Object(&[("endpoint", Text), ("samplingRatePerMillion", Integer(0, 1_000_000))])),
    ("userNamespaces", Object(&[("idsPerPod", INT64)])),
    ("volumePluginDir", Text),
    ("volumeStatsAggPeriod", Duration),
];

const REMOVE: &str = "remove it";
const PORTS: &str = "remove it; the firewall and the health checks follow from keelyard's ports";
const CERTIFICATES: &str = "remove it; keelyard issues and renews kubelet's certificates";

/// The fields that only keelyard sets, each with the fix for a spec that has it.
pub(crate) const MANAGED_FIELDS: &[(&str, &str)] = &[
    ("address", PORTS),
    ("apiVersion", "remove it; only the settings go here"),
    ("authentication", REMOVE),
    ("authorization", REMOVE),
    ("cgroupDriver", "remove it; keelyard chooses the driver for kubelet and containerd alike"),
    ("clusterDomain", "set kubernetes.clusterDomain"),
    ("containerRuntimeEndpoint", "remove it; on hosts, set pools[].hosts[].criSocket"),
    ("enableServer", REMOVE),
    ("healthzBindAddress", PORTS),
    ("healthzPort", PORTS),
    ("kind", "remove it; only the settings go here"),
    ("podCIDR", "remove it; a node's range follows from network.podCIDR and `maxPods`"),
    ("port", PORTS),
    ("providerID", REMOVE),
    ("readOnlyPort", PORTS),
    ("registerNode", "remove it; keelyard registers the Nodes"),
    ("registerWithTaints", "set the pool's `taints`"),
    ("rotateCertificates", CERTIFICATES),
    ("runOnce", REMOVE),
    ("serverTLSBootstrap", CERTIFICATES),
    ("staticPodPath", REMOVE),
    ("tlsCertFile", CERTIFICATES),
    ("tlsPrivateKeyFile", CERTIFICATES),
];

/// Whether `pools[].kubelet` takes this field of KubeletConfiguration.
pub fn is_settable(field: &str) -> bool {
    FIELDS.iter().any(|(name, _)| *name == field)
}

/// The minor version that introduced the field, or `None` if every supported version has it.
pub(crate) fn introduced_in_minor(field: &str) -> Option<u32> {
    match field {
        "crashLoopBackOff" | "singleProcessOOMKill" => Some(32),
        "imagePullCredentialsVerificationPolicy"
        | "mergeDefaultEvictionSettings"
        | "preloadedImagesVerificationAllowlist"
        | "userNamespaces" => Some(33),
        "memoryReservationPolicy" | "tlsCurvePreferences" => Some(36),
        "defaultPodSysctls" => Some(37),
        _ => None,
    }
}

/// Whether this kubelet flag sets the same thing as the field. A flag overrides the config file.
pub fn flag_sets_field(flag: &str, field: &str) -> bool {
    let flag = flag.replace('_', "-");
    let equivalent = match flag.as_str() {
        "contention-profiling" => "enableContentionProfiling",
        "event-qps" => "eventRecordQPS",
        "kube-api-content-type" => "contentType",
        "manifest-url" => "staticPodURL",
        "manifest-url-header" => "staticPodURLHeader",
        "minimum-image-ttl-duration" => "imageMinimumGCAge",
        "image-gc-high-threshold" => "imageGCHighThresholdPercent",
        "image-gc-low-threshold" => "imageGCLowThresholdPercent",
        "pod-max-pids" => "podPidsLimit",
        "registry-qps" => "registryPullQPS",
        "reserved-cpus" => "reservedSystemCPUs",
        other => return other.replace('-', "").eq_ignore_ascii_case(field),
    };
    equivalent == field
}
