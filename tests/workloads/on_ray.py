"""Runs its arguments beside a Ray of two workers that cannot see this folder, and kills one of them.

It must start in a network namespace of its own: Ray looks for cloud metadata.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=home, RAY_TMPDIR=home, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"
    )
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()  # For this cluster alone.
    ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--num-cpus=2", "--num-gpus=0"]
    ray += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--object-store-memory=100000000"]
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', str(Path.cwd())]
    subprocess.run([*hidden, *ray], cwd=home, stdout=sys.stderr, check=True)
    run = subprocess.Popen(sys.argv[1:])
    while run.poll() is None and not any(Path().glob("runs/kernel_opt/*/*/attempts/0002.patch")):
        time.sleep(0.01)
    for log in Path().glob("runs/kernel_opt/*/logs/ray-workers.log"):
        os.kill(int(log.read_text().split()[0].rpartition(":")[2]), signal.SIGKILL)
    sys.exit(run.wait())
