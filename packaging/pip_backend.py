"""Lets pip install a checkout: it has ci/install stage the build, and packs that as a wheel."""

from __future__ import annotations

import base64
import hashlib
import os
import platform
import re
import subprocess
import tempfile
import zipfile
from pathlib import Path


def manifest_field(name: str) -> str:
    values = re.findall(f'^{name} = "(.*)"', Path("Cargo.toml").read_text(), re.MULTILINE)
    return str(values[0])


def stage(folder: Path) -> Path:
    """Installs under that folder, and returns the prefix."""
    places = {"DESTDIR": str(folder), "PREFIX": "/usr", "COMPONENTDIR": "/usr/lib/pmix"}
    for command in (["ci/build"], ["ci/install", "install"]):
        subprocess.run(["bash", *command], env={**os.environ, **places}, check=True)
    prefix = folder / "usr"
    # A wheel has no links. It gets the library itself, and `nearnic-setup pmix` links that where a PMIx looks.
    (prefix / "lib/pmix/pmix_mca_pnet_nearnic.so").replace(prefix / "lib/nearnic/libnearnic.so")
    (prefix / "share/nearnic/folders").unlink()
    return prefix


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    version, summary = manifest_field("version"), manifest_field("description")
    package, tag = f"nearnic-{version}", f"py3-none-linux_{platform.machine()}"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: nearnic\nVersion: {version}\nSummary: {summary}\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: nearnic\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    wheel_name, record = f"{package}-{tag}.whl", ""
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(Path(wheel_directory, wheel_name), "w") as wheel:
        prefix = stage(Path(scratch))
        for file in sorted(prefix.rglob("*")):
            if file.is_symlink() or file.is_dir():
                continue
            place = f"scripts/{file.name}" if file.parent.name == "bin" else f"data/{file.relative_to(prefix)}"
            wheel.write(file, f"{package}.data/{place}")
            record += record_line(f"{package}.data/{place}", file.read_bytes())
        for name, text in texts.items():
            wheel.writestr(f"{package}.dist-info/{name}", text)
            record += record_line(f"{package}.dist-info/{name}", text.encode())
        wheel.writestr(f"{package}.dist-info/RECORD", f"{record}{package}.dist-info/RECORD,,\n")
    return wheel_name
