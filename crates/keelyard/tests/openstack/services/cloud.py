"""Runs Keystone, Placement, Glance, Neutron, Nova and Octavia on loopback, with no hardware behind them.

Usage: cloud.py DIRECTORY

DIRECTORY is empty, and gets clouds.yaml, the databases and the logs. The program prints `ready`, and ends when its
standard input does. Start it as the first process of a PID namespace, so that the services end with it, and in a
network namespace of its own, since their ports are fixed.
"""

import gc
import importlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import openstack
import processes
import settings
from settings import APIS, KEYSTONE, PASSWORD

MYSQL_PORT = 3306
MYSQL = [
    *["mysqld", "--no-defaults", "--user=root", "--socket=socket", "--mysqlx=OFF", "--bind-address=127.0.0.1"],
    *["--max-connections=500", "--performance-schema=OFF", "--skip-log-bin", "--innodb-file-per-table=OFF"],
    *["--innodb-doublewrite=OFF", "--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0"],
    "--innodb-log-writer-threads=OFF",
]
# Loaded once here, and not again by each process.
SHARED_LIBRARIES = ["alembic.command", "jsonschema", "netaddr", "pymysql", "sqlalchemy.orm", "webob"]

running: dict[str, processes.Process] = {}


def start(name: str, work: Callable[[], object]) -> None:
    running[name] = processes.fork(work, log=Path(f"{name}.log"))


def wait_for_port(port: int | None) -> None:
    while True:
        for name, process in running.items():
            if not process.is_alive():
                sys.exit(f"{name} has ended:\n{Path(f'{name}.log').read_text(errors='replace')[-4000:]}")
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)


def run_mysql() -> None:
    script = Path("create.sql").resolve()
    script.write_text("".join(f"CREATE DATABASE {name} CHARSET utf8mb3;\n" for name in settings.DATABASES))
    command = [*MYSQL, f"--datadir={Path('mysql').resolve()}"]
    subprocess.run([*command, "--initialize-insecure", f"--init-file={script}"], check=True)
    os.execvp(command[0], command)


def add_catalog(admin: openstack.connection.Connection) -> None:
    identity = admin.identity
    for name, roles in [("service", ["admin", "service"]), ("member", ["member"])]:
        project = identity.create_project(name=name, domain_id="default")
        user = identity.create_user(name=name, password=PASSWORD, domain_id="default")
        for role in roles:
            identity.assign_project_role_to_user(project, user, identity.find_role(role))
    identity.create_region(id="RegionTwo")
    for name, api in APIS.items():
        if name != "keystone":
            service = identity.create_service(name=name, type=api.kind)
            places = [("RegionOne", "public"), ("RegionOne", "internal"), ("RegionTwo", "public")]
            for region, interface in places[:2] if name == "octavia" else places:
                identity.create_endpoint(service_id=service.id, region_id=region, interface=interface, url=api.url)


def add_offerings(admin: openstack.connection.Connection) -> None:
    flat = {"provider_network_type": "flat", "provider_physical_network": "outside"}
    public = admin.network.create_network(name="public", is_router_external=True, **flat)
    addresses = {"cidr": "198.51.100.0/24", "allocation_pools": [{"start": "198.51.100.2", "end": "198.51.100.250"}]}
    admin.network.create_subnet(network_id=public.id, ip_version=4, is_dhcp_enabled=False, **addresses)
    raw = {"disk_format": "raw", "container_format": "bare", "visibility": "public", "allow_duplicates": True}
    for name in ["debian", "debian-next", "twin", "twin"]:
        admin.image.create_image(name, data=bytes(512), **raw)
    # No host has room for the last.
    for name, cores, disk in [("small", 1, 10), ("medium", 2, 20), ("large", 64, 20), ("impossible", 1, 10**7)]:
        admin.compute.create_flavor(name=name, vcpus=cores, ram=1024 * cores, disk=disk)
    member = admin.identity.find_project("member")
    admin.network.update_quota(member.id, security_groups=30, security_group_rules=300)
    admin.compute.update_quota_set(member.id, instances=120, cores=120, ram=-1)
    list(admin.load_balancer.load_balancers())
    while not list(admin.compute.hypervisors()):
        time.sleep(0.2)


def connect() -> openstack.connection.Connection:
    own = {"auth": settings.login("admin"), "region_name": "RegionOne"}
    return openstack.connect(load_yaml_config=False, load_envvars=False, **own)


def main() -> None:
    # Collecting garbage is much of the time that these programs take to load.
    gc.set_threshold(200_000)
    directory = Path(sys.argv[1]).resolve()
    os.chdir(directory)
    sys.path.append(str(directory))
    os.environ.update(settings.environment(directory))
    settings.write(directory)
    start("mysql", run_mysql)
    for library in SHARED_LIBRARIES:
        importlib.import_module(library)
    wait_for_port(MYSQL_PORT)

    for name in APIS:
        start(name, lambda name=name: processes.run_service(name))
    wait_for_port(urlsplit(KEYSTONE).port)
    add_catalog(connect())
    processes.HAS_CATALOG.set()
    for api in APIS.values():
        wait_for_port(urlsplit(api.url).port)
    add_offerings(connect())
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    try:
        main()
    finally:
        for process in running.values():
            process.kill()
