"""From a row of the estimate to a job: the written folder, and the printed commands."""

import json
import re
import shlex
import subprocess

import pytest
from estimate_samples import GPT2

from harness import require
from pycoll._tools.cli import main
from pycoll._tools.cost import Profile

LIST = """\
name,tflops,memory_gb_per_s,memory_gib,max_nodes,network,link_gbit_per_s,latency_us,\
cores_per_node,ranks_per_node,time_limit,setup_file
mine,1,100,64,24,torus,25,3,16,2,12h,my env.sh
"""
RUN = ["--model=config.json", "--tokens=100B", "--global-batch-size=96", "--nodes=12"]
PLACED = ["--strategies=megatron", "--tp=2", "--pp=3"]


@pytest.fixture
def estimate(tmp_path, monkeypatch, capsys):
    """Returns all that was printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(GPT2))
    (tmp_path / "list.csv").write_text(LIST)
    (tmp_path / "my env.sh").write_text("")

    def run(*words, machines="list.csv", status=0):
        assert main(["estimate", *RUN, "--machines", machines, *words]) == status
        return "".join(capsys.readouterr())

    return run


def command_in(script):
    words = shlex.split(script.read_text().splitlines()[-1])
    return words[words.index("pycoll") :]


def test_the_folder_holds_the_threads_the_set_up_the_profile_and_the_placement(estimate, tmp_path):
    require(module="numba")
    text = estimate(*PLACED, "--write", "run", "--", "python", "gpt.py", "--lr", "0.5", "a $b")

    script = (tmp_path / "run/job.sh").read_text()
    for line in (
        *("#SBATCH --nodes=12", "#SBATCH --ntasks-per-node=2", "#SBATCH --cpus-per-task=8"),
        *("#SBATCH --time=12:00:00", "source './my env.sh' || exit"),
        *("export PYCOLL_PROFILE=run/profile.txt", "export PYCOLL_TOPOLOGY=run/coordinates.csv"),
    ):
        assert line in script.splitlines()
    command = command_in(tmp_path / "run/job.sh")
    assert command[:3] + command[-3:] == ["pycoll", "run", "gpt.py", "--lr", "0.5", "a $b"]
    assert "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 3" in " ".join(command)
    assert Profile.load("run/profile.txt").figures()["link_bytes_per_s"] == 25e9 / 8
    assert len((tmp_path / "run/placement.txt").read_text().splitlines()) == 24
    assert "sbatch run/job.sh" in text


@pytest.mark.parametrize("options", [PLACED, ["--strategies=zero2"]], ids=["megatron", "zero"])
def test_the_printed_commands_make_the_same_files(estimate, tmp_path, options):
    require(module="numba")
    estimate(*options, "--write", "run")
    commands = estimate(*options).partition("To run row 1:\n")[2].partition("  sbatch")[0]

    subprocess.run(["bash", "-ec", commands], check=True, timeout=300)

    written = {path.name: path.read_text() for path in (tmp_path / "run").iterdir()}
    del written["estimate.txt"]
    written["job.sh"] = written["job.sh"].replace(f"cd {tmp_path} || exit\n", "")
    assert len(written) >= 3
    for name, text in written.items():
        assert (tmp_path / name).read_text() == text.replace("run/", "")


def test_the_printed_commands_leave_the_users_own_profile_alone(estimate, tmp_path):
    (tmp_path / "profile.txt").write_text("version = 1\nlink_bytes_per_s = 1e9\n")
    listed = LIST.replace("link_gbit_per_s,latency_us", "profile").replace("25,3", "profile.txt")
    (tmp_path / "list.csv").write_text(listed)

    text = estimate("--strategies=zero1")

    assert "PYCOLL_PROFILE=profile.txt" in text
    assert ">profile.txt" not in text


def test_the_placement_is_made_for_the_models_sizes(estimate):
    row = json.loads(estimate(*PLACED, "--micro-batch-size=2", "--json"))["rows"][0]

    options = dict(zip(row["map_arguments"][::2], row["map_arguments"][1::2]))

    assert (options["--layers"], options["--microbatches"]) == ("4", "12")
    assert int(options["--activation-bytes"]) == 2 * 1024 * 768 * 4
    assert int(options["--gradient-bytes"]) == pytest.approx(124_439_808 * 4 / 6)


def test_the_kind_of_sums_changes_the_times_and_reaches_the_job(estimate):
    narrow, accurate, reproducible = (
        json.loads(estimate("--strategies=zero1", "--sums", sums, "--json"))["rows"][0]
        for sums in ("narrow", "accurate", "reproducible")
    )

    assert narrow["total_s"] < accurate["total_s"] < reproducible["total_s"]
    assert "PYCOLL_SUMS=narrow" in narrow["job_arguments"]


def test_deepspeed_gets_json_whose_batch_adds_up(estimate, tmp_path):
    estimate("--strategies=zero3", "--write", "run", "--", "-m", "my.training")

    config = json.loads((tmp_path / "run/deepspeed.json").read_text())
    each = config["train_micro_batch_size_per_gpu"] * config["gradient_accumulation_steps"]
    assert 24 * each == config["train_batch_size"] == 96
    assert (config["zero_optimization"], config["pycoll"]) == ({"stage": 3}, {})
    expected = "pycoll run -m my.training --deepspeed_config run/deepspeed.json"
    assert command_in(tmp_path / "run/job.sh") == expected.split()


@pytest.mark.parametrize(("machines", "hours"), [("list.csv", 12), ("fugaku", 72)])
def test_a_long_run_is_counted_in_jobs_that_the_queue_takes(estimate, machines, hours):
    row = json.loads(estimate(*PLACED, "--json", machines=machines))["rows"][0]

    assert 1 < row["total_s"] / (hours * 3600) <= row["jobs"] < row["total_s"] / (hours * 3400) + 1
    assert f"{hours}:00:00" in row["job_arguments"]
    command = row["command"]
    exit_s = 60 * int(command[command.index("--exit-duration-in-mins") + 1])
    assert 600 <= hours * 3600 - exit_s - row["step_range_s"][1] < 660  # left for saving


@pytest.mark.parametrize(
    ("arguments", "wanted", "unwanted"),
    [
        (None, "--transformer-impl", "--no-cuda"),
        ("'--deepspeed'", "--no-bias-gelu-fusion", "--overlap-grad-reduce"),
        ("'--no-cuda'", "--no-cuda", "--no-gradient-accumulation-fusion"),
    ],
    ids=["Megatron-LM", "Megatron-DeepSpeed", "DeepSpeedFugaku"],
)
def test_the_flags_suit_the_megatron_beside_the_script(
    estimate, tmp_path, arguments, wanted, unwanted
):
    if arguments:
        (tmp_path / "megatron").mkdir()
        (tmp_path / "megatron/arguments.py").write_text(f"add_argument({arguments})\n")

    text = estimate("--strategies=megatron", "--tp=2", "--pp=12", "--", "pretrain_gpt.py")

    assert wanted in text
    assert unwanted not in text


def test_megatron_gets_the_flags_that_it_has_no_default_for(estimate):
    """Without the last, Megatron-LM parses its flags, builds the model and then divides by None."""
    command = json.loads(estimate(*PLACED, "--json"))["rows"][0]["command"]

    for flag in ("--micro-batch-size", "--train-iters", "--lr", "--eval-interval"):
        assert float(command[command.index(flag) + 1]) > 0
    assert command[command.index("--eval-iters") + 1] == "0"


@pytest.mark.parametrize(("model_type", "missing"), [("llama", 0), ("qwen2", 12 * 3 * 768)])
def test_parameters_that_the_flags_leave_out_are_named(estimate, tmp_path, model_type, missing):
    sizes = {"intermediate_size": 2048, "num_key_value_heads": 12, "model_type": model_type}
    (tmp_path / "config.json").write_text(json.dumps({**GPT2, **sizes}))

    text = " ".join(estimate(*PLACED).replace(",", "").split())

    counts = re.findall(r"The flags give (\d+) parameters and your config (\d+)", text)
    assert [int(own) - int(built) for built, own in counts] == [missing] * bool(missing)


@pytest.mark.parametrize(("nodes", "told"), [(576, False), (1152, True)])
def test_a_large_job_on_fugaku_is_told_to_stage_its_own_modules(estimate, nodes, told):
    size = [f"--nodes={nodes}", "--global-batch-size=1152", "--strategies=zero1"]

    assert ("jobs/work/staged.txt" in estimate(*size, machines="fugaku")) == told


def test_writing_never_replaces_a_file_nor_leaves_half_a_folder(estimate, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/job.sh").write_text("mine")

    assert "run/job.sh exists" in estimate("--write", "run", status=1)
    assert "a lone ':'" in estimate("--write", "new", "--", "a.py", ":", status=1)

    assert [path.read_text() for path in (tmp_path / "run").iterdir()] == ["mine"]
    assert not (tmp_path / "new").exists()
