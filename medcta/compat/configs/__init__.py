"""Configs written for OpenCompass or AgentBench, translated into our keys."""
