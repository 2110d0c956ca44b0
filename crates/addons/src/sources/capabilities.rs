//! Decides which API versions each chart gets in `.Capabilities.APIVersions`. Charts bring CRDs of their own, so that
//! depends on what the others render.

use keelyard_model::served_apis::ApiVersions;

struct ChartState<T> {
    /// The API versions of its latest rendering, and the result.
    rendered: Option<(ApiVersions, T)>,
    serves: ApiVersions,
    /// Such a chart would drop its CRDs if their API versions were passed to it.
    creates_crds_only_if_absent: bool,
}

/// Renders `count` charts until each has been told `known` and all that the charts serve. `render` returns a chart's
/// result, and the APIs that this adds. The error is the position of a chart that never converges.
pub(super) fn render_all<T>(
    count: usize,
    known: &ApiVersions,
    mut render: impl FnMut(usize, &ApiVersions) -> (T, ApiVersions),
) -> Result<Vec<T>, usize> {
    let new = |_| ChartState { rendered: None, serves: ApiVersions::new(), creates_crds_only_if_absent: false };
    let mut charts: Vec<ChartState<T>> = (0..count).map(new).collect();
    // In the worst order, each round reveals one more chart's CRDs.
    let mut rounds_left = count + 2;
    loop {
        let mut last_rendered = None;
        for index in 0..count {
            let others = charts.iter().enumerate().filter(|(other, _)| *other != index);
            let of_others: ApiVersions = others.flat_map(|(_, other)| &other.serves).chain(known).cloned().collect();
            let chart = &mut charts[index];
            let own = if chart.creates_crds_only_if_absent { ApiVersions::new() } else { chart.serves.clone() };
            let mut api_versions = &of_others | &own;
            if chart.rendered.as_ref().is_some_and(|(before, _)| *before == api_versions) {
                continue;
            }
            let (mut result, mut serves) = render(index, &api_versions);
            if !own.is_subset(&serves) {
                chart.creates_crds_only_if_absent = true;
                api_versions = of_others;
                (result, serves) = render(index, &api_versions);
            }
            chart.serves = serves;
            chart.rendered = Some((api_versions, result));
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

    /// Each chart is a function from what it is told to the API that it serves. Returns what each was told last.
    fn api_versions(charts: &[fn(&ApiVersions) -> Option<&'static str>]) -> Result<Vec<String>, usize> {
        render_all(charts.len(), &ApiVersions::new(), |index, api_versions| {
            let serves = charts[index](api_versions).into_iter().map(str::to_owned).collect();
            (api_versions.iter().map(String::as_str).collect(), serves)
        })
    }

    #[test]
    fn every_chart_is_told_of_every_crd_whatever_the_order() {
        let all = api_versions(&[|_| None, |api_versions| api_versions.contains("a").then_some("b"), |_| Some("a")]);
        assert_eq!(all.unwrap(), ["ab", "ab", "ab"]);
    }

    #[test]
    fn of_charts_that_create_a_crd_only_if_it_is_absent_the_first_creates_it() {
        let if_absent = |api_versions: &ApiVersions| (!api_versions.contains("a")).then_some("a");
        assert_eq!(api_versions(&[if_absent, if_absent]).unwrap(), ["", "a"]);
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
            api_versions(&[
                |api_versions| (!api_versions.contains("b")).then_some("a"),
                |api_versions| api_versions.contains("a").then_some("b")
            ])
            .is_err()
        );
    }
}
