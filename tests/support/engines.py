"""A real Podman with a store of its own, and images for it that need no registry.

An image is a tar of links and empty folders. The host's /usr and Python are mounted into it.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.processes import wait_until
from tests.support.systemd import Unavailable

CONTAINERS_CONF = """\
[containers]
default_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "{root}/tmp"
[network]
network_config_dir = "{root}/networks"
"""
STORAGE_CONF = """\
[storage]
driver = "vfs"
graphroot = "{root}/graph"
runroot = "{root}/run"
"""
PYTHON = Path(sys.executable).resolve()
SYSTEM_MOUNTS = [
    f"{p}:{p}:ro" for p in dict.fromkeys(["/usr", "/etc/alternatives", sys.base_prefix])
]


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        name = (
            "manifest.json" if self.path.endswith("/manifests/1") else self.path.partition(":")[2]
        )
        file = self.server.folder / name
        self.send_response(200 if file.is_file() or self.path == "/v2/" else 404)
        self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
        self.end_headers()
        self.wfile.write(file.read_bytes() if file.is_file() else b"")

    def log_message(self, *_):
        pass


class Podman:
    def __init__(self, home):
        if not all(map(shutil.which, ("podman", "runc", "catatonit"))):
            raise Unavailable("podman, runc and catatonit are not all installed")
        if os.geteuid() != 0:
            raise Unavailable("the tests' own Podman store is set up only as root")
        self.home, self.root = home, home.root / "podman"
        for variable, text in ("CONF", CONTAINERS_CONF), ("STORAGE_CONF", STORAGE_CONF):
            path = home.write(self.root / variable, text.format(root=self.root))
            home.env[f"CONTAINERS_{variable}"] = str(path)
        # So that no test reaches a Docker daemon that this machine may have.
        home.env["DOCKER_HOST"] = f"unix://{self.root}/api.sock"

    def __call__(self, *words, input=None):
        done = subprocess.run(
            self._command(*words), env=self.home.environ(), input=input, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    def containers(self):
        return self("ps", "--all", "--format={{.Names}}").split()

    def make_image(self, name, *, files=None, entrypoint=(), path="/opt/env/bin"):
        """`files` gives each file's text, or for a link the `Path` that it leads to."""
        links = {folder: Path("usr", folder) for folder in ("bin", "sbin", "lib", "lib64")}
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as archive:
            for file, text in {"tmp": None, **links, **(files or {})}.items():
                entry, data = tarfile.TarInfo(file), b""
                entry.mode = 0o755
                if text is None:
                    entry.type, entry.mode = tarfile.DIRTYPE, 0o1777
                elif isinstance(text, Path):
                    entry.type, entry.linkname = tarfile.SYMTYPE, str(text)
                else:
                    entry.size = len(data := text.encode())
                archive.addfile(entry, io.BytesIO(data))
        changes = [f"ENV PATH={path}:/usr/bin", f"ENTRYPOINT {json.dumps(entrypoint)}"]
        options = [f"--change={change}" for change in changes]
        return self("import", "--quiet", *options, "-", name, input=content.getvalue())

    @contextmanager
    def serving_docker(self):
        """Answer the Docker client. As with dockerd, containers are then no children of it."""
        if not shutil.which("docker"):
            raise Unavailable("the docker client is not installed")
        command = self._command("system", "service", "--time=0", self.home.env["DOCKER_HOST"])
        # Without the home's XDG_STATE_HOME, by which a home knows what its servers left.
        env = self.home.environ({"XDG_STATE_HOME": None})
        with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as service:
            try:
                wait_until((self.root / "api.sock").exists, what="Podman's socket")
                yield
            finally:
                service.terminate()

    @contextmanager
    def publishing(self, image):
        """Move an image to a registry on loopback, and yield the name under which it is there."""
        self("push", "--quiet", "--format=oci", image, f"dir:{self.root}/registry")
        self("rmi", image)
        with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
            server.folder, place = self.root / "registry", f"127.0.0.1:{server.server_port}"
            text = f'[[registry]]\nlocation = "{place}"\ninsecure = true\n'
            self.home.env["CONTAINERS_REGISTRIES_CONF"] = str(self.home.write("registries", text))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            yield f"{place}/published:1"
            server.shutdown()

    def close(self):
        self("rm", "--all", "--force", "--time=0")

    def _command(self, *words):
        prefix = self.home.systemd.prefix if self.home.systemd else []
        return [*prefix, "podman", *map(str, words)]


def mount_options(*mounts):
    return [word for mount in (*SYSTEM_MOUNTS, *mounts) for word in ("--mount", mount)]


def stand_in_files(script, *, version="0.36.0", package=""):
    """A Python environment at /opt/env, whose `vllm` is this script."""
    packages = "opt/env/lib/python{}.{}/site-packages".format(*sys.version_info)
    return {
        "opt/env/pyvenv.cfg": f"home = {PYTHON.parent}\n",
        "opt/env/bin/python3": PYTHON,
        "opt/env/bin/vllm": f"#!/opt/env/bin/python3\n{script}",
        f"{packages}/vllm/__init__.py": package,
        f"{packages}/vllm-{version}.dist-info/METADATA": f"Name: vllm\nVersion: {version}\n",
    }
