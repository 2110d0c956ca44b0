//! Roles, the OIDC provider, and the termination handler's queue.

use keelyard_cloud::terraform::{address, attribute};

use super::{Exporter, json_text};
use crate::kinds::bucket::{BLOCKS, DISCOVERY, JSON, KEYS};
use crate::kinds::events::TARGET_ID;
use crate::kinds::*;
use crate::resource::Kind;

const ROLES: &str = "roles";
const IRSA: &str = "irsa";
const INTERRUPTIONS: &str = "interruptions";
/// As [`BLOCKS`].
const BLOCK_FIELDS: [&str; 4] =
    ["block_public_acls", "ignore_public_acls", "block_public_policy", "restrict_public_buckets"];

impl Exporter<'_> {
    pub(super) fn role(&mut self, role @ Role { name, trust, tags }: &Role) {
        let provider = role.needs().into_iter().map(|key| address("aws_iam_openid_connect_provider", &key.name));
        let block = self.block("aws_iam_role").set("name", name).set("assume_role_policy", json_text(&trust.0));
        self.add(ROLES, block.set("tags", tags).set("depends_on", Vec::from_iter(provider)));
    }

    pub(super) fn policy(&mut self, Policy { role, name, document }: &Policy) {
        let block = self.block("aws_iam_role_policy").set("role", attribute("aws_iam_role", role, "name"));
        self.add(ROLES, block.set("name", name).set("policy", json_text(&document.0)));
    }

    pub(super) fn profile(&mut self, Profile { name, role, tags }: &Profile) {
        let block = self.block("aws_iam_instance_profile").set("name", name);
        self.add(ROLES, block.set("role", attribute("aws_iam_role", role, "name")).set("tags", tags));
    }

    pub(super) fn oidc_provider(&mut self, OidcProvider { url, audiences, tags }: &OidcProvider) {
        let documents = [DISCOVERY, KEYS].map(|key| address("aws_s3_object", key));
        let readable = Vec::from_iter(documents.into_iter().chain([address("aws_s3_bucket_policy", Bucket::NAME)]));
        let block = self.block("aws_iam_openid_connect_provider").set("url", url).set("client_id_list", audiences);
        self.add(IRSA, block.set("tags", tags).set("depends_on", readable));
    }

    pub(super) fn bucket(&mut self, Bucket { name, blocks, policy, tags }: &Bucket) {
        self.add(IRSA, self.block("aws_s3_bucket").set("bucket", name).set("tags", tags));
        let (bucket, access) = (self.own("aws_s3_bucket", "id"), "aws_s3_bucket_public_access_block");
        let switches = BLOCK_FIELDS.into_iter().zip(BLOCKS.map(|name| blocks.contains(name)));
        self.add(
            IRSA,
            switches.fold(self.block(access).set("bucket", &bucket), |block, (field, is_on)| block.set(field, is_on)),
        );
        let block = self.block("aws_s3_bucket_policy").set("bucket", bucket).set("policy", json_text(&policy.0));
        self.add(IRSA, block.set("depends_on", [address(access, &self.name)]));
    }

    pub(super) fn object(&mut self, Object { key, content }: &Object) {
        let content = self.module.file(format!("oidc/{}.json", key.rsplit('/').next().unwrap_or(key)), content);
        let block =
            self.block("aws_s3_object").set("bucket", attribute("aws_s3_bucket", Bucket::NAME, "id")).set("key", key);
        let block = block.set("content_type", JSON).set("content", content);
        let block = block.ignoring("It lasts as long as the cluster, and an import cannot read it.", &["content"]);
        self.add_as(IRSA, block, |object| format!("{}/{key}", object.detail));
    }

    pub(super) fn queue(&mut self, Queue { name, retention_seconds, encrypted, policy, tags }: &Queue) {
        let block = self.block("aws_sqs_queue").set("name", name).set("message_retention_seconds", retention_seconds);
        let block = block.set("sqs_managed_sse_enabled", encrypted).set("policy", json_text(&policy.0));
        self.add(INTERRUPTIONS, block.set("tags", tags));
    }

    pub(super) fn event_rule(&mut self, EventRule { name, pattern, enabled, queue, tags }: &EventRule) {
        let rule = self
            .block("aws_cloudwatch_event_rule")
            .set("name", name)
            .set("state", if *enabled { "ENABLED" } else { "DISABLED" });
        let target =
            self.block("aws_cloudwatch_event_target").set("rule", rule.attribute("name")).set("target_id", TARGET_ID);
        self.add_as(INTERRUPTIONS, rule.set("event_pattern", json_text(pattern)).set("tags", tags), |_| {
            format!("default/{name}")
        });
        let target = target.set("arn", attribute("aws_sqs_queue", queue, "arn"));
        self.add_as(INTERRUPTIONS, target, |_| format!("default/{name}/{TARGET_ID}"));
    }

    pub(super) fn hook(&mut self, Hook { group, transition, timeout_seconds, default_result }: &Hook) {
        let block = self
            .block("aws_autoscaling_lifecycle_hook")
            .set("name", Hook::NAME)
            .set("autoscaling_group_name", attribute("aws_autoscaling_group", group, "name"))
            .set("lifecycle_transition", transition)
            .set("heartbeat_timeout", timeout_seconds)
            .set("default_result", default_result);
        self.add_as(INTERRUPTIONS, block, |hook| format!("{}/{}", hook.detail, hook.id));
    }
}
