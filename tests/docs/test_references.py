import dbos_pg as dbos
from tests.docs.pages import DOCS
from tests.docs.reference import python_page, sql_page


def test_the_python_reference_is_current():
    assert (DOCS / "python.md").read_text() == python_page.render(), "run `make docs`"


def test_the_sql_reference_is_current(db):
    assert (DOCS / "sql.md").read_text() == sql_page.render(db), "run `make docs`"


def test_the_python_reference_leaves_out_no_public_name():
    page = python_page.render()
    names = {name.removesuffix("_async") for name in dbos.__all__}
    forms = ("| `{}(", "| `{}`", "## {}\n")
    assert [name for name in names if not any(form.format(name) in page for form in forms)] == []
