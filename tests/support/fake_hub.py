"""A fake Hugging Face Hub that counts the bytes it sends, and can inject faults."""

import asyncio
import hashlib
import threading
from collections import Counter
from contextlib import contextmanager

from aiohttp import web

REVISION = "5" * 40
TOKEN = "hf_" + "a" * 34

_PIECE_BYTES = 32 << 10


class FakeHub:
    def __init__(self):
        self.url = None
        self.models = {}  # by id, each file's bytes by its name
        self.gated = set()
        self.sent = Counter()  # by id and file name
        self.requests = 0
        self.is_down = False
        self.page_size = 1000  # of a listing, as on the real Hub
        self.next_page_origin = None  # a mirror's next link may name the Hub and not the mirror
        self.stalls = False  # whether a listing never arrives
        self.authorizations = []  # the header of each request, or None
        self.listed_sizes = {}  # by id and file name, in place of the true ones
        # These faults are keyed by id and file name, and do not affect requests for a header.
        self.cuts = {}  # the offset at which to drop the connection, once
        self.holds = {}  # the offset at which to wait, for as long as it stays here
        self.flips = Counter()  # how many times to send a wrong last byte

    def add(self, ref, folder):
        self.models[ref] = {file.name: file.read_bytes() for file in folder.iterdir()}
        return ref

    def size(self, ref):
        return sum(map(len, self.models[ref].values()))

    def sent_of(self, ref):
        return sum(size for (model, _), size in self.sent.items() if model == ref)

    def _model(self, request):
        self.requests += 1
        self.authorizations.append(request.headers.get("Authorization"))
        ref = "{owner}/{model}".format(**request.match_info)
        if self.is_down:
            raise web.HTTPServiceUnavailable
        if ref not in self.models:
            raise web.HTTPUnauthorized(headers={"X-Error-Code": "RepoNotFound"})
        if request.match_info.get("revision", REVISION) not in (REVISION, "main"):
            raise web.HTTPNotFound(headers={"X-Error-Code": "RevisionNotFound"})
        return ref, self.models[ref]

    async def _info(self, request):
        return web.json_response({"id": self._model(request)[0], "sha": REVISION})

    async def _tree(self, request):
        ref, files = self._model(request)
        if self.stalls:
            await asyncio.Future()
        folders = sorted({name.partition("/")[0] for name in files if "/" in name})
        listing = [{"type": "directory", "path": name, "oid": REVISION} for name in folders]
        listing += [
            _listed(name, data, self.listed_sizes.get((ref, name)))
            for name, data in files.items()
            if "/" not in name
        ]
        start = int(request.query.get("cursor", 0))
        stop, headers = start + self.page_size, {}
        if stop < len(listing):
            following = request.rel_url.update_query(cursor=stop)
            headers["Link"] = f'<{self.next_page_origin or self.url}{following}>; rel="next"'
        return web.json_response(listing[start:stop], headers=headers)

    async def _resolve(self, request):
        ref, files = self._model(request)
        if ref in self.gated and request.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise web.HTTPUnauthorized(headers={"X-Error-Code": "GatedRepo"})
        key, span = (ref, request.match_info["name"]), request.http_range
        if key[1] not in files:
            raise web.HTTPNotFound(headers={"X-Error-Code": "EntryNotFound"})
        data, is_header = files[key[1]][span], span.stop is not None
        if self.flips[key] and not is_header:
            self.flips[key] -= 1
            data = data[:-1] + bytes([data[-1] ^ 1])
        response = web.StreamResponse(status=206 if "Range" in request.headers else 200)
        response.content_length = len(data)
        await response.prepare(request)
        for start in range(0, len(data), _PIECE_BYTES):
            offset = -1 if is_header else (span.start or 0) + start
            while offset >= self.holds.get(key, offset + 1):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            if offset >= self.cuts.get(key, offset + 1):
                del self.cuts[key]
                request.transport.close()
                break
            await response.write(piece := data[start : start + _PIECE_BYTES])
            self.sent[key] += len(piece)
        return response


def _listed(name, data, size):
    git = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": size or len(data), "pointerSize": 134}
    large = {"lfs": lfs} if "safetensors" in name else {}
    return {"type": "file", "path": name, "size": size or len(data), "oid": git} | large


@contextmanager
def serving_hub():
    """On a thread of its own, so that it outlasts each test's event loop."""
    hub, app, loop = FakeHub(), web.Application(), asyncio.new_event_loop()
    app.router.add_get("/api/models/{owner}/{model}", hub._info)
    app.router.add_get("/api/models/{owner}/{model}/tree/{revision}", hub._tree)
    app.router.add_get("/{owner}/{model}/resolve/{revision}/{name}", hub._resolve)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    hub.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield hub
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
