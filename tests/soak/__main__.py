"""`make soak`. It needs root on Linux, for network namespaces."""

import argparse
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.soak.disturbances import KINDS
from tests.soak.soak import soak
from tests.support.checkpoints import TINY_LLAMA, write_checkpoint
from tests.support.network import can_make_namespaces
from tests.support.real_models import SMOLLM, downloaded

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--clients", type=int, default=32)
parser.add_argument("--disturbances", type=int, default=100)
parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
options = parser.parse_args()
if not can_make_namespaces():
    sys.exit("The soak needs root on Linux, and iproute2.")

os.environ["OPENBLAS_NUM_THREADS"] = "1"
folder = Path(tempfile.mkdtemp(prefix="thunderloom-soak-"))
print(f"If it fails, the Macs' logs stay in {folder}.")
model = write_checkpoint(folder / "tiny-llama", TINY_LLAMA, downloaded(SMOLLM))
kinds = (options.only * options.disturbances)[: options.disturbances]
random.Random(options.seed).shuffle(kinds)
for name, count in soak(folder / "macs", model, kinds, options.clients, options.seed).items():
    print(f"{name}: {count}")
shutil.rmtree(folder)
