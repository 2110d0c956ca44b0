"""Serves moto on a free port of loopback, prints the port, and ends with its standard input."""

import logging
import sys
import threading
from typing import Any

from moto.ec2.models.launch_templates import LaunchTemplate
from moto.ec2.utils import parse_user_data
from moto.iam.exceptions import NotFoundException
from moto.iam.models import IAMBackend
from moto.moto_server.werkzeug_app import (
    DomainDispatcherApplication,
    MotoRequestHandler,
    create_backend_app,
)
from werkzeug.serving import make_server


def parse_later_user_data() -> None:
    """moto decodes only a template's first user data, and cannot launch from any other."""
    original = LaunchTemplate.create_version

    def create_version(template: Any, data: dict[str, Any], description: str) -> Any:
        raw = data.get("UserData")
        if isinstance(raw, (str, bytes)):
            data = {**data, "UserData": parse_user_data(raw)}
        return original(template, data, description)

    LaunchTemplate.create_version = create_version


def refuse_a_second_removal() -> None:
    """moto crashes if a role is not in the profile, as after a lost reply. IAM says NoSuchEntity."""
    original = IAMBackend.remove_role_from_instance_profile

    def remove(iam: Any, profile_name: str, role_name: str) -> None:
        if iam.get_role(role_name) not in iam.get_instance_profile(profile_name).roles:
            raise NotFoundException(f"The role with name {role_name} cannot be found.")
        original(iam, profile_name, role_name)

    IAMBackend.remove_role_from_instance_profile = remove


def in_turn(application: Any) -> Any:
    """moto has no locks, so one request could undo another's write, or list what is half made."""
    turn = threading.Lock()

    def call(environ: dict[str, Any], start_response: Any) -> Any:
        with turn:
            return application(environ, start_response)

    return call


parse_later_user_data()
refuse_a_second_removal()
logging.getLogger("werkzeug").setLevel(logging.ERROR)
application = in_turn(DomainDispatcherApplication(create_backend_app))
server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=MotoRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()
