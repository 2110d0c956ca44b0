"""The services' addresses and configuration files."""

import base64
import configparser
import json
import os
import shutil
import subprocess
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
    "octavia": Api("load-balancer", "http://127.0.0.1:9876", "octavia.wsgi.api"),
}
DATABASES = [*APIS, "nova_api", "nova_cell0"]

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


def config_file(directory: Path, service: str) -> Path:
    return directory / ("glance-api.conf" if service == "glance" else f"{service}.conf")


def database_url(name: str) -> str:
    return f"mysql+pymysql://root@127.0.0.1/{name}"


def environment(directory: Path) -> dict[str, str]:
    return {
        "PATH": f"{sys.prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
        "OS_NOVA_DISABLE_EVENTLET_PATCHING": "true",
        **dict.fromkeys(["HOME", "TMPDIR", *(f"OS_{name.upper()}_CONFIG_DIR" for name in APIS)], str(directory)),
    }


def write_keys(directory: Path) -> None:
    (directory / "fernet").mkdir(mode=0o700)
    for number in "01":
        (directory / "fernet" / number).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    authority = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=amphorae -keyout ca.key -out ca.pem"
    subprocess.run(authority.split(), cwd=directory, check=True, capture_output=True)


def write_clouds(directory: Path) -> None:
    entries = [
        ("admin", "admin", "RegionOne"),
        ("member", "member", "RegionOne"),
        ("without-octavia", "member", "RegionTwo"),
    ]
    clouds = {name: {"auth": login(user), "region_name": region} for name, user, region in entries}
    (directory / "clouds.yaml").write_text(json.dumps({"clouds": clouds}))


def write(directory: Path) -> None:
    def database(name: str) -> dict[str, object]:
        return {"connection": database_url(name)}

    write_keys(directory)
    write_clouds(directory)
    client: dict[str, object] = {**login("service"), "auth_type": "password", "region_name": "RegionOne"}
    keys: dict[str, object] = {"key_repository": directory / "fernet"}
    own: dict[str, dict[str, dict[str, object]]] = {
        "keystone": {
            "identity": {"password_hash_rounds": 4},
            "cache": {"enabled": True, "backend": "dogpile.cache.memory"},
            **dict.fromkeys(["fernet_tokens", "fernet_receipts", "credential"], keys),
        },
        "placement": {"placement_database": database("placement")},
        "glance": {
            "DEFAULT": {"enabled_backends": "disk:file"},
            "glance_store": {"default_backend": "disk"},
            "disk": {"filesystem_store_datadir": directory / "images"},
            "paste_deploy": {"flavor": "keystone", "config_file": SHIPPED / "glance/glance-api-paste.ini"},
        },
        "neutron": {
            "DEFAULT": {
                "core_plugin": "ml2",
                "service_plugins": "router",
                "api_paste_config": SHIPPED / "neutron/api-paste.ini",
                "dhcp_agent_notification": False,
                "router_auto_schedule": False,
                "notify_nova_on_port_status_changes": False,
                "notify_nova_on_port_data_changes": False,
            },
            "ml2": {
                "type_drivers": "flat,vxlan",
                "project_network_types": "vxlan",
                "mechanism_drivers": "switch",
                "extension_drivers": "port_security",
            },
            "ml2_type_vxlan": {"vni_ranges": "1:1000"},
            "nova": client,
            "placement": client,
        },
        "nova": {
            "DEFAULT": {"compute_driver": "fake.FakeDriver", "my_ip": "127.0.0.1", "service_down_time": 3600},
            "api_database": database("nova_api"),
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
                "client_ca": directory / "ca.pem",
            },
            "certificates": {
                "cert_manager": "noop_cert_manager",
                "ca_certificate": directory / "ca.pem",
                "ca_private_key": directory / "ca.key",
            },
            "oslo_messaging": {"topic": "octavia"},
            "service_auth": client,
            "neutron": client,
        },
    }
    for name, sections in own.items():
        shared: dict[str, dict[str, object]] = {
            "DEFAULT": {"transport_url": "fake:/", "host": "only", "state_path": directory},
            "database": database(name),
            "keystone_authtoken": client | {"www_authenticate_uri": KEYSTONE, "service_token_roles_required": True},
            "oslo_concurrency": {"lock_path": directory},
        }
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_dict(shared)
        parser.read_dict(sections)
        with config_file(directory, name).open("w") as file:
            parser.write(file)

    shutil.copy(SHIPPED / "nova/api-paste.ini", directory)
    plugins = directory / "backends-1.dist-info"
    plugins.mkdir()
    (plugins / "METADATA").write_text("Name: backends\nVersion: 1\n")
    (plugins / "entry_points.txt").write_text(PLUGINS)
