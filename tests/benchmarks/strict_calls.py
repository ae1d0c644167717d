"""How many required calls of a real, small model are valid, with and without `strict`."""

import asyncio
import shutil
import tempfile
from pathlib import Path

import tests.conftest  # noqa: F401  # keeps to loopback and the CPU

# isort: split
from jsonschema import Draft202012Validator

from tests.support.cluster import deploy
from tests.support.real_models import SMOLLM, downloaded
from thunderloom.client import Client, Message, Request, Sampling, ThunderloomError, Tool
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.protocol.home import Home

CALLS = 50
CITIES = "Oslo", "Lima", "Cairo", "Kyoto", "Perth"
TEMPLATE = (
    "<|im_start|>system\nYou can call these:\n{{ tools | tojson }}\nWrite a call as <tool_call>\n"
    '{"name": NAME, "arguments": ARGUMENTS}\n</tool_call><|im_end|>\n{% for m in messages %}'
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 40},
        "days": {"type": "integer", "minimum": 1, "maximum": 14},
        "unit": {"enum": ["celsius", "fahrenheit"]},
    },
    "required": ["city", "days", "unit"],
    "additionalProperties": False,
}


async def is_valid(client, deployment, number, strict):
    question = f"What is the weather in {CITIES[number % len(CITIES)]} for {2 + number % 7} days?"
    request = Request(
        messages=[Message(role="user", content=question)],
        tools=[Tool(name="forecast", parameters=SCHEMA, strict=strict)],
        must_call_tool=True,
        parallel_tool_calls=False,
        sampling=Sampling(seed=number, max_tokens=100),
    )
    try:
        (result,) = await client.complete(deployment.id, request)
    except ThunderloomError:
        return False
    return any(Draft202012Validator(SCHEMA).is_valid(call.arguments) for call in result.tool_calls)


async def main(folder):
    model, home = shutil.copytree(downloaded(SMOLLM), folder / "model"), Home(folder / "home")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    async with local_nodes(home, 1), Client(home) as client:
        deployment = await deploy(client, model, context_tokens=512, concurrency=CALLS)
        for strict in (True, False):
            each = (is_valid(client, deployment, number, strict) for number in range(CALLS))
            print(f"strict={strict}: {sum(await asyncio.gather(*each))} of {CALLS} are valid")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
