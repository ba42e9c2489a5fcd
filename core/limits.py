"""The fixed limits on what is stored and on what a query may look like. Sizes are UTF-8 bytes."""

MIN_INT64 = -(2**63)
MAX_INT64 = 2**63 - 1

# A name or a value must fit one index entry: 2,704 bytes on PostgreSQL, 3,072 on MySQL.
MAX_NAME_BYTES = 1_000
MAX_VALUE_BYTES = 2_048
MAX_KEY_BYTES = 255
MAX_LIST_BYTES = 65_536
MAX_ATTRIBUTES_PER_RECORD = 2_000
MAX_KEYS_PER_RUN = 20_000
MAX_KEYS_PER_SHARD = 200_000

MAX_PAGE_SIZE = 1_000
MAX_CURSOR_BYTES = 65_536
MAX_ORDERS = 16
MAX_DIMENSIONS = 8
MAX_MEASURES = 16
MAX_HAVINGS = 32
MAX_ATTEMPT = 2**31 - 1  # GraphQL's Int
MAX_NAMESPACES = 256
MAX_NODES = 10_000
MAX_QUERY_CHARACTERS = 65_536
# SQLite's parser has a stack of 100 entries, and each level of brackets takes three.
MAX_FILTER_DEPTH = 16
# How many times a filter may go from an execution to its steps or events, or back. Each is a subquery.
MAX_RELATED_DEPTH = 3
MAX_FILTER_CONDITIONS = 256
MAX_LIST_VALUES = 1_000
# A statement takes about 32,000 parameters on SQLite and PostgreSQL.
MAX_FILTER_VALUES = 10_000
