"""The dashboard against the typed models that Grafana generates from its schema."""

import copy
import enum
import json
import types
import typing

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from scripts.dashboard.layout import dashboard
from tests.e2e.monitoring.prometheus import CONFIG, DASHBOARD
from tests.support.server import ROOT

register_default_plugins()


def has_type(value, hint):
    """Decoding checks no types, so this does, by the models' annotations."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(has_type(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(has_type(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(has_type(v, arguments[1]) for v in value.values())
    if issubclass(hint, enum.Enum):
        return value in [member.value for member in hint]
    if hint is float:
        return isinstance(value, int | float)
    if isinstance(value, hint) and type(value).__module__.startswith("grafana_foundation_sdk"):
        fields = typing.get_type_hints(type(value))
        return all(has_type(getattr(value, name), fields[name]) for name in fields)
    return isinstance(value, hint)


def lost_keys(ours, theirs, path=""):
    """What did not survive decoding and encoding, which drops whatever the schema lacks."""
    if isinstance(ours, list):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs or []))
    if not isinstance(ours, dict):
        return [] if ours == theirs else [path]
    theirs = theirs or {}
    return [lost for key in ours for lost in lost_keys(ours[key], theirs.get(key), f"{path}/{key}")]


def with_overrides_as_defaults(board):
    """The schema leaves an override's value open, but it must suit the field that its id names."""
    board = copy.deepcopy(board)
    for panel in board["panels"]:
        for override in panel.get("fieldConfig", {}).get("overrides", []):
            for setting in override["properties"]:
                *parents, name = setting["id"].split(".")
                defaults = panel["fieldConfig"]["defaults"]
                (defaults[parents[0]] if parents else defaults)[name] = setting["value"]
    return board


def schema_faults(board):
    decoded = Dashboard.from_json(board)
    faults = lost_keys(board, json.loads(JSONEncoder().encode(decoded)))
    # Only a known kind of panel gets typed options.
    untyped = [panel for panel in decoded.panels if isinstance(getattr(panel, "options", 0), dict)]
    faults += [f"the kind of {panel.title}" for panel in untyped]
    return faults if has_type(decoded, Dashboard) else [*faults, "a type"]


def test_the_file_is_what_its_script_writes():
    assert dashboard() == DASHBOARD, "run scripts/make_dashboard.py"


def test_the_dashboard_agrees_with_the_schema():
    assert schema_faults(DASHBOARD) == []
    assert schema_faults(with_overrides_as_defaults(DASHBOARD)) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"legendFormat"', '"legend"'),
        ('"fillOpacity"', '"opacity"'),
        ('"mode": "normal"', '"mode": "stacked"'),
        ('"textMode": "name"', '"textMode": "names"'),
        ('"min": 0', '"min": "0"'),
        ('"state-timeline"', '"timeline"'),
    ],
)
def test_the_schema_check_finds_mistakes(right, wrong):
    assert schema_faults(json.loads(json.dumps(DASHBOARD).replace(right, wrong, 1)))


def test_the_data_source_knows_the_scrape_interval():
    provisioned = ROOT / "deploy/grafana/provisioning/datasources/prometheus.yml"
    (source,) = yaml.safe_load(provisioned.read_text())["datasources"]
    interval = yaml.safe_load((CONFIG / "prometheus.yml").read_text())["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == interval
