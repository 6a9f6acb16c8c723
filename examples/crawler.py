"""Crawls a flaky local site, a level at a time, with async handlers, backoff and a rate limit."""

import asyncio
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import queuety_mp as qmp

PAGES = 63


async def fetch(state, path, index):
    reader, writer = await asyncio.open_connection(*state["address"])
    try:
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        response = (await reader.read()).decode()
    finally:
        writer.close()
    if not response.startswith("HTTP/1.0 200"):
        raise ConnectionError(f"{path}: {response.partition(chr(13))[0]}")
    return re.findall(r'href="(.*?)"', response)


def follow_links(state, aggregate):
    seen = state["seen"] | set(state["frontier"])
    frontier = {link for result in aggregate["results"] for link in result["output"]} - seen
    retries = state["retries"] + sum(result["attempts"] - 1 for result in aggregate["results"])
    again = "fetch" if frontier else None
    return {"seen": seen, "frontier": sorted(frontier), "retries": retries, "_next_step": again}


flow = qmp.workflow("crawl").for_each(
    "frontier",
    fetch,
    reducer=follow_links,
    concurrency=20,
    rate_limit=50,
    timeout=5,
    max_attempts=4,
    backoff_base=0.05,
    retry_on=(ConnectionError, TimeoutError),
)


class FlakySite(BaseHTTPRequestHandler):
    """A tree of slow pages. Every fifth refuses its first request."""

    asked = set()  # noqa: RUF012

    def do_GET(self):
        page = int(self.path.strip("/"))
        refuse = page % 5 == 0 and page not in self.asked
        self.asked.add(page)
        time.sleep(0.1)
        self.send_response(503 if refuse else 200)
        self.end_headers()
        children = [child for child in (2 * page, 2 * page + 1) if child <= PAGES]
        self.wfile.write("".join(f'<a href="/{child}">' for child in children).encode())

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), FlakySite) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    state = flow.run(
        {"address": server.server_address, "frontier": ["/1"], "seen": set(), "retries": 0}
    )
    server.shutdown()
print(f"Fetched {len(state['seen'])} pages with {state['retries']} retries.")
