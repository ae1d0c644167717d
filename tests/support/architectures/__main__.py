"""`make architectures`: the thorough walk, which rewrites the table and the page.

Given names, it walks only those thoroughly. A new name needs a row in the table first.
"""

import sys

from tests.support.architectures.report import reports
from tests.support.architectures.walk import ALL_NAMES, walk

chosen = sys.argv[1:] or ALL_NAMES
if unknown := set(chosen) - set(ALL_NAMES):
    sys.exit(f"There are no such architectures as {', '.join(sorted(unknown))}.")
findings = {}
for name in ALL_NAMES:
    findings[name] = finding = walk(name, thorough=name in chosen)
    verdict = finding.verdict
    print(f"{name}: {verdict.status}", *finding.wrong_cuts, verdict.caching, flush=True)
for path, text in reports(findings).items():
    path.write_text(text, encoding="utf-8")
