import pytest

from runglass.backends.saved import views as stored_views
from testkit.gateways import Tenant

SAVE = "mutation ($view: ViewInput!) { saveView(view: $view) { name } }"
DELETE = "mutation ($name: String!) { deleteView(name: $name) }"
VIEWS = "{ views { name subject query fragment savedBy } }"


def test_views_are_shared_in_a_namespace_and_nowhere_else(gateway, tenant):
    editor = Tenant(
        gateway, tenant.namespace, gateway.token(tenant.namespace, scopes=["edit"], subject="ada")
    )
    assert tenant.query(DELETE, name="none") == {"deleteView": False}

    for name in ("é'; --", "a", "A", "a"):
        editor.query(SAVE, view={"name": name, "fragment": f"page=executions&q={name}"})
    editor.query(SAVE, view={"name": "A", "subject": "STEPS", "query": "IsOpen ORDER BY Attempt DESC"})

    first, *others = tenant.query(VIEWS)["views"]
    assert first == {
        "name": "A",
        "subject": "STEPS",
        "query": "IsOpen ORDER BY Attempt DESC",
        "fragment": None,
        "savedBy": "ada",
    }
    assert [each["fragment"] for each in others] == ["page=executions&q=a", "page=executions&q=é'; --"]
    stranger = gateway.tenant()
    assert (stranger.query(VIEWS), stranger.query(DELETE, name="a")) == ({"views": []}, {"deleteView": False})
    assert editor.query(DELETE, name="a") == {"deleteView": True}
    assert [each["name"] for each in tenant.query(VIEWS)["views"]] == ["A", "é'; --"]


def test_changing_a_view_needs_edit_which_changes_no_attribute(sqlite_gateway):
    reader, editor = (
        Tenant(sqlite_gateway, "v", sqlite_gateway.token("v", scopes=[s])) for s in ("read", "edit")
    )

    assert reader.error(SAVE, view={"name": "a"})["scope"] == "edit"
    assert reader.error(DELETE, name="a")["scope"] == "edit"
    assert editor.error(VIEWS)["scope"] == "read"
    assert editor.error('mutation { unregisterAttribute(key: "a") }')["scope"] == "admin"


@pytest.mark.parametrize(
    ("view", "field"),
    [
        *(({"name": name}, "name") for name in ("", " a", "a\nb", "a\0", "é" * 101)),
        ({"name": "a", "query": "Stats = failed"}, "query"),
        ({"name": "a", "fragment": "x" * 16_385}, "fragment"),
    ],
)
def test_a_bad_view_is_refused(sqlite_tenant, view, field):
    error = sqlite_tenant.error(SAVE, view=view)

    assert (error["code"], error["field"]) == ("INVALID_QUERY", field)


def test_a_full_namespace_can_replace_a_view_but_not_add_one(sqlite_tenant, monkeypatch):
    monkeypatch.setattr(stored_views, "MAX_VIEWS", 2)
    for name in "aba":
        sqlite_tenant.query(SAVE, view={"name": name})

    assert "has 2 views, its limit" in sqlite_tenant.error(SAVE, view={"name": "c"})["message"]
