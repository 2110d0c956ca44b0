"""Fakes of the hardware behind Neutron and Octavia. Nova has its own."""

from typing import Any

import sqlalchemy
from neutron_lib.plugins.ml2.api import MechanismDriver


class Switch(MechanismDriver):
    """Takes any port on any host."""

    def initialize(self) -> None:
        pass

    def bind_port(self, context: Any) -> None:
        segment = context.segments_to_bind[0]["id"]
        context.set_binding(segment, "other", {"port_filter": True}, status="ACTIVE")


def own_engine(_url: str, **options: Any) -> sqlalchemy.Engine:
    """Octavia's no-op drivers would share one file with every other cloud on the machine."""
    return sqlalchemy.create_engine("sqlite:///amphorae.db", **options)


def amphora_compute() -> Any:
    from octavia.compute.drivers.noop_driver import driver

    driver.create_engine = own_engine
    return driver.NoopComputeDriver()


def amphora_network() -> Any:
    """The no-op driver, but for the load balancer's own port, which a floating IP needs to find in Neutron."""
    from octavia.network.drivers.neutron.allowed_address_pairs import AllowedAddressPairsDriver
    from octavia.network.drivers.noop_driver import driver

    driver.create_engine = own_engine
    mixed, neutron = driver.NoopNetworkDriver(), AllowedAddressPairsDriver()
    mixed.get_network, mixed.get_subnet = neutron.get_network, neutron.get_subnet
    mixed.get_network_ip_availability = neutron.get_network_ip_availability
    mixed.allocate_vip = neutron.allocate_vip
    mixed.deallocate_vip = lambda vip: vip.port_id and neutron.delete_port(vip.port_id)
    return mixed
