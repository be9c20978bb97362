"""The `aggregators` key of DeepSpeed's block keeps ranks out of its world, and they add for it."""

from harness import require

TRAIN = """
import torch
from pycoll.integrations.deepspeed import initialize
from pycoll.integrations.torch._backend import group_of

model = torch.nn.Linear(1000, 1, bias=False)
torch.nn.init.zeros_(model.weight)
block = {"aggregators": 1, "topology": "switch"}
config = {"train_batch_size": 2, "gradient_clipping": 0, "pycoll": block}
optimizer = torch.optim.SGD(model.parameters(), lr=1)
engine, *_ = initialize(model=model, optimizer=optimizer, config=config)
before = group_of().stats()["bytes"]
engine.backward(engine(torch.full((1, 1000), 1.0 + 2 * engine.global_rank)).sum())
engine.step()
assert group_of().stats()["bytes"] >= before + 4000, "the gradient went past the aggregator"
print(f"weights {model.weight.unique().tolist()} on {group_of().size} ranks", flush=True)
"""


def test_the_last_rank_serves_while_the_others_average_their_gradients(launch):
    require(module="deepspeed")

    env = {"DS_ACCELERATOR": "cpu", "TORCHDYNAMO_DISABLE": "1"}
    result = launch(3, TRAIN, env=env, timeout_s=240)

    assert result.returncode == 0, result.output
    assert result.stdout.count("weights [-2.0] on 2 ranks") == result.stdout.count("weights") == 2
