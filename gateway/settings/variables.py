"""The environment variables, and the setting that each stands for."""

CONFIG_VARIABLE = "RUNGLASS_CONFIG"
DATA_DIR_VARIABLE = "RUNGLASS_DATA_DIR"
URL_VARIABLE = "RUNGLASS_URL"
TOKEN_VARIABLE = "RUNGLASS_TOKEN"
VARIABLES = {
    "RUNGLASS_DATABASE_URL": "backends.main.url",
    "RUNGLASS_DATABASE_PASSWORD": "backends.main.password",
    "RUNGLASS_POOL_SIZE": "backends.main.pool_size",
    "RUNGLASS_PUBLIC_URL": "server.public_url",
    "RUNGLASS_CORS_ORIGINS": "server.cors_origins",
    "RUNGLASS_QUERY_TIMEOUT_MS": "server.query_timeout_ms",
    "RUNGLASS_WRITE_TIMEOUT_MS": "server.write_timeout_ms",
    "RUNGLASS_SHARD_TIMEOUT_MS": "server.shard_timeout_ms",
    "HOPSKIP_QUERY_QUOTA_CONFIG": "server.quota_file",
    "RUNGLASS_QUOTA_FILE": "server.quota_file",
    "RUNGLASS_JWT_SECRET": "auth.secret",
    "RUNGLASS_JWT_PUBLIC_KEY": "auth.public_key",
    "RUNGLASS_JWT_PUBLIC_KEY_FILE": "auth.public_key_file",
    "RUNGLASS_JWT_GENERATED_KEY_FILE": "auth.generated_key_file",
    "RUNGLASS_OIDC_ISSUER": "auth.oidc_issuer",
    "RUNGLASS_JWKS_URL": "auth.jwks_url",
    "RUNGLASS_JWKS_REFRESH_SECONDS": "auth.jwks_refresh_seconds",
    "RUNGLASS_JWKS_COOLDOWN_SECONDS": "auth.jwks_cooldown_seconds",
    "RUNGLASS_JWT_AUDIENCE": "auth.audience",
    "RUNGLASS_JWT_AUDIENCE_CLAIM": "auth.audience_claim",
    "RUNGLASS_JWT_ACCEPT_ID_TOKENS": "auth.accept_id_tokens",
    "RUNGLASS_JWT_ISSUER": "auth.issuer",
    "RUNGLASS_JWT_LEEWAY_SECONDS": "auth.leeway_seconds",
    "RUNGLASS_JWT_SUBJECT_CLAIM": "auth.subject_claim",
    "RUNGLASS_JWT_NAMESPACES_CLAIM": "auth.namespaces_claim",
    "RUNGLASS_JWT_DEFAULT_NAMESPACE_CLAIM": "auth.default_namespace_claim",
    "RUNGLASS_JWT_SCOPE_CLAIM": "auth.scope_claim",
    "RUNGLASS_JWT_NAMESPACE_PREFIX": "auth.namespace_prefix",
    "RUNGLASS_JWT_SCOPE_PREFIX": "auth.scope_prefix",
    "RUNGLASS_JWT_GROUPS_CLAIM": "auth.groups_claim",
    "RUNGLASS_JWT_ROLES_CLAIM": "auth.roles_claim",
    "RUNGLASS_GRANTS": "auth.grants",
    "RUNGLASS_OIDC_CLIENT_ID": "auth.client_id",
    "RUNGLASS_OIDC_CLIENT_SECRET": "auth.client_secret",
    "RUNGLASS_SIGN_IN_SCOPE": "auth.sign_in_scope",
    "RUNGLASS_SIGN_IN_PARAMETERS": "auth.sign_in_parameters",
    "RUNGLASS_SESSION_HOURS": "auth.session_hours",
    "RUNGLASS_REPLICA": "replica.enabled",
    "RUNGLASS_REPLICA_FOLDER": "replica.folder",
    "RUNGLASS_REPLICA_MEMORY_MB": "replica.memory_mb",
    "RUNGLASS_REPLICA_MIN_RECORDS": "replica.min_records",
    "RUNGLASS_METRICS_TOKEN": "operations.metrics_token",
    "RUNGLASS_LOG_LEVEL": "operations.log_level",
    "RUNGLASS_LOG_FORMAT": "operations.log_format",
    "RUNGLASS_OTLP_ENDPOINT": "operations.otlp_endpoint",
    "RUNGLASS_DRAIN_SECONDS": "operations.drain_seconds",
    "RUNGLASS_SHUTDOWN_SECONDS": "operations.shutdown_seconds",
}


def setting_name(key: str) -> str:
    """Returns a setting's key and its variable, for use in a message."""
    variable = next((variable for variable, path in VARIABLES.items() if path == key), None)
    return f"{key} ({variable})" if variable else key
