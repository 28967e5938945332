"""Record which devices a cluster must not use.

The list is kept in the scheduler's metadata, so it lasts for as long as the scheduler runs.
"""

from distributed import Client, Worker

from tilepipe.devices.faults import Fault

_TOPIC = "tilepipe-quarantine"


def quarantined_faults(client: Client) -> list[Fault]:
    return [Fault(*fields) for fields in client.get_metadata([_TOPIC], {}).values()]


def record_fault(client: Client, fault: Fault) -> None:
    client.set_metadata([_TOPIC, fault.device_id.key], list(fault))


async def record_fault_from_worker(worker: Worker, fault: Fault) -> None:
    """Record a fault from a worker that is about to exit, and so cannot report it to a client."""
    await worker.scheduler.set_metadata(keys=[_TOPIC, fault.device_id.key], value=list(fault))
