"""A layout that a newcomer can see. `lint-imports` checks who imports whom."""

import ast
import re
from pathlib import Path

from support.paths import ROOT, TESTS

import spikewright as sw

PACKAGE = Path(sw.__file__).parent


def test_the_top_level_has_at_most_twelve_names():
    names = {
        each.stem for each in PACKAGE.iterdir() if each.name not in ("__pycache__", "py.typed")
    }
    assert len(names - {"__init__"}) <= 12, names


def is_naming(statement):
    """A docstring, an import, or a name such as `__all__` or `__getattr__`."""
    if isinstance(statement, ast.Assign):
        names = (each.id for each in ast.walk(statement.targets[0]) if isinstance(each, ast.Name))
        return all(name.startswith("__") for name in names)
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Import | ast.ImportFrom)


def test_an_init_file_holds_a_docstring_and_names():
    files = list(PACKAGE.rglob("__init__.py"))
    assert len(files) > 8
    for file in files:
        module = ast.parse(file.read_text(encoding="utf-8"))
        assert ast.get_docstring(module), file
        assert all(map(is_naming, module.body)), file


def test_the_tests_mirror_the_source():
    for folder in {file.parent.relative_to(TESTS) for file in TESTS.rglob("test_*.py")}:
        assert folder == Path("product") or (PACKAGE / folder).is_dir(), folder


def test_tests_import_neither_each_other_nor_the_benchmarks():
    others = [*TESTS.rglob("test_*.py"), *ROOT.glob("benchmarks/*.py"), Path("conftest")]
    for file in TESTS.rglob("*.py"):
        imported = re.findall(r"^ *(?:from|import) (\w+)", file.read_text(encoding="utf-8"), re.M)
        assert not {each.stem for each in others} & set(imported), file
