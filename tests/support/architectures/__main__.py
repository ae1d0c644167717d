"""`make architectures`: the thorough walk, which rewrites the table and the page.

Given names, it walks only those, and any that the table lacks.
"""

import sys

from tests.support.architectures.report import reports
from tests.support.architectures.walk import ALL_NAMES, as_recorded, walk
from thunderloom.models.spec.architectures import ArchitectureSupport, architecture_table

chosen = set(sys.argv[1:] or ALL_NAMES)
if unknown := chosen - set(ALL_NAMES):
    sys.exit(f"There are no such architectures as {', '.join(sorted(unknown))}.")
verdicts = architecture_table().verdicts
for name in set(ALL_NAMES) - verdicts.keys():  # a model cannot be built without a row
    verdicts[name] = ArchitectureSupport(status="untested")
    chosen.add(name)
findings = {name: as_recorded(name) for name in ALL_NAMES}
for name in sorted(chosen, key=str.lower):
    findings[name] = finding = walk(name, thorough=True)
    verdict = finding.verdict
    print(f"{name}: {verdict.status}", *finding.wrong_cuts, verdict.caching, flush=True)
for path, text in reports(findings).items():
    path.write_text(text, encoding="utf-8")
