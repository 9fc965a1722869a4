from medcta.benchmarks.live_tools import ToolServerSetting, open_tools

__all__ = ["ToolServerSetting", "open_tools"]
