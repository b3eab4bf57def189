import uuid

from psycopg.conninfo import conninfo_to_dict

from examples.approval import app as example
from tests.support.workers import ROOT

EXAMPLE = ROOT / "examples" / "node"


def test_node_files_approves_and_awaits_an_expense_once(database_url, db, spawn, capsys):
    assert (EXAMPLE / "node_modules").is_dir(), "run `make node`"
    role = f"node_{uuid.uuid4().hex}"
    db.execute(f"create role {role}")
    db.execute(f"grant {role} to {conninfo_to_dict(database_url)['user']}")
    db.execute("select dbos.grant_access(%s, 'producer')", [role])

    def node(*arguments):
        environment = {"DBOS_DATABASE_URL": database_url, "PGOPTIONS": f"-c role={role}"}
        process = spawn("node", EXAMPLE / "expense.js", *arguments, env=environment)
        return process.wait(60), process.output, process.log

    example.app.launch(database_url)
    try:
        approved = (0, "May O'Neil have $120?\napproved by Grace\n", "")
        assert node("expense-7", "O'Neil", 120) == approved
        assert node("expense-7", "O'Neil", 120) == approved
        status, output, log = node("expense-8", "Ada", "lots")
    finally:
        example.app.shutdown()
    assert (status, output) == (1, "")
    assert "amount" in log
    assert capsys.readouterr().out == "Paid $120 to O'Neil\n"


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (EXAMPLE / "package-lock.json").read_text()
