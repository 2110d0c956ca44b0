//! The queue, event rules and lifecycle hooks that tell the termination handler that an instance is about to terminate.

use anyhow::Result;
use keelyard_model::cloud::{TERMINATION_HANDLER, aws_partition};
use keelyard_spec::Role;
use serde_json::json;

use super::{Designer, MAX_NAME_LENGTH};
use crate::kinds::{EventRule, LifecycleHook, Queue};
use crate::policy_document::PolicyDocument;

/// How long a member is held for its drain, and so how long a notice is of use.
const DRAIN_SECONDS: u32 = 300;

/// The handler would drain a node at this notice and terminate nothing, so the node would stay cordoned. A spot pool's
/// group answers the notice with a replacement, and the lifecycle hook then drains the node. The rule is kept but
/// disabled, so that its Terraform address stays.
const REBALANCE: &str = "spot-rebalance";

/// A name, the event's source and its type.
const EVENTS: [(&str, &str, &str); 5] = [
    ("scale-in", "aws.autoscaling", "EC2 Instance-terminate Lifecycle Action"),
    ("spot-interruption", "aws.ec2", "EC2 Spot Instance Interruption Warning"),
    (REBALANCE, "aws.ec2", "EC2 Instance Rebalance Recommendation"),
    ("state-change", "aws.ec2", "EC2 Instance State-change Notification"),
    ("maintenance", "aws.health", "AWS Health Event"),
];

impl Designer<'_> {
    pub(super) fn interruptions(&mut self) -> Result<()> {
        if !self.design.blueprint.has_addon(TERMINATION_HANDLER) {
            return Ok(());
        }
        let region = &self.settings.region;
        let name = self.names.queue();
        let partition = aws_partition(region);
        let account = self.account()?;
        let arn = |service: &str, resource: &str| format!("arn:{partition}:{service}:{region}:{account}:{resource}");
        // Without the condition, a rule of any account could have nodes drained.
        let policy = PolicyDocument::allowing(json!({
            "Principal": {"Service": "events.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": arn("sqs", &name),
            "Condition": {"ArnLike": {"aws:SourceArn": arn("events", &format!("rule/*-{}", self.design.id))}},
        }));
        let tags = self.tags(Queue::NAME, None);
        self.add(Queue { name, retention_seconds: DRAIN_SECONDS, encrypted: true, policy, tags });
        for (name, source, kind) in EVENTS {
            let mut pattern = json!({"source": [source], "detail-type": [kind]});
            if source == "aws.health" {
                pattern["detail"] = json!({"service": ["EC2"], "eventTypeCategory": ["scheduledChange"]});
            }
            if name == "state-change" {
                // The handler never uncordons, so it must not hear of a machine that is only stopped.
                pattern["detail"] = json!({"state": ["shutting-down", "terminated"]});
            }
            let queue = Queue::NAME.to_owned();
            let tags = self.tags(name, None);
            self.add(EventRule {
                name: self.names.of(name, MAX_NAME_LENGTH),
                pattern,
                enabled: name != REBALANCE,
                queue,
                tags,
            });
        }
        for pool in self.design.spec().pools.iter().filter(|pool| pool.role == Role::Worker) {
            self.add(LifecycleHook {
                group: pool.name.clone(),
                transition: "autoscaling:EC2_INSTANCE_TERMINATING".to_owned(),
                timeout_seconds: DRAIN_SECONDS,
                default_result: "CONTINUE".to_owned(),
            });
        }
        Ok(())
    }
}
