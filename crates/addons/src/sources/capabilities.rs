//! Which API versions each chart is told. Charts bring CRDs of their own, so that depends on what the others render.

use keelyard_model::served_apis::ApiVersions;

struct Chart<T> {
    /// What its latest rendering was told, and the result.
    rendered: Option<(ApiVersions, T)>,
    serves: ApiVersions,
    /// It makes its CRDs only where they are absent. Told of them, it would drop them.
    yields_to_own_crds: bool,
}

/// Renders `count` charts until each has been told `known` and all that the charts serve. `render` gives a chart's
/// result, and the APIs that this adds. The error is the position of a chart that never comes to rest.
pub(super) fn render_all<T>(
    count: usize,
    known: &ApiVersions,
    mut render: impl FnMut(usize, &ApiVersions) -> (T, ApiVersions),
) -> Result<Vec<T>, usize> {
    let new = |_| Chart { rendered: None, serves: ApiVersions::new(), yields_to_own_crds: false };
    let mut charts: Vec<Chart<T>> = (0..count).map(new).collect();
    // In the worst order, each round brings one more chart's CRDs to light.
    let mut rounds_left = count + 2;
    loop {
        let mut last_rendered = None;
        for index in 0..count {
            let others = charts.iter().enumerate().filter(|(other, _)| *other != index);
            let of_others: ApiVersions = others.flat_map(|(_, other)| &other.serves).chain(known).cloned().collect();
            let chart = &mut charts[index];
            let own = if chart.yields_to_own_crds { ApiVersions::new() } else { chart.serves.clone() };
            let mut told = &of_others | &own;
            if chart.rendered.as_ref().is_some_and(|(before, _)| *before == told) {
                continue;
            }
            let (mut result, mut serves) = render(index, &told);
            if !own.is_subset(&serves) {
                chart.yields_to_own_crds = true;
                told = of_others;
                (result, serves) = render(index, &told);
            }
            chart.serves = serves;
            chart.rendered = Some((told, result));
            last_rendered = Some(index);
        }
        match last_rendered {
            None => return Ok(charts.into_iter().filter_map(|chart| Some(chart.rendered?.1)).collect()),
            Some(index) if rounds_left == 0 => return Err(index),
            Some(_) => rounds_left -= 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each chart is a function from what it is told to the API that it serves. Gives what each was told last.
    fn told(charts: &[fn(&ApiVersions) -> Option<&'static str>]) -> Result<Vec<String>, usize> {
        render_all(charts.len(), &ApiVersions::new(), |index, told| {
            let serves = charts[index](told).into_iter().map(str::to_owned).collect();
            (told.iter().map(String::as_str).collect(), serves)
        })
    }

    #[test]
    fn every_chart_is_told_of_every_crd_whatever_the_order() {
        let all = told(&[|_| None, |told| told.contains("a").then_some("b"), |_| Some("a")]);
        assert_eq!(all.unwrap(), ["ab", "ab", "ab"]);
    }

    #[test]
    fn of_charts_that_make_a_crd_only_if_it_is_absent_the_first_makes_it() {
        let if_absent = |told: &ApiVersions| (!told.contains("a")).then_some("a");
        assert_eq!(told(&[if_absent, if_absent]).unwrap(), ["", "a"]);
    }

    #[test]
    fn charts_without_crds_are_rendered_once() {
        let mut calls = 0;
        render_all(3, &ApiVersions::new(), |_, _| (calls += 1, ApiVersions::new())).unwrap();
        assert_eq!(calls, 3);
    }

    #[test]
    fn charts_that_undo_each_other_are_given_up() {
        assert!(
            told(&[|told| (!told.contains("b")).then_some("a"), |told| told.contains("a").then_some("b")]).is_err()
        );
    }
}
