"""Settings from a config: building and checking them, and writing them down without secrets."""

from medcta.settings.building import Plugin, Settings, build, resolve
from medcta.settings.checks import Name, Url, listed, naming, refuse_unknown, require, suggest
from medcta.settings.describing import describe
from medcta.settings.secrets import excerpt, hide_secrets, is_secret, scrub

__all__ = [
    "Name",
    "Plugin",
    "Settings",
    "Url",
    "build",
    "describe",
    "excerpt",
    "hide_secrets",
    "is_secret",
    "listed",
    "naming",
    "refuse_unknown",
    "require",
    "resolve",
    "scrub",
    "suggest",
]
