"""The client of a running gateway."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from ...core.access import EVERY_NAMESPACE, Permission, is_namespace_pattern, matches
from ...core.errors import InvalidQuery, Unauthenticated, inert
from ...core.limits import MAX_PAGE_SIZE
from ..settings import DEFAULT_PORT, is_loopback, load_auth_settings
from .failures import Failure, Interrupted, Mistake, mistake_in
from .warnings import Warnings

if TYPE_CHECKING:
    import httpx2

Json = dict[str, Any]

LOCAL_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
PAGE_FIELDS = "pageInfo { hasNextPage endCursor } freshness { complete missingShards }"
WARNING_FIELDS = """degraded { key staleCount unparseableCount }
  freshness { shards { namespace position } sources { name phase lagMs currentAsOf } }"""

_MINTED_SECONDS = 60
_CONNECT_SECONDS = 10
_STREAM_TIMEOUT_SECONDS = 45  # an event stream has missed three keep-alives by then
_BEARER_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]+")
_TRY_QUERY = """query ($namespace: String, $namespaces: [String!], $query: String) {
  %s(namespace: $namespace, namespaces: $namespaces, query: $query, first: 0) { __typename }
}"""


class Client:
    def __init__(self, url: str | None, token: str | None, namespaces: Sequence[str] = ()) -> None:
        import httpx2

        self.endpoint = _endpoint(url or LOCAL_URL)
        self.namespaces = list(dict.fromkeys(namespaces))
        self.mints_tokens = not token
        self.minted_permission = Permission.READ
        self.queried = "executions"  # the root field that takes the command's query texts
        self.warnings = Warnings()
        self._token = token and token.strip()
        is_local = is_loopback(self.endpoint)
        if self.mints_tokens and not is_local:
            raise Mistake("A gateway on another host needs a token: give --token, or set RUNGLASS_TOKEN.")
        if token and not _BEARER_TOKEN.fullmatch(token.strip()):
            raise Mistake("The token holds characters that no token has. Give it alone, without 'Bearer'.")
        # A transport of our own turns the environment's proxies off, and keeps its certificates.
        # Reads have no time limit here, as the gateway has its own.
        self._http = httpx2.Client(
            transport=httpx2.HTTPTransport() if is_local else None,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        )

    def close(self) -> None:
        self._http.close()

    @property
    def merges_namespaces(self) -> bool:
        return len(self.namespaces) > 1 or any(map(is_namespace_pattern, self.namespaces))

    def named_namespaces(self) -> list[str]:
        """Puts the namespaces that match in the place of a pattern such as `prod-*`."""
        if not any(map(is_namespace_pattern, self.namespaces)):
            return self.namespaces
        existing = self._existing_namespaces()
        return [name for name in existing if any(matches(each, name) for each in self.namespaces)]

    def token(self) -> str:
        """Mints a new token for each request, so that none expires during a long export."""
        if self._token:
            return self._token
        from ..auth import mint_token

        return mint_token(
            load_auth_settings(),
            namespaces=[EVERY_NAMESPACE],
            permissions=sorted({Permission.READ, self.minted_permission}),
            subject="cli",
            ttl_seconds=_MINTED_SECONDS,
            default_namespace=None if self.merges_namespaces else next(iter(self.namespaces), None),
        )

    def answer(self, document: str, variables: Json, operation_name: str | None = None) -> Json:
        """Returns the whole answer, with any errors. The document may use $namespace and $namespaces."""
        answer = self._post(document, variables, operation_name)
        # This refusal comes before anything runs, so even a mutation is safe to send again.
        missing = "data" not in answer and _details(answer["errors"][0]).get("missing")
        if missing == "namespace" and not self.namespaces:
            self.namespaces = [self._only_namespace()]
            answer = self._post(document, variables, operation_name)
        return answer

    def data(self, document: str, variables: Json, texts: Sequence[str] = ()) -> Json:
        """`texts` are the request's texts in the query language. An error points into them."""
        answer = self.answer(document, variables)
        if errors := answer.get("errors"):
            raise self.failure(errors[0], texts)
        return answer["data"]

    def nodes(
        self, document: str, variables: Json, most: int | None, texts: Sequence[str] = ()
    ) -> Iterator[Json]:
        """Yields the nodes of the connection aliased `page`. One past `most` shows whether more follow."""
        paging: Json = {"first": min(most + 1, MAX_PAGE_SIZE) if most else MAX_PAGE_SIZE, "after": None}
        while True:
            page = self.data(document, paging | variables, texts)["page"]
            if paging["after"] is None:
                self.warnings.about_empty_namespaces(page["freshness"].get("shards", ()))
            yield from self.read(page)
            if not (cursor := next_cursor(page)):
                return
            paging["after"] = cursor

    def stream(self, document: str, variables: Json) -> Iterator[Json]:
        """Yields a subscription's answers, with any errors."""
        import httpx2

        request = self._request(document, variables)
        request["headers"]["Accept"] = "text/event-stream"
        timeout = httpx2.Timeout(_STREAM_TIMEOUT_SECONDS, connect=_CONNECT_SECONDS)
        try:
            with self._http.stream("POST", self.endpoint, timeout=timeout, **request) as response:
                if response.is_server_error:
                    raise Interrupted(f"{self.endpoint} gave HTTP {response.status_code}.")
                if response.headers.get("content-type", "").startswith("text/event-stream"):
                    events = httpx2.EventSource(response, max_event_size=None)
                    yield from (json.loads(event.data) for event in events if event.event == "next")
                else:
                    response.read()
                    yield self._answer_in(response)
        except httpx2.RequestError:
            raise Interrupted(f"No answer from the gateway at {self.endpoint}.") from None

    def read(self, page: Json) -> list[Json]:
        for part in (page, *page["nodes"]):
            self.warnings.about(part)
        return page["nodes"]

    def failure(self, error: Json, texts: Sequence[str] = ()) -> Failure:
        message, details = inert(error["message"]), _details(error)
        if details.get("code") == Unauthenticated.code and self.mints_tokens:
            return Failure(
                f"{message}\nThe token was minted from the local settings, and this gateway has other keys. "
                "Give one of its tokens with --token, or set RUNGLASS_TOKEN."
            )
        if details.get("code") != InvalidQuery.code:
            return Failure(message)
        if "position" in details and (text := self._text_at_fault(error, texts)):
            return mistake_in(text, details["position"], message)
        return Mistake(message)

    def _text_at_fault(self, error: Json, texts: Sequence[str]) -> str | None:
        if len(texts) == 1:
            return texts[0]
        # An error does not say which of several texts it is about, so each is tried alone.
        for text in texts:
            errors = self._post(_TRY_QUERY % self.queried, {"query": text}).get("errors", ())
            if any(each["message"] == error["message"] for each in errors):
                return text
        return None

    def _existing_namespaces(self) -> list[str]:
        answer = self._post("{ namespaces { name } }", {})
        if errors := answer.get("errors"):
            raise self.failure(errors[0])
        return [each["name"] for each in answer["data"]["namespaces"]]

    def _only_namespace(self) -> str:
        match self._existing_namespaces():
            case [name]:
                return name
            case []:
                raise Failure("The gateway has no namespace yet. Store some events with `runglass ingest`.")
            case names:
                shown = ", ".join(names[:20]) + (", …" if len(names) > 20 else "")
                raise Mistake(f"Choose a namespace with --namespace: {inert(shown)}.")

    def _request(self, document: str, variables: Json, operation_name: str | None = None) -> Json:
        where = {"namespace": self.namespaces[0]} if self.namespaces else {}
        where = {"namespaces": self.namespaces} if self.merges_namespaces else where
        request = {"query": document, "variables": where | variables, "operationName": operation_name}
        headers = {"Authorization": f"Bearer {self.token()}", "Content-Type": "application/json"}
        # Escaped to ASCII, since an argument may hold bytes that are not text.
        return {"content": json.dumps(request), "headers": headers}

    def _post(self, document: str, variables: Json, operation_name: str | None = None) -> Json:
        import httpx2

        try:
            response = self._http.post(self.endpoint, **self._request(document, variables, operation_name))
        except httpx2.RequestError as error:
            hint = " Start one with `runglass serve`, or give --url." * self.endpoint.startswith(LOCAL_URL)
            reason = inert(str(error).rstrip(".") or type(error).__name__)
            raise Failure(f"No answer from a gateway at {self.endpoint}: {reason}.{hint}") from None
        return self._answer_in(response)

    def _answer_in(self, response: "httpx2.Response") -> Json:
        try:
            answer: Any = response.json()
        except ValueError:
            answer = None
        match answer:
            case {"errors": [{"message": str()}, *_]} | {"data": {}}:
                return cast(Json, answer)
            case _:
                raise Failure(f"{self.endpoint} gave HTTP {response.status_code}, and no GraphQL answer.")


def next_cursor(page: Json) -> str | None:
    return page["pageInfo"]["endCursor"] if page["pageInfo"]["hasNextPage"] else None


def _details(error: Json) -> Json:
    return error.get("extensions") or {}


def _endpoint(url: str) -> str:
    import httpx2

    try:
        parts = httpx2.URL(url)
        is_valid = parts.scheme in ("http", "https") and parts.host and 0 < (parts.port or 80) < 2**16
        if is_valid and not (parts.userinfo or parts.query or parts.fragment):
            return str(parts).rstrip("/").removesuffix("/graphql") + "/graphql"
    except (httpx2.InvalidURL, ValueError):
        pass
    raise Mistake("Write the URL like https://runglass.example.com, with no user name, password or query.")
