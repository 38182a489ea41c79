"""What keeping the key in the node adds to a model call's first token, as a process in each mode sees it."""

import json
import sys
from pathlib import Path

from bench.figures import Figure, percentile
from taskyard_node.agents.keys.cover import Cover, Upstream
from taskyard_node.agents.keys.credentials import Fixed, FromLogin, Key
from taskyard_node.agents.keys.endpoint import Endpoint
from taskyard_node.agents.keys.screen import Screen
from taskyard_node.agents.logins.login import Login
from taskyard_node.contract import Access
from taskyard_node.sandbox import Isolation
from taskyard_node.sandbox.network.local_port import with_local_port

PYTHON = str(Path(sys.executable).resolve())
MODEL = """
import http.server
class Model(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, log_message = "HTTP/1.1", True, lambda *_: None
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n")
        self.wfile.write(b"5\\r\\nfirst\\r\\n")
        self.wfile.write(b"0\\r\\n\\r\\n")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model)
print(server.server_port, flush=True)
server.serve_forever()
"""
# The URLs take turns, so that a busy moment falls on each alike.
AGENT = """
import http.client, json, sys, time, urllib.parse
urls, key, size, rounds = json.loads(sys.argv[1])
message = {"role": "user", "content": [{"type": "input_text", "text": open(json.__file__).read(1800)}]}
call = {"model": "m", "input": [message] * (size // len(json.dumps(message)))}
call["tools"] = [{"type": "web_search", "external_web_access": True}]  # As from Codex, which costs the most.
body = json.dumps(call, separators=(",", ":")).encode()
places = [urllib.parse.urlsplit(url) for url in urls]
connections, times = [http.client.HTTPConnection(each.netloc) for each in places], [[] for _ in urls]
for _ in range(rounds):
    for place, connection, taken in zip(places, connections, times):
        started = time.perf_counter()
        connection.request("POST", place.path + "/responses", body, {"Authorization": "Bearer " + key})
        answer = connection.getresponse()
        assert answer.read(5) == b"first"
        taken.append(1000 * (time.perf_counter() - started))
        answer.read()
print(json.dumps(times))
"""


async def run(options):
    rounds, folder = 20 if options.quick else 200, options.folder
    (work := folder / "work").mkdir()
    (file := folder / "login.json").write_text('{"access": "dummy-access", "refresh": "dummy-refresh"}')
    login = FromLogin(Login({"a": file}, folder, None), lambda files: Key(files["a"]["access"]))
    async with (
        Isolation("host", folder / "model").confine(Access(work, work, work)) as outside,
        outside.spawn([PYTHON, "-c", MODEL]) as model,
    ):
        place = f"127.0.0.1:{int(await model.stdout.readline())}"
        for mode in ("sandbox", "host"):
            with with_local_port(Access(work, work, work, allow_hosts=[place])) as access:
                cover, direct = Cover(access.local_port), f"http://{place}"
                urls = [direct, *(cover.route(Upstream(direct, each)) for each in (Fixed("dummy"), login))]
                async with (
                    Endpoint(cover, {}, Screen(is_narrow=True), lambda *_: None).serving(access.local_port),
                    Isolation(mode, folder / mode).confine(access) as confinement,
                ):
                    for kilobytes in (100, 1000):
                        job = json.dumps([urls, cover.placeholder, kilobytes * 1000, rounds])
                        async with confinement.spawn([PYTHON, "-c", AGENT, job]) as agent:
                            straight, *covered = json.loads(await agent.stdout.read())
                        for name, times in zip(("key", "login"), covered, strict=True):
                            median, slow = (percentile(times, n) - percentile(straight, n) for n in (50, 95))
                            measure = f"{mode}, {name}, {kilobytes} kB request: added, median"
                            yield Figure(measure, median, "ms", at_most=5, note=f"p95 {slow:.1f} ms")
