//! Checks an audit policy by the rules with which the API server loads it.

use keelyard_spec::yaml::{self, Node, YamlLimits};
use keelyard_spec::{Report, SourceFile, Span, cluster_name, suggest};

const API_VERSION: &str = "audit.k8s.io/v1";
const LEVELS: &[&str] = &["None", "Metadata", "Request", "RequestResponse"];
const STAGES: &[&str] = &["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"];
const POLICY_FIELDS: &[&str] = &["apiVersion", "kind", "metadata", "rules", "omitStages", "omitManagedFields"];
const RULE_FIELDS: &[&str] = &[
    "level",
    "users",
    "userGroups",
    "verbs",
    "resources",
    "namespaces",
    "nonResourceURLs",
    "omitStages",
    "omitManagedFields",
];
const RESOURCE_FIELDS: &[&str] = &["group", "resources", "resourceNames"];

/// Reports every problem in the policy with its line. Returns `None` if the file does not hold exactly one Policy.
pub fn check(file: &SourceFile) -> Option<Report> {
    let documents = match yaml::parse(file, &YamlLimits::SPEC) {
        Ok(documents) => documents,
        Err(report) => return Some(report),
    };
    let [policy] = documents.as_slice() else { return None };
    if policy.get("kind").and_then(Node::as_str) != Some("Policy") {
        return None;
    }
    let mut checker = PolicyChecker { file, report: Report::new() };
    checker.policy(policy);
    Some(checker.report)
}

struct PolicyChecker<'a> {
    file: &'a SourceFile,
    report: Report,
}

impl PolicyChecker<'_> {
    fn policy(&mut self, policy: &Node) {
        let api_version = policy.get("apiVersion");
        if api_version.and_then(Node::as_str) != Some(API_VERSION) {
            let span = api_version.unwrap_or(policy).span;
            let cause = format!("the API server reads only {API_VERSION}");
            self.error(span, &cause, &format!("write `apiVersion: {API_VERSION}`"));
        }
        self.common_fields(policy, POLICY_FIELDS);
        let has_rules = |rules: &Node| !rules.is_null() && rules.as_sequence().is_none_or(|rules| !rules.is_empty());
        if !policy.get("rules").is_some_and(has_rules) {
            self.error(policy.span, "there are no rules", "add one, such as `rules: [{level: Metadata}]`");
        }
        for rule in self.list(policy, "rules") {
            self.rule(rule);
        }
    }

    fn rule(&mut self, rule: &Node) {
        self.common_fields(rule, RULE_FIELDS);
        match rule.get("level") {
            Some(level) => self.one_of(level, "level", LEVELS),
            None => self.error(rule.span, "this rule has no `level`", &format!("add one of: {}", LEVELS.join(", "))),
        }
        for key in ["users", "userGroups", "verbs"] {
            self.strings(rule, key);
        }
        let namespaces = self.strings(rule, "namespaces");
        let resources = self.list(rule, "resources");
        for resource in resources {
            self.resource(resource);
        }
        let urls = self.strings(rule, "nonResourceURLs");
        for url in urls {
            let text = url.as_str().unwrap_or_default();
            let path = text.strip_suffix('*').unwrap_or(text);
            if text != "*" && (!path.starts_with('/') || path.contains('*')) {
                self.error(url.span, "this is not a path", "start it with `/`, and use `*` only at its end");
            }
        }
        let is_for_resources = !resources.is_empty() || !namespaces.is_empty();
        if is_for_resources && let Some(url) = urls.first() {
            let cause = "a rule cannot have nonResourceURLs together with resources or namespaces";
            self.error(url.span, cause, "split it into two rules");
        }
    }

    fn resource(&mut self, resource: &Node) {
        if resource.as_mapping().is_none() && !resource.is_null() {
            return self.error(resource.span, "this is not a mapping", "write `{group: \"\", resources: [pods]}`");
        }
        self.unknown_fields(resource, RESOURCE_FIELDS);
        let is_invalid = |name: &str| !name.is_empty() && name != "*" && cluster_name(name).is_err();
        if let Some(group) = resource.get("group").filter(|group| group.as_str().is_some_and(is_invalid)) {
            self.error(group.span, "this is not an API group", "write the group without its version, such as `apps`");
        }
        let has_resources = !self.strings(resource, "resources").is_empty();
        let names = self.strings(resource, "resourceNames");
        if !has_resources && let Some(name) = names.first() {
            self.error(name.span, "resourceNames need `resources`", "add the resources that have these names");
        }
    }

    /// Checks the fields that both a policy and a rule have.
    fn common_fields(&mut self, parent: &Node, known: &[&str]) {
        self.unknown_fields(parent, known);
        for stage in self.list(parent, "omitStages") {
            self.one_of(stage, "stage", STAGES);
        }
        let is_invalid = |node: &&Node| !node.is_null() && !node.to_json().is_boolean();
        if let Some(node) = parent.get("omitManagedFields").filter(is_invalid) {
            self.error(node.span, "omitManagedFields is not a boolean", "write `true` or `false`");
        }
    }

    /// Unknown fields get only a warning: the API server starts anyway, but a rule then matches more than was meant.
    fn unknown_fields(&mut self, parent: &Node, known: &[&str]) {
        for entry in parent.as_mapping().unwrap_or_default() {
            if !known.contains(&&*entry.key) && !self.report.is_full() {
                self.report
                    .warning("audit policy: the API server ignores this field, which it does not know")
                    .label(self.file, entry.key_span, "")
                    .fix(suggest_fix(&entry.key, known));
            }
        }
    }

    fn one_of(&mut self, node: &Node, what: &str, choices: &[&str]) {
        let text = node.as_str().unwrap_or_default();
        if !choices.contains(&text) {
            self.error(node.span, &format!("this is not a known {what}"), &suggest_fix(text, choices));
        }
    }

    fn list<'n>(&mut self, parent: &'n Node, key: &str) -> &'n [Node] {
        let Some(node) = parent.get(key).filter(|node| !node.is_null()) else { return &[] };
        if node.as_sequence().is_none() {
            self.error(node.span, &format!("`{key}` is not a list"), "put it in brackets, or `- ` before each item");
        }
        node.as_sequence().unwrap_or_default()
    }

    fn strings<'n>(&mut self, parent: &'n Node, key: &str) -> &'n [Node] {
        let items = self.list(parent, key);
        for item in items.iter().filter(|item| !item.is_null() && !item.to_json().is_string()) {
            self.error(item.span, &format!("this item of `{key}` is not text"), "put it in quotes");
        }
        items
    }

    fn error(&mut self, span: Span, cause: &str, fix: &str) {
        if !self.report.is_full() {
            self.report.error(format!("audit policy: {cause}")).label(self.file, span, "").fix(fix);
        }
    }
}

fn suggest_fix(text: &str, choices: &[&str]) -> String {
    match suggest(text, choices.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}
