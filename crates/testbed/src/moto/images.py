"""Gives moto the images of the systems that keelyard knows, named as their makers name them."""

from datetime import datetime
from itertools import count
from typing import Any

from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami, AmiBackend
from moto.ec2.utils import random_ami_id
from moto.moto_server.werkzeug_app import DomainDispatcherApplication

# The owner, the name, the description and the boot device. The last two are decoys.
IMAGES = [
    ("136693071363", "debian-13-{arch}-2026{release}", "Debian 13", "/dev/xvda"),
    ("099720109477", "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{arch}-server-{release}", "Ubuntu", "/dev/sda1"),
    ("075585003325", "Flatcar-stable-{release}-{arch}", "Flatcar", "/dev/xvda"),
    ("125523088429", "fedora-coreos-{release}-{arch}", "Fedora CoreOS stable {release}", "/dev/xvda"),
    ("136693071363", "debian-13-backports-{arch}-2026{release}", "Debian 13", "/dev/xvda"),
    ("111111111111", "Flatcar-stable-9{release}-{arch}", "Fedora CoreOS stable 9", "/dev/xvda"),
]
RELEASES = count(1)


def publish(ec2: Any) -> None:
    release = next(RELEASES)
    for place, (owner, name, description, device) in enumerate(IMAGES):
        for arch, architecture in [("amd64", "x86_64"), ("arm64", "arm64")]:
            image = Ami(
                ec2,
                random_ami_id(),
                name=name.format(arch=arch, release=release),
                description=description.format(release=release),
                owner_id=owner,
                public=True,
                architecture=architecture,
                virtualization_type="hvm",
                creation_date=datetime(2026, 1, release, place),
                root_device_type="ebs",
                root_device_name=device,
            )
            ec2.amis[image.id] = image


def serve_images() -> None:
    original, filter_value = DomainDispatcherApplication.__call__, Ami.get_filter_value

    def call(application: Any, environ: dict[str, Any], start_response: Any) -> Any:
        if environ["PATH_INFO"] != "/publish-images":
            return original(application, environ, start_response)
        publish(ec2_backends["123456789012"]["us-east-1"])
        start_response("200 OK", [])
        return []

    def load(ec2: Any) -> None:
        publish(ec2)
        publish(ec2)

    AmiBackend._load_amis = load
    Ami.get_filter_value = lambda image, name: image.description if name == "description" else filter_value(image, name)
    DomainDispatcherApplication.__call__ = call


serve_images()
