"""The worker: opens the checkpoint lazily, joins the ring, loads its weights, and runs steps."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NoReturn

import mlx.core as mx

from thunderloom.domain.node import DeviceChoice
from thunderloom.domain.plan import Stage
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.ring import Ring
from thunderloom.engine.agent_pipe import AgentPipe
from thunderloom.engine.communicator import Communicator, LinkError, reserve_port
from thunderloom.engine.core import build_engine_core
from thunderloom.engine.device import DeviceRequirements, choose_device, use_device
from thunderloom.engine.disk_cache.restorer import Restorer
from thunderloom.engine.disk_cache.writer import EntryWriter
from thunderloom.engine.inputs.tokenizer_info import TokenizerInfo
from thunderloom.engine.loading.adapter_view import model_view
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.loading.tokenizer import generation_config, open_tokenizer
from thunderloom.engine.loading.vision import LazyTower
from thunderloom.engine.loop.channel import Channel
from thunderloom.engine.loop.follower import follow
from thunderloom.engine.loop.frame import FrameError, Move, Restore
from thunderloom.engine.loop.leader import Leader
from thunderloom.engine.loop.payloads import RingPayloads
from thunderloom.engine.model_runner import ModelRunner
from thunderloom.engine.move.resharder import Resharder
from thunderloom.engine.out_of_memory import is_out_of_memory
from thunderloom.engine.patches.kernels import with_kernel_fallback
from thunderloom.engine.ring_proof import prove_ring
from thunderloom.engine.sampling.sampler import model_defaults
from thunderloom.engine.speculative.proposers import open_proposers
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.split.stage_shard import shard_stage
from thunderloom.engine.tensor.group import make_tp_group
from thunderloom.engine.warm_up import follow_warm_up, lead_warm_up
from thunderloom.planner.memory_model.footprint import spare_buffer_bytes
from thunderloom.protocol.prefix_folder import PrefixFolder
from thunderloom.protocol.worker import (
    Assignment,
    Failed,
    Join,
    Prepared,
    Progress,
    Ready,
    Wake,
    WorkerConfig,
)

_FLUSH_S = 1.0  # for the prefix cache's last writes, when the worker is told to end


def serve(pipe: AgentPipe, openblas: bool) -> NoReturn:
    assignment = pipe.config.assignment
    ring = Ring.of(assignment.replica)
    assert ring, "the coordinator validated the plan"
    is_leader = assignment.node == ring.leader
    ends_stage = assignment.node == ring.group_of(assignment.node)[-1]
    device = _start_device(pipe.config, openblas)
    with model_view(pipe.config.folders, with_tokenizer=is_leader) as view:
        name, context_tokens = assignment.spec.name, assignment.workload.context_tokens
        model_shards = {
            stage: ModelShard(open_model(view, name, context_tokens), stage.layers)
            for stage in filter(None, ring.stages_of(assignment.node))
        }
        tokenizer = open_tokenizer(view, name) if is_leader else None
        lazy_tower = LazyTower(view, assignment.spec, tokenizer) if tokenizer else None
        defaults = model_defaults(generation_config(view))

    join = _await_join(pipe, device)
    device = device.model_copy(update={"dtype": join.dtype})
    device = with_kernel_fallback(device, next(iter(model_shards.values())).model)
    comm = _connect(pipe, ring, join) if ring.hops else None
    float32 = join.dtype == "float32"
    folder = pipe.config.prefix_folder
    writer = EntryWriter(PrefixFolder(Path(folder))) if folder else None
    if writer:
        pipe.on_close = partial(writer.flush, _FLUSH_S)
    runner = _build_runner(assignment, ring, model_shards, comm, float32, writer)
    del model_shards  # or their weights could never be freed
    channel = Channel(comm) if comm else None

    def load() -> int:
        """Load and warm up. On the leader, return the width of the logits."""
        runner.load(lambda fraction: pipe.send(Progress(phase="loading", fraction=fraction)))
        if comm:
            comm.barrier()
        if channel and not is_leader:
            follow_warm_up(runner, channel, len(ring.laps), ends_stage)
            return 0
        return lead_warm_up(runner, channel, len(ring.laps))

    logits_width, core = load(), None
    if tokenizer and lazy_tower:
        info = TokenizerInfo(tokenizer, defaults, logits_width, lazy_tower.load(float32))
        proposers = open_proposers(pipe.config, runner, tokenizer, float32)
        core = build_engine_core(pipe, ring, runner, info, proposers, join.dtype)
        run_steps: Callable[[], Move | Restore] = Leader(ring, channel, core).run
    else:
        assert channel, "a follower has neighbours"
        run_steps = partial(follow, channel, runner, ends_stage, partial(_sleep_until_woken, pipe))
    _report_ready(pipe, runner, device)
    if not is_leader:
        _sleep_until_woken(pipe, 0)
    resharder = Resharder(pipe.config, runner, float32)
    payloads = RingPayloads(comm, comm.rank, comm.size) if comm else RingPayloads(None)
    while True:
        order = run_steps()
        if isinstance(order, Restore):
            assert writer, "every agent names the folder"
            count = Restorer(payloads, writer).restore(order, runner.disk_parts)
            if core:
                core.finish_restore(order, count)
            continue
        assert comm, "a lone rank has nowhere to move layers"
        pipe.heartbeat(None)  # the coordinator times loading, not the watchdog
        resharder.move(comm, order.replica, load)
        _report_ready(pipe, runner, device)


def describe_failure(error: Exception, assignment: Assignment) -> Failed:
    """Describe, for the user, why this worker is about to exit."""
    node = assignment.node
    if isinstance(error, ThunderloomError):
        return Failed(problem=error.problems[0].on(node))
    is_transport = "[ring]" in str(error) or "[jaccl]" in str(error)
    lost = is_transport or isinstance(error, LinkError | FrameError)
    if lost:
        cause = f"{node} lost its link to {assignment.neighbours}: {error}."
        fix = "Check the cables and the firewall."
    elif is_out_of_memory(error):
        cause = f"{node} ran out of memory."
        fix = "Close other apps on it, shorten the context, or move layers to another Mac."
    else:
        cause = f"The worker on {node} failed: {type(error).__name__}: {error}."
        fix = "If it happens again, report it with the diagnostics."
    return Failed(
        problem=Problem(code="worker", cause=cause, fix=fix, node=node), is_secondary=lost
    )


def _start_device(config: WorkerConfig, openblas: bool) -> DeviceChoice:
    spec = config.assignment.spec
    requirements = DeviceRequirements(
        spec.dtype, spec.quantisation, spec.has_experts, config.float32_fits
    )
    sampled = choose_device(config.device, requirements)
    use_device(sampled.device, wired=config.wired_memory)
    return sampled.model_copy(update={"openblas": openblas and sampled.device == "cpu"})


def _await_join(pipe: AgentPipe, device: DeviceChoice) -> Join:
    address = pipe.config.assignment.address
    with reserve_port(address) if address else nullcontext() as reserved:
        pipe.send(Prepared(device=device, port=reserved.getsockname()[1] if reserved else None))
        join = pipe.next_command()
    assert isinstance(join, Join), "nothing else is sent before the workers are ready"
    return join


def _connect(pipe: AgentPipe, ring: Ring, join: Join) -> Communicator:
    assignment = pipe.config.assignment
    pipe.send(Progress(phase="connecting"))
    rank, largest = ring.nodes.index(assignment.node), join.largest_send_bytes
    comm = Communicator(rank, join.addresses, assignment.fabric, largest)
    comm.authenticate(assignment.secret)
    prove_ring(comm, ring)
    comm.clear_deadline()
    pipe.send(Progress(phase="loading", fraction=0))  # what fails from here on is not the transport
    return comm


def _build_runner(
    assignment: Assignment,
    ring: Ring,
    model_shards: dict[Stage, ModelShard],
    comm: Communicator | None,
    float32: bool,
    writer: EntryWriter | None,
) -> ModelRunner:
    ranks = ring.ranks_of(assignment.node)
    tp_group = make_tp_group(comm, ranks) if comm and len(ranks) > 1 else None
    shards = [
        shard_stage(model_shards[stage], stage, assignment.spec, tp_group, float32)
        if stage
        else None
        for stage in ring.stages_of(assignment.node)
    ]
    has_head = assignment.node in ring.groups[-1]
    drafter = assignment.spec.draft.drafter if assignment.spec.draft else None
    return ModelRunner(shards, tp_group, has_head, assignment.workload.tuning, drafter, writer)


def _report_ready(pipe: AgentPipe, runner: ModelRunner, device: DeviceChoice) -> None:
    # MLX would keep freed buffers up to all of memory, and caches come in ever new sizes.
    assignment = pipe.config.assignment
    mx.set_cache_limit(spare_buffer_bytes(assignment.spec, assignment.workload))
    cache_bytes = sum(store.nbytes for store in runner.stores.values())
    weight_bytes, peak_bytes = mx.get_active_memory() - cache_bytes, mx.get_peak_memory()
    pipe.send(Ready(device=device, weight_bytes=weight_bytes, peak_bytes=peak_bytes))


def _sleep_until_woken(pipe: AgentPipe, park: int) -> None:
    """A wake that came early is still in the queue."""
    while pipe.next_command() != Wake(park=park):
        pass
