"""Writes the models into the folder given, and prints their reference results."""

import sys
from importlib.util import find_spec
from pathlib import Path

from thunderloom.engine.patches.openblas import load_openblas
from thunderloom.protocol.self_test import SelfTestModels


def main(folder: Path) -> None:
    load_openblas()
    import mlx.core as mx

    from thunderloom.engine.device import release_wired_memory
    from thunderloom.engine.self_test.picture_model import write_picture_model
    from thunderloom.engine.self_test.text_models import write_drafter_model, write_text_model
    from thunderloom.engine.self_test.timed_model import write_timed_model

    mx.set_default_device(mx.Device(mx.cpu))
    mx.disable_compile()  # on a CPU it needs a C++ compiler, which most Macs lack
    text, drafter = write_text_model(folder / "text"), write_drafter_model(folder / "drafter")
    picture = write_picture_model(folder / "picture") if find_spec("mlx_vlm") else None
    mx.enable_compile()
    try:
        timed = write_timed_model(folder / "timed")
    finally:
        release_wired_memory()
    models = SelfTestModels(text=text, drafter=drafter, picture=picture, timed=timed)
    print(models.model_dump_json())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
