"""A fake Hugging Face Hub that counts the bytes it sends, and can inject faults.

Like the real one, it serves small files itself and redirects to a CDN for weights, lists a gated
model to anyone with its hashes masked, and limits the requests for files.
"""

import asyncio
import hashlib
import threading
from collections import Counter
from contextlib import contextmanager

from aiohttp import web

REVISION = "5" * 40
TOKEN = "hf_" + "a" * 34  # of an account that has accepted every model's terms
TOKEN_WITHOUT_TERMS = "hf_" + "b" * 34
NARROW_TOKEN = "hf_" + "c" * 34  # fine-grained, without the permission for gated models

_PIECE_BYTES = 32 << 10
_MASK = "*" * 64
_SIGNATURE = "Policy=e30%3D&Signature=a%2Fb%7Ec%2A"  # a client that requotes it changes it
_GATE = {
    None: (401, "GatedRepo", "Access to model {} is restricted. Please log in."),
    TOKEN_WITHOUT_TERMS: (
        403,
        "GatedRepo",
        "Access to model {} is restricted and you are not in the authorized list.",
    ),
    NARROW_TOKEN: (
        403,
        None,
        "Please enable access to public gated repositories in your fine-grained token settings.",
    ),
}


class _RefusedError(Exception):
    def __init__(self, status, code=None, message=None, headers=()):
        given = {"X-Error-Code": code, "X-Error-Message": message, **dict(headers)}
        self.response = web.Response(status=status, headers={k: v for k, v in given.items() if v})


class FakeHub:
    def __init__(self):
        self.url = self.cdn_url = None
        self.models = {}  # by id, each file's bytes by its name, in the main revision
        self.revisions = {}  # by id, the main revision if it is not REVISION
        self.earlier = {}  # by id and revision, the files of those that main has left behind
        self.gated = set()
        self.sent = Counter()  # by id and file name
        self.requests = 0  # without the CDN's
        self.resolves = 0  # the requests for files that were within the rate limit
        self.rate_limit = None  # the most `resolves` before each gets a 429
        self.reset_s = 240  # until the rate limit's window ends
        self.is_down = False
        self.troubles = []  # the status and headers with which to answer the next requests
        self.cdn_troubles = []
        self.max_response_bytes = 50 * 10**9  # a larger file has to be read in ranges
        self.page_size = 1000  # of a listing, as on the real Hub
        self.next_page_origin = None  # a mirror's next link may name the Hub and not the mirror
        self.stalls = False  # whether a listing never arrives
        self.authorizations = []  # the header of each request, or None
        self.cdn_authorizations = []
        self.listed_sizes = {}  # by id and file name, in place of the true ones
        # These faults are keyed by id and file name, and do not affect requests for a header.
        self.cuts = {}  # the offset at which to drop the connection, once
        self.holds = {}  # the offset at which to wait, for as long as it stays here
        self.flips = Counter()  # how many times to send a wrong last byte

    def add(self, ref, folder, revision=REVISION):
        """Publish a folder as the main revision."""
        if ref in self.models:
            self.earlier[ref, self.revisions.get(ref, REVISION)] = self.models[ref]
        self.models[ref] = {
            str(file.relative_to(folder)): file.read_bytes()
            for file in (*folder.iterdir(), *folder.glob("1_Pooling/*"))
            if file.is_file()
        }
        self.revisions[ref] = revision
        return ref

    def size(self, ref):
        return sum(map(len, self.models[ref].values()))

    def sent_of(self, ref):
        return sum(size for (model, _), size in self.sent.items() if model == ref)

    def _admit(self, request):
        """Count a request to the Hub itself, and return its token."""
        self.requests += 1
        self.authorizations.append(header := request.headers.get("Authorization"))
        if self.is_down:
            raise _RefusedError(503)
        _raise_next(self.troubles)
        token = header and header.removeprefix("Bearer ")
        if token != TOKEN and token not in _GATE:
            raise _RefusedError(401, message="Invalid credentials in Authorization header")
        return token

    def _model(self, request):
        ref = "{owner}/{model}".format(**request.match_info)
        if ref not in self.models:
            if "Authorization" in request.headers:
                raise _RefusedError(404, "RepoNotFound", "Repository not found")
            raise _RefusedError(401, message="Invalid username or password.")
        revision = request.match_info.get("revision", "main")
        if revision in ("main", self.revisions.get(ref, REVISION)):
            return ref, self.models[ref]
        if (ref, revision) not in self.earlier:
            raise _RefusedError(404, "RevisionNotFound")
        return ref, self.earlier[ref, revision]

    async def _search(self, request):
        self._admit(request)
        found = (ref for ref in self.models if request.query["search"] in ref)
        return web.json_response([{"id": ref, "gated": ref in self.gated} for ref in found])

    async def _tree(self, request):
        token, (ref, files) = self._admit(request), self._model(request)
        if self.stalls:
            await asyncio.Future()
        is_masked = ref in self.gated and token != TOKEN
        folders = sorted({name.partition("/")[0] for name in files if "/" in name})
        listing = [{"type": "directory", "path": name, "oid": REVISION} for name in folders]
        listing += [
            _listed(name, data, self.listed_sizes.get((ref, name)), is_masked)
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
        token, (ref, files) = self._admit(request), self._model(request)
        if self.rate_limit is not None and self.resolves >= self.rate_limit:
            limits = {"RateLimit": f'"resolvers";r=0;t={self.reset_s}'}
            raise _RefusedError(429, message="We had to rate limit you.", headers=limits)
        self.resolves += 1
        if ref in self.gated and token != TOKEN:
            status, code, message = _GATE[token]
            raise _RefusedError(status, code, message.format(ref))
        asked = request.match_info["revision"]
        commit = {"X-Repo-Commit": self.revisions.get(ref, REVISION) if asked == "main" else asked}
        if (name := request.match_info["name"]) not in files:
            raise _RefusedError(404, "EntryNotFound", headers=commit)
        if _is_lfs(name):
            signed = f"{self.cdn_url}{request.rel_url.raw_path}?{_SIGNATURE}"
            return web.Response(status=302, headers={"Location": signed} | commit)
        return await self._send(request, commit)

    async def _cdn(self, request):
        self.cdn_authorizations.append(request.headers.get("Authorization"))
        _raise_next(self.cdn_troubles)
        if request.rel_url.raw_query_string != _SIGNATURE:
            raise _RefusedError(403)
        return await self._send(request)

    async def _send(self, request, headers=None):
        if request.method == "HEAD":
            return web.Response(headers=headers)
        ref, files = self._model(request)
        key, span = (ref, request.match_info["name"]), request.http_range
        data, is_header = files[key[1]][span], span.stop is not None
        if len(data) > self.max_response_bytes:
            raise _RefusedError(400)
        if self.flips[key] and not is_header:
            self.flips[key] -= 1
            data = data[:-1] + bytes([data[-1] ^ 1])
        status = 206 if "Range" in request.headers else 200
        response = web.StreamResponse(status=status, headers=headers)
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


def _raise_next(troubles):
    if troubles:
        status, headers = troubles.pop(0)
        raise _RefusedError(status, headers=headers)


def _is_lfs(name):
    return "safetensors" in name and not name.endswith(".json")


def _listed(name, data, size, is_masked):
    git = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
    sha256 = _MASK if is_masked else hashlib.sha256(data).hexdigest()
    lfs = {"oid": sha256, "size": size or len(data), "pointerSize": 134}
    large = {"lfs": lfs, "xetHash": sha256[::-1]} if _is_lfs(name) else {}
    return {"type": "file", "path": name, "size": size or len(data), "oid": git} | large


@web.middleware
async def _answer_refusals(request, handler):
    try:
        return await handler(request)
    except _RefusedError as refusal:
        return refusal.response


async def _serve(routes):
    app = web.Application(middlewares=[_answer_refusals])
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return runner


@contextmanager
def serving_hub():
    """On a thread of its own, so that it outlasts each test's event loop."""
    hub, loop = FakeHub(), asyncio.new_event_loop()
    file = "/{owner}/{model}/resolve/{revision}/{name:.+}"
    routes = {
        "/api/models": hub._search,
        "/api/models/{owner}/{model}/tree/{revision}": hub._tree,
        file: hub._resolve,
    }
    runners = [loop.run_until_complete(_serve(each)) for each in (routes, {file: hub._cdn})]
    hub.url, hub.cdn_url = (f"http://127.0.0.1:{each.addresses[0][1]}" for each in runners)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield hub
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        for runner in runners:
            loop.run_until_complete(runner.cleanup())
        loop.close()
