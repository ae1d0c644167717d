"""Other people's tools, against `serve --on-demand` on two nodes. `make api-tools` runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.embeddings.checkpoints import MINILM, TEXTS
from tests.embeddings.reference import least_cosine, reference
from tests.support.real_models import SMOLLM, downloaded

TOOLS = Path(os.environ["API_TOOLS"]).absolute()
QUESTION = "What is the capital of France?"
LANGCHAIN = f"""
import json, sys
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

server = dict(base_url=sys.argv[1] + "/v1", api_key="unused")
embeddings = OpenAIEmbeddings(model={MINILM!r}, check_embedding_ctx_length=False, **server)
store = InMemoryVectorStore.from_texts(["Cats purr.", "Paris is in France."], embeddings)
found = store.similarity_search({QUESTION!r}, k=1)[0].page_content
chat = ChatOpenAI(model={SMOLLM!r}, temperature=0, max_tokens=12, **server)
print(json.dumps([found, "".join(part.content for part in chat.stream({QUESTION!r}))]))
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    downloaded(SMOLLM), downloaded(MINILM)
    command = ["thunderloom", "serve", "--on-demand", "--local-nodes", "2", "--port", "0"]
    home = {"THUNDERLOOM_HOME": str(tmp_path_factory.mktemp("home"))}
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | home}
    with subprocess.Popen([sys.executable, "-m", *command], **options) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
    assert server.returncode == 0


def run(*command, text="", **environment):
    done = subprocess.run(
        command, input=text, capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout[:300])
    return done.stdout


def test_llm_chats_and_embeds_through_ollamas_api(url, tmp_path):
    def llm(*arguments):
        return run(TOOLS / "llm", *arguments, OLLAMA_HOST=url, LLM_USER_PATH=str(tmp_path))

    assert "Paris" in llm(
        "-m", f"ollama/{SMOLLM}", "-o", "temperature", "0", "-o", "num_predict", "12", QUESTION
    )
    vector = json.loads(llm("embed", "-m", f"ollama/{MINILM}", "-c", TEXTS[0]))
    assert least_cosine([vector], reference(MINILM)[:1]) > 0.9999


def test_langchain_searches_and_chats_through_openais_api(url):
    found, reply = json.loads(run(TOOLS / "python", "-c", LANGCHAIN, url))
    assert found == "Paris is in France."
    assert "Paris" in reply


def test_promtool_accepts_the_metrics(url):
    with build_opener(ProxyHandler({})).open(f"{url}/metrics") as response:
        text = response.read().decode()
    assert "thunderloom_generation_tokens_total{" in text
    run("promtool", "check", "metrics", text=text)
    print(
        "\n".join(line for line in text.splitlines() if "#" not in line and "_bucket" not in line)
    )
