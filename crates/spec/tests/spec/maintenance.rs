use keelyard_spec::{Spec, parse};

use crate::{assert_one_error, context, file, spec};

fn reapply(previous: &Spec, body: &str) -> Spec {
    parse(&file(body), &context(), Some(previous)).unwrap().spec
}

#[test]
fn only_a_new_cluster_has_automatic_maintenance_by_default() {
    let new = spec("");
    assert!(new.certificates.auto_renew && new.etcd.auto_defragment);

    let mut stored = serde_json::to_value(new).unwrap();
    for section in ["certificates", "etcd"] {
        stored.as_object_mut().unwrap().remove(section).unwrap();
    }
    let released: Spec = serde_json::from_value(stored).unwrap();
    let unchanged = reapply(&released, "");
    assert!(!unchanged.certificates.auto_renew && !unchanged.etcd.auto_defragment);
    assert_eq!(unchanged, released);

    let opted_in = reapply(&released, "certificates: {autoRenew: true, lifetime: 90d}\netcd: {autoDefragment: true}");
    assert!(opted_in.certificates.auto_renew && opted_in.etcd.auto_defragment);
    assert_eq!(reapply(&opted_in, ""), opted_in);
}

#[test]
fn a_lifetime_that_cannot_work_is_refused_at_its_line() {
    for (lifetime, expected_text) in [("119s", "2m or more"), ("3651d", "3650d or less"), ("1y", "a unit")] {
        let text = file(&format!("certificates: {{lifetime: {lifetime}}}"));
        let report = assert_one_error(parse(&text, &context(), None).map(|parsed| parsed.spec), expected_text);
        assert!(report.to_string().contains("cluster.yaml:2:"), "{report}");
    }
}

#[test]
fn a_short_lifetime_is_warned_about() {
    for (fields, warnings) in [("lifetime: 2m", 1), ("lifetime: 30d", 0), ("lifetime: 30d, autoRenew: false", 1)] {
        let parsed = parse(&file(&format!("certificates: {{{fields}}}")), &context(), None).unwrap();
        assert_eq!(parsed.report.warnings().count(), warnings, "{fields}");
    }
}
