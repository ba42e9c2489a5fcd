"""The GraphQL schema, which translates operations into the query tree."""
