"""Forks, exits, containers, and what differs on other systems."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from langchain_throw.errors import ModelLoadError, OutOfMemoryError
from langchain_throw.runtime import checkpoints, devices, kernels, linears, memory
from langchain_throw.runtime.containers import room_in_container
from tests.checkpoints import engine_on, save_tiny_checkpoint

FORK = """
import multiprocessing, sys, threading
from langchain_throw import ThrowCallbackHandler, ThrowReasoner

local = ThrowReasoner(model=sys.argv[1], n=2, max_tokens=8, seed=1)
remote = ThrowReasoner(model=sys.argv[1], n=1, base_url=sys.argv[2])
expected = local.invoke("Two?").text, remote.invoke("Two?").text
busy = threading.Event()

class Listener(ThrowCallbackHandler):
    def on_stage_started(self, event, **kwargs):
        busy.set()

def keep_calling():
    while True:
        try:
            local.invoke("Three?", {"callbacks": [Listener()]}, max_tokens=500)
        except Exception:
            pass

def child():
    sys.exit((local.invoke("Two?").text, remote.invoke("Two?").text) != expected)

for _ in range(3):
    threading.Thread(target=keep_calling, daemon=True).start()
busy.wait()
process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
process.start()
process.join(100)
print(process.exitcode, remote.invoke("Two?").text == expected[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_forked_in_mid_call_works_and_daemons_do_not_hold_up_the_exit(tiny, server):
    command = [sys.executable, "-c", FORK, tiny, server.url]
    assert subprocess.check_output(command, text=True, timeout=240) == "0 True\n"


def test_loading_leaves_a_macs_quantized_engine_alone(tmp_path, monkeypatch):
    class Mac:
        supported_engines = ("qnnpack",)
        engine = property(lambda self: "none")

    monkeypatch.setattr(torch.backends, "quantized", Mac())
    assert engine_on(save_tiny_checkpoint(tmp_path), dtype=None).backend.model.dtype != "int8"


def test_int8_is_not_chosen_on_x86_once_torch_has_removed_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    monkeypatch.delattr(torch, "_make_per_channel_quantized_tensor")
    assert devices.choose_dtype(None, torch.device("cpu"), suits_int8=True) != "int8"


@pytest.mark.parametrize(
    ("has_kleidi", "has_dot", "dtype"),
    [(True, True, "int8"), (True, False, "float32"), (False, True, "float32")],
)
def test_arm_gets_int8_only_where_its_kernel_is_fast(monkeypatch, has_kleidi, has_dot, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"neon": True, "dot": has_dot})
    monkeypatch.setattr(torch.backends.kleidiai, "is_available", lambda: has_kleidi)
    assert devices.choose_dtype(None, torch.device("cpu"), suits_int8=True) == dtype


def test_float32_keeps_off_fbgemm_on_arm_where_it_can_crash(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"neon": True, "dot": True})
    assert not linears.HalfWeightLinear.is_available()


@pytest.mark.parametrize("shape", [(1, 1, 256), (1, 6, 256), (37, 256)])
def test_the_kernel_for_arm_keeps_all_eight_bits_of_a_weight(shape):
    """Other CPUs run torch's reference for it. These inputs need no rounding."""
    draws = torch.Generator().manual_seed(0)
    weights = torch.stack([torch.randperm(256, generator=draws) - 128 for _ in range(7)])
    inputs = torch.randint(-128, 128, shape, generator=draws).float()
    inputs[..., :2] = torch.tensor([-128, 127])
    scales = 2.0 ** -torch.arange(7)
    outputs = kernels.Kleidi(weights.char(), scales.double())(inputs.clone())
    assert torch.equal(outputs, inputs @ weights.float().T * scales)


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), "float16"), ((8, 0), "bfloat16")])
def test_a_gpu_gets_16_bits(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert devices.choose_dtype(None, torch.device("cuda:0")) == dtype


def test_windows_words_for_running_out_of_memory(reasoner, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.")

    monkeypatch.setattr("langchain_throw.runtime.model.TreeModel.forward", fail)
    with pytest.raises(OutOfMemoryError):
        reasoner.invoke("Two?")


def test_redirected_output_takes_any_character_and_a_question_may_start_with_a_minus():
    command = [sys.executable, "-c", "from langchain_throw.cli.main import main; main()"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output([*command, "solve", "-2 * π = ?"], env=environment)
    assert output.splitlines()[0] == rb"-2 * \u03c0 = -6.283185307"


@pytest.mark.parametrize(
    ("membership", "folder", "files"),
    [
        ("0::/pod/app", "pod", ("memory.max", "memory.current", "file")),
        ("0::/", "", ("memory.max", "memory.current", "file")),
        (
            "4:memory:/docker/1",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
        ),
    ],
)
def test_a_containers_limit_is_seen(tmp_path, membership, folder, files):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{membership}\n")
    assert room_in_container(tmp_path) == float("inf")
    (group := tmp_path / "sys/fs/cgroup" / folder).mkdir(parents=True)
    (group / files[0]).write_text("1000\n")
    (group / files[1]).write_text("700\n")
    (group / "memory.stat").write_text(f"anon 500\n{files[2]} 200\n")
    assert room_in_container(tmp_path) == 500


def test_a_containers_limit_bounds_the_kv_budget_and_the_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "room_in_container", lambda: 1000)
    assert memory.default_kv_budget(torch.device("cpu")) == 750
    with pytest.raises(ModelLoadError, match="container's memory limit"):
        _ = engine_on(save_tiny_checkpoint(tmp_path)).backend.model


@pytest.mark.parametrize("preset", ["smol", "smol3"])
def test_the_measured_models_are_fetched_at_one_revision(tiny, monkeypatch, preset):
    from langchain_throw.config.presets import PRESETS

    asked = SimpleNamespace(revisions=set())
    fetch = lambda name, revision, **_: asked.revisions.add(revision) or tiny  # noqa: E731
    monkeypatch.setattr("langchain_throw.models.files.snapshot_download", fetch)
    checkpoints.Checkpoint(PRESETS[preset].model).load_tensors()
    assert [len(revision) for revision in asked.revisions] == [40]


def test_models_that_load_at_once_leave_torchs_default_dtype_alone(tmp_path):
    names = [save_tiny_checkpoint(tmp_path / str(index)) for index in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda name: checkpoints.Checkpoint(name).load_model(), names))
    assert torch.get_default_dtype() == torch.float32
