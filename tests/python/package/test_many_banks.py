"""With many banks, a call asks PyTorch only about the storages that it will read."""

import moeops
import numpy as np
import pytest
import torch
from package_support import refused

X = torch.ones(1, 1)


def make_experts(banks=40):
    """Two experts a bank. Expert e gives relu(1)^2 * (e + 1) for the input 1."""
    downs = [torch.tensor([2.0 * b + 1, 2.0 * b + 2]).view(2, 1, 1) for b in range(banks)]
    banks = [moeops.Bank(up=torch.ones(2, 1, 1), down=down) for down in downs]
    return moeops.Experts(banks, activation="relu2"), downs


def counts(expert):
    return (torch.arange(80) == expert).int()


def through_map(experts, e):
    return moeops.layer(experts, X, torch.tensor([[2, 0]]), expert_map=torch.tensor([-1, 0, e]))


CALLS = {
    "ids": lambda experts, e: moeops.layer(experts, X, torch.tensor([[-1, e]])),
    "strided": lambda experts, e: moeops.layer(experts, X, np.int32([[-1, 0, e]])[:, ::2]),
    "many ids": lambda experts, e: moeops.layer(experts, X, torch.tensor([[-1] * 40 + [e]])),
    "map": through_map,
    "cum_count": lambda experts, e: moeops.expert_ffn(experts, X, counts(e).cumsum(0)),
    "counts": lambda experts, e: moeops.expert_ffn(experts, torch.ones(80, 1, 1), counts=counts(e)),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("expert", [0, 13, 14, 79])
def test_a_bank_that_is_read_is_followed_or_refused(call, expert):
    experts, downs = make_experts()
    down = downs[expert // 2]
    down.share_memory_().mul_(3)
    assert CALLS[call](experts, expert).sum() == 3 * (expert + 1)

    experts, downs = make_experts()
    downs[expert // 2].untyped_storage().resize_(0)
    with refused("ARGUMENT", rf"banks\[{expert // 2}\].down.data needs 8 bytes"):
        CALLS[call](experts, expert)


@pytest.mark.parametrize("call", ["ids", "map", "cum_count"])
def test_the_questions_do_not_grow_with_the_banks(call, monkeypatch):
    asked, nbytes = [], torch.UntypedStorage.nbytes

    def counted(storage):
        asked.append(storage)
        return nbytes(storage)

    monkeypatch.setattr(torch.UntypedStorage, "nbytes", counted)
    experts, downs = make_experts()
    asked.clear()
    assert CALLS[call](experts, 14).sum() == 15
    assert [b for b, down in enumerate(downs) if down.untyped_storage() in asked] == [7]


def test_an_output_may_lie_where_an_idle_bank_was():
    memory = np.ones((1, 1), np.float32)
    idle = torch.from_numpy(memory)
    banks = [*make_experts()[0].banks, moeops.Bank(up=X.clone(), down=idle)]
    experts, ids = moeops.Experts(banks, activation="relu2"), torch.tensor([[4]])
    with refused("ALIAS", "out"):
        moeops.layer(experts, X, ids, out=memory)
    idle.share_memory_()
    assert moeops.layer(experts, X, ids, out=memory).item() == 5


def test_bad_indices_are_left_to_the_library():
    experts, _ = make_experts()
    for status, ids, expert_map in [
        ("INDEX", [[80]], None),
        ("INDEX", [[-2]], None),
        ("INDEX", [[1]], torch.tensor([0])),
        ("INDEX", [[0]], torch.tensor([80])),
        ("DTYPE", [[0.0]], None),
        ("DTYPE", [[0]], torch.tensor([0.0])),
        ("SHAPE", [0], None),
    ]:
        with refused(status, "expert_"):
            moeops.layer(experts, X, torch.tensor(ids), expert_map=expert_map)
    assert moeops.layer(experts, X[:0], torch.zeros(0, 2, dtype=torch.int64)).shape == (0, 1)
