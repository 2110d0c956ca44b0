use std::path::Path;

use keelyard_spec::{LocalMount, parse};

use crate::{assert_one_error, context, file, spec};

fn with_mounts(mounts: &str) -> String {
    format!("provider: {{local: {{mounts: [{mounts}]}}}}")
}

#[test]
fn paths_on_this_machine_start_from_the_specs_directory() {
    let read = spec(&format!("{}\nimages: [./shop.tar]", with_mounts("{from: ./src, path: /usr/src/app/}")));
    assert_eq!(
        read.mounts(),
        [LocalMount { from: "/specs/src".into(), path: "/usr/src/app".into(), read_only: false }]
    );
    assert_eq!(read.images, [Path::new("/specs/shop.tar")]);
}

#[test]
fn a_mount_may_not_lie_where_a_node_or_keelyard_writes() {
    let extra_file = "kubernetes: {extraFiles: [{path: /src/ca.pem, from: ca.pem}]}";
    for (mounts, other, expected_text) in [
        ("{from: a, path: src}", "", "an absolute path"),
        ("{from: a, path: /var}", "", "nodes' own files in /var/"),
        ("{from: a, path: /etc/app}", "", "nodes' own files in /etc"),
        ("{from: a, path: /tmp}", "", "nodes' own files in /tmp"),
        ("{from: a, path: /src}, {from: b, path: /src/inner}", "", "/src and /src/inner overlap"),
        ("{from: a, path: /mnt}", "backups: {to: /mnt/backups}", "overlaps the backups"),
        ("{from: a, path: /src}", extra_file, "would be written into the mount"),
    ] {
        assert_one_error(parse(&file(&format!("{}\n{other}", with_mounts(mounts))), &context(), None), expected_text);
    }
    spec(&with_mounts("{from: a, path: /tmp/a}, {from: a, path: /home/ada}, {from: a, path: /home/adam}"));
}
