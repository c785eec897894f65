"""Measuring the device that the agent runs on."""
