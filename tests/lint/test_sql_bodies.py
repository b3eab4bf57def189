import pytest

from tests.lint import sql_bodies


@pytest.fixture
def problems(tmp_path):
    def problems(source):
        (tmp_path / "functions").mkdir()
        (tmp_path / "functions" / "planted.sql").write_text(source)
        return list(sql_bodies.check(tmp_path))

    return problems


def function(body, declarations="v_count integer;"):
    return f"""
        create function dbos.planted(p_job dbos.job, p_jobs dbos.job[]) returns setof dbos.job
        language plpgsql as $$ declare {declarations} begin {body} end; $$;
    """


@pytest.mark.parametrize(
    "source",
    [
        function("update jobs set done = true;"),
        function("insert into dbos.log select * from jobs;"),
        function("perform from dbos.log join jobs using (id);"),
        function("if exists (select from jobs) then return; end if;"),
        function("v_count := (select count(*) from jobs);"),
        function("return query select * from jobs;"),
        function("for v_count in select id from jobs loop null; end loop;"),
        function("with jobs as (select * from jobs) select 1 into v_count;"),
        function("null;", "v_count integer := (select count(*) from jobs);"),
        "create function dbos.planted() returns bigint language sql as $$ select 1 from jobs $$",
        "create function dbos.planted() returns bigint return (select count(*) from jobs)",
        "create procedure dbos.planted() language plpgsql as $$ begin delete from jobs; end $$",
        "create view dbos.planted as select * from jobs",
        "do $$ begin delete from jobs; end $$",
    ],
)
def test_finds_an_unqualified_table(problems, source):
    [problem] = problems(source)
    assert "planted.sql" in problem
    assert problem.endswith("table jobs has no schema")


@pytest.mark.parametrize(
    "source",
    [
        function("selec 1;"),
        function("if true then null;"),
        function("v_count := 1 +;"),
        "create function dbos.planted() returns integer language sql as $$ selec 1 $$",
        "create vew dbos.planted as select 1",
    ],
)
def test_finds_bad_syntax(problems, source):
    [problem] = problems(source)
    assert "syntax error" in problem


@pytest.mark.parametrize(
    "source",
    [
        function("with due as (select id from dbos.jobs) delete from dbos.jobs using due;"),
        function("with due as (delete from dbos.jobs returning id) insert into dbos.x table due;"),
        function(
            "v_job.id := 1; v_row.id := 2; p_job.id := 3; v_jobs[1] := v_job;",
            """
            -- We begin with one job.
            v_job dbos.job;
            v_jobs dbos.job[] := '{}';
            v_row dbos.jobs%rowtype;
            v_id dbos.jobs.id%type;
            v_now constant bigint := dbos.now();
            """,
        ),
        """
        create function dbos.wake() returns trigger language plpgsql as $$
        begin perform from inserted; return null; end $$;
        create trigger wake after insert on dbos.jobs referencing new table as inserted
        for each statement execute function dbos.wake();
        """,
    ],
)
def test_accepts_sound_sql(problems, source):
    assert problems(source) == []


def test_finds_a_long_line(tmp_path):
    (tmp_path / "planted.sql").write_text(f"{'-' * 100}\n{'-' * 101}\n")
    [problem] = sql_bodies.check_line_lengths(tmp_path)
    assert problem.endswith("line 2 is over 100 characters long")
