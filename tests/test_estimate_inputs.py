"""Machine lists, model descriptions and probe files, as people write and damage them."""

import json
import re

import pytest
from estimate_samples import GPT2, LLAMA_7B, made_up_probe

from harness import ROOT
from pycoll._tools.estimate.config import from_config, from_fields
from pycoll._tools.estimate.machines import load_machines
from pycoll._tools.estimate.numbers import parse_number
from pycoll._tools.estimate.probe_file import load_probe

HEADER = (
    "name,tflops,memory_gb_per_s,memory_gib,max_nodes,link_gbit_per_s,latency_us,"
    "price_per_hour,currency"
)
ROW = "größer,1.5,200,64,2048,12.5,20,1.25,EUR"
CLEAN = f"{HEADER}\n{ROW}\n"


def read(tmp_path, content):
    path = tmp_path / "machines.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_machines([str(path)])


SAVED_FORMS = {
    "clean": CLEAN,
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title, comments, blanks": f'Our quotes,,\n\n{HEADER},\n# an "old one\n,,,\n{ROW},\n\n',
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "thousands": CLEAN.replace("2048", '"2,048"'),
    "price with its sign": CLEAN.replace("1.25", "€1.25"),
    "price with its code": CLEAN.replace("1.25,EUR", "1.25 EUR,"),
    "spelt-out header": CLEAN.replace("link_gbit_per_s", "Link (Gbit/s)").replace("name", "Name"),
    "another column": f"{HEADER},Region\n{ROW},north\n",
    "bars": CLEAN.replace(",", "|"),
    "a comma in a column's name": f"Region, zone;{HEADER.replace(',', ';')}\n;"
    + ROW.replace(",", ";"),
    "a quoted comma in a column's name": f'"Region, zone",{HEADER}\nnorth,{ROW}\n',
    "a title with the first column's name": f"By name; then by price\n{CLEAN}",
    "other order": "\n".join(",".join(line.split(",")[::-1]) for line in (HEADER, ROW)),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, form):
    (machine,) = read(tmp_path, SAVED_FORMS[form])

    assert (machine.name, machine.max_nodes, machine.memory_bytes) == ("größer", 2048, 64 << 30)
    assert (machine.price_per_hour, machine.currency) == (1.25, "EUR")
    assert (machine.speed.flops, machine.speed.bytes_per_s) == (1.5e12, 200e9)
    assert machine.profile.figures()["link_bytes_per_s"] == 12.5e9 / 8


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5", "fast", "line 2, tflops: 'fast' is not a number"),
        ("1.5", "nan", "line 2, tflops"),
        ("1.5", "", "line 2, tflops: missing"),
        (",64", ",-64", "line 2, memory_gib: '-64' must be above 0"),
        ("2048", "2.5", "line 2, max_nodes: '2.5' is not a whole number"),
        ("2048", "1e9", "line 2, max_nodes: 1000000000 is above the limit"),
        ("12.5", "", "line 2, link_gbit_per_s: missing"),
        ("1.25", "3/day", "line 2, price_per_hour: '3/day' is not a number"),
        ("1.25", "2k", "line 2, price_per_hour"),
        ("1.25", "1.25 USD", "line 2, price_per_hour: in USD, but the currency is EUR"),
        ("12.5,20,1.25", '"12,5",20,"1,250"', "price_per_hour: '1,250' could be 1250 or 1.2500"),
        ("price_per_hour", "Price", "unknown column 'Price'. Did you mean price_per_hour?"),
        ("1.25", "1,25", "line 2: the values do not line up"),
        ("1.25", "", "line 2, price_per_hour: missing"),
        ("EUR", "", "line 2, currency: missing"),
        ("größer", "", "line 2, name: missing"),
        ("EUR\n", f"EUR\n{ROW}", "line 3, name: 'größer' is listed twice"),
        ("EUR\n", f"EUR\n{ROW.replace('größer', 'Total')}", "line 3, name: this looks like a row"),
        ("memory_gib", "memory_gb", "line 1: unknown column 'memory_gb'. Did you mean memory_gib?"),
        ("latency_us", "tflops", "line 1: the column tflops appears twice"),
        ("name", "# pycoll machine list, version 2\nname", "has version 2"),
        ("name", "type", "no header line"),
        (ROW, "", "lists no machine"),
    ],
)
def test_a_bad_value_names_its_line_and_field(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("text", "mark", "value"),
    [
        ("1,234.5", None, 1234.5),
        ("1.234,5", None, 1234.5),
        ("1\u00a0234,5", None, 1234.5),
        ("0,125", None, 0.125),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        ("1.234", ".", 1.234),
        ("1,5E+03", ",", 1500),
    ],
)
def test_numbers_are_read_in_either_convention(text, mark, value):
    assert parse_number(text, mark) == value


@pytest.mark.parametrize("text", ["1.234", "1,2,3", "1.2.3", "1 2", "inf", "1e999", "0x10"])
def test_doubtful_numbers_are_refused(text):
    with pytest.raises(ValueError, match=re.escape(repr(text))):
        parse_number(text, None)


def test_a_probe_is_found_beside_its_list_and_gives_the_memory_and_ranks(tmp_path):
    (tmp_path / "a.json").write_text(made_up_probe(ranks=4).to_json())

    (machine,) = read(tmp_path, "name,probe,max_nodes\na,a.json,1\n")

    assert (machine.ranks_per_node, machine.memory_bytes) == (4, 64 << 30)
    assert (machine.price_per_hour, machine.currency) == (1, "node-hours")
    with pytest.raises(ValueError, match="line 2, ranks_per_node: 2, but the probe ran 4"):
        read(tmp_path, "name,probe,max_nodes,ranks_per_node\na,a.json,1,2\n")


def test_a_probes_counts_may_have_a_point_but_no_fraction(tmp_path):
    path, saved = tmp_path / "a.json", made_up_probe(ranks=4).to_json()

    path.write_text(json.dumps(json.loads(saved, parse_int=float)))
    assert repr(load_probe(path).node.ranks) == "4"
    path.write_text(saved.replace('"ranks": 4', '"ranks": 4.5'))
    with pytest.raises(ValueError, match=r"damaged \(ranks is 4\.5\)"):
        load_probe(path)


def test_the_example_list_works_once_its_files_exist(tmp_path):
    example = (ROOT / "examples/cloud_machines.csv").read_text()
    with pytest.raises(ValueError, match=r"line 8, probe: .* `pycoll estimate probe`"):
        read(tmp_path, example)

    for name in ("general-purpose", "compute-optimised", "hpc"):
        (tmp_path / f"{name}.probe.json").write_text(made_up_probe().to_json())
        (tmp_path / f"{name}.profile").write_text("version = 1\nlink_bytes_per_s = 1e9\n")

    assert [machine.currency for machine in read(tmp_path, example)] == ["node-hours"] * 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2"),
        ('"version": 1', '"version": "1"', "has version '1'"),
        ('"format": "pycoll probe"', '"format": "other"', "not a probe file"),
        ('"spread": 0.0', '"spread": NaN', "damaged (spread is nan)"),
        ('"layer": 0.01', '"layer": "slow"', "damaged (forward_s"),
        ('"ranks": 1', '"ranks": 0', "damaged (ranks is 0)"),
        ('"hidden": 768', '"hidden": 0', "damaged"),
        ('"rates"', '"rate"', "damaged"),
        ("\n}", "", "not a probe file"),
    ],
)
def test_a_damaged_probe_is_refused(tmp_path, old, new, message):
    path, probe = tmp_path / "probe.json", made_up_probe()
    path.write_text(probe.to_json())
    assert load_probe(path) == probe

    path.write_text(probe.to_json().replace(old, new))

    with pytest.raises(ValueError, match=re.escape(message)):
        load_probe(path)


OPT_350M = {
    "model_type": "opt",
    "num_hidden_layers": 24,
    "hidden_size": 1024,
    "ffn_dim": 4096,
    "num_attention_heads": 16,
    "word_embed_proj_dim": 512,
    "do_layer_norm_before": False,
    "max_position_embeddings": 2048,
    "vocab_size": 50272,
}


def test_a_size_that_is_not_honoured_is_named():
    config = {**LLAMA_7B, "model_type": "mistral", "sliding_window": 1024, "num_experts": 8}

    assert from_fields(config, 1024, "float32").ignored_fields == ("num_experts",)
    assert from_fields(config, 4096, "float32").ignored_fields == ("sliding_window", "num_experts")


@pytest.mark.parametrize(
    ("config", "published"),
    [(GPT2, 124_439_808), (LLAMA_7B, 6_738_415_616), (OPT_350M, 331_196_416)],
)
def test_parameter_counts_equal_the_published_ones(tmp_path, config, published):
    (tmp_path / "config.json").write_bytes(json.dumps(config).encode("utf-16"))

    assert from_config(tmp_path, None, "float32").parameters == published


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mixtral"}, "model_type is 'mixtral'"),
        ({"n_layer": "12"}, "n_layer is '12'"),
        ({"n_layer": 10**6}, "the limit is 4096"),
        ({"n_embd": None}, "hidden_size or n_embd is missing"),
        ({"n_head": 7}, "does not divide into 7"),
        ({**LLAMA_7B, "num_key_value_heads": 5}, "cannot share 5"),
        ({"attn_pdrop": 10}, "attn_pdrop is 10"),
        ({"activation_function": "mish"}, "activation_function is 'mish'"),
    ],
)
def test_a_config_that_cannot_be_modelled_is_refused(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        from_fields({**GPT2, **change}, None, "float32")
