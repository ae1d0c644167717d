"""Compares the real SmolVLM's greedy tokens for a picture, on two nodes, with mlx-vlm's own."""

import json
import os
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

from tests.support.cluster import thunderloom
from tests.support.real_models import downloaded
from thunderloom.engine.patches.openblas import load_openblas

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What shapes and colours do you see?"
COUNT = 24


def draw(path):
    """A wide picture, which is cut into only four tiles and an overview."""
    image = Image.new("RGB", (800, 200), "white")
    pen = ImageDraw.Draw(image)
    pen.ellipse((60, 20, 220, 180), "red")
    pen.rectangle((560, 30, 720, 170), "blue")
    image.save(path)
    return image


def ours(folder, path, home):
    split = "--local-nodes", 2, "--plan", "node1:0-14,node2:15-29", "--chunk-tokens", 48
    asked = "--image", path, "--prompt", QUESTION, "--temperature", 0, "--max-tokens", COUNT
    settings = {"THUNDERLOOM_HOME": str(home), "THUNDERLOOM_HOST": "127.0.0.1"}
    done = thunderloom(
        "run",
        folder,
        *split,
        *asked,
        "--device",
        "cpu",
        "--json",
        env=os.environ | settings,
        timeout=900,
    )
    return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)


def theirs(folder, image):
    load_openblas()
    import mlx.core as mx
    import mlx_vlm

    mx.set_default_device(mx.cpu)
    model, processor = mlx_vlm.load(str(folder))
    model.set_dtype(mx.float32)
    prompt = mlx_vlm.apply_chat_template(processor, model.config, QUESTION, num_images=1)
    steps = list(
        mlx_vlm.stream_generate(model, processor, prompt, [image], max_tokens=COUNT, temperature=0)
    )
    return steps[-1].prompt_tokens, list(
        {step.generation_tokens: step.token for step in steps}.values()
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = downloaded(MODEL), Path(scratch, "shapes.png")
        image = draw(path)
        result = ours(folder, path, Path(scratch, "home"))
    print(f"{result['prompt_tokens']} prompt tokens, and then {result['text']!r}")
    found, expected = (result["prompt_tokens"], result["token_ids"]), theirs(folder, image)
    print(f"Ours:    {found}\nmlx-vlm: {expected}")
    sys.exit(found != expected)
