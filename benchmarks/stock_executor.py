"""The `runglass` command, with every operation run by graphql-core's own executor."""

from runglass.gateway.cli import main
from runglass.schema.operations import Operation

if __name__ == "__main__":
    Operation.run = Operation.run_unplanned
    main()
