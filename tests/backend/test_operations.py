"""What it takes to add an operation."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from material_helpers import CHANNELS, maps_of, record_of
from stablematerials.core.operations import OPERATIONS, Operation
from stablematerials.imaging.maps import STACK
from stablematerials.operations.editing import Edit
from stablematerials.operations.plan import Result

MATERIAL = Path(__file__).parents[1] / "fixtures/0.2.0/material/red_brick_wall_7"


class Polish(Edit):
    def run(self, meter):
        def polished(maps):
            maps = maps.clone()
            maps[:, STACK["roughness"]] = 0
            return maps

        for _ in self.seeds:
            yield Result(self.source.maps.map(polished))


def test_one_module_and_one_line_make_a_command_that_needs_no_network(cli, monkeypatch):
    module = SimpleNamespace(Polish=Polish, __spec__=None)
    monkeypatch.setitem(sys.modules, "stablematerials.operations.polish", module)
    monkeypatch.setitem(OPERATIONS, "polish", Operation("polish", "make it shine", ("source",)))
    folder = Path(json.loads(cli("polish", MATERIAL, "--json").stdout)["folder"])
    maps = maps_of(folder)
    assert not maps[:, CHANNELS["roughness"]].any()
    assert maps[:, :3].equal(maps_of(MATERIAL)[:, :3])
    assert record_of(folder)["model"]["weights"] == {}
    assert not (folder / "latent.safetensors").exists()
    assert cli("vary", folder, "--sample-size", 64).returncode == 0
