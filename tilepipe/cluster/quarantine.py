"""The devices that a cluster must not use. Its scheduler remembers them for as long as it runs."""

from distributed import Client, Worker

from tilepipe.devices.faults import Fault

_TOPIC = "tilepipe-quarantine"


def quarantined_faults(client: Client) -> list[Fault]:
    return [Fault(*fields) for fields in client.get_metadata([_TOPIC], {}).values()]


def record_fault(client: Client, fault: Fault) -> None:
    client.set_metadata([_TOPIC, fault.device_id.key], list(fault))


async def record_fault_from_worker(worker: Worker, fault: Fault) -> None:
    """For a worker that will not live to tell a client."""
    await worker.scheduler.set_metadata(keys=[_TOPIC, fault.device_id.key], value=list(fault))
