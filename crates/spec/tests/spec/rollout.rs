use keelyard_spec::{Rollout, parse};

use crate::{AWS, assert_one_error, context, file, spec, workers};

fn on_aws(fields: &str) -> String {
    format!("{AWS}{}", workers(&format!("rollout: {{{fields}}}")))
}

fn rollout(fields: &str) -> Rollout {
    spec(&on_aws(fields)).pools[1].rollout
}

#[test]
fn max_unavailable_is_rounded_down_to_at_least_one_node() {
    for (written, pool_size, budget) in
        [("25%", 12, 3), ("'25 %'", 15, 3), ("25%", 3, 1), ("100%", 7, 7), ("4", 12, 4), ("'2'", 12, 2), ("2.0", 12, 2)]
    {
        assert_eq!(rollout(&format!("maxUnavailable: {written}")).restart_budget(pool_size), budget, "{written}");
    }
    assert_eq!(rollout("").restart_budget(12), 1);
}

#[test]
fn a_scaling_group_loses_capacity_only_if_the_spec_allows_it() {
    for (fields, surge, budget) in [
        ("", 1, 0),
        ("maxSurge: 25%", 3, 0),
        ("maxSurge: 2, maxUnavailable: 0", 2, 0),
        ("maxSurge: 0", 0, 1),
        ("maxUnavailable: 20%", 1, 2),
        ("maxUnavailable: 1%, maxSurge: 1%", 1, 1),
    ] {
        let rollout = rollout(fields);
        assert_eq!((rollout.surge(10), rollout.replacement_budget(10)), (surge, budget), "{fields}");
    }
}

#[test]
fn a_limit_that_cannot_work_is_refused() {
    for (body, expected_text) in [
        (on_aws("maxUnavailable: -1"), "neither a count nor a percentage"),
        (on_aws("maxUnavailable: 0.25"), "such as `25%`"),
        (on_aws("maxUnavailable: 101%"), "more than the whole pool"),
        (on_aws("maxUnavailable: 010"), "octal"),
        (on_aws("maxUnavailable: 0%, maxSurge: 0"), "both 0"),
        (workers("rollout: {maxUnavailable: 0}"), "could ever be restarted"),
        (workers("rollout: {maxSurge: 1}"), "pools[1].rollout.maxSurge is for clouds"),
        (workers("maxUnavailable: 2"), "belongs under `pools[].rollout`"),
    ] {
        assert_one_error(parse(&file(&body), &context(), None), expected_text);
    }
}

#[test]
fn batches_of_control_plane_nodes_are_warned_of() {
    let pools = "pools: [{name: control, role: control-plane, count: 3, rollout: {maxUnavailable: 2}}]";
    let report = parse(&file(pools), &context(), None).unwrap().report.to_string();
    assert!(report.contains("always rolled one node at a time"), "{report}");
}

#[test]
fn a_surge_on_openstack_is_warned_of() {
    let on_openstack = |fields: &str| {
        let machine = "machineType: small, image: debian";
        file(&format!(
            "provider: {{openstack: {{}}}}\nfirewall: {{sshAccess: 192.0.2.0/24}}\n\
             pools: [{{name: control, role: control-plane, {machine}}}, {{name: web, {machine}, rollout: {{{fields}}}}}]"
        ))
    };
    let report = |fields| parse(&on_openstack(fields), &context(), None).unwrap().report.to_string();
    let warned = report("maxSurge: 1");
    assert!(warned.contains("pools[1].rollout.maxSurge has no effect on provider `openstack`"), "{warned}");
    assert!(warned.contains("raise `count` first"), "{warned}");
    assert!(!report("maxUnavailable: 2").contains("maxSurge"));

    // A spec that relies on the surge alone cannot be rolled at all.
    assert_one_error(
        parse(&on_openstack("maxSurge: 1, maxUnavailable: 0"), &context(), None),
        "could ever be restarted",
    );
}

#[test]
fn a_pool_without_the_field_is_stored_without_it() {
    assert!(!serde_json::to_string(&spec("")).unwrap().contains("rollout"));
}
