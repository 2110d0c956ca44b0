"""Gives moto what sets real accounts apart: quotas, account-wide defaults, strangers' buckets and an operator's policy.

A test changes them by posting JSON to /account. Only keelyard's own requests are held to them.
"""

import io
import json
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from moto.s3control.models import s3control_backends
from moto.servicequotas.models import ServiceQuotasBackend

ACCOUNT_ID = "123456789012"
ELASTIC_IP_QUOTA = 5
SETTINGS: dict[str, Any] = {
    # The operator's only policy. Without one, everything is allowed.
    "policy": None,
    # Whether the account's default puts an instance's tags into its metadata.
    "tagsInMetadata": False,
    # Whether Block Public Access is on for the whole account.
    "blockPublicAccess": False,
    # The status, 403 or 301, with which S3 answers for a discovery bucket, as it does for a stranger's.
    "foreignBucket": None,
    # Values of Service Quotas, by their code.
    "quotas": {},
}

# The IAM action of each request to S3, by its method and query. Those for an object have the query None.
S3_ACTIONS = {
    ("PUT", ""): "CreateBucket",
    ("DELETE", ""): "DeleteBucket",
    ("GET", "location"): "GetBucketLocation",
    ("GET", "tagging"): "GetBucketTagging",
    ("PUT", "tagging"): "PutBucketTagging",
    ("GET", "policy"): "GetBucketPolicy",
    ("PUT", "policy"): "PutBucketPolicy",
    ("GET", "publicAccessBlock"): "GetBucketPublicAccessBlock",
    ("PUT", "publicAccessBlock"): "PutBucketPublicAccessBlock",
    ("GET", None): "GetObject",
    ("PUT", None): "PutObject",
    ("DELETE", None): "DeleteObject",
}
# What AWS also asks of the caller of these.
DEPENDENT_ACTIONS = {
    "elasticloadbalancing:CreateLoadBalancer": ["ec2:GetSecurityGroupsForVpc", "elasticloadbalancing:AddTags"],
    "ec2:RunInstances": ["iam:PassRole", "ec2:CreateTags"],
    "autoscaling:CreateAutoScalingGroup": ["iam:PassRole", "ec2:RunInstances", "iam:CreateServiceLinkedRole"],
    "iam:AddRoleToInstanceProfile": ["iam:PassRole"],
    "iam:CreateRole": ["iam:TagRole"],
    "sqs:CreateQueue": ["sqs:TagQueue"],
    "events:PutRule": ["events:TagResource"],
}


class Refused(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.status = status
        self.body = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"


def iam_action(environ: dict[str, Any], form: dict[str, str]) -> str:
    service = environ["HTTP_AUTHORIZATION"].split("/")[3]
    method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
    if path == "/v20180820/configuration/publicAccessBlock":
        return "s3:GetAccountPublicAccessBlock"
    if service == "s3":
        query = None if path.count("/") > 1 else environ["QUERY_STRING"]
        return "s3:" + S3_ACTIONS.get((method, query), "ListBucket")
    if service == "route53":
        if method == "POST":
            return "route53:ChangeResourceRecordSets"
        return "route53:ListResourceRecordSets" if "/rrset" in path else "route53:GetHostedZone"
    return f"{service}:{form.get('Action') or environ['HTTP_X_AMZ_TARGET'].split('.')[-1]}"


def is_allowed(action: str) -> bool:
    """Resources and conditions are not evaluated."""
    if SETTINGS["policy"] is None or action == "sts:GetCallerIdentity":
        return True
    for statement in SETTINGS["policy"]["Statement"]:
        patterns = statement["Action"] if isinstance(statement["Action"], list) else [statement["Action"]]
        if any(fnmatchcase(action, pattern) for pattern in patterns):
            return True
    return False


def check_policy(action: str) -> None:
    for needed in [action, *DEPENDENT_ACTIONS.get(action, [])]:
        if not is_allowed(needed):
            code = "UnauthorizedOperation" if action.startswith("ec2:") else "AccessDenied"
            raise Refused(403, code, f"You are not authorized to perform: {needed}")


def check_bucket(action: str, environ: dict[str, Any]) -> None:
    if environ["PATH_INFO"].startswith("/keelyard-oidc-") and SETTINGS["foreignBucket"]:
        if action == "s3:CreateBucket":
            raise Refused(409, "BucketAlreadyExists", "The requested bucket name is not available.")
        if SETTINGS["foreignBucket"] == 301:
            raise Refused(301, "PermanentRedirect", "The bucket must be addressed using the specified endpoint.")
        raise Refused(403, "AccessDenied", "Access Denied")
    if environ.get("HTTP_X_AMZ_EXPECTED_BUCKET_OWNER", ACCOUNT_ID) != ACCOUNT_ID:
        raise Refused(403, "AccessDenied", "Access Denied")
    if action == "s3:PutBucketPolicy" and SETTINGS["blockPublicAccess"]:
        raise Refused(403, "AccessDenied", "public policies are blocked by the BlockPublicPolicy setting")


def check_launch(image: str, metadata_tags: str | None) -> None:
    if image not in ec2_backends[ACCOUNT_ID]["us-east-1"].amis:
        raise Refused(400, "InvalidAMIID.NotFound", f"The image id '[{image}]' does not exist")
    if SETTINGS["tagsInMetadata"] and metadata_tags != "disabled":
        raise Refused(400, "InvalidParameterValue", "'keelyard.io/cluster' is not a valid tag key.")


def check_machines(action: str, form: dict[str, str]) -> None:
    ec2 = ec2_backends[ACCOUNT_ID]["us-east-1"]
    if action == "ec2:RunInstances":
        check_launch(form["ImageId"], form.get("MetadataOptions.InstanceMetadataTags"))
    elif action == "autoscaling:CreateAutoScalingGroup":
        template = next(value for key, value in form.items() if key.endswith(".LaunchTemplateId"))
        version = ec2.get_launch_template(template).latest_version()
        check_launch(version.image_id, version.data["MetadataOptions"].get("InstanceMetadataTags"))
    elif action == "ec2:AllocateAddress" and len(ec2.addresses) >= ELASTIC_IP_QUOTA:
        raise Refused(400, "AddressLimitExceeded", "The maximum number of addresses has been reached.")


def simulate_policy(form: dict[str, str]) -> str:
    """moto lacks SimulatePrincipalPolicy."""
    results = ""
    for key, action in form.items():
        if key.startswith("ActionNames."):
            decision = "allowed" if is_allowed(action) else "implicitDeny"
            results += (
                f"<member><EvalActionName>{action}</EvalActionName><EvalDecision>{decision}</EvalDecision></member>"
            )
    result = f"<EvaluationResults>{results}</EvaluationResults>"
    result = f"<SimulatePrincipalPolicyResult>{result}</SimulatePrincipalPolicyResult>"
    return f"<SimulatePrincipalPolicyResponse>{result}</SimulatePrincipalPolicyResponse>"


def change_settings(changes: dict[str, Any]) -> None:
    assert changes.keys() <= SETTINGS.keys(), changes
    SETTINGS.update(changes)
    control = s3control_backends[ACCOUNT_ID]["aws"]
    if SETTINGS["blockPublicAccess"]:
        switches = ["BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"]
        control.put_public_access_block(ACCOUNT_ID, dict.fromkeys(switches, True))
    else:
        control.delete_public_access_block(ACCOUNT_ID)


def serve_quotas() -> None:
    original = ServiceQuotasBackend.get_service_quota

    def get_quota(backend: Any, service_code: str, quota_code: str) -> dict[str, Any]:
        if quota_code in SETTINGS["quotas"]:
            return {"QuotaCode": quota_code, "Value": float(SETTINGS["quotas"][quota_code])}
        return original(backend, service_code, quota_code)

    ServiceQuotasBackend.get_service_quota = get_quota


def serve_account() -> None:
    original = DomainDispatcherApplication.__call__

    def call(application: Any, environ: dict[str, Any], start_response: Any) -> Any:
        is_settings = environ["PATH_INFO"] == "/account"
        if not is_settings and not environ.get("HTTP_USER_AGENT", "").startswith("keelyard/"):
            return original(application, environ, start_response)
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = io.BytesIO(body)
        if is_settings:
            change_settings(json.loads(body))
            start_response("200 OK", [])
            return []

        is_form = environ.get("CONTENT_TYPE", "").startswith("application/x-www-form-urlencoded")
        form = dict(parse_qsl(body.decode())) if is_form else {}
        action = iam_action(environ, form)
        try:
            check_policy(action)
            check_bucket(action, environ)
            check_machines(action, form)
        except Refused as refusal:
            start_response(f"{refusal.status} Refused", [])
            return [refusal.body.encode()]
        if action == "iam:SimulatePrincipalPolicy":
            start_response("200 OK", [])
            return [simulate_policy(form).encode()]
        return original(application, environ, start_response)

    DomainDispatcherApplication.__call__ = call


serve_quotas()
serve_account()
