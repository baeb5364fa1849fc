"""A card whose free memory changes between jobs."""

import torch
from stablematerials import Pipeline
from stablematerials.runtime.graphs import Graphs


def test_graphs_come_and_go_with_free_memory_and_nothing_is_reloaded(on_card, monkeypatch):
    pipeline = Pipeline.load("starter", "cuda")
    seen = []
    for free in (6e9, 1e9, 6e9):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device, free=free: (free, 8e9))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
        with on_card:
            pipeline.generate("slate", sample_size=64, steps=1)
        seen.append(pipeline.runner.unets["lcm"].loaded)
    assert [isinstance(call, Graphs) for _, call in seen] == [True, False, True]
    assert len({network for network, _ in seen}) == 1
