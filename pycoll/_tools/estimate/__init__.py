"""Predict the time, memory and cost of a training run. Only the probe imports torch."""
