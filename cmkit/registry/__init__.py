"""Finds the installed plugins, and describes them."""

from cmkit.registry.discovery import KINDS, PluginKind, Registry

__all__ = ["KINDS", "PluginKind", "Registry"]
