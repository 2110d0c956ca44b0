//! Finds the line in a program's log that says why it exited, and tells whether a dependency caused that.

/// A longer line is truncated.
const MAX_CHARACTERS: usize = 600;

/// These markers mean that the program rejected its command line.
const USAGE_ERRORS: [&str; 5] = [
    "unknown flag",
    "flag provided but not defined",
    "failed to parse kubelet flag",
    "failed to verify flags",
    "\" for flag -",
];

/// Go programs, containerd and a failed container start print these prefixes before they exit.
const FATAL_PREFIXES: [&str; 5] = ["Error: ", "panic: ", "fatal error: ", "containerd: ", "exec /"];

const FATAL_MARKERS: [&str; 7] = [
    "\"command failed\"",
    "\"level\":\"fatal\"",
    "\"level\":\"panic\"",
    "level=fatal",
    "Failed to start ContainerManager",
    "Failed to start cAdvisor",
    "Failed at step ",
];

/// These markers mean that a dependency was absent or slow. They are in lower case.
const DEPENDENCY_MARKERS: [&str; 24] = [
    "connection refused",
    "connection reset",
    "no route to host",
    "network is unreachable",
    "deadline exceeded",
    "context canceled",
    "timed out",
    "timeout",
    "unexpected eof",
    ": eof",
    "etcdserver:",
    "leaderelection",
    "leader elect",
    "poststarthook",
    "forbidden",
    "unauthorized",
    "unable to handle the request",
    "error on the server",
    "failed to wait for",
    "error creating leases",
    "allocation check",
    "cannot fetch cluster info",
    "error validating peerurls",
    "not initialized yet",
];

/// Returns the last fatal error in the log.
pub fn fatal(log: &str) -> Option<String> {
    last_matching(log, is_fatal)
}

/// Returns the fatal error. Without one it returns the last error, or else the last line that the program wrote.
pub fn most_relevant(log: &str) -> Option<String> {
    let is_own_output = |line: &str| !line.trim().is_empty() && !is_from_systemd(line);
    fatal(log).or_else(|| last_matching(log, is_error)).or_else(|| last_matching(log, is_own_output))
}

/// Returns whether the program exited because of a dependency, so that a later start may succeed.
pub fn is_dependency_failure(line: &str) -> bool {
    let lower_case = line.to_lowercase();
    !is_usage_error(line) && DEPENDENCY_MARKERS.iter().any(|marker| lower_case.contains(marker))
}

fn last_matching(log: &str, matches: impl Fn(&str) -> bool) -> Option<String> {
    let lines: Vec<_> = log.lines().collect();
    let position = lines.iter().rposition(|line| matches(line))?;
    let mut text = without_noise(lines[position]).to_owned();
    // klog puts a value with several lines below its key, indented by tabs.
    if text.ends_with("=<") {
        for continuation in lines[position + 1..].iter().take_while(|line| line.starts_with('\t')) {
            text.push(' ');
            text.push_str(continuation.trim());
        }
    }
    Some(text.chars().take(MAX_CHARACTERS).collect())
}

fn is_usage_error(line: &str) -> bool {
    let is_bad_value = line.contains("invalid argument ") && line.contains(" flag");
    is_bad_value || USAGE_ERRORS.iter().any(|marker| line.contains(marker))
}

fn is_fatal(line: &str) -> bool {
    // The usage text that may follow an error is indented.
    if line.starts_with(char::is_whitespace) {
        return false;
    }
    // containerd runs on without its CRI plugin, and is then of no use to kubelet.
    let lacks_cri = line.contains("failed to load plugin") && line.contains(".cri");
    lacks_cri
        || is_usage_error(line)
        || klog_severity(line) == Some('F')
        || FATAL_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
        || FATAL_MARKERS.iter().any(|marker| line.contains(marker))
}

fn is_error(line: &str) -> bool {
    klog_severity(line) == Some('E') || line.contains("level=error") || line.contains("\"level\":\"error\"")
}

fn is_from_systemd(line: &str) -> bool {
    let is_about_a_job = ["Start", "Stop", "Failed to start "].iter().any(|verb| line.starts_with(verb));
    is_about_a_job || line.split(' ').next().is_some_and(|word| word.ends_with(".service:"))
}

/// The first letter of a header such as `E0102 15:04:05.000000 1 run.go:72]`.
fn klog_severity(line: &str) -> Option<char> {
    let (first_word, _) = line.split_once(' ')?;
    let date = first_word.strip_prefix(['I', 'W', 'E', 'F'])?;
    let is_date = date.len() == 4 && date.bytes().all(|byte| byte.is_ascii_digit());
    if is_date { line.chars().next() } else { None }
}

/// Drops klog's header and etcd's stack trace.
fn without_noise(line: &str) -> &str {
    let message = match line.split_once("] ") {
        Some((_, message)) if klog_severity(line).is_some() => message,
        _ => line,
    };
    message.split(",\"stacktrace\"").next().unwrap_or(message).trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubelets_error_is_found_between_systemds_lines_and_a_later_start() {
        let log = "Started kubelet.service - Kubernetes node agent.\n\
            E0102 15:04:05.000000 7 run.go:72] \"command failed\" err=\"unknown flag: --no-such-flag\"\n\
            kubelet.service: Main process exited, code=exited, status=1/FAILURE\n\
            Started kubelet.service - Kubernetes node agent.\n\
            E0102 15:04:06.000000 8 reflector.go:1] \"Failed to watch\" err=\"connection refused\"\n";
        assert_eq!(most_relevant(log).unwrap(), "\"command failed\" err=\"unknown flag: --no-such-flag\"");
    }

    #[test]
    fn the_usage_text_after_an_error_is_skipped() {
        let log = "flag provided but not defined: -x\nUsage:\n\n  etcd [flags]\n    An unknown flag is an error.\n";
        assert_eq!(fatal(log).unwrap(), "flag provided but not defined: -x");
    }

    #[test]
    fn an_error_of_several_lines_is_joined_and_a_stack_trace_is_dropped() {
        let log = "E0102 15:04:05.0 1 run.go:72] \"command failed\" err=<\n\tbad policy:\n\tline 3\n >\n";
        assert_eq!(fatal(log).unwrap(), "\"command failed\" err=< bad policy: line 3");
        let log = r#"{"level":"fatal","error":"no such file","stacktrace":"main.go"}"#;
        assert_eq!(fatal(log).unwrap(), r#"{"level":"fatal","error":"no such file""#);
    }

    #[test]
    fn a_program_that_was_killed_has_no_fatal_line() {
        let log = "E0102 15:04:05.0 1 a.go:1] slow\nI0102 15:04:06.0 1 a.go:2] serving\n";
        assert_eq!(fatal(log), None);
        assert_eq!(most_relevant(log).unwrap(), "slow");
        assert_eq!(most_relevant("cannot share mounts\nkubelet.service: Failed.\n").unwrap(), "cannot share mounts");
        assert_eq!(most_relevant("Started kubelet.service.\n"), None);
    }

    #[test]
    fn a_dependencys_failure_is_told_from_the_programs_own() {
        for line in [
            "Error creating leases: error creating storage factory: context deadline exceeded",
            "PostStartHook \"rbac/bootstrap-roles\" failed: unable to initialize roles",
            "\"command failed\" err=\"failed to wait for apiserver being healthy\"",
            "\"command failed\" err=\"finished without leader elect\"",
            r#"{"level":"fatal","msg":"discovery failed","error":"cannot fetch cluster info from peer urls"}"#,
            "\"command failed\" err=\"validate CRI v1 runtime API: server is not initialized yet\"",
        ] {
            assert!(is_dependency_failure(line), "{line}");
        }
        for line in [
            "Error: unknown flag: --leader-elect-timeout",
            "Error: invalid argument \"x\" for \"--request-timeout\" flag: time: invalid duration",
            "invalid value \"x\" for flag -election-timeout: parse error",
            "\"command failed\" err=\"listen tcp 0.0.0.0:6443: bind: address already in use\"",
            "containerd: failed to load TOML from /etc/containerd/config.toml",
        ] {
            assert_eq!(fatal(line).as_deref(), Some(line));
            assert!(!is_dependency_failure(line), "{line}");
        }
    }
}
