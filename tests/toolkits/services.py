"""A loopback stand-in for the world toolkit's services, shaped as their docs describe."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rienda.toolkits.web import SERVICES

REPLIES = {
    "/v1/forecast": {
        "latitude": 40.4375,
        "longitude": -3.6875,
        "current_units": {"time": "iso8601", "temperature_2m": "°C", "wind_speed_10m": "km/h"},
        "current": {
            "time": "2027-01-02T12:15",
            "interval": 900,
            "temperature_2m": 9.4,
            "relative_humidity_2m": 61,
            "wind_speed_10m": 5.2,
            "weather_code": 2,
        },
    },
    "/v6/latest/GBP": {
        "result": "success",
        "time_last_update_unix": 1798848151,
        "base_code": "GBP",
        "rates": {"GBP": 1, "EUR": 1.15, "JPY": 198.765, "KWD": 0.40125},
    },
    "/v6/latest/ZZZ": {"result": "error", "error-type": "unsupported-code"},
    "/json/8.8.8.8": {
        "status": "success",
        "country": "United States",
        "region": "VA",
        "regionName": "Virginia",
        "city": "Ashburn",
        "lat": 39.03,
        "lon": -77.5,
        "timezone": "America/New_York",
        "query": "8.8.8.8",
    },
    "/fact": {"fact": "Cats sleep a lot.", "length": 17},
    "/jokes/random": {"id": 1, "type": "general", "setup": "Why?", "punchline": "Because."},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        status, body = self.server.forced or (200, REPLIES[self.path.partition("?")[0]])
        self.send_response(status)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def log_message(self, *_):
        pass


def urls(port):
    return dict.fromkeys(SERVICES, f"http://127.0.0.1:{port}")


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.forced, server.urls = [], None, urls(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def unreachable():
    """Addresses on a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        return urls(free.getsockname()[1])
