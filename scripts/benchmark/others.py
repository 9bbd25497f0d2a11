"""The other parties of `paths`: an API, and a service that writes a topic."""

import http.server
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import confluent_kafka
import confluent_kafka.admin

from .process import HOST
from .services import PARTITIONS
from .wire import Broker


@contextmanager
def api(lines: Sequence[str], page_size: int = 5000) -> Iterator[str]:
    """Serve JSON rows in pages that link to each other, and yield the URL."""
    pages = [f'{{"data":[{",".join(lines[at : at + page_size])}]}}'.encode() for at in range(0, len(lines), page_size)]

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            page = int(self.path.lstrip("/"))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(pages[page])))
            if page + 1 < len(pages):
                self.send_header("Link", f'</{page + 1}>; rel="next"')
            self.end_headers()
            self.wfile.write(pages[page])

        def log_message(self, format: str, *args: object) -> None:
            pass

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def produce(broker: Broker, topic: str, lines: Sequence[str], envelope: str) -> None:
    """Write JSON rows, whose ids count from 1, each in place of the envelope's ROW."""
    settings = {"bootstrap.servers": broker.address, "log_level": 0}
    admin = confluent_kafka.admin.AdminClient(settings)
    admin.create_topics([confluent_kafka.admin.NewTopic(topic, PARTITIONS, 1)])[topic].result()
    producer = confluent_kafka.Producer(settings | {"compression.type": "lz4", "queue.buffering.max.messages": 0})
    for number, line in enumerate(lines, 1):
        producer.produce(topic, envelope.replace("ROW", line), json.dumps({"id": number}))
        if number % 100_000 == 0:
            producer.flush()
    producer.flush()
