"""Start a scheduler, for workers to join and jobs to run on."""

from argparse import ArgumentParser, Namespace

from tilepipe.cluster import network


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default=network.LOOPBACK, help="default: %(default)s")
    parser.add_argument("--port", type=network.port, default=8786, help="default: %(default)s")
    parser.add_argument(
        "--dashboard-address",
        metavar="HOST:PORT",
        type=network.dashboard_address,
        default=f"{network.LOOPBACK}:8787",
        help="it asks for no password; default: %(default)s",
    )
    network.add_security_arguments(parser)


def main(options: Namespace) -> None:
    tls = network.safe_tls(options, options.host)
    from tilepipe.cluster.services import serve_scheduler

    serve_scheduler(options.host, options.port, options.dashboard_address, tls)
