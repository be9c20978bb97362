"""Each of the uTofu emulator's checks fires on a transport that is broken on purpose."""

import re
import subprocess

import pytest
from tofu_emulator import emulate

from harness import launch

BREACHES = {
    "before-init": "outside-mpi",
    "after-finalize": "outside-mpi",
    "call-in-child": "forked-child",
    "set-variable": "variable-changed",
    "seventh-tni": "unlisted-tni",
    "free-vcq-twice": "bad-handle",
    "keep-vcq": "left-at-exit",
    "no-deregistering": "region-left",
    "exclusive-session": "bad-flags",
    "padded-put": "bad-flags",
    "write-caps": "caps-written",
    "free-caps": "caps-freed",
    "plain-vcq-in-two-threads": "threads",
    "no-bytes": "bad-registration",
    "register-unmapped": "bad-registration",
    "register-unwritable": "bad-registration",
    "read-only-target": "read-only-target",
    "other-vcqs-stadd": "foreign-stadd",
    "one-byte-over": "out-of-range",
    "deregister-inside": "inner-stadd",
    "deregister-twice": "stale-stadd",
    "free-first": "freed-registered",
    "unmap-first": "freed-registered",
    "deregister-source-early": "deregistered-in-use",
    "deregister-target-early": "deregistered-in-use",
    "free-target-vcq-early": "freed-in-use",
    "put-16-mib": "too-long",
    "long-piggyback": "too-long",
    "edata-256": "wide-edata",
    "peer-freed": "bad-peer",
    "route-outside": "bad-route",
    "delay-start": "never-started",
    "reuse-source-early": "source-changed",
    "write-to-target": "target-written",
    "same-bytes-twice": "unordered-puts",
    "no-credits": "slot-refilled",
    "drop-when-busy": "busy-dropped",
    "ignore-error": "error-ignored",
    "leave-notice": "never-polled",
    "never-poll-mrq": "mrq-overflow",
    "detour": "many-hops",
    "33-senders": "many-senders",
}


@pytest.fixture(scope="module")
def program(tofu_library):
    path = tofu_library.with_name("broken")
    link = [tofu_library, "-rdynamic", "-o", path]
    subprocess.run([*emulate.COMPILER, emulate.HERE / "broken.c", *link], check=True, timeout=300)
    return path


def run(program, tofu, fault, seed=0):
    variables = tofu.variables(seed=seed, unrequested=0, most_hops=1 if fault == "detour" else 99)
    return launch(None, [program, fault], env=variables | {"PMIX_NAMESPACE": "broken"})


@pytest.mark.parametrize(("fault", "seed"), [("", 0), ("", 1), ("", 2), ("32-senders", 0)])
def test_a_sound_transport_passes(program, tofu, fault, seed):
    result = run(program, tofu, fault, seed=seed)

    assert (result.returncode, tofu.breaches()) == (0, [])


@pytest.mark.parametrize("fault", BREACHES)
def test_a_fault_is_reported_as_its_breach(program, tofu, fault):
    run(program, tofu, fault)

    assert tofu.breaches()[0].startswith(f"{BREACHES[fault]}: ")


def test_a_target_that_is_read_before_its_notice_holds_the_wrong_bytes(program, tofu):
    assert run(program, tofu, "read-early").returncode == 3


def test_every_check_has_a_fault():
    text = "".join((emulate.HERE / name).read_text() for name in emulate.SOURCES)

    assert set(re.findall(r'breach\("([a-z-]+)"', text)) - {"setup"} == set(BREACHES.values())
