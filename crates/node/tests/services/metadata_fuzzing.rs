//! Whatever the proxy passes on is read here in every way that a server might, and must name nothing concealed.

use keelyard_node::services::metadata_proxy::{DenyReason, sanitize_request};
use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::sample::select;

use crate::fuzz::{self, Bytes};

/// `*` stands for any one step. All that is below these is concealed too.
const CONCEALED: [&str; 13] = [
    "*/attributes/kube-env",
    "*/attributes/kubeconfig",
    "*/attributes/user-data",
    "*/attributes/startup-script",
    "*/attributes/startup-script-url",
    "*/attributes/shutdown-script",
    "*/attributes/ssh-keys",
    "instance/service-accounts/*/identity",
    "instance/credentials",
    "instance/guest-attributes",
    "instance/gce-workload-certificates",
    "instance/workload-identities",
    "oslogin",
];

const FRAGMENTS: &[&str] = &[
    "/",
    "/",
    ".",
    "/.",
    "/..",
    "/../",
    "/x/../",
    "%2F",
    "%2e",
    "%252e",
    "%252F",
    "%25",
    "%",
    "%00",
    "%20",
    "%5C",
    "\\",
    ";",
    "%3B",
    "?",
    "%3F",
    "#",
    "%23",
    "&",
    "%26",
    "=",
    "%3D",
    "+",
    "-",
    "_",
    "@",
    "recursive=true",
    "%26recursive%3Dtrue",
    "%2526recursive",
    ";recursive=true",
    "?alt=",
    "%C0%AF",
    "%EF%BC%8F",
    "%E2%84%AA",
    "%0D%0A",
    "identity",
    "kube-env",
];

fn decoded(text: &str, times: usize) -> String {
    (0..times).fold(text.to_owned(), |text, _| percent_decode_str(&text).decode_utf8_lossy().into_owned())
}

/// Returns whether a server would reveal something concealed, if it decodes the target `before` times before it splits
/// it and `after` times afterwards. A lax server also ignores case, `;parameters`, trailing dots and blanks, and the
/// separators in a directory's name.
fn reveals(target: &str, before: usize, after: usize, is_lax: bool) -> bool {
    let target = decoded(target, before);
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let path = decoded(path, after);
    let mut segments = Vec::new();
    for segment in path.split(['\0', '#']).next().unwrap().split(['/', '\\']) {
        let lax = || segment.split(';').next().unwrap().trim_end_matches(['.', ' ']).to_lowercase();
        let normalized = if is_lax && segment != ".." { lax() } else { segment.to_owned() };
        match normalized {
            segment if segment == ".." => drop(segments.pop()),
            segment if segment.is_empty() || segment == "." => {}
            segment => segments.push(segment),
        }
    }
    let (api, inside) = segments.split_at(segments.len().min(2));
    if !api.iter().zip(["computeMetadata", "v1"]).all(|(segment, known)| segment.eq_ignore_ascii_case(known)) {
        return true;
    }
    let is_under = |pattern: &str| {
        let is_same = |(index, wanted): (usize, &str)| {
            let joined = |name: &str| if is_lax && index < 2 { name.replace(['-', '_'], "") } else { name.to_owned() };
            inside.get(index).is_some_and(|segment| wanted == "*" || joined(segment) == joined(wanted))
        };
        pattern.split('/').enumerate().all(is_same)
    };
    let is_recursive = query
        .split(['&', ';', '?'])
        .any(|pair| decoded(pair.split('=').next().unwrap(), after).trim().eq_ignore_ascii_case("recursive"));
    let is_one_account = inside.len() == 3 && is_under("instance/service-accounts/*");
    CONCEALED.into_iter().any(is_under) || (is_recursive && !is_one_account)
}

fn can_reveal(target: &str) -> bool {
    let ways = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (2, 0)];
    ways.into_iter()
        .any(|(before, after)| [false, true].into_iter().any(|is_lax| reveals(target, before, after, is_lax)))
}

fn forwarded(target: &str) -> Result<String, DenyReason> {
    let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    sanitize_request(path, query)
}

#[test]
fn nothing_that_is_passed_on_can_be_read_as_concealed() {
    let hidden = CONCEALED.map(|path| path.replacen("*/a", "instance/a", 1).replace('*', "default"));
    let hidden = hidden.map(|path| format!("/computeMetadata/v1/{path}"));
    assert!(hidden.iter().all(|target| can_reveal(target)));
    let allowed = keelyard_testbed::gce::concealment_check::allowed();
    assert!(allowed.iter().all(|target| !can_reveal(&forwarded(target).unwrap())));

    let samples = [hidden.into(), allowed, keelyard_testbed::gce::concealment_check::refused()].concat();
    let segment = select(
        &[
            "",
            ".",
            "..",
            "...",
            "instance",
            "project",
            "attributes",
            "Attributes.",
            "service-accounts",
            "serviceAccounts",
            "guest_attributes",
            "default",
            "identity",
            "IDENTITY",
            "kube-env",
            "%2e%2e",
            "?recursive",
            "?alt=",
            "%26recursive",
        ][..],
    );
    let built = prop::collection::vec(segment, 0..6);
    let built = built.prop_map(|segments| Bytes(format!("/computeMetadata/v1/instance/{}", segments.join("/")).into()));
    let damaged = fuzz::damaged(samples.into_iter().map(Vec::from).collect(), FRAGMENTS);
    fuzz::run(5000, prop_oneof![3 => damaged, 1 => built], |requested| {
        let Ok(target) = forwarded(&String::from_utf8_lossy(&requested.0)) else { return };
        assert!(!can_reveal(&target), "{target}");
        assert_eq!(forwarded(&target).as_ref(), Ok(&target));
        let url = format!("http://metadata.test{target}");
        assert_eq!(reqwest::Url::parse(&url).unwrap().as_str(), url, "the client would send something else");
    });
}

#[test]
fn spellings_that_only_a_lax_server_would_follow_are_refused() {
    for (target, reason) in [
        ("?alt=%26recursive%3Dtrue", DenyReason::Query),
        ("?alt=text;recursive=true", DenyReason::Query),
        ("?alt=%2526recursive", DenyReason::Query),
        ("attributes./kube-env", DenyReason::InvalidPath),
        (".../attributes/kube-env", DenyReason::InvalidPath),
        ("service-accounts/default/identity.", DenyReason::InvalidPath),
        ("serviceAccounts/default/identity", DenyReason::Concealed),
        ("serviceAccounts/default/?recursive=true", DenyReason::Recursive),
        ("guest_attributes/", DenyReason::Concealed),
    ] {
        let target = format!("/computeMetadata/v1/instance/{target}");
        assert!(can_reveal(&target), "{target}");
        assert_eq!(forwarded(&target), Err(reason), "{target}");
    }
    let token = "/computeMetadata/v1/instance/service-accounts/a@p.iam.gserviceaccount.com/token";
    let passed = forwarded(&format!("{token}?scopes=https://a.test/b,c+d"));
    assert_eq!(passed, Ok(format!("{token}?scopes=https%3A%2F%2Fa%2Etest%2Fb%2Cc%20d")));
}
