"""Refuses any request of keelyard's that does not fit botocore's published model of its service."""

import base64
import io
import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any
from urllib.parse import parse_qsl
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from botocore.session import get_session
from botocore.validate import ParamValidator
from moto.moto_server.werkzeug_app import DomainDispatcherApplication

LONGEST_USER_DATA = 16384
Form = dict[str, str]


class ModelViolation(Exception):
    pass


@cache
def service_model(signing_name: str, version: str) -> Any:
    names = {
        ("elasticloadbalancing", "2015-12-01"): "elbv2",
        ("elasticloadbalancing", "2012-06-01"): "elb",
        ("servicequotas", ""): "service-quotas",
    }
    return get_session().get_service_model(names.get((signing_name, version), signing_name))


def scalar(shape: Any, text: str) -> Any:
    if shape.type_name == "boolean":
        return {"true": True, "false": False}.get(text, text)
    return int(text) if shape.type_name in ("integer", "long") and re.fullmatch(r"-?\d+", text) else text


def name_on_wire(shape: Any, name: str, is_ec2: bool) -> str:
    own: str = shape.serialization.get("name", name)
    return shape.serialization.get("queryName", own[0].upper() + own[1:]) if is_ec2 else own


def take(shape: Any, path: str, form: Form, is_ec2: bool) -> Any:
    """Moves what belongs to this shape out of the form."""
    if path and not any(key == path or key.startswith(f"{path}.") for key in form):
        return None
    if shape.type_name == "structure":
        prefix = f"{path}." if path else ""
        members = shape.members.items()
        found = {name: take(one, prefix + name_on_wire(one, name, is_ec2), form, is_ec2) for name, one in members}
        return {name: value for name, value in found.items() if value is not None}
    if shape.type_name == "list":
        items: list[Any] = []
        prefix = path if is_ec2 else f"{path}.member"
        while (item := take(shape.member, f"{prefix}.{len(items) + 1}", form, is_ec2)) is not None:
            items.append(item)
        return items
    return scalar(shape, form.pop(path)) if path in form else None


def from_xml(shape: Any, element: ElementTree.Element) -> Any:
    if shape.type_name == "list":
        return [from_xml(shape.member, child) for child in element]
    if shape.type_name != "structure":
        return scalar(shape, element.text or "")
    children = {child.tag.split("}")[-1]: child for child in element}
    return {name: from_xml(shape.members[name], one) if name in shape.members else "" for name, one in children.items()}


def beyond_limits(shape: Any, value: Any, path: str) -> Iterator[str]:
    """botocore's own validator leaves these to the service."""
    if shape.type_name == "structure":
        for name, one in value.items():
            yield from beyond_limits(shape.members[name], one, f"{path}.{name}")
    elif shape.type_name == "list":
        for one in value:
            yield from beyond_limits(shape.member, one, path)
    size = len(value) if isinstance(value, (str, list)) else value
    if isinstance(size, int) and size > shape.metadata.get("max", size):
        yield f"{path} is over {shape.metadata['max']}"
    # A list of machine types is never complete.
    if value not in shape.metadata.get("enum", [value]) and "InstanceType" not in path:
        yield f"{path} cannot be {value}"
    if path.endswith("UserData") and len(base64.b64decode(value)) > LONGEST_USER_DATA:
        yield "the user data is too long"


def validate(shape: Any, value: Any) -> None:
    report = ParamValidator().validate(value, shape)
    faults = [report.generate_report()] if report.has_errors() else list(beyond_limits(shape, value, ""))
    if faults:
        raise ModelViolation("; ".join(faults))


def check_s3(environ: dict[str, Any], body: bytes) -> None:
    model, query = service_model("s3", ""), environ["QUERY_STRING"]
    path = "/{Bucket}/{Key+}" if environ["PATH_INFO"].count("/") > 1 else "/{Bucket}"
    asked = (environ["REQUEST_METHOD"], f"{path}?{query}" if query else path)
    operations = [model.operation_model(name) for name in model.operation_names]
    operation = next((one for one in operations if (one.http["method"], one.http["requestUri"]) == asked), None)
    if operation is None:
        raise ModelViolation(f"S3 has no {asked}")
    if operation.http_checksum.get("requestChecksumRequired") and "HTTP_X_AMZ_CHECKSUM_SHA256" not in environ:
        raise ModelViolation(f"{operation.name} needs a checksum")
    payload = operation.input_shape.members.get(operation.input_shape.serialization.get("payload"))
    if body and payload and payload.type_name == "structure":
        validate(payload, from_xml(payload, ElementTree.fromstring(body)))


def check_rest(model: Any, environ: dict[str, Any], body: bytes) -> None:
    """For Route 53 and S3 Control, whose parameters are in the path, the query, the headers and an XML body."""
    for operation in map(model.operation_model, model.operation_names):
        pattern = re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]+)", operation.http["requestUri"].rstrip("/"))
        in_path = re.fullmatch(pattern, environ["PATH_INFO"].rstrip("/"))
        if operation.http["method"] == environ["REQUEST_METHOD"] and in_path:
            break
    else:
        raise ModelViolation(f"{model.service_name} has no {environ['REQUEST_METHOD']} {environ['PATH_INFO']}")
    shape, query = operation.input_shape, dict(parse_qsl(environ["QUERY_STRING"]))
    value = from_xml(shape, ElementTree.fromstring(body)) if body else {}
    for name, member in shape.members.items():
        on_wire = member.serialization.get("name", name)
        given = {
            "uri": in_path.groupdict().get(on_wire),
            "querystring": query.pop(on_wire, None),
            "header": environ.get("HTTP_" + on_wire.upper().replace("-", "_")),
        }.get(member.serialization.get("location"))
        if given is not None:
            value[name] = given
    if query:
        raise ModelViolation(f"{operation.name} does not know {list(query)}")
    validate(shape, value)


def check(environ: dict[str, Any], body: bytes) -> None:
    service = environ["HTTP_AUTHORIZATION"].split("/")[3]
    if service == "route53":
        check_rest(service_model("route53", ""), environ, body)
    elif environ["PATH_INFO"].startswith("/v20180820/"):
        check_rest(service_model("s3control", ""), environ, body)
    elif service == "s3":
        check_s3(environ, body)
    elif target := environ.get("HTTP_X_AMZ_TARGET"):
        model, (prefix, action) = service_model(service, ""), target.split(".")
        expected = (model.metadata["targetPrefix"], f"application/x-amz-json-{model.metadata['jsonVersion']}")
        if (prefix, environ["CONTENT_TYPE"]) != expected:
            raise ModelViolation(f"{service} takes {expected}")
        validate(model.operation_model(action).input_shape, json.loads(body))
    else:
        form = dict(parse_qsl(body.decode(), keep_blank_values=True))
        version = form.pop("Version")
        model = service_model(service, version)
        shape = model.operation_model(form.pop("Action")).input_shape
        value = take(shape, "", form, model.protocol == "ec2")
        if form or version != model.api_version:
            raise ModelViolation(f"{service} {version} does not know {list(form)}")
        validate(shape, value)


def check_requests() -> None:
    original = DomainDispatcherApplication.__call__

    def call(application: Any, environ: dict[str, Any], start_response: Any) -> Any:
        if environ.get("HTTP_USER_AGENT", "").startswith("keelyard/"):
            body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            environ["wsgi.input"] = io.BytesIO(body)
            try:
                check(environ, body)
            except ModelViolation as fault:
                start_response("400 Bad Request", [])
                return [
                    f"<Error><Code>NotInServiceModel</Code><Message>{escape(str(fault))}</Message></Error>".encode()
                ]
        return original(application, environ, start_response)

    DomainDispatcherApplication.__call__ = call


check_requests()
