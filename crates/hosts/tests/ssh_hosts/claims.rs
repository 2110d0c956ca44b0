use keelyard_model::node_files::paths;
use keelyard_testbed::Host;

use super::*;

fn owner(host: &Host) -> Option<String> {
    fs_err::read_to_string(host.path(paths::OWNER)).ok().map(|id| id.trim().to_owned())
}

/// Installs a fake keelyard-node. The cluster tests cover the real one's reset.
fn install_fake_node_binary(host: &Host, script: &str) {
    host.write(paths::NODE_BINARY, &format!("#!/bin/sh\n{script}\n")).unwrap();
    host.run(&format!("chmod +x {}; touch {}/journal", paths::NODE_BINARY, paths::NODE_STATE)).unwrap();
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn destroying_a_partly_created_cluster_leaves_the_hosts_as_they_were() {
    let bed = Testbed::new(2).unwrap();
    bed[0].write("/opt/theirs", "").unwrap();
    let files = || Vec::from_iter(bed.iter().map(|host| host.run("find /etc /opt /root /var/lib | sort").unwrap()));
    let before = files();
    let unrecorded = TestSpec::new(&bed, &[0, 1]);
    let machines = unrecorded.clone().apply().await;
    machines[0].put(&bed.ssh_config(), &paths::stored("abc"), 0o755).await.unwrap();
    assert!(bed.iter().all(|host| owner(host).as_deref() == Some(ID)));
    assert!(unrecorded.provider().survey().await.unwrap().changes.is_empty());

    for _ in 0..2 {
        assert_eq!(unrecorded.provider().destroy().await.unwrap(), [""; 0]);
        assert_eq!(files(), before);
    }
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn another_clusters_host_is_neither_claimed_nor_reset() {
    let bed = Testbed::new(1).unwrap();
    let late = TestSpec { id: "ba9876543210", ..TestSpec::new(&bed, &[0]) };
    let provider = late.provider();
    let survey = provider.survey().await.unwrap();
    TestSpec::new(&bed, &[0]).apply().await;
    install_fake_node_binary(&bed[0], "touch /root/was-reset");

    let error = provider.create(&survey, &BTreeMap::new(), Arc::new(NoProgress)).await.unwrap_err();
    assert_one_line_has(&error.to_string(), &["host-1", "another keelyard cluster", ID]);
    assert_one_line_has(&late.survey_error().await, &["host-1", "another keelyard cluster", ID]);
    provider.remove(&survey.node_endpoints[0]).await.unwrap();
    provider.destroy().await.unwrap();
    assert!(owner(&bed[0]).as_deref() == Some(ID) && !bed[0].path("/root/was-reset").exists());
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_failed_reset_is_an_error_and_an_unreachable_host_a_warning() {
    let bed = Testbed::new(3).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0, 1, 2]);
    test_spec.apply().await;
    install_fake_node_binary(&bed[0], "echo \"$@\" >/root/was-reset");
    install_fake_node_binary(&bed[1], "echo a volume is busy >&2; exit 1");
    bed[2].power_off().unwrap();

    let error = test_spec.provider().destroy().await.unwrap_err().to_string();
    assert_one_line_has(&error, &["cannot reset host-2", "a volume is busy"]);
    assert_eq!(bed[0].run("cat /root/was-reset").unwrap(), format!("reset --cluster {ID}\n"));
    assert_eq!((owner(&bed[0]), owner(&bed[1]).as_deref()), (None, Some(ID)));

    install_fake_node_binary(&bed[1], "true");
    let warnings = test_spec.provider().destroy().await.unwrap();
    assert_eq!((warnings.len(), owner(&bed[1])), (1, None));
    assert_one_line_has(&warnings[0], &["host-3", "was not reset", "check that the host is on", "keelyard-node reset"]);
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn an_unreachable_host_is_skipped_and_a_wiped_one_claimed_again() {
    let bed = Testbed::new(3).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0, 1, 2]);
    test_spec.apply().await;
    let places = test_spec.known.clone();
    bed[1].power_off().unwrap();
    bed[2].wipe().unwrap();

    let survey = test_spec.provider().survey().await.unwrap();
    assert_one_line_has(&survey.unreachable["host-2"], &[&bed[1].address().to_string(), "check that the host is on"]);
    assert_eq!(Vec::from_iter(survey.absent), ["host-3"]);
    test_spec.apply().await;
    assert_eq!((&test_spec.known, owner(&bed[2]).as_deref()), (&places, Some(ID)));

    bed[1].power_on().unwrap();
    let survey = test_spec.provider().survey().await.unwrap();
    assert!(survey.unreachable.is_empty() && survey.changes.is_empty(), "{survey:?}");
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_removed_host_is_released_and_can_be_claimed_in_the_same_run() {
    let bed = Testbed::new(2).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0, 1]);
    test_spec.apply().await;
    let provider = test_spec.provider();
    let survey = provider.survey().await.unwrap();
    provider.remove(&survey.node_endpoints[1]).await.unwrap();
    assert_eq!((owner(&bed[0]).as_deref(), owner(&bed[1])), (Some(ID), None));

    bed[1].small_disk(paths::NODE_STATE, 1).unwrap();
    bed[1].run(&format!("head -c 1M /dev/zero >{}/filler", paths::NODE_STATE)).unwrap();
    let error = provider.create(&survey, &BTreeMap::new(), Arc::new(NoProgress)).await.unwrap_err();
    assert_one_line_has(&error.to_string(), &["cannot claim host-2", "No space left on device"]);
    bed[1].run(&format!("umount {}", paths::NODE_STATE)).unwrap();
    provider.create(&survey, &BTreeMap::new(), Arc::new(NoProgress)).await.unwrap();
    assert_eq!(owner(&bed[1]).as_deref(), Some(ID));
}
