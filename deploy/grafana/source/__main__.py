"""Writes the dashboards: python deploy/grafana/source [FOLDER]"""

import json
import sys
from pathlib import Path

from device import device
from divergence import divergence
from fleet import fleet

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1] / "dashboards"
for make in (fleet, divergence, device):
    (folder / f"{make.__name__}.json").write_text(json.dumps(make(), indent=2) + "\n")
