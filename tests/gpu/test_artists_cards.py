"""What set-up tries on a card, and a card whose free memory changes between jobs."""

import torch
from stablematerials import Pipeline
from stablematerials.core.request import SELF_TEST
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


def test_set_up_s_self_test_records_a_graph_and_enlarges(on_card):
    pipeline = Pipeline.load("starter", "cuda")
    with on_card:
        pipeline.generate(**SELF_TEST)
    _, call = pipeline.runner.unets["lcm"].loaded
    assert call.recordings and pipeline.runner.detail.is_loaded
