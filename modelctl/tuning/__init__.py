"""Measure the accuracy at every thinking budget, from one unlimited trace for each prompt."""
