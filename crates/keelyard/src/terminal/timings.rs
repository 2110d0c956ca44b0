//! What `--timings` shows.

use std::time::Duration;

use keelyard_lifecycle::Timing;

const WIDTH: usize = 24;
/// Shorter phases are left out, since they do not explain where the time went.
const MIN_PHASE_DURATION: Duration = Duration::from_millis(20);

pub fn describe(steps: &[Timing]) -> String {
    let total = steps.iter().map(|step| step.end).max().unwrap_or_default().max(Duration::from_millis(1));
    let column = |time: Duration| (time.div_duration_f64(total) * WIDTH as f64) as usize;
    let mut text = format!("{:>7} {:>7}  {:WIDTH$}  STEP\n", "START", "TOOK", "");
    for Timing { name, start, end, critical, parts } in steps {
        let first = column(*start).min(WIDTH - 1);
        let mark = if *critical { "#" } else { "-" };
        let bar = " ".repeat(first) + &mark.repeat(column(*end).saturating_sub(first).max(1));
        let took = end.saturating_sub(*start).as_secs_f64();
        let start = start.as_secs_f64();
        text += &format!("{start:7.2} {took:7.2}  {bar:WIDTH$}  {name}\n");
        if !*critical {
            continue;
        }
        for (phase, took) in parts.iter().filter(|(_, took)| *took >= MIN_PHASE_DURATION) {
            text += &format!("{:7} {:7.2}  {:WIDTH$}    {phase}\n", "", took.as_secs_f64(), "");
        }
    }
    text + "In seconds. # marks the critical path: the steps that determined the total time."
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_lie_on_one_axis_and_critical_ones_show_their_phases() {
        let step = |name: &str, start, end, critical| {
            let [start, end] = [start, end].map(Duration::from_secs);
            Timing { name: name.into(), start, end, critical, parts: vec![("certs".into(), Duration::from_secs(1))] }
        };
        let text = describe(&[step("first", 0, 2, true), step("aside", 1, 2, false), step("last", 4, 4, false)]);
        let expected = [
            "   0.00    2.00  ############              first",
            "           1.00                              certs",
            "   1.00    1.00        ------              aside",
            "   4.00    0.00                         -  last",
        ];
        assert_eq!(text.lines().collect::<Vec<_>>()[1..5], expected);
    }
}
