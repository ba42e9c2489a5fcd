"""Settings from a TOML file and the environment. Every command imports this, so it imports little."""

from .auth import AuthSettings
from .loading import load_auth_settings, load_settings
from .section import is_loopback, listed
from .sections import (
    DEFAULT_PORT,
    RETENTION_WINDOW,
    BackendSettings,
    ChannelSettings,
    MonitorSettings,
    NamespaceSettings,
    OperationsSettings,
    ServerSettings,
    Settings,
)
from .variables import (
    CONFIG_VARIABLE,
    DATA_DIR_VARIABLE,
    TOKEN_VARIABLE,
    URL_VARIABLE,
    VARIABLES,
    setting_name,
)

__all__ = [
    "CONFIG_VARIABLE",
    "DATA_DIR_VARIABLE",
    "DEFAULT_PORT",
    "RETENTION_WINDOW",
    "TOKEN_VARIABLE",
    "URL_VARIABLE",
    "VARIABLES",
    "AuthSettings",
    "BackendSettings",
    "ChannelSettings",
    "MonitorSettings",
    "NamespaceSettings",
    "OperationsSettings",
    "ServerSettings",
    "Settings",
    "is_loopback",
    "listed",
    "load_auth_settings",
    "load_settings",
    "setting_name",
]
