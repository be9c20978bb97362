"""With no progress thread, the gradient hooks alone move buckets across a network."""

from harness import require

SCRIPT = """
import os
import torch, torch.distributed as dist
from pycoll import _integration
from pycoll.integrations._buckets import Gradient, schedule
from pycoll.integrations._buckets.plan_file import dump_plan
from pycoll.integrations.torch import DistributedDataParallel

_integration.own_all_calls = lambda: None  # it allows a thread under THREAD_SERIALIZED
dist.init_process_group("pycoll", pg_options={"topology": "2"})
gloo = dist.new_group(backend="gloo")

class Chain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.ones(16) for _ in range(30))

    def forward(self, x):
        for weight in self.weights:
            x = x * weight
            x.register_hook(lambda _: dist.barrier(gloo))  # in step, however loaded the machine
        return x

gradients = [Gradient(f"weights.{i}", 64, 0.0) for i in reversed(range(30))]
if dist.get_rank() == 0:
    with open("plan.json", "w") as file:
        file.write(dump_plan(schedule(gradients, [64, 640, 1920], lambda *_: 0.0)))
model = DistributedDataParallel(Chain(), bucket_plan="plan.json")
threads = set(os.listdir("/proc/self/task"))

model(torch.full((16,), 1.0 + dist.get_rank())).sum().backward()

step = model._reducer.last_step
assert set(os.listdir("/proc/self/task")) <= threads
assert step.spans[1][1] < step.backward_s, step
assert all((weight.grad == 1.5).all() for weight in model.parameters())
dist.destroy_process_group()
"""


def test_buckets_finish_during_backward(launch, tmp_path):
    require(module="torch")
    env = {"MPI4PY_RC_THREAD_LEVEL": "serialized", "GLOO_SOCKET_IFNAME": "lo"}
    result = launch(2, SCRIPT, env=env, cwd=tmp_path)
    assert result.returncode == 0, result.output
