"""Several databases, whose placement of namespaces a test changes as an operator would."""

import asyncio
import json
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa

from runglass.backends.tables import commit_tokens, metadata, namespaces
from runglass.gateway.settings import load_settings
from runglass.gateway.settings.deployment import cluster_of
from testkit.commands import run
from testkit.gateways import SECRET, migrate, running_gateway

ORDERS = "orders"


class Crash(Exception):
    pass


@dataclass
class Deployment:
    folder: Path
    urls: dict[str, str]
    namespaces: dict[str, dict] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    pool_size: int = 16
    sections: dict[str, dict] = field(default_factory=dict)  # any other tables of the settings

    def place(self, *backends, namespace=ORDERS, **options):
        self.namespaces[namespace] = {"backends": backends, **options}
        return self

    @property
    def environment(self):
        lines = []
        for name, url in self.urls.items():
            lines += [f"[backends.{name}]", f"url = {json.dumps(url)}", f"pool_size = {self.pool_size}"]
        placed = {f'namespaces."{name}"': options for name, options in self.namespaces.items()}
        for name, options in (placed | self.sections).items():
            lines += [f"[{name}]", *(f"{key} = {json.dumps(to)}" for key, to in options.items())]
        file = self.folder / "runglass.toml"
        draft = file.with_suffix(".draft")  # a process that is starting may be reading the file
        draft.write_text("\n".join(lines))
        draft.replace(file)
        own = {"RUNGLASS_DATA_DIR": str(self.folder), "RUNGLASS_JWT_SECRET": SECRET}
        return {"RUNGLASS_CONFIG": str(file), **own, **self.variables}

    @property
    def settings(self):
        return load_settings(self.environment)

    @contextmanager
    def serving(self, namespace=ORDERS):
        with running_gateway(self.settings) as gateway:
            yield gateway.tenant(namespace)

    def run(self, *arguments, **options):
        return run(self.environment, *arguments, **options)

    def succeed(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.exit_code == 0, result.output
        return result.stdout

    def refusal(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.exit_code != 0, result.output
        return result.stderr

    def load(self, events, namespace=ORDERS):
        return self.succeed("ingest", "-", "--namespace", namespace, input=lines_of(events))

    def with_cluster(self, work):
        async def running():
            cluster = cluster_of(self.settings)
            try:
                return await work(cluster)
            finally:
                await cluster.close()

        return asyncio.run(running())

    def write(self, backend, work, epoch=None):
        """Goes straight to the database, with no gateway."""
        return self.with_cluster(lambda cluster: cluster.backends[backend].write(ORDERS, work, epoch))

    def rows(self, backend):
        """How many rows of users' data each table holds, of those that hold any."""

        async def count(transaction, _):
            return {
                table.name: count
                for table in metadata.sorted_tables
                if table not in (commit_tokens, namespaces)
                and (count := await transaction.scalar(sa.select(sa.func.count()).select_from(table)))
            }

        return self.write(backend, count)


@contextmanager
def deployment_on(folder, **servers):
    with ExitStack() as databases:
        urls = {name: databases.enter_context(server.database()) for name, server in servers.items()}
        deployment = Deployment(folder, urls)
        migrate(deployment.settings)
        yield deployment


def before_each_write(cluster, hook):
    """Lets a test act, or crash, between any two of the cluster's write transactions."""
    for backend in cluster.backends.values():

        async def write(*arguments, backend=backend, write=backend.write):
            await hook(backend.name)
            return await write(*arguments)

        backend.write = write


def crash_after(cluster, writes):
    allowed = iter(range(writes))

    async def count(_):
        if next(allowed, None) is None:
            raise Crash

    before_each_write(cluster, count)


def lines_of(events):
    return "\n".join(map(json.dumps, events))


def post(tenant, *events):
    """Sends an ingest request, and returns the response even if it is refused."""
    return tenant.request("POST", f"/ingest/{tenant.namespace}", content=lines_of(events))
