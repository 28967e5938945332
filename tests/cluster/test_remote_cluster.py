"""Clusters that outlive a job: their commands, and workers that come, go and fall short."""

import argparse
import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from distributed import Client, Scheduler, Security, Worker

from tests.support import bad_driver
from tests.support.jobs import TILEPIPE, job, plan, run, scripted, warp, write_config
from tests.support.kills import stuck_after_a_chunk
from tests.support.rasters import assert_same_bits, hills, read_tiff, write_raster, write_zip
from tests.support.servers import free_port, running, wait_until
from tests.support.web import site
from tilepipe.cli import network_options
from tilepipe.cli.commands import certificates
from tilepipe.cluster import network, roster, services
from tilepipe.cluster.device_plugin import DeviceLockPlugin
from tilepipe.cluster.quarantine import quarantined_faults
from tilepipe.cluster.tasks import TaskWrapper, check_paths, sample_sources
from tilepipe.cluster.workers.settings import start_worker
from tilepipe.config import parse_config
from tilepipe.devices.backend_pool import BackendPool
from tilepipe.errors import Refused, TilepipeError
from tilepipe.execution.progress import Progress
from tilepipe.runner import run_job

QUIET = ["--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """A scheduler behind TLS, and workers that each have a temp folder of their own."""

    def __init__(self, folder, stack):
        self.folder, self.stack, port = folder, stack, free_port()
        certificates.main(argparse.Namespace(folder=folder))
        cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
        self.flags = ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key, *QUIET]
        self.address = f"tls://127.0.0.1:{port}"
        self.run = {"scheduler": self.address, "chunk_size": 512}
        self.run |= {"tls_ca_file": cert, "tls_cert": cert, "tls_key": key}
        stack.enter_context(running(*TILEPIPE, "scheduler", "--port", port, *self.flags, port=port))
        security = network.Tls(cert, cert, key).security("client")
        self.client = stack.enter_context(
            Client(self.address, security=security, set_as_default=False)
        )

    @contextmanager
    def worker(self, folder, *flags, program=TILEPIPE, **environment):
        folder.mkdir(exist_ok=True)
        words = [*program, "worker", self.address, "--nthreads", 1, *flags, *self.flags]
        with running(*words, env=os.environ | {"TMPDIR": str(folder)} | environment) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.wait(60)

    def wait_for(self, workers):
        wait_until(lambda: len(self.client.nthreads()) == workers)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("tls"), stack)


@pytest.fixture
def source(tmp_path):
    """Six chunks, from an archive."""
    tiff = write_raster(tmp_path / "hills.tif", hills(960, 900))
    return write_zip(tmp_path / "hills.zip", {"hills.tif": tiff})


@pytest.mark.slow
def test_workers_join_late_die_and_retire(tmp_path, source, cluster, monkeypatch):
    monkeypatch.setattr(roster, "_WARN_AFTER_SECONDS", 0)
    cluster.wait_for(0)
    with ExitStack() as stack:
        workers = []

        def join(*_):
            workers.append(stack.enter_context(cluster.worker(tmp_path / f"{len(workers)}")))

        def disturb(done):
            if done == 1:
                [child] = psutil.Process(workers[0].pid).children()
                child.kill()  # its supervisor starts another
            if done == 4:
                join()
                workers[0].terminate()
                assert workers[0].wait(60) == 0

        config = job(source, run=cluster.run)
        report = scripted(tmp_path, config, warned=lambda _: workers or join(), advanced=disturb)
    waiting, death = report["warnings"]  # the worker that retired is not among them
    assert waiting == "The cluster has no workers. Waiting for one."
    assert "was lost" in death
    assert report["chunks"]["computed"] == 6
    assert_same_bits(read_tiff(tmp_path / "out.tif"), warp(job(source))[0])


@pytest.mark.slow
def test_a_worker_and_a_scheduler_say_that_they_stop():
    port, piped = free_port(), {"stdout": subprocess.PIPE, "text": True}
    address = f"tcp://127.0.0.1:{port}"
    with (
        running(*TILEPIPE, "scheduler", "--port", port, *QUIET, port=port, **piped) as scheduler,
        running(*TILEPIPE, "worker", address, "--nworkers", 2, *QUIET, **piped) as worker,
    ):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, 60)
        for process in worker, scheduler:
            process.terminate()
            assert process.communicate(timeout=60)[0].endswith("Stopping.\n")
            assert process.returncode == 0


def test_tasks_that_run_twice_change_nothing(tmp_path, source, monkeypatch):
    run(tmp_path, job(source, "once.tif", {"chunk_size": 512}))
    perform = TaskWrapper.__call__

    def twice(*arguments):
        first = perform(*arguments)
        perform(*arguments)
        return first

    monkeypatch.setattr(TaskWrapper, "__call__", twice)
    run(tmp_path, job(source, "twice.tif", {"chunk_size": 512}), on_dask=True)
    assert (tmp_path / "twice.tif").read_bytes() == (tmp_path / "once.tif").read_bytes()


@pytest.mark.slow
def test_a_killed_client_leaves_no_scratch_and_any_client_can_resume(tmp_path, source, cluster):
    def scratch():
        return list((tmp_path / "worker").glob("tilepipe-scratch-*/*/"))

    config = job(source, run=cluster.run)
    with cluster.worker(tmp_path / "worker"):
        with stuck_after_a_chunk("run", write_config(tmp_path, config), log=tmp_path / "log"):
            wait_until(lambda: any(it.stat().st_size for it in tmp_path.glob(".*/journal/*")))
            assert scratch()
        wait_until(lambda: not scratch())

        config = parse_config(job(source, run={"chunk_size": 512}), tmp_path)
        report = run_job(config, overwrite=False, progress=Progress(), client=cluster.client)
        assert report["chunks"]["resumed"] > 0
        assert cluster.client.status == "running"


@pytest.mark.slow
def test_a_worker_that_falls_short_is_named(tmp_path, source, cluster, bucket):
    bucket.put("hills.zip", source)
    cluster.wait_for(0)
    with cluster.worker(tmp_path / "worker", "--memory-limit", "1GB"):
        cluster.wait_for(1)
        [address] = cluster.client.nthreads()

        def refusal(config):
            with pytest.raises(Refused) as refused:
                run(tmp_path, config)
            assert str(refused.value).startswith(f"The worker {address}: ")
            return str(refused.value)

        # The same path, and another folder in each process.
        own = f"/proc/self/cwd/{tmp_path.name}"
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path.parent)
            assert "source is not there" in refusal(job(f"{own}/hills.zip", run=cluster.run))
            unshared = job(bucket.entry("hills.zip"), f"{own}/out.tif", cluster.run)
            assert "folder is not there" in refusal(unshared)
        assert "1000 MB" in refusal(job(source, run=cluster.run | {"chunk_size": 8192}))
        cluster.client.run(exec, "import tilepipe.core.arithmetic as a; a.VERSIONS['min'] += 1", {})
        assert "kernels are of another version" in refusal(job(source, run=cluster.run))
        cluster.client.run(exec, "import tilepipe; tilepipe.__version__ = '0.0.1'", {})
        assert "it has tilepipe 0.0.1" in refusal(job(source, run=cluster.run))


@pytest.mark.slow
def test_the_scheduler_remembers_a_device_that_hung_a_plain_dask_worker(
    tmp_path, source, cluster, opencl
):
    driver = bad_driver.for_workers(tmp_path, ("one_device",), ("stops_in", "finish", "hang"))
    settings = cluster.run | {"device": "opencl", "device_timeout": 2}
    plain = {"program": [sys.executable, "-m", "dask"], "PYTHONPATH": driver}
    flags = "--no-nanny", "--host", "127.0.0.1", "--no-dashboard"
    try:
        with ThreadPoolExecutor(1) as pool:
            report = pool.submit(run, tmp_path, job(source, run=settings))
            with cluster.worker(tmp_path / "first", *flags, **plain) as first:
                assert first.wait(120) == 1
            with cluster.worker(tmp_path / "second", *flags, **plain):
                assert [each["kind"] for each in report.result()["devices"]] == ["cpu"]
        [fault] = quarantined_faults(cluster.client)
        assert "no answer in 2 s" in fault.reason
    finally:
        cluster.client.set_metadata(["tilepipe-quarantine"], {})


@pytest.mark.slow
def test_each_device_gets_a_worker_and_a_cpu_worker_shares_the_job(
    tmp_path, source, cluster, backend_pool, opencl
):
    devices = len(backend_pool.devices("opencl"))
    blind = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    gpus = bad_driver.for_workers(tmp_path, ("passes_for_a_gpu",))
    cluster.wait_for(0)
    with (
        cluster.worker(tmp_path / "a", PYTHONPATH=gpus, OCL_ICD_FILENAMES=""),
        cluster.worker(tmp_path / "b", **blind),
    ):
        cluster.wait_for(devices + 1)
        config = job(source, "out.zarr", cluster.run | {"device": "auto"}, resolution=40)

        def patience(done):
            """Or the first worker to be ready could have the job to itself."""
            wait_until(lambda: done > 2 or not any(cluster.client.processing().values()))

        report = scripted(tmp_path, config, advanced=patience)
    assert {each["kind"] for each in report["devices"]} == {"opencl", "cpu"}
    assert len(report["device_use"]) == devices + 1


def test_a_client_without_the_certificate_is_refused(tmp_path, source, cluster, monkeypatch):
    monkeypatch.setattr("tilepipe.cluster.connect._CONNECT_SECONDS", 1)
    certificates.main(argparse.Namespace(folder=tmp_path))
    assert (tmp_path / "key.pem").stat().st_mode & 0o077 == 0
    others = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    for settings in (
        {"scheduler": cluster.address},
        {"scheduler": cluster.address.replace("tls", "tcp")},
        cluster.run | others,
    ):
        with pytest.raises(Refused, match="cannot reach"):
            run(tmp_path, job(source, run=settings))


def test_a_worker_without_the_certificate_is_told_so(tmp_path, cluster, monkeypatch):
    certificates.main(argparse.Namespace(folder=tmp_path))
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    for address, security in (
        (cluster.address, network.Tls(cert, cert, key).security("worker")),
        (cluster.address.replace("tls", "tcp"), Security()),
    ):
        with pytest.raises(Refused, match="rejected this worker"):
            asyncio.run(services._probe_scheduler(address, security))
    monkeypatch.setattr(services, "_PROBE_SECONDS", 0.1)
    asyncio.run(
        services._probe_scheduler(f"tcp://127.0.0.1:{free_port()}", Security())
    )  # it may be late


def test_a_worker_looks_for_a_web_source_with_its_signature(tmp_path, source):
    with site(tmp_path, signature="sig=hush") as server:
        files = sample_sources(plan(job(f"{server.url}/hills.zip?sig=hush")).chunks)
        os.utime(source, (1e9, 1e9))  # a read will tell of that; this worker is as good as any
        check_paths(files, [])
        source.unlink()
        with pytest.raises(TilepipeError, match="404") as refused:
            check_paths(files, [])
    assert "hush" not in f"{refused.value} {files}"


def test_a_worker_with_its_own_copy_of_a_source_is_found_out_before_it_reads(source):
    files = sample_sources(plan(job(source)).chunks)
    check_paths(files, [])
    os.utime(source, (0, 0))
    with pytest.raises(TilepipeError, match="a copy of the client's"):
        check_paths(files, [])


def test_a_worker_keeps_its_own_plugin_and_listens_only_towards_its_scheduler():
    def ask_for_plugin():
        DeviceLockPlugin.here()

    async def check():
        here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with (
            Scheduler(dashboard=False, **here) as scheduler,
            Client(scheduler.address, asynchronous=True, set_as_default=False) as client,
        ):
            settings = {"scheduler": scheduler.address, "threads": 1, "memory": 0, "host": None}
            pool = BackendPool()
            async with (
                await start_worker(settings, pool) as ours,
                Worker(scheduler.address, **here) as plain,
            ):
                for address in (ours.address, plain.address):
                    await client.submit(ask_for_plugin, key=address, workers=[address])
                assert ours.plugins["tilepipe"].resources.backends is pool
                assert plain.periodic_callbacks["tilepipe"].is_running()  # its watchdog
                assert ours.listener.get_host_port()[0] == "127.0.0.1"
                assert "tilepipe" not in " ".join(scheduler.worker_plugins)

    asyncio.run(check())


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "example.invalid", "", None])
def test_listening_beyond_loopback_must_be_asked_for(host):
    """Of the rule alone: nothing listens."""
    parser = argparse.ArgumentParser()
    network_options.add_security_arguments(parser)
    with pytest.raises(Refused, match="--insecure"):
        network_options.safe_tls(parser.parse_args([]), host)
    assert network_options.safe_tls(parser.parse_args(["--insecure"]), host).protocol == "tcp"
    assert network_options.safe_tls(parser.parse_args(["--tls-cert", "c"]), host).protocol == "tls"
    assert network_options.dashboard_address(":8787") == "127.0.0.1:8787"


def test_threads_that_memory_cannot_hold_are_not_dropped_in_silence(tmp_path, source):
    report = run(tmp_path, job(source, run={"threads": 8, "memory_limit": "1GB"}))
    assert any("is enough for 2 of its 8 threads" in text for text in report["warnings"])
