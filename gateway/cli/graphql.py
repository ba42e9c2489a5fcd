"""`runglass graphql`."""

import json
import re
from collections.abc import Sequence
from typing import BinaryIO, cast

import click

from ...core.access import Permission
from ...core.errors import quoted
from .client import Client, Json
from .connecting import connected, namespace_option
from .failures import Mistake, mistake_in
from .output import print_json


@click.command()
@click.argument("document", required=False)
@click.option("-f", "--file", type=click.File("rb"), help="Read the document from a file.")
@click.option("-v", "--var", "texts", metavar="NAME=TEXT", multiple=True, help="Set a variable to a string.")
@click.option(
    "--variables", metavar="JSON", default="{}", help="Set variables of any type, as a JSON object."
)
@click.option("--operation", metavar="NAME", help="The operation to run, of several in the document.")
@namespace_option()
@connected
def graphql(
    *,
    client: Client,
    document: str | None,
    file: BinaryIO | None,
    texts: Sequence[str],
    variables: str,
    operation: str | None,
) -> None:
    """Send a GraphQL DOCUMENT, and print the whole answer as JSON.

    With no DOCUMENT or file, or with a dash, it is read from standard input. --namespace sets the variable
    $namespace.

    \b
    Examples:
      runglass graphql '{ namespaces { name } }'
      runglass graphql -f report.graphql -v since=2026-11-14 --variables '{"first": 10}'
    """
    document = _document(document, file)
    if client.namespaces and not client.mints_tokens and not re.search(r"\$namespace\b", document):
        raise Mistake("--namespace sets the variable $namespace, which the document does not use.")
    client.minted_permission = Permission.ADMIN
    answer = client.answer(document, _variables(variables, texts), operation)
    print_json(answer, indent=2)
    _warn_about_all(client, answer.get("data"))
    if not (errors := answer.get("errors")):
        return
    match errors[0]:
        case {"locations": [{"line": int(line), "column": int(column)}, *_]} if "data" not in answer:
            text = re.split(r"\r\n|\r|\n", document)[line - 1]
            raise mistake_in(text, column - 1, f"Line {line}: {errors[0]['message']}")
        case _:
            raise client.failure(errors[0])


def _document(given: str | None, file: BinaryIO | None) -> str:
    if given is not None and file:
        raise click.UsageError("Give either a DOCUMENT or --file.")
    if given not in (None, "-"):
        return given
    source = file or click.open_file("-", "rb")
    if given is None and not file and source.isatty():
        raise click.UsageError("Give a DOCUMENT or --file, or pipe one in.")
    try:
        return source.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Mistake("The document is not UTF-8 text.") from None


def _variables(as_json: str, texts: Sequence[str]) -> Json:
    try:
        parsed: object = json.loads(as_json)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise click.BadParameter('give a JSON object, such as {"first": 10}.', param_hint="--variables")
    variables = cast(Json, parsed)
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"write {quoted(text)} as NAME=TEXT.", param_hint="--var")
        variables[name] = value
    return variables


def _warn_about_all(client: Client, part: object) -> None:
    if isinstance(part, list):
        for item in cast(list[object], part):
            _warn_about_all(client, item)
    elif isinstance(part, dict):
        members = cast(Json, part)
        client.warnings.about(members)
        if members.get("hasNextPage") is True:
            client.warnings.add("A list has more pages. Give its endCursor as `after`.")
        _warn_about_all(client, list(members.values()))
