"""Serves moto on a free port of loopback, prints the port, and ends with its standard input."""

import logging
import sys
import threading
from typing import Any

from moto.ec2.models.launch_templates import LaunchTemplate
from moto.ec2.utils import parse_user_data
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


parse_later_user_data()
logging.getLogger("werkzeug").setLevel(logging.ERROR)
application = DomainDispatcherApplication(create_backend_app)
server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=MotoRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()
