"""Prints what MLX supports on this machine, for the agent, which never imports MLX."""

from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.protocol.worker import DeviceFacts


def main() -> None:
    openblas = load_openblas()
    import mlx.core as mx

    from thunderloom.engine.device import DeviceRequirements, choose_device, gpu_ceiling_bytes

    device = choose_device("auto", DeviceRequirements()).model_copy(
        update={"openblas": openblas, "dtype": None}
    )
    jaccl = mx.distributed.is_available("jaccl")
    facts = DeviceFacts(device=device, gpu_ceiling_bytes=gpu_ceiling_bytes(), jaccl=jaccl)
    print(facts.model_dump_json())


if __name__ == "__main__":
    main()
