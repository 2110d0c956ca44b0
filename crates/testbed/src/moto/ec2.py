"""Makes moto's instances behave as EC2's do, where a real cluster depends on it."""

from collections import Counter
from typing import Any

from moto.autoscaling.exceptions import ValidationError
from moto.autoscaling.models import ASG_NAME_TAG, AutoScalingBackend, FakeAutoScalingGroup, InstanceState
from moto.ec2.exceptions import InvalidInstanceIdError
from moto.ec2.models.core import TaggedEC2Resource
from moto.ec2.models.instances import Instance, InstanceBackend
from moto.ec2.utils import EC2_PREFIX_TO_RESOURCE, get_prefix


def free_addresses_on_termination() -> None:
    """moto keeps a terminated instance's address taken."""
    original = Instance.terminate

    def terminate(instance: Any) -> Any:
        state = original(instance)
        while instance._private_ips:
            instance.ec2_backend.get_subnet(instance.subnet_id).del_subnet_ip(instance._private_ips.pop())
        return state

    Instance.terminate = terminate


def launch_members(group: Any, count: int, tags: dict[str, str]) -> None:
    """moto puts all members into one subnet, and leaves out the template's version, profile and metadata options."""
    ec2 = group.autoscaling_backend.ec2_backend
    version = group.ec2_launch_template.get_version(group.launch_template_version)
    interface = (version.data.get("NetworkInterfaces") or [{}])[0]
    profile = version.data.get("IamInstanceProfile") or {}
    for _ in range(count):
        members = Counter(state.instance.subnet_id for state in group.instance_states)
        instance = ec2.run_instances(
            version.image_id,
            1,
            version.user_data,
            [],
            instance_type=version.instance_type,
            is_instance_type_default=False,
            launch_template={"LaunchTemplateId": group.ec2_launch_template.id, "Version": version.number},
            subnet_id=min(group.vpc_zone_identifier.split(","), key=members.__getitem__),
            security_group_ids=interface.get("Groups", []),
            associate_public_ip=interface.get("AssociatePublicIpAddress"),
            metadata_options=version.data.get("MetadataOptions"),
            tags={"instance": {**group.instance_tags, **tags, ASG_NAME_TAG: group.name}},
        ).instances[0]
        if profile:
            ec2.associate_iam_instance_profile(instance.id, profile.get("Name"), profile.get("Arn"))
        instance.autoscaling_group = group
        protected = group.new_instances_protected_from_scale_in
        group.instance_states.append(InstanceState(instance, protected_from_scale_in=protected))


def enforce_minimum_size() -> None:
    """moto shrinks a group below its minimum size."""
    original = AutoScalingBackend.terminate_instance

    def terminate(backend: Any, instance_id: str, should_decrement: bool) -> Any:
        group = backend.ec2_backend.get_instance(instance_id).autoscaling_group
        if should_decrement and group.desired_capacity <= group.min_size:
            raise ValidationError("Terminating instance without replacement will violate group's min size constraint.")
        return original(backend, instance_id, should_decrement)

    AutoScalingBackend.terminate_instance = terminate


def find_instance(ec2: Any, instance_id: str) -> Any:
    """moto copies every reservation first, and does so three times for each launch."""
    for reservation in reversed(ec2.reservations.values()):
        for instance in reservation.instances:
            if instance.id == instance_id:
                return instance
    raise InvalidInstanceIdError(instance_id)


def tags_of(resource: Any) -> list[dict[str, str]]:
    """moto searches every tag in the region for each item of a listing."""
    tags = resource.ec2_backend.tags.get(resource.id, {}) if resource.id else {}
    kind = EC2_PREFIX_TO_RESOURCE.get(get_prefix(resource.id), "") if tags else ""
    return [{"resource_id": resource.id, "key": key, "value": tags[key], "resource_type": kind} for key in tags]


InstanceBackend.get_instance = find_instance
TaggedEC2Resource.get_tags = tags_of
enforce_minimum_size()
free_addresses_on_termination()
FakeAutoScalingGroup.replace_autoscaling_group_instances = launch_members
