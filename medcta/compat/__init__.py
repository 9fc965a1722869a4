"""What serves only OpenCompass, lagent and AgentBench: their agents and their configs."""
