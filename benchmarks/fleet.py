"""A job on separate "machines", over TLS and against MinIO, as one worker dies and another joins.

    python -m benchmarks.fleet [--minio PATH]

Each worker gets a network namespace, a host name and a scratch folder of its own. They meet the
scheduler, MinIO and the client on a bridge, inside an outer namespace that has no way out.
Linux only: it needs `unshare` and `ip`, and user namespaces.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

import psutil

from tests.support.jobs import TILEPIPE, command, job, write_config
from tests.support.rasters import assert_same_bits, read_tiff
from tests.support.servers import Bucket, running, wait_until
from tilepipe.cli.demo import write_demo

HUB = "10.87.0.1"
TARGET = {"resolution": 30, "resampling": "lanczos"}


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def start_worker(stack, number, flags):
    """It waits for a line on its input, by when its cable is plugged in."""
    boot = f"""
        hostname worker-{number}
        echo; read _
        ip address add 10.87.0.{10 + number}/24 dev eth0
        ip link set eth0 up; ip link set lo up
        mount -t tmpfs scratch "$TMPDIR"
        exec "$@"
    """
    apart = "unshare", "--net", "--uts", "--mount", "sh", "-ec", boot, "worker"
    words = *TILEPIPE, "worker", f"tls://{HUB}:8786", "--device", "cpu", "--nthreads", 1, *flags
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    worker = stack.enter_context(running(*apart, *words, **pipes))
    worker.stdout.readline()
    shell(f"""
        ip link add cable{number} type veth peer name eth0 netns {worker.pid}
        ip link set cable{number} master hub up
    """)
    worker.stdin.write(b"\n")
    return worker


def ask(path):
    return json.load(urlopen(f"http://127.0.0.1:8787/{path}"))


def chunks_by_machine():
    jobs = ask("tilepipe/jobs")["jobs"]
    return {device["machine"]: device["chunks"] for each in jobs for device in each["devices"]}


def prove(folder, minio, stack):
    shell(f"""
        ip link set lo up
        # Or it would borrow the address of a cable, and change it as cables come and go.
        ip link add hub address 02:00:00:00:00:01 type bridge
        ip address add {HUB}/24 dev hub; ip link set hub up
    """)
    (folder / "tmp").mkdir()
    password = secrets.token_hex(12)
    os.environ.update(
        MINIO_ROOT_USER="fleet",
        MINIO_ROOT_PASSWORD=password,
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
        AWS_ACCESS_KEY_ID="fleet",
        AWS_SECRET_ACCESS_KEY=password,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL=f"http://{HUB}:9000",
        AWS_EC2_METADATA_DISABLED="true",
        CPL_AWS_EC2_API_ROOT_URL="http://127.0.0.1:9",
        PROJ_NETWORK="OFF",
        TMPDIR=str(folder / "tmp"),
    )
    stack.enter_context(running(minio, "server", folder / "objects", port=9000))
    bucket = Bucket(os.environ["AWS_ENDPOINT_URL"], "fleet")
    write_demo(folder)
    for download in folder.glob("downloads/*.zip"):
        bucket.put(download.name, download)
    alone = command("run", write_config(folder, job("downloads/*.zip", "alone.tif", **TARGET)))
    assert alone.returncode == 0, alone.stderr

    command("certificates", folder, check=True)
    cert, key = folder / "cert.pem", folder / "key.pem"
    flags = "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key
    stack.enter_context(running(*TILEPIPE, "scheduler", "--host", HUB, *flags, port=8787))
    victim, _ = (start_worker(stack, number, flags) for number in (1, 2))

    def config(**tls):
        run = {"scheduler": f"tls://{HUB}:8786", "chunk_size": 512} | tls
        return write_config(folder, job("s3://fleet/*.zip", "s3://fleet/dem.tif", run, **TARGET))

    command("certificates", other := folder / "other", check=True)
    stranger = config(tls_ca_file=cert, tls_cert=other / "cert.pem", tls_key=other / "key.pem")
    refused = command("run", stranger)
    assert refused.returncode == 2, refused.stderr
    print(f"Without the certificate: {refused.stderr}", flush=True)

    words = "run", config(tls_ca_file=cert, tls_cert=cert, tls_key=key), "--report", folder / "r"
    with running(*TILEPIPE, *words, stdout=None, stderr=None) as client:
        wait_until(lambda: chunks_by_machine().get("worker-1", 0) >= 3, 240)
        for process in [victim, *psutil.Process(victim.pid).children()]:
            process.kill()
        (held := psutil.Process(client.pid)).suspend()  # or the job might end before it is up
        wait_until(lambda: ask("json/counts.json")["workers"] == 1)
        start_worker(stack, 3, flags)
        wait_until(lambda: ask("json/counts.json")["workers"] == 2, 240)
        held.resume()
        assert client.wait(600) == 0

    report = (folder / "r").read_text()
    shares = {use["machine"]: use["chunks"] for use in json.loads(report)["device_use"]}
    assert len(shares) == 3, shares
    assert password not in report
    assert_same_bits(
        read_tiff(bucket.download(folder) / "dem.tif"), read_tiff(folder / "alone.tif")
    )
    print(f"Chunks by machine: {shares}. The pixels are those of one machine, bit for bit.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minio", default="minio", help="conda-forge has it, as minio-server")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        again = sys.executable, "-m", __spec__.name, "--minio", options.minio, "--inside"
        os.execlp("unshare", "unshare", "--map-root-user", "--net", *again)
    assert not psutil.net_if_stats()["lo"].isup, "this is not a fresh namespace"
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        prove(Path(folder), options.minio, stack)


if __name__ == "__main__":
    main()
