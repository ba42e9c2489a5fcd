"""The joining of the console's modules. The browser tests run its result."""

from graphlib import CycleError

import pytest

from runglass.gateway.console.bundle import bundled


def test_a_module_comes_once_and_before_those_that_import_it():
    sources = {
        "a/app.js": 'import { x } from "../b.js";\nimport * as c from "./c.js";\nawait c.f(x);\n',
        "a/c.js": 'import {\n  x,\n  y,\n} from "../b.js";\nexport async function f() {}\n',
        "b.js": "export const [x, y] = [1, 2];\n",
    }
    script = bundled("a/app.js", sources.get)
    assert script.count("[1, 2]") == 1
    assert script.index("return { x, y }") < script.index("return { f }") < script.index("await c.f(x)")


@pytest.mark.parametrize(
    "line", ["export default 1;", "export let a;", 'import { a as b } from "./b.js";', "f(import.meta.url);"]
)
def test_an_unknown_form_is_refused(line):
    with pytest.raises(ValueError, match="cannot be bundled"):
        bundled("a.js", {"a.js": line, "b.js": ""}.get)


def test_a_cycle_is_refused():
    with pytest.raises(CycleError):
        bundled("a.js", {"a.js": 'import { b } from "./b.js";', "b.js": 'import { a } from "./a.js";'}.get)
