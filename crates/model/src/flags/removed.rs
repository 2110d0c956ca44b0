//! Flags that were removed in a version for which there is no table. The nearest table still lists them.

use keelyard_spec::release::Release;
use keelyard_spec::{CoreComponent, quoted};

use super::FlagChecker;

struct Removal {
    program: CoreComponent,
    /// The first minor version of the component that refuses these flags.
    minor: u32,
    /// The flags, separated by spaces. A final `*` matches any suffix.
    flags: &'static str,
    fix: &'static str,
}

const TAKE_IT_OUT: &str = "take it out of the spec";

/// These come from Kubernetes' changelogs, and from the flags that etcd's source defines.
const REMOVALS: &[Removal] = &[
    Removal {
        program: CoreComponent::Kubelet,
        minor: 37,
        flags: "application-metrics-count-limit boot-id-file container-hints containerd containerd-namespace \
                enable-load-reader event-storage-* global-housekeeping-interval log-cadvisor-usage machine-id-file \
                storage-driver-*",
        fix: TAKE_IT_OUT,
    },
    Removal {
        program: CoreComponent::Etcd,
        minor: 6,
        flags: "enable-v2 experimental-enable-v2v3 proxy-*",
        fix: TAKE_IT_OUT,
    },
    Removal { program: CoreComponent::Etcd, minor: 7, flags: "discovery discovery-proxy", fix: TAKE_IT_OUT },
    Removal {
        program: CoreComponent::Etcd,
        minor: 7,
        flags: "experimental-*",
        fix: "use the flag or the feature gate that took its place in etcd 3.6; most flags only lost the prefix",
    },
];

impl Removal {
    fn covers(&self, name: &str) -> bool {
        self.flags.split_whitespace().any(|flag| match flag.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == flag,
        })
    }
}

/// The removal that keeps this release's component from starting with the flag, and the version that removed it.
fn find(program: CoreComponent, release: &Release, name: &str) -> Option<(String, &'static Removal)> {
    let version = if program == CoreComponent::Etcd { release.etcd } else { release.kubernetes };
    let removal = REMOVALS
        .iter()
        .find(|removal| removal.program == program && removal.minor <= version.minor && removal.covers(name))?;
    Some((format!("{}.{}", version.major, removal.minor), removal))
}

pub(super) fn check(checker: &mut FlagChecker) {
    let release = checker.spec.release();
    for (name, flag) in checker.user_flags.clone() {
        let Some((version, removal)) = find(checker.program, &release, &name) else { continue };
        let message = format!("{} {version} removed the flag {}", checker.program.name(), quoted(&name));
        checker.findings.error(&flag.field, message).fix(removal.fix);
        checker.user_flags.remove(&name);
    }
}

#[cfg(test)]
mod tests {
    use keelyard_spec::{BundleSource, SourceFile, SpecContext, release};

    use super::super::sample_pod;
    use super::super::table::FlagTable;
    use super::*;

    /// etcd 3.6 added these. There is no table of it, so they were looked up in the source of 3.6 and 3.7.
    const NEWER_THAN_THE_TABLE: [&str; 2] = ["feature-gates", "watch-progress-notify-interval"];

    #[test]
    fn every_version_has_the_flags_that_keelyard_gives_it() {
        for version in release::known(BundleSource::Upstream) {
            let options = "audit: true, oidc: {issuer: 'https://id.example', clientId: k, groupsClaim: groups}";
            let text = format!("{{name: demo, kubernetes: {{source: upstream, version: {version}, {options}}}}}");
            let spec =
                keelyard_spec::parse(&SourceFile::new("spec", text), &SpecContext::new("/", "/"), None).unwrap().spec;
            let release = spec.release();
            for program in CoreComponent::ALL {
                let Some(pod) = sample_pod(&spec, program) else { continue };
                let table = FlagTable::flags_of(program, &release);
                let has_newer_flags = program == CoreComponent::Etcd && release.etcd.minor >= 6;
                for (name, _) in pod.own_flags.iter() {
                    let is_newer = has_newer_flags && NEWER_THAN_THE_TABLE.contains(&name.as_str());
                    assert!(table.value_type(name).is_some() || is_newer, "{version} lacks {name}");
                    assert!(find(program, &release, name).is_none(), "{version} has removed {name}");
                }
            }
        }
    }
}
