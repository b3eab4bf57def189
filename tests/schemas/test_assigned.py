"""A schema that a platform team owns, where another role installs the engine."""

import uuid

import psycopg
import pytest

from dbos_pg.db.installer import install


@pytest.fixture
def make_role(db):
    def make_role():
        name = f"role_{uuid.uuid4().hex}"
        db.execute(f"create role {name}")
        db.execute(f"grant {name} to current_user")
        return name

    return make_role


@pytest.fixture
def team(db, make_role):
    team = make_role()
    db.execute(f'create schema "Team A"; grant usage, create on schema "Team A" to {team}')
    db.execute(f"set role {team}")
    install(db, schema="Team A")
    db.execute("reset role")
    return team


def test_the_engines_owner_cannot_lose_its_access(db, team):
    db.execute(f"set role {team}")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="owns"):
        db.execute('select "Team A".revoke_access(%s)', [team])
    db.execute("""select "Team A".enqueue('job', application => 'shop')""")


def test_a_role_can_still_call_a_users_function_without_its_level(db, team, make_role):
    web = make_role()
    db.execute(f'grant usage on schema "Team A" to {team} with grant option')
    db.execute("""create function "Team A".vat() returns integer language sql as 'select 20'""")
    db.execute("""select "Team A".grant_access(%s, 'reader')""", [web])
    db.execute('select "Team A".revoke_access(%s)', [web])

    db.execute(f"set role {web}")
    assert db.execute('select "Team A".vat()').fetchone() == (20,)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.execute('select from "Team A".workflows')
