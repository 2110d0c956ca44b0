"""Runs Keystone, Placement, Glance, Neutron, Nova and Octavia on loopback, with no hardware behind them.

Usage: cloud.py FOLDER CACHE

FOLDER is empty, and gets clouds.yaml and the logs. CACHE keeps the blank databases, which are slow to make. The
program prints `ready`, and ends when its standard input does. Start it as the first process of a PID namespace, so
that the services end with it, and in a network namespace of its own, since their ports are fixed.
"""

import hashlib
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import openstack
import settings
from settings import APIS, KEYSTONE, PASSWORD

HERE = Path(__file__).resolve().parent
FOLDER, CACHE = (Path(argument).resolve() for argument in sys.argv[1:])
PATIENCE_SECONDS = 900
MYSQL_PORT, RABBITMQ_PORT = 3306, 5672
MYSQL = (
    f"mysqld --no-defaults --user=root --datadir={shlex.quote(str(FOLDER))}/mysql --socket=socket --mysqlx=OFF "
    "--bind-address=127.0.0.1 --max-connections=500 --performance-schema=OFF --skip-log-bin "
    "--innodb-file-per-table=OFF --innodb-doublewrite=OFF --innodb-flush-method=nosync "
    "--innodb-flush-log-at-trx-commit=0"
)
ENVIRONMENT = {
    "PATH": f"{sys.prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
    "PYTHONPATH": f"{FOLDER}:{HERE}",
    "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"),
    "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
    "RABBITMQ_NODENAME": "rabbit@localhost",
    "RABBITMQ_LOGS": "-",
    "RABBITMQ_MNESIA_BASE": str(FOLDER / "rabbitmq"),
    "RABBITMQ_ENABLED_PLUGINS_FILE": str(FOLDER / "rabbitmq/plugins"),
    **dict.fromkeys(["HOME", "TMPDIR", *(f"OS_{name.upper()}_CONFIG_DIR" for name in APIS)], str(FOLDER)),
}

running: dict[str, subprocess.Popen[bytes]] = {}


def spawn(log: str, command: str) -> subprocess.Popen[bytes]:
    with (FOLDER / f"{log}.log").open("ab") as file:
        words = shlex.split(command)
        return subprocess.Popen(words, cwd=FOLDER, env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def failed(log: str) -> RuntimeError:
    return RuntimeError(f"{log} failed:\n{(FOLDER / f'{log}.log').read_text(errors='replace')[-4000:]}")


def run(command: str) -> None:
    program = command.split()[0]
    if spawn(program, command).wait() != 0:
        raise failed(program)


def configured(program: str, arguments: str = "") -> str:
    return f"{program} --config-file {shlex.quote(str(settings.config_file(FOLDER, program)))} {arguments}"


def wait_for(what: str, is_there: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_there():
        for name, process in running.items():
            if process.poll() is not None:
                raise failed(name)
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} did not come")
        time.sleep(0.5)


def wait_for_port(port: int | None) -> None:
    def is_open() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(f"port {port}", is_open)


def make_keys() -> None:
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    run(f"{new} -subj /CN=ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem")
    run(
        f"{new} -subj /CN=api -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 "
        "-addext basicConstraints=CA:FALSE -keyout api.key -out api.pem"
    )
    run(configured("keystone-manage", "fernet_setup --keystone-user root --keystone-group root"))


def make_blank_databases(blank: Path) -> None:
    names = [*APIS, "nova_api", "nova_cell0"]
    (FOLDER / "create.sql").write_text("".join(f"CREATE DATABASE {name} CHARSET utf8mb3;\n" for name in names))
    run(f"{MYSQL} --initialize-insecure --init-file={shlex.quote(str(FOLDER))}/create.sql")
    running["mysqld"] = spawn("mysqld", MYSQL)
    wait_for_port(MYSQL_PORT)
    bootstrap = f"--bootstrap-password {PASSWORD} --bootstrap-region-id RegionOne --bootstrap-public-url {KEYSTONE}"
    migrations = {
        "neutron-db-manage": ["upgrade heads"],
        "nova-manage": ["api_db sync", "cell_v2 map_cell0", "cell_v2 create_cell", "db sync"],
        "keystone-manage": ["db_sync", f"bootstrap {bootstrap} --bootstrap-internal-url {KEYSTONE}"],
        "octavia-db-manage": ["upgrade head"],
        "glance-manage": ["db sync"],
        "placement-manage": ["db sync"],
    }

    def migrate(program: str) -> None:
        for step in migrations[program]:
            run(configured(program, step))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, migrations))
    mysql = running.pop("mysqld")
    mysql.terminate()
    mysql.wait()
    unfinished = blank.with_suffix(".new")
    shutil.rmtree(unfinished, ignore_errors=True)
    shutil.move(FOLDER / "mysql", unfinished)
    unfinished.rename(blank)


def serve(*names: str) -> None:
    for name in names:
        url = urlsplit(APIS[name].url)
        tls = "--certfile api.pem --keyfile api.key" if url.scheme == "https" else ""
        options = f"--bind {url.netloc} {tls} --threads 8 --timeout 0 --keep-alive 60 --access-logfile {name}.calls"
        running[name] = spawn(name, f"gunicorn {options} {name}_app:application")


def add_users_and_catalog(admin: openstack.connection.Connection) -> None:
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
    admin.network.create_subnet(network_id=public.id, ip_version=4, cidr="198.51.100.0/24", is_dhcp_enabled=False)
    raw = {"disk_format": "raw", "container_format": "bare", "visibility": "public", "allow_duplicates": True}
    for name in ["debian", "debian-next", "twin", "twin"]:
        admin.image.create_image(name, data=bytes(512), **raw)
    # No host has room for the last.
    for name, cores, disk in [("small", 1, 10), ("medium", 2, 20), ("large", 16, 20), ("impossible", 1, 10**7)]:
        admin.compute.create_flavor(name=name, vcpus=cores, ram=1024 * cores, disk=disk)
    list(admin.load_balancer.load_balancers())

    def has_host() -> object:
        offers = admin.placement.get("/allocation_candidates?resources=VCPU:1", microversion="1.10")
        return offers.json()["allocation_requests"] and list(admin.compute.hypervisors())

    wait_for("a compute host", has_host)


def connect() -> openstack.connection.Connection:
    own = {"auth": settings.login("admin"), "region_name": "RegionOne", "cacert": str(FOLDER / "ca.pem")}
    return openstack.connect(load_yaml_config=False, load_envvars=False, **own)


def main() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    settings.write(FOLDER)
    make_keys()
    blank = CACHE / hashlib.sha256((HERE / "requirements.txt").read_bytes()).hexdigest()[:12]
    if not blank.exists():
        make_blank_databases(blank)
    shutil.copytree(blank, FOLDER / "mysql")

    for name, command in [("mysqld", MYSQL), ("epmd", "epmd"), ("rabbitmq", "rabbitmq-server")]:
        running[name] = spawn(name, command)
    wait_for_port(MYSQL_PORT)
    serve("keystone", "placement", "glance")
    wait_for_port(urlsplit(KEYSTONE).port)
    add_users_and_catalog(connect())

    wait_for_port(RABBITMQ_PORT)
    serve("neutron", "nova", "octavia")
    for name in ["nova-conductor", "nova-scheduler", "nova-compute", "octavia-worker"]:
        running[name] = spawn(name, configured(name))
    for api in APIS.values():
        wait_for_port(urlsplit(api.url).port)
    add_offerings(connect())

    print("ready", flush=True)
    sys.stdin.read()


main()
