//! Warns about certificate settings that work, but are rarely intended.

use std::time::Duration;

use super::checker::Checker;

const DAY: Duration = Duration::from_hours(24);
const QUARTER: Duration = Duration::from_hours(90 * 24);
const YEAR: Duration = Duration::from_hours(365 * 24);

pub fn check(checker: &mut Checker) {
    let certificates = checker.spec.certificates;
    let lifetime = certificates.lifetime;
    let paths = ["certificates.lifetime", "certificates.autoRenew"];
    if certificates.auto_renew && lifetime.duration() < DAY {
        let message =
            format!("certificates last only {lifetime}, and parts of the control plane restart twice in that time");
        checker.warning(&paths, message).fix("outside a test, write 30d or more");
    }
    if !certificates.auto_renew && lifetime.duration() < QUARTER {
        let message = format!("certificates expire after {lifetime}, and only `keelyard apply` renews them");
        checker.warning(&paths, message).fix("set `certificates.autoRenew: true`, or a longer lifetime");
    }
    if !certificates.auto_renew && lifetime.duration() > YEAR {
        let message = "an API server that runs for over a year may fail, however long its certificates last";
        checker.warning(&paths, message).fix("set `certificates.autoRenew: true`");
    }
}
