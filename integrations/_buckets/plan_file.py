"""Bucket plans as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict

from pycoll.integrations._buckets.plan import Bucket, BucketPlan, Gradient, pieces_by_bucket

_FORMAT = "pycoll bucket plan"
_VERSION = 1


def dump_plan(plan: BucketPlan) -> str:
    return json.dumps({"format": _FORMAT, "version": _VERSION, **asdict(plan)}, indent=1) + "\n"


def parse_plan(content: str | bytes, source: str) -> BucketPlan:
    remedy = "Record a new plan with save_bucket_plan()."
    try:
        fields = json.loads(content)
        if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
            raise ValueError(f'it lacks "format": "{_FORMAT}"')
        if fields["version"] != _VERSION:
            raise ValueError(f"it has version {fields['version']!r}, and we read {_VERSION}")
        for entry in (*fields["gradients"], *fields["buckets"]):
            for key, value in dict(entry).items():
                if key.endswith("_s") and not isinstance(value, (int, float)):
                    raise ValueError(f"{key} is {value!r}, not a number")
        plan = BucketPlan(
            tuple(Gradient(**entry) for entry in fields["gradients"]),
            tuple(Bucket(**entry) for entry in fields["buckets"]),
        )
        _check_bytes(plan)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno} is not JSON"
        raise ValueError(f"{source} is not a usable bucket plan: {cause}. {remedy}") from None
    except KeyError as error:
        raise ValueError(f"{source} is not a usable bucket plan: no {error}. {remedy}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{source} is not a usable bucket plan: {error}. {remedy}") from None
    return plan


def _check_bytes(plan: BucketPlan) -> None:
    counts = [*plan.boundaries, *(gradient.nbytes for gradient in plan.gradients)]
    if not all(isinstance(count, int) for count in counts):
        raise ValueError("sizes and boundaries must be whole numbers")
    list(pieces_by_bucket(plan.gradients, plan.boundaries))
    if [bucket.start for bucket in plan.buckets] != [0, *plan.boundaries][:-1]:
        raise ValueError("each bucket must start where the one before it stops")
