"""Runs a JupyterLab of a test's own, on the loopback address."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time

import psutil

PATIENCE = 300  # seconds


@contextlib.contextmanager
def serving(home, program=("-m", "jupyterlab")):
    """Start it in `home`, which also gets its settings. Gives an address, with {} for the path."""
    folders = "JUPYTER_RUNTIME_DIR JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR IPYTHONDIR"
    environment = {name: str(home / name) for name in folders.split()}
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    token = secrets.token_hex(16)
    flags = f"""
        --no-browser --allow-root --ip=127.0.0.1 --port=0 --IdentityProvider.token={token}
        --LabApp.expose_app_in_browser=True --LabApp.news_url=None
        --LabApp.extension_manager=readonly
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate
    """
    command = [sys.executable, *program, *flags.split()]
    with subprocess.Popen(command, cwd=home, env=os.environ | environment) as process:
        server = psutil.Process(process.pid)
        try:
            details = _details(process, home / "JUPYTER_RUNTIME_DIR")
            server = psutil.Process(details["pid"])  # under `lab.py`, it is a child of the process
            yield f"http://127.0.0.1:{details['port']}/{{}}?token={token}"
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                server.terminate()


def _details(process, runtime):
    """Wait for the file in which the server says where it is."""
    for _ in range(PATIENCE * 10):
        assert process.poll() is None, "JupyterLab has stopped"
        for path in runtime.glob("jpserver-*.json"):
            if (text := path.read_text()).endswith("}"):
                return json.loads(text)
        time.sleep(0.1)
    raise AssertionError("JupyterLab did not start")
