"""Each service as one process: its API, with its workers as threads. So they need no message broker."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import settings
from gunicorn.app.base import BaseApplication
from settings import APIS, KEYSTONE, PASSWORD

FORKING = multiprocessing.get_context("fork")
HAS_CATALOG = FORKING.Event()
Process = multiprocessing.process.BaseProcess

BOOTSTRAP = f"--bootstrap-password {PASSWORD} --bootstrap-region-id RegionOne --bootstrap-public-url {KEYSTONE}"
# The module of each service's own tool, and the commands that make its database.
MIGRATIONS = {
    "keystone": ("keystone.cmd.manage", ["db_sync", f"bootstrap {BOOTSTRAP} --bootstrap-internal-url {KEYSTONE}"]),
    "placement": ("placement.cmd.manage", ["db sync"]),
    "glance": ("glance.cmd.manage", ["db sync"]),
    "nova": ("nova.cmd.manage", ["api_db sync", "cell_v2 map_cell0", "cell_v2 create_cell", "db sync"]),
    "octavia": ("octavia.db.migration.cli", ["upgrade head"]),
}


def fork(work: Callable[[], object], log: Path | None = None) -> Process:
    def logged() -> None:
        if log:
            with log.open("ab") as file:
                os.dup2(file.fileno(), 1)
                os.dup2(file.fileno(), 2)
        work()

    process = FORKING.Process(target=logged)
    process.start()
    return process


def run_apart(work: Callable[[], object]) -> None:
    """These programs keep their settings in globals, which they can fill only once."""
    process = fork(work)
    process.join()
    if process.exitcode != 0:
        sys.exit(1)


def migrate(name: str) -> None:
    if name == "neutron":
        make_neutron_tables()
        return
    module, commands = MIGRATIONS[name]
    tool, options = importlib.import_module(module), sys.argv[:]
    for command in commands:
        sys.argv = options + command.split()
        run_apart(lambda: sys.exit(tool.main()))


def make_neutron_tables() -> None:
    """From its models, since its migrations replay ten years."""
    import sqlalchemy
    from neutron.db.migration.models import head

    head.get_metadata().create_all(sqlalchemy.create_engine(settings.database_url("neutron")), checkfirst=False)


def start_nova_workers() -> None:
    from nova import context, service
    from nova.compute import rpcapi
    from nova.objects import host_mapping

    HAS_CATALOG.wait()
    topics = {"conductor": {}, "scheduler": {}, "compute": {"topic_alt": rpcapi.RPC_TOPIC_ALT}}
    for name, more in topics.items():
        service.Service.create(binary=f"nova-{name}", periodic_enable=False, **more).start()
    host_mapping.discover_hosts(context.get_admin_context())


def start_octavia_worker() -> None:
    from octavia.controller.queue.v2.consumer import ConsumerService
    from oslo_config import cfg

    ConsumerService(0, cfg.CONF).run()


WORKERS = {"nova": start_nova_workers, "octavia": start_octavia_worker}


class Server(BaseApplication):
    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__()

    def load_config(self) -> None:
        calls = {"accesslog": f"{self.name}.calls", "access_log_format": "%({http_x_project_id}e)s %(m)s %(U)s %(s)s"}
        options = {"bind": urlsplit(APIS[self.name].url).netloc, "threads": 8, "timeout": 0, "keepalive": 600}
        # Apache's limit, for which Nova sizes its requests to Neutron.
        options["limit_request_line"] = 8190
        for option, value in (options | calls).items():
            self.cfg.set(option, value)

    def load(self) -> object:
        application = importlib.import_module(APIS[self.name].module).application
        if self.name in WORKERS:
            WORKERS[self.name]()
        return application


def run_service(name: str) -> None:
    sys.argv = [name, "--config-file", str(settings.config_file(Path.cwd(), name))]
    run_apart(lambda: migrate(name))
    Server(name).run()
