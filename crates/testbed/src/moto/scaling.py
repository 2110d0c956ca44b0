"""Makes moto's scaling groups keep mixed instances policies, capacity rebalancing and lifecycle hooks as AWS's do."""

from typing import Any

from moto.autoscaling.exceptions import AutoscalingClientError, ValidationError
from moto.autoscaling.models import AutoScalingBackend, FakeAutoScalingGroup
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import EmptyResult

# The members that a lifecycle hook holds, by their id. Their instances have terminated, since no handler runs here.
HELD_MEMBERS: dict[str, dict[str, str]] = {}


def keep_mixed_instances_policies() -> None:
    """moto takes a spot template with such a policy, lists the template twice, and drops the policy in any update."""
    set_launch = FakeAutoScalingGroup._set_launch_configuration
    update = FakeAutoScalingGroup.update
    template = FakeAutoScalingGroup.launch_template.fget

    def set_checked_launch(group: Any, *arguments: Any, **named: Any) -> None:
        set_launch(group, *arguments, **named)
        if group.mixed_instances_policy and group.ec2_launch_template.latest_version().data.get(
            "InstanceMarketOptions"
        ):
            raise AutoscalingClientError("InvalidQueryParameter", "Incompatible launch template: it requests Spot.")

    def update_and_keep(group: Any, *arguments: Any, **named: Any) -> None:
        kept = group.mixed_instances_policy
        update(group, *arguments, **named)
        if not named.get("launch_template") and not named.get("mixed_instances_policy"):
            group.mixed_instances_policy = kept

    FakeAutoScalingGroup._set_launch_configuration = set_checked_launch
    FakeAutoScalingGroup.update = update_and_keep
    FakeAutoScalingGroup.launch_template = property(lambda own: None if own.mixed_instances_policy else template(own))


def update_capacity_rebalancing() -> None:
    """moto takes it only when the group is made."""
    original = AutoScalingResponse.update_auto_scaling_group

    def update(response: Any) -> Any:
        result = original(response)
        group = response.autoscaling_backend.autoscaling_groups[response._get_param("AutoScalingGroupName")]
        group.capacity_rebalance = response._get_bool_param("CapacityRebalance", group.capacity_rebalance)
        return result

    AutoScalingResponse.update_auto_scaling_group = update


def hold_terminating_members() -> None:
    """moto ignores lifecycle hooks, and lacks CompleteLifecycleAction."""
    terminate = AutoScalingBackend.terminate_instance
    describe = AutoScalingBackend.describe_auto_scaling_instances

    def terminate_and_hold(backend: Any, instance_id: str, should_decrement: bool) -> Any:
        group = backend.ec2_backend.get_instance(instance_id).autoscaling_group.name
        activity = terminate(backend, instance_id, should_decrement)
        if backend.describe_lifecycle_hooks(group):
            member = {"InstanceId": instance_id, "AutoScalingGroupName": group, "LifecycleState": "Terminating:Wait"}
            HELD_MEMBERS[instance_id] = member
        return activity

    def describe_with_held(backend: Any, instance_ids: list[str]) -> list[Any]:
        held = [member for key, member in HELD_MEMBERS.items() if not instance_ids or key in instance_ids]
        return describe(backend, instance_ids) + held

    def complete(response: Any) -> Any:
        if HELD_MEMBERS.pop(response._get_param("InstanceId"), None) is None:
            raise ValidationError("No active Lifecycle Action found with instance ID")
        return EmptyResult()

    AutoScalingBackend.terminate_instance = terminate_and_hold
    AutoScalingBackend.describe_auto_scaling_instances = describe_with_held
    AutoScalingResponse.complete_lifecycle_action = complete


keep_mixed_instances_policies()
update_capacity_rebalancing()
hold_terminating_members()
