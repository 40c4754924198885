"""A loopback proxy that puts a local PostgreSQL as far away as one across a network."""

import asyncio
import socket
from contextlib import contextmanager
from multiprocessing import get_context


@contextmanager
def far_away(cluster, round_trip):
    """Gives a function that turns the URL of one of the cluster's databases into one through the proxy."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        path = str(cluster.directory / ".s.PGSQL.5432")
        proxy = get_context("spawn").Process(target=serve, args=(listener, path, round_trip / 2), daemon=True)
        proxy.start()
    try:
        yield lambda url: url.partition("?")[0].replace("@/", f"@127.0.0.1:{port}/")
    finally:
        proxy.kill()
        proxy.join()


def serve(listener, path, delay):
    async def connected(client_reader, client_writer):
        client_writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        server_reader, server_writer = await asyncio.open_unix_connection(path)
        both_ways = pass_on(client_reader, server_writer, delay), pass_on(server_reader, client_writer, delay)
        await asyncio.gather(*both_ways, return_exceptions=True)

    async def main():
        server = await asyncio.start_server(connected, sock=listener)
        await server.serve_forever()

    asyncio.run(main())


async def pass_on(reader, writer, delay):
    """Delay each chunk by itself, so that statements which are sent together arrive together."""
    loop = asyncio.get_running_loop()
    try:
        while data := await reader.read(1 << 18):
            loop.call_later(delay, write, writer, data)
    finally:
        loop.call_later(delay, writer.close)


def write(writer, data):
    if not writer.is_closing():
        writer.write(data)
