"""Starting an engine's HTTP server on loopback, and stopping it."""

import io
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[2]
VLLM_ON_THE_CPU = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
}
_LONGEST_START = 900  # seconds


def model_folder():
    from huggingface_hub import snapshot_download

    return snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def check_on_loopback():
    assert os.environ.get("VLLM_HOST_IP") == "127.0.0.1", "Run these tests with `make test-engines`."


def get(url):
    with urllib.request.urlopen(url, timeout=120) as response:
        return response.read().decode()


def check_the_manual(heading, url, arguments="", name="smollm2"):
    """Run those examples under a heading of docs/serving.md that show their output, against this server."""
    section = (ROOT / "docs/serving.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    examples, names = re.findall(r"```py\n([^`]*)```\s*```text\n([^`]*)```", section), {}
    assert examples
    for source, shown in examples:
        source = re.sub(r"http://127\.0\.0\.1:\d+", url, source).replace(SMOLLM2, name)
        source = source.replace(".create(", f".create({arguments}")
        with redirect_stdout(io.StringIO()) as printed:
            exec(source, names)
        assert printed.getvalue() == shown


@contextmanager
def serving(arguments, environment, log, ready="/health"):
    """Run `python *arguments` until the block ends, and give its address."""
    check_on_loopback()
    port = free_port()
    command = [sys.executable, *arguments, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + _LONGEST_START
        while not _answers(url + ready):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-8000:]
            time.sleep(1)
        yield url
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            process.terminate()
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its own group, with the workers
        process.wait()


def _answers(url):
    with suppress(OSError):
        get(url)
        return True
    return False
