"""The Compose file and the dependencies' licences."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]

PERMISSIVE = re.compile(
    r"\b(MIT|BSD|0BSD|Apache|ISC|PSF|Python Software Foundation|MPL|Mozilla|Unlicense|CC0|Zlib)", re.I
)
# Unchanged and imported as libraries, which the LGPL allows under any licence.
LESSER_GPL = {"psycopg", "psycopg-binary"}


def test_the_compose_file_follows_the_specification():
    checker = Path(sys.executable).with_name("check-jsonschema")
    subprocess.run([checker, "--builtin-schema", "vendor.compose-spec", ROOT / "docker-compose.yml"], check=True)


def collect_dependencies(name, extras, visited):
    for text in metadata.requires(name) or ():
        requirement = Requirement(text)
        if requirement.marker is None or any(requirement.marker.evaluate({"extra": extra}) for extra in {"", *extras}):
            key = requirement.name.lower().replace("_", "-"), frozenset(requirement.extras)
            if key not in visited:
                visited.add(key)
                collect_dependencies(*key, visited)
    return {name for name, _ in visited}


def get_licence(name):
    package = metadata.metadata(name)
    classifiers = [line for line in package.get_all("Classifier", []) if line.startswith("License ::")]
    return package.get("License-Expression") or " ".join(classifiers) or package.get("License", "")[:200]


def test_every_dependency_allows_the_mit_release():
    licences = {name: get_licence(name) for name in collect_dependencies("trajecta", (), set())}
    assert len(licences) > 50
    assert all("LGPL" in licences.pop(name) for name in LESSER_GPL)
    assert {name: text for name, text in licences.items() if "GPL" in text or not PERMISSIVE.search(text)} == {}
