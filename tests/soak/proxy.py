"""A loopback proxy in front of the soak's database, which can go silent as a broken network does."""

import socket
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Event, Thread


class Proxy(ThreadingTCPServer):
    """It passes connections on to a Unix socket."""

    daemon_threads = True

    def __init__(self, path):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.path, self.port = path, self.server_address[1]
        self.silence = Event()

    def __enter__(self):
        Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def go_silent(self):
        """The connections that are open stay so, and never pass another byte. New ones work."""
        silence, self.silence = self.silence, Event()
        silence.set()


class _Connection(BaseRequestHandler):
    def handle(self):
        silence = self.server.silence

        def pump(source, sink):
            with suppress(OSError):
                while data := source.recv(65536):
                    if not silence.is_set():
                        sink.sendall(data)
            with suppress(OSError):
                if not silence.is_set():
                    sink.shutdown(socket.SHUT_RDWR)

        with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            server.connect(str(self.server.path))
            answers = Thread(target=pump, args=(server, self.request), daemon=True)
            answers.start()
            pump(self.request, server)
            answers.join()
