"""The services' addresses and configuration files."""

import configparser
import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

PASSWORD = "not-a-secret"
KEYSTONE = "http://127.0.0.1:5000/v3"
SHIPPED = Path(sys.prefix, "etc")


class Api(NamedTuple):
    kind: str
    url: str
    module: str


APIS = {
    "keystone": Api("identity", KEYSTONE, "keystone.wsgi.api"),
    "placement": Api("placement", "http://127.0.0.1:8778", "placement.wsgi.api"),
    "glance": Api("image", "http://127.0.0.1:9292", "glance.wsgi.api"),
    "neutron": Api("network", "http://127.0.0.1:9696", "neutron.wsgi.api"),
    "nova": Api("compute", "http://127.0.0.1:8774/v2.1", "nova.wsgi.osapi_compute"),
    # No other service calls this one, so it is the one behind a private CA.
    "octavia": Api("load-balancer", "https://127.0.0.1:9876", "octavia.wsgi.api"),
}

PLUGINS = """
[neutron.ml2.mechanism_drivers]
switch = backends:Switch
[octavia.compute.drivers]
imaginary = backends:amphora_compute
[octavia.network.drivers]
imaginary = backends:amphora_network
"""


def login(user: str) -> dict[str, str]:
    """Each user has a project of the same name."""
    names = {"username": user, "project_name": user, "user_domain_name": "Default", "project_domain_name": "Default"}
    return names | {"auth_url": KEYSTONE, "password": PASSWORD}


def config_file(folder: Path, program: str) -> Path:
    service = program.split("-")[0]
    return folder / ("glance-api.conf" if service == "glance" else f"{service}.conf")


def write(folder: Path) -> None:
    def database(name: str) -> dict[str, object]:
        return {"connection": f"mysql+pymysql://root@127.0.0.1/{name}"}

    client: dict[str, object] = {**login("service"), "auth_type": "password", "region_name": "RegionOne"}
    keys: dict[str, object] = {"key_repository": folder / "fernet"}
    # Pages are short, so that a client which does not follow them fails.
    own: dict[str, dict[str, dict[str, object]]] = {
        "keystone": {
            "identity": {"password_hash_rounds": 4},
            **dict.fromkeys(["fernet_tokens", "fernet_receipts", "credential"], keys),
        },
        "placement": {"placement_database": database("placement")},
        "glance": {
            "DEFAULT": {"enabled_backends": "disk:file", "limit_param_default": 1},
            "glance_store": {"default_backend": "disk"},
            "disk": {"filesystem_store_datadir": folder / "images"},
            "paste_deploy": {"flavor": "keystone", "config_file": SHIPPED / "glance/glance-api-paste.ini"},
        },
        "neutron": {
            "DEFAULT": {
                "core_plugin": "ml2",
                "service_plugins": "router",
                "api_paste_config": SHIPPED / "neutron/api-paste.ini",
                "pagination_max_limit": 25,
                "dhcp_agent_notification": False,
                "router_auto_schedule": False,
            },
            "ml2": {
                "type_drivers": "flat,vxlan",
                "project_network_types": "vxlan",
                "mechanism_drivers": "switch",
                "extension_drivers": "port_security",
            },
            "ml2_type_vxlan": {"vni_ranges": "1:100"},
            "nova": client,
            "placement": client,
        },
        "nova": {
            "DEFAULT": {"compute_driver": "fake.FakeDriver", "my_ip": "127.0.0.1"},
            "api": {"max_limit": 3},
            "api_database": database("nova_api"),
            "conductor": {"workers": 1},
            "scheduler": {"workers": 1, "discover_hosts_in_cells_interval": 5},
            "vnc": {"enabled": False},
            "service_user": client | {"send_service_user_token": True},
            "neutron": client,
            "placement": client,
        },
        "octavia": {
            "controller_worker": {
                "amphora_driver": "amphora_noop_driver",
                "image_driver": "image_noop_driver",
                "compute_driver": "imaginary",
                "network_driver": "imaginary",
                "client_ca": folder / "ca.pem",
            },
            "certificates": {
                "cert_manager": "noop_cert_manager",
                "ca_certificate": folder / "ca.pem",
                "ca_private_key": folder / "ca.key",
            },
            "oslo_messaging": {"topic": "octavia"},
            "service_auth": client,
            "neutron": client,
        },
    }
    for name, sections in own.items():
        shared: dict[str, dict[str, object]] = {
            "DEFAULT": {"transport_url": "rabbit://guest:guest@127.0.0.1/", "host": "only", "state_path": folder},
            "database": database(name),
            "keystone_authtoken": client | {"www_authenticate_uri": KEYSTONE, "service_token_roles_required": True},
            "oslo_concurrency": {"lock_path": folder},
        }
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_dict(shared)
        parser.read_dict(sections)
        with config_file(folder, name).open("w") as file:
            parser.write(file)
        # Each service reads the command line, which must not be gunicorn's.
        arguments = ["--config-file", str(config_file(folder, name))]
        (folder / f"{name}_app.py").write_text(
            f"import sys\nsys.argv[1:] = {arguments!r}\nfrom {APIS[name].module} import application\n"
        )

    shutil.copy(SHIPPED / "nova/api-paste.ini", folder)
    plugins = folder / "backends-1.dist-info"
    plugins.mkdir()
    (plugins / "METADATA").write_text("Name: backends\nVersion: 1\n")
    (plugins / "entry_points.txt").write_text(PLUGINS)

    def entry(user: str, region: str) -> dict[str, object]:
        return {"auth": login(user), "region_name": region, "cacert": str(folder / "ca.pem")}

    clouds = {user: entry(user, "RegionOne") for user in ("admin", "member")}
    clouds["without-octavia"] = entry("member", "RegionTwo")
    (folder / "clouds.yaml").write_text(json.dumps({"clouds": clouds}))
