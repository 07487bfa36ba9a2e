"""Writes deploy/grafana/dashboards/spillway.json. Run it after a change in scripts/dashboard."""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    from scripts.dashboard.layout import dashboard

    output = ROOT / "deploy/grafana/dashboards/spillway.json"
    output.write_text(json.dumps(dashboard(), indent=2) + "\n")
