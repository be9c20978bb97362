"""Choose gradient buckets from ready times, sizes and a cost function. Needs no torch or MPI."""

from pycoll.integrations._buckets.plan import Bucket, BucketPlan, Cost, Gradient, schedule
from pycoll.integrations._buckets.search import plan_buckets

__all__ = ["Bucket", "BucketPlan", "Cost", "Gradient", "plan_buckets", "schedule"]
