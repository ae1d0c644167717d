"""Running one function on every rank of a real MLX ring, each rank a process."""

import importlib
import json
import os
import subprocess
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path


def on_ranks(size, function, cases):
    """Gives `function(group, case)` for each case, as a list by rank."""
    from thunderloom.engine.communicator import reserve_port

    with ExitStack() as stack:
        ports = [
            stack.enter_context(reserve_port("127.0.0.1")).getsockname()[1] for _ in range(size)
        ]
    job = [function.__module__, function.__name__, [f"127.0.0.1:{port}" for port in ports], cases]
    with ExitStack() as stack:
        ranks = []
        for rank in range(size):
            command = [sys.executable, "-m", __name__, str(rank), json.dumps(job)]
            root = Path(__file__).parents[2]
            ranks.append(stack.enter_context(subprocess.Popen(command, stdout=-1, cwd=root)))
            stack.callback(ranks[-1].kill)
        results = [json.loads(rank.communicate(timeout=200)[0]) for rank in ranks]
    return list(zip(*results, strict=True))


def _main():
    from thunderloom.engine.patches.openblas import load_openblas
    from thunderloom.engine.patches.transformers_stub import stub_transformers

    load_openblas()
    stub_transformers()
    import mlx.core as mx

    from thunderloom.engine.communicator import Communicator

    mx.set_default_device(mx.cpu)
    mx.disable_compile()  # on a CPU, each fused kernel costs a run of the C++ compiler
    module, name, addresses, cases = json.loads(sys.argv[2])
    function = getattr(importlib.import_module(module), name)
    comm = Communicator(int(sys.argv[1]), addresses)
    comm.authenticate("test")
    comm.clear_deadline()
    results = [function(comm, case) for case in cases]
    comm.barrier()
    print(json.dumps(results), flush=True)


if __name__ == "__main__":
    try:
        _main()
    except Exception:
        traceback.print_exc()
    os._exit(0)
